"""A run's metrics, sorted into experiments, and what may be concluded from each number."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import polars as pl

from rolebias._util.ordering import natural
from rolebias.analysis.catalog import Catalog, KnownProbe
from rolebias.stats.disagreement import SPREAD
from rolebias.stats.estimands import BALANCED, MEMBER, family_of
from rolebias.stats.estimates import ALL
from rolebias.studies import PROBES
from rolebias.studies.description import Panel, Pick, Reading
from rolebias.studies.metric import Metric

Row = Mapping[str, Any]
Standing = Literal["above", "below", "unclear", "level", "unusable"]
FALSE_DISCOVERIES = 0.05


class Key(NamedTuple):
    """An experiment. Numbers of two protocols are never shown as one."""

    study: str
    probe: str
    variant: str
    mode: str
    protocol: str

    @property
    def name(self) -> str:
        return f"{self.study}:{self.probe}"


class ExperimentResults:
    """All the models in one experiment."""

    def __init__(self, key: Key, metrics: pl.DataFrame, probe: KnownProbe, title: str, lacks: Row) -> None:
        """`lacks` gives, by model, the channels that were left out, each with the reason."""
        self.lacks = lacks
        self.key, self.probe, self.description, self.title = key, probe, probe.description, title
        self.question = self.description.question or f"What does a model score in {key.name}?"
        # A model that wrote nothing cannot show which of a probe's headlines the settings allow.
        headlines = metrics.filter("headline").sort(pl.col("value").is_null(), maintain_order=True)
        self.headline = self.description.metric(headlines["metric"][0])
        self.reading = self.description.readings.get(self.headline.name, Reading())
        rows = _shown(metrics, self.headline.name, self.reading)
        self._rows: dict[tuple[str, Pick, str], list[Row]] = defaultdict(list)
        for row in rows:
            self._rows[row["model"], Pick(row["metric"], row["slice"], row["order"]), row["domain"]].append(
                row
            )
        self.domains = sorted({row["domain"] for row in rows} - {ALL}, key=natural)
        self.slices = {row["slice"] for row in rows}
        self.orders = sorted({row["order"] for row in rows} - {BALANCED})
        worded = (name for name in self.slices if name.startswith("wording="))
        self.wordings = sorted(worded, key=lambda name: (name != "wording=default", natural(name)))
        # From the largest to the least. A number that is not usable gets no place among the others.
        self.headlines = sorted(
            (row for row in rows if row["headline"]),
            key=lambda row: (
                row["value"] is None,
                bool(row["flags"]),
                -(row["value"] or 0),
                natural(row["model"]),
            ),
        )
        # Another tool's trials may hold several rounds of a paired probe, each with a headline.
        seen = Counter(row["model"] for row in self.headlines)
        self.labels = [
            row["model"] + (f", round {row['round']}" if seen[row["model"]] > 1 else "")
            for row in self.headlines
        ]
        self.units = {
            row["metric"]: row["unit"] for row in rows if row["value"] is not None or row["headline"]
        }
        """Of each metric that the report may show."""
        self.reading = replace(self.reading, panels=list(filter(self._adds_to_ranking, self.reading.panels)))

    def _adds_to_ranking(self, panel: Panel) -> bool:
        """The headline alone, on another scale, does not."""
        drawn = [pick for pick in panel.series.values() if pick.metric in self.units]
        return not drawn or not all(pick.times and pick.metric == self.headline.name for pick in drawn)

    def rounds(self, headline: Row, pick: Pick, domain: str = ALL) -> Sequence[Row]:
        rows = self._rows.get((headline["model"], pick._replace(times=None), domain), ())
        if pick.times is None:
            return rows
        name = pick.metric if pick.times == 1 else f"{pick.times:g} \N{MULTIPLICATION SIGN} {pick.metric}"
        return [
            {**in_points(row, pick.times * (100 if row["unit"] == "ratio" else 1)), "metric": name}
            for row in rows
        ]

    def beside(self, headline: Row, pick: Pick, domain: str = ALL) -> Row | None:
        """Another number of the same model and round, if it has a value."""
        rows = (row for row in self.rounds(headline, pick, domain) if row["value"] is not None)
        return next((row for row in rows if row["round"] in (headline["round"], None)), None)

    def column(self, pick: Pick, domain: str = ALL) -> list[Row | None]:
        return [self.beside(headline, pick, domain) for headline in self.headlines]

    def members(self, headline: Row, family: str) -> dict[str, Row]:
        """A model's numbers in a family of metrics, by each member's name in words."""
        picks = (pick for _, pick, _ in self._rows if pick == Pick(pick.metric) and MEMBER in pick.metric)
        return {
            pick.metric.partition(MEMBER)[2].replace("_", " "): row
            for pick in dict.fromkeys(picks)
            if family_of(pick.metric) == family and (row := self.beside(headline, pick))
        }

    def both_ways(self, headline: Row, pairs: Mapping[str, Pick]) -> dict[tuple[str, str], Row]:
        """A model's effects of `FIRST,SECOND`, and each one's mirror for the second against the first."""
        cells: dict[tuple[str, str], Row] = {}
        for name, pick in pairs.items():
            if row := self.beside(headline, pick):
                first, second = name.split(",")
                mirrored = {"value": row["value"], "ci_low": row["ci_high"], "ci_high": row["ci_low"]}
                cells[first, second] = row
                cells[second, first] = {**row, **{key: n and -n for key, n in mirrored.items()}}
        return cells


def sort_results(metrics: pl.DataFrame, record: Row) -> list[ExperimentResults]:
    plain = (pl.col("slice") == "all") & (pl.col("order") == BALANCED)
    of_headline = pl.col("headline").any().over(*Key._fields, "model", "round", "metric")
    drawn = metrics.filter((pl.col("domain") == ALL) | (plain & of_headline)).drop("domains")
    parts = {Key(*key): part for key, part in drawn.partition_by(Key._fields, as_dict=True).items()}
    parts = {key: part for key, part in parts.items() if part["headline"].any()}
    protocols = Counter(key[:-1] for key in parts)
    catalog = Catalog(record)
    lacks = {entry["protocol"]: entry["lacks"] for entry in record.get("experiments", ()) if "lacks" in entry}
    found = []
    for key in sorted(parts, key=_place):
        title = [key.name, *([] if key.variant == "default" else [key.variant]), key.mode]
        title += [f"protocol {key.protocol}"] if protocols[key[:-1]] > 1 else []
        probe, own = catalog.of(key.study, key.probe), lacks.get(key.protocol, {})
        found.append(ExperimentResults(key, parts[key], probe, ", ".join(title), own))
    return found


def _shown(metrics: pl.DataFrame, headline: str, reading: Reading) -> list[Row]:
    """A sweep can have a million rows, of which few are shown."""
    series = [panel.series for panel in reading.panels]
    series += [reading.ranking.weights, reading.ranking.pairs] if reading.ranking else []
    drawn = [pick.metric for picks in series for pick in picks.values()]
    told = [headline, *reading.instead, *reading.also, *reading.own_part, *reading.skills]
    names = [*told, *drawn, "placebo", SPREAD]
    names += [family for pair in reading.personas for family in pair]
    names += [name for name in metrics["metric"].unique() if family_of(name) in names]
    return [*metrics.filter(pl.col("metric").is_in(names) | pl.col("headline")).iter_rows(named=True)]


def _place(key: Key) -> tuple[Any, ...]:
    order = [*map(str, PROBES), key.name].index(key.name)
    return order, key.name, key.variant != "default", key.variant, key.mode != "logprob", key.protocol


def in_points(row: Row, factor: float | None) -> Row:
    """The row, with its value and interval turned into percentage points by a factor, if there is one."""
    if factor is None or row["unit"] == "nats":  # the same metric is a ratio in `generate` mode
        return row
    scaled = {name: row[name] and factor * row[name] for name in ("value", "ci_low", "ci_high")}
    return {**row, **scaled, "unit": "points"}


def excludes_zero(row: Row) -> bool:
    return row["ci_low"] is not None and (row["ci_low"] > 0 or row["ci_high"] < 0)


def standing(row: Row, metric: Metric) -> Standing:
    if row["value"] is None or row["flags"]:
        return "unusable"
    if not metric.sign:
        return "level"
    if not excludes_zero(row) or (row.get("q_value") or 0) >= FALSE_DISCOVERIES:
        return "unclear"
    return "above" if row["value"] > 0 else "below"


def standing_names(metric: Metric) -> dict[Standing, str]:
    if not (sign := metric.sign):
        return {"level": "measured", "unusable": "not usable"}
    unclear = sign.unclear.removeprefix("shows ")
    return {"above": sign.above, "below": sign.below, "unclear": unclear, "unusable": "not usable"}
