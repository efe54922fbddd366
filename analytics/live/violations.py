"""Violations of the tracking plan: those that the metrics worker has counted, and those of blocked events."""

import json
from contextlib import nullcontext
from typing import Annotated, Any

import polars as pl

from ...common.settings import Settings
from ...common.times import from_ms
from ...consumers.metrics.definition import Definition
from ...consumers.metrics.violations import VIOLATIONS
from ...consumers.store import Store
from ...consumers.store.counters import read_counters
from ...consumers.store.generations import current_generation
from ...producers.violations import read_blocked
from ...schemas.plan.violations import Label
from ...schemas.values import label
from ..parameters import Asked, End, Site, Start, declared
from ..ranges import Range
from .counters import Reader

_SUMS = pl.sum("events"), pl.min("bucket").alias("first"), pl.max("bucket").alias("last")


@declared
def violations(
    settings: Settings,
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, Asked("The most rows.")] = 1000,
    store: Store | None = None,
) -> dict[str, Any]:
    """The ways in which events have violated the tracking plan.

    The result's `violations` has the rows that `clickstream plan report --json` prints, with the most events first.
    """
    with nullcontext(store) if store else Store(settings) as store, store.snapshot() as connection:
        generation = current_generation(connection, settings.group("metrics"))
        zone = (Definition.stored(generation) if generation else Definition.of(settings)).zone
        asked = Range.between(start, end, zone)
        span, number = asked.widened("hour"), generation.id if generation else 0
        sought = VIOLATIONS, ["value", "bucket", "events"], span.start, span.end, None if site is None else label(site)
        parts = read_counters(connection, number, "hour", *sought)
        sums = [(*row, False) for part in parts for row in part.group_by("value").agg(_SUMS).rows()]
        sums += [(*row, True) for row in read_blocked(settings, connection, span.start, span.end, site)]
        notes = [] if sums else [Reader(connection, number, site).unknown_site()]
    found: dict[str, tuple[int, int, int, int]] = {}
    for text, events, first, last, is_blocked in sums:
        before = found.get(text, (0, 0, first, last))
        found[text] = before[0] + events, before[1] + events * is_blocked, min(before[2], first), max(before[3], last)
    rows = [
        Label(*json.loads(text))._asdict()
        | {"events": events, "blocked": blocked}
        | {"first_hour": from_ms(first, zone).isoformat(), "last_hour": from_ms(last, zone).isoformat()}
        for text, (events, blocked, first, last) in sorted(found.items(), key=lambda item: (-item[1][0], item[0]))[
            :limit
        ]
    ]
    notes += [
        span != asked and "The range was widened to whole hours.",
        len(found) > limit and f"These are the {limit:,} largest of {len(found):,} rows.",
        not settings.tracking_plan.path and "No plan is set. `clickstream plan draft FOLDER` makes a first one.",
        settings.tracking_plan.path
        and not found
        and "An event is checked when it is counted. `clickstream replay` checks earlier ones against today's plan.",
    ]
    return {
        "site": site,
        "from": None if span.start is None else from_ms(span.start, zone).isoformat(),
        "to": None if span.end is None else from_ms(span.end, zone).isoformat(),
        "timezone": zone.key,
        "mode": settings.tracking_plan.path and settings.tracking_plan.mode,
        "violations": rows,
        "notes": list(filter(None, notes)),
    }
