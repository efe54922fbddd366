"""The collector's URLs, and the replies that suit every tracker."""

import gzip
import json
from collections.abc import Awaitable
from functools import partial
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...common.health import Health
from ...common.web import health_routes
from . import native, segment, snowplow
from .drafts import Adapter, Refusal
from .intake import Intake, Request

_JSON = [(b"content-type", b"application/json"), (b"x-content-type-options", b"nosniff")]
_GIF = [(b"content-type", b"image/gif"), (b"cache-control", b"no-store")]


class _Endpoint:
    """Plain ASGI, since a request and a response object would cost a tenth of a single event's time."""

    def __init__(self, intake: Intake, protocol: str, adapt: Adapter) -> None:
        self._intake, self._protocol, self._adapt = intake, protocol, adapt

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_pixel, status, kind = scope["method"] != "POST", 200, _JSON
        query = dict(parse_qsl(scope["query_string"].decode(errors="replace"))) if scope["query_string"] else {}
        request = Request((scope["client"] or [""])[0], _headers(scope), query, None if is_pixel else receive)
        try:
            accepted, rejected, warnings, anonymous_id = await self._intake.take(self._protocol, self._adapt, request)
            body = b'{"accepted":%d,"rejected":%b}' % (accepted, json.dumps(rejected).encode() if rejected else b"[]")
            if warnings or anonymous_id:
                more = {name: value for name, value in (("warnings", warnings), ("anonymousId", anonymous_id)) if value}
                body = json.dumps({"accepted": accepted, "rejected": rejected} | more).encode()
            if is_pixel:
                body, kind = snowplow.PIXEL, _GIF
        except Refusal as refusal:
            self._intake.refusals.add(refusal.code, str(refusal), scope["path"], request.headers.get(b"origin", b""))
            status, body = refusal.status, json.dumps({"code": refusal.code, "message": str(refusal)}).encode()
            if status == 503:
                kind = [*kind, (b"retry-after", b"1" if refusal.code in ("overloaded", "rate_limited") else b"10")]
        headers = [*kind, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def application(intake: Intake, health: Health, *, shows_metrics: bool) -> ASGIApp:
    script = resources.files(__package__ or "").joinpath("clickstream.js").read_bytes()
    packed = gzip.compress(script)

    async def tracker(request: HttpRequest) -> Response:
        headers = {"cache-control": "public, max-age=3600", "vary": "accept-encoding"}
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(packed, headers=headers | {"content-encoding": "gzip"}, media_type="text/javascript")
        return Response(script, headers=headers, media_type="text/javascript")

    async def segment_settings(request: HttpRequest) -> Response:
        is_proxied = request.client and intake.countries.is_proxy(request.client.host)
        # A page on HTTPS could only have reached this through a proxy that ends TLS.
        is_secure = request.headers.get("origin", "").startswith("https:")
        is_secure = is_secure or (is_proxied and request.headers.get("x-forwarded-proto") == "https")
        host, key = request.headers.get("host", ""), request.path_params["key"]
        return JSONResponse(segment.analytics_next_settings(key, "https" if is_secure else "http", host))

    def post(path: str, protocol: str, adapt: Adapter) -> Route:
        return Route(path, _Endpoint(intake, protocol, adapt), methods=["POST"])

    routes = [
        post("/v1/events", "http", native.adapt),
        post("/com.snowplowanalytics.snowplow/tp2", "snowplow", snowplow.adapt),
        *(post(path, "segment", segment.adapt) for path in ("/v1/batch", "/v1/b", "/v1/import", "/beacon/v1/batch")),
        *(
            post(f"/v1/{name}", "segment", partial(segment.adapt, route_type=kind))
            for kind in segment.TYPES
            for name in (kind[0], kind)
        ),
        Route("/i", _Endpoint(intake, "snowplow", snowplow.adapt), methods=["GET"]),
        Route("/clickstream.js", tracker),
        Route("/v1/projects/{key}/settings", segment_settings),
        Route("/v1/m", JSONResponse({}), methods=["POST"]),  # A client's metrics of itself, which nobody here reads.
        *(Route(path, JSONResponse(segment.RUDDER_SETTINGS)) for path in ("/sourceConfig/", "/sourceConfig")),
        *health_routes(health, shows_metrics=shows_metrics),
    ]

    async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
        message = "Send events to POST /v1/events."
        if scope["method"] == "POST":  # Any other is a browser's look for an icon, or a scanner's.
            origin = scope["header_table"].get(b"origin", b"")
            intake.refusals.add("not_found", f"There is no such route. {message}", scope["path"], origin)
        await JSONResponse({"code": "not_found", "message": message}, 404)(scope, receive, send)

    # Some clients count a redirect as delivered.
    router = Router(routes, redirect_slashes=False, default=not_found)
    posts = {route.path + end: route.app for route in routes if route.methods == {"POST"} for end in ("", "/")}

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """The router tries each route's pattern in turn, which costs as much as the event."""
        return (posts.get(scope["path"], router) if scope["method"] == "POST" else router)(scope, receive, send)

    return _with_cors(dispatch)


def _with_cors(app: ASGIApp) -> ASGIApp:
    """Any origin may ask, since a key's own list is checked with its events. Errors must be readable too."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        scope["header_table"] = headers = dict(scope["headers"])
        if (origin := headers.get(b"origin")) is None:
            return await app(scope, receive, send)
        allowed: list[tuple[bytes, bytes]] = [
            (b"access-control-allow-origin", origin),
            (b"access-control-allow-credentials", b"true"),
            (b"access-control-expose-headers", b"retry-after"),
            (b"vary", b"origin"),
        ]

        async def send_allowed(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *allowed]} if "headers" in message else message)

        if scope["method"] != "OPTIONS":
            return await app(scope, receive, send_allowed)
        allowed += [
            (b"access-control-allow-methods", b"GET, POST"),
            (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
            (b"access-control-max-age", b"86400"),
        ]
        await Response()(scope, receive, send_allowed)

    return answer


def _headers(scope: Scope) -> dict[bytes, Any]:
    headers = scope["header_table"]
    if b"x-forwarded-for" in headers:  # A proxy may add a line of its own, after one that the client sent.
        headers[b"x-forwarded-for"] = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    return headers
