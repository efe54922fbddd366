"""What the archive knows of the list: a copy without the key, and how far it has followed it."""

from typing import NamedTuple

from deltalake import DeltaTable
from pyarrow.fs import FileSelector

from ..archive.contents import set_properties
from ..archive.files import table_files, unused_files
from ..archive.log import read
from ..archive.table import ERASURES, Archive
from ..archive.upkeep import persist
from .entries import Erasure
from .filter import Erased

_KNOWN, _DONE = "clickstream.erasures", "clickstream.erasures_done"


class Followed(NamedTuple):
    known: int
    """No commit under a shorter list can succeed."""
    done: int
    """The rows and files of this many are gone."""


def followed_by(table: DeltaTable) -> Followed:
    properties = table.metadata().configuration
    return Followed(int(properties.get(_KNOWN, 0)), int(properties.get(_DONE, 0)))


def take_in(archive: Archive, erased: Erased) -> None:
    """A change of a property fails every commit that was prepared before it."""
    if not (table := archive.open()) or followed_by(table).known >= len(erased):
        return
    for erasure in erased.erasures:
        write_copy(archive, erasure)

    def commit() -> None:
        if followed_by(table).known < len(erased):
            is_new = not (table_files(table) or unused_files(archive, table))
            set_properties(table, dict.fromkeys([_KNOWN, _DONE] if is_new else [_KNOWN], str(len(erased))))

    with archive.guard():
        persist(table, commit)
        archive.sync_log()


def note_done(archive: Archive, count: int) -> None:
    if table := archive.open():
        with archive.guard():
            persist(table, lambda: set_properties(table, {_DONE: str(max(count, followed_by(table).done))}))
            archive.sync_log()


def write_copy(archive: Archive, erasure: Erasure) -> None:
    """Analysts read the archive, so the key stays out of it. Each stage has a file, so that none is overwritten."""
    name = f"{ERASURES}/{erasure.at}-{(not erasure.surveyed) + bool(erasure.finished_at)}.json"
    with archive.guard():
        archive.write(name, erasure.model_copy(update={"key": None}).model_dump_json().encode())


def read_copies(archive: Archive) -> list[Erasure]:
    """An erasure's latest stage comes last. A file that a crash has cut short is left out."""
    with archive.guard():
        if not archive.exists():
            return []
        files = archive.files.get_file_info(FileSelector(ERASURES, allow_not_found=True))
        texts = [read(archive.files, path) for path in sorted(file.path for file in files if file.is_file)]
    return [Erasure.read(text) for text in texts if text.endswith(b"}")]
