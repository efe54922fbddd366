"""Every setting, read from `clickstream.toml` and the environment."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from ..errors import ClickstreamError, suggest
from .bridges import Bridges
from .counting import Channels, ExcludeRule, Zone
from .kafka import DeclaredTopic, KafkaSettings, SchemaRegistrySettings, TopicSettings
from .plan import TrackingPlanSettings
from .producer import ProducerSettings
from .redacting import Redactions
from .servers import CollectorSettings, DashboardSettings
from .sources import merged, read_environment, read_file
from .storage import ArchiveSettings, OutboxSettings, StoreSettings
from .values import Duration, KafkaName, Names, Section
from .workers import WorkerSettings


class Settings(Section):
    """All settings. `Settings()` has the defaults; `load_settings()` reads the file and the environment."""

    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Path(".clickstream")
    """Holds the local Kafka cluster, the SQLite store, the spool and rejected rows."""
    timezone: Zone = "UTC"
    """The clock that hours and days follow, and the zone of times that name none."""
    session_gap: Duration = Field(default=timedelta(minutes=30), le=timedelta(days=1))
    """A longer pause ends a session. At most 1d."""
    count_bots: bool = False
    """Whether known crawlers count as visitors."""
    currency: Annotated[str, Field(pattern="^[A-Za-z]{3}$"), AfterValidator(str.upper)] = "USD"
    """The currency that revenue is summed in."""
    exclude: tuple[ExcludeRule, ...] = ()
    """Rules for events to leave out, each with any of site, event_type, source, origin, version, from and to."""
    ignored_referrers: Names = ()
    """Hosts that are no referrer, with their subdomains: your other domains, and your payment provider's."""
    channels: Channels = Field(default={})
    """The channel of further hosts, apps and utm_source values, as in { "forum.example" = "Organic Social" }."""
    redact: Redactions = ()
    """What to replace by [redacted] in events: email, and regular expressions."""
    group_prefix: KafkaName | None = None
    """Consumer groups are named <group_prefix>.metrics and so on. By default, the topic's name."""
    visitor_key: SecretStr | None = None
    """The key under which imports hash addresses. By default, a random one kept in data_dir."""
    erasure_key: SecretStr | None = None
    """The key under which erased ids are hashed. By default, a random one kept with the list in Kafka and the store."""
    shutdown_timeout: Duration = timedelta(seconds=25)
    """How long a stopping process waits for Kafka."""
    log_format: Literal["text", "json"] = "text"
    """json writes each message as one object on a line."""
    topics: tuple[DeclaredTopic, ...] = ()
    """Further topics for `topics apply`, each with a name and any of [topic]'s sizes, retention and config."""
    bridges: Bridges = ()
    """Other topics to feed the pipeline from, each with a topic and any of layout, map, kafka and so on."""
    kafka: KafkaSettings = KafkaSettings()
    topic: TopicSettings = TopicSettings()
    store: StoreSettings = StoreSettings()
    archive: ArchiveSettings = ArchiveSettings()
    schema_registry: SchemaRegistrySettings = SchemaRegistrySettings()
    producer: ProducerSettings = ProducerSettings()
    tracking_plan: TrackingPlanSettings = TrackingPlanSettings()
    outbox: OutboxSettings = OutboxSettings()
    worker: WorkerSettings = WorkerSettings()
    collector: CollectorSettings = CollectorSettings()
    dashboard: DashboardSettings = DashboardSettings()

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        names = [self.topic.name, self.dead_letter_topic, *(topic.name for topic in self.topics)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"topic.name, topic.dead_letters and topics name {twice[0]!r} more than once")
        return self

    @property
    def zone(self) -> ZoneInfo:
        """`timezone`, as a `ZoneInfo`."""
        return ZoneInfo(self.timezone)

    @property
    def dead_letter_topic(self) -> str:
        """The name of the topic for records that could not be read or handled."""
        return self.topic.dead_letters or f"{self.topic.name}.dlq"

    def group(self, name: str) -> str:
        """The full name of one of this pipeline's consumer groups: `metrics` gives `website-clicks.metrics`."""
        return f"{self.group_prefix or self.topic.name}.{name}"

    def owns(self, group: str) -> bool:
        """Whether a consumer group has this pipeline's prefix. The prefix `clicks` does not own `clicks.eu.metrics`."""
        return group == self.group(group.rpartition(".")[2])

    def replace(self, **changes: Any) -> "Settings":
        """A copy with some values changed. A section is given as a dict and merged: `topic={"partitions": 6}`."""
        return _validated(merged(self.model_dump(exclude_unset=True), changes))


def load_settings(file: str | Path | None = None) -> Settings:
    """Read `file` (by default `clickstream.toml`, if there is one), overridden by the environment."""
    return _validated(merged(read_file(file), read_environment()))


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _keys(kind, f"{key}.")


def _validated(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            key = ".".join(part for part in error["loc"] if isinstance(part, str))
            if error["type"] == "extra_forbidden":
                problems.append(f"Unknown setting {key!r}.{suggest(key, _keys(Settings))}")
            else:
                problems.append(f"Setting{f' {key}' if key else 's'}: {error['msg'].removeprefix('Value error, ')}")
        raise ClickstreamError("\n".join(problems)) from None
