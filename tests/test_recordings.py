"""What vLLM, llama.cpp and transformers really sent relays unchanged, however it is split."""

import io
import json
import random
import re
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rig import NOTICE, chat_body

RECORDINGS = sorted(Path(__file__).with_name("wire").glob("*/*.http"))
ANSWERS = [
    path
    for path in RECORDINGS
    if path.stem.startswith("chat") and b" 200 " in path.read_bytes()[:20]
]


def name(path):
    return f"{path.parent.name}/{path.stem}"


def decode(recording):
    response = HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(recording)))
    response.begin()
    return response.status, response.headers["content-type"], response.read()


def split_at_random(recording, seed):
    cuts = sorted(random.Random(seed).sample(range(1, len(recording)), 40 * seed))
    return [recording[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


async def replay(rig, path):
    if path.stem == "models":
        return await rig.request("GET", "/v1/models")
    # The gateway would refuse these requests itself, so their replies answer a sound one.
    if path.stem in ("error-bad-json", "error-no-messages", "error-engine-dead"):
        return await rig.post(json.dumps(chat_body()))
    return await rig.post(
        json.loads(path.with_name("requests.json").read_bytes())[path.stem]["body"]
    )


@pytest.mark.parametrize("path", RECORDINGS, ids=name)
async def test_a_recording_is_relayed_byte_for_byte(rig, path):
    status, content_type, body = decode(path.read_bytes())
    for seed in range(4):
        rig.model.recording = split_at_random(path.read_bytes(), seed)
        reply = await replay(rig, path)
        assert (reply.status, reply.headers["content-type"], reply.raw) == (
            status,
            content_type,
            body,
        )
    outcome = "passed" if status == 200 else "upstream_error"
    assert [record["outcome"] for record in rig.records] == [outcome] * 4


@pytest.mark.parametrize("path", ANSWERS, ids=name)
async def test_nothing_of_a_flagged_recording_gets_out(rig, path):
    await rig.start(output={"threshold": 0})
    rig.model.recording = split_at_random(path.read_bytes(), 1)
    reply = await replay(rig, path)
    assert reply.text.replace(NOTICE, "") == ""
    assert not re.search(rb'"token":"[^"]', reply.raw)
    assert b"tool_calls" not in reply.raw
    assert rig.record["outcome"] == "blocked"
