"""Checking an event against the plan. It is checked as it is stored, so every way in and every replay agree."""

import difflib
from collections.abc import Collection
from functools import lru_cache
from heapq import nlargest
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...common.errors import needing_extra
from .. import values
from ..privacy import names_address
from ..revenue import is_unreadable_revenue
from ..rules import Fields
from .folder import depth_of, read_entries
from .names import BUILT_IN_TYPES, added_properties
from .problems import explain, refusing_text
from .violations import UNKNOWN_TYPE, Violation

with needing_extra("plan", "A tracking plan"):
    from msgspec.json import decode

if TYPE_CHECKING:
    import polars as pl

_MONEY = frozenset({"revenue", "currency"})


class Plan:
    def __init__(self, folder: Path, denied: Collection[str] = ()) -> None:
        """`denied` are the names that the collector removes, which therefore cannot be required."""
        entries, self._denied = read_entries(folder), {name.lower() for name in denied}
        self.types = BUILT_IN_TYPES.union(entries)
        self._unchecked_types = BUILT_IN_TYPES.difference(entries)
        self._entries = {
            name: (validator, (added_properties(name) | _MONEY) - declared, _MONEY & declared)
            for name, (validator, declared) in entries.items()
        }
        self._pairs = {name: _pairs(name) for name in sorted(self.types)}
        self._unknown = lru_cache(maxsize=1024)(self._unknown_type)

    def require(self, record: Fields) -> None:
        """Raises `Violation` for a record, as the rules complete it, that has a problem."""
        if (event_type := record["event_type"]) not in self._unchecked_types:
            field = record.get
            if problems := self.problems(event_type, field("properties"), field("revenue"), field("currency")):
                raise Violation(record, problems)

    def problems_of(self, records: "pl.DataFrame") -> dict[int, tuple[str, ...]]:
        """By their number, the rows that have any."""
        rows = (~records["event_type"].is_in(self._unchecked_types)).arg_true()
        columns = (records[name].gather(rows).to_list() for name in ("event_type", "properties", "revenue", "currency"))
        return {row: found for row, found in zip(rows.to_list(), map(self.problems, *columns), strict=True) if found}

    def problems(self, event_type: str, text: str | None, revenue: int | None, currency: str | None) -> tuple[str, ...]:
        if (entry := self._entries.get(event_type)) is None:
            return () if event_type in BUILT_IN_TYPES else self._unknown(event_type[:64])
        validator, ignored, of_money = entry
        try:
            properties = read_properties(text)
        except ValueError as error:
            return (f"properties: {error}",)
        found = ()
        if not ignored.isdisjoint(properties):
            if (
                revenue is None
                and "revenue" in ignored
                and is_unreadable_revenue(event_type, properties.get("revenue"))
            ):
                found = ("revenue: must be a number",)
            properties = {name: value for name, value in properties.items() if name not in ignored}
        if revenue is not None and "revenue" in of_money:
            properties.setdefault("revenue", revenue / values.REVENUE_UNIT)
        if currency is not None and "currency" in of_money:
            properties.setdefault("currency", currency)
        return found if validator.is_valid(properties) else found + explain(validator, properties, self._is_removed)

    def never_text(self, names: Collection[str]) -> dict[str, set[str]]:
        """For each type with an entry, those of these properties that no text can fit."""
        return {
            event_type: refusing_text(validator.iter_errors({name: "" for name in names if name not in ignored}))
            for event_type, (validator, ignored, _) in self._entries.items()
        }

    def _is_removed(self, name: str) -> bool:
        return name.lower() in self._denied or names_address(name)

    def _unknown_type(self, event_type: str) -> tuple[str]:
        """difflib takes too long for every type of a large plan, so it gets those that share most letter pairs."""
        pairs, known = _pairs(event_type), self._pairs
        near = nlargest(3, known, key=lambda name: len(pairs & known[name]) / len(pairs | known[name]))
        nearest = max(near, key=lambda name: difflib.SequenceMatcher(None, event_type.lower(), name.lower()).ratio())
        return (f"{UNKNOWN_TYPE}, and the nearest is {nearest}",)


def read_properties(text: str | None) -> dict[str, Any]:
    """Another producer's Avro can hold any text. The error quotes none of it."""
    if not text:
        return {}
    try:
        properties = decode(text)
        if len(text) > 2 * values.MAX_NESTING and _is_too_deep(text, properties):
            raise RecursionError
    except ValueError:
        properties = None
    except RecursionError:
        raise ValueError(f"are nested more than {values.MAX_NESTING} deep") from None
    if type(properties) is not dict:
        raise ValueError("must be a JSON object")
    return properties


def _is_too_deep(text: str, value: Any) -> bool:
    return text.count("{") + text.count("[") > values.MAX_NESTING and depth_of(value) > values.MAX_NESTING


def _pairs(name: str) -> set[tuple[str, str]]:
    return set(pairwise(f" {name.lower()} "))
