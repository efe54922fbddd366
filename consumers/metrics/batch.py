"""One batch of events, step by step, into changes of the counters and the state."""

import numpy as np
import polars as pl

from ...common.times import MILLISECOND
from ...schemas.dimensions import DIMENSIONS, IS_BOT, OF_SESSION, Of, fields_of
from ...schemas.wire.addressing import meant_for
from ..enrichment import Enricher
from ..state.duplicates import EventIds
from ..state.keys import salted
from ..state.slices import Kind, State
from . import runs
from .counting import Changes, split
from .exposed import tally
from .inbox import Inbox
from .measuring import countable, measure, without_duplicates_and_bots
from .run_state import RunState
from .sign_ins import join_visits
from .summaries import ChangedRuns
from .violations import Violations
from .visitors import count_visitors, sightings

_COUNTED = (
    *("event_id", "event_type", "user_id", "anonymous_id", "timestamp", "source", "version", "site", "origin"),
    *("revenue", "currency", "properties"),
)
COLUMNS = fields_of(*_COUNTED, IS_BOT, *(row.value for row in DIMENSIONS.values()))
NO_EVENTS = pl.DataFrame(
    schema=dict.fromkeys(COLUMNS, pl.String) | dict.fromkeys(("timestamp", "revenue", "partition", "offset"), pl.Int64)
)


def count_batch(
    events: pl.DataFrame,
    changes: Changes,
    state: State,
    inbox: Inbox,
    epoch: int,
    tallies: list[pl.DataFrame] | None = None,
    violations: Violations | None = None,
) -> pl.DataFrame:
    """This also applies the inbox, even with `NO_EVENTS`. A `tally` of what it counts is added to `tallies`."""
    events = countable(meant_for("metrics", events), changes, epoch)
    is_new = EventIds(state, events).are_new()
    if violations:
        violations.count(events.filter(is_new), changes)
    events = without_duplicates_and_bots(events, is_new, changes)
    measured = measure(events, changes, inbox)
    changes.add_events(measured)
    if tallies is not None and len(events):
        tallies.append(tally(events, measured))
    count_visitors(inbox.exchange("visitors", sightings(events, measured, inbox)), state, changes)
    _count_sessions(events, measured, state, inbox, changes)
    return changes.frame()


def _count_sessions(events: pl.DataFrame, measured: pl.DataFrame, state: State, inbox: Inbox, changes: Changes) -> None:
    definition, gap = changes.definition, changes.definition.session_gap // MILLISECOND
    partitions, times = measured["partition"].to_numpy(), measured["time"].to_numpy()
    parts = measured.select("site", "events", "page_views", "interactions", *split("revenue"))
    points = {column.name: column.to_numpy() for column in parts}
    points |= {"key": salted(measured["user"].to_numpy(), partitions), "start": times, "end": times}
    points["entry_at"] = np.where(points["page_views"], times, runs.NO_ENTRY)
    points["exit_at"] = np.where(points["page_views"], times, runs.NO_EXIT)
    points["sign_in_rank"] = np.where(measured["is_signed_in"].to_numpy(), runs.sign_in_rank(times), 0)

    known = {row.value: measured[row.name] for row in definition.counted("event")}

    def describe(of: Of, rows: np.ndarray) -> runs.Columns:
        """This runs only for the few events that become a run's start, entry or exit."""
        enricher = Enricher(events, definition, rows)
        return {
            row.name: changes.codes_of(known[row.value][rows])
            if row.value in known
            else changes.codes(enricher, row.value)
            for row in definition.counted(of)
        }

    dtype = runs.run_type([row.name for row in definition.counted(*OF_SESSION)])
    stored = RunState(state, Kind("sessions", dtype, runs.latest), gap)
    old = stored.find(partitions, points["key"], times)
    merged = runs.merge(old, points, gap, describe, events["anonymous_id"], state.dictionary)
    changes.replace_sessions([old], [merged.runs])
    changed = ChangedRuns(old, merged, events, measured)
    join_visits(inbox.exchange("runs", changed.to_send(inbox, state.dictionary)), changed.at_home(), stored, changes)
    stored.store(merged.runs, merged.of_event, partitions, times)
