"""Simulated women with the published model's five features, sampled from aggregate statistics.

All but gestational age are estimates from the 2,928 women aged 20 to 44 with complete data in NHANES
2007-2014 (National Center for Health Statistics). Gestational age has the mean of the PEARS trial, an
assumed spread, and no effect on the outcome.

The estimates use no survey weights, and no real row is copied.
"""

import numpy as np

from gdm.data.cases import Cases
from gdm.data.cohort import MAX_COHORT_ROWS, Cohort
from gdm.data.features import PAPER_FEATURES, BoolArray, FloatArray, HasFeatures
from studystats.common.errors import InputError
from studystats.inference.calibration import compute_sigmoid

FAMILY_HISTORY_RATE = 0.408
AGE_RANGE, AGE_BETA = (20, 45), (1.27, 0.96)
# log(weight - 25 kg) and log(white cell count) are normal, with means without and with a family history.
WEIGHT_SHIFT = 25
LOG_MEANS = ((3.826, 1.969), (3.948, 2.013))
LOG_SDS = (0.392, 0.293)
LOG_CORRELATION = 0.186
WEEKS_MEAN, WEEKS_SD = 15.5, 2.0
# Logistic regression of GDM on the features, in the order and units of `PAPER_FEATURES`.
INTERCEPT, COEFFICIENTS = -4.484, (0.728, 0.0429, 0.00162, 0.0548, 0.0)

# Separate random streams, so that simulated cases repeat no training cohort, whatever the seeds.
_COHORT_STREAM, _CASE_STREAM = 0, 1


def simulate_cohort(rows: int = 2000, *, seed: int = 0) -> Cohort:
    """Simulate a cohort to train on.

    Args:
        rows: The number of women.
        seed: The random seed.
    """
    values, outcomes = _draw_sample(rows, seed, _COHORT_STREAM)
    ids = [f"S{seed}-{row + 1}" for row in range(rows)]
    return Cohort(tuple(PAPER_FEATURES.values()), values, outcomes, ids, simulated=True)


def simulated_cases(model: HasFeatures, rows: int, *, seed: int = 0) -> Cases:
    """Simulate cases with outcomes, independently of every simulated cohort.

    Args:
        model: A `Model` whose features are among the published five.
        rows: The number of cases.
        seed: The random seed.
    """
    custom_names = [feature.name for feature in model.features if feature.name not in PAPER_FEATURES]
    if custom_names:
        raise InputError(f"Cannot simulate {', '.join(custom_names)}. Give a table of cases.")
    values, outcomes = _draw_sample(rows, seed, _CASE_STREAM)
    columns = [list(PAPER_FEATURES).index(feature.name) for feature in model.features]
    return Cases(values[:, columns], [""] * rows, outcomes=outcomes.astype(np.float64))


def _draw_sample(row_count: int, seed: int, stream: int) -> tuple[FloatArray, BoolArray]:
    if not 0 < row_count <= MAX_COHORT_ROWS:
        raise InputError(f"Simulate 1 to {MAX_COHORT_ROWS:,} rows, not {row_count:,}.")
    rng = np.random.default_rng([stream, seed])
    family_history = rng.random(row_count) < FAMILY_HISTORY_RATE
    age = np.floor(AGE_RANGE[0] + (AGE_RANGE[1] - AGE_RANGE[0]) * rng.beta(*AGE_BETA, row_count))
    first, second = rng.standard_normal((2, row_count))
    correlated = np.column_stack([first, LOG_CORRELATION * first + np.sqrt(1 - LOG_CORRELATION**2) * second])
    log_means = np.take(LOG_MEANS, family_history, axis=0)
    log_values = log_means + correlated * LOG_SDS
    weight, white_cell_count = np.exp(log_values).T
    days = np.round(7 * rng.normal(WEEKS_MEAN, WEEKS_SD, row_count))
    # Without the cap, about one weight in a million would be outside the parser's plausible range.
    weight = np.minimum(WEIGHT_SHIFT + weight, 300)
    values = np.column_stack(
        [family_history, age, weight.round(1), white_cell_count.round(1), days // 7 + days % 7 / 7]
    )
    return values, rng.random(row_count) < compute_sigmoid(INTERCEPT + values @ COEFFICIENTS)
