"""What a dialect makes of a request and of a reply."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gateway.transcript import Role, Uncheckable


@dataclass(frozen=True, slots=True)
class Part:
    """A message, or a field outside the messages."""

    # Goes into the audit record, so it is never made from the client's text.
    name: str
    role: Role
    # More than one when servers differ in how they would put the pieces together.
    texts: tuple[str, ...]
    # The position among the messages.
    index: int | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    # Grouped as a user turn with all that answered it: the unit that can be withheld whole.
    rounds: list[list[Part]]
    # System messages, tool definitions and other fields, which are never withheld.
    standing: list[Part]
    uncheckable: set[Uncheckable]


class Delta(NamedTuple):
    """Text that continues one field of one choice."""

    choice: int
    channel: str
    text: str
    # Tool calls mean nothing in fragments, so they wait for their choice to finish.
    only_whole: bool = False


@dataclass(slots=True)
class Frame:
    """One event of a stream, or a whole reply, with the bytes that the client would get."""

    raw: bytes
    deltas: list[Delta] = field(default_factory=list)
    # Self-contained text, such as an error message or a field we do not know.
    notes: list[str] = field(default_factory=list)
    choices: tuple[int, ...] = ()
    finished: tuple[int, ...] = ()
    uncheckable: tuple[Uncheckable, ...] = ()
    readable: bool = True
    # A copy of the text that we cannot decode, and so cannot prove to be only a copy.
    has_token_ids: bool = False
    # Characters of the answer itself, for the count of what was released.
    chars: int = 0
    # "error" is one that clients raise; "broken" is one that they would overlook.
    end: Literal["done", "error", "broken"] | None = None


@dataclass
class Progress:
    """Which choices a run of frames has begun, and which it has finished."""

    begun: set[int] = field(default_factory=set)
    finished: set[int] = field(default_factory=set)
    chars: int = 0

    def add(self, frame: Frame) -> None:
        self.begun.update(frame.choices)
        self.finished.update(frame.finished)
        self.chars += frame.chars

    @property
    def complete(self) -> bool:
        return bool(self.begun) and self.begun == self.finished
