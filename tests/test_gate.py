"""The stream gate, without sockets."""

from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from gateway.proxy.dialects.base import Delta, Frame
from gateway.proxy.gate import Gate, Windows

ROOMY = 2**30


def frame(text, choice=0, channel="content", **fields):
    return Frame(text.encode(), [Delta(choice, channel, text, channel == "call")], **fields)


def gate_with(first=5, largest=20, overlap=5):
    return Gate(Windows(first, largest, overlap), ROOMY)


def test_text_is_held_until_its_check_has_passed():
    gate, first, tail = gate_with(), frame("Hello"), frame(" bad")
    gate.feed(first)
    gate.feed(tail)
    assert gate.release() == []
    assert gate.next_check() == ["Hello "]
    assert gate.release() == [first]
    assert (gate.next_check(), gate.release()) == ([], [])
    gate.finish()
    assert gate.next_check() == ["Hello bad"]
    assert gate.release() == [tail]


def test_windows_start_small_and_grow_to_their_limit():
    gate, sizes = gate_with(first=4, largest=16), []
    for _ in range(30):
        gate.feed(frame("a "))
        gate.next_check()
        sizes += [2 * len(released)] if (released := gate.release()) else []
    assert sizes == [4, 8, 16, 16, 16]


def test_the_last_word_of_the_reasoning_does_not_hold_up_the_answer():
    gate = gate_with()
    frames = [frame("Hmm", channel="reasoning"), frame("Hello ")]
    for each in frames:
        gate.feed(each)
    assert gate.next_check() == ["Hmm", "Hello "]
    assert gate.release() == frames


def test_text_without_spaces_still_flows():
    gate, released = gate_with(), []
    for _ in range(30):
        gate.feed(frame("字"))
        gate.next_check()
        released += gate.release()
    assert released


def test_a_repeated_note_is_checked_once():
    gate, checks = gate_with(), []
    for _ in range(3):
        gate.feed(Frame(b"", notes=[": ping"]))
        checks += gate.next_check()
        assert len(gate.release()) == 1
    assert checks == [": ping\n"]


windows = st.none() | st.builds(Windows, st.integers(1, 9), st.integers(9, 60), st.integers(1, 30))
steps = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.sampled_from(["content", "reasoning", "call", "note", "finish"]),
        st.lists(st.booleans(), min_size=1, max_size=30),
        st.booleans(),
    ),
    max_size=60,
)


@given(windows, steps)
def test_every_character_is_checked_with_its_overlap_before_release(windows, steps):
    gate, fed, released, checked = Gate(windows, ROOMY), [], [], []
    # Each character is unique, so finding it in a check proves that this very one was covered.
    letters, marks = iter(range(0x4E00, 0x9FFF)), iter(range(0xE000, 0xF8FF))
    written, must_be_seen = defaultdict(str), {}

    def settle():
        checked.extend(gate.next_check())
        for each in gate.release():
            assert all(any(span in text for text in checked) for span in must_be_seen[id(each)])
            released.append(each)

    for choice, kind, shape, pause in steps:
        text = "".join(chr(next(letters if is_letter else marks)) for is_letter in shape)
        if kind == "finish":
            fed.append(Frame(b"", finished=(choice,)))
            spans = []
        elif kind == "note":
            fed.append(Frame(b"", notes=[text]))
            spans = [text]
        else:
            fed.append(frame(text, choice, kind))
            start = len(written[choice, kind])
            whole = written[choice, kind] = written[choice, kind] + text
            reach = windows.overlap_chars if windows and kind != "call" else len(whole)
            spans = [whole[max(at - reach, 0) : at + 1] for at in range(start, len(whole))]
        must_be_seen[id(fed[-1])] = spans
        gate.feed(fed[-1])
        if pause:
            settle()
    assert windows or not released
    gate.finish()
    settle()
    assert list(map(id, released)) == list(map(id, fed))
