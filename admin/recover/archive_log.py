"""Making a damaged log readable.

A lost entry is replaced by an empty one. Delta reads that, and we still refuse it, so the archive stays closed until
the entry's rows are back, however often the mending is interrupted.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deltalake import DeltaTable
from pyarrow.fs import FileSelector

from ...common.settings import Settings
from ...common.times import now_ms
from ...consumers.archive.files import delete_files
from ...consumers.archive.log import HINT, LOG, LogDamage, checkpoint_name, entry_name, read
from ...consumers.archive.table import Archive


@contextmanager
def readable_copy(settings: Settings, archive: Archive, damage: LogDamage) -> Iterator[DeltaTable]:
    """The table as `make_readable` would leave it, from a copy of the log."""
    with _scratch(settings) as copy:
        for file in archive.files.get_file_info(FileSelector(LOG)):
            (path := Path(copy.name, file.path)).parent.mkdir(exist_ok=True)
            if file.is_file:
                path.write_bytes(read(archive.files, file.path))
        make_readable(settings, copy, damage)
        yield DeltaTable(copy.name)


def make_readable(settings: Settings, archive: Archive, damage: LogDamage) -> None:
    for version in damage.entries:
        archive.write(entry_name(version), b"")
    if damage.checkpoints:
        delete_files(archive, [HINT, *damage.checkpoints])
    if damage.baseless is not None:
        with _scratch(settings) as empty:
            empty.open_to_write().create_checkpoint()
            archive.write(checkpoint_name(damage.baseless), read(empty.files, checkpoint_name(0)))


def reopen(archive: Archive, damage: LogDamage) -> None:
    entry = json.dumps({"commitInfo": {"timestamp": now_ms(), "operation": "RECOVER"}})
    for version in damage.entries:
        archive.write(entry_name(version), entry.encode())


@contextmanager
def _scratch(settings: Settings) -> Iterator[Archive]:
    with tempfile.TemporaryDirectory(prefix="clickstream-") as folder:
        yield Archive(settings.replace(archive={"url": folder}))
