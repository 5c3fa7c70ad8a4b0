"""Calibration of a classifier's margins: Platt scaling, then an offset for each level of each feature.

Platt scaling uses the search's held-out real rows at their real prevalence, and its slope is shrunk by z^2 /
(z^2 + 1), where z is its Wald statistic. The offsets, of yes/no and categorical features, have a normal prior
of SD 1 in log-odds. They keep a rare risk factor's effect, whatever the classifier made of it. Logistic
regression gets none for a yes/no feature whose rarer answer has 20% of the rows or more, where it would only
undo the shrinkage.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.model.risk_model import Algorithm
from gdm.training.pipeline import Standardiser

# In log-odds per standard deviation of the margin; see `fit_platt_scaling`.
MIN_PLATT_SLOPE = 1e-3
# In log-odds. It keeps the offset of a level with one outcome finite, and hardly shrinks a level of 50 rows.
PRIOR_SD = 1.0
# A level is rare if it has less than this fraction of the rows.
MAX_RARE_FRACTION = 0.2


@dataclass(frozen=True)
class Calibration:
    """Log-odds = `intercept` + `slope` x margin + `offsets` @ the coordinates that `standardiser` gives."""

    standardiser: Standardiser
    intercept: float
    slope: float
    offsets: FloatArray

    def compute_log_odds(self, values: FloatArray, margins: FloatArray) -> FloatArray:
        """Return the log-odds of the rows of `values`, which the classifier gave `margins`."""
        coordinates = self.standardiser.compute_coordinates(values)
        return self.intercept + self.slope * margins + coordinates @ self.offsets


def fit_calibration(
    algorithm: Algorithm,
    features: Sequence[Feature],
    values: FloatArray,
    outcomes: BoolArray,
    held_out_margins: FloatArray,
    margins: FloatArray,
) -> Calibration:
    """Calibrate a classifier of `algorithm` to the `outcomes` of its training rows, `values` of `features`.

    The slope is fitted on `held_out_margins`, from cross-validation. Regularisation, subsampling and the
    hinge loss each distort the effect of a level, and one slope cannot restore it. So a two-valued
    coordinate (a yes/no feature, or one level of a category) gets an offset that makes the mean risk of its
    rows match their rate. The distortion differs between fits, so these use the classifier's own `margins`.

    An offset also undoes the slope's shrinkage, which is the correction for overfitting. So logistic
    regression gets none for a common yes/no feature, which it estimates as well as a numeric one.
    """
    standardiser = Standardiser(features).fit(values)
    coordinates = standardiser.compute_coordinates(values)
    intercept, slope = fit_platt_scaling(held_out_margins, outcomes)
    has_offset = np.array([len(np.unique(column)) == 2 for column in coordinates.T])
    if algorithm == "logistic":
        fractions = (coordinates > 0).mean(axis=0)
        is_category = standardiser.encoder_.get_feature_mask() @ standardiser.encoder_.levels > 0
        has_offset &= is_category | (np.minimum(fractions, 1 - fractions) < MAX_RARE_FRACTION)
    spans = np.ptp(coordinates[:, has_offset], axis=0)
    design = np.column_stack([np.ones(len(values)), coordinates[:, has_offset] / spans])
    coefficients, _ = _fit_ridge(design, intercept + slope * margins, outcomes)
    offsets = np.zeros(len(has_offset))
    offsets[has_offset] = coefficients[1:] / spans
    return Calibration(standardiser, intercept + float(coefficients[0]), slope, offsets)


def fit_platt_scaling(margins: FloatArray, outcomes: BoolArray) -> tuple[float, float]:
    """Return the intercept and slope of the log-odds of `outcomes` as a linear function of `margins`.

    The slope is an estimate too, so it is shrunk by z² / (z² + 1), where z is its Wald statistic. An
    uninformative classifier can get a negative slope, which would reverse its ranking. The slope is then
    set to `MIN_PLATT_SLOPE`, so that every risk is about the prevalence.
    """
    centre, deviation = margins.mean(), margins.std() or 1.0
    scores = (margins - centre) / deviation
    design = np.column_stack([np.ones(len(scores)), scores])
    (_, slope), covariance = _fit_ridge(design, np.zeros(len(scores)), outcomes)
    slope = max(slope**3 / (slope**2 + covariance[1, 1]), MIN_PLATT_SLOPE)
    (intercept,), _ = _fit_ridge(design[:, :1], slope * scores, outcomes)
    return float(intercept - slope * centre / deviation), float(slope / deviation)


def _fit_ridge(
    design: FloatArray, log_odds: FloatArray, outcomes: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients of `design` to add to `log_odds` for `outcomes`, and their covariance.

    The first column is the intercept, and the others have a normal prior with SD `PRIOR_SD`. The fit is by
    Newton's method, since scikit-learn has no offset term.
    """
    precision = np.diag([1e-9, *[PRIOR_SD**-2] * (design.shape[1] - 1)])
    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        risk = special.expit(log_odds + design @ coefficients)
        covariance = np.linalg.inv((design.T * (risk * (1 - risk))) @ design + precision)
        step = covariance @ (design.T @ (outcomes - risk) - precision @ coefficients)
        step_size = np.abs(step).max()
        coefficients += step / max(1, step_size)
        if step_size < 1e-8:
            break
    return coefficients, covariance
