"""Running a group's worker, which also finishes any erasure that its store or archive is behind on."""

import threading
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from ..common.settings import Settings
from ..consumers.runtime import members
from .erase.again import erase_archive_again, erase_store_again, keeping_erased

if TYPE_CHECKING:
    from ..consumers.app.app import App


def work_metrics(
    settings: Settings,
    stop: threading.Event,
    *,
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of the metrics group until `stop` is set or, with `drain`, until it has caught up."""
    with keeping_erased(erase_store_again, settings, stop, drain):
        members.work_metrics(settings, stop, drain=drain, allow_dead_letters=allow_dead_letters, skip_lost=skip_lost)


def work_archive(settings: Settings, stop: threading.Event, *, drain: bool = False, **options: bool) -> None:
    with keeping_erased(erase_archive_again, settings, stop, drain):
        members.work_archive(settings, stop, drain=drain, **options)


def work_app(
    app: "App | str",
    settings: Settings,
    stop: threading.Event,
    *,
    only: Collection[str] = (),
    drain: bool = False,
    allow_dead_letters: bool = False,
    skip_lost: bool = False,
) -> None:
    """Be one member of each of the app's groups until `stop` is set or, with `drain`, until all have caught up."""
    from ..consumers.runtime import app_members

    options = {"drain": drain, "allow_dead_letters": allow_dead_letters, "skip_lost": skip_lost}
    with keeping_erased(partial(erase_store_again, app=app), settings, stop, drain):
        app_members.work_app(app, settings, stop, only=only, **options)
