"""An aggregate's rows, as `stats` and the test kit give them, from its counters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from ...common.times import Grain, from_ms
from ..store.counters import AGGREGATE, NUMBERS, TYPES, USERS, WINDOW_TYPES
from ..store.summing import largest, sums_in_parts
from ..store.tables import BILLION, joined_sum
from .definition import AGGREGATE_MEASURES, LARGEST_SUMMED, Definition
from .histogram import percentile_name, summaries

Row = dict[str, Any]
Read = Callable[[Grain, str, Sequence[str]], Iterator[pl.DataFrame]]
"""Some columns of a dimension's counters, in the buckets of a grain that the range touches."""

_SUM = pl.col("whole") * BILLION + pl.col("billionths")
_IN_BUCKET = ("bucket", "value")


class AggregateRows:
    def __init__(self, read: Read, definition: Definition) -> None:
        self._read, self._window, self._zone = read, definition.window, definition.zone
        # Numbers with percentiles are measurements. By their sum, a slow page would outrank a popular one.
        self._ranking = [pl.col("events"), _SUM] if self._window.percentiles else [_SUM]

    def in_all(self, grains: Sequence[Grain], limit: int) -> list[Row]:
        """The first values. The range is made of the first grain, and lies within the later ones."""
        sums = largest(self._read(grains[0], AGGREGATE, ["value", *AGGREGATE_MEASURES]), self._ranking, limit)
        if sums is None:
            return []
        if self._window.users:
            sums = sums.hstack(self._bounds_of_users(sums, grains))
        return self._rows(sums, grains[0], ["value"])

    def in_each(self, grain: Grain, limit: int) -> list[Row]:
        """Each bucket's own first values."""
        rows = self._read(grain, AGGREGATE, [*_IN_BUCKET, *AGGREGATE_MEASURES])
        sums = largest(rows, self._ranking, limit, ["bucket"])
        if sums is None:
            return []
        if self._window.users:
            users = self._sums(grain, USERS, _IN_BUCKET, ["visitors"], sums.select(_IN_BUCKET))
            sums = sums.join(users.rename({"visitors": "users"}), _IN_BUCKET, "left", maintain_order="left")
            sums = sums.with_columns(pl.col("users").fill_null(0))
        return self._rows(sums, grain, _IN_BUCKET)

    def of_values(self, grain: Grain, values: Sequence[str]) -> list[Row]:
        """The sums of these values in each bucket."""
        wanted = pl.DataFrame({"value": values}, {"value": pl.String})
        sums = self._sums(grain, AGGREGATE, _IN_BUCKET, AGGREGATE_MEASURES, wanted)
        return self._rows(sums.sort(_IN_BUCKET), grain, _IN_BUCKET)

    def _bounds_of_users(self, sums: pl.DataFrame, grains: Sequence[Grain]) -> pl.DataFrame:
        """Distinct users do not add up. They are at least those of the fullest bucket, and at most those of all."""
        values, least, most = sums.select("value"), [], []
        for grain in grains:
            users = self._sums(grain, USERS, _IN_BUCKET, ["visitors"], values)
            users = users.group_by("value").agg(least=pl.max("visitors"), most=pl.sum("visitors"))
            found = values.join(users, "value", "left", maintain_order="left").fill_null(0)
            if grain != grains[0]:
                # Each event of a wider bucket that is outside the range may be a user who is not in it.
                wider = self._sums(grain, AGGREGATE, ["value"], ["events"], values)
                wider = values.join(wider, "value", "left", maintain_order="left")
                found = found.with_columns(pl.col("least") - (wider["events"] - sums["events"]))
            least.append(found["least"].alias(grain))
            most.append(found["most"].alias(grain))
        at_least, at_most = pl.DataFrame(least).max_horizontal(), pl.DataFrame(most).min_horizontal()
        return pl.select(
            users=pl.when(at_least == at_most).then(at_most), users_at_least=at_least, users_at_most=at_most
        )

    def _rows(self, sums: pl.DataFrame, grain: Grain, key: Sequence[str]) -> list[Row]:
        if self._window.has_numbers:
            histogram = self._sums(grain, NUMBERS, [*key, "bin"], ["events", "min", "max"], sums.select(key))
            sums = sums.join(summaries(histogram, key, self._window.percentiles), key, "left", maintain_order="left")
        return list(map(self._row, sums.to_dicts()))

    def _row(self, found: Row) -> Row:
        row = {"start": from_ms(found.pop("bucket"), self._zone).isoformat()} if "bucket" in found else {}
        total = joined_sum(found.pop("whole"), found.pop("billionths"))
        is_summed = all(abs(found.get(name) or 0) <= LARGEST_SUMMED for name in ("min", "max"))
        for name in map(percentile_name, self._window.percentiles):  # Or halfway might be 570.9000000000001.
            found[name] = min(max(float(f"{found[name]:.15g}"), found["min"]), found["max"])
        if found.get("users") is not None:
            found = {name: number for name, number in found.items() if not name.startswith("users_at")}
        return row | {"value": found["value"], "events": found["events"], "sum": total if is_summed else None} | found

    def _sums(
        self, grain: Grain, dimension: str, key: Sequence[str], measures: Sequence[str], wanted: pl.DataFrame
    ) -> pl.DataFrame:
        columns = [*key, *measures]
        rows = (some.join(wanted, wanted.columns, "semi") for some in self._read(grain, dimension, columns))
        none = pl.DataFrame(schema={name: (TYPES | WINDOW_TYPES)[name] for name in columns})
        return pl.concat([none, *(sums.select(columns) for sums in sums_in_parts(rows, key))])
