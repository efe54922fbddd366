"""One piece of a handler's work, and the lane in which a user's pieces wait their turn."""

import json
import math
from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

from ...common.errors import ClickstreamError
from ...schemas.wire.avro import FIELDS
from .events import USER_ID, EventRow

VERSION = 1


class Doubt(IntEnum):
    """How likely it is that a piece of work kills its process. These numbers are stored."""

    NONE = 0
    WATCHED = 1
    SUSPECT = 2


@dataclass(slots=True, eq=False)
class Work:
    """An event, or a timer with the position of the event that set it."""

    row: EventRow
    epoch: int
    partition: int
    offset: int
    timer: str | None = None
    priority: int = 0
    due: int = 0
    attempts: int = 0
    error: str | None = None
    """Of the last attempt."""
    stored_as: tuple[str, str] | None = None
    """The key and status of its row, once it has one."""
    is_given_up: bool = False
    """Only the fallback is left."""
    is_done: bool = False
    doubt: Doubt = Doubt.NONE
    own_key: str | None = None
    """What the handler's `key=` gave."""

    @property
    def lane_key(self) -> str:
        """What its order, state and timers go by."""
        return self.own_key or self.row[USER_ID]

    def watch(self) -> None:
        self.doubt = max(self.doubt, Doubt.WATCHED)

    @property
    def key(self) -> str:
        if self.stored_as:
            return self.stored_as[0]
        if self.timer is None:
            return f"{self.epoch}-{self.partition}-{self.offset}"
        return timer_key(self.lane_key, self.timer)

    def to_stored(self, key: str, status: str) -> dict[str, Any]:
        event = {"format": VERSION, "event": dict(zip(FIELDS, self.row, strict=False))}
        event |= {"is_given_up": self.is_given_up and not self.is_done, "doubt": self.doubt, "key": self.own_key}
        stored = {name: getattr(self, name) for name in _STORED}
        return stored | {"key": key, "status": status, "log_offset": self.offset, "data": json.dumps(event)}

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        data = json.loads(stored.data)
        if data["format"] > VERSION:
            raise ClickstreamError(
                f"The store has work in format {data['format']}, which is too new. Upgrade clickstream."
            )
        fields = {name: getattr(stored, name) for name in _STORED}
        row = [data["event"].get(name) for name in FIELDS]
        return cls(
            row,
            offset=stored.log_offset,
            stored_as=(stored.key, stored.status),
            is_given_up=data["is_given_up"],
            doubt=Doubt(data.get("doubt", 0)),
            own_key=data.get("key"),
            **fields,
        )


_STORED = ("epoch", "partition", "timer", "priority", "due", "attempts", "error")


def timer_key(user: str, name: str) -> str:
    """A user has one timer of each name. This is stored, so it can never change."""
    return "timer-" + xxh3_128_hexdigest(f"{user}\x00{name}".encode())


@dataclass(slots=True, eq=False)
class Lane:
    """While it `is_out`, one runner takes from its left and changes its state. The dispatcher only uses its right."""

    user: str
    """Or the key, for a handler that has its own."""
    partition: int
    state: str | None
    works: deque[Work] = field(default_factory=deque)
    timers: dict[str, str | None] | None = None
    """For each timer that its attempts have set or cancelled, the id of the one that may still fire."""
    latest: Work | None = None
    """What its last attempt was for."""
    marked: Work | None = None
    """The work in doubt that it is out for. The store knows that this one may be running."""
    unsettled: int = 0
    deadline: float = math.inf
    is_out: bool = False
    is_stopped: bool = False
    is_failing: bool = False
    is_probe: bool = False
