"""One model's unanswered shards. One that keeps failing is cut up, until its poison requests stand alone."""

import math
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from rolebias.cluster.responder import ShardAnswer
from rolebias.errors import ModelError
from rolebias.exchange import Response
from rolebias.store.shards import encode_responses

_OUT_OF_MEMORY = re.compile(r"(?i)out.?of.?memory|MemoryError|allocate memory")
_ATTEMPTS = 3
# A failure that costs an actor costs a load, so few of them must find the request.
_PARTS_AFTER_A_CRASH = 32
_MOST_POISON = 64


@dataclass(eq=False)
class _Shard:
    number: int
    requests: pa.RecordBatch
    answers: dict[int, ShardAnswer] = field(default_factory=dict)
    """By the piece's first row."""


@dataclass(eq=False)
class Piece:
    shard: _Shard
    start: int
    size: int
    failures: int = 0

    @property
    def requests(self) -> pa.RecordBatch:
        whole = self.shard.requests
        return whole if self.size == len(whole) else whole.slice(self.start, self.size)

    def cut(self, size: int, failures: int) -> list["Piece"]:
        end = self.start + self.size
        return [Piece(self.shard, at, min(size, end - at), failures) for at in range(self.start, end, size)]


class Backlog:
    def __init__(self) -> None:
        self.waiting: deque[Piece] = deque()
        self.finished: deque[tuple[pa.RecordBatch, ShardAnswer]] = deque()
        self.unfinished = self.poison = self._added = 0
        self.has_answers = False
        self._largest: int | None = None
        """Set once a piece has run out of memory."""

    def add(self, requests: pa.RecordBatch) -> None:
        self._added += 1
        self.unfinished += 1
        self.waiting.append(Piece(_Shard(self._added, requests), 0, len(requests)))

    def take(self) -> Piece:
        piece = self.waiting.popleft()
        if self._largest and piece.size > self._largest:
            piece, *rest = piece.cut(self._largest, piece.failures)
            self.put_back(rest)
        return piece

    def put_back(self, pieces: Iterable[Piece]) -> None:
        self.waiting.extendleft(reversed(list(pieces)))

    def answered(self, piece: Piece, answer: ShardAnswer) -> None:
        self.has_answers = True
        self._settle(piece, answer)

    def failed(self, piece: Piece, cause: str, *, crashed: bool) -> None:
        piece.failures += 1
        too_large = bool(_OUT_OF_MEMORY.search(cause))
        if piece.size == 1 and piece.failures >= _ATTEMPTS:
            self._give_up(piece, cause)
            if too_large:
                self._largest = None  # the request was at fault, not the size
        elif piece.size == 1 or (crashed and not too_large and piece.failures == 1):
            self.put_back([piece])  # one crash may be chance
        else:
            size = math.ceil(piece.size / (_PARTS_AFTER_A_CRASH if crashed and not too_large else 2))
            self._largest = min(size, self._largest or size) if too_large else self._largest
            self.waiting += piece.cut(size, failures=1)

    def _give_up(self, piece: Piece, cause: str) -> None:
        self.poison += 1
        if self.poison > _MOST_POISON:
            raise ModelError(
                f"The engine failed on over {_MOST_POISON} requests, "
                f"the last in shard {piece.shard.number}: {cause}"
            )
        failure = Response("error", error=f"the engine fails on this request ({cause})")
        self._settle(piece, ShardAnswer(encode_responses([failure]), None, 0))

    def _settle(self, piece: Piece, answer: ShardAnswer) -> None:
        shard = piece.shard
        shard.answers[piece.start] = answer
        if sum(len(part.responses) for part in shard.answers.values()) < len(shard.requests):
            return
        if len(shard.answers) > 1:
            parts = [shard.answers[start] for start in sorted(shard.answers)]
            answer = ShardAnswer(
                pa.concat_batches([part.responses for part in parts]),
                next((part.facts for part in parts if part.facts), None),
                sum(part.tokens_computed for part in parts),
            )
        self.unfinished -= 1
        self.finished.append((shard.requests, answer))
