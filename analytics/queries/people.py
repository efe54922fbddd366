"""The people behind a number."""

import json
from datetime import timedelta
from typing import Annotated, Any

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...schemas.values import json_value
from ..parameters import Asked, By, End, Filters, Goal, RowValue, Site, Start, declared
from ..ranges import Range
from . import goals
from .engine import rows
from .filters import Selection
from .matches import find_matches, is_by_session
from .names import traits_of
from .scope import Scope

MAX_PEOPLE = 100_000


@declared
def people(
    settings: Settings,
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    goal: Goal = None,
    by: By = None,
    value: RowValue = None,
    limit: Annotated[int, Asked("The most people. The last seen are shown.", most=MAX_PEOPLE, route_default=50)] = 100,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """List the people whom `explore` counts as `users` or, with a `goal`, as `converters`.

    `by` and `value` choose one row of its breakdown. The result is what `clickstream people --json` prints: `site`,
    `from`, `to`, `timezone`, `notes`, `currency`, `people_count` and `people`, the `limit` who were last seen. Each has
    `person_id`, `site`, `traits` and, over all history, `first_seen`, `last_seen`, `sessions` and `revenue`.
    """
    chosen, span = Selection(filters, by), Range.between(start, end, settings.zone)
    if (by is None) != (value is None):
        raise WrongChoice("--by and --value go together: they choose one row of a breakdown.")
    in_row = "true" if value is None else chosen.row(value)
    is_goal = goal and chosen.step(goal)
    with chosen.open(settings, site, span, timeout, "people", progress=progress) as scope:
        members = f"(FROM {find_matches(scope, chosen, bool(goal))[1]} WHERE {in_row})"
        if goal and is_goal:
            goals.find_goals(scope, chosen, goal, is_goal)
            members = goals.conversions(members, is_by_session(chosen))
        found = listed(scope, f"(SELECT person AS person_key FROM {members})", limit)
        return scope.report(not scope.has("matches")) | found


def listed(scope: Scope, members: str, limit: int) -> dict[str, Any]:
    """`people_count`, `people` and `currency`, for a relation with `person_key`. The scope must have `people`."""
    run, ever = scope.connection.execute, scope.ever
    run(f"CREATE TABLE listed AS SELECT DISTINCT person_key FROM {members}")
    # Sessions are far fewer than events, and say whose events are worth reading.
    run(f"""CREATE TABLE latest AS
        SELECT person_key FROM listed LEFT JOIN {ever.sessions()} USING (person_key)
        GROUP BY person_key ORDER BY max(ended_at) DESC NULLS LAST, person_key LIMIT {limit}""")
    theirs = f"(FROM {ever.counted} SEMI JOIN latest USING (person_key))"
    found = rows(
        scope.connection,
        f"""SELECT * EXCLUDE (person_key) FROM (
            SELECT person_key, person_id, site, epoch_ms(min(timestamp)) AS first_seen,
                epoch_ms(max(timestamp)) AS last_seen, count(DISTINCT session_id) AS sessions,
                sum(amount)::DOUBLE AS revenue
            FROM {theirs} GROUP BY ALL
        ) LEFT JOIN {traits_of(theirs)} USING (person_key) ORDER BY last_seen DESC, person_id, site""",
    )
    for person in found:
        person |= {name: scope.time(person[name]) for name in ("first_seen", "last_seen")}
        person["traits"] = as_object(person["traits"])
    [(count,)] = run("SELECT count(*) FROM listed").fetchall()
    return {"currency": scope.definition.currency, "people_count": count, "people": found}


def as_object(text: str | None) -> dict[str, Any]:
    """Properties or traits, fit to be sent as JSON. Another producer's Avro can hold any text for them."""
    try:
        found = json_value(json.loads(text or "{}", parse_constant=str))
    except (ValueError, RecursionError):
        found = text
    return found if isinstance(found, dict) else {"properties": found}
