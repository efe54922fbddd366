"""Percentiles from a histogram that adds up over buckets and workers.

Each power of two is cut into 64 bins, so the numbers in a bin differ by less than 1/64. A bin keeps its count, its
least number and its greatest, and the middle of those two is within 0.8 % of every number in it.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import polars as pl

_BINS = 64
_LEAST_EXPONENT = -1074


def bins(numbers: np.ndarray) -> np.ndarray:
    """They rise with the numbers, and zero has its own. They are stored, so how they are made can never change."""
    fractions, exponents = np.frexp(np.abs(numbers))
    within = (fractions * 2 * _BINS).astype(np.int32) - _BINS
    return (((exponents - _LEAST_EXPONENT) * _BINS + within) * np.sign(numbers)).astype(np.int32)


def percentile_name(percentile: float) -> str:
    return f"p{percentile:.15g}"


def summaries(histogram: pl.DataFrame, key: Sequence[str], percentiles: Sequence[float]) -> pl.DataFrame:
    """`min`, `max` and the percentiles of each key, from one row for each of its bins."""
    count, low, high = pl.col("events"), pl.col("min"), pl.col("max")
    rows = histogram.sort(*key, "bin").with_columns(
        reached=count.cum_sum().over(key), total=count.sum().over(key).cast(pl.Int128)
    )

    def at(percentile: float) -> pl.Expr:
        """The nearest rank, in whole numbers: 7 % of 100 is a little over 7 in floats."""
        share = Fraction(str(percentile)) / 100
        rank = ((pl.col("total") * share.numerator + share.denominator - 1) // share.denominator).clip(1)
        after = pl.col("reached") - rank
        number = pl.when(after == 0).then(high).when(after == count - 1).then(low).otherwise(low + (high - low) / 2)
        return pl.when(after.is_between(0, count - 1)).then(number).alias(percentile_name(percentile))

    names = map(percentile_name, percentiles)
    return rows.with_columns(map(at, percentiles)).group_by(key).agg(low.min(), *map(pl.max, names), high.max())
