"""How long GPUs would take with each engine. Nothing here has been measured.

The figures are an H100's arithmetic, start-up times that vLLM's users have published, and guesses at each
engine's overheads. They need only tell seconds of work from many minutes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rolebias.models.files import read_json
from rolebias.models.resolve import ResolvedModel
from rolebias.models.shape import Shape, read_shape
from rolebias.sweep.demand import Demand

_FLOPS = 500e12
_BYTES_PER_SECOND = 3e12
_REPLIES_AT_ONCE = 256


class Pace(NamedTuple):
    start_seconds: float
    """Without reading the weights, which takes every engine as long."""
    share_of_flops: float
    layer_seconds: float
    """What the host needs to launch one layer of a decoding step."""


TRANSFORMERS = Pace(10, 0.6, 1e-3)
VLLM_EAGER = Pace(25, 0.9, 5e-4)
VLLM_COMPILED = Pace(55, 1.0, 5e-5)

Loads = Mapping[Shape, list[tuple[int, Demand]]]
"""By architecture, each model's number of GPUs and its work. One engine can serve them in turn."""


def shape_of(model: ResolvedModel) -> Shape | None:
    return read_shape(read_json(model.files.metadata() / "config.json"))


def by_architecture(work: Iterable[tuple[ResolvedModel, Demand]]) -> Loads:
    """Leaves out a model whose config says too little."""
    loads = defaultdict(list)
    for model, demand in work:
        if shape := shape_of(model):
            loads[shape].append((model.tensor_parallel, demand))
    return loads


def seconds(pace: Pace, loads: Loads, gpus: float) -> float:
    """Idle GPUs take replicas, which divide the work but not the start."""
    starting = sum(max(width for width, _ in models) for models in loads.values())
    working = sum(_gpu_seconds(pace, shape, *model) for shape, models in loads.items() for model in models)
    return pace.start_seconds * max(starting / gpus, 1) + working / gpus


def _gpu_seconds(pace: Pace, shape: Shape, width: int, demand: Demand) -> float:
    # A token meets few of a mixture's experts.
    per_token = 2 * (shape.dense + shape.experts / 8) / (_FLOPS * pace.share_of_flops)
    step = max(2 * shape.parameters / _BYTES_PER_SECOND, width * shape.layers * pace.layer_seconds)
    steps = demand.reply_tokens / min(max(demand.requests, 1), _REPLIES_AT_ONCE)
    return (demand.prompt_tokens + demand.reply_tokens) * per_token + steps * step
