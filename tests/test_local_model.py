"""`weirgate serve --local-model`, with a real model and the built-in monitor."""

import subprocess
import sys
from pathlib import Path

import psutil

from tests.process import run_command, serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_demo_shows_passes_blocks_and_records():
    demo = Path(__file__).parents[1] / "examples/demo.py"
    result = subprocess.run([sys.executable, demo], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Paris" in result.stdout
    assert result.stdout.count('audit record: {"schema":1') == 5


async def test_the_model_stays_on_loopback_and_stops_with_the_gateway(rig):
    process = await serve(rig, "--local-model", MODEL, "--policy", rig.write_policy())
    [server] = psutil.Process(process.pid).children()
    listening = [each for each in server.net_connections() if each.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    process.terminate()
    out, _ = await process.communicate()
    assert (process.returncode, out, server.is_running()) == (0, b"", False)


async def test_a_model_that_cannot_start_is_reported(rig):
    arguments = ["--local-model", rig.folder, "--policy", rig.write_policy(), "--port", 0]
    status, _, err = await run_command("serve", *arguments)
    assert (status, "the model server could not start" in err) == (2, True)
