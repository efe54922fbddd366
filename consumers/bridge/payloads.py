"""From a record's bytes to the values that they hold: JSON, Avro or JSON under a registry, or Snowplow's TSV."""

import io
import json
from decimal import Decimal
from typing import Any

import fastavro

from ...common.settings import Settings
from ...producers.importer.layouts.exports import SNOWPLOW
from ...schemas.registry.client import Registry, UnknownSchema
from ...schemas.wire.avro import CONFLUENT, CURRENT, SINGLE_OBJECT, Schema, confluent_header, header_size
from ...schemas.wire.codec import UnreadableRecord, decode, writer_of

_from_json = json.JSONDecoder(parse_float=Decimal).decode


class Payloads:
    def __init__(self, source: Settings) -> None:
        url = source.schema_registry.url
        self._registry = _AnySchemas(url.get_secret_value()) if url else None

    def read(self, value: bytes) -> Any:
        """Or `UnreadableRecord`. While the registry is down, this raises `Unavailable`."""
        if not value:
            raise UnreadableRecord("empty", "the record's value is empty")
        if not value.startswith((CONFLUENT, SINGLE_OBJECT)):
            return _from_text(value)
        size = header_size(value)
        writer = writer_of(value[:size], self._registry)
        if writer.parsed is None:
            return _from_text(value[size:])
        if writer is CURRENT or value.startswith(SINGLE_OBJECT):  # Another pipeline's, with units of its own.
            event = decode(value, registry=self._registry)
            return event.model_dump(by_alias=True, exclude_none=True, exclude={"origin", "received_at"})
        stream = io.BytesIO(value[size:])
        try:
            found = fastavro.schemaless_reader(stream, writer.parsed, None, handle_unicode_errors="replace")
        except Exception as error:  # Damage surfaces as EOFError, IndexError, OverflowError and more.
            raise UnreadableRecord("bad_avro", f"the Avro is cut off or damaged: {error!r}") from None
        if stream.read(1):  # fastavro would pass over them.
            raise UnreadableRecord("bad_avro", "the Avro is longer than its schema allows. Is this its registry?")
        return _without_bytes(found) if '"bytes"' in writer.text or '"fixed"' in writer.text else found


def text_of(data: bytes) -> str:
    """Bytes that are no text become hexadecimal, so that two binary ids stay two."""
    try:
        return text if (text := data.decode()).isprintable() else data.hex()
    except UnicodeDecodeError:
        return data.hex()


def _from_text(value: bytes) -> Any:
    text = value.decode(errors="replace").removeprefix("\ufeff")
    if not text.lstrip().startswith(("{", "[")):
        if len(cells := text.rstrip("\r\n").split("\t")) >= len(SNOWPLOW.header):
            return dict(zip(SNOWPLOW.header, cells, strict=False))
        raise UnreadableRecord("unknown_format", "the value is neither a JSON object nor Avro under a registry")
    try:
        found = _from_json(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UnreadableRecord("bad_json", f"the JSON cannot be read: {error}") from None
    match found:
        case {"schema": {"fields": _}, "payload": payload} if len(found) == 2:  # Kafka Connect's JsonConverter.
            return payload
    return found


def _without_bytes(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_bytes(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_without_bytes, value))
    return text_of(value) if type(value) is bytes else value


class _AnySchemas(Registry):
    """Gives a writer's schema whatever its fields. That of JSON has nothing `parsed`."""

    def _fetch(self, schema_id: int) -> Schema:
        found = self._registered(schema_id)
        if found.schema_type == "JSON":
            return Schema("", None, confluent_header(schema_id))
        if found.schema_type not in (None, "AVRO"):
            raise UnknownSchema(f"the registry's schema {schema_id} is {found.schema_type}, not Avro or JSON")
        texts, named = list(dict.fromkeys(self._with_references(found))), dict[str, Any]()
        try:
            *_, parsed = [fastavro.parse_schema(json.loads(text), named, _ignore_default_error=True) for text in texts]
        except Exception as error:  # Besides its own errors, the parser raises KeyError, TypeError and more.
            raise UnknownSchema(f"the registry's schema {schema_id} is not valid Avro: {error!r}") from None
        if parsed == CURRENT.parsed:
            return CURRENT
        if type(parsed) is list:  # A union of event types. Only a record carries the types that it names.
            parsed = [named[branch] | _carrying(named) if branch in list(named) else branch for branch in parsed]
        return Schema("".join(texts), parsed, confluent_header(schema_id))

    def _with_references(self, schema: Any) -> list[str]:
        """Its text, after those of the schemas that it names."""
        versions = (
            self._ask(lambda each=each: self._client.get_version(each.subject, each.version))
            for each in schema.references or ()
        )
        return [*(text for version in versions for text in self._with_references(version.schema)), schema.schema_str]


def _carrying(named: dict[str, Any]) -> dict[str, Any]:
    return {"__fastavro_parsed": True, "__named_schemas": named}
