"""The SQL store, where counters, state and offsets commit together. Opening it brings its tables up to date."""

import logging
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from ...common.database import Database, lock
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from . import tables

log = logging.getLogger(__name__)

VERSION = 5
ID_PREFIX = "clickstream-"
"""Begins each store's id, which tells our groups' offsets in Kafka from other people's."""

VERSION_TABLE = "clickstream_version"


class Store(Database):
    """Without `migrate`, one that is not up to date is left so. The `id` of one with no tables is empty."""

    def __init__(self, settings: Settings, *, migrate: bool = True) -> None:
        super().__init__(settings)
        self.id = ""
        if (version := self.version()) < VERSION and migrate:
            if version:
                log.warning("Upgrading the store %s. An older release's metrics and aggregates will stop.", self.name)
            self._migrate()
        elif not version:
            return
        with self.snapshot() as connection:
            self.id = connection.execute(sa.select(tables.identity.c.id)).scalar_one()

    def version(self) -> int:
        with self.snapshot() as connection:
            if not sa.inspect(connection).has_table(VERSION_TABLE):
                return 0
            found = int(
                connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))) or 0
            )
        if found > VERSION:
            raise ClickstreamError(
                f"The store {self.name} has format {found}, which is too new for this release. Upgrade clickstream."
            )
        return found

    def _migrate(self) -> None:
        # Imported here, as it takes longer than most commands do.
        from alembic import command
        from alembic.config import Config

        from .migrations.counter_rows import pack_rows

        with self.transaction(long=True) as connection:
            lock(connection, "migrations")
            config = Config(
                attributes={"connection": connection, "version_table": VERSION_TABLE, "pack_rows": pack_rows}
            )
            config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
            command.upgrade(config, "head")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
