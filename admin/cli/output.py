"""Tables, JSON, CSV and progress bars. Whatever came from users stays plain text."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from ...common import process as logs
from ...common.text import printable
from .sheets import Sheet

_FIGURE = re.compile(r"[*<>+-]*\d[\d,.]*(%| pt)?")
_UNFOLDED = 36
"""A cell up to this wide, such as a time or a UUID, is never folded."""
_LEAST_FOLDED = 20
_GAP = 3

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = 200


class Show(NamedTuple):
    as_json: bool
    as_csv: Callable[[Any], Sheet] | None = None

    @property
    def is_for_people(self) -> bool:
        return not (self.as_json or self.as_csv)

    def __call__(self, document: Any, *parts: RenderableType | Any) -> None:
        """The document with `--json`, and else the parts that are not empty, for people.

        With `--csv`, the document's sheet stands in for the tables, and the other parts go to stderr.
        """
        if self.as_json:
            return print_json(document)
        if self.as_csv:
            self.as_csv(document).write()
            return sys.stderr.writelines(f"{printable(line)}\n" for line in _words(parts))
        for part in filter(None, parts):
            say(part) if isinstance(part, str) else console.print(part)


def _words(parts: Iterable[Any]) -> Iterator[str]:
    for part in filter(None, parts):
        if isinstance(part, Group):
            yield from _words(part.renderables)
        elif isinstance(part, str | Text):
            yield str(part)


def print_json(document: Any, indent: int | None = 2) -> None:
    print(json.dumps(document, indent=indent, default=str), flush=True)


def say(text: str) -> None:
    print(printable(text), flush=True)


class _Table(Table):
    """One that is too wide goes on below, with its first column again, as a folded number cannot be read."""

    def __init__(self, *columns: Column, title: Any = None) -> None:
        super().__init__(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        def fits(widths: Iterable[int]) -> bool:
            return sum(width + _GAP for width in widths) <= options.max_width + 1

        if fits(_widest([column.header, *column.cells]) for column in self.columns):
            yield from super().__rich_console__(console, options)
            return
        widths = (_widest([*str(column.header).split(), *column.cells]) for column in self.columns)
        first, *rest = (
            replace(c, width=n if n <= _UNFOLDED else None) for c, n in zip(self.columns, widths, strict=True)
        )
        blocks = [[first, *rest[:1]]]
        for column in rest[1:]:
            if not fits(each.width or _LEAST_FOLDED for each in [*blocks[-1], column]):
                blocks.append([first])
            blocks[-1].append(column)
        for columns in blocks:
            block = _Table(*(column.copy() for column in columns), title=self.title if columns is blocks[0] else None)
            for column in block.columns:  # Spare room keeps headings on one line.
                wanted = max(_widest([column.header]) - (column.width or 0), 0)
                if column.width and fits(
                    (each.width or options.max_width) + wanted * (each is column) for each in block.columns
                ):
                    column.width += wanted
            for cells in zip(*(column.cells for column in columns), strict=True):
                block.add_row(*cells)
            yield from Table.__rich_console__(block, console, options)


def _widest(cells: Iterable[Any]) -> int:
    return max([1, *(cell_len(str(cell)) for cell in cells)])


def table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> Table:
    shown = _Table(title=title and Text(printable(title)))
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows if row[name] not in (None, "")]
        is_number = any(type(each) in (int, float) for each in values) or all(
            _FIGURE.fullmatch(str(each)) for each in values
        )
        shown.add_column(name.replace("_", " "), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        shown.add_row(*(Text(printable(_text(name, value))) for name, value in row.items()))
    return shown


def without(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in names}


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and name not in ("pid", "port"):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


@contextmanager
def progress_bar(after: float = 0, as_percent: bool = False) -> Iterator[logs.Progress]:
    """On stderr, if that is a terminal. Work that ends within `after` seconds shows none."""
    due = time.monotonic() + after
    stderr = Console(stderr=True, markup=False, highlight=False)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn() if as_percent else TextColumn("{task.completed:,}"),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=stderr, transient=True, redirect_stdout=False, disable=not stderr.is_terminal
    ) as bar:

        def show(phase: str, done: int, total: int | None) -> None:
            if time.monotonic() < due:
                return
            if not bar.tasks or bar.tasks[0].description != phase:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(phase, total=total)
            bar.update(bar.task_ids[0], completed=done, total=total)

        yield show
