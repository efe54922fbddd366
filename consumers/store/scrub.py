"""Leaving none of what was deleted in SQLite's files."""

import logging
import sqlite3
import threading
from contextlib import closing

from ...common.database import Database
from ...common.errors import ClickstreamError

log = logging.getLogger(__name__)


def scrub(store: Database, stop: threading.Event) -> None:
    """Write the file afresh, and empty its log. Readers go on meanwhile, and writers wait.

    `secure_delete` would not do: what was deleted before it was set stays in the file's free space.
    """
    if not store.is_sqlite:
        return
    with closing(sqlite3.connect(store.engine.url.database or "", timeout=1, isolation_level=None)) as connection:
        for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
            tries = 0
            while not _has_run(connection, statement, store.name):
                if (tries := tries + 1) % 30 == 5:
                    log.info("Waiting for another process to end its transaction in %s", store.name)
                if stop.wait(0.2):
                    raise ClickstreamError(f"Interrupted. {store.name} may hold deleted bytes: run the command again.")


def _has_run(connection: sqlite3.Connection, statement: str, name: str) -> bool:
    try:
        answer = connection.execute(statement).fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            return False
        raise ClickstreamError(
            f"The store {name} could not be written afresh: {error}.\n"
            "That needs free space of its size beside it, and as much in the temporary folder."
        ) from error
    return not (answer and answer[0])  # A checkpoint answers whether it was kept from ending.
