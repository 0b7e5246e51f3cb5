"""Carries a chat completion: prompt to the guard, request to the model, frames back."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from gateway.proxy.body import parse_body
from gateway.proxy.client import RawHeaders
from gateway.proxy.dialects.base import Frame, Progress
from gateway.proxy.dialects.chat.render import BlockRenderer
from gateway.proxy.dialects.chat.reply import ReplyReader, read_error
from gateway.proxy.dialects.chat.request import ChatRequest
from gateway.proxy.errors import BlockedError, GatewayError, ReplyTooLargeError, UpstreamError
from gateway.proxy.exchange import JSON, Ending, Exchange
from gateway.proxy.sse import Event, EventSplitter, parse_event
from gateway.proxy.upstream import relayed_headers
from gateway.transcript import Stage
from gateway.transport import Response, TransportError

EVENT_STREAM = "text/event-stream"
# How long to wait after [DONE] for the body's end, which lets the connection be reused.
LINGER_S = 0.02


async def chat_completions(exchange: Exchange, raw: bytes) -> Ending:
    limits = exchange.services.policy.limits
    return await Relay(exchange, ChatRequest(raw, parse_body(raw, limits), limits.messages)).run()


class Relay:
    def __init__(self, exchange: Exchange, request: ChatRequest) -> None:
        self._exchange = exchange
        self._services = exchange.services
        self._max_reply_bytes = exchange.services.policy.limits.reply_bytes
        self._record = exchange.record
        self._record.stream = request.stream
        self._request = request
        self._guard = exchange.open_guard()
        self._reader = ReplyReader()
        self._sent = Progress()
        self._upstream_status = 200
        self._upstream_headers: RawHeaders = []

    async def run(self) -> Ending:
        try:
            withheld = await self._guard.admit_prompt(self._request.prompt)
            body = self._request.encode(withheld)
            async with self._services.upstream.call(
                "/chat/completions", self._exchange.client, self._record.clock, body
            ) as response:
                self._upstream_status = response.status
                self._upstream_headers = relayed_headers(response)
                self._record.released_chars = 0
                content_type = response.headers.get("content-type", "").lower()
                if response.status < 400 and content_type.startswith(EVENT_STREAM):
                    last_frames = await self._relay_stream(response)
                else:
                    last_frames = await self._relay_whole(response)
        except BlockedError as blocked:
            return self._block(blocked.stage)
        if last_frames and last_frames[-1].end in ("error", "broken"):
            self._record.ending, self._record.error = "upstream_error", "upstream_reported"
        return Ending(self._hand_over(last_frames), response.status, self._upstream_headers)

    async def _relay_whole(self, response: Response) -> list[Frame]:
        with self._record.clock.timing("upstream"):
            raw = await response.read_all(self._max_reply_bytes)
        if response.status >= 400:
            frame = read_error(self._redact(raw))
        elif (frame := self._reader.read_whole(raw)).end:
            frame = self._reader.read_whole(self._redact(raw))
        return await self._guard.admit_reply([frame], final=True)

    async def _relay_stream(self, response: Response) -> list[Frame]:
        """Sends all but the closing frames, which clients take as the end and so await the record.

        The model is not paused by a check: its output collects in the connection's buffers.
        """
        await self._exchange.start_stream(response.status, self._upstream_headers)
        splitter, received = EventSplitter(), Progress()
        unsent: list[Frame] = []
        closing_bytes = 0
        while True:
            with self._record.clock.timing("upstream"):
                chunk = await response.read_some()
            frames = self._frames(splitter.feed(chunk) if chunk else splitter.finish(), received)
            end = frames[-1].end if frames else None
            # transformers sends no [DONE], so finished choices count as a whole stream too.
            if end == "broken" or not (chunk or end or received.complete):
                raise UpstreamError("upstream_incomplete", "its stream ended before the reply did")
            final = bool(end) or not chunk
            unsent += await self._guard.admit_reply(frames, final)
            if final:
                await _linger(response)
                return unsent
            closing_bytes = closing_bytes + len(chunk) if received.complete else 0
            if splitter.pending_bytes + closing_bytes > self._max_reply_bytes:
                raise ReplyTooLargeError
            ready = _before_closing(unsent) if received.complete else len(unsent)
            if ready:
                await self._exchange.client.write(self._hand_over(unsent[:ready]), more=True)
                del unsent[:ready]

    def _frames(self, events: list[Event], received: Progress) -> list[Frame]:
        frames = []
        for event in events:
            frame = self._reader.read_event(event)
            if frame.end == "error":
                frame = self._reader.read_event(parse_event(self._redact(event.raw)))
            received.add(frame)
            frames.append(frame)
            if frame.end:
                break
        return frames

    def _hand_over(self, frames: list[Frame]) -> bytes:
        for frame in frames:
            self._sent.add(frame)
        self._record.released_chars = self._sent.chars
        return b"".join(frame.raw for frame in frames)

    def _redact(self, error: bytes) -> bytes:
        return self._services.access.redact(error, self._exchange.client.headers)

    def _block(self, stage: Stage) -> Ending:
        record, block = self._record, self._services.policy.block
        record.ending, record.blocked_stage = "blocked", stage
        marker = {"id": record.id, "action": "block", "stage": stage}
        # Rate-limit headers still hold for a reply that was withheld.
        headers = [header for header in self._upstream_headers if header[0] != b"content-type"]
        upstream_failed = self._upstream_status >= 400
        if block.style == "error" or upstream_failed:
            status = self._upstream_status if upstream_failed else 400
            error = GatewayError(status, "content_filter", block.notice)
            ending = self._exchange.error_ending(error, weirgate=marker)
            return replace(ending, headers=[*headers, JSON])
        renderer = BlockRenderer(self._request, self._reader.envelope, block.notice, marker)
        if self._request.stream or self._exchange.client.started:
            content_type = (b"content-type", EVENT_STREAM.encode())
            return Ending(renderer.stream(self._sent), 200, [*headers, content_type], "block")
        return Ending(renderer.whole(), 200, [*headers, JSON], "block")


def _before_closing(frames: list[Frame]) -> int:
    return next((at for at, frame in enumerate(frames) if frame.finished), len(frames))


async def _linger(response: Response) -> None:
    with suppress(TimeoutError, TransportError):
        async with asyncio.timeout(LINGER_S):
            await response.read_some()
