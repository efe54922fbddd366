"""The views for one site and range, which every query starts from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pyarrow as pa

from ...common.errors import suggest
from ...common.settings import Settings
from ...common.text import repair
from ...common.times import DAY, HOUR, MILLISECOND, MINUTE, from_ms
from ...consumers.metrics.definition import Definition
from ...consumers.tables import views
from ..ranges import Range
from .engine import Connection, connect

_DUPLICATE_REACH = 2 * HOUR
_LISTED = 20


@dataclass(frozen=True)
class Scope:
    """A connection with these views, all of one site if one is chosen:

    - `events` and `sessions`: those that begin in the range. `counted` is `events` less the bots.
    - `session_slots`: each session near the range, once for each user and `slot` in it, for events to join.
    - `kept`: every record in the archive that no rule excludes. `sign_ins` is made from it.
    """

    connection: Connection
    definition: Definition
    site: str | None
    span: Range

    def time(self, instant: int | None) -> str | None:
        return None if instant is None else from_ms(instant, self.span.zone).isoformat()

    def report(self, is_empty: bool, *notes: str | None) -> dict[str, Any]:
        """What each query's document has."""
        return {
            "site": self.site,
            "from": self.time(self.span.start),
            "to": self.time(self.span.end),
            "timezone": self.definition.timezone,
            "notes": list(filter(None, [is_empty and self.why_empty(), *notes])),
        }

    def why_empty(self) -> str:
        query = "SELECT site, epoch_ms(min(timestamp)), epoch_ms(max(timestamp)) FROM all_records GROUP BY site"
        known = {site: times for site, *times in self.connection.execute(f"{query} ORDER BY count(*) DESC").fetchall()}
        if not known:
            return "The archive is empty. `clickstream up` or `clickstream work archive` fills it."
        if self.site is not None and self.site not in known:
            return f"No event has the site {self.site!r}.{choices(self.site, list(known))}"
        times = [time for site, ends in known.items() if self.site in (None, site) for time in ends]
        return f"No event matches. The archive runs from {self.time(min(times))} to {self.time(max(times))}."

    def bucketed(self, source: str, time: str, bucket: Callable[[int], int], slot: int = 15 * MINUTE) -> str:
        """A relation: the source with `bucket`, a function of its column `time` in milliseconds.

        DuckDB's own buckets merge a repeated hour and misalign half-hour zones. Every zone's hours start on a
        quarter of a UTC hour, so Python is asked once for each quarter that has events.
        """
        slots = [n for (n,) in self.connection.execute(f"SELECT DISTINCT {time} // {slot} FROM {source}").fetchall()]
        columns = {"slot": slots, "bucket": [bucket(n * slot) for n in slots]}
        self.connection.register("slots", pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64()))))
        return f"({source} JOIN slots ON slot = {time} // {slot})"


def choices(wrong: str, known: list[str]) -> str:
    """The end of a message: the nearest of `known`, and its first few."""
    listed = ", ".join(repr(value[:80]) for value in known[:_LISTED]) + (", …" if known[_LISTED:] else "")
    return f"{suggest(wrong, known)}\nChoose from: {listed}." if known else ""


def within(column: str, span: Range, margin: int = 0) -> str:
    start = "true" if span.start is None else f"{column} >= {views.instant(span.start - margin)}"
    return start if span.end is None else f"{start} AND {column} < {views.instant(span.end + margin)}"


@contextmanager
def open_scope(
    settings: Settings,
    site: str | None,
    span: Range,
    timeout: timedelta | None,
    *,
    needs_sessions: bool,
    user: str | None = None,
    is_lazy: bool = False,
) -> Iterator[Scope]:
    """`user` keeps only the ids that may shape that person's sessions.

    Unless `is_lazy`, what every view joins is found once.
    """
    definition = Definition.of(settings)
    margin = DAY + definition.session_gap // MILLISECOND if needs_sessions else 0
    reach = margin + _DUPLICATE_REACH
    with connect(settings, _day(span.start, -reach), _day(span.end, reach - 1), timeout=timeout) as connection:

        def create(name: str, query: str, is_table: bool = False) -> None:
            connection.execute(f"CREATE {'TABLE' if is_table else 'VIEW'} {name} AS {query}")

        connection.execute("SET VARIABLE site = ?", [site and repair(site)])
        connection.execute("SET VARIABLE wanted = ?", [user and repair(user)])
        ours = "true" if site is None else "site = getvariable('site')"
        create("kept", views.without_excluded(f"(FROM all_records WHERE {ours})", definition))
        create("sign_ins", views.sign_ins("kept"), not is_lazy)
        if user is not None:
            create("people", _PEOPLE, is_table=True)
            create("their_ids", _THEIR_IDS, is_table=True)
            ours += f" AND user_id IN ({_ON_THEIR_BROWSERS})"
        read = f"(FROM records WHERE {ours} AND {within('timestamp', span, reach)})"
        create("candidates", views.without_excluded(read, definition))
        create("duplicates", views.duplicates("candidates"), not is_lazy)
        unique = views.without_duplicates(f"(FROM candidates WHERE {within('timestamp', span, margin)})", "duplicates")
        create("nearby_events", views.with_person(f"({unique})", "sign_ins"))
        create("nearby_counted", views.without_bots("nearby_events", definition))
        create("nearby_sessions", views.sessions("nearby_counted", definition))
        create("events", f"FROM nearby_events WHERE {within('timestamp', span)}")
        create("counted", views.without_bots("events", definition))
        create("sessions", f"FROM nearby_sessions WHERE {within('started_at', span)}")
        connection.execute(f"CREATE MACRO slot_of(time) AS {views.slot('time', definition)}")
        create("session_slots", views.session_slots("nearby_counted", definition))
        yield Scope(connection, definition, site, span)


# An alias can name a signed-in user as its anonymous id. That user stays a person of their own.
_PEOPLE = """
    SELECT site, person_id FROM sign_ins WHERE anonymous_id = getvariable('wanted') AND site NOT IN (
        SELECT site FROM kept WHERE user_id = getvariable('wanted')
        GROUP BY site HAVING count(*) FILTER (anonymous_id = user_id) = 0
    )"""
_THEIR_IDS = """
    SELECT getvariable('wanted') AS id UNION SELECT person_id FROM people UNION
    SELECT anonymous_id FROM sign_ins WHERE person_id = getvariable('wanted') OR (site, person_id) IN (FROM people)"""
# On a shared browser, it may be another user who takes an anonymous run.
_ON_THEIR_BROWSERS = """
    WITH pairs AS (SELECT DISTINCT user_id, anonymous_id FROM records WHERE anonymous_id <> user_id),
    ids AS (FROM their_ids UNION SELECT anonymous_id FROM pairs WHERE user_id IN (FROM their_ids))
    FROM ids UNION SELECT user_id FROM pairs WHERE anonymous_id IN (FROM ids)"""


def _day(instant: int | None, shift: int) -> date | None:
    return None if instant is None else from_ms(instant + shift).date()
