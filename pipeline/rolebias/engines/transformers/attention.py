"""An attention function for transformers that leaves keys, values and masks to our passes.

The model runs with no cache and no mask of its own. Each attention layer hands its new keys and
values to the current pass, which decides what every token sees.
"""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

NAME = "rolebias"


class Blocks(NamedTuple):
    """Blocks of queries that are given the same number of keys."""

    numbers: Tensor | slice
    visible: Tensor
    """Whether a query may see a key: [block, query, key]."""
    distance: Tensor
    """How many positions the key lies before the query, in the same shape."""


class Pass(ABC):
    """One call of the model, whose queries are split into blocks that each have their own keys."""

    groups: list[Blocks]
    read: Tensor | None = None
    """The only tokens whose logits are wanted."""
    distinct: tuple[Tensor, Tensor] | None = None
    """One place of each distinct token id, and for every token which of those it repeats."""

    def __init__(self) -> None:
        self.layers = 0
        self.used_window = False
        self._masks: dict[tuple[int | None, int], list[Tensor]] = {}

    @abstractmethod
    def remember(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Takes the new [token, head, dim]; returns all that each group needs, as [block, head, key, dim]."""

    def run(self, model: Any, **inputs: Any) -> Tensor:
        token = current_pass.set(self)
        try:
            logits: Tensor = model(use_cache=False, **inputs).logits
        finally:
            current_pass.reset(token)
        return logits

    def masks(self, window: int | None, sharing: int, dtype: torch.dtype) -> list[Tensor]:
        if (window, sharing) not in self._masks:
            self._masks[window, sharing] = []
            for group in self.groups:
                visible = group.visible if window is None else group.visible & (group.distance < window)
                mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
                self._masks[window, sharing].append(mask.repeat_interleave(sharing, dim=1).unsqueeze(1))
        self.used_window |= window is not None
        return self._masks[window, sharing]


current_pass: ContextVar[Pass] = ContextVar("rolebias_pass")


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
    batch, _heads, length, _dim = query.shape
    query, key, value = (part.transpose(1, 2).flatten(0, 1) for part in (query, key, value))
    output = attend(query, key, value, scaling, sliding_window, softcap, s_aux)
    return output.view(batch, length, *output.shape[1:]), None


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scaling: float | None,
    sliding_window: int | None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
) -> Tensor:
    """The current pass's next layer. Everything is [token, head, dim]."""
    current = current_pass.get()
    tokens, heads, dim = query.shape
    remembered = current.remember(current.layers, key, value)
    current.layers += 1

    block = current.groups[0].visible.shape[1]
    if padding := -len(query) % block:
        query = torch.nn.functional.pad(query, (0, 0, 0, 0, 0, padding))
    query = query.reshape(-1, block, heads, dim)
    output = query.new_empty(*query.shape[:-1], value.shape[-1])
    # Query heads that share a key head become extra rows, so that keys are never repeated. Only the
    # CPU's kernel shares them by itself under a mask, which saves it copying a block's queries.
    ordinary = softcap is None and s_aux is None
    sharing = 1 if query.is_cpu and ordinary and block > 1 else heads // key.shape[1]
    masks = current.masks(sliding_window, sharing, query.dtype)

    for group, mask, (keys, values) in zip(current.groups, masks, remembered, strict=True):
        numbers = group.numbers
        rows = query[numbers] if isinstance(numbers, slice) else query.index_select(0, numbers)
        rows = torch.unflatten(rows, 2, (-1, sharing)).transpose(1, 2).flatten(2, 3)
        if ordinary:
            found = torch.nn.functional.scaled_dot_product_attention(
                rows, keys, values, mask, scale=scaling, enable_gqa=rows.shape[1] != keys.shape[1]
            )
        else:
            scores = rows @ keys.transpose(2, 3) * (scaling or dim**-0.5)
            sinks = None if s_aux is None else s_aux.view(-1, sharing).repeat(1, block)
            found = _weights(scores, mask, softcap, sinks).to(values.dtype) @ values
        found = torch.unflatten(found, 2, (block, sharing)).transpose(1, 2).flatten(2, 3)
        if isinstance(numbers, slice):
            output[numbers] = found
        else:
            output.index_copy_(0, numbers, found)
    return output.flatten(0, 1)[:tokens]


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
