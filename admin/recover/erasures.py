"""A list of erasures that Kafka has lost, and a store or an archive that is behind that list."""

from collections.abc import Iterator
from functools import partial

from ...common.kafka.cluster import Cluster
from ...consumers.archive.table import Archive
from ...consumers.erasure.archive import followed_by
from ...consumers.erasure.store import FILES, read_pending
from ...consumers.erasure.topic import list_topic, read_list
from ...consumers.store import Store
from ..erase.finishing import alone, finish, lost_erasures, restore_list
from ..replay import not_recountable
from .damage import Damage
from .job import Job


def find_lost(job: Job) -> Iterator[Damage]:
    settings, cluster = job.settings, Cluster(job.settings)
    with Store(settings, migrate=False) as store:
        lost = lost_erasures(settings, cluster, store)
    if lost:
        keyless = sum(bool(each.hashes) and not each.key_in(settings) for each in lost)
        yield Damage(
            "kafka",
            f"{list_topic(settings)} lacks {len(lost):,} erasure(s), or this user may not read it.",
            "Write them there again, from the copies in the store and the archive.",
            partial(restore_list, settings, cluster, lost, without_keys=True),
            f"The key of {keyless:,}, so they will keep no late copy out, and suppress nobody. "
            "If they were made under erasure_key, set that first. Otherwise erase those people again."
            if keyless
            else None,
        )


def find_unfinished(job: Job) -> Iterator[Damage]:
    settings, cluster = job.settings, Cluster(job.settings)
    if not (erased := read_list(cluster)):
        return

    def mend() -> None:
        with Store(settings) as store, alone(settings, store, job.stop):
            finish(settings, cluster, store, job.stop, job.app, job.progress)

    plan = "Erase those people again, by the list. That needs no ids."
    with Store(settings, migrate=False) as store, store.snapshot() as connection:
        pending, has_tables = read_pending(settings, connection), bool(store.id)
    groups = set[str]().union(*pending.values())
    if has_tables and (len(pending) < len(erased) or groups & {FILES, settings.group("metrics")}):
        yield Damage("store", "The store is from before an erasure, or one has not finished.", plan, mend)
    elif groups and groups - set(map(settings.group, not_recountable(settings, job.app))):
        yield Damage("store", "An aggregate still counts people who were erased.", plan, mend)
    if (table := Archive(settings).open()) and followed_by(table).done < len(erased):
        yield Damage("archive", "The archive is from before an erasure, or one has not finished.", plan, mend)
