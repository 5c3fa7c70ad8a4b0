import dataclasses

import numpy as np
import pandas as pd
import pytest

import gdm
from gdm.data.features import PAPER_FEATURES
from gdm.training.risk_pipeline import ColumnMatcher
from studystats.common.errors import InputError


def test_columns_are_matched_by_name(training):
    values, names = training.cohort.values, list(training.pipeline.feature_names_in_)
    frame = pd.DataFrame(values, columns=names)
    expected = training.pipeline.predict_proba(values)
    np.testing.assert_allclose(training.pipeline.predict_proba(frame[names[::-1]].assign(id=1)), expected)
    with pytest.raises(InputError, match="no column for age"):
        training.pipeline.predict_proba(frame.drop(columns="age"))
    with pytest.raises(InputError, match="a column for each of"):
        training.pipeline.predict_proba(values[:, :3])


def test_text_cells_and_units_in_headers_are_read(training):
    frame = pd.DataFrame(
        {
            "Weight (lb)": [150.0, 200.0],
            "clinic": ["NA", None],
            "family_history": ["yes", "no"],
            "age": [30, 40],
        }
    )
    expected = [[1, 30, 150 * 0.45359237, 2], [0, 40, 200 * 0.45359237, np.nan]]
    np.testing.assert_allclose(training.pipeline[0].transform(frame), expected)


def test_numbers_are_level_codes_or_indices_only_if_that_is_unambiguous():
    matcher = ColumnMatcher([gdm.Feature("site", "site", "category", levels=("1", "2", "3"))]).fit()
    assert matcher.transform(pd.DataFrame({"site": [3, 1]})).tolist() == [[2], [0]]
    assert matcher.transform(pd.DataFrame({"site": [2, 0]})).tolist() == [[2], [0]]
    with pytest.raises(InputError, match="Give each as a string"):
        matcher.transform(pd.DataFrame({"site": [1, 2]}))


def test_a_bare_weight_is_ambiguous_for_a_model_trained_in_pounds():
    matcher = ColumnMatcher([dataclasses.replace(PAPER_FEATURES["weight"], source_unit="lb")]).fit()
    with pytest.raises(InputError, match="may be in lb"):
        matcher.transform(pd.DataFrame({"weight": [130]}))


def test_predict_applies_the_models_threshold():
    cohort = gdm.simulate_cohort(500)
    training = gdm.train(cohort, algorithm="logistic", folds=2, threshold=0.12)
    risk = training.pipeline.predict_proba(cohort.values)[:, 1]
    assert 0.12 < risk.max() < 0.5
    np.testing.assert_equal(training.pipeline.predict(cohort.values), risk >= 0.12)
