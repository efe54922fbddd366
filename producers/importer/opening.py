"""From a file to its table and its layout. A log becomes a table of page views on the way."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...common.errors import ClickstreamError
from . import mapping
from .delimited import read_delimited, read_headerless
from .exported import is_exported, is_exported_csv
from .formats import is_parquet, plain_file
from .json_rows import is_json, read_json
from .layouts import LAYOUTS, NONE, layout_named
from .layouts.layout import EventLayout, Layout, LogLayout, Names
from .layouts.servers import NGINX
from .logs.combined import NAME_THE_FORMAT, holds_request, is_combined, read_combined
from .logs.combined_blocks import combined_blocks
from .logs.line_format import LineFormat
from .logs.records import RequestReader
from .logs.requests import page_views, undo_backslashes
from .logs.w3c import is_w3c, read_w3c
from .options import ImportOptions
from .parquet import read_parquet
from .recognition import layout_of
from .table import Row, Table
from .text_file import TextFile
from .visitors import Visitors

_SAMPLE = 100


class Opened(NamedTuple):
    table: Table
    layout: Layout | None
    chosen: Mapping[str, str]
    """The user's choice of columns, less those that have already been applied to a log."""
    is_log: bool = False
    encoding: str | None = None
    """That of text, unless it is UTF-8."""


class Opener:
    def __init__(self, options: ImportOptions, scratch: Path, visitors: Visitors) -> None:
        self._options, self._scratch, self._visitors = options, scratch, visitors
        self._chosen = mapping.field_names(options.columns)
        self._is_known = partial(mapping.is_known, chosen=self._chosen)
        self._named = layout_named(options.layout) if options.layout else None
        self._format = None
        if options.log_format is not None and options.log_format not in ("common", "combined"):
            if self._named not in (None, NGINX):
                raise ClickstreamError("Give --layout or --log-format, not both.")
            self._format = LineFormat(options.log_format)

    def open(self, path: Path) -> Opened:
        path = plain_file(path, self._scratch)
        if is_parquet(path):
            return self._with_layout(read_parquet(path))
        if is_exported_csv(path):
            file = TextFile(path, "utf_8", newline="\n")
            return self._with_layout(read_delimited(file, self._scratch, self._is_known, is_standard=True))
        file = TextFile(path, self._options.encoding)
        if not (head := file.head(20)):
            raise ClickstreamError("It is empty.")
        found = self._text(file, head)
        return found if file.encoding == "utf_8" else found._replace(encoding=file.encoding)

    def _text(self, file: TextFile, head: list[str]) -> Opened:
        if self._format:
            if not any(map(self._format.fits, file.head(1000))):
                raise ClickstreamError(f"Its lines do not fit --log-format. The first is:\n{head[0].strip()[:300]}")
            return self._log(self._format.table(file), NGINX, self._chosen, undo_backslashes)._replace(layout=None)
        for layout in [self._named] if self._named else LAYOUTS.values():
            if isinstance(layout, EventLayout) and (
                table := read_headerless(file, head, layout.header, self._is_known)
            ):
                return Opened(table, layout, self._chosen)
            if isinstance(layout, LogLayout) and layout.line:
                line = LineFormat(layout.line, is_open_ended=True)
                if any(map(line.fits, head)):
                    return self._log(line.table(file), layout, self._chosen, undo_backslashes)
        if not is_w3c(head) and is_json(head):
            return self._with_layout(read_json(file, self._is_known))
        if is_w3c(head) or is_combined(head):
            everything = self._options.all_requests
            if is_w3c(head):
                table = page_views("W3C log", partial(read_w3c, file), self._visitors, everything)
            else:
                requests, blocks = partial(read_combined, file, everything), partial(combined_blocks, file, everything)
                table = page_views("Apache or nginx log", requests, self._visitors, everything, request_blocks=blocks)
            return Opened(table, None, self._chosen, is_log=True)
        if holds_request(head[0]):
            raise ClickstreamError(f"It is a log whose fields cannot be told apart.\n{NAME_THE_FORMAT}.")
        return self._with_layout(read_delimited(file, self._scratch, self._is_known))

    def _with_layout(self, table: Table) -> Opened:
        if not table.columns:
            raise ClickstreamError("It holds no events: no row is a JSON object.")
        layout, chosen = self._named or NONE, self._chosen
        if not self._named and not is_exported(table):
            sample = [row.cells for row in islice(table.rows(), _SAMPLE) if isinstance(row, Row)]
            layout, chosen = layout_of(table.columns, sample, chosen)
        if isinstance(layout, LogLayout):
            return self._log(table, layout, chosen)
        return Opened(table, None if layout is NONE else layout, chosen)

    def _log(
        self, table: Table, layout: LogLayout, chosen: Mapping[str, str], undo_escapes: Callable[[str], str] = str
    ) -> Opened:
        reader = RequestReader(layout, Names(table.columns), chosen, undo_escapes)
        if lacking := reader.lacks():
            source = "--log-format has" if self._format else f"As a log of {layout.title}, it has"
            raise ClickstreamError(f"{source} no field for the {' or the '.join(lacking)}.")
        requests, everything = lambda: reader.requests(table.rows()), self._options.all_requests
        views = page_views(table.format, requests, self._visitors, everything, reader.more, "status" in reader.columns)
        return Opened(views, layout, reader.left, is_log=True)
