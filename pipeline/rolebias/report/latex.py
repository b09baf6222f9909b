"""Tables of numbers for a paper: a row for each model or step, and a caption that explains it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import polars as pl

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.over_steps import START
from rolebias.report.latex_layout import Block, Labels, NumberCell, tables
from rolebias.report.latex_text import without_folders
from rolebias.report.meanings import explained
from rolebias.report.sheets import breakdowns, by_experiment, counted_over, experiment_title
from rolebias.report.steps import IS_STEP
from rolebias.report.wording import number_cells, rounded_alike
from rolebias.stats.estimands import BALANCED, family_of
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.studies.description import Description

_KINDS = {
    "class": "A class is the mean over its families of models.",
    "class_difference": "A class_difference is one such mean less another.",
    "correlation": "A correlation is Pearson's r across the models.",
    "shared": "A shared row gives the items in which this befalls any model, or all.",
}


def metrics_as_latex(metrics: pl.DataFrame, catalog: Catalog) -> str:
    """A column for each metric."""
    found: list[str] = []
    for title, group, description in _experiments(_for_print(metrics, "model"), catalog):
        keys = ["model", *(key for key in breakdowns(group) if key in ("domain", "order"))]
        blocks = _blocks(group, keys, description, [""], lambda row: [_estimate(row)])
        found += _tables(title, group, keys, blocks, partial(_caption, description, f"Results of {title}."))
    return joined(found)


def differences_as_latex(differences: pl.DataFrame, catalog: Catalog) -> str:
    """For each metric, both sides and their difference."""

    def cells(row: Row) -> list[NumberCell]:
        return [*map(NumberCell, number_cells(row, "before", "after")[:2]), _estimate(row, "difference")]

    found: list[str] = []
    for title, experiment, description in _experiments(_for_print(differences, "model", "baseline"), catalog):
        for _, group in experiment.group_by("baseline_variant", maintain_order=True):
            pairs = group.select("model", "baseline").unique().rows()
            mixed = len({old for _, old in pairs}) > 1 and any(new != old for new, old in pairs)
            keys = ["model", *["baseline"] * mixed, *(key for key in breakdowns(group) if key == "domain")]
            blocks = _blocks(group, keys, description, ["before", "after", "difference"], cells)
            against = "its baseline" if mixed else baseline_of(group.row(0, named=True), pairs)
            told = (
                f"Results of {title}: each model (after) less {against} (before), "
                "paired on the items that the two share."
            )
            found += _tables(title, group, keys, blocks, partial(_caption, description, told))
    return joined(found)


def gate_as_latex(checks: pl.DataFrame, catalog: Catalog) -> str:
    """For each rule, the worsening and the verdict."""

    def cells(row: Row) -> list[NumberCell]:
        return [NumberCell(f"{row['tolerance']:g}"), _estimate(row, "worsening"), NumberCell(row["verdict"])]

    found: list[str] = []
    # A check of a model that has no results belongs to no experiment.
    placed = checks.with_columns(pl.col(EXPERIMENT).fill_null(""))
    for _, group in _for_print(placed, "model").group_by(EXPERIMENT, maintain_order=True):
        first = group.row(0, named=True)
        title = f"The gate on {experiment_title(first)}" if first["study"] else "The gate"
        description = (
            catalog.of(first["study"], first["probe"]).description if first["study"] else Description()
        )
        blocks = [
            block._replace(headings=[*block.headings, *filter(None, [direction])])
            for (direction, _), rule in group.group_by("direction", "tolerance", maintain_order=True)
            for block in _blocks(rule, ["model"], description, ["tolerance", "worsening", "verdict"], cells)
        ]
        told = (
            f"{title}: a model passes if the data rule out a worsening larger than the tolerance, "
            "and show none in any one domain."
        )
        found += _tables(title, group, ["model"], blocks, partial(_caption, description, told))
    return joined(found)


def comparisons_as_latex(comparisons: pl.DataFrame, metrics: pl.DataFrame, catalog: Catalog) -> str:
    """Each training run's steps. Unless those hold all the models, also ranks, classes and correlations."""
    found: list[str] = []
    overall = metrics.filter(domain=ALL, order=BALANCED, slice="all")
    for title, group, description in _experiments(comparisons.with_columns(n_items="n"), catalog):
        steps = group.filter(IS_STEP)
        for _, run in steps.group_by("training_run", maintain_order=True):
            found += _step_tables(title, run, overall, description)
        if steps["training_run"].n_unique() == 1 and {*group.filter(kind="rank")["subject"]} <= {
            *steps["subject"]
        }:
            continue
        found += _rank_tables(title, group, description)
        if len(others := group.filter(pl.col("kind").is_in(list(_KINDS)))):
            found += _other_tables(title, others, description)
    return joined(found)


def joined(floats: Iterable[str]) -> str:
    return "".join(f"{one}\n\n" for one in floats).removesuffix("\n")


def baseline_of(row: Row, pairs: Sequence[tuple[str, str]]) -> str:
    """In words, for pairs of labels that have one baseline, or each their own label."""
    if row["baseline_variant"] != row["variant"]:
        whose = "itself" if all(new == old for new, old in pairs) else row["baseline"]
        return f"{whose} in the variant {row['baseline_variant']}"
    return "itself in the baseline run" if all(new == old for new, old in pairs) else str(row["baseline"])


def meaning_of(name: str, unit: str, description: Description) -> str:
    metric = description.metric(family := family_of(name))
    return f"{family}: {explained(metric, unit)}" if metric.meaning else f"{family} is in {unit}."


def _step_tables(
    title: str, run: pl.DataFrame, overall: pl.DataFrame, description: Description
) -> Iterator[str]:
    def cells(row: Row) -> list[NumberCell]:
        own = NumberCell(
            number_cells(row | {"ci_low": None}, "own")[0], flags=row["flags"] if row["kind"] == START else ()
        )
        if row["kind"] == START:
            return [own, NumberCell(), NumberCell()]
        return [own, _estimate(row), NumberCell(_p_value(row["p_corrected"]))]

    own = overall.select(*EXPERIMENT, "round", "metric", subject="model", own="value")
    run = run.join(own, own.columns[:-1], "left", nulls_equal=True, maintain_order="left")
    run = run.sort("step", maintain_order=True).with_columns(pl.col("step").cast(pl.String))
    blocks = _blocks(run, ["step"], description, ["value", "change", "p"], cells)
    told = (
        f"Results of {title} over the training run “{run['training_run'][0]}”. Each change is from the first "
        "step with a value, paired on the items that the two share. p is corrected for the number of steps "
        "by Holm's method, and the intervals are not."
    )
    return _tables(f"{title} over training", run, ["step"], blocks, partial(_caption, description, told))


def _rank_tables(title: str, group: pl.DataFrame, description: Description) -> Iterable[str]:
    values = _for_print(group.filter(kind="value").with_columns(model="subject"), "model")
    ranks = {(r["subject"], r["metric"], r["round"]): r for r in group.filter(kind="rank").to_dicts()}

    def cells(row: Row) -> list[NumberCell]:
        rank = ranks.get((row["subject"], row["metric"], row["round"]))
        return [_estimate(row), _estimate(rank) if rank else NumberCell()]

    told = f"Results of {title}, on the items that all models share. Rank 1 is the largest."
    blocks = _blocks(values, ["model"], description, ["value", "rank"], cells)
    return _tables(title, values, ["model"], blocks, partial(_caption, description, told)) if blocks else ()


def _other_tables(title: str, rows: pl.DataFrame, description: Description) -> Iterator[str]:
    def cells(row: Row) -> list[NumberCell]:
        return [_estimate(row), NumberCell(counted_over(row))]

    def caption(shown: Sequence[Row]) -> str:
        kinds = (_KINDS[kind] for kind in dict.fromkeys(row["kind"] for row in shown))
        named = dict.fromkeys(
            meaning_of(r["metric"], r["unit"], description) for r in shown if r["unit"] != "r"
        )
        return " ".join(
            [f"Results of {title}, across models.", *kinds, *named, "Brackets give 95% intervals."]
        )

    keys = ["kind", "subject"]
    return _tables(title, rows, keys, _blocks(rows, keys, description, ["value", "over"], cells), caption)


def _experiments(frame: pl.DataFrame, catalog: Catalog) -> Iterator[tuple[str, pl.DataFrame, Description]]:
    for title, group in by_experiment(frame):
        yield title, group, catalog.of(*group.select("study", "probe").row(0)).description


def _for_print(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    short = without_folders(label for name in columns for label in frame[name].unique())
    return frame.with_columns(pl.col(columns).replace(short))


def _blocks(
    frame: pl.DataFrame,
    keys: Sequence[str],
    description: Description,
    columns: Sequence[str],
    cells: Callable[[Row], Sequence[NumberCell]],
) -> list[Block]:
    blocks = []
    frame = frame if "slice" in frame.columns else frame.with_columns(slice=pl.lit("all"))
    for (name, number, part), group in frame.group_by("metric", "round", "slice", maintain_order=True):
        family, rows = family_of(name), rounded_alike(group.to_dicts())
        headings = [
            family,
            name[len(family) + 1 :],
            description.metric(name).contrast,
            "" if number is None else f"round {number}",
            "" if part == "all" else part,
        ]
        by_labels = {tuple(row[key] for key in keys): cells(row) for row in rows}
        blocks.append(Block(list(filter(None, headings)), columns, by_labels, rows))
    return blocks


def _tables(
    title: str,
    frame: pl.DataFrame,
    keys: Sequence[str],
    blocks: Sequence[Block],
    caption: Callable[[Sequence[Row]], str],
) -> Iterator[str]:
    labels: list[Labels] = frame.select(keys).unique(maintain_order=True).rows()
    return tables(title, keys, labels, blocks, caption)


def _estimate(row: Row, name: str = "value") -> NumberCell:
    value, interval, _ = number_cells(row, name)
    return NumberCell(value, "" if row["ci_low"] is None else interval, row["flags"])


def _p_value(p: float | None) -> str:
    return "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _caption(description: Description, told: str, rows: Sequence[Row]) -> str:
    meanings = dict.fromkeys(meaning_of(r["metric"], r["unit"], description) for r in rows if r["unit"])
    counts = [row["n_items"] for row in rows if row["n_items"]] or [0]
    items = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    basis = f"Brackets give 95% intervals, from {items} item{'s' * (items != '1')}."
    return " ".join(filter(None, [description.question, told, *meanings, basis]))
