"""Which mapping a record gets. That depends on the record alone, and is worked out once for all of one shape.

A file has one set of columns. A topic has no end, so each record stands for a file of one row. Its *shape* is those of
its paths that a layout, a usual name or the user's map could mean, and what it has at the few paths that tell more.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ...common.errors import ClickstreamError
from ...producers.importer import mapping
from ...producers.importer.layouts import LAYOUTS, NONE, recognise, type_columns
from ...producers.importer.layouts.layout import PACKED, Layout, LogLayout
from ...producers.importer.recognition import is_filled, layout_of
from ...producers.importer.table import MAX_DEPTH, Column, cell, parsed, plain

CACHED = 4096

_LAID = {name for layout in LAYOUTS.values() for name in layout.names()}
_FAMILIES = tuple(plain(name) for name in _LAID if name.endswith("*"))
_TELLING_TYPES = {plain(name.partition(" is ")[2]) for name in _LAID if " is " in name}
_OTHERS = "other keys"  # Stands in each object for what was left out, so that it remains an object.


class Shape(NamedTuple):
    columns: tuple[Column, ...]
    packed: tuple[Column, ...]
    """Those within JSON text."""
    told: tuple[str | None, ...]
    """For each telling column, its event type if that is a layout's mark, or else whether it has a value."""


class Choice(NamedTuple):
    """What the importer's mapping is given for a shape."""

    columns: list[Column]
    chosen: Mapping[str, str]
    layout: Layout
    matched: frozenset[str]
    """The fields of the user's map for which the shape has a value."""


class _Telling(NamedTuple):
    types: list[Column]
    others: list[Column]
    chosen: dict[str, list[Column]]


class Shapes:
    def __init__(self, chosen: Mapping[str, str], layout: Layout | None) -> None:
        self._chosen, self._layout = chosen, layout
        given = (part for name in chosen.values() for part in (name, *mapping.parts_of(name)))
        self._names = {*mapping.USUAL_NAMES, *map(plain, (*_LAID, *given))}
        self._beginnings = {name[:end] for name in self._names for end in range(len(name))}
        self._kept = lru_cache(CACHED)(self._kept_of)
        self._telling = lru_cache(CACHED)(self._telling_of)

    def of(self, cells: dict[str, Any]) -> Shape:
        found, packed = list[Column](), list[Column]()
        self._visit(cells, (), found, packed)
        types, others, _ = self._telling(columns := tuple(found))
        told = [_type_told(cell(cells, column)) for column in types]
        told += ["?" if _has_value(cell(cells, column)) else None for column in others]
        return Shape(columns, tuple(packed), tuple(told))

    def choice(self, shape: Shape) -> Choice:
        types, others, paths = self._telling(shape.columns)
        told = [(column, value) for column, value in zip([*types, *others], shape.told, strict=True) if value]
        filled = {column for column, _ in told}
        matched = frozenset(field for field, columns in paths.items() if not filled.isdisjoint(columns))
        layout, chosen = self._layout, self._chosen
        if layout is None:
            layout, chosen = layout_of([*shape.columns, *shape.packed], [_nested(told)], chosen)
        if layout is not NONE:  # Where the user's path has nothing, the layout's choice stands.
            chosen = {field: name for field, name in chosen.items() if field in matched or not paths.get(field)}
        # A path that this record lacks is a column all the same, as in a file whose other rows have it.
        columns = dict.fromkeys([*shape.columns, *(column for field in chosen for column in paths.get(field, ()))])
        return Choice(list(columns), chosen, layout, matched)

    def _visit(self, cells: dict[str, Any], path: Column, found: list[Column], packed: list[Column]) -> None:
        named, leading = self._kept(path, tuple(cells))
        found += named
        for key, column, is_packed in leading:
            if type(value := cells[key]) is dict:
                found.append((*column, _OTHERS))
                self._visit(value, column, found, packed)
            elif is_packed and type(value := parsed(value)) is dict:
                self._visit(value, column, packed, packed)

    def _kept_of(self, path: Column, keys: tuple[str, ...]) -> tuple[list[Column], list[tuple[str, Column, bool]]]:
        """Of an object's keys, the columns that can be meant, and those that may be or lead to an object that can."""
        named, leading = [], []
        for key in keys:
            column = (*path, key)
            name = plain("".join(column)) if len(key) < 200 else "?"
            is_packed = not path and name in PACKED
            if is_named := name in self._names or is_packed or (not path and name.startswith(_FAMILIES)):
                named.append(column)
            if (is_named or name in self._beginnings) and len(column) < MAX_DEPTH:
                leading.append((key, column, is_packed))
        return named, leading

    def _telling_of(self, columns: tuple[Column, ...]) -> _Telling:
        chosen = {field: _paths(columns, field, name) for field, name in self._chosen.items()}
        others = [column for found in chosen.values() for column in found]
        if self._layout:
            return _Telling([], others, chosen)
        if isinstance(recognise(columns), LogLayout):
            others += mapping.user_columns(columns)
        return _Telling(type_columns(columns), others, chosen)


def _paths(columns: tuple[Column, ...], field: str, name: str) -> list[Column]:
    """As the record spells them, or else as the user did."""
    with suppress(ClickstreamError):
        if "|" not in name or name in map(".".join, columns):
            return mapping.named(columns, field, name)
    parts = name.split("|") if "|" in name else name.split("+") if field == "timestamp" else [name]
    if parts == [name]:
        return [tuple(name.split("."))]
    return [column for part in parts for column in _paths(columns, field, part)]


def _has_value(value: Any) -> bool:
    return is_filled(value) or (type(value) is dict and bool(value))


def _type_told(value: Any) -> str | None:
    if type(value) in (str, int) and len(text := str(value)) < 50 and plain(text) in _TELLING_TYPES:
        return text
    return "?" if is_filled(value) else None


def _nested(values: list[tuple[Column, str]]) -> dict[str, Any]:
    """A record with only these values. Of two for one place, the first stays."""
    record: dict[str, Any] = {}
    for (*outer, last), value in values:
        inner: Any = record
        for key in outer:
            inner = inner.setdefault(key, {}) if type(inner) is dict else None
        if type(inner) is dict:
            inner.setdefault(last, value)
    return record
