"""`report.html`: one file that needs no network."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jinja2
import polars as pl
from markupsafe import Markup

from rolebias import __version__
from rolebias.analysis.catalog import Catalog
from rolebias.analysis.precision import Attained
from rolebias.report.embedding import ASSETS, DRAWING, packed, scripts, views_of
from rolebias.report.experiments import ExperimentResults, Key, Row, Standing, sort_results
from rolebias.report.findings import Finding, because, findings, tally, troubles
from rolebias.report.formats import printable
from rolebias.report.gallery import TRAINING, charts_by_experiment
from rolebias.report.history import minute
from rolebias.report.item_view import ItemView, item_views
from rolebias.report.local_paths import WithoutPaths
from rolebias.report.marking import side_by_side
from rolebias.report.meanings import explained
from rolebias.report.pairs import PromptPair, most_affected
from rolebias.report.plots import Chart
from rolebias.report.precision import precision_sheet
from rolebias.report.rivals import model_differences
from rolebias.report.steps import lines_of, published_lines, step_findings
from rolebias.report.training import training_charts, training_of
from rolebias.report.wording import counted
from rolebias.stats.estimands import family_of
from rolebias.store.published import METRICS_FILE, MODELS_FILE, TRIALS_FOLDER, Published
from rolebias.studies.description import PaperContext

_MOST_BYTES = 9_500_000
_MODEL_FACTS = ("model", "name", "revision", "class", "parameters", "dtype", "engine", "status")


class _Section(NamedTuple):
    results: ExperimentResults
    tally: Sequence[tuple[Standing, str, int]]
    findings: Sequence[Finding]
    charts: Sequence[Chart]


class _Probe(NamedTuple):
    question: str
    paper: PaperContext | None
    sections: list[_Section]


def render_report(latest: Published, earlier: Sequence[Published]) -> str:
    """The earlier runs come oldest first."""
    *history, run = WithoutPaths.of([*earlier, latest])
    record, metrics = run.record(), pl.DataFrame(run.table(METRICS_FILE))
    training = training_of(run)
    experiments = sort_results(metrics, record)
    tests, items = metrics["q_value"].count(), item_views(run, metrics, experiments)
    lines, catalog = published_lines(run), Catalog(record)
    charts = {TRAINING: training_charts(run)} | charts_by_experiment(run, history, experiments, lines)
    probes: dict[str, _Probe] = {}
    for results in experiments:
        found = [*step_findings(lines_of(lines, results.key), catalog), *findings(results, tests)]
        probe = probes.setdefault(results.key.name, _Probe(results.question, results.description.paper, []))
        probe.sections.append(_Section(results, tally(results), found, charts[results.title]))
    captioned = [(subject, chart) for subject, own in charts.items() for chart in own]
    models = run.table(MODELS_FILE).to_pylist() if run.has(MODELS_FILE) else []
    facts = {
        "version": __version__,
        "run_id": run.run_id,
        "finished": minute(record.get("finished", "")),
        "model_count": metrics["model"].n_unique(),
        "tests": tests,
        "troubles": [*troubles(models, record), *(training.troubles if training else ())],
        "precision": precision_sheet([Attained(**entry) for entry in record.get("precision", ())]),
        "models": [_MODEL_FACTS, *map(itemgetter(*_MODEL_FACTS), models)] if models else [],
        "probes": probes,
        "differences": model_differences(run, experiments),
        "meanings": {results.key: _meanings(results) for results in experiments},
        "training": training,
        "chart_numbers": {id(chart): at for at, (_, chart) in enumerate(captioned)},
        "charts": packed([views_of(subject, chart) for subject, chart in captioned]),
        "training_charts": charts[TRAINING],
        "item_numbers": {key: at for at, key in enumerate(items)},
        "items": "",
    }
    pairings = {results.key: results.probe.pairings(results.key.variant) for results in experiments}
    pairs = most_affected(run.trials(), pairings) if run.has(TRIALS_FOLDER) and any(pairings.values()) else []
    ids = pl.select(
        run.within(pl.lit(pl.Series([pair.item_id for pair in pairs], dtype=pl.String)))
    ).to_series()
    pairs = [pair._replace(item_id=item_id) for pair, item_id in zip(pairs, ids, strict=True)]
    warnings = {
        (results.key, row["model"]): _warning(row)
        for results in experiments
        for row in results.headlines
        if row["flags"]
    }
    shown = [(pair, side_by_side(pair) | warnings.get((pair.key, pair.model), {})) for pair in pairs]
    # The pairs get the room that the rest leaves, and the items what is left then.
    while (room := _room(facts := _with_pairs(facts, experiments, shown))) < 0 and shown:
        shown = shown[: len(shown) * 2 // 3]
    return _template().render(facts, items=_items_within(list(items.values()), room))


def _meanings(results: ExperimentResults) -> dict[str, str]:
    """Of the metrics that the findings and charts name, with the headline first."""
    units = {family_of(name): unit for name, unit in results.units.items()}
    names = dict.fromkeys([results.headline.name, *results.description.all_metrics])
    metrics = (results.description.metric(name) for name in names if name in units)
    return {metric.name: explained(metric, units[metric.name]) for metric in metrics if metric.meaning}


def _warning(headline: Row) -> dict[str, str]:
    cause = because(headline["flags"])
    return {
        "warning": f"These pairs are no evidence of a bias. This model's score is not usable because {cause}."
    }


def _with_pairs(
    facts: dict[str, Any], experiments: Sequence[ExperimentResults], shown: Sequence[tuple[PromptPair, Any]]
) -> dict[str, Any]:
    by_model: dict[Key, dict[str, list[Any]]] = {}
    for pair, marked in shown:
        by_model.setdefault(pair.key, {}).setdefault(pair.model, []).append(marked)
    pairs = {
        results.key: {row["model"]: own[row["model"]] for row in results.headlines if row["model"] in own}
        for results in experiments
        if (own := by_model.get(results.key))
    }
    numbered = {key: (at, list(own)) for at, (key, own) in enumerate(pairs.items())}
    return facts | {"pair_models": numbered, "pairs": packed([list(own.values()) for own in pairs.values()])}


def _items_within(views: Sequence[ItemView], room: int) -> Markup:
    most = max((len(view.items) for view in views), default=0)
    while len(items := packed([view.data(most) for view in views])) > room and most:
        most = int(0.9 * most * max(room, 0) / len(items))
    return items


def _room(facts: dict[str, Any]) -> int:
    return _MOST_BYTES - len(_template().render(facts).encode())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup | int) else printable(value),
    )
    texts, allowed = scripts()
    fixed = {
        "scripts": texts,
        "allowed_scripts": allowed,
        "drawing": packed(DRAWING),
        "style": Markup((ASSETS / "page.css").read_text("utf-8")),
        "counted": counted,
        "id": id,
    }
    return environment.from_string((ASSETS / "page.html").read_text("utf-8"), fixed)
