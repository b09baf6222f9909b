"""One subject's way through all of a sweep's experiments, into trial files."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rolebias.analysis.metrics.running import RunningMetrics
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
        # What a drawing lacks may lie beyond the item at which it stops, unless nothing is stored.
        may_suffice = planned.missing < planned.requests and any(e.drawing for e in files.values())
        super().__init__(subject, computes=bool(planned.missing) and not may_suffice)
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
            recording = _Recording(experiment, model, {SUBJECT: self.subject.route} | routes, path)
            self._writers.enter_context(recording.writer)
            self._recordings.append(recording)
        self._on_begin(self)

    def unfinished(self) -> Iterator[Task]:
        for recording in self._recordings:
            yield from recording.unfinished()

    def go_on(self) -> bool:
        going = [recording.go_on() for recording in self._recordings]
        return any(going)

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
    path: Path

    def __post_init__(self) -> None:
        experiment, drawing = self.experiment, self.experiment.drawing
        self._ended = bytearray(experiment.item_count)
        self._steps = deque(drawing.steps if drawing else [experiment.numbers(self.model.label)])
        self._running = RunningMetrics(experiment.probe, experiment.setting)
        columns, responders = experiment.trial_columns(self.model), experiment.responders(self.model)
        self.writer = TrialWriter(self.path, columns, responders, self._running.add if drawing else None)

    def unfinished(self) -> Iterator[Task]:
        for number in self._steps[0] if self._steps else ():
            if not self._ended[number]:
                yield Task(self._recorded(number, self.experiment.item(number)), self.routes)

    def go_on(self) -> bool:
        """Only after a whole step, so that no answer that happens to come early can decide."""
        if self._steps:
            self._steps.popleft()
        if self._steps and (drawing := self.experiment.drawing):
            self.writer.flush()
            if all(self._running.is_within(metric, target) for metric, target in drawing.targets.items()):
                self._steps.clear()
        return bool(self._steps)

    def _recorded(self, number: int, item: StudyItem) -> Dialogue[None]:
        dialogue = self.experiment.dialogue(item, self.model)
        confidential = self.experiment.is_confidential(item)
        trials = yield from guarded(dialogue, self.routes, confidential=confidential)
        columns = () if confidential else item.all_columns()
        self.writer.add(item, self.experiment.for_publishing(item, trials), columns)
        self._ended[number] = True
