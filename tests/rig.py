"""A gateway on a loopback port, between the fakes and the official SDK."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass

import aiohttp
import openai
import uvicorn

from gateway import create_app, load_policy
from tests.fakes import FakeModel, FakeModeration

NOTICE = "This was blocked by the content policy."
PATIENCE_S = 30


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def tool_call(arguments, call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": "run", "arguments": arguments}}


def chat_body(messages="Hello", **fields):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return {"model": "m", "messages": messages, **fields}


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@dataclass
class Reply:
    status: int
    headers: dict
    raw: bytes

    @property
    def payloads(self):
        if not self.headers["content-type"].startswith("text/event-stream"):
            return [json.loads(self.raw)]
        lines = [line[6:] for line in self.raw.splitlines() if line.startswith(b"data: ")]
        return [json.loads(line) for line in lines if line != b"[DONE]"]

    @property
    def last(self):
        return self.payloads[-1]

    @property
    def text(self):
        choices = [choice for payload in self.payloads for choice in payload.get("choices", [])]
        return "".join(
            (c.get("delta") or c.get("message") or {}).get("content") or "" for c in choices
        )

    @property
    def error_code(self):
        return self.last["error"]["code"]


class _QuietServer(uvicorn.Server):
    capture_signals = staticmethod(nullcontext)

    async def main_loop(self):
        await self.stop.wait()


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.audit = folder / "audit.jsonl"
        self.model = FakeModel()
        self.guard = FakeModeration()
        self.cleanup = AsyncExitStack()
        self.url = None

    async def open(self):
        for fake in (self.model, self.guard):
            self.cleanup.push_async_callback((await fake.start()).stop)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.http = await self.cleanup.enter_async_context(session)

    def write_policy(self, guard=None, **overrides):
        policy = {
            "version": 1,
            "upstream": {"url": self.model.url},
            "monitors": {"guard": {"kind": "moderation", "url": self.guard.url, **(guard or {})}},
            "input": {"monitor": "guard"},
            "output": {"monitor": "guard"},
        }
        for key, value in overrides.items():
            is_merged = isinstance(value, dict) and key in ("upstream", "input", "output")
            policy[key] = {**policy[key], **value} if is_merged else value
        path = self.folder / "policy.yaml"
        path.write_text(json.dumps(policy))
        return path

    async def start(self, exposed=False, **overrides):
        policy = load_policy(self.write_policy(**overrides))
        app = create_app(policy, audit=self.audit, exposed=exposed)
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = _QuietServer(config)
        server.stop = asyncio.Event()
        serving = asyncio.create_task(server.serve([listener]))
        self.cleanup.push_async_callback(asyncio.wait_for, serving, PATIENCE_S)
        self.cleanup.callback(server.stop.set)
        self.connect(f"http://127.0.0.1:{listener.getsockname()[1]}")

    def connect(self, url):
        self.url = url
        self.sdk = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="client-key-1", max_retries=0)
        self.cleanup.push_async_callback(self.sdk.close)

    async def request(self, method, path, **options):
        if self.url is None:
            await self.start()
        async with self.http.request(method, self.url + path, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def post(self, data, headers=None):
        return await self.request("POST", "/v1/chat/completions", data=data, headers=headers)

    async def ask(self, messages="Hello", headers=None, **fields):
        return await self.post(json.dumps(chat_body(messages, **fields)), headers)

    async def open_stream(self, messages="Hello"):
        if self.url is None:
            await self.start()
        return await self.sdk.chat.completions.create(**chat_body(messages), stream=True)

    async def metric(self, name):
        lines = (await self.request("GET", "/metrics")).raw.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    @property
    def records(self):
        return [json.loads(line) for line in self.audit.read_bytes().splitlines()]

    @property
    def record(self):
        [only] = self.records
        return only

    async def late_record(self):
        await eventually(lambda: self.records)
        return self.record
