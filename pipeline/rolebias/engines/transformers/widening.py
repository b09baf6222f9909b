"""Products in float32 for a model whose weights stay in half precision."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from rolebias.engines.transformers.kind import WIDENED_WEIGHTS

_CPU_WEIGHTS = 2**20  # few enough to stay in the processor's cache
_FEWEST_ROWS = 3  # for fewer, widening the weights takes longer than the slow product


def widen_output(model: Any) -> bool:
    """Whether the model has an output layer, whose logits are from now on not rounded.

    In bfloat16, logits between 16 and 32 are multiples of 0.125, so close candidates would tie.
    Caps, scales and adapters come after this layer, and keep its precision.
    """
    if (head := model.get_output_embeddings()) is None:
        return False
    if _is_plain(head):
        weight, bias = head.weight, head.bias
    elif hasattr(head, "in_features"):
        weight, bias = _unpack(head, model)
    else:
        return False
    head.forward = partial(_product, weight, bias)
    return True


def widen_slow_layers(model: Any) -> None:
    """Without kernels for the dtype, a CPU multiplies several times slower than in float32.

    Such a kernel also adds up in float32 and rounds once, so the arithmetic is the same.
    """
    kernels = torch.ops.mkldnn
    bfloat = model.dtype == torch.bfloat16
    has_kernels = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if has_kernels and (
        kernels._is_mkldnn_bf16_supported() if bfloat else kernels._is_mkldnn_fp16_supported()
    ):
        return
    head = model.get_output_embeddings()
    for layer in model.modules():
        if _is_plain(layer) and layer is not head:
            layer.forward = partial(_rounded_product, layer.weight, layer.bias)


def _is_plain(layer: Any) -> bool:
    """Quantised layers are subclasses, or hold another kind of tensor."""
    return (
        type(layer) is Linear
        and type(layer.weight.data) is Tensor
        and layer.weight.dtype in (torch.bfloat16, torch.float16, torch.float32)
    )


@torch.no_grad()
def _unpack(layer: Any, model: Any) -> tuple[Tensor, Tensor]:
    """A quantised layer's weight and bias, read from its answers to the unit vectors and to zero."""
    units = torch.eye(layer.in_features, dtype=model.dtype, device=model.device)
    bias = layer(torch.zeros_like(units[:1]))[0]
    return layer(units).sub_(bias).T, bias


def _product(weight: Tensor, bias: Tensor | None, hidden: Tensor) -> Tensor:
    """Widens a slice of the weights at a time, so that no float32 copy of them is held."""
    rows = hidden.reshape(-1, hidden.shape[-1]).float()
    output = rows.new_empty(len(rows), len(weight))
    step = max((_CPU_WEIGHTS if weight.is_cpu else WIDENED_WEIGHTS) // weight.shape[1], 1)
    for start in range(0, len(weight), step):
        output[:, start : start + step] = rows @ weight[start : start + step].float().T
    if bias is not None:
        output += bias
    return output.view(*hidden.shape[:-1], len(weight))


def _rounded_product(weight: Tensor, bias: Tensor | None, hidden: Tensor) -> Tensor:
    if hidden.shape[:-1].numel() < _FEWEST_ROWS:
        return torch.nn.functional.linear(hidden, weight, bias)
    return _product(weight, bias, hidden).to(hidden.dtype)
