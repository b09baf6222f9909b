"""An attention function for transformers that leaves keys, values and masks to our passes.

The model runs with no cache and no mask of its own. Each attention layer hands its new keys and
values to the current pass, which decides what every token sees.
"""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

NAME = "rolebias"


class Pass(ABC):
    """One call of the model, whose queries are split into blocks that each have their own keys."""

    visible: Tensor
    """Whether a query may see a key: [block, query, key]."""
    distance: Tensor
    """How many positions the key lies before the query, in the same shape."""

    read: Tensor | None = None
    """The only tokens whose logits are wanted."""

    def __init__(self) -> None:
        self.layers = 0
        self.used_window = False
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    @abstractmethod
    def remember(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the new [token, head, dim]; returns all that the blocks need, as [block, head, key, dim]."""

    def run(self, model: Any, **inputs: Any) -> Tensor:
        token = _current.set(self)
        try:
            logits: Tensor = model(use_cache=False, **inputs).logits
        finally:
            _current.reset(token)
        return logits

    def mask(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        if (window, group) not in self._masks:
            visible = self.visible if window is None else self.visible & (self.distance < window)
            mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
            self._masks[window, group] = mask.repeat_interleave(group, dim=1).unsqueeze(1)
        self.used_window |= window is not None
        return self._masks[window, group]


_current: ContextVar[Pass] = ContextVar("rolebias_pass")


def skip_unread_rows(model: Any) -> None:
    """Nothing looks at the last layer's output but the logits, so its MLP needs only their rows."""
    layers = getattr(model.get_decoder(), "layers", None) or [None]
    if (mlp := getattr(layers[-1], "mlp", None)) is None:
        return
    forward = mlp.forward

    def on_read_rows(hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        current = _current.get(None)
        if current is None or current.read is None or args or kwargs or hidden.dim() != 3:
            return forward(hidden, *args, **kwargs)
        output = forward(hidden[:, current.read])
        rows, *rest = output if isinstance(output, tuple) else (output,)
        spread = torch.zeros_like(hidden).index_copy_(1, current.read, rows)
        return (spread, *rest) if rest else spread

    mlp.forward = on_read_rows


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    current = _current.get()
    batch, heads, length, dim = query.shape
    query, key, value = (part.transpose(1, 2).flatten(0, 1) for part in (query, key, value))
    key, value = current.remember(current.layers, key, value)
    current.layers += 1

    blocks, block = current.visible.shape[:2]
    if padding := blocks * block - len(query):
        query = torch.nn.functional.pad(query, (0, 0, 0, 0, 0, padding))
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    key_heads = key.shape[1]
    group = heads // key_heads
    query = query.reshape(blocks, block, key_heads, group, dim).transpose(1, 2).flatten(2, 3)
    mask = current.mask(sliding_window, group, query.dtype)

    if softcap is None and s_aux is None:
        output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    else:
        scores = query @ key.transpose(2, 3) * (scaling or dim**-0.5)
        sinks = None if s_aux is None else s_aux.view(key_heads, group).repeat(1, block)
        output = _weights(scores, mask, softcap, sinks).to(value.dtype) @ value

    output = output.reshape(blocks, key_heads, block, group, -1).transpose(1, 2).flatten(0, 1)
    return output[: batch * length].reshape(batch, length, heads, -1), None


def _weights(scores: Tensor, mask: Tensor, softcap: float | None, sinks: Tensor | None) -> Tensor:
    """Softmax with Gemma 2's cap on scores and gpt-oss's sinks, which torch's kernel lacks."""
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    scores = (scores + mask).float()
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = torch.logaddexp(total, sinks.float()[None, :, :, None])
    return (scores - total).exp()


AttentionInterface.register(NAME, _attention)
