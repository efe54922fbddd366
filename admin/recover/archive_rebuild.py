"""Putting back the rows that a survey has found missing."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl
from deltalake import DeltaTable

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.reading import chunks, read_records
from ...common.settings import Settings
from ...common.times import DAY, now_ms
from ...consumers.archive.contents import Gap, contents_of, new_properties, set_properties
from ...consumers.archive.files import commit_files, removals, row_groups, table_files, write_files
from ...consumers.archive.replacing import persist
from ...consumers.archive.rows import enriched, to_rows
from ...consumers.archive.table import POSITION, Archive
from ...consumers.erasure.topic import read_list
from ...consumers.metrics.definition import Definition
from ...consumers.runtime.positions import Move, Position
from ...consumers.runtime.uncommitted import MAX_BYTES
from ...schemas.redaction import redactor_of
from ...schemas.redaction.columns import redact_columns
from ...schemas.registry.client import open_registry
from ...schemas.wire.batch import decode_batch
from .archive_holes import Holes
from .archive_survey import Survey

log = logging.getLogger(__name__)

GAPS_IN_A_PARTITION = 50  # Each is a table property.


def rebuild(settings: Settings, archive: Archive, table: DeltaTable, survey: Survey) -> None:
    """Kafka comes first, since a spare file may be of a commit that never counted."""
    definition, count = Definition.of(settings), 0

    def counted(rows: pl.DataFrame) -> pl.DataFrame:
        nonlocal count
        count += len(rows)
        return rows

    def from_file(rows: pl.DataFrame) -> pl.DataFrame:
        rows = redact_columns(redactor_of(settings.redact), rows)
        return enriched(rows.with_columns(day=pl.col("timestamp").dt.epoch("ms") // DAY), definition)

    back = chain(_from_kafka(settings, survey, definition), map(from_file, survey.spare_rows()))
    found = map(counted, map(read_list(Cluster(settings)).without, back))
    kept = (
        from_file(pl.DataFrame(rows).join(own, POSITION, "semi"))
        for path, own in survey.repeating.items()
        for rows in row_groups(archive, path)
    )
    added = [file for rows in _gathered(chain(found, kept)) for file in write_files(archive, rows)]
    if survey.is_log_lost:
        survey.holes.drop(survey.held)  # Dead letters, and the markers of transactions.
    elif count >= survey.rows:
        survey.holes = Holes([])
    gaps, replaced = _gaps(survey), {*survey.broken, *survey.repeating}
    stored = survey.contents.ends
    ends = [
        Move(p, stored.get(epoch, {}).get(p), Position(epoch, survey.topic_ids.get(epoch, "unknown"), end))
        for (epoch, p), end in survey.ends.items()
    ]
    moves = [move for move in ends if move.start != move.end]

    def commit() -> None:
        now = contents_of(table).ends
        if not replaced <= {file.path for file in table_files(table)} or any(
            now.get(move.end.epoch, {}).get(move.partition) != move.start for move in moves if move.start
        ):
            raise ClickstreamError("The archive has changed meanwhile.\nRun `clickstream recover` again.")
        if ends and (properties := new_properties(table, ends, gaps)):
            set_properties(table, properties)
        if added or replaced or moves:
            commit_files(table, [*removals(replaced), *added], moves)

    persist(table, commit)
    lost = f" {survey.rows - count:,} are lost." if count < survey.rows and not survey.is_log_lost else ""
    log.info("Put %s event(s) back in the archive.%s", f"{count:,}", lost)


def _from_kafka(settings: Settings, survey: Survey, definition: Definition) -> Iterator[pl.DataFrame]:
    registry = open_registry(settings)
    wanted = {(span.epoch, span.partition): span for span in survey.holes.spans(most=1)}
    for epoch, partition, first, end in survey.held:
        if span := wanted.get((epoch, partition)):
            offsets = {partition: range(max(span.start, first), min(span.end, end))}
            for records in chunks(read_records(settings, settings.topic.name, offsets)):
                if len(events := decode_batch(records, epoch, registry).events):
                    events = redact_columns(redactor_of(settings.redact), events)
                    yield survey.holes.fill(to_rows(events, epoch, definition).filter(survey.belongs()))


def _gathered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, size = list[pl.DataFrame](), 0
    for frame in filter(len, frames):
        waiting.append(frame)
        if (size := size + frame.estimated_size()) >= MAX_BYTES:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)


def _gaps(survey: Survey) -> list[Gap]:
    """A gap's time bounds the days that it spoils. One that takes the place of an empty gap keeps that one's."""
    before = now_ms() if survey.is_log_lost or not survey.last_time else survey.last_time + 1
    marked = {gap[:3]: gap.sent_before or 0 for gap in survey.contents.gaps}
    spans = survey.holes.spans(GAPS_IN_A_PARTITION)
    return [Gap(*span, max(before, marked.get(span[:3], 0))) for span in spans]
