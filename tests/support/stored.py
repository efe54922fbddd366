"""Looking for what should no longer be in the store."""

import struct
import subprocess
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from clickstream.common.database import Database
from clickstream.consumers.store import Store, tables


def _unpacked(table, data):
    """The formats as their modules describe them, with any padding."""
    if table is tables.counters:
        return pa.Codec("lz4_raw").decompress(data[13:], struct.unpack_from("<I", data, 5)[0], asbytes=True)
    length = struct.unpack_from("<I", data, 1)[0]
    return pa.Codec("zstd").decompress(data[5:], length, asbytes=True) if length else data


def rows_holding(settings, marker):
    """The table of each row that has these bytes, once decompressed."""
    packed = (tables.counters, tables.state, tables.inbox)
    with Store(settings) as store, store.snapshot() as connection:
        return [
            table.name
            for table in tables.metadata.tables.values()
            for row in connection.execute(sa.select(table))
            if marker in (_unpacked(table, row.data) if table in packed else repr(row).encode())
        ]


def file_bytes(settings):
    """Of SQLite's database and its log. Another process reads them, as closing a file would drop this one's locks."""
    path = Path(Database(settings).engine.url.database)
    return subprocess.check_output(["cat", path, *path.parent.glob(f"{path.name}-*")])
