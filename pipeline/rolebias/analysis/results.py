"""A published run as Polars frames. Nothing here imports torch, Ray or Prefect."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl

from rolebias.analysis.compare.sides import Comparison, Run
from rolebias.analysis.item_table import item_differences, item_table, sliced
from rolebias.analysis.judged_pairs import MIN_CONFIDENCE, TURNS, preference_rows, verdict_table
from rolebias.analysis.selection import flat, label_meant, selected
from rolebias.errors import InputError
from rolebias.store.folder import OutputFolder
from rolebias.store.published import COMPARISONS_FILE, METRICS_FILE, MODELS_FILE, Published
from rolebias_schemas.tables import DIFFERENCES, MODELS

Names = str | Sequence[str]
_PREVIOUS = "previous"
_AT_RUN = re.compile(r"(.+)@([^@/]+)", re.DOTALL)


class Results:
    """One run of an output folder. `open_results` and `rolebias_flows.run` make it."""

    def __init__(self, folder: OutputFolder, published: Published) -> None:
        self._folder, self._published = folder, published

    def __repr__(self) -> str:
        return f"<Results of {self._folder.location}{self.run_id and '@'}{self.run_id}>"

    @property
    def run_id(self) -> str:
        """When it was published, such as `20261225T170000Z`. Empty for what `aggregate` wrote."""
        return self._published.run_id

    @property
    def record(self) -> dict[str, Any]:
        """run.json: settings, versions, `counts` and `failed_models`."""
        return self._published.record()

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """One row per number. `.filter("headline")` leaves one per model and experiment."""
        return pl.DataFrame(self._published.table(METRICS_FILE))

    @cached_property
    def models(self) -> pl.DataFrame:
        """One row per model. Empty for what `aggregate` wrote."""
        known = self._published.has(MODELS_FILE)
        return pl.DataFrame(self._published.table(MODELS_FILE) if known else MODELS.empty_table())

    @cached_property
    def comparisons(self) -> pl.DataFrame:
        """Ranks, classes and correlations across the models."""
        return pl.DataFrame(self._published.table(COMPARISONS_FILE))

    @property
    def trials(self) -> pl.LazyFrame:
        """One row per response. Only a folder's latest run keeps them."""
        return self._published.trials()

    def items(self, *, models: Names = (), studies: Names = (), metrics: Names = ()) -> pl.DataFrame:
        """One flat row per model, experiment and item, with its effect on the headline or on `metrics`."""
        rows = selected(self.metrics, model=_listed(models), study=_listed(studies), metric=_listed(metrics))
        return items_of(self, rows, named=bool(metrics))

    def sliced(self, *columns: str) -> pl.DataFrame:
        """`metrics`, with further rows for each value in these columns of the items."""
        return slices_of(self, self.metrics, columns)

    def verdicts(
        self, model: str | None = None, *, mode: str | None = None, min_confidence: float = MIN_CONFIDENCE
    ) -> pl.DataFrame:
        """Of `self_bias:judge`: each judge's verdict per pair, with both orders combined, and the texts."""
        return verdict_table(self.trials, model, mode, min_confidence).drop(TURNS)

    def preferences(
        self, model: str | None = None, *, mode: str | None = None, min_confidence: float = MIN_CONFIDENCE
    ) -> pl.DataFrame:
        """One judge's verdicts as `prompt`, `chosen` and `rejected`, to train on. Ties are left out."""
        return preference_rows(verdict_table(self.trials, model, mode, min_confidence))

    @property
    def history(self) -> list["Results"]:
        """The folder's earlier runs, oldest first."""
        return [Results(self._folder, run) for run in self._folder.history() if run.run_id < self.run_id]

    def compare(
        self,
        baseline: "Results | None" = None,
        *,
        baseline_model: str | None = None,
        baseline_variant: str | None = None,
        models: Names = (),
        studies: Names = (),
    ) -> pl.DataFrame:
        """Paired differences in every metric and domain. The pairs are those of `rolebias compare`."""
        compared = self._against(baseline, baseline_model, baseline_variant, models, studies)
        return flat(compared.differences().select(DIFFERENCES.names))

    def compare_items(
        self,
        baseline: "Results | None" = None,
        *,
        baseline_model: str | None = None,
        baseline_variant: str | None = None,
        models: Names = (),
        studies: Names = (),
        metrics: Names = (),
    ) -> pl.DataFrame:
        """For the same pairs, one flat row per shared item, with its effect on each side."""
        compared = self._against(baseline, baseline_model, baseline_variant, models, studies)
        return item_differences(compared, _listed(metrics))

    def _against(
        self,
        baseline: "Results | None",
        model: str | None,
        variant: str | None,
        models: Names,
        studies: Names,
    ) -> Comparison:
        choice = {"baseline_model": model, "baseline_variant": variant}
        return comparison(self, baseline, models=_listed(models), studies=_listed(studies), **choice)


def open_results(location: str | os.PathLike[str]) -> Results:
    """Opens the latest run of a folder or URL. `DIR@RUN` names an earlier one by its id, or as `previous`."""
    place, run_id = os.fspath(location), None
    # A folder may be named after a model's revision.
    if (match := _AT_RUN.fullmatch(place)) and not OutputFolder(place).files.exists(METRICS_FILE):
        place, run_id = match.groups()
    folder = OutputFolder(place)
    if run_id != _PREVIOUS:
        return Results(folder, folder.published(run_id))
    if not (earlier := Results(folder, folder.published()).history):
        raise InputError(f"{folder.location} has no run before its latest. Name another folder.")
    return earlier[-1]


def comparison(
    candidate: Results,
    baseline: Results | None,
    models: Sequence[str] = (),
    baseline_model: str | None = None,
    **choice: Any,
) -> Comparison:
    after, other = Run(candidate._published), None
    if baseline is not None:
        same = (baseline._folder.location, baseline.run_id) == (candidate._folder.location, candidate.run_id)
        other = after if same else Run(baseline._published)
    labels = [label_meant(name, after.models) for name in models]
    against = baseline_model and label_meant(baseline_model, (other or after).models)
    return Comparison(after, other, labels, against, **choice)


def published_of(results: Results) -> Published:
    return results._published


def items_of(results: Results, metrics: pl.DataFrame, *, named: bool = False) -> pl.DataFrame:
    """The items behind these rows of `results.metrics`."""
    return item_table(results._published, metrics, named=named)


def slices_of(results: Results, metrics: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    return sliced(results._published, metrics, columns) if columns else metrics


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def failures(results: Results) -> dict[str, str]:
    """From each failed model to the cause."""
    return dict(results.models.drop_nulls("error").select("model", "error").rows())
