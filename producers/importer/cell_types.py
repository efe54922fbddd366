"""A CSV cell has no type. It is text, unless the tracking plan wants something else of its column."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from .convert import MISSING
from .notation import Amounts
from .options import DecimalMark
from .table import Row, Rows, parsed

if TYPE_CHECKING:
    from ...schemas.plan.checking import Plan

_BOOLEANS = {"true": True, "false": False}
_LONGEST_NUMBER = 40


class CellTypes:
    def __init__(self, plan: "Plan", names: list[str], mark: DecimalMark | None, rows: Callable[[], Rows]) -> None:
        self.columns = plan.never_text(names)
        self._amounts = {name: Amounts(mark, partial(_survey, rows, name), of=f"column {name}") for name in names}

    def read(self, event_type: str, properties: dict[str, Any]) -> None:
        """In place. What cannot be read stays text, for the plan to refuse."""
        for name in properties.keys() & self.columns.get(event_type, ()):
            if properties[name] in MISSING:
                del properties[name]
            else:
                properties[name] = self._value(name, properties[name])

    def _value(self, name: str, text: str) -> Any:
        if len(text) <= _LONGEST_NUMBER:
            with suppress(ValueError, ArithmeticError):
                number, currency = self._amounts[name].parse(text)
                if number is not None and not currency:
                    return int(number) if number.as_tuple().exponent == 0 else float(number)
        return _BOOLEANS.get(text.lower(), parsed(text))


def _survey(rows: Callable[[], Rows], name: str) -> Iterator[str]:
    return (str(row.cells.get(name)).strip() for row in rows() if isinstance(row, Row))
