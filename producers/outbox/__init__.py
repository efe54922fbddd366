"""A table of events that wait for Kafka, written in the same transaction as whatever caused them."""

import inspect
import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

from ...common import leases
from ...common.database import lock
from ...common.errors import ClickstreamError, needing_extra
from ...common.settings import Settings
from ...schemas.event import ClickEvent
from ...schemas.redaction import redactor_of
from ...schemas.wire.records import KafkaRecord
from ..client.sender import record_of

with needing_extra("outbox", "The outbox"):
    import sqlalchemy as sa

__all__ = ["add", "create_tables", "waiting"]

VERSION = 1

table = sa.Table(
    "clickstream_outbox",
    sa.MetaData(),
    # Rows are deleted by id, perhaps by a relay that has stalled, so no id may be used twice.
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("topic", sa.Text),
    sa.Column("key", sa.LargeBinary),
    sa.Column("value", sa.LargeBinary, nullable=False),
    sa.Column("headers", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)

_COLUMNS = ("version", "topic", "key", "value", "headers")
_ROWS_AT_ONCE = 100
_NO_TABLE = re.compile(r'(?:no such table: |relation "(?=\w+" does not exist))(clickstream_\w+)')


def add(connection: Any, event: ClickEvent, topic: str | None = None, *, settings: Settings | None = None) -> None:
    """Have the event published if, and only if, the connection's transaction commits.

    `connection` is a SQLAlchemy Connection or Session, or a DB-API connection or cursor. The relay applies
    `redact`. With `settings` it is applied here already, so that the row has no match either.
    """
    record = record_of(event, topic, source="python", redactor=settings and redactor_of(settings.redact))
    if inspect.iscoroutinefunction(getattr(connection, "execute", None)) or hasattr(connection, "__aenter__"):
        raise ClickstreamError(
            f"The event was not added: {type(connection).__name__} is asynchronous.\n"
            "With SQLAlchemy, use `await session.run_sync(outbox.add, event)`."
        )
    with naming_missing_tables():
        if isinstance(connection, sa.Connection) or hasattr(connection, "get_bind"):
            add_records(connection, [record])
        elif callable(getattr(connection, "cursor", None)):
            with closing(connection.cursor()) as cursor:
                _insert(cursor, record)
        elif hasattr(connection, "execute"):
            _insert(connection, record)
        else:
            raise ClickstreamError(
                f"The event was not added: {type(connection).__name__} is no connection, session or cursor.\n"
                "Pass the one that holds your transaction."
            )


def create_tables(connection: sa.Connection) -> None:
    """Create the outbox and the relays' lease table, unless they exist."""
    lock(connection, "migrations")
    for needed in (table, leases.table):
        needed.create(connection, checkfirst=True)


def waiting(connection: sa.Connection) -> int:
    """The number of records in the outbox, which Kafka has yet to acknowledge."""
    with naming_missing_tables():
        return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def add_records(connection: sa.Connection, records: Iterable[KafkaRecord]) -> None:
    if not (rows := list(map(_row, records))):
        return
    if isinstance(connection, sa.Connection) and connection.dialect.driver == "pysqlite":
        # Many rows to a statement, which a spool needs: the driver hands the GIL over at each one.
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            connection.exec_driver_sql(_statement("?", len(some)), tuple(chain.from_iterable(some)))
    else:
        connection.execute(table.insert(), [dict(zip(_COLUMNS, row, strict=True)) for row in rows])


@contextmanager
def naming_missing_tables() -> Iterator[None]:
    """Each driver has an error class of its own, so this goes by the database's words."""
    try:
        yield
    except Exception as error:
        if not (missing := _NO_TABLE.search(str(error).partition("\n")[0])):
            raise
        raise ClickstreamError(
            f"The database has no table {missing[1]}.\n"
            "Run `clickstream relay --drain` on it once, or call outbox.create_tables(connection) in a migration."
        ) from error


def _row(record: KafkaRecord) -> tuple[Any, ...]:
    topic, key, value, headers = record
    return VERSION, topic, key, value, json.dumps(list(headers))


def _statement(mark: str, rows: int = 1) -> str:
    marks = f"({', '.join([mark] * len(_COLUMNS))})"
    return f"INSERT INTO {table.name} ({', '.join(_COLUMNS)}) VALUES {', '.join([marks] * rows)}"


def _insert(cursor: Any, record: KafkaRecord) -> None:
    cursor.execute(_statement("?" if isinstance(cursor, sqlite3.Cursor) else "%s"), _row(record))
