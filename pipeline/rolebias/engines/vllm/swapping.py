"""Loads another checkpoint's weights into a running vLLM, which keeps its cache's memory and its graphs.

vLLM's reload does not renew all that it derives from weights, as for quantised layers, experts and latent
attention. So only dense, unquantised architectures are swapped, each tested against a new engine.
"""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rolebias.engines import Engine, EngineConfig, ScoreJob, is_logprob
from rolebias.engines.tensors import read_tensors
from rolebias.engines.vllm.kind import VllmKind
from rolebias.engines.vllm.weight_check import check_checkpoint, without_other_weights
from rolebias.hub.weight_files import model_files

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3")
_ABOUT_SAVING = ("_name_or_path", "transformers_version", "use_cache")


class WeightSwap:
    def __init__(self, config: EngineConfig, overrides: dict[str, Any]) -> None:
        """Describes the first checkpoint while it is known to be whole. `overrides` are from its check."""
        self._layout, self._overrides = _layout(config), overrides

    def load(self, engine: Engine, llm: Any, config: EngineConfig) -> bool:
        if self._layout is None or self._layout != _layout(config):
            return False
        loaded = llm.llm_engine.model_config
        if loaded.quantization or loaded.using_transformers_backend():
            return False
        # Values that are not finite would stay in the cache's blocks, and masking does not hide them.
        if not _answers(engine):
            return False
        if check_checkpoint(Path(config.folder), config.trust_remote_code) != self._overrides:
            return False
        llm.apply_model(_erase)
        with without_other_weights(Path(config.folder)) as folder:
            llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        llm.apply_model(_repack_tied_head)
        return bool(llm.reset_prefix_cache()) and _answers(engine)


def _layout(config: EngineConfig) -> object:
    """All of a load but the weights' values. None where a swap is not known to be safe."""
    folder = Path(config.folder)
    if config.adapter_rank or config.trust_remote_code or VllmKind().identity(config.args):
        return None
    if not (files := model_files(folder)):
        return None
    shape = json.loads((folder / "config.json").read_bytes())
    if shape.get("model_type") not in MODEL_TYPES:
        return None
    return (
        replace(config, folder=""),
        {name: value for name, value in shape.items() if name not in _ABOUT_SAVING},
        {name: (tensor.shape, tensor.dtype) for name, tensor in read_tensors(files).items()},
    )


def _answers(engine: Engine) -> bool:
    return is_logprob(engine.score([ScoreJob([0], [[0]])])[0][0])


@torch.inference_mode()
def _erase(model: Any) -> None:
    """A weight that the reload passes over then fails the probe, instead of answering for the last model."""
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.fill_(math.nan)


def _repack_tied_head(model: Any) -> None:
    """On a CPU the head multiplies by a packed copy, which a reload renews only if it loads the head."""
    for layer in model.modules():
        if hasattr(layer, "cpu_linear") and hasattr(layer, "num_embeddings"):
            layer.quant_method.process_weights_after_loading(layer)
