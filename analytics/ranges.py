"""A range of event time, in whole buckets."""

from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from ..common.errors import ClickstreamError
from ..common.times import GRAINS, Grain, bucket_end, bucket_start, to_ms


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

    def spans_days(self) -> bool:
        return self.start is None or self.end is None or self.end > bucket_end(self.start, "day", self.zone)

    def is_one_bucket(self) -> bool:
        return self.start is not None and bucket_end(self.start, self.coarsest_grain(), self.zone) == self.end
