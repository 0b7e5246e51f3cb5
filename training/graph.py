"""Builds the weightless ONNX graph that gateway.probes.encoder fills at start-up.

Activations are quantised per token. The usual dynamic quantisation shares one scale across a
batch, which would let one client's text move another's score.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gateway.probes.encoder import LAYERS
from gateway.probes.probe_file import Tensors

ATTENTION_HEADS = 12
NORM_EPSILON = 1e-12
FUSED = "com.microsoft"
CONSTANTS: Tensors = {
    "step": np.array(1 / 127, dtype=np.float32),
    "zero_point": np.array(128, dtype=np.uint8),
    "tiny": np.array(1e-12, dtype=np.float32),
    "unpooled": np.array([0, -1e4, 0, -1e4], dtype=np.float32).reshape(4, 1),
    "origin": np.array([0]),
    "last_axis": np.array([-1]),
    "pooled_axes": np.array([1, 2]),
}


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def embed(self) -> str:
        length = self.add("Shape", "segment_ids", start=1)
        summed = self.add("Add", "words", self.add("Slice", "positions", "origin", length))
        summed = self.add("Add", summed, self.add("Gather", "segments", "segment_ids"))
        gain, shift = "embeddings.gain", "embeddings.shift"
        return self.add("LayerNormalization", summed, gain, shift, epsilon=NORM_EPSILON)

    def dense(self, states: str, name: str) -> str:
        """Without the bias, which each following operator adds by itself."""
        peak = self.add("Max", self.add("ReduceMax", self.add("Abs", states), "last_axis"), "tiny")
        levels = self.add("QuantizeLinear", self.add("Div", states, peak), "step", "zero_point")
        operands = (levels, f"{name}.matrix", "step", f"{name}.scale", "zero_point")
        return self.add("Mul", self.add("MatMulIntegerToFloat", *operands, domain=FUSED), peak)

    def residual(self, states: str, skipped: str, name: str) -> str:
        operands = (self.dense(states, name), skipped, f"{name}.gain", f"{name}.shift")
        return self.add(
            "SkipLayerNormalization", *operands, f"{name}.bias", domain=FUSED, epsilon=NORM_EPSILON
        )

    def layer(self, states: str, number: int) -> str:
        thirds = [f"{number}.{third}" for third in "qkv"]
        joined = self.dense(states, f"{number}.qkv")
        self.nodes.append(helper.make_node("Split", [joined], thirds, axis=2, num_outputs=3))
        operands = (*thirds, f"{number}.qkv.bias", "lengths")
        attended = self.add(
            "MultiHeadAttention", *operands, domain=FUSED, num_heads=ATTENTION_HEADS
        )
        states = self.residual(attended, states, f"{number}.mix")
        expanded = self.dense(states, f"{number}.expand")
        activated = self.add("BiasGelu", expanded, f"{number}.expand.bias", domain=FUSED)
        return self.residual(activated, states, f"{number}.reduce")

    def pool(self, states: str) -> str:
        mask = self.add("Gather", "unpooled", "segment_ids")
        attention = self.add("Add", self.add("MatMul", states, "head.attention"), mask)
        evidence = self.add("Add", self.add("MatMul", states, "head.evidence"), "head.bias")
        weighted = self.add("Mul", self.add("Softmax", attention, axis=1), evidence)
        return self.add("ReduceSum", weighted, "pooled_axes", keepdims=0)


def build_graph(weights: Tensors) -> ModelProto:
    """Only the names, types and shapes of the weights are used."""
    builder = _Builder()
    states = builder.embed()
    for number in range(LAYERS):
        states = builder.layer(states, number)
    logits = builder.pool(states)
    width = weights["positions"].shape[1]
    inputs = [
        helper.make_tensor_value_info("words", TensorProto.FLOAT, ["batch", "tokens", width]),
        helper.make_tensor_value_info("segment_ids", TensorProto.INT64, ["batch", "tokens"]),
        helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]),
    ]
    initializers = [numpy_helper.from_array(value, name) for name, value in CONSTANTS.items()]
    for name, weight in weights.items():
        placeholder = TensorProto(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(weight.dtype),
            dims=weight.shape,
            data_location=TensorProto.EXTERNAL,
        )
        placeholder.external_data.add(key="location", value="supplied-at-start-up")
        initializers.append(placeholder)
    output = helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch"])
    return helper.make_model(
        helper.make_graph(builder.nodes, "encoder", inputs, [output], initializers),
        ir_version=9,
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid(FUSED, 1)],
    )
