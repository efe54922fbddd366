"""The layouts of other programs' logs and exports, and telling which of them some records have."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....common.errors import ClickstreamError, suggest
from ..table import Column, cell, nested_columns, plain, unpacked
from .exports import EXPORTS
from .layout import PACKED, Layout, Names
from .servers import SERVERS

NONE = Layout(name="none", title="no layout")
LAYOUTS = {layout.name: layout for layout in (*EXPORTS, *SERVERS, NONE)}
"""The first whose marks fit is the one."""


def layout_named(name: str) -> Layout:
    if name.lower() not in LAYOUTS:
        hint = suggest(name.lower(), LAYOUTS) or f" There are {', '.join(LAYOUTS)}."
        raise ClickstreamError(f"--layout: {name!r} is not a layout.{hint}")
    return LAYOUTS[name.lower()]


def type_columns(columns: Sequence[Column]) -> list[Column]:
    """Those whose values can tell a layout."""
    return [column for column in columns if plain("".join(column)) in ("event", "eventtype", "eventname", "type")]


def recognise(columns: Sequence[Column], sample: Sequence[Mapping[str, Any]] = ()) -> Layout:
    """A `sample` of the records shows what their packed columns hold, and some of their event types."""
    packed = [column[0] for column in columns if not column[1:] and plain(column[0]) in PACKED]
    inner = nested_columns({name: unpacked(name, record.get(name)) for name in packed} for record in sample)
    values = ((column, cell(record, column)) for column in type_columns(columns) for record in sample)
    types = {(*column, "is", str(value)) for column, value in values if type(value) in (str, int)}
    names = Names([*columns, *inner, *types])
    return next((layout for layout in LAYOUTS.values() if any(map(names.have, layout.marks))), NONE)
