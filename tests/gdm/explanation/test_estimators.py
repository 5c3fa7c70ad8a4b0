import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import gdm
from studystats.common.errors import InputError


def make_data(column_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, column_count)) * np.arange(1, column_count + 1)
    labels = np.where(values[:, 0] + values[:, 1] / 2 > rng.logistic(size=120), "sick", "healthy")
    return pd.DataFrame(values, rng.permutation(120) + 500).add_prefix("x"), labels


@pytest.mark.parametrize(("column_count", "step"), [(3, PCA()), (12, PCA()), (12, StandardScaler())])
def test_a_linear_models_contributions_are_its_centred_terms(column_count, step):
    X, y = make_data(column_count)
    X = X.to_numpy()
    model = make_pipeline(step, LogisticRegression()).fit(X, y)
    actual = gdm.explain_estimator(model, X[:3], X, y, background_size=len(X))
    slopes = model.decision_function(np.eye(column_count)) - model.decision_function(0 * X[:1])
    np.testing.assert_allclose(actual.contributions, (X[:3] - X.mean(axis=0)) * slopes, atol=1e-8)
    np.testing.assert_allclose(special.expit(actual.baseline + actual.contributions.sum(axis=1)), actual.risk)


@pytest.mark.parametrize("scale", ["log_odds", "probability"])
@pytest.mark.parametrize(
    "model", [RandomForestClassifier(5, random_state=0), HistGradientBoostingClassifier(max_iter=5)]
)
def test_a_tree_models_contributions_equal_those_of_every_coalition(model, scale):
    X, y = make_data(3)
    model.fit(X, y)
    actual, expected = (
        gdm.explain_estimator(estimator, X[:3], X, y, scale=scale)
        for estimator in (model, make_pipeline(FunctionTransformer(), model))
    )
    np.testing.assert_allclose(actual.contributions, expected.contributions, atol=1e-5)


def test_similar_cases_are_the_nearest_in_standard_deviations():
    X, y = make_data(3)
    model, cases = LogisticRegression().fit(X, y), X[:8] + 0.3
    frame = gdm.explain_estimator(model, cases[X.columns[::-1]], X, y, neighbours=10).to_frame()
    assert frame.index.equals(cases.index) and set(frame.category) == {"high", "low"}
    for label, row in frame.iterrows():
        distances = (((X - cases.loc[label]) / X.std()) ** 2).sum(axis=1)
        assert row.example_index == distances[(y == "sick") == (row.category == "high")].idxmin()
        assert row["example:x1"] == X.x1[row.example_index]
        assert row.neighbours_with_outcome == (y[distances.to_numpy().argsort()[:10]] == "sick").sum()


def test_the_estimator_gets_each_column_in_its_own_type_with_its_missing_values():
    X, y = make_data(2)
    X = X.assign(
        ward=pd.Categorical(np.resize([3, 1, None], 120)),
        sex=np.resize(["F", "M"], 120),
        smoker=X.x0 > 0,
        births=np.resize([0, 1, 2, np.nan], 120),
    )
    encoder = make_column_transformer((OneHotEncoder(), ["ward", "sex"]), remainder="passthrough")
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=5)).fit(X, y)
    actual = gdm.explain_estimator(model, X[:4], X, y, background_size=10)
    np.testing.assert_allclose(actual.risk, model.predict_proba(X[:4])[:, 1])
    np.testing.assert_allclose(special.expit(actual.baseline + actual.contributions.sum(axis=1)), actual.risk)
    predictions = actual.to_predictions(["sick", "healthy", None, "sick"])
    assert predictions.truth.tolist() == [True, False, pd.NA, True]
    assert predictions["feature:ward"].equals(X.ward[:4])


def test_none_and_pandas_na_reach_the_estimator_as_in_training():
    X, y = make_data(2)
    wards = X.assign(ward=pd.Series(np.where(y == "sick", None, "A"), X.index, object))
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"]))
    for frame, model in (
        (wards, make_pipeline(encoder, LogisticRegression())),
        (X.mask(X > 1).round().convert_dtypes(), HistGradientBoostingClassifier(max_iter=3)),
    ):
        actual = gdm.explain_estimator(model.fit(frame, y), frame[:8], frame, y, background_size=10)
        np.testing.assert_allclose(actual.risk, model.predict_proba(frame[:8])[:, 1])


def test_contributions_do_not_depend_on_a_features_unit():
    X, y = make_data(2)
    expected, actual = (
        gdm.explain_estimator(
            make_pipeline(StandardScaler(), PCA(), LogisticRegression()).fit(frame, y), frame[:3], frame, y
        ).contributions
        for frame in (X, X * [1e-9, 1] + [0, 1e6])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_the_category_is_what_a_thresholded_estimator_predicts():
    X, y = make_data(2)
    for model in (
        make_pipeline(StandardScaler(), FixedThresholdClassifier(LogisticRegression(), threshold=0.2)),
        TunedThresholdClassifierCV(LogisticRegression(), thresholds=np.array([0.1, 0.8]), cv=2),
    ):
        actual = gdm.explain_estimator(model.fit(X, y), X[:30], X, y, background_size=5)
        assert actual.threshold != 0.5 and "high risk of 'sick'" in repr(actual)
        np.testing.assert_array_equal(actual.high, model.predict(X[:30]) == "sick")
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label="healthy").fit(X, y)
    with pytest.raises(InputError, match="not a probability of its second class, 'sick'"):
        gdm.explain_estimator(model, X, X, y)


def test_unusable_arguments_are_named():
    X, y = make_data(2)
    model, labels = LogisticRegression().fit(X, y), pd.Series(y, X.index)
    for message, arguments in {
        "CalibratedClassifierCV": (SVC().fit(X, y), X, X, y),
        "not fitted": (LogisticRegression(), X, X, y),
        "X must be a DataFrame .* not pandas.Series": (model, X.x0, X, y),
        "X has the columns x0, but": (model, X[["x0"]], X, y),
        "one label for each of 120 rows": (model, X, X, y[1:]),
        "another order": (model, X, X, labels.sort_index()),
        "the estimator's classes": (model, X, X, y == "sick"),
    }.items():
        with pytest.raises(InputError, match=message):
            gdm.explain_estimator(*arguments)
    with pytest.raises(InputError, match="y must have the estimator's classes"):
        gdm.explain_estimator(model, X[:2], X, y).to_predictions([0, 1])
