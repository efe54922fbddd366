"""Listing, describing, pausing and deleting consumer groups."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ..common.errors import ClickstreamError, Unavailable
from ..common.kafka.groups import group_names, members_of, set_offsets
from ..common.settings import Settings
from ..consumers.app.roster import unfinished_work
from ..consumers.archive.projection import archive_projection
from ..consumers.runtime.groups import Groups, full_name
from ..consumers.store import Store
from ..consumers.store.generations import drop_state
from ..consumers.store.groups import Group, erase_group, lock_group, read_groups, update_group
from ..consumers.store.pending_work import end_leases, is_leased

log = logging.getLogger(__name__)

_LAST_HOUR = 2**31 - 1


def list_groups(settings: Settings) -> list[dict[str, Any]]:
    groups = Groups(settings)
    reports = (_described(groups, name) for name in groups.names)
    return [{k: len(v) if k == "members" else v for k, v in found.items() if k != "partitions"} for found in reports]


def describe_group(settings: Settings, name: str = "metrics") -> dict[str, Any]:
    groups = Groups(settings)
    return _described(groups, groups.find(name))


def _described(groups: Groups, name: str) -> dict[str, Any]:
    stored = groups.standing(name).stored
    return groups.describe(name) | {"trouble": stored.trouble if stored else None}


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
                update_group(connection, name, paused=paused)
    if known and (other := groups.standing(name).other_store):
        log.warning("Some of the workers of %s use another store (%s), and this does not reach them.", name, other)
    return name


def troubles(settings: Settings) -> list[str]:
    """What the workers of our apps now say is wrong."""
    with Store(settings, migrate=False) as store, store.snapshot() as connection:
        groups = read_groups(connection).values() if store.id else ()
    return [trouble for group in groups if settings.owns(group.name) and (trouble := group.present_trouble)]


def delete_group(settings: Settings, name: str, confirm: Callable[[str], bool]) -> str:
    """Retire an app's consumer, in the store and in Kafka. `confirm` is told what would be lost."""
    groups = Groups(settings)
    name, cluster = groups.find(name), groups.cluster
    groups.require_store(name)
    with Store(settings) as store:
        with store.snapshot() as connection:
            group = read_groups(connection).get(name)
            if not group or group.kind == "metrics":
                raise ClickstreamError(f"{name} is not an aggregate, a handler or a cron job, so it is not deleted.")
            if is_leased(connection, name) or members_of(cluster, name)[1]:
                raise _still_running(name)
            loss = _loss(connection, group)
        if not confirm(loss):
            raise ClickstreamError("Nothing was changed. To confirm, add --yes.")
        if name in group_names(cluster):  # First, as Kafka refuses if a worker has joined meanwhile.
            deleting = cluster.admin.delete_consumer_groups([name], request_timeout=cluster.timeout)[name]
            cluster.result(deleting, f"Delete on group {name!r}")
        drop_state(store, group.generation, _LAST_HOUR, threading.Event())  # The bulk of it, in short steps.
        with store.transaction(long=True) as connection:
            lock_group(connection, name)
            if is_leased(connection, name):
                raise _still_running(name)
            erase_group(connection, name)
            end_leases(connection, name)
    return name


def _loss(connection: sa.Connection, group: Group) -> str:
    if group.kind == "aggregate":
        return f"{group.name} loses its numbers and its offsets."
    left = unfinished_work(connection, group)
    return (
        f"{group.name} loses its offsets, its state, and {left:,} timer(s) and waiting event(s). "
        "Its dead letters can no longer be redriven."
    )


def _still_running(name: str) -> ClickstreamError:
    return ClickstreamError(
        f"{name} still has a worker, so it is not deleted.\nTake it out of its app, and restart the app's workers."
    )


def mirror_offsets(settings: Settings, name: str) -> None:
    """Tell Kafka where one of our groups now is. While it has workers Kafka refuses, and they do it."""
    groups = Groups(settings)
    with suppress(ClickstreamError):
        standing = groups.standing(name)
        if standing.stored and standing.offsets:
            set_offsets(groups.cluster, name, standing.offsets, standing.stored.store_id)
