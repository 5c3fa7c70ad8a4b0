"""The confidence interval of a proportion."""

import math

import numpy as np
from numpy.typing import NDArray


def compute_wilson_interval(rate: float, n: float, critical: float = 1.959964) -> tuple[float, float]:
    """Return Wilson's score interval.

    Args:
        rate: The observed proportion.
        n: The number of independent trials, or an effective sample size.
        critical: The two-sided critical value; by default the normal distribution's for 95%.
    """
    shrinkage = critical**2 / n
    centre, half_width = rate + shrinkage / 2, math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    low, high = (centre - half_width) / (1 + shrinkage), (centre + half_width) / (1 + shrinkage)
    return max(low, 0.0), min(high, 1.0)


def estimate_clustered_rate(
    successes: NDArray[np.bool_], clusters: NDArray[np.integer]
) -> tuple[float, tuple[float, float]]:
    """Return the rate of `successes`, whose patients are `clusters`, and its 95% interval; NaN without rows.

    The interval is Wilson's at the effective sample size, from the variance between patients (Korn and
    Graubard, 1998). Unlike a bootstrap's, it has a width when every trial or none succeeds.
    """
    if not (count := len(successes)):
        return np.nan, (np.nan, np.nan)
    rate, sizes = successes.mean(), np.bincount(clusters)
    if 0 < rate < 1:
        variance = np.square(np.bincount(clusters, successes) - rate * sizes).sum() / count**2
        effective_count = rate * (1 - rate) / max(variance, rate * (1 - rate) / count)
    else:
        effective_count = count**2 / np.square(sizes).sum()
    return rate, compute_wilson_interval(rate, effective_count)
