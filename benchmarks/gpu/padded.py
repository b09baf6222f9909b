"""Plain passes over padded batches: the float32 yardstick, and the stand-in for a missing harness."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from benchmarks.contenders import Timed
from rolebias.engines import EngineConfig, ScoreJob


class PaddedBatches:
    """Scores as the harness does: longest first, and one row for candidates that differ only at the end."""

    def __init__(self, config: EngineConfig) -> None:
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(config.folder, dtype=config.dtype)
        self._model = model.to(config.device).eval()

    def compute_in_float32(self) -> None:
        """Each weight is widened only while it is used, so a card that holds the model can do this."""
        stored = self._model.dtype

        def convert(layer: Any, dtype: torch.dtype) -> None:
            layer.weight.data = layer.weight.data.to(dtype)

        for layer in self._model.modules():
            if hasattr(layer, "weight"):
                layer.register_forward_pre_hook(lambda layer, _: convert(layer, torch.float32))
                layer.register_forward_hook(lambda layer, *_: convert(layer, stored))

    @torch.no_grad()
    def run(self, jobs: Sequence[ScoreJob], batch_size: int | None = None) -> Timed:
        start, size = time.perf_counter(), batch_size or len(jobs)
        values = [[0.0] * len(job.candidates) for job in jobs]
        readers = defaultdict(list)
        for job, scores in zip(jobs, values, strict=True):
            for number, candidate in enumerate(job.candidates):
                readers[*job.context, *candidate[:-1]].append((scores, number, candidate))
        rows = sorted(readers, key=len, reverse=True)
        for batch in (rows[at : at + size] for at in range(0, len(rows), size)):
            ids = [[*row, *[0] * (len(batch[0]) - len(row))] for row in batch]
            logits = self._model(torch.tensor(ids, device=self._model.device), use_cache=False).logits
            for row, logprobs in zip(batch, logits.log_softmax(-1, dtype=torch.float32), strict=True):
                for scores, number, candidate in readers[row]:
                    places = range(len(row) - len(candidate), len(row))
                    scores[number] = logprobs[places, candidate].sum().item()
        return Timed(time.perf_counter() - start, values, None)
