"""Filling and reading an archive without Kafka."""

from collections import Counter

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import murmur2

from clickstream.consumers.archive.files import sizes
from clickstream.consumers.archive.log import read
from clickstream.consumers.archive.projection import ArchiveProjection
from clickstream.consumers.archive.table import Archive
from clickstream.consumers.runtime.positions import Move, Position
from clickstream.schemas.wire.avro import FIELD_NAMES

_FRAME = dict.fromkeys(FIELD_NAMES.values(), pl.String)
_FRAME |= dict.fromkeys(("timestamp", "received_at", "revenue", "offset"), pl.Int64) | {"partition": pl.Int32}


def batch(stored, events):
    """The frame and moves that follow the `stored` positions. An event without a `partition` goes by its user."""
    offsets, rows = Counter({partition: at.offset for partition, at in stored.items()}), []
    for event in events:
        partition = event.get("partition", murmur2(event["user_id"].encode(), 4))
        row = {"received_at": event["timestamp"], "origin": "live", "site": "default", "event_type": "page_view"}
        row |= event | {"partition": partition, "offset": offsets[partition]}
        rows.append({name: row.get(name) for name in _FRAME})
        offsets[partition] += 1
    moves = [Move(p, stored.get(p), Position(0, "topic", offsets[p])) for p in {row["partition"] for row in rows}]
    return pl.DataFrame(rows, schema=_FRAME), moves


def write_archive(settings, events):
    """Append the oracle's events, in one commit."""
    projection = ArchiveProjection(settings)
    if events:
        projection.apply(*batch(projection.positions(), events))


def archived(settings):
    """Every row, in log order."""
    table = Archive(settings).open()
    rows = table.to_pyarrow_dataset().to_table().to_pylist() if table else []
    return sorted(rows, key=lambda row: (row["epoch"], row["partition"], row["offset"]))


def stored_bytes(settings):
    """Every file under the archive as it is, and again decompressed where it is Parquet."""
    archive, parts = Archive(settings), []
    for name in sizes(archive):
        parts.append(data := read(archive.files, name))
        if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
            parts.append(repr(pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()).encode())
    return b"\n".join(parts)
