import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import gdm
from gdm.explanation.sentences import format_risk_and_threshold
from gdm.model.risk_model import OUTLIER_REASON, compute_supported_ranges


def explain_values(model, values, **options):
    return gdm.explain_cases(model, gdm.Cases(values, [""] * len(values)), **options)


@pytest.fixture
def new_values(training):
    rng = np.random.default_rng(0)
    low, high = np.quantile(training.model.values, [0.05, 0.95], axis=0)
    values = rng.uniform(low, high, (40, 4))
    values[:, [0, 3]] = values[:, [0, 3]].round()
    return values


def test_risks_equal_the_pipelines(training, new_values):
    expected = training.pipeline.predict_proba(new_values)[:, 1]
    np.testing.assert_allclose(explain_values(training.model, new_values).risk, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(training.model.predict_risk(new_values), expected, rtol=0, atol=1e-10)


def test_contributions_equal_shaps_with_the_whole_cohort(training, new_values):
    import shap

    masker = shap.maskers.Independent(training.cohort.values, max_samples=len(training.cohort))
    expected = shap.ExactExplainer(training.pipeline.decision_function, masker)(new_values[:6])
    actual = explain_values(training.model, new_values[:6]).to_shap()
    assert np.abs(expected.values).max() > 0.1
    np.testing.assert_allclose(actual.values, expected.values, rtol=0, atol=1e-10)
    np.testing.assert_allclose(actual.base_values, expected.base_values, rtol=0, atol=1e-10)


def test_shap_plots_accept_the_explanation(built_in_model):
    import matplotlib.pyplot as plt
    import shap

    plt.switch_backend("agg")
    result = gdm.explain_cases(built_in_model, gdm.simulated_cases(built_in_model, 3)).to_shap()
    shap.plots.waterfall(result[0], show=False)
    assert any("kg" in label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    plt.close("all")


def test_the_category_is_the_pipelines_prediction(training, new_values):
    high = explain_values(training.model, new_values).high
    assert 0 < high.sum() < len(high)
    np.testing.assert_equal(high, training.pipeline.predict(new_values))


def test_contributions_add_up_to_the_risk(built_in_model, case):
    actual = gdm.explain(case)
    total = special.logit(actual.baseline_risk) + sum(actual.contributions.values())
    assert special.expit(total) == pytest.approx(
        built_in_model.predict_risk(np.array([[*actual.values.values()]]))[0]
    )


def test_another_threshold_changes_the_category_and_the_example(built_in_model, case):
    default, strict = gdm.explain(case, built_in_model), gdm.explain(case, built_in_model, threshold=0.5)
    assert (default.category, default.example.gdm, strict.category, strict.example.gdm) == (
        "high",
        True,
        "low",
        False,
    )
    assert (default.risk, default.neighbours) == (strict.risk, strict.neighbours)


@pytest.mark.parametrize("scaled", [True, False])
def test_example_and_neighbours_are_the_nearest_complete_rows(training, new_values, scaled):
    cohort = training.cohort
    deviations = np.where(np.isnan(cohort.values), np.nanmedian(cohort.values, axis=0), cohort.values).std(
        axis=0
    )
    for values, actual in zip(
        new_values, explain_values(training.model, new_values, scaled=scaled, neighbours=15), strict=True
    ):
        squares = ((cohort.values - values) / (deviations if scaled else 1)) ** 2
        squares[:, 3] = 2 * np.sign(squares[:, 3])
        distances = np.sqrt(squares.sum(axis=1))
        nearest = np.nanargmin(np.where(cohort.outcomes == (actual.category == "high"), distances, np.nan))
        assert list(actual.example.values.values()) == cohort.values[nearest].tolist()
        assert actual.example.distance == pytest.approx(distances[nearest])
        group = distances <= np.sort(distances)[14]
        assert actual.neighbours == gdm.Neighbours(group.sum(), cohort.outcomes[group].sum())


@pytest.mark.parametrize("with_gdm", [0, 7, 50])
def test_the_groups_interval_is_wilsons(with_gdm):
    expected = stats.binomtest(with_gdm, 50).proportion_ci(method="wilson")
    assert gdm.Neighbours(50, with_gdm).ci == pytest.approx(tuple(expected), abs=1e-7)


def test_what_if_is_the_risk_of_the_changed_case(built_in_model, case):
    curves = gdm.what_if(built_in_model, gdm.explain(case, built_in_model))
    for name, value in (("weight", 120), ("family_history", 0), ("age", 34)):
        (risk,) = curves[name].risk[curves[name].values == value]
        assert risk == pytest.approx(gdm.explain(case | {name: value}, built_in_model).risk)


@pytest.mark.parametrize("change", [{"weight": 250}, {"age": 60}, {"gestational_age": "36+0"}])
def test_no_risk_outside_the_supported_range(built_in_model, case, change):
    actual = gdm.explain(case | change, built_in_model)
    ((name, _),) = change.items()
    low, high = built_in_model.supported[:, list(case).index(name)]
    assert (actual.risk, actual.category, actual.example) == (None, None, None)
    assert actual.status.startswith(name) and f"{low:g} to {high:g}" in actual.status


def test_no_risk_for_a_level_absent_from_training(training, case):
    rows = training.model.values[:, 3] != 2
    model = dataclasses.replace(
        training.model, values=training.model.values[rows], outcomes=training.model.outcomes[rows]
    )
    assert "clinic 'NA' is in no complete row" in gdm.explain(case | {"clinic": "NA"}, model).status
    assert gdm.explain(case | {"clinic": "=East"}, model).status == "ok"


def test_a_single_outlier_does_not_extend_the_supported_range():
    cohort = gdm.simulate_cohort(150)
    cohort.values[0, 2] = 250
    assert compute_supported_ranges(cohort.features, cohort.values)[1, 2] < 200


def test_no_risk_for_a_multivariate_outlier_under_a_narrow_kernel(built_in_model, case):
    narrow = dataclasses.replace(built_in_model, scorer=dataclasses.replace(built_in_model.scorer, gamma=0.2))
    narrow = dataclasses.replace(narrow, values=narrow.values[::40], outcomes=narrow.outcomes[::40])
    corner = case | {"age": 19, "weight": 190, "white_cell_count": 18, "gestational_age": 9}
    assert gdm.explain(corner, narrow).status == OUTLIER_REASON
    assert gdm.explain(case, narrow).status == gdm.explain(corner, built_in_model).status == "ok"


def test_the_sentence_follows_the_signs_and_sizes(built_in_model, case):
    contributions = dict(zip(case, (0.2, -0.1, 0.5, -0.3, 0.001), strict=True))
    actual = dataclasses.replace(gdm.explain(case, built_in_model), contributions=contributions)
    assert gdm.contribution_sentence(built_in_model, actual) == (
        "Her risk is raised by a weight of 88.5 kg and a family history of diabetes. "
        "It is lowered by a white cell count of 9.8 ×10⁹/L and an age of 34 years. "
        "It is hardly changed by a gestational age of 14+2 weeks."
    )


def test_a_risk_just_under_the_threshold_is_not_shown_as_equal():
    assert format_risk_and_threshold(0.10379, 0.10412) == ("10.38%", "10.41%")
