"""The range of time that a request asks for, and a series over it as a chart needs it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from starlette.datastructures import QueryParams

from ...common.errors import WrongChoice
from ...common.times import DAY, GRAINS, HOUR, MINUTE, Grain, bucket_end, bucket_start, from_ms, parse_time, to_ms
from ..queries import goals
from ..ranges import Range
from .arguments import choice, parsed

# How many days each has, and how many days ago it ends.
_DAYS = {"today": (1, 0), "yesterday": (1, 1), "7d": (7, 0), "30d": (30, 0), "90d": (90, 0), "365d": (365, 0)}
PERIODS = ("30m", *_DAYS, "all")
MOST_BUCKETS = 3000


class Period(NamedTuple):
    """Whole minutes, from `start` up to `end`, which may be still to come."""

    start: int
    end: int
    zone: ZoneInfo

    @property
    def times(self) -> dict[str, datetime]:
        return {"start": from_ms(self.start, self.zone), "end": from_ms(self.end, self.zone)}

    @property
    def is_whole_days(self) -> bool:
        return Range(*self).coarsest_grain() == "day"

    def grains(self) -> list[Grain]:
        """Those that give a chart of a readable size."""
        sizes = zip(GRAINS, (MINUTE, HOUR, DAY), strict=True)
        fitting: list[Grain] = [grain for grain, size in sizes if self.end - self.start <= MOST_BUCKETS * size]
        exact = GRAINS[: GRAINS.index(Range(*self).coarsest_grain()) + 1]
        return [grain for grain in fitting if grain in exact] or fitting[:1] or ["day"]

    def usual_grain(self) -> Grain:
        length = self.end - self.start
        wanted = "minute" if length <= 3 * HOUR else "hour" if length < 8 * DAY else "day"
        return wanted if wanted in self.grains() else self.grains()[-1]

    def before(self, now: int) -> "Period":
        return Period._make(Range(*self).before(now))


def period(query: QueryParams, zone: ZoneInfo, now: int, first: int | None = None) -> Period:
    """From `from` and `to`, or else `period`. `first` is when the numbers begin."""
    today = from_ms(now, zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    tomorrow, name = today + timedelta(days=1), choice(query, "period", PERIODS, "7d")
    since, until = parsed(query, "from", parse_time), parsed(query, "to", parse_time)
    if since or until or name == "all":
        end = to_ms(until or tomorrow, zone)
        start = to_ms(since, zone) if since else min(to_ms(today) if first is None else first, end - DAY)
        if not 0 < end - start < 200 * 365 * DAY:
            problem = "from must be before to, by less than 200 years."
            raise WrongChoice(f"{problem} Or choose a period from: {', '.join(PERIODS)}.")
    elif name in _DAYS:
        days, ago = _DAYS[name]
        start, end = to_ms(tomorrow - timedelta(days + ago)), to_ms(tomorrow - timedelta(ago))
    else:
        start, end = now - 29 * MINUTE, now + 1
    return Period(start - start % MINUTE, end + -end % MINUTE, zone)


def dense(report: Mapping[str, Any], span: Period, every: Grain, now: int) -> dict[str, Any]:
    """The series up to `now` with its empty buckets, which a chart would otherwise draw a line across."""
    measures = [name for name in report["totals"] if name not in (*goals.MEASURES, "previous", "change")]
    rows, zeros = {row["start"]: row for row in report["series"]}, dict.fromkeys(measures, 0)
    end, series = min(span.end, now + 1), []
    # One event with a wrong clock must not make a chart of every day since 1970.
    start = bucket_start(max(span.start, end - MOST_BUCKETS * DAY), every, span.zone)
    while start < end:
        name = from_ms(start, span.zone).isoformat()
        series.append(rows.get(name) or {"start": name} | zeros)
        start = bucket_end(start, every, span.zone)
    return {"every": every, "series": series, "unfinished": now < span.end}
