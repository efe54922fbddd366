"""Telling other trackers' JSON from ours.

Our JSON may have any extra keys, and is a page view unless it says otherwise. So an event that says what it is
under another name would be counted as a page view, without its revenue.
"""

from collections.abc import Mapping
from typing import Any

# Segment, RudderStack, PostHog, Mixpanel and Snowplow's enriched events all have `event`.
_NAMES = ("event", "eventName", "event_name", "Event", "EventName", "EventType", "eventtype", "event-type")
# These may as well describe a page, as in `"type": "article"`. `e` is of Snowplow's trackers.
_VAGUE_NAMES = ("type", "kind", "action", "e", "name")
_PAGE_VIEWS = frozenset({"page", "pageview", "pageviewed", "view", "pv"})
_ACTIONS = frozenset(
    {"track", "identify", "group", "alias", "screen", "event", "click", "purchase", "refund", "signup", "addtocart"}
    | {"ordercompleted", "se", "ue", "pp", "tr", "ti"}
)
_TIMES = ("time", "event_time", "originalTimestamp", "collector_tstamp", "derived_tstamp", "dtm", "timestamp_micros")
_ENVELOPES = ("batch", "events", "data")
_AMPLITUDE_IDS = ("insert_id", "$insert_id", "amplitude_id", "device_id")

TELLING_KEYS = frozenset({*_NAMES, *_VAGUE_NAMES, "event_properties"})
"""JSON with none of these has no `foreign_sign`."""


def foreign_sign(document: Mapping[str, Any]) -> str | None:
    """What shows that this JSON would be counted wrongly as one of our events, or None."""
    get = document.get
    if not (get("eventType") or get("event_type")) and (name := _name_of_type(document)):
        return f"it has `{name}` in place of `eventType`"
    if "event_properties" in document and "properties" not in document and any(map(get, _AMPLITUDE_IDS)):
        return "it has Amplitude's `event_properties` in place of `properties`"
    return None


def undated_sign(document: Mapping[str, Any]) -> str | None:
    """Where an event needs a time, this names a likelier cause than that one was forgotten."""
    get = document.get
    if get("timestamp") is None and (name := next(filter(get, (*_TIMES, *_ENVELOPES)), None)):
        return f"it has `{name}` and no `timestamp`"
    return None


def _name_of_type(document: Mapping[str, Any]) -> str | None:
    """The key that says what happened, unless the event is a page view that we read whole."""
    get = document.get
    has_page = get("url") or (get("page") and type(get("page")) is str)
    for name in filter(get, _NAMES):
        if not has_page or _word(document[name]) not in _PAGE_VIEWS:
            return name
    for name in filter(get, _VAGUE_NAMES):
        word = _word(document[name])
        lacks_page = not has_page and name != "name"
        if word and (word in _ACTIONS or lacks_page or (get("revenue") and word not in _PAGE_VIEWS)):
            return name
    return None


def _word(value: Any) -> str:
    return "".join(filter(str.isalnum, value[:40].lower())) if type(value) is str else ""
