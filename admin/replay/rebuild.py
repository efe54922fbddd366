"""A replay fills a new generation while the old one is served, and then switches in one transaction.

The `options` of both functions are those of `Filler`.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.times import from_ms
from ...consumers.metrics.definition import Definition, Window
from ...consumers.runtime.positions import Move, OffsetRange, Position, check_topic, opening_move
from ...consumers.store import Store
from ...consumers.store.counter_piles import copy_counters
from ...consumers.store.generations import (
    Freeze,
    Generation,
    add_earlier_freezes,
    add_generation,
    drop_unused_generations,
    earlier_freezes,
    freeze_generation,
    read_generation,
)
from ...consumers.store.groups import lock_group, update_group
from ...consumers.store.offsets import add_gaps, make_moves, ranges_read, read_gaps, read_positions
from .history import History, check_reach, day_of, earliest_day
from .switch import Filler

log = logging.getLogger(__name__)


def replay(
    settings: Settings, stop: threading.Event, *, start: datetime | None = None, **options: Any
) -> dict[str, Any]:
    """Rebuild a group's numbers under these settings: all, or from the day of `start`, freezing the days before."""
    day = None if start is None else day_of(start, Definition.of(settings))
    with Store(settings) as store:
        filler = Filler(settings, store, stop, **options)
        roles = filler.roles()
        with store.snapshot() as connection:
            served = read_generation(connection, roles.generation)
            begun = read_generation(connection, roles.building) if roles.building else None
        begun_as = begun and (Definition.stored(begun).as_begun, begun.freeze and begun.freeze.before)
        if begun and not begun.is_copy_of(served) and begun_as == (filler.definition, day):
            log.info("Going on with the unfinished replay")
            generation = begun.id
        else:
            if day is not None:
                _check_window(Definition.stored(served).window, filler.definition.window)
            _check(History(settings), store, served, day, filler.skip_lost)
            if day is not None:
                filler.catch_up(day)
            generation = _begin(filler, served, day)
        filler.fill_and_switch(generation)
        return _summary(filler)


def revert(settings: Settings, stop: threading.Event, **options: Any) -> dict[str, Any]:
    """Drop an unfinished replay or, if there is none, bring the previous numbers up to date and serve them again."""
    with Store(settings) as store:
        filler = Filler(settings, store, stop, **options)
        roles = filler.roles()
        if roles.building:
            log.info("Dropping the unfinished replay")
            with store.transaction() as connection:
                update_group(connection, roles.name, building=None, held_until=0)
            drop_unused_generations(store, roles.name, stop)
        elif roles.previous:
            with store.snapshot() as connection:
                earlier, served = (read_positions(connection, number) for number in (roles.previous, roles.generation))
                generation = read_generation(connection, roles.generation)
            if not filler.skip_lost and not earlier:  # It never read anything, so it is filled like a new one.
                check_reach(settings, earliest_day(store, generation, History(settings)), None)
            if not filler.skip_lost and any(at.epoch < served.get(p, at).epoch for p, at in earlier.items()):
                raise ClickstreamError(
                    "The topic was made again since the last replay, so the earlier numbers cannot catch up.\n"
                    "To go back to them and lose what they had not read, add --skip-lost."
                )
            filler.fill_and_switch(roles.previous)
        else:
            raise ClickstreamError(f"{roles.name} has no earlier numbers to go back to.")
        return _summary(filler)


def _check_window(old: Window, new: Window) -> None:
    if not new.has_counters_of(old):
        raise ClickstreamError(
            f"The earlier days keep {old}, so {new} needs a replay without --from.\n"
            "To leave those days as they are, give the aggregate a new name."
        )


def _check(history: History, store: Store, served: Generation, day: int | None, skip_lost: bool) -> None:
    settings, topic = history.settings, history.topic
    with store.snapshot() as connection:
        positions = read_positions(connection, served.id)
    check_topic(positions.values(), topic, settings.topic.epoch)
    for partition, held in history.held.items():
        if position := positions.get(partition):
            reached = max(position, history.handovers.get(partition, position))
            opening_move(partition, reached, topic, history.epoch, held, skip_lost)
    for name in ("timezone", "currency") if day is not None else ():
        if (old := getattr(Definition.stored(served), name)) != getattr(settings, name):
            raise ClickstreamError(f"The earlier days are in {old}, so another {name} needs a replay without --from.")
    if not skip_lost:
        check_reach(settings, earliest_day(store, served, history), day)


def _begin(filler: Filler, served: Generation, day: int | None) -> int:
    settings, store, name, definition = filler.settings, filler.store, filler.name, filler.definition
    history = History(settings)
    starts = history.starts(None if day is None else day - definition.lead_in, filler.skip_lost)
    with store.transaction(long=True) as connection:
        if lock_group(connection, name).generation != served.id:
            raise ClickstreamError(f"Another replay of {name} has just ended. Run the command again.")
        if day is not None:  # The frozen days cannot get back the minutes that they have lost.
            kept_from = Definition.stored(read_generation(connection, served.id)).minutes_from
            definition = definition.model_copy(update={"minutes_from": min(day, kept_from)})
        generation = add_generation(connection, name, definition.model_dump_json())
        make_moves(connection, generation, [Move(p, None, at) for p, at in starts.items()])
        unread = _never_read(history, read_gaps(connection, served.id), read_positions(connection, served.id), starts)
        # The frozen days hold what was read of earlier epochs, so their ends are carried over.
        add_gaps(connection, generation, (span for span in unread if span.start < span.end or day is not None))
        if day is not None:
            copy_counters(connection, served.id, generation, before=day)
            is_outdated = Definition.stored(served).enrichment < definition.enrichment
            outdated_before = day if is_outdated else served.outdated_before and min(day, served.outdated_before)
            freeze_generation(connection, generation, Freeze(day, ranges_read(connection, served.id)), outdated_before)
            freezes = [*earlier_freezes(connection, served.id), read_generation(connection, served.id).freeze]
            add_earlier_freezes(connection, generation, [f._replace(before=min(f.before, day)) for f in freezes if f])
        update_group(connection, name, building=generation)
    drop_unused_generations(store, name, filler.stop)
    return generation


def _never_read(
    history: History, gaps: list[OffsetRange], served: Mapping[int, Position], starts: Mapping[int, Position]
) -> Iterator[OffsetRange]:
    """The records that the served numbers did not read, and that new ones from `starts` will not."""
    for partition, start in starts.items():
        unread = [gap for gap in gaps if gap.partition == partition]
        if at := served.get(partition):
            until = max(start, history.handovers.get(partition, start))
            if at.epoch < until.epoch:
                unread.append(OffsetRange(at.epoch, partition, at.offset, at.offset))
            if (first := at.offset if at.epoch == until.epoch else 0) < until.offset and at < until:
                unread.append(OffsetRange(until.epoch, partition, first, until.offset))
        for span in unread:
            if span.epoch < start.epoch:
                yield span
            elif span.epoch == start.epoch and span.start < start.offset:
                yield span._replace(end=min(span.end, start.offset))
            elif until := history.handovers.get(partition):
                clipped = span._replace(end=min(span.end, until.offset)) if span.epoch == until.epoch else span
                yield from (OffsetRange(*gap[:4]) for gap in history.lost([clipped]) if gap.epoch <= until.epoch)


def _summary(filler: Filler) -> dict[str, Any]:
    group = filler.roles()
    with filler.store.snapshot() as connection:
        served = read_generation(connection, group.generation)
    definition = Definition.stored(served)
    unshown = {"dimensions", "declared", "minutes_from", *(() if filler.aggregate else ["window"])}
    return {
        "group": group.name,
        "generation": served.id,
        "frozen_before": served.freeze and from_ms(served.freeze.before, definition.zone).isoformat(),
        "settings": definition.model_dump(mode="json", exclude_none=True, exclude=unshown),
    }
