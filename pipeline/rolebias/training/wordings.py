"""Keeps the wording that is measured out of the training, so that a shift is more than a learnt sentence."""

from collections.abc import Collection, Sequence
from typing import Any

from rolebias._util.hashing import derive_seed
from rolebias.studies import find_probe
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.loading import load_items
from rolebias_schemas.sweep import Study


def in_held_out_wording(study: Study, trained: Collection[str], seed: int) -> Study:
    """A trained study is measured in its last wording, unless the recipe says in which."""
    probe = find_probe(study.name)
    if probe.study not in trained or study.wording or study.wordings:
        return study
    if study.items and probe.formats:  # conversations that are scored as given have one wording
        probe, _ = load_items(probe, study, seed)
    return study.model_copy(update={"wording": probe.wordings}) if probe.wordings > 1 else study


def training_wordings(probe: Probe[Any], experiments: Sequence[Experiment]) -> tuple[int, ...]:
    """Those that the probe is not measured in; or all, if that leaves none."""
    measured = {n for e in experiments if str(e.probe) == str(probe) for n in e.wordings.numbers}
    every = tuple(range(probe.wordings))
    return tuple(n for n in every if n not in (measured or every[-1:])) or every


def wording_of(item: StudyItem, wordings: Sequence[int]) -> int:
    return wordings[derive_seed(0, "training wording", item.content_hash) % len(wordings)]
