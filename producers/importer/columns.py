"""From many rows' cells to their events, a column at a time.

`Converter` and the event's rules define the result. Columns take only the values that they would leave as they
are, and times in the commonest forms. They are asked about each other value, and get any row that they would refuse.
"""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from ...common.errors import ClickstreamError
from ...common.text import repair
from ...common.times import DAY, HOUR, MINUTE, SECOND
from ...schemas import values
from ...schemas.privacy import names_address
from ...schemas.redaction.columns import redact_columns
from ...schemas.rules import DEFAULTS, IDS, SIZED
from ...schemas.wire.addressing import PREFIX
from ...schemas.wire.batch import RECORDS
from .convert import MISSING, Converter, canonical_value, cell_content
from .table import plain

CellRule = Callable[[dict[str, Any]], Any]

# A space, or how JSON or an address may start.
_ODD_START = r"^(?:[ {\[]|[0-9]{1,3}\.[0-9]{1,3}\.|[0-9a-fA-F]*:)"
_LIKE_FLOAT = r"(\.0|\+[0-9][0-9])$"
# Ten digits of seconds, then any fraction. Other lengths can be dates, as 202601010000 is.
_EPOCH = r"^[1-9][0-9]{9}(([0-9]{3}){0,3}|\.[0-9]{1,9})$"
_ISO = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?"
    r"(Z| UTC|[+-][01][0-9](:?[0-5][0-9])?)?$"
)


def fits_columns(converter: Converter, names: Sequence[str]) -> bool:
    """Whether the names alone settle the order of a fingerprint's parts, and no given text needs repair."""
    given = "".join([*names, converter.base, converter.site or ""])
    if any(name.startswith("^") and name.endswith("$") for name in names):  # Polars takes such a name for a pattern.
        return False
    return len(set(map(plain, names))) == len(names) and repair(given) == given


def convert_columns(converter: Converter, cells: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The wire records, with their `fingerprint`, and a mask of the rows that are left to `converter`."""
    return _Conversion(converter, cells).records()


class _Conversion:
    def __init__(self, converter: Converter, cells: pl.DataFrame) -> None:
        self._converter, self._fields = converter, converter.fields
        self._nothing = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
        self._cells = {column.name: column for column in cells}
        # A block of JSON has only the keys of its own rows.
        self._cells |= {
            name: self._nothing for field in self._fields for name in self._names(field) if name not in cells
        }
        self._texts = {name: _as_text(column) for name, column in self._cells.items()}
        self._ordinary: dict[str, pl.Series] = {}
        self._is_left = np.zeros(len(cells), bool)

    def records(self) -> tuple[pl.DataFrame, np.ndarray]:
        converter = self._converter
        found = dict.fromkeys(RECORDS.names, self._nothing) | {"timestamp": self._times()}
        found |= {field: self._field(field) for field in (*converter.texts, *IDS) if field in self._fields}
        found["revenue"], currency = self._revenue()
        kept = [name for name in self._cells if not self._is_dropped(name)]
        properties = [name for name in kept if name not in converter.mapped]
        # Any cell may cost its row. A property's is checked as it is written, so only a fingerprint needs it here.
        needed = kept if found["event_id"].has_nulls() else converter.mapped.intersection(kept)
        contents = {name: self._content(name) for name in needed}
        records = (
            pl.DataFrame(found)
            .with_columns(pl.col("received_at").cast(pl.Int64))
            .with_columns(
                *(pl.col(field).fill_null(value) for field, value in (DEFAULTS | converter.defaults).items()),
                user_id=pl.coalesce("user_id", "anonymous_id"),
                url=pl.when(pl.col("url").str.starts_with("/")).then(converter.base + pl.col("url")).otherwise("url"),
                currency=pl.coalesce("currency", currency),
                properties=self._properties(properties),
                fingerprint=self._fingerprints(contents, found["event_id"]),
            )
            .with_columns(site=pl.lit(converter.site) if converter.site else "site")
        )
        if converter.rules.redactor:
            records = redact_columns(converter.rules.redactor, records)
        size = pl.sum_horizontal(pl.col(name).str.len_bytes().cast(pl.Int64) for name in SIZED)
        is_addressed = pl.col("source").str.starts_with(PREFIX)
        is_bad = records.select(
            pl.col("user_id").is_null() | (size > values.MAX_EVENT_BYTES) | is_addressed
        ).to_series()
        is_left = self._is_left | is_bad.to_numpy()
        return records.filter(~is_left), is_left

    def _field(self, field: str) -> pl.Series:
        converter, names = self._converter, self._names(field)
        text, is_known = self._texts[names[0]], self._is_ordinary(names[0])
        if not self._is_scalar(field) or field in converter.hashed:
            text, is_known = self._nothing, self._lack(field)
        elif len(names) > 1:
            is_known = (is_known & text.is_not_null()) | self._lack(field)
        is_known = is_known & ~text.is_in(list(MISSING)).fill_null(False)
        if field in IDS:
            is_known &= ~text.str.contains(_LIKE_FLOAT).fill_null(False)
            return self._complete(text, is_known, names, partial(converter.id, field=field))
        if field == "event_type":
            is_known &= text.eq_missing("page_view")
            return self._complete(
                text, is_known, names, lambda cells: converter.event_type(converter.text(cells, field))
            )
        return self._complete(text, is_known, names, partial(converter.text, field=field))

    def _times(self) -> pl.Series:
        names, text = self._names("timestamp"), pl.col("text")
        source = self._fields["timestamp"]
        if not source.is_joined and not source.columns[0][1:]:
            frame = pl.DataFrame({"text": self._texts[names[0]]})
        elif source.is_joined and len(names) == 2 and self._is_scalar("timestamp"):
            day, clock = (self._texts[name] for name in names)
            frame = pl.select(text=pl.when(day.str.len_bytes() == 10).then(day + " " + clock))
        else:
            frame = pl.DataFrame({"text": self._nothing})
        read, value = self._converter.rules.read_time, self._converter.value
        times = self._from_iso(frame.select(pl.when(text.str.contains(_ISO)).then(text)))
        if times.has_nulls():
            digits = text.str.replace(".", "", literal=True).str.pad_end(13, "0").str.head(13)
            epochs = pl.when(text.str.contains(_EPOCH)).then(digits).cast(pl.Int64)
            times = frame.select(pl.coalesce(times, epochs)).to_series()
        return self._complete(times, times.is_not_null(), names, lambda cells: read(value(cells, "timestamp")))

    def _from_iso(self, frame: pl.DataFrame) -> pl.Series:
        """The start of the day in its zone, which is worked out once, plus the time of day."""
        text = pl.col("text")
        tail = text.str.slice(19)
        zone = tail.str.strip_chars_start(".0123456789")
        fraction = tail.str.strip_suffix(zone).str.slice(1, 3).str.pad_end(3, "0")
        parts = frame.select(
            day=text.str.head(10) + zone,
            clock=fraction.cast(pl.Int64)
            + sum(text.str.slice(at, 2).cast(pl.Int64) * unit for at, unit in ((11, HOUR), (14, MINUTE), (17, SECOND))),
        )
        starts = {day: self._day_start(day[:10], day[10:]) for day in parts["day"].drop_nulls().unique()}
        return parts["day"].replace_strict(starts, default=None, return_dtype=pl.Int64) + parts["clock"]

    def _day_start(self, day: str, zone: str) -> int | None:
        """None unless the day has its 24 hours, as one on which the clocks change has not."""
        try:
            date.fromisoformat(day)
            first, last = (
                self._converter.rules.read_time(f"{day}T{clock}{zone}") for clock in ("00:00:00", "23:59:59")
            )
        except (ValueError, ArithmeticError):
            return None
        return first if last - first == DAY - SECOND else None

    def _revenue(self) -> tuple[pl.Series, pl.Series]:
        """The units, and the currency where the amount names one."""
        if "revenue" not in self._fields:
            return self._nothing.cast(pl.Int64), self._nothing

        def rule(cells: dict[str, Any]) -> str | None:
            amount, currency = self._converter.rules.read_amount(self._converter.value(cells, "revenue"))
            if amount and self._converter.order(cells):
                raise ValueError("only a row's record names its order")
            if amount is not None and (units := values.revenue_units(amount)) is not None:
                return f"{units} {currency}" if currency else str(units)
            if amount is not None:
                raise ValueError("the amount moves to the properties")
            return None

        names = self._names("revenue")
        parts = self._complete(self._nothing, self._lack("revenue"), names, rule).str.splitn(" ", 2).struct
        return parts[0].cast(pl.Int64), parts[1]

    def _content(self, name: str) -> pl.Series:
        """As a fingerprint has it."""

        def rule(cells: dict[str, Any]) -> str | None:
            return None if (value := cell_content(name, cells[name])) is None else canonical_value(value)

        return self._complete(self._texts[name], self._is_ordinary(name), [name], rule)

    def _fingerprints(self, contents: dict[str, pl.Series], ids: pl.Series) -> pl.Series:
        if not ids.has_nulls():
            return self._nothing
        pairs = sorted((f"{plain(name)}=", name) for name in contents)
        texts = self._joined([(start, contents[name]) for start, name in pairs], "\x00")
        digests = pl.Series(list(map(xxh3_128_hexdigest, texts.cast(pl.Binary))), dtype=pl.String)
        return digests.zip_with(ids.is_null(), self._nothing)

    def _properties(self, names: list[str]) -> pl.Series:
        members = [(f"{_to_json(name)}:", self._json(name)) for name in names]

        def given(cells: dict[str, Any]) -> str | None:
            properties = values.json_value(self._converter.properties(cells), self._converter.rules.privacy)
            if not properties.keys().isdisjoint(names):
                raise ValueError("a property takes the place of a column")
            return _to_json(properties)[1:-1] or None

        if "properties" in self._fields:
            sources = self._names("properties")
            members.append(("", self._complete(self._nothing, self._lack("properties"), sources, given)))
        text = self._joined(members, ",")
        return ("{" + text + "}").zip_with(text != "", self._nothing)

    def _json(self, name: str) -> pl.Series:
        def rule(cells: dict[str, Any]) -> str | None:
            return None if (value := cell_content(name, cells[name])) is None else _to_json(value)

        text, quote = self._texts[name], "" if self._cells[name].dtype.is_integer() else '"'
        is_known = self._is_ordinary(name) & ~text.str.contains(r'["\\]').fill_null(False)
        return self._complete(quote + text + quote, is_known, [name], rule)

    def _joined(self, pairs: list[tuple[str, pl.Series]], separator: str) -> pl.Series:
        """Each value that is there, after its label."""
        parts = [pl.lit(self._nothing)]
        for label, column in pairs:
            start = pl.lit(separator + label)
            parts += [pl.when(column.is_not_null()).then(start) if column.has_nulls() else start, pl.lit(column)]
        return pl.select(pl.concat_str(parts, ignore_nulls=True).str.strip_prefix(separator)).to_series()

    def _complete(self, found: pl.Series, is_known: pl.Series, names: list[str], rule: CellRule) -> pl.Series:
        """`found` where it is known, and elsewhere what `rule` makes of the named cells."""
        if is_known.all():
            return found
        rows = np.flatnonzero(~is_known.to_numpy())
        cells = pl.DataFrame({str(number): self._cells[name].gather(rows) for number, name in enumerate(names)})
        firsts = np.arange(len(rows))
        # Equal values of other types, as 0.0 and -0.0, may be written apart.
        if all(kind in (pl.String, pl.Int64, pl.Boolean) for kind in cells.dtypes):
            firsts = cells.with_row_index().select(pl.first("index").over(cells.columns)).to_series().to_numpy()
        distinct, which = np.unique(firsts, return_inverse=True)
        results, has_failed = [], np.zeros(len(distinct), bool)
        for number, row in enumerate(cells[distinct].iter_rows()):
            try:
                results.append(rule(dict(zip(names, row, strict=True))))
            except (ValueError, ArithmeticError, ClickstreamError):
                results.append(None)
                has_failed[number] = True
        self._is_left[rows] |= has_failed[which]
        spread = np.zeros(len(found), np.int64)
        spread[rows] = which
        return found.zip_with(is_known, pl.Series(results, dtype=found.dtype).gather(spread))

    def _is_ordinary(self, name: str) -> pl.Series:
        """Whether each cell is empty, or printable ASCII that no rule would change."""
        if name not in self._ordinary:
            cells, text = self._cells[name], self._texts[name]
            is_printable = pl.Series(pc.call_function("ascii_is_printable", [text.to_arrow()]))
            found = is_printable & ~text.str.contains(_ODD_START) & ~text.str.ends_with(" ")
            self._ordinary[name] = found.fill_null(True if cells.dtype == pl.String else cells.is_null())
        return self._ordinary[name]

    def _is_dropped(self, name: str) -> bool:
        if names_address(name) and (self._cells[name].dtype.is_nested() or self._cells[name].dtype == pl.Object):
            self._content(name)  # What JSON cannot hold costs its row even here.
        return names_address(name)

    def _names(self, field: str) -> list[str]:
        return list(dict.fromkeys(column[0] for column in self._fields[field].columns))

    def _is_scalar(self, field: str) -> bool:
        """Whether the field is simply the text of a cell."""
        source = self._fields[field]
        if source.make or any(column[1:] for column in source.columns):
            return False
        types = [self._cells[name].dtype for name in self._names(field)]
        return all(kind == pl.String or kind.is_integer() for kind in types)

    def _lack(self, field: str) -> pl.Series:
        empty = (self._is_ordinary(name) & self._texts[name].is_null() for name in self._names(field))
        return pl.select(pl.all_horizontal(empty)).to_series()


def _as_text(cells: pl.Series) -> pl.Series:
    """The text that Python would give each value, or null where that is empty or cannot be told here."""
    kind = cells.dtype
    if kind == pl.String:
        return cells.zip_with(cells != "", pl.Series([None], dtype=pl.String))
    if kind.is_integer():
        return cells.cast(pl.String)
    if isinstance(kind, pl.Datetime) and kind.time_zone in (None, "UTC"):
        text = cells.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").str.strip_suffix(".000000")
        return text + "+00:00" if kind.time_zone else text
    return pl.repeat(None, len(cells), dtype=pl.String, eager=True)


def _to_json(value: Any) -> str:
    """As it would stand among the properties."""
    return str(values.properties_text({"": value})).removeprefix('{"":').removesuffix("}")
