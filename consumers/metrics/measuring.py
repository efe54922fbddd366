"""Which of a batch's events count, and each of them as numbers."""

import numpy as np
import polars as pl

from ...common.times import to_ms
from ...schemas.cookieless import PREFIX
from ..enrichment import Enricher, are_bots, have_unreadable_revenue
from ..state.keys import hashes
from ..store.generations import Freeze
from .counting import Changes
from .definition import PASSIVE_TYPES, Definition
from .inbox import Inbox


def countable(events: pl.DataFrame, changes: Changes, epoch: int) -> pl.DataFrame:
    """Less what is excluded or frozen, and with `site_code`."""
    events = _without_excluded(events, changes.definition)
    events = events.with_columns(site_code=changes.codes(Enricher(events, None), "site"))
    return (_without_frozen(events, changes.freeze, epoch, changes) if changes.freeze else events).rechunk()


def _without_frozen(events: pl.DataFrame, freeze: Freeze, epoch: int, changes: Changes) -> pl.DataFrame:
    """A replay reads the last frozen hours again, for the state. What came after the freeze is only reported."""
    is_frozen = pl.col("timestamp") < freeze.before
    if not events.select(is_frozen.any()).item():
        return events
    is_late = ~pl.any_horizontal(
        False,
        *(
            (pl.col("partition") == partition) & pl.col("offset").is_between(first, end, closed="left")
            for of_epoch, partition, first, end in freeze.counted
            if of_epoch == epoch
        ),
    )
    late = events.filter(is_frozen & is_late).select(site="site_code", time="timestamp")
    changes.add_totals(late.with_columns(frozen_events=1), ["frozen_events"])
    return events.filter(~is_frozen | (~is_late & (pl.col("timestamp") >= freeze.before - changes.definition.lead_in)))


def _without_excluded(events: pl.DataFrame, definition: Definition) -> pl.DataFrame:
    for rule in definition.exclude:
        given = rule.model_dump(exclude_none=True, exclude={"start", "end"})
        matches = [pl.col(name).eq_missing(value) for name, value in given.items()]
        for moment, compare in ((rule.start, pl.Expr.ge), (rule.end, pl.Expr.lt)):
            if moment:
                matches.append(compare(pl.col("timestamp"), to_ms(moment, definition.zone)))
        events = events.filter(~pl.all_horizontal(matches))
    return events


def without_duplicates_and_bots(events: pl.DataFrame, is_new: np.ndarray, changes: Changes) -> pl.DataFrame:
    is_bot = is_new & are_bots(events)
    noise = events.select(site="site_code", time="timestamp", duplicates=~is_new, bot_events=is_bot)
    changes.add_totals(noise.filter(~is_new | is_bot), ("duplicates", "bot_events"))
    return events.drop("event_id").filter(is_new if changes.definition.count_bots else is_new & ~is_bot)


def measure(events: pl.DataFrame, changes: Changes, inbox: Inbox) -> pl.DataFrame:
    """Each event as numbers, with the labels of its own dimensions."""
    definition, enricher = changes.definition, Enricher(events, changes.definition)
    has_currency = pl.col("currency").is_null() | (pl.col("currency").str.to_uppercase() == definition.currency)
    return events.select(
        "partition",
        site="site_code",
        time="timestamp",
        user=hashes(events, "site", "user_id"),
        home=inbox.homes(events["user_id"]),
        is_signed_in=(pl.col("anonymous_id") != pl.col("user_id")).fill_null(False),
        events=pl.repeat(1, pl.len(), dtype=pl.Int64),
        page_views=(pl.col("event_type") == "page_view").cast(pl.Int64),
        interactions=(~pl.col("event_type").is_in(PASSIVE_TYPES)).cast(pl.UInt8),
        revenue=pl.when(has_currency).then("revenue").fill_null(0),
        other_currency_events=pl.col("revenue").is_not_null() & ~has_currency,
        unreadable_revenue_events=have_unreadable_revenue(events),
        cookieless_events=pl.col("user_id").str.starts_with(PREFIX),
        **{row.name: enricher.column(row.value) for row in definition.counted("event")},
    )
