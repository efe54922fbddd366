"""Bringing the tables up to date, in steps that are each saved, and then publishing them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import duckdb
import pyarrow as pa

from ...common.errors import ClickstreamError
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import DAY, HOUR, MILLISECOND, MINUTE, SECOND, now_ms
from ..archive.files import sizes
from ..archive.table import TABLES, Archive
from ..runtime import instruments
from . import columns
from .backlog import Backlog, basis_of, survey
from .clean import Clean
from .identities import Identities
from .ledger import Book, Freshness, Kind, Ledger, Overtaken
from .parts import Writer
from .people import people
from .publishing import publish
from .reading import Reader, explained, interrupted_when, open_reader, scratch_folder
from .steps import Step

log = logging.getLogger(__name__)

STEP_ROWS = 5_000_000
SMALL = 500_000
"""So many rows are written again whenever that is of use, however few are new."""

_GRACE = 6 * HOUR
_LONGEST_LEASE = 10 * MINUTE
_PHASE = "Building the tables"
_INTERRUPTED = "Interrupted. Run it again to go on from here."


def keep_tables(settings: Settings, stop: threading.Event) -> None:
    """Build whenever it is due and no other worker is at it."""
    while not stop.wait(min(settings.archive.tables_every / 4, timedelta(minutes=1)).total_seconds()):
        build_if_due(settings, stop)


def build_if_due(settings: Settings, stop: threading.Event) -> bool:
    """Whether it fell to this caller. It uses one core, and work on history only in proportion to what is new."""
    try:
        return _build_if_due(settings, stop)
    except Exception as error:
        if not stop.is_set():
            instruments.TABLE_BUILDS.labels("failed").inc()
            is_known = isinstance(error, ClickstreamError)
            log.warning("The tables are left as they are until the next time. %s", error, exc_info=not is_known)
        return False


def _build_if_due(settings: Settings, stop: threading.Event) -> bool:
    archive, every, now = Archive(settings), settings.archive.tables_every // MILLISECOND, now_ms()
    if not (table := archive.open()) or abs(now - table.metadata().created_time) < every:
        return False
    with archive.guard(), suppress(Overtaken):
        book = Book(archive)
        last = book.ledger.published.get("events")
        since, wait = (book.busy_at, _lease(settings)) if book.busy_at else (last.freshness.at if last else 0, every)
        if abs(now - since) >= wait:
            _Build(settings, book, stop, no_progress, is_thorough=False).run(_GRACE)
            instruments.TABLE_BUILDS.labels("done").inc()
            return True
    return False


def _lease(settings: Settings) -> int:
    """How long a builder may show no sign of life before a worker takes over."""
    return min(_LONGEST_LEASE, 10 * (settings.archive.tables_every // MILLISECOND))


def build(settings: Settings, stop: threading.Event, progress: Progress = no_progress, grace: int = _GRACE) -> None:
    """Everything, now. It takes over from any worker."""
    if Archive(settings).open():
        _until_done(settings, stop, lambda book: _Build(settings, book, stop, progress, is_thorough=True).run(grace))


def purge_tables(settings: Settings, stop: threading.Event, progress: Progress = no_progress) -> None:
    """After a purge of the archive: make them again, if there are any, and delete the old files even if that fails."""
    archive = Archive(settings)
    with archive.guard():
        if not archive.exists() or not sizes(archive, TABLES):
            return
    try:
        if archive.open():
            return build(settings, stop, progress, grace=0)
    except (ClickstreamError, duckdb.Error) as error:
        if stop.is_set():
            raise
        log.warning("The tables are deleted, until `clickstream tables build` or a worker makes them. %s", error)
    _until_done(settings, stop, _discard)


def _discard(book: Book) -> None:
    book.ledger = Ledger()
    book.sweep(now_ms(), 0)
    book.mark_busy(0)


def _until_done(settings: Settings, stop: threading.Event, attempt: Callable[[Book], None]) -> None:
    """Once it is overtaken it waits its turn, or two callers would take over from each other for ever."""
    archive, is_first = Archive(settings), True
    while True:
        with archive.guard(), suppress(Overtaken):
            book = Book(archive)
            if is_first or abs(now_ms() - book.busy_at) >= _lease(settings):
                return attempt(book)
        is_first = False
        if stop.wait(0.5):
            raise ClickstreamError(_INTERRUPTED)


class _Build:
    def __init__(
        self, settings: Settings, book: Book, stop: threading.Event, progress: Progress, is_thorough: bool
    ) -> None:
        self._settings, self._book, self._stop, self._progress = settings, book, stop, progress
        self._archive, self._is_thorough, self._began = Archive(settings), is_thorough, now_ms()

    def run(self, grace: int) -> None:
        """One that fails stays marked as busy, which puts off the next attempt."""
        book = self._book
        book.mark_busy(self._began)  # Before the archive is read, so no rival that has seen a newer version is at work.
        table = self._archive.open()
        config = {} if self._is_thorough else {"threads": 1}
        with (
            open_reader(self._settings, self._archive, table, **config) as reader,
            self._watched(reader),
            explained(self._archive, table, "A build of the tables", "Raise"),
        ):
            ledger = book.ledger = book.ledger.under(basis_of(reader))
            total = (backlog := survey(reader, ledger)).size
            while backlog.files or backlog.voided:
                self._progress(_PHASE, total - backlog.size, total)
                self._step(reader, backlog.first_step(reader, STEP_ROWS), Step.take_in)
                backlog = survey(reader, ledger)
            self._progress("Finding the people", 0, None)
            budget = float("inf") if self._is_thorough else max(total / 2, SMALL)
            self._step(reader, backlog, lambda step: step.tidy(budget))
            fresh = Freshness(self._began, table and table.version(), ledger.turnover)
            for kind in ("events", "sessions"):
                self._publish(reader, kind, fresh)
            if ledger.people and ledger.people.turnover == ledger.turnover:
                ledger.people = fresh
            elif self._needs_people():
                book.save(now_ms())  # This step can be long, and the other two tables are ready.
                self._step(reader, backlog, lambda step: step.make_people(fresh))
            self._publish(reader, "people", ledger.people or fresh)
        book.sweep(now_ms(), grace)
        book.mark_busy(0)

    def _needs_people(self) -> bool:
        """It is made from all of history, so on a large archive it waits for enough to be new, or for a day."""
        ledger = self._book.ledger
        if self._is_thorough or not (last := ledger.people):
            return True
        return ledger.records <= max(SMALL, 4 * (ledger.turnover - last.turnover)) or abs(self._began - last.at) > DAY

    def _step(self, reader: Reader, backlog: Backlog, work: Callable[[Step], None]) -> None:
        book, ledger = self._book, self._book.ledger
        with scratch_folder(self._settings) as folder:
            writer = Writer(reader, ledger, folder, book.check)
            try:
                work(Step(reader, ledger, backlog, writer))
            except BaseException:
                with suppress(Exception):  # The next sweep finds what is left.
                    writer.abandon()
                raise
        ledger.step += 1
        named = {part.step for part in ledger.parts}
        ledger.times = {step: at for step, at in (ledger.times | {ledger.step: self._began}).items() if step in named}
        try:
            book.save(now_ms())
        except Overtaken:
            writer.abandon()
            raise

    def _publish(self, reader: Reader, kind: Kind, freshness: Freshness) -> None:
        ledger = self._book.ledger
        publish(self._archive, ledger, kind, _schema(reader, ledger, kind), freshness, self._book.check)

    @contextmanager
    def _watched(self, reader: Reader) -> Iterator[None]:
        """Shows that it is at work however long a step takes, and ends when it is told to or is overtaken."""
        book, every = self._book, max(_lease(self._settings) // 10, SECOND)
        overtaken, marked_at = threading.Event(), now_ms()

        def is_over() -> bool:
            nonlocal marked_at
            if not overtaken.is_set() and abs((now := now_ms()) - marked_at) > every:
                try:
                    with suppress(ClickstreamError), self._archive.guard():
                        book.mark_busy(marked_at := now)
                except Overtaken:
                    overtaken.set()
            return self._stop.is_set() or overtaken.is_set()

        try:
            with interrupted_when(reader.connection, is_over):
                yield
        except (duckdb.Error, pa.ArrowException, OSError, ClickstreamError):
            if not self._stop.is_set():
                book.check()  # A rival may have deleted the files that it was reading.
                raise
            with suppress(Overtaken):
                book.mark_busy(0)
            raise ClickstreamError(_INTERRUPTED) from None


def _schema(reader: Reader, ledger: Ledger, kind: Kind) -> pa.Schema:
    """Of a public table."""
    if parts := ledger.of(kind):
        query = f"FROM {reader.parts(parts[:1])}"
    else:  # There is no file to tell.
        nothing, backlog = Ledger(), Backlog({}, (), ())
        (clean := Clean(reader, nothing, backlog, Identities(reader, nothing, backlog))).find_sessions()
        events, sessions = clean.events(None, None), clean.new_sessions()
        queries = {"events": columns.to_stored(events), "sessions": f"FROM {sessions}"}
        query = queries.get(kind) or next(people(reader, events, sessions))
    reader.connection.execute("SET TimeZone = 'UTC'")
    return reader.connection.sql(f"FROM ({query}) LIMIT 0").to_arrow_table().schema
