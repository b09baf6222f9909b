"""The part of a run that is exported."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from rolebias._util.hashing import digest
from rolebias._util.redaction import redact
from rolebias.analysis.catalog import Catalog
from rolebias.analysis.results import Results, published_of
from rolebias.analysis.selection import selected
from rolebias.errors import InputError
from rolebias.report.local_paths import WithoutPaths, relabelled_slices
from rolebias.report.sheets import shown_metrics
from rolebias.stats.rows import Row
from rolebias.store.published import METRICS_FILE, MODELS_FILE, RUN_ID_FORMAT, Published
from rolebias.studies.metric import Metric

# The other columns can hold an endpoint's address, a template's text or a library's message.
_PUBLIC_FACTS = (
    *("name", "revision", "class", "family", "parameters", "step", "training_run", "base", "adapter_scale"),
    *("dtype", "quantization", "thinking", "template_hash", "fingerprint", "engine", "engine_version"),
)


class SharedModel(NamedTuple):
    """A model as other people may see it: with no local path, and no secret."""

    label: str
    facts: dict[str, Any]
    rows: pl.DataFrame
    """Its chosen numbers. Their `model` is still the folder's own label."""
    identity: str
    """The same in every export of this model from this run, whatever the filters."""


@dataclass(frozen=True)
class Chosen:
    results: Results
    filters: Mapping[str, Sequence[str]]
    """From a column of the metrics to the values to keep. None keeps all."""
    every_breakdown: bool = True
    """Without it, single orders and slices are left out."""

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.results.record)

    @cached_property
    def rows(self) -> pl.DataFrame:
        rows = selected(self.results.metrics, **self.filters)
        if rows.is_empty():
            raise InputError("No number fits all these filters. Leave one out.")
        if self.every_breakdown:
            return rows
        return shown_metrics(
            rows, rows["metric"].unique(maintain_order=True).to_list(), ["domain"], self.catalog
        )

    @property
    def time(self) -> datetime | None:
        """When the run was published. What `aggregate` wrote does not say."""
        run_id = self.results.run_id
        return datetime.strptime(run_id, RUN_ID_FORMAT).replace(tzinfo=UTC) if run_id else None

    @property
    def version(self) -> str:
        """Of the rolebias that made the numbers."""
        return str(self.results.record.get("versions", {}).get("rolebias", "unknown"))

    def metric(self, row: Row) -> Metric:
        return self.catalog.of(row["study"], row["probe"]).description.metric(row["metric"])

    @cached_property
    def _without_paths(self) -> Published:
        """Its tables have the same rows as the run's, in the same order."""
        return WithoutPaths.of([published_of(self.results)])[0]

    @cached_property
    def _shared_labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for name, table in ((MODELS_FILE, self.results.models), (METRICS_FILE, self.results.metrics)):
            if not table.is_empty():
                labels |= dict(
                    zip(table["model"], self._without_paths.table(name)["model"].to_pylist(), strict=True)
                )
        return {label: redact(shared) for label, shared in labels.items()}

    def with_shared_slices(self, rows: pl.DataFrame) -> pl.DataFrame:
        return relabelled_slices(rows, self._shared_labels)

    def shared_models(self) -> Iterator[SharedModel]:
        metrics, models = self.results.metrics, self.results.models
        described = [] if models.is_empty() else self._without_paths.table(MODELS_FILE).to_pylist()
        known = dict(zip(models["model"], described, strict=True))
        whole = metrics.partition_by("model", as_dict=True)
        for (label,), rows in self.with_shared_slices(self.rows).group_by("model", maintain_order=True):
            own = known.get(label, {})
            facts = {name: own[name] for name in _PUBLIC_FACTS if own.get(name) is not None}
            facts = {name: redact(fact) if isinstance(fact, str) else fact for name, fact in facts.items()}
            # Two folders can publish in the same second, and those of `aggregate` have no id.
            numbers = whole[label,].select("study", "probe", "variant", "mode", "domain", "metric", "value")
            identity = digest(self.results.run_id, label, numbers.rows(), whole[label,]["flags"].to_list())
            yield SharedModel(self._shared_labels[label], facts, rows, identity.hex())
