"""Violations of the tracking plan that are not in the counters: for Prometheus, and those of blocked events.

A blocked event never reaches the topic, so whoever turns it away counts it here, in a table of the store.
"""

import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, Self

import prometheus_client
import sqlalchemy as sa
from xxhash import xxh3_64_intdigest

from ..common.database import Database, lock, upsert
from ..common.errors import ClickstreamError
from ..common.settings import Settings
from ..common.times import MILLISECOND, bucket_start, now_ms
from ..schemas.plan import open_plan
from ..schemas.plan.violations import OTHER, Label, Labels, Violation
from ..schemas.rules import Fields
from ..schemas.values import label
from ..schemas.wire.envelope import RETENTION

if TYPE_CHECKING:
    from ..schemas.plan.checking import Plan

log = logging.getLogger(__name__)

table = sa.Table(
    "clickstream_blocked_v1",
    sa.MetaData(),
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("hour", sa.BigInteger, primary_key=True),
    sa.Column("site", sa.Text, primary_key=True),
    sa.Column("digest", sa.BigInteger, primary_key=True),  # PostgreSQL limits the length of a key.
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("last_at", sa.BigInteger, nullable=False),
)

Key = tuple[int, str, Label]
"""An hour, a site and a label."""

_UNKNOWN = "(unknown)"
_MAX_SITES, _MAX_HELD = 100, 20_000
_VIOLATIONS = prometheus_client.Counter(
    "clickstream_plan_violations_total", "Events that violate the tracking plan.", ["event_type", "outcome"]
)
_VIOLATIONS.labels(_UNKNOWN, "counted")


class ViolationMetric:
    """It has a series for each type of the plan, from the start: Prometheus sees no increase in a first value."""

    def __init__(self, types: Collection[str], outcome: Literal["counted", "blocked"]) -> None:
        self._series = {name: _VIOLATIONS.labels(name, outcome) for name in (*types, _UNKNOWN)}

    def add(self, event_type: str, events: int = 1) -> None:
        self._series.get(event_type, self._series[_UNKNOWN]).inc(events)


class Gate:
    """Turns away what violates the plan, and counts it in memory until another thread, or this one, calls `store`."""

    def __init__(self, settings: Settings, plan: "Plan") -> None:
        self.plan, self.metric, self.held = plan, ViolationMetric(plan.types, "blocked"), Counter[Key]()
        self._zone, self._labels = settings.zone, Labels(plan.types)
        self._lock, self._is_failing = threading.Lock(), False

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """None unless the mode is `block`. A broken plan is an error in either mode."""
        plan = open_plan(settings)
        return cls(settings, plan) if plan and settings.tracking_plan.mode == "block" else None

    def admit(self, record: Fields) -> None:
        """Raises `Violation`."""
        try:
            self.plan.require(record)
        except Violation as violation:
            self.metric.add(record["event_type"])
            with self._lock:
                self.held.update(self.keys(violation))
            raise

    def keys(self, violation: Violation) -> set[Key]:
        record, site = violation.record, label(violation.record["site"])
        hour = bucket_start(record["timestamp"] if len(self.held) < _MAX_HELD else now_ms(), "hour", self._zone)
        site = site if self._labels.admit("sites", site, _MAX_SITES) else OTHER
        release = record.get("source"), record.get("version")
        return {(hour, site, self._labels.of(record["event_type"], each, *release)) for each in violation.problems}

    def store(self, settings: Settings) -> None:
        """Where the store does not answer, they are held for the next call."""
        with self._lock:
            held, self.held = self.held, Counter()
        if not held:
            return
        try:
            with closing(Database(settings)) as store, store.transaction() as connection:
                add_blocked(settings, connection, held)
            self._is_failing = False
        except (ClickstreamError, OSError) as error:
            if not self._is_failing:
                log.warning("`plan report` lacks the newest blocked events. %s", str(error).splitlines()[0])
            self._is_failing = True
            with self._lock:
                self.held.update(held)


def add_blocked(settings: Settings, connection: sa.Connection, counts: Counter[Key]) -> None:
    shared = {"topic": settings.topic.name, "last_at": now_ms()}
    rows = [shared | _named(each) | {"hour": h, "site": site, "events": n} for (h, site, each), n in counts.items()]
    lock(connection, "blocked")
    table.create(connection, checkfirst=True)
    connection.execute(table.delete().where(table.c.last_at <= _expired()))
    _add(connection, rows)


def rename_blocked(settings: Settings, connection: sa.Connection, rename: Callable[[str], str]) -> None:
    """Change the names that senders chose, of unknown types and properties. The counts stay."""
    if sa.inspect(connection).has_table(table.name):
        lock(connection, "blocked")
        ours = table.c.topic == settings.topic.name
        rows = connection.execute(table.select().where(ours).order_by(table.c.hour, table.c.label)).mappings().all()
        if rows:
            connection.execute(table.delete().where(ours))
            _add(connection, [dict(row) | _named(Label(*json.loads(row["label"])).renamed(rename)) for row in rows])


def _named(label: Label) -> dict[str, Any]:
    return {"label": (text := as_text(label)), "digest": xxh3_64_intdigest(text.encode()) >> 1}


def _add(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    row = upsert(connection, table)
    more = {"events": table.c.events + row.excluded.events, "last_at": row.excluded.last_at}
    connection.execute(row.on_conflict_do_update(index_elements=list(table.primary_key), set_=more), rows)


def read_blocked(
    settings: Settings, connection: sa.Connection, start: int | None, end: int | None, site: str | None
) -> Iterator[tuple[str, int, int, int]]:
    """Each label as JSON, with its events and their first and last hours."""
    if not sa.inspect(connection).has_table(table.name):
        return
    hour, wanted = table.c.hour, [table.c.topic == settings.topic.name, table.c.last_at > _expired()]
    wanted += [hour >= start] if start is not None else []
    wanted += [hour < end] if end is not None else []
    wanted += [table.c.site == label(site)] if site is not None else []
    sums = sa.select(table.c.label, sa.func.sum(table.c.events), sa.func.min(hour), sa.func.max(hour))
    for text, events, first, last in connection.execute(sums.where(*wanted).group_by(table.c.label)):
        yield text, int(events), first, last


def as_text(label: Label) -> str:
    return json.dumps(label, ensure_ascii=False, separators=(",", ":"))


def _expired() -> int:
    """A count lasts as long as the dead letters that it is of."""
    return now_ms() - RETENTION // MILLISECOND
