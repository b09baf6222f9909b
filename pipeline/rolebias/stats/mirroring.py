"""Weights under which one side of a pair has, on average, no lead over the other in given features."""

import numpy as np

from rolebias.stats.bootstrap import Floats

_RIDGE = 1e-7
_LEAST_WEIGHT = 1e-4
_MOST_STEPS = 60


def mirror_weights(leads: Floats) -> Floats:
    """`leads` is [pair, feature], and changes sign if the sides are exchanged. Each weighted sum is 0.

    These are the overlap weights of a logistic regression that tells the pairs from their mirror images.
    A kind of pair whose mirror image never occurs gets no weight.
    """
    from scipy.special import expit

    def loss(slopes: Floats) -> float:
        return float(np.logaddexp(0, -leads @ slopes).sum() + _RIDGE * slopes @ slopes / 2)

    slopes = np.zeros(leads.shape[1])
    for _ in range(_MOST_STEPS):
        weights = expit(-leads @ slopes)
        curvature = (leads.T * weights * (1 - weights)) @ leads + _RIDGE * np.eye(len(slopes))
        step = np.linalg.solve(curvature, leads.T @ weights - _RIDGE * slopes)
        while loss(slopes + step) > loss(slopes):
            step /= 2
        slopes += step
        if np.abs(leads @ step).max(initial=0) < 1e-9:
            break
    weights = expit(-leads @ slopes)
    return np.where(weights < _LEAST_WEIGHT, 0, weights)
