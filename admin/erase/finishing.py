"""Making all that is stored follow the list. It needs no ids, and each step can be taken again."""

import logging
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ...analytics.personal.holdings import other_outboxes
from ...analytics.personal.search import read_events
from ...common import leases
from ...common.errors import ClickstreamError
from ...common.kafka.cluster import Cluster
from ...common.process import Progress, no_progress
from ...common.settings import Settings
from ...common.times import HOUR, SECOND, now_ms
from ...consumers.app.app import App
from ...consumers.archive.purging import purge
from ...consumers.archive.rewriting import Selection, Touched, rewrite
from ...consumers.archive.table import Archive
from ...consumers.erasure import archive as in_archive
from ...consumers.erasure import store as in_store
from ...consumers.erasure.entries import Erasure
from ...consumers.erasure.filter import COLUMNS, Erased
from ...consumers.erasure.store import FILES
from ...consumers.erasure.topic import make_list_topic, publish, read_erasures, read_list
from ...consumers.store import Store
from ...consumers.store.scrub import scrub
from ...consumers.tables.building import purge_tables
from ..replay import not_recountable, recount

log = logging.getLogger(__name__)

INTERRUPTED = "Interrupted. `clickstream erase --execute` goes on from here, and needs no ids."


class Outcome(NamedTuple):
    erasures: int
    """How many had something left to do."""
    recounted: dict[str, Any]
    other_files: list[str]
    """Under the archive, and not written by it."""


def finish(
    settings: Settings,
    cluster: Cluster,
    store: Store,
    stop: threading.Event,
    app: App | str | None = None,
    progress: Progress = no_progress,
) -> Outcome:
    """To be called `alone`."""
    archive, erased = Archive(settings), read_list(cluster)
    in_store.take_in(settings, store, erased)
    in_archive.take_in(archive, erased)
    erasures = {each.at: each for each in erased.erasures}

    def save(at: int, **changes: Any) -> None:
        erasures[at] = erasure = erasures[at].model_copy(update=changes)
        in_store.write_copy(settings, store, erasure)
        if archive.open():
            in_archive.write_copy(archive, erasure)
        publish(settings, erasure)

    for each in erased.erasures:
        if each.surveyed:
            since = _hours_since(settings, cluster, erased.only([each.at]), *each.surveyed)
            save(each.at, hours=sorted({*each.hours, *since}), surveyed=None)
    with store.snapshot() as connection:
        left = set(map(settings.group, not_recountable(settings, app)))
        undone = in_store.read_pending(settings, connection)
    pending = {at: parts - left for at, parts in undone.items() if parts - left}
    due = sorted({*pending, *(each.at for each in erased.erasures if not each.finished_at)} & erasures.keys())

    def note_hours(touched: Touched) -> None:
        if due and not (hours := {time // HOUR for time in touched.times}) <= _hours(erasures, due):
            save(due[-1], hours=sorted({*erasures[due[-1]].hours, *hours}))

    is_behind = _drop_rows(settings, erased, stop, progress, note_hours)
    recounted = {}
    if due:
        with other_outboxes(settings) as databases:
            for kind, database in databases.items():
                in_store.clear_outbox(database, erased.only(due))
                if kind == "spool":
                    scrub(database, stop)
        if pending:
            hours = _hours(erasures, [at for at in due if pending.get(at, set()) - {FILES}])
            only = {name for at in pending for name in undone[at]}
            recounted = recount(settings, hours, stop, app=app, only=only, progress=progress)["groups"]
        progress("Writing the store afresh", 0, None)
        scrub(store, stop)
    others = _drop_files(settings, erased, stop, progress) if is_behind or due else []
    in_store.note_done(settings, store, due, [FILES, *map(settings.group, recounted)])
    for at in (at for at in due if not erasures[at].finished_at):
        save(at, finished_at=now_ms())
    return Outcome(len(due) or int(is_behind), recounted, others)


def finish_archive(settings: Settings, erased: Erased, stop: threading.Event) -> None:
    """For one that was restored after these erasures had finished. It needs no store."""
    if _drop_rows(settings, erased, stop, no_progress, lambda touched: None):
        _drop_files(settings, erased, stop, no_progress)


@contextmanager
def alone(settings: Settings, store: Store, stop: threading.Event) -> Iterator[None]:
    """One process at a time erases or redacts. The lease of one that dies lapses."""
    name, owner, ended = settings.group("(erasing)"), str(uuid.uuid4()), threading.Event()

    def claim() -> bool:
        with store.transaction() as connection:
            return leases.claim(connection, name, owner)

    def keep() -> None:
        while not ended.wait(leases.TERM / SECOND / 5):
            with suppress(ClickstreamError):
                claim()

    if not claim():
        log.info("Waiting for another erase or redact to end")
        while not claim():
            if stop.wait(0.5):
                raise ClickstreamError("Interrupted, while another erase or redact was under way.")
    (keeper := threading.Thread(target=keep, name="erasing", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
        with suppress(ClickstreamError), store.transaction() as connection:
            leases.release(connection, [name], owner)


def lost_erasures(settings: Settings, cluster: Cluster, store: Store) -> list[Erasure]:
    """Those that the store or the archive has a copy of and Kafka lacks, with their keys where any copy has them."""
    with store.snapshot() as connection:
        copies = [*in_archive.read_copies(Archive(settings)), *in_store.read_copies(settings, connection)]
    listed = read_erasures(cluster)
    keys = {each.key_id: each.key for each in (*copies, *listed) if each.key}
    latest = {each.at: each for each in sorted(copies, key=lambda each: (not each.surveyed, bool(each.finished_at)))}
    lost = sorted(latest.keys() - {each.at for each in listed})
    return [latest[at].model_copy(update={"key": keys.get(latest[at].key_id)}) for at in lost]


def restore_list(settings: Settings, cluster: Cluster, lost: Sequence[Erasure], *, without_keys: bool = False) -> None:
    """Where a key is lost, `without_keys` keeps the erasure's record and hours, and gives up its hashes."""
    if not without_keys and not all(each.key_in(settings) for each in lost if each.hashes):
        raise ClickstreamError(
            "Kafka has lost the list of erasures, and its key is not at hand.\n"
            "Set erasure_key if it had one. Otherwise run `clickstream recover`."
        )
    count = len(read_erasures(cluster)) + len(lost)
    make_list_topic(cluster)
    for each in lost:
        publish(settings, each if each.key_in(settings) else each.model_copy(update={"hashes": {}}), with_hashes=True)
    read_list(cluster, count)


def _hours(erasures: dict[int, Erasure], times: Collection[int]) -> set[int]:
    return {hour for at in times for hour in erasures[at].hours}


def _hours_since(
    settings: Settings, cluster: Cluster, erased: Erased, topic_id: str, starts: dict[int, int]
) -> Iterator[int]:
    """Between the search and the list's taking effect, workers may have counted more, which the archive never gets."""
    topic = cluster.topic(settings.topic.name)
    held, starts = cluster.held(topic.name, topic.partitions), starts if topic.id == topic_id else {}
    for events in read_events(settings, {p: range(starts.get(p, 0), span.stop) for p, span in held.items()}, 0):
        yield from (events["timestamp"].filter(erased.covers(events)) // HOUR).unique()


def _drop_rows(
    settings: Settings, erased: Erased, stop: threading.Event, progress: Progress, before: Callable[[Touched], None]
) -> bool:
    """Returns whether the archive was behind the list."""
    if not (table := Archive(settings).open()) or in_archive.followed_by(table).done >= len(erased):
        return False

    def proceed(done: int, total: int) -> None:
        progress("Rewriting the archive", done, total)
        if stop.is_set():
            raise ClickstreamError(INTERRUPTED)

    rewrite(settings, Selection(COLUMNS, erased.covers), before=before, progress=proceed)
    return True


def _drop_files(settings: Settings, erased: Erased, stop: threading.Event, progress: Progress) -> list[str]:
    others = purge(settings).others
    purge_tables(settings, stop, progress)
    in_archive.note_done(Archive(settings), len(erased))
    return others
