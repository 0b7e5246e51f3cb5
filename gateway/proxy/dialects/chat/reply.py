"""Reading a chat reply, whole or streamed. Text in a field we do not know is checked too."""

from typing import Any

import jiter

from gateway.proxy.dialects.base import Delta, Frame
from gateway.proxy.dialects.text import flatten, readings
from gateway.proxy.sse import Event
from gateway.transcript import Uncheckable

# The server writes these, never the model.
ENVELOPE_FIELDS = {
    "id", "object", "created", "model", "system_fingerprint", "service_tier", "usage", "timings",
    "obfuscation",
}  # fmt: skip
FINISH_REASONS = {"stop", "length", "tool_calls", "function_call", "content_filter"}
CALL_FIELDS = {"tool_calls", "function_call"}
MEDIA_FIELDS: dict[str, Uncheckable] = {"audio": "audio", "images": "image"}


class _UnreadableError(Exception):
    pass


class ReplyReader:
    def __init__(self) -> None:
        # From the first payload: a block that ends a stream must continue under the same id.
        self.envelope: dict[str, Any] = {}

    def read_whole(self, raw: bytes) -> Frame:
        frame = Frame(raw)
        self._read(frame, raw)
        return frame

    def read_event(self, event: Event) -> Frame:
        frame = Frame(
            event.raw, notes=[line.decode(errors="replace") for line in event.other_lines]
        )
        if event.data and event.data.strip() == b"[DONE]":
            frame.end = "done"
        elif event.data:
            self._read(frame, event.data)
        if not frame.end and any(map(_announces_error, event.other_lines)):
            frame.end = "broken"
        return frame

    def _read(self, frame: Frame, data: bytes) -> None:
        try:
            payload = _expect(dict, jiter.from_json(data, catch_duplicate_keys=True))
            for key, value in payload.items():
                if key == "choices":
                    for position, choice in enumerate(_expect(list, value or [])):
                        _read_choice(frame, position, _expect(dict, choice))
                elif value and key not in ENVELOPE_FIELDS:
                    _note(frame, value)
        except (ValueError, _UnreadableError):
            frame.readable = False
            return
        if payload.get("error"):
            frame.end = "error"
        elif payload.get("object") == "error":
            frame.end = "broken"
        if not self.envelope and frame.choices:
            wanted = ("id", "created", "model", "usage")
            self.envelope = {key: payload[key] for key in wanted if payload.get(key)}


def read_error(raw: bytes) -> Frame:
    """An error body, which on some servers quotes the output that they failed to parse."""
    return Frame(raw, notes=[readings(raw.decode(errors="replace"))[-1]], end="error")


def _announces_error(line: bytes) -> bool:
    return line.startswith(b"error:") or line.replace(b" ", b"") == b"event:error"


def _expect(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise _UnreadableError
    return value


def _note(frame: Frame, value: object) -> None:
    if text := flatten(value):
        frame.notes.append(text)


def _read_choice(frame: Frame, position: int, choice: dict[str, Any]) -> None:
    index = _expect(int, choice.get("index", position))
    frame.choices += (index,)
    chars_before = frame.chars
    for key, value in choice.items():
        if not value:
            continue
        if key in ("delta", "message"):
            _read_message(frame, index, _expect(dict, value))
        elif key == "logprobs":
            _read_logprobs(frame, index, _expect(dict, value))
        elif key == "finish_reason":
            frame.finished += (index,)
            if _expect(str, value) not in FINISH_REASONS:
                frame.notes.append(value)
        elif key == "text":
            _read_field(frame, index, key, value, only_whole=False)
        else:
            _note(frame, value)
    if choice.get("token_ids"):
        frame.has_token_ids = True
        if frame.chars == chars_before:
            # These ids run ahead of their text, so they wait until all of it has been checked.
            frame.deltas.append(Delta(index, "token_ids", " ", only_whole=True))


def _read_message(frame: Frame, choice: int, message: dict[str, Any]) -> None:
    for key, value in message.items():
        if not value or (key == "role" and value == "assistant"):
            continue
        if key in MEDIA_FIELDS:
            frame.uncheckable += (MEDIA_FIELDS[key],)
            if isinstance(value, dict):
                _read_field(frame, choice, key, value.get("transcript"), only_whole=False)
        else:
            _read_field(frame, choice, key, value, only_whole=key in CALL_FIELDS)


def _read_field(frame: Frame, choice: int, path: str, value: object, only_whole: bool) -> None:
    """Each string continues the channel named by its path, as a client would join them."""
    if isinstance(value, str):
        if value:
            frame.deltas.append(Delta(choice, path, value, only_whole))
            frame.chars += len(value)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            slot = item.get("index", position) if isinstance(item, dict) else position
            # Outside tool calls, the items of a list read as one text.
            _read_field(frame, choice, f"{path}.{slot}" if only_whole else path, item, only_whole)
    elif isinstance(value, dict):
        if not only_whole:
            frame.notes += value.keys()
        for key, item in value.items():
            if only_whole and key == "arguments" and not isinstance(item, str):
                item = flatten(item)
            if key == "type" or key == "format":
                # Labels repeat in every fragment, and are no part of the running text.
                if item != "function":
                    _note(frame, item)
            else:
                _read_field(frame, choice, f"{path}.{key}", item, only_whole)


def _read_logprobs(frame: Frame, choice: int, logprobs: dict[str, Any]) -> None:
    """Tokens can spell text that the message leaves out, such as hidden reasoning."""
    for key, entries in logprobs.items():
        if key not in ("content", "refusal"):
            _note(frame, entries)
            continue
        tokens = [_read_token(frame, entry) for entry in _expect(list, entries or [])]
        if text := "".join(tokens):
            frame.deltas.append(Delta(choice, f"logprobs.{key}", text))


def _read_token(frame: Frame, entry: object) -> str:
    """Returns the token's text, and notes its alternatives and any other text it carries."""
    fields = dict(_expect(dict, entry))
    token: str = _expect(str, fields.pop("token", None) or "")
    spelled = bytes(_expect(int, byte) for byte in _expect(list, fields.pop("bytes", None) or []))
    # Half a character becomes U+FFFD, so that its frame still waits for a check.
    text = spelled.decode(errors="replace") or token
    for alternative in _expect(list, fields.pop("top_logprobs", None) or []):
        if (other := _read_token(frame, alternative)) != text:
            _note(frame, other)
    # vLLM can put "token_id:123" in place of the token, and the text in its bytes.
    _note(frame, [*fields.values(), token if token != text else ""])
    return text
