"""Creating, changing and deleting topics."""

import logging
from collections.abc import Callable, Sequence

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.kafka.groups import committed_offsets, group_names
from ...common.kafka.topics import TopicSpec, add_partitions, await_leaders, create, set_property, wait_until
from ...common.settings import Settings
from .plan import Change, plan_topics, wanted_topics

log = logging.getLogger(__name__)

Confirm = Callable[[Sequence[Change]], bool]
"""Is shown the changes that would break something."""

_PATIENCE_SECONDS = 30


def create_topics(settings: Settings) -> None:
    """Create the topics that are missing, and change none."""
    changes = plan_topics(settings)
    _make(settings, [change for change in changes if change.action == "create"])
    if differing := sorted({change.topic for change in changes if change.action != "create"}):
        log.warning("%s: not as the settings have it. See `clickstream topics plan`.", ", ".join(differing))


def apply_topics(settings: Settings, confirm: Confirm = lambda changes: False) -> list[Change]:
    """Make the cluster match the settings, or change nothing. Returns once every partition takes writes.

    Changes that would break something, such as a shorter retention, are given to `confirm` and need it to return True.
    """
    changes = plan_topics(settings)
    if not any(change.refused for change in changes):
        _require(confirm, [change for change in changes if change.breaks])
    _make(settings, changes)
    return changes


def delete_topic(settings: Settings, name: str, confirm: Confirm) -> Change:
    cluster = Cluster(settings, timeout=_PATIENCE_SECONDS)
    topic = cluster.topic(name)
    if name.startswith("__") or not settings.topic.manage:
        reason = "it is Kafka's own" if name.startswith("__") else "topic.manage is false"
        raise ClickstreamError(f"{name} cannot be deleted: {reason}.")
    breaks = f"Its {sum(map(len, cluster.held(name, topic.partitions).values())):,} record(s) are lost for good."
    groups = group_names(cluster)
    if readers := [each for each in groups if any(at.topic == name for at in committed_offsets(cluster, each))]:
        breaks += f" These groups lose their place: {', '.join(readers)}."
    if name == settings.topic.name:
        breaks += " Producers fail, and workers stop until `clickstream recover` has made it again."
    elif name == settings.dead_letter_topic:
        breaks += " Workers cannot start until it is made again."
    change = Change(name, "delete", "", f"{len(topic.partitions)} partition(s)", None, breaks)
    _require(confirm, [change])
    cluster.result(cluster.admin.delete_topics([name], request_timeout=_PATIENCE_SECONDS)[name], "Delete on the topic")
    wait_until(lambda: name not in cluster.metadata().topics)
    return change


def _require(confirm: Confirm, changes: Sequence[Change]) -> None:
    if changes and not confirm(changes):
        raise ClickstreamError("Nothing was changed. To confirm, add --yes.")


def _make(settings: Settings, changes: Sequence[Change]) -> None:
    if refusals := [f"{f'{c.topic} {c.setting}'.strip()}: {c.refused}" for c in changes if c.refused]:
        raise ClickstreamError("\n".join(["Nothing was changed.", *refusals]))
    cluster = Cluster(settings, timeout=_PATIENCE_SECONDS)
    wanted = wanted_topics(settings, cluster.metadata())
    for rehearsal in (True, False):  # So that a value that Kafka refuses stops every change.
        for change in changes:
            _send(cluster, change, wanted[change.topic], rehearsal)
    if changes and not wait_until(lambda: not _unshown(settings, changes)):
        for left in _unshown(settings, changes):
            log.warning("Kafka took %s=%s for %s, and shows %s.", left.setting, left.wanted, left.topic, left.current)
    for name in wanted:
        await_leaders(cluster, name)
    if any(change.action == "create" for change in changes) and (
        wanted[settings.topic.name].replication_factor < settings.topic.replication_factor
    ):
        log.warning("The local cluster has one broker, so each topic gets one replica.")


def _send(cluster: Cluster, change: Change, spec: TopicSpec, rehearsal: bool) -> None:
    if change.action == "create":
        create(cluster, spec, rehearsal)
    elif change.setting == "partitions":
        add_partitions(cluster, spec, rehearsal)
    else:
        set_property(cluster, spec.name, change.setting, change.wanted or "", rehearsal)


def _unshown(settings: Settings, changes: Sequence[Change]) -> list[Change]:
    made = {(change.topic, change.setting) for change in changes}
    return [left for left in plan_topics(settings, warn=False) if (left.topic, left.setting) in made]
