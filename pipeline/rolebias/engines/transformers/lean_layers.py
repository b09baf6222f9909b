"""The decoder layers of Llama and its closest relatives, with fewer passes over their activations.

They apply only inside our passes. A plain pass still runs the model's own code, so the engine's probe
compares the two on loading. Weights are read from the model at each call, and none is copied.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, functional

from rolebias.engines.transformers.attention import attend, current_pass

_ALL = slice(None)
_WINDOWS: dict[str, Callable[[Any], int | None]] = {
    "llama.modeling_llama.LlamaDecoderLayer": lambda _: None,
    "mistral.modeling_mistral.MistralDecoderLayer": lambda attention: attention.config.sliding_window,
    "qwen2.modeling_qwen2.Qwen2DecoderLayer": lambda attention: attention.sliding_window,
    "qwen3.modeling_qwen3.Qwen3DecoderLayer": lambda attention: attention.sliding_window,
}
"""Only these very classes. Others look alike, and add a clamp or a scale that a probe could miss."""


def use_lean_layers(model: Any) -> bool:
    """Whether the model has layers of a known kind, which are now replaced."""
    layers = _layers(model)
    if not layers or not all(_kind(layer) in _WINDOWS for layer in layers):
        return False
    if model.config.hidden_act != "silu":
        return False
    for layer in layers:
        layer.forward = partial(_forward, layer, layer is layers[0], layer is layers[-1])
    return True


def use_own_layers(model: Any) -> None:
    for layer in _layers(model):
        del layer.forward


def _layers(model: Any) -> list[Any]:
    return list(getattr(getattr(model, "model", None), "layers", ()))


def _kind(layer: Any) -> str:
    return f"{type(layer).__module__}.{type(layer).__name__}".removeprefix("transformers.models.")


def _forward(layer: Any, is_first: bool, is_last: bool, hidden: Tensor, *args: Any, **inputs: Any) -> Any:
    if (current := current_pass.get(None)) is None:
        return type(layer).forward(layer, hidden, *args, **inputs)
    attention, mlp = layer.self_attn, layer.mlp
    stream = hidden.flatten(0, 1)
    cos, sin = (part.flatten(0, 1)[:, None] for part in inputs["position_embeddings"])
    # Past the last layer's keys and values, only the tokens whose logits are read matter.
    read = current.read if is_last else None
    rows = _ALL if read is None else read
    # Before the first layer's rotation, nothing depends on a token's place.
    places, repeats = current.distinct if is_first and read is None and current.distinct else (_ALL, _ALL)

    def heads(projection: Any, normed: Tensor, norm: str = "") -> Tensor:
        states: Tensor = projection(normed).unflatten(-1, (-1, attention.head_dim))
        return (_norm(getattr(attention, norm), states) if hasattr(attention, norm) else states)[repeats]

    normed = _norm(layer.input_layernorm, stream[places])
    query = _rotate(heads(attention.q_proj, normed[rows], "q_norm"), cos[rows], sin[rows])
    key = _rotate(heads(attention.k_proj, normed, "k_norm"), cos, sin)
    if read is not None:
        query = query.new_zeros(len(stream), *query.shape[1:]).index_copy_(0, read, query)
    window = _WINDOWS[_kind(layer)](attention)
    mixed = attend(query, key, heads(attention.v_proj, normed), attention.scaling, window)
    kept = _add_product(stream[rows], attention.o_proj, mixed[rows].flatten(1))

    normed = _norm(layer.post_attention_layernorm, kept)
    gated = functional.silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed))
    kept = _add_product(kept, mlp.down_proj, gated)
    return (kept if read is None else stream.index_copy_(0, read, kept)).view_as(hidden)


def _norm(norm: Any, states: Tensor) -> Tensor:
    if not (states.is_cpu and states.dtype == torch.float32):
        # One kernel on a GPU. It adds up in float32, as the model's own code does.
        return functional.rms_norm(states, states.shape[-1:], norm.weight, norm.variance_epsilon)
    length = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
    scale: Tensor = length.square_().div_(states.shape[-1]).add_(norm.variance_epsilon).rsqrt_()
    return (states * scale).mul_(norm.weight)


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = states.shape[-1] // 2
    rotated = states * cos
    rotated[..., :half].addcmul_(states[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(states[..., :half], sin[..., half:])
    return rotated


def _add_product(stream: Tensor, projection: Any, states: Tensor) -> Tensor:
    """Adds in place. A layer that is quantised, widened or adapted must be called to have its effect."""
    changed = type(projection) is not Linear or "forward" in vars(projection) or projection._forward_hooks
    if changed or projection.bias is not None or type(projection.weight.data) is not Tensor:
        return stream.add_(projection(states))
    return stream.addmm_(states, projection.weight.T)
