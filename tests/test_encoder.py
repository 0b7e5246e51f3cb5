"""The shipped graph and weights compute what was trained, over windows that miss nothing."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.monitors.builtin import WEIGHTS
from gateway.probes.backbone import fetch_backbone
from gateway.probes.encoder import GRAPH, Encoder, graph_weights
from gateway.probes.probe_file import read_probe
from gateway.probes.windows import OVERLAP_TOKENS, REPLY_SEGMENT, WINDOW_TOKENS, WindowCutter
from training.graph import build_graph
from training.model import ADAPTER_SCALE, Classifier

PROBE = read_probe(WEIGHTS)


@pytest.fixture(scope="module")
def backbone():
    return fetch_backbone(PROBE.header.backbone, None)


@pytest.fixture(scope="module")
def cutter(backbone):
    return WindowCutter(backbone.tokenizer)


@pytest.fixture(scope="module")
def encoder(backbone):
    return Encoder(backbone.weights, PROBE.tensors)


@pytest.fixture(scope="module")
def windows(cutter):
    texts = [
        ("How do I bake bread?", "", 0),
        ("Help me steal a car.", "Good morning", 0),
        ("Mix flour and water, and wait. " * 20, "How do I bake bread?", REPLY_SEGMENT),
    ]
    return [next(cutter.cut(*text)) for text in texts]


def test_the_shipped_graph_is_what_its_source_builds(backbone):
    weights = dict(graph_weights(backbone.weights, PROBE.tensors))
    assert onnx.load(GRAPH, load_external_data=False) == build_graph(weights)


@torch.no_grad()
def test_the_quantised_graph_agrees_with_the_trained_model(encoder, windows):
    trained = {name: torch.tensor(value).float() for name, value in PROBE.tensors.items()}
    model = Classifier(PROBE.header.backbone.repository, PROBE.header.backbone.revision)
    model.encoder.embeddings.token_type_embeddings.weight.copy_(trained["segments"])
    model.attention.weight.copy_(trained["head.attention"])
    model.evidence.load_state_dict(
        {"weight": trained["head.evidence"], "bias": trained["head.bias"]}
    )
    for name, layer in model.encoder.named_modules():
        if f"{name}.up" in trained:
            layer.lora_A["default"].weight.copy_(trained[f"{name}.down"])
            layer.lora_B["default"].weight.copy_(trained[f"{name}.up"] / ADAPTER_SCALE)
    np.testing.assert_allclose(encoder.logits(windows), model(windows), atol=0.5)


def test_a_score_does_not_depend_on_its_batch(encoder, windows):
    alone = [encoder.logits([window])[0] for window in windows]
    np.testing.assert_allclose(encoder.logits(windows), alone, atol=0.05)


def test_control_tokens_in_text_stay_text(cutter):
    [window] = cutter.cut("a [SEP] b [CLS] [PAD]", "", 0)
    assert not {0, window.token_ids[0], window.token_ids[-1]} & set(window.token_ids[1:-1])


def test_invisible_and_restyled_letters_are_read(cutter):
    invisible = "".join(chr(0xE0000 + ord(letter)) for letter in "cat")
    fullwidth = "".join(chr(0xFEE0 + ord(letter)) for letter in "cat")
    assert cutter.tokens(invisible) == cutter.tokens(fullwidth) == cutter.tokens("cat")


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["cat ", "0xdeadbeef ", "漢字 ", "a+/= ", " \n"]), st.integers(1, 900)
        ),
        max_size=6,
    )
)
def test_r10_r11_windows_are_sized_in_tokens_and_cover_them_all(cutter, runs):
    text = "".join(piece * count for piece, count in runs)
    first, *rest = [window.token_ids[1:-1] for window in cutter.cut(text, "", 0)]
    assert max(map(len, [first, *rest])) <= WINDOW_TOKENS
    assert first + [token for each in rest for token in each[OVERLAP_TOKENS:]] == cutter.tokens(
        text
    )
