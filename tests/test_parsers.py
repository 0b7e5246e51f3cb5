"""Properties of our own parsers and splitters."""

import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gateway.monitors.moderation import byte_windows
from gateway.proxy.dialects.chat.reply import ReplyReader
from gateway.proxy.dialects.chat.request import ChatRequest
from gateway.proxy.dialects.text import flatten, unescape
from gateway.proxy.errors import GatewayError
from gateway.proxy.sse import EventSplitter

MARK = "MARK"
KEYS = ["role", "content", "type", "text", "tool_calls", "id", "tool_call_id", "index", "delta"]
KEYS += ["function", "arguments", "logprobs", "token", "bytes", "top_logprobs", "finish_reason"]
keys = st.sampled_from([*KEYS, "message", "name", "other"])
leaves = (
    st.none() | st.booleans() | st.integers(-1, 300) | st.sampled_from([MARK, "text", "user", ""])
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=10,
)
objects = st.dictionaries(keys, values, max_size=4)


def split(whole, cuts):
    cuts = sorted({cut % (len(whole) + 1) for cut in cuts})
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def events_of(pieces):
    splitter = EventSplitter()
    return [event for piece in pieces for event in splitter.feed(piece)] + splitter.finish()


@given(
    st.lists(
        st.lists(
            st.text(st.characters(codec="utf-8", exclude_characters="\r\n")), min_size=1, max_size=3
        ),
        max_size=4,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 999)),
)
def test_events_survive_any_split(events, newline, cuts):
    whole = "".join(
        "".join(f"data: {line}{newline}" for line in lines) + newline for lines in events
    ).encode()
    parsed = events_of(split(whole, cuts))
    assert [event.data.decode() for event in parsed] == ["\n".join(lines) for lines in events]
    assert b"".join(event.raw for event in parsed) == whole


@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"x", b":"])), st.lists(st.integers(0, 999))
)
def test_any_bytes_give_the_same_events_however_they_are_split(pieces, cuts):
    whole = b"".join(pieces)
    assert events_of(split(whole, cuts)) == events_of([whole])


@given(st.text() | st.text('\\"un0/'))
def test_unescape_agrees_with_json(text):
    assert unescape(json.dumps(text)) == f'"{text}"'


@given(st.text('\\u0123dD8c"n'))
def test_unescape_gives_valid_text_for_broken_escapes(text):
    assert unescape(text).encode().decode() == unescape(text)


@given(values)
def test_flatten_loses_no_string(value):
    assert flatten(value).count(MARK) == json.dumps(value).count(MARK)


@given(
    st.lists(
        st.tuples(st.sampled_from(["user", "assistant", "tool"]), objects), min_size=1, max_size=3
    )
)
def test_a_request_is_refused_or_read_in_full(turns):
    body = {"messages": [{"role": role, **fields} for role, fields in turns]}
    with suppress(GatewayError):
        prompt = ChatRequest(b"", body, 10).prompt
        parts = [*prompt.standing, *(part for parts in prompt.rounds for part in parts)]
        assert sum(part.texts[0].count(MARK) for part in parts) == json.dumps(body).count(MARK)


@given(objects, objects, st.lists(objects, max_size=2))
def test_a_reply_is_unreadable_or_read_in_full(choice, delta, tokens):
    raw = json.dumps({"choices": [{"delta": delta, "logprobs": {"content": tokens}, **choice}]})
    frame = ReplyReader().read_whole(raw.encode())
    found = "".join([*frame.notes, *(delta.text for delta in frame.deltas)])
    assert not frame.readable or (MARK in found) == (MARK in raw)


@given(
    st.lists(st.sampled_from(["a", " ", "é", "字", "🙂"]), max_size=400),
    st.integers(64, 200),
    st.integers(0, 400),
)
def test_byte_windows_fit_and_keep_a_short_phrase_whole(characters, size, position):
    phrase = "<" + "x" * (size // 4 - 2) + ">"
    text = "".join([*characters[:position], phrase, *characters[position:]])
    windows = list(byte_windows(text, size))
    assert all(len(window.encode()) <= size for window in windows)
    assert any(phrase in window for window in windows)
    assert sum(len(window.encode()) for window in windows) <= 2 * len(text.encode())
