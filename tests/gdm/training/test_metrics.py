import dataclasses

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import gdm
from gdm.training.metrics import Predictions, evaluate_predictions
from studystats.common.errors import InputError
from studystats.inference.calibration import compute_net_benefit


@pytest.fixture(scope="module")
def predictions():
    rng = np.random.default_rng(1)
    risk = special.expit(rng.normal(-1.5, 1, 600).round(1))
    return Predictions(rng.random(600) < risk / 2 + 0.05, risk, risk >= 0.2, np.arange(600))


def test_measures_equal_scikit_learns(predictions):
    actual, outcomes, log_odds = (
        evaluate_predictions(predictions),
        predictions.outcomes,
        special.logit(predictions.risk),
    )
    slope = LogisticRegression(C=np.inf, tol=1e-10).fit(log_odds[:, None], outcomes).coef_[0, 0]
    expected = {
        "auroc": metrics.roc_auc_score(outcomes, predictions.risk),
        "auprc": metrics.average_precision_score(outcomes, predictions.risk),
        "brier": metrics.brier_score_loss(outcomes, predictions.risk),
        "sensitivity": metrics.recall_score(outcomes, predictions.high),
        "specificity": metrics.recall_score(~outcomes, ~predictions.high),
        "ppv": metrics.precision_score(outcomes, predictions.high),
        "balanced_accuracy": metrics.balanced_accuracy_score(outcomes, predictions.high),
        "calibration_slope": slope,
        "calibration_intercept": optimize.brentq(
            lambda a: (special.expit(a + log_odds) - outcomes).sum(), -5, 5
        ),
    }
    for name, value in expected.items():
        assert getattr(actual, name) == pytest.approx(value, abs=1e-6), name
        assert actual.ci[name][0] < value < actual.ci[name][1]


def test_duplicating_rows_within_groups_does_not_narrow_the_intervals(predictions):
    duplicated = Predictions(*(np.tile(array, 2) for array in dataclasses.astuple(predictions)))
    expected, actual = evaluate_predictions(predictions).ci, evaluate_predictions(duplicated).ci
    for name in ("auroc", "calibration_slope"):
        assert actual[name] == pytest.approx(expected[name])


def test_a_constant_risk_has_no_slope_and_no_predictive_value(predictions):
    actual = evaluate_predictions(
        dataclasses.replace(predictions, risk=np.full(600, 0.1), high=np.zeros(600, bool))
    )
    assert np.isnan([actual.calibration_slope, actual.ppv]).all() and actual.auroc == 0.5


def test_net_benefit():
    outcomes, risk = np.array([True, False, True, False]), np.array([0.9, 0.3, 0.1, 0.1])
    assert compute_net_benefit(outcomes, risk, np.array([0.2, 0.5])) == pytest.approx([1 / 4 - 1 / 16, 1 / 4])


def test_validation_detects_shifted_log_odds(built_in_model):
    cases = gdm.simulated_cases(built_in_model, 4000)
    risk = np.nan_to_num(built_in_model.predict_risk(cases.values), nan=0.1)
    outcomes = np.random.default_rng(0).random(4000) < special.expit(special.logit(risk) + 1)
    actual = gdm.validate(built_in_model, dataclasses.replace(cases, outcomes=outcomes.astype(float)))
    assert actual.performance.calibration_intercept == pytest.approx(1, abs=0.12)
    assert actual.performance.calibration_slope == pytest.approx(1, abs=0.2)
    assert actual.performance.n + sum(actual.left_out.values()) == 4000


def test_validation_rejects_training_rows_and_invalid_cells(built_in_model, case):
    with pytest.raises(InputError, match="among the model's training rows"):
        gdm.validate(
            built_in_model,
            gdm.Cases(built_in_model.values[::400], [""] * 50, outcomes=built_in_model.outcomes[::400] * 1.0),
        )
    cases = gdm.parse_cases(
        [case | {"gdm": 1}, case | {"gdm": 0, "age": "old"}], built_in_model, outcome="gdm"
    )
    with pytest.raises(InputError, match="row 2: age 'old'"):
        gdm.validate(built_in_model, cases)
