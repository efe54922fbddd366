"""Holding a whole import on disk, to give it back in time order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...common.errors import ClickstreamError
from ...schemas.batch import RECORDS
from .sorting import DiskSort, cut

_BATCH_ROWS = 5000
_BATCH_BYTES = 16 << 20
_PLACE_BITS = 40

_STAGED = pa.schema(
    [*(field.with_nullable(True) for field in RECORDS), ("fingerprint", pa.string()), ("place", pa.int64())]
)
_KEYS = pa.schema((name, pa.int64()) for name in ("time", "place", "high", "low", "visitor"))

# Identical rows each count, so a made id ends with the row's ordinal among its like in its file.
_ORDINALS = f"""
SELECT row_number() OVER (PARTITION BY high, low, visitor, place >> {_PLACE_BITS} ORDER BY place)
FROM read_parquet($keys) ORDER BY time, place
"""


class Staging:
    """Records may be added in any order. Each has a `place`, which rises through its file."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._sort = DiskSort(scratch / "records", _STAGED, ("timestamp", "place"))
        self._keys = pq.ParquetWriter(scratch / "keys", _KEYS, compression="none", use_dictionary=False)
        self._singles: list[dict[str, Any]] = []
        self._singles_size = 0
        self.count = 0

    def add(self, record: dict[str, Any], file: int, place: int) -> None:
        self._singles.append(record | {"place": (file << _PLACE_BITS) + place})
        self._singles_size += sum(len(value) for value in record.values() if isinstance(value, str))
        self.count += 1
        if len(self._singles) == _BATCH_ROWS or self._singles_size > _BATCH_BYTES:
            self._store_singles()

    def add_columns(self, records: pl.DataFrame, file: int, places: pl.Series) -> None:
        table = records.with_columns(place=places + (file << _PLACE_BITS)).select(_STAGED.names).to_arrow()
        for batch in table.cast(_STAGED).to_batches():
            self._store(batch)
        self.count += len(records)

    def finish(self) -> None:
        self._store_singles()
        self._sort.finish()
        self._keys.close()

    def in_time_order(self) -> Iterator[pa.RecordBatch]:
        with (self._scratch / "ordinals").open("w+b") as ordinals:
            self._write_ordinals(ordinals)
            ordinals.seek(0)
            for merged in self._sort.merged():
                for part in cut(_with_ids(merged, ordinals), _BATCH_BYTES):
                    yield from (part[start : start + _BATCH_ROWS] for start in range(0, len(part), _BATCH_ROWS))

    def close(self) -> None:
        self._sort.close()
        self._keys.close()

    def _store_singles(self) -> None:
        self._store(pa.RecordBatch.from_struct_array(pa.array(self._singles, pa.struct(_STAGED))))
        self._singles, self._singles_size = [], 0

    def _store(self, batch: pa.RecordBatch) -> None:
        self._sort.add(batch)
        made = pl.DataFrame(batch.select(["timestamp", "place", "fingerprint", "userId"])).drop_nulls()
        if len(made):
            halves = np.frombuffer(bytes.fromhex(made["fingerprint"].str.join().item()), np.int64)
            users = made["userId"].hash().reinterpret(signed=True)
            keys = [made["timestamp"].to_numpy(), made["place"].to_numpy(), halves[::2], halves[1::2], users.to_numpy()]
            self._keys.write_table(pa.table(keys, schema=_KEYS))

    def _write_ordinals(self, file: BinaryIO) -> None:
        """One for each record without an id of its own, in time order."""
        pa.default_memory_pool().release_unused()
        limits = {"memory_limit": "256MB", "threads": 1, "temp_directory": str(self._scratch / "sort")}
        try:
            with duckdb.connect(config={**limits}) as connection:
                connection.execute("SET enable_progress_bar = false")
                query = connection.sql(_ORDINALS, params={"keys": str(self._scratch / "keys")})
                for batch in query.to_arrow_reader(100_000):
                    file.write(batch[0].to_numpy())
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise ClickstreamError(
                f"The rows could not be sorted: {str(error).splitlines()[0]}\n"
                "Set TMPDIR to a folder with more room, or split the file."
            ) from None


def _with_ids(staged: pa.RecordBatch, ordinals: BinaryIO) -> pa.RecordBatch:
    is_made = staged["fingerprint"].is_valid().to_numpy(zero_copy_only=False)
    numbers = np.zeros(len(staged), np.int64)
    numbers[is_made] = np.frombuffer(ordinals.read(8 * np.count_nonzero(is_made)), np.int64)
    made = pc.binary_join_element_wise(staged["fingerprint"], pa.array(numbers).cast(pa.string()), "-")
    columns = {name: staged[name] for name in RECORDS.names} | {"eventId": pc.coalesce(staged["eventId"], made)}
    return pa.record_batch(columns, schema=RECORDS)
