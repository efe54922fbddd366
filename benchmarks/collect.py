"""One collector process under load from wrk, on loopback, against an empty Starlette route."""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import HERE, check, cluster, target, variables
from tracking_plan import write_plan

from clickstream.admin import apply_topics
from clickstream.admin.local.broker import is_free
from clickstream.common import Settings
from clickstream.consumers.runtime.members import end_offsets
from clickstream.producers.collector.spool import spool_status
from clickstream.producers.simulator.traffic import traffic

_SENT = (
    "event_id",
    "event_type",
    "user_id",
    "anonymous_id",
    "timestamp",
    "url",
    "referrer",
    "title",
    "element",
    "user_agent",
)


class Load(NamedTuple):
    requests: int
    cpu: float
    p50: float
    p99: float


def write_bodies(batch: int) -> None:
    records = islice(traffic(time.time_ns() // 10**6 - 10_000, 5000, 20_000, seed=1), 50_000)
    events = [
        {name: record[name] for name in _SENT if record.get(name)}
        | {"properties": json.loads(record.get("properties") or "{}")}
        for record in records
    ]
    bodies = events if batch == 1 else [events[start : start + batch] for start in range(0, len(events), batch)]
    Path(f"{batch}.jsonl").write_text("\n".join(map(json.dumps, bodies)))


@contextmanager
def server(settings: Settings, *arguments: object) -> Iterator[tuple[psutil.Popen, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = psutil.Popen([sys.executable, *map(str, arguments), str(port)], env=variables(settings))
    try:
        while is_free(port) and process.poll() is None:
            time.sleep(0.5)
        yield process, port
    finally:
        process.terminate()
        process.wait()


def load(process: psutil.Popen, port: int, batch: int, seconds: int, pause_ms: float = 0, clients: int = 0) -> Load:
    options = ["-t1", f"-c{clients or connections(batch)}", f"-d{seconds}s", "--timeout", "5s", "-s", HERE / "load.lua"]
    command = ["wrk", *options, f"http://127.0.0.1:{port}/v1/events", "--", f"{batch}.jsonl", str(pause_ms)]
    before = sum(process.cpu_times()[:2])
    requests, errors, p50, p99 = subprocess.check_output(command, text=True).splitlines()[-1].split()
    check(f"{errors} errors", "0 errors")
    return Load(int(requests), sum(process.cpu_times()[:2]) - before, float(p50), float(p99))


def connections(batch: int) -> int:
    return 256 if batch == 1 else 32


def with_checks(settings: Settings, batch: int, seconds: int) -> None:
    """Against a collector with neither, in short turns, so that a busy machine slows all alike."""
    bodies = map(json.loads, Path(f"{batch}.jsonl").read_text().splitlines())
    events = (event for body in bodies for event in (body if batch > 1 else [body]))
    plan = Path(write_plan("plan", "block", ((event["event_type"], event["properties"]) for event in events)))
    Path("neither.toml").touch()
    Path("both.toml").write_text(f'redact = ["email"]\n{plan.read_text()}')
    files = {"neither": "neither.toml", "a plan": plan, "a plan and redact": "both.toml"}
    with ExitStack() as stack:
        command = "-m", "clickstream.admin.cli", "--config"
        servers = [
            stack.enter_context(server(settings, *command, file, "collect", "--port")) for file in files.values()
        ]
        before = sum(end_offsets(settings).values())
        turns = [[load(*running, batch, 2) for running in servers] for _ in range(seconds // 2 + 1)]
        sent = sum(each.requests for turn in turns for each in turn) * batch
        check(sum(end_offsets(settings).values()) - before >= sent, True)  # None was blocked.
    rates = [sum(each.requests for each in its) / sum(each.cpu for each in its) for its in zip(*turns[1:], strict=True)]
    for at, name in list(enumerate(files))[1:]:
        share = rates[at] / rates[0]
        target(f"Batches of {batch} with {name}, speed against neither", share, at_least=(0.83, 0.67)[at - 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--only-checks", action="store_true", help="Only the cost of a tracking plan and redact.")
    options = parser.parse_args()
    seconds = options.seconds
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk.")
    with cluster() as settings:
        apply_topics(settings)
        for batch in (100, 1):
            write_bodies(batch)
            with_checks(settings, batch, seconds)
            if options.only_checks:
                continue
            with server(settings, HERE / "empty_route.py") as running:
                empty = load(*running, batch, seconds // 2)
            with server(settings, "-m", "clickstream.admin.cli", "collect", "--port") as running:
                load(*running, batch, seconds // 2)  # Warms the broker.
                before = sum(end_offsets(settings).values())
                full = load(*running, batch, seconds)
                stored = sum(end_offsets(settings).values()) - before
                check((stored >= full.requests * batch, spool_status(settings)["records"]), (True, 0))
                pause = 1000 * connections(batch) / (full.requests / seconds / 2)
                trial = load(*running, batch, 2, pause)  # Its latency is taken off the pause.
                half = load(*running, batch, seconds, max(pause - trial.p50, 1))
            rate, floor = full.requests / full.cpu, empty.requests / empty.cpu
            print(
                f"Batches of {batch}: {rate * batch:,.0f} events per CPU s, {full.requests * batch / seconds:,.0f} per "
                f"wall s, {rate / floor:.2f} of the empty route's {floor:,.0f} requests per CPU s. At "
                f"{half.requests * batch / seconds:,.0f} a second, p50 {half.p50:.0f} ms and p99 {half.p99:.0f} ms.",
                flush=True,
            )


if __name__ == "__main__":
    main()
