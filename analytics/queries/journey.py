"""One person's sessions, event by event."""

import json
from datetime import timedelta
from typing import Annotated, Any

from ...common.settings import Settings
from ...consumers.tables import views
from ...schemas.cookieless import PREFIX
from ...schemas.values import json_value
from .. import cookieless
from ..parameters import Asked, End, Filters, Site, Start, declared
from ..ranges import Range
from .engine import rows
from .filters import Selection
from .scope import open_scope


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
) -> dict[str, Any]:
    """The document that `clickstream journey --json` prints. `user` is a user id or an anonymous id.

    It has `site`, `from`, `to`, `timezone`, `notes`, `user`, `truncated` and `sessions`, oldest first. A session has
    the columns of the `sessions` view, which describe the whole of it, and `timeline`: those of the newest `limit`
    matching events that are in it, oldest first. Each has `timestamp`, `event_type`, `page`, `url`, `title`,
    `element`, `revenue`, `currency`, `properties` (an object) and `event_id`.
    """
    chosen, span = Selection(filters), Range.between(start, end, settings.zone)
    chosen.needs_sessions = True
    with open_scope(settings, site, span, timeout, needs_sessions=True, user=user) as scope:
        theirs = "(FROM counted WHERE person_id = getvariable('wanted') OR (site, person_id) IN (FROM people))"
        found = rows(
            scope.connection,
            f"""SELECT s AS session, e.timestamp, e.event_type, e.page, e.url, e.title, e.element,
                e.revenue::DOUBLE AS revenue, e.currency, e.properties, e.event_id,
                {cookieless.is_daily("e.anonymous_id")} AS is_daily
            FROM {chosen.source(theirs)} WHERE {chosen.condition}
            ORDER BY {", ".join(f"e.{name} DESC" for name in ("timestamp", *views.LOG_ORDER.split(", ")))}
            LIMIT {limit + 1}""",
            chosen.parameters,
        )
        is_cut = len(found) > limit
        report = scope.report(
            not found,
            None if found else f"Ids are matched exactly, and bots left out: {user!r} has no events here.",
            f"These are the newest {limit:,} events. --limit or --to gives earlier ones." if is_cut else None,
        )

    are_daily = [event.pop("is_daily") for event in found]
    report = cookieless.noted(report, cookieless.JOURNEY if user.startswith(PREFIX) or any(are_daily) else None)
    sessions: dict[tuple[Any, ...], dict[str, Any]] = {}
    for event in reversed(found[:limit]):
        session = event.pop("session")
        del session["slot"]
        partition, user_id, began = session.pop("session").values()
        session |= {"partition": partition, "user_id": user_id}
        session |= {name: session[name].isoformat() for name in ("started_at", "ended_at")}
        key = session["site"], partition, user_id, began
        session = sessions.setdefault(key, session | {"revenue": float(session["revenue"]), "timeline": []})
        shown = {"timestamp": event["timestamp"].isoformat(), "properties": _properties(event["properties"])}
        session["timeline"].append(event | shown)
    return report | {"user": user, "truncated": is_cut, "sessions": list(sessions.values())}


def _properties(text: str | None) -> dict[str, Any]:
    """Another producer's Avro can hold any text here."""
    try:
        found = json_value(json.loads(text or "{}", parse_constant=str))
    except (ValueError, RecursionError):
        found = text
    return found if isinstance(found, dict) else {"properties": found}
