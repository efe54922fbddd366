"""Telling other trackers' JSON from ours.

Our JSON may have any extra keys, and is a page view unless it says otherwise. So an event that says what it is
under another name would be counted as a page view, without its revenue.
"""

import re
from collections.abc import Mapping
from typing import Any

# Segment, RudderStack, PostHog, Mixpanel and Snowplow's enriched events all have `event`.
_NAMES = ("event", "eventName", "event_name", "Event", "EventName", "EventType", "eventtype", "event-type")
# These may as well describe a page, as in `"type": "article"`. `e` is of Snowplow's trackers.
_VAGUE_NAMES = ("type", "kind", "action", "e", "name")
_PAGE_VIEWS = frozenset({"page", "pageview", "pageviewed", "view", "pv"})
_KINDS_OF_PAGE = frozenset({"track", "group", "screen", "event"})
_ACTIONS = _KINDS_OF_PAGE.union(
    {"identify", "alias", "click", "purchase", "refund", "signup", "addtocart", "ordercompleted"},
    {"se", "ue", "pp", "tr", "ti"},
)
_OF_PAGE = re.compile("ur[il]|path|page|href|location", re.IGNORECASE)
_TIMES = ("time", "event_time", "originalTimestamp", "collector_tstamp", "derived_tstamp", "dtm", "timestamp_micros")
_ENVELOPES = ("batch", "events", "data")
_AMPLITUDE_IDS = ("insert_id", "$insert_id", "amplitude_id", "device_id")

TELLING_KEYS = frozenset({*_NAMES, *_VAGUE_NAMES, "event_properties"})
"""JSON with none of these has no `foreign_sign`."""


def foreign_sign(document: Mapping[str, Any]) -> str | None:
    """What shows that this JSON would be counted wrongly as one of our events, or None."""
    get = document.get
    if get("eventType"):
        return None
    if not get("event_type") and (name := _name_of_type(document)):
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
    page = get("url") or (type(get("page")) is str and get("page"))
    words = {name: _word(document[name]) for name in filter(get, (*_NAMES, *_VAGUE_NAMES))}
    for name, word in words.items():
        if word in _PAGE_VIEWS and name != "name":
            if not page and ("page" not in word or _has_page_elsewhere(document)):
                return name
            if all(words[other] in _PAGE_VIEWS for other in words.keys() & _NAMES):
                return None
        elif name in _NAMES or (word and _is_action(name, word, page, get("revenue"))):
            return name
    return None


def _is_action(name: str, word: str, page: Any, revenue: Any) -> bool:
    """`"type": "event"` on /events/1 describes its page, and so does `"name": "Signup"` on /signup."""
    if (revenue and word not in _PAGE_VIEWS) or (not page and name != "name"):
        return True
    return word in _ACTIONS and not ((name == "name" or word in _KINDS_OF_PAGE) and word in str(page).lower())


def _has_page_elsewhere(value: Any, depth: int = 3) -> bool:
    """As in `page_url` or `context.page.url`, where it would not be counted."""
    items = value.items() if depth and type(value) is dict else ()
    return any(item and (_OF_PAGE.search(key) or _has_page_elsewhere(item, depth - 1)) for key, item in items)


def _word(value: Any) -> str:
    return "".join(filter(str.isalnum, value[:40].lower())) if type(value) is str else ""
