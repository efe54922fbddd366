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
from ..parameters import Asked, By, End, Filters, Site, Start, breakdown_rows, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection, spellings
from .scope import Scope, choices, open_scope

MAX_STEPS = 12


@declared
def funnel(
    settings: Settings,
    steps: Annotated[Sequence[str], Asked("Each an event type or a /page.", metavar="STEP...", key="step")],
    *,
    window: Annotated[timedelta, Asked("The longest from first step to last.", metavar="DURATION")] = timedelta(
        hours=24
    ),
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    by: By = None,
    limit: Annotated[int, breakdown_rows(1000)] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """The document that `clickstream funnel --json` prints. A step is an event type or a `/page`.

    It has `site`, `from`, `to`, `timezone`, `notes`, `window_seconds` and `steps`. Each step has `step`, `users`,
    `rate` (of the first step's users), `step_rate` (of the previous step's) and `median_seconds` (since the
    previous step), the last three None where they have no meaning. With `by`, `breakdown` lists the `limit` values
    with most users, each as `value` and `steps`. Filters and `by` look at the first step's event and its session.
    """
    if not 1 <= len(steps) <= MAX_STEPS:
        raise WrongChoice(f"A funnel has 1 to {MAX_STEPS} steps, each an event type or a /page.")
    if window <= timedelta(0):
        raise WrongChoice("The window must be longer than zero.")
    chosen = Selection(filters, by)
    span = Range.between(start, end, settings.zone)
    with open_scope(settings, site, span, timeout, chosen.needs, progress=progress) as scope:
        _find_hits(scope, steps, chosen)
        measures = ", ".join(
            f"count(t{n}) AS users_{n}, median({f't{n} - t{n - 1}' if n else 'NULL::BIGINT'}) / 1000 AS seconds_{n}"
            for n in range(len(steps))
        )
        total, *values = rows(
            scope.connection,
            f"""SELECT {"value" if by else "NULL"} AS value, {measures}
            FROM {_best_attempts(len(steps), window, bool(by))}
            {"GROUP BY ROLLUP (value) ORDER BY grouping(value) DESC, users_0 DESC, value" if by else ""}
            LIMIT {limit + 1}""",
        )
        for number, step in enumerate(steps):
            if not total[f"users_{number}"]:
                _check_step(scope, step)
        is_filtered_out = bool(filters) and not total["users_0"]
        report = scope.report(not total["users_0"], "Filters apply to the first step." if is_filtered_out else None)
        if span.spans_days() and rows(scope.connection, f"FROM hits WHERE {is_cookieless('person')} LIMIT 1"):
            report = cookieless.noted(report, cookieless.FUNNEL)
    report |= {"window_seconds": window.total_seconds(), "steps": _steps(steps, total)}
    return report | ({"breakdown": [{"value": v["value"], "steps": _steps(steps, v)} for v in values]} if by else {})


def _find_hits(scope: Scope, steps: Sequence[str], chosen: Selection) -> None:
    """The events that could fill a step."""
    tests = [_fills(step, chosen) for step in steps]
    fills = [f"{tests[0]} AND {chosen.condition}", *tests[1:]]
    scope.connection.execute(
        f"""CREATE TABLE hits AS
        SELECT e.person_key AS person, e.timestamp, e.epoch, e.partition, e."offset",
            {chosen.value} AS value, {", ".join(f"{test} AS fills_{n}" for n, test in enumerate(fills))}
        FROM {chosen.source(scope, f"(FROM {scope.counted} e WHERE {' OR '.join(tests)})")}""",
        chosen.parameters,
    )


def _fills(step: str, chosen: Selection) -> str:
    """A condition for the event `e`."""
    if not step.startswith("/"):
        return f"e.event_type = {chosen.bind(step)}"
    return f"(e.event_type = 'page_view' AND e.page IN ({', '.join(map(chosen.bind, spellings('page', step)))}))"


def _best_attempts(count: int, window: timedelta, has_values: bool) -> str:
    """A relation with a row for each person who starts. Most never take the second step, and need no sorting."""
    second = f"(SELECT person FROM hits WHERE {'fills_1' if count > 1 else 'false'})"
    value = f"arg_min(value, {PLACE})" if has_values else "NULL::VARCHAR"
    stopped = f"""SELECT {value} AS value, epoch_ms(min(timestamp)) AS t0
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


def _check_step(scope: Scope, step: str) -> None:
    """A step that the whole archive lacks is more likely a slip than a finding."""
    is_page = step.startswith("/")
    column, source = (
        ("page", "all_records WHERE event_type = 'page_view'") if is_page else ("event_type", "all_records")
    )
    run = scope.connection.execute
    wanted = Selection(())
    if run(f"SELECT 1 FROM all_records e WHERE {_fills(step, wanted)} LIMIT 1", wanted.parameters).fetchall():
        return
    known = [
        v for (v,) in run(f"SELECT {column} FROM {source} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 500").fetchall()
    ]
    if known or run("SELECT 1 FROM all_records LIMIT 1").fetchall():
        problem = f"a view of the page {step!r}" if is_page else f"an event of the type {step!r} (a page starts with /)"
        raise WrongChoice(f"The archive has never seen {problem}.{choices(step, known)}")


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
