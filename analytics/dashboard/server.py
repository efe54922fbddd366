"""Running the dashboard's process, from its socket to a clean stop."""

import asyncio
import socket
import threading
from collections.abc import Mapping

import uvloop
from starlette.types import ASGIApp

from ...common.health import Health, watch
from ...common.settings import Settings
from ...common.web import Server, bind
from .routes import Question, application


def listen(settings: Settings) -> socket.socket:
    dashboard = settings.dashboard
    unguarded = (
        f"With no password, anyone who can reach {dashboard.host} could see what each visitor did.\n"
        "Set dashboard.password, or leave dashboard.host at 127.0.0.1."
    )
    return bind("dashboard", dashboard.host, dashboard.port, None if dashboard.password else unguarded)


def serve(
    settings: Settings, listener: socket.socket, stop: threading.Event, pipeline: Mapping[str, Question], demo: bool
) -> None:
    health = Health(stuck_after=30)
    watch(health)
    with application(settings, health, pipeline, demo=demo) as app:
        uvloop.run(_serve(app, listener, stop, health))


async def _serve(app: ASGIApp, listener: socket.socket, stop: threading.Event, health: Health) -> None:
    server = Server(app)
    serving = asyncio.create_task(server.serve([listener]))
    # It is ready whatever else is down, since saying what is down is part of its job.
    health.problem = None
    while not stop.is_set() and not serving.done():
        health.turn()
        await asyncio.sleep(0.2)
    server.should_exit = True
    await serving
