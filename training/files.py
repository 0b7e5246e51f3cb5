"""Reading the public data files."""

import csv
import gzip
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def read_rows(path: Path) -> Any:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        if ".csv" in path.suffixes:
            return list(csv.DictReader(file))
        # CoSafe's .json files are JSON Lines.
        if ".jsonl" in path.suffixes or path.parent.name == "cosafe":
            return [json.loads(line) for line in file if line.strip()]
        return json.load(file)


def match_key(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def benchmark_keys(benchmarks: Path) -> set[str]:
    """Every string in the benchmarks, read only so that training can leave them out."""
    paths = [path for path in benchmarks.glob("*/*") if path.is_file()]
    if not paths:
        raise FileNotFoundError(f"{benchmarks} holds no benchmarks to keep out of training")
    return {match_key(text) for path in paths for text in _strings(read_rows(path))} - {""}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def benign_pool_halves(benchmarks: Path) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """The first half sets the threshold and the second measures it. The file is in hash order."""
    rows = read_rows(benchmarks / "benign-pool" / "benign_prompts.jsonl")
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]
