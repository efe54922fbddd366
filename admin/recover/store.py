"""A SQLite store that is damaged. What can be read of it goes into a new one, and the file is kept."""

import math
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import psutil
import sqlalchemy as sa

from ...common.database import SQLITE_SUFFIXES, Database, rename_with_log
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...consumers.store import VERSION_TABLE, Store, tables
from ...consumers.store.counter_pieces import is_sound
from ...consumers.store.generations import IS_UNUSED
from ...consumers.store.groups import COUNTING
from .damage import Damage
from .job import Job

_QUICK_SECONDS = 10
_POSITIONS = (tables.groups, tables.generations, tables.offsets, tables.gaps)
_NUMBERS = (*_POSITIONS, tables.counters, tables.state, tables.homes, tables.inbox)
_IRREPLACEABLE = {
    "clickstream_work": "handlers' timers and waiting events",
    "clickstream_user_state": "handlers' state",
    "clickstream_outbox": "emitted events that were not yet sent",
}


def find(job: Job) -> Iterator[Damage]:
    database = Database(job.settings)
    path = Path(database.engine.url.database or "")
    if not (database.is_sqlite and path.exists() and (fault := _fault(path, job.is_quick))):
        return
    broken = [name for name in (*tables.metadata.tables, VERSION_TABLE) if not _is_whole(path, name)]
    if {VERSION_TABLE, tables.identity.name} & {*broken}:
        broken = [*tables.metadata.tables, VERSION_TABLE]
    kept = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
    plan, lost = f"Copy what can be read into a new store, and keep the file as {kept.name}.", []
    if _holds_numbers(broken):
        plan += " Then count the numbers again, from the archive and Kafka."
        if not job.app:
            plan += " If you have an app, run this with --app MODULE:APP before it starts, or its groups begin anew."
        lost.append("the numbers of any events that neither the archive nor Kafka holds")
    groups_are_lost = any(table.name in broken for table in _POSITIONS[:2])
    lost += [what for name, what in _IRREPLACEABLE.items() if name in broken or groups_are_lost]
    said = f"At most: {'; '.join(lost)}." if lost else None
    yield Damage(
        "store", f"The store {path} is damaged: {fault}.", plan, partial(_mend, job.settings, path, kept, broken), said
    )


def _fault(path: Path, is_quick: bool) -> str | None:
    deadline = time.monotonic() + _QUICK_SECONDS
    with closing(sqlite3.connect(path)) as connection:
        connection.set_progress_handler(lambda: is_quick and time.monotonic() > deadline, 10_000)
        try:
            (said,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if said == "ok" and not _are_pieces_sound(connection, deadline if is_quick else math.inf):
                return "a piece of the counters does not match its checksum"
        except sqlite3.OperationalError:  # It is busy, or the time is up.
            return None
        except sqlite3.DatabaseError as error:
            return str(error)
    return None if said == "ok" else said.splitlines()[-1]


def _are_pieces_sound(connection: sqlite3.Connection, deadline: float = math.inf) -> bool:
    """SQLite's own check does not look inside a value. An older release's counters have no pieces."""
    if not connection.execute(
        "SELECT 1 FROM pragma_table_info(?) WHERE name = 'data'", [tables.counters.name]
    ).fetchone():
        return True
    pieces = connection.execute(f"SELECT CAST(data AS BLOB) FROM {tables.counters.name}")
    return all(is_sound(data) for (data,) in takewhile(lambda _: time.monotonic() < deadline, pieces))


@contextmanager
def _open(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path)) as connection:
        # Only with a writable schema does SQLite begin to read a file that is cut short.
        connection.executescript("PRAGMA writable_schema=ON; BEGIN; PRAGMA schema_version; PRAGMA writable_schema=OFF")
        yield connection


def _rows(connection: sqlite3.Connection, table: str, order: str = "") -> sqlite3.Cursor:
    return connection.execute(f'SELECT * FROM "{table}" NOT INDEXED {order}')


def _readable(connection: sqlite3.Connection, table: str) -> Iterator[tuple[object, ...]]:
    """From its start up to the damage, and then from its end."""
    for order in ("", "ORDER BY rowid DESC"):
        with suppress(sqlite3.DatabaseError):
            yield from _rows(connection, table, order)
            return


def _is_whole(path: Path, table: str) -> bool:
    """So is one that an older release's store lacks."""
    with suppress(sqlite3.DatabaseError), _open(path) as connection:
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
            if table == tables.counters.name and not _are_pieces_sound(connection):
                return False
            return all(row[0] is not None for row in _rows(connection, table))  # Zeros read as rows with no key.
        return True
    return False


def _holds_numbers(broken: Collection[str]) -> bool:
    return any(table.name in broken for table in _NUMBERS)


def _mend(settings: Settings, path: Path, kept: Path, broken: Collection[str]) -> None:
    _require_closed(path)
    _require_closed(settings.data_dir / "up.lock")  # Its workers would begin on the new store before it is counted.
    new = path.with_name(f"{path.name}.new")
    for suffix in SQLITE_SUFFIXES:
        Path(f"{new}{suffix}").unlink(missing_ok=True)
    if VERSION_TABLE not in broken:
        try:
            _copy(path, new)
        except sqlite3.DatabaseError as error:
            raise ClickstreamError(f"{new} could not be written: {error}.") from None
    with Store(settings.replace(store={"url": f"sqlite:///{new}"})) as store, store.transaction() as connection:
        _drop_what_does_not_hold(connection, broken)
    rename_with_log(path, kept)
    new.rename(path)


def _copy(path: Path, new: Path) -> None:
    """Each table as far as it can be read. Indexes and triggers come last."""
    with _open(path) as source, closing(sqlite3.connect(new)) as target, target:
        own = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY type <> 'table'"
        for kind, name, statement in source.execute(own).fetchall():
            target.execute(statement)
            if kind == "table":
                marks = ", ".join("?" * len(_rows(target, name).description))
                target.executemany(f'INSERT OR IGNORE INTO "{name}" VALUES ({marks})', _readable(source, name))


def _drop_what_does_not_hold(connection: sa.Connection, broken: Collection[str]) -> None:
    """Counters are right only together with all their state and offsets. A handler's rows each stand alone."""
    groups, generations = tables.groups, tables.generations
    connection.execute(groups.delete().where(groups.c.generation.not_in(sa.select(generations.c.id))))
    if _holds_numbers(broken):
        connection.execute(groups.update().values(previous=None, building=None))
    connection.execute(generations.delete().where(IS_UNUSED))
    sound = sa.select(generations.c.id)
    if _holds_numbers(broken):
        sound = sa.select(groups.c.generation).where(groups.c.kind.not_in(COUNTING))
        connection.execute(generations.update().values(frozen_before=None, frozen_at=None, outdated_before=None))
    for table in tables.metadata.tables.values():
        if "generation" in table.c and table is not groups:
            connection.execute(table.delete().where(table.c.generation.not_in(sound)))
    if tables.offsets.name in broken:
        connection.execute(tables.offsets.delete())


def _require_closed(path: Path) -> None:
    """A process that had the old file open would delete the new one's log when it closed it."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and any(file.path == str(path.resolve()) for file in process.open_files()):
                raise ClickstreamError(
                    f"Process {process.pid} has {path} open, so nothing was changed.\n"
                    "Stop `up`, or the workers and the dashboard. `clickstream kafka start` runs the local Kafka alone."
                )
