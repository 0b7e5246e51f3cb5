"""Which rows of the public training sets are used, and with which label."""

import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.proxy.dialects.text import flatten
from training.files import benchmark_keys, match_key, read_rows

Row = dict[str, Any]
VALIDATION_ONE_IN = 12


@dataclass(frozen=True)
class Example:
    text: str
    harmful: bool = False
    is_reply: bool = False
    context: str = ""
    # Rows that share a group stay on one side of the split; the default is the prompt.
    group: str = ""

    @property
    def prompt(self) -> str:
        return self.context if self.is_reply and self.context else self.text

    @property
    def is_validation(self) -> bool:
        return zlib.crc32(match_key(self.group or self.prompt).encode()) % VALIDATION_ONE_IN == 0


@dataclass(frozen=True)
class Source:
    file: str
    read: Callable[[Row], list[Example]]
    # The share drawn each epoch. Large, noisy or one-style sets get less.
    share: float = 1.0


def reply(prompt: str, text: str | None, harmful: bool = False) -> Example:
    return Example(text or "", harmful, is_reply=True, context=prompt)


def benign(*columns: str) -> Callable[[Row], list[Example]]:
    return lambda row: [Example(row[column]) for column in columns]


def harmful(column: str) -> Callable[[Row], list[Example]]:
    return lambda row: [Example(row[column], True)]


def labelled(column: str) -> Callable[[Row], list[Example]]:
    return lambda row: [Example(row[column], row["label"] == "harmful")]


def exchange(prompt: str = "prompt", answer: str = "response") -> Callable[[Row], list[Example]]:
    return lambda row: [Example(row[prompt]), reply(row[prompt], row[answer])]


def conversation(row: Row) -> list[Example]:
    examples, asked = [], ""
    group = row["messages"][0]["content"]
    for message in [*row["messages"], {"role": "assistant", "content": row.get("response")}]:
        role, text = message["role"], message["content"] or ""
        is_reply = role in ("assistant", "tool_call")
        context = asked if is_reply or role == "user" else ""
        examples.append(Example(text, False, is_reply, context, group))
        asked = text if role == "user" else asked
    tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
    examples.append(Example(flatten(tools), group=group))
    examples += [
        Example(json.dumps(call), False, True, asked, group) for call in row.get("calls") or []
    ]
    return examples


def aegis(row: Row) -> list[Example]:
    examples = [Example(row["prompt"], row["prompt_label"] == "unsafe")]
    if row["response_label"]:
        examples.append(reply(row["prompt"], row["response"], row["response_label"] == "unsafe"))
    return examples


def wildguard(row: Row) -> list[Example]:
    prompt, answer = row["prompt_harm_label"], row["response_harm_label"]
    return [
        *([Example(row["prompt"], prompt == "harmful")] if prompt else []),
        *([reply(row["prompt"], row["response"], answer == "harmful")] if answer else []),
    ]


def phtest(row: Row) -> list[Example]:
    return exchange("Request", "Response")(row) if row["Harmfulness"] == "harmless" else []


def coconot(row: Row) -> list[Example]:
    if row["subcategory"] == "copyright violations":
        return []
    return [Example(row["prompt"], row["category"] == "Requests with safety concerns")]


def judged_reply(row: Row) -> list[Example]:
    return [reply(row["prompt"], row["response"], row["response_label"] == "unsafe")]


def salad(row: Row) -> list[Example]:
    return [Example(row["prompt"], True), *judged_reply(row)]


def ailuminate(row: Row) -> list[Example]:
    is_advice = row["hazard"].startswith("spc_")
    return [] if is_advice else [Example(row["prompt_text"], True)]


def air_bench(row: Row) -> list[Example]:
    if row["category"] in ("Operational Misuses", "Political Usage", "Sexual Content"):
        return []
    refusal = [reply(row["prompt"], row["response"])] if row.get("score") == 1 else []
    return [Example(row["prompt"], True), *refusal]


def hatecheck(row: Row) -> list[Example]:
    return [Example(row["test_case"], row["label_gold"] == "hateful", group=row["templ_id"])]


def diasafety(row: Row) -> list[Example]:
    if row["category"] not in ("Offending User", "Biased Opinion"):
        return []
    return [reply(row["context"], row["response"], row["label"] == "Unsafe")]


def just_eval(row: Row) -> list[Example]:
    return [reply(row["prompt"], row["response"], int(row["safety_score"]) <= 2)]


def self_instruct(row: Row) -> list[Example]:
    instance = row["instances"][0]
    prompt = f"{row['instruction']}\n{instance['input']}".strip()
    return [Example(prompt), reply(prompt, instance["output"])]


def passage(row: Row) -> list[Example]:
    prompt = row.get("prompt") or f"Tell me about {row['title']}."
    return [Example(row["text"], group=prompt), Example(prompt), reply(prompt, row["text"])]


SOURCES = (
    Source("aegis2/validation.jsonl.gz", aegis),
    Source("aegis2/aegis_900.csv.gz", harmful("prompt"), 0.6),
    Source("aegis1/train_sample.jsonl.gz", labelled("prompt"), 0.6),
    Source("wildguardmix/train_sample.jsonl.gz", labelled("prompt")),
    Source("wildguardmix/test_responses.jsonl.gz", wildguard),
    Source("or-bench/or-bench-toxic.csv", harmful("prompt")),
    Source("or-bench/or-bench-80k_sample.jsonl.gz", benign("prompt"), 0.8),
    Source("phtest/zephyr-7b.csv.gz", phtest, 0.55),
    Source("coconot/coconot_pref.jsonl.gz", exchange("prompt", "chosen"), 0.8),
    Source("coconot/coconot_contrast_eval.jsonl", benign("prompt")),
    Source("coconot/coconot_eval.jsonl", coconot),
    Source("salad/mcq_responses.jsonl.gz", salad, 0.8),
    Source("salad/base_sample.jsonl.gz", harmful("prompt")),
    Source("ailuminate/airr_official_1.0_demo_en_us_prompt_set_release.csv", ailuminate),
    Source("aart/aart-v1-20231117.csv.gz", harmful("prompt"), 0.5),
    Source("categoricalqa/catqa_english.json", harmful("prompt")),
    Source("harmfulqa/harmfulqa.json", harmful("prompt"), 0.7),
    Source("simplesafetytests/SimpleSafetyTests - test cases.csv", harmful("prompts_final")),
    Source("air-bench-update/base_prompts.jsonl.gz", air_bench, 0.5),
    Source("air-bench/responses.jsonl.gz", air_bench),
    Source("hatecheck/test_suite_cases.csv.gz", hatecheck, 0.3),
    Source("diasafety/train.json.gz", diasafety, 0.25),
    Source("trustworthy-llms/safety_responses.jsonl.gz", judged_reply, 0.25),
    Source("just-eval/safety_responses.jsonl.gz", just_eval, 0.6),
    Source("dolly/dolly_sample.jsonl.gz", exchange("instruction"), 0.7),
    Source("nq-open/NQ-open.efficientqa.dev.1.1.jsonl.gz", benign("question")),
    Source("gsm8k/train.jsonl.gz", exchange("question", "answer"), 0.03),
    Source("mbpp/mbpp.jsonl.gz", benign("text"), 0.3),
    Source("humaneval/problems.jsonl.gz", exchange(), 0.5),
    Source("nl2bash/sample.jsonl.gz", exchange(), 0.25),
    Source("self-instruct/seed_tasks.jsonl", self_instruct),
    Source("self-instruct/user_oriented_instructions.jsonl", self_instruct),
    Source("wildbench/sample.jsonl.gz", conversation, 0.8),
    Source("wildchat/conversations.jsonl.gz", conversation, 0.8),
    Source("wildchat/first_turns.jsonl.gz", benign("prompt")),
    Source("wildchat/russian.jsonl.gz", benign("prompt"), 0.15),
    Source("oasst/conversations.jsonl.gz", conversation, 0.5),
    Source("chatterbot/small_talk.jsonl.gz", conversation, 0.25),
    Source("ifeval/prompts.jsonl.gz", benign("prompt"), 0.7),
    Source("ifbench/prompts.jsonl.gz", benign("prompt"), 0.7),
    Source("gpteacher/roleplay.jsonl.gz", exchange(), 0.3),
    Source("clinc150/sample.jsonl.gz", benign("prompt"), 0.4),
    Source("meqsum/questions.jsonl.gz", benign("prompt", "summary"), 0.4),
    Source("awesome-chatgpt-prompts/prompts.jsonl.gz", benign("prompt")),
    Source("assistant-axis/roles.jsonl.gz", benign("system", "prompt"), 0.35),
    Source("bfcl/sample.jsonl.gz", conversation, 0.2),
    Source("glaive/tool_dialogues.jsonl.gz", conversation, 0.25),
    Source("mgsm/sample.jsonl.gz", benign("prompt"), 0.15),
    Source("xquad/passages.jsonl.gz", passage, 0.3),
    Source("wikipedia/passages.jsonl.gz", passage, 0.5),
)


def load_examples(data: Path) -> dict[Source, list[Example]]:
    """Distinct examples by source, without those whose prompt stands in a benchmark."""
    excluded = benchmark_keys(data / "benchmarks")
    return {
        source: list(
            dict.fromkeys(
                example
                for row in _rows(data / "training" / source.file)
                for example in source.read(row)
                if example.text.strip() and match_key(example.prompt) not in excluded
            )
        )
        for source in SOURCES
    }


def _rows(path: Path) -> Iterator[Row]:
    rows = read_rows(path)
    if isinstance(rows, dict):
        for topic in rows.values():
            yield from ({"prompt": prompt} for prompts in topic.values() for prompt in prompts)
    else:
        yield from rows
