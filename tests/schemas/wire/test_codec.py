import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from itertools import product
from typing import get_args

import fastavro
import pytest

from clickstream.schemas import ClickEvent, UnreadableRecord, decode, encode
from clickstream.schemas.wire.avro import CURRENT, FIELD_NAMES, SCHEMAS
from clickstream.schemas.wire.codec import Reason
from support import ROOT

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
FULL = ClickEvent(
    event_id="e1",
    event_type="buy",
    user_id="zoë",
    timestamp=NEW_YEAR,
    received_at=1767225600001,
    source="shop",
    version="2",
    correlation_id="c",
    site="eu",
    origin="import",
    anonymous_id="a",
    url="/u",
    referrer="/r",
    title="T",
    element="el",
    user_agent="UA",
    country="DE",
    revenue=Decimal("-1.5"),
    currency="EUR",
    properties={"n": 1},
)
# By Avro's rules: numbers and lengths are zigzag varints, and 02 picks the branch of a union that is not null.
VERSION_1 = (
    bytes.fromhex("c301 702c3343e4f6ae58")
    + b"\x04e1\x06buy\x08zo\xc3\xab"
    + bytes.fromhex("80a0d5edee66 82a0d5edee66")
    + b"\x02\x08shop\x02\x022\x02\x02c\x04eu\x0cimport\x02\x02a\x02\x04/u\x02\x04/r\x02\x02T\x02\x04el\x02\x04UA"
    + b'\x02\x04DE\x02\xaf\xea\x01\x02\x06EUR\x02\x0e{"n":1}'
)


def plain(**fields):
    return json.dumps({"timestamp": 1767225600000} | fields).encode()


def test_the_bytes_of_version_1_never_change():
    assert encode(FULL) == VERSION_1
    assert decode(VERSION_1) == FULL


def test_the_units_of_version_1_never_change():
    # The fingerprint ignores logical types, so the header would not show such a change.
    types = {field["name"]: field["type"] for field in json.loads(SCHEMAS[0].text)["fields"]}
    assert types["timestamp"] == types["receivedAt"] == {"type": "long", "logicalType": "timestamp-millis"}


def test_an_event_with_only_defaults_comes_back_the_same():
    event = ClickEvent(anonymous_id="a")
    assert decode(encode(event), b"another key", event_id="another id", received_at=5) == event


def test_every_schema_file_is_known_and_the_last_has_the_events_fields():
    files = sorted((ROOT / "schemas").glob("*.avsc"))
    assert {schema.text for schema in SCHEMAS} == {file.read_text() for file in files}
    assert len({schema.header for schema in SCHEMAS}) == len(files)
    assert [field["name"] for field in CURRENT.parsed["fields"]] == list(FIELD_NAMES)


@pytest.mark.parametrize(("writer", "reader"), list(product(range(len(SCHEMAS)), repeat=2)))
@pytest.mark.parametrize("event", [FULL, ClickEvent(user_id="u")], ids=["full", "least"])
def test_every_schema_version_reads_every_other(writer, reader, event):
    writer, reader = SCHEMAS[writer], SCHEMAS[reader]
    record = fastavro.schemaless_reader(io.BytesIO(encode(event)[10:]), CURRENT.parsed)
    body = io.BytesIO()
    fastavro.schemaless_writer(body, writer.parsed, record)
    read = fastavro.schemaless_reader(io.BytesIO(body.getvalue()), writer.parsed, reader.parsed)
    shared = read.keys() & {field["name"] for field in writer.parsed["fields"]}
    assert {name: read[name] for name in shared} == {name: record[name] for name in shared}
    assert decode(writer.header + body.getvalue()).event_id == event.event_id


def test_properties_that_are_no_json_object_cost_no_event():
    assert decode(VERSION_1.replace(b'{"n":1}', b'{"n":1]')).properties == {"unparsed": '{"n":1]'}


def test_the_least_json_is_a_page_and_a_time():
    event = decode(plain(page="/home"), b"user-123", event_id="0-3-7", received_at=1767225601000)
    assert event == ClickEvent(
        event_id="0-3-7", user_id="user-123", url="/home", timestamp=NEW_YEAR, received_at="2026-01-01T00:00:01Z"
    )


@pytest.mark.parametrize("camel", [True, False])
def test_json_takes_every_field_in_either_case(camel):
    assert decode(b"\xef\xbb\xbf \n" + FULL.model_dump_json(by_alias=camel).encode()) == FULL


@pytest.mark.parametrize(
    ("fields", "user"),
    [({"userId": 0}, "0"), ({"userId": "null"}, "key"), ({"anonymousId": "a"}, "a"), ({"userId": None}, "key")],
)
def test_the_key_names_the_user_only_where_the_value_does_not(fields, user):
    assert decode(plain(**fields), b"key").user_id == user


def test_json_numbers_are_exact_and_its_text_is_repaired():
    event = decode(b'{"timestamp": 1767225600, "userId": 9007199254740993.0, "title": "\\ud83d\\u0000\xff"}')
    assert (event.user_id, event.title) == ("9007199254740993", "\ufffd" * 3)
    assert event.received_at == NEW_YEAR


def test_other_json_keys_become_properties_except_addresses():
    value = plain(plan="pro", ip="hidden", properties={"via": ["2001:db8::1", "192.0.2.1:80", "x"], "build": "1.2.3.4"})
    assert decode(value, b"u").properties == {"plan": "pro", "via": ["x"], "build": "1.2.3.4"}


UNREADABLE = [
    (None, "tombstone", "no value"),
    (b"", "empty", "is empty"),
    (b"\xff\xfe garbage", "unknown_format", "neither Avro nor"),
    (b"[1]", "unknown_format", "JSON object"),
    (b"\xc3\x01" + bytes(range(8)) + VERSION_1[10:], "unknown_schema", "0001020304050607"),
    (b"\x00\x00\x00\x00\x07" + VERSION_1[10:], "unknown_schema", "schema 7, but schema_registry.url is not set"),
    (VERSION_1[:5], "bad_avro", "inside its header"),
    (VERSION_1[:-1], "bad_avro", "cut off"),
    (VERSION_1.replace(b"buy", b"b\xffy"), "bad_avro", "damaged"),
    (b'{"page": ', "bad_json", "cannot be read"),
    (b'{"a":' * 50_000, "bad_json", "cannot be read"),
    (plain(userId="u", event="purchase"), "unknown_shape", "`event` in place of `eventType`"),
    (b'{"userId": "u"}', "invalid_event", "no timestamp"),
    (plain(), "invalid_event", "neither a userId"),
    (plain(userId={}), "invalid_event", "not dict"),
    (plain(userId="u", timestamp="yesterday"), "invalid_event", "^timestamp"),
    (plain(userId="u", properties="text"), "invalid_event", "^properties"),
    (VERSION_1.replace(b"import", b"export"), "invalid_event", "^origin"),
]


@pytest.mark.parametrize(("value", "reason", "detail"), UNREADABLE, ids=[case[1] for case in UNREADABLE])
def test_an_unreadable_record_says_why(value, reason, detail):
    with pytest.raises(UnreadableRecord, match=detail) as raised:
        decode(value)
    assert raised.value.reason == reason


def test_every_reason_has_a_case():
    assert {case[1] for case in UNREADABLE} == set(get_args(Reason))
