"""Checks of our consumer groups."""

import math
from contextlib import suppress

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.topics import topic_config
from ...common.times import MILLISECOND, SECOND
from ...consumers.app.roster import describe_dropped
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.positions import check_topic
from ...consumers.store import Store
from ...consumers.store.groups import own_groups
from ..groups import troubles
from .setup import Findings, Setup


def apps(setup: Setup) -> Findings:
    for trouble in troubles(setup.settings):
        detail, _, remedy = trouble.partition("\n")
        yield "failed", detail, remedy or "Its worker's log has more."
    with Store(setup.settings, migrate=False) as store, store.snapshot() as connection:
        for group in own_groups(connection, setup.settings).values():
            if group.dropped:
                yield "warning", *describe_dropped(connection, group)


def lag(setup: Setup) -> Findings:
    found = Groups(setup.settings)
    names = filter(setup.settings.owns, (*found.names, setup.settings.group("archive")))
    names = list(dict.fromkeys([setup.metrics_group, *names]))
    first_steps = {step for name in names for step in found.steps_of(name)[:-1]}  # Their handlers' lag has theirs.
    for name in (name for name in names if name not in first_steps):
        try:
            if name == setup.metrics_group or ((stored := found.standing(name).stored) and not stored.dropped):
                yield from _lag_of(found, name)
        except ClickstreamError as error:
            if not found.source_of(name).topic:  # It would be the same for the others.
                raise
            detail, _, remedy = str(error).partition("\n")
            yield "failed", f"{name}: {detail}", remedy or f"If it is retired, run `clickstream groups delete {name}`."


def _retention(cluster: Cluster) -> float:
    """In milliseconds. A cluster may hide it, or refuse to tell."""
    kept = cluster.settings.topic.retention // MILLISECOND
    with suppress(ClickstreamError):
        kept = int(topic_config(cluster, cluster.settings.topic.name).get("retention.ms", kept))
    return kept if kept > 0 else math.inf


def _lag_of(found: Groups, name: str) -> Findings:
    found.require_store(name)
    if stored := found.standing(name).stored:
        if stored.kind == "cron":
            return
        for step in found.steps_of(name):
            cluster, its = found.cluster_of(step), found.standing(step).stored
            read = cluster.settings.topic
            check_topic(its.positions.values() if its else (), cluster.topic(read.name), read.epoch)
    group = found.describe(name)
    share = group["lag_seconds"] * SECOND / _retention(found.cluster_of(name))
    detail = f"{name} is {group['lag']:,} record(s) and {group['lag_seconds']:,.0f} s behind"
    is_troubled = stored and stored.trouble
    is_unattended = stored and stored.kind not in ("metrics", "archive") and not (group["members"] or is_troubled)
    retire = f" If no app has it any more, run `clickstream groups delete {name}`." if is_unattended else ""
    more = f"Run more workers, or lengthen topic.retention.{retire}"
    if lost := sum(partition["lost"] for partition in group["partitions"]):
        remedy = f"To go on without them, run its worker with --skip-lost.{retire}"
        yield "failed", f"Retention has removed {lost:,} record(s) that {name} had not read.", remedy
    elif share > 0.25:
        yield "failed" if share > 0.5 else "warning", f"{detail}: {share:.0%} of retention.", more
    elif group["paused"]:
        yield "warning", f"{detail}, and is paused.", f"Run `clickstream groups resume {name}`."
    elif is_troubled:
        yield "warning", f"{detail}, and stands still.", "The check `apps` says why."
    elif not group["members"]:
        command = "bridge" if stored and stored.kind == "bridge" else "work"
        yield "warning", f"{detail}, and has no worker.", f"Start one, with `clickstream {command}` or `up`.{retire}"
    else:
        yield "ok", f"{detail}."
    if group["replaying"]:
        yield "warning", "A replay is unfinished.", "Run it again to end it, or `clickstream replay --revert`."
