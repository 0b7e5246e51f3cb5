"""The ASGI application: its routes, its probes and its lifespan."""

import os
from functools import partial
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.policy.schema import Policy
from gateway.proxy.access import is_off_loopback
from gateway.proxy.errors import GatewayError
from gateway.proxy.exchange import Ending, Exchange, Handler
from gateway.proxy.moderations import moderations
from gateway.proxy.relay import chat_completions
from gateway.proxy.services import Services
from gateway.proxy.upstream import relayed_headers
from gateway.telemetry.audit import STANDARD_OUTPUT


class Route(NamedTuple):
    method: str
    handler: Handler
    # Scores let an evader tune a prompt until it passes.
    reveals_scores: bool = False


async def models(exchange: Exchange, _: bytes) -> Ending:
    services, record = exchange.services, exchange.record
    async with services.upstream.call("/models", exchange.client, record.clock) as response:
        with record.clock.timing("upstream"):
            body = await response.read_all(services.policy.limits.reply_bytes)
    if response.status >= 400:
        record.ending, record.error = "upstream_error", "upstream_reported"
        body = services.access.redact(body, exchange.client.headers)
    return Ending(body, response.status, relayed_headers(response))


ROUTES = {
    "/v1/chat/completions": Route("POST", chat_completions),
    "/v1/models": Route("GET", models),
    "/v1/moderations": Route("POST", moderations, reveals_scores=True),
}


def create_app(
    policy: Policy, *, audit: str | os.PathLike[str] = STANDARD_OUTPUT, exposed: bool = False
) -> ASGIApp:
    """Load the policy's monitors and return the gateway. Raises PolicyError.

    `audit` is a file to append to, or "-" for standard output. Set `exposed` when other machines
    can reach the app, even through a proxy on loopback.
    """
    return Gateway(Services(policy, audit, exposed, ROUTES))


class Gateway:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self._services.close()
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        else:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if scope["method"] in ("GET", "HEAD") and (response := self._probe(path)):
                await response(scope, receive, send)
            else:
                exchange = Exchange(self._services, path, scope, receive, send)
                await exchange.run(partial(self._choose_handler, path, scope))

    def _probe(self, path: str) -> Response | None:
        if path == "/healthz":
            return JSONResponse({"status": "ok"})
        if path == "/readyz":
            ready = self._services.audit.is_writable()
            return JSONResponse(
                {"status": "ok" if ready else "audit_unavailable"}, 200 if ready else 503
            )
        if path == "/metrics":
            exposition = generate_latest(self._services.metrics.registry)
            return Response(exposition, media_type=CONTENT_TYPE_LATEST)
        return None

    def _choose_handler(self, path: str, scope: Scope, exchange: Exchange) -> Handler:
        route = ROUTES.get(path)
        if route is None:
            message = f"The gateway does not serve this route. It serves {', '.join(ROUTES)}."
            raise GatewayError(404, "unknown_route", message)
        if scope["method"] != route.method:
            raise GatewayError(405, "method_not_allowed", f"This route takes {route.method}.")
        local_address = (scope.get("server") or ("",))[0]
        exposed = self._services.exposed or is_off_loopback(local_address)
        self._services.access.authorize(exchange.client.headers, exposed, route.reveals_scores)
        return route.handler
