"""DataFrames in and out of gdm's functions, and the display of their results."""

import numpy as np
import pandas as pd
import pytest

import gdm
from studystats.common.errors import InputError
from studystats.study.making.writer import StudyOptions


@pytest.fixture
def frame():
    """Women in an order other than their index's. The second has no weight, and the third is too heavy."""
    frame = gdm.simulate_cohort(300, seed=8).to_frame().set_axis(np.arange(300)[::-1] * 10)
    frame.loc[[2980, 2970], "weight"] = [np.nan, 390]
    return frame


def test_a_frame_is_explained_as_its_file_is_with_a_row_for_every_case(built_in_model, frame, tmp_path):
    frame.to_csv(tmp_path / "cases.csv", index=False)
    gdm.write_results(gdm.explain_cases(built_in_model, tmp_path / "cases.csv"), tmp_path / "risks.csv")
    result = gdm.explain_cases(built_in_model, frame)
    actual = result.to_frame()
    expected = pd.read_csv(tmp_path / "risks.csv").set_axis(frame.index)[actual.columns]
    pd.testing.assert_frame_equal(actual, expected.astype(actual.dtypes))
    assert list(actual.risk.isna()[:4]) == [False, True, True, False]
    assert actual.status[2980] == "weight is missing"
    assert gdm.explain(frame.iloc[3], built_in_model).risk == pytest.approx(actual.risk[2960])

    contributions = result.to_shap()
    np.testing.assert_equal(contributions.values, actual.filter(like="contribution:").to_numpy())
    assert np.isfinite(contributions[result.answered].abs.mean(0).values).all()


def test_a_validation_has_a_row_for_every_case(built_in_model, frame):
    validation = gdm.validate(built_in_model, frame)
    pd.testing.assert_series_equal(
        validation.to_frame().risk, gdm.explain_cases(built_in_model, frame).to_frame().risk
    )
    assert "Left out 1 of 300 rows with a missing feature" in validation._repr_html_()


def test_a_cohort_takes_ids_from_the_index_and_categories_from_the_dtype(frame):
    frame = frame.assign(
        site=pd.Categorical(np.resize([0, 1, 0, 1, 0, 1, 2], 300)), gdm=frame.gdm.astype("boolean")
    )
    frame.index = pd.Index(np.arange(300) // 2 + 1e15, name="patient_id")
    frame.iloc[0, frame.columns.get_loc("gdm")] = pd.NA
    cohort = gdm.read_cohort(frame, features=["age", "site"])
    assert cohort.features[1].levels == ("0", "1", "2")
    assert len(set(cohort.ids)) == 150
    assert gdm.train(cohort, algorithm="logistic", folds=2).to_frame().index.equals(frame.index[1:])


def test_a_study_is_made_from_a_frame(built_in_model, frame, tmp_path):
    options = StudyOptions(count=4, incorrect=2, key=tmp_path / "key.csv")
    assert len(gdm.make_study(tmp_path / "study", built_in_model, frame, options=options).to_frame()) == 4
    assert "of The DataFrame" in (tmp_path / "key.csv").read_text()


def test_swapped_or_mistyped_arguments_are_named(built_in_model, frame):
    with pytest.raises(InputError, match=r"model must be a gdm\.Model.* not pandas\.DataFrame"):
        gdm.explain_cases(frame, built_in_model)
    with pytest.raises(InputError, match="For many, use explain_cases"):
        gdm.explain(frame, built_in_model)
    with pytest.raises(InputError, match=r"not numpy\.ndarray"):
        gdm.train(frame.to_numpy())


def test_results_are_short_and_show_the_users_text_as_text(training):
    model = training.model
    explained = gdm.explain_cases(model, training.cohort.to_frame())
    refused = explained[int(explained.answered.argmin())]
    results = (training, model, training.cohort, gdm.summarise(training), explained, explained.cases)
    results += (refused, explained[int(explained.answered.argmax())])
    for result in results:
        html = result._repr_html_()
        assert len(repr(result)) < 350 and len(html) < 50_000
        assert "<table" in html and "<b>" not in html and "<i>" not in html
    assert "Women &lt;i&gt;of" in explained._repr_html_()
    assert "Women &lt;i&gt;of" in refused._repr_html_() and " years</td>" in results[-1]._repr_html_()
    assert "&lt;b&gt;North" in training.cohort._repr_html_()
