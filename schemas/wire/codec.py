"""One event to and from the bytes of a Kafka record. This defines the format; `batch` follows it."""

import io
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

import fastavro
from pydantic import ValidationError

from ...common.errors import ClickstreamError
from ...common.times import from_ms, to_ms
from .. import values
from ..event import ClickEvent
from ..privacy import Privacy
from ..registry.client import Registry, UnknownSchema
from ..rules import Fields, Rules
from .avro import CONFLUENT, CURRENT, FIELD_NAMES, FIELDS, SCHEMAS, SINGLE_OBJECT, Schema, encode_record, header_size
from .shapes import foreign_sign, undated_sign

Reason = Literal[
    "tombstone", "empty", "unknown_format", "unknown_schema", "bad_avro", "bad_json", "unknown_shape", "invalid_event"
]

_BY_HEADER = {schema.header: schema for schema in SCHEMAS}
JSON_NAMES = FIELD_NAMES | {name: name for name in FIELDS}
JSON_RULES = Rules(required=("timestamp",), privacy=Privacy())


class UnreadableRecord(ClickstreamError):
    """A Kafka record that cannot be decoded as an event. The message has the detail."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail[:500])
        self.reason: Reason = reason
        """The kind of fault, such as `bad_json`, `unknown_schema` or `invalid_event`."""


def to_record(event: ClickEvent) -> Fields:
    """The event's fields in the units of the wire."""
    record = vars(event).copy()
    happened, received = record["timestamp"], record["received_at"]
    record["timestamp"] = to_ms(happened)
    record["received_at"] = record["timestamp"] if received is happened else to_ms(received)
    if record["revenue"] is not None:
        record["revenue"] = values.revenue_units(record["revenue"])
    record["properties"] = values.properties_text(record["properties"])
    return record


def encode(event: ClickEvent) -> bytes:
    """The event as a Kafka record's value: Avro, with the single-object header that names its schema."""
    return encode_record(to_record(event))


def decode(
    value: bytes | None,
    key: bytes | None = None,
    *,
    event_id: str | None = None,
    received_at: int | None = None,
    registry: Registry | None = None,
) -> ClickEvent:
    """Read an event from a record's value, in Avro or plain JSON, or raise `UnreadableRecord`.

    Where the value has no user, the record's `key` is the user. `event_id` and `received_at` (in milliseconds since
    1970) are likewise used only where the value has none.
    """
    if value is None:
        raise UnreadableRecord("tombstone", "the record has no value")
    if not value:
        raise UnreadableRecord("empty", "the record's value is empty")
    is_avro = value.startswith((SINGLE_OBJECT, CONFLUENT))
    fields = _read_avro(value, registry) if is_avro else _read_json(value)
    try:
        if not any(values.identifier(fields.get(name)) for name in ("user_id", "anonymous_id")) and key:
            fields["user_id"] = key.decode(errors="replace")
        if not values.identifier(fields.get("event_id")):
            fields["event_id"] = event_id
        if fields.get("received_at") in (None, ""):
            known = received_at is not None and 0 <= received_at < values.END_OF_TIME
            fields["received_at"] = from_ms(received_at or 0) if known else fields.get("timestamp")
    except ValueError as error:
        raise UnreadableRecord("invalid_event", f"an id is wrong: {error}") from None
    return validated(fields, None if is_avro else JSON_RULES)


def validated(fields: Fields, rules: Rules | None) -> ClickEvent:
    try:
        return ClickEvent.model_validate(fields, context=rules)
    except ValidationError as invalid:
        problems = (": ".join([*map(str, error["loc"]), error["msg"]]) for error in invalid.errors())
        raise UnreadableRecord("invalid_event", "; ".join(problems).replace("Value error, ", "")) from None


def writer_of(header: bytes, registry: Registry | None) -> Schema:
    """The schema that a header of either framing names. While the registry is down, this raises `Unavailable`."""
    if header in _BY_HEADER:
        return _BY_HEADER[header]
    if len(header) < header_size(header):
        raise UnreadableRecord("bad_avro", "the record ends inside its header")
    if not header.startswith(CONFLUENT):
        raise UnreadableRecord("unknown_schema", f"no known schema has the fingerprint {header[2:].hex()}")
    schema_id = int.from_bytes(header[1:])
    if registry is None:
        raise UnreadableRecord(
            "unknown_schema", f"the record names a registry's schema {schema_id}, but schema_registry.url is not set"
        )
    try:
        return registry.writer(schema_id)
    except UnknownSchema as error:
        raise UnreadableRecord("unknown_schema", str(error)) from None


def _read_avro(value: bytes, registry: Registry | None) -> dict[str, Any]:
    size = header_size(value)
    writer = writer_of(value[:size], registry)
    try:
        record: Any = fastavro.schemaless_reader(io.BytesIO(value[size:]), writer.parsed, CURRENT.parsed)
    except Exception as error:  # Damage surfaces as EOFError, IndexError, OverflowError and more.
        raise UnreadableRecord("bad_avro", f"the Avro is cut off or damaged: {error!r}") from None
    fields = {name: record[wire] for wire, name in FIELD_NAMES.items()}
    if fields["revenue"] is not None:
        fields["revenue"] = values.revenue_amount(fields["revenue"])
    fields["properties"] = read_properties(fields["properties"])
    return fields


def read_properties(text: str | None) -> dict[str, Any]:
    """Batches do not parse properties, so here too, text that is no JSON object costs no event."""
    try:
        properties = values.json_value(json.loads(text or "{}"))
    except (ValueError, RecursionError):
        properties = None
    return properties if isinstance(properties, dict) else {"unparsed": text}


def _read_json(value: bytes) -> dict[str, Any]:
    text = value.decode("utf-8-sig", errors="replace")
    if not text.lstrip().startswith("{"):
        raise UnreadableRecord("unknown_format", "the value is neither Avro nor a JSON object")
    try:
        document = json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UnreadableRecord("bad_json", f"the JSON cannot be read: {error}") from None
    check_shape(document)
    return json_fields(document, JSON_NAMES)


def check_shape(document: Mapping[str, Any]) -> None:
    if sign := foreign_sign(document) or undated_sign(document):
        raise UnreadableRecord(
            "unknown_shape",
            f"the JSON is not in our shape: {sign}. "
            "Use our names, or send it to a topic of its own and read that with `clickstream bridge TOPIC`",
        )


def json_fields(document: dict[str, Any], names: Mapping[str, str]) -> Fields:
    """The keys in `names` are fields, and `page` stands in for `url`. Any other key is a property."""
    fields, others = {}, {}
    for name, value in document.items():
        if field := names.get(name):
            fields[field] = value
        else:
            others[name] = value
    if others:
        if not fields.get("url") and type(others.get("page")) is str:
            fields["url"] = others.pop("page")
        if type(properties := fields.get("properties") or {}) is dict:
            fields["properties"] = others | properties
    return fields
