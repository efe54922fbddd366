"""Writing the tables' files, and merging small ones."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import polars as pl

from ...common.times import DAY, SECOND, from_ms
from ..archive.files import delete_files
from ..archive.table import TABLES
from .ledger import Kind, Ledger, Part
from .reading import Reader
from .views import literal

MOST_ROWS = 500_000
"""In one file. It bounds what a late event or a sign-in has to write again."""
_MERGED_BYTES = 128 << 20

_TIMES = {
    "events": ("timestamp", "timestamp"),
    "bots": ("timestamp", "timestamp"),
    "sessions": ("started_at", "ended_at"),
    "people": ("first_seen", "last_seen"),
    "sign_ins": ("seen", "seen"),
}
_OPTIONS = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE_BYTES '64MB'"


class Writer:
    """Changes a ledger's parts. Its files are of no table until that ledger is saved.

    `check` must fail once a rival has taken over. That may be `erase`, whose rows must not be written again.
    """

    def __init__(self, reader: Reader, ledger: Ledger, folder: str, check: Callable[[], None]) -> None:
        self._reader, self._ledger, self._draft, self._check = reader, ledger, Path(folder, "part.parquet"), check
        self._written: list[str] = []

    def add(self, kind: Kind, query: str, day: str = "", step: int | None = None) -> None:
        """By default its people are as of the step that is being taken."""
        draft = literal(str(self._draft))
        [(rows,)] = self._reader.fetch(f"COPY ({query}) TO {draft} ({_OPTIONS})")
        if not rows:
            return
        size, first, last = self._draft.stat().st_size, 0, 0
        if kind in _TIMES:
            times = pl.read_parquet(self._draft, columns=list(set(_TIMES[kind])), glob=False)
            earliest, latest = (pl.col(name).dt.epoch("ms") for name in _TIMES[kind])
            first, last = times.select(first=earliest.min(), last=latest.max()).row(0)
        self._check()
        path = f"{kind}/part-{uuid.uuid4().hex}.zstd.parquet"
        self._written.append(f"{TABLES}/{path}")
        with self._draft.open("rb") as data:  # With wide events, it may not fit in memory.
            self._reader.archive.write(self._written[-1], data)
        step = self._ledger.step + 1 if step is None else step
        self._ledger.parts = [*self._ledger.parts, Part(path, size, rows, first, last, day, step)]

    def drop(self, parts: Sequence[Part]) -> None:
        gone = {part.path for part in parts}
        self._ledger.parts = [part for part in self._ledger.parts if part.path not in gone]

    def replace(self, parts: Sequence[Part], query: str, step: int | None = None) -> None:
        self.add(parts[0].kind, query, parts[0].day, step)
        self.drop(parts)

    def abandon(self) -> None:
        delete_files(self._reader.archive, self._written)

    def cuts(self, source: str, time: str) -> list[tuple[str, int, int]]:
        """The day, start and end of each file that the source's rows are to go in."""
        seconds = (
            f"SELECT floor(epoch_ms({time}) / {SECOND})::BIGINT * {SECOND} AS t, count(*) AS n FROM {source} GROUP BY t"
        )
        found = self._reader.fetch(f"""SELECT min(t), max(t) + {SECOND} FROM (
            SELECT t, floor(t / {DAY}) AS day, (sum(n) OVER (PARTITION BY day ORDER BY t) - 1) // {MOST_ROWS} AS cut
            FROM ({seconds})
        ) GROUP BY day, cut ORDER BY ALL""")
        return [(from_ms(start).date().isoformat(), start, end) for start, end in found]


def to_merge(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Sets of one kind's small parts. A row is merged only into a file that is much larger, and so only a few times."""
    newest = max((part.day for part in parts), default="")
    for day, of_day in groupby(sorted(parts, key=lambda part: (part.day, part.rows)), lambda part: part.day):
        fewest, growth = (8, 4) if day == newest else (2, 1.25)
        small, best, rows, size = list(of_day), 0, 0, 0
        for count, part in enumerate(small, 1):
            rows, size = rows + part.rows, size + part.size
            if rows <= MOST_ROWS and size <= _MERGED_BYTES and count >= fewest and rows >= growth * part.rows:
                best = count
        if best:
            yield small[:best]
