"""What a reset would do. Nothing here changes anything."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...common.errors import ClickstreamError, WrongChoice
from ...common.kafka.cluster import Cluster
from ...common.kafka.groups import Place
from ...common.kafka.reading import first_records
from ...common.settings import Settings
from ...common.times import MILLISECOND, bucket_start, from_ms, now_ms, to_ms
from ...consumers.metrics.definition import Definition, replay_command
from ...consumers.runtime.groups import Groups, OurGroup
from ...consumers.runtime.positions import check_topic
from ...consumers.store import Store
from ...consumers.store.generations import read_generation
from ...consumers.store.groups import COUNTING, read_groups
from ...consumers.store.offsets import ranges_read
from ...schemas import UnreadableRecord
from ...schemas.registry.client import open_registry
from ...schemas.wire.records import decode_message
from ..replay.history import History, check_reach, earliest_day
from .plan_file import read_plan

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Target:
    """Exactly one is given. Times are those of sending."""

    to_earliest: bool | None = None
    to_latest: bool | None = None
    to_offset: int | None = None
    shift_by: int | None = None
    to_datetime: datetime | None = None
    by_duration: timedelta | None = None
    to_group: str | None = None
    from_file: Path | None = None

    def __post_init__(self) -> None:
        if sum(value is not None and value is not False for value in vars(self).values()) != 1:
            raise WrongChoice(f"give exactly one of {', '.join('--' + name.replace('_', '-') for name in vars(self))}")

    def offsets(
        self, cluster: Cluster, topic: str, held: Mapping[int, range], current: Mapping[Place, int]
    ) -> dict[int, int]:
        """For the targets that name no offsets of their own, and before clamping."""
        if self.to_offset is not None:
            return dict.fromkeys(held, self.to_offset)
        if self.shift_by is not None:
            if missing := [partition for partition in held if (topic, partition) not in current]:
                raise ClickstreamError(
                    f"The group has no offset to shift in partition {missing[0]} of {topic}.\n"
                    "Choose others with --partitions."
                )
            return {partition: current[topic, partition] + self.shift_by for partition in held}
        if self.to_datetime is not None:
            return cluster.offsets_at(topic, held, to_ms(self.to_datetime, cluster.settings.zone))
        if self.by_duration is not None:
            return cluster.offsets_at(topic, held, now_ms() - self.by_duration // MILLISECOND)
        return {partition: span.start if self.to_earliest else span.stop for partition, span in held.items()}


class Step(NamedTuple):
    topic: str
    partition: int
    current: int | None
    new: int
    reread: int
    skipped: int


class Plan(NamedTuple):
    group: str
    steps: list[Step]
    stored: OurGroup | None
    """For one of our groups, where the store had it."""
    replay: bool = False
    """Going back would count events twice, so the numbers are rebuilt instead."""
    replay_from: datetime | None = None
    first_step: str | None = None
    """For a handler with a key, the group that the steps move. The handler itself passes over what its topic holds."""

    @property
    def offsets(self) -> dict[Place, int]:
        return {(step.topic, step.partition): step.new for step in self.steps}


def plan_reset(
    settings: Settings, group: str, target: Target, topic: str | None = None, partitions: Collection[int] | None = None
) -> Plan:
    """By default, for all partitions of the topics that the group reads."""
    groups = Groups(settings)
    group = groups.find(group)
    groups.require_store(group)
    if (first := groups.steps_of(group)[0]) != group and topic != groups.source_of(group).topic:
        return _through_first_step(groups, group, plan_reset(settings, first, target, topic), partitions)
    current, stored, _ = groups.standing(group)
    cluster = groups.cluster_of(group)
    find_topic, its_topic = cache(cluster.topic), cluster.settings.topic.name
    if stored or group == settings.group("metrics"):
        _check_ours(groups, group, stored)

    def check(name: str, partition: int) -> None:
        last = find_topic(name).partitions[-1]
        if stored and name != its_topic:
            raise ClickstreamError(f"{group} does not read {name}. Did you mean {its_topic!r}?")
        if not 0 <= partition <= last:
            raise ClickstreamError(f"{name} has no partition {partition}. Its partitions are 0 to {last}.")

    given = None
    if target.from_file:
        given = read_plan(target.from_file, check)
    elif target.to_group is not None:
        given = groups.standing(groups.steps_of(groups.find(target.to_group))[0]).offsets
    read = {name for name, _ in (given if target.from_file else current) or ()} or {its_topic}
    steps = []
    for name in [topic] if topic else sorted(read):
        chosen = sorted(set(find_topic(name).partitions if partitions is None else partitions))
        for partition in chosen:
            check(name, partition)
        held = cluster.held(name, [p for p in chosen if given is None or (name, p) in given])
        wanted = target.offsets(cluster, name, held, current) if given is None else {p: given[name, p] for p in held}
        steps += _steps(name, held, wanted, current, starts_at_first=bool(stored))
    if not steps:
        raise ClickstreamError(f"{target.from_file or target.to_group} has no offset for these partitions.")
    plan = Plan(group, steps, stored)
    if stored and stored.kind in (*COUNTING, "archive") and any(step.reread for step in steps):
        if stored.generation is None:
            raise ClickstreamError(
                "The archive holds those records already, and its offsets only move forward.\n"
                "To archive Kafka's records afresh, give its workers a new archive.url."
            )
        return _as_replay(settings, plan, stored.generation)
    return plan


def _through_first_step(groups: Groups, handler: str, plan: Plan, partitions: Collection[int] | None) -> Plan:
    """So that a handler with a key is moved in the pipeline's topic, like any other."""
    stored, own = groups.standing(handler).stored, groups.source_of(handler).topic
    _check_ours(groups, handler, stored)
    if partitions is not None:
        raise ClickstreamError(
            f"Each partition of {handler} has events of all the pipeline's partitions, so it is moved as a whole.\n"
            f"Leave out --partitions, or move it in its own topic, with --topic {own}."
        )
    if waiting := sum(row["lag"] for row in groups.describe(handler)["partitions"] if row["topic"] == own):
        log.warning("Of the %d event(s) that wait in %s, those before the new offsets are skipped too.", waiting, own)
    return plan._replace(group=handler, stored=stored, first_step=plan.group)


def _check_ours(groups: Groups, group: str, stored: OurGroup | None) -> None:
    if stored is None:
        raise ClickstreamError(f"This store has no offsets of {group}. Set store.url as its workers have it.")
    if stored.kind == "cron":
        raise ClickstreamError(f"{group} is a cron job, which has no offsets.")
    if not groups.settings.owns(group):
        raise ClickstreamError(f"{group} is counted under other settings. Give those, with --config.")
    cluster = groups.cluster_of(group)
    check_topic(stored.positions.values(), cluster.topic(cluster.settings.topic.name), cluster.settings.topic.epoch)


def _steps(
    topic: str,
    held: Mapping[int, range],
    wanted: Mapping[int, int],
    current: Mapping[Place, int],
    starts_at_first: bool,
) -> list[Step]:
    steps, clamped = [], []
    for partition, span in held.items():
        new, offset = min(max(wanted[partition], span.start), span.stop), current.get((topic, partition))
        if new != wanted[partition]:
            clamped.append(f"{partition} ({wanted[partition]} to {new})")
        start = offset if offset is not None else span.start if starts_at_first else new
        steps.append(Step(topic, partition, offset, new, max(start - new, 0), max(new - start, 0)))
    if clamped:
        log.warning("Clamped to the offsets that %s holds, in partition %s.", topic, ", ".join(clamped))
    return steps


def _as_replay(settings: Settings, plan: Plan, generation: int) -> Plan:
    back = {step.partition: range(step.new, step.new + step.reread) for step in plan.steps if step.reread}
    if any(step.skipped for step in plan.steps):
        log.warning("A replay reads every partition to its end, so no record is skipped.")
    with Store(settings) as store:
        with store.snapshot() as connection:
            served, spans = read_generation(connection, generation), ranges_read(connection, generation)
            command = replay_command(read_groups(connection)[plan.group])
        earliest = earliest_day(store, served, history := History(settings))
    if mismatch := Definition.stored(served).mismatch(settings, command):
        log.warning("%s So does this reset.", mismatch)
    # Records that were skipped may be of any day.
    epoch = history.epoch
    undoes_skip = any(
        span.start > back[span.partition].start for span in spans if span.partition in back and span.epoch == epoch
    )
    day = _day_of(settings, back) if any(span.start for span in back.values()) and not undoes_skip else None
    if earliest is not None and (day is None or day < earliest):
        check_reach(settings, earliest, min(earliest, now_ms()))
        day = earliest
        log.warning("Kafka no longer holds all that the days before %s count.", from_ms(day, settings.zone).date())
    steps = [step._replace(skipped=0) for step in plan.steps]
    return plan._replace(replay=True, steps=steps, replay_from=None if day is None else from_ms(day, settings.zone))


def _day_of(settings: Settings, spans: Mapping[int, range]) -> int:
    times, registry = [now_ms()], open_registry(settings)
    for message in first_records(settings, settings.topic.name, spans).values():
        times.append(message.timestamp()[1])
        with suppress(UnreadableRecord):  # An imported event is older than its record.
            times.append(to_ms(decode_message(message, settings.topic.epoch, registry).timestamp))
    return bucket_start(min(times), "day", settings.zone)
