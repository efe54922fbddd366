"""Consumer groups: ours, whose offsets are in the store, and anyone else's, whose offsets are in Kafka."""

import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..common.cluster import Cluster
from ..common.errors import ClickstreamError, Unavailable, suggest
from ..common.reading import first_records
from ..common.settings import Settings
from ..consumers.projection import Position
from ..consumers.store import Store
from ..consumers.store.groups import Group, read_groups, update_group
from ..consumers.store.offsets import read_positions
from ..consumers.store.store import ID_PREFIX
from ..consumers.store.work import count_work
from .kafka_groups import Place, committed_offsets, group_names, lags, members_of, set_offsets

if TYPE_CHECKING:
    from ..consumers.archive.projection import ArchiveProjection

log = logging.getLogger(__name__)


class Stored(NamedTuple):
    store_id: str
    group: Group
    positions: dict[int, Position]


class Standing(NamedTuple):
    """Where a group is."""

    offsets: dict[Place, int]
    stored: Stored | None
    """Unless it is someone else's, or keeps its offsets in another store."""
    other_store: str | None


class Groups:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)

    @cached_property
    def names(self) -> list[str]:
        self.cluster.metadata()
        return sorted({*group_names(self.cluster), *self._stored})

    def find(self, name: str) -> str:
        """The group's full name. Ours may be given without their prefix."""
        return _full_name(self.settings, name, self.names)

    def standing(self, name: str) -> Standing:
        committed, stored = committed_offsets(self.cluster, name), self._stored_of(name)
        marks = {found.metadata for found in committed if (found.metadata or "").startswith(ID_PREFIX)}
        offsets = {(found.topic, found.partition): found.offset for found in committed}
        # Where both are marked, this store's workers are among the group's.
        if (others := marks - {stored and stored.store_id}) and others == marks:
            return Standing(offsets, None, min(others))
        if stored and self.settings.owns(name):
            topic, epoch = self.settings.topic.name, self.settings.topic.epoch
            offsets = {(topic, p): at.offset for p, at in stored.positions.items() if at.epoch == epoch}
        return Standing(offsets, stored, None)

    def require_store(self, name: str) -> None:
        """Refuse to change a store that the group's workers do not use."""
        if other := self.standing(name).other_store:
            raise ClickstreamError(
                f"{name} keeps its offsets in another store ({other}), so nothing was changed.\n"
                f"Set {_store_setting(self.settings, name)}, or data_dir, as its workers have it."
            )

    def describe(self, name: str) -> dict[str, Any]:
        (state, members), standing = members_of(self.cluster, name), self.standing(name)
        owners = {(p["topic"], p["partition"]): member["id"] for member in members for p in member["assignment"]}
        places = {*owners, *standing.offsets}
        if name == self.settings.group("metrics"):
            topic = self.cluster.topic(self.settings.topic.name)
            places.update((topic.name, partition) for partition in topic.partitions)
        rows = []
        for topic in sorted({topic for topic, _ in places} & self.cluster.metadata().topics.keys()):
            partitions = [p for p in self.cluster.topic(topic).partitions if (topic, p) in places]
            rows += lags(self.cluster, topic, partitions, standing.offsets)
        return {
            "group": name,
            "state": state,
            "offsets_in": "this store" if standing.stored else "another store" if standing.other_store else "Kafka",
            "paused": bool(standing.stored and standing.stored.group.paused),
            "replaying": bool(standing.stored and standing.stored.group.building),
            "lag": sum(row["lag"] for row in rows),
            "lag_seconds": max((row["lag_seconds"] for row in rows), default=0.0),
            "work": self._work(standing.stored),
            "members": members,
            "partitions": [row | {"member": owners.get((row["topic"], row["partition"]))} for row in rows],
        }

    def _work(self, stored: Stored | None) -> dict[str, int] | None:
        if not stored or stored.group.kind not in ("handler", "cron"):
            return None
        with Store(self.settings) as store, store.snapshot() as connection:
            return count_work(connection, stored.group.name, stored.group.generation)

    def _stored_of(self, name: str) -> Stored | None:
        return self._archived if name == self.settings.group("archive") else self._stored.get(name)

    @cached_property
    def _archived(self) -> Stored | None:
        # Imported here, as most commands have no need of deltalake.
        from ..consumers.archive.contents import contents_of
        from ..consumers.archive.projection import store_id_of
        from ..consumers.archive.table import Archive

        archive = Archive(self.settings)
        try:
            with archive.guard():
                contents = contents_of(table := archive.open())
        except ClickstreamError as error:
            log.warning("%s Only Kafka's offsets are known.", str(error).splitlines()[0])
            return None
        group = Group(self.settings.group("archive"), "archive", 0, None, None, contents.paused, 0)
        return table and Stored(store_id_of(table), group, contents.positions)

    @cached_property
    def _stored(self) -> dict[str, Stored]:
        try:
            with Store(self.settings, migrate=False) as store, store.snapshot() as connection:
                groups = read_groups(connection).values() if store.id else ()
                return {g.name: Stored(store.id, g, read_positions(connection, g.generation)) for g in groups}
        except ClickstreamError as error:
            log.warning("%s Only Kafka's offsets are known.", str(error).splitlines()[0])
            return {}


def list_groups(settings: Settings) -> list[dict[str, Any]]:
    groups = Groups(settings)
    reports = map(groups.describe, groups.names)
    return [{k: len(v) if k == "members" else v for k, v in found.items() if k != "partitions"} for found in reports]


def describe_group(settings: Settings, name: str = "metrics") -> dict[str, Any]:
    groups = Groups(settings)
    return groups.describe(groups.find(name))


def set_paused(settings: Settings, name: str, paused: bool) -> str:
    """Once this returns, no worker of a paused group commits. It works while Kafka is down."""
    groups, known = Groups(settings), []
    with suppress(Unavailable):
        known = groups.names
    if name in ("archive", settings.group("archive")):
        name = settings.group("archive")
        archive_projection(settings).set_paused(paused)
    else:
        with Store(settings) as store:
            with store.snapshot() as connection:
                ours = read_groups(connection)
            name = _full_name(settings, name, [*ours, *known])
            if name not in ours:
                groups.require_store(name)
                raise ClickstreamError(
                    f"{name} is not one of this store's groups. Stop or start its consumers instead."
                )
            with store.transaction() as connection:
                update_group(connection, name, paused=paused)
    if known and (other := groups.standing(name).other_store):
        log.warning("Some of the workers of %s use another store (%s), and this does not reach them.", name, other)
    return name


def archive_projection(settings: Settings) -> "ArchiveProjection":
    from ..consumers.archive.projection import ArchiveProjection

    def sent_at(offsets: Mapping[int, int]) -> dict[int, int]:
        spans = {partition: range(offset, sys.maxsize) for partition, offset in offsets.items()}
        return {p: first.timestamp()[1] for p, first in first_records(settings, settings.topic.name, spans).items()}

    return ArchiveProjection(settings, sent_at)


def check_same_store(settings: Settings, name: str) -> None:
    """A worker that joined with another store would take its partitions' events out of the group's numbers."""
    with suppress(Unavailable):
        groups = Groups(settings)
        if other := groups.standing(name).other_store:
            if members_of(groups.cluster, name)[1]:
                raise ClickstreamError(
                    f"The running workers of {name} use another store ({other}).\n"
                    f"Set {_store_setting(settings, name)} as they have it, or count apart with another group_prefix."
                )
            log.warning("%s last used another store (%s). This one goes on from its own offsets.", name, other)


def mirror_offsets(settings: Settings, name: str) -> None:
    """Tell Kafka where one of our groups now is. While it has workers Kafka refuses, and they do it."""
    groups = Groups(settings)
    with suppress(ClickstreamError):
        standing = groups.standing(name)
        if standing.stored and standing.offsets:
            set_offsets(groups.cluster, name, standing.offsets, standing.stored.store_id)


def _store_setting(settings: Settings, name: str) -> str:
    return "archive.url" if name == settings.group("archive") else "store.url"


def _full_name(settings: Settings, name: str, known: list[str]) -> str:
    for candidate in (name, settings.group(name)):
        if candidate in known:
            return candidate
    nearest = suggest(name, [*known, *(other.removeprefix(settings.group("")) for other in known)])
    raise ClickstreamError(f"There is no group {name!r}.{nearest or ' No consumer has run yet.'}")
