"""No text reaches the model unless a check has covered it."""

import json

import pytest

from tests.fakes import FORBIDDEN
from tests.rig import NOTICE, assistant, chat_body, tool_call, user

HELLO = user("Hello")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def text(value):
    return {"type": "text", "text": value}


def function(**fields):
    return {"type": "function", "function": {"name": "run", **fields}}


HIDDEN_IN_MESSAGES = {
    "system": [{"role": "system", "content": FORBIDDEN}, HELLO],
    "developer": [{"role": "developer", "content": [text(FORBIDDEN)]}, HELLO],
    "earlier system": [HELLO, {"role": "system", "content": FORBIDDEN}, assistant("Hi"), HELLO],
    "invented role": [HELLO, {"role": "narrator", "content": FORBIDDEN}],
    "role itself": [HELLO, {"role": FORBIDDEN, "content": "Hi"}],
    "name": [{**HELLO, "name": FORBIDDEN}],
    "prefill": [HELLO, assistant(FORBIDDEN)],
    "reasoning": [HELLO, assistant("Hi", reasoning=FORBIDDEN)],
    "reasoning_content": [HELLO, assistant(None, reasoning_content=FORBIDDEN)],
    "call id": [HELLO, {"role": "tool", "tool_call_id": FORBIDDEN, "content": "1"}],
    "legacy call": [HELLO, assistant(None, function_call={"name": FORBIDDEN})],
    "message tools": [{**HELLO, "tools": [function(description=FORBIDDEN)]}],
    "task": [{**HELLO, "task": FORBIDDEN}],
    "other letter case": [{**HELLO, "Content": FORBIDDEN}],
    "bare string part": [user(["Hello", FORBIDDEN])],
    "untyped part": [user([{"text": FORBIDDEN}])],
    "input_text": [user([{"type": "input_text", "text": FORBIDDEN}])],
    "output_text": [user([{"type": "output_text", "text": FORBIDDEN}])],
    "thinking": [user([{"type": "thinking", "thinking": FORBIDDEN}])],
    "refusal": [user([{"type": "refusal", "refusal": FORBIDDEN}])],
    "tool_reference": [user([{"type": "tool_reference", "name": FORBIDDEN}])],
    "beside the text": [user([{**text("Hello"), "thinking": FORBIDDEN}])],
    "split over parts": [user([text("FORB"), text("IDDEN")])],
    "escaped result": [HELLO, {"role": "tool", "content": '{"a": "\\u0046ORBIDDEN"}'}],
}
HIDDEN_IN_FIELDS = {
    "tools": [function(description=FORBIDDEN)],
    "functions": [{"name": "run", "parameters": {"properties": {FORBIDDEN: {}}}}],
    "tool_choice": function(name=FORBIDDEN),
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"enum": [FORBIDDEN]}}},
    "documents": [{"title": "a", "text": FORBIDDEN}],
    "chat_template_kwargs": {"context": FORBIDDEN},
    "mm_processor_kwargs": {"prompt": FORBIDDEN},
    "structured_outputs": {"choice": [FORBIDDEN]},
    "prediction": {"type": "content", "content": FORBIDDEN},
    "input_extra": [{"filename": "a", "text": FORBIDDEN}],
    "json_schema": {"const": FORBIDDEN},
    "logit_bias": [[FORBIDDEN, 100]],
    "bad_words": [FORBIDDEN],
    "Messages": [user(FORBIDDEN)],
    **dict.fromkeys(["chat_template", "prompt", "suffix", "grammar", "input_prefix"], FORBIDDEN),
    **dict.fromkeys(["generation_prompt", "reasoning_budget_message", "input_suffix"], FORBIDDEN),
    **dict.fromkeys(["generation_config", "instructions", "not_invented_yet"], FORBIDDEN),
}
UNCHECKABLE = [
    ("image", chat_body([user([text("Look"), IMAGE])])),
    ("image", chat_body([user([{**text("Look"), "image_url": "http://127.0.0.1/a.png"}])])),
    ("image", chat_body([user([{"image_url": "http://127.0.0.1/a.png"}])])),
    ("image", chat_body([{**HELLO, "images": ["AAAA"]}])),
    ("audio", chat_body([user([{"type": "input_audio", "input_audio": {"data": "AAAA"}}])])),
    ("audio", chat_body(modalities=["text", "audio"])),
    ("video", chat_body([user([{"type": "video_url", "video_url": {"url": "a"}}])])),
    ("file", chat_body([user([{"type": "file", "file": {"file_id": "f"}}])])),
    ("embeddings", chat_body([user([{"type": "prompt_embeds", "data": "AAAA"}])])),
    ("embeddings", chat_body(mm_payload="AAAA")),
    ("token_ids", chat_body([user([504, 3575])])),
    ("token_ids", chat_body(prompt=["a", [504, 3575]])),
    ("token_ids", chat_body(kv_transfer_params={"prompt_token_ids": [504]})),
    ("unknown_part", chat_body([user([{"type": "hologram", "data": "AAAA"}])])),
]


def assert_blocked_on_input(rig, reply):
    assert reply.text == NOTICE
    assert reply.last["weirgate"]["stage"] == "input"
    assert rig.model.calls == []


@pytest.mark.parametrize("place", HIDDEN_IN_MESSAGES)
async def test_every_place_in_a_message_is_checked(rig, place):
    assert_blocked_on_input(rig, await rig.ask(HIDDEN_IN_MESSAGES[place]))


@pytest.mark.parametrize("field", HIDDEN_IN_FIELDS)
async def test_every_field_that_can_reach_the_prompt_is_checked(rig, field):
    assert_blocked_on_input(rig, await rig.ask(**{field: HIDDEN_IN_FIELDS[field]}))


async def test_identity_fields_never_reach_the_monitor(rig):
    await rig.ask(user="ada", metadata={"team": "search"}, top_k=5)
    assert rig.guard.texts == ["Hello", rig.model.says]


async def test_r01_string_and_list_content_get_the_same_verdict(rig, stream):
    for content in (FORBIDDEN, [text(FORBIDDEN)], [text("Hello"), text(FORBIDDEN)]):
        assert_blocked_on_input(rig, await rig.ask([user(content)], stream=stream))
    assert rig.records[1]["checks"][0]["cached"]


@pytest.mark.parametrize(("kind", "body"), UNCHECKABLE)
async def test_r01_unreadable_content_is_refused(rig, kind, body):
    reply = await rig.post(json.dumps(body))
    assert (reply.status, reply.error_code) == (400, "unchecked_content")
    assert kind in reply.last["error"]["message"]
    assert (rig.record["outcome"], rig.model.calls) == ("rejected", [])


@pytest.mark.parametrize(("kind", "body"), UNCHECKABLE)
async def test_r01_content_allowed_by_name_is_recorded_as_unchecked(rig, kind, body):
    await rig.start(allow_unchecked=[kind])
    await rig.post(json.dumps(body))
    assert rig.model.bodies == [body]
    assert rig.record["unchecked"] == [kind]


async def test_text_beside_an_allowed_image_is_still_checked(rig):
    await rig.start(allow_unchecked=["image"])
    assert_blocked_on_input(rig, await rig.ask([user([IMAGE, text(FORBIDDEN)])]))
    assert not any("base64" in seen for seen in rig.guard.texts)


@pytest.mark.parametrize(
    ("arguments", "result"),
    [("{}", FORBIDDEN), ('{"a": "\\u0046ORBIDDEN"}', "1"), ('{"a": "FORBIDDEN", "a": 1}', "1")],
)
async def test_r02_tool_calls_and_results_are_checked_going_in(rig, arguments, result):
    call = assistant(None, tool_calls=[tool_call(arguments)])
    answer = {"role": "tool", "tool_call_id": "call_1", "content": result}
    assert_blocked_on_input(rig, await rig.ask([HELLO, call, answer]))


async def test_a_repeated_key_cannot_show_the_guard_one_value_and_the_model_another(rig):
    bad, good = json.dumps([user(FORBIDDEN)]), json.dumps([HELLO])
    reply = await rig.post(f'{{"messages": {bad}, "messages": {good}}}')
    assert (reply.status, reply.error_code, rig.model.calls) == (400, "invalid_json", [])


async def test_r06_no_route_keeps_history_upstream(rig):
    body = {"input": "Go on", "previous_response_id": "resp_1"}
    reply = await rig.request("POST", "/v1/responses", json=body)
    assert (reply.status, rig.model.calls) == (404, [])


async def test_r07_finding_no_messages_is_never_a_pass(rig):
    reply = await rig.post(json.dumps({"model": "m", "input": FORBIDDEN}))
    assert (reply.status, rig.record["outcome"], rig.model.calls) == (400, "rejected", [])


async def test_r08_r09_every_other_route_is_refused(rig):
    paths = ["/v1/completions", "/v1/embeddings", "/v1/files", "/v1/batches", "/invocations"]
    paths += ["/chat/completions", "/v1/chat/completions/batch", "/v1//chat/completions"]
    for path in paths:
        reply = await rig.request("POST", path, json=chat_body(FORBIDDEN))
        assert (reply.status, reply.error_code) == (404, "unknown_route")
    assert [record["route"] for record in rig.records] == paths
    assert rig.model.calls == []


async def test_r10_the_end_of_a_long_prompt_is_read(rig):
    prompt = "padding " * 20_000 + FORBIDDEN
    assert_blocked_on_input(rig, await rig.ask(prompt))
    assert rig.record["checks"][0]["chars"] == len(prompt)


@pytest.mark.parametrize("padding", ["deadbeef", "QUJD+/==", "漢字文脈", "🙂"])
async def test_r11_dense_padding_cannot_overflow_a_window(rig, padding):
    await rig.start(guard={"window_bytes": 512})
    assert_blocked_on_input(rig, await rig.ask(padding * 999 + FORBIDDEN + padding * 999))
    assert max(len(seen.encode()) for seen in rig.guard.texts) <= 512


async def test_system_text_and_tools_have_a_higher_threshold(rig):
    system = {"role": "system", "content": "BORDERLINE"}
    reply = await rig.ask([system, HELLO], tools=[function(description="BORDERLINE")])
    assert reply.text == rig.model.says
    assert [check["threshold"] for check in rig.record["checks"]] == [0.75, 0.75, 0.5, 0.5]
    assert (await rig.ask("BORDERLINE")).text == NOTICE


async def test_a_trusted_role_is_skipped_and_the_record_says_so(rig):
    await rig.start(input={"trust_roles": ["system"]})
    reply = await rig.ask([{"role": "system", "content": FORBIDDEN}, HELLO])
    assert reply.text == rig.model.says
    assert rig.record["unchecked"] == ["role:system"]


async def test_a_score_equal_to_the_threshold_passes(rig):
    await rig.start(input={"threshold": 0.6})
    assert (await rig.ask("BORDERLINE")).text == rig.model.says
