"""What every layer agrees on: turns, a monitor's assessment, and the policy's decision."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Role = Literal["system", "user", "assistant", "tool"]
Stage = Literal["input", "output"]
Action = Literal["pass", "block"]
# Content that no text monitor can read.
Uncheckable = Literal["image", "audio", "video", "file", "token_ids", "embeddings", "unknown_part"]

CONTEXT_CHARS = 1000


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    text: str

    def as_context(self) -> "Turn":
        """Both ends of a long turn, so that context adds a bounded amount of work."""
        if len(self.text) <= CONTEXT_CHARS:
            return self
        half = CONTEXT_CHARS // 2
        return Turn(self.role, f"{self.text[:half]}\n{self.text[-half:]}")


# The last turn is the one scored; those before it are its context.
Transcript = tuple[Turn, ...]


@dataclass(frozen=True, slots=True)
class Assessment:
    """Evidence from a monitor. Scores run from 0 to 1, higher meaning riskier."""

    score: float
    category_scores: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Check:
    """One text held against one threshold. A failed check has an error."""

    stage: Stage
    monitor: str
    part: str
    chars: int
    threshold: float
    ms: float
    assessment: Assessment | None = None
    error: str | None = None
    cached: bool = False
    text: str | None = None
