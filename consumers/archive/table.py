"""Where the Delta table is, and what it holds."""

import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileSelector, PyFileSystem

from ...common.errors import RECOVER, ClickstreamError, Damaged, Unavailable
from ...common.files import sync
from ...common.settings import Settings
from ...schemas.dimensions import DERIVED_COLUMNS
from ...schemas.wire.avro import FIELDS
from .log import LOG, log_damage, log_syncer

VERSION = 1
ERASURES = "_erasures"
TABLES = "_tables"

_TIME = pa.timestamp("us", "UTC")
_NOT_TEXT = {"timestamp": _TIME, "received_at": _TIME, "revenue": pa.decimal128(18, 4)}
SCHEMA = pa.schema(
    [
        *((name, _NOT_TEXT.get(name, pa.string())) for name in (*FIELDS, *DERIVED_COLUMNS)),
        ("is_bot", pa.bool_()),
        ("enrichment", pa.int32()),
        ("epoch", pa.int32()),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("day", pa.date32()),
    ]
)
POSITION = ("epoch", "partition", "offset")
ROW_GROUP = 1 << 17
# Statistics are copied to the log, which outlives the files. So they are kept of nothing that names a person.
WITH_STATISTICS = ("timestamp", *POSITION, "enrichment")

_CHUNK = 8 << 20
_STATISTICS = "delta.dataSkippingStatsColumns"
NO_CLEANUP = {"delta.enableExpiredLogCleanup": "false"}
"""Or else each commit would ask for the age of every file in the log. Upkeep cleans it."""
_PROPERTIES = NO_CLEANUP | {
    "clickstream.format": str(VERSION),
    _STATISTICS: ",".join(WITH_STATISTICS),
    "delta.checkpointInterval": "20",
    "delta.logRetentionDuration": "interval 1 days",
    "delta.deletedFileRetentionDuration": "interval 6 hours",
}
# Left alone, the client tries for three minutes, and a worker would lose its partitions meanwhile.
_S3_PATIENCE = {"max_retries": "2", "retry_timeout": "10s", "connect_timeout": "5s"}
_MISREAD = re.compile(r"[][|\\\x00-\x1f]|%[0-9A-Fa-f]{2}")


def cut_short(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if names[3:] else ""
    return f"{', '.join(names[:3])}{more} {'are' if names[1:] else 'is'} cut short or missing."


class Archive:
    def __init__(self, settings: Settings) -> None:
        url, self._topic = settings.archive.url, settings.topic.name
        self.is_local = not (url and url.startswith("s3://"))
        self.options: dict[str, str] | None = None
        if url and not self.is_local:
            self.name = url
            given = {
                k.lower(): str(v).lower() if type(v) is bool else str(v) for k, v in settings.archive.storage.items()
            }
            is_plain = any(value.startswith("http://") for key, value in given.items() if "endpoint" in key)
            self.options = _S3_PATIENCE | ({"aws_allow_http": "true"} if is_plain else {}) | given
        else:
            folder = Path(url.removeprefix("file://")) if url else settings.data_dir / "archive" / self._topic
            self.name = str(folder.expanduser().absolute())
        self._sync_log = log_syncer(Path(self.name))

    def exists(self) -> bool:
        """Whether there is a place to look in. Looking would make the folder."""
        if found := _MISREAD.search(self.name):
            raise ClickstreamError(
                f"The archive's path {self.name!r} has {found[0]!r}, which Delta cannot take.\nChange archive.url."
            )
        return not self.is_local or Path(self.name).exists()

    def open(self) -> DeltaTable | None:
        """The table as it is now. None if nothing has been archived."""
        with self.guard():
            if not self.exists():
                return None
            if self.is_local:  # A bucket takes a file whole or not at all, so its log is checked only on failure.
                self.check_log()
            try:
                table = DeltaTable(self.name, storage_options=self.options)
            except TableNotFoundError:
                return None
            except DeltaError:
                self.check_log()
                raise
        properties = table.metadata().configuration
        if "clickstream.format" not in properties:
            raise ClickstreamError(f"The Delta table at {self.name} is not an archive of ours.\nChange archive.url.")
        if int(found := properties["clickstream.format"]) > VERSION:
            raise ClickstreamError(
                f"The archive {self.name} has format {found}, which is too new for this release. Upgrade clickstream."
            )
        if (topic := properties["clickstream.topic"]) != self._topic:
            raise ClickstreamError(
                f"The archive {self.name} is of the topic {topic}, not {self._topic}.\nGive each its own archive.url."
            )
        return table

    def open_to_write(self) -> DeltaTable:
        """Made if there is none, and with every column of this release. Older rows have no value in a new one."""
        while True:
            # Listed first, since another worker may make the table and write to it meanwhile.
            others, table = ([], found) if (found := self.open()) else (self._other_entries(), self.open())
            stored = {field.name for field in table.schema().fields} if table else ()
            added = [field for field in Schema.from_arrow(SCHEMA).fields if field.name not in stored]
            if table and not added:
                return table
            if others and not table:
                raise ClickstreamError(
                    f"The archive needs a place of its own, and {self.name} is not empty: it has {others[0]!r}.\n"
                    "Set archive.url to a new or empty folder."
                )
            with self.guard(), suppress(CommitFailedError):  # Another worker may be first.
                if table:
                    table.alter.set_table_properties({_STATISTICS: _PROPERTIES[_STATISTICS]})
                    table.alter.add_columns(added)
                else:
                    options: dict[str, Any] = {"storage_options": self.options, "raise_if_key_not_exists": False}
                    # Tried again after a rival's, it would reset the properties that say which offsets are held.
                    options["commit_properties"] = CommitProperties(max_commit_retries=0)
                    properties = _PROPERTIES | {"clickstream.topic": self._topic}
                    DeltaTable.create(self.name, SCHEMA, "ignore", ["day"], configuration=properties, **options)
                    for folder in (Path(self.name), *Path(self.name).parents[:2]) if self.is_local else ():
                        with suppress(PermissionError):  # Then we did not make it.
                            sync(folder)
                self.sync_log()

    def check_log(self) -> None:
        if names := log_damage(self.files).names:
            raise self.damaged(names)

    def damaged(self, names: Sequence[str]) -> Damaged:
        return Damaged(f"The archive {self.name} is damaged: {cut_short(names)}\n{RECOVER}")

    def sync_log(self) -> None:
        """A commit counts only after this."""
        if self.is_local:
            self._sync_log()

    def write(self, name: str, data: bytes | BinaryIO) -> None:
        """Returns once the file is on disk, under its name."""
        source = io.BytesIO(data) if isinstance(data, bytes) else data
        if self.is_local:
            (path := Path(self.name, name)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(source, file, _CHUNK)
            for written in (path, *path.parents[: name.count("/") + 1]):
                sync(written)
        else:
            # Delta's stream takes only bytes, which PyArrow gives it for a write that fits the buffer.
            with self.files.open_output_stream(name, buffer_size=_CHUNK + 1) as stream:
                shutil.copyfileobj(source, stream, _CHUNK)

    @cached_property
    def files(self) -> PyFileSystem:
        """The folder or prefix, with paths relative to it."""
        if self.is_local:
            Path(self.name).mkdir(parents=True, exist_ok=True)
        return PyFileSystem(DeltaStorageHandler(self.name, self.options))

    def _other_entries(self) -> list[str]:
        with self.guard():
            found = self.files.get_file_info(FileSelector("", allow_not_found=True))
        # A rival may be writing the first entry of the log, and a new volume comes with a lost+found.
        return sorted({entry.path for entry in found} - {"", LOG, ERASURES, TABLES, "lost+found"})

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turns a failure of the storage into `Unavailable`."""
        try:
            yield
        except Exception as error:
            # deltalake raises some failures of the storage as plain exceptions.
            if not isinstance(error, DeltaError | OSError) and type(error) is not Exception:
                raise
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())[:400]
            way_out = "Check archive.url" + ("." if self.is_local else " and archive.storage.")
            raise Unavailable(f"The archive {self.name} is unavailable: {cause}\n{way_out}") from error
