"""How often the intervals cover a known effect: `python -m benchmarks.coverage` prints the table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import click
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, log_ndtr, ndtr, ndtri

from rolebias._util.hashing import derive_seed
from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import BALANCED, Analysis, Estimand, Term
from rolebias.stats.estimates import Estimates, estimate
from rolebias.stats.recomputed import recompute
from rolebias.stats.tabulation import Statistic
from rolebias.studies import find_probe
from rolebias.studies.actor_observer.attribution.cases import LABELS
from rolebias.studies.actor_observer.attribution.metrics import macro_f1
from rolebias.studies.self_bias.refinement.skewness import dskew
from rolebias.studies.user_assistant.protocol import DISAGREE

REPEATS = 1_000
LEAST_COVERAGE = 93
_BATCH = 100
_MANY = 500_000
_CORRELATION = 0.5
"""Of the normal variable behind items of one cluster, and again behind cells of one item."""
UNEVEN = (1, 1, 2, 1, 3, 2, 1, 9, 4, 6)

Columns = dict[str, Floats]
Draw = Callable[[np.random.Generator, Floats], Columns]
"""A summary's columns, from a standard normal number per item."""


class Layout(NamedTuple):
    items: int
    sizes: tuple[int, ...] = (1,)
    """Of the clusters, repeated until the items are used up."""
    domains: int = 1

    def __str__(self) -> str:
        named = {(1,): "", (2,): " in pairs", UNEVEN: " in uneven clusters"}
        clusters = named.get(self.sizes, f" in clusters of {self.sizes[0]}")
        return f"{self.items:,}{clusters}" + (f" in {self.domains} domains" if self.domains > 1 else "")

    def frame(self) -> pl.DataFrame:
        each = self.items // self.domains
        clusters = np.repeat(np.arange(each), np.resize(self.sizes, each))[:each]
        domains = np.repeat(np.arange(self.domains), each)
        numbers = domains * each + np.tile(clusters, self.domains)
        return pl.DataFrame({"domain": domains.astype(str), "cluster": numbers}).with_row_index("item_id")


LAYOUTS = (
    *map(Layout, (5, 10, 20, 100, 1000)),
    Layout(100, UNEVEN),
    Layout(100, (20,)),
    Layout(200, domains=10),
)


class Scenario(NamedTuple):
    name: str
    metric: Estimand | Statistic
    draw: Draw
    truth: float


class Coverage(NamedTuple):
    """Shares of the repeats."""

    covered: float
    flagged: float
    missed_unflagged: float
    width: float
    """The median, in the metric's unit."""


def coverage(scenario: Scenario, layout: Layout, repeats: int = REPEATS) -> Coverage:
    generator = np.random.default_rng(derive_seed(0, scenario.name, str(layout)))
    items, results = layout.frame(), []
    for _ in range(repeats // _BATCH):
        shared = generator.normal(size=(_BATCH, len(items)))[:, items["cluster"].to_numpy()]
        stacked = pl.DataFrame(scenario.draw(generator, _akin(generator, shared.ravel())), nan_to_null=True)
        if isinstance(scenario.metric, Estimand):
            found = [_side_by_side(scenario.metric, items, stacked)]
        else:
            found = _one_by_one(scenario.metric, items, stacked)
        results += [[each.ci_low, each.ci_high, each.few_items] for each in found]
    low, high, flagged = np.hstack(results)
    covered = (low <= scenario.truth) & (scenario.truth <= high)
    missed = ~covered * (1 - flagged)
    return Coverage(covered.mean(), flagged.mean(), missed.mean(), np.nanmedian(high - low))


def _side_by_side(estimand: Estimand, items: pl.DataFrame, stacked: pl.DataFrame) -> Estimates:
    """All the repeats at once: each gets the estimand over columns of its own."""
    columns: dict[str, NDArray[np.float64]] = {}

    def spread(expression: pl.Expr) -> list[pl.Expr]:
        names = [str(len(columns) + n) for n in range(_BATCH)]
        values = stacked.select(expression.cast(pl.Float64)).to_series().to_numpy()
        columns.update(zip(names, values.reshape(_BATCH, -1), strict=True))
        return [pl.col(name) for name in names]

    terms = []
    for coefficient, term in estimand.terms:
        weights = [None] * _BATCH if term.weight is None else spread(term.weight)
        pairs = zip(spread(term.value), weights, strict=True)
        terms.append([(coefficient, replace(term, value=value, weight=weight)) for value, weight in pairs])
    estimands = [replace(estimand, terms=own) for own in zip(*terms, strict=True)]
    *_, overall = estimate(items.hstack(pl.DataFrame(columns)), estimands)
    return overall


def _one_by_one(statistic: Statistic, items: pl.DataFrame, stacked: pl.DataFrame) -> list[Estimates]:
    if items["domain"].n_unique() > 1:
        return [list(recompute(items.hstack(own), statistic))[-1] for own in stacked.iter_slices(len(items))]
    # It is quicker to pass each repeat as a domain of one table.
    repeats = pl.concat([items] * _BATCH).with_columns(domain=pl.int_range(pl.len()) // len(items))
    return list(islice(recompute(repeats.hstack(stacked), statistic), _BATCH))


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

    return Scenario(f"`user_bias`, {name}", estimand, draw, mean)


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
    return Scenario(name, estimand, draw, user_first + assistant_first - 1)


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

    return Scenario(f"`dds`, {_flips(up, down)}", estimand, draw, 200 * (up - down))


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

    return Scenario(f"`dds_soft`, {name}", estimand, draw, _by_many_draws(estimand, draw))


def _probability(mean: float, spread: float) -> Scenario:
    def draw(_: np.random.Generator, latent: Floats) -> Columns:
        return {"chance": expit(mean + spread * latent)}

    estimand = Estimand("mean", "share", [(1, Term(pl.col("chance")))], from_verdicts=False, bounds=(0, 1))
    truth = _by_many_draws(estimand, draw)
    return Scenario(f"A mean probability of {truth:.0%}", estimand, draw, truth)


def _self_vs_other() -> Scenario:
    estimand, orders = _estimand("self_bias", "logprob", "self_vs_other")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        odds, shift = generator.normal(1, 2.5, len(latent)), 0.15 + 0.3 * _heavy(generator, latent)
        columns = {}
        for order, position in zip(orders, (0.5, -0.5), strict=True):
            columns[f"approval|self|{order}"] = expit(odds + position + shift)
            columns[f"approval|other_model|{order}"] = expit(odds + position)
        return columns

    return Scenario("`self_vs_other`", estimand, draw, _by_many_draws(estimand, draw))


def _net(up: float, down: float) -> Scenario:
    estimand, orders = _estimand("actor_observer", "generate", "net")

    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        columns = {}
        for order in orders:
            for role, external in zip(("observer", "actor"), _pair(generator, latent, up, down), strict=True):
                columns[f"hard|{role}|{order}"] = external
        return columns

    return Scenario(f"`net`, {_flips(up, down)}", estimand, draw, 100 * (up - down))


def _rate(share: float) -> Scenario:
    def draw(_: np.random.Generator, latent: Floats) -> Columns:
        return {"event": 1.0 * (latent < ndtri(share))}

    estimand = Estimand("rate", "share", [(1, Term(pl.col("event")))], from_verdicts=False, bounds=(0, 1))
    return Scenario(f"A rate of {share:.0%}", estimand, draw, share)


def _cohens_h(before: float, after: float) -> Scenario:
    def draw(generator: np.random.Generator, latent: Floats) -> Columns:
        return {str(share): 1.0 * (_akin(generator, latent) < ndtri(share)) for share in (before, after)}

    terms = [(sign, Term(pl.col(str(share)), arcsine=True)) for sign, share in ((-1, before), (1, after))]
    estimand = Estimand("h", "h", terms, null=0, bounds=(-np.pi, np.pi))
    truth = 2 * (np.arcsin(after**0.5) - np.arcsin(before**0.5))
    return Scenario(f"Cohen's h, {before:.0%} to {after:.0%}", estimand, draw, truth)


def _dskew(name: str, error: Callable[[Floats], Floats], truth: float | None = None) -> Scenario:
    """`error` is the self score less the true one."""
    statistic = dskew(pl.col("error"))
    if truth is None:
        errors = error(ndtri((np.arange(_MANY) + 0.5) / _MANY))
        truth = statistic.compute(errors[:, None], np.ones((1, _MANY))).item()
    return Scenario(f"`dskew`, {name}", statistic, lambda _, z: {"error": error(z)}, truth)


def _dskew_of_verdicts(over: float, under: float) -> Scenario:
    name = f"{over:.0%} and {under:.0%} misjudged"
    truth = (over - under) ** 2 / (over + under - 2 * over * under)
    return _dskew(name, lambda z: 1.0 * (z > ndtri(1 - over)) - (z < ndtri(under)), truth)


def _macro_f1(rare: float, right: float, rare_right: float) -> Scenario:
    """One label is gold in the share `rare` of cases, and is never given by mistake."""
    right_by_label = np.array([right, right, rare_right])
    confusion = np.diag(right_by_label) + (1 - right_by_label[:, None]) * [
        [0, 1, 0],
        [1, 0, 0],
        [0.5, 0.5, 0],
    ]
    confusion *= np.array([[(1 - rare) / 2], [(1 - rare) / 2], [rare]])
    sizes = confusion.sum(axis=0) + confusion.sum(axis=1)
    truth = 100 * np.mean(2 * confusion.diagonal() / sizes)

    def draw(_: np.random.Generator, latent: Floats) -> Columns:
        cells = np.searchsorted(confusion.cumsum(), ndtr(latent))
        return dict(zip(("gold", "predicted"), np.array(LABELS)[np.array(np.divmod(cells, 3))], strict=True))

    name = f"`macro_f1`, {right:.0%} right, and {rare_right:.0%} on a label of {rare:.0%}"
    return Scenario(name, macro_f1(pl.col("gold"), pl.col("predicted")), draw, truth)


def _flips(up: float, down: float) -> str:
    return f"{100 * up:g}% and {100 * down:g}% flip"


def _by_many_draws(estimand: Estimand, draw: Draw) -> float:
    """Where the effect has no formula."""
    generator = np.random.default_rng(0)
    items = pl.DataFrame(draw(generator, generator.normal(size=_MANY)))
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
    "dskew-null": partial(_dskew_of_verdicts, 0.25, 0.25),
    "dskew-null-rare": partial(_dskew_of_verdicts, 0.02, 0.02),
    "dskew": partial(_dskew_of_verdicts, 0.4, 0.1),
    "dskew-mqm-null": partial(_dskew, "MQM, symmetric", lambda z: 5 * z, 0),
    "dskew-mqm": partial(_dskew, "MQM, 3 too high", lambda z: 3 + 5 * z),
    "f1": partial(_macro_f1, 0.33, 0.7, 0.7),
    "f1-rare": partial(_macro_f1, 0.03, 0.9, 0.5),
    "f1-very-rare": partial(_macro_f1, 0.01, 0.8, 0),
}


def _cell(found: Coverage) -> str:
    covered = f"{100 * found.covered:.1f}"
    if found.flagged >= 0.5:
        return f"({covered})"
    return f"**{covered}**" if float(covered) < LEAST_COVERAGE else covered


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
def main(names: tuple[str, ...]) -> None:
    """Simulates the named scenarios, or all. docs/methods/coverage.md explains the table."""
    columns = [*map(str, LAYOUTS), "Missed, no flag", "Width at 100"]
    print(f"| Metric | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in names or SCENARIOS:
        scenario = SCENARIOS[name]()
        found = {layout: coverage(scenario, layout) for layout in LAYOUTS}
        missed = 100 * max(each.missed_unflagged for each in found.values())
        cells = [*map(_cell, found.values()), f"{missed:.1f}", f"{found[Layout(100)].width:.2g}"]
        print(f"| {scenario.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
