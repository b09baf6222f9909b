"""Which numbers people are shown, and how they are laid out, whatever the format."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from rolebias._util.ordering import naturally
from rolebias.analysis.catalog import Catalog
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.report.formats import Sheet, printable
from rolebias.report.meanings import explained
from rolebias.report.wording import number_cells
from rolebias.stats.disagreement import SPREAD
from rolebias.stats.estimands import BALANCED, family_of
from rolebias.stats.estimates import ALL
from rolebias.stats.flags import MEANINGS
from rolebias.stats.rows import Row
from rolebias.studies.description import Description
from rolebias.studies.variants import DEFAULT

_INTERVAL = "95% interval"
_REASONS = {
    "same_model": "the same weights, settings and protocol",
    "wide_interval": "the data fit both a harmless and a harmful change",
    "flagged": "a number is flagged",
    "missing": "a side lacks this number, no item is shared, or the metric cannot be paired",
    "failed_model": "a model failed or did not finish",
}


def shown_metrics(
    metrics: pl.DataFrame, names: Sequence[str] = (), by: Collection[str] = (), catalog: Catalog | None = None
) -> pl.DataFrame:
    """Each headline metric and those to read beside it, or the named ones. `by` names breakdowns."""
    # Some metrics exist in slices only.
    only_sliced = (pl.col("slice") != "all").all().over(*EXPERIMENT, "metric")
    kept = metrics.filter(
        (pl.col("domain") == ALL) | ("domain" in by),
        (pl.col("order") == BALANCED) | ("order" in by),
        (pl.col("slice") == "all") | only_sliced | ("slice" in by),
    )
    return _in_reading_order(kept, names, catalog, lambda probe: [SPREAD, *probe.noise_floors])


def shown_differences(
    differences: pl.DataFrame, names: Sequence[str], by: Collection[str], catalog: Catalog | None = None
) -> pl.DataFrame:
    kept = differences.filter((pl.col("domain") == ALL) | ("domain" in by))
    return _in_reading_order(kept, names, catalog, lambda probe: probe.costs)


def with_contrasts(frame: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """For people to read: each effect's name is followed by its contrast, where it has one."""

    def label(study: str | None, probe: str, name: str) -> str:
        contrast = study and catalog.of(study, probe).description.metric(name).contrast
        return f"{name} ({contrast})" if contrast else name

    rows = frame.select("study", "probe", "metric").rows()
    labels = {row: label(*row) for row in set(rows)}
    return frame.with_columns(metric=pl.Series([labels[row] for row in rows], dtype=pl.String))


def metric_sheets(metrics: pl.DataFrame) -> Iterator[Sheet]:
    for title, group in by_experiment(metrics):
        keys = ["model", "metric", *breakdowns(group)]
        rows = [
            [*(row[key] for key in keys), *number_cells(row, "value"), _items(row), _flags(row)]
            for row in group.to_dicts()
        ]
        yield Sheet(title, [*keys, "value", _INTERVAL, "unit", "items", "flags"], rows)


def comparison_sheets(comparisons: pl.DataFrame) -> Iterator[Sheet]:
    keys = ["kind", "subject", "metric"]
    for title, group in by_experiment(comparisons):
        rows = [
            [
                *(row[key] for key in keys),
                *number_cells(row, "value"),
                counted_over(row),
                _flags(row),
            ]
            for (_, kind) in group.group_by("kind", maintain_order=True)
            for row in kind.to_dicts()
        ]
        yield Sheet(title, [*keys, "value", _INTERVAL, "unit", "over", "flags"], rows)


def difference_sheets(differences: pl.DataFrame) -> Iterator[Sheet]:
    numbers = ("before", "after", "difference")
    for title, experiment in by_experiment(differences):
        for (baseline, variant), group in experiment.group_by(
            "baseline", "baseline_variant", maintain_order=True
        ):
            keys = ["model", "metric", *breakdowns(group)]
            rows = [
                [*(row[key] for key in keys), *number_cells(row, *numbers), _items(row), _flags(row)]
                for row in group.to_dicts()
            ]
            against = baseline if variant == group["variant"][0] else f"{baseline}, {variant}"
            yield Sheet(
                f"{title}, against {against}", [*keys, *numbers, _INTERVAL, "unit", "items", "flags"], rows
            )


def gate_sheets(gate: pl.DataFrame) -> Iterator[Sheet]:
    checks, domains = [], []
    for row in gate.to_dicts():
        named = ", ".join(domain["domain"] for domain in row["worse_domains"])
        why = f"worse in {named}" if named else _REASONS.get(row["reason"], "")
        why += f" ({_flags(row)})" if row["flags"] else ""
        why += f"; about {row['items_needed']:,} items needed" if row["items_needed"] else ""
        place = (
            experiment_title(row) + ("" if row["round"] is None else f", round {row['round']}")
            if row["study"]
            else ""
        )
        rule = [row["model"], place, row["metric"], row["direction"] or "", f"{row['tolerance']:g}"]
        checks.append([*rule, *number_cells(row, "worsening"), row["n_items"], row["verdict"], why.strip()])
        domains += [[*rule, d["domain"], *number_cells(row | d, "worsening")] for d in row["worse_domains"]]
    keys = ["model", "experiment", "metric", "direction", "tolerance"]
    if checks:
        yield Sheet("Gate", [*keys, "worsening", _INTERVAL, "unit", "items", "verdict", "why"], checks)
    if domains:
        yield Sheet(
            "Domains that are worse", [*keys, "domain", "worsening", "Holm interval", "unit"], domains
        )


def flag_notes(*frames: pl.DataFrame) -> list[str]:
    raised = {flag for frame in frames for flags in frame["flags"].to_list() for flag in flags}
    return [f"{flag}: {meaning}." for flag, meaning in MEANINGS.items() if flag in raised]


def metric_notes(metrics: pl.DataFrame, catalog: Catalog | None = None) -> list[str]:
    """What each metric means: a headline or a lone one in full, and the others briefly."""
    catalog, notes = catalog or Catalog(), dict[str, None]()
    alone = len(set(map(family_of, metrics["metric"].unique()))) == 1
    # A rank or a correlation has a unit that is not its metric's.
    own = metrics.filter(~pl.col("unit").is_in(["rank", "r"]))
    leading = pl.col("headline") if own.schema.get("headline") == pl.Boolean else pl.lit(True)
    named = own.group_by("study", "probe", "metric", "unit", maintain_order=True).agg(full=leading.any())
    for study, probe, name, unit, full in named.rows():
        metric = catalog.of(study, probe).description.metric(family_of(name))
        if metric.meaning:
            notes[printable(f"{metric.name}: {explained(metric, unit, briefly=not (full or alone))}")] = None
    return list(notes)


def _in_reading_order(
    frame: pl.DataFrame,
    names: Sequence[str],
    catalog: Catalog | None,
    beside: Callable[[Description], Sequence[str]],
) -> pl.DataFrame:
    catalog, parts = catalog or Catalog(), [frame.clear()]
    for _, group in by_experiment(frame):
        probe = catalog.of(*group.select("study", "probe").row(0))
        # Of a probe that nothing describes, everything is shown.
        usual = probe.shown or group.sort(~pl.col("headline"), maintain_order=True)["metric"].to_list()
        wanted = list(dict.fromkeys(names or (*usual, *beside(probe.description))))
        present = group["metric"].unique(maintain_order=True).to_list()
        wanted = list(dict.fromkeys(m for name in wanted for m in present if name in (m, family_of(m))))
        group = group.filter(pl.col("metric").is_in(wanted))
        parts.append(
            group.sort(*naturally("model"), pl.col("metric").cast(pl.Enum(wanted)), maintain_order=True)
        )
    return pl.concat(parts)


def by_experiment(frame: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    for _, group in frame.sort(EXPERIMENT, maintain_order=True).group_by(EXPERIMENT, maintain_order=True):
        yield experiment_title(group.row(0, named=True)), group


def experiment_title(row: Mapping[str, Any]) -> str:
    return "{study}:{probe}, {mode}".format(**row) + (
        "" if row["variant"] == DEFAULT else f", {row['variant']}"
    )


def breakdowns(group: pl.DataFrame) -> list[str]:
    plain = {"domain": ALL, "order": BALANCED, "round": None, "slice": "all"}
    return [key for key, usual in plain.items() if key in group.columns and set(group[key]) != {usual}]


def counted_over(row: Row) -> str:
    """Of a row of the comparisons."""
    noun = row["counted"]
    return f"{row['n']:,} {re.sub('ies$', 'y', noun).removesuffix('s') if row['n'] == 1 else noun}"


def _items(row: Row) -> str:
    used, excluded = row["n_items"], row["n_excluded"]
    return f"{used}/{used + excluded}" if excluded else str(used)


def _flags(row: Row) -> str:
    return ", ".join(row["flags"])
