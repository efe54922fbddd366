"""Carrying out a plan."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl
import sqlalchemy as sa

from ...common.errors import ClickstreamError
from ...common.kafka.groups import members_of, set_offsets
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...consumers.archive.projection import archive_projection
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.members import end_offsets
from ...consumers.runtime.positions import Conflict, Move, Position, unreached
from ...consumers.store import Store
from ...consumers.store import pending_work as work
from ...consumers.store.groups import COUNTING, lock_group
from ...consumers.store.offsets import make_moves, read_positions
from ..groups import mirror_offsets
from ..replay import replay
from .plan import Plan, Step

log = logging.getLogger(__name__)


def execute_reset(
    settings: Settings,
    plan: Plan,
    stop: threading.Event,
    progress: Progress = no_progress,
    *,
    app: str | None = None,
    clear_state: bool = False,
) -> None:
    """Rewinding an aggregate needs its `app`. `clear_state` empties a handler's state and timers."""
    groups = Groups(settings)
    if clear_state and not (plan.stored and plan.stored.kind == "handler"):
        raise ClickstreamError(f"--clear-state is for a handler, and {plan.group} is none.")
    if plan.replay:
        replay(settings, stop, group=plan.group, app=app, start=plan.replay_from, progress=progress)
    elif plan.stored:
        moved = plan.first_step or plan.group
        targets = _positions(groups, moved, {step.partition: step.new for step in plan.steps})
        if plan.stored.kind == "archive":
            _move_in_archive(settings, targets)
        else:
            ends = _ends_of_own_topic(groups, plan) if plan.first_step else None
            with Store(settings) as store, store.transaction(long=True) as connection:
                dropped = _move_in_store(connection, moved, plan.steps, targets)
                if ends:
                    dropped += _pass_over(connection, plan, ends)
                if clear_state:
                    work.clear_state(connection, lock_group(connection, plan.group).generation, ends or targets)
            if dropped:
                log.warning("%d event(s) that the handler had read, but not yet handled, are skipped too.", dropped)
        for name in {moved, plan.group}:
            mirror_offsets(settings, name)
    elif members := members_of(groups.cluster, plan.group)[1]:
        raise ClickstreamError(
            f"{plan.group} has {len(members)} running consumer(s), so nothing was changed. Stop them first."
        )
    else:
        set_offsets(groups.cluster, plan.group, plan.offsets)


def _positions(groups: Groups, name: str, offsets: Mapping[int, int]) -> dict[int, Position]:
    cluster, stored = groups.cluster_of(name), groups.standing(name).stored
    topic = cluster.topic(cluster.settings.topic.name)
    epoch = groups.epoch(topic, stored.positions.values() if stored else (), groups.source_of(name))
    return {partition: Position(epoch, topic.id, offset) for partition, offset in offsets.items()}


def _ends_of_own_topic(groups: Groups, plan: Plan) -> dict[int, Position]:
    """A batch that is on its way there would be handled ahead of the older events that are read again."""
    is_paused = plan.stored and plan.stored.paused
    if any(step.reread for step in plan.steps) and not is_paused and members_of(groups.cluster, plan.group)[1]:
        raise ClickstreamError(
            f"{plan.group} has a key, and cannot go back while it runs, so nothing was changed.\n"
            f"Run `clickstream groups pause {plan.group}` first, and `groups resume` afterwards."
        )
    return _positions(groups, plan.group, end_offsets(groups.settings, groups.source_of(plan.group)))


def _pass_over(connection: sa.Connection, plan: Plan, ends: Mapping[int, Position]) -> int:
    """Take a handler to the end of its own topic, where its first step will now send what is to be handled."""
    generation = lock_group(connection, plan.group).generation
    positions = read_positions(connection, generation)
    make_moves(
        connection, generation, [Move(p, positions.get(p), end) for p, end in unreached(positions, ends).items()]
    )
    dropped = sum(work.skip_waiting(connection, generation, partition) for partition in ends)
    work.end_leases(connection, plan.group)
    if not any(step.reread for step in plan.steps):
        return dropped
    for partition, end in ends.items():
        work.rewind(connection, generation, partition, end.epoch, end.offset)
    return 0


def _move_in_archive(settings: Settings, targets: Mapping[int, Position]) -> None:
    projection = archive_projection(settings)
    while True:
        stored = projection.positions()
        moves = [Move(p, stored.get(p), end, end.offset > 0) for p, end in unreached(stored, targets).items()]
        with suppress(Conflict):  # A worker has committed meanwhile.
            return projection.apply(pl.DataFrame(), moves) if moves else None


def _move_in_store(connection: sa.Connection, name: str, steps: Sequence[Step], targets: Mapping[int, Position]) -> int:
    """Running workers find their offsets moved, and go on from there. One that has passed a target ahead stays.

    Returns how many waiting events were dropped.
    """
    group = lock_group(connection, name)
    positions, moves, dropped = read_positions(connection, group.generation), [], 0
    for step in steps:
        start, end = positions.get(step.partition), targets[step.partition]
        if start is None:
            start = end._replace(offset=step.new - step.skipped)
            make_moves(connection, group.generation, [Move(step.partition, None, start)])
        if not step.reread and start <= end:
            dropped += work.skip_waiting(connection, group.generation, step.partition)
        if start < end:
            moves.append(Move(step.partition, start, end, skipped=end.offset > 0))
        elif group.kind not in COUNTING and start > end and not step.skipped:
            moves.append(Move(step.partition, start, end))
            work.rewind(connection, group.generation, step.partition, end.epoch, end.offset)
    make_moves(connection, group.generation, moves)
    work.end_leases(connection, name)
    return dropped
