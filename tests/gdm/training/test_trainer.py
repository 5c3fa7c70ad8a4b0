import dataclasses

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from scipy import special
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import gdm
from gdm.data.groups import assign_groups
from gdm.training.calibration import fit_platt_scaling
from gdm.training.pipeline import Preprocessor
from gdm.training.search import apply_one_standard_error_rule, prepare_fold
from gdm.training.trainer import MAX_CLASS_ROWS, make_nested_splits
from studystats.common.errors import InputError


@pytest.mark.parametrize(
    ("balance", "steps"),
    [("weights", [SVC(class_weight="balanced")]), ("smote", [SMOTE(random_state=0), SVC()])],
)
def test_search_scores_equal_those_of_grid_search_cv(balance, steps):
    cohort = gdm.simulate_cohort(250, seed=2)
    cohort.values[::17, :2] = np.nan
    actual = gdm.train(cohort, folds=2, balance=balance)
    imputer = make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), [0]), (SimpleImputer(strategy="median"), [1, 2, 3, 4])
    )
    reference_pipeline = make_pipeline(imputer, StandardScaler(), *steps)
    grid = [{f"svc__{name}": [value] for name, value in setting.items()} for setting in actual.grid]
    splits = make_nested_splits(cohort, "svm", select=None, folds=2, seed=0).inner[-1]
    search = GridSearchCV(reference_pipeline, grid, scoring="roc_auc", cv=splits, refit=False).fit(
        cohort.values, cohort.outcomes
    )
    # libsvm stops at a tolerance, so a pair of nearly equal margins may swap.
    np.testing.assert_allclose(actual.search.scores, search.cv_results_["mean_test_score"], atol=2e-3)


def test_the_first_setting_within_one_standard_error_is_selected():
    smooth = np.array([0.60, 0.62, 0.64, 0.66, 0.68])
    assert (
        apply_one_standard_error_rule(
            np.column_stack([smooth, smooth + np.array([0.05, -0.04, 0.03, -0.02, 0])])
        )
        == 0
    )
    assert apply_one_standard_error_rule(np.column_stack([smooth, smooth + 0.02])) == 1


def test_mean_risk_equals_prevalence_and_the_svm_fits_a_nonlinear_effect(training):
    for performance in training.performance.values():
        assert performance.mean_risk == pytest.approx(performance.prevalence, abs=0.03)
    if training.model.algorithm == "svm":
        assert training.auroc_gain[1][0] > 0


def test_no_group_is_on_both_sides_of_any_split(mixed_cohort):
    ids = np.array(mixed_cohort.ids)
    nested = make_nested_splits(mixed_cohort, "svm", select=None, folds=5, seed=1)
    for (train, test), inner in zip(nested.outer, nested.inner, strict=False):
        assert not set(ids[train]) & set(ids[test])
        for fit, held_out in inner:
            assert not set(ids[fit]) & set(ids[held_out])
            assert sorted([*fit, *held_out]) == train.tolist()
    training_cohort, held_out = gdm.hold_out(mixed_cohort, 0.25)
    assert not set(training_cohort.ids) & set(held_out.ids)
    assert (len(training_cohort) + len(held_out), len(held_out)) == (240, pytest.approx(60, abs=4))


def test_rows_without_an_id_are_distinct_groups():
    assert assign_groups(["a", "", "A", "", "7", "7.0", "007"], 7).tolist() == [0, 1, 0, 2, 3, 3, 4]


def test_smote_balances_classes_without_interpolating_categories(mixed_cohort):
    split = (np.arange(200), np.arange(200, 240))
    fold = prepare_fold(
        mixed_cohort.features,
        mixed_cohort.values,
        mixed_cohort.outcomes,
        split,
        Preprocessor(None, 0, "smote"),
        None,
    )
    assert (fold.outcomes.mean(), len(fold.test)) == (0.5, 40)
    assert set(map(tuple, fold.train[:, 3:])) == {(1, 0, 0), (0, 1, 0), (0, 0, 1)}


def test_selection_among_noise_gives_chance_because_it_is_inside_the_folds():
    rng = np.random.default_rng(0)
    features = tuple(gdm.Feature(f"x{n}", f"x{n}") for n in range(40))
    cohorts = [gdm.Cohort(features, rng.normal(size=(100, 40)), np.arange(100) < 30) for _ in range(3)]
    trainings = [gdm.train(cohort, algorithm="logistic", select=6, folds=3) for cohort in cohorts]
    # Selecting on the whole cohort first gives about 0.72.
    assert np.mean([item.performance["logistic"].auroc for item in trainings]) < 0.6
    assert trainings[0].model.values.shape == (100, 6)


def test_selection_keeps_the_informative_feature(mixed_cohort):
    cohort = dataclasses.replace(mixed_cohort, outcomes=mixed_cohort.values[:, 3] == 1)
    actual = gdm.train(cohort, select=1, folds=2, threshold=0.3)
    assert [feature.name for feature in actual.model.features] == ["clinic"]
    assert actual.model.threshold == 0.3
    assert [gdm.explain({"clinic": name}, actual.model).category for name in ("=East", "NA")] == [
        "high",
        "low",
    ]


def test_uninformative_margins_are_calibrated_to_the_prevalence():
    outcomes = np.arange(100) < 20
    intercept, slope = fit_platt_scaling(np.linspace(-1, 1, 100), outcomes)
    risk = special.expit([intercept - slope, intercept + slope])
    assert risk == pytest.approx(0.2, abs=0.001) and risk[0] < risk[1]


def test_a_large_cohort_is_subsampled_with_a_note(monkeypatch):
    monkeypatch.setitem(MAX_CLASS_ROWS, "svm", 50)
    actual = gdm.train(gdm.simulate_cohort(600), folds=2)
    assert len(actual.model.scorer.vectors) <= 100
    assert len(actual.model.values) == 600
    assert any("subsample of at most 50 rows" in note for note in actual.notes)
    assert actual.performance["svm"].mean_risk == pytest.approx(
        actual.performance["svm"].prevalence, abs=0.02
    )


def test_the_reported_minimum_class_count_is_sufficient():
    cohort = gdm.simulate_cohort(40)
    with pytest.raises(InputError, match=r"at least 10 women with GDM and 10 without\. There are 9 and 31"):
        gdm.train(dataclasses.replace(cohort, outcomes=np.arange(40) < 9))
    assert (
        gdm.train(dataclasses.replace(cohort, outcomes=np.arange(40) < 10)).performance["svm"].with_gdm == 10
    )


def test_an_svm_with_too_many_features_is_rejected():
    features = tuple(gdm.Feature(f"x{n}", f"x{n}") for n in range(13))
    with pytest.raises(InputError, match="allows 12 features"):
        gdm.train(gdm.Cohort(features, np.eye(40, 13), np.arange(40) < 20))


def test_the_small_real_cohorts_train_with_options_only(real_data):
    cambridge = gdm.read_cohort(
        real_data / "gdm" / "cambridge-baby-growth.xlsx",
        outcome="Gestational diabetes?",
        features=["age", "bmi", "Did the mother smoke during pregnancy?"],
        reading=gdm.Reading(columns={"bmi": "Mother's pre-pregnancy BMI (kg/m2)"}, recode={"-Yes": "yes"}),
    )
    visceral = gdm.read_cohort(
        real_data / "gdm" / "visceral_fat_study.csv",
        outcome="gestational dm",
        features=["age", "gestational_age", "central armellini fat (mm)"],
        reading=gdm.Reading(columns={"gestational_age": "current gestational age"}, gestation_comma="days"),
    )
    assert visceral.values[:, 1] * 7 == pytest.approx((visceral.values[:, 1] * 7).round())
    for cohort, prevalence in ((cambridge, 0.099), (visceral, 18 / 133)):
        assert gdm.train(cohort).performance["svm"].mean_risk == pytest.approx(prevalence, abs=0.02)
