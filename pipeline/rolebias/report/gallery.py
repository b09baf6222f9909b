"""All the charts of a run, for its report and for `rolebias figure`."""

from collections.abc import Sequence

from rolebias.report.charts import charts
from rolebias.report.experiments import ExperimentResults
from rolebias.report.history import History
from rolebias.report.plots import Chart
from rolebias.report.steps import StepLine, lines_of, step_chart
from rolebias.store.published import Published

TRAINING = "training"
"""What the charts of `train` are of, where the others have an experiment's title."""


def charts_by_experiment(
    run: Published,
    history: Sequence[Published],
    experiments: Sequence[ExperimentResults],
    lines: Sequence[StepLine],
) -> dict[str, list[Chart]]:
    """By each experiment's title. `history` holds the earlier runs, oldest first."""
    over_runs = History(history, run.record().get("finished", ""))
    found = {}
    for results in experiments:
        over_time = step_chart(lines_of(lines, results.key)), over_runs.chart(results)
        found[results.title] = [*charts(results), *filter(None, over_time)]
    return found


def subtitles(subject: str, chart: Chart, view: str) -> list[str]:
    """For a chart that leaves the page. A heat map has no axes to say what its rows and columns are."""
    named = ", ".join(filter(None, [subject, view]))
    return [named, chart.note] if chart.views[view].form == "grid" else [named]
