"""The decision path of one request: what may reach the model, and what may reach the client."""

from collections.abc import Iterable, Mapping

from gateway.policy.decision import Decision, decide
from gateway.policy.schema import OutputRule, Policy
from gateway.proxy.checker import Checker, questions_about
from gateway.proxy.dialects.base import Frame, Prompt
from gateway.proxy.errors import (
    BlockedError,
    GatewayError,
    LimitError,
    MonitorUnavailableError,
    ReplyTooLargeError,
    UpstreamError,
)
from gateway.proxy.gate import Gate, GateFullError, Windows
from gateway.proxy.screening import screen_prompt
from gateway.telemetry.record import Record
from gateway.transcript import Check, Stage, Transcript, Uncheckable


class Guard:
    """Each method returns what may go on, or raises the reason that nothing more may."""

    def __init__(self, policy: Policy, checkers: Mapping[Stage, Checker], record: Record) -> None:
        self._policy = policy
        self._checkers = checkers
        self._record = record
        self._context: Transcript = ()
        self._gate = Gate(stream_windows(policy.output), policy.limits.reply_bytes)

    async def admit_prompt(self, prompt: Prompt) -> set[int]:
        """Returns the positions of the messages to withhold."""
        policy = self._policy
        parts = [*prompt.standing, *(part for parts in prompt.rounds for part in parts)]
        if sum(len(part.texts[0]) for part in parts) > policy.limits.text_chars:
            raise LimitError("text_chars", policy.limits.text_chars)
        if refused := self._refused(prompt.uncheckable):
            raise GatewayError(
                400,
                "unchecked_content",
                f"The gateway cannot check this content: {refused}. "
                "Its policy can let it through with allow_unchecked.",
            )
        self._record.unchecked.update(
            f"role:{part.role}"
            for part in parts
            if part.role in policy.input.trust_roles and part.texts[0]
        )
        with self._record.clock.timing("monitor"):
            screening = await screen_prompt(prompt, policy, self._checkers["input"])
        self._record.checks += screening.checks
        self._context = screening.context
        self._enforce(screening.decision, "input", screening.checks)
        if policy.mode == "enforce":
            self._record.withheld = len(screening.withheld)
        else:
            self._record.would_withhold = len(screening.withheld)
        return screening.withheld

    async def admit_reply(self, frames: list[Frame], final: bool) -> list[Frame]:
        rule = self._policy.output
        if rule is None:
            return frames
        for frame in frames:
            self._hold(frame)
        if final:
            self._gate.finish()
        texts = self._gate.next_check()
        if questions := questions_about("reply", "assistant", texts, self._context, rule.threshold):
            checker = self._checkers["output"]
            with self._record.clock.timing("monitor"):
                checks = await checker.check_all(questions, checker.deadline())
            self._record.checks += checks
            self._enforce(decide(self._policy, checks), "output", checks)
        return self._gate.release()

    def _enforce(self, decision: Decision, stage: Stage, checks: list[Check]) -> None:
        if decision == "block":
            raise BlockedError(stage)
        if decision == "fail":
            raise MonitorUnavailableError
        if self._policy.on_error == "pass" and any(check.error for check in checks):
            self._record.unchecked.add(stage)

    def _hold(self, frame: Frame) -> None:
        if not frame.readable:
            raise UpstreamError("upstream_unreadable", "its reply is not a chat completion")
        if frame.uncheckable and (refused := self._refused(frame.uncheckable)):
            raise UpstreamError("unchecked_content", f"its reply cannot be checked ({refused})")
        if frame.has_token_ids:
            self._record.unchecked.add("reply_token_ids")
        try:
            self._gate.feed(frame)
        except GateFullError:
            raise ReplyTooLargeError from None

    def _refused(self, kinds: Iterable[Uncheckable]) -> str:
        refused = sorted(set(kinds) - set(self._policy.allow_unchecked))
        if not refused or self._policy.mode == "shadow":
            self._record.unchecked.update(kinds)
        return ", ".join(refused)


def stream_windows(rule: OutputRule | None) -> Windows | None:
    if rule is None or rule.release == "buffer":
        return None
    first_chars = min(rule.first_window_chars, rule.window_chars)
    return Windows(first_chars, rule.window_chars, rule.overlap_chars)
