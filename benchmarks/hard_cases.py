"""One metrics worker drains three hours of traffic, as it is and made as awkward as it can be."""

import argparse
import statistics
from collections import defaultdict

import polars as pl
from harness import WORK, Cost, check_totals, cluster, fresh, measure, report, target
from workload import as_go_writes, as_node_writes, describe, fill, varied

from clickstream.common.times import HOUR

_STAYS_SIGNED_IN = pl.col("anonymous_id").hash() % 2 == 0
_PROPERTIES = pl.format(
    '{{"plan":"pro","load_ms":{},"screen":{{"width":1440,"ratio":1.5}},"tab":"{}"{}',
    pl.col("event_id").hash() % 5000,
    pl.col("event_id").str.head(8),
    ("," + pl.col("properties").str.slice(1)).fill_null("}"),
)
_CASES = {
    "ordinary": {},
    "half-signed-in": {"user_id": pl.when(_STAYS_SIGNED_IN).then("of-" + pl.col("anonymous_id")).otherwise("user_id")},
    "one-user": {"user_id": pl.lit("hot")},
    "distinct-urls": {"url": "https://shop.example/p/" + pl.col("event_id")},
    "late-by-a-day": {"timestamp": pl.col("timestamp") - 24 * HOUR},
    "late-at-random": {"timestamp": pl.col("timestamp") - (pl.col("event_id").hash() % (720 * HOUR)).cast(pl.Int64)},
    "json": {},
    "properties": {"properties": _PROPERTIES},
    "properties-json": {"properties": _PROPERTIES},
}
_WRITERS = {"json": as_node_writes, "properties-json": as_go_writes}
# Each with the case that it is set against.
_TARGETS = {
    "distinct-urls": ("Every URL distinct, CPU against ordinary traffic", "ordinary", 2.5),
    "late-at-random": ("Each event late by up to 30 days, CPU against ordinary traffic", "ordinary", 3.5),
    "json": ("Plain JSON, CPU against Avro", "ordinary", 1.5),
    "properties-json": (
        "JSON with extra keys and nested properties on every event, CPU against Avro",
        "properties",
        1.5,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=_CASES)
    options = parser.parse_args()
    ordinary, costs = varied(options.events), defaultdict[str, list[Cost]](list)
    print(describe(ordinary), flush=True)
    with cluster() as common:
        topics = {case: common.replace(topic={"name": case}) for case in options.cases}
        expected = {
            case: fill(settings, ordinary.with_columns(**_CASES[case]), _WRITERS.get(case))
            for case, settings in topics.items()
        }
        for run in range(options.runs):
            for case, settings in topics.items():
                counted = fresh(settings, f"{case}-{run}", None)
                costs[case].append(measure(counted, *WORK, "metrics", "--drain"))
                check_totals(counted, expected[case])
    for case, runs in costs.items():
        report(case, runs, options.events)
    for case, (name, peer, most) in _TARGETS.items():
        if ratios := [hard.cpu / usual.cpu for hard, usual in zip(costs[case], costs[peer], strict=False)]:
            target(name, statistics.median(ratios), at_most=most)


if __name__ == "__main__":
    main()
