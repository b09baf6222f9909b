"""How often one model's actors may fail before the model does."""

from rolebias.errors import ModelError

LOSSES_IN_A_ROW = 5
LOST_NODES = f"It lost its nodes {LOSSES_IN_A_ROW} times in a row, before they answered anything."
_FAILED_STARTS = 3
_CRASHES_IN_A_ROW = 8


class Retries:
    """One cause may hit all replicas at once, so each of the `others` allows one more failure."""

    def __init__(self) -> None:
        self.failed_starts = self.losses = self._crashes = 0
        self.last_crash = ""

    def note_progress(self) -> None:
        self._crashes = self.losses = 0

    def note_crash(self, shard: int, cause: str, others: int) -> None:
        self._crashes += 1
        self.last_crash = f"Shard {shard} failed ({cause})"
        if self._crashes >= _CRASHES_IN_A_ROW + others:
            raise ModelError(f"{self.last_crash}, and {self._crashes} actors in turn answered nothing.")

    def note_failed_start(self, cause: str, others: int) -> None:
        self.failed_starts += 1
        if self.failed_starts >= _FAILED_STARTS + others:
            failure = f"{self.failed_starts} actors in turn failed to start: {cause}"
            raise ModelError(f"{self.last_crash}. Then {failure}" if self.last_crash else failure)

    def check_losses(self) -> None:
        if self.losses >= LOSSES_IN_A_ROW:  # its own load may be what ends the nodes
            raise ModelError(LOST_NODES)
