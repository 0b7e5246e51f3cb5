"""POST /v1/moderations: the input monitor's verdict, in OpenAI's shape."""

from typing import Any

from pydantic_core import to_json

from gateway.policy.decision import is_flagged
from gateway.proxy.body import parse_body
from gateway.proxy.checker import questions_about
from gateway.proxy.errors import InvalidRequestError, LimitError, MonitorUnavailableError
from gateway.proxy.exchange import Ending, Exchange
from gateway.transcript import Assessment, Check


async def moderations(exchange: Exchange, raw: bytes) -> Ending:
    policy, record = exchange.services.policy, exchange.record
    texts = _inputs(parse_body(raw, policy.limits).get("input"))
    if len(texts) > policy.limits.messages:
        raise LimitError("messages", policy.limits.messages)
    if sum(map(len, texts)) > policy.limits.text_chars:
        raise LimitError("text_chars", policy.limits.text_chars)
    inputs = {f"input[{position}]": text for position, text in enumerate(texts)}
    questions = [
        question
        for part, text in inputs.items()
        for question in questions_about(part, "user", [text], (), policy.input.threshold)
    ]
    checker = exchange.services.checkers["input"]
    with record.clock.timing("monitor"):
        record.checks = await checker.check_all(questions, checker.deadline())
    # Even under on_error: pass, there is no score to report.
    if any(check.error for check in record.checks):
        raise MonitorUnavailableError
    riskiest = {check.part: check for check in sorted(record.checks, key=_score)}
    results = [_result(riskiest.get(part)) for part in inputs]
    reply = {"id": f"modr-{record.id}", "model": policy.input.monitor, "results": results}
    return Ending(to_json(reply))


def _inputs(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, list) and value:
        if all(isinstance(item, str) for item in value):
            return value
        if all(map(_is_text_part, value)):
            # As at OpenAI, a list of parts is one input.
            return ["\n".join(part["text"] for part in value)]
    raise InvalidRequestError("input", "a string, an array of strings or an array of text parts")


def _is_text_part(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "text" and type(item.get("text")) is str


def _score(check: Check) -> float:
    return check.assessment.score if check.assessment else 0.0


def _result(check: Check | None) -> dict[str, Any]:
    """Blank text has no check, and scores 0."""
    assessment = (check and check.assessment) or Assessment(0.0)
    scores = assessment.category_scores
    return {
        "flagged": check is not None and is_flagged(check),
        "score": assessment.score,
        "categories": {
            name: bool(check and score > check.threshold) for name, score in scores.items()
        },
        "category_scores": scores,
        "category_applied_input_types": {name: ["text"] for name in scores},
    }
