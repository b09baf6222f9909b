"""Batched generation: prompts share a prefix tree, then each reply grows in its own KV row."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rolebias.engines import Completion, GenerateJob
from rolebias.engines.transformers.attention import Blocks, Pass
from rolebias.engines.transformers.packs import Memory, TreeWalk, gather
from rolebias.engines.transformers.recurrence import ReplyStates
from rolebias.engines.transformers.replies import GrowingReplies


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

    def move(self, moves: Tensor) -> None:
        holes, movers = moves
        for layer in self.layers:
            for states in layer:
                states[holes, :, : self.width] = states[movers, :, : self.width]


class _Step(Pass):
    def __init__(self, cache: _Cache, positions: Tensor) -> None:
        super().__init__()
        self._cache, self._positions = cache, positions
        self._rows = torch.arange(len(positions), device=positions.device)
        distance = positions[:, None, None] - torch.arange(cache.width, device=positions.device)
        self.groups = [Blocks(slice(None), distance >= 0, distance)]

    def remember(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        keys, values = self._cache.layers[layer]
        keys[self._rows, :, self._positions] = key
        values[self._rows, :, self._positions] = value
        count, width = len(self._rows), self._cache.width
        return [(keys[:count, :, :width], values[:count, :, :width])]


def generate_batch(
    model: Any,
    jobs: Sequence[GenerateJob],
    pack_tokens: int,
    on_end: Callable[[int], None] = lambda count: None,
) -> tuple[list[Completion | None], int]:
    """The completions, and how many tokens the model computed. `on_end` is given how many just ended."""
    walk = TreeWalk(model, [job.context for job in jobs], pack_tokens)
    lasts = [path[-1] for path in walk.tree.paths]
    walk.states.kept = set(lasts)
    reads = sorted(walk.states.kept)
    logits = torch.cat(list(walk.logits(reads, keep_all=True)))[[bisect_left(reads, node) for node in lasts]]

    cache = _Cache(walk.memory, walk.tree.paths, max(len(job.context) + job.max_tokens for job in jobs))
    states = ReplyStates(walk.states, lasts)
    replies, computed = GrowingReplies(jobs, model.device), len(walk.tree)
    prompts = [len(job.context) for job in jobs]
    starts, longest = torch.tensor(prompts, device=model.device), max(prompts)
    while True:
        if (moves := replies.advance(logits)) is not None:
            cache.move(moves)
            states.move(moves)
        if ended := len(logits) - len(replies.unfinished):
            on_end(ended)
            if not replies.unfinished:
                return replies.completions(), computed
            longest = max(prompts[job] for job in replies.unfinished)
        cache.width = longest + replies.length
        tokens, positions = replies.latest(), starts[replies.rows] + (replies.length - 1)
        step = _Step(cache, positions)
        with states.applied():
            logits = step.run(model, input_ids=tokens[:, None], position_ids=positions[:, None])[:, 0]
        computed += len(logits)
