"""What a generation's numbers depend on, and which counters they are kept in."""

from typing import Any, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict

from ...common.errors import ClickstreamError
from ...common.settings import ExcludeRule, Settings
from ...common.settings.values import Duration
from ...common.times import HOUR, MILLISECOND, from_ms
from ...schemas import dimensions as table
from ..store.generations import Generation
from ..store.groups import Group

EVENT_MEASURES = ("events", "page_views", "revenue")
SESSION_MEASURES = ("sessions", "bounces", "duration_ms")

PASSIVE_TYPES = (
    *("identify", "alias", "group", "page_ping"),
    *("session_start", "first_visit", "user_engagement", "$pageleave", "$web_vitals"),
)
"""Trackers send these whatever the visitor does, so a session that has them can still be a bounce."""

AGGREGATE_MEASURES = ("events", "whole", "billionths")
LARGEST_SUMMED = 10**12
"""Of an aggregate's numbers. Only one with percentiles takes larger ones, which then leave it without a sum."""


class Window(BaseModel):
    """What an aggregate keeps, beside its sums by hour and day."""

    model_config = ConfigDict(frozen=True)

    minutes: bool = False
    users: bool = False
    percentiles: tuple[float, ...] = ()

    @property
    def has_numbers(self) -> bool:
        """Whether it keeps the least and the greatest."""
        return self.users or bool(self.percentiles)

    def has_counters_of(self, other: Self) -> bool:
        """One histogram serves any percentiles."""
        return (self.minutes, self.users, not self.percentiles) == (other.minutes, other.users, not other.percentiles)

    def __str__(self) -> str:
        percentiles = f"percentiles=[{', '.join(f'{each:.15g}' for each in self.percentiles)}]"
        options = {'every="minute"': self.minutes, "users=True": self.users, percentiles: self.percentiles}
        return ", ".join(text for text, is_on in options.items() if is_on) or "sums alone"


SUMS_ALONE = Window()


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True)

    timezone: str
    session_gap: Duration
    count_bots: bool
    currency: str
    exclude: tuple[ExcludeRule, ...]
    ignored_referrers: tuple[str, ...]
    channels: dict[str, str] = {}
    enrichment: int
    dimensions: tuple[str, ...] = table.FIRST_DIMENSIONS
    """Those that it counts. A later one would lack the events before it, so it begins with a replay."""
    code: str | None = None
    """An aggregate's fingerprint."""
    window: Window = SUMS_ALONE
    """Workers keep what this says, whatever their code declares, so that no bucket is half filled."""
    declared: Window | None = None
    """What the code of the last worker to start declares, if that is something else."""
    minutes_from: int = 0
    """An aggregate's minutes before this instant are gone, and late events do not bring them back."""

    @classmethod
    def of(cls, settings: Settings, code: str | None = None, window: Window = SUMS_ALONE) -> Self:
        given = {name: getattr(settings, name) for name in DEFINING_SETTINGS}
        given["ignored_referrers"] = sorted({host.lower() for host in settings.ignored_referrers})
        return cls(code=code, window=window, enrichment=table.VERSION, dimensions=tuple(table.DIMENSIONS), **given)

    @classmethod
    def stored(cls, generation: Generation) -> Self:
        return cls.model_validate_json(generation.definition)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def lead_in(self) -> int:
        """How much earlier an event can be and still shape a bucket, by its session, a duplicate or a fast clock."""
        return self.session_gap // MILLISECOND + 3 * HOUR

    @property
    def as_begun(self) -> Self:
        """Without what has changed since."""
        return self.model_copy(update={"declared": None, "minutes_from": 0})

    def counted(self, *of: table.Of) -> list[table.Dimension]:
        if unknown := [name for name in self.dimensions if name not in table.DIMENSIONS]:
            raise ClickstreamError(
                f"The numbers have the dimension {unknown[0]}, which is too new. Upgrade clickstream."
            )
        return [table.DIMENSIONS[name] for name in self.dimensions if table.DIMENSIONS[name].of in of]

    def lacks(self, *names: str) -> str | None:
        """A warning, if any of these dimensions is not counted."""
        if lacking := [name for name in names if name not in self.dimensions]:
            return f"These numbers were begun without {' and '.join(lacking)}. `clickstream replay` adds that."
        return None

    def differences(self, other: Self) -> dict[str, Any]:
        """Those of its settings that shape its numbers, and that the other has otherwise."""
        names = _OF_AGGREGATES if self.code else DEFINING_SETTINGS
        ours, theirs = (each.model_dump(mode="json", include=names, exclude_none=True) for each in (self, other))
        return {name: value for name, value in ours.items() if value != theirs[name]}

    def mismatch(self, settings: Settings, command: str = "clickstream replay", code: str | None = None) -> str | None:
        """A warning, if this release, the settings or an aggregate's `code` would define other numbers."""
        warnings, replay = [], f"`{command}`"
        if self.enrichment > table.VERSION:
            warnings.append("A newer release began these numbers. Upgrade clickstream.")
        elif self.enrichment < table.VERSION:
            corrected = "which events are bots'" if self.code else "history's sessions, channels, pages and devices"
            warnings.append(f"An older release began these numbers. {replay} is due, to correct {corrected}.")
        if differing := ", ".join(f"{key} = {value}" for key, value in self.differences(self.of(settings)).items()):
            advice = f"Use the same, or run {replay} to apply yours."
            warnings.append(f"These numbers follow other settings: {differing}. {advice}")
        if self.declared:
            warnings.append(f"Its code declares {self.declared}, but its numbers keep {self.window} until {replay}.")
        elif code not in (None, self.code):
            warnings.append(f"These numbers were begun by other code. {replay} rebuilds them.")
        return " ".join(warnings) or None


def replay_command(group: Group) -> str:
    """For the metrics, or for an aggregate with the app that last ran it."""
    of_aggregate = f" {group.name.rpartition('.')[2]} --app {group.app or 'MODULE:APP'}"
    return f"clickstream replay{of_aggregate * (group.kind != 'metrics')}"


def outdated_days(generation: Generation, since: int | None, command: str) -> str | None:
    """A warning, if a replay from a later day has left any as an older release counted it."""
    if generation.outdated_before is None or (since or 0) >= generation.outdated_before:
        return None
    day = from_ms(generation.outdated_before, Definition.stored(generation).zone)
    return f"An older release counted the days before {day:%Y-%m-%d}. `{command}` without --from corrects them."


_OF_AGGREGATES = {"timezone", "count_bots", "exclude"}
DEFINING_SETTINGS = Definition.model_fields.keys() & Settings.model_fields.keys()
