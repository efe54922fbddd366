"""One person's sessions, event by event."""

from datetime import timedelta
from typing import Annotated, Any

from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import DAY, from_ms
from ...consumers.tables import views
from ...schemas.cookieless import PREFIX
from .. import cookieless
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection
from .people import as_object


@declared
def journey(
    settings: Settings,
    user: Annotated[str, Asked("A user id or an anonymous id.", metavar="USER")],
    *,
    site: Site = None,
    start: Start = None,
    end: End = None,
    filters: Filters = (),
    limit: Annotated[int, Asked("The most events. The newest are shown.", most=100_000, route_default=500)] = 1000,
    timeout: timedelta | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Give one person's sessions, event by event. `user` is a user id or an anonymous id.

    The result is what `clickstream journey --json` prints. It has
    `site`, `from`, `to`, `timezone`, `notes`, `user`, `truncated` and `sessions`, oldest first. A session has
    the columns of the `sessions` view, which describe the whole of it, and `timeline`: those of the newest `limit`
    matching events that are in it, oldest first. Each has `timestamp`, `event_type`, `page`, `url`, `title`,
    `element`, `revenue`, `currency`, `properties` (an object) and `event_id`.
    """
    chosen, span = Selection(filters), Range.between(start, end, settings.zone)
    with chosen.open(settings, site, span, timeout, "sessions", user, progress=progress) as scope:
        # Sessions are far fewer than events, and say which days are worth reading.
        run = scope.connection.execute
        run(
            f"CREATE TABLE near AS SELECT session_id, {views.session_columns(scope.definition)} FROM {scope.sessions()}"
        )
        times = run("SELECT epoch_ms(started_at), epoch_ms(ended_at) FROM near").fetchall()
        days = sorted({day for first, last in times for day in range(first // DAY, last // DAY + 1)})
        on_days = ", ".join(f"DATE '{from_ms(day * DAY).date()}'" for day in days)
        theirs = f"""(FROM {scope.counted} WHERE day IN ({on_days or "NULL"})
            AND (person_id = getvariable('wanted') OR (site, person_id) IN (FROM people)))"""
        found = rows(
            scope.connection,
            f"""SELECT e.session_id, e.timestamp, e.event_type, e.page, e.url, e.title, e.element,
                e.revenue::DOUBLE AS revenue, e.currency, e.properties, e.event_id,
                {cookieless.is_daily("e.anonymous_id")} AS is_daily
            FROM {chosen.source(scope, theirs)} WHERE {chosen.condition}
            ORDER BY {", ".join(f"e.{name} DESC" for name in ("timestamp", *views.LOG_ORDER.split(", ")))}
            LIMIT {limit + 1}""",
        )
        query = "FROM near WHERE session_id IN (SELECT unnest($ids::BIGINT[]))"
        listed = rows(scope.connection, query, {"ids": list({event["session_id"] for event in found})})
        is_cut, is_known = len(found) > limit, bool(found) or scope.has(theirs)
        report = scope.report(
            not found,
            None if is_known else f"Ids are matched exactly, and bots left out: {user!r} has no events in this period.",
            f"These are the newest {limit:,} events. --limit or --to gives earlier ones." if is_cut else None,
        )

    if not is_known and user.strip() not in (user, ""):
        again: dict[str, Any] = {"site": site, "start": start, "end": end, "filters": filters, "limit": limit}
        return journey(settings, user.strip(), timeout=timeout, progress=progress, **again)
    are_daily = [event.pop("is_daily") for event in found]
    report = cookieless.noted(report, cookieless.JOURNEY if user.startswith(PREFIX) or any(are_daily) else None)
    described, sessions = {session.pop("session_id"): session for session in listed}, dict[int, dict[str, Any]]()
    for event in reversed(found[:limit]):
        if (key := event.pop("session_id")) not in sessions:
            session = described[key] | {name: described[key][name].isoformat() for name in ("started_at", "ended_at")}
            sessions[key] = session | {"revenue": float(session["revenue"]), "timeline": []}
        shown = {"timestamp": event["timestamp"].isoformat(), "properties": as_object(event["properties"])}
        sessions[key]["timeline"].append(event | shown)
    return report | {"user": user, "truncated": is_cut, "sessions": list(sessions.values())}
