"""Checks a whole prompt, and finds the earlier rounds that have to be withheld."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.policy.decision import Decision, decide, input_threshold, is_flagged
from gateway.policy.schema import InputRule, Policy
from gateway.proxy.checker import Checker, Question, questions_about
from gateway.proxy.dialects.base import Part, Prompt
from gateway.transcript import Check, Transcript, Turn


@dataclass
class Screening:
    decision: Decision = "pass"
    checks: list[Check] = field(default_factory=list)
    # Positions among the messages.
    withheld: set[int] = field(default_factory=set)
    # What the reply is checked against.
    context: Transcript = ()


async def screen_prompt(prompt: Prompt, policy: Policy, checker: Checker) -> Screening:
    rule, deadline = policy.input, checker.deadline()
    answers: dict[Question, Check] = {}

    async def ask(questions: list[Question]) -> list[Check]:
        if new := [question for question in dict.fromkeys(questions) if question not in answers]:
            answers.update(zip(new, await checker.check_all(new, deadline), strict=True))
        return [answers[question] for question in questions]

    # Everything is asked at once, newest first, on the guess that nothing will be withheld.
    standing = [question for part in prompt.standing for question in _about(part, (), rule)]
    guessed, _ = _in_context([part for parts in prompt.rounds for part in parts], (), rule)
    await ask(guessed[::-1] + standing)

    binding = await ask(standing)
    screening = Screening(checks=list(binding))
    for parts in prompt.rounds:
        # A withheld round gives no context, so the round after it is asked about again.
        questions, context = _in_context(parts, screening.context, rule)
        checks = await ask(questions)
        screening.checks += checks
        is_earlier = parts is not prompt.rounds[-1]
        if is_earlier and rule.earlier_turns == "withhold" and any(map(is_flagged, checks)):
            screening.withheld.update(part.index for part in parts if part.index is not None)
        else:
            binding += checks
            screening.context = context
    screening.decision = decide(policy, binding)
    return screening


def _in_context(
    parts: Sequence[Part], context: Transcript, rule: InputRule
) -> tuple[list[Question], Transcript]:
    """Users' and the assistant's turns are read after the user turn before them."""
    questions = []
    for part in parts:
        questions += _about(part, () if part.role == "tool" else context, rule)
        if part.role == "user":
            context = (Turn("user", part.texts[0]).as_context(),)
    return questions, context


def _about(part: Part, context: Transcript, rule: InputRule) -> list[Question]:
    if part.role in rule.trust_roles:
        return []
    threshold = input_threshold(rule, part.role)
    return questions_about(part.name, part.role, part.texts, context, threshold)
