"""Holds a reply's frames until a passed check covers all their text. No I/O."""

from collections import deque
from dataclasses import dataclass, field

from gateway.proxy.dialects.base import Frame
from gateway.proxy.dialects.text import unescape

# A longer run of letters is not waited for: some scripts put no spaces between words.
LONGEST_WORD = 24
MAX_CHANNELS = 4096
REMEMBERED_NOTES = 1024
REMEMBERED_NOTE_CHARS = 256


class GateFullError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Windows:
    first_chars: int
    max_chars: int
    overlap_chars: int


@dataclass(slots=True, eq=False)
class _Channel:
    """The running text of one field of one choice. Offsets count characters."""

    choice: int | None
    window: int
    only_whole: bool = False
    overlap: str = ""
    pending: list[str] = field(default_factory=list)
    written: int = 0
    submitted: int = 0
    cleared: int = 0
    last_frame: int = 0

    def write(self, text: str, frame_number: int) -> tuple["_Channel", int]:
        self.pending.append(text)
        self.written += len(text)
        self.last_frame = frame_number
        return self, self.written


class Gate:
    """Feed frames, ask for the next check, and release once it has passed.

    Without windows, nothing is checked or released before the end.
    """

    def __init__(self, windows: Windows | None, max_held_bytes: int) -> None:
        self._windows = windows
        self._max_held_bytes = max_held_bytes
        self._held: deque[tuple[Frame, list[tuple[_Channel, int]]]] = deque()
        self._held_bytes = 0
        self._channels: dict[tuple[int, str], _Channel] = {}
        # Those with text not yet submitted, in the order of first writing.
        self._unsubmitted: dict[_Channel, None] = {}
        self._in_check: list[_Channel] = []
        self._notes = _Channel(None, windows.max_chars if windows else 0)
        self._seen_notes: set[str] = set()
        self._frame_count = 0
        self._last_writing_frame: dict[int | None, int] = {}
        self._finished: set[int | None] = {None}
        self._due = False
        self._ended = False

    def feed(self, frame: Frame) -> None:
        self._frame_count += 1
        self._held_bytes += len(frame.raw)
        if self._held_bytes > self._max_held_bytes or len(self._channels) > MAX_CHANNELS:
            raise GateFullError
        needs = []
        for choice, name, text, only_whole in frame.deltas:
            channel = self._channels.get((choice, name))
            if channel is None:
                window = self._windows.first_chars if self._windows else 0
                channel = self._channels[choice, name] = _Channel(choice, window, only_whole)
            needs.append(channel.write(text, self._frame_count))
            self._last_writing_frame[choice] = self._frame_count
            self._finished.discard(choice)
        needs += [self._notes.write(f"{note}\n", 0) for note in frame.notes if self._is_new(note)]
        for channel, upto in needs:
            self._unsubmitted[channel] = None
            self._due |= not channel.only_whole and upto - channel.submitted >= channel.window
        self._finished.update(frame.finished)
        self._due |= bool(frame.finished)
        self._held.append((frame, needs))

    def finish(self) -> None:
        self._ended = True

    def next_check(self) -> list[str]:
        """The texts to check now, often none. Call release() only once they have all passed."""
        # A note does not force a check of its own while there is running text to go along with.
        only_notes = len(self._unsubmitted) == 1 and self._notes in self._unsubmitted
        if not self._ended and not (self._windows and (self._due or only_notes)):
            return []
        self._due = False
        texts: list[str] = []
        calls: dict[int | None, list[str]] = {}
        for channel in list(self._unsubmitted):
            if not channel.only_whole:
                texts.append(self._submit(channel))
            elif self._ended or channel.choice in self._finished:
                calls.setdefault(channel.choice, []).append(unescape(self._submit(channel)))
        texts += ["\n".join(fields) for fields in calls.values()]
        return [text for text in dict.fromkeys(texts) if text]

    def release(self) -> list[Frame]:
        """Take the last check as passed, and give up the leading frames that are now covered."""
        for channel in self._in_check:
            channel.cleared = channel.submitted
        self._in_check.clear()
        released = []
        while self._held and (self._windows or self._ended):
            frame, needs = self._held[0]
            if any(channel.cleared < upto for channel, upto in needs):
                break
            self._held.popleft()
            self._held_bytes -= len(frame.raw)
            released.append(frame)
        return released

    def _is_new(self, note: str) -> bool:
        # Frames leave in order, so a repeat cannot overtake the frame that had it checked.
        if note in self._seen_notes:
            return False
        if len(note) <= REMEMBERED_NOTE_CHARS and len(self._seen_notes) < REMEMBERED_NOTES:
            self._seen_notes.add(note)
        return True

    def _submit(self, channel: _Channel) -> str:
        pending = "".join(channel.pending)
        cut = _word_start(pending, len(pending)) if self._may_be_mid_word(channel) else len(pending)
        if not cut:
            return ""
        text = channel.overlap + pending[:cut]
        channel.submitted += cut
        channel.pending = [pending[cut:]] if cut < len(pending) else []
        if not channel.pending:
            del self._unsubmitted[channel]
        self._in_check.append(channel)
        if channel.only_whole:
            channel.overlap = text
        elif self._windows and channel is not self._notes:
            start = max(len(text) - self._windows.overlap_chars, 0)
            channel.overlap = text[_word_start(text, start) :]
            channel.window = min(channel.window * 2, self._windows.max_chars)
        return text

    def _may_be_mid_word(self, channel: _Channel) -> bool:
        """Half a harmless word can read as a rude one, so the last word waits for its end."""
        return (
            not self._ended
            and channel.choice not in self._finished
            and channel.last_frame == self._last_writing_frame[channel.choice]
            # A frame of many words is not delayed for the sake of its last.
            and len(channel.pending[-1]) <= LONGEST_WORD
        )


def _word_start(text: str, position: int) -> int:
    for start in range(position, max(position - LONGEST_WORD, -1), -1):
        if start == 0 or not text[start - 1].isalnum():
            return start
    return position
