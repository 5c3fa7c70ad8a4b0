import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from cxrjax.explain import interventions
from cxrjax.explain.interventions import compute_shapley_values, find_counterfactual


def make_head(count, seed=0):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(count, 8)), rng.normal(size=(8, 3))
    # The bias prevents a tie between the classes where every hidden unit is 0.
    return lambda rows: softmax(np.maximum((rows - 0.5) @ first, 0) @ second + [0, 0.01, 0.02], axis=-1)


def make_linear_head(weights, threshold):
    return lambda rows: softmax(np.stack([rows[:, 0] * 0 + threshold, rows @ weights], axis=1), axis=1)


def test_shapley_values_equal_the_shap_library():
    import shap

    findings, baseline = np.random.default_rng(1).random((2, 7))
    expected = shap.KernelExplainer(make_head(7), baseline[None]).shap_values(
        findings, l1_reg=False, silent=True
    )
    np.testing.assert_allclose(compute_shapley_values(make_head(7), findings, baseline), expected, atol=1e-9)


@pytest.mark.parametrize("count", [1, 16, 17])
def test_shapley_values_sum_to_the_difference(count):
    findings, baseline = np.random.default_rng(2).random((2, count))
    total = compute_shapley_values(make_head(count), findings, baseline).sum(axis=0)
    np.testing.assert_allclose(total, make_head(count)(findings) - make_head(count)(baseline), atol=1e-9)


def test_sampled_values_are_close_to_exact_ones(monkeypatch):
    findings, baseline = np.random.default_rng(3).random((2, 12))
    exact = compute_shapley_values(make_head(12), findings, baseline)
    monkeypatch.setattr(interventions, "MAX_EXACT_FINDINGS", 4)
    assert 0 < np.abs(compute_shapley_values(make_head(12), findings, baseline) - exact).max() < 0.01


def test_a_counterfactual_changes_the_strongest_finding_minimally():
    corrected = find_counterfactual(
        make_linear_head(np.array([2.0, 4.0, 0.0]), 1.5), np.array([0.1, 0.1, 0.1234])
    )
    assert corrected.tolist() == [0.1, 0.33, 0.1234]


def test_two_findings_are_corrected_where_one_is_not_enough():
    corrected = find_counterfactual(make_linear_head(np.array([1.0, 0.1, 1.0]), 1.51), np.zeros(3))
    assert corrected.tolist() == [0.76, 0, 0.76]


def test_a_constant_diagnosis_has_no_counterfactual():
    assert find_counterfactual(make_linear_head(np.ones(14), 99), np.zeros(14)) is None


@given(st.integers(0, 1000))
def test_a_counterfactual_changes_the_fewest_findings(seed):
    diagnose, findings = make_head(4, seed), np.random.default_rng(seed).random(4)
    rows = np.array(list(itertools.product(*[(value, 0, 1) for value in findings])))
    sizes = (rows != findings).sum(axis=1)[diagnose(rows).argmax(axis=1) != diagnose(findings).argmax()]
    corrected = find_counterfactual(diagnose, findings)
    if len(sizes):
        assert diagnose(corrected).argmax() != diagnose(findings).argmax()
        assert (corrected != findings).sum() <= sizes.min()
    else:
        assert corrected is None
