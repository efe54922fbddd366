"""Listing, describing, pausing and deleting consumer groups."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ..common.errors import ClickstreamError, Unavailable
from ..common.kafka.cluster import Cluster
from ..common.kafka.groups import group_names, members_of, set_offsets
from ..common.settings import Settings
from ..consumers.app.roster import unfinished_work
from ..consumers.archive.projection import archive_projection
from ..consumers.runtime.groups import Groups, full_name
from ..consumers.store import Store
from ..consumers.store.generations import drop_state
from ..consumers.store.groups import Group, erase_group, lock_group, own_groups, read_groups, update_group
from ..consumers.store.pending_work import end_leases, is_leased

log = logging.getLogger(__name__)

_LAST_HOUR = 2**31 - 1


def list_groups(settings: Settings) -> list[dict[str, Any]]:
    groups = Groups(settings)
    reports = map(groups.listed, groups.names)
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
            name = full_name(settings, name, [*ours, *known])
            if name not in ours:
                groups.require_store(name)
                raise ClickstreamError(
                    f"{name} is not one of this store's groups. Stop or start its consumers instead."
                )
            with store.transaction() as connection:
                for step in groups.steps_of(name):
                    update_group(connection, step, paused=paused)
    with suppress(ClickstreamError):  # Its own cluster may be down.
        if known and (other := groups.standing(name).other_store):
            log.warning("Some of the workers of %s use another store (%s), and this does not reach them.", name, other)
    return name


def troubles(settings: Settings) -> list[str]:
    """What the workers of our apps now say is wrong."""
    with Store(settings, migrate=False) as store, store.snapshot() as connection:
        groups = own_groups(connection, settings).values() if store.id else ()
    return [trouble for group in groups if (trouble := group.present_trouble)]


def delete_group(settings: Settings, name: str, confirm: Callable[[str], bool]) -> str:
    """Retire an app's consumer or a bridge, in the store and in Kafka. `confirm` is told what would be lost."""
    groups = Groups(settings)
    name = groups.find(name)
    steps, cluster = groups.steps_of(name), _cluster_to_clear(groups, name)
    with Store(settings) as store:
        with store.snapshot() as connection:
            stored = read_groups(connection)
            if not (group := stored.get(name)) or group.kind == "metrics":
                raise ClickstreamError(
                    f"{name} is not an aggregate, a handler, a cron job or a bridge, so it is not deleted."
                )
            if whole := next((other for other in stored if other != name and name in groups.steps_of(other)), None):
                raise ClickstreamError(f"{name} is the first step of {whole}, and is deleted with that.")
            if is_leased(connection, name) or (cluster and any(members_of(cluster, step)[1] for step in steps)):
                raise _still_running(name)
            loss = _loss(connection, group)
        if not confirm(loss):
            raise ClickstreamError("Nothing was changed. To confirm, add --yes.")
        for step in steps:
            if cluster and step in group_names(cluster):  # First, as Kafka refuses if a worker has joined meanwhile.
                deleting = cluster.admin.delete_consumer_groups([step], request_timeout=cluster.timeout)[step]
                cluster.result(deleting, f"Delete on group {step!r}")
            drop_state(store, stored[step].generation, _LAST_HOUR, threading.Event())  # The bulk, in short steps.
        with store.transaction(long=True) as connection:
            lock_group(connection, name)
            if is_leased(connection, name):
                raise _still_running(name)
            for step in steps:
                erase_group(connection, step)
            end_leases(connection, name)
    if group.topic and group.source.first_step(name):
        _delete_own_topic(groups.cluster, group.topic)
    return name


def _cluster_to_clear(groups: Groups, name: str) -> Cluster | None:
    """None for another cluster that is gone, or is no longer in the settings: that is when a group is retired."""
    try:
        groups.standing(name)
    except ClickstreamError as error:
        if not groups.source_of(name).cluster:
            raise
        log.warning("%s So %s is only deleted in the store.", str(error).splitlines()[0], name)
        return None
    groups.require_store(name)
    return groups.cluster_of(name)


def _delete_own_topic(cluster: Cluster, topic: str) -> None:
    """One that stays does no harm, since a new handler of that name starts at its end."""
    try:
        if not cluster.settings.topic.manage:
            raise ClickstreamError("topic.manage is false.")
        if topic in cluster.metadata().topics:
            deleting = cluster.admin.delete_topics([topic], request_timeout=cluster.timeout)[topic]
            cluster.result(deleting, f"Delete on topic {topic!r}")
    except ClickstreamError as error:
        log.warning("The topic %s is no longer needed, and is left: %s", topic, error)


def _loss(connection: sa.Connection, group: Group) -> str:
    if group.kind == "aggregate":
        return f"{group.name} loses its numbers and its offsets."
    if group.kind not in ("handler", "cron"):
        return f"{group.name} loses its offsets in {group.source}. What it has sent stays."
    left = unfinished_work(connection, group)
    return (
        f"{group.name} loses its offsets, its state, and {left:,} timer(s) and waiting event(s). "
        "Its dead letters can no longer be redriven."
    ) + (f" The events that wait in {group.topic} are lost too." if group.topic else "")


def _still_running(name: str) -> ClickstreamError:
    return ClickstreamError(
        f"{name} still has a worker, so it is not deleted.\n"
        "Take it out of its app or the settings, and restart the workers."
    )


def mirror_offsets(settings: Settings, name: str) -> None:
    """Tell Kafka where one of our groups now is. While it has workers Kafka refuses, and they do it."""
    groups = Groups(settings)
    with suppress(ClickstreamError):
        standing = groups.standing(name)
        if standing.stored and standing.offsets:
            set_offsets(groups.cluster_of(name), name, standing.offsets, standing.stored.store_id)
