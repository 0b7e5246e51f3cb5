"""A real `weirgate serve` process, and a stand-in model that says what it is told to."""

import asyncio
import json
import os
import re
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import psutil
from aiohttp import web

TOKEN_INTERVAL_S = 0.02


@dataclass(frozen=True)
class Gateway:
    url: str
    http: aiohttp.ClientSession
    process: psutil.Process
    ready_s: float

    async def is_blocked(self, prompt: str, reply: str = "", stream: bool = False) -> bool:
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "stream": stream, "metadata": {"reply": reply}}
        async with self.http.post(f"{self.url}/v1/chat/completions", json=body) as response:
            text = await response.text()
        last = json.loads(re.findall(r"^data: (\{.*)", text, re.M)[-1] if stream else text)
        if "error" in last:
            raise RuntimeError(last["error"]["message"])
        return "weirgate" in last


async def _say(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    reply = body["metadata"]["reply"]
    if not body["stream"]:
        return web.json_response({"choices": [{"message": {"content": reply}}]})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for word in re.findall(r"\s*\S{1,12}", reply):
        chunk = json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]})
        await response.write(f"data: {chunk}\n\n".encode())
        await asyncio.sleep(TOKEN_INTERVAL_S)
    await response.write(b"data: [DONE]\n\n")
    return response


@asynccontextmanager
async def stand_in_model() -> AsyncIterator[str]:
    app = web.Application(client_max_size=2**24)
    app.router.add_post("/v1/chat/completions", _say)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def running_gateway(upstream: str, policy: str = "builtin") -> AsyncIterator[Gateway]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    options = [
        "--policy",
        policy,
        "--upstream",
        upstream,
        "--port",
        str(port),
        "--audit",
        os.devnull,
    ]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "gateway.cli", "serve", *options
    )
    try:
        async with aiohttp.ClientSession() as http:
            while not await _is_ready(http, url):
                if process.returncode is not None:
                    raise RuntimeError("the gateway did not start")
                await asyncio.sleep(0.02)
            yield Gateway(url, http, psutil.Process(process.pid), time.perf_counter() - started)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def _is_ready(http: aiohttp.ClientSession, url: str) -> bool:
    try:
        async with http.get(f"{url}/readyz") as response:
            return response.ok
    except aiohttp.ClientConnectionError:
        return False
