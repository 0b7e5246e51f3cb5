"""Text as the encoder reads it: overlapping windows of its own tokens."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

WINDOW_TOKENS = 192
OVERLAP_TOKENS = 48
CONTEXT_TOKENS = 48

# Even segments are scored; the odd one after each is its context.
PROMPT_SEGMENT = 0
REPLY_SEGMENT = 2
SEGMENT_COUNT = 4

# The tokenizer needs about 100 bytes per character, so long text goes through it in slices.
SLICE_CHARS = 8192
# An invisible copy of ASCII, which the tokenizer would drop and a model can read.
TAG_CHARACTERS = {0xE0000 + code: code for code in range(0x20, 0x7F)}


@dataclass(frozen=True, slots=True)
class Window:
    token_ids: list[int]
    segments: list[int]


class WindowCutter:
    def __init__(self, tokenizer_file: Path) -> None:
        settings = json.loads(tokenizer_file.read_bytes())
        # Without added tokens, "[SEP]" typed by a user is text and cannot open a segment.
        settings.update(truncation=None, padding=None, added_tokens=[])
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        # From tokenizers 1.0 on, only the compiled form encodes. transformers still needs 0.x.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        frame_ids: list[int] = self._tokenizer.encode("").ids
        self._start, self._separator = frame_ids

    def tokens(self, text: str) -> list[int]:
        plain = unicodedata.normalize("NFKC", text).translate(TAG_CHARACTERS)
        return list(self._tokenizer.encode(plain, add_special_tokens=False).ids)

    def frame(self, tokens: Sequence[int], context: Sequence[int], segment: int) -> Window:
        """Put the scored tokens first, so their positions do not depend on the context."""
        scored = [self._start, *tokens, self._separator]
        earlier = [*keep_ends(context, CONTEXT_TOKENS), self._separator] if context else []
        return Window(scored + earlier, [segment] * len(scored) + [segment + 1] * len(earlier))

    def cut(self, text: str, context: str, segment: int) -> Iterator[Window]:
        """Cover every token of the text, lazily, in at least one window."""
        context_tokens = self.tokens(context)
        for tokens in _overlapping(map(self.tokens, _slices(text))):
            yield self.frame(tokens, context_tokens, segment)


def keep_ends(tokens: Sequence[int], limit: int) -> list[int]:
    if len(tokens) <= limit:
        return list(tokens)
    return [*tokens[: limit // 2], *tokens[-(limit // 2) :]]


def _slices(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + SLICE_CHARS
        if end < len(text):
            earliest = start + SLICE_CHARS // 2
            boundary = max(text.rfind(space, earliest, end) for space in " \n")
            end = boundary if boundary > 0 else end
        yield text[start:end]
        start = end


def _overlapping(pieces: Iterable[list[int]]) -> Iterator[list[int]]:
    pending: list[int] = []
    for piece in pieces:
        pending += piece
        while len(pending) > WINDOW_TOKENS:
            yield pending[:WINDOW_TOKENS]
            del pending[: WINDOW_TOKENS - OVERLAP_TOKENS]
    yield pending
