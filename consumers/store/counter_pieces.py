"""The stored form of one piece of the counters.

A version byte, a CRC-32 of all the rest, and two 32-bit lengths: of the body unpacked, and of the schema in it.
The body is compressed with LZ4. It is two Arrow IPC messages: a schema and one record batch.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import polars as pl
import pyarrow as pa

from ...common.errors import ClickstreamError, Damaged

VERSION = 2
"""Only a piece with a histogram has it. A reader of version 1 would lose its bins in a merge."""

_HEAD = struct.Struct("<BI")
_LENGTHS = struct.Struct("<II")
_LZ4 = pa.Codec("lz4_raw")
# Arrow has no integer of 128 bits.
_WIDE = pl.Decimal(38, 0)


def pack(rows: pl.DataFrame, lengths: Sequence[int]) -> Iterator[bytes]:
    """A piece for each of the stretches of rows that have these lengths."""
    stored = pl.DataFrame([column.cast(_WIDE) if column.dtype == pl.Int128 else column for column in rows])
    (batch,) = stored.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()
    schema, version = batch.schema.serialize().to_pybytes(), VERSION if "bin" in rows else 1
    for start, length in zip(accumulate(lengths, initial=0), lengths, strict=False):
        body = schema + batch.slice(start, length).serialize()
        checked = _LENGTHS.pack(len(body), len(schema)) + _LZ4.compress(body, asbytes=True)
        yield _HEAD.pack(version, _checksum(version, checked)) + checked


def is_sound(piece: object) -> bool:
    """SQLite can give a value of any type from a damaged page."""
    if not isinstance(piece, bytes) or len(piece) < _HEAD.size + _LENGTHS.size:
        return False
    version, checksum = _HEAD.unpack_from(piece)
    return checksum == _checksum(version, memoryview(piece)[_HEAD.size :])


def _checksum(version: int, rest: bytes | memoryview) -> int:
    return zlib.crc32(rest, zlib.crc32(bytes([version])))


def unpack(pieces: Iterable[bytes], columns: Sequence[str]) -> tuple[pl.DataFrame, list[int]]:
    """Those of the columns that any piece has, null where a piece lacks one, and the order that the pieces come in."""
    # Pieces with one schema are read as one stream, which spares each of them a reader and a table.
    streams: defaultdict[bytes, dict[int, memoryview]] = defaultdict(dict)
    for number, piece in enumerate(pieces):
        if not is_sound(piece):
            raise Damaged(
                "A piece of the counters in the store is damaged.\n"
                "Run `clickstream replay`, which counts the numbers again. For an aggregate, add its name and --app."
            )
        if piece[0] > VERSION:
            raise ClickstreamError(
                f"The store has counters in format {piece[0]}, which is too new. Upgrade clickstream."
            )
        length, cut = _LENGTHS.unpack_from(piece, _HEAD.size)
        body = _LZ4.decompress(memoryview(piece)[_HEAD.size + _LENGTHS.size :], length, asbytes=True)
        streams[body[:cut]][number] = memoryview(body)[cut:]
    tables = [pa.ipc.open_stream(b"".join([schema, *its.values()])).read_all() for schema, its in streams.items()]
    tables = [table.select([name for name in columns if name in table.schema.names]) for table in tables]
    rows = pl.DataFrame(pa.concat_tables(tables, promote_options="default").combine_chunks())
    rows = pl.DataFrame([column.cast(pl.Int128) if column.dtype == _WIDE else column for column in rows])
    return rows, [number for its in streams.values() for number in its]
