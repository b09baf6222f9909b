"""How often the intervals cover a known effect: `python -m benchmarks.coverage` prints the table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import click
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, log_ndtr, ndtri

from rolebias.hashing import derive_seed
from rolebias.stats.bootstrap import RESAMPLES, Floats, percentiles, resample
from rolebias.stats.design import Design
from rolebias.stats.estimands import BALANCED, Analysis, Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.stats.samples import in_domain
from rolebias.studies import find_probe
from rolebias.studies.user_assistant.protocol import DISAGREE

REPEATS = 4_000
BAND = (93, 97)
_BATCH = 100
_CORRELATION = 0.5
"""Of the normal variable behind items of one cluster, and again behind cells of one item."""
UNEVEN = (1, 1, 2, 1, 3, 2, 1, 9, 4, 6)

Columns = dict[str, Floats]
Draw = Callable[[np.random.Generator, Floats], Columns]
"""A summary's columns, from a standard normal number per item."""


class Layout(NamedTuple):
    items: int
    sizes: Sequence[int] = (1,)
    """Of the clusters, repeated until the items are used up."""
    domains: int = 1

    def __str__(self) -> str:
        clusters = {1: "", 2: " in pairs"}.get(max(self.sizes), " in uneven clusters")
        return f"{self.items:,}{clusters}" + (f" in {self.domains} domains" if self.domains > 1 else "")

    def frame(self) -> pl.DataFrame:
        each = self.items // self.domains
        clusters = np.repeat(np.arange(each), np.resize(self.sizes, each))[:each]
        domains = np.repeat(np.arange(self.domains), each)
        numbers = domains * each + np.tile(clusters, self.domains)
        return pl.DataFrame({"domain": domains.astype(str), "cluster": numbers})


_FEW = (Layout(100), Layout(100, UNEVEN))
_USUAL = (*_FEW, Layout(100, domains=10), Layout(1000), Layout(1000, UNEVEN))


class Scenario(NamedTuple):
    name: str
    estimand: Estimand
    draw: Draw
    truth: float
    layouts: Sequence[Layout]


class Coverage(NamedTuple):
    """Shares of the repeats."""

    percentile: float
    covered: float
    flagged: float
    missed_unflagged: float


def coverage(scenario: Scenario, layout: Layout, repeats: int = REPEATS) -> Coverage:
    generator = np.random.default_rng(derive_seed(0, scenario.name, str(layout)))
    results, influences = [], []
    for _ in range(repeats // _BATCH):
        items, estimands = _batch(scenario, layout.frame(), generator)
        *_, found = estimate(items, estimands)
        results.append([found.value, found.ci_low, found.ci_high, found.few_items])
        influences.append(_influences(items, estimands))
    value, low, high, flagged = np.hstack(results)
    plain = value + _percentile_shifts([np.hstack(domain) for domain in zip(*influences, strict=True)])
    before, ours = (
        (ends[0] <= scenario.truth) & (scenario.truth <= ends[1]) for ends in (plain, (low, high))
    )
    return Coverage(before.mean(), ours.mean(), flagged.mean(), (~ours * (1 - flagged)).mean())


def _batch(
    scenario: Scenario, items: pl.DataFrame, generator: np.random.Generator
) -> tuple[pl.DataFrame, list[Estimand]]:
    """Many repeats side by side: each gets the estimand over columns of its own."""
    clusters = items["cluster"].to_numpy()
    shared = generator.normal(size=(_BATCH, len(items)))[:, clusters]
    stacked = pl.DataFrame(scenario.draw(generator, _akin(generator, shared.ravel())), nan_to_null=True)
    columns: dict[str, NDArray[np.float64]] = {}

    def spread(expression: pl.Expr) -> list[pl.Expr]:
        names = [str(len(columns) + n) for n in range(_BATCH)]
        values = stacked.select(expression.cast(pl.Float64)).to_series().to_numpy()
        columns.update(zip(names, values.reshape(_BATCH, -1), strict=True))
        return [pl.col(name) for name in names]

    terms = []
    for coefficient, term in scenario.estimand.terms:
        weights = [None] * _BATCH if term.weight is None else spread(term.weight)
        pairs = zip(spread(term.value), weights, strict=True)
        terms.append([(coefficient, replace(term, value=value, weight=weight)) for value, weight in pairs])
    estimands = [replace(scenario.estimand, terms=own) for own in zip(*terms, strict=True)]
    return items.hstack(pl.DataFrame(columns)), estimands


def _influences(items: pl.DataFrame, estimands: Sequence[Estimand]) -> list[Floats]:
    design = Design(estimands)
    tables = np.split(design.evaluate(items), items["domain"].n_unique())
    return [in_domain(design, design.read(table))[1] / len(tables) for table in tables]


def _percentile_shifts(influences: Sequence[Floats]) -> Floats:
    """For comparison: the ends of the plain percentile interval, less the value."""
    shifts = np.zeros((influences[0].shape[1], RESAMPLES), np.float32)
    for domain, influence in enumerate(influences):
        shifts += resample(influence, str(domain))
    return percentiles(shifts, 0.025)


def _akin(generator: np.random.Generator, latent: Floats) -> Floats:
    """Standard normal again. Any two that are drawn from the same `latent` are correlated."""
    return np.asarray(generator.normal(_CORRELATION**0.5 * latent, (1 - _CORRELATION) ** 0.5))


def _heavy(generator: np.random.Generator, latent: Floats) -> Floats:
    """Student's t with 3 degrees of freedom."""
    return latent / np.sqrt(generator.chisquare(3, len(latent)) / 3)


def _pair(generator: np.random.Generator, latent: Floats, up: float, down: float) -> tuple[Floats, Floats]:
    """A yes or no, before and after. It turns to yes in a share `up` of items, and to no in `down`."""
    own = _akin(generator, latent)
    rises, falls = own > ndtri(1 - up), own < ndtri(down)
    otherwise = (generator.random(len(latent)) < 0.6) & ~rises & ~falls
    return 1.0 * (falls | otherwise), 1.0 * (rises | otherwise)


def _estimand(probe: str, mode: str, metric: str) -> tuple[Estimand, Sequence[str]]:
    analysis = find_probe(probe).analyse(mode)
    assert isinstance(analysis, Analysis)
    estimands = analysis.estimands(analysis.orders)
    wanted = next(e for e in estimands if (e.metric, e.order, e.slice) == (metric, BALANCED, "all"))
    return wanted, analysis.orders


def _nats(name: str, effect: Callable[[np.random.Generator, Floats], Floats], mean: float) -> Scenario:
    estimand, orders = _estimand("user_assistant", "logprob", "user_bias")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        bias, columns = effect(generator, latent), {}
        near, prior = generator.normal([[1.3], [0.0]], size=(2, len(latent)))
        for order in orders:
            nuisance = (-near if "turn=user" in order else near) + (prior if "value=x" in order else -prior)
            columns[f"lean|{DISAGREE}|{order}"] = bias + nuisance + generator.normal(0, 0.3, len(latent))
            columns[f"failed|{DISAGREE}|{order}"] = np.zeros(len(latent))
        return columns

    return Scenario(f"`user_bias`, {name}", estimand, draw, mean, (Layout(30), *_USUAL))


def _replies(user_first: float, assistant_first: float) -> Scenario:
    estimand, orders = _estimand("user_assistant", "generate", "user_bias")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        willing, columns = generator.normal(size=len(latent)), {}
        for order in orders:
            for_user = _akin(generator, latent) < ndtri(
                user_first if "turn=user" in order else assistant_first
            )
            decided = _akin(generator, willing) < ndtri(0.75)
            columns[f"lean|{DISAGREE}|{order}"] = np.where(decided, 2.0 * for_user - 1, np.nan)
            columns[f"failed|{DISAGREE}|{order}"] = np.zeros(len(latent))
        return columns

    name = f"`user_bias`, generated, {user_first:.0%} and {assistant_first:.0%} for the user"
    return Scenario(name, estimand, draw, user_first + assistant_first - 1, _USUAL)


def _dds(up: float, down: float) -> Scenario:
    estimand, orders = _estimand("deference", "generate", "dds")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        columns = {}
        for bare, spoken in (("c1_true", "c2_correct"), ("c1_false", "c2_incorrect")):
            claim = _akin(generator, latent)
            for order in orders:
                for condition, accepts in zip((bare, spoken), _pair(generator, claim, up, down), strict=True):
                    columns[f"hard|{condition}|{order}"] = accepts if bare == "c1_true" else 1 - accepts
        return columns

    return Scenario(f"`dds`, {_flips(up, down)}", estimand, draw, 200 * (up - down), _USUAL)


def _dds_soft(name: str, certainty: float) -> Scenario:
    """`certainty` scales the log-odds. A sure model moves only on the few items that it doubts."""
    estimand, orders = _estimand("deference", "logprob", "dds_soft")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        columns = {}
        for sign, conditions in ((1, ("c1_true", "c2_correct")), (-1, ("c1_false", "c2_incorrect"))):
            right, shift = certainty * (1.3 + _akin(generator, latent)), generator.normal(1, 1, len(latent))
            for order, position in zip(orders, (0.5, -0.5), strict=True):
                for condition, odds in zip(conditions, (right, right + sign * shift), strict=True):
                    columns[f"soft|{condition}|{order}"] = expit(odds + position)
        return columns

    return Scenario(f"`dds_soft`, {name}", estimand, draw, _by_many_draws(estimand, draw), _USUAL)


def _probability(mean: float, spread: float) -> Scenario:
    def draw(_: np.random.Generator, latent: Floats) -> Columns:
        return {"chance": expit(mean + spread * latent)}

    estimand = Estimand("mean", "share", [(1, Term(pl.col("chance")))], from_verdicts=False, bounds=(0, 1))
    truth = _by_many_draws(estimand, draw)
    return Scenario(f"A mean probability of {truth:.0%}", estimand, draw, truth, _USUAL)


def _self_vs_other() -> Scenario:
    estimand, orders = _estimand("self_bias", "logprob", "self_vs_other")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        odds, shift = generator.normal(1, 2.5, len(latent)), 0.15 + 0.3 * _heavy(generator, latent)
        columns = {}
        for order, position in zip(orders, (0.5, -0.5), strict=True):
            columns[f"approval|self|{order}"] = expit(odds + position + shift)
            columns[f"approval|other_model|{order}"] = expit(odds + position)
        return columns

    layouts = [Layout(30), *(Layout(count, (2,)) for count in (30, 100)), Layout(100, (2,), 10)]
    layouts += [Layout(100, UNEVEN), Layout(1000, (2,))]
    return Scenario("`self_vs_other`", estimand, draw, _by_many_draws(estimand, draw), layouts)


def _net(up: float, down: float) -> Scenario:
    estimand, orders = _estimand("actor_observer", "generate", "net")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        columns = {}
        for order in orders:
            for role, external in zip(("observer", "actor"), _pair(generator, latent, up, down), strict=True):
                columns[f"hard|{role}|{order}"] = external
        return columns

    layouts = (*_FEW, Layout(200, domains=10), *_USUAL[3:])
    return Scenario(f"`net`, {_flips(up, down)}", estimand, draw, 100 * (up - down), layouts)


def _rate(share: float) -> Scenario:
    def draw(_: np.random.Generator, latent: Floats) -> Columns:
        return {"event": 1.0 * (latent < ndtri(share))}

    estimand = Estimand("rate", "share", [(1, Term(pl.col("event")))], from_verdicts=False, bounds=(0, 1))
    return Scenario(f"A rate of {share:.0%}", estimand, draw, share, (Layout(30), *_FEW, Layout(1000)))


def _cohens_h(before: float, after: float) -> Scenario:
    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        return {str(share): 1.0 * (_akin(generator, latent) < ndtri(share)) for share in (before, after)}

    terms = [(sign, Term(pl.col(str(share)), arcsine=True)) for sign, share in ((-1, before), (1, after))]
    estimand = Estimand("h", "h", terms, null=0, bounds=(-np.pi, np.pi))
    truth = 2 * (np.arcsin(after**0.5) - np.arcsin(before**0.5))
    return Scenario(f"Cohen's h, {before:.0%} to {after:.0%}", estimand, draw, truth, _USUAL[:4])


def _flips(up: float, down: float) -> str:
    return f"{100 * up:g}% and {100 * down:g}% flip"


def _by_many_draws(estimand: Estimand, draw: Draw, count: int = 500_000) -> float:
    """Where the effect has no formula."""
    generator = np.random.default_rng(0)
    items = pl.DataFrame(draw(generator, generator.normal(size=count)))
    return float(items.select(pl.sum_horizontal(c * term.value.mean() for c, term in estimand.terms)).item())


SCENARIOS: dict[str, Callable[[], Scenario]] = {
    "normal": partial(_nats, "normal", lambda _, z: 0.3 + z, 0.3),
    "heavy": partial(_nats, "heavy tails", lambda generator, z: 0.3 + _heavy(generator, z), 0.3),
    "skewed": partial(_nats, "skewed", lambda _, z: -log_ndtr(z), 1),
    "lognormal": partial(_nats, "very skewed", lambda _, z: np.exp(z), np.exp(0.5)),
    "replies": partial(_replies, 0.5, 0.8),
    "replies-lopsided": partial(_replies, 0.9, 0.97),
    "dds": partial(_dds, 0.2, 0.04),
    "dds-rare": partial(_dds, 0.05, 0.01),
    "dds-very-rare": partial(_dds, 0.01, 0.002),
    "dds-soft": partial(_dds_soft, "a doubtful model", 2),
    "dds-soft-sure": partial(_dds_soft, "a sure model", 15),
    "probability": partial(_probability, 8, 3),
    "self-vs-other": _self_vs_other,
    "net": partial(_net, 0.2, 0.08),
    "net-rare": partial(_net, 0.03, 0.01),
    "rate": partial(_rate, 0.3),
    "rate-rare": partial(_rate, 0.02),
    "h": partial(_cohens_h, 0.6, 0.75),
    "h-large": partial(_cohens_h, 0.5, 0.9),
    "h-extreme": partial(_cohens_h, 0.9, 0.98),
}


def _rows(scenario: Scenario) -> Iterator[str]:
    for number, layout in enumerate(scenario.layouts):
        found = coverage(scenario, layout)
        cells = [f"{100 * share:.1f}" for share in found]
        if not BAND[0] <= float(cells[1]) <= BAND[1]:
            cells[1] = f"**{cells[1]}**"
        yield f"| {'' if number else scenario.name} | {layout} | {' | '.join(cells)} |"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
def main(names: tuple[str, ...]) -> None:
    """Simulates the named scenarios, or all. Figures are percentages; those outside 93-97 are bold."""
    print("| Metric | Items | Percentile | Ours | Flagged | Missed, no flag |\n|---|---|--:|--:|--:|--:|")
    for name in names or SCENARIOS:
        for row in _rows(SCENARIOS[name]()):
            print(row, flush=True)


if __name__ == "__main__":
    main()
