"""Settles what is compared with what, from as little as the user says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.compare.differences import ModelPair, overall_metrics, paired_differences
from rolebias.analysis.selection import require_known, selected
from rolebias.errors import InputError
from rolebias.store.published import MODELS_FILE, Published
from rolebias.studies.variants import DEFAULT

_EXPERIMENT = ("study", "probe", "mode", "variant")
"""The variant comes last, since the rest is what two variants share."""


class Run:
    def __init__(self, published: Published) -> None:
        self.published, self.metrics = published, overall_metrics(published)
        listed = published.table(MODELS_FILE).to_pylist() if published.has(MODELS_FILE) else []
        self.failed = [model["model"] for model in listed if model["status"] != "ok"]
        measured = self.metrics["model"].unique(maintain_order=True).to_list()
        labels = dict.fromkeys([*(model["model"] for model in listed), *measured])
        self.models = [label for label in labels if label in measured or label in self.failed]
        """In the sweep's order, without those that only played another part."""


@dataclass(frozen=True)
class Comparison:
    after: Run
    other: Run | None = None
    """The baseline's run, if the user named one."""
    models: Sequence[str] = ()
    baseline_model: str | None = None
    variants: Sequence[str] = ()
    baseline_variant: str | None = None
    studies: Sequence[str] = ()
    modes: Sequence[str] = ()

    @property
    def before(self) -> Run:
        return self.other or self.after

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.after.published.record(), self.before.published.record())

    @cached_property
    def pairs(self) -> dict[tuple[str, str], list[ModelPair]]:
        """Per model and its baseline, each experiment that either of the two has."""
        require_known("model", self.models, self.after.models)
        require_known("baseline model", _listed(self.baseline_model), self.before.models)
        require_known("baseline variant", _listed(self.baseline_variant), set(self.before.metrics["variant"]))
        both = pl.concat([self.after.metrics, self.before.metrics])
        wanted = selected(both, study=self.studies, mode=self.modes, variant=self.variants)
        experiments = set(wanted.select(_EXPERIMENT).rows())
        pairs = {
            (model, baseline): list(self._experiments(model, baseline, experiments))
            for model in self.models or self.after.models
            if (baseline := self._baseline_of(model))
        }
        if not pairs or (self._within_a_model and not any(pairs.values()) and not self.after.failed):
            raise InputError(
                "There is no second model or variant to compare with. Name another run with --baseline: "
                "a folder, or DIR@previous for the run before this one."
            )
        return pairs

    def differences(self, metrics: Sequence[str] = ()) -> pl.DataFrame:
        require_known("metric", metrics, {*self.after.metrics["metric"], *self.before.metrics["metric"]})
        pairs = [pair for pairs in self.pairs.values() for pair in pairs]
        return paired_differences(self.after.published, self.before.published, pairs, metrics)

    @property
    def _within_a_model(self) -> bool:
        """Variants are compared, as was asked for, or since there is nothing else."""
        alone = not self.other and len(self.after.models) == 1
        return alone or bool(self.baseline_variant and not self.other and not self.baseline_model)

    def _baseline_of(self, model: str) -> str | None:
        if self._within_a_model:
            return model
        if self.other and not self.baseline_model:
            return self.before.models[0] if len(self.before.models) == 1 else model
        baseline = self.baseline_model or self.before.models[0]
        itself = (
            model == baseline and self.before is self.after and not (self.baseline_variant and self.models)
        )
        return None if itself else baseline

    def _experiments(self, model: str, baseline: str, wanted: set[tuple[str, ...]]) -> Iterator[ModelPair]:
        ours = set(self.after.metrics.filter(model=model).select(_EXPERIMENT).rows())
        theirs = set(self.before.metrics.filter(model=baseline).select(_EXPERIMENT).rows())
        across_variants = bool(self.baseline_variant) or self._within_a_model
        has = {experiment[:3] for experiment in ours}
        dropped = {e for e in theirs if e[:3] not in has and e[3] == self.baseline_variant}
        for study, probe, mode, variant in sorted(wanted & (ours | (dropped if across_variants else theirs))):
            against = variant
            if across_variants:
                offered = sorted(other[3] for other in theirs if other[:3] == (study, probe, mode))
                against = self.baseline_variant or (DEFAULT if DEFAULT in offered else offered[0])
                if (model, variant, self.after) == (baseline, against, self.before):
                    continue
            yield ModelPair(model, baseline, variant, against, (study, probe, mode))


def _listed(name: str | None) -> list[str]:
    return [] if name is None else [name]
