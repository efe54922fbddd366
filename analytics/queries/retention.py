"""Who comes back, by when they first came."""

from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import from_ms, now_ms, to_ms
from ...consumers.tables.views import IS_INTERACTION, PLACE, is_cookieless
from .. import cookieless
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .filters import Selection
from .people import MAX_PEOPLE, listed
from .scope import Scope

_DAYS = {"day": 1, "week": 7}
_LAST_DAY = date(9999, 1, 1).toordinal()
_MOST_PERIODS = MAX_PEOPLE  # In the route, one `limit` gives both.
_MOST_CELLS = 1_000_000
_ANY = "any event that is not automatic"


@declared
def retention(
    settings: Settings,
    *,
    every: Annotated[
        Literal["day", "week"], Asked("The length of a period.", noun="period", route_default="day")
    ] = "week",
    periods: Annotated[
        int, Asked("How many to follow after the first.", most=_MOST_PERIODS, key="limit", route_default=12)
    ] = 8,
    start_step: Annotated[
        str | None, Asked("The step that puts a person in a cohort.", "--start", "STEP", unset=_ANY)
    ] = None,
    return_step: Annotated[
        str | None, Asked("The step that counts as coming back.", "--return", "STEP", unset=_ANY)
    ] = None,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    cohort: Annotated[str | None, Asked("List the people of the cohort that has this day.", metavar="DATE")] = None,
    later: Annotated[
        int | None,
        Asked("With --cohort, list only those who came back in period N.", metavar="N", most=_MOST_PERIODS, least=0),
    ] = None,
    limit: Annotated[int, Asked("The most people in the list.", most=MAX_PEOPLE, route_default=50)] = 100,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
    now: datetime | None = None,
) -> dict[str, Any]:
    """Count who does `return_step` in each period after their first-ever `start_step`.

    Each is by default any event but the automatic ones, such as `identify` and `page_ping`.

    The result is what `clickstream retention --json` prints. It has `site`, `from`, `to`, `timezone`, `notes`, `every`,
    both steps and `cohorts`, oldest first. A cohort has `start`, `users` and `periods`: from 0, its own, up to
    `periods`, less those that have not begun by `now`. Each has `period`, `users`, `rate` and `finished`. A
    `return_step` counts only after the start event, so period 0 then has those who came back within it.

    The range and the filters choose start events. Cookieless visitors who did not sign in are in no cohort. With
    `cohort`, the result has its `people_count` and `people` as `people` gives them, or those of its period `later`.
    """
    chosen, zone, days = Selection(filters), settings.zone, _DAYS[every]
    steps = list(filter(None, (start_step, return_step)))
    is_start, is_return = (chosen.step(step) if step else IS_INTERACTION for step in (start_step, return_step))
    is_either, to_list = f"{is_start} OR {is_return}", _to_list(cohort, later, days)
    if is_start == is_return:  # DuckDB would test it three times.
        is_either, is_start, is_return = is_start, "true", "true"

    def period_of(instant: int) -> int:
        return _period(from_ms(instant, zone), days)

    def start_of(period: int) -> int:
        return to_ms(datetime.combine(date.fromordinal(min(period * days + 1, _LAST_DAY)), time()), zone)

    asked = Range.between(start, end, settings.zone)
    first = None if asked.start is None else period_of(asked.start)
    last = None if asked.end is None else period_of(asked.end - 1)
    span = asked._replace(start=first and start_of(first), end=last and start_of(last + 1))
    read = span._replace(start=None, end=last and start_of(last + 1 + max(periods, later or 0)))
    with chosen.open(settings, site, read, timeout, "people" if to_list else "events", progress=progress) as scope:
        run = scope.connection.execute
        # Which event was first matters only to the filters, and to a return within its period.
        place = PLACE if filters or return_step else "0"
        events = f"""(SELECT e.person_key, e.timestamp, {place} AS place, {is_start} AS starts, {is_return} AS returns
            FROM {chosen.source(scope) if steps else f"{scope.counted} e"} WHERE {is_either})"""
        # DuckDB's epoch_ms takes several times as long.
        events = scope.bucketed(events, "epoch_us(timestamp) // 1000", period_of, is_large=True)
        returned = "max(if(returns, place, NULL))" if return_step else "bool_or(returns)"
        run(f"""CREATE TABLE active AS
            SELECT person_key, bucket AS period, min(if(starts, place, NULL)) AS began, {returned} AS returned
            FROM {events} GROUP BY person_key, bucket""")
        _find_members(scope, chosen, first, last, bool(filters))
        run(f"""CREATE VIEW returns AS SELECT person_key, cohort, period - cohort AS later
            FROM members m JOIN active USING (person_key)
            WHERE {"returned > m.began" if return_step else "later = 0 OR (later > 0 AND returned)"}""")
        daily = is_cookieless("person_key")
        query = f"SELECT {daily}, cohort, later, count(*) FROM returns WHERE later <= {periods} GROUP BY ALL"
        counts = run(query).fetchall()
        sizes = run(f"SELECT {daily}, cohort, count(*) FROM members GROUP BY ALL").fetchall()
        for step in () if counts else steps:
            chosen.check_step(scope, step)
        report = scope.report(not sizes, f"The range was widened to whole {every}s." if span != asked else None)
        if to_list:
            report |= listed(scope, f"(FROM {to_list} AND NOT {daily})", limit)
            if sizes and not scope.has(f"{_to_list(cohort, None, days)} AND NOT {daily}"):
                report["notes"].append(f"No cohort has the day {cohort}.")

    if left_out := sum(count for is_daily, _, count in sizes if is_daily):
        report = cookieless.noted(report, cookieless.left_out_of_retention(left_out))
    current = period_of(to_ms(now, zone) if now else now_ms())
    users = {(its, n): count for is_daily, its, n, count in counts if not is_daily}
    shown = sorted((its, size, min(periods, max(current - its, 0))) for is_daily, its, size in sizes if not is_daily)
    if sum(width + 1 for *_, width in shown) > _MOST_CELLS:
        raise WrongChoice(
            f"That gives more than {_MOST_CELLS:,} cells. Choose weeks, fewer periods or a shorter range."
        )
    cohorts = [
        {
            "start": scope.time(start_of(its)),
            "users": size,
            "periods": [
                {
                    "period": n,
                    "users": users.get((its, n), 0),
                    "rate": users.get((its, n), 0) / size,
                    "finished": its + n < current,
                }
                for n in range(width + 1)
            ],
        }
        for its, size, width in shown
    ]
    report |= {"from": scope.time(span.start), "to": scope.time(span.end), "every": every}
    return report | {"start_step": start_step or None, "return_step": return_step or None, "cohorts": cohorts}


def _period(day: date, days: int) -> int:
    return (day.toordinal() - 1) // days  # The calendar's first day is a Monday.


def _to_list(cohort: str | None, later: int | None, days: int) -> str | None:
    """The relation whose people are listed, if any are, with its condition."""
    if cohort is None:
        if later is not None:
            raise WrongChoice("--later chooses some of a cohort's people, so it needs --cohort.")
        return None
    try:
        its = _period(date.fromisoformat(cohort), days)
    except ValueError:
        raise WrongChoice(f"{cohort!r} is not a day such as 2026-01-05.") from None
    return f"members WHERE cohort = {its}" if later is None else f"returns WHERE cohort = {its} AND later = {later:d}"


def _find_members(scope: Scope, chosen: Selection, first: int | None, last: int | None, is_filtered: bool) -> None:
    """Make `members`, with each person's `cohort`, and the place at which they `began`."""
    query = f"""SELECT person_key, min(period) AS cohort, min(began) AS began FROM active WHERE began IS NOT NULL
        GROUP BY person_key HAVING cohort BETWEEN {first or 0} AND {last or _LAST_DAY}"""
    if is_filtered:
        firsts = f"""(SELECT e.*, m.cohort, m.began FROM {scope.counted} e
            JOIN ({query}) m ON m.person_key = e.person_key AND m.began = ({PLACE}))"""
        query = f"SELECT e.person_key, e.cohort, e.began FROM {chosen.source(scope, firsts)} WHERE {chosen.condition}"
    scope.connection.execute(f"CREATE TABLE members AS {query}")
