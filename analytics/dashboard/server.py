"""The dashboard's server: its URLs, and the status that each kind of failure gets."""

import asyncio
import html
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import prometheus_client
import uvloop
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ...common.errors import ClickstreamError, WrongChoice
from ...common.health import Health
from ...common.process import Progress
from ...common.settings import Settings
from ...common.web import Server, bind, health_routes, url_at
from ...schemas.dimensions import TABLE
from ..queries.engine import TimedOut
from ..queries.names import LABELS, NAMES
from .explore import Explore
from .guards import content_policy, guarded
from .live import Live
from .pipeline import Pipeline
from .pools import Pool, Unfinished

Question = Callable[[QueryParams, Progress], Any]

_PATIENCE_SECONDS = 1  # A browser has six connections for all of its panels.
_STATIC = Path(__file__).with_name("static")
_SECONDS = prometheus_client.Histogram(
    "clickstream_dashboard_request_seconds", "Time taken to answer the dashboard's API.", ["path", "status"]
)


def listen(settings: Settings) -> socket.socket:
    dashboard = settings.dashboard
    unguarded = (
        f"With no password, anyone who can reach {dashboard.host} could see what each visitor did.\n"
        "Set dashboard.password, or leave dashboard.host at 127.0.0.1."
    )
    return bind("dashboard", dashboard.host, dashboard.port, None if dashboard.password else unguarded)


def serve(settings: Settings, listener: socket.socket, stop: threading.Event, demo: bool = False) -> None:
    """Serve until `stop` is set. The `demo` has a shop page too."""
    health = Health(stuck_after=30)
    health.problem = None  # It is ready whatever else is down, since saying what is down is part of its job.

    def goes_on() -> bool:
        health.turn()
        return not stop.is_set()

    with application(settings, health, demo=demo) as app:
        uvloop.run(Server(app, goes_on).serve([listener]))


@contextmanager
def application(settings: Settings, health: Health, *, demo: bool = False) -> Iterator[ASGIApp]:
    collector = _collector_url(settings)
    snippets = _snippets(settings, collector)
    config = {
        "timezone": settings.timezone,
        "dimensions": NAMES,
        "labels": LABELS,
        "cards": {row.name: row.card.split("/") for row in TABLE},
        "snippet": snippets[0]["snippet"],
        "snippets": snippets,
        "demo": demo,
        "has_plan": settings.tracking_plan.path is not None,
    }

    async def index(_request: Request) -> Response:
        return FileResponse(_STATIC / "dashboard" / "index.html")

    async def configuration(_request: Request) -> Response:
        return JSONResponse(config)

    async def shop(_request: Request) -> Response:
        page = (_STATIC / "shop" / "index.html").read_text("utf-8").replace("<!-- tracker -->", config["snippet"])
        return HTMLResponse(page, headers={"content-security-policy": content_policy(collector)})

    routes: list[BaseRoute] = [
        Route("/", index),
        Route("/api/config", configuration),
        *health_routes(health),
        Mount("/static", StaticFiles(directory=_STATIC / "dashboard")),
    ]
    if demo:
        routes += [Route("/shop", shop), Mount("/shop", StaticFiles(directory=_STATIC / "shop"))]
    with ExitStack() as stack:
        live, explore = stack.enter_context(closing(Live(settings))), Explore(settings)
        pipeline = stack.enter_context(closing(Pipeline(settings)))
        # Each has the threads that any route can take, and the most that run at once.
        sources: dict[tuple[str, int, int], dict[str, Question]] = {
            ("store", 4, 8): {
                "sites": _to_its_end(live.sites),
                "overview": _to_its_end(live.overview),
                "breakdown": _to_its_end(live.breakdown),
                "pipeline/refusals": _to_its_end(live.refusals),
                "pipeline/violations": _to_its_end(live.violations),
            },
            # Each of these may use archive.query_memory.
            ("archive", 2, 5): explore.questions(),
            ("Kafka cluster", 4, 8): {
                f"pipeline/{name}": _to_its_end(getattr(pipeline, name.replace("-", "_")))
                for name in ("status", "throughput", "groups", "events", "dead-letters")
            },
        }
        for (name, threads, most), questions in sources.items():
            pool = stack.enter_context(closing(Pool(name, threads, most, settings.dashboard.query_timeout)))
            routes += [Route(f"/api/{path}", partial(_answer, pool, path, ask)) for path, ask in questions.items()]
        yield guarded(Starlette(routes=routes), settings.dashboard)


async def _answer(pool: Pool, path: str, question: Question, request: Request) -> Response:
    began, query = time.monotonic(), request.query_params
    patience = _PATIENCE_SECONDS if "respond-async" in request.headers.get("prefer", "") else None
    asking = asyncio.create_task(pool.ask(path, str(query), partial(question, query), patience))
    leaving = asyncio.create_task(_disconnected(request))
    await asyncio.wait([asking, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    try:
        response = Response(status_code=499) if asking.cancel() else JSONResponse(asking.result())
    except Unfinished as work:
        response = JSONResponse({"state": "running" if work.is_begun else "waiting", "seconds": int(work.seconds)}, 202)
    except ClickstreamError as error:
        status = 400 if isinstance(error, WrongChoice) else 504 if isinstance(error, TimedOut) else 503
        response = JSONResponse({"error": str(error)}, status)
    _SECONDS.labels(path, response.status_code).observe(time.monotonic() - began)
    response.headers["cache-control"] = "no-store"
    return response


async def _disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _to_its_end(question: Callable[[QueryParams], Any]) -> Question:
    """One that cannot be interrupted."""
    return lambda query, _progress: question(query)


def _snippets(settings: Settings, collector: str) -> list[dict[str, Any]]:
    """One for the sites with a cookie, and one for those without. No key is shown."""
    sites: dict[str, set[str]] = {}
    for source in settings.collector.sources:
        sites.setdefault(' data-key="YOUR_KEY"' + " data-cookieless" * source.cookieless, set()).add(source.site)
    start = f'<script defer src="{html.escape(collector)}/clickstream.js"'
    return [
        {"sites": sorted(its), "snippet": f"{start}{attributes}></script>"}
        for attributes, its in (sites or {"": set()}).items()
    ]


def _collector_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.collector.host, settings.collector.host)
    return (settings.dashboard.collector_url or url_at(host, settings.collector.port)).rstrip("/")
