"""Chooses next tokens. Each reply has its own random stream, so its batch cannot change it."""

import random
from collections.abc import Sequence

from torch import Tensor

from rolebias.engines import Completion, GenerateJob


class GrowingReply:
    """One reply as it grows."""

    def __init__(self, job: GenerateJob) -> None:
        self.job = job
        self.tokens: list[int] = []
        self.done = False
        self.completion: Completion | None = None
        self._random = random.Random(job.seed)

    def sample(self, logits: Tensor) -> int:
        probabilities, tokens = (logits.double() / self.job.temperature).softmax(-1).sort(descending=True)
        cumulative = probabilities.cumsum(-1)
        nucleus = cumulative[: int((cumulative < self.job.top_p).sum()) + 1]
        return int(tokens[int((nucleus < self._random.random() * nucleus[-1]).sum())])

    def add(self, token: int) -> None:
        if token in self.job.stop:
            self.done, self.completion = True, Completion(self.tokens, token)
            return
        self.tokens.append(token)
        if len(self.tokens) == self.job.max_tokens:
            self.done, self.completion = True, Completion(self.tokens, None)


def advance(replies: Sequence[GrowingReply], logits: Tensor) -> None:
    """Adds one token to each reply, from its row of `logits`."""
    best, tokens = logits.max(-1)
    for row, (token, finite) in enumerate(zip(tokens.tolist(), best.isfinite().tolist(), strict=True)):
        reply = replies[row]
        if finite:
            reply.add(reply.sample(logits[row]) if reply.job.temperature else token)
        else:
            reply.done = True
