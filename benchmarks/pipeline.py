"""The whole pipeline on one machine: HTTP clients, a collector, Kafka, both workers, and the tables' builds."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import peak
import psutil
from clients import BATCH, PROBE_SITE, Clients, bodies
from collect import server
from harness import WORK, check, check_totals, cluster, fresh, measure, target, variables
from members import Spent, drain, members
from workload import fill, with_many_agents

from clickstream.admin.local import LocalKafka
from clickstream.analytics import stats
from clickstream.common import Settings
from clickstream.common.kafka.cluster import Cluster
from clickstream.common.times import MINUTE, now_ms
from clickstream.consumers.archive.projection import archive_projection
from clickstream.consumers.store import Store
from clickstream.consumers.tables.status import list_tables

_CLI = ("-m", "clickstream.admin.cli")
_LOOK_SECONDS = 0.1
_KEEP_TABLES = """
import os, threading
os.environ["POLARS_MAX_THREADS"] = "1"
from clickstream.common import load_settings
from clickstream.consumers.tables.building import keep_tables
keep_tables(load_settings(), threading.Event())
"""


class Watch:
    """Reads `stats` for the probes, and prints each minute's lag, CPU and memory."""

    def __init__(self, settings: Settings, store: Store, clients: Clients, parts: dict[str, psutil.Process]) -> None:
        self._settings, self._store, self._clients, self._parts = settings, store, clients, parts
        self._archive, self._cluster = archive_projection(settings), Cluster(settings)
        self._seen: dict[str, list[float]] = defaultdict(list)

    def run(self, load: Future[None]) -> None:
        while not load.done():
            began, accepted, cpu, lags = time.monotonic(), self._clients.accepted, self._cpu(), []
            while not load.done() and time.monotonic() < began + 60:
                self.look(2)
                lags.append(stats(self._settings, site=PROBE_SITE, store=self._store)["lag"])
            seconds = time.monotonic() - began
            usage = (
                f"{name} {(now - cpu[name]) / seconds:.2f} cores {self._parts[name].memory_info().rss >> 20} MiB"
                for name, now in self._cpu().items()
            )
            print(
                f"{(self._clients.accepted - accepted) * 60 / seconds:,.0f} a minute. Lag: metrics median "
                f"{statistics.median(lags):,.0f}, most {max(lags):,}; archive {self._archive_lag():,}.",
                ", ".join(usage),
                flush=True,
            )

    def look(self, seconds: float) -> None:
        """One user's events are counted in order, so a page's count says which of its probes are visible."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            report = stats(self._settings, site=PROBE_SITE, by="page", limit=100, check_lag=False, store=self._store)
            for row in report["breakdown"]:
                seen = self._seen[row["value"]]
                seen += [time.monotonic()] * (row["events"] - len(seen))
            time.sleep(_LOOK_SECONDS)

    def delays(self) -> list[float]:
        pages = self._clients.probes.items()
        return [seen - sent for page, times in pages for sent, seen in zip(times, self._seen[page], strict=True)]

    def _cpu(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self._parts.items()}

    def _archive_lag(self) -> int:
        topic = self._cluster.topic(self._settings.topic.name)
        stored = sum(position.offset for position in self._archive.positions().values())
        return sum(self._cluster.end_offsets(topic.name, topic.partitions).values()) - stored


def percentiles(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"p50 {cuts[49]:.2f} s, p99 {cuts[98]:.2f} s, longest {max(seconds):.2f} s, of {len(seconds):,}"


@contextmanager
def builder(settings: Settings, every: timedelta) -> Iterator[psutil.Popen]:
    """The archive worker's thread that keeps the tables, as a process of its own, so that its CPU can be told apart."""
    given = variables(settings.replace(archive={"tables_every": every}))
    with psutil.Popen([sys.executable, "-c", _KEEP_TABLES], env=given) as process:
        try:
            yield process
        finally:
            process.kill()


def report_builds(settings: Settings, building: psutil.Popen, archiving: float, events: int) -> None:
    """A build that is under way has its CPU counted, and none of its events."""
    check(building.poll(), None)
    cpu, table = sum(building.cpu_times()[:2]), list_tables(settings)[0]
    print(
        f"Builds took {cpu:.0f} CPU s, and the archive worker {archiving:.0f} for {events:,} events. "
        f"The tables have {table['rows'] or 0:,} events, and are {table['behind']:,} records behind the archive."
    )


def run_live(
    settings: Settings, requests: list[bytes], minutes: int, expected: dict[str, int], build_every: timedelta
) -> tuple[Spent, int]:
    """What the metrics worker spent, and on how many events."""
    with ExitStack() as stack:
        store = stack.enter_context(Store(settings))
        collector, port = stack.enter_context(server(settings, *_CLI, "collect", "--port"))
        archive, metrics = (stack.enter_context(members(settings, kind)) for kind in ("archive", "metrics"))
        start_up, clients = metrics.cpu(), Clients(port, requests)
        parts = {"collector": collector, "metrics": metrics.processes[0], "archive": archive.processes[0]}
        parts["tables"] = building = stack.enter_context(builder(settings, build_every))
        parts |= {"kafka": LocalKafka(settings.data_dir).brokers[0].process(), "clients": psutil.Process()}
        watch, began = Watch(settings, store, clients, parts), time.monotonic()
        with ThreadPoolExecutor() as pool:
            try:
                watch.run(load := pool.submit(asyncio.run, clients.run(minutes)))
            finally:
                clients.is_stopped = True
        load.result()
        rate = clients.accepted * 60 / (clients.ended - began)
        report_builds(settings, building, archive.cpu(), clients.accepted)
        while stats(settings, store=store)["lag"]:
            check(parts["metrics"].poll(), None)
            watch.look(1)
        watch.look(_LOOK_SECONDS)
        spent = Spent(start_up, metrics.cpu() - start_up)

        check(clients.accepted, minutes * len(requests) * BATCH + sum(map(len, clients.probes.values())))
        check_totals(settings, expected)
        print(f"From when a request was due to its 200: {percentiles(clients.waits)}")
        print(f"From a 200 to visible in stats: {percentiles(watch.delays())}")
        p99 = statistics.quantiles(watch.delays(), n=100, method="inclusive")[98]
        target(f"From a 200 to stats, p99, at {rate:,.0f} a minute", p99, at_most=1, unit="s")
        began = time.monotonic()
        subprocess.run([sys.executable, *_CLI, "verify"], env=variables(settings), check=True)
        print(f"verify took {time.monotonic() - began:.0f} s")
    return spent, clients.accepted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=peak.EVENTS_A_MINUTE, help="in each minute, in whole hundreds")
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--build-every", type=int, default=2, help="minutes between builds of the tables")
    options = parser.parse_args()
    first = with_many_agents(peak.first_minute(now_ms() - MINUTE, options.events))
    requests, earlier = bodies(first), peak.earlier_visits(first, options.minutes)
    expected = Counter(peak.totals_of_minutes(first, options.minutes))
    print(f"Each minute has {first['user_agent'].n_unique():,} user agents. {len(earlier):,} events come beforehand.")
    del first
    with cluster(throwaway=False) as settings:
        settings = settings.replace(archive={"tables_every": timedelta(days=1)})  # They are left to `builder`.
        expected.update(fill(settings, earlier))
        behind, in_steps = fresh(settings, "behind", None), fresh(settings, "in-steps", None)
        del expected["duplicates"]  # The collector adds some if Kafka is slow to answer. `verify` checks them.
        for reader, kind in ((settings, "archive"), (settings, "metrics"), (behind, "metrics"), (in_steps, "metrics")):
            measure(reader, *WORK, kind, "--drain")
        live, events = run_live(
            settings, requests, options.minutes, dict(expected), timedelta(minutes=options.build_every)
        )
        drained = drain(behind, dict(expected))
        step = round(options.events * (settings.worker.commit_every / timedelta(minutes=1)))
        stepped = drain(in_steps.replace(worker={"batch_size": step}), dict(expected))
    for name, cpu in (("Live", live), ("A drain of them", drained), (f"A drain in commits of {step:,}", stepped)):
        print(f"{name}: {events / cpu.work:,.0f} events per CPU s, or {events / cpu.whole:,.0f} with start-up")
    print(f"Live, CPU against the drain, with start-up in both: {live.whole / drained.whole:.2f} times")
    target("Live, CPU against the drain, with start-up in neither", live.work / drained.work, at_most=1.6)


if __name__ == "__main__":
    main()
