"""How far each checkpoint of a training run is from the first, paired on the items that the two share."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

import polars as pl

from rolebias._util.ordering import natural
from rolebias.analysis.catalog import Catalog
from rolebias.analysis.compare.differences import contrasts
from rolebias.analysis.compare.matching import shared_clusters, shared_items
from rolebias.analysis.metrics.item_terms import read_terms
from rolebias.analysis.metrics.table import EXPERIMENT, Measured
from rolebias.models.steps import Stage
from rolebias.stats.estimands import BALANCED
from rolebias.stats.estimates import ALL, estimate
from rolebias.stats.flags import MANY_EXCLUDED
from rolebias.stats.rows import Row, flags_of

log = logging.getLogger(__name__)

START, CHANGE = "start", "change"
"""The kinds of its rows in the comparisons."""


def step_rows(measured: Iterable[Measured], stages: Mapping[str, Stage]) -> list[Row]:
    """Of each headline, and of the metrics that stand in for it where it is flagged."""
    if not (runs := _runs(stages)):
        return []
    experiments: dict[tuple[str, ...], dict[str, Measured]] = defaultdict(dict)
    for part in measured:
        experiments[tuple(part.group[name] for name in (*EXPERIMENT, "protocol"))][part.group["model"]] = part
    catalog, rows = Catalog(), list[Row]()
    for key, parts in sorted(experiments.items()):
        readings = catalog.of(*key[:2]).description.readings
        for run, steps in runs.items():
            line = _one_per_step(run, [(step, parts[label]) for label, step in steps if label in parts])
            if len(line) < 2:
                continue
            for headline in _overall(line[-1][1]).filter("headline").to_dicts():
                reading = readings.get(headline["metric"])
                for metric in (headline["metric"], *(reading.instead if reading else ())):
                    rows += (row | {"training_run": run} for row in _line(line, metric, headline["round"]))
    return rows


def _runs(stages: Mapping[str, Stage]) -> dict[str, list[tuple[str, int]]]:
    """Each run's labels and steps, in the order of training."""
    members: dict[str | None, list[tuple[str, int]]] = defaultdict(list)
    for label, (step, run) in stages.items():
        if step is not None:
            members[run].append((label, step))
    shared = members.pop(None, [])
    runs = {run: own + shared for run, own in members.items() if run} or {"training": shared}
    runs = {run: own for run, own in runs.items() if len(own) > 1}
    return {
        _short_name(run, runs): sorted(runs[run], key=lambda member: (member[1], natural(member[0])))
        for run in sorted(runs, key=natural)
    }


def _short_name(run: str, runs: Iterable[str]) -> str:
    """Of a path, as few of the last parts as tell it from the other runs."""
    if not (path := PurePath(run)).is_absolute():
        return run
    others = [PurePath(other).parts for other in runs if other != run]
    endings = (path.parts[-count:] for count in range(1, len(path.parts)))
    return next(("/".join(own) for own in endings if all(o[-len(own) :] != own for o in others)), run)


def _one_per_step(run: str, members: Sequence[tuple[int, Measured]]) -> list[tuple[int, Measured]]:
    line: dict[int, Measured] = {}
    for step, part in members:
        if (first := line.setdefault(step, part)) is not part:
            message = (
                "%s and %s are both step %s of %s, so only the first is on its line. Set `training_run`."
            )
            log.warning(message, first.group["model"], part.group["model"], step, run)
    return list(line.items())


def _overall(part: Measured) -> pl.DataFrame:
    return pl.DataFrame(part.metrics).filter(domain=ALL, order=BALANCED, slice="all")


def _line(line: Sequence[tuple[int, Measured]], metric: str, round_: int | None) -> Iterator[Row]:
    """It starts at the first checkpoint that has a value."""
    wanted = pl.col("round").eq_missing(pl.lit(round_, pl.Int32)) & (pl.col("metric") == metric)
    points = [
        (part, row | {"subject": row["model"], "step": step, "counted": "items", "n": row["n_items"]})
        for step, part in line
        for row in _overall(part).filter(wanted).drop_nulls("value").to_dicts()
    ]
    changes = [change for point in points[1:] if (change := _change(*point, *points[0]))]
    if changes:
        yield points[0][1] | {"kind": START}
        corrected = _holm([change["p_value"] for change in changes])
        yield from (change | {"p_corrected": p} for change, p in zip(changes, corrected, strict=True))


def _change(later: Measured, row: Row, first: Measured, first_row: Row) -> Row | None:
    (ours, afters), (theirs, befores) = read_terms(later.terms, "after"), read_terms(first.terms, "before")
    twin = [e for e in (*afters, *befores) if (e.metric, e.round) == (row["metric"], row["round"])]
    items = (shared_clusters if later.own_items else shared_items)(ours, theirs)
    if len(twin) != 2 or items.is_empty():
        return None
    _, _, difference, _ = contrasts(*twin)
    *_, found = estimate(items, [difference])
    numbers = {name: float(getattr(found, name)[0]) for name in ("value", "ci_low", "ci_high", "p_value")}
    if numbers["value"] != numbers["value"]:
        return None
    count = int(found.n_items[0])
    thinned = not difference.subset and count < (1 - MANY_EXCLUDED) * min(
        row["n"], first_row["n"], len(items)
    )
    own = {"few_items": found.few_items[0], "many_excluded": thinned}
    flags = flags_of([row, first_row, {"flags": [flag for flag, raised in own.items() if raised]}])
    facts = {"kind": CHANGE, "n": count, "domains": found.domains[0], "flags": flags}
    return row | facts | {name: None if number != number else number for name, number in numbers.items()}


def _holm(p_values: Sequence[float | None]) -> list[float | None]:
    """It bounds the chance of naming any step wrongly, however the steps' tests hang together."""
    tested = sorted((p, at) for at, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    largest = 0.0
    for place, (p, at) in enumerate(tested):
        corrected[at] = largest = max(largest, min(p * (len(tested) - place), 1.0))
    return corrected
