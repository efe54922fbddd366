"""The rules for single values, the same whichever way an event comes in."""

import json
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, tzinfo
from decimal import ROUND_HALF_EVEN, Context, Decimal, InvalidOperation
from functools import lru_cache
from typing import Any
from uuid import UUID

from ..common.text import repair
from ..common.times import to_ms
from .privacy import Privacy

MAX_EVENT_BYTES = 512 << 10
MAX_NESTING = 32
MAX_LABEL_BYTES = 512
NONE = "(none)"
END_OF_TIME = to_ms(datetime(9000, 1, 1, tzinfo=UTC))
REVENUE_UNIT = 10_000
MAX_REVENUE = 10**9
NO_ID = frozenset({"", "undefined", "null", "None", "[object Object]"})

_EXACT = Context(prec=40, rounding=ROUND_HALF_EVEN)
# `json.dumps` makes one of these for each call, which takes longer than writing a few properties.
_json_pieces = json.encoder.c_make_encoder(  # pyright: ignore[reportAttributeAccessIssue]
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", False, False, True
)


def text(value: Any) -> str | None:
    """Repaired text, with numbers written exactly. Empty text is no value."""
    if value is None:
        return None
    if isinstance(value, str):
        return repair(str.__str__(value)) or None  # Plain text, also for a member of an enum.
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(f"expected text or a number, not {type(value).__name__}")
    number = Decimal(str(value))
    if not number.is_finite():
        return None
    if abs(number.adjusted()) > 400:
        raise ValueError("the number has too many digits")
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def identifier(value: Any) -> str | None:
    """Like `text`, but what programs print for a missing id is no id."""
    found = text(value)
    return None if found in NO_ID else found


def label(text: str | None) -> str:
    """As a dimension's value: never missing, and cut at 512 bytes, between characters."""
    if not text:
        return NONE
    return text if len(text) <= MAX_LABEL_BYTES // 4 else text.encode()[:MAX_LABEL_BYTES].decode(errors="ignore")


def instant(value: Any, zone: tzinfo | None = None) -> int:
    """A datetime, ISO 8601 or an epoch, in milliseconds. `zone` is for a time that names none."""
    if type(value) is int and 10**11 <= value < 10**14:
        return value
    if isinstance(value, str):
        return _written_instant(value, zone)
    if isinstance(value, datetime):
        if not zone and value.utcoffset() is None:
            raise ValueError("the time has no zone; add an offset, or use datetime.now(UTC)")
        return to_ms(value, zone or UTC)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(f"expected a time, not {type(value).__name__}")
    return epoch_ms(value)


@lru_cache(maxsize=16)  # Every event of a request has the same time of sending.
def _written_instant(text: str, zone: tzinfo | None) -> int:
    if text.replace(".", "", 1).isdecimal():
        return epoch_ms(Decimal(text))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a time such as 2026-01-31T09:00:00Z") from None
    return instant(moment, zone)


def epoch_ms(number: int | float | Decimal) -> int:
    """Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by their size."""
    exact = number if isinstance(number, int) else Decimal(str(number))
    if not (isinstance(exact, int) or exact.is_finite()) or not 0 <= exact < 10**20:
        raise ValueError("the time is not between the years 1970 and 9000")
    if exact < 10**11:
        return int(_EXACT.multiply(exact, 1000))
    return int(exact) // (1 if exact < 10**14 else 1000 if exact < 10**17 else 1_000_000)


def checked_time(instant: int) -> int:
    if not 0 <= instant < END_OF_TIME:
        raise ValueError("the time is not between the years 1970 and 9000")
    return instant


def amount(value: Any) -> tuple[Decimal, None]:
    """A plain number, which names no currency."""
    try:
        return Decimal(str(value)), None
    except InvalidOperation:
        raise ValueError("revenue is not a number") from None


def revenue_units(amount: Decimal) -> int | None:
    """Ten-thousandths, or None for an amount that could not be summed."""
    if not amount.is_finite() or amount.copy_abs() > MAX_REVENUE:
        return None
    return int(_EXACT.to_integral_value(_EXACT.multiply(amount, REVENUE_UNIT)))


def revenue_amount(units: int) -> Decimal:
    """Exact, whatever precision the application has set for its own decimals."""
    return _EXACT.divide(units, REVENUE_UNIT)


def json_value(value: Any, privacy: Privacy | None = None, name: str = "", depth: int = 0, cut: bool = False) -> Any:
    """The value as JSON can hold it, with its text repaired. What is nested too deep raises, unless it may be `cut`."""
    if type(value) is dict:
        return _json_container(value, privacy, name, depth + 1, cut)
    if isinstance(value, str):
        return privacy.url(repair(value)) if privacy and privacy.denied else repair(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (list, tuple, Mapping)):
        return _json_container(value, privacy, name, depth + 1, cut)
    if isinstance(value, Decimal):
        return float(value) if value.is_finite() and Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise ValueError(f"properties cannot hold {type(value).__name__}, which is not JSON")


def _json_container(value: Any, privacy: Privacy | None, name: str, depth: int, cut: bool) -> Any:
    if depth > MAX_NESTING:
        if cut:
            return "…"
        raise ValueError(f"properties are nested more than {MAX_NESTING} deep")
    if type(value) is dict and privacy is None and _is_plain(value):
        return value.copy()
    if isinstance(value, (list, tuple)):
        return [json_value(v, privacy, name, depth, cut) for v in value if not (privacy and privacy.drops(name, v))]
    kept = {}
    for key, item in value.items():
        key = str(key)
        if not (privacy and privacy.drops(key, item)):
            kept[repair(key)] = json_value(item, privacy, key, depth, cut)
    return kept


def _is_plain(mapping: Mapping[Any, Any]) -> bool:
    """Whether it is flat and needs no repair, as most properties are."""
    for key, item in mapping.items():
        if type(key) is not str or not key.isascii() or "\x00" in key:
            return False
        if (kind := type(item)) is str:
            if not item.isascii() or "\x00" in item:
                return False
        elif not (kind is int or kind is bool or item is None or (kind is float and math.isfinite(item))):
            return False
    return True


def properties_text(properties: Mapping[str, Any]) -> str | None:
    """The wire form of properties that `json_value` has passed."""
    return "".join(_json_pieces(properties, 0)) if properties else None
