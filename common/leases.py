"""Named rights that one process holds at a time, and that lapse if it dies.

Clocks decide only when a lease may be taken over. A write is safe because it renews the lease in its own transaction.
"""

from collections.abc import Collection

from .database import upsert
from .errors import needing_extra
from .times import SECOND, now_ms

with needing_extra("outbox", "The outbox"):
    import sqlalchemy as sa

TERM = 10 * SECOND

table = sa.Table(
    "clickstream_leases",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("until", sa.BigInteger, nullable=False),
    sa.Column("busy", sa.Integer, nullable=False),
)


def claim(connection: sa.Connection, name: str, owner: str) -> bool:
    """Take the lease if it is free, has lapsed or is already the owner's."""
    now = now_ms()
    terms = {"owner": owner, "until": now + TERM, "busy": 0}
    is_free = (table.c.owner == owner) | (table.c.until < now)
    take = upsert(connection, table).values(name=name, **terms)
    take = take.on_conflict_do_update(index_elements=["name"], set_=terms, where=is_free)
    return connection.execute(take.returning(table.c.name)).first() is not None


def renew(connection: sa.Connection, names: Collection[str], owner: str, busy: int = 0) -> bool:
    """Whether the owner has held them all since it claimed them. `busy` is how much it is doing, for onlookers."""
    terms = {"until": now_ms() + TERM, "busy": sa.case((table.c.name == min(names, default=""), busy), else_=0)}
    held = table.update().where(table.c.name.in_(names), table.c.owner == owner)
    return connection.execute(held.values(terms)).rowcount == len(names)


def release(connection: sa.Connection, names: Collection[str], owner: str) -> None:
    connection.execute(table.delete().where(table.c.name.in_(names), table.c.owner == owner))
