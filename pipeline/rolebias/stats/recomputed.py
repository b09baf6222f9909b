"""95% intervals for statistics that are no sum of means, from recomputing them without each cluster.

Resampled percentiles would double a statistic's bias, and never show a kind of item that the sample lacks.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rolebias.stats.bootstrap import BUNDLES, Floats
from rolebias.stats.estimates import ALL, Estimates
from rolebias.stats.samples import ROUNDING
from rolebias.stats.tabulation import Statistic

_LEVEL = 0.975


def recompute(rows: pl.DataFrame, statistic: Statistic) -> Iterator[Estimates]:
    """`rows` are sorted by domain and cluster. The last result is the unweighted mean over domains."""
    inputs = {f"input {n}": value.cast(pl.Float64) for n, value in enumerate(statistic.inputs)}
    table = rows.select("domain", "cluster", "item_id", **inputs)
    parts: dict[str, _Stratum] = {}
    for (domain,), own in table.group_by("domain", maintain_order=True):
        parts[domain] = _Stratum(own, statistic)
        yield _estimates(domain, {domain: parts[domain]}, statistic)
    yield _estimates(ALL, parts, statistic)


class _Stratum:
    def __init__(self, rows: pl.DataFrame, statistic: Statistic) -> None:
        inputs = np.column_stack([column.to_numpy() for column in rows.get_columns()[3:]])
        complete = ~np.isnan(inputs).any(axis=1)
        used = rows if complete.all() else rows.filter(complete)
        self.items, self.asked = used["item_id"].n_unique(), rows["item_id"].n_unique()
        self.clusters = used["cluster"].n_unique()
        self.inputs = inputs[complete]
        self.value = np.nan
        if self.clusters:
            self.value = float(statistic.compute(self.inputs, np.ones((1, len(used))))[0])
        if self.clusters > 1:
            bundles = used["cluster"].rle_id().to_numpy() % BUNDLES
            members = 1.0 * (bundles == np.unique(bundles)[:, None])
            self.shares = members.mean(axis=1)
            # How far the value moves without each cluster, or each bundle of them.
            self.moves = statistic.compute(self.inputs, 1 - members) - self.value
            self.by_chance = statistic.by_chance(self.inputs, members)


def _estimates(domain: str, parts: dict[str, _Stratum], statistic: Statistic) -> Estimates:
    present = {name: part for name, part in parts.items() if not np.isnan(part.value)}
    valued = list(present.values())
    value = np.mean([part.value for part in valued]).item() if valued else np.nan
    ends = np.full(2, np.nan)
    if valued and all(part.clusters > 1 for part in valued):
        ends = _interval(valued, value, statistic)
    items = sum(part.items for part in valued)
    return Estimates(
        domain=domain,
        domains=[list(present)],
        value=np.array([value]),
        ci_low=ends[:1],
        ci_high=ends[1:],
        p_value=np.array([np.nan]),
        n_items=np.array([items]),
        n_excluded=np.array([sum(part.asked for part in parts.values()) - items]),
        used=np.array([min(part.items / part.asked for part in parts.values())]),
        few_items=np.isnan(ends[:1]),
    )


def _interval(parts: Sequence[_Stratum], value: float, statistic: Statistic) -> Floats:
    from scipy.special import ndtri

    # Unseen items may have the share that Wilson's interval allows.
    clusters = len(parts) ** 2 / sum(1 / part.clusters for part in parts)
    odds = np.array([ROUNDING, ndtri(_LEVEL) ** 2 / clusters])
    with_a_trace, with_that_share = np.mean([_with_unseen(part, statistic, odds) for part in parts], axis=0)
    # Where even a trace of them moves the statistic, as a new label does, the sample's error comes on top.
    low, high = with_a_trace + _jackknife(parts, value, statistic.most)
    return np.array([min(low, with_that_share[0]), max(high, with_that_share[1])]).clip(0, statistic.most)


def _jackknife(parts: Sequence[_Stratum], value: float, most: float) -> Floats:
    """How far Student's interval reaches on each side. The estimate's bias is added on its own side."""
    from scipy.special import stdtrit

    def angle(values: Floats | float) -> Floats:
        """On this scale the error does not vanish towards a bound."""
        return np.asarray(np.arcsin(np.sqrt(np.clip(values / most, 0, 1))))

    moves = np.concatenate([part.moves for part in parts]) / len(parts)
    weights = 1 - np.concatenate([part.shares for part in parts])
    error = np.sqrt(weights @ (angle(value + moves) - angle(value)) ** 2)
    # Satterthwaite's degrees of freedom, as for a mean.
    precision = np.array([part.shares @ part.shares for part in parts])
    freedom = precision.sum() ** 2 / (precision**3 / (1 - precision)).sum()
    angles = angle(value) + stdtrit(max(freedom, 1), _LEVEL) * error * np.array([-1, 1])
    biases = (weights @ moves, sum(part.by_chance for part in parts) / len(parts), 0)
    return np.asarray(most * np.sin(angles.clip(0, np.pi / 2)) ** 2 - value - [max(biases), min(biases)])


def _with_unseen(part: _Stratum, statistic: Statistic, odds: Floats) -> Floats:
    """Its least and most, as [odds, 2], with one kind of item at those odds and a trace of another."""
    kinds, count = statistic.unseen(part.inputs), len(part.inputs)
    each = np.eye(len(kinds))
    added = odds[:, None, None, None] * each[:, None] + ROUNDING * each
    added = count * added.reshape(len(odds) * len(kinds) ** 2, len(kinds))
    counts = np.hstack([np.ones((len(added), count)), added])
    values = statistic.compute(np.vstack([part.inputs, kinds]), counts).reshape(len(odds), len(kinds) ** 2)
    return np.array([values.min(axis=1, initial=part.value), values.max(axis=1, initial=part.value)]).T
