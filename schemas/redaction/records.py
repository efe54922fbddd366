"""Redacting what is already an event, or the bytes of a Kafka record."""

from contextlib import suppress

from confluent_kafka import Message

from ..event import ClickEvent
from ..wire.avro import SINGLE_OBJECT, encode_record
from ..wire.codec import UnreadableRecord, decode, read_properties, to_record
from ..wire.envelope import open_envelope
from ..wire.records import Headers, headers_of
from . import REDACTED, Redactor

_ERROR = "dlq-error"
_OUR_HEADERS = ("dlq-", "first-", "earlier-attempts", "correlation-id", "event-id", "event-source")


def redact_event(redactor: Redactor, event: ClickEvent) -> ClickEvent:
    if not redactor or (new := redactor.record(old := to_record(event))) is old:
        return event
    fields = {name: new[name] for name in REDACTED} | {"properties": read_properties(new["properties"])}
    return event.model_copy(update=fields)


def redact_value(redactor: Redactor, value: bytes | None) -> bytes | None:
    """Our Avro stays Avro, and JSON stays JSON."""
    if not value or not redactor.may_change(value):
        return value
    if value.startswith(SINGLE_OBJECT):
        with suppress(UnreadableRecord):
            return value if (new := redactor.record(old := to_record(decode(value)))) is old else encode_record(new)
    return redactor.data(value)


def redact_headers(redactor: Redactor, headers: Headers) -> Headers:
    def redacted(name: str, value: str | bytes | None) -> str | bytes | None:
        if not value or (name.startswith(_OUR_HEADERS) and name != _ERROR):
            return value
        return redactor.text(value) if isinstance(value, str) else redactor.data(value)

    return [(name, redacted(name, value)) for name, value in headers] if redactor else headers


def redact_letter(redactor: Redactor, letter: Message) -> Message:
    """In place. It may be from before the setting. A resolution holds nothing of an event."""
    if redactor and open_envelope(letter):
        letter.set_value(redact_value(redactor, letter.value()))  # pyright: ignore[reportArgumentType]
        letter.set_headers(redact_headers(redactor, headers_of(letter)))
    return letter


def redact_error(redactor: Redactor, error: UnreadableRecord) -> UnreadableRecord:
    return UnreadableRecord(error.reason, redactor.text(str(error))) if redactor else error
