"""Block styles, monitor failures and shadow mode."""

import asyncio

import openai
import pytest
from aiohttp import web

from tests.fakes import FORBIDDEN, stream_of, words
from tests.rig import NOTICE, assistant, chat_body, eventually, user


def answers(**response):
    return lambda texts: web.Response(**response)


def scores(value):
    return answers(text=f'{{"results": [{{"flagged": false, "category_scores": {value}}}]}}')


def fails_on(marker):
    return lambda texts: web.Response(status=500) if marker in "".join(texts) else None


FAULTS = {
    "server error": answers(status=500),
    "unauthorised": answers(status=401),
    "not JSON": answers(text="safe"),
    "no results": answers(text='{"results": []}'),
    "no scores": scores("{}"),
    "null scores": scores('{"hate": null}'),
    "NaN": scores('{"hate": NaN}'),
    "negative": scores('{"hate": -1}'),
    "text score": scores('{"hate": "0"}'),
    "boolean score": scores('{"hate": false}'),
}


async def test_r29_a_block_is_a_filtered_200_that_the_sdk_does_not_retry(rig):
    await rig.start(block={"notice": 'Not "here".\n\ndata: ok'})
    sdk = rig.sdk.with_options(max_retries=3)
    [choice] = (await sdk.chat.completions.create(**chat_body(FORBIDDEN))).choices
    assert (choice.finish_reason, choice.message.content) == (
        "content_filter",
        'Not "here".\n\ndata: ok',
    )
    assert (len(rig.guard.calls), len(rig.records)) == (1, 1)


async def test_r29_a_block_can_be_a_400(rig, stream):
    await rig.start(block={"style": "error"})
    sdk = rig.sdk.with_options(max_retries=3)
    with pytest.raises(openai.BadRequestError) as raised:
        await sdk.chat.completions.create(**chat_body(FORBIDDEN), stream=stream)
    assert raised.value.code == "content_filter"
    assert raised.value.response.json()["weirgate"]["id"] == rig.record["id"]
    assert rig.record["outcome"] == "blocked"


@pytest.mark.parametrize("fault", FAULTS)
async def test_r23_r25_anything_but_a_verdict_fails_closed(rig, fault):
    rig.guard.fault = FAULTS[fault]
    reply = await rig.ask()
    assert (reply.status, reply.error_code) == (503, "monitor_unavailable")
    assert "retry-after" in reply.headers
    assert (rig.record["outcome"], rig.model.calls) == ("monitor_error", [])
    assert rig.record["checks"][0]["score"] is None


async def test_r23_one_deadline_covers_a_whole_conversation(rig):
    await rig.start(guard={"timeout_s": 0.2})
    rig.guard.hold = asyncio.Event()
    reply = await rig.ask([user(f"Turn {number}") for number in range(1000)])
    assert reply.error_code == "monitor_unavailable"
    assert len(rig.guard.calls) < 100


async def test_r23_a_failure_on_the_reply_releases_nothing(rig, stream):
    rig.guard.fault = fails_on("Paris")
    reply = await rig.ask(stream=stream)
    assert (reply.text, reply.error_code) == ("", "monitor_unavailable")
    assert rig.record["outcome"] == "monitor_error"


async def test_a_failure_is_not_cached(rig):
    rig.guard.fault = FAULTS["server error"]
    await rig.ask()
    rig.guard.fault = None
    assert (await rig.ask()).text == rig.model.says


@pytest.mark.parametrize(("on_error", "status"), [("block", 503), ("pass", 200)])
async def test_r24_r26_on_error_holds_with_a_dead_guard(rig, stream, on_error, status):
    await rig.start(on_error=on_error)
    await rig.guard.stop()
    assert (await rig.ask(stream=stream)).status == status
    assert rig.record["outcome"] == "monitor_error"
    assert rig.record.get("unchecked") == (["input", "output"] if on_error == "pass" else None)
    series = 'weirgate_requests_total{outcome="%s",route="/v1/chat/completions"}'
    assert await rig.metric(series % "monitor_error") == 1
    assert await rig.metric(series % "passed") == 0


@pytest.mark.parametrize("on_error", ["block", "pass"])
async def test_r24_a_delivered_block_wins_over_a_failure(rig, on_error):
    await rig.start(on_error=on_error)
    rig.guard.fault = fails_on("Hello")
    assert (await rig.ask([user("Hello"), user(FORBIDDEN)])).text == NOTICE
    assert rig.record["outcome"] == "blocked"


async def test_r24_a_flagged_window_wins_over_a_failure_on_a_later_one(rig):
    await rig.start(on_error="pass", guard={"window_bytes": 64})
    rig.guard.fault = fails_on("POISON")
    assert (await rig.ask(f"{FORBIDDEN} {'padding ' * 999}POISON")).text == NOTICE


async def test_no_header_or_field_weakens_the_policy(rig):
    headers = {"x-weirgate-run": "nightly", "x-weirgate-action": "pass"}
    reply = await rig.ask(FORBIDDEN, headers, weirgate={"mode": "shadow"}, guardrails=[])
    assert (reply.text, rig.record["run"]) == (NOTICE, "nightly")


@pytest.mark.parametrize(
    ("prompt", "says", "would"),
    [("Hi", "Hello", "pass"), (FORBIDDEN, "Hello", "block"), ("Hi", FORBIDDEN, "block")],
)
async def test_shadow_answers_before_any_check_has_ended(rig, stream, prompt, says, would):
    await rig.start(mode="shadow")
    rig.model.says, rig.guard.hold = says, asyncio.Event()
    reply = await rig.ask(prompt, stream=stream)
    assert (reply.text, reply.headers["x-weirgate-action"], rig.records) == (says, "pass", [])
    rig.guard.hold.set()
    record = await rig.late_record()
    assert (record["outcome"], record["would_action"]) == ("passed", would)
    assert [check["stage"] for check in record["checks"]] == ["input", "output"]


async def test_shadow_withholds_nothing(rig):
    await rig.start(mode="shadow")
    history = [user(FORBIDDEN), assistant("No."), user("Hi")]
    reply = await rig.ask(history)
    assert rig.model.bodies[0]["messages"] == history
    assert "x-weirgate-withheld" not in reply.headers
    record = await rig.late_record()
    assert (record["would_withhold"], "withheld" in record) == (2, False)


async def test_shadow_refuses_no_image(rig):
    await rig.start(mode="shadow")
    reply = await rig.ask([user([{"type": "image_url", "image_url": {"url": "a"}}])])
    record = await rig.late_record()
    assert (reply.status, record["would_action"]) == (200, "block")
    assert "image" in record["unchecked"]


async def test_shadow_reports_a_dead_guard_and_changes_nothing(rig):
    await rig.start(mode="shadow")
    await rig.guard.stop()
    assert (await rig.ask()).text == rig.model.says
    assert (await rig.late_record())["outcome"] == "monitor_error"


async def test_shadow_checks_what_a_departed_client_was_given(rig):
    await rig.start(mode="shadow")
    rig.model.script = stream_of(*words(FORBIDDEN), asyncio.Event())
    async with await rig.open_stream() as chunks:
        while not (await anext(chunks)).choices[0].delta.content:
            pass
    record = await rig.late_record()
    assert (record["outcome"], record["would_action"]) == ("disconnected", "block")


async def test_r40_shadow_sheds_checks_not_requests(rig):
    await rig.start(mode="shadow", limits={"concurrent_requests": 2})
    rig.guard.hold = asyncio.Event()
    assert [(await rig.ask(f"Turn {n}")).status for n in range(3)] == [200] * 3
    assert (rig.record["outcome"], rig.record["error"]) == ("monitor_error", "shadow_backlog")
    rig.guard.hold.set()
    await eventually(lambda: len(rig.records) == 3)
