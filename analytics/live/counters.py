"""Sums over one generation's counters."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa

from ...common.errors import suggest
from ...common.times import MILLISECOND, Grain
from ...consumers.metrics.aggregate_rows import AggregateRows
from ...consumers.metrics.definition import EVENT_MEASURES, SESSION_MEASURES, Definition
from ...consumers.store.counters import first_day, read_counters
from ...consumers.store.summing import largest, sums_in_parts
from ...consumers.store.tables import MEASURES, gaps
from ...schemas.dimensions import DIMENSIONS
from ...schemas.values import label
from ..parameters import check_choice
from ..ranges import Range

UNSHOWN = (
    *("other_currency_events", "unreadable_revenue_events", "cookieless_events", "frozen_events"),
    *("whole", "billionths", "session_ends"),
)
"""Measures that totals and series do not show."""

_SORTS = ("sessions", *EVENT_MEASURES)
_LOST = sa.select(sa.func.sum(gaps.c.end_offset - gaps.c.start_offset)).filter_by(generation=sa.bindparam("of"))


class Reader:
    def __init__(self, connection: sa.Connection, generation: int, site: str | None) -> None:
        self._connection, self.generation, self._site = connection, generation, site

    def totals(self, span: Range, measures: Sequence[str] = MEASURES, dimension: str = "") -> dict[str, Any]:
        totals = dict.fromkeys(measures, 0)
        for rows in self._rows(span, span.coarsest_grain(), dimension, measures):
            totals = {name: total + int(rows[name].sum()) for name, total in totals.items()}
        return totals

    def series(self, span: Range, grain: Grain) -> list[dict[str, Any]]:
        rows = self._rows(span, grain, "", ["bucket", *(name for name in MEASURES if name not in UNSHOWN)])
        return _in_order(rows, ["bucket"])

    def breakdown(self, span: Range, dimension: str, limit: int, sort: str | None = None) -> list[dict[str, Any]]:
        measures = EVENT_MEASURES if DIMENSIONS[dimension].of == "event" else (*SESSION_MEASURES, *EVENT_MEASURES)
        check_choice(sort, f"measure to sort {dimension} by", [name for name in measures if name in _SORTS])
        usual = ["page_views", "events"] if dimension == "page" else measures[:1]
        ranking = [pl.col(name) for name in dict.fromkeys([sort, *usual]) if name]
        best = largest(self._rows(span, span.coarsest_grain(), dimension, ["value", *measures]), ranking, limit)
        return [] if best is None else best.to_dicts()

    def aggregate(self, span: Range, definition: Definition) -> AggregateRows:
        return AggregateRows(lambda grain, *sought: self._rows(span.widened(grain), grain, *sought), definition)

    def people_since(self, span: Range, definition: Definition) -> int | None:
        """Those with an event in a span of minutes that ends now. None if that cannot be known.

        Each has one session that ends there, as long as the span is too short for a second to begin.
        """
        assert span.start is not None and span.end is not None
        if span.end - span.start > definition.session_gap // MILLISECOND:
            return None
        minutes = list(self._rows(span, "minute", "", ["events", "session_ends"]))
        events, ends = (sum(int(rows[name].sum()) for rows in minutes) for name in ("events", "session_ends"))
        return None if events and ends <= 0 else ends  # An older release's workers count no ends.

    def revenue_of_sessions(self, span: Range) -> int:
        """Of those that begin in the range, which every session's dimension adds up to."""
        return self.totals(span, ["revenue"], "device")["revenue"]

    def first_day(self, dimension: str) -> int | None:
        return first_day(self._connection, self.generation, dimension)

    def gaps(self) -> str | None:
        lost = self._connection.scalar(_LOST, {"of": self.generation})
        return f"{lost:,} record(s) were skipped unread, and are in no number." if lost else None

    def sites(self) -> dict[str, int]:
        """Every site, with its first day."""
        firsts: dict[str, int] = {}
        for rows in read_counters(self._connection, self.generation, "day", "", ["site", "bucket"]):
            for site, day in rows.group_by("site").min().rows():
                firsts[site] = min(day, firsts.get(site, day))
        return dict(sorted(firsts.items()))

    def unknown_site(self) -> str | None:
        if self._site is None or label(self._site) in (sites := self.sites()):
            return None
        return f"No event has the site {self._site!r}.{suggest(self._site, sites)}"

    def _rows(self, span: Range, grain: Grain, dimension: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        site = None if self._site is None else label(self._site)
        return read_counters(self._connection, self.generation, grain, dimension, columns, span.start, span.end, site)


def _in_order(rows: Iterator[pl.DataFrame], key: Sequence[str]) -> list[dict[str, Any]]:
    parts = list(sums_in_parts(rows, key))
    return pl.concat(parts).sort(key).to_dicts() if parts else []
