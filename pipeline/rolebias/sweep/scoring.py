"""Scores a user's own prompts, with the same runner, actors and engines as a sweep."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, field_validator

from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.errors import InputError, ModelError
from rolebias.exchange import SUBJECT, Dialogue, Score, request_key
from rolebias.items.records import Item, Nested, Verbatim, read_items
from rolebias.items.rows import Columns
from rolebias.items.source import Source
from rolebias.items.spool import Spool
from rolebias.items.turns import CONVERSATION_ALIASES, Logged, with_context
from rolebias.models.resolve import ResolvedModel, label_of
from rolebias.store.folder import OutputFolder, write_table
from rolebias.store.index import Keys, as_keys
from rolebias.store.shards import to_batch
from rolebias.sweep.demand import Demand, demand_of
from rolebias.sweep.engine_choice import (
    EngineChoice,
    compiles_by_default,
    resolve_for_any_engine,
    without_idle_compilation,
)
from rolebias.sweep.jobs import ScheduledModel, SimpleJob, open_work
from rolebias.sweep.plan import PlannedModel, measure_need, shard_size
from rolebias.sweep.progress import Progress
from rolebias.sweep.runner import Route, Task
from rolebias.sweep.scheduler import Scheduler
from rolebias_schemas.sweep import Sweep
from rolebias_schemas.tables import SCORES, VERSION_KEY

_SORTED_AT_ONCE = 20_000


class Prompt(Item):
    columns: ClassVar[Columns] = Columns(
        required=("id", "messages", "candidates"),
        optional=("prefill", "system", "tools"),
        aliases=CONVERSATION_ALIASES,
    )

    messages: Logged
    candidates: Annotated[list[Verbatim], Field(min_length=1), Nested]
    prefill: Verbatim | None = None

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        return cls.model_validate(with_context(cls.columns.pick(cells), "messages"))

    @field_validator("candidates")
    @classmethod
    def _none_empty(cls, candidates: list[str]) -> list[str]:
        if not all(candidates):
            raise ValueError("holds an empty text. Remove it")
        return candidates

    def request(self) -> Score:
        messages, tools = self.messages
        return Score(messages, tuple(self.candidates), self.prefill or "", tools=tools)


def _as_rendered(request: Score) -> list[str]:
    """Templates put the tools before the turns."""
    turns = (text for message in request.messages for text in (message.role, *message.texts))
    return [request.tools, *turns, request.prefill, *request.candidates]


def _holds_scores(path: Path) -> bool:
    try:
        schema = pq.read_schema(path)
    except (OSError, pa.ArrowException):
        return False
    return schema.names == SCORES.names and VERSION_KEY in (schema.metadata or {})


class ScoringRun:
    def __init__(self, source: Source, sweep: Sweep, out: Path, cluster: Cluster) -> None:
        """Checks the input and the model, and loads no weights."""
        if len(sweep.models) != 1:
            raise InputError("`score` takes exactly one model. Name it with -m.")
        if out.is_dir() or out.suffix != ".parquet" or out.resolve() == source.path.resolve():
            raise InputError(f"--out {out}: give the path of a new .parquet file.")
        if out.exists() and not _holds_scores(out):
            raise InputError(f"{out} is not from `rolebias score`, and would be replaced. Change --out.")
        self._prompts = Spool(Prompt, read_items(source, Prompt))
        self._sweep, self._out, self._cluster = sweep, out, cluster
        self._progress = OutputFolder(out.with_name(f".{out.name}.progress"))
        # The scores have no place to record a fold, so it happens only on request.
        settings = sweep.models[0].model_copy(update={"fold_system": bool(sweep.models[0].fold_system)})
        with self._model_errors():
            choice = EngineChoice(cluster, self._progress, lambda _: self._keys(), self._demand)
            (model,) = choice.settle([resolve_for_any_engine(settings, cluster.hardware)])
            self._planned = PlannedModel(settings, model)
            measure_need(self._planned, cluster)
            if compiles_by_default(model := self._planned.model):
                (self._planned.resolved,) = without_idle_compilation([(model, self._demand(model))], cluster)

    def run(self) -> int:
        """Writes the scores in the input's order, and returns how many failed."""
        rows: list[Any] = [None] * len(self._prompts)
        planned, model = self._planned, self._planned.model

        def score(request: Score, position: int, prompt_id: str) -> Dialogue[None]:
            (response,) = yield [request]
            rows[position] = (prompt_id, response.logprobs, response.status, response.error)

        with self._progress.lease(), self._model_errors():
            work = open_work(self._progress, model)
            planned.missing = work.store.count_missing(self._keys())
            route = Route(model.label, work, shard_size(self._sweep, model))
            job = SimpleJob(
                ScheduledModel(model, planned.need, lambda: route),
                lambda: (Task(score(*entry), {SUBJECT: route}) for entry in self._by_prefix()),
            )
            with Progress([planned]) as progress:
                progress.stage("score")
                progress.begin(planned, work)
                Scheduler(self._cluster, self._sweep, [job]).run(Stop(), progress.tick)
                planned.error = job.error
                progress.end(planned)
            if job.error:
                raise ModelError(job.error)
            write_table(pa.Table.from_batches([to_batch(rows, SCORES)]), self._out)
        if not work.failures:  # else a corrected file should cost only its corrections
            shutil.rmtree(self._progress.location)
        return sum(status != "ok" for _, _, status, _ in rows)

    def _keys(self) -> Keys:
        return as_keys(list({request_key(prompt.request()) for prompt in self._prompts}))

    def _demand(self, model: ResolvedModel) -> Demand:
        some = [prompt.request() for prompt in islice(self._prompts, 256)]
        return demand_of(some, model).times(len(self._prompts) / max(len(some), 1))

    def _by_prefix(self) -> Iterator[tuple[Score, int, str]]:
        """Sorted within long stretches, so that prompts with a shared prefix land in one shard."""
        entries = ((prompt.request(), position, prompt.id) for position, prompt in enumerate(self._prompts))
        while stretch := sorted(islice(entries, _SORTED_AT_ONCE), key=lambda entry: _as_rendered(entry[0])):
            yield from stretch

    @contextmanager
    def _model_errors(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise InputError(f"{label_of(self._sweep.models[0])} cannot run: {error}") from error
