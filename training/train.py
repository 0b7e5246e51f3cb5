"""Train the built-in monitor's adapters and head: python -m training.train --help."""

import argparse
import random
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score
from transformers import get_linear_schedule_with_warmup

from gateway.probes.windows import WindowCutter
from training.augment import Augmenter, LabelledWindow, whole_window
from training.model import Classifier
from training.sources import Example, load_examples

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
LEARNING_RATE = 7e-4
# A step mixes several lengths, since length goes with source and so with label.
BATCH_ROWS = 16
BATCHES_PER_STEP = 4
LABEL_SMOOTHING = 0.01

Batch = list[LabelledWindow]


def batches_by_length(rows: list[LabelledWindow], shuffler: random.Random) -> list[Batch]:
    ordered = sorted(rows, key=lambda row: (len(row[0].token_ids), shuffler.random()))
    batches = [ordered[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]
    shuffler.shuffle(batches)
    return batches


def predict(model: Classifier, batch: Batch, bfloat16: bool) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        logits: torch.Tensor = model([window for window, _ in batch])
    return logits


@torch.no_grad()
def validate(model: Classifier, rows: list[LabelledWindow], bfloat16: bool) -> str:
    batches = batches_by_length(rows, random.Random(0))
    logits = torch.cat([predict(model, batch, bfloat16) for batch in batches])
    harmful = torch.tensor([label for batch in batches for _, label in batch])
    recall = (logits[harmful] > logits[~harmful].quantile(0.97)).float().mean()
    return f"AUROC {roc_auc_score(harmful, logits):.4f}, recall at 3% flagged {recall:.3f}"


def train(data: Path, out: Path, epochs: int, seed: int, bfloat16: bool) -> None:
    torch.manual_seed(seed)
    cutter = WindowCutter(Path(hf_hub_download(BACKBONE, "tokenizer.json", revision=REVISION)))
    examples = load_examples(data)
    held_out: list[Example] = [
        row for rows in examples.values() for row in rows if row.is_validation
    ]
    augmenter = Augmenter(
        cutter,
        {source: [r for r in rows if not r.is_validation] for source, rows in examples.items()},
        seed,
    )
    shuffler = random.Random(seed)
    drawn = [augmenter.epoch() for _ in range(epochs)]
    drawn[-1] = augmenter.with_long_texts(drawn[-1])
    plan = [batches_by_length(rows, shuffler) for rows in drawn]
    steps = sum(map(len, plan)) // BATCHES_PER_STEP
    tokens = sum(len(window.token_ids) for batch in plan[0] for window, _ in batch)
    print(f"{sum(map(len, plan[0]))} windows and {tokens} tokens an epoch, {steps} steps")

    model = Classifier(BACKBONE, REVISION)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=LEARNING_RATE, weight_decay=0.02)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 20, steps)
    out.mkdir(parents=True, exist_ok=True)
    checkpoint = out / "checkpoint.pt"
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        first_epoch = saved["epochs_done"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    started = time.monotonic()
    for epoch in range(first_epoch, epochs):
        for number, batch in enumerate(plan[epoch], start=1):
            labels = torch.tensor([float(label) for _, label in batch])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                predict(model, batch, bfloat16), labels.clamp(LABEL_SMOOTHING, 1 - LABEL_SMOOTHING)
            )
            torch.autograd.backward(loss / BATCHES_PER_STEP)
            if number % BATCHES_PER_STEP == 0:
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            if number % 200 == 0:
                elapsed = time.monotonic() - started
                print(f"epoch {epoch + 1}, batch {number}/{len(plan[epoch])}, {elapsed:.0f} s")
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "epochs_done": epoch + 1}, checkpoint)
        save_file(model.trained_tensors(), out / "trained.safetensors")
        for name, is_reply in (("prompts", False), ("replies", True)):
            rows = [
                (whole_window(cutter, r), r.harmful) for r in held_out if r.is_reply == is_reply
            ]
            print(f"epoch {epoch + 1}, validation {name}: {validate(model, rows, bfloat16)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds training/ and benchmarks/")
    parser.add_argument("--out", type=Path, required=True, help="a run found here is resumed")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bfloat16", action="store_true", help="faster on CPUs that have it")
    train(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
