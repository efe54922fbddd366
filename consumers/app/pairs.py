"""Calling an aggregate's function, and making exact (value, number) pairs of what it gives."""

import sys
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import polars as pl

from ...schemas import values
from ...schemas.wire.avro import FIELDS
from ..metrics.definition import LARGEST_SUMMED, Window
from ..runtime.dead_letters import FailureRun
from ..store.tables import BILLION
from .declarations import Aggregate, TryAgainLater
from .events import event_of
from .loading import describe_error

_MOST_PAIRS = 10_000
_PAIRS = pl.Schema(
    {"row": pl.UInt32, "value": pl.String, "whole": pl.Int64, "billionths": pl.Int64, "number": pl.Float64}
)


class Postponed(NamedTuple):
    row: int
    """It and the later ones are yet to be evaluated."""
    reason: str


class Evaluated(NamedTuple):
    """It names each event by its column `row`."""

    pairs: pl.DataFrame
    failures: dict[int, str]
    """The error of each event that the function raised on."""
    postponed: Postponed | None


def evaluate(
    aggregate: Aggregate, window: Window, events: pl.DataFrame, failure_run: FailureRun | None = None
) -> Evaluated:
    """Up to the first `TryAgainLater`. `window` is that of the numbers which the pairs are for."""
    calls, parts = _Calls(aggregate, window), [pl.DataFrame(schema=_PAIRS)]
    numbered, failures = events.select(FIELDS).with_row_index("row"), dict[int, str]()
    # Only a small first part, so that a function which always raises is stopped soon.
    for part in (numbered[:1000], *numbered[1000:].iter_slices(100_000)):
        failed: dict[int, str] = {}
        if len(part) and not calls.postponed:
            parts += calls.by_frame(part, failed) if aggregate.frame else [calls.by_event(part, failed)]
            # Events that are to be read again would count twice in the run.
            if failure_run and not calls.postponed:
                failure_run.check(len(part), {row - part["row"][0]: why for row, why in failed.items()})
        failures |= failed
    pairs, rows = pl.concat(parts), events["row"]
    return Evaluated(
        pairs.with_columns(rows.gather(pairs["row"])),
        {rows[row]: why for row, why in failures.items()},
        calls.postponed and calls.postponed._replace(row=rows[calls.postponed.row]),
    )


class _Calls:
    def __init__(self, aggregate: Aggregate, window: Window) -> None:
        self._function = aggregate.function
        self._largest = sys.float_info.max if window.percentiles else LARGEST_SUMMED
        self._wanted = "a finite number" if window.percentiles else "a number between -10^12 and 10^12"
        self.postponed: Postponed | None = None

    def by_event(self, events: pl.DataFrame, failures: dict[int, str]) -> pl.DataFrame:
        pairs, function, exact = [], self._function, self._exact
        for index, row in enumerate(events.select(FIELDS).iter_rows(buffer_size=2000), events["row"][0]):
            before = len(pairs)
            try:
                for pair in function(event_of(row)) or ():
                    pairs.append((index, *exact(pair)))
                    if len(pairs) - before > _MOST_PAIRS:
                        raise ValueError(f"one event gave more than {_MOST_PAIRS:,} pairs")
            except TryAgainLater as error:
                del pairs[before:]
                self.postponed = Postponed(index, describe_error(error))
                break
            except Exception as error:
                del pairs[before:]
                failures[index] = describe_error(error)
        return pl.DataFrame(pairs, _PAIRS, orient="row")

    def by_frame(self, events: pl.DataFrame, failures: dict[int, str]) -> Iterator[pl.DataFrame]:
        """Halving closes in on the events that it raises on."""
        if self.postponed:
            return
        given = events.with_columns(
            pl.col("timestamp", "received_at").cast(pl.Datetime("ms", "UTC")), pl.col("revenue") / values.REVENUE_UNIT
        )
        try:
            yield self._exact_frame(self._function(given), events["row"])
        except TryAgainLater as error:
            self.postponed = Postponed(events["row"][0], describe_error(error))
        except (Exception, pl.exceptions.PanicException) as error:
            if half := len(events) // 2:
                yield from self.by_frame(events[:half], failures)
                yield from self.by_frame(events[half:], failures)
            else:
                failures[events["row"][0]] = describe_error(error)

    def _exact(self, pair: Any) -> tuple[str | None, int, int, float]:
        """The value as text, and the number: as its whole part and billionths, which add up exactly, and as a float."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"an aggregate yields (value, number) pairs, not {pair!r:.60}")
        value, number = pair
        value = str(value).lower() if isinstance(value, bool) else values.text(value)
        if not isinstance(number, int | float | Decimal | Real) or not abs(real := float(number)) <= self._largest:
            raise ValueError(f"{number!r:.60} is not {self._wanted}")
        if abs(real) > LARGEST_SUMMED:  # The sum is then not shown.
            return value, LARGEST_SUMMED if real > 0 else -LARGEST_SUMMED, 0, real
        if isinstance(number, int):
            return value, int(number), 0, real
        return value, *divmod(round(Decimal(str(number)).scaleb(9)), BILLION), real

    def _exact_frame(self, result: Any, rows: pl.Series) -> pl.DataFrame:
        result = result.collect() if isinstance(result, pl.LazyFrame) else result
        if not isinstance(result, pl.DataFrame) or not {"row", "value", "number"} <= set(result.columns):
            raise TypeError("a frame aggregate returns a Polars frame with the columns row, value and number")
        number = pl.col("number").cast(pl.Float64)
        if not result.select(pl.col("row").is_between(rows[0], rows[-1]).fill_null(False).all()).item():
            raise ValueError("the column row must be left as it was given")
        if not result.select((number.abs() <= self._largest).fill_null(False).all()).item():
            raise ValueError(f"a number is null, or not {self._wanted}")
        summed = number.clip(-LARGEST_SUMMED, LARGEST_SUMMED)
        return result.select(
            "row",
            value=pl.col("value").cast(pl.String).str.replace_all("\x00", "\ufffd", literal=True),
            whole=summed.floor(),
            billionths=((summed - summed.floor()) * BILLION).round(),
            number=number,
        ).cast(_PAIRS)
