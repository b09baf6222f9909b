"""A LoRA adapter's weights, checked against its base. Both local engines take them from here.

PEFT's loader is not used. It is an optional dependency, it swaps an adapter about nine times as slowly, and
it loads one that lacks weights, has weights for layers that the base lacks, or holds NaN.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from transformers.pytorch_utils import Conv1D

from rolebias.engines import ScaledAdapter
from rolebias.engines.checkpoint import reads_text, short_name
from rolebias.engines.lora_config import CONFIG, MERGE, read_lora_config
from rolebias.engines.tensors import read_tensors, same_values
from rolebias.errors import ModelError
from rolebias.hub.weight_files import adapter_files, model_files

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_TABLE = re.compile(r"\.(lm_head|embed_tokens)(\.base_layer)?\.weight$")
_OTHER_BASE = f"Check the base that its {CONFIG} names."


class LoraDelta(NamedTuple):
    """Adds `up @ down` to a linear layer's weight. All scaling is already in `up`."""

    down: Tensor
    up: Tensor


def read_lora(adapter: ScaledAdapter, model: Any, base: Path) -> dict[str, LoraDelta]:
    """By layer of `model`, which is the base in transformers. Only its shapes are read."""
    folder = Path(adapter.folder)
    config = read_lora_config(folder)
    layers = {short_name(name): (name, layer) for name, layer in model.named_modules()}
    changes = {}
    for name, pair in _read_pairs(folder, base).items():
        own_name, layer = layers.get(short_name(name), (name, None))
        if (shape := _linear_shape(layer)) is None:
            raise ModelError(
                f"The adapter changes {name}, which is no linear layer of its base. {_OTHER_BASE}"
            )
        (outputs, inputs), rank = shape, config.rank(name)
        if {half: tuple(pair[half].shape) for half in pair} != {"A": (rank, inputs), "B": (outputs, rank)}:
            raise ModelError(
                f"The adapter's weights for {name} are not of rank {rank} for a layer of "
                f"{outputs} by {inputs}. {_OTHER_BASE}"
            )
        change = LoraDelta(pair["A"].float(), pair["B"].float() * (config.scaling(name) * adapter.scale))
        if not all(half.isfinite().all() for half in change):
            raise ModelError(f"The adapter's weights for {name} are not finite. Train it again.")
        changes[own_name] = change
    return changes


def attach(changes: dict[str, LoraDelta], model: Any) -> list[RemovableHandle]:
    """The base's weights stay as they are, so they can be quantised, and removing the hooks is exact."""
    # All are moved first, so that running out of memory attaches none.
    moved = {name: LoraDelta(*(half.to(model.device) for half in change)) for name, change in changes.items()}
    return [
        model.get_submodule(name).register_forward_hook(partial(_changed, change))
        for name, change in moved.items()
    ]


def _changed(change: LoraDelta, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    # In single precision, as in PEFT.
    return (output + inputs[0].float() @ change.down.T @ change.up.T).to(output.dtype)


def _read_pairs(folder: Path, base: Path) -> dict[str, dict[str, Tensor]]:
    if not (paths := adapter_files(folder)):
        raise ModelError(
            f"{folder} has no adapter_model.safetensors. If it holds a merged model, remove its {CONFIG}."
        )
    pairs: dict[str, dict[str, Tensor]] = {}
    for key, tensor in read_tensors(paths[:1]).items():
        if not reads_text(key) or _repeats_the_base(key, tensor, base):
            continue
        if not (match := _KEY.fullmatch(key)):
            raise ModelError(f"The adapter holds {key}, which is not LoRA on a linear layer. {MERGE}")
        pairs.setdefault(match[1], {})[match[2]] = tensor
    if not pairs:
        raise ModelError(f"{paths[0]} holds no weights for the language model.")
    return pairs


def _repeats_the_base(key: str, tensor: Tensor, base: Path) -> bool:
    """With LoRA on the output layer, PEFT also saves that layer, and can save the embeddings."""
    if not (match := _TABLE.search(key)):
        return False
    stored = {short_name(name): weight for name, weight in read_tensors(model_files(base)).items()}
    # A tied output layer is stored only as the embeddings.
    original = stored.get(f"{match[1]}.weight", stored.get("embed_tokens.weight"))
    return original is not None and same_values(original, tensor)


def _linear_shape(layer: Any) -> tuple[int, int] | None:
    """Outputs and inputs. A quantised layer's weight has another shape."""
    if isinstance(layer, Conv1D):
        return layer.nf, layer.nx
    if isinstance(layer, torch.nn.Module) and hasattr(layer, "in_features"):
        return layer.out_features, layer.in_features  # type: ignore[return-value]
    return None
