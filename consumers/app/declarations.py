"""What an app declares, checked as it is declared."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator
from xxhash import xxh3_64_hexdigest

from ...common.errors import ClickstreamError
from ...common.times import MILLISECOND, from_ms, parse_duration, to_ms
from ...schemas.dimensions import FIRST_DIMENSIONS
from ...schemas.rules import Origin
from ..metrics.definition import Window
from .events import Patterns

Span = str | float | timedelta
"""As `"90s"`, or a number of seconds."""

# A later dimension cannot take a name from an app. `stats --by` then means the aggregate.
_RESERVED = ("metrics", "archive", "admin", "tail", *FIRST_DIMENSIONS)
_LONGEST = timedelta(days=36_500)


class PermanentError(Exception):
    """Raised by a handler to say that trying again will not help."""


class TryAgainLater(ClickstreamError):
    """Raised by an aggregate when something that it needs is down. Its group waits, and skips nothing.

    In a handler it is a failed attempt like any other.
    """

    def __str__(self) -> str:
        return super().__str__() or "TryAgainLater"


def milliseconds(span: Span) -> int:
    length = parse_duration(span) if isinstance(span, str) else span
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST.total_seconds():
        raise ValueError(f"{span!r} is not a duration between 0 and 100 years, such as '30s'")
    return timedelta(seconds=seconds) // MILLISECOND


def _per_second(rate: Any) -> Any:
    if not isinstance(rate, str):
        return rate
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?)/(s|m|h|second|minute|hour)", rate)):
        raise ValueError(f"{rate!r} is not a rate such as '50/s' or '600/m'")
    return float(parts[1]) / {"s": 1, "m": 60, "h": 3600}[parts[2][0]]


Milliseconds = Annotated[int, BeforeValidator(milliseconds), Field(gt=0)]


class _Declared(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    name: str
    function: Callable[..., Any]

    @field_validator("name")
    @classmethod
    def _usable(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name) or name in _RESERVED:
            raise ValueError(f"{name!r} is reserved, or not 1 to 48 letters, digits, _ or -. Give another, with name=")
        return name


class Aggregate(_Declared):
    patterns: Patterns
    frame: bool
    every: Literal["minute", "hour"] = "hour"
    users: bool = False
    percentiles: tuple[Annotated[float, Field(ge=0, le=100)], ...] = Field(default=(), max_length=20)

    @field_validator("percentiles")
    @classmethod
    def _in_order(cls, percentiles: tuple[float, ...]) -> tuple[float, ...]:
        if any(each != round(each, 4) for each in percentiles):
            raise ValueError("each has at most four decimals, as in [50, 99.9]")
        return tuple(sorted(set(map(abs, percentiles))))

    @property
    def window(self) -> Window:
        return Window(minutes=self.every == "minute", users=self.users, percentiles=self.percentiles)

    @property
    def code(self) -> str:
        """Changes with the function's own source, though not with what it calls."""
        source = ""
        with suppress(OSError, TypeError):
            source = inspect.getsource(self.function)
        return xxh3_64_hexdigest(f"{self.patterns.texts}{source}".encode())


class Handler(_Declared):
    """A cron job is one with no patterns, and a timer that sets itself again."""

    patterns: Patterns | None = None
    key: Callable[..., Any] | None = None
    schedule: str | None = None
    every: Milliseconds | None = None
    fallback: Callable[..., Any] | None = None
    attempts: int = Field(ge=1)
    timeout: Milliseconds
    backoff: Milliseconds = 1000
    max_backoff: Milliseconds = 300_000
    concurrency: int = Field(default=1, ge=1, le=10_000)
    rate: Annotated[float, BeforeValidator(_per_second), Field(gt=0)] | None = None
    start: Literal["end", "beginning"] | datetime = "end"
    origins: Annotated[
        tuple[Origin, ...],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
        Field(min_length=1),
    ] = ("live",)
    bots: bool = False
    max_age: Milliseconds | None = None
    user_backlog: int = Field(default=1000, ge=1)
    backlog: int = Field(default=10_000, ge=1)

    @field_validator("schedule")
    @classmethod
    def _has_runs(cls, schedule: str | None) -> str | None:
        try:
            if schedule is not None:
                next(CronSim(schedule, datetime.now()))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{schedule!r} is not a cron expression such as '0 3 * * *'. {error}") from None
        return schedule

    @property
    def kind(self) -> str:
        return "handler" if self.patterns else "cron"

    def start_in(self, zone: tzinfo) -> Literal["end", "beginning"] | int:
        return to_ms(self.start, zone) if isinstance(self.start, datetime) else self.start

    def next_run(self, after: int, zone: tzinfo) -> int:
        if self.every:
            return after - after % self.every + self.every
        return to_ms(next(CronSim(self.schedule or "", from_ms(after, zone))))
