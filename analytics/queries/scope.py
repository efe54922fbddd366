"""The views for one site and range, which every query starts from."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Literal, Self, get_args

import pyarrow as pa

from ...common.errors import suggest
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.text import repair
from ...common.times import DAY, MILLISECOND, MINUTE, from_ms
from ...consumers.archive.table import Archive
from ...consumers.metrics.definition import Definition
from ...consumers.tables import views
from ...consumers.tables.backlog import Backlog, basis_of, survey
from ...consumers.tables.clean import Clean
from ...consumers.tables.identities import Identities
from ...consumers.tables.ledger import read_ledger
from ...consumers.tables.reading import Reader, between, midnight
from ..ranges import Range
from .engine import Connection, read

Needs = Literal["records", "events", "sessions", "people"]
"""How much is worked out. Each has what those before it have, and the last has it for all history."""

_LISTED = 20


@dataclass(frozen=True)
class Scope:
    """A connection with the views `all_records`, and `kept`: those of the site that no rule excludes.

    The rest are relations of the site and range. Events have the columns that `consumers.tables.columns` lists.
    """

    connection: Connection
    definition: Definition
    site: str | None
    span: Range
    days: Collection[str]
    """The UTC days that the archive has in the range."""
    clean: Clean | None = None
    filters: Sequence[str] = ()
    """As they were typed, to name as the cause of an empty result."""
    notes: Sequence[str] = ()
    follows_people: bool = False
    """Whether a filter or the breakdown looks at a person's other days."""

    @cached_property
    def counted(self) -> str:
        return self._clean.events(self.span.start, self.span.end)

    def events(self) -> str:
        """Also those that are left out of `counted` as bots'."""
        return views.union(f"FROM {self.counted}", f"FROM {self._clean.events(self.span.start, self.span.end, 'bots')}")

    def sessions(self) -> str:
        """Those that have an instant in the range."""
        return self._clean.sessions(self.span.start, self.span.end)

    def during(self, span: Range) -> Self:
        """For a part of the range, for what its sessions cover or, in a scope that has `people`, for any other."""
        return replace(self, span=span)

    @cached_property
    def ever(self) -> Self:
        return self.during(self.span._replace(start=None, end=None))

    @property
    def _clean(self) -> Clean:
        assert self.clean, "the scope has only records"
        return self.clean

    def has(self, source: str) -> bool:
        return bool(self.connection.execute(f"SELECT 1 FROM {source} LIMIT 1").fetchall())

    def time(self, instant: int | None) -> str | None:
        return None if instant is None else from_ms(instant, self.span.zone).isoformat()

    def report(self, is_empty: bool, *notes: str | None) -> dict[str, Any]:
        """What each query's document has."""
        return {
            "site": self.site,
            "from": self.time(self.span.start),
            "to": self.time(self.span.end),
            "timezone": self.definition.timezone,
            "notes": list(filter(None, [is_empty and self.why_empty(), *self.notes, *notes])),
        }

    def why_empty(self) -> str:
        query = "SELECT site, epoch_ms(min(timestamp)), epoch_ms(max(timestamp)) FROM all_records GROUP BY site"
        known = {site: times for site, *times in self.connection.execute(f"{query} ORDER BY count(*) DESC").fetchall()}
        if not known:
            return "The archive is empty. `clickstream up` or `clickstream work archive` fills it."
        if self.site is not None and self.site not in known:
            return f"No event has the site {self.site!r}.{choices(self.site, list(known))}"
        times = [time for site, ends in known.items() if self.site in (None, site) for time in ends]
        if self.filters and self.has(self.counted):
            return f"No event matches in this period with {' and '.join(repr(text[:80]) for text in self.filters)}."
        first, last = self.time(min(times)), self.time(max(times))
        return f"No event matches in this period. The archive runs from {first} to {last}."

    def bucketed(
        self, source: str, time: str, bucket: Callable[[int], int], slot: int = 15 * MINUTE, is_large: bool = False
    ) -> str:
        """A relation: the source with `bucket`, a function of its column `time` in milliseconds.

        DuckDB's own buckets merge a repeated hour and misalign half-hour zones. Every zone's hours start on a
        quarter of a UTC hour, so Python is asked once for each quarter that has events. A source that
        `is_large` is not read to find those, and each quarter of the archive's days is taken.
        """
        if is_large:
            slots = [at // slot for day in map(midnight, self.days) for at in range(day, day + DAY, slot)]
        else:
            found = self.connection.execute(f"SELECT DISTINCT {time} // {slot} FROM {source}")
            slots = [n for (n,) in found.fetchall()]
        columns = {"slot": slots, "bucket": [bucket(n * slot) for n in slots]}
        self.connection.register("slots", pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64()))))
        return f"({source} JOIN slots ON slots.slot = {time} // {slot})"


def most_of(*needs: str) -> Needs:
    return get_args(Needs)[max(map(get_args(Needs).index, needs))]


def choices(wrong: str, known: list[str]) -> str:
    """The end of a message: the nearest of `known`, and its first few."""
    listed = ", ".join(repr(value[:80]) for value in known[:_LISTED]) + (", …" if known[_LISTED:] else "")
    return f"{suggest(wrong, known)}\nChoose from: {listed}." if known else ""


def within(column: str, span: Range) -> str:
    return views.during(column, span.start, span.end)


@contextmanager
def open_scope(
    settings: Settings,
    site: str | None,
    span: Range,
    timeout: timedelta | None,
    needs: Needs,
    user: str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Scope]:
    """`user` keeps only the ids that may shape that person's sessions, and makes a table `people` of who that is."""
    ledger = read_ledger(Archive(settings))  # First, so that the archive is no older than the tables.
    with read(settings, timeout, progress=progress) as reader:
        reader.connection.execute("SET VARIABLE site = ?", [site and repair(site)])
        ours = "true" if site is None else "site = getvariable('site')"
        reader.create("all_records", f"FROM {reader.records(reader.files)}")
        reader.create("kept", views.without_excluded(f"(FROM all_records WHERE {ours})", reader.definition))
        days = {file.day for file in between(reader.files, span.start, span.end)}
        scope = Scope(reader.connection, reader.definition, site, span, days)
        if needs != "records":
            ledger = ledger.under(basis_of(reader))
            identities = Identities(reader, ledger, backlog := survey(reader, ledger), ours)
            if user is not None:
                ours += f" AND user_id IN (FROM {_ids_near(reader, identities.pairs, user)})"
            clean_from = partial(Clean, reader, ledger, backlog, identities, ours=ours)
            worked = span._replace(start=None, end=None) if needs == "people" else span
            clean = clean_from(*span[:2]) if needs == "events" else _with_sessions(reader, clean_from, backlog, worked)
            scope = replace(scope, clean=clean)
        yield scope


def _with_sessions(reader: Reader, clean_from: Callable[..., Clean], backlog: Backlog, span: Range) -> Clean:
    """The backlog is read a day either side of the range, and further for as long as a session goes on beyond that."""
    gap = reader.definition.session_gap // MILLISECOND
    margin, has_rest = DAY + gap, False
    while True:
        start, end = (None if at is None else at + shift for at, shift in ((span.start, -margin), (span.end, margin)))
        beyond = []
        if start is not None and between(backlog.files, None, start):
            beyond.append(views.during("started_at", None, start + gap))
        if end is not None and between(backlog.files, end, None):
            beyond.append(views.during("ended_at", end - gap, None))
        (clean := clean_from(start, end)).find_sessions(is_stored=(has_rest := has_rest or bool(beyond)))
        if not beyond or not reader.count(f"{clean.sessions(span.start, span.end)} WHERE {' OR '.join(beyond)}"):
            return clean
        margin *= 8


def _ids_near(reader: Reader, pairs: str, user: str) -> str:
    """The ids of whoever has used this person's browsers, as it may be another user who takes an anonymous run."""
    reader.connection.execute("SET VARIABLE wanted = ?", [repair(user)])
    wanted = "SELECT getvariable('wanted') AS id"
    owners = views.owners(f"(FROM {pairs} WHERE anonymous_id IN ({wanted}))")
    if reader.count(reader.create("people", f"SELECT site, person_id FROM ({owners})", is_table=True)):
        # An alias can name a signed-in user as its anonymous id. That user stays a person of their own.
        reader.connection.execute("""DELETE FROM people WHERE site IN (
            SELECT site FROM kept WHERE user_id = getvariable('wanted')
            GROUP BY site HAVING count(*) FILTER (anonymous_id = user_id) = 0)""")
    reader.create("ids_0", f"{wanted} UNION SELECT person_id FROM people", is_table=True)
    hops = [("user_id", "anonymous_id")] * 2 + [("anonymous_id", "user_id")]
    for n, (known, other) in enumerate(hops):
        query = f"FROM ids_{n} UNION SELECT {other} FROM {pairs} WHERE {known} IN (FROM ids_{n})"
        reader.create(f"ids_{n + 1}", query, is_table=True)
    return f"ids_{len(hops)}"
