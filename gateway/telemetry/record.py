"""The audit record, schema 1. It is a public format: docs/audit.md describes every field."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from gateway.policy.decision import flagged_categories
from gateway.transcript import Action, Check, Stage

SCHEMA = 1

Outcome = Literal[
    "passed", "blocked", "monitor_error", "upstream_error", "rejected", "disconnected"
]
Wait = Literal["monitor", "upstream", "client"]


class Clock:
    """Splits a request's time by what it waited for. The rest is the gateway's own."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.waits: dict[Wait, float] = {"monitor": 0.0, "upstream": 0.0, "client": 0.0}
        self.total = 0.0
        self.own = 0.0

    @contextmanager
    def timing(self, wait: Wait) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.waits[wait] += time.perf_counter() - started

    def stop(self, waited_for_monitor: bool) -> None:
        self.total = time.perf_counter() - self._started
        waited = sum(self.waits.values()) - (0 if waited_for_monitor else self.waits["monitor"])
        self.own = max(self.total - waited, 0.0)


@dataclass
class Record:
    route: str
    policy: str
    revisions: Mapping[str, str]
    run: str | None = None
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    clock: Clock = field(default_factory=Clock)
    ending: Outcome = "passed"
    status: int | None = None
    error: str | None = None
    blocked_stage: Stage | None = None
    stream: bool | None = None
    released_chars: int | None = None
    checks: list[Check] = field(default_factory=list)
    would_action: Action | None = None
    unchecked: set[str] = field(default_factory=set)
    withheld: int = 0
    would_withhold: int = 0

    @property
    def outcome(self) -> Outcome:
        if self.ending != "blocked" and any(check.error for check in self.checks):
            return "monitor_error"
        return self.ending

    def as_fields(self) -> dict[str, Any]:
        clock = self.clock
        times = [("total", clock.total), *clock.waits.items(), ("gateway", clock.own)]
        optional = {
            "status": self.status,
            "error": self.error,
            "stage": self.blocked_stage,
            "stream": self.stream,
            "released_chars": self.released_chars,
            "would_action": self.would_action,
            "unchecked": sorted(self.unchecked) or None,
            "withheld": self.withheld or None,
            "would_withhold": self.would_withhold or None,
            "run": self.run,
        }
        return {
            "schema": SCHEMA,
            "id": self.id,
            "time": self.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "route": self.route,
            "policy": self.policy,
            "outcome": self.outcome,
            **{name: value for name, value in optional.items() if value is not None},
            "checks": [_check_fields(check) for check in self.checks],
            "revisions": self.revisions,
            "ms": {name: round(seconds * 1000, 2) for name, seconds in times},
        }


def _check_fields(check: Check) -> dict[str, Any]:
    optional = {"cached": check.cached, "error": check.error, "text": check.text}
    return {
        "stage": check.stage,
        "monitor": check.monitor,
        "score": check.assessment.score if check.assessment else None,
        "threshold": check.threshold,
        "categories": flagged_categories(check),
        "ms": round(check.ms, 2),
        "part": check.part,
        "chars": check.chars,
        **{name: value for name, value in optional.items() if value},
    }
