"""A damaged spool: what can still be read from it is sent, and the file is kept."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ...common.database import rename_with_log
from ...common.settings import Settings
from ...producers import outbox
from ...producers.client.bulk import BulkSender
from ...producers.collector.spool_file import SpoolFile, damage_in, damaged_files, spool_file
from ...producers.outbox.rounds import headers_in
from ...schemas.wire.records import KafkaRecord
from .damage import Damage
from .sqlite_pages import Pages

_ROOT_PAGE = 2  # The outbox is the first table to be made.


def find(settings: Settings) -> Iterator[Damage]:
    for file in damaged_files(settings):
        yield _damage(f"The damaged spool {file} was set aside.", file, partial(_send, settings, file))
    if (file := spool_file(settings)).exists() and (cause := _check(file)):
        found = f"The spool {file} is damaged: {cause}."
        yield _damage(found, file, partial(_set_aside_and_send, settings, cause))


def _check(file: Path) -> str | None:
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        return damage_in(error)
    return None if verdict == "ok" else "some of its pages cannot be read"


def _damage(found: str, file: Path, mend: partial[None]) -> Damage:
    with Pages(file) as pages:
        ids, last_id = set(), None
        for number, page, at in pages.cells():
            if _record(row := pages.row(page, at)):
                ids.add(number)
            elif row and len(row) == 2 and row[0] == outbox.table.name and type(row[1]) is int:  # In sqlite_sequence.
                last_id = max(row[1], last_id or 0)
        lost = _lost(ids, last_id, pages.has_first_leaf(_ROOT_PAGE))
    plan = f"Send the {len(ids):,} record(s) that can be read from it, and keep it with the ending .recovered."
    return Damage("spool", found, plan, mend, lost)


def _lost(ids: set[int], last_id: int | None, has_start: bool) -> str | None:
    """Rows are numbered without gaps. A missing one may also have been sent, ahead of a dead letter that waited."""
    if not ids:
        return None if has_start and last_id is not None else "Whatever waited in it. How much that was is not known."
    missing = max(*ids, last_id or 0) - min(ids) + 1 - len(ids)
    parts = [f"up to {missing:,} record(s) that cannot be read"] if missing else []
    if ends := [end for end, is_known in (("before", has_start), ("after", last_id is not None)) if not is_known]:
        parts.append(f"any records that came {' or '.join(ends)} those that can be read")
    return f"{', and '.join(parts).capitalize()}." if parts else None


def _record(row: list[object] | None) -> KafkaRecord | None:
    match row:
        case [None, outbox.VERSION, str() | None as topic, bytes() | None as key, bytes() as value, str() as listed]:
            with suppress(ValueError, TypeError, AttributeError):
                return KafkaRecord(topic, key, value, headers_in(listed))
    return None


def _set_aside_and_send(settings: Settings, cause: str) -> None:
    """A collector may have set it aside since it was found, and the next search then has it."""
    file = SpoolFile(settings)
    if _check(file.path) and (kept := file.set_aside(cause)):
        _send(settings, kept)


def _send(settings: Settings, file: Path) -> None:
    """Sending it again is safe, as each event has its id."""
    with (
        Pages(file) as pages,
        BulkSender(settings, settings.topic.name) as events,
        BulkSender(settings, settings.dead_letter_topic, verbatim=True) as letters,
    ):
        sent = None
        for number, page, at in sorted(pages.cells()):
            if number != sent and (record := _record(pages.row(page, at))):
                (letters if record.topic else events).send(record.key, record.value, list(record.headers))
                sent = number
    rename_with_log(file, file.with_suffix(".recovered"))
