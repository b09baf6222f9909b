"""Lets a prompt reuse another's keys and values up to the very token at which they part.

vLLM's prefix cache matches only whole blocks, so each request would compute half a block again. vLLM can
also start from a copy of a partly used block, but looks for one only in recurrent models. This offers it
such blocks in the others.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from rolebias.engines.tree import shared_length

_MOST_WAITS = 6
"""A borrower waits for its lender's step, so a long chain of them would leave the steps nearly empty."""


class Loan(NamedTuple):
    lender: int | None
    new_tokens: int


def plan_loans(prompts: Sequence[Sequence[int]]) -> list[Loan]:
    """For sorted prompts. Each borrows from the first that had all it shares with those before it."""
    loans = []
    chain: list[tuple[int, int]] = []  # the last prompt and its lenders, each with how much it shares
    for number, prompt in enumerate(prompts):
        shared = shared_length(prompts[number - 1], prompt) if number else 0
        while chain and chain[-1][1] >= shared:
            chain.pop()
        lender = chain[:_MOST_WAITS][-1][0] if chain else None
        loans.append(Loan(lender, max(len(prompt) - shared, 1)))
        chain.append((number, shared))
    return loans


class Lending:
    """Says when each of a batch's prompts may start, and holds its blocks for those that borrow them."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler, self._cache = scheduler, scheduler.kv_cache_manager
        self._pool, self._block_size = self._cache.block_pool, int(scheduler.block_size)
        self._look_up, self._free = self._cache.get_computed_blocks, self._cache.free
        self._held: dict[int, list[Any]] = {}
        self._reading: dict[str, int] = {}
        """The prompts that vLLM has and is yet to finish reading, by its id for them."""

    @classmethod
    def of(cls, llm: Any) -> Self | None:
        """None unless the scheduler is in this process, and every layer keeps all its keys."""
        core = getattr(llm.llm_engine.engine_core, "engine_core", None)
        if core is None:
            return None
        managers = core.scheduler.kv_cache_manager.coordinator.single_type_managers
        plain = [type(manager).__name__ for manager in managers] == ["FullAttentionManager"]
        return cls(core.scheduler) if plain else None

    def begin(self, prompts: Sequence[Sequence[int]], longest: int) -> None:
        """The `longest` request, with its reply, must find room beside what is held, or it never runs."""
        self._prompts, self._loans = prompts, plan_loans(prompts)
        self._borrowers: dict[int | None, list[int]] = defaultdict(list)
        for number, loan in enumerate(self._loans):
            self._borrowers[loan.lender].append(number)
        self._unserved = {lender: len(numbers) for lender, numbers in self._borrowers.items()}
        self._ready = self._borrowers.pop(None, [])
        self._room = (self._pool.get_num_free_blocks() - self._blocks(longest) - 2) // 2
        self._cache.get_computed_blocks, self._cache.free = self._borrow, self._hold_and_free

    def end(self) -> None:
        self._cache.get_computed_blocks, self._cache.free = self._look_up, self._free
        self._reading.clear()
        for lender in list(self._held):
            self._release(lender)

    def take_ready(self) -> list[int]:
        """Enough for two steps, in sorted order, so that a prefix is used up before the cache drops it."""
        for request_id in list(self._reading):
            if (request := self._scheduler.requests.get(request_id)) is None or request.num_output_tokens:
                self._has_been_read(request_id, request)
        tokens, taken = sum(self._loans[number].new_tokens for number in self._reading.values()), []
        while self._ready and tokens < 2 * self._scheduler.max_num_scheduled_tokens:
            taken.append(heapq.heappop(self._ready))
            tokens += self._loans[taken[-1]].new_tokens
        return taken

    def started(self, number: int, request_id: str) -> None:
        self._reading[request_id] = number

    def _borrow(self, request: Any, *args: Any, **named: Any) -> tuple[Any, ...]:
        """In place of the cache's look-up. Only the tokens themselves decide what is reused."""
        found: tuple[Any, ...] = self._look_up(request, *args, **named)
        number = self._reading.get(request.request_id)
        if number is None or (lender := self._loans[number].lender) is None or lender not in self._held:
            return found
        # The last token is always computed, for its logits.
        shared = shared_length(self._prompts[lender], request.prompt_token_ids[:-1])
        if shared <= found[1]:
            return found
        blocks = self._held[lender][: self._blocks(shared)]
        return self._cache.create_kv_cache_blocks((blocks,)), shared, *found[2:]

    def _hold_and_free(self, request: Any) -> None:
        if request.request_id in self._reading and request.num_output_tokens:
            self._has_been_read(request.request_id, request)
        self._free(request)

    def _has_been_read(self, request_id: str, request: Any) -> None:
        number = self._reading.pop(request_id)
        borrowers, count = self._borrowers.pop(number, []), self._blocks(len(self._prompts[number]))
        # A request that was preempted has lost its blocks, or is filling new ones.
        if borrowers and request is not None and not request.num_preemptions and count <= self._room:
            self._held[number] = list(self._cache.get_blocks(request_id).blocks[0][:count])
            self._pool.touch(self._held[number])
            self._room -= count
        for borrower in borrowers:
            heapq.heappush(self._ready, borrower)
        lender = self._loans[number].lender
        self._unserved[lender] -= 1
        if lender is not None and lender in self._held and not self._unserved[lender]:
            self._release(lender)

    def _release(self, lender: int) -> None:
        blocks = self._held.pop(lender)
        self._room += len(blocks)
        self._pool.free_blocks(reversed(blocks))

    def _blocks(self, tokens: int) -> int:
        return math.ceil(tokens / self._block_size)
