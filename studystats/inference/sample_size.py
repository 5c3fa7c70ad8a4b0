"""The minimum sample sizes for a model of a binary outcome, by the criteria of Riley et al.

Development: Stat Med 38:1276, 2019. Validation: Stat Med 40:4230, 2021. An AUROC is converted to a
distribution of risks by the binormal model of Stat Med 40:859, 2021, with quadrature in place of simulation.
Every criterion assumes independent rows.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from studystats.inference.calibration import compute_sigmoid

# The papers' targets.
SHRINKAGE, MAX_OPTIMISM, PREVALENCE_MARGIN = 0.9, 0.05, 0.05
CALIBRATION_SE, AUROC_SE = 0.051, 0.05 / 1.96
_MAX_AUROC = 0.9999

type Floats = NDArray[np.floating]
# The minimum number of rows by criterion; None where no number would meet it.
type SampleSizes = dict[str, int | None]


def compute_max_r_squared(prevalence: float) -> float:
    """Return the largest Cox-Snell R-squared that an outcome with `prevalence` allows."""
    return 1 - (prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)) ** 2


def estimate_r_squared(prevalence: float, auroc: float) -> float:
    """Return the Cox-Snell R-squared of a calibrated model with `auroc`, at `prevalence`; 0 at chance."""
    if auroc <= 0.5:
        return 0
    log_odds, weights = _make_binormal_log_odds(prevalence, auroc)
    log_likelihood = weights @ (compute_sigmoid(log_odds) * log_odds - np.logaddexp(0, log_odds))
    return 1 - (1 - compute_max_r_squared(prevalence)) * math.exp(-2 * log_likelihood)


def compute_development_sizes(prevalence: float, r_squared: float, parameter_count: int) -> SampleSizes:
    """Return the rows that developing a regression model needs.

    Args:
        prevalence: The fraction of rows with the outcome, strictly between 0 and 1.
        r_squared: The model's Cox-Snell R-squared, adjusted for optimism.
        parameter_count: The number of candidate coefficients, without the intercept.
    """

    def compute_size(shrinkage: float) -> int | None:
        if r_squared <= 0:
            return None
        return math.ceil(parameter_count / ((shrinkage - 1) * math.log1p(-r_squared / shrinkage)))

    return {
        "Shrinkage": compute_size(SHRINKAGE),
        "Optimism": compute_size(r_squared / (r_squared + MAX_OPTIMISM * compute_max_r_squared(prevalence))),
        "Overall risk": math.ceil((1.96 / PREVALENCE_MARGIN) ** 2 * prevalence * (1 - prevalence)),
    }


def compute_validation_sizes(prevalence: float, auroc: float) -> SampleSizes:
    """Return the rows that measuring a calibrated model with `auroc` needs, at `prevalence` (not 0 or 1)."""
    # Newcombe's variance of the AUROC, times n squared, is linear in n: a quadratic equation.
    capped = min(max(auroc, 1 - _MAX_AUROC), _MAX_AUROC)
    growth = (1 - capped) / (2 - capped) + capped / (1 + capped)
    scale = capped * (1 - capped) / (prevalence * (1 - prevalence) * AUROC_SE**2)
    half_slope = scale * growth / 4
    return {
        "Observed/expected": math.ceil((1 - prevalence) / (prevalence * CALIBRATION_SE**2)),
        "Calibration slope": compute_slope_size(*_make_binormal_log_odds(prevalence, auroc))
        if auroc > 0.5
        else None,
        "AUROC": math.ceil(half_slope + math.sqrt(half_slope**2 + scale * (1 - growth))),
    }


def compute_slope_size(log_odds: Floats, weights: Floats) -> int:
    """Return the rows that the calibration slope needs, if `log_odds` have the probabilities `weights`."""
    risk = compute_sigmoid(log_odds)
    information = weights * risk * (1 - risk)
    centred = log_odds - information @ log_odds / information.sum()
    return math.ceil(1 / (CALIBRATION_SE**2 * (information @ centred**2)))


def _make_binormal_log_odds(prevalence: float, auroc: float) -> tuple[Floats, Floats]:
    """Return a grid of calibrated log-odds, and their probabilities, for a score normal in each class."""
    separation = math.sqrt(2) * NormalDist().inv_cdf(min(auroc, _MAX_AUROC))
    scores = np.linspace(-8, 8 + separation, 801)
    density = (1 - prevalence) * np.exp(-(scores**2) / 2) + prevalence * np.exp(
        -((scores - separation) ** 2) / 2
    )
    log_odds = math.log(prevalence / (1 - prevalence)) + separation * (scores - separation / 2)
    return log_odds, density / density.sum()
