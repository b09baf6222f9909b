"""Whether the models of an experiment differ from one another, item by item."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from rolebias.analysis.compare.differences import ModelPair, paired_differences
from rolebias.errors import InputError
from rolebias.report.experiments import FALSE_DISCOVERIES, ExperimentResults, Key, Row, excludes_zero
from rolebias.report.findings import amount, because
from rolebias.stats.bootstrap import RESAMPLES
from rolebias.stats.estimates import ALL
from rolebias.store.published import ITEMS_FILE, Published

log = logging.getLogger(__name__)

_MOST_MODELS_IN_FULL = 4
_LEAST_RESAMPLED_P = 2 / (RESAMPLES + 1)


def model_differences(run: Published, experiments: Sequence[ExperimentResults]) -> dict[Key, list[str]]:
    """Sentences on each experiment that has two models with a usable headline."""
    fields = {results: rows for results in experiments if len(rows := _usable(results)) > 1}
    if not (fields and run.has(ITEMS_FILE)):
        return {}
    pairs = [
        ModelPair(higher["model"], lower["model"], key.variant, None, (key.study, key.probe, key.mode))
        for results, rows in fields.items()
        for key in [results.key]
        for higher, lower in _telling_pairs(rows)
    ]
    try:
        table = paired_differences(run, run, pairs, {results.headline.name for results in fields})
    except InputError as error:
        log.warning("The report does not say whether the models differ: %s", error)
        return {}
    names = ("study", "probe", "variant", "mode", "metric", "round", "model", "baseline")
    found = {tuple(row[name] for name in names): row for row in table.filter(domain=ALL).to_dicts()}
    # The pairs are picked by their results, so those that are left out count too.
    tests = sum(math.comb(len(rows), 2) for rows in fields.values())

    def sentences(results: ExperimentResults, rows: Sequence[Row]) -> Iterator[str]:
        for higher, lower in (picked := _telling_pairs(rows)):
            models = higher["model"], lower["model"]
            row = found.get((*results.key[:-1], higher["metric"], higher["round"], *models))
            yield "{} and {} ".format(*models) + _verdict(row, results.description.ratio, tests)
        if len(picked) < (count := math.comb(len(rows), 2)):
            yield (
                f"Of {count:,} pairs, these are the highest and the lowest, the two highest, and the two "
                "lowest. rolebias compare gives any other."
            )

    return {results.key: list(sentences(results, rows)) for results, rows in fields.items()}


def _usable(results: ExperimentResults) -> list[Row]:
    """From the highest to the lowest, in the last round."""
    last = max(row["round"] or 0 for row in results.headlines)
    return [
        row
        for row in results.headlines
        if row["value"] is not None and not row["flags"] and (row["round"] or 0) == last
    ]


def _telling_pairs(rows: Sequence[Row]) -> list[tuple[Row, Row]]:
    if len(rows) <= _MOST_MODELS_IN_FULL:
        return list(combinations(rows, 2))
    return [(rows[0], rows[-1]), (rows[0], rows[1]), (rows[-2], rows[-1])]


def _verdict(row: Row | None, ratio: str, tests: int) -> str:
    if not row or row["difference"] is None:
        return "cannot be compared item by item."
    if row["flags"]:
        return f"cannot be compared on the items that they share, because {because(row['flags'])}."
    gap = amount({**row, "value": row["difference"]}, ratio)
    stated = f"the first's {row['metric']} less the second's is {gap}."
    if not excludes_zero(row):
        return f"do not clearly differ: {stated}"
    if _p_value(row) * tests >= FALSE_DISCOVERIES:
        return f"do not clearly differ once this run's {tests:,} pairs are allowed for: {stated}"
    return f"differ: {stated}"


def _p_value(row: Row) -> float:
    """Resampling cannot give one as small as hundreds of pairs need, so Student's tail goes on from there."""
    from scipy.special import stdtr, stdtrit

    if row["p_value"] > _LEAST_RESAMPLED_P * 1.001:
        return float(row["p_value"])
    size, freedom = abs(row["difference"]), max(row["n_clusters"] - 1, 1)
    margin = size - min(abs(row["ci_low"]), abs(row["ci_high"]))
    tail = stdtr(freedom, -size / margin * stdtrit(freedom, 0.975)) if margin > 0 else 0
    return float(min(row["p_value"], 2 * tail))
