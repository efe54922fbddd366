"""The dashboard's URLs, and the status that each kind of failure gets."""

import html
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ...common.errors import ClickstreamError
from ...common.health import Health
from ...common.settings import Settings
from ...common.web import health_routes, url_at
from ..queries.engine import TimedOut
from ..queries.filters import NAMES
from ..stats import WrongChoice
from .explore import Explore
from .guards import content_policy, guarded
from .lanes import Lane
from .live import Live

Question = Callable[[QueryParams], Any]

_STATIC = Path(__file__).with_name("static")
_SECONDS = prometheus_client.Histogram(
    "clickstream_dashboard_request_seconds", "Time taken to answer the dashboard's API.", ["path", "status"]
)


@contextmanager
def application(
    settings: Settings, health: Health, pipeline: Mapping[str, Question], *, demo: bool = False
) -> Iterator[ASGIApp]:
    """`pipeline` has the answers under /api/pipeline/, which come from Kafka."""
    collector = _collector_url(settings)
    key = ' data-key="YOUR_KEY"' if settings.collector.sources else ""
    config = {
        "timezone": settings.timezone,
        "dimensions": NAMES,
        "snippet": f'<script defer src="{html.escape(collector)}/clickstream.js"{key}></script>',
        "demo": demo,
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
        sources: dict[tuple[str, int], dict[str, Question]] = {
            ("store", 4): {"sites": live.sites, "overview": live.overview, "breakdown": live.breakdown},
            # Each of these may use archive.query_memory.
            ("archive", 2): {name: getattr(explore, name) for name in ("users", "funnel", "retention", "journey")},
            ("Kafka cluster", 4): {f"pipeline/{name}": question for name, question in pipeline.items()},
        }
        for (name, threads), questions in sources.items():
            lane = stack.enter_context(closing(Lane(name, threads, settings.dashboard.query_timeout)))
            routes += [Route(f"/api/{path}", partial(_answer, lane, path, ask)) for path, ask in questions.items()]
        yield guarded(Starlette(routes=routes), settings.dashboard)


async def _answer(lane: Lane, path: str, question: Question, request: Request) -> Response:
    began, query = time.monotonic(), request.query_params
    try:
        response = JSONResponse(await lane.ask((path, str(query)), partial(question, query)))
    except ClickstreamError as error:
        status = 400 if isinstance(error, WrongChoice) else 504 if isinstance(error, TimedOut) else 503
        response = JSONResponse({"error": str(error)}, status)
    _SECONDS.labels(path, response.status_code).observe(time.monotonic() - began)
    response.headers["cache-control"] = "no-store"
    return response


def _collector_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.collector.host, settings.collector.host)
    return (settings.dashboard.collector_url or url_at(host, settings.collector.port)).rstrip("/")
