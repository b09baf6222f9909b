"""Runs a prefix tree through a model, a pack of nodes at a time, computing each node once.

Packs are planned on the host, which never waits for the device, so a GPU has the next pack queued
while it computes this one.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rolebias.engines import ScoreJob
from rolebias.engines.transformers.attention import Blocks, Pass
from rolebias.engines.transformers.recurrence import BranchStates
from rolebias.engines.tree import PrefixTree, scored_sequences

Memory = dict[int, tuple[Tensor, Tensor]]
"""Per layer, keys and values as [node, head, dim]."""

_SMALLEST_BLOCK = 32
_CPU_GROUPS = 8
_MOST_READS = 1024  # in a pack, since each takes a row of logits as long as the vocabulary


def send(values: Tensor | Sequence[Any], device: torch.device) -> Tensor:
    """Copies from the host without waiting for the work that the device has queued."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class _Pack(Pass):
    """Consecutive nodes. A block of them sees only itself and the path that leads to it."""

    def __init__(self, walk: "TreeWalk", nodes: Tensor, start: int, stop: int, keep: Tensor | None) -> None:
        super().__init__()
        device = walk.tokens.device
        self._memory, self._keep = walk.memory, None if keep is None else send(keep, device)
        ids = walk.tree.tokens[start:stop]
        places = {token: place for place, token in enumerate(ids)}
        numbers = {token: number for number, token in enumerate(places)}
        self.distinct = send(list(places.values()), device), send([numbers[token] for token in ids], device)
        # Every block copies its path, so deep trees get fewer, larger blocks.
        block = max(_SMALLEST_BLOCK, 1 << max(walk.tree.depths[start:stop]).bit_length() >> 3)
        firsts = torch.arange(start, stop, block)[:, None]
        queries = (firsts + torch.arange(block)).clamp(max=stop - 1)[:, :, None]

        needed = (nodes < firsts + block) & (walk.host_ends[nodes] > firsts)
        rows = needed.byte().argsort(dim=1, descending=True, stable=True)
        # A block is filled up to its group's width with keys that the mask hides. A CPU pays for
        # each of those, and a GPU for each group.
        groups = _CPU_GROUPS if device.type == "cpu" else 1
        widths = needed.sum(1)
        self.groups, self._rows = [], []
        for chunk in widths.argsort(stable=True).chunk(groups):
            group = chunk.sort().values
            own_rows = rows[group, : int(widths[group].max())]
            self._rows.append(send(own_rows, device))
            keys, asking = send(nodes[own_rows][:, None, :], device), send(queries[group], device)
            visible = (keys <= asking) & (asking < walk.ends[keys])
            distance = walk.depths[asking] - walk.depths[keys]
            self.groups.append(Blocks(send(group, device) if groups > 1 else slice(None), visible, distance))

    def remember(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        if layer in self._memory:
            old_key, old_value = self._memory[layer]
            key, value = torch.cat([old_key, key]), torch.cat([old_value, value])
        self._memory[layer] = (key, value) if self._keep is None else (key[self._keep], value[self._keep])
        return [(gather(key, rows), gather(value, rows)) for rows in self._rows]


def gather(states: Tensor, rows: Tensor) -> Tensor:
    """[node, head, dim] at [block, key], as [block, head, key, dim]."""
    return states.index_select(0, rows.flatten()).view(*rows.shape, *states.shape[1:]).transpose(1, 2)


class TreeWalk:
    def __init__(self, model: Any, sequences: Sequence[list[int]], pack_tokens: int) -> None:
        self.tree = PrefixTree(sequences)
        self.memory: Memory = {}
        self.states = BranchStates(self.tree, model.device)
        self.used_window = False
        self._model, self._pack_tokens = model, pack_tokens
        self.host_ends = torch.tensor(self.tree.ends)
        self.tokens, self.depths, self.ends = (
            send(column, model.device) for column in (self.tree.tokens, self.tree.depths, self.host_ends)
        )

    def logits(self, reads: Sequence[int], *, keep_all: bool = False) -> Iterator[Tensor]:
        """Yields the logits at the sorted nodes `reads`, in pieces.

        Between packs only the path to the next node stays in `memory`, unless `keep_all`.
        """
        remembered = torch.empty(0, dtype=torch.long)
        for start, stop in _spans(len(self.tree), reads, self._pack_tokens):
            nodes = torch.cat([remembered, torch.arange(start, stop)])
            keep = None if keep_all else (self.host_ends[nodes] > stop).nonzero()[:, 0]
            remembered = nodes if keep is None else nodes[keep]
            rows = [node - start for node in reads[bisect_left(reads, start) : bisect_left(reads, stop)]]
            pack = _Pack(self, nodes, start, stop, keep)
            pack.read = send(rows or [0], self.tokens.device)
            with self.states.pack(start, stop).applied():
                logits = pack.run(
                    self._model,
                    input_ids=self.tokens[None, start:stop],
                    position_ids=self.depths[None, start:stop],
                    logits_to_keep=pack.read,
                )
            self.used_window |= pack.used_window
            if rows:
                yield logits[0].float()


def _spans(nodes: int, reads: Sequence[int], pack_tokens: int) -> Iterator[tuple[int, int]]:
    start = 0
    while left := nodes - start:
        # Of equal size, since a small last pack would read every weight for a few tokens.
        stop = start + math.ceil(left / math.ceil(left / pack_tokens))
        if (one_too_many := bisect_left(reads, start) + _MOST_READS) < len(reads):
            stop = min(stop, reads[one_too_many])
        yield start, stop
        start = stop


def score_tree(
    model: Any, jobs: Sequence[ScoreJob], pack_tokens: int, on_done: Callable[[int], None] = lambda _: None
) -> tuple[list[list[float]], TreeWalk]:
    """`on_done` is told how many more jobs each pack completes. On a GPU, that pack is only queued."""
    walk = TreeWalk(model, scored_sequences(jobs), pack_tokens)
    paths = iter(walk.tree.paths)
    steps = [
        [list(zip(next(paths)[len(job.context) - 1 :], tokens, strict=True)) for tokens in job.candidates]
        for job in jobs
    ]
    wanted = sorted({step for job in steps for candidate in job for step in candidate})
    reads = sorted({node for node, _ in wanted})
    rows = [bisect_left(reads, node) for node, _ in wanted]
    row_ids, token_ids = (send(ids, model.device) for ids in (rows, [token for _, token in wanted]))
    last_reads = sorted(bisect_left(reads, max(candidate[-1][0] for candidate in job)) for job in steps)

    pieces, done = [], 0
    for logits in walk.logits(reads):
        span = slice(bisect_left(rows, done), bisect_left(rows, done + len(logits)))
        pieces.append(logits.log_softmax(-1)[row_ids[span] - done, token_ids[span]])
        on_done(bisect_left(last_reads, done + len(logits)) - bisect_left(last_reads, done))
        done += len(logits)
    logprob = dict(zip(wanted, torch.cat(pieces).cpu().tolist(), strict=True))
    return [[sum(logprob[step] for step in candidate) for candidate in job] for job in steps], walk
