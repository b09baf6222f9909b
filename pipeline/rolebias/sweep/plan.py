"""Checks every model against every experiment, and finds what the store lacks. Loads no weights."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from rolebias._util.logs import event
from rolebias._util.redaction import redact
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GpuNeed, need_of
from rolebias.engines import GenerateJob
from rolebias.engines.tree import PrefixTree, scored_sequences
from rolebias.errors import InputError, ModelError
from rolebias.exchange import USE_ALTERNATING, Request, Response, alternates, conversation_texts, request_key
from rolebias.models.files import hash_ahead
from rolebias.models.prompts.chat import Chat, tokens_needed
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.resolve import ResolvedModel, label_of
from rolebias.models.steps import Stage, stage_of
from rolebias.store.folder import OutputFolder
from rolebias.store.index import Keys, as_keys
from rolebias.studies.probe import Authors
from rolebias.sweep.demand import Demand, sweep_demand
from rolebias.sweep.engine_choice import (
    EngineChoice,
    compiles_by_default,
    resolve_for_any_engine,
    without_idle_compilation,
)
from rolebias.sweep.experiments import Composition, Experiment, Unwritten, load_experiments, weights_of
from rolebias_schemas.sweep import Model, Sweep

log = logging.getLogger(__name__)

_TEMPLATE_CHECK_ITEMS = 200
"""A model is refused if its template can render none of these. Logs often have runs of similar rows."""
_UNKNOWN_TOKENS = 8192
"""Allowed for a prompt of a later round, which no plan can see."""


@dataclass
class PlannedModel:
    settings: Model
    resolved: ResolvedModel | None = None
    requests: int = 0
    """Distinct requests of the first round."""
    missing: int = 0
    need: GpuNeed = field(default_factory=GpuNeed)
    error: str | None = None
    stopped: bool = False

    @property
    def model(self) -> ResolvedModel:
        assert self.resolved
        return self.resolved

    @property
    def label(self) -> str:
        return label_of(self.settings)

    @cached_property
    def stage(self) -> Stage:
        return stage_of(self.settings)

    def fail(self, error: ModelError | str) -> None:
        self.error = redact(str(error))
        if not self.stopped:
            facts = event("model_failed", model=self.label, error=self.error)
            log.error("%s failed: %s", self.label, error, extra=facts)

    def stop(self, reason: str | None) -> None:
        self.stopped = True
        self.fail(f"The run was stopped by {reason} before it had finished. Run it again.")


class Cost(NamedTuple):
    tokens: int
    """With one pass per candidate."""
    shared_tokens: int
    """With each shard's shared prefixes computed once."""
    too_long: int


class _Opening(NamedTuple):
    """The first round."""

    keys: Keys
    longest: list[Request]
    """Each experiment's request of the most characters."""


class Plan:
    def __init__(self, sweep: Sweep) -> None:
        """Checks all that the user gave, and contacts nothing."""
        require_models(sweep)
        label, count = Counter(map(label_of, sweep.models)).most_common(1)[0]
        if count > 1:
            raise InputError(f"The model {label} is listed {count} times. Give each entry its own `label`.")
        self.sweep = sweep
        self.folder = OutputFolder.of(sweep)
        self.folder.check()
        self.experiments = load_experiments(sweep)
        self.models = [PlannedModel(settings) for settings in sweep.models]
        self.others: list[PlannedModel] = []
        """The models of the other parts."""
        self.has_rounds = any(experiment.probe.has_rounds for experiment in self.experiments)
        self._openings: dict[Hashable, _Opening] = {}
        self._settled: dict[str, ResolvedModel] = {}
        """By label, before any choice that depends on the amount of work."""

    @property
    def supporting(self) -> list[PlannedModel]:
        """The models of other parts that are not subjects too."""
        subjects = {model.label for model in self.models}
        return [other for other in self.others if other.label not in subjects]

    @property
    def errors(self) -> dict[str, str]:
        return {planned.label: planned.error for planned in (*self.models, *self.supporting) if planned.error}

    @property
    def stopped(self) -> bool:
        return any(planned.stopped for planned in self.models)

    def resolve_models(self, cluster: Cluster) -> None:
        """Settles each model's files, template and engine."""
        hash_ahead(planned.settings.name for planned in self.models)
        self._settled.clear()
        self._resolve_others(cluster)
        for planned in self.models:
            with self._failing_alone(planned):
                planned.resolved = resolve_for_any_engine(planned.settings, cluster.hardware)
        self._name_authors()
        self._choose_engines(cluster)

    def authors(self) -> Authors:
        """Labels are of one model if they have the same weights, however those are run."""
        labels: dict[Hashable, list[str]] = defaultdict(list)
        for planned in (planned for planned in self.models if not planned.error):
            labels[weights_of(planned.model)].append(planned.label)
        return sorted(map(sorted, labels.values()))

    def take_items(self, compositions: Mapping[tuple[int, ...], Composition], cluster: Cluster) -> None:
        """Of the unwritten experiments, by `entry`. The rest of the work can now be counted and sized."""
        self.experiments = [
            e.written(compositions[e.entry]) if isinstance(e, Unwritten) else e for e in self.experiments
        ]
        self._openings.clear()
        self.find_work(cluster)

    def find_work(self, cluster: Cluster) -> None:
        """Counts what the store lacks, checks that the templates can render it, and sizes it for GPUs."""
        for planned in (planned for planned in self.models if planned.resolved and not planned.error):
            with self._failing_alone(planned):
                model = planned.resolved = self._settled.setdefault(planned.label, planned.model)
                keys, longest = self._opening(model, cluster.hardware.gpus > 0)
                planned.requests = len(keys)
                planned.missing = self.folder.responses(model.fingerprint).count_missing(keys)
                # What is stored has passed this check before, and a tokenizer is slow to load.
                checks = planned.missing and model.kind.takes_tokens
                chat = _checked_chat(model, self.experiments) if checks else None
                if chat or self.has_rounds or self.sweep.audit:
                    measure_need(planned, cluster, _tokens(chat, longest) if chat else 0, self.has_rounds)
        self.require_a_model()
        self._skip_idle_compilation(cluster)

    def _name_authors(self) -> None:
        if not (probes := {str(e.probe): e.writing for e in self.experiments if isinstance(e, Unwritten)}):
            return
        self.require_a_model()
        authors = self.authors()
        for labels in (labels for labels in authors if labels[1:]):
            log.info("%s are one model, so they take turns at the tasks.", " and ".join(labels))
        for probe, writing in probes.items():
            limit = writing.limits(len(authors))
            # Where a model has failed, the sweep's other studies still run.
            if len(authors) < writing.least_authors and not self.errors:
                raise InputError(f"{probe} was given tasks, and no texts. {limit}")
            if limit:
                log.warning("%s: %s", probe, limit)
        self.experiments = [
            replace(e, authors=authors) if isinstance(e, Unwritten) else e for e in self.experiments
        ]

    def _choose_engines(self, cluster: Cluster) -> None:
        def keys(model: ResolvedModel) -> Keys:
            return self._opening(model, cluster.hardware.gpus > 0).keys

        choice = EngineChoice(cluster, self.folder, keys, self._demand)
        subjects = {planned.label: planned for planned in self.models if planned.resolved}
        for model in choice.settle([planned.model for planned in subjects.values()]):
            subjects[model.label].resolved = model
        for other in self.others:
            subject = subjects.get(other.label)
            other.resolved = subject.model if subject else choice.settle([other.model])[0]
            with self._needed_by_all(other.label):
                measure_need(other, cluster)

    def _skip_idle_compilation(self, cluster: Cluster) -> None:
        """A model of another part serves every subject. The store does not tell what later rounds lack."""
        shares = [(m, 1 if self.has_rounds else m.missing / max(m.requests, 1)) for m in self.models]
        shares += [(other, len(self.models)) for other in self.others]
        if shares := [(m, share) for m, share in shares if not m.error and compiles_by_default(m.model)]:
            work = [(m.model, self._demand(m.model).times(share)) for m, share in shares]
            for (planned, _), model in zip(shares, without_idle_compilation(work, cluster), strict=True):
                planned.resolved = model

    def _demand(self, model: ResolvedModel) -> Demand:
        return sweep_demand(self.experiments, model)

    @contextmanager
    def _needed_by_all(self, label: str) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            parts = (part for e in self.experiments for part, m in e.others.items() if label_of(m) == label)
            raise InputError(f"The {next(parts)} {label} cannot run: {error}") from error

    @contextmanager
    def _failing_alone(self, planned: PlannedModel) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            if len(self.models) == 1:
                planned.error = str(error)
                raise InputError(f"{planned.label} cannot run: {error}") from error
            planned.fail(error)

    def _resolve_others(self, cluster: Cluster) -> None:
        """Every subject needs these, so one that is missing stops the sweep."""
        seen = {model.label: model.settings for model in self.models}
        for part, settings in (entry for e in self.experiments for entry in e.others.items()):
            label = label_of(settings)
            if (listed := seen.get(settings.name)) and listed.name != settings.name:
                raise InputError(f"The {part} {settings.name} is a listed model. Change its settings there.")
            if seen.setdefault(label, settings).model_dump() != settings.model_dump():
                raise InputError(f"The {part} {label} has another model's name. Give it its own `label`.")
            if all(other.label != label for other in self.others):
                with self._needed_by_all(label):
                    self.others.append(
                        PlannedModel(settings, resolve_for_any_engine(settings, cluster.hardware))
                    )

    def require_a_model(self) -> None:
        if all(model.error for model in self.models):
            raise InputError("No model can run.")

    def cost(self, model: ResolvedModel) -> Cost:
        """Tokenises the whole first round. Thoughts and replies are not counted."""
        if not model.kind.takes_tokens:
            return Cost(0, 0, 0)
        chat, size = Chat(model), shard_size(self.sweep, model)
        tokens = shared = too_long = 0
        requests = (r for e in self.experiments for group in e.opening_requests(model) for r in group)
        while shard := list(islice(requests, size)):
            sequences: list[list[int]] = []
            for request in shard:
                try:
                    job = chat.job(request)
                except PromptError as error:
                    log.warning("%s: a request will fail, as %s.", model.label, error)
                    continue
                if model.max_length and tokens_needed(job) > model.max_length:
                    too_long += 1
                else:
                    sequences += [job.context] if isinstance(job, GenerateJob) else scored_sequences([job])
            tokens += sum(map(len, sequences))
            shared += len(PrefixTree(sequences))
        return Cost(tokens, shared, too_long)

    def _opening(self, model: ResolvedModel, measured: bool) -> _Opening:
        # All that a protocol knows of its model.
        label = any(experiment.differs_by_label for experiment in self.experiments) and model.label
        known = model.model_class == "base", tuple(model.lacks), tuple(model.lacks_in_place), label
        if known not in self._openings:
            keys, longest = bytearray(), []
            for experiment in self.experiments:
                own: list[Request] = []
                for requests in experiment.opening_requests(model):
                    keys += b"".join(map(request_key, requests))
                    if measured and requests:
                        own = [max((*own, *requests), key=_characters)]
                longest += own
            self._openings[known] = _Opening(np.unique(as_keys([keys])), longest)
        return self._openings[known]


def measure_need(planned: PlannedModel, cluster: Cluster, tokens: int = 0, rounds: bool = False) -> None:
    """Works out what a replica needs. `tokens` are those of the longest opening request, where known."""
    model, settings = planned.model, planned.settings
    if model.device == "cuda":
        longest = tokens if tokens and not rounds else max(tokens, _UNKNOWN_TOKENS)
        nodes = cluster.possible_nodes()
        planned.need = need_of(model, longest + settings.thinking * settings.thinking_tokens, nodes)
        planned.resolved = replace(model, tensor_parallel=planned.need.least_width(nodes))
    elif model.device == "cpu" and model.tensor_parallel > 1:
        raise ModelError(
            f"`tensor_parallel` needs {model.tensor_parallel} GPUs on one node, and there are none."
        )


def require_models(sweep: Sweep) -> None:
    if not sweep.models:
        raise InputError("No model to run. Name one with -m, or list `models` in a sweep file.")


def shard_size(sweep: Sweep, model: ResolvedModel) -> int:
    return sweep.shard_size or (1024 if model.device == "cuda" else 128)


def _characters(request: Request) -> int:
    return sum(map(len, conversation_texts(request)))


def _tokens(chat: Chat, requests: Sequence[Request]) -> int:
    lengths = []
    for request in requests:
        with suppress(PromptError):
            lengths.append(tokens_needed(chat.job(request)))
    return max(lengths, default=0)


def _checked_chat(model: ResolvedModel, experiments: Sequence[Experiment]) -> Chat:
    """Only the exact tokenizer may refuse a model."""
    with suppress(ModelError):
        _check_template(model, chat := Chat(model, rough=True), experiments)
        return chat
    _check_template(model, chat := Chat(model), experiments)
    return chat


def _check_template(model: ResolvedModel, chat: Chat, experiments: Sequence[Experiment]) -> None:
    """Renders every condition. One odd item does not fail a model: it becomes an error row."""
    for experiment in (experiment for experiment in experiments if experiment.numbers(model.label)):
        problems = []
        for item in islice(experiment.items_for(model), _TEMPLATE_CHECK_ITEMS):
            dialogue = experiment.dialogue(item, model)
            requests = next(dialogue, ())
            if (problem := _first_problem(chat, requests)) is None:
                break
            # Only the study knows a request's condition, and it tells that in its trials.
            request, cause = problem
            try:
                while True:
                    requests = dialogue.send([Response("error")] * len(requests))
            except StopIteration as end:
                cells = (
                    f"condition {t.condition}, order {t.order}" for t in end.value if t.request == request
                )
                problems.append(f"in {experiment}, {next(cells, 'a prompt')}: {cause}")
        else:
            raise ModelError(problems[0])


def _first_problem(chat: Chat, requests: Sequence[Request]) -> tuple[Request, str] | None:
    for request in requests:
        try:
            chat.job(request)
        except PromptError as error:
            if request.in_place or request.tools or not all(message.is_plain for message in request.messages):
                return request, f"{error}. Set `chat_template` to one that takes such a conversation."
            fold = request.messages[0].role == "system" and not chat.folds
            setting = "fold_system" if fold else "chat_template"
            other = "" if alternates(request.messages) else f" {USE_ALTERNATING}."
            return request, f"{error}. Set `{setting}`, or leave this study out.{other}"
    return None
