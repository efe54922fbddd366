"""What keeping the clean tables costs at peak traffic, against the archive worker for the same events."""

import argparse
import statistics
import sys
from datetime import timedelta
from typing import NamedTuple

import peak
import polars as pl
from harness import NOISE, WORK, check, cluster, measure, measure_command, target
from workload import send, totals, with_many_agents

from clickstream.admin import apply_topics
from clickstream.common import Settings
from clickstream.common.times import DAY, HOUR, now_ms
from clickstream.consumers.tables.status import list_tables

# As a worker builds. It prints the CPU of the build alone.
_BUILD = """
import os, threading, time
os.environ["POLARS_MAX_THREADS"] = "1"
from clickstream.common import load_settings
from clickstream.consumers.tables.building import build_if_due
settings, began = load_settings().replace(archive={"tables_every": "1ms"}), time.process_time()
assert build_if_due(settings, threading.Event())
print(time.process_time() - began)
"""


class Round(NamedTuple):
    """CPU seconds, of whole processes but for `build_alone`."""

    archive: float
    build: float
    build_alone: float


class Day:
    """One day's events so far, in Kafka, the archive and the tables."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._events = settings, 0

    def add(self, events: pl.DataFrame) -> Round:
        send(self._settings, events)
        archived = measure(self._settings, *WORK, "archive", "--drain")
        check(self.table("events")["behind"], len(events))
        built, (alone,) = measure_command(self._settings, [sys.executable, "-c", _BUILD])
        check(self.table("events")["behind"], 0)
        print(
            f"{len(events):10,} events after {self._events:10,}: the archive worker {archived.cpu:5.1f} CPU s, "
            f"the build {built.cpu:5.1f}, or {float(alone):.2f} without its start, peak {built.peak_mib:,.0f} MiB",
            flush=True,
        )
        self._events += len(events)
        return Round(archived.cpu, built.cpu, float(alone))

    def table(self, name: str) -> dict:
        return next(table for table in list_tables(self._settings) if table["name"] == name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=peak.EVENTS_A_MINUTE, help="in each minute")
    parser.add_argument("--every", type=int, default=2, help="minutes between builds")
    parser.add_argument("--builds", type=int, default=6, help="at least 3")
    options = parser.parse_args()
    if options.builds < 3:
        parser.error("--builds must be at least 3")
    first = with_many_agents(peak.first_minute((now_ms() // DAY - 1) * DAY + 6 * HOUR, options.events))
    few = first.head(options.events // 100)

    def minutes(build: int) -> pl.DataFrame:
        return pl.concat(peak.repeated(first, build * options.every + n) for n in range(options.every))

    def strangers(build: int) -> pl.DataFrame:
        """A few events of new users, in the last minute of that build."""
        ids = pl.col("event_id", "user_id", "anonymous_id") + "-few"
        return peak.repeated(few, (build + 1) * options.every - 1).with_columns(ids)

    with cluster() as settings:
        apply_topics(settings := settings.replace(archive={"tables_every": timedelta(days=1)}))
        day = Day(settings)
        initial, on_small = day.add(minutes(0)), day.add(strangers(0))
        steady = [day.add(minutes(build)) for build in range(1, options.builds)]
        on_large = day.add(strangers(options.builds - 1))
        expected, extra = peak.totals_of_minutes(first, options.builds * options.every), totals(few)
        for name in ("events", "sessions"):
            check(day.table(name)["rows"], expected[name] + 2 * extra[name])

    target("The first build, CPU against the archive worker", initial.build / initial.archive, at_most=1)
    ratio = statistics.fmean(each.build for each in steady) / statistics.fmean(each.archive for each in steady)
    target(f"A build each {options.every} minutes, likewise", ratio, at_most=1)
    target("The last of those against the first", steady[-1].build_alone / steady[0].build_alone, at_most=NOISE)
    ratio = on_large.build_alone / on_small.build_alone
    target(f"A build of {len(few):,} events, on {options.builds} times as large a day", ratio, at_most=NOISE)


if __name__ == "__main__":
    main()
