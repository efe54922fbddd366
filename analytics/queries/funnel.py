"""How many people go through some steps in order."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import MILLISECOND
from ...consumers.tables.views import PLACE, is_cookieless, union
from .. import cookieless
from ..parameters import Asked, By, End, Filters, RowValue, Site, Start, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection
from .people import MAX_PEOPLE, listed
from .scope import Scope

MAX_STEPS = 12


@declared
def funnel(
    settings: Settings,
    steps: Annotated[
        Sequence[str],
        Asked(
            "Each an event type or a /page, as in /products/* or 'purchase where country=DE'.",
            metavar="STEP...",
            key="step",
        ),
    ],
    *,
    window: Annotated[timedelta, Asked("The longest from first step to last.", metavar="DURATION")] = timedelta(
        hours=24
    ),
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    by: By = None,
    dropped: Annotated[
        int | None, Asked("List the people who got to step N and no further.", metavar="N", most=MAX_STEPS)
    ] = None,
    reached: Annotated[int | None, Asked("List the people who got to step N.", metavar="N", most=MAX_STEPS)] = None,
    value: RowValue = None,
    limit: Annotated[
        int, Asked("The most rows in the breakdown, or people in the list.", most=MAX_PEOPLE, route_default=10)
    ] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Count the people who go through the steps in order. A step is an event type or a `/page`.

    The result is what `clickstream funnel --json` prints. It has
    `site`, `from`, `to`, `timezone`, `notes`, `window_seconds` and `steps`. Each step has `step`, `users`,
    `rate` (of the first step's users), `step_rate` (of the previous step's) and `median_seconds` (since the
    previous step), the last three None where they have no meaning. With `by`, `breakdown` lists the `limit` values
    with most users, each as `value` and `steps`, and `truncated` says whether there are more. Filters and `by` look at
    the first step's event. With `dropped` or `reached`, the result has `people_count` and `people` as `people` gives
    them: those of all rows, or of the one with that `value`.
    """
    if not 1 <= len(steps) <= MAX_STEPS:
        raise WrongChoice(f"A funnel has 1 to {MAX_STEPS} steps, each an event type or a /page.")
    if window <= timedelta(0):
        raise WrongChoice("The window must be longer than zero.")
    chosen, span = Selection(filters, by), Range.between(start, end, settings.zone)
    tests, to_list = [chosen.step(step) for step in steps], _to_list(chosen, len(steps), dropped, reached, value)
    with chosen.open(settings, site, span, timeout, "people" if to_list else "events", progress=progress) as scope:
        _find_hits(scope, chosen, steps, tests)
        attempts = _best_attempts(len(steps), window, bool(by))
        if to_list:
            scope.connection.execute(f"CREATE TABLE attempts AS FROM {attempts}")
            attempts = "attempts"
        measures = ", ".join(
            f"count(t{n}) AS users_{n}, median({f't{n} - t{n - 1}' if n else 'NULL::BIGINT'}) / 1000 AS seconds_{n}"
            for n in range(len(steps))
        )
        total, *values = rows(
            scope.connection,
            f"""SELECT {"value" if by else "NULL"} AS value, {measures}
            FROM {attempts}
            {"GROUP BY ROLLUP (value) ORDER BY grouping(value) DESC, users_0 DESC, value" if by else ""}
            LIMIT {limit + 2}""",
        )
        for number, step in enumerate(steps):
            if not total[f"users_{number}"]:
                chosen.check_step(scope, step)
        is_filtered_out = bool(filters) and not total["users_0"]
        report = scope.report(not total["users_0"], "Filters apply to the first step." if is_filtered_out else None)
        if span.spans_days() and scope.has(f"hits WHERE {is_cookieless('person')}"):
            report = cookieless.noted(report, cookieless.FUNNEL)
        if to_list:
            report |= listed(scope, f"(SELECT person AS person_key FROM attempts WHERE {to_list})", limit)
    report |= {"window_seconds": window.total_seconds(), "steps": _steps(steps, total)}
    breakdown = [{"value": row["value"], "steps": _steps(steps, row)} for row in values[:limit]]
    return report | ({"breakdown": breakdown, "truncated": len(values) > limit} if by else {})


def _to_list(chosen: Selection, count: int, dropped: int | None, reached: int | None, value: str | None) -> str | None:
    """A condition for the attempts whose people are listed, if any are."""
    if dropped and reached:
        raise WrongChoice("Give --dropped or --reached, not both.")
    if value is not None and not (chosen.by and (dropped or reached)):
        raise WrongChoice("--value chooses a row's people, so it needs --by, and --dropped or --reached.")
    if not (step := dropped or reached):
        return None
    if step > count:
        raise WrongChoice(f"There is no step {step}: the funnel has {count}.")
    if dropped == count:
        raise WrongChoice(
            f"Step {step} is the last, so nobody drops out after it. --reached {step} lists who got there."
        )
    tests = [f"t{step - 1} IS NOT NULL", dropped and f"t{step} IS NULL", value is not None and chosen.row(value)]
    return " AND ".join(filter(None, tests))


def _find_hits(scope: Scope, chosen: Selection, steps: Sequence[str], tests: Sequence[str]) -> None:
    """The events that could fill a step."""
    fills = [f"{tests[0]} AND {chosen.condition}", *tests[1:]]
    scope.connection.execute(
        f"""CREATE TABLE hits AS
        SELECT e.person_key AS person, e.timestamp, e.epoch, e.partition, e."offset",
            {chosen.value} AS value, {", ".join(f"{test} AS fills_{n}" for n, test in enumerate(fills))}
        FROM {chosen.source(scope, f"(FROM {scope.counted} e WHERE {' OR '.join(map(chosen.kind_of, steps))})")}"""
    )


def _best_attempts(count: int, window: timedelta, has_values: bool) -> str:
    """A relation with a row for each person who starts. Most never take the second step, and need no sorting."""
    second = f"(SELECT person FROM hits WHERE {'fills_1' if count > 1 else 'false'})"
    value = f"arg_min(value, {PLACE})" if has_values else "NULL::VARCHAR"
    stopped = f"""SELECT person, {value} AS value, epoch_ms(min(timestamp)) AS t0
        FROM hits e ANTI JOIN {second} USING (person) WHERE fills_0 GROUP BY person"""
    going = f"SELECT *, epoch_ms(timestamp) AS time, {PLACE} AS place FROM hits e SEMI JOIN {second} USING (person)"
    return union(stopped, f"WITH going AS MATERIALIZED ({going}) {_attempts(count, window)}")


def _attempts(count: int, window: timedelta) -> str:
    """For each person in `going`, the times `t0`, `t1`… of the earliest of the attempts that go furthest.

    From a given start, nothing beats taking the very next event for each step. So one ASOF join a step follows every
    attempt at once, and a person with a million events costs a sort, not a million squared.
    """
    query = "SELECT person, value, place AS began, place, 1 AS depth, time AS t0 FROM going WHERE fills_0"
    for n in range(1, count):
        in_time = f"a.depth = {n} AND h.time - a.t0 <= {window // MILLISECOND}"
        query = f"""
            SELECT a.* REPLACE (h.place AS place, CASE WHEN {in_time} THEN {n + 1} ELSE a.depth END AS depth),
                CASE WHEN {in_time} THEN h.time END AS t{n}
            FROM ({query}) a ASOF LEFT JOIN (FROM going WHERE fills_{n}) h
            ON h.person = a.person AND h.place > a.place"""
    return f"FROM ({query}) QUALIFY row_number() OVER (PARTITION BY person ORDER BY depth DESC, began) = 1"


def _steps(steps: Sequence[str], row: Mapping[str, Any]) -> list[dict[str, Any]]:
    users = [row[f"users_{n}"] for n in range(len(steps))]
    return [
        {
            "step": step,
            "users": users[n],
            "rate": users[n] / users[0] if users[0] else None,
            "step_rate": users[n] / users[n - 1] if n and users[n - 1] else None,
            "median_seconds": row[f"seconds_{n}"],
        }
        for n, step in enumerate(steps)
    ]
