"""The main measures under any filters, with distinct users for any range."""

from datetime import timedelta
from typing import Annotated, Any

from ...common.errors import WrongChoice
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import MINUTE, Grain, bucket_start
from ...consumers.tables import views
from .. import cookieless
from ..parameters import By, End, Every, Filters, Site, Start, breakdown_rows, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection
from .scope import Scope, open_scope, within

MAX_ROWS = 10_000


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
    limit: Annotated[int, breakdown_rows(MAX_ROWS)] = 20,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """The document that `clickstream explore --json` prints, over the events that match the filters.

    It has `site`, `from`, `to`, `timezone`, `notes`, `currency` and `totals`: `users`, `sessions`, `page_views`,
    `events` and `revenue`. With `every`, `series` has those and `start` for each bucket that is not empty. With `by`,
    `breakdown` has those and `value`, for the `limit` values with most users.
    """
    chosen, span = Selection(filters, by), Range.between(start, end, settings.zone)
    with open_scope(settings, site, span, timeout, "sessions", progress=progress) as scope:
        # Summed by session first, which leaves the distinct counts far fewer rows.
        slot = MINUTE if every == "minute" else 15 * MINUTE
        times = f"epoch_ms(e.timestamp) // {slot} * {slot} AS time, epoch_ms(e.session_started_at) AS began,"
        scope.connection.execute(
            f"""CREATE TABLE matches AS
            SELECT e.person_key AS person, {chosen.value} AS value, {times if every else ""}
                CASE WHEN {within("e.session_started_at", span)} THEN e.session_id END AS session,
                count(CASE WHEN e.event_type = 'page_view' THEN 1 END) AS page_views, count(*) AS events,
                sum(amount) AS revenue
            FROM {chosen.source(scope)} WHERE {chosen.condition} GROUP BY ALL""",
            chosen.parameters,
        )
        (totals,) = rows(scope.connection, f"SELECT {_MEASURES} FROM matches")
        report = scope.report(not totals["events"]) | {"currency": settings.currency, "totals": totals}
        daily = f"SELECT 1 FROM matches WHERE {views.is_cookieless('person')} LIMIT 1"
        if span.spans_days() and rows(scope.connection, daily):
            report = cookieless.noted(report, cookieless.VISITORS)
        if every:
            report["series"] = _series(scope, every, slot)
        if by:
            query = f"SELECT value, {_MEASURES} FROM matches GROUP BY value ORDER BY users DESC, value LIMIT {limit}"
            report["breakdown"] = rows(scope.connection, query)
    return report


_MEASURES = """count(DISTINCT person) AS users, count(DISTINCT session) AS sessions,
    coalesce(sum(page_views), 0)::BIGINT AS page_views, coalesce(sum(events), 0)::BIGINT AS events,
    coalesce(sum(revenue), 0)::DOUBLE AS revenue"""


def _series(scope: Scope, every: Grain, slot: int) -> list[dict[str, Any]]:
    """A session counts at its start, which need not be the time of a matching event."""
    parts = views.union(
        "SELECT time, person, page_views, events, revenue FROM matches",
        "SELECT began AS time, session FROM matches WHERE session IS NOT NULL",
    )
    source = scope.bucketed(parts, "time", lambda instant: bucket_start(instant, every, scope.span.zone), slot)
    query = f"SELECT bucket, {_MEASURES} FROM {source} GROUP BY bucket ORDER BY bucket LIMIT {MAX_ROWS + 1}"
    if len(found := rows(scope.connection, query)) > MAX_ROWS:
        raise WrongChoice(f"A series has at most {MAX_ROWS:,} buckets. Choose larger ones, or a shorter range.")
    return [{"start": scope.time(row.pop("bucket"))} | row for row in found]
