"""From events and sessions to changes in the counters. Every measure is a sum, but for a histogram's extremes.

The sums are made in NumPy, where a step costs a microsecond to begin, and only the result is a frame.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa

from ...common.times import GRAINS, MINUTE, Grain, bucket_start
from ...schemas.dimensions import OF_SESSION, Derived
from ..enrichment import Enricher, encoded
from ..state.pieces import Dictionary
from ..store.counters import AGGREGATE, NUMBERS, ROW_KEY, TYPES, summed
from ..store.generations import Freeze
from ..store.tables import BILLION, MEASURES, WIDE_MEASURES
from .definition import AGGREGATE_MEASURES, EVENT_MEASURES, Definition
from .histogram import bins

_HIGH_PARTS = {name: f"{name}_high" for name in WIDE_MEASURES}
"""NumPy has no integer of 128 bits. Such a measure has a second column, which counts in billions."""
_QUARTER = 15 * MINUTE
_UNEVEN = np.iinfo(np.int64).min
_LOW_BITS = (1 << 32) - 1

Measures = Mapping[str, np.ndarray]


def split(measure: str) -> tuple[pl.Expr, pl.Expr]:
    """Its low and high parts. An ordinary amount, also a negative one, has no high part."""
    high = pl.col(measure).abs() // BILLION * pl.col(measure).sign()
    return (pl.col(measure) - high * BILLION).cast(pl.Int64), high.cast(pl.Int64).alias(_HIGH_PARTS[measure])


def buckets(times: np.ndarray, grain: Grain, zone: ZoneInfo) -> np.ndarray:
    """`bucket_start` of each time."""
    if grain == "minute":
        return times // MINUTE * MINUTE
    quarters, of_row = _numbered(times // _QUARTER)
    starts = np.array([_bucket_of_quarter(quarter, grain, zone) for quarter in quarters.tolist()], np.int64)[of_row]
    uneven = np.flatnonzero(starts == _UNEVEN)
    starts[uneven] = [bucket_start(time // MINUTE * MINUTE, grain, zone) for time in times[uneven].tolist()]
    return starts


@lru_cache(maxsize=1 << 16)
def _bucket_of_quarter(quarter: int, grain: Grain, zone: ZoneInfo) -> int:
    """A quarter of an hour lies in one bucket, except under a few clocks of the past."""
    first, last = (bucket_start(quarter * _QUARTER + minute * MINUTE, grain, zone) for minute in (0, 14))
    return first if first == last else _UNEVEN


class _Rows(NamedTuple):
    times: np.ndarray
    sites: np.ndarray
    labels: np.ndarray
    measures: Measures


class _Part(NamedTuple):
    grain: Grain
    dimension: str
    rows: _Rows
    values: pl.Series
    """One for each row."""


class Changes:
    """Collects one batch's changes. Frames have a `time`, the `site` as a code, and dimensions as text."""

    def __init__(self, definition: Definition, dictionary: Dictionary, freeze: Freeze | None) -> None:
        self.definition, self.freeze, self._dictionary = definition, freeze, dictionary
        self._totals: dict[Grain, list[_Rows]] = {grain: [] for grain in GRAINS}
        self._parts: list[_Part] = []
        self._histograms: list[pl.DataFrame] = []
        self._sessions: list[tuple[int, np.ndarray]] = []

    def codes(self, enricher: Enricher, value: str | Derived) -> np.ndarray:
        labels, rows = enricher.labels(value)
        return self._dictionary.codes(labels)[rows]

    def codes_of(self, labels: pl.Series) -> np.ndarray:
        distinct, rows = encoded(labels)
        return self._dictionary.codes(distinct.to_list())[rows]

    def add_totals(self, rows: pl.DataFrame, measures: Sequence[str], grains: Sequence[Grain] = GRAINS) -> None:
        self._add_totals(rows["time"].to_numpy(), rows["site"].to_numpy(), _measures(rows, measures), grains)

    def add_events(self, events: pl.DataFrame) -> None:
        measures = _measures(events, EVENT_MEASURES)
        noted = _measures(events, ("other_currency_events", "unreadable_revenue_events", "cookieless_events"))
        self._add_totals(events["time"].to_numpy(), events["site"].to_numpy(), measures | noted, GRAINS)
        self._add_texts(events, [row.name for row in self.definition.counted("event")], measures)

    def add_labelled(self, rows: pl.DataFrame, dimension: str) -> None:
        """Add an event for each of the rows, to no total."""
        self._add_texts(rows, [dimension], {"events": np.ones(len(rows), np.int64)})

    def add_sums(self, sums: pl.DataFrame) -> None:
        """One row for each event and value of an aggregate."""
        for grain, rows in self._by_grain(sums):
            self._add_texts(rows, [AGGREGATE], _measures(rows.with_columns(events=1), AGGREGATE_MEASURES), grain)

    def add_numbers(self, pairs: pl.DataFrame) -> None:
        """One row for each pair of an aggregate. Without percentiles, all its numbers share a bin."""
        zone, numbers = self.definition.zone, pairs["number"].to_numpy() + 0.0  # Which makes 0.0 of -0.0.
        bin = bins(numbers) if self.definition.window.percentiles else np.zeros(len(pairs), np.int32)
        pairs = pairs.select("time", "site", value=AGGREGATE, bin=bin, min=numbers, max=numbers)
        for grain, rows in self._by_grain(pairs.with_columns(events=pl.lit(1, pl.Int64))):
            rows = summed(rows.with_columns(bucket=buckets(rows["time"].to_numpy(), grain, zone)), ROW_KEY[1:])
            sites, site_of = _numbered(rows["site"].to_numpy())
            self._histograms.append(
                rows.with_columns(
                    grain=pl.lit(grain, TYPES["grain"]),
                    dimension=pl.lit(NUMBERS, TYPES["dimension"]),
                    day=buckets(rows["bucket"].to_numpy(), "day", zone),
                    site=self._texts(sites).gather(site_of),
                )
            )

    def add_coded(self, grain: Grain, dimension: str, rows: np.ndarray, measure: str) -> None:
        """Add 1 for each of the rows, whose `value` is a code."""
        starts = buckets(rows["time"], grain, self.definition.zone)
        sums = _Summer(starts, rows["site"], {measure: np.ones(len(rows), np.int64)}).by(rows["value"])
        self._parts.append(_Part(grain, dimension, sums, self._texts(sums.labels)))

    def replace_sessions(self, old: Sequence[np.ndarray], new: Sequence[np.ndarray]) -> None:
        self._sessions += [(sign, rows) for sign, parts in ((-1, old), (1, new)) for rows in parts if len(rows)]

    def frame(self) -> pl.DataFrame:
        """What `add_counters` takes, with only the measures that change. It ends the batch."""
        if self._sessions:
            self._add_sessions()
        for grain, totals in self._totals.items():
            times, sites, _, measures = _joined(totals)
            sums = _Summer(buckets(times, grain, self.definition.zone), sites, measures).in_all()
            self._parts.append(_Part(grain, "", sums, pl.Series([""]).new_from_index(0, len(sums.times))))
        grains, dimensions, parts, values = zip(*self._parts, strict=True)
        rows, part_of = _joined(parts), np.repeat(np.arange(len(parts)), list(map(len, values)))
        sites, site_of = _numbered(rows.sites)
        is_day = (np.array(grains) == "day")[part_of]
        columns = {
            "grain": pl.Series(grains, dtype=TYPES["grain"]).gather(part_of),
            "dimension": pl.Series(dimensions, dtype=TYPES["dimension"]).gather(part_of),
            "day": np.where(is_day, rows.times, buckets(rows.times, "day", self.definition.zone)),
            "bucket": rows.times,
            "site": self._texts(sites).gather(site_of),
            "value": pl.concat(values, rechunk=True),
        }
        for name in MEASURES:
            low, high = rows.measures.get(name), rows.measures.get(_HIGH_PARTS.get(name, ""))
            if low is not None:
                columns[name] = pl.Series(low).cast(TYPES[name])
            if high is not None:
                columns[name] = pl.select(pl.lit(high).cast(pl.Int128) * BILLION + columns.get(name, 0)).to_series()
        changes = pl.DataFrame(columns)
        if self._histograms:
            changes = pl.concat([changes, *self._histograms], how="diagonal")
        return _without_frozen(changes, self.freeze) if self.freeze else changes

    def _add_sessions(self) -> None:
        def column(name: str) -> np.ndarray:
            return np.concatenate([rows[name] for _, rows in self._sessions])

        signs = np.concatenate([np.full(len(rows), sign) for sign, rows in self._sessions])
        starts, ends, sites = column("start"), column("end"), column("site")
        self._add_totals(ends, sites, {"session_ends": signs}, ["minute"])
        measures = {"sessions": signs, "bounces": signs * (column("interactions") < 2)}
        measures["duration_ms"] = signs * (ends - starts)
        self._add_totals(starts, sites, measures, GRAINS)
        measures |= {name: signs * column(name) for name in (*EVENT_MEASURES, "revenue_high")}
        hourly = _Summer(buckets(starts, "hour", self.definition.zone), sites, measures)
        for dimension in self.definition.counted(*OF_SESSION):
            sums = hourly.by(column(dimension.name))
            self._parts.append(_Part("hour", dimension.name, sums, self._texts(sums.labels)))

    def _add_totals(self, times: np.ndarray, sites: np.ndarray, measures: Measures, grains: Sequence[Grain]) -> None:
        if len(times):
            sums = _Summer(buckets(times, "minute", self.definition.zone), sites, measures).in_all()
            for grain in grains:
                self._totals[grain].append(sums)

    def _by_grain(self, rows: pl.DataFrame) -> Iterator[tuple[Grain, pl.DataFrame]]:
        """An aggregate's rows, for each grain that they are added by."""
        yield "hour", rows
        if self.definition.window.minutes:
            yield "minute", rows.filter(pl.col("time") >= self.definition.minutes_from)

    def _add_texts(
        self, rows: pl.DataFrame, dimensions: Sequence[str], measures: Measures, grain: Grain = "hour"
    ) -> None:
        starts = buckets(rows["time"].to_numpy(), grain, self.definition.zone)
        summer = _Summer(starts, rows["site"].to_numpy(), measures)
        for dimension in dimensions if len(rows) else ():
            values, labels = encoded(rows[dimension])
            sums = summer.by(labels)
            self._parts.append(_Part(grain, dimension, sums, values.gather(sums.labels)))

    def _texts(self, codes: np.ndarray) -> pl.Series:
        return pl.Series(self._dictionary.texts(codes), dtype=pl.String)


class _Summer:
    """Sums the same rows by their bucket, their site and one more key of 32 bits. Sums of zero are left out."""

    def __init__(self, starts: np.ndarray, sites: np.ndarray, measures: Measures) -> None:
        self._starts, start_of = _numbered(starts)
        self._places, self._place_of = _numbered(start_of << 32 | sites)
        self._high_bits = self._place_of << 32
        self._measures: dict[str, tuple[np.ndarray | slice, np.ndarray]] = {}
        for name, amounts in measures.items():
            if count := np.count_nonzero(amounts):
                rows = np.flatnonzero(amounts != 0) if count < len(amounts) // 4 else slice(None)
                self._measures[name] = rows, amounts[rows]

    def in_all(self) -> _Rows:
        return self._sum(np.arange(len(self._places)) << 32, self._place_of)

    def by(self, labels: np.ndarray) -> _Rows:
        return self._sum(*_numbered(self._high_bits | labels))

    def _sum(self, keys: np.ndarray, key_of: np.ndarray) -> _Rows:
        sums = np.zeros((len(self._measures), len(keys)), np.int64)
        for into, (rows, amounts) in zip(sums, self._measures.values(), strict=True):
            np.add.at(into, key_of[rows], amounts)
        if not (is_kept := sums.any(axis=0)).all():
            keys, sums = keys[is_kept], sums.compress(is_kept, axis=1)
        places = self._places[keys >> 32]
        measures = dict(zip(self._measures, sums, strict=True))
        return _Rows(self._starts[places >> 32], places & _LOW_BITS, keys & _LOW_BITS, measures)


def _without_frozen(changes: pl.DataFrame, freeze: Freeze) -> pl.DataFrame:
    measures = [name for name in changes.columns if name in MEASURES]
    numbers = pl.col([name for name in measures if name != "frozen_events"])
    changes = changes.with_columns(numbers * (pl.col("bucket") >= freeze.before))
    return changes.filter(pl.any_horizontal(False, *(pl.col(name) != 0 for name in measures)))


def _measures(rows: pl.DataFrame, names: Sequence[str]) -> dict[str, np.ndarray]:
    parts = (rows.select(split(name)) if _is_large(rows[name]) else [rows[name]] for name in names)
    return {column.name: column.to_numpy().astype(np.int64, copy=False) for part in parts for column in part}


def _is_large(amounts: pl.Series) -> bool:
    """Whether their sum could overflow. A billion amounts of up to a billion cannot."""
    if amounts.name not in WIDE_MEASURES or amounts.dtype == pl.Int128:
        return amounts.name in WIDE_MEASURES
    numbers = amounts.to_numpy()
    return numbers.min(initial=0) < -BILLION or numbers.max(initial=0) > BILLION


def _joined(parts: Sequence[_Rows]) -> _Rows:
    times, sites, labels = np.hstack([np.empty((3, 0), np.int64), *((p.times, p.sites, p.labels) for p in parts)])
    measures = {name: np.zeros(len(times), np.int64) for name in {name for part in parts for name in part.measures}}
    start = 0
    for part in parts:
        for name, amounts in part.measures.items():
            measures[name][start : start + len(amounts)] = amounts
        start += len(part.times)
    return _Rows(times, sites, labels, measures)


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and which of them each row has."""
    if not len(keys) or keys.min() == keys.max():
        return keys[:1], np.zeros(len(keys), np.int64)
    encoded = pa.array(keys).dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.int64)
