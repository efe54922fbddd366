"""Workers finish what an erasure has left undone in their store or archive: after a restore, or an interruption."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from ...common.errors import ClickstreamError, Unavailable
from ...common.kafka.cluster import Cluster
from ...common.settings import Settings
from ...consumers.erasure.store import FILES, read_pending
from ...consumers.erasure.topic import read_list
from ...consumers.store import Store

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LOOK_SECONDS, _RETRY_SECONDS = 3, 30, 600


def keeping_erased(
    what: str, work: Callable[..., None], settings: Settings, stop: threading.Event, **options: Any
) -> None:
    """Run `work` as the worker of metrics, archive or MODULE:APP. With `drain`, the erasing comes after it."""
    if options.get("drain"):
        work(settings, stop, **options)
        return None if stop.is_set() else erase_again(what, settings, stop)

    def keep() -> None:
        seconds = _FIRST_SECONDS
        while not ended.wait(seconds):
            try:
                seconds = _LOOK_SECONDS
                erase_again(what, settings, ended)
            except Unavailable as error:  # The worker's own loop reports outages.
                log.debug("%s", error)
            except ClickstreamError as error:
                seconds = _RETRY_SECONDS
                log.warning("An erasure is not finished, and `clickstream recover` says what is left. %s", error)

    ended = threading.Event()
    (keeper := threading.Thread(target=keep, name="erasing again", daemon=True)).start()
    try:
        work(settings, stop, **options)
    finally:
        ended.set()
        keeper.join(settings.shutdown_timeout.total_seconds() / 5)


def erase_again(what: str, settings: Settings, stop: threading.Event) -> None:
    if what == "archive":
        return _in_archive(settings, stop)
    app = None if what == "metrics" else what
    with Store(settings, migrate=False) as store:
        if not _is_due(settings, store, app):
            return None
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


def _is_due(settings: Settings, store: Store, app: str | None) -> bool:
    with store.snapshot() as connection:
        pending = set[str]().union(*read_pending(connection).values())
    if not pending or app is None:
        return bool(pending & {FILES, settings.group("metrics")})
    from ..replay import not_recountable

    return bool(pending - set(map(settings.group, not_recountable(settings, app))))


def _in_archive(settings: Settings, stop: threading.Event) -> None:
    from ...consumers.archive.table import Archive
    from ...consumers.erasure.archive import followed_by

    if not (table := Archive(settings).open()) or (followed := followed_by(table)).done >= followed.known:
        return
    erased = read_list(Cluster(settings), followed.known)
    if len(erased) == followed.known and all(each.finished_at for each in erased.erasures):
        from .finishing import finish_archive

        log.warning("The archive is from before an erasure. Erasing those people again.")
        finish_archive(settings, erased, stop)
