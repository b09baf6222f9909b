"""One subject's way through all of a sweep's experiments, into trial files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rolebias.exchange import SUBJECT, Dialogue
from rolebias.models.resolve import ResolvedModel, label_of
from rolebias.store.trials import TrialWriter
from rolebias.studies.items import StudyItem
from rolebias.sweep.confidential import guarded
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.jobs import Job, ScheduledModel
from rolebias.sweep.plan import PlannedModel
from rolebias.sweep.runner import Route, Task


class SubjectJob(Job):
    def __init__(
        self,
        planned: PlannedModel,
        subject: ScheduledModel,
        others: Mapping[str, ScheduledModel],
        files: Mapping[Path, Experiment],
        on_begin: Callable[["SubjectJob"], None],
        on_end: Callable[["SubjectJob"], None],
    ) -> None:
        """`others` are by label."""
        super().__init__(subject, computes=bool(planned.missing))
        self.planned, self.files = planned, files
        self.begun = self.ended = False
        self._others, self._on_begin, self._on_end = others, on_begin, on_end
        self._recordings: list[_Recording] = []
        self._writers = ExitStack()

    def begin(self) -> None:
        model = self.planned.resolved
        assert model
        self.begun = True
        for path, experiment in self.files.items():
            routes = {part: self._others[label_of(other)].route for part, other in experiment.others.items()}
            writer = TrialWriter(path, experiment.trial_columns(model), experiment.responders(model))
            self._writers.enter_context(writer)
            self._recordings.append(
                _Recording(experiment, model, {SUBJECT: self.subject.route} | routes, writer)
            )
        self._on_begin(self)

    def unfinished(self) -> Iterator[Task]:
        for recording in self._recordings:
            yield from recording.unfinished()

    def end(self, error: str | None) -> None:
        self.close()
        self.ended = True
        if error:
            self.planned.fail(error)
            for path in self.files:
                path.unlink(missing_ok=True)
        self._on_end(self)

    def close(self) -> None:
        self._writers.close()
        self._recordings.clear()


@dataclass
class _Recording:
    """One model's way through one experiment, which may take several passes over the items."""

    experiment: Experiment
    model: ResolvedModel
    routes: Mapping[str, Route]
    writer: TrialWriter

    def __post_init__(self) -> None:
        self._ended = bytearray(sum(map(len, self.experiment.item_sets)))

    def unfinished(self) -> Iterator[Task]:
        for number, item in enumerate(self.experiment.items()):
            if not self._ended[number]:
                yield Task(self._recorded(number, item), self.routes)

    def _recorded(self, number: int, item: StudyItem) -> Dialogue[None]:
        dialogue = self.experiment.dialogue(item, self.model)
        trials = yield from guarded(dialogue, self.routes, confidential=self.experiment.is_confidential(item))
        self.writer.add(item, self.experiment.for_publishing(item, trials))
        self._ended[number] = True
