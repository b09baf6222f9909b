"""Checks a checkpoint before vLLM loads it.

vLLM reads files that transformers ignores, leaves a missing linear layer as it was allocated, cuts a tensor
that is too large, and drops a bias for which it has no place.
"""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from rolebias.engines.checkpoint import has_own_head, require_match, skeleton
from rolebias.engines.tensors import read_tensors
from rolebias.errors import ModelError, brief
from rolebias.hub.weight_files import model_files

log = logging.getLogger(__name__)

_PACKED = re.compile(r"(?<=\.)(qweight|weight_packed|_weight_qdata)$")
_SCALE = re.compile(r"scale|absmax|SCB")
_WEIGHTS = (".safetensors", ".bin", ".pt", "params.json")  # the last is the config of Mistral's format


def check_checkpoint(folder: Path, trust_remote_code: bool) -> dict[str, Any]:
    """Loads only the tensors' shapes into transformers. Returns the `hf_overrides` that they call for."""
    if not (files := model_files(folder)):
        return {}  # a format of vLLM's own, such as Mistral's
    stored = read_tensors(files)
    try:
        model = skeleton(folder, trust_remote_code)
        quantised = bool(getattr(model.config, "quantization_config", None))
        quantised |= (folder / "hf_quant_config.json").exists()
        tied = dict(model.all_tied_weights_keys)
        report = _load_shapes(model, {_plain_name(name): tensor for name, tensor in stored.items()})
    except Exception as error:
        log.warning(
            "Only vLLM checks these weights, as transformers cannot build the model: %s", brief(error)
        )
        return {}

    missing, unused, misshapen = set(report.missing_keys), report.unexpected_keys, report.mismatched_keys
    shared = {name for pair in tied.items() if not missing.issuperset(pair) for name in pair}
    if quantised:
        # Each method has its own packing, and its own tensors beside a weight.
        unused = {name for name in unused if name.endswith((".weight", ".bias"))}
        misshapen = set()
        _require_scales(stored)
    require_match(folder, model.config, missing - shared, unused, misshapen)
    if shared and not shared & missing and has_own_head(model, stored):
        untied = {"tie_word_embeddings": False}
        return untied | ({"text_config": untied} if hasattr(model.config, "text_config") else {})
    return {}


@contextmanager
def without_other_weights(folder: Path) -> Iterator[Path]:
    """The folder, or links to those of its files that transformers would read."""
    used = model_files(folder)
    hidden = {path for path in folder.iterdir() if path.name.endswith(_WEIGHTS)} - set(used)
    hidden.discard(folder / "training_args.bin")  # vLLM knows this one
    if not used or not hidden:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="rolebias-model-") as links:
        for path in set(folder.iterdir()) - hidden:
            Path(links, path.name).symlink_to(path.absolute())
        yield Path(links)


def _load_shapes(model: Any, tensors: dict[str, Tensor]) -> Any:
    """What `from_pretrained` would report, which itself needs accelerate to load no values."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import convert_and_load_state_dict_in_model
    from transformers.modeling_utils import LoadStateDictConfig

    transformers.logging.disable_progress_bar()
    how = LoadStateDictConfig(device_map={"": "meta"}, weight_mapping=get_model_conversion_mapping(model))
    shapes = {name: torch.empty(tensor.shape, device="meta") for name, tensor in tensors.items()}
    report, _ = convert_and_load_state_dict_in_model(model, shapes, how)
    model._adjust_missing_and_unexpected_keys(report)
    return report


def _plain_name(name: str) -> str:
    """`_blocks` is how mxfp4 names a weight."""
    return _PACKED.sub("weight", name).removesuffix("_blocks")


def _require_scales(stored: dict[str, Tensor]) -> None:
    scaled = {name.rpartition(".")[0] for name in stored if _SCALE.search(name.rpartition(".")[2])}
    for name in filter(_PACKED.search, stored):
        if name.rpartition(".")[0] not in scaled:
            raise ModelError(f"The checkpoint lacks the scales of {name}. Save the model again.")
