"""The erasures that the store has taken in, and the offsets at which earlier days were frozen."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    # `pg_restore --clean` of an older backup leaves these, and they would say that its people have been erased.
    for name in ("clickstream_erasures", "clickstream_freezes"):
        op.drop_table(name, if_exists=True)
    op.create_table(
        "clickstream_erasures",
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("pending", sa.Text, nullable=False),
        sa.Column("copy", sa.Text, nullable=False),
    )
    op.create_table(
        "clickstream_freezes",
        sa.Column("generation", sa.Integer, primary_key=True),
        sa.Column("frozen_before", sa.BigInteger, primary_key=True),
        sa.Column("frozen_at", sa.Text, nullable=False),
    )
