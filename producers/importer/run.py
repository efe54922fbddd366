"""An import from start to end. Every file is read and checked before the first event is sent."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...schemas.plan import open_plan
from ...schemas.redaction import redactor_of
from ...schemas.rules import InvalidEvent
from ..client.bulk import BulkSender
from ..violations import Gate
from . import mapping
from .cell_types import CellTypes
from .columns import convert_columns, fits_columns
from .convert import Converter
from .doubts import Doubts
from .exported import ExportConverter, is_exported
from .formats import STANDARD_INPUT
from .opening import Opener
from .options import ImportOptions
from .rejects import Rejects
from .staging import Staging
from .table import BadRow, Block, Row, SkippedRow
from .visitors import Visitors

log = logging.getLogger(__name__)

# Left to itself, the client holds up to 1 GiB for a slow broker.
_QUEUE = {"queue.buffering.max.kbytes": 64 << 10}
_PART_BYTES = 16 << 20
_DEAD_LETTERS = (
    "These are dead letters. `clickstream dlq redrive --from-file FILE` gives them to whoever failed on them, and "
    "marks them as resolved."
)


@dataclass
class ImportReport:
    read: int = 0
    sent: int = 0
    """In a dry run, how many would have been."""
    skipped: int = 0
    rejected: int = 0
    skipped_because: Counter[str] = field(default_factory=Counter)
    rejects_file: Path | None = None
    mappings: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each file, the column that each field came from."""
    dry_run: bool = False
    layouts: dict[str, str] = field(default_factory=dict)
    """For each file that has a layout, its name."""
    warnings: list[str] = field(default_factory=list)
    """Where the import has had to guess much."""

    def __str__(self) -> str:
        sent = "would be sent" if self.dry_run else "sent"
        return f"{self.read:,} read, {self.sent:,} {sent}, {self.skipped:,} skipped, {self.rejected:,} rejected."


def import_files(
    settings: Settings,
    files: Sequence[str | Path],
    options: ImportOptions | None = None,
    *,
    progress: Progress = no_progress,
    target: Callable[[], Settings] | None = None,
) -> ImportReport:
    """`-` is standard input. `target` gives other settings to send with, and is called once all is checked."""
    options, gate = options or ImportOptions(), Gate.of(settings)
    if not options.dry_run and target is None:
        Cluster(settings).topic(settings.topic.name)
    with read_files(settings, files, options, progress, gate) as (report, staging):
        if options.dry_run:
            report.sent = staging.count
        elif staging.count:
            settings = target() if target else settings
            with BulkSender(settings, settings.topic.name, _QUEUE) as sender:
                for batch in staging.in_time_order():
                    sender.send_events(batch)
                    progress("Sending", sender.stored, staging.count)
            report.sent = sender.stored
    if gate and not options.dry_run and target is None:
        gate.store(settings)
    return report


@contextmanager
def read_files(
    settings: Settings,
    files: Sequence[str | Path],
    options: ImportOptions,
    progress: Progress,
    gate: Gate | None = None,
) -> Iterator[tuple[ImportReport, Staging]]:
    """The half of an import that needs no Kafka."""
    if options.rejects and options.rejects.resolve() in [Path(file).resolve() for file in files]:
        raise ClickstreamError(f"--rejects {options.rejects} would overwrite a file to import. Name another.")
    with (
        tempfile.TemporaryDirectory(prefix="clickstream-import-") as scratch,
        closing(Staging(Path(scratch))) as staging,
    ):
        with closing(Rejects(options.rejects, settings.data_dir, redactor_of(settings.redact))) as rejects:
            reading = _Reading(settings, options, Path(scratch), staging, rejects, progress, gate)
            for number, file in enumerate(map(Path, files)):
                name = "standard input" if file == STANDARD_INPUT else str(file)
                try:
                    reading.read(number, file, name)
                except ClickstreamError as error:
                    problem = redactor_of(settings.redact).text(str(error))
                    raise ClickstreamError(f"Nothing was imported. {name}: {problem}") from None
                except OSError as error:
                    problem = f"{error.filename or name}: {error.strerror}"
                    raise ClickstreamError(f"Nothing was imported. {problem}.") from None
        staging.finish()
        yield reading.finish(), staging


class _Reading:
    def __init__(
        self,
        settings: Settings,
        options: ImportOptions,
        scratch: Path,
        staging: Staging,
        rejects: Rejects,
        progress: Progress,
        gate: Gate | None,
    ) -> None:
        self._settings, self._options, self._gate = settings, options, gate
        self._plan = gate.plan if gate else open_plan(settings)
        self._staging, self._rejects, self._progress = staging, rejects, progress
        self._visitors = Visitors(settings)
        self._opener = Opener(options, scratch, self._visitors)
        self._doubts = Doubts(has_types=True)
        self._report = ImportReport(dry_run=options.dry_run)
        self._page_views = 0

    def read(self, number: int, file: Path, name: str) -> None:
        table, layout, chosen, is_log, encoding = self._opener.open(file)
        is_export = is_exported(table) and not chosen
        columns = [column for column in table.columns if not (is_export and column[1:])]
        found = mapping.choose_columns(columns, chosen, layout)
        report, shown = self._report, f"{table.format} in {encoding}" if encoding else table.format
        if layout:
            report.layouts[name], shown = layout.name, f"{shown} from {layout.title}"
        report.mappings[name] = mapping.describe(found.fields)
        log.info("%s: %s, with %s", name, shown, ", ".join(map("=".join, report.mappings[name].items())))
        if found.has_own_ids:
            self._staging.count_copies_once(number)
        self._doubts = Doubts("eventType" in {*found.fields, *chosen} or is_log)
        names = [column[0] for column in columns if not column[1:]]
        is_untyped = table.format in ("CSV", "TSV")
        types = CellTypes(self._plan, names, self._options.decimal, table.rows) if self._plan and is_untyped else None
        if is_export:
            converter = ExportConverter(table, self._options, redactor_of(self._settings.redact))
        else:
            retype = types.read if types else None
            converter = Converter(found, self._options, self._settings, self._visitors, table.rows, retype)
        if table.blocks and isinstance(converter, Converter) and fits_columns(converter, names):
            blocks = table.blocks()
            with ThreadPoolExecutor(1, "import-read") as thread:
                coming = thread.submit(next, blocks, None)
                while block := coming.result():
                    coming = thread.submit(next, blocks, None)
                    report.skipped_because.update(block.skipped)
                    report.read += sum(block.skipped.values())
                    for part in block.parts(_PART_BYTES):
                        self._read_block(number, name, part, converter, types)
        else:
            for place, row in enumerate(table.rows()):
                self._read_row(number, name, row, place, converter)
                if report.read % 5000 == 0:
                    self._progress("Reading", report.read, None)
        letters = [_DEAD_LETTERS] if any(column[0] == "deadLetter" for column in table.columns) else []
        for doubt in (*letters, *table.doubts, *([] if is_export else self._doubts.found())):
            report.warnings.append(f"{name}: {doubt}")
            log.warning("%s: %s", name, doubt)

    def _read_block(self, number: int, name: str, block: Block, converter: Converter, types: CellTypes | None) -> None:
        first, is_left = self._report.read, np.zeros(0, bool)
        if len(block.lines):
            records, is_left = convert_columns(converter, block.cells)
            if types and (retyped := [each for each, names in types.columns.items() if names - converter.mapped]):
                records = _leave(records, records["event_type"].is_in(retyped).to_numpy(), is_left)
            if self._gate and (wrong := list(self._gate.plan.problems_of(records))):  # They are rejected as rows.
                records = _leave(records, np.isin(np.arange(len(records)), wrong), is_left)
            self._staging.add_columns(records, number, first + block.places().filter(~is_left))
            self._report.read += len(records)
            self._doubts.see(records["user_id"], len(records), records["url"].is_not_null().any())
            self._page_views += int((records["event_type"] == "page_view").sum())
        for place, row in block.rows(is_left):
            self._read_row(number, name, row, first + place, converter)
        self._progress("Reading", self._report.read, None)

    def _read_row(
        self, number: int, name: str, row: Row | BadRow | SkippedRow, place: int, converter: Converter | ExportConverter
    ) -> None:
        self._report.read += 1
        if isinstance(row, Row):
            try:
                record = converter.convert(row.cells, row.written)
                if self._gate:
                    self._gate.admit(record)
            except (ValueError, ArithmeticError) as error:
                text = row.text or json.dumps(row.cells, default=str)
                self._rejects.add(
                    name, BadRow(row.line, text, error.reason if isinstance(error, InvalidEvent) else str(error))
                )
            except ClickstreamError as error:
                raise ClickstreamError(f"Line {row.line}: {error}") from None
            else:
                self._page_views += record["event_type"] == "page_view"
                self._doubts.see((record["user_id"],), 1, "url" in record)
                self._staging.add(record, number, place)
        elif isinstance(row, SkippedRow):
            self._report.skipped_because[row.reason] += 1
        else:
            self._rejects.add(name, row)

    def finish(self) -> ImportReport:
        report, rejects = self._report, self._rejects
        report.skipped, report.rejected = report.skipped_because.total(), rejects.count
        if report.skipped:
            report.skipped_because = Counter(dict(sorted(report.skipped_because.items())))
            reasons = "; ".join(f"{count:,} as {reason}" for reason, count in report.skipped_because.most_common())
            log.info("Skipped %s. --all-requests takes them too.", reasons)
        if rejects.count:
            report.rejects_file = rejects.path
            log.warning(f"{rejects.count:,} row(s) were rejected, into {rejects.path}. The first is {rejects.first}.")
        if self._staging.count and not self._page_views:
            log.warning("No row has the type page_view. To make every row one, add --map eventType=")
        return report


def _leave(records: pl.DataFrame, chosen: np.ndarray, is_left: np.ndarray) -> pl.DataFrame:
    """The records less the `chosen`, whose rows are marked in `is_left` to be read one by one."""
    is_left[~is_left] = chosen
    return records.filter(~chosen)
