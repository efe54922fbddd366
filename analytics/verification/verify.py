"""The live numbers against SQL over the archive, both at the same offsets."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from deltalake import DeltaTable

from ...common.errors import RECOVER, ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.groups import members_of
from ...common.settings import Settings
from ...common.times import DAY, bucket_start, from_ms, to_ms
from ...consumers.app.aggregates import aggregates_of
from ...consumers.app.app import App
from ...consumers.archive.contents import Contents, open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.erasure.archive import followed_by
from ...consumers.erasure.store import FILES, read_pending
from ...consumers.metrics.batch import NO_EVENTS, count_batch
from ...consumers.metrics.counting import Changes
from ...consumers.metrics.definition import Definition, replay_command
from ...consumers.metrics.inbox import Inbox
from ...consumers.metrics.outdated import outdated_groups, served_generations
from ...consumers.metrics.users import count_users
from ...consumers.metrics.violations import VIOLATIONS
from ...consumers.runtime.positions import OffsetRange, Position, unreached
from ...consumers.state.slices import State
from ...consumers.store import Store
from ...consumers.store.counters import KEY, WINDOW_TYPES, all_counters, days_of
from ...consumers.store.generations import Generation, current_generation
from ...consumers.store.groups import read_groups
from ...consumers.store.offsets import ranges_read, read_gaps, read_positions
from ...consumers.store.tables import BILLION, MEASURES, WIDE_MEASURES
from ...consumers.tables.reading import scratch_folder
from ...consumers.tables.views import in_ranges, instant
from ...schemas import dimensions
from ...schemas.values import REVENUE_UNIT
from ..queries.engine import Connection, connect, rows
from .recount import COMPARED, EXTREMES, parquet, recount, recount_aggregate
from .whole_days import first_whole_day

log = logging.getLogger(__name__)

_COUNTERS = pa.schema(
    [(name, pa.int64() if name == "bucket" else pa.string()) for name in KEY]
    + [(name, pa.decimal128(38) if name in WIDE_MEASURES else pa.int64()) for name in MEASURES]
    + [("bin", pa.int32()), *((name, pa.float64()) for name in EXTREMES)]
)
_START_SECONDS = 15  # For a worker to start and join its group.


class _Live(NamedTuple):
    generation: Generation
    definition: Definition
    positions: dict[int, Position]
    spans: list[OffsetRange]
    gaps: list[OffsetRange]
    first_day: int


def verify(
    settings: Settings,
    *,
    start: datetime | None = None,
    wait: timedelta | None = None,
    limit: int = 50,
    app: App | str | None = None,
) -> dict[str, Any]:
    """Compare the live numbers with SQL over the archive. Returns what `clickstream verify --json` prints.

    It waits for an archive that is catching up, and gives up on one that has not moved for `wait`.
    It raises where it cannot compare. The aggregates of `app` are compared too.
    """
    aggregates = aggregates_of(app)
    with Store(settings) as store:
        _check_erasures(settings, store, ["metrics", *aggregates])
        compare = partial(_verify_group, settings, store, start, wait, limit)
        report = compare("metrics", recount)
        if not report["days"]:
            raise ClickstreamError(
                f"Could not compare: there is no day to compare.\n{' '.join(report['notes'])}".strip()
            )
        compared = {name: compare(name, partial(recount_aggregate, each)) for name, each in aggregates.items()}
        with store.snapshot() as connection:
            served, codes = served_generations(connection, settings), {n: each.code for n, each in aggregates.items()}
            outdated = outdated_groups(connection, settings, codes=codes)
    if others := [name for name in served if name not in ("metrics", *compared)]:
        report["notes"].append(
            f"Not compared: {', '.join(others)}. An aggregate needs its code, with --app MODULE:APP."
        )
    # Each may agree with the archive under its own settings, and yet they contradict each other.
    definitions = {name: Definition.stored(generation) for name, generation in served.items()}
    behind = [name for name in served if definitions[name].differences(definitions["metrics"])]
    is_ok = report["ok"] and not behind and all(each["ok"] for each in compared.values())
    return report | {"ok": is_ok, "aggregates": compared, "outdated": outdated, "unlike_metrics": behind}


def _check_erasures(settings: Settings, store: Store, names: list[str]) -> None:
    """Or the differences would show what has been erased."""
    with store.snapshot() as connection:
        pending = read_pending(settings, connection)
    table, compared = Archive(settings).open(), {FILES, *map(settings.group, names)}
    if any(parts & compared for parts in pending.values()) or (table and {*followed_by(table)} != {len(pending)}):
        raise ClickstreamError(
            "Could not compare: an erasure has not finished, or the store or the archive is from before one.\n"
            + RECOVER
        )


def _verify_group(
    settings: Settings,
    store: Store,
    start: datetime | None,
    wait: timedelta | None,
    limit: int,
    name: str,
    recount: Callable[[Connection, str, Definition, Path], int],
) -> dict[str, Any]:
    with scratch_folder(settings) as temporary:
        folder = Path(temporary)
        live = _snapshot(settings, store, name, start, folder / "live.parquet")
        definition, freeze, zone = live.definition, live.generation.freeze, live.definition.zone
        table, contents = _archive_past(settings, live.positions, wait)
        with store.snapshot() as connection:
            lacking = contents.lacking(live.spans)
            whole = first_whole_day(connection, live.generation, definition, lacking, contents.expired_before)
        first_day, notes = max(live.first_day, whole or live.first_day), []
        if freeze:
            notes.append(f"The days before {from_ms(freeze.before, zone):%Y-%m-%d} are frozen, and were not compared.")
        if first_day > live.first_day:
            notes.append(f"The archive does not hold the days before {from_ms(first_day, zone):%Y-%m-%d} whole.")
        if skipped := sum(gap.end - gap.start for gap in live.gaps):
            notes.append(f"The live numbers skipped {skipped:,} record(s) unread.")
        since = from_ms(first_day - definition.lead_in - DAY).date()  # A visit may have begun that long ago.
        with connect(settings, since, table=table) as connection:
            records = recount(connection, _cut(live), definition, folder)
            report = _compare(connection, folder / "live.parquet", first_day, definition, limit)
    gaps = [gap._asdict() for gap in live.gaps if gap.start < gap.end]
    offsets = {str(partition): at.offset for partition, at in sorted(live.positions.items())}
    return {
        "ok": not report["different"],
        "records": records,
        **report,
        "offsets": offsets,
        "gaps": gaps,
        "notes": notes,
    }


def _snapshot(settings: Settings, store: Store, name: str, start: datetime | None, file: Path) -> _Live:
    """The counters go to the file."""
    with store.snapshot(long=True) as connection:
        generation = current_generation(connection, settings.group(name))
        if not generation or not (positions := read_positions(connection, generation.id)):
            by, worker = ("", name) if name == "metrics" else (f" by {name}", "MODULE:APP")
            raise ClickstreamError(
                f"Could not compare: nothing has been counted{by}.\nRun `clickstream work {worker}`."
            )
        definition = Definition.stored(generation)
        if definition.enrichment != dimensions.VERSION:
            command = replay_command(read_groups(connection)[settings.group(name)])
            raise ClickstreamError(
                "Could not compare: the live numbers follow another release's definitions.\n"
                f"{definition.mismatch(settings, command)}"
            )
        zone = definition.zone
        first_day = bucket_start(to_ms(start, zone) if start else 0, "day", zone)
        first_day = max(first_day, generation.freeze.before) if generation.freeze else first_day
        with pq.ParquetWriter(file, _COUNTERS) as writer:
            for some in all_counters(connection, generation.id, first_day):
                uncompared = VIOLATIONS if name == "metrics" else ""
                writer.write_table(_as_table(some.filter(pl.col("dimension") != uncompared)))
            if name == "metrics" or definition.window.users:
                unapplied = _unapplied(settings, connection, generation)
                writer.write_table(_as_table(pl.concat([unapplied, days_of(unapplied)], how="diagonal")))
        spans, gaps = ranges_read(connection, generation.id), read_gaps(connection, generation.id)
    return _Live(generation, definition, positions, spans, gaps, first_day)


def _as_table(counters: pl.DataFrame) -> pa.Table:
    counters = counters.with_columns(pl.lit(0).alias(name) for name in MEASURES if name not in counters)
    counters = counters.with_columns(
        pl.lit(None, kind).alias(n) for n, kind in WINDOW_TYPES.items() if n not in counters
    )
    counters = counters.cast(dict.fromkeys(WIDE_MEASURES, pl.Decimal(38, 0)))
    counters = counters.cast({"grain": pl.String, "dimension": pl.String})
    return counters.select(_COUNTERS.names).to_arrow().cast(_COUNTERS)


def _unapplied(settings: Settings, connection: sa.Connection, generation: Generation) -> pl.DataFrame:
    """What the inbox will add to the counters. Among several workers with traffic, it is never empty."""
    state = State(lambda: nullcontext(connection), generation.id, settings.worker.cache_size)
    inbox = Inbox(connection, generation.id, state.dictionary, is_ours=lambda _home: True)
    changes = Changes(Definition.stored(generation), state.dictionary, generation.freeze)
    if changes.definition.window.users:
        count_users(None, inbox, state, changes)
        return changes.frame()
    return count_batch(NO_EVENTS, changes, state, inbox, 0)


def _archive_past(
    settings: Settings, goal: Mapping[int, Position], wait: timedelta | None
) -> tuple[DeltaTable, Contents]:
    archive, left, moved_at = Archive(settings), None, time.monotonic()
    patience = (wait or settings.archive.commit_every + timedelta(minutes=1)).total_seconds()
    while True:
        table, contents = open_with_contents(archive)
        reached = contents.positions
        if any(
            p in reached and reached[p].epoch == at.epoch and reached[p].topic_id != at.topic_id
            for p, at in goal.items()
        ):
            raise ClickstreamError(f"Could not compare: {archive.name} came from another topic.\nCheck archive.url.")
        behind = {p: reached.get(p) for p in unreached(reached, goal)}
        if table and not behind:
            return table, contents
        if left is None:
            log.info("Waiting for the archive to reach the offsets of the live numbers")
        if behind != left:
            left, moved_at = behind, time.monotonic()
        still = time.monotonic() - moved_at
        if contents.paused or still > patience or (not wait and still > _START_SECONDS and not _has_worker(settings)):
            way_out = "clickstream groups resume archive" if contents.paused else "clickstream work archive"
            raise ClickstreamError(
                f"Could not compare: the archive is behind the live numbers in {len(behind)} partition(s).\n"
                f"Run `{way_out}`, or give --wait more time."
            )
        time.sleep(min(0.1 + still / 10, 1))


def _has_worker(settings: Settings) -> bool:
    with suppress(ClickstreamError):
        return bool(members_of(Cluster(settings), settings.group("archive"))[1])
    return True


def _cut(live: _Live) -> str:
    """The records up to the live offsets, less those that came for a day once it was frozen."""
    spans = [OffsetRange(at.epoch, partition, 0, at.offset) for partition, at in live.positions.items()]
    earlier = " OR ".join(f"(partition = {span.partition} AND epoch < {span.epoch})" for span in spans)
    kept = f"({in_ranges(spans)} OR {earlier})"
    if freeze := live.generation.freeze:
        kept += f" AND (timestamp >= {instant(freeze.before)} OR {in_ranges(freeze.counted)})"
    return f"(FROM records WHERE {kept})"


def _compare(connection: Connection, live: Path, first_day: int, definition: Definition, limit: int) -> dict[str, Any]:
    key, measures = ", ".join((*KEY, "bin")), ", ".join(COMPARED)
    revenue, whole, billionths = (f"{name}::HUGEINT" for name in WIDE_MEASURES)
    connection.execute(f"""
        CREATE TABLE sides AS
        SELECT {key}, measure, sum(amount * is_live) AS live, sum(amount * (1 - is_live)) AS archive
        FROM (
            UNPIVOT (FROM {parquet(live)}
                SELECT * REPLACE ({revenue} AS revenue), {whole} * {BILLION} + {billionths} AS sum, 1 AS is_live
                UNION ALL BY NAME FROM recounted SELECT *, 0 AS is_live)
            ON {measures} INTO NAME measure VALUE amount
        )
        WHERE bucket >= {first_day} AND amount <> 0 GROUP BY ALL HAVING live <> 0 OR archive <> 0""")
    connection.execute("""
        CREATE TABLE compared AS
        SELECT * REPLACE (live::TEXT AS live, archive::TEXT AS archive), live <> archive AS differs FROM sides""")
    for extreme in EXTREMES:
        connection.execute(f"""
            INSERT INTO compared
            SELECT {key}, '{extreme}', {extreme}({extreme}) FILTER (is_live) AS live,
                {extreme}({extreme}) FILTER (NOT is_live) AS archive, live IS DISTINCT FROM archive
            FROM (FROM {parquet(live)} SELECT {key}, {extreme}, true AS is_live
                UNION ALL FROM recounted SELECT {key}, {extreme}, false)
            WHERE bucket >= {first_day} AND bin IS NOT NULL GROUP BY {key}""")
    (counts,) = rows(connection, "SELECT count(*) AS counters, count(*) FILTER (differs) AS different FROM compared")
    days = rows(connection, "SELECT DISTINCT bucket FROM sides WHERE grain = 'day' ORDER BY ALL")
    differences = rows(
        connection,
        f"""SELECT bucket AS start, grain, site, dimension, value, measure, live, archive FROM compared
        WHERE differs ORDER BY grain, dimension, bucket, site, value, bin, measure LIMIT {limit:d}""",
    )
    for row in differences:
        row["start"] = from_ms(row["start"], definition.zone).isoformat()
        for side in ("live", "archive"):
            unit = {"revenue": REVENUE_UNIT, "sum": BILLION}.get(row["measure"])
            if row["measure"] in EXTREMES:
                row[side] = row[side] and float(row[side])
            else:
                row[side] = int(row[side]) / unit if unit else int(row[side])
    names = [f"{from_ms(row['bucket'], definition.zone):%Y-%m-%d}" for row in days]
    return {"days": names, **counts, "differences": differences}
