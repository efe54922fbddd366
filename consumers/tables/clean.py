"""The clean events and sessions as they are now: the tables, with the backlog worked in.

A query reads these relations, and a build stores them. With no tables, all of the archive is backlog.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb

from ...common.times import HOUR
from ..archive.table import SCHEMA
from . import columns, views
from .backlog import Backlog
from .identities import Identities
from .ledger import Kind, Ledger, Part
from .reading import Reader, between
from .touching import find_touched
from .views import LOG_ORDER, during, union

Instant = int | None

_DUPLICATE_REACH = 2 * HOUR
_HELD = 200_000  # A backlog up to this is read once, into memory.
_HELD_BYTES = 64 << 20  # But not if a record has more than its share of this, and more than `_USUAL_BYTES`.
_USUAL_BYTES = 4096
_BYTES = " + ".join(f"coalesce(strlen({field.name}), 0)" for field in SCHEMA if field.type == "string")


class Clean:
    """Of the backlog, only the rows from `start` up to `end` are worked in. `ours` may choose sites and user ids.

    Its methods give relations. Events have the columns of `columns.OF_EVENT`, and after `find_sessions` those of
    `columns.OF_SESSION` too.
    """

    def __init__(
        self,
        reader: Reader,
        ledger: Ledger,
        backlog: Backlog,
        identities: Identities,
        start: Instant = None,
        end: Instant = None,
        ours: str = "true",
    ) -> None:
        self._reader, self._ledger, self._backlog, self._identities = reader, ledger, backlog, identities
        self._definition, self._ours, self._start, self._end = reader.definition, ours, start, end
        self._files, self._held = between(backlog.files, start, end), None
        self._has_sessions = False
        self.moved: set[Part] = set()
        """The parts in which some event's session has changed."""
        self._size = backlog._replace(files=self._files).size
        if self._size <= _HELD:
            fits = f"if({_BYTES} > {max(_HELD_BYTES // max(self._size, 1), _USUAL_BYTES)}, error('too wide'), true)"
            with suppress(duckdb.InvalidInputException):  # Any other cause comes up again when the files are read.
                self._held = reader.create("backlog", f"FROM {self._new_records(start, end)} WHERE {fits}", True)
        new = self._new_records(start, end)
        identities.look_up(f"SELECT {views.key('site', 'user_id')} FROM {new} WHERE user_id = anonymous_id")
        self._find_duplicates(new)

    def find_sessions(self, is_stored: bool = False) -> None:
        """Work out again each stored session that the backlog may change, with the new ones. `touched` lists those."""
        reader, new = self._reader, self.new_events(self._start, self._end)
        sessions, events = self._ledger.of("sessions"), self._standing("events")
        has_touched = find_touched(reader, new, sessions, events, self._backlog.voided, self._ours)
        near = reader.near(events, "touched", "first", "last") if has_touched else []
        old = f"(FROM {self.stored_events(near)} SEMI JOIN touched USING (session_id))" if near else ""
        slots = views.session_slots(union(f"FROM {new}", old and f"FROM {old}"), self._definition)
        # As a view, it works out only the dimensions that are asked for.
        reader.create("session_slots", slots, is_table=is_stored or bool(old or self._held))
        if old:
            differ = " OR ".join(
                f'e.{ours} IS DISTINCT FROM s."{theirs}"' for ours, theirs in columns.OF_SESSION.items()
            )
            query = f"""SELECT e.timestamp, e.epoch, e.partition, e."offset", {columns.of_session("s")}
                FROM {self._with_slots(old)} WHERE {differ}"""
            reader.create("moves", query, is_table=True)
            self.moved = set(reader.near(near, "moves", "epoch_ms(timestamp)", "epoch_ms(timestamp)"))
        self._has_sessions = True

    def events(self, start: Instant, end: Instant, kind: Kind = "events") -> str:
        """Those that count or, of the kind `bots`, those that are left out as bots'."""
        parts = between(self._standing(kind), start, end)
        groups = ([part for part in parts if (part in self.moved) == is_moved] for is_moved in (False, True))
        stored = (f"FROM {self.stored_events(group, during('timestamp', start, end))}" for group in groups if group)
        return union(f"FROM {self.new_events(start, end, kind)}", *stored)

    def new_events(self, start: Instant, end: Instant, kind: Kind = "events") -> str:
        unique = views.without_duplicates(self._new_records(start, end), "duplicates")
        own = views.with_keys(f"({unique})", self._definition)
        counts = "true" if self._definition.count_bots else "NOT is_bot"
        events = views.with_owners(f"({own} WHERE ({counts}) = {kind == 'events'})", "owners")
        if not self._has_sessions:
            return events
        if kind == "bots":
            return union(f"FROM {events}", f"SELECT {columns.of_session('s')} FROM session_slots s WHERE false")
        return f"(SELECT e.*, {columns.of_session('s')} FROM {self._with_slots(events, start, end)})"

    def stored_events(self, parts: Sequence[Part], condition: str = "true") -> str:
        source = f"(FROM {columns.from_stored(self._reader.parts(parts))} WHERE {self._ours} AND {condition})"
        if self.moved.intersection(parts):
            newer = ", ".join(f"coalesce(m.{name}, e.{name}) AS {name}" for name in columns.OF_SESSION)
            source = f"(SELECT e.* REPLACE ({newer}) FROM {source} e LEFT JOIN moves m USING ({LOG_ORDER}))"
        return self._identities.corrected(source, parts)

    def sessions(self, start: Instant, end: Instant) -> str:
        """Those that have an instant from `start` up to `end`."""
        parts, overlap = between(self._ledger.of("sessions"), start, end), views.overlapping(start, end)
        stored = parts and f"FROM {self.stored_sessions(parts)} ANTI JOIN touched USING (session_id)"
        return f"(FROM {union(f'FROM {self.new_sessions()}', stored)} WHERE {overlap})"

    def new_sessions(self) -> str:
        """With those that stand in for the touched ones."""
        return "(SELECT * EXCLUDE (slot_partition, slot_user_id, slot, is_first) FROM session_slots WHERE is_first)"

    def stored_sessions(self, parts: Sequence[Part]) -> str:
        return self._identities.corrected(f"(FROM {self._reader.parts(parts)} WHERE {self._ours})", parts)

    def _standing(self, kind: Kind) -> list[Part]:
        return [part for part in self._ledger.of(kind) if part.day not in self._backlog.voided]

    def _new_records(self, start: Instant, end: Instant) -> str:
        condition = during("timestamp", start, end)
        if self._held:
            return f"(FROM {self._held} WHERE {condition})"
        return self._kept(self._backlog.rows(self._reader, between(self._files, start, end)), condition)

    def _kept(self, records: str, condition: str) -> str:
        return f"({views.without_excluded(f'(FROM {records} WHERE {self._ours} AND {condition})', self._definition)})"

    def _find_duplicates(self, new: str) -> None:
        """A copy's original may be anywhere in the archive within two hours, taken in or not."""
        reader, ids = self._reader, "hash(user_id, event_id)"
        [(first, last)] = reader.fetch(f"SELECT epoch_ms(min(timestamp)), epoch_ms(max(timestamp)) FROM {new}")
        hours = (
            during("timestamp", first // HOUR * HOUR - HOUR, last + _DUPLICATE_REACH) if last is not None else "false"
        )
        near = reader.near(reader.files, new, "epoch_ms(timestamp)", "epoch_ms(timestamp)", _DUPLICATE_REACH)
        # Where most of what is near is new, it is cheaper to look at it all.
        is_few = sum(file.rows for file in near) > 2 * self._size
        candidates = self._kept(
            reader.records(near), f"{hours} AND {f'{ids} IN (SELECT {ids} FROM {new})' if is_few else 'true'}"
        )
        reader.create(
            "repeated",
            f"""SELECT {ids} AS ids, epoch_ms(min(timestamp)) AS first, epoch_ms(max(timestamp)) AS last
            FROM {candidates} GROUP BY ALL HAVING count(*) > 1""",
            is_table=True,
        )
        near = reader.near(near, "repeated", "first", "last")
        copies = self._kept(reader.records(near), f"{hours} AND {ids} IN (SELECT ids FROM repeated)")
        reader.create("copies", f"SELECT site, user_id, event_id, timestamp, {LOG_ORDER} FROM {copies}", is_table=True)
        reader.create("duplicates", views.duplicates("copies"), is_table=True)

    def _with_slots(self, events: str, start: Instant = None, end: Instant = None) -> str:
        """The events as `e`, each with its session as `s`."""
        return f"""(SELECT *, {views.slot("timestamp", self._definition)} AS slot FROM {events}) e
            JOIN (FROM session_slots WHERE {views.overlapping(start, end)}) s
            ON s.site = e.site AND s.slot_partition = e.partition AND s.slot_user_id = e.user_id AND s.slot = e.slot"""
