"""The bridge that is asked for: its entry in the settings, with whatever else was given."""

from typing import Any

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster, UnknownTopic
from ...common.settings import Settings
from ...common.settings.bridges import BridgeSettings
from ...common.settings.sources import merged
from ...producers.importer.mapping import field_names


def with_bridge(settings: Settings, topic: str, options: dict[str, Any]) -> tuple[Settings, BridgeSettings]:
    """Settings that have an entry for the topic, and that entry. A `map` adds to the one that it had."""
    entries = {bridge.topic: bridge.model_dump(exclude_unset=True) for bridge in settings.bridges}
    entry = entries.pop(topic, {"topic": topic})
    maps = [field_names(given.get("map") or {}) for given in (entry, options)]
    settings = settings.replace(bridges=[*entries.values(), merged(entry, options) | {"map": maps[0] | maps[1]}])
    return settings, settings.bridges[-1]


def refuse_own_topics(settings: Settings, source: Settings) -> None:
    """Told by the topic's id, as one cluster can have several addresses and two can have one topic's name."""
    name = source.topic.name
    if name not in (settings.topic.name, settings.dead_letter_topic):
        return
    if source.kafka is not settings.kafka:
        try:
            ours = Cluster(settings).topic(name)
        except UnknownTopic:
            return
        if ours.id != Cluster(source).topic(name).id:
            return
    raise ClickstreamError(
        f"{name} is the pipeline's own topic, so a bridge would read what it had sent, without end.\n"
        "Have the producers of other shapes write to another topic, and bridge that."
        if name == settings.topic.name
        else f"{name} is the pipeline's dead-letter topic, which a bridge writes to.\n"
        "To give its records another chance, use `clickstream dlq redrive`."
    )
