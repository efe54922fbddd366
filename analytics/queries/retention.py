"""Who comes back, by when they first came."""

from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import from_ms, now_ms, to_ms
from ...consumers.tables.views import LOG_ORDER, is_cookieless
from .. import cookieless
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .filters import Selection

_DAYS = {"day": 1, "week": 7}


@declared
def retention(
    settings: Settings,
    *,
    every: Annotated[
        Literal["day", "week"], Asked("The length of a period.", noun="period", route_default="day")
    ] = "week",
    periods: Annotated[int, Asked("How many to follow after the first.", most=366, key="limit", route_default=12)] = 8,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
    now: datetime | None = None,
) -> dict[str, Any]:
    """The document that `clickstream retention --json` prints. The range and the filters choose first-ever events.

    It has `site`, `from`, `to`, `timezone`, `notes`, `every` and `cohorts`, oldest first. A cohort has `start`,
    `users` and `periods`: from 0, its own, up to `periods`, less those that have not begun by `now`. Each has
    `period`, `users`, `rate` and `finished`. Cookieless visitors who did not sign in are in no cohort.
    """
    chosen, zone, days = Selection(filters), settings.zone, _DAYS[every]

    def period_of(instant: int) -> int:
        return (from_ms(instant, zone).toordinal() - 1) // days  # The calendar's first day is a Monday.

    def start_of(period: int) -> int:
        return to_ms(datetime.combine(date.fromordinal(period * days + 1), time()), zone)

    asked = Range.between(start, end, settings.zone)
    first = None if asked.start is None else period_of(asked.start)
    last = None if asked.end is None else period_of(asked.end - 1)
    span = asked._replace(start=first and start_of(first), end=last and start_of(last + 1))
    read = span._replace(start=None, end=last and start_of(last + 1 + periods))
    with chosen.open(settings, site, read, timeout, progress=progress) as scope:
        run = scope.connection.execute
        # DuckDB's epoch_ms takes several times as long.
        events = scope.bucketed(scope.counted, "epoch_us(timestamp) // 1000", period_of, is_large=True)
        earliest = ", min(epoch_ms(timestamp)) AS time" if filters else ""
        run(f"CREATE TABLE active AS SELECT person_key, bucket AS period{earliest} FROM {events} GROUP BY ALL")
        run(f"""CREATE VIEW members AS
            SELECT person_key, min(period) AS cohort{", min(time) AS time" if filters else ""}
            FROM active GROUP BY ALL HAVING cohort BETWEEN {first or 0} AND {last or date.max.toordinal()}""")
        members = "members"
        if filters:
            firsts = f"""(SELECT c.*, cohort FROM {scope.counted} c JOIN members m
                ON m.person_key = c.person_key AND m.time = epoch_ms(c.timestamp)
                QUALIFY row_number() OVER (PARTITION BY c.person_key ORDER BY {LOG_ORDER}) = 1)"""
            members = f"(SELECT e.person_key, cohort FROM {chosen.source(scope, firsts)} WHERE {chosen.condition})"
        counts = run(
            f"""SELECT {is_cookieless("person_key")} AS is_daily, cohort, period - cohort AS later, count(*)
            FROM {members} JOIN active USING (person_key)
            WHERE later <= {periods} GROUP BY ALL"""
        ).fetchall()
        report = scope.report(not counts, f"The range was widened to whole {every}s." if span != asked else None)

    users = {(cohort, later): count for is_daily, cohort, later, count in counts if not is_daily}
    if left_out := sum(count for is_daily, _, later, count in counts if is_daily and not later):
        report = cookieless.noted(report, cookieless.left_out_of_retention(left_out))
    current = period_of(to_ms(now, zone) if now else now_ms())
    cohorts = [
        {
            "start": scope.time(start_of(cohort)),
            "users": users[cohort, 0],
            "periods": [
                {
                    "period": later,
                    "users": users.get((cohort, later), 0),
                    "rate": users.get((cohort, later), 0) / users[cohort, 0],
                    "finished": cohort + later < current,
                }
                for later in range(min(periods, max(current - cohort, 0)) + 1)
            ],
        }
        for cohort in sorted({cohort for cohort, _ in users})
    ]
    return report | {"from": scope.time(span.start), "to": scope.time(span.end), "every": every, "cohorts": cohorts}
