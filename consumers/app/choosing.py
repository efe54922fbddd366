"""Which of a batch's events a handler is given, and an account of the others."""

import logging
import time
from collections import Counter
from collections.abc import Callable

import polars as pl

from ...common.settings import Settings
from ...schemas.wire.addressing import meant_for
from ..enrichment import are_bots
from ..runtime import instruments
from ..state.duplicates import EventIds
from ..state.slices import State
from ..store import Store
from .declarations import Handler
from .events import matching

log = logging.getLogger(__name__)

_LOG_SECONDS = 60


class Chooser:
    """Its `ids` commit with the offsets of the generation."""

    def __init__(
        self, settings: Settings, store: Store, generation: int, handler: Handler, clock: Callable[[], int]
    ) -> None:
        self._group, self._handler, self._clock = settings.group(handler.name), handler, clock
        self._no_ids = lambda: State(store.snapshot, generation, settings.worker.cache_size)
        self.ids = self._no_ids()
        self._left_out: Counter[str] = Counter()
        self._logged_at = float("-inf")

    def matching(self, events: pl.DataFrame) -> pl.DataFrame:
        assert self._handler.patterns, "a cron job reads no events"
        return matching(meant_for(self._handler.name, events), self._handler.patterns).rechunk()

    def new(self, events: pl.DataFrame) -> pl.DataFrame:
        return self.keep(events, pl.Series(EventIds(self.ids, events).are_new()), "duplicate")

    def wanted(self, events: pl.DataFrame) -> pl.DataFrame:
        handler = self._handler
        events = self.keep(events, events["origin"].is_in(handler.origins), "origin")
        if not handler.bots:
            events = self.keep(events, pl.Series(~are_bots(events)), "bot")
        if handler.max_age:
            events = self.keep(events, events["timestamp"] >= self._clock() - handler.max_age, "max_age")
        return events

    def keep(self, events: pl.DataFrame, is_kept: pl.Series, reason: str) -> pl.DataFrame:
        if count := len(events) - int(is_kept.sum()):
            self._left_out[reason] += count
            instruments.LEFT_OUT.labels(self._group, reason).inc(count)
        return events.filter(is_kept) if count else events

    def drop_ids(self) -> None:
        """After a failed commit, they hold a batch that the store may not."""
        self.ids = self._no_ids()

    def report(self, *, at_once: bool = False) -> None:
        if not self._left_out or not (at_once or time.monotonic() - self._logged_at > _LOG_SECONDS):
            return
        why = {
            "duplicate": "as duplicates",
            "origin": f"whose origin is not {' or '.join(self._handler.origins)} (see origins=)",
            "bot": "from bots (see bots=)",
            "max_age": "older than max_age",
            "no_key": "whose key is None or empty",
        }
        log.info("%s left out %s.", self._group, ", ".join(f"{n:,} {why[r]}" for r, n in self._left_out.items()))
        self._left_out, self._logged_at = Counter(), time.monotonic()
