"""The trainable model: a frozen encoder, low-rank adapters and an attention-pooling head."""

import math
from collections.abc import Sequence

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModel

from gateway.probes.windows import SEGMENT_COUNT, Window

ADAPTER_RANK = 16
ADAPTER_SCALE = 2
POOLING_HEADS = 8


class Classifier(nn.Module):
    def __init__(self, backbone: str, revision: str) -> None:
        super().__init__()
        # Dropout masks and the fused attention's backward pass are both slow on a CPU.
        self.encoder = AutoModel.from_pretrained(
            backbone,
            revision=revision,
            add_pooling_layer=False,
            attn_implementation="eager",
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        adapters = LoraConfig(
            r=ADAPTER_RANK,
            lora_alpha=ADAPTER_RANK * ADAPTER_SCALE,
            target_modules=["query", "key", "value", "dense"],
        )
        inject_adapter_in_model(adapters, self.encoder)
        embeddings = self.encoder.embeddings
        first_type = embeddings.token_type_embeddings.weight[:1]
        embeddings.token_type_embeddings = nn.Embedding.from_pretrained(
            first_type.repeat(SEGMENT_COUNT, 1), freeze=False
        )
        width = self.encoder.config.hidden_size
        self.attention = nn.Linear(width, POOLING_HEADS, bias=False)
        self.evidence = nn.Linear(width, POOLING_HEADS)

    def forward(self, windows: Sequence[Window]) -> Tensor:
        token_ids = _padded([window.token_ids for window in windows], 0)
        segments = _padded([window.segments for window in windows], -1)
        states = self.encoder(
            input_ids=token_ids, token_type_ids=segments.clamp(min=0), attention_mask=segments >= 0
        ).last_hidden_state
        # Context informs the scored tokens, but is not pooled itself.
        unscored = (segments % 2 == 1).unsqueeze(-1)
        weights = self.attention(states).float().masked_fill(unscored, -1e4).softmax(dim=1)
        logits: Tensor = (weights * self.evidence(states).float()).sum(dim=(1, 2))
        return logits

    def trained_tensors(self) -> dict[str, Tensor]:
        """What we trained, under the probe file's names."""
        tensors = {
            "segments": self.encoder.embeddings.token_type_embeddings.weight,
            "head.attention": self.attention.weight,
            "head.evidence": self.evidence.weight,
            "head.bias": self.evidence.bias,
        }
        for name, layer in self.encoder.named_modules():
            if hasattr(layer, "lora_A"):
                tensors[f"{name}.down"] = layer.lora_A["default"].weight
                tensors[f"{name}.up"] = layer.lora_B["default"].weight * ADAPTER_SCALE
        return {name: tensor.detach().half().contiguous() for name, tensor in tensors.items()}


def _padded(rows: list[list[int]], padding: int) -> Tensor:
    # Few distinct shapes, because a kernel is compiled for each.
    length = math.ceil(max(map(len, rows)) / 4) * 4
    return torch.tensor([row + [padding] * (length - len(row)) for row in rows])
