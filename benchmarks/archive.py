"""An archive worker against a loop that only calls consume(), and the cost of commits and upkeep as they pile up."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path

os.environ["POLARS_MAX_THREADS"] = "1"  # As in a worker.

import polars as pl
import psutil
from harness import HERE, WORK, check, cluster, fresh, measure, report, target
from workload import fill, simulated

from clickstream.analytics import sql
from clickstream.common import Settings
from clickstream.common.kafka.properties import bootstrap_servers
from clickstream.common.times import DAY
from clickstream.consumers.archive.files import table_files
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.archive.upkeep import upkeep
from clickstream.consumers.runtime.positions import Move, Position
from clickstream.producers.simulator.traffic import traffic
from clickstream.schemas.wire.batch import to_batch

_PARTITIONS, _ROWS = 12, 100


def drain(events: int, users: int, runs: int) -> None:
    with cluster() as settings:
        expected, topic = fill(settings, simulated(events, users)), settings.topic.name
        floors, workers = [], []
        for run in range(runs):
            floors.append(measure(settings, HERE / "floor.py", bootstrap_servers(settings), topic, events))
            archived = fresh(settings, f"run-{run}", None)
            workers.append(measure(archived, *WORK, "archive", "--drain"))
            found = sql(
                archived, "SELECT count(*) AS n, (SELECT count(*) FROM events WHERE NOT is_bot) AS m FROM all_records"
            )
            check(found, [{"n": events, "m": expected["events"]}])
        size = sum(file.stat().st_size for file in (settings.data_dir / "run-0").rglob("day=*/*.parquet"))
        began = time.process_time()
        upkeep(fresh(settings, "run-0", None).replace(archive={"upkeep_every": "1ms"}), threading.Event())
        print(f"Compacting them once: {events / (time.process_time() - began):,.0f} events per CPU s")
    report("floor", floors, events)
    report("archive", workers, events)
    ratios = [worker.cpu / floor.cpu for worker, floor in zip(workers, floors, strict=True)]
    print(f"CPU against the floor: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"Bytes for each event: {size / events:.0f}")


def commit(commits: int) -> None:
    """Upkeep comes after every 60 commits, as it does at the default settings."""
    records = list(islice(traffic(time.time_ns() // 10**6, 20, 1000, seed=1), _PARTITIONS * _ROWS))
    events = pl.DataFrame(to_batch(records))
    row, times, cpu, openings, fifths = pl.int_range(pl.len()), [], [], [], []
    with tempfile.TemporaryDirectory(prefix="clickstream-bench-") as folder:
        settings = Settings(data_dir=Path(folder)).replace(archive={"upkeep_every": "1ms"})
        projection = ArchiveProjection(settings)
        for done in range(commits):
            batch = events.with_columns(
                pl.col("timestamp") + done * 60_000,
                partition=row % _PARTITIONS,
                offset=done * _ROWS + row // _PARTITIONS,
            )
            began, used, stored = time.perf_counter(), time.process_time(), projection.positions()
            end = Position(0, "topic", (done + 1) * _ROWS)
            projection.apply(batch, [Move(partition, stored.get(partition), end) for partition in range(_PARTITIONS)])
            times.append(time.perf_counter() - began)
            cpu.append(time.process_time() - used)
            if done % 7 == 0:  # At every distance from a checkpoint and from upkeep.
                openings.append(opening(settings))
            if done % 60 == 59:
                upkeep(settings, threading.Event())
            if len(times) == max(commits // 5, 1):
                median, memory = statistics.median(times) * 1000, psutil.Process().memory_info().rss >> 20
                print(
                    f"To commit {done + 1:5}: median {median:.0f} ms, mean CPU {statistics.mean(cpu) * 1000:.0f} ms, "
                    f"most {max(times) * 1000:.0f} ms, {memory} MiB. "
                    f"Opening it: {statistics.median(openings or [0]) * 1000:.0f} CPU ms",
                    flush=True,
                )
                fifths.append((median, statistics.mean(cpu)))
                times, cpu, openings = [], [], []
        for name, first, last in zip(("median time", "mean CPU"), fifths[0], fifths[-1], strict=True):
            target(f"The last fifth of the commits against the first, {name}", last / first, at_most=1.2)
        check(sql(settings, "SELECT count(*) AS n FROM all_records"), [{"n": commits * len(events)}])


def opening(settings: Settings) -> float:
    """The CPU seconds that every query spends on finding the archive's files."""
    began, table = time.process_time(), Archive(settings).open()
    check(bool(table and table_files(table)), True)
    return time.process_time() - began


def compact(days: int) -> None:
    """Three small files for each day, as an import of years leaves."""
    events = pl.DataFrame(to_batch(list(islice(traffic(time.time_ns() // 10**6, 20, 1000, seed=1), 10 * days))))
    row = pl.int_range(pl.len())
    with tempfile.TemporaryDirectory(prefix="clickstream-bench-") as folder:
        settings = Settings(data_dir=Path(folder)).replace(archive={"upkeep_every": "1ms"})
        projection = ArchiveProjection(settings)
        for done in range(3):
            batch = events.with_columns(
                pl.col("timestamp") - row % days * DAY, partition=0, offset=done * len(events) + row
            )
            end = Position(0, "topic", (done + 1) * len(events))
            projection.apply(batch, [Move(0, projection.positions().get(0), end)])
        began = time.process_time()
        upkeep(settings, threading.Event())
        print(f"Compacting {days:5} days: {(time.process_time() - began) / days * 1000:.1f} CPU ms for each")
        check(len(list(Path(folder).rglob("day=*/*.parquet"))), 4 * days)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--days", type=int, nargs="*", default=[50, 200, 800])
    options = parser.parse_args()
    for days in options.days:
        compact(days)
    if options.commits:
        commit(options.commits)
    if options.runs:
        drain(options.events, options.users, options.runs)


if __name__ == "__main__":
    main()
