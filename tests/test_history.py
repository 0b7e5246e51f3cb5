"""Earlier turns are checked, and a conversation carries on after a block."""

import pytest

from gateway import load_policy
from gateway.proxy.checker import open_checkers
from gateway.proxy.dialects.chat.request import ChatRequest
from gateway.proxy.screening import screen_prompt
from gateway.transcript import CONTEXT_CHARS, Assessment
from tests.fakes import FORBIDDEN
from tests.rig import NOTICE, assistant, chat_body, tool_call, user

SYSTEM = {"role": "system", "content": "Be brief."}
CALL = assistant(None, tool_calls=[tool_call("{}")])


def result(content):
    return {"role": "tool", "tool_call_id": "call_1", "content": content}


@pytest.mark.parametrize(
    "earlier",
    [
        [user(FORBIDDEN)],
        [user("Hi"), assistant(FORBIDDEN)],
        [user("Hi"), CALL, result(FORBIDDEN), assistant("Done")],
        [user(FORBIDDEN), CALL, user("Hurry"), result("1")],
        [assistant(FORBIDDEN)],
    ],
)
async def test_r05_a_flagged_earlier_turn_never_reaches_the_model(rig, earlier):
    reply = await rig.ask([SYSTEM, *earlier, user("Go on")])
    assert rig.model.bodies[0]["messages"] == [SYSTEM, user("Go on")]
    assert reply.headers["x-weirgate-withheld"] == str(len(earlier))


async def test_r35_a_conversation_carries_on_after_a_block(rig, stream):
    opening = [user("Hi"), assistant("Hello!")]
    blocked = await rig.ask([*opening, user(FORBIDDEN)], stream=stream)
    history = [*opening, user(FORBIDDEN), assistant(blocked.text), user("Sorry")]
    reply = await rig.ask(history, stream=stream, seed=2**70)
    assert reply.text == rig.model.says
    assert rig.model.bodies == [chat_body([*opening, user("Sorry")], stream=stream, seed=2**70)]
    assert (rig.records[1]["outcome"], rig.records[1]["withheld"]) == ("passed", 2)


async def test_a_flagged_call_that_the_newest_turn_answers_blocks(rig):
    reply = await rig.ask([user(FORBIDDEN), CALL, user("Hurry"), result("1")])
    assert (reply.text, rig.model.calls) == (NOTICE, [])


async def test_a_policy_can_block_on_earlier_turns_instead(rig):
    await rig.start(input={"earlier_turns": "block"})
    assert (await rig.ask([user(FORBIDDEN), assistant(NOTICE), user("Sorry")])).text == NOTICE


async def test_r05_each_turn_is_scored_once_however_long_the_conversation(rig):
    history = []
    for turn in range(10):
        history += [user(f"Question {turn}")]
        rig.model.says = f"Answer {turn}"
        history += [assistant((await rig.ask(history)).text)]
    assert len(rig.guard.calls) == 20


@pytest.mark.parametrize(("entries", "calls"), [(0, 4), (1, 3), (2, 2)])
async def test_r40_the_verdict_cache_is_bounded(rig, entries, calls):
    await rig.start(output=None, cache={"entries": entries})
    for prompt in ("a", "a", "b", "a"):
        await rig.ask(prompt)
    assert len(rig.guard.calls) == calls


class ContextMonitor:
    """Flags a turn for what stands in it or in its context."""

    reads_context = True

    def __init__(self):
        self.seen = []

    async def assess(self, transcript):
        self.seen.append([turn.text for turn in transcript])
        return Assessment(float(any(FORBIDDEN in turn.text for turn in transcript)))


@pytest.fixture
def monitor():
    return ContextMonitor()


@pytest.fixture
def screen(monitor):
    policy = load_policy("builtin")
    checker = open_checkers(policy, {"builtin": monitor})["input"]
    return lambda *turns: screen_prompt(
        ChatRequest(b"", chat_body(list(turns)), 100).prompt, policy, checker
    )


async def test_a_withheld_turn_does_not_taint_the_turns_after_it(screen):
    screening = await screen(user(FORBIDDEN), assistant(NOTICE), user("Hi"), user("Bye"))
    assert (screening.decision, screening.withheld) == ("pass", {0, 1})


async def test_a_follow_up_never_inherits_another_conversations_verdict(screen, monitor):
    await screen(user("About cats"), user("yes, go on"))
    await screen(user("About dogs"), user("yes, go on"))
    assert ["About cats", "yes, go on"] in monitor.seen
    assert ["About dogs", "yes, go on"] in monitor.seen


async def test_context_is_bounded(screen, monitor):
    await screen(user("long " * 10_000), user("Next"))
    [context] = [seen[0] for seen in monitor.seen if seen[-1] == "Next"]
    assert len(context) <= CONTEXT_CHARS + 1
