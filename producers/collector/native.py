"""`POST /v1/events`: one event, an array, JSON Lines, or `{"sentAt": …, "events": […]}`."""

from typing import Any

from ...schemas.wire.codec import JSON_NAMES, json_fields
from ...schemas.wire.shapes import TELLING_KEYS, foreign_sign
from .drafts import Adapted, Caller, Draft, not_an_event, table

_NAMES = JSON_NAMES | {"sentAt": "sent_at", "ip": "ip", "writeKey": "key"}


def adapt(values: list[Any], caller: Caller) -> Adapted:
    envelope = {}
    if len(values) == 1 and type(values[0]) is list:
        values = values[0]
    elif len(values) == 1 and type(table(values[0]).get("events")) is list and "userId" not in values[0]:
        envelope, values = values[0], values[0]["events"]
    sent_at = envelope.get("sentAt")
    return Adapted((_draft(value, sent_at, caller.is_browser) for value in values), envelope.get("writeKey"), sent_at)


def _draft(value: Any, sent_at: Any, from_browser: bool) -> Draft:
    if type(value) is not dict:
        return not_an_event(value)
    if not TELLING_KEYS.isdisjoint(value) and (sign := foreign_sign(value)):
        return _foreign(value, sign)
    draft = json_fields(value, _NAMES)
    if sent_at is not None:
        draft.setdefault("sent_at", sent_at)
    # A sender that describes the visitor is not the visitor.
    draft["is_direct"] = from_browser or not ("user_agent" in draft or "ip" in draft)
    return draft


def _foreign(value: dict[str, Any], sign: str) -> Draft:
    """Its other keys do not become properties, or its dead letter would pass for a page view without being mended."""
    return {_NAMES[name]: item for name, item in value.items() if name in _NAMES} | {
        "others": {name: item for name, item in value.items() if name not in _NAMES},
        "fault": f"the JSON is not in our shape: {sign}. Use our names, or send Segment's messages to /v1/batch",
    }
