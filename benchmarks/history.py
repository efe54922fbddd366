"""Archives for the queries to read: a simulated month, and any number of copies of it with their tables built."""

import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl
from confluent_kafka import murmur2

from clickstream.common import Settings
from clickstream.common.times import DAY, HOUR, SECOND, from_ms
from clickstream.consumers.archive.contents import contents_of, new_properties, set_properties
from clickstream.consumers.archive.files import commit_files, write_files
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.runtime.positions import Move, Position
from clickstream.consumers.tables.building import build
from clickstream.consumers.tables.status import list_tables
from clickstream.producers.simulator.traffic import traffic
from clickstream.schemas.wire.batch import to_batch

START, LENGTH = 1_767_225_600_000, 30 * DAY
APART = timedelta(weeks=5)
"""From one copy of the month to the next. Whole weeks give each the same cohorts."""

_PARTITIONS = 12
_IS_RECENT = pl.col("received_at") >= from_ms(START + LENGTH - HOUR)


def kept(folder: Path, make: Callable[[Settings], None]) -> Settings:
    """The folder as a `data_dir`, which is made unless an earlier run has finished it."""
    settings, done = Settings(data_dir=folder), folder / "finished"
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        began = time.monotonic()
        make(settings)
        done.touch()
        print(f"Made {folder} in {time.monotonic() - began:,.0f} s", flush=True)
    return settings


def simulated_month(folder: Path, events: int) -> Settings:
    """With no tables."""
    return kept(folder / f"month-{events}", partial(_simulate, events))


def with_tables(month: Settings, copies: int) -> Settings:
    """The month and its earlier copies. The tables lack the last hour, which is archived a minute at a time."""
    before = kept(Path(f"{month.data_dir}x{copies}"), partial(_repeat, month, copies))

    def make(settings: Settings) -> None:
        built_copy(before, settings)
        recent = _with_offsets(rows_of(month).filter(_IS_RECENT), _ends(month), copies - 1).collect()
        for _, minute in recent.sort("received_at", "offset").group_by_dynamic("received_at", every="1m"):
            _append(settings, [minute])

    folder = Path(f"{before.data_dir}-built")
    if list_tables(kept(folder, make))[0]["rows"] is None:  # They were built by other code.
        shutil.rmtree(folder)
    return kept(folder, make)


def built_copy(source: Settings, settings: Settings) -> None:
    """No file of an archive is changed in place, so links serve as copies."""
    shutil.copytree(Archive(source).name, Archive(settings).name, copy_function=os.link)
    build(settings, threading.Event())


def rows_of(settings: Settings) -> pl.LazyFrame:
    return pl.scan_parquet(Archive(settings).open_to_write().file_uris(), hive_partitioning=True)


def _simulate(events: int, settings: Settings) -> None:
    """Through the archive's own projection, without Kafka, and then compacted."""
    records = islice(traffic(START, events * SECOND / LENGTH, events // 10, seed=1), events)
    projection, ends = ArchiveProjection(settings), Counter[int]()
    while chunk := list(islice(records, 100_000)):
        positions = []
        for record in chunk:
            positions.append((partition := murmur2(record["user_id"].encode(), _PARTITIONS), ends[partition]))
            ends[partition] += 1
        frame = pl.DataFrame(to_batch(chunk))
        frame = frame.hstack(pl.DataFrame(positions, ["partition", "offset"], orient="row"))
        stored = projection.positions()
        projection.apply(frame, [Move(p, stored.get(p), Position(0, "topic", end)) for p, end in ends.items()])
    upkeep(settings.replace(archive={"upkeep_every": "1ms"}), threading.Event())


def _repeat(month: Settings, copies: int, settings: Settings) -> None:
    """Oldest first, with one file for each day, and without the last hour of the last."""
    rows, ends = rows_of(month), _ends(month)
    days = rows.select(pl.col("day").unique().sort()).collect()["day"]
    for number, ago in enumerate(reversed(range(copies))):
        earlier = pl.col("timestamp", "received_at", "day") - ago * APART
        renamed = pl.col("event_id", "user_id", "anonymous_id") + f"-{ago}"
        parts = (_with_offsets(rows.filter(day=day), ends, number) for day in days)
        changed = (part.with_columns(earlier, renamed) if ago else part.filter(~_IS_RECENT) for part in parts)
        _append(settings, (part.collect() for part in changed))


def _ends(settings: Settings) -> dict[int, int]:
    return {partition: position.offset for partition, position in ArchiveProjection(settings).positions().items()}


def _with_offsets(rows: pl.LazyFrame, ends: dict[int, int], copies_before: int) -> pl.LazyFrame:
    end = pl.col("partition").replace_strict(ends, return_dtype=pl.Int64)
    return rows.with_columns(pl.col("offset") + end * copies_before)


def _append(settings: Settings, parts: Iterable[pl.DataFrame]) -> None:
    """One commit as a worker makes it, but of rows that are enriched already."""
    table, files, ends = (archive := Archive(settings)).open_to_write(), [], Counter[int]()
    for rows in parts:
        files += write_files(archive, rows)
        ends |= dict(rows.group_by("partition").agg(pl.max("offset") + 1).rows())
    stored = contents_of(table).positions
    moves = [Move(p, stored.get(p), Position(0, "topic", end)) for p, end in ends.items()]
    if properties := new_properties(table, moves, []):
        set_properties(table, properties, ())
    commit_files(table, files, moves)
