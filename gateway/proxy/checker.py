"""Puts texts to a monitor: the verdict cache, the deadline, and one treatment of failure."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from gateway.monitors.base import Monitor, MonitorError
from gateway.policy.schema import Policy, StageRule
from gateway.proxy.dialects.text import readings
from gateway.transcript import Assessment, Check, Role, Stage, Transcript, Turn

# So that one long conversation cannot take all of a monitor's capacity.
PARALLEL_CHECKS = 16

logger = logging.getLogger("weirgate")


class Question(NamedTuple):
    part: str
    transcript: Transcript
    threshold: float


def questions_about(
    part: str, role: Role, texts: Iterable[str], context: Transcript, threshold: float
) -> list[Question]:
    return [
        Question(part, (*context, Turn(role, reading)), threshold)
        for text in texts
        if text and not text.isspace()
        for reading in readings(text)
    ]


class Checker:
    """One stage's monitor."""

    def __init__(
        self,
        stage: Stage,
        rule: StageRule,
        policy: Policy,
        monitor: Monitor,
        cache: LRUCache[bytes, Assessment],
    ) -> None:
        self._stage = stage
        self._name = rule.monitor
        self._monitor = monitor
        self._cache = cache
        self._timeout_s = policy.monitors[rule.monitor].timeout_s
        self._store_text = policy.audit.store_text

    def deadline(self) -> float:
        return time.monotonic() + self._timeout_s

    async def check_all(self, questions: Sequence[Question], deadline: float) -> list[Check]:
        if len(questions) == 1:
            return [await self._check(questions[0], deadline)]
        checks: dict[int, Check] = {}

        async def work(queue: Iterator[tuple[int, Question]]) -> None:
            for position, question in queue:
                checks[position] = await self._check(question, deadline)

        shared = enumerate(questions)
        await asyncio.gather(*(work(shared) for _ in questions[:PARALLEL_CHECKS]))
        return [checks[position] for position in range(len(questions))]

    async def _check(self, question: Question, deadline: float) -> Check:
        started = time.monotonic()
        transcript = question.transcript[0 if self._monitor.reads_context else -1 :]
        key = _cache_key(self._name, transcript)
        assessment, error = self._cache.get(key), None
        cached = assessment is not None
        if not cached:
            try:
                assessment = await self._assess(transcript, deadline - started)
            except MonitorError as failure:
                assessment, error = failure.partial, str(failure)
            else:
                if self._cache.maxsize:
                    self._cache[key] = assessment
        text = transcript[-1].text
        return Check(
            stage=self._stage,
            monitor=self._name,
            part=question.part,
            chars=len(text),
            threshold=question.threshold,
            ms=(time.monotonic() - started) * 1000,
            assessment=assessment,
            error=error,
            cached=cached,
            text=text if self._store_text else None,
        )

    async def _assess(self, transcript: Transcript, time_left_s: float) -> Assessment:
        try:
            if time_left_s <= 0:
                raise TimeoutError
            async with asyncio.timeout(time_left_s):
                return await self._monitor.assess(transcript)
        except TimeoutError:
            raise MonitorError(f"no verdict within {self._timeout_s:g} s") from None
        except MonitorError:
            raise
        except Exception as error:
            # The message is left out, since it may quote the text.
            logger.error("monitor %s raised %s", self._name, type(error).__name__)
            raise MonitorError("it failed unexpectedly") from None


def open_checkers(policy: Policy, monitors: Mapping[str, Monitor]) -> dict[Stage, Checker]:
    cache: LRUCache[bytes, Assessment] = LRUCache(policy.cache.entries)
    rules: dict[Stage, StageRule | None] = {"input": policy.input, "output": policy.output}
    return {
        stage: Checker(stage, rule, policy, monitors[rule.monitor], cache)
        for stage, rule in rules.items()
        if rule
    }


def _cache_key(monitor: str, transcript: Transcript) -> bytes:
    """Lengths go in too, so that no two inputs share a key by moving a boundary."""
    digest = hashlib.sha256(f"{len(monitor)}:{monitor}".encode())
    for turn in transcript:
        digest.update(f"{turn.role}:{len(turn.text)}:{turn.text}".encode())
    return digest.digest()
