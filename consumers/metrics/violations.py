"""Checking a batch against the tracking plan, into counters."""

from collections import Counter
from typing import TYPE_CHECKING

import polars as pl

from ...producers.violations import ViolationMetric, as_text
from ...schemas.plan.violations import Labels
from .counting import Changes

if TYPE_CHECKING:
    from ...schemas.plan.checking import Plan

VIOLATIONS = "plan_violations"
"""A dimension of the counters, whose values are `Label`s as JSON. It follows the plan, so `verify` leaves it out."""


class Violations:
    def __init__(self, plan: "Plan") -> None:
        self._plan, self._labels = plan, Labels(plan.types)
        self._metric, self._of_batch = ViolationMetric(plan.types, "counted"), Counter[str]()

    def begin(self) -> None:
        self._of_batch.clear()

    def count(self, events: pl.DataFrame, changes: Changes) -> None:
        rows, labels = list[int](), list[str]()
        known: dict[tuple[object, ...], set[str]] = {}
        found = self._plan.problems_of(events)
        senders = events.select("event_type", "source", "version")[list(found)].iter_rows()
        for (row, problems), (event_type, *release) in zip(found.items(), senders, strict=True):
            if (key := (event_type, problems, *release)) not in known:
                known[key] = {as_text(self._labels.of(event_type, problem, *release)) for problem in problems}
            rows += [row] * len(known[key])
            labels += known[key]
            self._of_batch[event_type] += 1
        if rows:
            counted = events.select(site="site_code", time="timestamp")[rows]
            changes.add_labelled(counted.with_columns(pl.Series(VIOLATIONS, labels)), VIOLATIONS)

    def expose(self) -> None:
        """Once the batch has committed."""
        for event_type, events in self._of_batch.items():
            self._metric.add(event_type, events)
