"""The Live view's answers, from the store's counters."""

import threading
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from ...common.settings import Settings
from ...common.times import DAY, HOUR, MINUTE, Grain, bucket_end, bucket_start, from_ms, now_ms, parse_time
from ...consumers.metrics.definition import Definition
from ...consumers.store import Store
from ...consumers.store.generations import current_generation
from ...producers.collector.refusals import recent_refusals
from ...schemas.values import label
from ..live.counters import Reader
from ..live.stats import aggregate_names, stats
from ..live.violations import violations
from ..ranges import Range
from .arguments import arguments_for, choice, parsed
from .periods import Period, dense, period

Report = dict[str, Any]


class _Counted(NamedTuple):
    generation: int
    definition: Definition
    first_days: dict[str, int]
    aggregates: list[str]

    def first_day(self, site: str | None) -> int | None:
        return self.first_days.get(label(site)) if site else min(self.first_days.values(), default=None)

    def period(self, query: QueryParams, now: int) -> Period:
        return period(query, self.definition.zone, now, self.first_day(query.get("site")))


class Live:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._opening = settings, threading.Lock()
        self._opened: Store | None = None

    def sites(self, _query: QueryParams) -> Report:
        counted = self._counted()
        return {
            "sites": sorted(counted.first_days),
            "aggregates": sorted(counted.aggregates),
            "timezone": counted.definition.timezone,
            "currency": counted.definition.currency,
        }

    def overview(self, query: QueryParams) -> Report:
        counted, now, site = self._counted(), now_ms(), query.get("site") or None
        span = counted.period(query, now)
        every: Grain = choice(query, "every", span.grains(), span.usual_grain())
        report, before, first = self._stats(site, span, every=every), span.before(now), counted.first_day(site)
        # Against a period in which counting had not begun, any number would be growth.
        is_comparable = first is not None and first <= before.start < before.end
        minute = now - now % MINUTE
        recent = Period(minute - 4 * MINUTE, minute + MINUTE, span.zone)
        with self._store().snapshot() as connection:
            reader = Reader(connection, counted.generation, site)
            events = reader.totals(Range(*recent), ["events"])["events"]
            people = reader.people_since(Range(*recent), counted.definition)
        return report | {
            **dense(report, span, every, now),
            "grains": span.grains(),
            "whole_days": span.is_whole_days,
            "previous": self._previous(site, before, every, span.is_whole_days) if is_comparable else None,
            "recent_events": events,
            "here_now": people,
            "recent": {"from": recent.times["start"].isoformat(), "to": recent.times["end"].isoformat()},
            "empty": not counted.first_days,
        }

    def breakdown(self, query: QueryParams) -> Report:
        span = self._counted().period(query, now_ms())
        every = choice(query, "every", span.grains(), "day") if query.get("every") else None
        asked = arguments_for(stats, query, every=every, **span.times)
        return self._stats(span=span, **asked) | {"by": asked["by"], "sort": asked["sort"]}

    def refusals(self, _query: QueryParams) -> Report:
        with self._store().snapshot() as connection:
            return {"refusals": recent_refusals(self._settings, connection)}

    def violations(self, query: QueryParams) -> Report:
        """Of this hour and the 23 before it, unless the query has a range."""
        start = parsed(query, "from", parse_time) or from_ms(now_ms() - DAY + HOUR)
        asked = arguments_for(violations, query, start=start, end=parsed(query, "to", parse_time))
        return violations(self._settings, store=self._store(), **asked)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _previous(self, site: str | None, span: Period, every: Grain, whole_days: bool) -> Report:
        midnight = bucket_start(span.end, "day", span.zone) if whole_days else span.start
        # Apart, as days are read from the counters of days, and only the rest from those of minutes.
        parts = [span._replace(end=midnight), span._replace(start=midnight)]
        days, rest = (self._stats(site, part)["totals"] if part.start < part.end else {} for part in parts)
        if whole_days and rest:
            rest["visitors"] = self._visitors_so_far(site, parts[1], rest["sessions"])
        totals = {name: days.get(name, 0) + rest.get(name, 0) for name in days | rest}
        return {
            "from": span.times["start"].isoformat(),
            "to": span.times["end"].isoformat(),
            "totals": totals if whole_days else totals | {"visitors": None},
            "visitors_estimated": bool(whole_days and rest),
            "series": dense(self._stats(site, span, every=every), span, every, span.end)["series"],
        }

    def _visitors_so_far(self, site: str | None, morning: Period, sessions: int) -> int:
        """A day's distinct visitors are kept only for all of it. Its sessions tell how many had come by a time."""
        day = self._stats(site, morning._replace(end=bucket_end(morning.start, "day", morning.zone)))["totals"]
        return round(day["visitors"] * sessions / day["sessions"]) if day["sessions"] else day["visitors"]

    def _stats(self, site: str | None, span: Period, **options: Any) -> Report:
        options |= span.times
        report = stats(self._settings, site=site, check_lag=False, store=self._store(), **options)
        del report["lag"]
        return report

    def _counted(self) -> _Counted:
        with self._store().snapshot() as connection:
            found = current_generation(connection, self._settings.group("metrics"))
            generation = found.id if found else 0
            return _Counted(
                generation,
                Definition.stored(found) if found else Definition.of(self._settings),
                Reader(connection, generation, None).sites(),
                aggregate_names(connection, self._settings),
            )

    def _store(self) -> Store:
        """Opened at the first question, so that the dashboard starts while the store is down."""
        with self._opening:
            self._opened = self._opened or Store(self._settings)
            return self._opened
