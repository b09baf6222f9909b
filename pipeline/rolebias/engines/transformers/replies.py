"""A batch of replies that grow in step. Without patterns, their tokens stay on the device until all end."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rolebias.engines import Completion, GenerateJob
from rolebias.engines.transformers.masks import PatternMasks
from rolebias.engines.transformers.sampling import NOT_FINITE, TokenSampler


class GrowingReplies:
    def __init__(self, jobs: Sequence[GenerateJob], device: torch.device) -> None:
        self._jobs, self._sampler = jobs, TokenSampler(jobs, device)
        self._masks = PatternMasks(jobs) if any(job.pattern for job in jobs) else None
        most = max(len(job.stop) for job in jobs)
        ends = [[*job.stop, *[NOT_FINITE] * (most + 1 - len(job.stop))] for job in jobs]
        self._ends = torch.tensor(ends, device=device)
        self._limits = torch.tensor([job.max_tokens for job in jobs], device=device)
        self._tokens = self._ends.new_zeros(len(jobs), max(job.max_tokens for job in jobs))
        self._lengths = [0] * len(jobs)
        self.length = 0
        """Of each unfinished reply."""
        self.unfinished = list(range(len(jobs)))
        """The job in each row of the batch."""
        self.rows = torch.arange(len(jobs), device=device)
        """The same, on the device."""

    def latest(self) -> Tensor:
        return self._tokens[self.rows, self.length - 1]

    def advance(self, logits: Tensor) -> Tensor | None:
        """Adds a token to each unfinished reply, from its row of `logits`.

        The last rows move into those of replies that end. Returns the moves as [to, from], if any.
        """
        if self._masks:
            logits = self._masks.apply(logits, self.unfinished, self.latest().tolist() if self.length else [])
        tokens = self._sampler.choose(logits, self.rows, self.length)
        self._tokens[self.rows, self.length] = tokens
        self.length += 1
        stopped = (tokens[:, None] == self._ends[self.rows]).any(-1)
        ended = (stopped | (self._limits[self.rows] == self.length)).nonzero()[:, 0]
        return self._drop(ended.tolist()) if len(ended) else None

    def _drop(self, ended: list[int]) -> Tensor | None:
        for row in ended:
            self._lengths[self.unfinished[row]] = self.length
        count = len(self.unfinished) - len(ended)
        holes = [row for row in ended if row < count]
        movers = sorted(set(range(count, len(self.unfinished))).difference(ended))
        for hole, mover in zip(holes, movers, strict=True):
            self.unfinished[hole] = self.unfinished[mover]
        del self.unfinished[count:]
        moves = self.rows.new_tensor([holes, movers]) if holes else None
        if moves is not None:
            self.rows[moves[0]] = self.rows[moves[1]]
        self.rows = self.rows[:count]
        return moves

    def completions(self) -> list[Completion | None]:
        written = self._tokens[:, : self.length].tolist()
        return [
            _completion(job, tokens[:length])
            for job, tokens, length in zip(self._jobs, written, self._lengths, strict=True)
        ]


def _completion(job: GenerateJob, tokens: list[int]) -> Completion | None:
    if tokens[-1] == NOT_FINITE:
        return None
    return Completion(tokens[:-1], tokens[-1]) if tokens[-1] in job.stop else Completion(tokens, None)
