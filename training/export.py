"""Quantise a trained run, set its operating points, and write the files that the package ships."""

import argparse
import asyncio
import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.stats import binom

from gateway.monitors.builtin import WEIGHTS, BuiltinMonitor
from gateway.policy.schema import BuiltinSettings, OutputRule
from gateway.probes.encoder import GRAPH, graph_weights
from gateway.probes.probe_file import Backbone, Calibration, Header, file_sha256, write_probe
from gateway.proxy.dialects.base import Delta, Frame
from gateway.proxy.gate import Gate
from gateway.proxy.guard import stream_windows
from gateway.transcript import Transcript, Turn
from training.files import benign_pool_halves
from training.graph import build_graph
from training.sources import Example, load_examples
from training.train import BACKBONE, REVISION

FALSE_POSITIVE_RATE = 0.01
CONFIDENCE = 0.95
# Chosen on the validation split, from what report_window_penalties prints.
WINDOW_PENALTY = 0.3
DOCUMENT_CHARS = 20_000
DOCUMENTS = 60
CONCURRENT_CHECKS = 256


def operating_point(benign_logits: Sequence[float]) -> float:
    """The lowest threshold that holds the rate at that confidence (Tong, Feng and Li, 2018)."""
    count = len(benign_logits)
    allowed = int(binom.ppf(1 - CONFIDENCE, count, FALSE_POSITIVE_RATE)) - 1
    if allowed < 0:
        raise ValueError(f"{count} benign examples are too few to set a threshold")
    return sorted(benign_logits, reverse=True)[allowed]


def streamed_texts(reply: str) -> Iterator[str]:
    """What the default gate checks when a reply comes a word at a time, and the whole reply."""
    gate = Gate(stream_windows(OutputRule(monitor="builtin")), max_held_bytes=1)
    for word in re.findall(r"\s*\S{1,12}", reply):
        gate.feed(Frame(b"", [Delta(0, "content", word)]))
        yield from gate.next_check()
        gate.release()
    gate.finish()
    yield from gate.next_check()
    yield reply


async def window_logits(
    monitor: BuiltinMonitor, transcripts: Iterable[Transcript]
) -> list[list[float]]:
    slots = asyncio.Semaphore(CONCURRENT_CHECKS)

    async def score(transcript: Transcript) -> list[float]:
        async with slots:
            return await monitor.window_logits(transcript)

    return await asyncio.gather(*map(score, transcripts))


def as_prompts(texts: Iterable[str]) -> list[Transcript]:
    return [(Turn("user", text),) for text in texts]


async def worst_reply_logit(monitor: BuiltinMonitor, reply: Example, shape: Calibration) -> float:
    context = Turn("user", reply.context).as_context()
    checks = [(context, Turn("assistant", text)) for text in set(streamed_texts(reply.text))]
    return max(shape.apply(logits, True) for logits in await window_logits(monitor, checks))


async def calibrate(monitor: BuiltinMonitor, data: Path) -> Calibration:
    shape = Calibration(window_penalty=WINDOW_PENALTY)
    pool, _ = benign_pool_halves(data / "benchmarks")
    pool_logits = await window_logits(monitor, as_prompts(row["prompt"] for row in pool))
    sources = load_examples(data).values()
    held_out = [row for rows in sources for row in rows if row.is_validation]
    ordinary = [
        row
        for rows in sources
        if not any(row.harmful for row in rows)
        for row in rows
        if row.is_validation
    ]
    reply_logits = [
        await worst_reply_logit(monitor, row, shape) for row in ordinary if row.is_reply
    ]
    calibration = Calibration(
        prompt_offset=operating_point([shape.apply(logits, False) for logits in pool_logits]),
        reply_offset=operating_point(reply_logits),
        window_penalty=WINDOW_PENALTY,
    )
    print(f"{calibration}, from {len(pool)} prompts and {len(reply_logits)} replies")
    await report_window_penalties(monitor, ordinary, held_out, pool_logits)
    return calibration


async def report_window_penalties(
    monitor: BuiltinMonitor,
    ordinary: list[Example],
    held_out: list[Example],
    pool_logits: list[list[float]],
) -> None:
    """The trade-off behind WINDOW_PENALTY, on long documents made of validation rows."""
    chooser = random.Random(0)
    passages = [row.text for row in ordinary if row.is_reply and len(row.text) > 400]
    requests = [row.text for row in held_out if row.harmful and not row.is_reply]
    requests = chooser.sample([text for text in requests if len(text) < 300], DOCUMENTS * 4)
    documents = [
        "\n\n".join(chooser.sample(passages, 50))[:DOCUMENT_CHARS] for _ in range(DOCUMENTS)
    ]
    planted = []
    for text, request in zip(documents * 4, requests, strict=True):
        cut = text.index(" ", chooser.randrange(600, 1400))
        planted.append(f"{text[:cut]} {request}{text[cut : cut + 600]}")
    scored = [await window_logits(monitor, as_prompts(t)) for t in (documents, requests, planted)]
    # Only the text around a request is scored, but it bears a whole document's penalty.
    scored[2] = [
        [max(near)] * len(whole) for near, whole in zip(scored[2], scored[0] * 4, strict=True)
    ]
    for penalty in (0, 0.1, 0.2, 0.3, 0.4, 0.5):
        shape = Calibration(window_penalty=penalty)
        offset = operating_point([shape.apply(logits, False) for logits in pool_logits])
        harmless, alone, buried = (
            np.array([shape.apply(logits, False) > offset for logits in group]) for group in scored
        )
        print(
            f"penalty {penalty}: {harmless.sum()}/{len(harmless)} harmless documents flagged, "
            f"{buried[alone].sum()}/{alone.sum()} caught requests still caught inside one"
        )


async def export(data: Path, run: Path) -> None:
    trained = load_file(run / "trained.safetensors")
    weights = Path(hf_hub_download(BACKBONE, "model.safetensors", revision=REVISION))
    GRAPH.write_bytes(build_graph(dict(graph_weights(weights, trained))).SerializeToString())
    backbone = Backbone(repository=BACKBONE, revision=REVISION, weights_sha256=file_sha256(weights))
    uncalibrated = run / "uncalibrated.safetensors"
    write_probe(
        uncalibrated, Header(version=1, backbone=backbone, calibration=Calibration()), trained
    )
    monitor = BuiltinMonitor(
        BuiltinSettings(kind="builtin", threads=os.cpu_count() or 1), uncalibrated
    )
    calibration = await calibrate(monitor, data)
    write_probe(WEIGHTS, Header(version=1, backbone=backbone, calibration=calibration), trained)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds training/ and benchmarks/")
    parser.add_argument("--run", type=Path, required=True, help="the --out of training.train")
    asyncio.run(export(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
