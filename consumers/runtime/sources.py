"""The topic that a group of ours reads: the pipeline's, or another, which may be in another cluster."""

from typing import Any, NamedTuple

from ...common.errors import ClickstreamError
from ...common.kafka.topics import BY_KEY, is_keyed_topic
from ...common.settings import Settings


class Source(NamedTuple):
    """As the store records it, and so without secrets."""

    topic: str | None = None
    cluster: str | None = None
    """The brokers, where they are not the pipeline's."""

    @classmethod
    def named(cls, settings: Settings, topic: str) -> "Source":
        """In the pipeline's cluster, unless its entry in `bridges` names another."""
        kafka = _sections(settings, topic).get("kafka")
        return cls(topic, kafka and kafka.bootstrap_servers)

    def __str__(self) -> str:
        topic = self.topic or "the pipeline's topic"
        return f"{topic} at {self.cluster}" if self.cluster else topic

    def is_ours(self, settings: Settings) -> bool:
        """Whether the pipeline writes it: its own topic, or that of a handler with a key."""
        return self.topic is None or (is_keyed_topic(settings, self.topic) and not self.cluster)

    def first_step(self, group: str) -> str | None:
        """The group that fills it, if it is this group's own."""
        return first_step_name(group) if self == Source(keyed_topic(group)) else None

    def settings(self, ours: Settings) -> Settings:
        """For reading it: `topic.name`, `kafka` and `schema_registry` are its own. Never write with these."""
        if self.topic is None:
            return ours
        # Or a topic of that name in the wrong cluster would be taken for this one, made again.
        if bool(self.cluster) != bool((named := Source.named(ours, self.topic)).cluster):
            where = f"at {named.cluster}" if named.cluster else "in the pipeline's cluster"
            raise ClickstreamError(
                f"The store has a group that reads {self}, and these settings put that topic {where}.\n"
                "Give the [[bridges]] entry that its workers have."
            )
        own = {"name": self.topic, "dead_letters": ours.dead_letter_topic, "epoch": 0, "manage": False}
        kept = {"group_prefix": ours.group_prefix or ours.topic.name, "topic": ours.topic.model_copy(update=own)}
        return ours.model_copy(update=kept | _sections(ours, self.topic))


PIPELINE = Source()


def keyed_topic(group: str) -> str:
    """The topic of a handler with a key."""
    return f"{group}.{BY_KEY}"


def first_step_name(handler: str) -> str:
    """The name of the group that fills a handler's topic, with the prefix if the handler's has it."""
    return f"{handler}-{BY_KEY}"


def _sections(settings: Settings, topic: str) -> dict[str, Any]:
    entry = next((dict(bridge) for bridge in settings.bridges if bridge.topic == topic), {})
    return {name: entry[name] for name in ("kafka", "schema_registry") if entry.get(name)}
