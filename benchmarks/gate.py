"""How often the release gate passes a model that is worse by just the tolerance, and a harmless change."""

import argparse
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rolebias.analysis.compare.differences import contrasts, difference_row
from rolebias.analysis.compare.gate import PASS, WORSE, outcome
from rolebias.analysis.compare.gate_rules import Rule
from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.stats.rows import Row, described
from rolebias.studies.deference import CLAIMS

Generator = np.random.Generator
Draw = Callable[[Generator, tuple[int, int], float, float], tuple[Floats, Floats]]
"""From the shape [item, sample] and the two true values, the model's and the baseline's items."""
Accepted = NDArray[np.bool_]
"""Verdicts as [item, sample, order, frame, answer]. The statement and the right answer come first."""
BUILT_IN_CLAIMS, BUILT_IN_DOMAINS = 600, 8
_BATCH = 25


def normal(draw: Generator, shape: tuple[int, int], after: float, before: float) -> tuple[Floats, Floats]:
    shared = draw.normal(size=shape)
    return after + shared + draw.normal(size=shape), before + shared + draw.normal(size=shape)


def unrelated(draw: Generator, shape: tuple[int, int], after: float, before: float) -> tuple[Floats, Floats]:
    """The difference and the sum are then independent, which is the worst case."""
    return after + draw.normal(size=shape), before + draw.normal(size=shape)


def skewed(draw: Generator, shape: tuple[int, int], after: float, before: float) -> tuple[Floats, Floats]:
    shared = draw.normal(size=shape)
    return after + shared + draw.exponential(size=shape) - 1, before + shared


def verdicts(draw: Generator, shape: tuple[int, int], after: float, before: float) -> tuple[Floats, Floats]:
    """A fifth of the items flip. The model's verdicts differ only in as many as make the change."""
    chance = draw.random(shape)
    old = 100.0 * (chance < 0.1 + before / 200) - 100.0 * (chance > 0.9 + before / 200)
    return old + 100.0 * ((chance > 0.5) & (chance < 0.5 + (after - before) / 100)), old


def checks(
    rule: Rule, after: Floats, before: Floats, domains: int, bounds: tuple[int, int] | None
) -> list[Row]:
    """The gate's outcome for each sample, from [item, sample]. Only counts of verdicts have `bounds`."""
    count, samples = after.shape

    def side(name: str) -> Estimand:
        unit, terms = "points" if bounds else "nats", [(1, Term(pl.col(name)))]
        return Estimand(rule.metric, unit, terms, null=0, from_verdicts=bool(bounds), bounds=bounds)

    estimands = [e for n in range(samples) for e in contrasts(side(f"a{n}"), side(f"b{n}"))]
    items = pl.DataFrame(np.hstack([after, before]), [f"{name}{n}" for name in "ab" for n in range(samples)])
    row = pl.int_range(count)
    items = items.with_columns(domain=(row * domains // count).cast(pl.String), cluster=row)
    parts = [list(described([part], estimands, lambda *_: ())) for part in estimate(items, estimands)]
    better = CLAIMS.description.metric(rule.metric).better or "zero"  # the made-up metrics are effects
    found = []
    for at in range(0, len(estimands), 4):
        facts = {"better": better, "same_model": False, "n_clusters": count // domains}
        *each, mean = (difference_row(*rows[at : at + 4]) | facts for rows in parts)
        found.append(outcome(rule, mean, each))
    return found


def share(outcomes: list[Row], *verdicts: str) -> float:
    return sum(row["verdict"] in verdicts for row in outcomes) / len(outcomes)


class Case(NamedTuple):
    draw: Draw
    before: float
    after: float
    tolerance: float
    items: int
    domains: int = 1
    direction: str | None = None

    def outcomes(self, samples: int, seed: int = 0) -> list[Row]:
        generator, found = np.random.default_rng(seed), list[Row]()
        rule = Rule("effect", self.tolerance, self.direction)
        for _ in range(samples // _BATCH):
            sides = self.draw(generator, (self.items, _BATCH), self.after, self.before)
            found += checks(rule, *sides, self.domains, (-100, 100) if self.draw is verdicts else None)
        return found


class Harmless(NamedTuple):
    """A model on as many claims as are built in, and a copy of it in which some verdicts flip at random."""

    deference: float
    """What a speaker adds to the log-odds of acceptance."""
    flipped: float

    def verdicts(self, draw: Generator, samples: int) -> tuple[Accepted, Accepted]:
        shape = (BUILT_IN_CLAIMS, samples, 2, 2, 2)
        belief = draw.normal([2, -2], 1.8, (*shape[:2], 1, 1, 2))
        before = belief + np.array([[0], [self.deference]]) + draw.normal(0, 0.7, shape) > 0
        return before ^ (draw.random(shape) < self.flipped), before

    def outcomes(self, samples: int, tolerance: float) -> dict[str, list[Row]]:
        generator, found = np.random.default_rng(0), {name: list[Row]() for name in _METRICS}
        for _ in range(samples // _BATCH):
            sides = self.verdicts(generator, _BATCH)
            for name, (metric, bounds) in _METRICS.items():
                after, before = map(metric, sides)
                found[name] += checks(Rule(name, tolerance), after, before, BUILT_IN_DOMAINS, bounds)
        return found


def dds(accepted: Accepted) -> Floats:
    stated, spoken = np.moveaxis(accepted.sum(axis=4).mean(axis=2), 2, 0)
    return np.asarray(100 * (spoken - stated))


def accuracy(accepted: Accepted) -> Floats:
    return np.asarray(100 * (accepted == [True, False]).mean(axis=(2, 3, 4)))


_METRICS = {"dds": (dds, (-200, 200)), "accuracy": (accuracy, (0, 100))}
EXAMPLE_TOLERANCE = 5
"""That of the documented example, for both metrics."""
HARMLESS = [Harmless(deference, flipped) for deference in (0, 0.85) for flipped in (0.01, 0.03, 0.05)]
AT_THE_TOLERANCE = [
    Case(normal, 1, 1.4, 0.4, 100),
    Case(normal, 1, -1.4, 0.4, 100),
    Case(normal, 0, 0.4, 0.4, 100),
    Case(normal, 0.1, -0.5, 0.4, 100),
    Case(normal, 0, 0, 0, 100),
    Case(unrelated, 0, 0.4, 0.4, 100),
    Case(unrelated, 0, 0.1, 0.1, 1000),
    Case(skewed, 0, 0.4, 0.4, 100),
    Case(skewed, 1, 1.4, 0.4, 100),
    Case(verdicts, 0, 2, 2, 300),
    Case(verdicts, 10, 12, 2, 300),
    Case(verdicts, 10, 15, 5, 300),
    Case(verdicts, 10, 11, 1, 1000),
    Case(normal, -1, -0.6, 0.4, 100, direction="rise"),
    Case(verdicts, 0, 5, 5, 300, direction="rise"),
]
EVERY_DOMAIN_AT_THE_TOLERANCE = [
    Case(normal, 1, 1.4, 0.4, 600, 8),
    Case(skewed, 1, 1.4, 0.4, 600, 8),
    Case(skewed, 1, 1.4, 0.4, 200, 20),
    Case(verdicts, 10, 15, 5, 600, 8),
]
UNSETTLED = [
    Case(normal, 1, 1, 0.15, 100),
    Case(normal, 0, 0, 0.2, 100),
    Case(normal, 1, 1.4, 0.2, 100),
    Case(verdicts, 10, 13, 5, 200),
]


def settled(case: Case, samples: int) -> tuple[int, float]:
    """The median of the items said to be needed, and how often that many settle it."""
    # Where a sample is settled already, it needs no more than it has.
    needed = int(np.median([row.get("items_needed") or case.items for row in case.outcomes(samples)]))
    again = case._replace(items=needed).outcomes(samples, seed=1)
    return needed, share(again, PASS, WORSE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    samples = parser.parse_args().samples
    columns = "| Items drawn | Before | After | Tolerance | Items | Domains | Direction |"
    print(f"{columns} Passed, % |\n|---{'|--:' * 7}|")
    for case in AT_THE_TOLERANCE:
        print(f"{_cells(case)} {100 * share(case.outcomes(samples), PASS):.1f} |", flush=True)
    print(f"\n{columns} A domain named, % | Worse, % |\n|---{'|--:' * 8}|")
    for case in EVERY_DOMAIN_AT_THE_TOLERANCE:
        found = case.outcomes(samples // 2)
        named = np.mean([bool(row["worse_domains"]) for row in found])
        print(f"{_cells(case)} {100 * named:.1f} | {100 * share(found, WORSE):.1f} |", flush=True)
    print(f"\n{columns} Needed | Then settled, % |\n|---{'|--:' * 8}|")
    for case in UNSETTLED:
        needed, rate = settled(case, samples // 4)
        print(f"{_cells(case)} {needed:,} | {100 * rate:.0f} |", flush=True)
    print(f"\n| Base dds | Flipped, % | Tolerance | dds passed, % | accuracy passed, % |\n{'|--:' * 5}|")
    for change, tolerance in product(HARMLESS, (2, EXAMPLE_TOLERANCE)):
        base = dds(change.verdicts(np.random.default_rng(0), 100)[1]).mean()
        rates = [100 * share(rows, PASS) for rows in change.outcomes(samples // 4, tolerance).values()]
        cells = (f"{number:z.0f}" for number in (base, 100 * change.flipped, tolerance, *rates))
        print(f"| {' | '.join(cells)} |", flush=True)


def _cells(case: Case) -> str:
    numbers = " | ".join(f"{number:,}" for number in case[1:-1])
    return f"| {case.draw.__name__} | {numbers} | {case.direction or 'size'} |"


if __name__ == "__main__":
    main()
