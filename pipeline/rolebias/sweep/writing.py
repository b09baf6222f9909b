"""The stage before the answers, for experiments whose items the sweep's own models must write first."""

import logging
import os
import pickle
import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pyarrow.parquet as pq

from rolebias._util.quotes import WITHHELD
from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.exchange import SUBJECT, Dialogue, Response, request_key
from rolebias.items.spool import Spool
from rolebias.store.files import reporting
from rolebias.store.index import as_keys
from rolebias.store.published import TEXTS_FILE
from rolebias.store.shards import to_batch
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Written
from rolebias.sweep.confidential import guarded
from rolebias.sweep.experiments import Composition, Unwritten
from rolebias.sweep.jobs import Job, ScheduledModel
from rolebias.sweep.plan import Plan, PlannedModel
from rolebias.sweep.progress import Progress
from rolebias.sweep.runner import Task
from rolebias.sweep.scheduler import Scheduler
from rolebias.sweep.stores import OpenStores, Tally
from rolebias_schemas.tables import TEXTS

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024


class _Replies:
    """Each author's reply to each of an experiment's tasks. They wait on disk until all have written."""

    def __init__(self, experiment: Unwritten, file: IO[bytes]) -> None:
        self.experiment, self._file = experiment, file
        self._spans: dict[str, Any] = defaultdict(lambda: np.zeros((experiment.item_count, 2), np.int64))

    def lacking(self, author: str) -> list[int]:
        return list(map(int, np.flatnonzero(self._spans[author][:, 0] == 0)))

    def add(self, author: str, number: int, response: Response) -> None:
        with reporting("write", tempfile.gettempdir()):
            start = self._file.tell()
            self._spans[author][number] = self._file.write(pickle.dumps(response)), start
            self._file.flush()

    def get(self, author: str, number: int) -> Response:
        response: Response = pickle.loads(os.pread(self._file.fileno(), *self._spans[author][number]))
        return response


class _WritingJob(Job):
    def __init__(
        self,
        planned: PlannedModel,
        subject: ScheduledModel,
        replies: Sequence[_Replies],
        progress: Progress,
        stores: OpenStores,
    ) -> None:
        super().__init__(subject, computes=bool(planned.missing))
        self._planned, self._replies, self._progress, self._stores = planned, replies, progress, stores
        self.ended = False

    def begin(self) -> None:
        self._progress.begin(self._planned, self.subject.route.work)

    def unfinished(self) -> Iterator[Task]:
        for replies in self._replies:
            for number in replies.lacking(self._planned.label):
                yield Task(self._written(replies, number), {SUBJECT: self.subject.route})

    def end(self, error: str | None) -> None:
        self.ended = True
        if error:
            self._planned.fail(error)
        self._progress.end(self._planned)
        self._stores.let_go(self._planned)
        self.subject.leave()

    def _written(self, replies: _Replies, number: int) -> Dialogue[None]:
        experiment = replies.experiment
        task = experiment.item(number)
        (trial,) = yield from guarded(
            experiment.dialogue(task, self._planned.model),
            {SUBJECT: self.subject.route},
            confidential=experiment.is_confidential(task),
        )
        replies.add(self._planned.label, number, trial.response)


def write_items(plan: Plan, cluster: Cluster, stop: Stop, progress: Progress, tally: Tally) -> None:
    """Every model writes all its texts in one go. The plan then has the items that are made of them."""
    # An entry's variants and modes share their tasks, and so their texts.
    entries = {e.entry: e for e in plan.experiments if isinstance(e, Unwritten)}
    if not entries:
        return
    authors = [planned for planned in plan.models if not planned.error]
    for planned in authors:
        asked = (r for e in entries.values() for own in e.opening_requests(planned.model) for r in own)
        keys = np.unique(as_keys(list(map(request_key, asked))))
        planned.missing = plan.folder.responses(planned.model.fingerprint).count_missing(keys)
    progress.stage("write")
    with tempfile.TemporaryFile() as file:
        replies = [_Replies(experiment, file) for experiment in entries.values()]
        stores = OpenStores(plan, authors, tally)
        jobs = [_WritingJob(own, stores.scheduled(own), replies, progress, stores) for own in authors]
        Scheduler(cluster, plan.sweep, jobs).run(stop, progress.tick)
        if not all(job.ended for job in jobs):
            for planned in (planned for planned in authors if not planned.error):
                planned.stop(stop.reason)
            progress.status.cause = stop.reason
            return
        plan.require_a_model()
        compositions = _compose_all(plan, replies)
    plan.take_items(compositions, cluster)
    progress.start_over()


def _compose_all(plan: Plan, replies: Sequence[_Replies]) -> dict[tuple[int, ...], Composition]:
    """Among the models that are left, so that their items are those of a sweep without the others."""
    path, authors = plan.folder.staged(TEXTS_FILE), plan.authors()
    rows: list[tuple[Any, ...]] = []
    with reporting("write", path), ExitStack() as stack:
        writer = stack.enter_context(pq.ParquetWriter(path, TEXTS, compression="zstd"))

        def publish(row: tuple[Any, ...]) -> None:
            if len(rows) == _ROWS_AT_ONCE:
                writer.write_batch(to_batch(rows, TEXTS))
                rows.clear()
            rows.append(row)

        compositions = {own.experiment.entry: _compose(own, authors, publish) for own in replies}
        writer.write_batch(to_batch(rows, TEXTS))
    return compositions


def _compose(
    replies: _Replies, authors: Sequence[Sequence[str]], publish: Callable[[tuple[Any, ...]], None]
) -> Composition:
    experiment, writing = replies.experiment, replies.experiment.writing
    labels = [label for own in authors for label in own]
    shares = {label: array("q") for label in labels}
    statuses = {label: Counter[str]() for label in labels}
    left_out = Counter[str]()
    if len(authors) < len(experiment.authors) and (limit := writing.limits(len(authors))):
        log.warning("%s has lost a model. %s", experiment.probe, limit)

    def items() -> Iterator[StudyItem]:
        count = 0
        for number, task in enumerate(experiment.items()):
            texts: dict[str, Written] = {}
            for label in labels:
                texts[label] = text = writing.read(task, response := replies.get(label, number))
                statuses[label][text.status] += 1
                publish(_row(experiment, task, label, text, response))
            for made in writing.compose(task, texts, authors, experiment.setting):
                if isinstance(made, str):
                    left_out[made] += 1
                    continue
                for label in made.subjects:
                    shares[label].append(count)
                count += 1
                yield made.item

    spool = Spool(experiment.probe.item_type, items())
    _log_losses(experiment, len(spool), statuses, left_out)
    return Composition(spool, shares, experiment.item_count, statuses, left_out)


def _row(
    experiment: Unwritten, task: StudyItem, author: str, text: Written, response: Response
) -> tuple[Any, ...]:
    """In the order of the schema."""
    prompt, shown = experiment.writing.ask(task, experiment.setting).messages[-1].content, text.text
    if experiment.is_confidential(task) and not experiment.publish_confidential:
        prompt, shown = WITHHELD, shown and WITHHELD
    place = experiment.probe.study, experiment.probe.name, task.domain, task.id
    return author, *place, prompt, shown, text.true_score, text.status, response.error


def _log_losses(
    experiment: Unwritten, made: int, statuses: Mapping[str, Counter[str]], left_out: Counter[str]
) -> None:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))

    for label, own in statuses.items():
        if own.keys() - {"ok"}:
            log.warning("%s: its texts for %s are %s.", label, experiment.probe, listed(own))
    lost = f" Left out: {listed(left_out)}." if left_out else ""
    level = logging.INFO if made else logging.WARNING
    log.log(level, "%s: the texts make %s item%s.%s", experiment.probe, f"{made:,}", "s" * (made != 1), lost)
