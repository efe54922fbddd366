"""What a handler can do beside its own work. It all commits with the event, or not at all."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from xxhash import xxh3_128_digest

from ...common.text import repair
from ...common.times import from_ms
from ...producers.client.sender import record_of
from ...schemas.event import ClickEvent
from ...schemas.redaction import Redactor
from ...schemas.values import MAX_EVENT_BYTES
from ...schemas.wire.records import KafkaRecord, event_headers
from .declarations import Span, milliseconds
from .events import EVENT_ID, SITE, USER_ID, event_of, row_of
from .work import Work

MAX_STATE_BYTES = 64 << 10
_MOST_EFFECTS = 1000
_JSON_HEADERS = [("content-type", "application/json")]
_ANY_EVENT = ClickEvent(user_id="anyone")
_UNREAD: Any = object()
_INHERITED = ("user_id", "anonymous_id", "site", "origin")


@dataclass(frozen=True, slots=True)
class Names:
    handler: str
    group: str
    topic: str
    dead_letters: str
    redactor: Redactor


@dataclass(slots=True)
class Effects:
    state: Any = _UNREAD
    records: list[KafkaRecord] = field(default_factory=list)
    timers: dict[str, Work | None] = field(default_factory=dict)

    def state_text(self, before: str | None) -> str | None:
        """Raises if the state cannot be stored. An empty one is none."""
        if self.state is _UNREAD:
            return before
        try:
            text = json.dumps(self.state, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"ctx.state is not JSON: {error}") from None
        if len(text) > MAX_STATE_BYTES:
            raise ValueError(f"ctx.state has {len(text):,} bytes as JSON, and the limit is {MAX_STATE_BYTES:,}")
        return None if text in ("{}", "null") else text


class Context:
    """A handler's second argument, `ctx`, for one attempt at one event.

    Changes to `state`, emitted events and timers commit with the event. They are discarded if the attempt fails.
    """

    __slots__ = ("_deadline", "_effects", "_names", "_now", "_state", "_work")

    def __init__(
        self, names: Names, work: Work, state: str | None, effects: Effects, now: int, deadline: float
    ) -> None:
        self._names, self._work, self._state, self._effects = names, work, state, effects
        self._now, self._deadline = now, deadline

    @property
    def key(self) -> str:
        """The user's id, or what the handler's `key=` returned, as text. Order, state and timers are per key."""
        return self._work.lane_key

    @property
    def state(self) -> Any:
        """This key's JSON, at first an empty dict. Change it in place or assign to it."""
        if self._effects.state is _UNREAD:
            self._effects.state = json.loads(self._state) if self._state else {}
        return self._effects.state

    @state.setter
    def state(self, value: Any) -> None:
        self._effects.state = value

    @property
    def idempotency_key(self) -> str:
        """A UUID that is the same in every attempt at this event by this handler. Give it to outside calls."""
        row = self._work.row
        return _uuid(self._names.group, row[SITE], row[USER_ID], row[EVENT_ID])

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._work.attempts + (not self._work.is_given_up)

    @property
    def error(self) -> str | None:
        """Why the last attempt failed."""
        return self._work.error

    @property
    def timer(self) -> str | None:
        """The timer's name, if this event is one."""
        return self._work.timer

    @property
    def now(self) -> datetime:
        """When the attempt began. In the test kit, by its clock."""
        return from_ms(self._now)

    @property
    def time_left(self) -> float:
        """Seconds until the attempt times out."""
        return max(self._deadline - time.monotonic(), 0)

    def emit(self, event: ClickEvent | dict[str, Any], topic: str | None = None) -> None:
        """Publish an event. By default it has a stable id, and this one's time, correlation id, site and origin.

        A dict goes to another `topic` as plain JSON, under `ctx.key`, with a stable id in its `event-id` header.
        """
        records, cause = self._effects.records, event_of(self._work.row)
        if not isinstance(event, ClickEvent | dict):
            raise TypeError(f"ctx.emit takes a ClickEvent or a dict, not {type(event).__name__}")
        if len(records) >= _MOST_EFFECTS:
            raise ValueError(f"one attempt can emit at most {_MOST_EFFECTS:,} events")
        defaults = {
            "event_id": _uuid(self.idempotency_key, "emit", str(len(records))),
            "correlation_id": cause.correlation_id or cause.event_id,
            "source": self._names.handler,
            **{"site": cause.site, "origin": cause.origin, "timestamp": cause.timestamp, "received_at": self.now},
        }
        if isinstance(event, dict):
            headers = [*event_headers(defaults["source"], defaults["correlation_id"]), *_JSON_HEADERS]
            where, id_header = self._other_topic(topic), ("event-id", defaults["event_id"])
            return records.append(KafkaRecord(where, self.key.encode(), _json_of(event), [*headers, id_header]))
        unset = {name: value for name, value in defaults.items() if name not in event.model_fields_set}
        if event.event_id == cause.event_id and topic in (None, self._names.topic):
            unset["event_id"] = defaults["event_id"]  # A changed copy would be taken for a duplicate.
        records.append(
            record_of(event.model_copy(update=unset), topic or self._names.topic, redactor=self._names.redactor)
        )

    def schedule(
        self, name: str, *, after: Span, priority: int = 0, properties: Mapping[str, Any] | None = None
    ) -> None:
        """Call this handler later for this key, with an event of type `name`. It replaces a timer of that name.

        Among timers that are due, a higher `priority` goes first.
        """
        if not isinstance(priority, int) or abs(priority) > 10**9:
            raise ValueError(f"a priority is an integer of at most nine digits, not {priority!r}")
        work, cause, due = self._work, event_of(self._work.row), self._now + milliseconds(after)
        event = ClickEvent(
            event_id=_uuid(self.idempotency_key, "timer", self._timer_name(name)),
            event_type=name,
            timestamp=from_ms(due),
            received_at=self.now,
            source=self._names.handler,
            correlation_id=cause.correlation_id or cause.event_id,
            properties=dict(properties or {}),
            **{name: getattr(cause, name) for name in _INHERITED},
        )
        record_of(event)  # Refuses one that is too large.
        position = work.epoch, work.partition, work.offset
        self._effects.timers[name] = Work(row_of(event), *position, name, priority, due, own_key=work.own_key)

    def cancel(self, name: str) -> None:
        """Cancel this key's timer of that name, if there is one."""
        self._effects.timers[self._timer_name(name)] = None

    def _other_topic(self, topic: str | None) -> str:
        if topic is None or topic in (self._names.topic, self._names.dead_letters):
            raise ValueError(
                'ctx.emit needs another topic than the pipeline\'s for a dict, as in topic="alerts". '
                "To emit an event, give it a ClickEvent"
            )
        record_of(_ANY_EVENT, topic)  # Refuses a name that Kafka would.
        return topic

    def _timer_name(self, name: str) -> str:
        if not isinstance(name, str) or not 0 < len(name) <= 200 or repair(name) != name:
            raise ValueError(f"a timer's name is text of 1 to 200 characters, not {name!r:.60}")
        if len(self._effects.timers) >= _MOST_EFFECTS:
            raise ValueError(f"one attempt can set or cancel at most {_MOST_EFFECTS:,} timers")
        return name


def _json_of(document: dict[str, Any]) -> bytes:
    try:
        text = json.dumps(document, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the dict given to ctx.emit is not JSON: {error}") from None
    if len(text) > MAX_EVENT_BYTES:
        raise ValueError(f"the dict given to ctx.emit has {len(text):,} bytes, and the limit is {MAX_EVENT_BYTES:,}")
    return text


def _uuid(*parts: str) -> str:
    """Others keep these, so the way that they are made can never change."""
    return str(UUID(bytes=xxh3_128_digest("\x00".join(parts).encode()), version=4))
