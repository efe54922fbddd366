"""Requests that were turned away: in the log, and in the store, where `doctor` and the dashboard find them.

Neither is written for each request, and the collector does not depend on the store.
"""

import logging
import threading
import time
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from ...common.database import Database, lock, upsert
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.text import printable
from ...common.times import DAY, HOUR, from_ms, now_ms
from ...schemas.redaction import redactor_of
from ..violations import Gate
from . import instruments

log = logging.getLogger(__name__)

table = sa.Table(
    "clickstream_refusals_v1",
    sa.MetaData(),
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("hour", sa.BigInteger, primary_key=True),
    sa.Column("code", sa.Text, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Column("last_at", sa.BigInteger, nullable=False),
    sa.Column("last", sa.Text, nullable=False),
)

_STORE_SECONDS, _LOG_SECONDS = 2, 10
_REMEDIES = {
    "unknown_key": "Send a key of [[collector.sources]]: in the script tag, that is data-key.",
    "origin_not_allowed": "If the site is yours, add it to the key's origins in [[collector.sources]].",
    "not_cookieless": "Set cookieless = true in [[collector.sources]], or take data-cookieless off the tag.",
    "rate_limited": "Raise the key's rate in [[collector.sources]].",
    "overloaded": "Run more collectors, or raise collector.max_in_flight.",
    "spool_full": "Bring Kafka back, or raise collector.spool_size.",
    "spool_failed": "Bring Kafka back, and make room on the disk of the collector's data_dir.",
}

_Seen = dict[str, tuple[int, int, str]]
"""For each code, a count, and the time and description of the last."""


class Refusals:
    def __init__(self, settings: Settings, gate: Gate | None = None) -> None:
        """What the `gate` has blocked is stored along with them."""
        self._gate = gate
        self._settings, self._lock, self._stop = settings, threading.Lock(), threading.Event()
        self._unlogged: _Seen = {}
        self._unstored: _Seen = {}
        self._logs_at: dict[str, float] = {}
        self._is_failing = False
        self._thread = threading.Thread(target=self._store_until_stopped, name="refusals", daemon=True)
        self._thread.start()

    def add(self, code: str, message: str, path: str = "", origin: bytes = b"") -> None:
        """For the event loop only. The query is left out, as it may hold a key or an event."""
        instruments.REFUSALS.labels(code).inc()
        sender = f" from {origin[:100].decode('latin-1')}" if origin else ""
        message, path = map(redactor_of(self._settings.redact).text, (message, path[:1000]))
        last = f"{message} It was for {path[:100]}{sender}." if path else message
        _count(self._unlogged, code, 1, now := now_ms(), last)
        with self._lock:
            _count(self._unstored, code, 1, now, last)
        self.log()

    def log(self, *, at_once: bool = False) -> None:
        """The first of a code is logged at once, and those that follow it are summed up."""
        for code in [code for code in self._unlogged if at_once or time.monotonic() >= self._logs_at.get(code, 0)]:
            requests, _, last = self._unlogged.pop(code)
            self._logs_at[code] = time.monotonic() + _LOG_SECONDS
            what = f"a request ({code})." if requests == 1 else f"{requests:,} requests ({code}). The last:"
            log.warning("Refused %s %s", what, printable(last))

    def close(self) -> None:
        self.log(at_once=True)
        self._stop.set()
        self._thread.join(1)

    def _store_until_stopped(self) -> None:
        while not self._stop.wait(_STORE_SECONDS):
            self._store()
        self._store()

    def _store(self) -> None:
        if self._gate:
            self._gate.store(self._settings)
        with self._lock:
            seen, self._unstored = self._unstored, {}
        if not seen:
            return
        try:
            _write(self._settings, seen)
            self._is_failing = False
        except (ClickstreamError, OSError) as error:
            if not self._is_failing:
                log.warning("Refusals are only in this log for now. %s", str(error).splitlines()[0])
            self._is_failing = True
            with self._lock:
                for code, later in self._unstored.items():
                    _count(seen, code, *later)
                self._unstored = seen


def recent_refusals(settings: Settings, connection: sa.Connection) -> list[dict[str, Any]]:
    """Those of this hour and the 23 before it, for each code, with the latest first."""
    if not sa.inspect(connection).has_table(table.name):
        return []
    recent = table.select().where(table.c.topic == settings.topic.name, table.c.hour > (now_ms() - DAY) // HOUR)
    seen: _Seen = {}
    for row in connection.execute(recent.order_by(table.c.last_at)):
        _count(seen, row.code, row.requests, row.last_at, row.last)
    return [
        {
            "code": code,
            "requests": requests,
            "last_at": from_ms(at, settings.zone).isoformat(timespec="seconds"),
            "last": last,
            "remedy": _REMEDIES.get(code),
        }
        for code, (requests, at, last) in sorted(seen.items(), key=lambda item: -item[1][1])
    ]


def _count(seen: _Seen, code: str, requests: int, at: int, last: str) -> None:
    seen[code] = requests + (seen[code][0] if code in seen else 0), at, last


def _write(settings: Settings, seen: _Seen) -> None:
    """No connection is kept, as `recover` may put a new store in this one's place."""
    with closing(Database(settings)) as store, store.transaction() as connection:
        lock(connection, "refusals")
        table.create(connection, checkfirst=True)
        connection.execute(table.delete().where(table.c.hour <= (now_ms() - DAY) // HOUR))
        for code, (requests, at, last) in seen.items():
            key, latest = (
                {"topic": settings.topic.name, "hour": at // HOUR, "code": code},
                {"last_at": at, "last": printable(last)},
            )
            row = upsert(connection, table).values(**key, **latest, requests=requests)
            more = latest | {"requests": table.c.requests + requests}
            connection.execute(row.on_conflict_do_update(index_elements=list(key), set_=more))
