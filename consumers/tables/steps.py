"""One step of a build: store some of the backlog, and write again the parts that it changes."""

import msgspec

from ...common.times import DAY
from . import columns, views
from .backlog import Backlog, rows_by_day
from .clean import Clean
from .identities import Identities
from .ledger import Day, Freshness, Kind, Ledger, Part
from .parts import Writer, to_merge
from .people import people
from .reading import Reader, between, midnight
from .views import during

_OF_EVENTS: tuple[Kind, ...] = ("events", "bots")
_WITH_PEOPLE: tuple[Kind, ...] = (*_OF_EVENTS, "sessions")
# Each build adds a user's pair of ids again, for as long as they are active.
_KEPT_IN_A_MERGE: dict[Kind, str] = {"sign_ins": "* REPLACE (min(seen) AS seen)", "changes": "*"}
_LOOK_COST = 1 / 50  # Of looking for changed people in a row, against writing it.


class Step:
    """Relations read the parts as they were before it, in `_old`."""

    def __init__(self, reader: Reader, ledger: Ledger, backlog: Backlog, writer: Writer) -> None:
        self._reader, self._ledger, self._backlog, self._writer = reader, ledger, backlog, writer
        self._old = msgspec.structs.replace(ledger)
        self._identities = Identities(reader, self._old, backlog)
        self._clean = Clean(reader, self._old, backlog, self._identities)

    def take_in(self) -> None:
        clean, writer = self._clean, self._writer
        cuts = {kind: writer.cuts(clean.new_events(None, None, kind), "timestamp") for kind in _OF_EVENTS}
        clean.find_sessions(is_stored=True)
        writer.drop([part for part in self._old.of(*_OF_EVENTS) if part.day in self._backlog.voided])
        for part in clean.moved:
            self._write_again([part])
        for kind in _OF_EVENTS:
            for day, start, end in cuts[kind]:
                writer.add(kind, columns.to_stored(clean.new_events(start, end, kind)), day)
        self._store_sessions()
        self._store_sign_ins()
        self._note_taken()

    def tidy(self, budget: float) -> None:
        """For a step with no backlog."""
        self._merge()
        self._follow_sign_ins(budget)

    def make_people(self, freshness: Freshness) -> None:
        """For a step with no backlog."""
        self._clean.find_sessions()
        self._writer.drop(self._old.of("people"))
        for query in people(self._reader, self._clean.events(None, None), self._clean.sessions(None, None)):
            self._writer.add("people", query)
        self._ledger.people = freshness

    def _note_taken(self) -> None:
        ledger, old, held = self._ledger, self._old, rows_by_day(self._reader.files)
        ledger.days = self._backlog.taken(self._reader)
        ledger.unfinished = {day: rows for day, rows in held.items() if rows != ledger.days.get(day, Day()).rows}
        taken_out = sum(old.days[day].rows for day in self._backlog.voided)
        taken_in = ledger.records - (old.records - taken_out)
        ledger.turnover += taken_out + taken_in

    def _merge(self) -> None:
        for kind in _WITH_PEOPLE:
            for parts in to_merge(self._old.of(kind)):
                self._write_again(parts)
        for kind, kept in _KEPT_IN_A_MERGE.items():
            for parts in to_merge(self._old.of(kind)):
                query = f"SELECT {kept} FROM {self._reader.parts(parts)} GROUP BY ALL"
                self._writer.replace(parts, query, max(part.step for part in parts))

    def _follow_sign_ins(self, budget: float) -> None:
        """Give their people to the rows of the parts that are furthest behind, writing about `budget` rows at most."""
        ledger, unchanged = self._ledger, set[Part]()
        for part in sorted(ledger.of(*_WITH_PEOPLE), key=lambda part: part.step):
            if budget <= 0:
                break
            if corrections := self._identities.corrections(part.step):
                budget -= part.rows * _LOOK_COST
                differ = f"{self._reader.parts([part])} e JOIN {corrections} c USING (anonymous_key)"
                if self._reader.count(f"{differ} WHERE e.person_key <> c.person_key"):
                    budget -= part.rows
                    self._write_again([part])
                    continue
            unchanged.add(part)
        step = self._old.step + 1
        ledger.parts = [
            msgspec.structs.replace(each, step=step) if each in unchanged else each for each in ledger.parts
        ]
        oldest = min((part.step for part in ledger.of(*_WITH_PEOPLE)), default=step)
        self._writer.drop([part for part in ledger.of("changes") if part.step <= oldest])

    def _write_again(self, parts: list[Part]) -> None:
        clean = self._clean
        is_session = parts[0].kind == "sessions"
        query = f"FROM {clean.stored_sessions(parts)}" if is_session else columns.to_stored(clean.stored_events(parts))
        self._writer.replace(parts, query)

    def _store_sessions(self) -> None:
        reader, clean, new = self._reader, self._clean, self._clean.new_sessions()
        if near := reader.near(self._old.of("sessions"), "touched", "first", "first"):
            old, redone = (
                f"FROM {each} SEMI JOIN touched USING (session_id)" for each in (clean.stored_sessions(near), new)
            )
            reader.create("same", f"SELECT session_id FROM (({old}) INTERSECT ({redone}))", is_table=True)
            reader.create("gone", "FROM touched ANTI JOIN same USING (session_id)", is_table=True)
            for part in reader.near(near, "gone", "first", "first"):
                if reader.count(f"{reader.parts([part])} SEMI JOIN gone USING (session_id)"):
                    query = f"FROM {clean.stored_sessions([part])} ANTI JOIN gone USING (session_id)"
                    self._writer.replace([part], query)
            new = f"(FROM {new} ANTI JOIN same USING (session_id))"
        for day, start, end in self._writer.cuts(new, "started_at"):
            self._writer.add("sessions", f"FROM {new} WHERE {during('started_at', start, end)}", day)

    def _store_sign_ins(self) -> None:
        stored, voided = self._old.of("sign_ins"), self._backlog.voided
        for part in {part for day in voided for part in between(stored, midnight(day), midnight(day) + DAY)}:
            self._writer.replace([part], f"FROM {self._reader.parts([part])} WHERE {views.not_on(voided)}")
        self._writer.add("sign_ins", "FROM new_pairs")
        if self._old.of(*_WITH_PEOPLE):
            self._writer.add("changes", "FROM changes")
