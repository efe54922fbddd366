"""Which of the archive's rows the tables have yet to take in, and which days they must take in again."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from ..archive.contents import breaks_of
from ..archive.rows import enrichment_of
from . import columns, views
from .ledger import Day, Ledger
from .reading import RawFile, Reader

Ends = Sequence[tuple[int, int, int]]


class Backlog(NamedTuple):
    days: Mapping[str, Day]
    """What is taken in, and stands."""
    voided: Collection[str]
    """Days that were taken in, and whose rows in the tables no longer hold."""
    files: Sequence[RawFile]
    """Those that may have other rows."""
    stops: Ends = ()
    """If any are given, only the rows before these offsets."""

    @property
    def size(self) -> int:
        """How many records are not taken in, whatever the stops."""
        days = [self.days[day] for day in {file.day for file in self.files} if day in self.days]
        return sum(file.rows for file in self.files) - sum(day.rows - sum(day.files.values()) for day in days)

    def rows(self, reader: Reader, files: Sequence[RawFile]) -> str:
        """A relation of the records in these of its files."""
        source = reader.records(files)
        if taken := _taken(self.days, files):
            source = f"(FROM {source} r ANTI JOIN {taken})"
        if self.stops:
            stops = ", ".join(map(str, map(tuple, self.stops)))
            source = f"""(FROM {source} SEMI JOIN (VALUES {stops}) s(e, p, stop)
                ON epoch = e AND partition = p AND "offset" < stop)"""
        return source

    def first_step(self, reader: Reader, most: int) -> "Backlog":
        """About so many rows. The newest days come first, so a sign-in is mostly known before the visits it claims."""
        chosen: list[RawFile] = []
        for day in sorted({file.day for file in self.files}, reverse=True):
            of_day = [file for file in self.files if file.day == day]
            if self._replace(files=[*chosen, *of_day]).size > most:
                return self._replace(files=chosen) if chosen else self._part_of_day(reader, of_day, most)
            chosen += of_day
        return self

    def taken(self, reader: Reader) -> dict[str, Day]:
        """What is taken in once all of this is."""
        days = dict(self.days)
        query = f"""SELECT day::VARCHAR, epoch, partition, max("offset") + 1, count(*)
            FROM {self.rows(reader, self.files)} GROUP BY ALL"""
        for name, epoch, partition, end, rows in reader.fetch(query):
            day = days.get(name, Day())
            ends = [each for each in day.ends if each[:2] != (epoch, partition)]
            days[name] = Day([*ends, (epoch, partition, end)], day.rows + rows, day.files)
        whole = [
            file
            for file in self.files
            if not self.stops or not reader.count(Backlog(days, (), ()).rows(reader, [file]))
        ]
        for name, day in days.items():
            files = day.files | {file.path: file.rows for file in whole if file.day == name}
            days[name] = Day(day.ends, day.rows, files)
        return days

    def _part_of_day(self, reader: Reader, files: Sequence[RawFile], most: int) -> "Backlog":
        chosen: list[RawFile] = []
        for file in sorted(files, key=lambda file: file.least_offset):
            if chosen and sum(each.rows for each in chosen) + file.rows > most:
                break
            chosen.append(file)
        stops = reader.fetch(f'SELECT epoch, partition, max("offset") + 1 FROM {reader.records(chosen)} GROUP BY ALL')
        return self._replace(files=_before(files, stops), stops=stops)


def survey(reader: Reader, ledger: Ledger) -> Backlog:
    """A day that has lost rows, by expiry or erasure, is voided. So are its neighbours, whose copies may now count."""
    present = {file.path for file in reader.files}
    days = {
        name: Day(day.ends, day.rows, {path: rows for path, rows in day.files.items() if path in present})
        for name, day in ledger.days.items()
    }
    unknown = [file for file in reader.files if file.day not in days or file.path not in days[file.day].files]
    found = Counter({name: sum(day.files.values()) for name, day in days.items()})
    mixed = [file for file in unknown if file.day in days and _before([file], days[file.day].ends)]
    if taken := _taken(days, mixed):
        query = f"SELECT day::VARCHAR, count(*) FROM {reader.records(mixed)} r SEMI JOIN {taken} GROUP BY ALL"
        found.update(dict(reader.fetch(query)))
    held = rows_by_day(reader.files)
    changed = [name for name, day in days.items() if found[name] != day.rows]
    changed += [name for name, rows in ledger.unfinished.items() if held[name] < rows]
    voided = {
        str(date.fromisoformat(name) + timedelta(shift)) for name in changed for shift in (-1, 0, 1)
    } & days.keys()
    days = {name: day for name, day in days.items() if name not in voided}
    files = [*(f for f in unknown if f.day not in voided), *(f for f in reader.files if f.day in voided)]
    return Backlog(days, voided, files)


def rows_by_day(files: Iterable[RawFile]) -> Counter[str]:
    rows = Counter[str]()
    for file in files:
        rows[file.day] += file.rows
    return rows


def basis_of(reader: Reader) -> str:
    """Stands for all that the tables depend on, but for which rows the archive has. DuckDB may change its hash."""
    definition, table = reader.definition, reader.table
    counted = views.without_bots(f"({views.without_excluded('archive', definition)})", definition)
    # `recover` names a lost tail's epoch in one commit, and moves the rows there in the next.
    least_epoch = min([0, *(file.least_epoch for file in reader.files)])
    given = (
        table and (table.metadata().id, sorted(breaks_of(table).items()), least_epoch),
        (views.session_slots(counted, definition), views.duplicates("archive"), enrichment_of(definition)),
        columns.STORED,
        reader.fetch(f"""SELECT {views.key("'a site'", "'an id of some length'")}, hash(1, 2::BIGINT)"""),
    )
    return hashlib.sha256(repr(given).encode()).hexdigest()[:16]


def _before(files: Iterable[RawFile], ends: Ends) -> list[RawFile]:
    return [file for file in files if any(file.least_offset < end for *_, end in ends)]


def _taken(days: Mapping[str, Day], files: Iterable[RawFile]) -> str | None:
    """What to join the records `r` with, to find those that are taken in."""
    names = sorted({file.day for file in files} & days.keys())
    if ends := ", ".join(f"(DATE '{name}', {e}, {p}, {end})" for name in names for e, p, end in days[name].ends):
        return (
            f'(VALUES {ends}) t(d, e, p, stop) ON r.day = d AND r.epoch = e AND r.partition = p AND r."offset" < stop'
        )
    return None
