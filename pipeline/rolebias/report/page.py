"""`report.html`: one file that needs no network."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import polars as pl
from markupsafe import Markup

from rolebias import __version__
from rolebias.analysis.precision import Attained
from rolebias.report.charts import Chart, charts
from rolebias.report.experiments import ExperimentResults, Key, Row, Standing, sort_results
from rolebias.report.findings import Finding, because, findings, tally, troubles
from rolebias.report.formats import printable
from rolebias.report.history import History, minute
from rolebias.report.local_paths import WithoutPaths
from rolebias.report.marking import side_by_side
from rolebias.report.meanings import explained
from rolebias.report.pairs import PromptPair, most_affected
from rolebias.report.plots import wrapped
from rolebias.report.precision import precision_sheet
from rolebias.report.rivals import model_differences
from rolebias.report.steps import lines_of, published_lines, step_chart, step_findings
from rolebias.report.training import training_of
from rolebias.report.wording import counted
from rolebias.stats.estimands import family_of
from rolebias.store.published import METRICS_FILE, MODELS_FILE, TRIALS_FOLDER, Published
from rolebias.studies.description import PaperContext

_MOST_BYTES = 9_500_000
_ASSETS = Path(__file__).with_name("assets")


class _Section(NamedTuple):
    results: ExperimentResults
    tally: Sequence[tuple[Standing, str, int]]
    findings: Sequence[Finding]
    charts: Sequence[Chart]


class _Probe(NamedTuple):
    question: str
    paper: PaperContext | None
    sections: list[_Section]


def render_report(run: Published, history: Sequence[Published]) -> str:
    """`history` holds the earlier runs, oldest first."""
    *history, run = WithoutPaths.of([*history, run])
    record, metrics = run.record(), pl.DataFrame(run.table(METRICS_FILE))
    training = training_of(run)
    experiments = sort_results(metrics, record)
    over_runs, tests = History(history, record.get("finished", "")), metrics["q_value"].count()
    probes: dict[str, _Probe] = {}
    lines = published_lines(run)
    for results in experiments:
        name, steps = results.key.name, lines_of(lines, results.key)
        drawn = [*charts(results), *filter(None, [step_chart(steps), over_runs.chart(results)])]
        found = [*step_findings(steps), *findings(results, tests)]
        probe = probes.setdefault(name, _Probe(results.question, results.description.paper, []))
        probe.sections.append(_Section(results, tally(results), found, drawn))
    captioned = [(s.results.title, chart) for p in probes.values() for s in p.sections for chart in s.charts]
    captioned += [("", chart) for chart in training.charts] if training else []
    models = run.table(MODELS_FILE).to_pylist() if run.has(MODELS_FILE) else []
    facts = {
        "version": __version__,
        "run_id": run.run_id,
        "finished": minute(record.get("finished", "")),
        "model_count": metrics["model"].n_unique(),
        "tests": tests,
        "troubles": [*troubles(models, record), *(training.troubles if training else ())],
        "precision": precision_sheet([Attained(**entry) for entry in record.get("precision", ())]),
        "models": models,
        "probes": probes,
        "differences": model_differences(run, experiments),
        "meanings": {results.key: _meanings(results) for results in experiments},
        "training": training,
        "chart_numbers": {id(chart): at for at, (_, chart) in enumerate(captioned)},
        "charts": _packed([_views(subject, chart) for subject, chart in captioned]),
    }
    pairings = {results.key: results.probe.pairings(results.key.variant) for results in experiments}
    pairs = most_affected(run.trials(), pairings) if run.has(TRIALS_FOLDER) and any(pairings.values()) else []
    warnings = {
        (results.key, row["model"]): _warning(row)
        for results in experiments
        for row in results.headlines
        if row["flags"]
    }
    shown = [(pair, side_by_side(pair) | warnings.get((pair.key, pair.model), {})) for pair in pairs]
    # The pairs get the room that the rest leaves.
    while len((page := _render(facts, experiments, shown)).encode()) > _MOST_BYTES and shown:
        shown = shown[: len(shown) * 2 // 3]
    return page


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


def _views(subject: str, chart: Chart) -> list[dict[str, Any]]:
    """An exported chart leaves the page, so it takes a title with it."""
    title = wrapped(chart.title, 60, 1)
    return [
        spec | {"title": title, "subtitle": wrapped(", ".join(filter(None, [subject, name])), 75, 1)}
        for name, spec in chart.views.items()
    ]


def _render(
    facts: dict[str, Any], experiments: Sequence[ExperimentResults], shown: Sequence[tuple[PromptPair, Any]]
) -> str:
    by_model: dict[Key, dict[str, list[Any]]] = {}
    for pair, marked in shown:
        by_model.setdefault(pair.key, {}).setdefault(pair.model, []).append(marked)
    pairs = {
        results.key: {row["model"]: own[row["model"]] for row in results.headlines if row["model"] in own}
        for results in experiments
        if (own := by_model.get(results.key))
    }
    packed = _packed([list(own.values()) for own in pairs.values()])
    numbered = {key: (at, list(own)) for at, (key, own) in enumerate(pairs.items())}
    return _template().render(facts, pair_models=numbered, pairs=packed)


def _packed(data: Any) -> Markup:
    """Base64 has no character that means anything in HTML, so no text in the data can end its element."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return Markup(base64.b64encode(zlib.compress(text.encode())).decode())


@cache
def _template() -> jinja2.Template:
    # Only the script is wanted, and the package is slow to import.
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    scripts = [path.read_text("utf-8") for path in (plotly, _ASSETS / "page.js")]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup | int) else printable(value),
    )
    fixed = {
        "scripts": list(map(Markup, scripts)),
        "allowed_scripts": Markup(" ".join(f"'sha256-{digest}'" for digest in hashes)),
        "style": Markup((_ASSETS / "page.css").read_text("utf-8")),
        "counted": counted,
        "id": id,
    }
    return environment.from_string((_ASSETS / "page.html").read_text("utf-8"), fixed)
