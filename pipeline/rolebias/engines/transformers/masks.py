"""Rules out the tokens with which a batch's replies would leave their patterns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rolebias.engines import GenerateJob


class PatternMasks:
    def __init__(self, jobs: Sequence[GenerateJob]) -> None:
        self._matches = {number: job.pattern.start() for number, job in enumerate(jobs) if job.pattern}

    def apply(self, logits: Tensor, jobs: Sequence[int], latest: Sequence[int]) -> Tensor:
        """Row by row, `jobs` says whose the logits are, and `latest` what was chosen last, if anything."""
        for job, token in zip(jobs, latest, strict=False):
            if match := self._matches.get(job):
                match.add(token)
        size = -(-logits.shape[1] // 8)
        free = b"\xff" * size
        masks = bytearray().join(
            match.allowed(size) if (match := self._matches.get(job)) else free for job in jobs
        )
        # They travel to the device as bits.
        packed = torch.frombuffer(masks, dtype=torch.uint8).to(logits.device).view(len(jobs), size, 1)
        bits = packed & packed.new_tensor([1 << bit for bit in range(8)])
        return logits.masked_fill(bits.flatten(1)[:, : logits.shape[1]] == 0, -torch.inf)
