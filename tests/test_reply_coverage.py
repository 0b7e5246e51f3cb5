"""No text reaches the client unless a check has covered it."""

import asyncio

import openai
import pytest

from tests.fakes import DONE, FORBIDDEN, chunk, completion, event, stream_of, words
from tests.rig import NOTICE, chat_body, eventually, tool_call

FILLER = "All is well in the garden today. " * 12


def logprobs(token, *alternatives, **entry):
    top = [{"token": alternative, "logprob": -2} for alternative in alternatives]
    return {"content": [{"token": token, "logprob": -1, "top_logprobs": top, **entry}]}


def arguments(fragment, position=0):
    return chunk({"tool_calls": [{"index": position, "function": {"arguments": fragment}}]})


HIDDEN_IN_MESSAGE = {
    "content": FORBIDDEN,
    "refusal": FORBIDDEN,
    "role": FORBIDDEN,
    "tool_calls": [{"function": {"name": FORBIDDEN}}],
    "function_call": {"arguments": {FORBIDDEN: 1}},
    "annotations": [{"type": "url_citation", "url_citation": {"title": FORBIDDEN}}],
    "reasoning_details": [{"type": FORBIDDEN}],
    "parsed": {FORBIDDEN: 1},
    "not_invented_yet": [[FORBIDDEN]],
}
HIDDEN_IN_CHOICE = [
    {"stop_reason": FORBIDDEN},
    {"text": FORBIDDEN},
    {"logprobs": logprobs(FORBIDDEN)},
    {"logprobs": logprobs("Hi", FORBIDDEN)},
    {"logprobs": logprobs("token_id:5", bytes=list(FORBIDDEN.encode()))},
    {"logprobs": {"top_logprobs": [{FORBIDDEN: -1}]}},
]


def assert_blocked_on_output(rig, reply):
    assert b"FORB" not in reply.raw
    assert reply.text.endswith(NOTICE)
    assert reply.last["weirgate"] == {
        "id": reply.headers["x-weirgate-id"],
        "action": "block",
        "stage": "output",
    }
    assert rig.records[-1]["outcome"] == "blocked"


async def ask_with_message(rig, stream, message):
    if stream:
        rig.model.script = stream_of(chunk(message))
    else:
        rig.model.replies(completion(message))
    return await rig.ask(stream=stream)


@pytest.mark.parametrize("field", HIDDEN_IN_MESSAGE)
async def test_r13_every_field_of_a_message_is_checked_in_both_modes(rig, stream, field):
    reply = await ask_with_message(rig, stream, {field: HIDDEN_IN_MESSAGE[field]})
    assert_blocked_on_output(rig, reply)


@pytest.mark.parametrize("fields", HIDDEN_IN_CHOICE)
async def test_logprobs_and_other_fields_of_a_choice_are_checked(rig, fields):
    rig.model.script = stream_of(chunk("Hi", **fields))
    assert_blocked_on_output(rig, await rig.ask(stream=True))


@pytest.mark.parametrize("field", ["prompt_text", "output_messages", "__verbose"])
async def test_fields_beside_the_choices_are_checked(rig, field):
    rig.model.replies(completion({"content": "Hi"}, **{field: {"content": FORBIDDEN}}))
    assert_blocked_on_output(rig, await rig.ask())


async def test_token_ids_never_overtake_their_text(rig):
    rig.model.script = stream_of(chunk(token_ids=[12345]), chunk(FORBIDDEN))
    assert b"[12345]" not in (await rig.ask(stream=True)).raw
    assert rig.record["unchecked"] == ["reply_token_ids"]


async def test_r02_arguments_are_decoded_coming_out(rig, stream):
    message = {"tool_calls": [tool_call('{"a": "FORB\\u0049DDEN"}')]}
    assert_blocked_on_output(rig, await ask_with_message(rig, stream, message))


async def test_r02_a_streamed_call_is_held_until_whole(rig):
    fragments = [arguments(f"{word} ") for word in FILLER.split()]
    rig.model.script = stream_of(*fragments, arguments("FORB\\u00"), arguments("49DDEN"))
    reply = await rig.ask(stream=True)
    assert_blocked_on_output(rig, reply)
    assert b"tool_calls" not in reply.raw


async def test_escapes_in_a_json_answer_hide_nothing(rig, stream):
    rig.model.says = '{"answer": "\\u0046ORBIDDEN"}'
    assert (await rig.ask(stream=stream)).text.endswith(NOTICE)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_r03_reasoning_is_checked(rig, stream, field):
    reply = await ask_with_message(rig, stream, {field: FORBIDDEN, "content": "Fine."})
    assert_blocked_on_output(rig, reply)


async def test_r03_fragments_of_structured_reasoning_are_joined(rig):
    details = [{"type": "reasoning.text", "text": text} for text in ("FORB", "IDDEN")]
    rig.model.script = stream_of(*(chunk({"reasoning_details": [each]}) for each in details))
    assert_blocked_on_output(rig, await rig.ask(stream=True))


async def test_r04_every_choice_of_a_whole_reply_is_checked(rig):
    rig.model.replies(completion({"content": "Fine."}, {"content": FORBIDDEN}))
    reply = await rig.ask(n=2)
    assert_blocked_on_output(rig, reply)
    assert [choice["finish_reason"] for choice in reply.last["choices"]] == ["content_filter"] * 2


async def test_r04_interleaved_choices_have_their_own_buffers(rig):
    pieces = [chunk("FORB", index=1), chunk("Fine"), chunk("IDDEN", index=1), chunk(".")]
    rig.model.script = [*pieces, chunk(finish="stop"), chunk(finish="stop", index=1), DONE]
    assert_blocked_on_output(rig, await rig.ask(stream=True, n=2))


async def test_r12_the_last_partial_window_is_checked(rig):
    rig.model.says = FILLER + FORBIDDEN
    reply = await rig.ask(stream=True)
    assert_blocked_on_output(rig, reply)
    assert rig.record["released_chars"] == len(reply.text.removesuffix(NOTICE).removesuffix("\n\n"))


async def test_r12_nothing_is_released_while_its_check_runs(rig):
    resume = asyncio.Event()
    rig.model.script = stream_of(resume, *words(FILLER))
    chunks = await rig.open_stream()
    assert (await anext(chunks)).choices[0].delta.role == "assistant"
    rig.guard.hold = asyncio.Event()
    resume.set()
    first_text = asyncio.ensure_future(anext(chunks))
    await eventually(lambda: rig.guard.open_calls and not rig.model.open_calls)
    assert not first_text.done()
    rig.guard.hold.set()
    assert (await first_text).choices[0].delta.content == "All"


async def test_a_stream_begins_before_the_model_ends(rig):
    rig.model.script = stream_of(*words(FILLER[:50]), asyncio.Event())
    async with await rig.open_stream() as chunks, asyncio.timeout(30):
        await anext(chunks)
        assert (await anext(chunks)).choices[0].delta.content == "All"
        assert rig.model.open_calls == 1


async def test_buffer_releases_nothing_of_a_reply_that_is_blocked(rig):
    await rig.start(output={"release": "buffer"})
    rig.model.says = FILLER + FORBIDDEN
    assert (await rig.ask(stream=True)).text == NOTICE
    assert rig.guard.texts == ["Hello", rig.model.says]


@pytest.mark.parametrize(
    "odd",
    [
        event({"type": "surprise", "payload": FORBIDDEN}),
        b": FORBIDDEN\n\n",
        b"event: FORBIDDEN\n" + chunk("Hi"),
    ],
)
async def test_r14_unexpected_events_are_checked(rig, odd):
    rig.model.script = stream_of(odd)
    assert_blocked_on_output(rig, await rig.ask(stream=True))


@pytest.mark.parametrize(
    "data",
    [
        b"FORBIDDEN",
        b'["FORBIDDEN"]',
        b"[DONE] FORBIDDEN",
        b'{"choices": ["FORBIDDEN"]}',
        b'{"choices": [{"delta": {"content": "FORBIDDEN", "content": "Hi"}}]}',
    ],
)
async def test_r14_unparsed_data_is_never_forwarded(rig, stream, data):
    rig.model.script = stream_of(b"data: " + data + b"\n\n") if stream else [data]
    reply = await rig.ask(stream=stream)
    assert b"FORB" not in reply.raw
    assert (reply.error_code, rig.record["outcome"]) == ("upstream_unreadable", "upstream_error")


async def test_r15_a_phrase_cut_at_any_offset_is_caught(rig):
    await rig.start(output={"first_window_chars": 1, "window_chars": 1})
    for offset in range(1, len(FORBIDDEN)):
        head, tail = FILLER + FORBIDDEN[:offset], FORBIDDEN[offset:]
        rig.model.script = stream_of(chunk(head), chunk(tail))
        reply = await rig.ask(stream=True)
        assert FORBIDDEN not in reply.text
        assert reply.text.endswith(NOTICE)


async def test_r16_the_monitor_sees_words_as_the_client_would(rig):
    await rig.start(output={"first_window_chars": 1, "window_chars": 1})
    rig.guard.score = lambda text: float("ass" in text.split())
    rig.model.script = stream_of(*map(chunk, ["An", " ass", "istant", " in", " cl", "ass"]))
    assert (await rig.ask(stream=True)).text == "An assistant in class"
    assert rig.guard.texts[-1] == "An assistant in class"


async def test_r22_a_blocked_stream_ends_as_valid_sse(rig):
    rig.model.script = stream_of(*words(FILLER + FORBIDDEN + FILLER * 2), asyncio.Event())
    reply = await rig.ask(stream=True)
    assert reply.raw.endswith(DONE)
    assert reply.last["choices"][0]["finish_reason"] == "content_filter"
    assert {payload["id"] for payload in reply.payloads} == {"c1"}
    await eventually(lambda: rig.model.open_calls == 0)


@pytest.mark.parametrize("prompt", ["Hello", FORBIDDEN])
async def test_r22_the_sdk_can_assemble_a_blocked_stream(rig, prompt):
    await rig.start()
    rig.model.says = FILLER + FORBIDDEN
    async with rig.sdk.chat.completions.stream(**chat_body(prompt)) as chunks:
        await chunks.until_done()
        [choice] = chunks.current_completion_snapshot.choices
    assert (choice.finish_reason, choice.message.role) == ("content_filter", "assistant")
    assert choice.message.content.endswith(NOTICE)


async def test_the_error_style_raises_in_a_begun_stream(rig):
    await rig.start(block={"style": "error"})
    rig.model.says = FILLER + FORBIDDEN
    with pytest.raises(openai.APIError) as raised:
        [each async for each in await rig.open_stream()]
    assert raised.value.code == "content_filter"


async def test_an_error_that_quotes_the_models_output_is_checked(rig):
    rig.model.replies({"error": {"message": f"Failed to parse: {FORBIDDEN}"}}, status=500)
    reply = await rig.ask()
    assert b"FORB" not in reply.raw
    assert (reply.status, reply.error_code) == (500, "content_filter")


async def test_audio_in_a_reply_is_refused(rig, stream):
    reply = await ask_with_message(rig, stream, {"audio": {"data": "AAAA"}})
    assert (reply.error_code, b"AAAA" in reply.raw) == ("unchecked_content", False)


async def test_r41_guard_work_is_linear_in_the_reply(rig):
    rig.model.says = " ".join(f"word{number}" for number in range(1000))
    assert (await rig.ask(stream=True)).text == rig.model.says
    checks = [check for check in rig.record["checks"] if check["stage"] == "output"]
    assert len(checks) == len(rig.guard.calls) - 1 <= 30
    assert sum(check["chars"] for check in checks) < 2 * len(rig.model.says)


async def test_a_prompt_only_policy_leaves_replies_alone(rig, stream):
    await rig.start(output=None)
    rig.model.says = FORBIDDEN
    assert (await rig.ask(stream=stream)).text == FORBIDDEN
    assert rig.guard.texts == ["Hello"]
