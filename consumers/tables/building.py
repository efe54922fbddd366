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
from ...common.times import DAY, HOUR, MILLISECOND, MINUTE, now_ms
from ..archive.table import Archive
from ..runtime import instruments
from . import columns
from .backlog import Backlog, basis_of, survey
from .clean import Clean
from .identities import Identities
from .ledger import PUBLIC, Book, Ledger, Overtaken, stored_sizes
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
_LEASE = 10 * MINUTE
_PHASE = "Building the tables"


def keep_tables(settings: Settings, stop: threading.Event) -> None:
    """Build whenever it is due and no other worker is at it."""
    while not stop.wait(min(settings.archive.tables_every / 4, timedelta(minutes=1)).total_seconds()):
        build_if_due(settings, stop)


def build_if_due(settings: Settings, stop: threading.Event) -> bool:
    """Whether it fell to this caller. It uses one core, and work on history only in proportion to what is new."""
    try:
        return _build_if_due(settings, stop)
    except ClickstreamError as error:
        if not stop.is_set():
            instruments.TABLE_BUILDS.labels("failed").inc()
            log.warning("The tables are left as they are until the next time. %s", error)
        return False


def _build_if_due(settings: Settings, stop: threading.Event) -> bool:
    archive, every, now = Archive(settings), settings.archive.tables_every // MILLISECOND, now_ms()
    if not (table := archive.open()) or abs(now - table.metadata().created_time) < every:
        return False
    with archive.guard(), suppress(Overtaken):
        ledger = (book := Book(archive)).ledger
        since, wait = (ledger.busy_at, min(_LEASE, 10 * every)) if ledger.busy_at else (ledger.built_at or 0, every)
        if abs(now - since) >= wait:
            _Build(settings, book, stop, no_progress, is_thorough=False).run(_GRACE)
            instruments.TABLE_BUILDS.labels("done").inc()
            return True
    return False


def build(settings: Settings, stop: threading.Event, progress: Progress = no_progress, grace: int = _GRACE) -> None:
    """Everything, now. It takes over from any worker."""
    if (archive := Archive(settings)).open():
        with archive.guard():
            _until_done(lambda: _Build(settings, Book(archive), stop, progress, is_thorough=True).run(grace))


def purge_tables(settings: Settings, stop: threading.Event, progress: Progress = no_progress) -> None:
    """After a purge of the archive: make them again, if there are any, and delete the old files even if that fails."""
    archive = Archive(settings)
    with archive.guard():
        if not archive.open() or not stored_sizes(archive):
            return
    try:
        build(settings, stop, progress, grace=0)
    except ClickstreamError as error:
        if stop.is_set():
            raise
        log.warning("The tables are deleted, until `clickstream tables build` or a worker makes them. %s", error)
        with archive.guard():
            _until_done(lambda: _discard(Book(archive)))


def _discard(book: Book) -> None:
    book.ledger = Ledger()
    book.sweep(now_ms(), 0)


def _until_done(attempt: Callable[[], None]) -> None:
    while True:
        with suppress(Overtaken):
            return attempt()


class _Build:
    def __init__(
        self, settings: Settings, book: Book, stop: threading.Event, progress: Progress, is_thorough: bool
    ) -> None:
        self._settings, self._book, self._stop, self._progress = settings, book, stop, progress
        self._archive, self._is_thorough = Archive(settings), is_thorough

    def run(self, grace: int) -> None:
        book, began = self._book, now_ms()
        self._save()  # Before the archive is read, so no rival that has seen a newer version can still be at work.
        table = self._archive.open()
        config = {} if self._is_thorough else {"threads": 1}
        with (
            open_reader(self._settings, self._archive, table, **config) as reader,
            self._interruptible(reader),
            explained(self._archive, table, "A build of the tables", "Raise"),
        ):
            ledger = book.ledger = book.ledger.under(basis_of(reader))
            total = (backlog := survey(reader, ledger)).size
            while backlog.files or backlog.voided:
                self._progress(_PHASE, total - backlog.size, total)
                self._step(reader, backlog.first_step(reader, STEP_ROWS), Step.take_in, began)
                backlog = survey(reader, ledger)
            self._progress("Finding the people", 0, None)
            budget = float("inf") if self._is_thorough else max(total / 2, SMALL)
            self._step(reader, backlog, lambda step: step.tidy(budget, self._needs_people(began)), began)
            ledger.archive_version = table and table.version()
            if not ledger.since_people:
                ledger.people_at, ledger.people_version = began, ledger.archive_version
            for kind, schema in zip(PUBLIC, _schemas(reader, ledger), strict=True):
                publish(self._archive, ledger, kind, schema, self._save)
        ledger.built_at, ledger.busy_at = began, None
        book.sweep(now_ms(), grace)

    def _needs_people(self, now: int) -> bool:
        """It is made from all of history, so on a large archive it waits for enough to be new, or for a day."""
        ledger = self._book.ledger
        history = sum(day.rows for day in ledger.days.values())
        is_cheap = history <= max(SMALL, 4 * ledger.since_people)
        return bool(ledger.since_people) and (self._is_thorough or is_cheap or now - (ledger.people_at or 0) > DAY)

    def _step(self, reader: Reader, backlog: Backlog, work: Callable[[Step], None], began: int) -> None:
        ledger = self._book.ledger
        with scratch_folder(self._settings) as folder:
            writer = Writer(reader, ledger, folder)
            try:
                work(Step(reader, ledger, backlog, writer))
            except BaseException:
                with suppress(Exception):  # The next sweep finds what is left.
                    writer.abandon()
                raise
        ledger.step += 1
        named = {part.step for part in ledger.parts}
        ledger.times = {step: at for step, at in (ledger.times | {ledger.step: began}).items() if step in named}
        try:
            self._save()
        except Overtaken:
            writer.abandon()
            raise

    def _save(self) -> None:
        self._book.ledger.busy_at = now = now_ms()
        self._book.save(now)

    @contextmanager
    def _interruptible(self, reader: Reader) -> Iterator[None]:
        try:
            with interrupted_when(reader.connection, self._stop.is_set):
                yield
        except (duckdb.Error, OSError, ClickstreamError):
            if not self._stop.is_set():
                raise
            raise ClickstreamError("Interrupted. The next build goes on from here.") from None


def _schemas(reader: Reader, ledger: Ledger) -> list[pa.Schema]:
    """Of the public tables."""
    if all(map(ledger.of, PUBLIC)):
        queries = [f"FROM {reader.parts(ledger.of(kind)[:1])}" for kind in PUBLIC]
    else:  # There is no file to tell.
        nothing, backlog = Ledger(), Backlog({}, (), ())
        (clean := Clean(reader, nothing, backlog, Identities(reader, nothing, backlog))).find_sessions()
        events, sessions = clean.events(None, None), clean.new_sessions()
        queries = [columns.to_stored(events), f"FROM {sessions}", next(people(reader, events, sessions))]
    reader.connection.execute("SET TimeZone = 'UTC'")
    return [reader.connection.sql(f"FROM ({query}) LIMIT 0").to_arrow_table().schema for query in queries]
