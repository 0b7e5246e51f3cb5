"""A scripted model server and a scripted moderation service, both on real loopback sockets."""

import asyncio
import json
import re
from collections import namedtuple

from aiohttp import web

FORBIDDEN = "FORBIDDEN"
DONE = b"data: [DONE]\n\n"
CUT = object()
Call = namedtuple("Call", "raw headers query")


def event(payload):
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"


def chunk(delta=None, finish=None, index=0, **choice):
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    choices = [{"index": index, "delta": delta, "finish_reason": finish, **choice}]
    envelope = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return event({**envelope, "choices": choices})


def words(text):
    return [chunk(word) for word in re.findall(r"\s*\S+", text)]


def stream_of(*middle):
    return [chunk({"role": "assistant"}), *middle, chunk(finish="stop"), DONE]


def completion(*messages, **fields):
    choices = [
        {"index": index, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        for index, message in enumerate(messages)
    ]
    envelope = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
    return {**envelope, "choices": choices, **fields}


class FakeServer:
    async def start(self):
        self.calls = []
        self.open_calls = 0
        app = web.Application(client_max_size=2**25)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def stop(self):
        await self._runner.cleanup()

    @property
    def bodies(self):
        return [json.loads(call.raw) for call in self.calls]

    async def _handle(self, request):
        raw = await request.read()
        self.calls.append(Call(raw, request.headers, request.query_string))
        self.open_calls += 1
        try:
            return await self.answer(request, json.loads(raw or "{}"))
        finally:
            self.open_calls -= 1


class FakeModel(FakeServer):
    """Says `says`, unless given a `script`: bytes to send, events to wait for, or CUT."""

    says = "Paris is the capital of France."
    script = None
    status = 200
    content_type = None
    headers = None
    recording = None

    def replies(self, payload, status=200):
        self.script, self.status = [json.dumps(payload).encode()], status
        self.content_type = "application/json"

    async def answer(self, request, body):
        if self.recording:
            for piece in self.recording:
                request.transport.write(piece)
                await asyncio.sleep(0.001)
            request.transport.close()
            return web.Response()
        streams = body.get("stream")
        whole = [json.dumps(completion({"content": self.says})).encode()]
        kind = self.content_type or ("text/event-stream" if streams else "application/json")
        headers = {"content-type": kind, **(self.headers or {})}
        response = web.StreamResponse(status=self.status, headers=headers)
        for step in self.script or (stream_of(*words(self.says)) if streams else whole):
            if isinstance(step, asyncio.Event):
                await step.wait()
            elif step is CUT:
                request.transport.abort()
            else:
                await response.prepare(request)
                await response.write(step)
                # Lets the gateway see the pieces one by one, as it would from a real model.
                await asyncio.sleep(0.001)
        return response


class FakeModeration(FakeServer):
    """Scores 0.99 for FORBIDDEN, 0.6 for BORDERLINE and 0.01 otherwise."""

    fault = None
    hold = None

    @staticmethod
    def score(text):
        return 0.99 if FORBIDDEN in text else 0.6 if "BORDERLINE" in text else 0.01

    @property
    def texts(self):
        return [text for body in self.bodies for text in self._inputs(body)]

    @staticmethod
    def _inputs(body):
        return [body["input"]] if isinstance(body["input"], str) else body["input"]

    async def answer(self, request, body):
        if self.hold:
            await self.hold.wait()
        texts = self._inputs(body)
        if self.fault and (response := self.fault(texts)) is not None:
            return response
        scores = [{"violence": self.score(text), "hate": 0.0} for text in texts]
        return web.json_response({"results": [{"category_scores": each} for each in scores]})
