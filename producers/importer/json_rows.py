"""JSON Lines, and JSON documents of any length."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from ...common.errors import ClickstreamError
from .json_blocks import MAX_COLUMNS, blocks, find_columns
from .logs.requests import undo_backslashes
from .table import BadRow, Row, Table, nested_columns
from .text_file import TextFile

_DECODER = json.JSONDecoder(parse_float=Decimal)
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_BETWEEN = re.compile(r"[\s,]*")
_ESCAPES = re.compile(r"\\\\|((?:\\x[0-9a-fA-F]{2})+)")
_MAX_VALUE = 64 << 20
ENVELOPES = ("events", "batch", "data", "records", "rows", "results", "items")

Values = Iterator[tuple[int, str, Any] | BadRow]


def is_json(head: list[str]) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[{\]])", "".join(head))) or _is_lines(head)


def read_json(file: TextFile, is_known: Callable[[str], bool]) -> Table:
    if not _is_lines(file.head(20)):
        objects = (row.cells for row in _rows(_document(file), is_known) if isinstance(row, Row))
        return Table("JSON", nested_columns(objects), lambda: _rows(_document(file), is_known))

    def rows_of(lines: Iterable[tuple[int, str]]) -> Iterator[Row | BadRow]:
        return _rows(_lines(lines), is_known)

    columns = find_columns(file, rows_of)
    is_narrow = sum(len(column) == 1 for column in columns) <= MAX_COLUMNS
    in_blocks = partial(blocks, file, rows_of, partial(_whole_object, is_known))
    return Table("JSON Lines", columns, lambda: rows_of(file.lines()), in_blocks if is_narrow else None)


def _rows(values: Values, is_known: Callable[[str], bool]) -> Iterator[Row | BadRow]:
    for found in values:
        if isinstance(found, BadRow):
            yield found
            continue
        line, text, value = found
        inner = _unwrapped(value, is_known)
        for item in [value] if inner is None else inner:
            shown = text if inner is None else None
            yield (Row(line, shown, item) if isinstance(item, dict) else BadRow(line, shown, "not a JSON object"))


def _whole_object(is_known: Callable[[str], bool], text: str) -> dict[str, Any]:
    try:
        value, end = _DECODER.raw_decode(text)
    except _UNREADABLE:
        return {}
    is_whole = type(value) is dict and text[end:] == "\n"
    return value if is_whole and ("[" not in text or _unwrapped(value, is_known) is None) else {}


def _is_lines(head: list[str]) -> bool:
    whole = [line for line in head if line.startswith("{") and line.rstrip().endswith("}")]
    return bool(whole) and not head[0].lstrip().startswith("[") and head[0].strip() != "{"


def _unwrapped(value: Any, is_known: Callable[[str], bool]) -> list[Any] | None:
    """The events in an envelope such as {"events": […]}, if this is one."""
    if isinstance(value, dict):
        for key in ENVELOPES:
            if isinstance(value.get(key), list) and sum(map(is_known, value)) < 2:
                return value[key]
    return None


def _lines(lines: Iterable[tuple[int, str]]) -> Values:
    for number, line in lines:
        if line.strip():
            try:
                yield number, line, _DECODER.decode(_ESCAPES.sub(_as_json, line) if "\\x" in line else line)
            except _UNREADABLE as error:
                yield BadRow(number, line, f"not valid JSON: {getattr(error, 'msg', error)}")


def _as_json(escape: re.Match[str]) -> str:
    r"""Unless it is given `escape=json`, nginx writes `\x22`, which JSON lacks."""
    return json.dumps(undo_backslashes(escape[1]))[1:-1] if escape[1] else escape[0]


def _document(file: TextFile) -> Values:
    """The items of an array, or values one after another, holding only one in memory."""
    with file.open() as stream:
        text, at, line, in_array = "", 0, 1, False
        while True:
            start = _BETWEEN.match(text, at).end()  # pyright: ignore[reportOptionalMemberAccess]
            line, at = line + text.count("\n", at, start), start
            if text[at : at + 1] == ("]" if in_array else "["):
                at, in_array = at + 1, not in_array
                continue
            try:
                value, end = _DECODER.raw_decode(text, at)
            except _UNREADABLE as error:
                held = len(text) - at
                if held < _MAX_VALUE and (more := stream.read(max(held, 1 << 20))):
                    text, at = text[at:] + more, 0
                    continue
                if not held and not in_array:
                    return
                where = line + text.count("\n", at, getattr(error, "pos", at))
                raise ClickstreamError(
                    f"The JSON is broken or cut off at line {where} ({getattr(error, 'msg', error)}), or has a value "
                    f"over {_MAX_VALUE >> 20} MiB.\nMend it, or use JSON Lines, where a bad line costs only itself."
                ) from None
            yield line, text[at:end], value
            line, at = line + text.count("\n", at, end), end
