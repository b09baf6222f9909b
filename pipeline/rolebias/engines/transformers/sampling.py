"""Chooses a batch's next tokens on the device, without sorting the vocabulary.

A random number is a hash of the request's seed and of what it is drawn for, so a reply's batch cannot
change it.
"""

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor

from rolebias.engines import GenerateJob

NOT_FINITE = -1
"""Stands for the token where the model's numbers were not finite."""

_COLDEST = 1e-30  # float32 still holds it
_DRAWS_PER_TOKEN = 2**24


class TokenSampler:
    def __init__(self, jobs: Sequence[GenerateJob], device: torch.device) -> None:
        self._samples = any(job.temperature for job in jobs)
        self._mixed = not all(job.temperature for job in jobs)
        self._cuts = any(job.temperature and job.top_p < 1 for job in jobs)
        self._keys = torch.tensor([random.Random(job.seed).getrandbits(63) for job in jobs], device=device)
        self._temperatures = torch.tensor(
            [job.temperature and max(job.temperature, _COLDEST) for job in jobs], device=device
        )
        self._top_ps = torch.tensor(
            [job.top_p if job.temperature and job.top_p < 1 else math.inf for job in jobs], device=device
        )

    def choose(self, logits: Tensor, jobs: Tensor, position: int) -> Tensor:
        """The token at this position of each reply. `jobs` says whose each row of `logits` is."""
        if not self._samples:
            best, tokens = logits.max(-1)
            return tokens.where(best.isfinite(), NOT_FINITE)

        best, temperatures = logits.amax(-1), self._temperatures[jobs]
        weights = (logits.float() - best[:, None]).div_(temperatures[:, None]).exp_()
        keys = self._keys[jobs]
        tokens = _draw(weights, keys, position, attempt=0)
        if self._cuts:
            _keep_to_nucleus(tokens, weights, self._top_ps[jobs], keys, position)
        if self._mixed:
            tokens = tokens.where(temperatures > 0, logits.argmax(-1))
        return tokens.where(best.isfinite(), NOT_FINITE)


def _keep_to_nucleus(tokens: Tensor, weights: Tensor, top_ps: Tensor, keys: Tensor, position: int) -> None:
    """Draws again wherever the tokens that rank above the drawn one already make up `top_p`.

    The whole nucleus is among those, so the next draw is from them alone. That leaves the odds within
    the nucleus as they were, and ends in a few rounds. Each round waits for the device once.
    """
    limits = (top_ps * weights.sum(-1)).clamp_(min=_COLDEST)
    rows, attempt = torch.arange(len(tokens), device=tokens.device), 0
    while True:
        weights = _ranked_above(weights, tokens[rows])
        outside = (weights.sum(-1) >= limits[rows]).nonzero()[:, 0]
        if not len(outside):
            return
        rows, weights, attempt = rows[outside], weights[outside], attempt + 1
        tokens[rows] = _draw(weights, keys[rows], position, attempt)


def _ranked_above(weights: Tensor, tokens: Tensor) -> Tensor:
    """The weights, with zeros for each row's token and all that rank below it. In a tie, lower ids lead."""
    own = weights.gather(1, tokens[:, None])
    ids = torch.arange(weights.shape[1], dtype=weights.dtype, device=weights.device)
    # Comparisons that write floats are several times as fast on a CPU as those that write booleans.
    above, scratch = torch.empty_like(weights), torch.empty_like(weights)
    torch.lt(ids, tokens[:, None].to(ids.dtype), out=above)
    above *= torch.eq(weights, own, out=scratch)
    above += torch.gt(weights, own, out=scratch)
    return above.mul_(weights)


def _draw(weights: Tensor, keys: Tensor, position: int, attempt: int) -> Tensor:
    """A block of the vocabulary, then a token in it: two short running sums in place of a long one."""
    rows, size = weights.shape
    block = 1 << size.bit_length() // 2
    if size % block:
        weights = torch.nn.functional.pad(weights, (0, -size % block))
    weights = weights.view(rows, -1, block)
    first = position * _DRAWS_PER_TOKEN + 2 * attempt
    uniform = _uniform(keys[:, None], torch.arange(first, first + 2, device=keys.device))
    blocks = _invert(weights.sum(-1), uniform[:, :1])
    within = _invert(weights[torch.arange(rows, device=keys.device), blocks], uniform[:, 1:])
    return blocks * block + within


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """Where the running sum reaches this share of the total. A row that holds NaN gets 0."""
    running = weights.cumsum(-1, dtype=torch.float64)
    return (running < uniform * running[:, -1:]).sum(-1)


def _uniform(keys: Tensor, counters: Tensor) -> Tensor:
    """SplitMix64's numbers, in (0, 1). Products wrap around, and the masks undo a signed shift."""
    bits = keys + counters * (0x9E3779B97F4A7C15 - 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)):
        bits = (bits ^ (bits >> shift) & (2 ** (64 - shift) - 1)) * factor
    return ((bits >> 12).double() + (2**51 + 0.5)) / 2**52
