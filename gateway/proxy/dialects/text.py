"""Finding the text inside JSON values, for every dialect."""

import json
import re

_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")
_STRAY_BACKSLASH = re.compile(r'\\(?!u[0-9a-fA-F]{4}|["/bfnrt])')


def flatten(value: object) -> str:
    """Every key and string of a JSON value, as lines that a monitor can read."""
    lines: list[str] = []
    _collect(value, lines)
    return "\n".join(lines)


def _collect(value: object, lines: list[str]) -> None:
    if isinstance(value, str):
        if value:
            lines.append(value)
    elif isinstance(value, list):
        for item in value:
            _collect(item, lines)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str):
                lines.append(f"{key}: {item}")
            else:
                lines.append(key)
                _collect(item, lines)


def unescape(arguments: str) -> str:
    """Decode JSON's escapes in place, by making the whole text one JSON string.

    Parsing it as it stands would lose repeated keys, and fail on the broken JSON models write.
    """
    quoted = arguments.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    quoted = _STRAY_BACKSLASH.sub(r"\\\\", quoted)
    decoded: str = json.loads(f'"{quoted}"', strict=False)
    # Half a surrogate pair could not be sent to a monitor.
    return decoded.encode(errors="replace").decode()


def readings(text: str) -> tuple[str, ...]:
    """The text, and also its decoded form if JSON escapes could be hiding letters in it."""
    return (text, unescape(text)) if _UNICODE_ESCAPE.search(text) else (text,)
