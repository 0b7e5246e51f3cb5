"""What every monitor is."""

from typing import Protocol

from gateway.transcript import Assessment, Transcript


class MonitorError(Exception):
    """No verdict could be read. The message is logged, so it holds no user text and no key."""

    def __init__(self, problem: str, partial: Assessment | None = None) -> None:
        super().__init__(problem)
        # The evidence from the windows that were scored. It can block, but never pass.
        self.partial = partial


class Monitor(Protocol):
    # Names the weights or model behind the scores, for the audit record.
    revision: str
    # If false, context is left out of its input, and so out of the cache key.
    reads_context: bool

    async def assess(self, transcript: Transcript) -> Assessment:
        """Score the last turn, higher meaning riskier.

        Raises MonitorError when no verdict can be read.
        """

    async def close(self) -> None: ...
