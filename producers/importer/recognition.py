"""Which layout some rows have, where a server's log and a table of events may look alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import mapping
from .layouts import NONE, recognise
from .layouts.layout import Layout, LogLayout, Names
from .layouts.servers import NGINX_VARIABLES
from .table import Column, cell

Sample = Sequence[Mapping[str, Any]]


def layout_of(columns: Sequence[Column], sample: Sample, chosen: Mapping[str, str]) -> tuple[Layout, Mapping[str, str]]:
    """With the choice of columns, which gains the user's column where a log has one."""
    layout, names = recognise(columns, sample), Names(columns)
    if not (isinstance(layout, LogLayout) and layout.is_loose):
        return layout, chosen
    if _mostly_filled(sample, names.find(chosen.get("eventType") or "event_type|event_name|event")):
        return NONE, chosen
    users = names.find(chosen.get("userId", "")) or mapping.user_columns(columns)
    users = [column for column in users if column not in names.find(layout.roles["address"])]
    if not _mostly_filled(sample, users):
        return layout, chosen
    if len(users) == 1 and names.have(NGINX_VARIABLES):
        return layout, {"userId": ".".join(users[0]), **chosen}
    return NONE, chosen


def is_filled(value: Any) -> bool:
    return value not in (None, "", "-") and type(value) is not dict


def _mostly_filled(sample: Sample, columns: list[Column]) -> bool:
    filled = sum(any(is_filled(cell(cells, column)) for column in columns) for cells in sample)
    return filled * 2 > len(sample)
