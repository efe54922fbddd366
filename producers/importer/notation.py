"""Times and amounts as people write them. What one value leaves open, the rest of its column may settle."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Any

import dateutil.parser
import dateutil.tz

from ...common.errors import ClickstreamError
from ...common.times import to_ms
from ...schemas import values
from .options import DateOrder, DecimalMark

Survey = Callable[[], Iterator[str]]
"""Reads all of a column's values."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")
_HAS_DATE = re.compile(r"\d[./-]\d+[./-]\d|\d{8}|\d\W*[A-Za-z]{2,}.*\d\d|[A-Za-z]{3}\W+\d\d?\D.*\d\d")
_ZONE_NAME = re.compile(r"\s*\(.*\)$|(?:UTC|GMT)(?=[+-]\d)|(?<=[+-]\d{4}) [A-Z]{3,5}$")
_EARLIEST_EPOCH = 10**8  # 1973. Anything smaller is more likely a spreadsheet's day number, or a count.

_NEGATIVE = re.compile(r"^(?:\((.+)\)|(.+)-)$")  # As accountants write it.
_SYMBOLS = {"€": "EUR", "£": "GBP", "₹": "INR", "$": None, "": None}
_AMOUNT = re.compile(r"(-?) ?([€£₹$]|[A-Z]{3})? ?(-?)([\d.,][\d.,' ]*?) ?([€£₹$]|[A-Z]{3})?")
_MARKS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d+)?"),
    "comma": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}


class Times:
    def __init__(self, zone: tzinfo, order: DateOrder | None, survey: Survey) -> None:
        self._zone, self._given_order, self._survey = zone, order, survey

    def parse(self, value: Any) -> int:
        if isinstance(value, str):
            value = self._from_text(value)
        if isinstance(value, datetime):
            return values.checked_time(to_ms(value, self._zone))
        if isinstance(value, date):
            return self.parse(datetime.combine(value, time()))
        if value is None:
            raise ValueError("the row has no time")
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise ValueError(f"{value!r:.60} is not a time")
        if isinstance(value, int) and _COMPACT_DATE.fullmatch(str(value)):
            return self.parse(str(value))
        if value < _EARLIEST_EPOCH:
            raise ValueError(
                f"{value} is too small for a time since 1970; if it is a spreadsheet's, format it as a date"
            )
        return values.checked_time(values.epoch_ms(value))

    def _from_text(self, text: str) -> datetime | Decimal:
        if _NUMBER.fullmatch(text):
            if _COMPACT_DATE.fullmatch(text):
                return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
            if "e" in text.lower() and len(Decimal(text).as_tuple().digits) < 8:
                raise ValueError(f"the time {text} has lost digits, as in a spreadsheet")
            return Decimal(text)
        try:
            return datetime.fromisoformat(text.replace(" UTC", "Z"))
        except ValueError:
            return self._from_prose(text)

    def _from_prose(self, text: str) -> datetime:
        problem = f"{text[:60]!r} is not a date and time"
        if len(text) > 100 or not _HAS_DATE.search(text):
            raise ValueError(problem)
        order = self._given_order
        if order and _order_shown(text) not in (None, order):  # dateutil would swap the two.
            raise ValueError(f"{text!r} is not {order}")
        if (numeric := _DAY_AND_MONTH.search(text)) and not order and int(numeric[1]) != int(numeric[3]):
            order = _order_shown(text) or self._surveyed_order
            if order is None:
                raise ClickstreamError(
                    f"In {text!r} the day or the month could be first, and the other rows do not settle it.\n"
                    "Add --dates day-first or --dates month-first."
                )
        # dateutil reads GMT+1 as an hour behind, and does not know Apache's colon after the year.
        tidied = re.sub(r"(?<=/\d{4}):", " ", _ZONE_NAME.sub("", text)).strip("[]")
        try:
            day_first = bool(numeric) and order == "day-first"
            return dateutil.parser.parse(tidied, default=datetime(1, 1, 1), dayfirst=day_first, tzinfos=_zone_by_offset)
        except (ValueError, ArithmeticError) as error:
            raise ValueError(f"{problem}: {error}") from None

    @cached_property
    def _surveyed_order(self) -> DateOrder | None:
        shown: set[DateOrder] = {order for text in self._survey() if (order := _order_shown(text))}
        return shown.pop() if len(shown) == 1 else None


def _order_shown(text: str) -> DateOrder | None:
    if not (numeric := _DAY_AND_MONTH.search(text)):
        return None
    first, second = int(numeric[1]), int(numeric[3])
    return "day-first" if second <= 12 < first <= 31 else "month-first" if first <= 12 < second <= 31 else None


def _zone_by_offset(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is None and name:
        raise ValueError(f"{name} could be several zones, so write an offset")
    return None if offset is None else dateutil.tz.tzoffset(None, offset) if offset else UTC


class Amounts:
    def __init__(
        self, mark: DecimalMark | None, survey: Survey, usual: DecimalMark | None = None, of: str = "revenue"
    ) -> None:
        """`usual` counts where nothing in the column shows a mark."""
        self._given_mark, self._survey, self._of = mark, survey, of
        self._usual_mark: DecimalMark | None = usual

    def parse(self, value: Any) -> tuple[Decimal | None, str | None]:
        """The amount, and its currency if the value names one."""
        text = _signed(str(value))
        if value is None or text.lower() == "nan":
            return None, None
        if _NUMBER.fullmatch(text) and (not isinstance(value, str) or "e" in text.lower()):
            return Decimal(text), None
        parts = _AMOUNT.fullmatch(text)
        marks = _marks_possible(parts[4]) if parts else []
        if self._given_mark:
            marks = [mark for mark in marks if mark == self._given_mark]
        if not parts or not marks:
            raise ValueError(f"the {self._of} {text[:60]!r} is not an amount")
        mark = marks[0]
        if len(marks) > 1 and re.search("[.,]", parts[4]):
            mark = self._surveyed_mark
        if mark is None:
            raise ClickstreamError(
                f"In the {self._of} {text!r} the mark could be for decimals or thousands, and the other rows do not "
                "settle it.\nAdd --decimal comma or --decimal point."
            )
        digits = re.sub(r"[^\d.]" if mark == "point" else r"[^\d,]", "", parts[4]).replace(",", ".")
        unit = parts[2] or parts[5] or ""
        return Decimal((parts[1] or parts[3]) + digits), _SYMBOLS.get(unit, unit)

    @cached_property
    def _surveyed_mark(self) -> DecimalMark | None:
        found = (_AMOUNT.fullmatch(_signed(value)) for value in self._survey())
        shown: set[DecimalMark] = {
            marks[0] for parts in found if parts and len(marks := _marks_possible(parts[4])) == 1
        }
        return shown.pop() if len(shown) == 1 else None if shown else self._usual_mark


def _signed(text: str) -> str:
    return _NEGATIVE.sub(r"-\1\2", unicodedata.normalize("NFKC", text[:100]).replace("\N{MINUS SIGN}", "-"))


def _marks_possible(digits: str) -> list[DecimalMark]:
    return [mark for mark, pattern in _MARKS.items() if pattern.fullmatch(digits)]
