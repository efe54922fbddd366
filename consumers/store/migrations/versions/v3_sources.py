"""The topic that each group reads, where that is not the pipeline's."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for name in ("topic", "cluster"):
        op.add_column("clickstream_groups", sa.Column(name, sa.Text))
