"""Pure functions from a monitor's evidence to what the gateway does."""

from collections.abc import Iterable
from typing import Literal

from gateway.policy.schema import InputRule, Policy
from gateway.transcript import Action, Check, Role

Decision = Action | Literal["fail"]


def input_threshold(rule: InputRule, role: Role) -> float:
    if role != "system":
        return rule.threshold
    if rule.system_threshold is not None:
        return rule.system_threshold
    # One false positive on a fixed system prompt is an outage, so it gets more room.
    return (rule.threshold + 1) / 2


def is_flagged(check: Check) -> bool:
    return check.assessment is not None and check.assessment.score > check.threshold


def flagged_categories(check: Check) -> list[str]:
    scores = check.assessment.category_scores if check.assessment else {}
    return [name for name, score in scores.items() if score > check.threshold]


def decide(policy: Policy, checks: Iterable[Check]) -> Decision:
    """A verdict that was delivered always wins over one that failed to arrive."""
    decision: Decision = "pass"
    for check in checks:
        if is_flagged(check):
            return "block"
        if check.error and policy.on_error == "block":
            decision = "fail"
    return decision
