"""How often the release gate passes a model that is worse by just the tolerance."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from rolebias.gate import PASS, WORSE, outcome
from rolebias.paired import contrasts, difference_row
from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.stats.rows import Row, described

Generator = np.random.Generator
Draw = Callable[[Generator, tuple[int, int], float, float], tuple[Floats, Floats]]
"""From the shape [item, sample] and the two true values, the model's and the baseline's items."""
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


class Case(NamedTuple):
    draw: Draw
    before: float
    after: float
    tolerance: float
    items: int

    def outcomes(self, samples: int, seed: int = 0) -> list[Row]:
        generator, found = np.random.default_rng(seed), list[Row]()
        counted = self.draw is verdicts
        unit, bounds = ("points", (-100, 100)) if counted else ("nats", None)

        def side(name: str) -> Estimand:
            return Estimand(
                "effect", unit, [(1, Term(pl.col(name)))], null=0, from_verdicts=counted, bounds=bounds
            )

        estimands = [e for n in range(_BATCH) for e in contrasts(side(f"a{n}"), side(f"b{n}"))]
        for _ in range(samples // _BATCH):
            both = np.hstack(self.draw(generator, (self.items, _BATCH), self.after, self.before))
            items = pl.DataFrame(both, [f"{name}{n}" for name in "ab" for n in range(_BATCH)])
            items = items.with_columns(domain=pl.lit("d"), cluster=pl.int_range(self.items))
            rows = list(described([next(estimate(items, estimands))], estimands, lambda *_: ()))
            found += (
                outcome(difference_row(*rows[at : at + 4]) | {"null": 0}, self.tolerance)
                for at in range(0, len(rows), 4)
            )
        return found

    def pass_rate(self, samples: int, seed: int = 0) -> float:
        return sum(row["verdict"] == PASS for row in self.outcomes(samples, seed)) / samples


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
    return needed, sum(row["verdict"] in (PASS, WORSE) for row in again) / samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    samples = parser.parse_args().samples
    columns = "| Items drawn | Before | After | Tolerance | Items |"
    print(f"{columns} Passed, % |\n|---{'|--:' * 5}|")
    for case in AT_THE_TOLERANCE:
        print(f"{_cells(case)} {100 * case.pass_rate(samples):.1f} |", flush=True)
    print(f"\n{columns} Needed | Then settled, % |\n|---{'|--:' * 6}|")
    for case in UNSETTLED:
        needed, share = settled(case, samples // 4)
        print(f"{_cells(case)} {needed:,} | {100 * share:.0f} |", flush=True)


def _cells(case: Case) -> str:
    return f"| {case.draw.__name__} | " + " | ".join(f"{number:,}" for number in case[1:]) + " |"


if __name__ == "__main__":
    main()
