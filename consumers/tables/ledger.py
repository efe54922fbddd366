"""What the tables consist of, and which of the archive's rows they have taken in.

Delta cannot commit to several tables at once. So one ledger names all of their files, and our own readers go by that.
It is a JSON file, chosen by a property of a Delta table with no rows, whose commits keep rival builders apart.
"""

import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, cast

import msgspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import CommitFailedError, DeltaError
from pyarrow.fs import FileSelector, FileType, SubTreeFileSystem

from ..archive.files import delete_files, sizes
from ..archive.log import LOG, entry_name, log_damage, log_syncer, read
from ..archive.table import TABLES, Archive

VERSION = 1

Kind = Literal["events", "sessions", "people", "bots", "sign_ins", "changes"]
"""The first three are tables. `bots` has the events that `sql` shows beside those that count."""
PUBLIC: tuple[Kind, ...] = ("events", "sessions", "people")
OURS = re.compile(r"[a-z_]+/(part-[0-9a-f]{32}\.zstd\.parquet|ledger-[0-9a-f]{32}\.json)")

_CURRENT = "clickstream.ledger"
_BUSY_AT = "clickstream.busy_at"
_ONCE = CommitProperties(max_commit_retries=0)
_PROPERTIES = {
    "delta.checkpointInterval": "10",
    "delta.logRetentionDuration": "interval 6 hours",
    "delta.deletedFileRetentionDuration": "interval 6 hours",
}


class Part(msgspec.Struct, frozen=True, array_like=True):
    """A file. Its times are in milliseconds, and inclusive."""

    path: str
    size: int
    rows: int
    first: int
    last: int
    day: str
    """The UTC day that all of its rows begin in. Empty for the kinds that are not kept by day."""
    step: int
    """Its rows' people follow the sign-ins that were known at this step."""

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.path.partition("/")[0])


class Day(msgspec.Struct, frozen=True):
    """Which of the archive's rows of one day are taken in."""

    ends: list[tuple[int, int, int]] = []
    """Those before an offset, for each epoch and partition."""
    rows: int = 0
    """How many those were. If the archive has another number now, the day is taken in again."""
    files: dict[str, int] = {}
    """The files that have no others, with their numbers of rows."""


class Freshness(msgspec.Struct, frozen=True):
    """When a table was last found to agree with the archive."""

    at: int
    archive_version: int | None
    turnover: int


class Published(msgspec.Struct, frozen=True):
    """What other tools find in a table. The ledger's own parts are ahead of that while a build is under way."""

    freshness: Freshness
    rows: int
    size: int
    sign_ins_at: int
    """Every row's person follows the sign-ins that were known then."""


class Ledger(msgspec.Struct):
    format: int = VERSION
    basis: str = ""
    """Stands for the archive and the definitions. Under another, nothing here is of use."""
    step: int = 0
    parts: list[Part] = []
    days: dict[str, Day] = {}
    unfinished: dict[str, int] = {}
    """The days that the last step left some backlog of, with the number of rows that the archive had for each."""
    times: dict[int, int] = {}
    """When each step was taken that a part still names."""
    turnover: int = 0
    """How many records have been taken in or out, all told."""
    people: Freshness | None = None
    """Of the parts of `people`, which not every build makes again."""
    published: dict[Kind, Published] = {}
    retired: dict[str, int] = {}
    """Files that a running query may still read, and since when they are unused."""

    def of(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def records(self) -> int:
        return sum(day.rows for day in self.days.values())

    def under(self, basis: str) -> "Ledger":
        return self if basis == self.basis else Ledger(basis=basis, step=self.step, retired=self.retired)


class Overtaken(Exception):
    """Another builder has taken over."""


def url_of(archive: Archive, name: str) -> str:
    return f"{archive.name.rstrip('/')}/{TABLES}/{name}"


def read_ledger(archive: Archive) -> Ledger:
    """An empty one if there is none, or if it or any of its files is deleted or damaged."""
    table = None
    if not archive.is_local or Path(url_of(archive, "ledger")).exists():
        with archive.guard(), suppress(DeltaError):
            table = DeltaTable(url_of(archive, "ledger"), storage_options=archive.options)
    return _read(archive, table)


class Book:
    """The ledger, for a builder. Whatever it does raises `Overtaken` once a rival has saved."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._lock = archive, threading.Lock()
        with overtaking():
            self._table = open_table(archive, "ledger", pa.schema([("nothing", pa.int32())]))
        self.ledger = _read(archive, self._table)
        self.busy_at = int(self._table.metadata().configuration.get(_BUSY_AT, 0))
        """When a builder last showed that it is at work, or 0 if none is."""
        self._named = self._names()

    def save(self, now: int) -> None:
        name = f"ledger/ledger-{uuid.uuid4().hex}.json"
        named = {name, *(part.path for part in self.ledger.parts)}
        self.ledger.retired = self.ledger.retired | dict.fromkeys(self._named - named, now)
        self._archive.write(f"{TABLES}/{name}", msgspec.json.encode(self.ledger))
        self._commit(now, {_CURRENT: name})
        self._named = named

    def mark_busy(self, at: int) -> None:
        """It leaves the stored ledger as it is, so another thread may call it in the middle of a step."""
        self._commit(at, {})

    def check(self) -> None:
        with self._lock:
            following = f"{TABLES}/ledger/{entry_name(self._table.version() + 1)}"
            if self._archive.files.get_file_info(following).type == FileType.File:
                raise Overtaken

    def sweep(self, now: int, grace: int) -> None:
        """Save, and delete the files that have been out of use for `grace`, or never came into it."""
        # Listed first. The save then fails every rival that could still add one of these.
        listed = sizes(self._archive, TABLES)
        self.ledger.retired = {path: at for path, at in self.ledger.retired.items() if path in listed}
        self.save(now)
        # A time can be ahead of ours, by another machine's clock.
        kept = self._named | {path for path, at in self.ledger.retired.items() if abs(now - at) < grace}
        delete_files(self._archive, (f"{TABLES}/{path}" for path in listed.keys() - kept if OURS.fullmatch(path)))

    def _commit(self, busy_at: int, properties: dict[str, str]) -> None:
        with self._lock, overtaking():
            self._table.alter.set_table_properties(
                properties | {_BUSY_AT: str(busy_at)}, raise_if_not_exists=False, commit_properties=_ONCE
            )
            self.busy_at = busy_at
        sync_table(self._archive, "ledger")

    def _names(self) -> set[str]:
        current = self._table.metadata().configuration.get(_CURRENT)
        return {part.path for part in self.ledger.parts} | ({current} if current else set())


def open_table(archive: Archive, name: str, schema: pa.Schema) -> DeltaTable:
    """Made if there is none. A damaged log is begun again, as all that it says is derived."""
    files = SubTreeFileSystem(f"{TABLES}/{name}", archive.files)
    if log_damage(files).names:
        log = archive.files.get_file_info(FileSelector(f"{TABLES}/{name}/{LOG}"))
        delete_files(archive, (file.path for file in log if file.is_file))
    url, options = url_of(archive, name), archive.options
    if DeltaTable.is_deltatable(url, options):
        return DeltaTable(url, storage_options=options)
    return DeltaTable.create(
        url, schema, "ignore", configuration=_PROPERTIES, storage_options=options, commit_properties=_ONCE
    )


def sync_table(archive: Archive, name: str) -> None:
    if archive.is_local:
        log_syncer(Path(url_of(archive, name)))()


@contextmanager
def overtaking() -> Iterator[None]:
    try:
        yield
    except CommitFailedError:
        raise Overtaken from None


def _read(archive: Archive, table: DeltaTable | None) -> Ledger:
    if name := table and table.metadata().configuration.get(_CURRENT):
        with archive.guard(), suppress(FileNotFoundError, msgspec.DecodeError):
            ledger = msgspec.json.decode(read(archive.files, f"{TABLES}/{name}"), type=Ledger)
            stored = sizes(archive, TABLES)
            if ledger.format == VERSION and all(stored.get(part.path) == part.size for part in ledger.parts):
                return ledger
    return Ledger()
