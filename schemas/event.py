"""The event, as Python callers see it."""

import os
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from ..common.times import from_ms, now_ms
from . import values
from .rules import DEFAULTS, TIMES, Fields, InvalidEvent, Origin, Rules
from .wire.avro import FIELD_NAMES

RULES = Rules()

_IDS_AT_ONCE = 48
_VARIANTS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)
_MARKS = [(place, mark * _IDS_AT_ONCE) for place, mark in {8: b"-", 13: b"-", 14: b"4", 18: b"-", 23: b"-"}.items()]


def _random_ids() -> list[str]:
    """What `str(uuid.uuid4())` gives, at a fraction of the cost. Each is a line: 36 digits, and a line end."""
    lines = bytearray(os.urandom(18 * _IDS_AT_ONCE).hex("\n", 18), "ascii")
    for place, marks in _MARKS:
        lines[place::37] = marks
    lines[19::37] = lines[19::37].translate(_VARIANTS)
    return lines.decode().split("\n")


@lru_cache(maxsize=1)
def _millisecond(instant: int) -> tuple[datetime, list[str]]:
    """What the events of one millisecond share: its time, and spare ids.

    The ids are kept no longer, so that copies of a process, as from a snapshot, do not make the same ones.
    """
    return from_ms(instant), _random_ids()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_millisecond.cache_clear)


def _now_and_id() -> tuple[datetime, str]:
    now, spare = _millisecond(now_ms())
    while True:
        try:
            return now, spare.pop()
        except IndexError:
            spare += _random_ids()


def _now() -> datetime:
    return _millisecond(now_ms())[0]


def _checked(given: Fields, rules: Rules) -> Fields:
    """In the types of the model."""
    fields = rules.check(given)
    for name in TIMES:
        if name in fields:
            fields[name] = from_ms(fields[name])
    if "revenue" in fields:
        fields["revenue"] = values.revenue_amount(fields["revenue"])
    return fields


class ClickEvent(BaseModel):
    """One thing that a user did. It needs a `user_id` or an `anonymous_id`; all else has a default."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    event_id: str = Field(default_factory=lambda: _now_and_id()[1])
    event_type: str = DEFAULTS["event_type"]
    user_id: str = ""
    timestamp: datetime = Field(default_factory=_now)
    received_at: datetime = Field(default_factory=_now)
    source: str | None = None
    version: str | None = None
    correlation_id: str | None = None
    site: str = DEFAULTS["site"]
    origin: Origin = "live"
    anonymous_id: str | None = None
    url: str | None = None
    referrer: str | None = None
    title: str | None = None
    element: str | None = None
    user_agent: str | None = None
    country: str | None = None
    revenue: Decimal | None = None
    currency: str | None = None
    properties: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _follow_rules(cls, given: Any, info: ValidationInfo) -> Any:
        """Another way in passes its own `Rules` as the context."""
        rules = info.context if isinstance(info.context, Rules) else RULES
        if not isinstance(given, (dict, Mapping)):  # As with from_attributes.
            given = {name: getattr(given, name, None) for name in cls.model_fields}
        try:
            return _checked({FIELD_NAMES.get(name) or name: value for name, value in given.items()}, rules)
        except InvalidEvent as error:
            place, cause = (error.field,) if error.field else (), {"error": ValueError(error.reason)}
            problem: Any = {"type": "value_error", "loc": place, "input": given.get(error.field), "ctx": cause}
            raise ValidationError.from_exception_data(cls.__name__, [problem]) from None

    if not TYPE_CHECKING:  # Checkers must go on seeing the fields as its arguments.

        def __init__(self, /, **given: Any) -> None:
            """The rules leave pydantic only the defaults to fill in, which takes it as long as all the rest.

            Subclasses, other names and every error go pydantic's way. A test holds the two ways equal.
            """
            if type(self) is not ClickEvent or not _NAMES.issuperset(given):
                return super().__init__(**given)
            try:
                fields = _checked(given, RULES)
            except InvalidEvent:
                fields = None
            if fields is None:
                return super().__init__(**given)
            state = _DEFAULTS.copy()
            now, state["event_id"] = _now_and_id()
            state["timestamp"] = state["received_at"] = now
            state.update(fields)
            state["properties"] = state["properties"] or {}
            _set_state(self, state)
            _set_given(self, set(fields))
            _set_extra(self, None)
            _set_private(self, None)

        # Or `model_validate` would call it, and lose its context.
        __init__.__pydantic_base_init__ = True


_DEFAULTS = {name: None if field.default_factory else field.default for name, field in ClickEvent.model_fields.items()}
_NAMES = frozenset(_DEFAULTS)
_set_state, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)
