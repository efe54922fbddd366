"""Giving a projection the archive's records, each partition in offset order."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable

from ...common.backoff import Backoff
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.times import from_ms
from ...consumers.app.aggregates import Waiting
from ...consumers.archive.rows import from_rows
from ...consumers.erasure.filter import COLUMNS, Erased
from ...consumers.metrics.definition import Definition
from ...consumers.runtime.positions import Conflict, Move, OffsetRange, Position, unreached
from ...consumers.runtime.projection import Projection
from ...consumers.runtime.uncommitted import MAX_BYTES
from ...consumers.store.generations import Freeze, Generation
from ...consumers.tables.views import in_ranges
from .history import History

_STEP = 256  # Rows between looks at the size, since each may be as large as an event can be.


def count_archived(
    settings: Settings,
    projection: Projection,
    generation: Generation,
    is_new: bool,
    stop: threading.Event,
    progress: Callable[[int, int], None],
) -> None:
    """Bring the projection to where Kafka takes over. Retention moves on meanwhile, so it may take more rounds.

    A new generation has recorded what the archive lacks. Any other is left before that, for its worker to report.
    """
    is_first, backoff = True, Backoff(stop)
    while not stop.is_set():
        history, positions = History(settings), projection.positions()
        projection.partition_count = len(history.topic.partitions)
        behind = unreached(positions, history.handovers)
        if not is_new:
            is_unexpired = history.expired_before <= generation.created_at
            behind = {p: at for p, at in behind.items() if is_unexpired and history.holds_after(p, positions.get(p))}
        beyond_kafka = behind.keys() & unreached(positions, history.firsts).keys()
        if not (behind if is_first else beyond_kafka):
            return
        is_first, erased = False, projection.follow_erasures(Cluster(settings))
        with suppress(Conflict):  # The generation's own workers have come back.
            try:
                for epoch in history.contents.ends:
                    goals = _goals(history, epoch, behind, positions, generation.freeze)
                    which = partial(_needed, generation)
                    count_epoch(settings, history.table, projection, erased, goals, which, stop, progress)
            except Waiting as error:
                backoff.wait(error)


def _goals(
    history: History,
    epoch: int,
    handovers: Mapping[int, Position],
    positions: Mapping[int, Position],
    freeze: Freeze | None,
) -> dict[int, Position]:
    """How far to read the archive's records of one epoch."""
    ends = history.contents.ends[epoch]
    goals = {p: min(at, handovers[p]) for p, at in ends.items() if p in handovers and epoch <= handovers[p].epoch}
    # Up to the freeze only the open days are read, and Kafka is quicker for the little that follows.
    frozen_at = {span.partition: span.end for span in (freeze.counted if freeze else ()) if span.epoch == epoch}
    for p in goals.keys() & frozen_at.keys() & positions.keys() & history.firsts.keys():
        if max(positions[p], history.firsts[p]) < (frozen := goals[p]._replace(offset=frozen_at[p])):
            goals[p] = min(goals[p], frozen)
    return goals


def count_epoch(
    settings: Settings,
    table: DeltaTable | None,
    projection: Projection,
    erased: Erased,
    goals: Mapping[int, Position],
    which: Callable[[Sequence[OffsetRange]], str],
    stop: threading.Event,
    progress: Callable[[int, int], None],
) -> None:
    """Bring the projection to goals of one epoch. `which` gives a condition for the records to count of some ranges."""
    positions = projection.positions()

    def move(events: pl.DataFrame, offsets: Mapping[int, int]) -> None:
        moves = [Move(p, positions.get(p), goals[p]._replace(offset=offset)) for p, offset in offsets.items()]
        if moves and not stop.is_set():
            projection.apply(events, moves)
            positions.update((move.partition, move.end) for move in moves)

    move(pl.DataFrame(), {p: 0 for p, at in goals.items() if p not in positions or positions[p].epoch < at.epoch})
    if stop.is_set():
        return
    spans = [OffsetRange(at.epoch, p, positions[p].offset, at.offset) for p, at in goals.items() if positions[p] < at]
    total = sum(span.end - span.start for span in spans)
    columns = list(dict.fromkeys([*projection.columns, *(COLUMNS if erased else ())]))
    with closing(_batches(settings, table, columns, spans, which(spans), stop)) as batches:
        for events in batches:
            kept = erased.without(events).select("partition", "offset", *projection.columns)
            move(kept, dict(events.group_by("partition").agg(pl.max("offset") + 1).rows()))
            progress(sum(positions[span.partition].offset - span.start for span in spans), total)
    move(pl.DataFrame(), {span.partition: span.end for span in spans})


def _needed(generation: Generation, spans: Sequence[OffsetRange]) -> str:
    """Frozen days are not read, unless these ranges may bring events for them, which are to be reported."""
    if (freeze := generation.freeze) and all(
        any(span[:2] == c[:2] and c.start <= span.start and span.end <= c.end for c in freeze.counted) for span in spans
    ):
        return f"day >= DATE '{from_ms(freeze.before - Definition.stored(generation).lead_in).date()}'"
    return "true"


def _batches(
    settings: Settings,
    table: DeltaTable | None,
    columns: Sequence[str],
    spans: Sequence[OffsetRange],
    which: str,
    stop: threading.Event,
) -> Generator[pl.DataFrame]:
    if not spans:
        return
    from ...analytics.queries.engine import connect  # A replay with no archive does without DuckDB.

    names = ", ".join(f'"{name}"' for name in ("partition", "offset", *columns))
    query = f'SELECT {names} FROM records WHERE {in_ranges(spans)} AND {which} ORDER BY partition, "offset"'
    batches, count, size, most = [], 0, 0, settings.worker.batch_size
    with connect(settings, table=table) as connection:
        for batch in connection.sql(query).to_arrow_reader(min(_STEP, most)):
            if stop.is_set():
                return
            batches.append(batch)
            count, size = count + len(batch), size + batch.nbytes
            if count >= most or size >= MAX_BYTES:
                events, batches, count, size = _events(batches), [], 0, 0
                yield events
    if batches:
        yield _events(batches)


def _events(batches: Sequence[pa.RecordBatch]) -> pl.DataFrame:
    return from_rows(pl.DataFrame(pa.Table.from_batches(batches).combine_chunks()))
