"""Settings that define the numbers."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from ..errors import suggest
from .sources import flatten
from .values import Section

CHANNELS = (
    *("Paid Search", "Paid Social", "Paid Video", "Paid Shopping", "Display", "Cross-network", "Paid Other"),
    *("Organic Search", "Organic Social", "Organic Video", "Organic Shopping", "AI", "Referral", "Email"),
    *("Affiliates", "Audio", "SMS", "Mobile Push Notifications"),
)
"""Those that a source can belong to: all but Direct and Unassigned."""


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone.{suggest(name, available_timezones())}") from None
    return name


def _channels(given: dict[str, Any]) -> dict[str, str]:
    """Flattened, since TOML reads a host without quotes as nested tables."""
    names, found = {name.lower(): name for name in CHANNELS}, {}
    for source, channel in flatten(given):
        if not isinstance(channel, str):
            raise ValueError('it must give one channel for each source, as in "forum.example" = "Organic Social"')
        if channel.lower() not in names:
            raise ValueError(
                f"{channel!r} is not a channel.{suggest(channel, CHANNELS)} Choose from: {', '.join(CHANNELS)}"
            )
        if not re.fullmatch(r"[^\s./:*][^/:*]*", source):
            raise ValueError(
                f"{source!r} must be a utm_source, or a host such as forum.example, which has its subdomains"
            )
        found[source.strip().lower()] = names[channel.lower()]
    return found


Zone = Annotated[str, AfterValidator(_known_zone)]
Channels = Annotated[dict[str, Any], AfterValidator(_channels)]


class ExcludeRule(Section):
    """Events that match every field given are not counted. Times without a zone are in `timezone`."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    site: str | None = None
    event_type: str | None = None
    source: str | None = None
    origin: Literal["live", "import", "simulated"] | None = None
    version: str | None = None
    start: datetime | None = Field(default=None, alias="from")
    end: datetime | None = Field(default=None, alias="to")

    @field_validator("start", "end", mode="before")
    @classmethod
    def _iso(cls, value: Any) -> Any:
        """Left to pydantic, 20260131 would be seconds since 1970."""
        return value if value is None or isinstance(value, datetime) else datetime.fromisoformat(str(value))

    @model_validator(mode="after")
    def _not_everything(self) -> "ExcludeRule":
        if self.start and self.end and bool(self.start.tzinfo) == bool(self.end.tzinfo) and self.start >= self.end:
            raise ValueError("from must be before to")
        if not self.model_dump(exclude_none=True):
            raise ValueError("an empty rule would exclude every event")
        return self
