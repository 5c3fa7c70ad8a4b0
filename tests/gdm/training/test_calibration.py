import dataclasses

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import gdm
from gdm.model.scorers import FeatureEncoder, LinearScorer
from gdm.training.calibration import fit_calibration, fit_platt_scaling
from gdm.training.trainer import MAX_CLASS_ROWS

YES_NO = gdm.Feature("factor", "factor", "yes_no")
CATEGORY = gdm.Feature("factor", "factor", "category", levels=("absent", "present"))
NUMBER = gdm.Feature("factor", "factor")


def make_rare_factor_cohort(feature, row_count=2500, *, effect=0.9, seed=0):
    """Return a cohort in which 4% have `feature`, which adds `effect` to the log-odds."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.normal(size=(row_count, 2)), rng.random(row_count) < 0.04])
    outcomes = rng.random(row_count) < special.expit(-2.2 + values @ [0.6, 0.3, effect])
    return gdm.Cohort((gdm.Feature("x", "x"), gdm.Feature("y", "y"), feature), values, outcomes)


@pytest.mark.parametrize("feature", [YES_NO, CATEGORY, NUMBER], ids=lambda feature: feature.kind)
@pytest.mark.parametrize("algorithm", ["svm", "logistic"])
def test_a_rare_factor_keeps_its_effect_and_its_calibration(algorithm, feature, monkeypatch):
    monkeypatch.setitem(MAX_CLASS_ROWS, "svm", 150)
    cohort = make_rare_factor_cohort(feature)
    expected = LogisticRegression(C=1e6).fit(cohort.values, cohort.outcomes).coef_[0, 2]
    training = gdm.train(cohort, algorithm=algorithm, folds=2)
    absent, present = (
        gdm.explain({"x": 0, "y": 0, "factor": feature.to_jsonable(value)}, training.model)
        for value in (0.0, 1.0)
    )
    assert expected > 0.5
    assert present.contributions["factor"] - absent.contributions["factor"] == pytest.approx(
        expected, rel=0.2
    )
    level = training.levels[-1]
    assert (level.feature, level.n, level.miscalibrated) == ("factor", cohort.values[:, 2].sum(), False)
    assert level.mean_risk == pytest.approx(level.with_gdm / level.n, abs=0.04)


def test_offsets_keep_the_shrinkage_of_a_common_factor_in_logistic_regression():
    rng = np.random.default_rng(0)
    values = (rng.random((4000, 2)) < [0.4, 0.04]).astype(float)
    outcomes = rng.random(4000) < special.expit(-2 + values.sum(axis=1))
    fitted = LogisticRegression(C=1e6).fit(values, outcomes)
    margins = fitted.decision_function(values)
    # Held-out margins that are twice too extreme imply a shrinkage of one half.
    calibration = fit_calibration("logistic", [YES_NO, YES_NO], values, outcomes, 2 * margins, margins)
    probes = np.array([[0.0, 0], [1, 0], [0, 1]])
    baseline, *log_odds = calibration.compute_log_odds(probes, fitted.decision_function(probes))
    assert (log_odds - baseline) / fitted.coef_[0] == pytest.approx([0.5, 1], abs=0.06)


def test_the_platt_slope_is_shrunk_by_its_wald_statistic():
    margins = np.repeat([0.0, 1], 200)
    outcomes = np.concatenate([np.arange(200) < 20, np.arange(200) < 30])
    log_odds_ratio = np.log(30 / 170) - np.log(20 / 180)
    z_squared = log_odds_ratio**2 / (1 / 20 + 1 / 180 + 1 / 30 + 1 / 170)
    intercept, slope = fit_platt_scaling(margins, outcomes)
    assert slope == pytest.approx(log_odds_ratio * z_squared / (z_squared + 1), rel=0.05)
    assert special.expit(intercept + slope * margins).mean() == pytest.approx(outcomes.mean())


def test_validation_reports_the_level_that_is_miscalibrated():
    other = make_rare_factor_cohort(YES_NO, effect=1.5, seed=1)
    model = gdm.train(make_rare_factor_cohort(YES_NO), algorithm="logistic", folds=2).model
    # The generator's coefficients without the factor, so that no level has an estimation error.
    encoder = FeatureEncoder(np.zeros(3), np.ones(3), np.zeros(3))
    scorer = LinearScorer(encoder, np.array([0.6, 0.3, 0]), np.zeros(3), -2.2)
    model = dataclasses.replace(model, scorer=scorer)
    cases = gdm.Cases(other.values, [""] * len(other), outcomes=other.outcomes.astype(float))
    summary = gdm.summarise(gdm.validate(model, cases))
    levels = summary.record["calibration_by_level"]
    assert [level["miscalibrated"] for level in levels if level["feature"] == "factor"] == [False, True]
    assert "miscalibrated where factor is Yes" in summary.findings[-1]


def test_sensitivity_and_specificity_are_those_of_the_printed_threshold(training):
    printed = float(gdm.summarise(training).findings[0].split("High risk is ")[1].split("%")[0]) / 100
    assert printed == pytest.approx(training.model.threshold, abs=1e-12)
    for name, predictions in training.predictions.items():
        is_high, outcomes = predictions.risk >= printed, predictions.outcomes
        assert training.performance[name].sensitivity == pytest.approx(is_high[outcomes].mean())
        assert training.performance[name].specificity == pytest.approx(1 - is_high[~outcomes].mean())


def test_a_model_trained_with_smote_equals_its_pipeline(mixed_cohort):
    cohort = dataclasses.replace(mixed_cohort.select_rows(np.arange(120)), ids=None)
    training = gdm.train(cohort, balance="smote", folds=2)
    values = training.model.values
    np.testing.assert_allclose(
        training.model.scorer.compute_log_odds(values), training.pipeline.decision_function(values), atol=1e-9
    )
