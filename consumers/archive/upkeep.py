"""Expiry, compaction, refreshing derived columns, vacuum and log clean-up, beside the writers."""

import logging
import threading
from datetime import timedelta

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

from ...common.errors import ClickstreamError, Damaged
from ...common.settings import Settings
from ...common.times import DAY, MILLISECOND, from_ms, now_ms
from ..metrics.definition import Definition
from ..runtime import instruments
from . import compaction
from .contents import EXPIRED_BEFORE, set_properties
from .files import DataFile, commit_files, damaged_files, delete_files, removals, remove_unused_files, table_files
from .log import surplus
from .replacing import Replacements, persist
from .rows import outdated_files
from .table import NO_CLEANUP, Archive

log = logging.getLogger(__name__)

_BEGUN_AT = "clickstream.upkeep_at"


def keep_up(settings: Settings, stop: threading.Event) -> None:
    """Do the upkeep whenever it is due and no other worker has begun it."""
    while not stop.wait(min(settings.archive.upkeep_every / 4, timedelta(minutes=1)).total_seconds()):
        try:
            upkeep(settings, stop)
        except Exception as error:
            instruments.UPKEEPS.labels("failed").inc()
            is_known = isinstance(error, ClickstreamError)
            log.warning("Upkeep is put off until the next time. %s", error, exc_info=not is_known)


def upkeep(settings: Settings, stop: threading.Event) -> bool:
    """Whether it was due, and fell to this caller."""
    archive, now = Archive(settings), now_ms()
    if archive.open() is None:
        return False
    table = archive.open_to_write()
    properties = table.metadata().configuration
    if (
        abs(now - int(properties.get(_BEGUN_AT, table.metadata().created_time)))
        < settings.archive.upkeep_every // MILLISECOND
    ):
        return False
    with archive.guard():
        claim, first_day = NO_CLEANUP | {_BEGUN_AT: str(now)}, ""
        if age := settings.archive.expire_after:
            cutoff = max(now - age // MILLISECOND, 0) // DAY * DAY
            if any(file.day < f"{from_ms(cutoff):%Y-%m-%d}" for file in table_files(table)):
                first_day = f"{from_ms(cutoff):%Y-%m-%d}"
                claim[EXPIRED_BEFORE] = str(max(cutoff, int(properties.get(EXPIRED_BEFORE, 0))))
        try:
            # Of rivals, one succeeds. It also fails any stalled write, whose files the vacuum might take for litter.
            set_properties(table, claim)
        except CommitFailedError:
            return False
        archive.sync_log()
        if first_day:
            persist(table, lambda: _expire(table, first_day))
        unread = _compact(archive, table, Definition.of(settings), stop)
        archive.sync_log()
        if not stop.is_set():
            # The files that a damaged one replaced may be the only other copy of its rows.
            persist(table, lambda: remove_unused_files(archive, table, {file.day for file in unread}))
            table.create_checkpoint()
            archive.sync_log()
            archive.check_log()  # An empty entry is the only sign that its rows are missing.
            table.cleanup_metadata()
            delete_files(archive, surplus(archive.files, table.version()))
            instruments.UPKEEPS.labels("done").inc()
    return True


def _expire(table: DeltaTable, first_day: str) -> None:
    if expired := [file for file in table_files(table) if file.day < first_day]:
        commit_files(table, removals(file.path for file in expired))
        days = {file.day for file in expired}
        log.info("Deleted %d day(s) up to %s, for archive.expire_after", len(days), max(days))


def _compact(archive: Archive, table: DeltaTable, definition: Definition, stop: threading.Event) -> list[DataFile]:
    """Returns the files that it had to leave as they are."""
    table.update_incremental()
    files, outdated = table_files(table), set(outdated_files(table, definition))
    if unread := damaged_files(archive, files):
        log.warning("%s", archive.damaged([file.path for file in unread]))
    schema, replacements = pa.schema(table.schema().to_arrow()), Replacements(archive, table)
    for parts in compaction.plan(set(files) - set(unread), outdated):
        if stop.is_set():
            break
        try:
            replacements.add(parts, compaction.merge(archive, parts, schema, outdated, definition))
        except Damaged as error:
            log.warning("%s", error)
            unread += parts
        except FileNotFoundError:  # It has been rewritten and purged, or else the next round reports it.
            unread += parts
        if replacements.is_due():
            replacements.commit()
    replacements.commit()
    return unread
