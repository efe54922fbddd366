"""Instants as UTC milliseconds, their buckets in a time zone, and the durations and times that people type."""

import re
import time
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Literal

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MILLISECOND = timedelta(milliseconds=1)
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|[smhdw])")
_DURATION = re.compile(f"(?:{_PART.pattern})+")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime, zone: tzinfo = UTC) -> int:
    """A time that names no zone is in `zone`."""
    span = (moment if moment.tzinfo else moment.replace(tzinfo=zone)) - UNIX_EPOCH
    return span.days * DAY + span.seconds * SECOND + span.microseconds // 1000  # Dividing the span is slower.


def from_ms(instant: int, zone: tzinfo = UTC) -> datetime:
    return (UNIX_EPOCH + instant * MILLISECOND).astimezone(zone)


def parse_duration(text: str) -> timedelta:
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration such as 2s, 30m or 7d")
    try:
        return round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))) * MILLISECOND
    except OverflowError:
        raise ValueError(f"{text!r} is too long a duration") from None


def format_duration(duration: timedelta) -> str:
    """The duration in the largest unit, up to days, that holds it exactly."""
    length = duration // MILLISECOND
    unit = next(unit for unit, size in _UNITS.items() if unit != "w" and length % size == 0)
    return f"{length // _UNITS[unit]}{unit}" if length else "0s"


def parse_time(text: str) -> datetime:
    """An ISO 8601 time, with or without a zone, or a duration before now."""
    try:
        moment = datetime.now(UTC) - parse_duration(text) if _DURATION.fullmatch(text) else datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as 2026-01-31, 2026-01-31T09:00 or 2h (ago)") from None
    if not 1900 <= moment.year < 9000:
        raise ValueError(f"{text!r} is not between the years 1900 and 9000")
    return moment


Grain = Literal["minute", "hour", "day"]
GRAINS: tuple[Grain, ...] = ("minute", "hour", "day")

_LENGTH = {"minute": MINUTE, "hour": HOUR, "day": DAY}


@lru_cache(maxsize=8192)
def bucket_start(instant: int, grain: Grain, zone: tzinfo) -> int:
    """A minute, hour or day by the clock of the zone is named by the instant that it starts at."""
    minute = instant - instant % MINUTE
    if grain == "minute":
        return minute
    local = from_ms(minute, zone)
    if grain == "day":
        return to_ms(local.replace(hour=0, minute=0, second=0, fold=0))
    start = minute - local.minute * MINUTE
    # Where clocks move by half an hour, the hour that they move into starts with the move.
    while from_ms(start, zone).utcoffset() != local.utcoffset():
        start += MINUTE
    return start


def bucket_end(instant: int, grain: Grain, zone: tzinfo) -> int:
    """The start of the bucket after the one that holds `instant`."""
    start = bucket_start(instant, grain, zone)
    probe = start
    while (following := bucket_start(probe, grain, zone)) <= start:
        probe += max(_LENGTH[grain] // 4, MINUTE)
    return following
