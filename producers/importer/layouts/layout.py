"""What a layout is: data that says where one program writes each field. It knows columns, and nothing of files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....schemas.revenue import Payment, Reader
from ..table import Column, plain

Given = defaultdict[str, Any]
"""A row's values, under the names that a `Made` gives them. One that the row lacks is None."""


class Money(NamedTuple):
    read: Reader
    currency: str
    """The one that revenue is summed in."""


class Made(NamedTuple):
    """A field that is worked out from several columns. It applies where there is a column for one of `needs`."""

    function: Callable[[Given], Any]
    needs: Mapping[str, str]
    uses: Mapping[str, str] = {}


class Paid(NamedTuple):
    """As `Made`, for the revenue and its currency together."""

    function: Callable[[Given, Money], Payment]
    needs: Mapping[str, str]
    uses: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Columns are listed as `a|b.c`, and the first that has a value counts. See `Names` for how they are matched."""

    name: str
    title: str
    marks: Sequence[str] = ()
    """Records have this layout if, for any one of these, they have each of the columns that `+` joins.

    `event is Order Completed` stands for a column of event types in which one of the first records has that type.
    """

    def names(self) -> set[str]:
        """Every column that it looks for."""
        return {name for listed in self._lists() for name in re.split(r"\|| \+ ", listed) if name}

    def _lists(self) -> Iterator[str]:
        yield from self.marks


@dataclass(frozen=True, kw_only=True)
class EventLayout(Layout):
    """A field for which there is none of its columns is looked for under the usual names."""

    fields: Mapping[str, str | Made]
    payment: Paid | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    """Its names for event types that we have too."""
    own_id: str = ""
    """A column of event ids in records that the usual names may also fit, which then keep the ids made that way."""
    header: Sequence[str] = ()
    """The columns of its tab-separated files, which do not name them."""

    def _lists(self) -> Iterator[str]:
        yield from self.marks
        for given in (*self.fields.values(), self.payment or "", self.own_id):
            yield from [given] if isinstance(given, str) else [*given.needs.values(), *given.uses.values()]


@dataclass(frozen=True, kw_only=True)
class LogLayout(Layout):
    roles: Mapping[str, str]
    """The columns for each part of a request."""
    line: str = ""
    """How its lines begin, in the terms of nginx's `log_format`, if they are no JSON."""
    is_loose: bool = False
    """Its marks may also be those of a table of events, which differs in naming their types or users."""

    def _lists(self) -> Iterator[str]:
        yield from (*self.marks, *self.roles.values())


PACKED = frozenset(
    {"properties", "context", "eventproperties", "eventparams"}
    | {"ecommerce", "device", "geo", "appinfo", "collectedtrafficsource"}
)
"""Columns that may hold an object as JSON text, or as a list of keys and values."""


def under(prefixes: str, names: str) -> str:
    """Each of the names after each of the prefixes, as where a value may be nested or a column of its own."""
    return "|".join(prefix + name for name in names.split("|") for prefix in prefixes.split("|"))


class Names:
    """Case, punctuation and nesting do not matter, so `a.b_c` also finds `A_B_C`. A `$` must be there.

    A name that ends in `*` stands for all that begin so.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._objects = {column[:-1] for column in columns}
        self._columns: defaultdict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._columns[plain("".join(column))].append(column)

    def have(self, marks: str) -> bool:
        return all(any(map(self._stated, listed.split("|"))) for listed in marks.split(" + "))

    def find(self, listed: str) -> list[Column]:
        found = (column for name in listed.split("|") if name for column in self._stated(name) or self.packed(name))
        return list(dict.fromkeys(found))

    def packed(self, name: str) -> list[Column]:
        """What a packed column holds is not among the columns, so it may hold this."""
        outer, *inner = name.split(".")
        if not inner or plain(outer) not in PACKED:
            return []
        return [(*column, *inner) for column in self._stated(outer) if column not in self._objects]

    def _stated(self, name: str) -> list[Column]:
        if name.endswith("*"):
            start = plain(name)
            return [at for key, found in self._columns.items() if key.startswith(start) for at in found if not at[1:]]
        found = [at for at in self._columns.get(plain(name), ()) if "$" not in name or "$" in "".join(at)]
        return [column for column in found if ".".join(column) == name] or found
