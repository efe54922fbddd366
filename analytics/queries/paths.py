"""What comes next after a step in a session, or before it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any

from ...common.errors import WrongChoice, suggest
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import MILLISECOND, now_ms, to_ms
from ...consumers.tables.views import IS_INTERACTION, PLACE, during, is_cookieless, union
from ...schemas.values import NONE
from .. import cookieless
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection
from .people import MAX_PEOPLE, listed
from .scope import Scope, within

MAX_SKIPPED = 20

_VALUE = f"if(e.event_type = 'page_view' AND e.page <> '{NONE}', e.page, e.event_type)"
# The page view that follows a click on a link says where it led.
_SAYS_NOTHING = f"""NOT {IS_INTERACTION}
    OR if(e.event_type = 'click', try(json_extract_string(e.properties, '/href')) IS NOT NULL, false)"""
_OTHER, _ALIKE, _MATCHING, _COUNTED = range(4)
"""An event has the step's type or page, then also meets its conditions and the filters, then is also in the range."""


@declared
def paths(
    settings: Settings,
    step: Annotated[
        str, Asked("An event type or a /page, as in /products/* or 'purchase where country=DE'.", metavar="STEP")
    ],
    *,
    before: Annotated[bool, Asked("Show what came before the step.", "--before")] = False,
    skip: Annotated[Sequence[str], Asked("Pass over a step, such as click. Can be repeated.", metavar="STEP")] = (),
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    value: Annotated[str | None, Asked("List the people of this row.", "--value", "VALUE")] = None,
    limit: Annotated[int, Asked("The most rows, or people in the list.", most=MAX_PEOPLE, route_default=10)] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
    now: datetime | None = None,
) -> dict[str, Any]:
    """Count what comes next after the step in a session, or `before` it. Repeats of the step in a row count once.

    The result is what `clickstream paths --json` prints. It has `site`, `from`, `to`, `timezone`, `notes`, `step`,
    `before`, `total`, `users`, `truncated` and `paths`, the `limit` commonest. Each has `value` (a page, an event type,
    `(exit)` or `(entry)`), `count`, `users` and `share` (of `total`). The range and the filters choose the step's
    events. With `value`, the result has that row's `people_count` and `people`, as `people` gives them.
    """
    if len(skip) > MAX_SKIPPED:
        raise WrongChoice(f"At most {MAX_SKIPPED} steps can be passed over.")
    chosen, span = Selection(filters), Range.between(start, end, settings.zone)
    is_step, is_alike = chosen.step(step), chosen.kind_of(step)
    is_skipped = " OR ".join([_SAYS_NOTHING, *map(chosen.step, skip)])
    in_row = None if value is None else f"value = {chosen.bind(value)}"
    with chosen.open(settings, site, span, timeout, "people" if in_row else "sessions", progress=progress) as scope:
        fit = f"""CASE WHEN NOT {is_alike} THEN {_OTHER}
            WHEN ({is_step} AND {chosen.condition}) IS NOT TRUE THEN {_ALIKE}
            WHEN {within("e.timestamp", span)} THEN {_COUNTED} ELSE {_MATCHING} END::TINYINT"""
        events = f"""SELECT e.session_id, e.person_key AS person, {"-" * before}({PLACE}) AS place,
                {_VALUE} AS value, {fit} AS fit
            FROM {chosen.source(scope, _whole_sessions(scope, is_alike))}
            WHERE {is_step} OR ({is_skipped}) IS NOT TRUE"""
        _find_onward(scope, events, "(entry)" if before else "(exit)")
        [total] = rows(scope.connection, "SELECT count(*) AS total, count(DISTINCT person) AS users FROM onward")
        found = rows(
            scope.connection,
            f"""SELECT value, count(*) AS count, count(DISTINCT person) AS users, count(*) / {total["total"]} AS share
            FROM onward GROUP BY value ORDER BY count DESC, value LIMIT {limit + 1}""",
        )
        for each in [*skip, *[step] * (not found)]:
            chosen.check_step(scope, each)
        report = scope.report(
            not found, None if before else _open_exits(scope, to_ms(now, span.zone) if now else now_ms())
        )
        if span.spans_days() and scope.has(f"onward WHERE {is_cookieless('person')}"):
            report = cookieless.noted(report, cookieless.VISITORS)
        if in_row:
            report |= listed(scope, f"(SELECT person AS person_key FROM onward WHERE {in_row})", limit)
            if found and not report["people_count"]:
                nearest = suggest(str(value), [row["value"] for row in found])
                report["notes"].append(f"No row has the value {value!r}.{nearest}")
    return report | {"step": step, "before": before, **total, "truncated": len(found) > limit, "paths": found[:limit]}


def _whole_sessions(scope: Scope, is_alike: str) -> str:
    """A relation with the events of each session that may have the step in the range, however far it reaches."""
    run, span = scope.connection.execute, scope.span
    run(f"CREATE TABLE wanted AS SELECT DISTINCT session_id FROM {scope.counted} e WHERE {is_alike}")
    if span.start is not None or span.end is not None:
        ends = "epoch_ms(min(started_at)), epoch_ms(max(ended_at)) + 1"
        [(start, end)] = run(f"SELECT {ends} FROM {scope.sessions()} SEMI JOIN wanted USING (session_id)").fetchall()
        scope = scope if start is None else scope.during(span._replace(start=start, end=end))
    return f"(FROM {scope.counted} SEMI JOIN wanted USING (session_id))"


def _find_onward(scope: Scope, events: str, nothing: str) -> None:
    """Make `onward`, with a row for each run of repeats that has a counted event, and the `value` that follows it.

    An event repeats the one before if they have one value, or both match. Nearly every run ends in a counted event, so
    only the sessions in which one does not are sorted a second time.
    """
    in_order = "WINDOW w AS (PARTITION BY session_id ORDER BY place)"
    scope.connection.execute(f"""CREATE TABLE marks AS
        SELECT session_id, person, place, next, fit = {_COUNTED} AS counts,
            next IS NULL OR next_fit = {_OTHER} OR (next <> value AND least(fit, next_fit) < {_MATCHING}) AS is_last
        FROM (SELECT *, lead(value) OVER w AS next, lead(fit) OVER w AS next_fit FROM ({events}) {in_order})
        WHERE fit > {_OTHER} AND (is_last OR (counts AND next_fit < {_COUNTED}))""")
    at_once = "SELECT session_id, person, next FROM marks WHERE counts AND is_last"
    later = f"""SELECT session_id, person, lead(next) OVER w AS next
        FROM marks SEMI JOIN (FROM marks WHERE NOT is_last) USING (session_id) {in_order}
        QUALIFY NOT is_last AND NOT lead(counts) OVER w"""
    scope.connection.execute(
        f"CREATE VIEW onward AS SELECT *, coalesce(next, '{nothing}') AS value FROM {union(at_once, later)}"
    )


def _open_exits(scope: Scope, now: int) -> str | None:
    since = now - scope.definition.session_gap // MILLISECOND
    going = f"(FROM {scope.sessions()} WHERE {during('ended_at', since, None)})"
    query = f"SELECT count(*) FROM onward SEMI JOIN {going} USING (session_id) WHERE next IS NULL"
    [(count,)] = scope.connection.execute(query).fetchall()
    return f"For {count:,} of the exits, the session is not over and may yet go on." if count else None
