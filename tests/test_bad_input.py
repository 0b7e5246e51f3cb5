"""Bad requests get a quick 4xx in OpenAI's shape and a record; overload gets a 503."""

import asyncio
import json

import pytest

from tests.fakes import chunk, stream_of
from tests.rig import chat_body, eventually, user


def nested(depth):
    return (
        b'{"messages": [{"role": "user", "content": "Hi"}], "a": '
        + b"[" * depth
        + b"]" * depth
        + b"}"
    )


MALFORMED = [
    b"",
    b"{",
    b"[]",
    b"null",
    b'{"a": NaN}',
    b'{"a": "\xff"}',
    b'{"a": "\\ud800"}',
    b"{} {}",
]
WRONG_TYPES = {
    "messages": [{"messages": "Hi"}, {"messages": []}, {"messages": {"role": "user"}}],
    "messages[0]": [{"messages": ["Hi"]}],
    "messages[0].role": [{"messages": [{"content": "Hi"}]}, {"messages": [{"role": ["user"]}]}],
    "messages[0].content": [{"messages": [user(5)]}, {"messages": [user({"text": "Hi"})]}],
    "messages[0].content[0]": [{"messages": [user([None])]}, {"messages": [user([{"type": []}])]}],
    "messages[0].content[0].text": [{"messages": [user([{"type": "text", "text": ["Hi"]}])]}],
    "messages[0].tool_calls": [{"messages": [{"role": "assistant", "tool_calls": 5}]}],
    "stream": [chat_body(stream="true"), chat_body(stream=1)],
    "n": [chat_body(n=0), chat_body(n=10**9), chat_body(n="2"), chat_body(n=True)],
    "model": [chat_body(model=5)],
    "tools": [chat_body(tools="all")],
    "temperature": [chat_body(temperature="hot")],
}


def assert_rejected(rig, reply, status, code):
    assert (reply.status, reply.error_code) == (status, code)
    assert set(reply.last["error"]) == {"message", "type", "param", "code"}
    record = rig.records[-1]
    assert (record["outcome"], record["error"], record["status"]) == ("rejected", code, status)
    assert record["id"] == reply.headers["x-weirgate-id"]
    assert rig.model.calls == rig.guard.calls == []


@pytest.mark.parametrize("raw", MALFORMED)
async def test_malformed_json(rig, raw):
    assert_rejected(rig, await rig.post(raw), 400, "invalid_json")


@pytest.mark.parametrize("param", WRONG_TYPES)
async def test_a_wrong_type_is_named(rig, param):
    for body in WRONG_TYPES[param]:
        reply = await rig.post(json.dumps(body))
        assert_rejected(rig, reply, 400, "invalid_request")
        assert reply.last["error"]["param"] == param


async def test_nulls_as_sdks_send_them_are_fine(rig):
    message = {"role": "assistant", "content": None, "tool_calls": None, "audio": None}
    assert (await rig.ask([message, user("Hi")], stream=None, n=None, tools=None)).status == 200


async def test_nesting_is_limited(rig):
    for depth in (64, 100_000):
        assert_rejected(rig, await rig.post(nested(depth)), 400, "json_depth_exceeded")
    assert (await rig.post(nested(63))).status == 200


@pytest.mark.parametrize("limit", ["body_bytes", "json_values", "messages", "text_chars"])
async def test_size_is_limited(rig, limit):
    await rig.start(limits={limit: 100})
    assert_rejected(rig, await rig.ask([user("Hi")] * 101), 413, f"{limit}_exceeded")


async def test_a_body_of_undeclared_size_is_refused_before_its_end(rig):
    await rig.start(limits={"body_bytes": 100})

    async def endless():
        yield b" " * 101
        await asyncio.Event().wait()

    assert_rejected(rig, await rig.post(endless()), 413, "body_bytes_exceeded")


async def test_a_slow_sender_times_out(rig):
    await rig.start(limits={"client_timeout_s": 0.1})

    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    assert_rejected(rig, await rig.post(stalled()), 408, "request_timeout")


async def test_a_wrong_method(rig):
    reply = await rig.request("GET", "/v1/chat/completions")
    assert_rejected(rig, reply, 405, "method_not_allowed")


async def test_r40_overload_is_shed_with_retry_after(rig):
    await rig.start(limits={"concurrent_requests": 1})
    resume = asyncio.Event()
    rig.model.script = stream_of(resume)
    first = asyncio.create_task(rig.ask(stream=True))
    await eventually(lambda: rig.model.open_calls)
    shed = await rig.ask()
    assert (shed.status, shed.error_code, shed.headers["retry-after"]) == (503, "overloaded", "1")
    assert (await rig.request("GET", "/healthz")).status == 200
    resume.set()
    assert (await first).status == 200


@pytest.mark.parametrize(
    "script",
    [
        [chunk({"tool_calls": [{"index": 0, "function": {"arguments": "x" * 99}}]})] * 99,
        [b"data: ", *[b"x" * 99] * 99],
        [chunk(finish="stop"), *[b": ping\n\n" * 9] * 99],
    ],
    ids=["a call that never ends", "an event that never ends", "an ending that never ends"],
)
async def test_r40_stream_buffers_are_bounded(rig, script):
    await rig.start(limits={"reply_bytes": 2000})
    rig.model.script = [*script, asyncio.Event()]
    assert (await rig.ask(stream=True)).error_code == "reply_too_large"


async def test_r40_a_whole_reply_is_bounded(rig):
    await rig.start(limits={"reply_bytes": 2000})
    rig.model.says = "x" * 2000
    reply = await rig.ask()
    assert (reply.status, reply.error_code) == (502, "reply_too_large")
