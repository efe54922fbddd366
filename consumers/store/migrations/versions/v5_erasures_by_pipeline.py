"""Pipelines can share a store, and each has its own list of erasures."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text('SELECT "at", pending, "copy" FROM clickstream_erasures')).mappings().all()
    names = connection.scalars(sa.text("SELECT name FROM clickstream_groups"))
    prefixes = {name.rpartition(".")[0] + "." for name in names}
    op.drop_table("clickstream_erasures")
    table = op.create_table(
        "clickstream_erasures",
        sa.Column("prefix", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("pending", sa.Text, nullable=False),
        sa.Column("copy", sa.Text, nullable=False),
    )
    if len(prefixes) == 1:  # Otherwise each pipeline takes its own in again, from its list.
        op.bulk_insert(table, [{"prefix": min(prefixes), **row} for row in rows])
