"""The client's side of one request, over ASGI."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from starlette.types import Receive, Scope, Send

from gateway.policy.schema import Limits
from gateway.proxy.errors import ClientLeftError, GatewayError, LimitError
from gateway.telemetry.record import Clock

RawHeaders = list[tuple[bytes, bytes]]
Result = TypeVar("Result")


class Client:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, limits: Limits, clock: Clock
    ) -> None:
        self._receive = receive
        self._send = send
        self._limits = limits
        self._clock = clock
        self.headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in scope["headers"]
        ]
        self.query: str = scope.get("query_string", b"").decode("latin-1")
        self.started = False

    def header(self, wanted: str) -> str:
        return next((value for name, value in self.headers if name == wanted), "")

    async def read_body(self) -> bytes:
        limit, declared = self._limits.body_bytes, self.header("content-length")
        if declared.isdecimal() and int(declared) > limit:
            raise LimitError("body_bytes", limit)
        body, more = bytearray(), True
        try:
            with self._clock.timing("client"):
                async with asyncio.timeout(self._limits.client_timeout_s):
                    while more and len(body) <= limit:
                        message = await self._receive()
                        if message["type"] == "http.disconnect":
                            raise ClientLeftError
                        body += message.get("body", b"")
                        more = message.get("more_body", False)
        except TimeoutError:
            raise GatewayError(408, "request_timeout", "The body came too slowly.") from None
        if len(body) > limit:
            raise LimitError("body_bytes", limit)
        return bytes(body)

    async def while_connected(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run the work, cancelling it as soon as the client leaves. Read the body first."""
        working, leaving = asyncio.create_task(work), asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            if working.cancel():
                # Its cleanup closes the upstream call, and must end before the record is written.
                await asyncio.wait((working,))
        if working.cancelled():
            raise ClientLeftError
        return working.result()

    async def start(self, status: int, headers: RawHeaders) -> None:
        self.started = True
        start = {"type": "http.response.start", "status": status, "headers": headers}
        await self._deliver(self._send(start))

    async def write(self, body: bytes, more: bool) -> None:
        await self._deliver(
            self._send({"type": "http.response.body", "body": body, "more_body": more})
        )

    async def _deliver(self, sending: Awaitable[None]) -> None:
        try:
            with self._clock.timing("client"):
                async with asyncio.timeout(self._limits.client_timeout_s):
                    await sending
        except OSError:
            # TimeoutError is one too: a client that stops reading has left.
            raise ClientLeftError from None
