"""Apart from its checks the gateway is invisible, and it never hides a failure."""

import asyncio
import json

import openai
import pytest

from tests.fakes import CUT, DONE, FORBIDDEN, chunk, completion, event, stream_of, words
from tests.rig import chat_body, eventually

USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


async def assert_relayed(rig, script):
    rig.model.script = script
    assert (await rig.ask(stream=True)).raw == b"".join(script)
    assert rig.record["outcome"] == "passed"


async def test_r17_bytes_may_arrive_one_at_a_time(rig):
    whole = b"".join(stream_of(chunk("안녕하"), chunk("세요 🙂")))
    await assert_relayed(rig, [bytes([byte]) for byte in whole])
    assert rig.guard.texts[-1] == "안녕하세요 🙂"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_r18_only_cr_and_lf_end_a_line(rig, newline):
    text = "a\u2028b\u2029c\x85d"
    await assert_relayed(rig, [each.replace(b"\n", newline) for each in stream_of(chunk(text))])
    assert rig.guard.texts[-1] == text


async def test_r19_the_usage_chunk_is_relayed_and_ends_nothing(rig):
    usage = event({"choices": [], "usage": USAGE})
    await assert_relayed(rig, [chunk("Hi"), usage, chunk(" there", "stop"), usage, DONE])


async def test_r28_events_without_content_keep_their_place(rig):
    extras = [chunk({"refusal": "No."}), b": ping\n\n", chunk({"annotations": [{"type": "a"}]})]
    await assert_relayed(rig, stream_of(chunk("Hi"), *extras, chunk(), chunk("!")))


@pytest.mark.parametrize("output", [{}, None], ids=["guarded", "prompt-only"])
@pytest.mark.parametrize(
    "ending",
    [
        [CUT],
        [],
        [b'data: {"choi'],
        [chunk("b", index=1), chunk(finish="stop")],
        [b"event: error\ndata: {}\n\n", DONE],
        [event({"error": {"message": "engine died"}}), DONE],
    ],
    ids=["reset", "quiet close", "mid-event", "one of two", "unraised error", "error event"],
)
async def test_r20_r21_a_cut_stream_raises_in_the_sdk(rig, output, ending):
    await rig.start(output=output)
    rig.model.script = [*words("Half an answer " * 9), *ending]
    with pytest.raises(openai.APIError):
        [each async for each in await rig.open_stream()]
    assert rig.record["outcome"] == "upstream_error"
    reply = await rig.ask(stream=True)
    assert "error" in reply.last
    assert DONE not in reply.raw


async def test_a_cut_whole_reply_is_a_502(rig):
    rig.model.script = [b'{"choices": [', CUT]
    assert (await rig.ask()).status == 502


async def test_a_dead_upstream_is_a_502(rig, stream):
    await rig.start()
    await rig.model.stop()
    reply = await rig.ask(stream=stream)
    assert (reply.status, rig.record["error"]) == (502, "upstream_unavailable")


@pytest.mark.parametrize("before", [[], [chunk("Hi")]], ids=["no headers", "mid-stream"])
async def test_a_silent_upstream_times_out(rig, before):
    await rig.start(upstream={"timeout_s": 0.2})
    rig.model.script = [*before, asyncio.Event()]
    assert (await rig.ask(stream=True)).error_code == "upstream_timeout"


async def test_a_redirect_does_not_lead_the_client_around_the_gateway(rig):
    rig.model.status, rig.model.headers = 307, {"location": rig.model.url}
    reply = await rig.ask()
    assert (reply.status, len(rig.model.calls)) == (502, 1)


async def test_r27_the_request_is_forwarded_byte_for_byte(rig):
    raw = b'{ "messages":[{"role":"user","content":"\\u0048i"}],\n"enable_thinking":false,"x":1.50}'
    headers = {"x-custom": "1", "content-type": "text/plain; charset=utf-16", "x-weirgate-run": "r"}
    await rig.request("POST", "/v1/chat/completions?api-version=1", data=raw, headers=headers)
    [call] = rig.model.calls
    assert (call.raw, call.query, call.headers["x-custom"]) == (raw, "api-version=1", "1")
    assert call.headers["content-type"] == "application/json"
    assert "x-weirgate-run" not in call.headers


@pytest.mark.parametrize("status", [400, 401, 429, 500, 503])
async def test_r30_an_upstream_error_is_relayed_and_not_retried(rig, stream, status):
    rig.model.replies({"error": {"message": "Slow down."}}, status)
    rig.model.headers = {"retry-after": "7", "x-ratelimit-remaining-requests": "0"}
    reply = await rig.ask(stream=stream)
    assert (reply.status, reply.raw) == (status, rig.model.script[0])
    assert {name: reply.headers[name] for name in rig.model.headers} == rig.model.headers
    assert (len(rig.model.calls), rig.record["outcome"]) == (1, "upstream_error")


async def test_an_upstream_cannot_forge_the_gateways_headers(rig):
    rig.model.headers = {"x-weirgate-action": "block"}
    assert (await rig.ask()).headers.getall("x-weirgate-action") == ["pass"]


async def test_a_blocked_reply_keeps_its_usage_and_rate_limits(rig):
    rig.model.replies(completion({"content": FORBIDDEN}, usage=USAGE))
    rig.model.headers = {"x-ratelimit-remaining-tokens": "9"}
    reply = await rig.ask()
    assert (reply.last["usage"], reply.headers["x-ratelimit-remaining-tokens"]) == (USAGE, "9")
    assert reply.headers["x-weirgate-action"] == "block"


async def test_models_are_relayed(rig):
    await rig.start()
    rig.model.replies({"object": "list", "data": [{"id": "m"}]})
    assert [model.id async for model in rig.sdk.models.list()] == ["m"]
    assert (rig.record["route"], rig.record["outcome"]) == ("/v1/models", "passed")


@pytest.mark.parametrize(
    ("stream", "sent"),
    [(False, []), (True, []), (True, words("Some text " * 9))],
    ids=["whole", "before the first token", "mid-stream"],
)
async def test_r34_r36_a_client_that_leaves_stops_the_model_and_is_recorded(rig, stream, sent):
    await rig.start()
    rig.model.script = [*sent, asyncio.Event()]
    asking = asyncio.create_task(rig.ask(stream=stream))
    await eventually(lambda: rig.model.open_calls and len(rig.guard.calls) > bool(sent))
    asking.cancel()
    await eventually(lambda: rig.model.open_calls == 0)
    assert (await rig.late_record())["outcome"] == "disconnected"


async def test_r36_a_client_that_leaves_during_the_input_check_costs_no_model_call(rig):
    await rig.start()
    rig.guard.hold = asyncio.Event()
    asking = asyncio.create_task(rig.ask())
    await eventually(lambda: rig.guard.open_calls)
    asking.cancel()
    await eventually(lambda: rig.guard.open_calls == 0)
    assert ((await rig.late_record())["outcome"], rig.model.calls) == ("disconnected", [])


async def test_r37_r38_r39_hundreds_of_streams_run_at_once_after_a_burst_of_cancellations(rig):
    count = 200
    await rig.start(limits={"concurrent_requests": count})
    resume = asyncio.Event()
    rig.model.script = stream_of(resume, chunk("Hi"))

    async def fill():
        asking = [asyncio.create_task(rig.ask(stream=True)) for _ in range(count)]
        await eventually(lambda: rig.model.open_calls == count)
        return asking

    for task in await fill():
        task.cancel()
    await eventually(lambda: rig.model.open_calls == 0 and len(rig.records) == count)
    asking = await fill()
    resume.set()
    assert [reply.text for reply in await asyncio.gather(*asking)] == ["Hi"] * count
    assert await rig.metric("weirgate_requests_in_flight") == 0


async def test_a_client_that_stops_reading_is_dropped(rig):
    await rig.start(output=None, limits={"client_timeout_s": 0.3})
    rig.model.script = [*[chunk("x" * 2**20)] * 30, asyncio.Event()]
    body = json.dumps(chat_body(stream=True))
    async with rig.http.post(f"{rig.url}/v1/chat/completions", data=body):
        assert (await rig.late_record())["outcome"] == "disconnected"
        await eventually(lambda: rig.model.open_calls == 0)
