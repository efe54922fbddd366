"""Running one collector process, from its socket to a clean stop."""

import logging
import math
import socket
import threading
import time
from contextlib import nullcontext

import uvloop

from ...common.health import Health
from ...common.settings import Settings
from ...common.web import Server, bind, serving
from . import instruments
from .countries import Countries
from .intake import Intake
from .routes import application

log = logging.getLogger(__name__)

_NOTICE_SECONDS = 1  # For a load balancer to see that the collector is stopping.


def listen(settings: Settings) -> socket.socket:
    """The socket that all of a collector's processes share."""
    collector = settings.collector
    Countries(collector)  # A wrong file is then named once, and not by each process.
    unguarded = (
        f"With no write keys, anyone who can reach {collector.host} could send events.\n"
        "Add [[collector.sources]], or set collector.open = true."
    )
    return bind("collector", collector.host, collector.port, None if collector.sources or collector.open else unguarded)


def collect(
    settings: Settings, listener: socket.socket, stop: threading.Event, workers: int = 1, index: int = 0
) -> None:
    """Serve until `stop` is set, as process `index` of `workers`."""
    health, port = Health(stuck_after=30), settings.collector.metrics_port
    with nullcontext() if port is None else serving(health, settings.worker.host, port and port + index):
        uvloop.run(_serve(settings, listener, stop, health, workers))


async def _serve(
    settings: Settings, listener: socket.socket, stop: threading.Event, health: Health, workers: int
) -> None:
    intake, timeout = Intake(settings, workers), settings.shutdown_timeout.total_seconds()
    ends_at = math.inf

    def goes_on() -> bool:
        nonlocal ends_at
        _tend(intake, health, settings)
        if stop.is_set():
            health.problem = "stopping"
            ends_at = min(ends_at, time.monotonic() + min(_NOTICE_SECONDS, timeout / 10))
        return time.monotonic() < ends_at

    server = Server(
        application(intake, health, shows_metrics=settings.collector.metrics_port is None),
        goes_on,
        intake.refusals.add,
        proxy_headers=False,  # X-Forwarded-For is ours to judge.
        timeout_graceful_shutdown=max(int(timeout * 0.6), 1),
    )
    try:
        await server.serve([listener])
        if not await intake.spool.empties(timeout / 5):
            log.warning("Events remain in the spool. The next start sends them, as does `clickstream spool drain`.")
    finally:
        if intake.cookieless:
            intake.cookieless.salts.close()
        intake.sender.close()
        intake.spool.close()
        intake.refusals.close()


def _tend(intake: Intake, health: Health, settings: Settings) -> None:
    """It stays ready while Kafka is down, for as long as the spool takes events."""
    intake.spool.tend()
    size, is_spooling = intake.spool.size(), bool(intake.spool.backlog())
    is_full = is_spooling and size >= settings.collector.spool_size
    is_failing = is_full or time.monotonic() - intake.spool.write_failed_at < 5
    health.turn()
    health.problem = "the spool is full, or takes no writes" if is_failing else None
    intake.sender.tend()
    intake.refusals.log()
    instruments.SPOOL_BYTES.set(size)
    instruments.BREAKER_OPEN.set(is_spooling)
    instruments.IN_FLIGHT.set(intake.in_flight)
