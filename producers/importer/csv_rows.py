"""Delimited text, a row at a time. This defines how it is read; `csv_blocks` follows it."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from .table import BadRow, Row
from .text_file import MAX_LINE

_ESCAPED = re.compile(r'\\(["\\])')


class Dialect(NamedTuple):
    delimiter: str
    has_quotes: bool
    has_backslashes: bool


def rows(lines: Iterator[tuple[int, str]], dialect: Dialect, names: list[str]) -> Iterator[Row | BadRow]:
    for record in records(lines, dialect, len(names)):
        yield record if isinstance(record, BadRow) else Row(*record[:2], dict(zip(names, record[2], strict=False)))


def records(
    lines: Iterator[tuple[int, str]], dialect: Dialect, width: int | None = None
) -> Iterator[tuple[int, str, list[str]] | BadRow]:
    """Rows that are not blank. A bad one costs only its first line, even if a stray quote took in more."""
    csv.field_size_limit(MAX_LINE // 2)
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            # The csv module's own escapes would drop every backslash, as in C:\docs or \N.
            yield (
                _ESCAPED.sub(lambda found: found[1].replace('"', '""'), line[1]) if dialect.has_backslashes else line[1]
            )

    def restart() -> Iterator[list[str]]:
        quoting = csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE
        return csv.reader(feed(), delimiter=dialect.delimiter, quoting=quoting, skipinitialspace=True, strict=True)

    reader = restart()
    while True:
        taken.clear()
        try:
            cells = next(reader, None)
            if cells is None:
                return
            if not any(map(str.strip, cells)):
                continue
            if width is None or len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
                yield taken[0][0], "".join([text for _, text in taken]), cells
                continue
            reason = f"the row has {len(cells)} fields, and the header has {width}"
        except csv.Error as error:
            reason = f"a quote is not closed, or a field is too long ({error})"
        yield BadRow(*taken[0], reason)
        again.extendleft(reversed(taken[1:]))
        reader = restart()
