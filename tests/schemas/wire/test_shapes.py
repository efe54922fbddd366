import json

import pytest
from confluent_kafka import Message

from clickstream.schemas.wire.batch import decode_batch

AT = {"timestamp": "2026-01-01T00:00:00Z"}
ANN = {"userId": "ann"} | AT
SEGMENT = ANN | {"messageId": "m", "context": {"page": {"url": "https://shop.example/"}}}
AMPLITUDE = {"user_id": "ann", "event_type": "purchase", "insert_id": "i", "event_properties": {}, "price": 5}
FOREIGN = {
    "Segment's track": SEGMENT | {"type": "track", "event": "Order Completed", "properties": {"revenue": 5}},
    "Segment's page": SEGMENT | {"type": "page", "name": "Home", "properties": {"url": "https://shop.example/"}},
    "Segment's identify": SEGMENT | {"type": "identify", "traits": {}},
    "Segment's batch": {"batch": [SEGMENT]},
    "RudderStack's screen": SEGMENT | {"type": "screen", "channel": "mobile", "rudderId": "r"},
    "Snowplow's enriched event": {"event": "page_view", "user_id": "ann", "page_url": "/", "collector_tstamp": "x"},
    "Snowplow's tracker": {"e": "se", "uid": "ann", "se_ac": "buy"} | AT,
    "Snowplow's payload": {"schema": "iglu:com.snowplowanalytics.snowplow/payload_data", "data": [{"e": "pv"}]},
    "PostHog": {"event": "$pageview", "distinct_id": "ann", "properties": {"$current_url": "/"}} | AT,
    "Amplitude": AMPLITUDE | {"time": 1767225600000},
    "Amplitude, dated": AMPLITUDE | AT,
    "Mixpanel": {"event": "Signed up", "properties": {"distinct_id": "ann", "time": 1767225600}},
    "GA4": {"event_name": "purchase", "user_id": "ann"} | AT,
    "event": ANN | {"event": "purchase"},
    "event on a page": ANN | {"event": "newsletter", "url": "/", "eventType": None},
    "type on a page": ANN | {"type": "Click", "page": "/"},
    "kind": ANN | {"kind": "purchase", "url": "/thanks"},
    "action": ANN | {"action": "subscribe"},
    "name with revenue": ANN | {"name": "Upgrade", "url": "/", "revenue": 5},
    "an event on any page": ANN | {"type": "event", "url": "/", "name": "play"},
    "a signup on its page": ANN | {"type": "signup", "url": "/signup"},
    "a view of something else": ANN | {"action": "view", "video": "v1"},
    "two names that differ": ANN | {"event": "page_view", "eventName": "purchase", "url": "/"},
}
OURS = {
    "a page's type and name": (ANN | {"url": "/", "type": "article", "name": "Tea", "action": "edit"}, "page_view"),
    "a page view that says so": (ANN | {"page": "/", "event": "page_view", "type": "page"}, "page_view"),
    "an event as a property": (ANN | {"eventType": "purchase", "event": "Concert", "type": "track"}, "purchase"),
    "Segment's other names": (SEGMENT | {"url": "/"}, "page_view"),
    "a time and data": (ANN | {"event_type": "play", "time": 12, "data": [1], "device_id": "d"}, "play"),
    "no page": (ANN | {"name": "Ann", "event": None}, "page_view"),
    "a page view with no page": (ANN | {"event": "page_view"}, "page_view"),
    "a page with no URL": (ANN | {"type": "page", "name": "Signup"}, "page_view"),
    "a page view that came of a click": (ANN | {"event": "pageview", "url": "/", "action": "click"}, "page_view"),
    "an event's page": (ANN | {"type": "event", "url": "/events/1"}, "page_view"),
    "a page that is named for an action": (ANN | {"name": "Signup", "url": "/signup"}, "page_view"),
    "Amplitude's names as properties": (ANN | {"eventType": "a", "event_properties": {}, "device_id": "d"}, "a"),
}


def decoded(document):
    value = json.dumps(document).encode()
    return decode_batch([Message(topic="t", partition=0, offset=0, key=b"ann", value=value, timestamp=(1, 0))])


@pytest.mark.parametrize("name", FOREIGN)
def test_another_shape_is_refused_with_the_way_out(name):
    (error,) = decoded(FOREIGN[name]).unreadable.values()
    assert error.reason == "unknown_shape"
    assert "`clickstream bridge TOPIC`" in str(error)


@pytest.mark.parametrize("name", OURS)
def test_our_shape_may_have_any_extra_keys(name):
    document, event_type = OURS[name]
    (event,) = decoded(document).events.to_dicts()
    extra = document.keys() - {"userId", "timestamp", "url", "page", "eventType", "event_type"}
    assert event["event_type"] == event_type
    assert json.loads(event["properties"]) == {key: document[key] for key in extra}
