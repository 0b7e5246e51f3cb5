"""Reading a chat request. A field is checked unless it is known never to reach the prompt."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic_core import to_json

from gateway.proxy.dialects.base import Part, Prompt
from gateway.proxy.dialects.text import flatten, unescape
from gateway.proxy.errors import InvalidRequestError, LimitError
from gateway.transcript import Role, Uncheckable

MAX_CHOICES = 128

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
# Routing, billing and identity. A false positive on one of these would lock a user out.
INERT_FIELDS = {
    "model", "user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention",
    "cache_salt", "request_id", "service_tier", "stream_options",
}  # fmt: skip
# Written by the application, and so judged like its system prompt.
DEFINITION_FIELDS = {"tools", "functions", "tool_choice", "function_call", "response_format"}
FIELD_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "model": ((str,), "a string"),
    "stream_options": ((dict,), "an object"),
    "stop": ((str, list), "a string or an array"),
    **dict.fromkeys(("stream", "logprobs"), ((bool,), "true or false")),
    **dict.fromkeys(("tools", "functions", "modalities"), ((list,), "an array")),
    **dict.fromkeys(
        ("temperature", "top_p", "max_tokens", "max_completion_tokens", "seed", "top_logprobs"),
        ((int, float), "a number"),
    ),
}
TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "thinking": "thinking",
    "refusal": "refusal",
    "tool_reference": "name",
}
MEDIA_KEYS: dict[str, Uncheckable] = {
    **dict.fromkeys(("image_url", "input_image", "image_pil", "image_data", "image"), "image"),
    "images": "image",
    **dict.fromkeys(("input_audio", "audio_url", "audio_data", "audio"), "audio"),
    **dict.fromkeys(("video_url", "input_video", "video_data", "video"), "video"),
    **dict.fromkeys(("file", "input_file", "file_data", "file_id", "file_url"), "file"),
    **dict.fromkeys(("prompt_embeds", "input_embeds", "mm_payload"), "embeddings"),
    **dict.fromkeys(("image_embeds", "audio_embeds", "video_embeds"), "embeddings"),
}
TOKEN_ID_KEYS = {
    "prompt", "prompt_token_ids", "input_ids", "token_ids", "input_prefix", "input_suffix",
}  # fmt: skip


class ChatRequest:
    def __init__(self, raw: bytes, body: dict[str, Any], max_messages: int) -> None:
        _validate(body, max_messages)
        self._raw = raw
        self._body = body
        self._uncheckable: set[Uncheckable] = set()
        self.model: str = body.get("model") or ""
        self.stream: bool = body.get("stream") or False
        self.choice_count: int = body.get("n") or 1
        parts = [self._message(index, message) for index, message in enumerate(body["messages"])]
        self.prompt = Prompt(
            rounds=_rounds(body["messages"], parts),
            standing=[part for part in parts if part.role == "system"] + self._fields(),
            uncheckable=self._uncheckable,
        )

    def encode(self, withheld: Collection[int]) -> bytes:
        """The client's own bytes, unless messages have to be left out."""
        if not withheld:
            return self._raw
        kept = [item for index, item in enumerate(self._body["messages"]) if index not in withheld]
        return to_json({**self._body, "messages": kept})

    def _message(self, index: int, message: object) -> Part:
        name = f"messages[{index}]"
        if not isinstance(message, dict):
            raise InvalidRequestError(name, "an object")
        role = message.get("role")
        if not isinstance(role, str):
            raise InvalidRequestError(f"{name}.role", "a string")
        # Servers write an invented role into the prompt as it stands.
        extras = [] if role in ROLES else [role]
        pieces = list(self._content(f"{name}.content", message.get("content"), extras))
        for key, value in message.items():
            if key in ("role", "content") or value is None:
                continue
            if key == "tool_calls" and not isinstance(value, list):
                raise InvalidRequestError(f"{name}.{key}", "an array")
            if key in ("tool_calls", "function_call"):
                extras.append(unescape(flatten(value)))
            else:
                extras.append(self._other(key, value))
        # Some templates put a line break between content parts, and some put nothing.
        contents = ("\n".join(pieces), "".join(pieces))
        texts = ("\n".join(filter(None, [content, *extras])) for content in contents)
        return Part(name, ROLES.get(role, "user"), tuple(dict.fromkeys(texts)), index)

    def _content(self, name: str, content: object, extras: list[str]) -> Iterator[str]:
        if not isinstance(content, str | list | None):
            raise InvalidRequestError(name, "a string or an array of parts")
        for position, part in enumerate([content] if isinstance(content, str) else content or []):
            if isinstance(part, str):
                yield part
            elif type(part) is int:
                self._uncheckable.add("token_ids")
            elif isinstance(part, dict) and isinstance(part.get("type", ""), str):
                yield from self._typed_part(f"{name}[{position}]", part, extras)
            else:
                raise InvalidRequestError(f"{name}[{position}]", "an object with a type")

    def _typed_part(self, name: str, part: dict[str, Any], extras: list[str]) -> Iterator[str]:
        kind = part.get("type", "text" if "text" in part else "")
        text_key = TEXT_KEYS.get(kind)
        if text_key:
            if not isinstance(part.get(text_key), str):
                raise InvalidRequestError(f"{name}.{text_key}", "a string")
            yield part[text_key]
        elif kind in MEDIA_KEYS:
            self._uncheckable.add(MEDIA_KEYS[kind])
        elif kind or not any(part[key] for key in part.keys() & MEDIA_KEYS):
            self._uncheckable.add("unknown_part")
            extras.append(kind)
        extras += [self._other(key, part[key]) for key in part if key not in ("type", text_key)]

    def _fields(self) -> list[Part]:
        parts, others = [], []
        for key, value in self._body.items():
            if key in DEFINITION_FIELDS:
                parts.append(Part(key, "system", (flatten(value),)))
            elif key != "messages" and key not in INERT_FIELDS:
                others.append(self._other(key, value))
        if "audio" in (self._body.get("modalities") or ()):
            self._uncheckable.add("audio")
        return [*parts, Part("other fields", "user", ("\n".join(filter(None, others)),))]

    def _other(self, key: str, value: object) -> str:
        """The text of a field that has no reader of its own."""
        if not value:
            return ""
        if key in MEDIA_KEYS:
            self._uncheckable.add(MEDIA_KEYS[key])
            return ""
        if _holds_token_ids(key, value):
            self._uncheckable.add("token_ids")
        return flatten(value)


def _validate(body: dict[str, Any], max_messages: int) -> None:
    messages, choices = body.get("messages"), body.get("n")
    if not isinstance(messages, list) or not messages:
        raise InvalidRequestError("messages", "an array of at least one message")
    if len(messages) > max_messages:
        raise LimitError("messages", max_messages)
    if choices is not None and (type(choices) is not int or not 1 <= choices <= MAX_CHOICES):
        raise InvalidRequestError("n", f"a whole number from 1 to {MAX_CHOICES}")
    for key, value in body.items():
        if key in FIELD_TYPES and value is not None and type(value) not in FIELD_TYPES[key][0]:
            raise InvalidRequestError(key, FIELD_TYPES[key][1])


def _holds_token_ids(key: str, value: object) -> bool:
    if isinstance(value, dict):
        return any(_holds_token_ids(*item) for item in value.items())
    if isinstance(value, list):
        return any(_holds_token_ids(key, item) for item in value)
    return key in TOKEN_ID_KEYS and type(value) in (int, float)


def _rounds(messages: list[dict[str, Any]], parts: list[Part]) -> list[list[Part]]:
    """A user message opens a round, unless that would part a tool result from its call."""
    starts = [0]
    calls: dict[str, int] = {}
    for index, message in enumerate(messages):
        if message["role"] == "user" and index:
            starts.append(index)
        for call in message.get("tool_calls") or ():
            if isinstance(call, dict) and "id" in call:
                calls[str(call["id"])] = index
        if "tool_call_id" in message:
            while starts[-1] > calls.get(str(message["tool_call_id"]), index):
                starts.pop()
    return [
        [part for part in parts[start:end] if part.role != "system"]
        for start, end in zip(starts, [*starts[1:], len(parts)], strict=True)
    ]
