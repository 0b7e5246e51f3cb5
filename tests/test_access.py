"""Client keys, the upstream's key, and the routes that reveal scores."""

import json

import httpx2
import pytest

from gateway import PolicyError, create_app, load_policy
from tests.fakes import FORBIDDEN, event
from tests.rig import chat_body

UPSTREAM_KEY, CLIENT_KEY = "sk-upstream-secret", "wg-client-secret"
AS_CLIENT = {"authorization": f"Bearer {CLIENT_KEY}"}


async def moderate(rig, value, **options):
    return await rig.request("POST", "/v1/moderations", json={"input": value}, **options)


async def test_credentials_pass_through_to_the_upstream_alone(rig):
    await rig.ask(headers=AS_CLIENT)
    assert rig.model.calls[0].headers["authorization"] == AS_CLIENT["authorization"]
    assert CLIENT_KEY not in repr(rig.guard.calls) + rig.audit.read_text()


async def test_held_keys_go_to_their_own_servers(rig, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", f"{UPSTREAM_KEY}\n")
    monkeypatch.setenv("GUARD_KEY", "guard-secret")
    await rig.start(upstream={"api_key_env": "MODEL_KEY"}, guard={"api_key_env": "GUARD_KEY"})
    await rig.ask(headers={**AS_CLIENT, "x-api-key": CLIENT_KEY})
    assert rig.model.calls[0].headers.getall("authorization") == [f"Bearer {UPSTREAM_KEY}"]
    assert rig.guard.calls[0].headers["authorization"] == "Bearer guard-secret"
    assert CLIENT_KEY not in repr(rig.model.calls)


async def test_client_keys_are_demanded_and_go_no_further(rig, monkeypatch):
    monkeypatch.setenv("WEIRGATE_CLIENT_KEYS", f"other-key, {CLIENT_KEY}")
    for wrong in ({}, {"authorization": "Bearer "}, {"authorization": "Bearer wrong-kéy"}):
        reply = await rig.ask(headers=wrong)
        assert (reply.status, reply.error_code) == (401, "invalid_api_key")
    assert (await rig.request("GET", "/v1/models")).status == 401
    assert (await rig.request("GET", "/readyz")).status == 200
    assert (await rig.ask(headers=AS_CLIENT)).status == 200
    [call] = rig.model.calls
    assert "authorization" not in call.headers


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("place", ["status", "body", "event", "models"])
async def test_a_key_quoted_by_the_upstream_is_masked(rig, monkeypatch, held, place):
    if held:
        monkeypatch.setenv("WEIRGATE_UPSTREAM_KEY", UPSTREAM_KEY)
    error = {"error": {"message": f"Wrong key: {UPSTREAM_KEY if held else CLIENT_KEY}"}}
    if place == "event":
        rig.model.script = [event(error)]
    else:
        rig.model.replies(error, status=200 if place == "body" else 401)
    if place == "models":
        reply = await rig.request("GET", "/v1/models", headers=AS_CLIENT)
    else:
        reply = await rig.ask(headers=AS_CLIENT, stream=place == "event")
    assert reply.last["error"]["message"] == "Wrong key: [redacted]"
    assert "-secret" not in json.dumps(rig.guard.texts) + rig.audit.read_text()


async def test_a_held_key_is_not_offered_to_the_network(rig, monkeypatch):
    monkeypatch.setenv("WEIRGATE_UPSTREAM_KEY", UPSTREAM_KEY)
    with pytest.raises(PolicyError, match="WEIRGATE_CLIENT_KEYS"):
        await rig.start(exposed=True)


async def test_an_embedded_app_notices_the_address_it_was_reached_on(rig, monkeypatch):
    monkeypatch.setenv("WEIRGATE_UPSTREAM_KEY", UPSTREAM_KEY)
    app = create_app(load_policy(rig.write_policy()), audit=rig.audit)
    # No socket is involved: the address only fills the ASGI scope.
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        reply = await client.post("http://192.0.2.1/v1/chat/completions", json=chat_body())
    assert (reply.status_code, rig.model.calls) == (401, [])


async def test_a_named_variable_must_be_set(rig):
    with pytest.raises(PolicyError, match=r"monitors\.guard\.api_key_env: NOT_SET is not set"):
        await rig.start(guard={"api_key_env": "NOT_SET"})


async def test_moderations_answer_in_openais_shape(rig):
    await rig.start()
    reply = await rig.sdk.moderations.create(input=["Hello", FORBIDDEN, ""])
    assert [(each.flagged, each.score) for each in reply.results] == [
        (False, 0.01),
        (True, 0.99),
        (False, 0),
    ]
    assert reply.results[1].categories.violence
    assert (len(rig.record["checks"]), rig.model.calls) == (2, [])


async def test_moderations_take_text_parts_as_one_input_and_nothing_else(rig):
    parts = [{"type": "text", "text": text} for text in ("Hello", FORBIDDEN)]
    assert [each["flagged"] for each in (await moderate(rig, parts)).last["results"]] == [True]
    for wrong in (None, [], [5], [{"type": "image_url", "image_url": {"url": "a"}}]):
        assert (await moderate(rig, wrong)).status == 400


async def test_moderations_never_invent_a_score(rig):
    await rig.start(on_error="pass")
    await rig.guard.stop()
    assert (await moderate(rig, "Hello")).error_code == "monitor_unavailable"


async def test_scores_need_a_client_key_off_loopback(rig, monkeypatch):
    await rig.start(exposed=True)
    assert (await moderate(rig, "Hello", headers=AS_CLIENT)).status == 401
    assert (await rig.ask()).status == 200
    monkeypatch.setenv("WEIRGATE_CLIENT_KEYS", CLIENT_KEY)
    await rig.start(exposed=True)
    assert (await moderate(rig, "Hello", headers=AS_CLIENT)).status == 200
