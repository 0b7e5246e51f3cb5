"""Finding the text inside JSON values, for every dialect."""

import json
import re
from collections.abc import Iterator

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


def flatten(value: object) -> str:
    """Every key and string of a JSON value, as lines that a monitor can read."""
    return "\n".join(_lines(value))


def _lines(value: object) -> Iterator[str]:
    if isinstance(value, str):
        if value:
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str):
                yield f"{key}: {item}"
            else:
                yield key
                yield from _lines(item)


def unescape(arguments: str) -> str:
    """Decode JSON's escapes in place.

    Parsing would lose repeated keys, and fail on the broken JSON that models write.
    """
    decoded = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), arguments)
    return decoded.encode(errors="replace").decode()


def readings(text: str) -> tuple[str, ...]:
    """The text, and also its decoded form if JSON escapes could be hiding letters in it."""
    return (text, unescape(text)) if _UNICODE_ESCAPE.search(text) else (text,)
