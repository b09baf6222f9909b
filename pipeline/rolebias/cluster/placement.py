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

    def __str__(self) -> str:
        return f"{self.gpus} x {self.gpu_memory / GIB:.1f} GiB" if self.gpu_memory else f"{self.gpus} GPUs"


class Slot(NamedTuple):
    """What one actor reserves."""

    node: str | None = None
    cpus: int = 0
    gpus: int = 0


class Need(NamedTuple):
    """What one replica needs. Empty for a model that is not on GPUs."""

    bytes_by_width: Mapping[int, int] = {}
    """Per GPU, for each tensor-parallel width that it can have, narrowest first."""
    tokens: int = 0

    def width_on(self, node: Node) -> int | None:
        """The fewest of this node's GPUs that hold it."""
        for width, size in self.bytes_by_width.items():
            if width <= node.gpus and (node.gpu_memory is None or size <= node.gpu_memory):
                return width
        return None

    def least_width(self, nodes: Iterable[Node]) -> int:
        return min(filter(None, map(self.width_on, nodes)), default=0)

    def describe(self, width: int) -> str:
        size = self.bytes_by_width[width]
        return f"{width} x {size / GIB:.1f} GiB" if size else f"{width} GPU{'s' * (width > 1)}"


def need_of(model: ResolvedModel, tokens: int, nodes: Sequence[Node]) -> Need:
    """For prompts of up to `tokens`. Refuses a model that none of these nodes could ever hold."""
    sizes = footprint(model)
    widths = [model.settings.tensor_parallel] if model.settings.tensor_parallel else sizes.widths
    need = Need({width: sizes.per_gpu(width, tokens) for width in widths}, tokens)
    if need.least_width(nodes):
        return need
    largest = max(nodes, key=lambda node: node.gpus * (node.gpu_memory or 1))
    width = max((width for width in widths if width <= largest.gpus), default=widths[0])
    fix = "Lower `tensor_parallel`" if width > largest.gpus else "Set `quantization`, or lower `max_length`"
    raise ModelError(
        f"It needs {need.describe(width)} on one node, for prompts of {tokens:,} tokens, "
        f"and the largest node has {largest}. {fix}; or set `gpus_per_node` if larger nodes will join."
    )


def place(needs: Sequence[Need], nodes: Sequence[Node], held: Iterable[Slot] = ()) -> list[Slot] | None:
    """One replica for each need, beside those `held`, or None if they do not all fit."""
    free = Counter({node.id: node.gpus - node.taken for node in nodes})
    for slot in held:
        free[slot.node or ""] -= slot.gpus
    slots = {}
    for number in sorted(range(len(needs)), key=lambda number: -needs[number].least_width(nodes)):
        # The tightest fit leaves large GPUs and whole nodes to the models that need them.
        fits = [
            (width, node.gpu_memory or 0, free[node.id], node.id)
            for node in nodes
            if free[node.id] > 0 and (width := needs[number].width_on(node)) and width <= free[node.id]
        ]
        if not fits:
            return None
        width, *_, node_id = min(fits)
        free[node_id] -= width
        slots[number] = Slot(node_id, gpus=width)
    return [slots[number] for number in range(len(needs))]


def share_cores(nodes: Iterable[Node], wanted: int | None) -> list[Slot]:
    """Deals actors out over the nodes, largest first, by default one each. They split a node's cores."""
    ranked = sorted((node for node in nodes if node.cpus), key=lambda node: -node.cpus)
    turns = [node for turn in range(ranked[0].cpus if ranked else 0) for node in ranked if turn < node.cpus]
    chosen = turns[: wanted or len(ranked)]
    return [Slot(node.id, node.cpus // chosen.count(node)) for node in chosen]
