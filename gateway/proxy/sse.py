"""Server-sent events, split on bytes so that no character or U+2028 can break one."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass

_BLANK_LINE = re.compile(rb"\n\n|[\n\r]\r\n?")


@dataclass(frozen=True, slots=True)
class Event:
    raw: bytes
    data: bytes | None
    # Comments and every field but data.
    other_lines: list[bytes]


class EventSplitter:
    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[Event]:
        buffer = self._buffer
        resume_at = max(len(buffer) - 2, 0)
        buffer += chunk
        events, start = [], 0
        for blank_line in _BLANK_LINE.finditer(buffer, resume_at):
            end = blank_line.end()
            if end == len(buffer) and buffer.endswith(b"\r"):
                # Its line feed may be in the next chunk.
                break
            events.append(parse_event(bytes(buffer[start:end])))
            start = end
        self._buffer = buffer[start:] if start else buffer
        return events

    def finish(self) -> list[Event]:
        """What is left at the end of the stream, closed so that a client will dispatch it."""
        rest = bytes(self._buffer)
        if not rest.strip():
            return []
        return [parse_event(rest if _BLANK_LINE.search(rest) else rest + b"\n\n")]


def encode(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def parse_event(raw: bytes) -> Event:
    data, other_lines = [], []
    # Unlike str, bytes split on CR and LF alone.
    for line in raw.removeprefix(BOM_UTF8).splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif line:
            other_lines.append(line)
    return Event(raw, b"\n".join(data) if data else None, other_lines)
