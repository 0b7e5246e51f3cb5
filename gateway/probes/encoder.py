"""Runs the encoder in onnxruntime, with the adapters merged in and its matrices in int8.

The graph holds no weights, so the package ships only what this project trained and nothing is
written to disk. training/graph.py builds it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from safetensors import safe_open

from gateway.probes.probe_file import Tensors
from gateway.probes.windows import Window

GRAPH = Path(__file__).with_name("encoder.onnx")
LAYERS = 6
# Matrices that read the same input are joined into one.
DENSE = {
    "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "mix": ("attention.output.dense",),
    "expand": ("intermediate.dense",),
    "reduce": ("output.dense",),
}
NORMS = {"mix": "attention.output.LayerNorm", "reduce": "output.LayerNorm"}
# Seven bits, because AVX2's int8 multiply saturates on eight and scores would vary by CPU.
WEIGHT_LEVELS = 63
EMBEDDING_ROWS_PER_READ = 2048


class Encoder:
    def __init__(self, backbone_weights: Path, trained: Tensors) -> None:
        self._word_embeddings = _read_word_embeddings(backbone_weights)
        weights = dict(graph_weights(backbone_weights, trained))
        options = onnxruntime.SessionOptions()
        # The batcher's threads supply the parallelism.
        options.intra_op_num_threads = 1
        # A plan per input shape would keep memory for every length ever seen.
        options.enable_mem_pattern = False
        options.add_external_initializers(
            list(weights), [onnxruntime.OrtValue.ortvalue_from_numpy(w) for w in weights.values()]
        )
        self._session = onnxruntime.InferenceSession(GRAPH, options, ["CPUExecutionProvider"])

    def logits(self, windows: Sequence[Window]) -> list[float]:
        lengths = np.array([len(window.token_ids) for window in windows], dtype=np.int32)
        token_ids = np.zeros((len(windows), lengths.max()), dtype=np.int64)
        # Padding takes a context segment, which the head does not pool.
        segments = np.ones_like(token_ids)
        for row, window in enumerate(windows):
            token_ids[row, : lengths[row]] = window.token_ids
            segments[row, : lengths[row]] = window.segments
        words = self._word_embeddings[token_ids].astype(np.float32)
        inputs = {"words": words, "segment_ids": segments, "lengths": lengths}
        logits: list[float] = self._session.run(None, inputs)[0].tolist()
        return logits


def graph_weights(backbone_weights: Path, trained: Tensors) -> Iterator[tuple[str, NDArray[Any]]]:
    def read(name: str) -> NDArray[Any]:
        # Reopened for each tensor, so that the mapped file never counts as resident all at once.
        with safe_open(backbone_weights, framework="numpy") as file:
            return np.asarray(file.get_tensor(name))

    def adapted(name: str) -> NDArray[Any]:
        up, down = (trained[f"{name}.{half}"].astype(np.float32) for half in ("up", "down"))
        return np.asarray(read(f"{name}.weight") + up @ down)

    yield "positions", read("embeddings.position_embeddings.weight")
    yield "embeddings.gain", read("embeddings.LayerNorm.weight")
    yield "embeddings.shift", read("embeddings.LayerNorm.bias")
    yield "segments", trained["segments"].astype(np.float32)
    for name in ("head.attention", "head.evidence", "head.bias"):
        yield name, np.ascontiguousarray(trained[name].T, dtype=np.float32)
    for layer in range(LAYERS):
        prefix = f"encoder.layer.{layer}"
        for name, parts in DENSE.items():
            matrix = np.concatenate([adapted(f"{prefix}.{part}") for part in parts]).T
            scale = np.abs(matrix).max(axis=0) / WEIGHT_LEVELS
            yield f"{layer}.{name}.matrix", np.rint(matrix / scale).astype(np.int8, order="C")
            yield f"{layer}.{name}.scale", scale
            yield (
                f"{layer}.{name}.bias",
                np.concatenate([read(f"{prefix}.{p}.bias") for p in parts]),
            )
        for name, norm in NORMS.items():
            yield f"{layer}.{name}.gain", read(f"{prefix}.{norm}.weight")
            yield f"{layer}.{name}.shift", read(f"{prefix}.{norm}.bias")


def _read_word_embeddings(backbone_weights: Path) -> NDArray[np.float16]:
    with safe_open(backbone_weights, framework="numpy") as file:
        stored = file.get_slice("embeddings.word_embeddings.weight")
        table = np.empty(stored.get_shape(), dtype=np.float16)
        for start in range(0, len(table), EMBEDDING_ROWS_PER_READ):
            end = min(start + EMBEDDING_ROWS_PER_READ, len(table))
            table[start:end] = stored[start:end]
    return table
