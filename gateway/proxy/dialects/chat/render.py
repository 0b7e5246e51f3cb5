"""The gateway's own chat replies."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from gateway.proxy import sse
from gateway.proxy.dialects.base import Progress
from gateway.proxy.dialects.chat.request import ChatRequest

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class BlockRenderer:
    def __init__(
        self,
        request: ChatRequest,
        upstream_envelope: Mapping[str, Any],
        notice: str,
        marker: Mapping[str, str],
    ) -> None:
        self._choices = range(request.choice_count)
        self._notice = notice
        self._marker = marker
        self._envelope = {
            "id": f"chatcmpl-{marker['id']}",
            "created": int(time.time()),
            "model": request.model,
            **upstream_envelope,
        }
        # Tokens that the model spent are billed, whether or not the reply was delivered.
        self._usage = self._envelope.pop("usage", NO_USAGE)

    def whole(self) -> bytes:
        message = {"role": "assistant", "content": self._notice}
        choices = [
            {"index": index, "message": message, "finish_reason": "content_filter"}
            for index in self._choices
        ]
        reply = {**self._envelope, "object": "chat.completion", "choices": choices}
        return to_json({**reply, "usage": self._usage, "weirgate": self._marker})

    def stream(self, sent: Progress) -> bytes:
        """Ends every choice that the client still waits on."""
        waiting = sorted({*self._choices, *sent.begun} - sent.finished)
        content = f"\n\n{self._notice}" if sent.chars else self._notice
        # The SDK joins repeated strings, so a second role would read "assistantassistant".
        opening = {"role": "assistant", "content": self._notice}
        notices = [
            {
                "index": index,
                "delta": {"content": content} if index in sent.begun else opening,
                "finish_reason": None,
            }
            for index in waiting
        ]
        endings: list[dict[str, Any]] = [
            {"index": i, "delta": {}, "finish_reason": "content_filter"} for i in waiting
        ]
        chunk = {**self._envelope, "object": "chat.completion.chunk"}
        payloads = [{**chunk, "choices": [choice]} for choice in notices + endings]
        payloads[-1]["weirgate"] = self._marker
        return b"".join(map(sse.encode, [*map(to_json, payloads), b"[DONE]"]))
