"""Reads and compares the tensors in weight files."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from rolebias.errors import ModelError, brief
from rolebias.hub.weight_files import adapter_files, model_files, other_files


def read_tensors(paths: Iterable[Path]) -> dict[str, Tensor]:
    """The files are mapped, so values are read only when they are used."""
    tensors: dict[str, Tensor] = {}
    for path in paths:
        try:
            found = dict(load_state_dict(str(path), weights_only=True))
        except Exception as error:
            raise ModelError(f"{path} cannot be read: {brief(error)}") from error
        if name := _first_difference(tensors, found):
            raise ModelError(
                f"{path} and another shard hold different values of {name}. Save the model again."
            )
        tensors |= found
    return tensors


def same_values(one: Tensor, other: Tensor) -> bool:
    """A copy may have been saved in another precision."""
    return torch.equal(one.to(other.dtype), other) or torch.equal(one, other.to(one.dtype))


def require_one_set(folder: Path) -> None:
    """A second copy of the same values is fine, such as a .bin file beside its conversion."""
    adapters = adapter_files(folder)
    for used, others in ((model_files(folder), other_files(folder)), (adapters[:1], adapters[1:])):
        tensors = read_tensors(used) if others else {}
        for path in others:
            name = None
            with suppress(ModelError):  # a file that nothing can read, such as Git LFS's pointer, is no rival
                name = _first_difference(tensors, read_tensors([path]))
            if name:
                raise ModelError(
                    f"{folder} holds two sets of weights: {used[0].name} and {path.name} differ in {name}. "
                    "Remove the older one."
                )


def _first_difference(one: dict[str, Tensor], other: dict[str, Tensor]) -> str | None:
    return next((name for name in other if name in one and not same_values(one[name], other[name])), None)
