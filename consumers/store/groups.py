"""What the store knows of a consumer group: which generation is served, and whether its workers may commit."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from ...common.database import lock
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.text import repair
from ...common.times import SECOND, now_ms
from ..runtime.sources import PIPELINE, Source
from .generations import add_generation
from .tables import generations, groups, metadata

# `doctor` also reads a store that has not been migrated.
_GROUPS = sa.select(sa.text("*")).select_from(groups)

COUNTING = ("metrics", "aggregate")
"""The kinds whose numbers are sums over the log, so that only a replay can take them back."""


class Group(NamedTuple):
    name: str
    kind: str
    """metrics, aggregate, handler, cron, bridge or repartition."""
    generation: int
    previous: int | None
    """What a revert goes back to."""
    building: int | None
    """What an unfinished replay fills."""
    paused: bool
    held_until: int
    """A replay that is about to switch keeps workers from committing. If it dies, the hold lapses."""
    app: str | None = None
    """The app that last had it, as MODULE:APP."""
    dropped: bool | None = None
    """Whether that app has since started without it."""
    trouble: str | None = None
    """What a worker says is wrong. It lapses at `trouble_until`, unless the worker says so again."""
    trouble_until: int | None = None
    topic: str | None = None
    cluster: str | None = None

    @property
    def source(self) -> Source:
        return Source(self.topic, self.cluster)

    @property
    def present_trouble(self) -> str | None:
        return self.trouble if (self.trouble_until or 0) > now_ms() else None


def read_groups(connection: sa.Connection) -> dict[str, Group]:
    rows = connection.execute(_GROUPS).mappings()
    return {row["name"]: Group(**{**row, "paused": bool(row["paused"])}) for row in rows}


def own_groups(connection: sa.Connection, settings: Settings) -> dict[str, Group]:
    """In order of their names, without those of another pipeline in the same store."""
    return {name: group for name, group in sorted(read_groups(connection).items()) if settings.owns(name)}


def lock_group(connection: sa.Connection, name: str, *, shared: bool = False) -> Group:
    """Workers commit under the shared lock, so none commits while another transaction changes the group."""
    lock(connection, f"group {name}", shared=shared)
    return read_groups(connection)[name]


def update_group(connection: sa.Connection, name: str, **changes: Any) -> None:
    lock(connection, f"group {name}")
    connection.execute(groups.update().where(groups.c.name == name).values(changes))


def begin_group(connection: sa.Connection, name: str, kind: str, definition: str, source: Source = PIPELINE) -> Group:
    """Give the group a generation, if this is its first start."""
    lock(connection, f"group {name}")
    if name not in read_groups(connection):
        generation = add_generation(connection, name, definition)
        row = {"name": name, "kind": kind, "generation": generation, "paused": False, "held_until": 0}
        connection.execute(groups.insert().values(row | source._asdict()))
    group = read_groups(connection)[name]
    if group.kind != kind:
        raise ClickstreamError(f"{name} is in the store as kind {group.kind}, not {kind}. Give it another name.")
    if (group.topic, bool(group.cluster)) != (source.topic, bool(source.cluster)):  # Brokers' addresses can change.
        why = " Adding or removing key= changes a handler's topic, and what its state goes by." * (kind == "handler")
        raise ClickstreamError(
            f"{name} has its offsets in {group.source}, so it cannot read {source}.{why}\n"
            f"To begin afresh, run `clickstream groups delete {name}`, or give it another name."
        )
    return group


def report_trouble(connection: sa.Connection, name: str, trouble: str, seconds: int) -> None:
    said = {"trouble": repair(trouble), "trouble_until": now_ms() + seconds * SECOND}
    connection.execute(groups.update().where(groups.c.name == name).values(said))


def erase_group(connection: sa.Connection, name: str) -> None:
    """With every row of its generations."""
    its = sa.select(generations.c.id).where(generations.c.group_name == name)
    for table in metadata.tables.values():
        if "generation" in table.c:
            connection.execute(table.delete().where(table.c.generation.in_(its)))
    connection.execute(generations.delete().where(generations.c.group_name == name))
