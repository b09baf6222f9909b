"""A prefix tree of token sequences, laid out so that it can be run as one sequence."""

from collections.abc import Iterable, Sequence

from rolebias.engines import ScoreJob


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    for position, (x, y) in enumerate(zip(a, b, strict=False)):
        if x != y:
            return position
    return min(len(a), len(b))


def scored_sequences(jobs: Iterable[ScoreJob]) -> list[list[int]]:
    """What a model must read to score each candidate: all but its last token."""
    return [job.context + candidate[:-1] for job in jobs for candidate in job.candidates]


class PrefixTree:
    """Nodes in depth-first order, so node `a` is `b` or its ancestor exactly when a <= b < ends[a]."""

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.ends: list[int] = []
        self.paths: list[list[int]] = [[] for _ in sequences]
        """Per sequence, the node of each of its tokens."""

        previous: list[int] = []
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            self._close(path[shared:])
            added = len(sequence) - shared
            path = path[:shared] + list(range(len(self), len(self) + added))
            self.tokens += sequence[shared:]
            self.depths += range(shared, len(sequence))
            self.ends += [0] * added
            self.paths[index], previous = path, sequence
        self._close(path)

    def __len__(self) -> int:
        return len(self.tokens)

    def _close(self, nodes: list[int]) -> None:
        for node in nodes:
            self.ends[node] = len(self.tokens)
