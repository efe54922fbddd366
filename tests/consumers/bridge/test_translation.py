"""From a record to its events, with no Kafka."""

import json
import random
from decimal import Decimal

import pytest
from confluent_kafka import Message

from clickstream.common.settings.bridges import BridgeSettings
from clickstream.consumers.bridge.translation import Translator
from clickstream.consumers.runtime.sources import Source
from clickstream.producers.importer import ImportOptions
from clickstream.producers.importer.layouts.exports import SNOWPLOW
from clickstream.producers.importer.run import read_files
from clickstream.schemas import ClickEvent, encode
from clickstream.schemas.wire.batch import to_batch
from support.bridging import as_bytes

SENT = 1_772_500_000_000
AT, AT_MS = "2026-03-02T10:00:00Z", 1_772_445_600_000
CHROME = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0"
_CALL = {"messageId": "m", "timestamp": AT}
_REQUEST = {"remote_addr": "203.0.113.1", "time_iso8601": AT, "status": 200, "http_user_agent": CHROME}
_ENRICHED = {"event": "page_view", "event_id": "e", "domain_userid": "d", "derived_tstamp": "2026-03-02 10:00:00.000"}
# Each record, with some of the fields that its event must have.
SHAPES = {
    "segment from a server": (
        _CALL | {"type": "page", "userId": "ann", "context": {"page": {"url": "/a"}, "campaign": {"source": "x"}}},
        {"event_type": "page_view", "user_id": "ann", "url": "/a?utm_source=x", "event_id": "m"},
    ),
    "segment refund": (
        _CALL | {"type": "track", "event": "Order Refunded", "userId": "ann", "properties": {"total": 2.5}},
        {"event_type": "Order Refunded", "revenue": -25_000},
    ),
    "segment checkout": (
        _CALL | {"type": "track", "event": "Checkout Started", "anonymousId": "a", "properties": {"revenue": 9}},
        {"user_id": "a", "anonymous_id": "a", "revenue": None},
    ),
    "segment sign-in": (
        _CALL | {"type": "identify", "userId": "ann", "anonymousId": "a", "traits": {"title": "Dr"}},
        {"event_type": "identify", "user_id": "ann", "anonymous_id": "a", "title": None},
    ),
    "snowplow": (
        _ENRICHED | {"app_id": "shop", "user_id": None, "page_url": "https://shop.example/"},
        {"user_id": "d", "event_id": "e", "url": "https://shop.example/"},
    ),
    "amplitude": (
        {"$insert_id": "i", "event_id": 7, "user_id": None, "device_id": "d", "event_time": "2026-03-02 10:00:00"}
        | {"event_type": "[Amplitude] Page Viewed", "event_properties": {"[Amplitude] Page Location": "/tea"}},
        {"event_type": "page_view", "event_id": "i", "user_id": "d", "url": "/tea"},
    ),
    "posthog with its properties as text": (
        {"distinct_id": "ann", "event": "signed up", "timestamp": AT, "properties": '{"$current_url": "/join"}'},
        {"event_type": "signed up", "url": "/join"},
    ),
    "posthog told by its type": (
        {"distinct_id": "ann", "event": "$screen", "timestamp": AT, "properties": {"$screen_name": "Cart"}},
        {"event_type": "page_view", "url": "Cart"},
    ),
    "the same keys with another type": (
        {"distinct_id": "ann", "event": "own", "timestamp": AT, "properties": {"$screen_name": "Cart"}},
        {"event_type": "own", "url": None},
    ),
    "ga4": (
        {"user_pseudo_id": "p", "event_name": "purchase", "event_timestamp": AT_MS * 1000}
        | {"event_params": [{"key": "value", "value": {"double_value": 3.5}}]},
        {"user_id": "p", "revenue": 35_000},
    ),
    "nginx": (_REQUEST | {"request": "GET /tea HTTP/1.1"}, {"url": "/tea", "user_agent": CHROME}),
    "nginx with a user": (_REQUEST | {"request": "GET / HTTP/1.1", "user_id": "ann"}, {"user_id": "ann"}),
    "nginx without": (_REQUEST | {"request": "GET / HTTP/1.1", "user_id": "-"}, {"url": "/"}),
    "usual names": (
        {"User ID": 7, "ts": AT_MS // 1000, "page": {"url": "/a"}, "action": "click", "ip": "203.0.113.1", "n": 1},
        {"user_id": "7", "url": "/a", "event_type": "click", "properties": '{"page":{"url":"/a"},"n":1}'},
    ),
}


def translator(settings, **options):
    return Translator(settings, BridgeSettings(topic="in", **options), Source("in").settings(settings))


def outcome(reader, value, sent=SENT, **parts):
    return reader.translate(Message(value=as_bytes(value), **parts), (2, 7, sent))


def event(settings, value, parts={}, **options):  # noqa: B006
    found = outcome(translator(settings, **options), value, **parts)
    assert found.refusal is None
    (only,) = found.events
    return only


@pytest.mark.parametrize("name", SHAPES)
def test_a_record_gives_the_event_that_a_file_of_it_does(offline, tmp_path, name):
    record, expected = SHAPES[name]
    found = event(offline, record)
    assert {field: found.get(field) for field in expected} == expected
    assert (found["timestamp"], found["received_at"], found["origin"]) == (AT_MS, SENT, "live")

    (file := tmp_path / "one.jsonl").write_text(json.dumps(record) + "\n")
    with read_files(offline, [file], ImportOptions(), lambda *_: None) as (_, staging):
        (imported,) = [row for batch in staging.in_time_order() for row in batch.to_pylist()]
    for field in imported.keys() - {"event_id", "received_at", "origin", "source"}:
        assert found.get(field) == imported[field], field


def test_an_event_does_not_depend_on_what_was_read_before(offline):
    records = [record for record, _ in SHAPES.values()]
    for options in ({}, {"map": {"url": "ctx.page"}}):
        alone = [outcome(translator(offline, **options), record).events for record in records]
        for seed in range(5):
            reader, order = (
                translator(offline, **options),
                random.Random(seed).sample(range(len(records)), len(records)),
            )
            assert [outcome(reader, records[index]).events for index in order] == [alone[index] for index in order]


def test_what_a_record_lacks_comes_from_its_place_in_kafka(offline):
    found = event(offline, {"uid": "ann", "ts": None}, event_type="purchase")
    assert (found["event_id"], found["timestamp"]) == (f"in-2-7-{SENT}", SENT)
    assert (found["event_type"], found["source"]) == ("purchase", "bridge-in")
    assert "no time" in str(outcome(translator(offline), {"uid": "ann"}, sent=-1).refusal)
    assert outcome(translator(offline), {"uid": "ann", "ts": AT}, sent=-1).events[0]["received_at"] == AT_MS


@pytest.mark.parametrize(
    ("path", "record", "user"),
    [
        ("a.b.c.d.e", {"a": {"b": {"c": {"d": {"e": "ann"}}}}}, "ann"),
        ("people.1.id", {"people": [{"id": "bob"}, {"id": "ann"}]}, "ann"),
        ("a.b", {"a.b": "ann"}, "ann"),
        ("Who.ID", {"who": {"id": 12345678901234567890}}, "12345678901234567890"),
        ("one|two.id", {"one": None, "two": {"id": "ann"}}, "ann"),
        ("one|two.id", {"one": "ann"}, "ann"),
        ("who", {"anonymous_id": "a", "username": "guest"}, "a"),
        ("who", _CALL | {"type": "page", "userId": "ann"}, "ann"),
        ("who", _CALL | {"type": "page", "userId": "ann", "who": "bob"}, "bob"),
        ("kafka.key", {}, "ff00"),
        ("kafka.headers.who", {}, "zoë"),
    ],
)
def test_a_path_names_a_field(offline, path, record, user):
    parts = {"key": b"\xff\x00", "headers": [("who", "zoë".encode())]}
    found = event(offline, record, parts, map={"userId": path})
    assert found["user_id"] == user
    assert "kafka" not in (found.get("properties") or "")


def test_a_key_with_no_value_is_no_rival_and_an_empty_object_is_no_text(offline):
    assert event(offline, {"user": None, "user_id": "ann", "page": {}})["user_id"] == "ann"


def test_a_batch_gives_each_event_an_id_and_an_order_with_items_is_no_batch(offline):
    reader, items = translator(offline), [{"uid": "ann"}, {"uid": "bob"}]
    for batch in (items, {"batch": items, "sentAt": AT}):
        assert [each["event_id"] for each in outcome(reader, batch).events] == [f"in-2-7-{SENT}-{n}" for n in (0, 1)]
    assert len(outcome(translator(offline, map={"userId": "uid"}), {"events": items}).events) == 2
    assert event(offline, {"uid": "eve", "items": items})["user_id"] == "eve"
    assert "among: buyer, items" in str(outcome(reader, {"buyer": "eve", "items": [{"sku": 1}]}).refusal)
    refused = outcome(reader, [*items, 3])
    assert (refused.events, str(refused.refusal)) == ((), "event 3 of 3: it is not an object")


def test_other_framings_of_an_event(offline):
    enriched = "\t".join(_ENRICHED.get(name, "") for name in SNOWPLOW.header).encode()
    assert event(offline, enriched)["event_id"] == "e"
    assert event(offline, {"schema": {"type": "struct", "fields": []}, "payload": {"uid": "ann"}})["user_id"] == "ann"
    assert event(offline, b'\xef\xbb\xbf \r\n{"uid": "ann"}\r\n')["user_id"] == "ann"
    ours = ClickEvent(user_id="ann", event_type="purchase", revenue=Decimal("1.5"), properties={"a": 1}, site="eu")
    found = event(offline, encode(ours))
    assert [found[name] for name in ("event_id", "revenue", "properties", "site")] == [
        *(ours.event_id, 15_000, '{"a":1}', "eu")
    ]


def test_the_collectors_rules_for_orders_and_denied_names_hold(offline):
    sale = _CALL | {"type": "track", "event": "Order Completed", "userId": "ann"}
    sale["properties"] = {"order_id": "o-1", "total": 5, "email": "ann@shop.example", "url": "/?email=a&b=1"}
    found = event(offline.replace(collector={"deny": ["email"]}), sale)
    assert (found["event_id"], found["url"]) == ("Order Completed:o-1", "/?b=1")
    assert "email" not in found["properties"]


def test_tombstones_and_requests_for_no_page_are_skipped(offline):
    reader = translator(offline)
    assert outcome(reader, None) == ((), (), ["a tombstone"], None, ())
    assert outcome(reader, _REQUEST | {"request": "GET /a.css HTTP/1.1"}).skipped == ["an asset or a download"]


def test_a_logs_mapping_is_shown_in_its_own_keys(offline):
    (reading,) = outcome(translator(offline), SHAPES["nginx"][0]).readings
    assert reading.columns == {
        "eventType": "(each request for a page)",
        "userId": "(remote_addr, http_user_agent)",
        "timestamp": "time_iso8601",
        "url": "request",
        "userAgent": "http_user_agent",
    }


def test_addresses_are_hashed_on_several_machines_only_under_a_shared_key(offline):
    shared, (record, _) = offline.replace(store={"url": "postgresql://db.example/clicks"}), SHAPES["nginx"]
    assert "Set visitor_key" in str(outcome(translator(shared), record).refusal)
    assert len(event(shared.replace(visitor_key="k"), record)["user_id"]) == 24


@pytest.mark.parametrize(
    ("value", "reason", "words"),
    [
        (b"", "empty", "empty"),
        (b"hello", "unknown_format", "neither"),
        (b'{"uid": ', "bad_json", "cannot be read"),
        (b"[" * 100_000, "bad_json", "cannot be read"),
        (b"\x00\x00\x00\x00\x07abc", "unknown_schema", "schema_registry.url"),
        ({"buyer": {"name": "ann"}}, "invalid_event", "among: buyer, buyer.name. Choose one with --map userId=PATH"),
        ({"uid": None}, "invalid_event", "neither a userId"),
        ({"uid": "a", "user_id": "b"}, "invalid_event", "Several columns could be userId"),
        ({"uid": "a", "ts": "soon"}, "invalid_event", "timestamp: 'soon'"),
        ({"uid": "a", "ts": "01/02/2026"}, "invalid_event", "--dates"),
        ({"uid": "a", "url": ["/"]}, "invalid_event", "expected text"),
        ({"uid": "a", "note": "x" * 600_000}, "invalid_event", "512 KiB"),
        ({"uid": "a", "source": "dlq-redrive:metrics:"}, "invalid_event", "dlq-redrive"),
        (b'{"uid": "a", "deep": ' + b"[" * 100 + b"]" * 100 + b"}", "invalid_event", "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(offline, value, reason, words):
    refusal = outcome(translator(offline), value).refusal
    assert (refusal.reason, words in str(refusal)) == (reason, True), refusal


def test_no_value_of_any_type_in_a_known_shape_stops_the_bridge(offline):
    odd = [None, True, 0, -1, 1e308, "", "-", "\ud800", "\x00", "{", "[1]", [], [[]], [{}], {}, {"a": {}}, 10**40]
    reader, chance, events = translator(offline, map={"title": "a.0.b"}), random.Random(1), 0

    def spoiled(value):
        if chance.random() < 0.12:
            return chance.choice(odd)
        return {key: spoiled(item) for key, item in value.items()} if type(value) is dict else value

    for record, _ in [*SHAPES.values()] * 60:
        found = outcome(reader, spoiled(record))
        assert found.refusal or found.events or found.skipped
        events += len(to_batch(found.events))
    assert events > 400
