import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import gdm
from gdm import builtin
from gdm.data import simulation


def test_the_built_in_model_matches_the_current_generator(built_in_model):
    cohort = gdm.simulate_cohort(builtin.ROW_COUNT)
    assert built_in_model.flag_training_rows(cohort.values).all()
    assert (built_in_model.population, built_in_model.outcome_definition) == (
        builtin.POPULATION,
        builtin.OUTCOME,
    )
    assert "Demonstration model" in built_in_model.list_statements()[0]


def test_simulated_cases_do_not_overlap_the_training_rows(built_in_model):
    assert not built_in_model.has_training_overlap(gdm.simulated_cases(built_in_model, 2000, seed=0).values)
    assert built_in_model.has_training_overlap(gdm.simulate_cohort(builtin.ROW_COUNT).values[:5])


def test_gestational_age_has_no_effect():
    cohort = gdm.simulate_cohort(100_000, seed=1)
    weeks = cohort.values[:, 4]
    assert weeks[cohort.outcomes].mean() == pytest.approx(15.5, abs=0.06)
    assert weeks[~cohort.outcomes].mean() == pytest.approx(15.5, abs=0.03)


@pytest.fixture(scope="module")
def nhanes(real_data):
    cohort = gdm.read_cohort(real_data / "gdm" / "nhanes-2007-2014.csv")
    return cohort.select_rows(np.flatnonzero(~np.isnan(cohort.values).any(axis=1)))


def test_the_generator_parameters_match_nhanes(nhanes):
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(nhanes.values, nhanes.outcomes)
    assert (simulation.INTERCEPT, *simulation.COEFFICIENTS[:4]) == pytest.approx(
        [*fit.intercept_, *fit.coef_[0]], rel=0.002
    )
    simulated = gdm.simulate_cohort(50_000).values[:, :4]
    np.testing.assert_allclose(simulated.mean(axis=0), nhanes.values.mean(axis=0), rtol=0.015)
    np.testing.assert_allclose(simulated.std(axis=0), nhanes.values.std(axis=0), rtol=0.03)


def test_the_built_in_model_scores_nhanes(built_in_model, nhanes):
    risk = built_in_model.predict_risk(np.column_stack([nhanes.values, np.full(len(nhanes), 15.5)]))
    answered = ~np.isnan(risk)
    assert answered.mean() >= 0.97
    assert roc_auc_score(nhanes.outcomes[answered], risk[answered]) >= 0.63
