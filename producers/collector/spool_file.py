"""The spool's SQLite file: opening it, telling that it is damaged, and setting it aside."""

import logging
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from sqlalchemy import event

from ...common.database import Database, rename_with_log, use_wal
from ...common.errors import RECOVER, ClickstreamError
from ...common.settings import Settings
from .. import outbox

log = logging.getLogger(__name__)

SIZE = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
# They find the first event behind any number of dead letters, and the reverse.
_INDEXES = {"spool_topics": "(topic)", "spool_letters": "(id) WHERE topic IS NOT NULL"}
_COUNTS = f"SELECT count(*), count(topic), iif(count(*), ({SIZE}), 0) FROM {outbox.table.name}"
_DAMAGED = "spool.damaged-{}.db"


def spool_file(settings: Settings) -> Path:
    return settings.data_dir / "spool.db"


def damaged_files(settings: Settings) -> list[Path]:
    """Those that were set aside and have yet to be recovered, oldest first."""
    return sorted(settings.data_dir.glob(_DAMAGED.format("*")))


def damage_in(error: BaseException | None) -> str | None:
    """SQLite's words, if this error comes from a damaged file."""
    while error and not isinstance(error, sqlite3.Error):
        error = error.__cause__
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_garbled = str(error).startswith(("Could not decode to UTF-8", "unsupported file format"))
    return str(error)[:80] if is_garbled or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) else None


class SpoolFile(Database):
    """All its connections are to one file, also when another process has since put a new one in its place."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.path = settings, spool_file(settings)
        super().__init__(settings, f"sqlite:///{quote(str(self.path))}")
        self._kind, self._setting = "spool", "data_dir"
        self._lock, self._inode = FileLock(settings.data_dir / "spool.lock"), self._inode_now()
        event.listen(self.engine, "do_connect", lambda *_: self.connect())

    @property
    def is_replaced(self) -> bool:
        return self._inode not in (None, self._inode_now())

    def connect(self) -> sqlite3.Connection:
        with self._lock:
            if self.is_replaced:
                raise sqlite3.OperationalError("its file has been replaced")
            if not self.path.exists():  # Connections to a deleted file may still have its log's index mapped.
                Path(f"{self.path}-shm").unlink(missing_ok=True)
            seconds = self._settings.store.connect_timeout.total_seconds()
            connection = sqlite3.connect(self.path, seconds, isolation_level=None, check_same_thread=False)
            self._inode = self._inode_now()
            try:
                use_wal(connection)
                connection.execute("PRAGMA synchronous = FULL")  # Each commit is fsynced.
                connection.execute("PRAGMA secure_delete = ON")  # Or `recover` could find rows that have been sent.
                connection.execute("PRAGMA journal_size_limit = 16777216")
            except sqlite3.Error:
                connection.close()
                raise
            return connection

    def create_tables(self) -> None:
        with self.transaction() as connection:
            outbox.create_tables(connection)
            for name, columns in _INDEXES.items():
                connection.exec_driver_sql(f"CREATE INDEX IF NOT EXISTS {name} ON {outbox.table.name} {columns}")

    def set_aside(self, damage: str) -> Path | None:
        """Gives its new name, unless another process was first."""
        with self._lock:
            if self.is_replaced:
                return None
            kept = self.path.with_name(_DAMAGED.format(f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"))
            rename_with_log(self.path, kept)
        damage = damage.rstrip(".")
        log.error("The spool is damaged: %s. It is kept as %s. %s", damage, kept, RECOVER)
        return kept

    def _inode_now(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None


def open_spool(settings: Settings) -> SpoolFile:
    (file := SpoolFile(settings)).create_tables()
    return file


def spool_status(settings: Settings) -> dict[str, Any]:
    """`records` includes the dead letters."""
    status: dict[str, Any] = {"file": str(spool_file(settings)), "records": 0, "dead_letters": 0, "bytes": 0}
    status |= {"limit": int(settings.collector.spool_size), "damaged": list(map(str, damaged_files(settings)))}
    if not spool_file(settings).exists():
        return status
    try:
        with closing(SpoolFile(settings)) as file, closing(file.connect()) as connection:
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [outbox.table.name]).fetchall():
                status["records"], status["dead_letters"], status["bytes"] = connection.execute(_COUNTS).fetchone()
    except sqlite3.Error as error:
        remedy = f"\n{RECOVER}" if damage_in(error) else ""
        raise ClickstreamError(f"The spool {status['file']} cannot be read: {error}.{remedy}") from error
    return status
