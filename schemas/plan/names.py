"""The event types and properties that are the pipeline's own, and which of a sender's names may be repeated."""

import re

BUILT_IN_TYPES = frozenset(
    {"page_view", "click", "identify", "alias", "group", "page_ping"}
    | {"session_start", "first_visit", "user_engagement", "$pageleave", "$web_vitals"}
)
"""Trackers send these without being told to, so they need no entry."""
TYPE_KEYWORD = "x-event-type"
"""In a schema, it names the type in place of the file's name."""

_ENVELOPES = frozenset(
    {"context", "groupId", "previousId", "contexts"}
    | {f"se_{name}" for name in ("ca", "ac", "la", "pr", "va")}
    | {f"tr_{name}" for name in ("id", "af", "tt", "tx", "sh", "ci", "st", "co", "cu")}
    | {f"ti_{name}" for name in ("id", "sk", "nm", "na", "ca", "pr", "qu", "cu")}
    | {f"pp_{name}" for name in ("mix", "max", "miy", "may")}
)
_OF_TYPE = {"page_view": {"name", "category"}, "click": {"href"}, "snowplow_ecommerce_action": {"order_id"}}
_WORDS = re.compile(r"(?!.*\d{3})(?!(?:\D*\d){4})[$_]?[^\W\d][\w -]{0,39}")


def added_properties(event_type: str) -> frozenset[str]:
    """Those that the collector puts among an event's properties, from elsewhere in its protocol."""
    return _ENVELOPES.union(_OF_TYPE.get(event_type, ()))


def is_plain_name(name: str) -> bool:
    """Whether a programmer may have typed it. A key can also be data, such as an e-mail address or an id."""
    return len(name) <= 41 and _WORDS.fullmatch(name) is not None
