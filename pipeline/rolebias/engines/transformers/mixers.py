"""Routes the functions with which recurrent layers mix tokens through the current `Recurrence`.

transformers has no interface for these, as it has for attention, so they are wrapped in the model's
module. The wrappers call the originals, with whatever kernels those use, and do nothing outside our passes.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from rolebias.engines.transformers.recurrence import Recurrence, current_recurrence

_LONGEST_CHUNK = 64


def _convolution(
    recurrence: Recurrence, original: Any, hidden: Tensor, weight: Tensor, *args: Any, **options: Any
) -> Tensor:
    """Its state is the last few inputs."""
    reach = (weight.shape[-1] - 1) * options.get("dilation", 1)

    def scan(inputs: Sequence[Tensor], real: Tensor, before: Tensor | None) -> tuple[Tensor, Tensor]:
        (new,) = inputs
        seen = torch.cat([new.new_zeros(len(new), reach, new.shape[2]) if before is None else before, new], 1)
        latest = real.sum(1, keepdim=True) + torch.arange(reach, device=real.device)
        output = original(seen.transpose(1, 2), weight, *args, **options).transpose(1, 2)
        return output[:, reach:], seen.take_along_dim(latest[:, :, None], 1)

    return recurrence.run(scan, hidden.transpose(1, 2)).transpose(1, 2)


def _delta_rule(
    recurrence: Recurrence, original: Any, *projections: Tensor, g: Tensor, beta: Tensor, **options: Any
) -> tuple[Tensor, None]:
    def scan(inputs: Sequence[Tensor], real: Tensor, before: Tensor | None) -> Any:
        *projections, g, beta = inputs
        own = {"initial_state": before, "output_final_state": True, "chunk_size": _chunk_size(real)}
        # With no decay and nothing written, padding leaves the state alone.
        return original(*projections, g=g * real[:, :, None], beta=beta * real[:, :, None], **options | own)

    return recurrence.run(scan, *projections, g, beta), None


def _state_space(
    recurrence: Recurrence,
    original: Any,
    hidden: Tensor,
    steps: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    **options: Any,
) -> Tensor:
    """Mamba 2's. The time steps are finished here, so that those of padding can be 0."""
    steps = steps + options.pop("dt_bias").to(steps.dtype)
    steps = torch.nn.functional.softplus(steps) if options.pop("dt_softplus") else steps
    steps = steps.clamp(*options.pop("dt_limit", (0, math.inf)))

    def scan(inputs: Sequence[Tensor], real: Tensor, before: Tensor | None) -> Any:
        hidden, steps, b, c = inputs
        own = {"initial_states": before, "return_final_states": True, "chunk_size": _chunk_size(real)}
        return original(hidden, steps * real[:, :, None], a, b, c, **options | own)

    return recurrence.run(scan, hidden, steps, b, c)


def _chunk_size(real: Tensor) -> int:
    """Rows are padded to whole chunks, and most are short. GPU kernels need a power of two from 16."""
    length = real.shape[1]
    if real.is_cpu:
        return math.ceil(length / math.ceil(length / _LONGEST_CHUNK))
    return min(max(16, 1 << (length - 1).bit_length()), _LONGEST_CHUNK)


_Routes = dict[str, Callable[..., Any]]
_CONVOLUTION: _Routes = {"causal_conv1d_fn": _convolution}
_DELTA_NET: _Routes = _CONVOLUTION | {"torch_chunk_gated_delta_rule": _delta_rule}
_MAMBA_2: _Routes = _CONVOLUTION | {"mamba2_chunk_scan": _state_space}
# By name, because in half precision the probe could miss a layer that also mixes tokens in another way.
_MIXERS = {
    "Lfm2ShortConv": _CONVOLUTION,
    "Lfm2MoeShortConv": _CONVOLUTION,
    "Qwen3_5GatedDeltaNet": _DELTA_NET,
    "Qwen3_5MoeGatedDeltaNet": _DELTA_NET,
    "Qwen3NextGatedDeltaNet": _DELTA_NET,
    "OlmoHybridGatedDeltaNet": _DELTA_NET,
    "BambaMixer": _MAMBA_2,
    "FalconH1Mixer": _MAMBA_2,
    "GraniteMoeHybridMambaLayer": _MAMBA_2,
    "NemotronHMamba2Mixer": _MAMBA_2,
}


def route_mixers(model: Any) -> int:
    """Returns how many scans a call of the model must then run: 0 if it has no layer that we know."""
    scans = 0
    for layer in model.modules():
        module = sys.modules.get(type(layer).__module__)
        for name, route in _MIXERS.get(type(layer).__name__, {}).items():
            scans += 1
            original = getattr(module, name, None)
            if original is not None and not hasattr(original, "is_routed"):
                setattr(module, name, _routed(original, route))
    return scans


def _routed(original: Any, route: Callable[..., Any]) -> Any:
    @wraps(original)
    def function(*args: Any, **options: Any) -> Any:
        if (recurrence := current_recurrence.get(None)) is None:
            return original(*args, **options)
        return route(recurrence, original, *args, **options)

    function.is_routed = True  # type: ignore[attr-defined]
    return function
