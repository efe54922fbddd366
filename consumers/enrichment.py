"""Dimensions for whole columns of events, with at most one call for each distinct input."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from ..schemas.dimensions import IS_BOT, SETTINGS, Derived
from ..schemas.dimensions.columnar import EXPRESSIONS
from ..schemas.revenue import is_unreadable_revenue
from ..schemas.values import MAX_LABEL_BYTES, NONE, label

Distinct = tuple[list[Any], np.ndarray]
"""Some values, and which of them each row has."""

_BYTES = pl.first().str.len_bytes().fill_null(0)
_LABEL = pl.when(_BYTES == 0).then(pl.lit(NONE)).when(_BYTES <= MAX_LABEL_BYTES).then(pl.first())


def distinct(column: pl.Series) -> Distinct:
    values, rows = encoded(column)
    return values.to_list(), rows


def encoded(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Its distinct values, and which of them each row has."""
    coded = column.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode(null_encoding="encode")
    return pl.Series(coded.dictionary), coded.indices.to_numpy()


def are_bots(events: pl.DataFrame) -> np.ndarray:
    verdicts, rows = Enricher(events, None).values(IS_BOT)
    return np.array(verdicts, bool)[rows]


def have_unreadable_revenue(events: pl.DataFrame) -> np.ndarray:
    """The rules move such an amount to the property `revenue`."""
    suspects = pl.col("revenue").is_null() & pl.col("properties").str.contains('"revenue"', literal=True)
    rows, found = events.select(suspects.arg_true()).to_series().to_numpy(), np.zeros(len(events), bool)
    found[rows] = list(map(_is_unreadable, events["event_type"][rows], events["properties"][rows]))
    return found


def _is_unreadable(event_type: str, properties: str) -> bool:
    try:
        given = json.loads(properties)["revenue"]
    except (ValueError, RecursionError, TypeError, KeyError):  # Another producer's Avro can hold any text here.
        return False
    return is_unreadable_revenue(event_type, given)


class Enricher:
    """For the events, or some `rows` of them. What several dimensions need is worked out once."""

    def __init__(self, events: pl.DataFrame, settings: object, rows: np.ndarray | None = None) -> None:
        self._events, self._rows = events, rows
        count = len(events if rows is None else rows)
        self._fields: dict[str, tuple[pl.Series, np.ndarray]] = {}
        self._inputs: dict[str | Derived, Distinct] = {SETTINGS: ([settings], np.zeros(count, np.int32))}

    def column(self, value: str | Derived) -> pl.Series:
        """Each row's label."""
        if not isinstance(value, Derived):
            return _labelled(self._field(value).cast(pl.String))
        if value.function in EXPRESSIONS:
            texts, rows = self._texts(value)
            return _labelled(texts)[rows]
        labels, rows = self.labels(value)
        return pl.Series(labels, dtype=pl.String)[rows]

    def labels(self, value: str | Derived) -> Distinct:
        values, rows = self.values(value)
        return list(map(label, values)), rows

    def values(self, value: str | Derived) -> Distinct:
        if not isinstance(value, Derived):
            values, rows = self._encoded(value)
            return values.to_list(), rows
        if value.function in EXPRESSIONS:
            texts, rows = self._texts(value)
            values, of_text = distinct(texts)
            return values, of_text[rows]
        first, *others = map(self._input, value.inputs)
        arguments, rows = [first[0]], first[1]
        for values, of_row in others:
            if len(values) == 1:
                arguments.append(values * len(arguments[0]))
                continue
            pairs, rows = distinct(pl.Series(rows.astype(np.int64) * len(values) + of_row))
            arguments = [[known[pair // len(values)] for pair in pairs] for known in arguments]
            arguments.append([values[pair % len(values)] for pair in pairs])
        return list(map(value.function, *arguments)), rows

    def _input(self, value: str | Derived) -> Distinct:
        """Nearly every pair of URL and referrer is distinct, but few differ in what a channel takes from them."""
        if value not in self._inputs:
            values, rows = self.values(value)
            if isinstance(value, Derived):
                numbers: dict[Any, int] = {}
                rows = np.fromiter((numbers.setdefault(found, len(numbers)) for found in values), np.int32)[rows]
                values = list(numbers)
            self._inputs[value] = values, rows
        return self._inputs[value]

    def _texts(self, value: Derived) -> tuple[pl.Series, np.ndarray]:
        """Of a function that has an expression, for each distinct value of its field."""
        given, rows = self._encoded(str(*value.inputs))
        return _computed(given.cast(pl.String), EXPRESSIONS[value.function], value.function), rows

    def _encoded(self, name: str) -> tuple[pl.Series, np.ndarray]:
        if name not in self._fields:
            self._fields[name] = encoded(self._field(name))
        return self._fields[name]

    def _field(self, name: str) -> pl.Series:
        return self._events[name] if self._rows is None else self._events[name][self._rows]


def _labelled(texts: pl.Series) -> pl.Series:
    return _computed(texts, _LABEL, label)


def _computed(texts: pl.Series, expression: pl.Expr, function: Callable[[Any], str | None]) -> pl.Series:
    """By the expression, and by the function wherever that gives null."""
    found = texts.to_frame().select(expression).to_series()
    if found.has_nulls():
        left = np.flatnonzero(found.is_null().to_numpy())
        found.scatter(left, pl.Series(map(function, texts[left].to_list()), dtype=pl.String))
    return found
