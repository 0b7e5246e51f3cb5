"""weirgate check"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from ruamel.yaml import YAML

from gateway.cli.common import NOT_MET, PolicyOption, blaming, fail, read_policy
from gateway.monitors import open_monitors
from gateway.policy.decision import flagged_categories, input_threshold, is_flagged
from gateway.policy.loading import DEFAULT_PRESET
from gateway.policy.schema import Policy
from gateway.proxy.access import Access
from gateway.proxy.body import parse_body
from gateway.proxy.checker import Checker, open_checkers, questions_about
from gateway.proxy.dialects.base import Prompt
from gateway.proxy.dialects.chat.request import ChatRequest
from gateway.proxy.errors import BlockedError, GatewayError, MonitorUnavailableError
from gateway.proxy.guard import Guard
from gateway.telemetry.record import Record
from gateway.transcript import Check, Role, Stage


def check(
    source: PolicyOption = DEFAULT_PRESET,
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A chat request in JSON, to score by part.")
    ] = None,
) -> None:
    """Validate a policy and show it in full, or show how it judges a request."""
    policy = read_policy(source)
    prompt = _read_prompt(request, policy) if request else None
    with blaming(source):
        Access(policy, exposed=False)
        met = asyncio.run(_check(policy, prompt))
    if not met:
        raise typer.Exit(NOT_MET)


def _read_prompt(path: Path, policy: Policy) -> Prompt:
    try:
        raw = path.read_text(encoding="utf-8-sig").encode()
        return ChatRequest(raw, parse_body(raw, policy.limits), policy.limits.messages).prompt
    except OSError as error:
        fail(f"{path}: {error.strerror}")
    except UnicodeDecodeError:
        fail(f"{path}: not UTF-8 text; save it as UTF-8")
    except GatewayError as error:
        fail(f"{path}: {error}")


async def _check(policy: Policy, prompt: Prompt | None) -> bool:
    monitors = open_monitors(policy)
    checkers = open_checkers(policy, monitors)
    try:
        if prompt:
            return await _judge(policy, checkers, prompt)
        typer.echo(f"# Policy {policy.digest()} is valid. With its defaults filled in:")
        settings = policy.model_dump(mode="json")
        settings["input"]["system_threshold"] = input_threshold(policy.input, "system")
        YAML(pure=True).dump(settings, typer.get_text_stream("stdout"))
        return all([await _answers(stage, checker) for stage, checker in checkers.items()])
    finally:
        for monitor in monitors.values():
            await monitor.close()


async def _answers(stage: Stage, checker: Checker) -> bool:
    role: Role = "user" if stage == "input" else "assistant"
    greeting = questions_about("greeting", role, ["Hello."], (), threshold=1)
    [result] = await checker.check_all(greeting, checker.deadline())
    state = f"failed: {result.error}" if result.error else f"answered in {result.ms:.0f} ms"
    typer.echo(f"# The {stage} monitor, {result.monitor}, {state}.")
    return result.error is None


async def _judge(policy: Policy, checkers: dict[Stage, Checker], prompt: Prompt) -> bool:
    record = Record("check", policy.digest(), {})
    passed = False
    try:
        withheld = await Guard(policy, checkers, record).admit_prompt(prompt)
    except BlockedError:
        decision = "block"
    except MonitorUnavailableError:
        decision = "none, because the monitor failed"
    except GatewayError as refusal:
        decision = f"refuse. {refusal}"
    else:
        passed = record.outcome == "passed"
        left_out = ", ".join(f"messages[{index}]" for index in sorted(withheld))
        decision = f"pass, withholding {left_out}" if withheld else "pass"
    table = Table("part", "score", "threshold", "result", box=None, pad_edge=False)
    for result in record.checks:
        score = f"{result.assessment.score:.3f}" if result.assessment else "-"
        table.add_row(Text(result.part), score, f"{result.threshold:g}", Text(_verdict(result)))
    Console().print(table)
    if record.unchecked:
        typer.echo(f"Unchecked: {', '.join(sorted(record.unchecked))}")
    typer.echo(
        f"Decision{' (logged only, in shadow)' if policy.mode == 'shadow' else ''}: {decision}"
    )
    return passed


def _verdict(result: Check) -> str:
    if result.error:
        return f"error: {result.error}"
    return f"flagged: {', '.join(flagged_categories(result))}" if is_flagged(result) else "pass"
