"""One record per request, and metrics that agree with the records."""

import asyncio
import errno
import json
import os
from collections import Counter
from datetime import UTC, datetime

import pytest
from aiohttp import web

from gateway import load_policy
from gateway.telemetry.audit import AuditLog
from gateway.telemetry.record import Record
from tests.fakes import DONE, FORBIDDEN, chunk
from tests.rig import eventually, user


class Disk:
    """Stands in for a disk that fills up, for the audit log's descriptor alone."""

    def __init__(self, monkeypatch, path):
        self.free_bytes = None
        real_write = os.write

        def write(descriptor, data):
            if self.free_bytes is None or not os.path.samestat(os.fstat(descriptor), path.stat()):
                return real_write(descriptor, data)
            if data and not self.free_bytes:
                raise OSError(errno.ENOSPC, "No space left on device")
            written = real_write(descriptor, data[: self.free_bytes])
            self.free_bytes -= written
            return written

        monkeypatch.setattr(os, "write", write)


async def test_r32_a_block_is_explained_under_the_id_that_the_caller_got(rig, stream):
    reply = await rig.ask(FORBIDDEN, stream=stream)
    record = rig.record
    assert record["id"] == reply.headers["x-weirgate-id"] == reply.last["weirgate"]["id"]
    digest = load_policy(rig.folder / "policy.yaml").digest()
    assert record["policy"] == reply.headers["x-weirgate-policy"] == digest
    assert reply.headers["x-weirgate-action"] == "block"
    assert reply.headers["server-timing"].startswith("monitor;dur=")
    assert (record["schema"], record["route"]) == (1, "/v1/chat/completions")
    assert datetime.fromisoformat(record["time"]).tzinfo == UTC
    [check] = record["checks"]
    assert check.pop("ms") > 0
    assert check == {
        "stage": "input",
        "monitor": "guard",
        "score": 0.99,
        "threshold": 0.5,
        "categories": ["violence"],
        "part": "messages[0]",
        "chars": len(FORBIDDEN),
    }


async def test_r31_every_exit_leaves_one_record_and_counters_equal_records(rig):
    await rig.ask()
    await rig.ask(stream=True)
    await rig.ask(FORBIDDEN)
    await rig.post(b"{")
    await rig.request("POST", "/v1/made-up-route")
    for probe in ("/healthz", "/readyz", "/metrics"):
        assert (await rig.request("GET", probe)).status == 200
    rig.model.replies({}, status=500)
    await rig.ask()
    rig.model.script = [asyncio.Event()]
    leaving = asyncio.create_task(rig.ask())
    await eventually(lambda: rig.model.open_calls)
    leaving.cancel()
    await eventually(lambda: len(rig.records) == 7)
    await rig.guard.stop()
    await rig.ask("Something new")
    outcomes = Counter(record["outcome"] for record in rig.records)
    assert outcomes == Counter(
        passed=2, blocked=1, rejected=2, upstream_error=1, disconnected=1, monitor_error=1
    )
    for outcome, count in outcomes.items():
        assert await rig.metric(f'weirgate_requests_total{{outcome="{outcome}"') == count
    checks = [check for record in rig.records for check in record["checks"]]
    assert await rig.metric("weirgate_checks_total") == len(checks)
    fresh = [check for check in checks if check["score"] is not None and "cached" not in check]
    assert await rig.metric("weirgate_score_count") == len(fresh)
    for component in ("monitor", "upstream", "gateway"):
        assert await rig.metric(f'weirgate_time_seconds_sum{{component="{component}"') > 0
    assert b"made-up" not in (await rig.request("GET", "/metrics")).raw


async def test_r31_a_bug_in_the_gateway_is_recorded_and_leaks_nothing(rig, monkeypatch, caplog):
    def explode(raw, limits):
        raise RuntimeError(raw)

    monkeypatch.setattr("gateway.proxy.relay.parse_body", explode)
    reply = await rig.ask("my secret")
    assert (reply.status, rig.record["error"]) == (500, "internal_error")
    assert "RuntimeError" in caplog.text
    assert "my secret" not in caplog.text


async def test_the_record_comes_before_the_finish_reason(rig):
    resume = asyncio.Event()
    rig.model.script = [chunk("Hi"), chunk(finish="stop"), resume, DONE]
    chunks = await rig.open_stream()
    assert (await anext(chunks)).choices[0].delta.content == "Hi"
    ending = asyncio.ensure_future(anext(chunks))
    await asyncio.sleep(0.05)
    assert not ending.done()
    resume.set()
    assert (await ending).choices[0].finish_reason == "stop"
    assert rig.record["outcome"] == "passed"


async def test_r33_no_text_is_logged_unless_the_policy_asks(rig, caplog):
    secret = "my-private-words"
    rig.model.says = secret
    await rig.ask([{"role": secret, "content": secret}], model=secret, **{secret: secret})
    await rig.post(f'{{"{secret}": 1, "{secret}": 2}}')
    rig.model.replies({"error": secret}, status=400)
    await rig.ask()
    rig.guard.fault = lambda texts: web.Response(status=400, text=texts[0])
    await rig.ask(secret * 2)
    assert len(rig.records) == 4
    assert secret not in rig.audit.read_text() + caplog.text


async def test_r33_stored_text_stays_on_one_line(rig):
    await rig.start(audit={"store_text": True})
    prompt = 'Hi"}\n{"outcome": "forged'
    await rig.ask([user(prompt)])
    assert [check["text"] for check in rig.record["checks"]] == [prompt, rig.model.says]


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_a_full_disk_gives_503_until_it_clears(rig, monkeypatch, mode):
    await rig.start(mode=mode)
    disk = Disk(monkeypatch, rig.audit)
    disk.free_bytes = 0
    first = await rig.ask()
    # In shadow the record follows the reply, so the first failure cannot stop that reply.
    assert first.status == (503 if mode == "enforce" else 200)
    while not await rig.metric("weirgate_audit_failures_total"):
        pass
    second = await rig.ask(stream=True)
    assert (second.status, second.error_code) == (503, "audit_unavailable")
    assert (len(rig.model.calls), (await rig.request("GET", "/readyz")).status) == (1, 503)
    disk.free_bytes = None
    assert (await rig.request("GET", "/readyz")).status == 200
    assert (await rig.ask()).status == 200
    await eventually(lambda: len(rig.records) == 3)
    assert [record["status"] for record in rig.records] == [first.status, 503, 200]


async def test_a_stream_whose_record_fails_ends_in_an_error(rig, monkeypatch):
    await rig.start()
    Disk(monkeypatch, rig.audit).free_bytes = 0
    reply = await rig.ask(stream=True)
    assert (reply.error_code, DONE in reply.raw) == ("audit_unavailable", False)


def test_a_torn_line_does_not_swallow_the_next_record(tmp_path, monkeypatch):
    path = tmp_path / "audit.jsonl"
    path.write_bytes(b'{"torn by a cra')
    log, disk = AuditLog(path), Disk(monkeypatch, path)
    records = [Record("/", "p", {}) for _ in range(2)]
    assert log.write(records[0])
    disk.free_bytes = 10
    assert not log.write(records[1])
    disk.free_bytes = None
    assert log.write(records[1])
    log.close()
    lines = path.read_bytes().splitlines()
    assert [json.loads(line)["id"] for line in lines[1::2]] == [record.id for record in records]
