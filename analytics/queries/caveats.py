"""Notes for the numbers of `explore` that could be misread."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...consumers.tables.views import during, is_in_currency
from ...schemas.values import NONE
from ..ranges import Range
from .filters import Selection
from .names import Column
from .scope import Scope


def of_products(scope: Scope, chosen: Selection, table: str) -> str:
    """`table` has each row's revenue, and the total where `value` is NULL."""
    note = "Units and revenue are those of orders and refunds: quantity times price, with no shipping, tax or discount."
    [(rest,)] = scope.connection.execute(f"SELECT sum(if(value IS NULL, revenue, -revenue)) FROM {table}").fetchall()
    if chosen.lines or not rest:
        return note
    return f"{note} Those, and lines with no price, leave {rest:,.2f} {scope.definition.currency} in no row."


def of_comparison(scope: Scope, before: Range) -> str | None:
    """Against a period in which counting had not begun, any number would be growth."""
    assert before.start is not None
    if scope.has(f"kept WHERE {during('timestamp', None, before.start + 1)}"):
        return None
    return "The archive does not reach back to the start of the period before, so growth may be overstated."


def of_missing_property(by: Column, rows: Sequence[Mapping[str, Any]], total: Mapping[str, Any]) -> str | None:
    """Few events carry an A/B property, so `(none)` has those in the test too, and is no group to compare with."""
    is_shared = sum(row["users"] for row in rows) > total["users"] and any(row["value"] == NONE for row in rows)
    if not (is_shared and by.name.startswith("properties.")):
        return None
    return f"{NONE} has everyone with an event that lacks {by.name!r}, also the people of the other rows."


def of_goal(chosen: Selection) -> str | None:
    """A filter on a channel gives more converters than that channel's row."""
    if not any(each.column.of == "session" for each in chosen.choosing):
        return None
    return "Filters choose the people, so the totals also count a goal that they reached in a later session."


def of_currencies(scope: Scope) -> str | None:
    ours, others = scope.definition.currency, f"revenue IS NOT NULL AND NOT ({is_in_currency(scope.definition)})"
    [(count,)] = scope.connection.execute(f"SELECT count(*) FROM {scope.counted} WHERE {others}").fetchall()
    return f"Revenue is in {ours}. It leaves out the {count:,} event(s) in other currencies." if count else None
