"""A LoRA adapter's weights, checked against its base. Both local engines take them from here."""

import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from rolebias.engines import Adapter
from rolebias.engines.lora_config import CONFIG, MERGE, read_config
from rolebias.errors import ModelError, brief

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_OTHER_BASE = f"Check the base that its {CONFIG} names."


class Change(NamedTuple):
    """Adds `up @ down` to a linear layer's weight. All scaling is already in `up`."""

    down: Tensor
    up: Tensor


def read_lora(adapter: Adapter, model: Any) -> dict[str, Change]:
    """By layer. `model` is the base in transformers; only its shapes are read."""
    folder = Path(adapter.folder)
    config, layers = read_config(folder), dict(model.named_modules())
    changes = {}
    for name, pair in _read_pairs(folder).items():
        if (shape := _linear_shape(layers.get(name))) is None:
            raise ModelError(
                f"The adapter changes {name}, which is no linear layer of its base. {_OTHER_BASE}"
            )
        (outputs, inputs), rank = shape, config.rank(name)
        if {half: tuple(pair[half].shape) for half in pair} != {"A": (rank, inputs), "B": (outputs, rank)}:
            raise ModelError(
                f"The adapter's weights for {name} are not of rank {rank} for a layer of "
                f"{outputs} by {inputs}. {_OTHER_BASE}"
            )
        change = Change(pair["A"].float(), pair["B"].float() * (config.scaling(name) * adapter.scale))
        if not all(half.isfinite().all() for half in change):
            raise ModelError(f"The adapter's weights for {name} are not finite. Train it again.")
        changes[name] = change
    return changes


def attach(changes: dict[str, Change], model: Any) -> list[RemovableHandle]:
    """The base's weights stay as they are, so they can be quantised, and removing the hooks is exact."""
    # All are moved first, so that running out of memory attaches none.
    moved = {name: Change(*(half.to(model.device) for half in change)) for name, change in changes.items()}
    return [
        model.get_submodule(name).register_forward_hook(partial(_changed, change))
        for name, change in moved.items()
    ]


def _changed(change: Change, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    # In single precision, as in PEFT.
    return (output + inputs[0].float() @ change.down.T @ change.up.T).to(output.dtype)


def _read_pairs(folder: Path) -> dict[str, dict[str, Tensor]]:
    paths = [path for kind in ("safetensors", "bin") if (path := folder / f"adapter_model.{kind}").exists()]
    if not paths:
        raise ModelError(
            f"{folder} has no adapter_model.safetensors. If it holds a merged model, remove its {CONFIG}."
        )
    try:
        tensors = dict(load_state_dict(str(paths[0]), weights_only=True))
    except Exception as error:
        raise ModelError(f"{paths[0]} cannot be read: {brief(error)}") from error
    if not tensors:
        raise ModelError(f"{paths[0]} holds no weights.")
    pairs: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if not (match := _KEY.fullmatch(key)):
            raise ModelError(f"The adapter holds {key}, which is not LoRA on a linear layer. {MERGE}")
        pairs.setdefault(match[1], {})[match[2]] = tensor
    return pairs


def _linear_shape(layer: Any) -> tuple[int, int] | None:
    """Outputs and inputs. A quantised layer's weight has another shape."""
    if isinstance(layer, Conv1D):
        return layer.nf, layer.nx
    if isinstance(layer, torch.nn.Module) and hasattr(layer, "in_features"):
        return layer.out_features, layer.in_features  # type: ignore[return-value]
    return None
