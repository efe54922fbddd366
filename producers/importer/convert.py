"""From a row's cells to an event."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache, partial
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...common.settings import Settings
from ...common.text import repair
from ...common.times import now_ms
from ...schemas import values
from ...schemas.privacy import Privacy, holds_address, is_address, names_address
from ...schemas.redaction import redactor_of
from ...schemas.revenue import order_id
from ...schemas.rules import IDS, TEXTS, Fields, Rules
from ...schemas.wire.addressing import check_unaddressed
from ...schemas.wire.avro import FIELD_NAMES, WIRE_NAMES
from .layouts.layout import Money
from .mapping import FieldColumns, Source
from .notation import Amounts, Times
from .options import ImportOptions
from .table import Column, Row, cell, plain, unpacked
from .visitors import Visitors

_PAGE_VIEWS = {"pageview", "pageviewed", "page", "screen"}
# How databases, logs, spreadsheets, R and pandas write a missing value.
MISSING = {*values.NO_ID, "NULL", "\\N", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"}
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")
_WHOLE_ID = re.compile(r"\d+\.0")  # A column of integers with a gap in it, once pandas has saved it.
_EXACT_FLOATS = 2**53
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class Converter:
    """Reads a row's cells as fields, for the event's rules. `columns` does the same for many rows at once."""

    def __init__(
        self,
        columns: FieldColumns,
        options: ImportOptions,
        settings: Settings,
        visitors: Visitors,
        rows: Callable[[], Iterable[object]] = tuple,
        retype: Callable[[str, dict[str, Any]], None] | None = None,
    ) -> None:
        """`rows` gives all that there are, for a date or an amount that its own row leaves open.

        `retype` is given the event's type and the cells that become its properties, and may change those.
        """
        self._rows, self.site, self._visitors, self._types = rows, options.site, visitors, columns.types
        self.fields = fields = {FIELD_NAMES[field]: found for field, found in columns.fields.items()}
        self._order, self._retype = columns.order, retype
        zone = UTC if columns.is_utc else settings.zone
        mark = "point" if "revenue" in fields and fields["revenue"].make else None
        self.rules = Rules(
            required=("timestamp",),
            read_time=Times(zone, options.dates, partial(self._survey, "timestamp")).parse,
            read_amount=Amounts(options.decimal, partial(self._survey, "revenue"), mark).parse,
            privacy=Privacy(),
            redactor=redactor_of(settings.redact) or None,
        )
        self._money = Money(self.rules.read_amount, settings.currency)
        self.mapped = {column[0] for source in fields.values() for column in source.replaces if len(column) == 1}
        self.texts = [field for field in fields if field in TEXTS and field not in IDS]
        self.hashed = {field for field in IDS[1:] if field in fields and names_address(fields[field].columns[0][-1])}
        self.defaults = {"source": "import", "origin": "import", "received_at": now_ms()}
        host = (options.host or "").rstrip("/")
        self.base = f"https://{host}" if host and "://" not in host else host

    def convert(
        self, cells: dict[str, Any], written: dict[str, Any] | None = None, defaults: Fields | None = None
    ) -> Fields:
        """A record, or ValueError. Without an id it has a `fingerprint`. A sale may have an `order`."""
        given: Fields = {field: self.text(cells, field) for field in self.texts}
        given |= {field: self.id(cells, field) for field in IDS if field in self.fields}
        given |= {field: self.value(cells, field) for field in ("timestamp", "revenue") if field in self.fields}
        if name := given.get("event_type"):
            given["event_type"] = self.event_type(name)
        if self.site:
            given["site"] = self.site
        if (url := given.get("url")) and url.startswith("/"):
            given["url"] = self.base + url
        if defaults and "event_id" in defaults:
            # There will be no fingerprint, and the rules go through objects anyway.
            kept = ((name, value) for name, value in cells.items() if name not in self.mapped)
            content = _content(dict(kept), left=(dict, list))
        else:
            content = _content(cells)
        given["properties"] = {name: value for name, value in content.items() if name not in self.mapped}
        if self._retype:
            self._retype(given.get("event_type") or "page_view", given["properties"])
        if "properties" in self.fields:
            given["properties"] |= self.properties(cells)
        record = self.rules.record(given, defaults or self.defaults)
        check_unaddressed(record["source"])
        if "event_id" not in record:
            record["fingerprint"] = xxh3_128_hexdigest(_canonical(_content(written) if written else content).encode())
        if record.get("revenue", 0) > 0 and (order := self.order(cells)):
            record["order"] = order
        return record

    def order(self, cells: dict[str, Any]) -> str | None:
        return self._order and order_id({"order_id": self._made(cells, self._order, "order")})

    def event_type(self, name: str | None) -> str:
        return "page_view" if name is None or plain(name) in _PAGE_VIEWS else self._types.get(name, name)

    def text(self, cells: dict[str, Any], field: str) -> str | None:
        text = values.text(self.value(cells, field))
        return None if holds_address(field, text) else text

    def id(self, cells: dict[str, Any], field: str) -> str | None:
        value = self.value(cells, field)
        if (found := values.identifier(value)) is None:
            return None
        if _ROUNDED_ID.fullmatch(found) or (isinstance(value, float) and abs(value) >= _EXACT_FLOATS):
            raise ValueError(f"the {WIRE_NAMES[field]} {found} has lost digits, as in a spreadsheet")
        if _WHOLE_ID.fullmatch(found):
            return found.removesuffix(".0")
        return self._visitors.id(found) if field in self.hashed or is_address(found) else found

    def properties(self, cells: dict[str, Any]) -> dict[str, Any]:
        given = self.value(cells, "properties")
        if isinstance(given, str) and given.startswith("{"):
            try:
                given = json.loads(given)
            except (ValueError, RecursionError):
                raise ValueError("the properties are not valid JSON") from None
        if (name := self.fields["properties"].columns[0][-1]) != "properties" and given:
            given = unpacked(name, given)
        if not isinstance(given, dict):
            given = {} if given is None else {"properties": given}
        return given

    def value(self, cells: dict[str, Any], field: str) -> Any:
        source = self.fields[field]
        if source.make:
            return self._made(cells, source, field)
        if not source.is_joined:
            return _first(cells, source.columns, field)
        found = [value for column in source.columns if (value := _first(cells, [column], field)) is not None]
        if not found:
            return None
        if len(found) < len(source.columns):
            raise ValueError("the row lacks its date or its time")
        if not _TIME_OF_DAY.match(str(found[-1])):  # A column named time may well hold the date too.
            return found[-1]
        day = found[0].date() if isinstance(found[0], datetime) else found[0]
        return " ".join([day.isoformat() if isinstance(day, date) else str(day), *map(str, found[1:])])

    def _made(self, cells: dict[str, Any], source: Source, field: str) -> Any:
        given = {name: _first(cells, columns, field) for name, columns in source.inputs.items()}
        return source.make and source.make(defaultdict(type(None), given), self._money)

    def _survey(self, field: str) -> Iterator[Any]:
        for row in self._rows():
            if isinstance(row, Row):
                yield from (str(cell(row.cells, column)).strip() for column in self.fields[field].columns)


def _first(cells: dict[str, Any], columns: list[Column], field: str) -> Any:
    for column in columns:
        value = cells.get(column[0]) if len(column) == 1 else cell(cells, column)
        if type(value) is bytes:
            value = value.decode(errors="replace")
        if type(value) is str:
            value = value.strip() if value.isascii() else unicodedata.normalize("NFC", value.strip())
            if value in MISSING and (field, value) != ("country", "NA"):  # Namibia.
                continue
        if value is not None:
            return value
    return None


def cell_content(name: str, value: Any) -> Any:
    """A cell as JSON, less the addresses. None is no value."""
    if isinstance(value, str):
        value = _cell_text(value, name)
    elif isinstance(value, bytes):
        value = _cell_text(value.decode(errors="replace"), name)
    else:
        value = _without_addresses(values.json_value(value, depth=1), name)
    return None if value is None or holds_address(name, value) else value


def canonical_value(value: Any) -> str:
    return value if isinstance(value, str) else _to_json(value)


def _content(cells: dict[str, Any], left: tuple[type, ...] = ()) -> dict[str, Any]:
    """Values of the types in `left` stay as they are."""
    found = {}
    for name, value in cells.items():
        if type(value) in left:
            found[name] = value
            continue
        key, kept = (_recurring_pair if type(value) is str and len(value) < 500 else _pair)(name, value)
        if kept is not None:
            found[key] = kept
    return found


def _pair(name: str, value: Any) -> tuple[str, Any]:
    return repair(name), cell_content(name, value)


_recurring_pair = lru_cache(maxsize=4096)(_pair)


def _cell_text(text: str, name: str) -> str | None:
    """JSON in a cell stays text, and is rewritten only if it holds an address."""
    text = text.strip()
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            inner = json.loads(text)
            if (kept := _without_addresses(inner, name)) != inner:
                text = _to_json(kept)
    return values.text(text)


def _without_addresses(value: Any, name: str = "") -> Any:
    """As a fingerprint has always had it, so this cannot follow the rules if they change."""
    if isinstance(value, dict):
        return {key: _without_addresses(item, key) for key, item in value.items() if not holds_address(key, item)}
    if isinstance(value, list):
        return [_without_addresses(item, name) for item in value if not holds_address(name, item)]
    return value


def _canonical(content: dict[str, Any]) -> str:
    """The same for a row however its file was saved. Ids are made from it, so it can never change."""
    pairs = [f"{plain(name)}={canonical_value(value)}" for name, value in content.items()]
    return "\x00".join(sorted(pairs))
