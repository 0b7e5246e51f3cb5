"""Any service that speaks OpenAI's /v1/moderations."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from gateway.monitors.base import MonitorError
from gateway.policy.loading import secret_from
from gateway.policy.schema import ModerationSettings
from gateway.transcript import Assessment, Transcript
from gateway.transport import Transport, TransportError

WINDOWS_PER_CALL = 32
MAX_REPLY_BYTES = 2**20


class _Result(BaseModel):
    # OpenAI's older models give null for the categories they lack.
    category_scores: dict[str, Annotated[float, Field(ge=0, le=1, strict=True)] | None]


class _Reply(BaseModel):
    results: list[_Result]


class ModerationMonitor:
    # The service takes plain text, and could not say whether the context or the turn was flagged.
    reads_context = False

    def __init__(self, settings: ModerationSettings) -> None:
        self._settings = settings
        self._transport = Transport()
        self._headers = [("content-type", "application/json")]
        if settings.api_key_env:
            key = secret_from(settings.api_key_env, "api_key_env")
            self._headers.append(("authorization", f"Bearer {key}"))
        self.revision = settings.model or "default"

    async def assess(self, transcript: Transcript) -> Assessment:
        windows = list(byte_windows(transcript[-1].text, self._settings.window_bytes))
        highest: dict[str, float] = {}
        for start in range(0, len(windows), WINDOWS_PER_CALL):
            try:
                results = await self._score(windows[start : start + WINDOWS_PER_CALL])
            except (MonitorError, TransportError) as error:
                partial = Assessment(max(highest.values()), highest) if highest else None
                raise MonitorError(str(error), partial) from None
            for scores in results:
                for category, score in scores.items():
                    highest[category] = max(score, highest.get(category, 0.0))
        return Assessment(max(highest.values()), highest)

    async def close(self) -> None:
        await self._transport.close()

    async def _score(self, windows: list[str]) -> list[dict[str, float]]:
        request = {"input": windows if len(windows) > 1 else windows[0]}
        if self._settings.model:
            request["model"] = self._settings.model
        url = f"{self._settings.url}/moderations"
        with await self._transport.call("POST", url, self._headers, to_json(request)) as reply:
            if reply.status != 200:
                raise MonitorError(f"it answered with status {reply.status}")
            return read_scores(await reply.read_all(MAX_REPLY_BYTES), len(windows))


def read_scores(body: bytes, expected: int) -> list[dict[str, float]]:
    try:
        results = _Reply.model_validate_json(body).results
    except ValidationError:
        raise MonitorError("its answer is not a moderation result") from None
    scores = [
        {name: score for name, score in result.category_scores.items() if score is not None}
        for result in results
    ]
    if len(scores) != expected or not all(scores):
        raise MonitorError("it did not score every input")
    return scores


def byte_windows(text: str, window_bytes: int) -> Iterator[str]:
    """Windows that overlap by about a quarter.

    The service's tokenizer is unknown, but no token is shorter than a byte, so a window of
    N bytes fits in N tokens however dense the text is.
    """
    encoded = text.encode()
    slack = window_bytes // 16
    start = 0
    while start + window_bytes < len(encoded):
        end = _cut_before(encoded, start + window_bytes, slack)
        yield encoded[start:end].decode()
        start = _cut_before(encoded, end - window_bytes // 4, slack)
    yield encoded[start:].decode()


def _cut_before(encoded: bytes, position: int, slack: int) -> int:
    """A cut between words if one is near, and otherwise between characters."""
    space = encoded.rfind(b" ", position - slack, position)
    if space >= 0:
        return space
    while encoded[position] & 0xC0 == 0x80:
        position -= 1
    return position
