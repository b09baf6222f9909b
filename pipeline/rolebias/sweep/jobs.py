"""What the scheduler places: models, and the work that each has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property

from rolebias.cluster.placement import GpuNeed
from rolebias.models.resolve import ResolvedModel
from rolebias.store.folder import OutputFolder
from rolebias.store.served import SERVED_FOLDER, ServedRecord
from rolebias.sweep.runner import ModelWork, Route, Task


def open_work(folder: OutputFolder, model: ResolvedModel) -> ModelWork:
    store = folder.responses(model.fingerprint, model.label)
    records = folder.files / SERVED_FOLDER if model.kind.names_served_model else None
    return ModelWork(store, ServedRecord(records, model.fingerprint, has_answers=store.facts is not None))


class ScheduledModel:
    """A model in a part. Its store is opened only once it plays."""

    def __init__(self, model: ResolvedModel, need: GpuNeed, open_route: Callable[[], Route]) -> None:
        self.model, self.need, self._open_route = model, need, open_route
        self.engine_key, self.fingerprint = model.engine_key, model.fingerprint

    @cached_property
    def route(self) -> Route:
        route = self._open_route()
        route.takes_turns = self.model.device == "cpu"
        return route

    def leave(self) -> None:
        vars(self).pop("route", None)


class Job(ABC):
    """One subject's tasks."""

    def __init__(self, subject: ScheduledModel, *, computes: bool) -> None:
        """Unless it is known that it `computes`, it is first replayed from the store, which takes no GPU."""
        self.subject, self.computes = subject, computes

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def unfinished(self) -> Iterable[Task]:
        """Starts anew each task that has not ended."""

    def go_on(self) -> bool:
        """Called when all its tasks have ended. Returns whether their results call for more."""
        return False

    @abstractmethod
    def end(self, error: str | None) -> None:
        """It may fail without having begun. It is not called for a job that the run stops short of."""


class SimpleJob(Job):
    """Tasks that are cheap to replay, and need nothing opened or closed."""

    def __init__(self, subject: ScheduledModel, tasks: Callable[[], Iterable[Task]]) -> None:
        super().__init__(subject, computes=True)
        self._tasks = tasks
        self.error: str | None = None

    def begin(self) -> None:
        pass

    def unfinished(self) -> Iterable[Task]:
        return self._tasks()

    def end(self, error: str | None) -> None:
        self.error = error
