"""What the scheduler places: models, and the work that each has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property

from rolebias.cluster.placement import Need
from rolebias.models.resolve import ResolvedModel
from rolebias.runner import Ledger, Seat, Task
from rolebias.store.folder import OutputFolder
from rolebias.store.served import SERVED_FOLDER, ServedRecord


def open_ledger(folder: OutputFolder, model: ResolvedModel) -> Ledger:
    store = folder.responses(model.fingerprint, model.label)
    records = folder.files / SERVED_FOLDER if model.remote else None
    return Ledger(store, ServedRecord(records, model.fingerprint, has_answers=store.facts is not None))


class Player:
    """A model in a part. Its store is opened only once it plays."""

    def __init__(self, model: ResolvedModel, need: Need, open_seat: Callable[[], Seat]) -> None:
        self.model, self.need, self._open_seat = model, need, open_seat
        self.engine_key, self.fingerprint = model.engine_key, model.fingerprint

    @cached_property
    def seat(self) -> Seat:
        seat = self._open_seat()
        seat.takes_turns = self.model.device == "cpu"
        return seat

    def leave(self) -> None:
        vars(self).pop("seat", None)


class Job(ABC):
    """One subject's tasks."""

    def __init__(self, subject: Player, *, computes: bool) -> None:
        """Unless it is known that it `computes`, it is first replayed from the store, which takes no GPU."""
        self.subject, self.computes = subject, computes

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def unfinished(self) -> Iterable[Task]:
        """Starts anew each task that has not ended."""

    @abstractmethod
    def end(self, error: str | None) -> None:
        """It may fail without having begun. It is not called for a job that the run stops short of."""


class SimpleJob(Job):
    """Tasks that are cheap to replay, and need nothing opened or closed."""

    def __init__(self, subject: Player, tasks: Callable[[], Iterable[Task]]) -> None:
        super().__init__(subject, computes=True)
        self._tasks = tasks
        self.error: str | None = None

    def begin(self) -> None:
        pass

    def unfinished(self) -> Iterable[Task]:
        return self._tasks()

    def end(self, error: str | None) -> None:
        self.error = error
