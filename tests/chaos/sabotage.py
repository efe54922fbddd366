"""Ways to break the product in a child process, which show that the suite can fail."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import ANY, patch

from clickstream.common.errors import Unavailable


def no_compare():
    """Offsets and the inbox's versions are set without being compared, in the store and in the archive."""
    from clickstream.consumers.archive import projection as archive
    from clickstream.consumers.metrics import inbox
    from clickstream.consumers.store import offsets

    *is_ours, is_unmoved = offsets._MOVE.whereclause.clauses
    anyhow = offsets.offsets.update().where(*is_ours, is_unmoved | ~is_unmoved)  # It must still take its parameters.
    patch.object(offsets, "_MOVE", anyhow).start()
    patch.object(inbox, "advance_versions").start()

    def commit_unchecked(self, commit):
        anywhere = SimpleNamespace(positions=SimpleNamespace(get=lambda partition: ANY), paused=False)
        commit_checked(self, lambda table, _: commit(table, anywhere))

    commit_checked = archive.ArchiveProjection._commit
    patch.object(archive.ArchiveProjection, "_commit", commit_unchecked).start()


def early_ack():
    """The collector answers 200, and only then stores the request."""
    from clickstream.producers.collector.intake import Intake

    store, tasks = Intake._store, set()

    async def store_later(self, records):
        tasks.add(task := asyncio.create_task(store(self, records)))
        task.add_done_callback(tasks.discard)

    patch.object(Intake, "_store", store_later).start()


def ignore_full_disk():
    """The collector answers 200 although its spool took nothing."""
    from clickstream.producers.collector.spool import Spool

    write = Spool._write

    def write_or_not(*arguments):
        with suppress(Unavailable):
            write(*arguments)

    patch.object(Spool, "_write", write_or_not).start()


def early_delete():
    """The relay deletes rows as it sends them."""
    from clickstream.producers.outbox.rounds import Rounds

    send = Rounds.send

    def send_and_forget(self, rows):
        send(self, rows)
        self.stored += [row[0] for row in rows[: self._round]]

    patch.object(Rounds, "send", send_and_forget).start()


def drop_timers():
    """A worker that takes over a partition deletes its timers."""
    from clickstream.consumers.store import pending_work
    from clickstream.consumers.store.tables import work

    read_waiting = pending_work.read_waiting

    def without_timers(connection, generation, partitions):
        connection.execute(work.delete().where(work.c.timer.is_not(None), work.c.partition.in_(partitions)))
        return read_waiting(connection, generation, partitions)

    patch.object(pending_work, "read_waiting", without_timers).start()


def forget_ids():
    """An aggregate does not remember which events it has counted."""
    from clickstream.consumers.app import aggregates

    class Forgetful(aggregates.EventIds):
        def are_new(self, **_):
            return super().are_new(remember=False)

    patch.object(aggregates, "EventIds", Forgetful).start()


def overlook_deaths():
    """A worker takes over from a dead one as if that had left in peace."""
    from clickstream.consumers.store import pending_work

    patch.object(pending_work, "leased_by_others", return_value=set()).start()


def ignore_marks():
    """A worker trusts an offset, whatever record is now before it."""
    from clickstream.consumers.runtime import worker

    patch.object(worker, "changed_beneath", return_value=[]).start()


SABOTAGES = {
    function.__name__.replace("_", "-"): function
    for function in (
        *(no_compare, early_ack, ignore_full_disk, early_delete),
        *(drop_timers, forget_ids, overlook_deaths, ignore_marks),
    )
}
