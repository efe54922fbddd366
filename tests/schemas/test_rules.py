"""The contract of the event's rules: every way in gets the same inputs, and differs only by a named option."""

import csv
import io
import json
import threading
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from confluent_kafka import Message
from hypothesis import given, settings
from hypothesis import strategies as st

from clickstream.admin import work_app
from clickstream.admin.tail import tail
from clickstream.common import ClickstreamError, Settings
from clickstream.common.database import Database
from clickstream.consumers import App
from clickstream.consumers.testing import TestKit
from clickstream.producers import ClickProducer, outbox
from clickstream.producers.client.sender import record_of
from clickstream.producers.collector import native
from clickstream.producers.collector.countries import Countries
from clickstream.producers.collector.drafts import Caller
from clickstream.producers.collector.records import RecordMaker, RequestFacts
from clickstream.producers.importer import ImportOptions, run
from clickstream.producers.importer.exported import COLUMNS
from clickstream.producers.outbox.relay import Relay
from clickstream.producers.testing import FakeProducer
from clickstream.schemas import ClickEvent, decode, encode
from clickstream.schemas.rules import Rules
from clickstream.schemas.wire.avro import FIELDS, encode_record
from clickstream.schemas.wire.batch import decode_batch, encode_batch
from support.archive import archived
from support.bridging import drain_bridge, make_topic, produce
from support.collector import post, start_collector, stored_events
from support.pipeline import drain_archive, send_raw

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
NOW = int(NOON.timestamp()) * 1000 + 60_000
BASE = {"event_id": "e", "user_id": "ann", "timestamp": "2026-01-01T12:00:00Z", "event_type": "buy", "site": "shop"}
BASE |= {"source": "till"}
REFUSED = "refused"
PLAIN = Settings()


def by_python(fields):
    return decode(record_of(ClickEvent(**fields)).value)


def by_topic(fields):
    return decode(json.dumps(fields).encode())


def by_topic_in_columns(fields):
    message = Message(topic="t", partition=0, offset=0, value=json.dumps(fields).encode(), timestamp=(1, NOW))
    decoded = decode_batch([message])
    for error in decoded.unreadable.values():
        raise error
    return decode(encode_record(*decoded.events.to_dicts()))


def by_collector(fields, settings=PLAIN):
    (draft,) = native.adapt([json.loads(json.dumps(fields))], Caller()).drafts
    maker = RecordMaker(settings, Countries(settings.collector))
    return decode(maker.event(draft, None, RequestFacts("http", NOW, None, None))[0].value)


def imported(text, settings, encoding="utf-8"):
    Path("file").write_text(text, encoding="utf-8", errors="replace")
    with run.read_files(settings, ["file"], ImportOptions(encoding=encoding), lambda *_: None) as (report, staging):
        values = [value for batch in staging.in_time_order() for value in encode_batch(batch)]
    if report.rejected:
        raise ValueError(report.rejects_file.read_text())
    return decode(*values)


def by_json_lines(fields, settings=PLAIN):
    return imported(json.dumps(fields), settings)


def by_csv(fields, settings=PLAIN):
    """This takes the fast path, on columns."""
    cells = [json.dumps(value) if isinstance(value, dict) else value for value in fields.values()]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([fields, cells])
    return imported(text.getvalue(), settings)


def by_export(fields, settings=PLAIN):
    return imported(json.dumps(dict.fromkeys(COLUMNS) | fields), settings)


FILE = {"required", "read_time", "read_amount", "privacy"}
# Each way in, with the options that it sets.
WAYS = {
    by_python: set(),
    by_topic: {"required", "privacy"},
    by_topic_in_columns: {"required", "privacy"},
    by_collector: {"read_time", "corrects_clocks", "keeps_unreadable_revenue", "deduplicates_orders", "privacy"},
    by_json_lines: FILE,
    by_csv: FILE,
    by_export: {"required", "read_time", "takes_properties_as_text"},
}
DEEP = json.loads('{"a":' * 33 + "1" + "}" * 33)
AT_RECEIPT = {"timestamp": datetime.fromtimestamp(NOW / 1000, UTC)}
# What is given, what comes of it, and what comes of it instead under an option.
CASES = {
    "plain": ({"url": "https://a.example/é", "title": "Tea"}, {"url": "https://a.example/é", "title": "Tea"}, {}),
    "number as id": ({"user_id": 0, "anonymous_id": 2**64}, {"user_id": "0", "anonymous_id": str(2**64)}, {}),
    "anonymous": ({"user_id": None, "anonymous_id": "a"}, {"user_id": "a", "anonymous_id": "a"}, {}),
    "printed nothing": ({"user_id": "undefined", "anonymous_id": "a"}, {"user_id": "a", "anonymous_id": "a"}, {}),
    "no anonymous id": ({"anonymous_id": "[object Object]"}, {"anonymous_id": None}, {}),
    "no user": ({"user_id": "null"}, REFUSED, {}),
    "empty text": ({"url": "", "title": None}, {"url": None, "title": None}, {}),
    "broken text": ({"title": "a\x00b"}, {"title": "a\ufffdb"}, {}),
    "offset": ({"timestamp": "2026-01-01T17:30:00.0009+05:30"}, {}, {}),
    "seconds": ({"timestamp": 1767268800}, {}, {}),
    "nanoseconds": ({"timestamp": "1767268800000999999"}, {}, {}),
    "no zone": ({"timestamp": "2026-01-01T12:00:00"}, REFUSED, {"read_time": {}}),
    "no time": ({"timestamp": "never"}, REFUSED, {"corrects_clocks": AT_RECEIPT}),
    "before 1970": ({"timestamp": "1969-12-31T00:00:00Z"}, REFUSED, {"corrects_clocks": AT_RECEIPT}),
    "tomorrow": (
        {"timestamp": "2026-01-02T12:00:00Z"},
        {"timestamp": NOON.replace(day=2)},
        {"corrects_clocks": AT_RECEIPT},
    ),
    "revenue": ({"revenue": 19.99, "currency": "EUR"}, {"revenue": Decimal("19.99"), "currency": "EUR"}, {}),
    "refund": ({"revenue": "-0.00025"}, {"revenue": Decimal("-0.0002")}, {}),
    "decimal comma": (
        {"revenue": "19,99"},
        REFUSED,
        {
            "read_amount": {"revenue": Decimal("19.99")},
            "keeps_unreadable_revenue": {"properties": {"revenue": "19,99"}},
        },
    ),
    "no amount": ({"revenue": "free"}, REFUSED, {"keeps_unreadable_revenue": {"properties": {"revenue": "free"}}}),
    "too much": ({"revenue": "2000000000"}, {"properties": {"revenue": "2000000000"}}, {}),
    "order": (
        {"revenue": 5, "properties": {"order_id": 7}},
        order := {"revenue": 5, "properties": {"order_id": 7}},
        {"deduplicates_orders": order | {"event_id": "buy:7"}},
    ),
    "order in camel case": (
        {"revenue": 5, "properties": {"order_id": None, "orderId": "a"}},
        order := {"revenue": 5, "properties": {"order_id": None, "orderId": "a"}},
        {"deduplicates_orders": order | {"event_id": "buy:a"}},
    ),
    "refund of an order": (refund := {"revenue": -5, "properties": {"order_id": 7}}, refund, {}),
    "properties": ({"properties": {"a": [1, {"b": None}]}}, {"properties": {"a": [1, {"b": None}]}}, {}),
    "address": (
        {"properties": {"ip": "x", "via": ["192.0.2.1", "y"]}},
        {"properties": {"ip": "x", "via": ["192.0.2.1", "y"]}},
        {"privacy": {"properties": {"via": ["y"]}}},
    ),
    "too deep": ({"properties": DEEP}, REFUSED, {}),
}


def outcome(way, fields):
    """The fields that a sender does not fill in for itself."""
    try:
        event = way(fields)
    except (ValueError, ClickstreamError):
        return REFUSED
    return event.model_dump(exclude={"origin", "received_at"})


def whole(expected):
    if expected == REFUSED:
        return REFUSED
    empty = dict.fromkeys(set(FIELDS) - {"origin", "received_at"})
    return empty | BASE | {"timestamp": NOON, "properties": {}} | expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_each_way_in_gives_the_same_event_unless_an_option_says_otherwise(way, case):
    fields, usual, differences = CASES[case]
    expected = next((instead for option, instead in differences.items() if option in WAYS[way]), usual)
    assert outcome(way, BASE | fields) == whole(expected)


@pytest.mark.parametrize("way", WAYS)
def test_stored_data_needs_its_own_time(way):
    assert (outcome(way, BASE | {"timestamp": None}) == REFUSED) == ("required" in WAYS[way])


@pytest.mark.parametrize("way", WAYS)
def test_only_an_export_has_its_properties_as_any_text(way):
    found = outcome(way, BASE | {"properties": "{broken"})
    assert found == whole(
        {"properties": {"unparsed": "{broken"}} if "takes_properties_as_text" in WAYS[way] else REFUSED
    )


# Kafka has already taken what is in the topic.
@pytest.mark.parametrize("way", [way for way in WAYS if way not in (by_topic, by_topic_in_columns)])
@pytest.mark.parametrize(("over", "is_refused"), [(0, False), (1, True)])
def test_the_limit_of_size_is_the_same(way, over, is_refused):
    # The user, the source and the id count twice, for the key and the headers. Origins differ in length.
    others = sum(map(len, ["e", "ann", "till"] * 2 + ["buy", "shop", "import" if "required" in WAYS[way] else "live"]))
    assert (outcome(way, BASE | {"title": "x" * ((512 << 10) - others + over)}) == REFUSED) == is_refused


@pytest.mark.parametrize("way", WAYS)
def test_the_options_listed_here_are_those_that_the_way_in_sets(way, monkeypatch):
    used, check = [], Rules.check
    monkeypatch.setattr(Rules, "check", lambda rules, fields: used.append(rules) or check(rules, fields))
    outcome(way, BASE | {"user_id": None})  # The fast path leaves a bad row to the rules.
    assert {name for name in Rules.__slots__ if getattr(used[0], name) != getattr(Rules(), name)} == WAYS[way]


TEXT = st.none() | st.integers() | st.text("aé€/\"'\\,", max_size=5)


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        dict.fromkeys(["anonymous_id", "version", "correlation_id", "title", "element", "country", "currency"], TEXT)
        | {
            "timestamp": st.integers(10**12, NOW),
            "revenue": st.none() | st.integers(-(10**9), 10**9),
            "properties": st.dictionaries(st.sampled_from("abc"), TEXT | st.lists(TEXT, max_size=2)),
        }
    )
)
def test_any_ordinary_event_is_the_same_by_every_way(fields):
    expected = outcome(by_python, BASE | fields)
    assert expected != REFUSED
    assert {way.__name__: outcome(way, BASE | fields) for way in WAYS} == {way.__name__: expected for way in WAYS}


def test_the_model_has_the_fields_of_the_schema():
    assert tuple(ClickEvent.model_fields) == FIELDS


REDACT = ["email", r"\btok_\w+", r"^\d{4} \d{4}$"]
IDS = {name: f"{name}@shop.example" for name in ("event_id", "user_id", "anonymous_id", "correlation_id")}
LEAKING = {
    "url": "https://shop.example/u/ann%40shop.example/logo@2x.png?next=%3Fe%3Dann%2540shop.example&t=tok_1&q=a+b",
    "referrer": "https://mail.example/@handle?to=jörg@müller.de#top",
    "title": "Hello, ann&#64;shop.example!",
    "element": "1234+5678",
    "properties": {"to": [{"ann@shop.example": 'x"ann\\u0040shop.example'}], "card": "1234 5678", "pkg": "a@1.2.3"},
}
CLEAN = {
    "url": "https://shop.example/u/[redacted]/logo@2x.png?next=%3Fe%3D[redacted]&t=[redacted]&q=a+b",
    "referrer": "https://mail.example/@handle?to=[redacted]#top",
    "title": "Hello, [redacted]!",
    "element": "[redacted]",
    "properties": {"to": [{"[redacted]": 'x"[redacted]'}], "card": "[redacted]", "pkg": "a@1.2.3"},
}


def by_fake_producer(fields, settings):
    with FakeProducer(settings) as producer:
        producer.send(ClickEvent(**fields))
    return producer.events[0]


def by_outbox_row(fields, settings):
    with sa.create_engine("sqlite://").begin() as connection:
        outbox.create_tables(connection)
        outbox.add(connection, ClickEvent(**fields), settings=settings)
        return decode(connection.scalar(sa.select(outbox.table.c.value)))


def by_emit(fields, settings):
    app = App()

    @app.handler("go")
    def emitting(event, ctx):
        ctx.emit(ClickEvent(**fields))

    with TestKit(app, settings) as kit:
        return kit.run([ClickEvent(user_id="a", event_type="go")]).emitted[0]


@pytest.mark.parametrize(
    "way", [by_collector, by_json_lines, by_csv, by_export, by_fake_producer, by_outbox_row, by_emit]
)
@pytest.mark.parametrize("given", [LEAKING, CLEAN], ids=["once", "again"])
def test_redact_gives_the_same_event_by_every_way(way, given):
    event = way(BASE | IDS | given, PLAIN.replace(redact=REDACT))
    assert event.model_dump(exclude={"origin", "received_at"}) == whole(IDS | CLEAN)


def test_redact_holds_on_the_way_into_kafka(settings, spawn):
    settings, event = settings.replace(redact=REDACT), ClickEvent(**BASE | IDS | LEAKING)
    collector, user = start_collector(spawn, settings), IDS["user_id"]
    with ClickProducer(settings) as producer:
        producer.send(event)
        with producer.transaction():
            producer.send(event)
    with closing(Database(settings)) as database:
        with database.transaction() as connection:
            outbox.create_tables(connection)
            outbox.add(connection, event)
        Relay(settings, database).run(threading.Event(), drain=True)
    make_topic(settings, other := f"{settings.topic.name}-other")
    produce(settings, other, [BASE | IDS | LEAKING])
    drain_bridge(settings, other)
    post(collector, BASE | IDS | LEAKING)
    found = stored_events(settings)
    assert [each.model_dump(include={*IDS, *CLEAN}) for each in found] == [IDS | CLEAN] * 5

    page = {name: LEAKING[name] for name in ("url", "referrer", "title")}
    segment = {"userId": user, "event": "buy", "context": {"page": page}, "properties": LEAKING["properties"]}
    post(collector, segment, "/v1/track")
    custom = json.dumps({"data": {"schema": "iglu:a/buy/jsonschema/1-0-0", "data": LEAKING["properties"]}})
    snowplow = {"e": "ue", "uid": user, "url": page["url"], "refr": page["referrer"], "page": page["title"]}
    post(collector, {"data": [snowplow | {"ue_pr": custom}]}, "/com.snowplowanalytics.snowplow/tp2")
    expected = {name: CLEAN[name] for name in (*page, "properties")}
    assert [each.model_dump(include=set(expected)) for each in stored_events(settings)] == [expected] * 7


def test_redact_holds_for_those_who_read_what_others_wrote(settings):
    settings, fields, app, handled = settings.replace(redact=REDACT), BASE | IDS | LEAKING, App(), []
    repaired = fields | {"event_id": "2", "timestamp": "1767268800", "country": 49}  # It is read singly.
    values = [
        encode(ClickEvent(**fields)),
        *(json.dumps(each).encode() for each in (fields | {"event_id": "1"}, repaired)),
    ]
    send_raw(settings, values, IDS["user_id"].encode())

    @app.handler("*", start="beginning")
    def handle(event, ctx):
        handled.append(event)

    work_app(app, settings, threading.Event(), drain=True)
    drain_archive(settings)
    tailed = [event for _, event in tail(settings, threading.Event(), drain=True)]
    rows = [row | {"properties": json.loads(row["properties"])} for row in archived(settings)]
    expected = CLEAN | {"user_id": IDS["user_id"]}
    found = [{name: each[name] for name in expected} for each in (*map(vars, handled + tailed), *rows)]
    assert found == [expected] * 9
    assert {(row["page"], row["referrer_host"]) for row in rows} == {("/u/[redacted]/logo@2x.png", "mail.example")}
