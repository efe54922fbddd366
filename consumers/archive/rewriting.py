"""Dropping or altering rows that are already in the table. `purging` then deletes the files that held them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable

from ...common.settings import Settings
from ...common.times import MINUTE
from ..metrics.definition import Definition
from . import compaction
from .files import DataFile, check_files, row_groups, table_files
from .removed import record_removed
from .replacing import Replacements
from .rows import COLUMN_TYPES, enriched, outdated_files
from .table import POSITION, Archive

_QUARTER = 15 * MINUTE


class Selection(NamedTuple):
    """Which rows are touched. The test gets these columns, and perhaps others, in the table's types."""

    columns: Sequence[str]
    test: Callable[[pl.DataFrame], pl.Series]

    def mask(self, rows: pl.DataFrame) -> pl.Series:
        return self.test(rows).fill_null(False)


class Touched(NamedTuple):
    rows: int = 0
    files: int = 0
    times: frozenset[int] = frozenset()
    """The start of each quarter of an hour that has such a row's event. A day of any zone begins on one."""

    def __or__(self, other: "Touched") -> "Touched":
        return Touched(self.rows + other.rows, self.files + other.files, self.times | other.times)

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Touched":
        return cls(len(rows), 0, frozenset((rows["timestamp"].dt.epoch("ms") // _QUARTER * _QUARTER).unique()))


def find_rows(settings: Settings, selection: Selection, columns: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
    """The touched rows, in pieces, with the selection's columns, `timestamp` and `columns`."""
    archive = Archive(settings)
    if table := archive.open():
        with archive.guard():
            for file in _sound_files(archive, table):
                yield from _selected(archive, file, selection, columns)


def survey(settings: Settings, selection: Selection) -> Touched:
    """What `rewrite` would change."""
    archive = Archive(settings)
    if not (table := archive.open()):
        return Touched()
    with archive.guard():
        return _sum([_touched(archive, file, selection) for file in _sound_files(archive, table)])


def rewrite(
    settings: Settings,
    selection: Selection,
    alter: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
    *,
    before: Callable[[Touched], object] = lambda touched: None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Touched:
    """Drop the touched rows that the table has now, or else replace them by what `alter` makes of them.

    `before` is told what each commit is about to change. What is done is no longer touched, so calling again resumes.
    """
    archive = Archive(settings)
    if archive.open() is None:
        return Touched()
    run = _Rewrite(archive, Definition.of(settings), selection, alter, before)
    with archive.guard():
        while not run.round(progress):
            pass
    return _sum(run.done)


class _Rewrite:
    def __init__(
        self,
        archive: Archive,
        definition: Definition,
        selection: Selection,
        alter: Callable[[pl.DataFrame], pl.DataFrame] | None,
        before: Callable[[Touched], object],
    ) -> None:
        self._archive, self._definition, self._selection, self._alter = archive, definition, selection, alter
        self._before = before
        self.done: list[Touched] = []
        self._settled: set[str] = set()
        """The files with no touched row, and those that it wrote."""
        self._waiting: dict[str, Touched] = {}
        self._dropped: list[pl.DataFrame] = []

    def round(self, progress: Callable[[int, int], object]) -> bool:
        """Whether it reached every file. The rows of one that compaction took first are in another by now."""
        archive, table = self._archive, self._archive.open_to_write()
        files = [file for file in _sound_files(archive, table) if file.path not in self._settled]
        schema, outdated = pa.schema(table.schema().to_arrow()), set(outdated_files(table, self._definition))
        replacements = Replacements(archive, table)
        for count, file in enumerate(files, 1):
            with suppress(FileNotFoundError):  # Another's purge. If it is damage, the next round says so.
                if (touched := _touched(archive, file, self._selection)).rows:
                    change = partial(self._change, day=date.fromisoformat(file.day))
                    new = compaction.merge(archive, [file], schema, outdated, self._definition, change)
                    replacements.add([file], new)
                    self._waiting[file.path] = touched
                    self._settled.update([new.path] if new else ())
                else:
                    self._settled.add(file.path)
            if self._waiting and (count == len(files) or replacements.is_due()):
                self._commit(replacements)
            progress(count, len(files))
        return self._settled.issuperset(file.path for file in files)

    def _change(self, rows: pl.DataFrame, day: date) -> pl.DataFrame:
        if not (mask := self._selection.mask(whole := rows.with_columns(day=day))).any():
            return rows
        if self._alter is None:
            self._dropped.append(rows.select(POSITION).filter(mask))
            return rows.filter(~mask)
        altered = self._alter(whole.filter(mask))
        altered = altered.with_columns(enriched(altered, self._definition)).select(rows.columns)
        order = pl.concat([(~mask).arg_true(), mask.arg_true()]).arg_sort()
        return pl.concat([rows.filter(~mask), altered])[order]

    def _commit(self, replacements: Replacements) -> None:
        self._before(_sum(list(self._waiting.values())))
        if self._dropped:
            record_removed(self._archive, pl.concat(self._dropped))
        replaced = replacements.commit()
        self._settled |= replaced
        self.done += (self._waiting[path] for path in replaced)
        self._waiting, self._dropped = {}, []


def _sound_files(archive: Archive, table: DeltaTable) -> list[DataFile]:
    check_files(archive, table)
    return sorted(table_files(table))


def _touched(archive: Archive, file: DataFile, selection: Selection) -> Touched:
    found = _sum([Touched.of(rows) for rows in _selected(archive, file, selection)])
    return found._replace(files=min(found.rows, 1))


def _selected(
    archive: Archive, file: DataFile, selection: Selection, more: Sequence[str] = ()
) -> Iterator[pl.DataFrame]:
    """An older release's file may lack a column."""
    names = list(dict.fromkeys([*selection.columns, "timestamp", *more]))
    try:
        for part in row_groups(archive, file.path, names, compaction.AT_A_TIME):
            rows = pl.DataFrame(part).with_columns(day=date.fromisoformat(file.day))
            rows = rows.with_columns(pl.lit(None, COLUMN_TYPES[name]).alias(name) for name in names if name not in rows)
            if len(found := rows.select(names).filter(selection.mask(rows))):
                yield found
    except (pa.ArrowInvalid, OSError):
        for _ in row_groups(archive, file.path):  # Reading it whole tells damage from a failure of the storage.
            pass
        raise


def _sum(parts: Sequence[Touched]) -> Touched:
    times = frozenset[int]().union(*(part.times for part in parts))
    return Touched(sum(part.rows for part in parts), sum(part.files for part in parts), times)
