"""What a tracking plan costs the metrics worker: with events that fit it, and with events that all violate it."""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
from harness import WORK, Cost, check, check_totals, cluster, fresh, measure, report
from workload import fill, varied

from clickstream.analytics import violations

_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def write_plan(name: str, mode: str, events: Iterable[tuple[str, dict[str, Any]]], **more: Any) -> str:
    """A strict schema for each of these types, page views too. Returns a settings file that names the plan."""
    schemas = defaultdict[str, dict[str, Any]](dict)
    for event_type, properties in events:
        schemas[event_type] |= {key: {"type": _TYPES[type(value)]} for key, value in properties.items()}
    Path(name).mkdir(exist_ok=True)
    for event_type, properties in schemas.items():
        schema = {"type": "object", "properties": properties, "additionalProperties": False} | more
        Path(name, f"{event_type}.json").write_text(json.dumps(schema))
    Path(f"{name}.toml").write_text(f'tracking_plan = {{ path = "{name}", mode = "{mode}" }}\n')
    return f"{name}.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    own = pl.format('{{"tier":"pro","load_ms":{},"tab":"{}"', pl.col("event_id").hash() % 5000, pl.col("event_id"))
    events = varied(options.events).with_columns(
        properties=own + ("," + pl.col("properties").str.slice(1)).fill_null("}")
    )
    sample = [(kind, json.loads(text)) for kind, text in events.select("event_type", "properties").head(50_000).rows()]
    costs = defaultdict[str, list[Cost]](list)
    with cluster() as settings:
        expected = fill(settings, events)
        cases = {
            "no plan": (),
            "all fit": ("--config", write_plan("fitting", "warn", sample)),
            "all violate": ("--config", write_plan("violated", "warn", sample, required=["absent"])),
        }
        for run in range(options.runs):
            for number, (case, config) in enumerate(cases.items()):
                counted = fresh(settings, f"plan-{number}-{run}", None)
                costs[case].append(measure(counted, *WORK[:-1], *config, "work", "metrics", "--drain"))
                check_totals(counted, expected)
                check(bool(violations(counted)["violations"]), case == "all violate")
    for case, runs in costs.items():
        report(case, runs, options.events)
        more = statistics.median(ours.cpu - plain.cpu for ours, plain in zip(runs, costs["no plan"], strict=True))
        print(f"  {more / options.events * 1e6:.1f} µs more for each event than with no plan")


if __name__ == "__main__":
    main()
