"""A query's result as a Polars frame. Some of DuckDB's types need converting on the way."""

from contextlib import suppress
from itertools import chain
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from ...common.errors import ClickstreamError
from ...common.text import distinct_names

_BATCH_ROWS = 1 << 17
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_DAY_MICROSECONDS = 86_400 * 10**6
# Arrow would pass these on as DuckDB's own bytes, without a part of the value, or not at all.
_NOT_PASSED = {"bignum", "bit", "time with time zone", "uhugeint", "union", "variant"}


def to_frame(result: duckdb.DuckDBPyRelation | None) -> pl.DataFrame:
    """It is fetched in batches, so DuckDB's memory limit does not bound its size."""
    if result is None:
        return pl.DataFrame()
    kinds, reader = result.types, result.to_arrow_reader(_BATCH_ROWS)
    names = distinct_names(reader.schema.names)
    no_rows = [pa.nulls(0, kind) for kind in reader.schema.types]
    return pl.concat(
        pl.DataFrame(pa.table(list(map(_converted, columns, kinds, names)), names))
        for columns in chain([no_rows], (batch.columns for batch in reader))
    )


def _converted(values: Any, kind: DuckDBPyType, column: str) -> pa.Array:
    if kind.id in _NOT_PASSED:
        raise ClickstreamError(
            f"A frame cannot hold the {kind.id.upper()} in {column!r}.\nCast it, as in value::VARCHAR."
        )
    inner: list[Any] = [child for _, child in kind.children] if pa.types.is_nested(values.type) else []
    match kind.id:
        case "hugeint" | "interval":  # Every sum of whole numbers is a HUGEINT.
            with suppress(pa.ArrowInvalid):
                return values.cast(pa.int64()) if kind.id == "hugeint" else _durations(values)
            raise ClickstreamError(f"{column!r} has a value past 64 bits.\nCast it, as in value::VARCHAR.")
        case "list":
            return pa.ListArray.from_arrays(
                values.offsets, _converted(values.values, inner[0], column), mask=values.is_null()
            )
        case "array":
            items = _converted(values.values, inner[0], column)
            return pa.FixedSizeListArray.from_arrays(items, values.type.list_size, mask=values.is_null())
        case "map":
            keys, items = _converted(values.keys, inner[0], column), _converted(values.items, inner[1], column)
            return pa.MapArray.from_arrays(values.offsets, keys, items, mask=values.is_null())
        case "struct" | "tuple":
            fields = [_converted(field, its, column) for field, its in zip(values.flatten(), inner, strict=True)]
            return pa.StructArray.from_arrays(fields, [field.name for field in values.type], mask=values.is_null())
        case _:
            return values


def _durations(intervals: pa.Array) -> pa.Array:
    """A month is 30 days, as when DuckDB compares intervals."""
    parts = np.frombuffer(intervals.buffers()[1] or b"", _INTERVAL, len(intervals), intervals.offset * 16)
    days = pa.array(parts["months"].astype("i8") * 30 + parts["days"], mask=intervals.is_null().to_numpy(False))
    whole = pc.call_function("multiply_checked", [days, _DAY_MICROSECONDS])
    whole = pc.call_function("add_checked", [whole, pa.array(parts["nanoseconds"] // 1000)])
    return whole.cast(pa.duration("us"))
