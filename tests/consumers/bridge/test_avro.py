"""Other people's Avro, written by Confluent's serializer under a real registry."""

import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka import Message
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from clickstream.common.errors import Unavailable
from clickstream.common.settings.bridges import BridgeSettings
from clickstream.consumers.bridge.translation import Translator
from clickstream.consumers.runtime.sources import Source
from clickstream.schemas import ClickEvent, encode
from clickstream.schemas.wire.avro import CURRENT, confluent_header
from support.bridging import bridged, drain_bridge, produce

AT = datetime(2026, 3, 2, 10, 0, 0, 123000, UTC)
ID = uuid.UUID(int=7)


def record_type(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


ORDER = record_type(
    "Order",
    event_id=logical("string", "uuid"),
    customer=["null", record_type("Customer", id=["long", "string"], token={"type": "fixed", "name": "T", "size": 2})],
    created_at=logical("long", "timestamp-micros"),
    total=["null", logical("bytes", "decimal", precision=12, scale=3)],
    due=logical("int", "date"),
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    tags={"type": "map", "values": {"type": "array", "items": "bytes"}},
)
PAID = {"event_id": ID, "customer": {"id": 12, "token": b"\xff\x00"}, "created_at": AT, "total": Decimal("1.250")}
PAID |= {"due": date(2026, 4, 1), "state": "PAID", "tags": {"a": [b"text"]}}


@pytest.fixture
def client(gateway):
    return SchemaRegistryClient({"url": gateway.direct_url})


def written(client, schema, value):
    schema = schema if isinstance(schema, Schema) else Schema(json.dumps(schema))
    return AvroSerializer(client, schema)(value, SerializationContext(uuid.uuid4().hex, MessageField.VALUE))


def reader(settings, gateway):
    settings = settings.replace(schema_registry={"url": gateway.url}, timezone="Europe/Berlin")
    translator = Translator(settings, BridgeSettings(topic="in"), Source("in").settings(settings))
    return lambda value: translator.translate(Message(value=value), (0, 0, 1000))


def test_any_writers_schema_is_read_with_the_bridges_own_registry(settings, topic, gateway, client):
    later = record_type("Order", customer=record_type("Customer", id="string"), total="float")
    values = [written(client, ORDER, PAID), written(client, later, {"customer": {"id": "ann"}, "total": 19.99})]
    now = datetime.now(UTC).replace(microsecond=0)
    produce(settings, topic, values, timestamp=int(now.timestamp()) * 1000)
    fields = {"userId": "customer.id", "revenue": "total"}
    drain_bridge(settings, topic, map=fields, event_type="purchase", schema_registry={"url": gateway.url})
    first, second = sorted(bridged(settings), key=lambda event: event.user_id)
    assert (first.user_id, first.event_id, first.timestamp, first.revenue) == ("12", str(ID), AT, Decimal("1.25"))
    assert first.properties == {
        "customer": {"id": 12, "token": "ff00"},
        "due": "2026-04-01",
        "state": "PAID",
        "tags": {"a": ["text"]},
    }
    assert (second.event_type, second.timestamp, second.revenue) == ("purchase", now, Decimal("19.99"))


def test_references_unions_json_and_our_own_schema(offline, gateway, client):
    read, subject = reader(offline, gateway), uuid.uuid4().hex
    client.register_schema(subject, Schema(json.dumps(record_type("Who", id="string"))))
    references = [SchemaReference("Who", subject, 1)]
    click = record_type("Click", user="Who", ts=logical("long", "local-timestamp-millis"))
    value = {"user": {"id": "ann"}, "ts": datetime(2026, 3, 2, 11, 0, 0, 123000)}
    for schema in (click, [record_type("Other", n="int"), click]):
        (event,) = read(written(client, Schema(json.dumps(schema), references=references), value)).events
        assert (event["user_id"], event["timestamp"]) == ("ann", AT.timestamp() * 1000)

    def header(*schema):
        return confluent_header(client.register_schema(uuid.uuid4().hex, Schema(*schema)))

    anything = '{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}'
    assert read(header(anything, "JSON") + b'{"uid": "bob"}').events[0]["user_id"] == "bob"
    ours = encode(ClickEvent(user_id="eve", revenue=2)).removeprefix(CURRENT.header)
    assert read(header(CURRENT.text) + ours).events[0]["revenue"] == 20_000
    proto = header('syntax = "proto3"; message A { string a = 1; }', "PROTOBUF")
    assert "is PROTOBUF" in str(read(proto + b"\x00").refusal)


def test_damage_is_refused_and_an_outage_is_not(offline, gateway, client):
    read, value = reader(offline, gateway), written(client, record_type("A", uid="string"), {"uid": "ann"})
    gateway.fault = 503, b""
    with pytest.raises(Unavailable):
        read(value)
    gateway.fault = None
    assert read(value).events
    damaged = [value[:-1], value + b"x", value[:3], confluent_header(2**30) + b"x"]
    assert [read(each).refusal.reason for each in damaged] == ["bad_avro"] * 3 + ["unknown_schema"]
