"""What aggregates and handlers cost, and how far concurrency takes a handler that waits."""

import argparse
import json
import statistics
import time
from pathlib import Path

import polars as pl
from harness import WORK, Cost, check, cluster, fresh, measure, report
from measured_app import WAIT
from workload import fill, simulated

from clickstream.analytics import stats
from clickstream.common import Settings

AGGREGATES = ("frame", "windowed_frame", "aggregate", "windowed")


def drain(settings: Settings, name: str, run: int, expected: int) -> tuple[Cost, float]:
    """Also gives the seconds from a handler's first call to its last."""
    settings = fresh(settings, f"{settings.topic.name}-{name}-{run}", None)
    what = ["metrics"] if name == "metrics" else ["measured_app:app", "--only", name]
    cost, seconds = measure(settings, *WORK, *what, "--drain"), 0.0
    if name == "metrics":
        check(stats(settings)["totals"]["events"], expected)
    elif name in ("aggregate", "frame"):
        check(sum(row["sum"] for row in stats(settings, by=name)["breakdown"]), expected)
    elif name.startswith("windowed"):
        minutes = stats(settings, by=name, every="minute")["breakdown_series"]
        check(sum(row["events"] for row in minutes if row["users"] and row["p50"] <= row["p99"]), expected)
    else:
        count, seconds = json.loads(Path("calls.json").read_text()).values()
        check(count, expected)
    return cost, seconds


def one_at_a_time() -> float:
    began = time.monotonic()
    for _ in range(100):
        time.sleep(WAIT)
    return 100 / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--aggregates", action="store_true", help="Leave the handlers out.")
    options = parser.parse_args()
    cases = [
        ("many", options.events, None, ["metrics", *AGGREGATES, "plain", "awaited", "stateful"]),
        ("hot", options.events // 5, "hot", ["plain"]),
        ("many-waiting", options.events // 50, None, ["plain_wait", "awaited_wait"]),
        ("hot-waiting", 300, "hot", ["plain_wait"]),
    ]
    if options.aggregates:
        cases = [("many", options.events, None, ["metrics", *AGGREGATES])]
    with cluster() as local:
        loop = one_at_a_time()
        for topic, events, only_user, names in cases:
            settings = local.replace(topic={"name": topic})
            sent = simulated(events, max(events // 10, 1))
            expected = fill(settings, sent.with_columns(user_id=pl.lit(only_user)) if only_user else sent)["events"]
            print(f"{topic}: {events:,} events")
            for name in names:
                costs, spans = zip(*(drain(settings, name, run, expected) for run in range(options.runs)), strict=True)
                if name.endswith("wait"):
                    rate = expected / statistics.median(spans)
                    print(f"{name:16}{rate:8,.0f} events a second, {rate / loop:.1f} times a loop's {loop:.1f}")
                else:
                    report(name, list(costs), events)


if __name__ == "__main__":
    main()
