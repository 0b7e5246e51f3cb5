"""Calling the model server, and which headers cross the gateway in each direction."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.policy.loading import PolicyError
from gateway.policy.schema import Upstream as UpstreamSettings
from gateway.proxy.access import Access
from gateway.proxy.client import Client, RawHeaders
from gateway.proxy.errors import ReplyTooLargeError, UpstreamError
from gateway.telemetry.record import Clock
from gateway.transport import (
    Response,
    TooLargeError,
    Transport,
    TransportError,
    TransportTimeoutError,
)

# These describe one connection or one encoding of the body, and so do not cross.
PER_HOP_HEADERS = {
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade", "host", "expect", "content-length",
    "content-encoding", "accept-encoding", "http2-settings", "date", "server", "alt-svc",
}  # fmt: skip
OWN_HEADER_PREFIX = "x-weirgate-"


class Upstream:
    def __init__(self, settings: UpstreamSettings, access: Access) -> None:
        if settings.url is None:
            raise PolicyError("upstream.url: missing; add it, or pass --upstream URL")
        self._url = settings.url
        self._timeout_s = settings.timeout_s
        self._access = access
        self._transport = Transport()

    @asynccontextmanager
    async def call(
        self, path: str, client: Client, clock: Clock, body: bytes | None = None
    ) -> AsyncIterator[Response]:
        """A transport failure, here or while the caller reads, becomes an UpstreamError."""
        headers = [
            *(
                (name, value)
                for name, value in self._access.for_upstream(client.headers)
                if _crosses(name) and name != "content-type"
            ),
            ("accept-encoding", "identity"),
            # Whatever the client declared, the upstream must read the body as we did.
            *([("content-type", "application/json")] if body else []),
        ]
        url = f"{self._url}{path}?{client.query}" if client.query else f"{self._url}{path}"
        try:
            with clock.timing("upstream"):
                response = await self._transport.call(
                    "POST" if body else "GET", url, headers, body, self._timeout_s
                )
            with response:
                if 300 <= response.status < 400:
                    # A client would follow it, and so leave the gateway.
                    raise UpstreamError("upstream_redirect", "it redirected; mend upstream.url")
                yield response
        except TooLargeError:
            raise ReplyTooLargeError from None
        except TransportTimeoutError as error:
            raise UpstreamError("upstream_timeout", str(error), 504) from None
        except TransportError as error:
            raise UpstreamError("upstream_unavailable", str(error)) from None

    async def close(self) -> None:
        await self._transport.close()


def relayed_headers(response: Response) -> RawHeaders:
    lowered = ((name.lower(), value) for name, value in response.raw_headers)
    return [(name, value) for name, value in lowered if _crosses(name.decode("latin-1"))]


def _crosses(name: str) -> bool:
    return name not in PER_HOP_HEADERS and not name.startswith(OWN_HEADER_PREFIX)
