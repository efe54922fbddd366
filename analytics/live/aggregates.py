"""An aggregate's part of `stats`, and what its reader must be told."""

from typing import Any

from ...common.times import GRAINS, Grain, from_ms
from ...consumers.metrics.definition import SUMS_ALONE, Definition
from ...consumers.store.counters import AGGREGATE
from ..ranges import Range
from .counters import Reader


def has_minutes(reader: Reader, definition: Definition, span: Range) -> bool:
    """Whether the aggregate keeps every minute of the range. One without a start begins with the first events."""
    if not definition.window.minutes:
        return False
    start = reader.first_day(AGGREGATE) if span.start is None else span.start
    return start is None or start >= definition.minutes_from


def aggregate_report(
    name: str, reader: Reader, definition: Definition, span: Range, every: Grain | None, limit: int
) -> tuple[dict[str, Any], list[str]]:
    """Its largest values and, with `every`, those of each bucket. Also gives notes."""
    window, rows, notes = definition.window, reader.aggregate(span, definition), []
    breakdown = rows.in_all(GRAINS[GRAINS.index(span.coarsest_grain()) :], limit)
    report: dict[str, Any] = {"breakdown": breakdown}
    if every == "minute" and not window.minutes:
        every = "hour"
        notes.append(f'{name} keeps no minutes, so its rows are hours. Declare it with every="minute", and replay it.')
    if every:
        values = [row["value"] for row in breakdown]
        series = rows.of_values(every, values) if window == SUMS_ALONE else rows.in_each(every, limit)
        report |= {"breakdown_every": every, "breakdown_series": series}
    if every == "minute" and not has_minutes(reader, definition, span):
        notes.append(f"{minutes_kept(name, definition)} The earlier ones are not shown: ask for hours or days.")
    if any("users_at_most" in row for row in breakdown):
        notes.append(
            f"{name} counts distinct users in each {'minute, ' * window.minutes}hour and day, and those do not add up. "
            "Where a value's events span several, only the least and the most that they can be are known. "
            "`clickstream sql` counts them exactly over any range."
        )
    if any(row["sum"] is None for row in (*breakdown, *report.get("breakdown_series", ()))):
        notes.append(f"{name} has no sum where a number is beyond ±10^12.")
    if gaps := reader.gaps():
        notes.append(f"{name}: {gaps}")
    if late := reader.totals(span)["frozen_events"]:
        notes.append(f"{name}: {late:,} later event(s) for frozen days were not counted.")
    return report, notes


def minutes_kept(name: str, definition: Definition | None) -> str:
    """Why a breakdown cannot follow a range to the minute. A built-in dimension has no definition."""
    if not (definition and definition.window.minutes):
        return f"{name} is kept by the hour, not by the minute."
    first = from_ms(definition.minutes_from, definition.zone)
    return f"{name} keeps its minutes from {first:%Y-%m-%d %H:%M} on, by worker.minute_retention."
