"""Numbers that lack records which only the archive has now, and groups that a new store knows nothing of."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial

import sqlalchemy as sa

from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster, UnknownTopic
from ...common.kafka.groups import committed_offsets, members_of, set_offsets
from ...common.settings.bridges import bridge_name
from ...common.times import from_ms, now_ms
from ...consumers.app.app import consumers_of
from ...consumers.app.declarations import Aggregate
from ...consumers.archive.contents import Contents, open_with_contents
from ...consumers.archive.table import Archive
from ...consumers.metrics.definition import Definition
from ...consumers.runtime.groups import Groups
from ...consumers.runtime.positions import Move, OffsetRange, Position
from ...consumers.runtime.sources import PIPELINE, Source, first_step_name, keyed_topic
from ...consumers.store import ID_PREFIX, Store
from ...consumers.store.generations import read_generation
from ...consumers.store.groups import COUNTING, Group, begin_group, lock_group, own_groups
from ...consumers.store.offsets import make_moves, read_gaps, read_positions, replace_gaps
from ..replay import replay
from ..replay.history import History, earliest_day
from .damage import Damage
from .job import Job

log = logging.getLogger(__name__)


def find(job: Job) -> Iterator[Damage]:
    settings = job.settings
    contents, readers = open_with_contents(Archive(settings))[1], {reader.name: reader for reader in job.readers()}
    with Store(settings, migrate=False) as store, store.snapshot() as connection:
        groups = own_groups(connection, settings) if store.id else {}
        left_at = {name: _left_at(connection, group.generation) for name, group in groups.items()}
        freezes = {name: read_generation(connection, group.generation).freeze for name, group in groups.items()}
    known = dict(_declared(job)) | {name: (group.kind, group.source) for name, group in groups.items()}
    # Another cluster may be down, and that must not keep the numbers from being mended.
    for name, (kind, source) in sorted(known.items(), key=lambda item: bool(item[1][1].cluster)):
        if name not in readers and not (source.topic and left_at.get(name)):
            yield from _unknown(job, name, kind, source, contents)
        elif kind in COUNTING:
            unread = _unread(contents, left_at[name], readers[name].epoch, from_the_first=kind == "metrics")
            if count := sum(
                span.end - span.start - sum(g.end - g.start for g in contents.lacking([span])) for span in unread
            ):
                found = f"The archive has {count:,} record(s) that {name} never read, and that Kafka has lost."
                since = f" from {from_ms(freeze.before, settings.zone):%Y-%m-%d}" if (freeze := freezes[name]) else ""
                plan = f"Replay {name}{since} under today's settings, unless that would lose other records."
                yield Damage("store", found, plan + _needs_app(job, kind), partial(_count, job, groups[name], unread))


def _declared(job: Job) -> Iterator[tuple[str, tuple[str, Source]]]:
    """The groups that the settings and the app have, each with its kind and its source."""
    settings = job.settings
    yield settings.group("metrics"), ("metrics", PIPELINE)
    for each in consumers_of(job.app) if job.app else ():
        name = settings.group(each.name)
        if isinstance(each, Aggregate):
            yield name, ("aggregate", PIPELINE)
        elif each.key:
            yield first_step_name(name), ("repartition", PIPELINE)
            yield name, (each.kind, Source(keyed_topic(name)))
        else:
            yield name, (each.kind, PIPELINE)
    for bridge in settings.bridges:
        yield settings.group(bridge_name(bridge.topic)), ("bridge", Source.named(settings, bridge.topic))


def _left_at(connection: sa.Connection, generation: int) -> dict[tuple[int, int], int]:
    """By epoch and partition. One that the new topic lacks still has its position, and no gap."""
    ends = [(gap[:2], gap.end) for gap in read_gaps(connection, generation)]
    ends += [((at.epoch, p), at.offset) for p, at in read_positions(connection, generation).items()]
    return dict(sorted(ends))


def _unread(
    contents: Contents, left_at: Mapping[tuple[int, int], int], epoch: int, from_the_first: bool
) -> list[OffsetRange]:
    """What follows the place where the group left each earlier epoch. An aggregate may be newer than an epoch."""
    return [
        OffsetRange(earlier, p, left_at.get((earlier, p), 0), at.offset)
        for earlier, ends in contents.ends.items()
        for p, at in ends.items()
        if earlier < epoch and (from_the_first or (earlier, p) in left_at) and left_at.get((earlier, p), 0) < at.offset
    ]


def _unknown(job: Job, name: str, kind: str, source: Source, contents: Contents) -> Iterator[Damage]:
    """For a group that has no position in this store."""
    if kind == "cron":
        return
    cluster = Cluster(source.settings(job.settings))
    topic = cluster.settings.topic.name
    ours = (at for at in committed_offsets(cluster, name) if (at.metadata or "").startswith(ID_PREFIX))
    mirrored = {at.partition: at.offset for at in ours if at.topic == topic}
    if kind not in COUNTING:
        if mirrored:
            found = f"The store has no offsets of {name}, though it has run before."
            plan = "Have it go on from the offsets that it last told Kafka."
            lost = "Whatever the store lacks of its users' state, its timers and its waiting events."
            mend = partial(_go_on, job, name, kind, source, mirrored)
            yield Damage("store", found, plan, mend, lost) if kind == "handler" else Damage("store", found, plan, mend)
    elif mirrored or _has_more_than_kafka(cluster, contents):
        found = f"The store has no numbers of {name}, though the pipeline has run before."
        plan = "If store.url is right, count them again from the archive and Kafka."
        yield Damage("store", found, plan + _needs_app(job, kind), partial(_count_all, job, name, kind, mirrored))


def _has_more_than_kafka(cluster: Cluster, contents: Contents) -> bool:
    archived = [(p, at) for ends in contents.ends.values() for p, at in ends.items() if at.offset]
    try:
        topic = cluster.topic(cluster.settings.topic.name)
    except UnknownTopic:
        return bool(archived)
    firsts = cluster.first_offsets(topic.name, topic.partitions)
    return any(at.topic_id != topic.id or firsts[p] for p, at in archived)


def _needs_app(job: Job, kind: str) -> str:
    return " That needs --app MODULE:APP." if kind == "aggregate" and not job.app else ""


def _count(job: Job, group: Group, unread: list[OffsetRange]) -> None:
    settings = job.settings
    with Store(settings) as store:
        with store.snapshot() as connection:
            served = read_generation(connection, group.generation)
        days = [earliest_day(store, served, History(settings)), served.freeze and served.freeze.before]
        if (day := max(filter(None, days), default=None)) is None or day <= now_ms():
            start = None if day is None else from_ms(day, settings.zone)
            replay(settings, job.stop, start=start, group=group.name, app=job.app, progress=job.progress)
        with store.transaction() as connection:
            generation = lock_group(connection, group.name).generation
            left_at = _left_at(connection, generation)
            skipped = [span for span in unread if left_at.get(span[:2], 0) < span.end]
            # The empty gap where an epoch was left has the same key, and gives way.
            replace_gaps(connection, generation, skipped + read_gaps(connection, generation))
    if skipped:
        count = sum(span.end - span.start for span in skipped)
        log.warning("%s cannot count %d record(s) without losing others, so they stay skipped.", group.name, count)


def _count_all(job: Job, name: str, kind: str, mirrored: Mapping[int, int]) -> None:
    if _needs_app(job, kind):
        raise ClickstreamError(f"To count {name} again, add --app MODULE:APP.")
    with Store(job.settings) as store:
        _take_over(Cluster(job.settings), name, store, mirrored)
        with store.transaction() as connection:
            begin_group(connection, name, kind, Definition.of(job.settings).model_dump_json())
    replay(job.settings, job.stop, group=name, app=job.app, progress=job.progress, skip_lost=True)


def _go_on(job: Job, name: str, kind: str, source: Source, mirrored: Mapping[int, int]) -> None:
    cluster = Cluster(source.settings(job.settings))
    topic = cluster.topic(cluster.settings.topic.name)
    start = Position(Groups(job.settings).epoch(topic, (), source), topic.id, 0)
    with Store(job.settings) as store:
        _take_over(cluster, name, store, mirrored)
        with store.transaction() as connection:
            generation = begin_group(connection, name, kind, "{}", source).generation
            make_moves(connection, generation, [Move(p, None, start._replace(offset=at)) for p, at in mirrored.items()])


def _take_over(cluster: Cluster, name: str, store: Store, mirrored: Mapping[int, int]) -> None:
    """Tell Kafka that the group's offsets are in this store now."""
    topic = cluster.settings.topic.name
    if members_of(cluster, name)[1]:
        raise ClickstreamError(f"{name} has running workers. Stop them, or set store.url as they have it.")
    if mirrored:
        set_offsets(cluster, name, {(topic, p): offset for p, offset in mirrored.items()}, store.id)
