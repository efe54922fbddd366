"""Running a worker as a member of a bridge's group."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ...common.backoff import when_available
from ...common.errors import ClickstreamError, Unavailable
from ...common.health import Health
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...common.settings.bridges import BridgeSettings, bridge_name
from ...common.web import serving
from ..runtime.loops import Loops
from ..runtime.members import end_offsets, has_drained, run_member
from ..runtime.sources import Source
from ..store import Store
from ..store.groups import read_groups, report_trouble
from .choosing import refuse_own_topics, with_bridge
from .projection import BridgeProjection, mapping_of, stored_mapping
from .survey import Survey
from .translation import Translator

_TROUBLE_SECONDS = 60


def work_bridge(
    settings: Settings,
    stop: threading.Event,
    topic: str | None = None,
    *,
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
    **options: Any,
) -> None:
    """Feed the pipeline from `topic` until `stop` is set or, with `drain`, until it has caught up.

    `options` are those of an entry in `bridges`, such as `map`, and go before the topic's own entry.
    Without a topic, it runs every bridge in the settings, and one that fails stops no other.
    """
    flags = {"drain": drain, "allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    members = {
        bridge_name(each): partial(_member, *with_bridge(settings, each, options), stop, **flags)
        for each in topics_of(settings, topic)
    }
    with serving(health := Health(), settings.worker.host, settings.worker.port):
        if topic:
            return members[bridge_name(topic)](health)
        loops = Loops(health, partial(_report, settings), retries=not drain)
        loops.run(members, _without_outbox, stop)
        loops.raise_failures()


def topics_of(settings: Settings, topic: str | None) -> list[str]:
    if not (topic or settings.bridges):
        raise ClickstreamError("Name a topic to bridge, or list some under [[bridges]] in the settings.")
    return [topic] if topic else [bridge.topic for bridge in settings.bridges]


def _member(
    settings: Settings, bridge: BridgeSettings, stop: threading.Event, health: Health, drain: bool, **options: bool
) -> None:
    goal = end_offsets(settings, Source.named(settings, bridge.topic)) if drain else {}
    if store := when_available(partial(Store, settings), stop, health):
        with store:
            opening = partial(_checked, settings, bridge, store, options["allow_dead_letters"])
            if projection := when_available(opening, stop, health):

                def drained(offsets: Mapping[int, int]) -> bool:
                    return has_drained(store, projection, offsets, goal)

                run_member(settings, projection, stop, health, drained if drain else None, **options)


def _checked(settings: Settings, bridge: BridgeSettings, store: Store, allow_dead_letters: bool) -> BridgeProjection:
    """A bridge that is refused leaves no group behind."""
    source = Source.named(settings, bridge.topic).settings(settings)
    refuse_own_topics(settings, source)
    Cluster(settings).topic(settings.topic.name)
    with store.snapshot() as connection:
        group = read_groups(connection).get(settings.group(bridge_name(bridge.topic)))
        is_new = (
            not group or group.kind != "bridge" or stored_mapping(connection, group.generation) != mapping_of(bridge)
        )
    translator = Translator(settings, bridge, source)
    survey = Survey(bridge, translator, allow_dead_letters=allow_dead_letters)
    survey.look(source, widely=is_new and bridge.check)
    return BridgeProjection(settings, store, bridge, translator, None if survey.check(is_new=is_new) else survey)


def _without_outbox(ended: threading.Event, health: Health) -> None:
    """A bridge sends for itself, so in the relay's place there is nothing to do."""
    health.problem = None
    while not ended.wait(1):
        health.turn()


def _report(settings: Settings, name: str, trouble: str) -> None:
    with suppress(Unavailable), Store(settings) as store, store.transaction() as connection:
        report_trouble(connection, settings.group(name), trouble, _TROUBLE_SECONDS)
