"""What the collector and the dashboard share as web servers."""

import ipaddress
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import prometheus_client
import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from .errors import ClickstreamError
from .health import Health


def bind(name: str, host: str, port: int, unguarded: str | None) -> socket.socket:
    """A listening socket. `unguarded`, if given, is the reason to refuse any address but loopback."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if unguarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise ClickstreamError(unguarded)
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise ClickstreamError(
            f"The {name} cannot listen on {host}:{port}: {error.strerror}.\nChange {name}.host or {name}.port."
        ) from error


def url_at(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def url_of(listener: socket.socket) -> str:
    return url_at(*listener.getsockname()[:2])


class Server(uvicorn.Server):
    """Leaves signals to its caller."""

    def __init__(self, app: ASGIApp, **options: Any) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            access_log=False,  # It would hold addresses and user ids.
            log_config=None,
            log_level="error",
            server_header=False,
            timeout_keep_alive=75,  # Longer than a load balancer's, or it would reuse connections that are closing.
            **options,
        )
        super().__init__(config)

    def capture_signals(self) -> AbstractContextManager[None]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return nullcontext()


def health_routes(health: Health, *, shows_metrics: bool = True) -> list[Route]:
    async def probe(request: Request) -> Response:
        problem = health.unready() if request.scope["path"].endswith("ready") else health.stuck()
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    def metrics(_request: Request) -> Response:
        return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    probes = [Route(f"/health/{kind}", probe) for kind in ("live", "ready")]
    return [*probes, Route("/metrics", metrics)] if shows_metrics else probes
