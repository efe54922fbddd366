"""Many events at once, as columns. Only this module knows of pyruhvro."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyruhvro
from confluent_kafka import Message

from .. import values
from ..registry.client import Registry
from ..rules import ORIGINS
from .avro import CURRENT, FIELD_NAMES, header_size
from .codec import UnreadableRecord, to_record, writer_of
from .json_columns import holds_nul, read_json_columns
from .records import decode_message

_Part = tuple[pl.DataFrame, np.ndarray]
"""Events, and the index of each among the messages."""

_JSON_STARTS = frozenset(b"{ \t\r\n")
_native: Any = pyruhvro
_AVRO_COLUMNS: pa.Schema = _native.avro_to_arrow_schema(CURRENT.text)
# Cutting the header off would copy every payload, so its ten bytes are read as two more fields.
_HEADER_FIELDS = [{"name": "marker", "type": "int"}, {"name": "fingerprint", "type": "double"}]
_WITH_HEADER = json.dumps((_schema := json.loads(CURRENT.text)) | {"fields": _HEADER_FIELDS + _schema["fields"]})

RECORDS = pa.schema(
    (FIELD_NAMES[field.name], pa.int64() if pa.types.is_timestamp(field.type) else field.type)
    for field in _AVRO_COLUMNS
)
"""Events in the units of the wire."""

# What the event's rules would leave as it is. Any other row is read singly, to be repaired or refused.
_IS_PLAIN = pl.all_horizontal(
    ~pl.col("event_id", "user_id").is_in(list(values.NO_ID)),
    ~pl.col("anonymous_id").is_in(list(values.NO_ID)).fill_null(False),
    pl.col("origin").is_in(ORIGINS),
    pl.col("timestamp", "received_at").is_between(0, values.END_OF_TIME, closed="left"),
    pl.col("revenue")
    .is_between(-values.MAX_REVENUE * values.REVENUE_UNIT, values.MAX_REVENUE * values.REVENUE_UNIT)
    .fill_null(True),
    pl.col(pl.String).ne_missing(""),
).fill_null(False)


class Decoded(NamedTuple):
    events: pl.DataFrame
    """The event's fields in wire units, with `partition` and `offset`, in the given order."""
    unreadable: dict[int, UnreadableRecord]
    """By index among the messages."""
    singles: list[int]
    """The readable messages that our own producers would not write: JSON, and Avro that was read one by one."""
    partitions: np.ndarray
    """Of every message, readable or not."""


def to_batch(records: Sequence[dict[str, Any]]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(RECORDS)))


def encode_batch(records: pa.RecordBatch) -> list[bytes]:
    """The same bytes as `encode` gives for each row."""
    chunks = _native.serialize_record_batch(
        records.rename_columns(list(FIELD_NAMES)).cast(_AVRO_COLUMNS), CURRENT.text, 1
    )
    return [CURRENT.header + body for chunk in chunks for body in chunk.to_pylist()]


def decode_batch(messages: Sequence[Message], epoch: int = 0, registry: Registry | None = None) -> Decoded:
    """The same events as `decode_message` gives. A bad record harms no neighbour."""
    partitions = np.fromiter(map(Message.partition, messages), np.int32, len(messages))
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    rows, payloads, json_rows = _by_format(list(map(Message.value, messages)), registry)
    batches, sound = zip(*_read_columns(payloads, rows), strict=True)
    events = pl.DataFrame(pa.concat_batches(batches) if batches[1:] else batches[0])
    parts = [_plain(events, np.concatenate(sound))]
    if json_rows:
        parts.append(_plain(read_json_columns([messages[row] for row in json_rows], epoch), np.array(json_rows)))
    unreadable: dict[int, UnreadableRecord] = {}
    if sum(len(rows) for _, rows in parts) < len(messages):
        records: dict[int, dict[str, Any]] = {}
        for row in np.delete(np.arange(len(messages)), np.concatenate([rows for _, rows in parts])).tolist():
            try:
                records[row] = to_record(decode_message(messages[row], epoch, registry))
            except UnreadableRecord as error:
                unreadable[row] = error
        parts.append((pl.DataFrame(to_batch(list(records.values()))), np.array(list(records), np.int64)))
    singles = sorted(chain.from_iterable(rows.tolist() for _, rows in parts[1:]))
    events, rows = _in_order([part for part in parts if len(part[1])] or parts[:1])
    events.hstack([pl.Series("partition", partitions[rows]), pl.Series("offset", offsets[rows])], in_place=True)
    return Decoded(events, unreadable, singles, partitions)


def _plain(events: pl.DataFrame, rows: np.ndarray) -> _Part:
    if not len(rows) or (is_plain := events.select(_IS_PLAIN).to_series().to_numpy()).all():
        return events, rows
    return events.filter(is_plain), rows[is_plain]


def _in_order(parts: list[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(rows := np.concatenate([rows for _, rows in parts]))
    return pl.concat([events for events, _ in parts])[order], rows[order]


def _by_format(payloads: list[Any], registry: Registry | None) -> tuple[np.ndarray, list[bytes], list[int]]:
    """The indexes of Avro in the current schema, that Avro with the single-object header, and the indexes of JSON."""
    with suppress(TypeError):  # A record may have no value.
        # Whatever sorts between two texts with one beginning has it too.
        if payloads and all(bytes.startswith(end(payloads), CURRENT.header) for end in (itemgetter(0), min, max)):
            return np.arange(len(payloads)), payloads, []
    json_rows = [row for row, payload in enumerate(payloads) if payload and payload[0] in _JSON_STARTS]
    if len(json_rows) == len(payloads):
        return np.arange(0), [], json_rows
    others = np.delete(np.arange(len(payloads)), json_rows).tolist()
    headers = {row: payload[: header_size(payload)] for row in others if (payload := payloads[row])}
    current = {header for header in set(headers.values()) if _is_current(header, registry)}
    rows = [row for row, header in headers.items() if header in current]
    return np.array(rows, np.int64), [CURRENT.header + payloads[row][len(headers[row]) :] for row in rows], json_rows


def _is_current(header: bytes, registry: Registry | None) -> bool:
    try:
        return writer_of(header, registry) is CURRENT
    except UnreadableRecord:
        return False


def _read_columns(payloads: list[bytes], rows: np.ndarray) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Runs of sound records, with their rows. Halving closes in on the damaged ones."""
    with suppress(ValueError):
        batch = _native.deserialize_array(payloads, _WITH_HEADER).select(list(FIELD_NAMES))
        batch.validate(full=True)  # pyruhvro does not check UTF-8.
        if not any(map(holds_nul, batch.columns)):
            yield batch.rename_columns(RECORDS.names).cast(RECORDS), rows
            return
    if half := len(payloads) // 2:
        yield from _read_columns(payloads[:half], rows[:half])
        yield from _read_columns(payloads[half:], rows[half:])
    else:
        yield to_batch([]), rows[:0]
