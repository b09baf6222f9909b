"""The states of recurrent layers, carried along a prefix tree and copied where it branches.

Everything else in such a layer works token by token, so it still takes a whole pack at once.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rolebias.engines.tree import PrefixTree

Scan = Callable[[Sequence[Tensor], Tensor, Tensor | None], tuple[Tensor, Tensor]]
"""From inputs [row, token, ...], a mask that is false on the padding at each row's end, and the rows'
states (None at the start of a prompt), to the outputs and the states after the last real tokens."""

_ROOT = -1
_CPU_ROWS, _GPU_ROWS = 16, 64


class Recurrence(ABC):
    """What the scans of one call of the model start from. They are numbered in the order of their calls."""

    def __init__(self) -> None:
        self._scans = 0

    def run(self, scan: Scan, *inputs: Tensor) -> Tensor:
        self._scans += 1
        return self._run(self._scans - 1, scan, inputs)

    @abstractmethod
    def _run(self, number: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor: ...

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._scans, token = 0, current_recurrence.set(self)
        try:
            yield
        finally:
            current_recurrence.reset(token)


current_recurrence: ContextVar[Recurrence] = ContextVar("rolebias_recurrence")


class BranchStates:
    """Per scan, the state after each node that a later pack continues from, or that is in `kept`."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self.tree, self.device = tree, device
        self.kept: Collection[int] = ()
        self.after: dict[int, dict[int, Tensor]] = defaultdict(dict)
        self.state_bytes: dict[int, int] = {}
        """Per scan, of one state."""

    def pack(self, start: int, stop: int) -> Recurrence:
        """Packs must be run in order."""
        return _PackRecurrence(self, start, stop)

    @cached_property
    def parents(self) -> list[int]:
        parents, latest = [], {-1: _ROOT}
        for node, depth in enumerate(self.tree.depths):
            parents.append(latest[depth - 1])
            latest[depth] = node
        return parents


class _Stretch(NamedTuple):
    """Consecutive nodes without a branch."""

    level: int
    """How many of the pack's stretches must run before it."""
    parent: int
    first: int
    length: int


class _Wave(NamedTuple):
    """Stretches that are scanned as one batch."""

    stretches: list[_Stretch]
    real: Tensor
    sources: Tensor
    """Each token's place in the pack. Padding repeats the stretch's first."""
    targets: Tensor
    """The same, but padding goes to a spare place at the end."""


class _PackRecurrence(Recurrence):
    def __init__(self, states: BranchStates, start: int, stop: int) -> None:
        super().__init__()
        self._states, self._start, self._stop = states, start, stop

    def _run(self, number: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor:
        after, ends, kept = self._states.after[number], self._states.tree.ends, self._states.kept
        output = None
        for stretches, real, sources, targets in self._waves:
            parents = [stretch.parent for stretch in stretches]
            before = None if parents[0] == _ROOT else torch.stack([after[parent] for parent in parents])
            rows = [torch.unflatten(part[0].index_select(0, sources), 0, real.shape) for part in inputs]
            found, states = scan(rows, real, before)
            if output is None:
                output = found.new_empty(self._stop - self._start + 1, *found.shape[2:])
                self._states.state_bytes[number] = states[0].nbytes
            output.index_copy_(0, targets, found.flatten(0, 1))
            for row, stretch in enumerate(stretches):
                last = stretch.first + stretch.length - 1
                if ends[last] > self._stop or last in kept:
                    after[last] = states[row].clone()  # a view would hold on to the whole wave
                elif ends[last] > last + 1:
                    after[last] = states[row]
        for node in [node for node in after if ends[node] <= self._stop and node not in kept]:
            del after[node]
        assert output is not None
        return output[None, :-1]

    def _stretches(self) -> Iterator[_Stretch]:
        ends, kept, parents = self._states.tree.ends, self._states.kept, self._states.parents
        first, levels = self._start, {_ROOT: 0}
        for node in range(self._start, self._stop):
            # Only a node's only child has the same end.
            if node + 1 == self._stop or ends[node + 1] != ends[node] or node in kept:
                level = levels.get(parents[first], 1)
                yield _Stretch(level, parents[first], first, node + 1 - first)
                first, levels[node] = node + 1, level + 1

    @cached_property
    def _waves(self) -> list[_Wave]:
        device = self._states.device
        most = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
        stretches = sorted(self._stretches(), key=lambda stretch: (stretch.level, -stretch.length))
        groups = [stretches[:1]]
        for stretch in stretches[1:]:
            longest = groups[-1][0]
            if (
                stretch.level > longest.level
                or 2 * stretch.length < longest.length
                or len(groups[-1]) == most
            ):
                groups.append([])
            groups[-1].append(stretch)

        spans = torch.tensor([(stretch.first - self._start, stretch.length) for stretch in stretches])
        pieces = torch.split(spans.to(device, non_blocking=True), [len(group) for group in groups])
        waves = []
        for group, piece in zip(groups, pieces, strict=True):
            firsts, offsets = piece[:, :1], torch.arange(group[0].length, device=device)
            real, places = offsets < piece[:, 1:], firsts + offsets
            targets = places.where(real, self._stop - self._start)
            waves.append(_Wave(group, real, places.where(real, firsts).flatten(), targets.flatten()))
        return waves


class ReplyStates(Recurrence):
    """Per scan, a state for each reply. Unfinished replies hold the first rows."""

    def __init__(self, states: BranchStates, lasts: Sequence[int]) -> None:
        """Takes over the states after the prompts' last nodes."""
        super().__init__()
        self._rows = []
        for number in range(len(states.after)):
            after = states.after.pop(number)
            self._rows.append(torch.stack([after[node] for node in lasts]))

    def move(self, moves: Tensor) -> None:
        for rows in self._rows:
            rows[moves[0]] = rows[moves[1]]

    def _run(self, number: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor:
        real = inputs[0].new_ones(len(inputs[0]), 1, dtype=torch.bool)
        output, self._rows[number] = scan(inputs, real, self._rows[number][: len(real)])
        return output
