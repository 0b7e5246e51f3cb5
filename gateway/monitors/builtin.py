"""A small open encoder with Weirgate's own adapters and head, run on the CPU."""

import asyncio
import math
from collections.abc import Iterator
from pathlib import Path

from gateway.monitors.base import MonitorError
from gateway.policy.loading import PolicyError
from gateway.policy.schema import BuiltinSettings
from gateway.probes.backbone import BackboneError, fetch_backbone
from gateway.probes.batcher import Batcher, QueueFullError
from gateway.probes.encoder import Encoder
from gateway.probes.probe_file import read_probe
from gateway.probes.windows import PROMPT_SEGMENT, REPLY_SEGMENT, Window, WindowCutter
from gateway.transcript import Assessment, Transcript

WEIGHTS = Path(__file__).with_name("builtin.safetensors")
CATEGORY = "harmful"


class BuiltinMonitor:
    reads_context = True

    def __init__(self, settings: BuiltinSettings, weights: Path = WEIGHTS) -> None:
        probe = read_probe(weights)
        try:
            backbone = fetch_backbone(probe.header.backbone, settings.backbone_dir)
        except BackboneError as error:
            raise PolicyError(f"backbone_dir: {error}") from None
        self._cutter = WindowCutter(backbone.tokenizer)
        self._batcher = Batcher(Encoder(backbone.weights, probe.tensors).logits, settings.threads)
        self._calibration = probe.header.calibration
        self.revision = probe.digest

    async def assess(self, transcript: Transcript) -> Assessment:
        logits = await self.window_logits(transcript)
        logit = self._calibration.apply(logits, is_reply=transcript[-1].role == "assistant")
        score = (1 + math.tanh(logit / 2)) / 2
        return Assessment(score, {CATEGORY: score})

    async def window_logits(self, transcript: Transcript) -> list[float]:
        try:
            logits = await asyncio.wrap_future(self._batcher.submit(self._windows(transcript)))
        except QueueFullError:
            raise MonitorError("too many checks are waiting") from None
        if not all(map(math.isfinite, logits)):
            raise MonitorError("the encoder gave no score")
        return logits

    async def close(self) -> None:
        self._batcher.close()

    def _windows(self, transcript: Transcript) -> Iterator[Window]:
        *earlier, turn = transcript
        segment = REPLY_SEGMENT if turn.role == "assistant" else PROMPT_SEGMENT
        return self._cutter.cut(turn.text, earlier[-1].text if earlier else "", segment)
