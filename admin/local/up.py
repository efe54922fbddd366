"""The whole pipeline in the foreground."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import filelock

from ...analytics.dashboard import server as dashboard_server
from ...common.errors import ClickstreamError
from ...common.settings import Settings
from ...common.settings.bridges import bridge_name
from ...common.web import url_of
from ...consumers.app.loading import load_app
from ...consumers.bridge.members import work_bridge
from ...consumers.store import Store
from ...producers.collector import server as collector_server
from ...producers.collector.server import collect
from ...schemas.plan import open_plan
from ..workers import work_app, work_archive, work_metrics
from .demo import send_demo_traffic
from .kafka_keeper import KafkaKeeper
from .supervisor import Supervisor

log = logging.getLogger(__name__)


def up(
    settings: Settings,
    stop: threading.Event,
    *,
    brokers: int | None = None,
    apps: Sequence[str] = (),
    demo: bool = False,
    tick: Callable[[str, str, dict[str, str]], None] = lambda dashboard, collector, stopped: None,
) -> None:
    """Run it all until `stop` is set. A part that stops is started again, and the others go on.

    Once it is up, `tick` is called each second with the two servers' URLs, and with what has stopped and why.
    """
    for app in apps:
        load_app(app)
    open_plan(settings)
    with (
        _only_one(settings),
        _listen(settings, "collector", collector_server.listen) as collecting,
        _listen(settings, "dashboard", dashboard_server.listen) as showing,
        KafkaKeeper(settings, brokers, stop) as kafka,
    ):
        if stop.is_set():
            return
        with Supervisor(settings, logging.WARNING, keeps_trying=True) as supervisor:
            supervisor.add("collector", partial(collect, settings, collecting))
            with suppress(Exception):  # The workers will say what is wrong with it.
                Store(settings).close()
            known = settings.replace(collector={"port": collecting.getsockname()[1]})  # For the snippet to paste.
            supervisor.add("dashboard", partial(dashboard_server.serve, known, showing, demo=demo))
            workers = [("metrics", work_metrics), *((app, partial(work_app, app)) for app in apps)]
            topics = [bridge.topic for bridge in settings.bridges]
            bridges = [(bridge_name(topic), partial(work_bridge, topic=topic)) for topic in topics]
            for name, work in [*workers, ("archive", work_archive), *bridges]:
                supervisor.add_worker(name, work)
            if demo:
                supervisor.add("simulator", partial(send_demo_traffic, settings))
            while not stop.is_set():
                supervisor.tend()
                stopped = ({"Kafka": problem} if (problem := kafka.problem) else {}) | supervisor.stopped()
                with suppress(Exception):  # It may read a damaged store, or write to a full disk.
                    tick(url_of(showing), url_of(collecting), stopped)
                stop.wait(1)
            log.info("Stopping")


def _listen(settings: Settings, name: str, listen: Callable[[Settings], socket.socket]) -> socket.socket:
    section = getattr(settings, name)
    try:
        return listen(settings)
    except ClickstreamError as error:
        if not isinstance(error.__cause__, OSError) or "port" in section.model_fields_set:
            raise
    log.warning("Port %d is taken, so the %s takes another.", section.port, name)
    return listen(settings.replace(**{name: {"port": 0}}))


@contextmanager
def _only_one(settings: Settings) -> Iterator[None]:
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(settings.data_dir / "up.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise ClickstreamError(f"`clickstream up` is already running on {settings.data_dir}.") from None
    with lock:
        yield
