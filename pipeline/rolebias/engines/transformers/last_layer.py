"""Runs a model's last MLP only on the positions whose logits are read."""

from typing import Any

import torch
from torch import Tensor

from rolebias.engines.transformers.attention import current_pass


def skip_unread_rows(model: Any) -> None:
    """Nothing looks at the last layer's output but the logits, so its MLP needs only their rows."""
    layers = getattr(model.get_decoder(), "layers", None) or [None]
    if (mlp := getattr(layers[-1], "mlp", None)) is None:
        return
    forward = mlp.forward

    def on_read_rows(hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        current = current_pass.get(None)
        if current is None or current.read is None or args or kwargs or hidden.dim() != 3:
            return forward(hidden, *args, **kwargs)
        output = forward(hidden[:, current.read])
        rows, *rest = output if isinstance(output, tuple) else (output,)
        spread = torch.zeros_like(hidden).index_copy_(1, current.read, rows)
        return (spread, *rest) if rest else spread

    mlp.forward = on_read_rows
