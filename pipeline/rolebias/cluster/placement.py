"""Which GPUs or cores each replica gets. Plain arithmetic, which Ray's placement groups then enforce."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rolebias.errors import ModelError
from rolebias.models.memory import footprint
from rolebias.models.resolve import ResolvedModel

GIB = 2**30


class Node(NamedTuple):
    id: str
    cpus: int
    gpus: int
    gpu_memory: int | None = None
    """Bytes per GPU, where that is known."""
    taken: int = 0
    """The GPUs that other jobs hold."""
    has_bfloat16: bool = True

    def __str__(self) -> str:
        return f"{self.gpus} x {self.gpu_memory / GIB:.1f} GiB" if self.gpu_memory else f"{self.gpus} GPUs"


class Slot(NamedTuple):
    """What one actor reserves."""

    node: str | None = None
    cpus: int = 0
    gpus: int = 0


class GpuNeed(NamedTuple):
    """What one replica needs. Empty for a model that is not on GPUs."""

    bytes_by_width: Mapping[int, int] = {}
    """Per GPU, for each tensor-parallel width that it can have, narrowest first."""
    tokens: int = 0
    bytes_at_speed: Mapping[int, int] = {}
    """Like `bytes_by_width`, with a cache for many prompts at once."""
    bfloat16: bool = False
    """Whether it must keep off the GPUs that lack it."""

    def widths_on(self, node: Node) -> list[int]:
        """The numbers of this node's GPUs that hold it."""
        if self.bfloat16 and not node.has_bfloat16:
            return []
        return [
            width
            for width, size in self.bytes_by_width.items()
            if width <= node.gpus and (node.gpu_memory is None or size <= node.gpu_memory)
        ]

    def width_on(self, node: Node) -> int | None:
        return min(self.widths_on(node), default=None)

    def is_cramped(self, width: int, node: Node) -> bool:
        return node.gpu_memory is not None and self.bytes_at_speed.get(width, 0) > node.gpu_memory

    def least_width(self, nodes: Iterable[Node]) -> int:
        """The fewest GPUs of one node that run it at speed, or failing that, that hold it."""
        fits = [(self.is_cramped(width, node), width) for node in nodes for width in self.widths_on(node)]
        return min(fits)[1] if fits else 0

    def describe(self, width: int) -> str:
        size = self.bytes_by_width[width]
        return f"{width} x {size / GIB:.1f} GiB" if size else f"{width} GPU{'s' * (width > 1)}"


def need_of(model: ResolvedModel, tokens: int, nodes: Sequence[Node]) -> GpuNeed:
    """For prompts of up to `tokens`. Refuses a model that none of these nodes could ever hold."""
    sizes = footprint(model)
    widths = [model.settings.tensor_parallel] if model.settings.tensor_parallel else sizes.widths
    # If older GPUs join only later, vLLM's own refusal says what is wrong.
    native = model.dtype == "bfloat16" and not model.kind.emulates_dtypes
    able = [node for node in nodes if node.has_bfloat16 or not native]
    need = GpuNeed(
        {width: sizes.per_gpu(width, tokens) for width in widths},
        tokens,
        {width: sizes.per_gpu_at_speed(width, tokens) for width in widths},
        bfloat16=len(able) < len(nodes),
    )
    if need.least_width(nodes):
        return need
    largest = max(able or nodes, key=lambda node: node.gpus * (node.gpu_memory or 1))
    width = max((width for width in widths if width <= largest.gpus), default=widths[0])
    fix = "Lower `tensor_parallel`" if width > largest.gpus else "Set `quantization`, or lower `max_length`"
    raise ModelError(
        f"It needs {need.describe(width)} on one node, for prompts of {tokens:,} tokens, "
        f"and the largest node{' with bfloat16' * need.bfloat16} has {largest}. "
        f"{fix}; or set `gpus_per_node` if larger nodes will join."
    )


def place(needs: Sequence[GpuNeed], nodes: Sequence[Node], held: Iterable[Slot] = ()) -> list[Slot] | None:
    """One replica for each need, beside those `held`, or None if they do not all fit."""
    free = Counter({node.id: node.gpus - node.taken for node in nodes})
    for slot in held:
        free[slot.node or ""] -= slot.gpus
    at_speed = _place(needs, nodes, free.copy(), at_speed=True)
    # A small cache is still better than GPUs that idle, or a judge that must take turns.
    return _place(needs, nodes, free, at_speed=False) if at_speed is None else at_speed


def _place(
    needs: Sequence[GpuNeed], nodes: Sequence[Node], free: Counter[str], *, at_speed: bool
) -> list[Slot] | None:
    slots = {}
    for number, need in sorted(enumerate(needs), key=lambda pair: -pair[1].least_width(nodes)):
        # The tightest fit leaves large GPUs and whole nodes to the models that need them.
        fits = [
            (at_speed and need.is_cramped(width, node), width, node.gpu_memory or 0, free[node.id], node.id)
            for node in nodes
            if free[node.id] > 0
            for width in need.widths_on(node)
            if width <= free[node.id]
        ]
        if not fits:
            return None
        _, width, *_, node_id = min(fits)
        free[node_id] -= width
        slots[number] = Slot(node_id, gpus=width)
    return [slots[number] for number in range(len(needs))]


def share_cores(nodes: Iterable[Node], wanted: int | None) -> list[Slot]:
    """Deals actors out over the nodes, largest first, by default one each. They split a node's cores."""
    ranked = sorted((node for node in nodes if node.cpus), key=lambda node: -node.cpus)
    turns = [node for turn in range(ranked[0].cpus if ranked else 0) for node in ranked if turn < node.cpus]
    chosen = turns[: wanted or len(ranked)]
    return [Slot(node.id, node.cpus // chosen.count(node)) for node in chosen]
