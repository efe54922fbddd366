"""Live numbers, read from the counters in one snapshot."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Annotated, Any

import sqlalchemy as sa

from ...common.errors import ClickstreamError, WrongChoice
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.times import Grain, from_ms
from ...consumers.metrics.definition import Definition
from ...consumers.metrics.outdated import counting_groups, outdated_groups, served_generations
from ...consumers.runtime.positions import Position
from ...consumers.store import Store
from ...consumers.store.inbox import waiting_notes
from ...consumers.store.offsets import read_positions
from ...schemas.dimensions import DIMENSIONS
from ...schemas.values import REVENUE_UNIT
from .. import cookieless
from ..parameters import Asked, End, Every, Site, Start, breakdown_rows, check_choice, declared
from ..ranges import Range
from .aggregates import aggregate_report, has_minutes, minutes_kept
from .counters import UNSHOWN, Reader

_BY = Asked("Add a breakdown: page, channel, country… or an aggregate.", metavar="DIMENSION", route_default="page")
_SORT = Asked("Rank the breakdown by sessions, events, page_views or revenue.", metavar="MEASURE")


@declared
def stats(
    settings: Settings,
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    every: Every = None,
    by: Annotated[str | None, _BY] = None,
    limit: Annotated[int, breakdown_rows(None)] = 20,
    sort: Annotated[str | None, _SORT] = None,
    check_lag: bool = True,
    store: Store | None = None,
) -> dict[str, Any]:
    """The live numbers, as `clickstream stats --json` prints them.

    The result has `totals`, with `series` for `every` and `breakdown` for `by`. Read its `notes` before its numbers.
    `lag` is the number of records not yet counted. Without `check_lag` it is None, and Kafka is not asked.
    A caller that asks often passes a `store` that it keeps open.
    """
    with nullcontext(store) if store else Store(settings) as store, store.snapshot() as connection:
        served = served_generations(connection, settings)
        aggregates = {name: generation for name, generation in served.items() if name != "metrics"}
        check_choice(by, "dimension", (*DIMENSIONS, *aggregates))
        if sort and by not in DIMENSIONS:
            raise WrongChoice("sort ranks a breakdown by a dimension, such as channel or page.")
        generation = served.get("metrics")
        definition = Definition.stored(generation) if generation else Definition.of(settings)
        zone = definition.zone
        asked = Range.between(start, end, zone)
        own = Definition.stored(aggregates[by]) if by in aggregates else None
        own_reader = Reader(connection, aggregates[by].id if by in aggregates else 0, site)
        finest: Grain = every or "minute"
        if is_coarsened := by and finest == "minute" and not (own and has_minutes(own_reader, own, asked)):
            finest = "hour"
        span = asked.widened(finest)
        reader = Reader(connection, generation.id if generation else 0, site)

        totals = reader.totals(span)
        notes = [f"The range was widened to whole {finest}s."] if span != asked else []
        if by and is_coarsened and span != asked and not (own and every):
            notes.append(minutes_kept(by, own))
        recounts_visitors = totals["cookieless_events"] and span.spans_days()
        if not span.is_one_bucket():
            if (days := span.widened("day")) != span:
                totals |= reader.totals(days, ["visitors"])
            notes.append("Visitors are those of each day that the range touches, added up.")
        if left_out := totals["other_currency_events"]:
            notes.append(
                f"Revenue is in {definition.currency}, and leaves out {left_out:,} event(s) in other currencies."
            )
        if unreadable := totals["unreadable_revenue_events"]:
            notes.append(
                f"Revenue leaves out {unreadable:,} event(s) whose amount could not be read. "
                "Each has it as the property `revenue`."
            )
        frozen = from_ms(generation.freeze.before, zone) if generation and generation.freeze else None
        if frozen and (late := totals["frozen_events"]):
            notes.append(f"The days before {frozen:%Y-%m-%d} are frozen: {late:,} later event(s) were not counted.")
        notes += outdated_groups(connection, settings, span.start).values()
        notes += filter(None, [reader.gaps(), reader.unknown_site()])
        report: dict[str, Any] = {
            "site": site,
            "from": None if span.start is None else from_ms(span.start, zone).isoformat(),
            "to": None if span.end is None else from_ms(span.end, zone).isoformat(),
            "timezone": definition.timezone,
            "currency": definition.currency,
            "frozen_before": frozen and frozen.isoformat(),
            "not_counted": totals["frozen_events"],
            "totals": _in_ordinary_units(totals),
        }
        if every:
            report["series"] = [
                {"start": from_ms(row.pop("bucket"), zone).isoformat()} | _in_ordinary_units(row)
                for row in reader.series(span, every)
            ]
        if by and own:
            reader, span = own_reader, asked._replace(zone=own.zone).widened(finest)
            found, its_notes = aggregate_report(by, reader, own, span, every, limit)
            report, notes = report | found, notes + its_notes
            notes += filter(None, [counting_groups(connection, settings)[by].present_trouble])
        elif by:
            report["breakdown"] = list(map(_in_ordinary_units, reader.breakdown(span, by, limit, sort)))
            notes += filter(None, [definition.lacks(by)])
            if every == "minute":
                notes.append(f"The minutes are those of the totals. The rows by {by} are for the whole range.")
            if DIMENSIONS[by].of != "event" and reader.revenue_of_sessions(span) != totals["revenue"]:
                notes.append("Rows have the whole revenue of sessions that began in the range, so the total differs.")
            # Frozen days keep their counters, and so lack a dimension that is newer than they are.
            older = "page" if DIMENSIONS[by].of == "event" else "channel"
            if frozen and by in definition.dimensions and reader.first_day(by) != reader.first_day(older):
                notes.append(f"The frozen days were counted without {by}, and are not in this breakdown.")
        # An aggregate is a group of its own, and the totals beside it are still those of the metrics.
        shown = [generation.id if generation else 0, *([reader.generation] if own else [])]
        reached = [(read_positions(connection, each), len(waiting_notes(connection, each))) for each in shown]
    report["lag"] = None
    if check_lag:
        try:
            cluster = Cluster(settings, timeout=2)
            lags = [_lag(cluster, positions) + unapplied for positions, unapplied in reached]
            report["lag"] = lags[-1]
            if lags[0]:
                whose = "The workers of the totals" if own else "The workers"
                notes.append(f"{whose} are {lags[0]:,} record(s) behind. If none runs, `clickstream up` starts one.")
            if own and lags[1]:
                notes.append(f"{by} is {lags[1]:,} record(s) behind. It is counted only while its app runs.")
        except ClickstreamError as error:
            notes.append(f"Whether the workers are behind is not known. {str(error).splitlines()[0]}")
    return cookieless.noted(report | {"notes": notes}, cookieless.VISITORS if recounts_visitors else None)


def aggregate_names(connection: sa.Connection, settings: Settings) -> list[str]:
    return [name for name in counting_groups(connection, settings) if name != "metrics"]


def _in_ordinary_units(row: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, value in row.items():
        if name == "duration_ms":
            converted["duration_seconds"] = value / 1000
        elif name not in UNSHOWN:
            converted[name] = value / REVENUE_UNIT if name == "revenue" else value
    return converted


def _lag(cluster: Cluster, positions: Mapping[int, Position]) -> int:
    topic = cluster.topic(cluster.settings.topic.name)
    read = {partition: at.offset for partition, at in positions.items() if at.topic_id == topic.id}
    read |= cluster.first_offsets(topic.name, [partition for partition in topic.partitions if partition not in read])
    return sum(
        max(end - read[partition], 0) for partition, end in cluster.end_offsets(topic.name, topic.partitions).items()
    )
