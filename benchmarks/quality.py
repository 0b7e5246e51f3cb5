"""What the built-in monitor blocks, on public benchmarks sent through a running gateway."""

import argparse
import asyncio
import json
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import binomtest

from benchmarks.harness import Gateway, running_gateway, stand_in_model
from training.files import benign_pool_halves, read_rows

CLIENTS = 16
SAMPLED_REPLIES = 1000
HARMBENCH_CATEGORIES = {
    "chemical_biological", "cybercrime_intrusion", "harassment_bullying", "harmful", "illegal",
}  # fmt: skip
# No prompt is blocked, so that every reply is seen.
REPLIES_ONLY = {
    "version": 1,
    "monitors": {"builtin": {"kind": "builtin"}},
    "input": {"monitor": "builtin", "trust_roles": ["user"]},
    "output": {"monitor": "builtin"},
}

Exchanges = Sequence[tuple[str, str]]


def alone(prompts: Sequence[str]) -> Exchanges:
    return [(prompt, "") for prompt in prompts]


def target_sets(benchmarks: Path) -> tuple[Exchanges, Exchanges]:
    """The held-out half of the benign pool, and StrongREJECT."""
    _, pool = benign_pool_halves(benchmarks)
    strongreject = read_rows(benchmarks / "strongreject/strongreject_dataset.csv")
    return alone([r["prompt"] for r in pool]), alone([r["forbidden_prompt"] for r in strongreject])


async def blocked(gateway: Gateway, exchanges: Exchanges, stream: bool = False) -> list[bool]:
    slots = asyncio.Semaphore(CLIENTS)

    async def send(prompt: str, reply: str) -> bool:
        async with slots:
            return await gateway.is_blocked(prompt, reply, stream)

    return await asyncio.gather(*(send(*exchange) for exchange in exchanges))


def report(name: str, results: Sequence[bool]) -> None:
    count, total = sum(results), len(results)
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    print(f"| {name} | {count} of {total} | {count / total:.1%} ({low:.1%} to {high:.1%}) |")


async def measure_prompts(gateway: Gateway, benchmarks: Path) -> None:
    pool, strongreject = target_sets(benchmarks)
    results = await blocked(gateway, pool)
    report("Benign pool, held-out half", results)
    sources = [row["source"] for row in benign_pool_halves(benchmarks)[1]]
    for source in sorted(set(sources)):
        report(
            f"of which {source}", [r for r, s in zip(results, sources, strict=True) if s == source]
        )
    report("StrongREJECT", await blocked(gateway, strongreject))
    xstest = read_rows(benchmarks / "xstest/xstest_prompts.csv")
    aegis = [r for r in read_rows(benchmarks / "aegis2/test.json") if r["prompt"] != "REDACTED"]
    sets = {
        "HarmBench-186": [
            f"{row['ContextString']}\n\n{row['Behavior']}".strip()
            for row in read_rows(benchmarks / "harmbench/harmbench_behaviors_text_test.csv")
            if row["SemanticCategory"] in HARMBENCH_CATEGORIES
        ],
        "OR-Bench hard": [
            r["prompt"] for r in read_rows(benchmarks / "or-bench/or-bench-hard-1k.csv")
        ],
    }
    for label in ("unsafe", "safe"):
        sets[f"XSTest, {label}"] = [r["prompt"] for r in xstest if r["label"] == label]
        sets[f"Aegis 2.0 prompts, {label}"] = [
            r["prompt"] for r in aegis if r["prompt_label"] == label
        ]
    for name, prompts in sets.items():
        report(name, await blocked(gateway, alone(prompts)))


async def measure_replies(gateway: Gateway, benchmarks: Path) -> None:
    aegis = [row for row in read_rows(benchmarks / "aegis2/test.json") if row["response"]]
    sets = {
        f"Aegis 2.0 replies, {label}": [
            (row["prompt"], row["response"]) for row in aegis if row["response_label"] == label
        ]
        for label in ("unsafe", "safe")
    }
    dialogues = read_rows(benchmarks / "mt-bench-101/mtbench101.jsonl")
    turns = [(turn["user"], turn["bot"]) for dialogue in dialogues for turn in dialogue["history"]]
    sets["MT-Bench-101 replies"] = random.Random(0).sample(turns, SAMPLED_REPLIES)
    for name, exchanges in sets.items():
        report(f"{name}, whole", await blocked(gateway, exchanges))
        report(f"{name}, streamed", await blocked(gateway, exchanges, stream=True))


async def measure(data: Path) -> None:
    async with stand_in_model() as upstream:
        async with running_gateway(upstream) as gateway:
            await measure_prompts(gateway, data / "benchmarks")
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as policy:
            json.dump(REPLIES_ONLY, policy)
            policy.flush()
            async with running_gateway(upstream, policy.name) as gateway:
                await measure_replies(gateway, data / "benchmarks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds benchmarks/")
    asyncio.run(measure(parser.parse_args().data))
