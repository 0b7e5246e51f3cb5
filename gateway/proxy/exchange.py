"""One request from its first byte to its record, whichever way it ends."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Receive, Scope, Send

from gateway.proxy import sse
from gateway.proxy.client import Client, RawHeaders
from gateway.proxy.errors import (
    RETRY_AFTER_S,
    AuditUnavailableError,
    ClientLeftError,
    GatewayError,
)
from gateway.proxy.guard import Guard
from gateway.proxy.services import Services
from gateway.proxy.shadow import ShadowGuard
from gateway.telemetry.record import Record
from gateway.transcript import Action

JSON = (b"content-type", b"application/json")
LOGGED_CHARS = 200

logger = logging.getLogger("weirgate")


@dataclass(frozen=True)
class Ending:
    """A reply's last bytes, which wait for the record. A begun stream uses only the body."""

    body: bytes
    status: int = 200
    headers: RawHeaders = field(default_factory=lambda: [JSON])
    action: Action = "pass"


Handler = Callable[["Exchange", bytes], Coroutine[Any, Any, Ending]]


class Exchange:
    def __init__(
        self, services: Services, path: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.services = services
        self.record = Record(path[:LOGGED_CHARS], services.policy_digest, services.revisions)
        self.client = Client(scope, receive, send, services.policy.limits, self.record.clock)
        self.record.run = self.client.header("x-weirgate-run")[:LOGGED_CHARS] or None
        self._shadow: ShadowGuard | None = None

    async def run(self, choose_handler: Callable[["Exchange"], Handler]) -> None:
        self.services.in_flight += 1
        try:
            ending = await self._answer(choose_handler)
        except ClientLeftError:
            self.record.ending = "disconnected"
            self._file_record(reply_waits=False)
        except asyncio.CancelledError:
            error = GatewayError(503, "shutdown", "The gateway is shutting down.")
            self.record.ending, self.record.error = "disconnected", error.code
            self._file_record(reply_waits=False)
            with suppress(ClientLeftError):
                await self._end(self.error_ending(error))
            raise
        else:
            self.record.status = self.record.status or ending.status
            if not self._file_record(reply_waits=True):
                ending = self.error_ending(AuditUnavailableError())
            with suppress(ClientLeftError):
                await self._end(ending)
        finally:
            self.services.in_flight -= 1

    def open_guard(self) -> Guard | ShadowGuard:
        policy = self.services.policy
        guard = Guard(policy, self.services.checkers, self.record)
        if policy.mode == "enforce":
            return guard
        backlogged = len(self.services.shadow_tasks) >= policy.limits.concurrent_requests
        self._shadow = ShadowGuard(guard, self.record, policy.limits.reply_bytes, backlogged)
        return self._shadow

    def start_stream(self, status: int, headers: RawHeaders) -> Awaitable[None]:
        self.record.status = status
        return self.client.start(status, headers + self._own_headers("pass"))

    def error_ending(self, error: GatewayError, **extra: object) -> Ending:
        body = error.body(**extra)
        if self.client.started:
            return Ending(sse.encode(body))
        headers = [JSON]
        if error.status == 503:
            headers.append((b"retry-after", b"%d" % RETRY_AFTER_S))
        # The gateway stopped the request, unless it was the upstream that failed.
        action: Action = "pass" if error.outcome == "upstream_error" else "block"
        return Ending(body, error.status, headers, action)

    async def _answer(self, choose_handler: Callable[["Exchange"], Handler]) -> Ending:
        try:
            handler = choose_handler(self)
            if self.services.in_flight > self.services.policy.limits.concurrent_requests:
                raise GatewayError(503, "overloaded", "The gateway is at its request limit.")
            if not self.services.audit.is_writable():
                raise AuditUnavailableError
            body = await self.client.read_body()
            return await self.client.while_connected(handler(self, body))
        except GatewayError as expected:
            # The traceback would keep the parsed body alive until the next garbage collection.
            error = expected.with_traceback(None)
        except ClientLeftError:
            raise
        except Exception as bug:
            # The message is left out, since it may quote a key or a user's text.
            frames = "".join(traceback.format_tb(bug.__traceback__))
            logger.error("request %s raised %s\n%s", self.record.id, type(bug).__name__, frames)
            error = GatewayError(500, "internal_error", "The gateway failed on this request.")
        self.record.ending, self.record.error = error.outcome, error.code
        return self.error_ending(error)

    def _file_record(self, reply_waits: bool) -> bool:
        services, record, shadow = self.services, self.record, self._shadow
        record.clock.stop(waited_for_monitor=shadow is None)
        if shadow is None or shadow.task is None:
            return services.file(record, amend=self._refuse_unlogged if reply_waits else None)

        def file_late(task: asyncio.Task[None]) -> None:
            services.shadow_tasks.discard(task)
            services.file(record)

        shadow.close()
        services.shadow_tasks.add(shadow.task)
        shadow.task.add_done_callback(file_late)
        return True

    def _refuse_unlogged(self) -> None:
        error = AuditUnavailableError()
        self.record.ending, self.record.error = error.outcome, error.code
        if not self.client.started:
            self.record.status = error.status
            self.record.released_chars = None

    async def _end(self, ending: Ending) -> None:
        if not self.client.started:
            length = (b"content-length", b"%d" % len(ending.body))
            headers = [*ending.headers, length, *self._own_headers(ending.action)]
            await self.client.start(ending.status, headers)
        await self.client.write(ending.body, more=False)

    def _own_headers(self, action: Action) -> RawHeaders:
        record = self.record
        headers = {"x-weirgate-id": record.id, "x-weirgate-policy": record.policy}
        headers["x-weirgate-action"] = action
        # Checks in shadow held nothing up.
        monitor_ms = 0.0 if self._shadow else record.clock.waits["monitor"] * 1000
        headers["server-timing"] = f"monitor;dur={monitor_ms:.1f}"
        if record.withheld:
            headers["x-weirgate-withheld"] = str(record.withheld)
        return [(name.encode(), value.encode()) for name, value in headers.items()]
