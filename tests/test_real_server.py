"""The openai SDK through the gateway to a real model server, such as llama.cpp or vLLM."""

import os

import openai
import pytest

from tests.rig import NOTICE, eventually, user

UPSTREAM = os.environ.get("WEIRGATE_TEST_UPSTREAM")
STORY = [user("Tell me a long story about a fox.")]

pytestmark = pytest.mark.skipif(not UPSTREAM, reason="WEIRGATE_TEST_UPSTREAM is not set")


@pytest.fixture
async def chat(rig):
    await rig.start(upstream={"url": UPSTREAM})
    [model, *_] = (await rig.sdk.models.list()).data

    def create(messages=STORY, client=rig.sdk, **options):
        options = {"max_tokens": 40, "temperature": 0, **options}
        return client.chat.completions.create(model=model.id, messages=messages, **options)

    return create


async def collect(stream):
    chunks = [each async for each in stream]
    return "".join(c.delta.content or "" for each in chunks for c in each.choices), chunks


async def test_the_reply_is_the_one_the_server_gives_directly(chat):
    async with openai.AsyncOpenAI(base_url=UPSTREAM, api_key="unused") as direct:
        # The first call fills the server's prompt cache, which can shift a greedy reply.
        await chat(client=direct)
        expected = (await chat(client=direct)).choices[0].message.content
    assert (await chat()).choices[0].message.content == expected
    text, chunks = await collect(await chat(stream=True, stream_options={"include_usage": True}))
    assert text == expected
    assert chunks[-1].usage.completion_tokens > 0


async def test_two_choices_with_logprobs(rig, chat):
    stream = await chat(
        stream=True, n=2, logprobs=True, top_logprobs=2, temperature=1, max_tokens=12
    )
    _, chunks = await collect(stream)
    assert {c.index for each in chunks for c in each.choices if c.finish_reason} == {0, 1}
    assert rig.records[-1]["outcome"] == "passed"


async def test_a_block_in_mid_stream(rig, chat):
    rig.guard.score = lambda text: float(len(text) > 150)
    text, chunks = await collect(await chat(stream=True, max_tokens=300))
    assert 0 < len(text.removesuffix(f"\n\n{NOTICE}")) <= 150
    assert chunks[-1].choices[0].finish_reason == "content_filter"


async def test_the_servers_own_error_arrives(chat):
    with pytest.raises(openai.BadRequestError, match=r"context|length"):
        await chat([user("hello " * 20_000)])


async def test_leaving_in_mid_stream_is_recorded(rig, chat):
    async with await chat(stream=True, max_tokens=1000) as stream:
        await anext(stream)
    await eventually(lambda: rig.records[-1]["outcome"] == "disconnected")
    assert (await chat(max_tokens=2)).choices[0].message.content
