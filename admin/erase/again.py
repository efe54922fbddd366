"""Workers finish what an erasure has left undone in their store or archive: after a restore, or an interruption."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...consumers.erasure.store import FILES, read_pending
from ...consumers.erasure.topic import read_list
from ...consumers.store import Store

if TYPE_CHECKING:
    from ...consumers.app.app import App

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LOOK_SECONDS, _RETRY_SECONDS = 3, 30, 600


@contextmanager
def keeping_erased(
    erase_again: Callable[[Settings, threading.Event], None], settings: Settings, stop: threading.Event, drain: bool
) -> Iterator[None]:
    """Erase again from time to time beside the worker within, or with `drain` once after it."""
    if drain:
        yield
        return None if stop.is_set() else erase_again(settings, stop)

    def keep() -> None:
        seconds = _FIRST_SECONDS
        while not ended.wait(seconds):
            try:
                seconds = _LOOK_SECONDS
                erase_again(settings, ended)
            except Unavailable as error:  # The worker's own loop reports outages.
                log.debug("%s", error)
            except ClickstreamError as error:
                seconds = _RETRY_SECONDS
                log.warning("An erasure is not finished, and `clickstream recover` says what is left. %s", error)

    ended = threading.Event()
    (keeper := threading.Thread(target=keep, name="erasing again", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        keeper.join(settings.shutdown_timeout.total_seconds() / 5)


def erase_store_again(settings: Settings, stop: threading.Event, app: "App | str | None" = None) -> None:
    with Store(settings, migrate=False) as store:
        if not _is_due(settings, store, app):
            return
        from ...consumers.archive.table import Archive
        from .finishing import alone, finish

        with alone(settings, store, stop):
            if _is_due(settings, store, app):
                cluster = Cluster(settings)
                if any(each.has_archive for each in read_list(cluster).erasures) and not Archive(settings).open():
                    raise ClickstreamError("This worker has no archive to count from. Check archive.url.")
                log.warning("The store still holds something of erased people. Erasing them again.")
                finish(settings, cluster, store, stop, app)
                log.info("The store has been erased again")


def _is_due(settings: Settings, store: Store, app: "App | str | None") -> bool:
    with store.snapshot() as connection:
        pending = set[str]().union(*read_pending(settings, connection).values())
    if not pending or app is None:
        return bool(pending & {FILES, settings.group("metrics")})
    from ..replay import not_recountable

    return bool(pending - set(map(settings.group, not_recountable(settings, app))))


def erase_archive_again(settings: Settings, stop: threading.Event) -> None:
    from ...consumers.archive.table import Archive
    from ...consumers.erasure.archive import followed_by

    if not (table := Archive(settings).open()) or (followed := followed_by(table)).done >= followed.known:
        return
    erased = read_list(Cluster(settings), followed.known)
    if len(erased) == followed.known and all(each.finished_at for each in erased.erasures):
        from .finishing import finish_archive

        log.warning("The archive is from before an erasure. Erasing those people again.")
        finish_archive(settings, erased, stop)
