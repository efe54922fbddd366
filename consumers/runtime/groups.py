"""Where any consumer group stands. Ours keep their offsets in the store or the archive, and others in Kafka."""

import logging
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ...common.errors import ClickstreamError, Unavailable, suggest
from ...common.kafka.cluster import Cluster, Topic
from ...common.kafka.groups import Place, committed_offsets, group_names, lags, members_of
from ...common.settings import Settings
from ..store import ID_PREFIX, Store
from ..store.groups import read_groups
from ..store.offsets import read_positions
from ..store.pending_work import count_work
from .positions import Position, check_topic, offsets_in
from .sources import PIPELINE, Source

log = logging.getLogger(__name__)


class OurGroup(NamedTuple):
    store_id: str
    """Of the store or the archive that has its offsets."""
    kind: str
    """archive, or a kind that the store has."""
    positions: dict[int, Position]
    paused: bool
    replaying: bool = False
    generation: int | None = None
    """The archive has none."""
    dropped: bool = False
    """Whether its app has started without it."""
    trouble: str | None = None
    source: Source = PIPELINE


class Standing(NamedTuple):
    """Where a group is."""

    offsets: dict[Place, int]
    stored: OurGroup | None
    """Unless it is someone else's, or keeps its offsets in another store."""
    other_store: str | None


class Groups:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self._clusters = {PIPELINE: self.cluster}

    @cached_property
    def names(self) -> list[str]:
        self.cluster.metadata()
        return sorted({*group_names(self.cluster), *self._stored})

    def find(self, name: str) -> str:
        """The group's full name. Ours may be given without their prefix."""
        return full_name(self.settings, name, self.names)

    def source_of(self, name: str) -> Source:
        stored = self._stored.get(name)
        return stored.source if stored and self.settings.owns(name) else PIPELINE

    def steps_of(self, name: str) -> list[str]:
        """The group itself, after its first step if it is a handler with a key. Commands take the two as one."""
        first = self.source_of(name).first_step(name)
        return [first, name] if first and first in self._stored else [name]

    def cluster_of(self, name: str) -> Cluster:
        """The one that has the group and its topic. For one of ours, its `settings.topic` is that topic."""
        if (source := self.source_of(name)) not in self._clusters:
            self._clusters[source] = Cluster(source.settings(self.settings))
        return self._clusters[source]

    def standing(self, name: str) -> Standing:
        cluster = self.cluster_of(name)
        committed, stored = committed_offsets(cluster, name), self._stored_of(name)
        marks = {found.metadata for found in committed if (found.metadata or "").startswith(ID_PREFIX)}
        offsets = {(found.topic, found.partition): found.offset for found in committed}
        # Where both are marked, this store's workers are among the group's.
        if (others := marks - {stored and stored.store_id}) and others == marks:
            return Standing(offsets, None, min(others))
        if stored and self.settings.owns(name):
            topic = cluster.settings.topic
            offsets = {(topic.name, p): at for p, at in offsets_in(stored.positions, topic.epoch).items()}
        return Standing(offsets, stored, None)

    def epoch(self, topic: Topic, stored: Collection[Position], source: Source = PIPELINE) -> int:
        """That of a group with these positions. One with none agrees with the others, or comes after their topic."""
        least = source.settings(self.settings).topic.epoch
        if stored:
            return check_topic(stored, topic, least)
        groups = [self._archived, *(group for name, group in self._stored.items() if self.settings.owns(name))]
        known = [at for group in groups if group and group.source == source for at in group.positions.values()]
        return max([at.epoch for at in known if at.topic_id == topic.id] or [least, *(at.epoch + 1 for at in known)])

    def require_store(self, name: str) -> None:
        """Refuse to change a store that the group's workers do not use."""
        if other := self.standing(name).other_store:
            raise ClickstreamError(
                f"{name} keeps its offsets in another store ({other}), so nothing was changed.\n"
                f"Set {_store_setting(self.settings, name)}, or data_dir, as its workers have it."
            )

    def describe(self, name: str) -> dict[str, Any]:
        cluster = self.cluster_of(name)
        (state, members), standing = members_of(cluster, name), self.standing(name)
        *first_steps, _ = self.steps_of(name)
        owners = {(p["topic"], p["partition"]): member["id"] for member in members for p in member["assignment"]}
        places = {*owners, *standing.offsets}
        if name == self.settings.group("metrics"):
            topic = self.cluster.topic(self.settings.topic.name)
            places.update((topic.name, partition) for partition in topic.partitions)
        rows = [row for first in first_steps for row in self.describe(first)["partitions"]]
        for topic in sorted({topic for topic, _ in places} & cluster.metadata().topics.keys()):
            partitions = [p for p in cluster.topic(topic).partitions if (topic, p) in places]
            found = lags(cluster, topic, partitions, standing.offsets)
            rows += [row | {"member": owners.get((topic, row["partition"]))} for row in found]
        return {
            "group": name,
            "state": state,
            "offsets_in": "this store" if standing.stored else "another store" if standing.other_store else "Kafka",
            "paused": bool(standing.stored and standing.stored.paused),
            "replaying": bool(standing.stored and standing.stored.replaying),
            "lag": sum(row["lag"] for row in rows),
            "lag_seconds": max((row["lag_seconds"] for row in rows), default=0.0),
            "work": self._work(name, standing.stored),
            "members": members,
            "partitions": rows,
            "trouble": standing.stored and standing.stored.trouble,
        }

    def listed(self, name: str) -> dict[str, Any]:
        """As `describe`, but another cluster that cannot be asked does not hide the other groups."""
        try:
            return self.describe(name)
        except ClickstreamError as error:
            if not self.source_of(name).cluster:
                raise
            known = {"group": name, "state": "unknown", "offsets_in": "this store", "paused": self._stored[name].paused}
            unknown = {"replaying": False, "lag": None, "lag_seconds": None, "work": None}
            return known | unknown | {"members": [], "partitions": [], "trouble": f"{name}: {error}"}

    def _work(self, name: str, stored: OurGroup | None) -> dict[str, int] | None:
        if not (stored and stored.generation) or stored.kind not in ("handler", "cron"):
            return None
        with Store(self.settings) as store, store.snapshot() as connection:
            return count_work(connection, name, stored.generation)

    def _stored_of(self, name: str) -> OurGroup | None:
        return self._archived if name == self.settings.group("archive") else self._stored.get(name)

    @cached_property
    def _archived(self) -> OurGroup | None:
        from ..archive.contents import open_with_contents, store_id_of  # Most commands do without deltalake.
        from ..archive.table import Archive

        try:
            table, contents = open_with_contents(Archive(self.settings))
        except ClickstreamError as error:
            log.warning("%s Only Kafka's offsets are known.", str(error).splitlines()[0])
            return None
        return table and OurGroup(store_id_of(table), "archive", contents.positions, contents.paused)

    @cached_property
    def _stored(self) -> dict[str, OurGroup]:
        try:
            with Store(self.settings, migrate=False) as store, store.snapshot() as connection:
                return {
                    name: OurGroup(
                        store.id,
                        g.kind,
                        read_positions(connection, g.generation),
                        g.paused,
                        bool(g.building),
                        g.generation,
                        bool(g.dropped),
                        g.present_trouble,
                        g.source,
                    )
                    for name, g in (read_groups(connection) if store.id else {}).items()
                }
        except (ClickstreamError, OSError) as error:
            log.warning("%s Only Kafka's offsets are known.", str(error).splitlines()[0])
            return {}


def check_same_store(settings: Settings, name: str) -> None:
    """A worker that joined with another store would take its partitions' events out of the group's numbers."""
    with suppress(Unavailable):
        groups = Groups(settings)
        if other := groups.standing(name).other_store:
            if members_of(groups.cluster_of(name), name)[1]:
                raise ClickstreamError(
                    f"The running workers of {name} use another store ({other}).\n"
                    f"Set {_store_setting(settings, name)} as they have it, or count apart with another group_prefix."
                )
            log.warning("%s last used another store (%s). This one goes on from its own offsets.", name, other)


def _store_setting(settings: Settings, name: str) -> str:
    return "archive.url" if name == settings.group("archive") else "store.url"


def full_name(settings: Settings, name: str, known: list[str]) -> str:
    for candidate in (name, settings.group(name)):
        if candidate in known:
            return candidate
    nearest = suggest(name, [*known, *(other.removeprefix(settings.group("")) for other in known)])
    raise ClickstreamError(f"There is no group {name!r}.{nearest or ' No consumer has run yet.'}")
