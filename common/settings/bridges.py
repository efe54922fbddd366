"""Other topics that feed the pipeline."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from .kafka import KafkaSettings, SchemaRegistrySettings
from .values import KafkaName, Section


class BridgeMapping(Section):
    """How a bridge makes events of records. It holds no secret."""

    layout: str | None = None
    """The program that writes the records, such as segment, or none. By default it is told from each record."""
    map: dict[str, str] = Field(default={})
    """Event fields, with the path to each, as in { userId = "uid", url = "ctx.page" }."""
    event_type: str | None = None
    """The type of records that name none. By default, page_view."""
    site: str | None = None
    """The site to count the events under."""
    host: str | None = None
    """The website's host, for URLs that have none."""
    dates: Literal["day-first", "month-first"] | None = None
    """How to read 01/02/2026."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark in revenue that is given as text."""


class BridgeSettings(BridgeMapping):
    topic: KafkaName
    """The topic to read."""
    start: Literal["beginning", "end"] = "beginning"
    """Where a new group starts."""
    check: bool = True
    """false starts the bridge even if its mapping does not fit the newest records."""
    kafka: KafkaSettings | None = None
    """The topic's cluster, with client properties of its own. By default, the pipeline's."""
    schema_registry: SchemaRegistrySettings | None = None
    """The registry of the topic's schemas. In the pipeline's cluster, by default the pipeline's."""

    @model_validator(mode="before")
    @classmethod
    def _own_registry(cls, given: Any) -> Any:
        """Another cluster's schema ids would name other schemas in our registry."""
        if isinstance(given, dict) and given.get("kafka") and not given.get("schema_registry"):
            return given | {"schema_registry": {}}
        return given

    @field_validator("kafka")
    @classmethod
    def _has_brokers(cls, kafka: KafkaSettings | None) -> KafkaSettings | None:
        if kafka and not kafka.bootstrap_servers:
            raise ValueError("it needs bootstrap_servers. For the pipeline's own cluster, leave the section out")
        return kafka


def bridge_name(topic: str) -> str:
    """That of its group, without the prefix. Kafka itself takes a dot and an underscore for the same."""
    return f"bridge-{topic.replace('.', '_')}"


def _distinct(bridges: tuple[BridgeSettings, ...]) -> tuple[BridgeSettings, ...]:
    names = [bridge_name(bridge.topic) for bridge in bridges]
    if twice := [bridge.topic for bridge in bridges if names.count(bridge_name(bridge.topic)) > 1]:
        raise ValueError(f"the topic {twice[0]!r} has more than one entry")
    return bridges


Bridges = Annotated[tuple[BridgeSettings, ...], AfterValidator(_distinct)]
