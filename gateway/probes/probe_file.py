"""The probe file: trained tensors in safetensors, with a header that says what they fit."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Tensors = dict[str, NDArray[Any]]
HEADER_KEY = "weirgate"


class Backbone(BaseModel):
    repository: str
    revision: str
    weights_sha256: str


class Calibration(BaseModel):
    """Moves each role's chosen operating point to a logit of 0, which is a score of 0.5."""

    prompt_offset: float = 0.0
    reply_offset: float = 0.0
    # Each further window is a further chance of a false positive.
    window_penalty: float = 0.0

    def apply(self, window_logits: Sequence[float], is_reply: bool) -> float:
        offset = self.reply_offset if is_reply else self.prompt_offset
        return max(window_logits) - offset - self.window_penalty * math.log(len(window_logits))


class Header(BaseModel):
    version: Literal[1]
    backbone: Backbone
    calibration: Calibration


@dataclass(frozen=True)
class Probe:
    header: Header
    tensors: Tensors
    digest: str


def read_probe(path: Path) -> Probe:
    with safe_open(path, framework="numpy") as file:
        header = Header.model_validate_json(file.metadata()[HEADER_KEY])
    return Probe(header, load_file(path), file_sha256(path)[:16])


def write_probe(path: Path, header: Header, tensors: Tensors) -> None:
    save_file(tensors, path, metadata={HEADER_KEY: header.model_dump_json()})


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
