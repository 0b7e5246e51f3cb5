"""Shadow mode: the real guard runs behind the request, and only the record hears its verdict."""

import asyncio
from collections.abc import Awaitable

from gateway.proxy.dialects.base import Frame, Prompt
from gateway.proxy.errors import BlockedError, GatewayError
from gateway.proxy.guard import Guard
from gateway.telemetry.record import Record
from gateway.transcript import Stage


class ShadowGuard:
    def __init__(self, guard: Guard, record: Record, max_backlog_bytes: int, skip: bool) -> None:
        self._guard = guard
        self._record = record
        self._max_backlog_bytes = max_backlog_bytes
        self._backlog: asyncio.Queue[list[Frame] | None] = asyncio.Queue()
        self._backlog_bytes = 0
        self._skip = skip
        self._following = False
        self.task: asyncio.Task[None] | None = None

    async def admit_prompt(self, prompt: Prompt) -> set[int]:
        if self._skip:
            # The monitor is too far behind. Shadow may not shed requests, so it sheds checks.
            self._record.ending, self._record.error = "monitor_error", "shadow_backlog"
            self._record.unchecked.update(("input", "output"))
        else:
            self._following = True
            self.task = asyncio.create_task(self._follow(prompt))
        return set()

    async def admit_reply(self, frames: list[Frame], final: bool) -> list[Frame]:
        if self._following:
            self._backlog_bytes += _size(frames)
            if self._backlog_bytes > self._max_backlog_bytes:
                self._record.unchecked.add("output")
                self.close()
            else:
                self._backlog.put_nowait(frames)
        return frames

    def close(self) -> None:
        """No more frames will come. What the client was given is still checked."""
        self._following = False
        self._backlog.put_nowait(None)

    async def _follow(self, prompt: Prompt) -> None:
        self._record.would_action = "pass"
        # The reply is checked even after a would-be block, since the client did get it.
        await self._observe("input", self._guard.admit_prompt(prompt))
        await self._observe("output", self._check_reply())
        self._following = False

    async def _check_reply(self) -> None:
        while (frames := await self._backlog.get()) is not None:
            self._backlog_bytes -= _size(frames)
            await self._guard.admit_reply(frames, final=False)
        await self._guard.admit_reply([], final=True)

    async def _observe(self, stage: Stage, step: Awaitable[object]) -> None:
        try:
            await step
        except BlockedError:
            self._record.would_action = "block"
        except GatewayError:
            self._record.would_action = "block"
            self._record.unchecked.add(stage)
        except asyncio.CancelledError:
            self._record.would_action = None
            self._record.unchecked.add(stage)
            raise


def _size(frames: list[Frame]) -> int:
    return sum(len(frame.raw) for frame in frames)
