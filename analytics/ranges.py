"""A range of event time, in whole buckets."""

from datetime import datetime, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from ..common.errors import ClickstreamError, WrongChoice
from ..common.times import DAY, GRAINS, MINUTE, Grain, bucket_end, bucket_start, from_ms, to_ms

_EARLIEST = to_ms(datetime(2, 1, 1), ZoneInfo("UTC"))


class Range(NamedTuple):
    start: int | None
    end: int | None
    zone: ZoneInfo

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None, zone: ZoneInfo) -> Self:
        span = cls(start and to_ms(start, zone), end and to_ms(end, zone), zone)
        if span.start is not None and span.end is not None and span.start >= span.end:
            raise ClickstreamError("The range is empty: --from must be before --to.")
        return span

    def widened(self, grain: Grain) -> Self:
        return self._replace(
            start=None if self.start is None else bucket_start(self.start, grain, self.zone),
            end=None if self.end is None else bucket_end(self.end - 1, grain, self.zone),
        )

    def coarsest_grain(self) -> Grain:
        """The largest buckets that make up the range exactly."""
        return next(grain for grain in reversed(GRAINS) if self.widened(grain) == self)

    def before(self, now: int) -> Self:
        """The period before, ending as far into it as `now` is into this one. Days move by the clock on the wall.

        With no end, whole days run to the end of today, and any other range to the end of this minute.
        """
        assert self.start is not None
        minute, is_whole_days = now - now % MINUTE + MINUTE, self.widened("day") == self
        end = self.end or (bucket_end(now, "day", self.zone) if is_whole_days else minute)
        reached, length = max(min(end, minute), self.start), max(end - self.start, 0)
        if self.start - length < _EARLIEST:
            raise WrongChoice("The period before would begin before the year 2. Choose a shorter range.")
        if not is_whole_days:
            return self._replace(start=self.start - length, end=reached - length)
        days = timedelta(days=round(length / DAY))
        start, end = (to_ms(from_ms(at, self.zone) - days) for at in (self.start, reached))
        return self._replace(start=start, end=end)

    def spans_days(self) -> bool:
        return self.start is None or self.end is None or self.end > bucket_end(self.start, "day", self.zone)

    def is_one_bucket(self) -> bool:
        return self.start is not None and bucket_end(self.start, self.coarsest_grain(), self.zone) == self.end
