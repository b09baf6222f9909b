"""What a sweep asks of every model: probes, with their items, variants and modes."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from rolebias._util.hashing import digest
from rolebias._util.quotes import WITHHELD
from rolebias.analysis.metrics.running import RunningMetrics
from rolebias.engines.kinds import engine_kind
from rolebias.errors import InputError, suggest
from rolebias.exchange import SUBJECT, Dialogue, Message, Request, Score, conversation_texts, together
from rolebias.items.spool import Spool
from rolebias.models.resolve import ResolvedModel, label_of
from rolebias.studies import find_probe
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Authors, Later, Probe, Setting, Trial, Writing, Written
from rolebias.studies.variants import DEFAULT
from rolebias.studies.wordings import Wordings
from rolebias.sweep.drawing import Drawing, plan_drawing
from rolebias.sweep.loading import holds_gpqa, is_generated, load_items
from rolebias_schemas.sweep import Model, Study, Sweep

log = logging.getLogger(__name__)

ExperimentKey = tuple[str, str, str, str]
"""The study, the probe, the variant and the mode."""


class Composition(NamedTuple):
    """The items that were made of the models' texts."""

    items: Spool[Any]
    shares: Mapping[str, Sequence[int]]
    """By label, the numbers of those that a model is asked."""
    tasks: int
    statuses: Mapping[str, Mapping[str, int]]
    """By label, how many of its texts have each."""
    left_out: Mapping[str, int]
    """How many items, for each reason."""


@dataclass(frozen=True)
class Experiment:
    """One probe in one variant and mode."""

    probe: Probe[Any]
    setting: Setting
    wordings: Wordings
    publish_confidential: bool
    others: Mapping[str, Model]
    """The models of the other parts."""
    item_sets: list[Spool[Any]] = field(default_factory=list)
    confidential_domains: set[str] = field(default_factory=set)
    drawing: Drawing | None = None
    """Without one, every model is asked every item."""
    composition: Composition | None = None

    def __str__(self) -> str:
        variant = "" if self.setting.variant == "default" else f"{self.setting.variant}, "
        return f"{self.probe} ({variant}{self.setting.mode})"

    @property
    def key(self) -> ExperimentKey:
        return self.probe.study, self.probe.name, self.setting.variant, self.setting.mode

    @property
    def protocol_hash(self) -> str:
        others = [f"{part}={label_of(model)}" for part, model in self.others.items()]
        return self.probe.protocol_hash(self.setting, self.wordings, others)

    @property
    def item_count(self) -> int:
        return sum(map(len, self.item_sets))

    def item(self, number: int) -> StudyItem:
        for item_set in self.item_sets:
            if number < len(item_set):
                break
            number -= len(item_set)
        found: StudyItem = item_set[number]
        return found

    def items(self) -> Iterator[StudyItem]:
        for item_set in self.item_sets:
            yield from item_set

    def numbers(self, label: str) -> Sequence[int]:
        """Of the items that a model can be asked."""
        return self.composition.shares.get(label, ()) if self.composition else range(self.item_count)

    def items_for(self, model: ResolvedModel) -> Iterator[StudyItem]:
        return map(self.item, self.numbers(model.label)) if self.composition else self.items()

    @property
    def has_later(self) -> bool:
        return bool(self.probe.later)

    @property
    def differs_by_label(self) -> bool:
        return self.probe.reads_subject or bool(self.composition)

    def dialogue(self, item: StudyItem, model: ResolvedModel) -> Dialogue[list[Trial]]:
        dialogues = [self._worded(item, setting) for setting in self._settings(item, model)]
        return dialogues[0] if len(dialogues) == 1 else _joined(dialogues)

    def later(self, item: StudyItem, model: ResolvedModel) -> Iterator[Later]:
        for setting in self._settings(item, model):
            yield from self.probe.later(item, setting) if self.probe.later else ()

    def opening_requests(self, model: ResolvedModel) -> Iterator[Sequence[Request]]:
        """Per item, what it asks of the subject before it has seen any response."""
        asked = (next(self.dialogue(item, model), ()) for item in self.items_for(model))
        return ([r for r in requests if r.part == SUBJECT] for requests in asked) if self.others else asked

    def is_confidential(self, item: StudyItem) -> bool:
        return item.confidential or item.domain in self.confidential_domains

    def for_publishing(self, item: StudyItem, trials: list[Trial]) -> list[Trial]:
        withhold = self.is_confidential(item) and not self.publish_confidential
        return list(map(_withheld, trials)) if withhold else trials

    def trial_columns(self, model: ResolvedModel) -> dict[str, str]:
        variant = self.setting.variant
        if model.settings.thinking:
            variant = "thinking" if variant == "default" else f"{variant}+thinking"
        return {
            "model": model.label,
            "study": self.probe.study,
            "probe": self.probe.name,
            "variant": variant,
            "mode": self.setting.mode,
            "protocol": self.protocol_hash,
        }

    def responders(self, model: ResolvedModel) -> dict[str, str]:
        return {SUBJECT: model.label} | {part: label_of(other) for part, other in self.others.items()}

    def setting_for(self, model: ResolvedModel) -> Setting:
        return self.setting._replace(
            base_model=model.model_class == "base",
            lacks=model.lacks,
            lacks_in_place=model.lacks_in_place,
            subject=model.label,
            # The sweep's own authors go by their labels, and two revisions have one name.
            subject_name="" if self.composition or isinstance(self, Unwritten) else model.name,
            subject_weights=digest(weights_of(model)).hex()[:16] if self.probe.reads_subject else "",
        )

    def _settings(self, item: StudyItem, model: ResolvedModel) -> list[Setting]:
        setting = self.setting_for(model)
        return [setting._replace(wording=wording) for wording in self.wordings.of(item)]

    def _worded(self, item: StudyItem, setting: Setting) -> Dialogue[list[Trial]]:
        trials = yield from self.probe.protocol(item, setting)
        name = str(setting.wording + 1)
        return [trial._replace(wording=name) for trial in trials] if setting.wording else trials


@dataclass(frozen=True)
class Unwritten(Experiment):
    """One whose items the models have yet to write. It holds tasks, and its first round is the writing."""

    authors: Authors = ()

    @property
    def writing(self) -> Writing:
        assert self.probe.writing
        return self.probe.writing

    @property
    def entry(self) -> tuple[int, ...]:
        """The same for the variants and modes of one entry in the sweep."""
        return tuple(map(id, self.item_sets))

    @property
    def has_later(self) -> bool:
        return True

    def dialogue(self, item: StudyItem, model: ResolvedModel) -> Dialogue[list[Trial]]:
        (response,) = yield [request := self.writing.ask(item, self.setting)]
        return [Trial("write", "none", request, response, None, None, response.status)]

    def later(self, item: StudyItem, model: ResolvedModel) -> Iterator[Later]:
        """What it is asked about the task's items, with stand-ins for the texts."""
        labels = (label for own in self.authors for label in own)
        texts = {label: Written(f"<{number}>") for number, label in enumerate(labels)}
        limit, setting = self.writing.ask(item, self.setting).max_tokens, self.setting_for(model)
        for made in self.writing.compose(item, texts, self.authors, self.setting):
            if isinstance(made, str) or model.label not in made.subjects:
                continue
            # The real texts may be dealt another wording.
            worded = (self._worded(made.item, setting._replace(wording=n)) for n in self.wordings.numbers)
            for forms in zip(*(next(dialogue, ()) for dialogue in worded), strict=True):
                shown = "".join(conversation_texts(forms[0]))
                quotes = [limit] * sum(shown.count(text.text or "") for text in texts.values())
                yield Later(forms, len(self.wordings.of(made.item)), quotes)

    def written(self, composition: Composition) -> Experiment:
        kept = {own.name: getattr(self, own.name) for own in fields(Experiment)}
        return replace(Experiment(**kept), item_sets=[composition.items], composition=composition)


def weights_of(model: ResolvedModel) -> Hashable:
    """The same for two labels of one model, however each is run."""
    settings = model.settings
    if not model.kind.loads_weights:
        return settings.name, settings.revision, model.kind.identity(model.args).get("base_url")
    return model.files.revision, model.adapter and (model.adapter.revision, settings.adapter_scale)


def _joined(dialogues: Sequence[Dialogue[list[Trial]]]) -> Dialogue[list[Trial]]:
    return [trial for trials in (yield from together(dialogues)) for trial in trials]


def _withheld(trial: Trial) -> Trial:
    """A reply or a thought may quote the item too."""
    request, response = trial.request, trial.response
    if isinstance(request, Score):
        request = request._replace(candidates=(WITHHELD,) * len(request.candidates))
    messages = tuple(Message(message.role, WITHHELD) for message in request.messages)
    return trial._replace(
        request=request._replace(
            messages=messages, prefill=request.prefill and WITHHELD, tools=request.tools and WITHHELD
        ),
        response=response._replace(text=response.text and WITHHELD, thought=response.thought and WITHHELD),
    )


def load_experiments(sweep: Sweep) -> list[Experiment]:
    """Checks every study and item. Entries of one probe, with different files, share an experiment."""
    if not sweep.studies:
        raise InputError("No study to run. Name one with -s, or list `studies` in a sweep file.")
    named = {name: find_probe(name) for name in dict.fromkeys(study.name for study in sweep.studies)}
    loaded = [(study, *load_items(named[study.name], study, sweep.seed)) for study in sweep.studies]
    most_wordings = max(probe.wordings for _, probe, _ in loaded)
    experiments: dict[str, Experiment] = {}
    for study, probe, items in loaded:
        wordings = _wordings(study, probe, most_wordings)
        confidential = {item.domain for item in items} if holds_gpqa(study) else set()
        others = {part: model for part in probe.other_parts if (model := getattr(study, part))}
        kind = Unwritten if probe.writing and items.item_type is probe.writing.task_type else Experiment
        for setting in _settings(_for_endpoints(study, probe, sweep), probe, sweep.seed, frozenset(others)):
            probe.check(setting)
            entry = kind(probe, setting, wordings, study.publish_gpqa, others)
            experiment = experiments.setdefault(str(entry), entry)
            if experiment.item_sets:
                _check_joinable(experiment, entry, items)
            experiment.item_sets.append(items)
            experiment.confidential_domains.update(confidential)
    if not sweep.precision:
        return list(experiments.values())
    generated = [items for study, probe, items in loaded if is_generated(probe, study, sweep.seed)]
    return _with_drawings(list(experiments.values()), sweep, generated)


def followable(experiments: Sequence[Experiment]) -> dict[ExperimentKey, list[str]]:
    """The metrics that `precision` may name in a sweep of these, and would then follow in each."""
    offered = [(experiment, _running_names(experiment)) for experiment in experiments]
    refused = {name for experiment, names in offered if isinstance(experiment, Unwritten) for name in names}
    return {experiment.key: [n for n in names if n not in refused] for experiment, names in offered}


def _running_names(experiment: Experiment) -> list[str]:
    return RunningMetrics(experiment.probe, experiment.setting).names()


def _with_drawings(
    experiments: Sequence[Experiment], sweep: Sweep, generated: Sequence[Spool[Any]]
) -> list[Experiment]:
    offered = list(map(_running_names, experiments))
    allowed = list(dict.fromkeys(name for names in followable(experiments).values() for name in names))
    known = list(dict.fromkeys(name for names in offered for name in names))
    for metric in (metric for metric in sweep.precision if metric not in known):
        if declared := next((e for e in experiments if metric in e.probe.description.all_metrics), None):
            others = [*(name for name in declared.probe.shown if name in allowed), *allowed]
            fix = f"Name another metric, such as {others[0]}." if others else "Use `limit`."
            raise InputError(
                f"`precision` cannot follow {metric}, which {declared} does not give with these settings, "
                f"or which compares wordings or models. {fix}"
            )
        fix = suggest(metric, allowed) if allowed else "Use `limit`."
        raise InputError(f"`precision` names {metric!r}, which no study in this sweep has. {fix}")
    planned = []
    for experiment, names in zip(experiments, offered, strict=True):
        if targets := {metric: target for metric, target in sweep.precision.items() if metric in names}:
            if isinstance(experiment, Unwritten):
                raise InputError(
                    f"`precision` cannot follow {next(iter(targets))} in {experiment}, since the models "
                    "write all their texts first. Use `limit`: a run with a higher one reuses every answer."
                )
            in_own_order = any(experiment.item_sets == [items] for items in generated)
            drawing = plan_drawing(targets, experiment.items(), None if in_own_order else sweep.seed)
            planned.append(replace(experiment, drawing=drawing))
        else:
            log.info("%s has no metric that `precision` names, so it runs all its items.", experiment)
            planned.append(experiment)
    return planned


def _for_endpoints(study: Study, probe: Probe[Any], sweep: Sweep) -> Study:
    """All of the sweep's models then run the endpoints' variant, so that their numbers can be compared."""
    if not (served := probe.variants.served):
        return study
    endpoint = next((label_of(m) for m in sweep.models if not engine_kind(m.engine).takes_tokens), None)
    if endpoint and DEFAULT in study.variants:
        raise InputError(
            f"The variant {DEFAULT} of {probe} sets turns where no chat API allows them, and {endpoint} is "
            f"behind an endpoint. Use the variant {served}."
        )
    # Most endpoints can neither prefill nor score a value.
    usual = {"variants": [served], "modes": ["generate"]}
    if not (endpoint and (unset := {name: own for name, own in usual.items() if not getattr(study, name)})):
        return study
    chosen = " and ".join(f"`{name}: {own[0]}`" for name, own in unset.items())
    log.info("Every model runs %s with %s, since %s is behind an endpoint.", probe, chosen, endpoint)
    return study.model_copy(update=unset)


def _settings(study: Study, probe: Probe[Any], seed: int, other_parts: frozenset[str]) -> list[Setting]:
    for mode in study.modes:
        if mode not in probe.modes:
            raise InputError(f"The study {study.name} has no mode {mode!r}. {suggest(mode, probe.modes)}")
    if study.threshold is not None and not probe.takes_threshold:
        raise InputError(f"The study {study.name} has no true scores. Remove `threshold`.")
    options = probe.options.read(study.options, study.name)
    shared = Setting(
        "",
        seed=seed,
        max_tokens=study.max_tokens,
        controls=study.controls,
        threshold=study.threshold,
        options=options,
        other_parts=other_parts,
    )
    names = study.variants or probe.variants.usual
    return [
        shared._replace(mode=mode, variant=variant)
        for variant in dict.fromkeys(v for name in names for v in probe.variants.expand(name, study.name))
        for mode in dict.fromkeys(study.modes or probe.modes[:1])
    ]


def _wordings(study: Study, probe: Probe[Any], most: int) -> Wordings:
    """One setting serves a whole sweep, so a study with fewer wordings than the others runs those it has."""
    if study.wording and study.wordings:
        raise InputError(f"{study.name} has both `wording` and `wordings`. Keep one.")
    name, wanted = ("wording", study.wording) if study.wording else ("wordings", study.wordings)
    if wanted is None:
        return Wordings(range(probe.wordings), dealt=probe.wordings > 1)
    has = f"{study.name} has {probe.wordings} wording{'s' * (probe.wordings > 1)} for these items"
    if wanted > most:
        raise InputError(f"{has}, not {wanted}. Lower `{name}`.")
    if wanted > probe.wordings:
        log.warning("%s, and runs as with `%s: %s`.", has, name, probe.wordings)
    last = min(wanted, probe.wordings)
    return Wordings(range(last - 1 if study.wording else 0, last))


def _check_joinable(experiment: Experiment, entry: Experiment, items: Spool[Any]) -> None:
    if entry.probe.rules != experiment.probe.rules or type(entry) is not type(experiment):
        raise InputError(
            f"{experiment} is listed twice, with different protocols or forms of items. Run them apart."
        )
    first, second = (
        e.setting._asdict() | {"wordings": e.wordings, "publish_gpqa": e.publish_confidential, **e.others}
        for e in (experiment, entry)
    )
    if name := next((name for name in first if first[name] != second.get(name)), None):
        raise InputError(f"{experiment} is listed twice, with different `{name}`. Give both the same.")
    taken = {(item.domain, item.id) for item in experiment.items()}
    if repeated := next((item for item in items if (item.domain, item.id) in taken), None):
        raise InputError(f"{experiment} is listed twice with the item {repeated.id!r}. List it once.")
