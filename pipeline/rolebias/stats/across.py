"""Statistics whose unit is a family or a model, not an item."""

import warnings
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

FEW_UNITS = 5


class AcrossModels(NamedTuple):
    value: float
    n: int
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None


def mean_of(values: Sequence[float]) -> AcrossModels:
    """With Student's interval and test."""
    if len(set(values)) < 2:
        return AcrossModels(fmean(values), len(values))
    return _tested(fmean(values), len(values), "ttest_1samp", values, 0)


def difference(first: Mapping[str, float], second: Mapping[str, float]) -> AcrossModels:
    """Between two classes, from each one's value per family.

    Paired by family where all of the smaller class's families have both; else by Welch's test.
    """
    shared = sorted(first.keys() & second.keys())
    if len(shared) == min(len(first), len(second)):
        return mean_of([first[family] - second[family] for family in shared])
    ones, others = list(first.values()), list(second.values())
    value, n = fmean(ones) - fmean(others), min(len(ones), len(others))
    if n < 2 or len(set(ones)) + len(set(others)) == 2:
        return AcrossModels(value, n)
    return _tested(value, n, "ttest_ind", ones, others, equal_var=False)


def correlation(pairs: Sequence[tuple[float, float]]) -> AcrossModels | None:
    """Pearson's. None where it is not defined."""
    if len(pairs) < 3 or any(len(set(side)) < 2 for side in zip(*pairs, strict=True)):
        return None
    return _tested(None, len(pairs), "pearsonr", *zip(*pairs, strict=True))


def _tested(value: float | None, n: int, test: str, *args: Any, **options: Any) -> AcrossModels:
    from scipy import stats

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about values that are nearly the same
        result = getattr(stats, test)(*args, **options)
        low, high = map(float, result.confidence_interval())
    return AcrossModels(
        float(result.statistic) if value is None else value, n, low, high, float(result.pvalue)
    )
