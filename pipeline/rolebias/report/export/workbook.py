"""A run as a workbook: which sheets it has, and what is on them."""

import logging
from collections.abc import Mapping

import polars as pl

from rolebias.analysis import training_conclusions
from rolebias.analysis.item_effects import SUBJECT, Terms
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.results import failures, items_of, published_of
from rolebias.analysis.selection import selected
from rolebias.errors import InputError
from rolebias.report.export.chosen import Chosen
from rolebias.report.export.places import local_file
from rolebias.report.export.xlsx import require_replaceable, write_sheets
from rolebias.report.meanings import explained, flag_words
from rolebias.report.sheets import shown_metrics
from rolebias.report.training import arm_of
from rolebias.stats.estimands import family_of
from rolebias.stats.estimates import ALL
from rolebias.stats.flags import MEANINGS
from rolebias.store.published import COMPARISONS_FILE, ITEMS_FILE, TRIALS_FOLDER
from rolebias_schemas.tables import DESCRIBED
from rolebias_schemas.training_tables import EFFECTS_FILE, SHIFTS_FILE

log = logging.getLogger(__name__)

_RESULT = ("metric", "value", "ci_low", "ci_high", "unit", "flags")
_TEXT = pl.String()


def export_workbook(chosen: Chosen, out: str) -> str:
    path = local_file(out)
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"--out {out} must end in .xlsx, or spreadsheet programs will not open it.")
    require_replaceable(path)
    items, comparisons = _items(chosen), _comparisons(chosen)
    training = {
        "Effects": _of_training(chosen, EFFECTS_FILE, "arm", "difference"),
        "Shifts": _of_training(chosen, SHIFTS_FILE, "model", "shift"),
    }
    training = {title: frame for title, frame in training.items() if not frame.is_empty()}
    sheets = {
        "Headlines": _headlines(chosen),
        "Metrics": _result_first(chosen.rows, "model", *EXPERIMENT, "round", "domain", "order", "slice"),
        "Items": items,
        "Comparisons": _result_first(comparisons, *EXPERIMENT, "kind", "subject"),
        **training,
        "Models": _models(chosen),
        "Meanings": _meanings(chosen, comparisons, training),
    }
    sheets = {title: frame for title, frame in sheets.items() if not frame.is_empty()}
    write_sheets(path, sheets | {"About": _about(chosen, list(sheets))}, prose=("Meanings", "About"))
    return str(path)


def _result_first(frame: pl.DataFrame, *keys: str, value: str = "value") -> pl.DataFrame:
    """A number's flags are on the same screen as the number."""
    first = [*keys, *(value if name == "value" else name for name in _RESULT)]
    return frame if frame.is_empty() else frame.select(*first, pl.exclude(first))


def _headlines(chosen: Chosen) -> pl.DataFrame:
    """Where metrics or domains are asked for, it has what `show` prints of them."""
    names, domains = chosen.filters.get("metric", ()), chosen.filters.get("domain", ())
    rows = chosen.rows if names or domains else chosen.rows.filter("headline")
    rows = shown_metrics(rows, names, ["domain"] if domains else [], chosen.catalog)
    listed = rows.to_dicts()
    rows = rows.with_columns(
        title=pl.Series([chosen.metric(row).title for row in listed], dtype=_TEXT),
        flags=pl.Series([flag_words(row["flags"]) for row in listed], dtype=_TEXT),
        reading=pl.Series([chosen.metric(row).direction for row in listed], dtype=_TEXT),
    )
    usual = {"round": None, "domain": ALL, "slice": "all"}
    keys = [name for name, plain in usual.items() if set(rows[name]) != {plain}]
    counts = ("p_value", "q_value", "n_items", "n_excluded")
    return rows.select("model", *EXPERIMENT, *keys, *_RESULT, *counts, "title", "reading")


def _items(chosen: Chosen) -> pl.DataFrame:
    results, filters = chosen.results, dict(chosen.filters)
    if not published_of(results).has(ITEMS_FILE):
        return pl.DataFrame()
    # The headline is a row of the mean over domains.
    domains = filters.pop("domain", ())
    rows, named = selected(results.metrics, **filters), bool(filters.get("metric"))
    if named and not _has_means(Terms(published_of(results)), rows):
        log.warning("There is no sheet of items, since none of these metrics is a mean over items.")
        return pl.DataFrame()
    items = items_of(results, rows, named=named)
    return items.filter(items["domain"].is_in(domains)) if domains and ALL not in domains else items


def _has_means(terms: Terms, rows: pl.DataFrame) -> bool:
    return any(
        {estimand.metric for estimand in terms.of(subject)[1]} & set(own["metric"])
        for subject, own in rows.group_by(SUBJECT)
    )


def _comparisons(chosen: Chosen) -> pl.DataFrame:
    if not published_of(chosen.results).has(COMPARISONS_FILE):
        return pl.DataFrame()
    rows = chosen.results.comparisons.join(chosen.rows, EXPERIMENT, "semi", maintain_order="left")
    for wanted, column in (("model", "subject"), ("metric", "metric")):
        if chosen.filters.get(wanted):
            rows = rows.filter(pl.col(column).is_in(chosen.rows[wanted].unique().to_list()))
    return rows


def _of_training(chosen: Chosen, name: str, subject: str, value: str) -> pl.DataFrame:
    """An arm is kept if any of its adapters is among the chosen models."""
    if not (run := published_of(chosen.results)).has(name):
        return pl.DataFrame()
    kept = chosen.rows.with_columns(
        arm=pl.col("model").replace({m: arm_of(m) for m in chosen.rows["model"].unique()})
    )
    keys = [subject, *EXPERIMENT, *(column for column in ("metric", "domain") if chosen.filters.get(column))]
    rows = pl.DataFrame(run.table(name)).join(kept, keys, "semi", maintain_order="left")
    rows = rows.with_columns(pl.selectors.list().cast(pl.List(_TEXT)))
    judged = ["conclusion"] if "conclusion" in rows.columns else []
    return _result_first(rows, subject, *judged, "kind", *EXPERIMENT, "round", "domain", value=value)


def _models(chosen: Chosen) -> pl.DataFrame:
    """Columns that no model fills are left out."""
    models = chosen.results.models
    if chosen.filters.get("model"):
        models = models.filter(pl.col("model").is_in(chosen.rows["model"].unique().to_list()))
    filled = [column.name for column in models if column.count()]
    # Their entries hold commas.
    return models.select(filled).with_columns(pl.selectors.list().list.join("; "))


def _meanings(
    chosen: Chosen, comparisons: pl.DataFrame, training: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    rows: dict[tuple[str, str, str, str], None] = {}
    for row in chosen.rows.unique(
        ["study", "probe", "metric", "unit"], keep="first", maintain_order=True
    ).to_dicts():
        metric = chosen.metric(row | {"metric": family_of(row["metric"])})
        meaning = explained(metric, row["unit"]) if metric.meaning else "Its study does not describe it."
        rows["metric", metric.name, f"{row['study']}:{row['probe']}", meaning] = None
    frames = (chosen.rows, comparisons, *training.values())
    flagged = [frame["flags"].to_list() for frame in frames if not frame.is_empty()]
    raised = {flag for column in flagged for flags in column for flag in flags}
    for flag, note in (MEANINGS | training_conclusions.FLAG_MEANINGS).items():
        if flag in raised:
            words = flag_words([flag])
            rows["flag", flag, "", f"{words[0].upper()}{words[1:]}: {note.replace('`', '')}."] = None
    (columns,) = (columns for title, _, columns in DESCRIBED if title == "Metrics")
    for name in ("domain", "order", "slice", "p_value", "q_value", "n_items", "n_excluded"):
        rows["column", name, "", columns[name][1].replace("`", "")] = None
    rows["column", "ci_low, ci_high", "", "The ends of the 95% interval."] = None
    rows["column", "flags", "", "Reasons not to trust the number. Flagged rows are shaded."] = None
    effect = "In Items, the item's part in the metric. Its mean in a domain is the metric there."
    rows["column", "effect", "", effect] = None
    for title, _, columns in DESCRIBED:
        for name, (_, meaning) in columns.items() if title in training else ():
            if not meaning.startswith("As in the") or ";" in meaning:
                rows["column", name, "", f"In {title}: {meaning.replace('`', '')}"] = None
    for name, meaning in training_conclusions.MEANINGS.items() if "Effects" in training else ():
        rows["conclusion", name, "", f"{meaning[0].upper()}{meaning[1:].replace('`', '')}."] = None
    return pl.DataFrame(list(rows), dict.fromkeys(("kind", "name", "probe", "meaning"), _TEXT), orient="row")


def _about(chosen: Chosen, titles: list[str]) -> pl.DataFrame:
    results = chosen.results
    rows = [("run", results.run_id or "None: `aggregate` wrote these numbers."), ("rolebias", chosen.version)]
    rows += ((f"only this {column}", name) for column, names in chosen.filters.items() for name in names)
    rows += (("failed model", f"{model}: {error}") for model, error in failures(results).items())
    if results.record.get("stopped"):
        rows.append(("stopped", "The run was stopped. Only the models that had finished have numbers."))
    if "Items" in titles and not published_of(results).has(TRIALS_FOLDER):
        rows.append(
            ("items", "Texts and replies are missing, since only a sweep's latest run keeps its trials.")
        )
    return pl.DataFrame(rows, dict.fromkeys(("about", "fact"), _TEXT), orient="row")
