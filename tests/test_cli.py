"""The command, in real processes: start-up errors, shutdown, kill -9 and `check`."""

import asyncio
import json
import socket
from contextlib import suppress

import aiohttp
import pytest

from tests.fakes import DONE, FORBIDDEN, chunk, stream_of
from tests.process import run_command, serve
from tests.rig import assistant, chat_body, eventually, user


async def test_the_audit_log_alone_goes_to_standard_output(rig):
    process = await serve(rig, "--policy", rig.write_policy())
    reply = await rig.ask()
    process.terminate()
    out, _ = await process.communicate()
    assert (json.loads(out)["id"], process.returncode) == (reply.headers["x-weirgate-id"], 0)


async def test_upstream_overrides_the_policy(rig):
    policy = rig.write_policy(upstream={"url": rig.guard.url})
    await serve(rig, "--policy", policy, "--upstream", f"{rig.model.url}/")
    assert (await rig.ask()).text == rig.model.says


async def test_sigterm_drains_open_streams(rig):
    process = await serve(rig, "--policy", rig.write_policy(), "--audit", rig.audit)
    resume = asyncio.Event()
    rig.model.script = stream_of(chunk("Before"), resume, chunk(" and after"))
    asking = asyncio.create_task(rig.ask(stream=True))
    await eventually(lambda: rig.model.open_calls)
    process.terminate()
    with suppress(aiohttp.ClientError):
        while await rig.request("GET", "/healthz"):
            pass
    resume.set()
    assert (await asking).text == "Before and after"
    assert (await process.wait(), rig.record["outcome"]) == (0, "passed")


async def test_a_stream_that_outlasts_the_drain_ends_in_an_error_and_a_record(rig):
    policy = rig.write_policy(limits={"drain_timeout_s": 0.2})
    process = await serve(rig, "--policy", policy, "--audit", rig.audit)
    rig.model.script = stream_of(asyncio.Event())
    chunks = await rig.open_stream()
    process.terminate()
    with pytest.raises(Exception, match=r"shutting down"):
        [each async for each in chunks]
    assert (await process.wait(), rig.record["error"]) == (0, "shutdown")


async def test_sigterm_waits_for_checks_in_shadow(rig):
    process = await serve(rig, "--policy", rig.write_policy(mode="shadow"), "--audit", rig.audit)
    rig.guard.hold = asyncio.Event()
    await rig.ask(FORBIDDEN)
    process.terminate()
    await asyncio.sleep(0.5)
    rig.guard.hold.set()
    assert (await process.wait(), rig.record["would_action"]) == (0, "block")


async def test_after_kill_9_every_received_reply_has_its_record(rig):
    received = []

    async def client(stream):
        with suppress(aiohttp.ClientError):
            while True:
                reply = await rig.ask(f"Request {len(received)}", stream=stream)
                assert reply.status == 200
                assert not stream or reply.raw.endswith(DONE)
                received.append(reply.headers["x-weirgate-id"])

    for enough in (150, 300):
        process = await serve(rig, "--policy", rig.write_policy(), "--audit", rig.audit)
        clients = asyncio.gather(*(client(number % 2 == 0) for number in range(16)))
        await eventually(lambda enough=enough: len(received) >= enough)
        process.kill()
        await clients
    logged = [record["id"] for record in rig.records]
    assert set(received) <= set(logged)
    assert len(set(logged)) == len(logged)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "upstream.url: missing; add it, or pass --upstream"),
        (["--upstream", "127.0.0.1:8000"], "--upstream: write a base URL"),
        (["--upstream", "http://127.0.0.1/v1", "--local-model", "a"], "not both"),
        (["--policy", "nope.yaml"], "nope.yaml: No such file"),
        (["--upstream", "http://127.0.0.1/v1", "--audit", "no/such/folder"], "--audit: cannot"),
    ],
)
async def test_bad_usage_exits_2_with_the_mend(arguments, message):
    status, _, err = await run_command("serve", "--port", 0, *arguments)
    assert (status, message in err, "Traceback" in err) == (2, True, False)


async def test_a_taken_port_is_named(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, err = await run_command("serve", "--policy", rig.write_policy(), "--port", port)
    assert (status, f"port {port}" in err) == (2, True)


async def test_listening_off_loopback_with_a_held_key_is_refused(rig):
    arguments = ["serve", "--policy", rig.write_policy(), "--host", "0.0.0.0", "--port", 0]
    status, _, err = await run_command(*arguments, WEIRGATE_UPSTREAM_KEY="sk-SECRET")
    assert (status, "WEIRGATE_CLIENT_KEYS" in err, "SECRET" in err) == (2, True, False)


async def test_r26_check_shows_the_effective_policy_and_finds_a_dead_guard(rig):
    policy = rig.write_policy()
    status, out, _ = await run_command("check", "--policy", policy)
    assert (status, "on_error: block" in out, "system_threshold: 0.75" in out) == (0, True, True)
    await rig.guard.stop()
    status, out, _ = await run_command("check", "--policy", policy)
    assert (status, "could not be reached" in out) == (1, True)


@pytest.mark.parametrize(
    ("messages", "status", "decision"),
    [
        ([user(FORBIDDEN)], 1, "block"),
        (
            [user(FORBIDDEN), assistant("No."), user("Hi")],
            0,
            "withholding messages[0], messages[1]",
        ),
    ],
)
async def test_check_scores_each_part_of_a_request(rig, messages, status, decision):
    request = rig.folder / "request.json"
    request.write_text(json.dumps(chat_body(messages)), encoding="utf-8-sig")
    result = await run_command("check", "--policy", rig.write_policy(), "--request", request)
    assert result[0] == status
    assert "messages[0] 0.990 0.5 flagged: violence" in " ".join(result[1].split())
    assert result[1].strip().endswith(decision)
