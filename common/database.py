"""The store's engine, on SQLite or PostgreSQL, and the two kinds of transaction that everything uses."""

import importlib
import re
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import RECOVER, ClickstreamError, Damaged, Unavailable, needing_extra
from .settings import Settings
from .times import MILLISECOND

with needing_extra("outbox", "The outbox"):
    import sqlalchemy as sa
    from sqlalchemy import URL, event, exc

SQLITE_SUFFIXES = ("", "-wal", "-shm")
# A refused connection carries no error code, only the server's words.
_REFUSED = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|invalid connection option"
)
_TIMEOUTS = (
    "SELECT set_config(name, %s, %s) FROM pg_settings "
    "WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')"
)


def _parse_url(text: str, setting: str) -> URL:
    try:
        url = sa.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    # An unescaped @ in the password would put the rest of it in the host, and so in messages.
    if url and url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database:
        return url
    raise ClickstreamError(
        f"Setting {setting} must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE, "
        "with any @ or / in the password percent-encoded."
    )


class Database:
    """The store or, given an `other` URL, an application's own database, whose pragmas are left as they are."""

    def __init__(self, settings: Settings, other: str | None = None) -> None:
        store, is_ours = settings.store, other is None
        self._kind, self._setting = ("store", "store.url") if is_ours else ("database", "outbox.url")
        given = other or (store.url.get_secret_value() if store.url else None)
        default = URL.create("sqlite", database=str(settings.data_dir / "store.db"))
        url = _parse_url(given, self._setting) if given else default
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = url.set(drivername=url.get_backend_name(), query={}).render_as_string(hide_password=True)
        seconds, limit = store.connect_timeout.total_seconds(), store.statement_timeout // MILLISECOND
        if self.is_sqlite:
            Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
            # Left to itself, the driver begins a transaction only at the first write.
            arguments = {"isolation_level": None, "timeout": seconds}
        else:
            # The last two end a wait for a server that has vanished without closing the connection.
            arguments = {"connect_timeout": max(round(seconds), 1), "keepalives_idle": 10, "tcp_user_timeout": limit}
        self.engine = sa.create_engine(url, pool_size=store.pool_size, connect_args=arguments)

        def limit_time(connection: Any, _record: Any) -> None:
            connection.execute(_TIMEOUTS, [str(limit), False])
            connection.commit()

        if is_ours or not self.is_sqlite:
            event.listen(self.engine, "connect", _tune_sqlite if self.is_sqlite else limit_time)

    def snapshot(self, *, long: bool = False) -> AbstractContextManager[sa.Connection]:
        """A transaction whose reads all see the same commit."""
        begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        return self._transaction(begin, long)

    def transaction(self, *, long: bool = False) -> AbstractContextManager[sa.Connection]:
        """`store.statement_timeout` does not end a `long` one, which is for work that grows with the store."""
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
        return self._transaction(begin, long)

    @contextmanager
    def _transaction(self, begin: str, long: bool) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                if long and not self.is_sqlite:
                    connection.exec_driver_sql(_TIMEOUTS, ("0", True))
                yield connection
        except exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0].rpartition("FATAL:")[2].strip().rstrip(".")
            if type(error.orig) is sqlite3.DatabaseError:
                way_out = (
                    f"Check {self._setting}. If it is right: {RECOVER}"
                    if self._kind == "store"
                    else f"Check {self._setting}."
                )
                raise Damaged(f"The {self._kind} {self.name} cannot be used: {cause}.\n{way_out}") from error
            if isinstance(error, exc.IntegrityError | exc.ProgrammingError) or _REFUSED.search(cause):
                problem = f"The {self._kind} {self.name} cannot be used: {cause}."
                raise ClickstreamError(f"{problem}\nCheck {self._setting}.") from error
            raise Unavailable(f"The {self._kind} {self.name} is not available: {cause}.") from error

    def close(self) -> None:
        self.engine.dispose()


def lock(connection: sa.Connection, name: str, *, shared: bool = False) -> None:
    """Hold a named lock until the transaction ends. On SQLite, a transaction already locks everything."""
    if connection.dialect.name == "postgresql":
        # Unlike a row's shared locks, these queue, so that busy workers cannot starve an operator.
        take = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
        connection.execute(sa.select(take(sa.literal(zlib.crc32(f"clickstream {name}".encode()), sa.BigInteger))))


def upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """An insert that has `on_conflict_do_update`, which both databases write alike."""
    return importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def use_wal(connection: sqlite3.Connection) -> None:
    """Of several that switch a new file at once, SQLite refuses all but one without waiting."""
    for pause in (0.05, 0.2, 1):
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            return
        time.sleep(pause)
    connection.execute("PRAGMA journal_mode = WAL")


def rename_with_log(file: Path, new: Path) -> None:
    """A SQLite file's newest rows are in its write-ahead log."""
    for suffix in SQLITE_SUFFIXES:
        with suppress(FileNotFoundError):
            Path(f"{file}{suffix}").rename(f"{new}{suffix}")


def _tune_sqlite(connection: Any, _record: Any) -> None:
    use_wal(connection)
    # A power cut may take back the last commits, but whole: their offsets go with them.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -32768")
    connection.execute("PRAGMA wal_autocheckpoint = 8192")
    connection.execute("PRAGMA journal_size_limit = 134217728")
