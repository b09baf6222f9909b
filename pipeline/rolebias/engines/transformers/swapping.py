"""Makes room for another model in the same process.

Loading maps the files, so it costs little more than copying into the old tensors would. It also leaves
nothing stale, whatever was tied, widened or packed, and it repeats every check.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch

_WORKSPACE_BYTES = 2**28  # cuBLAS keeps its own for as long as the process lives


def watch_memory(model: Any) -> Callable[[], bool]:
    """Gives a function that tells whether the model's memory is free, once its engine is closed."""
    parts = [weakref.ref(part) for part in (*model.modules(), *model.parameters())]

    def is_free() -> bool:
        gc.collect()  # a layer whose `forward` was replaced refers to itself
        torch.cuda.empty_cache()
        return all(part() is None for part in parts) and torch.cuda.memory_allocated() <= _WORKSPACE_BYTES

    return is_free
