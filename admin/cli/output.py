"""Tables, JSON, CSV and progress bars. Whatever came from users stays plain text."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich import box
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ...common import process as logs
from ...common.text import printable
from .sheets import Sheet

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


def table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> Table:
    shown = Table(title=title and Text(printable(title)), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in rows[0] if rows else ():
        is_number = any(type(row[name]) in (int, float) for row in rows)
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
