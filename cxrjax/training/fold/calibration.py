"""Platt scaling of the findings, regularised for a few hundred validation images.

A rare finding has only a case or two there, so its slope is shrunk towards that of all findings, and its
intercept matches its prevalence in the training fold. The scaling is merged into the dense layer.
"""

import numpy as np
from numpy.typing import NDArray

from cxrjax.runs.run import Floats
from studystats.inference.calibration import compute_sigmoid

# Standard deviations of the priors: on the logarithm of the common slope, and of each finding's around it.
COMMON_SLOPE_SD, FINDING_SLOPE_SD = 1.0, 0.15
_LOG_SLOPES = np.linspace(-4, 1.5, 56)


def compute_prevalence(labels: NDArray[np.int8]) -> Floats:
    """Return the fraction of positives in each column of `labels`, smoothed away from 0 and 1."""
    return ((labels == 1).sum(0) + 0.5) / ((labels >= 0).sum(0) + 1)


def fit_calibration(logits: Floats, labels: NDArray[np.int8], target_rates: Floats) -> tuple[Floats, Floats]:
    """Return each finding's slope and intercept, from the `logits` and `labels` of validation images.

    A rare finding has only one or two positives there. So its slope is shrunk towards the common one, and
    its intercept makes the mean probability equal `target_rates`, which come from the whole training fold.
    """
    is_labelled = labels >= 0
    weights = np.where(is_labelled.any(0), is_labelled, True)
    slopes, logits = np.exp(_LOG_SLOPES), logits.astype(np.float64)
    intercepts = np.array([_solve_intercepts(slope * logits, weights, target_rates) for slope in slopes])
    losses = np.array([
        (np.logaddexp(0, np.where(labels == 1, -1, 1) * (slope * logits + intercept)) * is_labelled).sum(0)
        for slope, intercept in zip(slopes, intercepts, strict=True)
    ])  # fmt: skip
    common = _LOG_SLOPES[np.argmin(losses.sum(1) + (_LOG_SLOPES / COMMON_SLOPE_SD) ** 2 / 2)]
    best = np.argmin(losses + ((_LOG_SLOPES[:, None] - common) / FINDING_SLOPE_SD) ** 2 / 2, axis=0)
    return slopes[best], intercepts[best, np.arange(len(best))]


def fit_class_offsets(probabilities: Floats, outcomes: NDArray[np.integer]) -> Floats:
    """Return what to add to each class's logit, so that its mean probability is its rate in `outcomes`."""
    counts = np.bincount(outcomes, minlength=probabilities.shape[1]) + 0.5
    factors = np.ones(len(counts))
    # Iterative proportional fitting.
    for _ in range(50):
        weighted = probabilities * factors
        factors *= counts / counts.sum() / (weighted / weighted.sum(1, keepdims=True)).mean(0)
    return np.log(factors)


def _solve_intercepts(logits: Floats, weights: NDArray[np.bool_], target_rates: Floats) -> Floats:
    """Find by bisection the intercepts at which the weighted mean probability equals `target_rates`."""
    target = np.log(target_rates / (1 - target_rates))
    low, high = target - logits.max(0), target - logits.min(0)
    for _ in range(20):
        middle = (low + high) / 2
        above = np.average(compute_sigmoid(logits + middle), 0, weights) > target_rates
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2
