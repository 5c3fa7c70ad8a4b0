import dataclasses

import numpy as np
import pytest

import gdm


@pytest.fixture
def case():
    return {
        "family_history": True,
        "age": 34,
        "weight": 88.5,
        "white_cell_count": 9.8,
        "gestational_age": "14+2",
    }


@pytest.fixture(scope="session")
def built_in_model():
    return gdm.load_model()


@pytest.fixture(scope="session")
def mixed_cohort():
    """Every kind of feature, missing values, repeated ids, and a risk that is nonlinear in age."""
    rng = np.random.default_rng(3)
    cohort = gdm.simulate_cohort(240, seed=3)
    values = np.column_stack([cohort.values[:, :3], rng.integers(3, size=240)])
    outcomes = rng.random(240) < np.where(np.abs(values[:, 1] - 33) > 8, 0.7, 0.05 + 0.1 * values[:, 3])
    values[rng.random(values.shape) < 0.03] = np.nan
    clinic = gdm.Feature("clinic", "clinic", "category", levels=("<b>North</b>", "=East", "NA"))
    ids = [f"secret-{row // 2:03}" for row in range(240)]
    features = (*cohort.features[:3], clinic)
    return dataclasses.replace(
        cohort, features=features, values=values, outcomes=outcomes, ids=ids, simulated=False
    )


@pytest.fixture(scope="session", params=["svm", "logistic"])
def training(request, mixed_cohort):
    return gdm.train(mixed_cohort, algorithm=request.param, folds=3, population="Women <i>of</i> Ward 7")
