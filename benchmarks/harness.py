"""What the benchmarks share: a throwaway broker, timing a process, and reporting."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from clickstream.admin.local import LocalKafka
from clickstream.analytics import stats
from clickstream.common import Settings
from clickstream.common.times import format_duration
from clickstream.consumers.store import Store

HERE = Path(__file__).absolute().parent
WORK = ("-m", "clickstream.admin.cli", "work")
NOISE = 1.25
"""Repeats differ by this much, so it stands for "the same"."""

_WATCH_SECONDS = 0.05
# A small launcher does the timing, as a child inherits its parent's peak memory.
_LAUNCHER = (
    "import os, sys, time; began = time.monotonic(); "
    "_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0); "
    "print(used.ru_utime + used.ru_stime, time.monotonic() - began, used.ru_maxrss); sys.exit(bool(status))"
)


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak_mib: float


@contextmanager
def cluster(throwaway: bool = True, properties: dict[str, object] | None = None) -> Iterator[Settings]:
    """Without `throwaway`, the broker starts as under `clickstream up`: slower, and to a higher speed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or the broker would be left running.
    with tempfile.TemporaryDirectory(prefix="clickstream-bench-") as folder:
        os.chdir(folder)
        kafka = LocalKafka(Path(folder), throwaway=throwaway, properties=properties)
        try:
            kafka.start()
            yield Settings(data_dir=Path(folder))
        finally:
            kafka.stop()


def variables(settings: Settings) -> dict[str, str]:
    others = {name: value for name, value in os.environ.items() if not name.startswith("CLICKSTREAM_")}
    if (every := settings.archive.tables_every) != Settings().archive.tables_every:  # An earlier release refuses it.
        others["CLICKSTREAM_ARCHIVE__TABLES_EVERY"] = format_duration(every)
    return others | {
        "PYTHONPATH": str(HERE),
        "CLICKSTREAM_DATA_DIR": str(settings.data_dir),
        "CLICKSTREAM_TOPIC__NAME": settings.topic.name,
        "CLICKSTREAM_GROUP_PREFIX": settings.group_prefix or "",
        "CLICKSTREAM_STORE__URL": settings.store.url.get_secret_value() if settings.store.url else "",
        "CLICKSTREAM_ARCHIVE__URL": settings.archive.url or "",
        "CLICKSTREAM_WORKER__BATCH_SIZE": str(settings.worker.batch_size),
    }


def measure(settings: Settings, *arguments: object) -> Cost:
    """A whole Python process, from its start."""
    return measure_command(settings, [sys.executable, *arguments])[0]


def measure_command(
    settings: Settings,
    command: Sequence[object],
    limit: float = float("inf"),
    watch: Callable[[psutil.Process], None] | None = None,
) -> tuple[Cost, list[str]]:
    """A whole process, and the lines that it printed. It is shown to `watch` often, and has `limit` seconds."""
    launch, deadline = [sys.executable, "-c", _LAUNCHER, *map(str, command)], time.monotonic() + limit
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(launch, env=variables(settings), text=True, **pipes) as launcher:
        children = []
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = launcher.communicate(timeout=_WATCH_SECONDS)
                    break
                if time.monotonic() > deadline:
                    sys.exit(f"Not finished after {limit:,.0f} s: {' '.join(launch[3:])}")
                with suppress(psutil.Error):  # It has just ended.
                    if (children := children or launcher.children()) and watch:
                        watch(children[0])
        finally:
            for child in children:
                with suppress(psutil.Error):
                    child.kill()
    if launcher.returncode:
        sys.exit(errors or f"Failed: {' '.join(launch[3:])}")
    *lines, used = output.splitlines()
    cpu, wall, peak = map(float, used.split())
    return Cost(cpu, wall, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)), lines


def fresh(settings: Settings, run: str, store: str | None) -> Settings:
    """Settings with groups that have read nothing."""
    place = settings.data_dir / run
    return settings.replace(
        group_prefix=run, store={"url": store or f"sqlite:///{place}.db"}, archive={"url": str(place)}
    )


def check(found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"Wrong result: {found}, not {expected}")


def totals_of(settings: Settings, names: Iterable[str], store: Store | None = None) -> dict[str, int]:
    totals = stats(settings, site="default", check_lag=False, store=store)["totals"]
    return {name: totals[name] for name in names}


def check_totals(settings: Settings, expected: dict[str, int]) -> None:
    check(totals_of(settings, expected), expected)


def report(name: str, costs: list[Cost], events: int) -> None:
    cpus = [cost.cpu for cost in costs]
    cpu, wall = statistics.median(cpus), statistics.median(cost.wall for cost in costs)
    print(
        f"{name:16}{events / cpu:8,.0f} events per CPU s ({events / max(cpus):,.0f} to {events / min(cpus):,.0f}), "
        f"{events / wall:,.0f} per wall s, peak {max(cost.peak_mib for cost in costs):,.0f} MiB",
        flush=True,
    )


def target(
    name: str, value: float, *, at_most: float | None = None, at_least: float | None = None, unit: str = "times"
) -> None:
    """Print a figure beside its target. A miss is reported, and is no failure."""
    bounds = {"at least": at_least, "at most": at_most}
    wanted = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    print(f"{name}: {value:,.2f} {unit}. Target: {wanted}, {'met' if met else 'missed'}", flush=True)
