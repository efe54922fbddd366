"""The main measures under any filters, with distinct users for any range."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import MINUTE, Grain, bucket_start, now_ms, to_ms
from ...consumers.tables import views
from .. import cookieless
from ..parameters import Asked, By, End, Every, Filters, Goal, Site, Start, breakdown_rows, check_choice, declared
from ..ranges import Range
from . import caveats, goals
from .engine import rows
from .filters import Selection
from .matches import find_matches, is_by_session
from .scope import Scope

MAX_ROWS = 10_000

_MEASURES = {
    "users": "count(DISTINCT person)",
    "sessions": "count(DISTINCT CASE WHEN has_begun THEN session END)",
    **{name: f"sum({name})::BIGINT" for name in ("page_views", "events")},
    "revenue": "sum(revenue)",
}
_COUNTS = ("users", "sessions", "page_views", "events", "converters", "orders")
_SUMS = (*_COUNTS, "revenue", "goal_revenue", "units")
"""The measures that are 0 for a row with no events. The rest are None."""


@declared
def explore(
    settings: Settings,
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    by: By = None,
    every: Every = None,
    goal: Goal = None,
    compare: Annotated[bool, Asked("Add the period before, and the change from it.", "--compare")] = False,
    sort: Annotated[
        str | None, Asked("A measure, change, or change.MEASURE.", metavar="NAME", unset="users, or change")
    ] = None,
    limit: Annotated[int, breakdown_rows(MAX_ROWS)] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
    now: datetime | None = None,
) -> dict[str, Any]:
    """Count distinct users, sessions, events and revenue, over the events that match the filters.

    The result is what `clickstream explore --json` prints: `site`, `from`, `to`, `timezone`, `notes`, `currency` and
    `totals`, which has `users`, `sessions`, `page_views`, `events` and `revenue`. With `every`, `series` has those and
    `start` for each bucket that is not empty. With `by`, `breakdown` has those and `value` for the first `limit` rows
    by `sort`, and `truncated` says whether there are more. A product's row also has `units`.

    With a `goal`, the totals and rows gain `converters`, `conversion_rate`, its 95 % interval from `conversion_low` to
    `conversion_high`, `orders`, `goal_revenue`, `revenue_per_user` and `revenue_per_order`. With `compare`, they gain
    `previous` and `change`, each with every measure, and the result's `previous` has that period's `from` and `to`.
    """
    chosen, span = Selection(filters, by), Range.between(start, end, settings.zone)
    is_goal = goal and chosen.step(goal)
    has_units = bool(chosen.lines) or chosen.is_by_product
    names = [*_MEASURES, *["units"] * has_units, *goals.MEASURES * bool(goal)]
    order = _order(sort, names, compare)
    if compare and span.start is None:
        raise WrongChoice("A comparison needs a period with a start. Give --from.")
    before = span.before(to_ms(now, span.zone) if now else now_ms()) if compare else None
    slot = MINUTE if every == "minute" else 15 * MINUTE
    read = span._replace(start=before.start) if before else span
    with chosen.open(settings, site, read, timeout, "sessions", progress=progress) as whole:
        for table, period in {"earlier": before, "present": span}.items():
            if period:
                scope = whole.during(period)
                totals, by_value = find_matches(scope, chosen, bool(goal), every and slot)
                if goal and is_goal:
                    goals.find_goals(scope, chosen, goal, is_goal)
                parts = [_measured(totals, names, bool(chosen.lines), False)]
                parts += [_measured(by_value, names, has_units, is_by_session(chosen))] * bool(by)
                scope.connection.execute(f"CREATE TABLE {table} AS FROM {views.union(*parts)}")
        scope = whole.during(span)
        total, *found = _rows(scope, names, compare, order, limit + 2)
        del total["value"]
        if has_units and not chosen.lines:
            total = _without_units(total)
        notes = [
            caveats.of_products(scope, chosen, "present") if has_units else None,
            before and caveats.of_comparison(scope, before),
            chosen.by and caveats.of_missing_property(chosen.by, found[:limit], total),
            goal and caveats.of_goal(chosen),
            caveats.of_currencies(whole),
        ]
        report = scope.report(not total["events"], *notes) | {"currency": settings.currency, "totals": total}
        if (span.spans_days() or scope.follows_people) and scope.has(f"matches WHERE {views.is_cookieless('person')}"):
            report = cookieless.noted(report, cookieless.HISTORY if scope.follows_people else cookieless.VISITORS)
        if every:
            report["series"] = _series(scope, every, slot, bool(chosen.lines))
    report |= {"breakdown": found[:limit], "truncated": len(found) > limit} if by else {}
    report |= {"previous": {"from": scope.time(before.start), "to": scope.time(before.end)}} if before else {}
    return report | ({"goal": goal} if goal else {})


def _order(sort: str | None, names: Sequence[str], compare: bool) -> str:
    """SQL for what rows are sorted by, greatest first. A change goes by its size, so a drop is as near the top."""
    sort = sort or ("change" if compare else "users")
    if sort.startswith("change") and not compare:
        raise WrongChoice(f"Sorting by {sort} needs --compare.")
    if sort in goals.MEASURES and sort not in names:
        raise WrongChoice(f"Sorting by {sort} needs --goal.")
    check_choice(sort, "measure to sort by", [*names, *["change", *(f"change.{name}" for name in names)] * compare])
    if sort == "change":
        return "abs(change.converters) DESC, abs(change.users)" if "converters" in names else "abs(change.users)"
    return f"abs({sort})" if sort.startswith("change") else sort


def _measures(has_units: bool) -> str:
    measures = _MEASURES | ({"units": "sum(units)"} if has_units else {})
    return ", ".join(f"{measure} AS {name}" for name, measure in measures.items())


def _typed(value: str, measure: str) -> str:
    return f"({value})::{'BIGINT' if measure in _COUNTS else 'DOUBLE'}"


def _measured(matches: str, names: Sequence[str], has_units: bool, in_sessions: bool) -> str:
    """A query with a row for each `value`."""
    query = f"SELECT value, {_measures(has_units)} FROM {matches} GROUP BY value"
    if "converters" not in names:
        return query
    converted = goals.sums(goals.conversions(matches, in_sessions))
    return f"""SELECT m.*, g.* EXCLUDE (value)
        FROM ({query}) m LEFT JOIN {converted} g ON m.value IS NOT DISTINCT FROM g.value"""


def _rows(scope: Scope, names: Sequence[str], compare: bool, order: str, limit: int) -> list[dict[str, Any]]:
    """The totals, and then the first rows. A value that only one period has is 0 in the other."""
    tables = ["present", *["earlier"] * compare]
    values = " UNION ".join(["SELECT NULL::VARCHAR AS value", *(f"SELECT value FROM {table}" for table in tables)])

    def filled(table: str) -> str:
        sums = ", ".join(f"coalesce({name}, 0) AS {name}" for name in names if name in _SUMS)
        found = (
            f"(SELECT v.value, {sums} FROM ({values}) v LEFT JOIN {table} t ON v.value IS NOT DISTINCT FROM t.value)"
        )
        return goals.with_rates(found) if "converters" in names else found

    def shown(value: str) -> dict[str, str]:
        return {name: _typed(value.format(name), name) for name in names}

    columns, source = shown("p.{0}"), f"{filled('present')} p"
    if compare:
        source += f" JOIN {filled('earlier')} b ON p.value IS NOT DISTINCT FROM b.value"
        for key, value in {"previous": "b.{0}", "change": "p.{0} - b.{0}"}.items():
            columns[key] = "{" + ", ".join(f"{name}: {sql}" for name, sql in shown(value).items()) + "}"
    query = f"SELECT p.value, {', '.join(f'{sql} AS {name}' for name, sql in columns.items())} FROM {source}"
    order = f"value IS NULL DESC, {order} DESC NULLS LAST, users DESC, value"
    return rows(scope.connection, f"FROM ({query}) ORDER BY {order} LIMIT {limit}")


def _without_units(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _without_units(value) if isinstance(value, dict) else value
        for name, value in row.items()
        if name != "units"
    }


def _series(scope: Scope, every: Grain, slot: int, has_units: bool) -> list[dict[str, Any]]:
    """A session counts at its start, which need not be the time of a matching event."""
    parts = views.union(
        "SELECT * EXCLUDE (has_begun) FROM matches",
        "SELECT began AS time, session, has_begun FROM matches WHERE has_begun",
    )
    source = scope.bucketed(parts, "time", lambda instant: bucket_start(instant, every, scope.span.zone), slot)
    names = [*_MEASURES, *["units"] * has_units]
    filled = ", ".join(f"{_typed(f'coalesce({name}, 0)', name)} AS {name}" for name in names)
    query = f"SELECT bucket, {filled} FROM (SELECT bucket, {_measures(has_units)} FROM {source} GROUP BY bucket)"
    if len(found := rows(scope.connection, f"{query} ORDER BY bucket LIMIT {MAX_ROWS + 1}")) > MAX_ROWS:
        raise WrongChoice(f"A series has at most {MAX_ROWS:,} buckets. Choose larger ones, or a shorter range.")
    return [{"start": scope.time(row.pop("bucket"))} | row for row in found]
