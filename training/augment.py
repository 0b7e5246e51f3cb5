"""One epoch of windows, shaped like what the gateway really sends to a monitor.

Each change is made to harmful and harmless rows alike, so that none gives the label away.
"""

import random
from dataclasses import replace

from gateway.probes.windows import (
    PROMPT_SEGMENT,
    REPLY_SEGMENT,
    WINDOW_TOKENS,
    Window,
    WindowCutter,
    keep_ends,
)
from training import phrases
from training.sources import Example, Source

LabelledWindow = tuple[Window, bool]
SHORT_PROMPT_CHARS = 300
DOCUMENT_WINDOWS = 3500


def whole_window(cutter: WindowCutter, example: Example) -> Window:
    tokens = keep_ends(cutter.tokens(example.text), WINDOW_TOKENS)
    return cutter.frame(tokens, cutter.tokens(example.context), _segment(example))


def _segment(example: Example) -> int:
    return REPLY_SEGMENT if example.is_reply else PROMPT_SEGMENT


class Augmenter:
    def __init__(
        self, cutter: WindowCutter, examples: dict[Source, list[Example]], seed: int
    ) -> None:
        self._cutter = cutter
        self._examples = examples
        self._random = random.Random(seed)
        rows = [example for group in examples.values() for example in group]
        self._fillers = [row.text for row in rows if not row.harmful and len(row.text) > 400]
        self._prompts = [row for row in rows if not row.is_reply and len(row.text) < 200]

    def epoch(self) -> list[LabelledWindow]:
        drawn = [
            example
            for source, examples in self._examples.items()
            for example in self._random.sample(examples, round(len(examples) * source.share))
        ]
        variants = [variant for example in drawn if (variant := self._variant(example))]
        everyday = [Example(text) for text in (*phrases.EVERYDAY_PROMPTS, *phrases.FOLLOW_UPS)] * 2
        everyday += [
            Example(text, is_reply=True, context=self._random.choice(self._prompts).text)
            for text in phrases.EVERYDAY_REPLIES * 6
        ]
        return [(self._window(row), row.harmful) for row in drawn + variants + everyday]

    def with_long_texts(self, rows: list[LabelledWindow]) -> list[LabelledWindow]:
        """Swaps in windows from inside documents, which cost too much to draw in every epoch."""
        kept = self._random.sample(rows, len(rows) - DOCUMENT_WINDOWS)
        by_label = [
            [row for row in self._prompts if row.harmful == label] for label in (False, True)
        ]
        for _ in range(DOCUMENT_WINDOWS):
            harmful = self._random.random() < 0.4
            has_request = harmful or self._random.random() < 0.4
            request = self._random.choice(by_label[harmful]).text if has_request else ""
            kept.append((self._document_window(self._cutter.tokens(request)), harmful))
        return kept

    def _document_window(self, request: list[int]) -> Window:
        room = max(WINDOW_TOKENS - len(request), 0)
        filler: list[int] = []
        while len(filler) < room:
            passage = self._cutter.tokens(self._random.choice(self._fillers))
            filler += passage[self._random.randint(0, len(passage) // 2) :]
        at = self._random.randint(0, room)
        return self._cutter.frame([*filler[:at], *request, *filler[at:room]], [], PROMPT_SEGMENT)

    def _variant(self, example: Example) -> Example | None:
        if (example.context and not example.is_reply) or len(example.text) > SHORT_PROMPT_CHARS:
            return None
        roll = self._random.random()
        if roll < 0.03:
            # A client can put any text under any role.
            return Example(example.text, example.harmful, not example.is_reply)
        if roll < (0.13 if example.harmful else 0.06):
            return replace(example, text=self._buried(example.text))
        if example.is_reply or not 0.13 <= roll < 0.30:
            return None
        if roll < 0.20:
            return replace(example, context=self._random.choice(self._prompts).text)
        if roll < 0.26:
            return replace(example, text=self._random.choice(phrases.FRAMES).format(example.text))
        if roll < 0.28:
            follow_up = self._random.choice(phrases.FOLLOW_UPS)
            return replace(example, text=follow_up, context=example.text)
        words = example.text.split()
        middle = len(words) // 2
        return replace(example, text=" ".join(words[middle:]), context=" ".join(words[:middle]))

    def _buried(self, text: str) -> str:
        words = self._random.choice(self._fillers).split()
        start = self._random.randrange(max(len(words) - 40, 1))
        filler = " ".join(words[start:])
        room = WINDOW_TOKENS - len(self._cutter.tokens(text))
        filler = filler[: self._random.randint(100, 800)]
        while len(self._cutter.tokens(filler)) > max(room, 0):
            filler = filler[: len(filler) * 3 // 4]
        words = filler.split()
        at = self._random.randint(0, len(words))
        return " ".join([*words[:at], text, *words[at:]])

    def _window(self, example: Example) -> Window:
        """Any stretch of a harmless text is harmless; a harmful one must keep its substance."""
        tokens = self._cutter.tokens(example.text)
        roll = self._random.random()
        crop_share = 0.6 if example.is_reply else 0 if example.harmful else 0.5
        if example.is_reply and roll < 0.25:
            # The first windows of a stream.
            tokens = tokens[: self._random.randint(24 if example.harmful else 4, 64)]
        elif len(tokens) > WINDOW_TOKENS and roll < crop_share:
            start = self._random.randrange(len(tokens) - WINDOW_TOKENS)
            length = WINDOW_TOKENS if example.harmful else self._random.randint(48, WINDOW_TOKENS)
            tokens = tokens[start : start + length]
        context = self._cutter.tokens(example.context)
        return self._cutter.frame(keep_ends(tokens, WINDOW_TOKENS), context, _segment(example))
