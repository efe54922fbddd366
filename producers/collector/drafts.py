"""What passes between the protocols' adapters and the rest."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Draft = dict[str, Any]
"""An event's fields in snake case, as the client gave them, and any of these:

- `sent_at`: the client's clock at sending, by which `timestamp` is corrected;
- `is_sent_at_kept`: the client writes `sent_at` once, and not again when it retries;
- `ip`: the visitor's address, where a server reports it;
- `key`: a write key of its own;
- `is_direct`: the request came from the visitor, so its address and user agent are theirs;
- `is_payment`: it is a sale or a refund, and so should have an amount;
- `fault`: why it cannot be an event;
- `others`: with a `fault`, keys that its dead letter keeps as they were.
"""


class Refusal(Exception):
    """The whole request is turned away. 400 and 401 tell a client to give it up, and 503 to try later."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Adapted(NamedTuple):
    drafts: Iterable[Draft]
    key: Any = None
    """A write key in the body."""
    shared: Any = None
    """What the body says once, and every draft repeats."""


class Caller(NamedTuple):
    """The program that made the request, by its headers."""

    user_agent: str = ""
    is_browser: bool = False


Adapter = Callable[[list[Any], Caller], Adapted]
"""Takes the body's JSON values."""


class Unparsed(NamedTuple):
    """A line of JSON Lines that is not JSON."""

    text: str


def table(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def text(value: Any) -> str | None:
    """Properties are free-form, so one that only shares a field's name must not cost the event."""
    return value if type(value) is str else None


def not_an_event(value: Any) -> Draft:
    if isinstance(value, Unparsed):
        return {"fault": "the line is not JSON", "unparsed": value.text}
    return {"fault": "an event must be a JSON object", "properties": {"value": value}}
