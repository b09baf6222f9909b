"""Each model's headline over the runs of one output folder."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from rolebias.errors import InputError
from rolebias.report.experiments import ExperimentResults, Key, Row
from rolebias.report.plots import STYLES, Chart, Plot, Series
from rolebias.report.wording import shortened
from rolebias.store.published import METRICS_FILE, Published

log = logging.getLogger(__name__)

_MOST_RUNS = 30
_Place = tuple[str, ...]
"""An experiment, in whichever protocol."""


class History:
    def __init__(self, earlier: Sequence[Published], finished: str) -> None:
        self._times: list[str] = []
        self._rows: dict[_Place, dict[tuple[str, int], Row]] = defaultdict(dict)
        for run in earlier[1 - _MOST_RUNS :]:
            try:
                time, metrics = run.record().get("finished", ""), pl.DataFrame(run.table(METRICS_FILE))
            except InputError as error:
                log.warning("The report leaves out an earlier run: %s", error)
                continue
            for row in metrics.filter("headline").drop_nulls("value").iter_rows(named=True):
                self._rows[tuple(row[name] for name in Key._fields[:-1])][row["model"], len(self._times)] = (
                    row
                )
            self._times.append(minute(time))
        self._times.append(minute(finished))

    def chart(self, results: ExperimentResults) -> Chart | None:
        earlier, now = self._rows[results.key[:-1]], len(self._times) - 1
        rows = earlier | {(row["model"], now): row for row in results.headlines if row["value"] is not None}
        before = {model for model, _ in earlier}
        models = list(dict.fromkeys(row["model"] for row in results.headlines))
        if before.isdisjoint(models):
            return None
        runs = sorted({now, *(run for _, run in earlier)})
        names, views = dict(zip(models, shortened(models), strict=True)), {}
        for start in range(0, len(models), len(STYLES)):
            group = models[start : start + len(STYLES)]
            series = [
                Series(names[model], style, [rows.get((model, run)) for run in runs])
                for model, style in zip(group, STYLES, strict=False)
            ]
            view = Plot("lines", [self._times[run] for run in runs], series, across="run, by its end (UTC)")
            listed = f"Ranked {start + 1} to {start + len(group)}: {', '.join(names[m] for m in group)}"
            views[listed if len(models) > len(STYLES) else ""] = view
        note = f"{results.headline.name}, with 95% intervals."
        if len({row["protocol"] for row in rows.values()}) > 1:
            note += " A line breaks where the prompts or the scoring changed: its two sides do not compare."
        return Chart("Change over runs", note, views, wide=True)


def minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")
