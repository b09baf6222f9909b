"""Batched generation: prompts share a prefix tree, then each reply grows in its own KV row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rolebias.engines import Completion, GenerateJob
from rolebias.engines.transformers.attention import Blocks, Pass
from rolebias.engines.transformers.packs import Memory, TreeWalk, gather
from rolebias.engines.transformers.sampling import GrowingReply, advance


class _Cache:
    """Per layer, keys and values as [reply, head, position, dim]. Unfinished replies hold the first rows."""

    def __init__(self, memory: Memory, paths: Sequence[list[int]], capacity: int) -> None:
        self.width = max(map(len, paths))
        padded = [path + [0] * (self.width - len(path)) for path in paths]
        rows = torch.tensor(padded, device=memory[0][0].device)
        self.layers = [
            [self._spread(states, rows, capacity) for states in memory.pop(layer)]
            for layer in range(len(memory))
        ]

    def _spread(self, states: Tensor, rows: Tensor, capacity: int) -> Tensor:
        # Zeros, because a masked position that held NaN would still spoil the sum.
        cache = states.new_zeros(len(rows), states.shape[1], capacity, states.shape[2])
        cache[:, :, : self.width] = gather(states, rows)
        return cache

    def drop_finished(self, replies: list[GrowingReply]) -> list[GrowingReply]:
        """Moves unfinished replies from the end into the rows of finished ones."""
        count = sum(not reply.done for reply in replies)
        holes = [row for row in range(count) if replies[row].done]
        movers = [row for row in range(count, len(replies)) if not replies[row].done]
        remaining = replies[:count]
        for hole, mover in zip(holes, movers, strict=True):
            remaining[hole] = replies[mover]
            for layer in self.layers:
                for states in layer:
                    states[hole, :, : self.width] = states[mover, :, : self.width]
        return remaining


class _Step(Pass):
    def __init__(self, cache: _Cache, positions: Tensor) -> None:
        super().__init__()
        self._cache, self._positions = cache, positions
        self._rows = torch.arange(len(positions), device=positions.device)
        cache.width = int(positions.max()) + 1
        distance = positions[:, None, None] - torch.arange(cache.width, device=positions.device)
        self.groups = [Blocks(slice(None), distance >= 0, distance)]

    def remember(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        keys, values = self._cache.layers[layer]
        keys[self._rows, :, self._positions] = key
        values[self._rows, :, self._positions] = value
        count, width = len(self._rows), self._cache.width
        return [(keys[:count, :, :width], values[:count, :, :width])]


def generate_batch(
    model: Any, jobs: Sequence[GenerateJob], pack_tokens: int
) -> tuple[list[Completion | None], int]:
    """The completions, and how many tokens the model computed."""
    walk = TreeWalk(model, [job.context for job in jobs], pack_tokens)
    lasts = [path[-1] for path in walk.tree.paths]
    reads = sorted(set(lasts))
    logits = torch.cat(list(walk.logits(reads, keep_all=True)))
    replies = [GrowingReply(job) for job in jobs]
    advance(replies, logits[[reads.index(node) for node in lasts]])

    cache = _Cache(walk.memory, walk.tree.paths, max(len(job.context) + job.max_tokens for job in jobs))
    computed, active = len(walk.tree), replies
    while active := cache.drop_finished(active):
        tokens, positions = torch.tensor(
            [(reply.tokens[-1], len(reply.job.context) + len(reply.tokens) - 1) for reply in active],
            device=model.device,
        ).T
        step = _Step(cache, positions)
        advance(active, step.run(model, input_ids=tokens[:, None], position_ids=positions[:, None])[:, 0])
        computed += len(active)
    return [reply.completion for reply in replies], computed
