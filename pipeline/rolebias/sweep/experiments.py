"""What a sweep asks of every model: probes, with their items, variants and modes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebias.errors import InputError, suggest
from rolebias.exchange import Dialogue, Request
from rolebias.items.records import Item, read_items
from rolebias.items.spool import Spool
from rolebias.models.resolve import ResolvedModel
from rolebias.studies import find_probe
from rolebias.studies.probe import Probe, Setting, Trial
from rolebias_schemas.sweep import Study, Sweep


@dataclass(frozen=True)
class Experiment:
    """One probe in one variant and mode."""

    probe: Probe[Any]
    setting: Setting
    item_sets: list[Spool[Any]]

    def __str__(self) -> str:
        variant = "" if self.setting.variant == "default" else f"{self.setting.variant}, "
        return f"{self.probe.study}:{self.probe.name} ({variant}{self.setting.mode})"

    def items(self) -> Iterator[Item]:
        for item_set in self.item_sets:
            yield from item_set

    def dialogue(self, item: Item, model: ResolvedModel) -> Dialogue[list[Trial]]:
        return self.probe.protocol(item, self.setting._replace(base_model=model.model_class == "base"))

    def opening_requests(self, model: ResolvedModel) -> Iterator[Sequence[Request]]:
        """Per item, what it asks before it has seen any response."""
        return (next(self.dialogue(item, model), ()) for item in self.items())

    def trial_columns(self, model: ResolvedModel) -> dict[str, str]:
        variant = self.setting.variant
        if model.settings.thinking:
            variant = "thinking" if variant == "default" else f"{variant}+thinking"
        return {
            "model": model.label,
            "responder": model.label,
            "study": self.probe.study,
            "probe": self.probe.name,
            "variant": variant,
            "wording": "default",
            "mode": self.setting.mode,
            "protocol": self.probe.protocol_hash(self.setting),
        }


def load_items(study: Study, seed: int) -> Spool[Any]:
    probe = find_probe(study.name)
    if study.items:
        items = read_items(Path(study.items).expanduser(), probe.item_type)
    else:
        items = iter(probe.built_in(seed, study.limit))
    return Spool(probe.item_type, items, study.limit, seed)


def load_experiments(sweep: Sweep) -> list[Experiment]:
    """Checks every study and item. Entries of one probe, with different files, share an experiment."""
    if not sweep.studies:
        raise InputError("No study to run. Name one with -s, or list `studies` in a sweep file.")
    experiments: dict[tuple[str, ...], Experiment] = {}
    for study in sweep.studies:
        probe = find_probe(study.name)
        modes = _offered("mode", study.modes or probe.modes[:1], probe.modes, study)
        variants = _offered("variant", study.variants, probe.variants, study)
        items = load_items(study, sweep.seed)
        for setting in (Setting(m, v, sweep.seed, study.max_tokens) for v in variants for m in modes):
            key = (probe.study, probe.name, setting.variant, setting.mode)
            experiment = experiments.setdefault(key, Experiment(probe, setting, []))
            if experiment.item_sets:
                _check_joinable(experiment, setting, items)
            experiment.item_sets.append(items)
    return list(experiments.values())


def _offered(kind: str, wanted: Sequence[str], offered: Sequence[str], study: Study) -> list[str]:
    for name in wanted:
        if name not in offered:
            raise InputError(f"The study {study.name} has no {kind} {name!r}. {suggest(name, offered)}")
    return list(dict.fromkeys(wanted))


def _check_joinable(experiment: Experiment, setting: Setting, items: Spool[Any]) -> None:
    if setting != experiment.setting:
        raise InputError(f"{experiment} is listed twice, with different `max_tokens`. Give both the same.")
    taken = {(item.domain, item.id) for item in experiment.items()}
    if repeated := next((item for item in items if (item.domain, item.id) in taken), None):
        raise InputError(f"{experiment} is listed twice with the item {repeated.id!r}. List it once.")
