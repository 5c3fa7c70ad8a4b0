import csv
import json
import shutil
import subprocess
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

import studystats
from studystats import Spec
from studystats.common.documents import to_jsonable
from studystats.common.errors import InputError
from studystats.common.tables import write_table
from studystats.reporting.paper.replication import build_replication_files
from studystats.reporting.readers.figures import build_reader_figures

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def rows():
    """Four readers' ratings of 24 cases under two treatments."""
    with (FIXTURES / "readers-three-levels.csv").open() as stream:
        rows = [{name: int(cell) for name, cell in row.items()} for row in csv.DictReader(stream)]
    return [row for row in rows if row["treatment"] < 3]


@pytest.fixture
def analyse_rows(tmp_path):
    def analyse_table(rows, **fields):
        write_table(tmp_path / "table.csv", list(rows[0]), [list(row.values()) for row in rows])
        return studystats.analyse(tmp_path / "table.csv", Spec(**fields))

    return analyse_table


def test_van_dyke_matches_the_published_analysis(real_data):
    path = real_data / "readers" / "van-dyke.csv"
    for covariance, se, df, p in (
        ("jackknife", 0.0207486, 15.260, 0.051666),
        ("delong", 0.0206825, 15.066, 0.051233),
    ):
        actual = to_jsonable(studystats.analyse(path, Spec(threshold=3, covariance=covariance)))["readers"]
        auc = actual["comparisons"][0]
        assert actual["auc"] == pytest.approx({"1": 0.897037, "2": 0.940837}, abs=5e-7)
        assert [
            round(auc[key], digits) for key, digits in (("estimate", 6), ("se", 7), ("df", 3), ("p", 6))
        ] == [0.0438, se, df, p]
        assert actual["sensitivity"] == pytest.approx({"1": 0.822, "2": 0.920}, abs=5e-4)
        assert actual["specificity"] == pytest.approx({"1": 0.855, "2": 0.841}, abs=5e-4)


@pytest.mark.parametrize("fixed", ["none", "readers", "cases"])
@pytest.mark.parametrize("design", ["three-levels", "missing", "split-plot"])
def test_comparisons_match_the_analysis_of_variance_in_r(design, fixed):
    expected = json.loads((FIXTURES / f"readers-{design}.json").read_text())
    analysis = studystats.analyse(FIXTURES / f"readers-{design}.csv", Spec(threshold=3, fixed=fixed)).readers
    comparisons = [comparison for comparison in analysis.comparisons if comparison.levels == ("1", "2")]
    assert [comparison.measure for comparison in comparisons] == ["auc", "sensitivity", "specificity"]
    for actual in comparisons:
        reference = expected[actual.measure]
        assert (actual.estimate, actual.se) == pytest.approx((reference["estimate"], reference["se"][fixed]))
        assert fixed != "none" or actual.df == pytest.approx(reference["df"])
    if design == "three-levels":
        assert [analysis.icc["1"].estimate, *analysis.icc["1"].ci] == pytest.approx(expected["icc"])


def test_each_readers_curve_encloses_their_auc(rows, analyse_rows):
    individuals = analyse_rows(rows).readers.individuals
    assert len(individuals) == 8
    for result in individuals:
        own = [
            row
            for row in rows
            if (str(row["reader"]), str(row["treatment"])) == (result.reader, result.level)
        ]
        expected = roc_auc_score([row["truth"] for row in own], [row["rating"] for row in own])
        assert (result.auc, np.trapezoid(*np.transpose(result.roc)[::-1])) == pytest.approx(
            (expected, expected)
        )


def test_a_measure_without_a_threshold_is_null_with_its_reason(rows, analyse_rows):
    results = analyse_rows(rows)
    assert results.readers.sensitivity is None and "--threshold" in results.readers.reasons["sensitivity"]
    assert [comparison.estimate is None for comparison in results.readers.comparisons] == [False, True, True]
    assert "Sensitivity and specificity: needs --threshold" in studystats.summary(results)


def test_equivalent_layouts_give_equal_comparisons(rows, analyse_rows, tmp_path):
    expected = analyse_rows(rows, threshold=3).readers.comparisons
    imrmc_rows = [
        {"readerID": "-1", "caseID": case, "modalityID": "truth", "score": case % 2} for case in range(1, 25)
    ] + [
        {
            "readerID": row["reader"],
            "caseID": row["case"],
            "modalityID": row["treatment"],
            "score": row["rating"],
        }
        for row in rows
    ]
    lines = ["A study", "N0: 12", "BEGIN DATA:", *(", ".join(map(str, row.values())) for row in imrmc_rows)]
    (tmp_path / "study.iMRMC").write_text("\n".join(lines))
    worded_rows = [row | {"truth": ["normal", "abnormal"][row["truth"]]} for row in rows]
    for results in (
        analyse_rows(imrmc_rows, threshold=3),
        studystats.analyse(tmp_path / "study.iMRMC", Spec(threshold=3)),
        analyse_rows(worded_rows, threshold=3),
        analyse_rows(rows, threshold=3, columns={"final": "rating"}),
    ):
        assert results.readers.comparisons == expected


def test_a_patients_treatment_and_score_get_no_role(analyse_rows):
    rows = [
        {
            "participant": index // 4,
            "case": index % 4,
            "final": 20 + index,
            "treatment": index % 2,
            "score": 3,
        }
        for index in range(16)
    ]
    assert analyse_rows(rows).data.ignored == ("treatment", "score")


def test_answers_before_and_after_the_advice_are_the_levels(rows, analyse_rows):
    expected = analyse_rows(rows, threshold=3).readers.comparisons[0]
    sequential_rows = [
        {
            "participant": first["reader"],
            "case": first["case"],
            "truth": first["truth"],
            "initial_rating": first["rating"],
            "rating": second["rating"],
        }
        for first, second in zip(rows[:96], rows[96:], strict=True)
    ]
    actual = analyse_rows(sequential_rows).readers.comparisons[0]
    assert (actual.levels, actual.estimate, actual.p) == (("initial", "final"), expected.estimate, expected.p)


def test_separate_groups_of_readers_get_welchs_test_with_cases_fixed(rows, analyse_rows):
    analysis = analyse_rows(
        [row | {"reader": f"{row['reader']}-{row['treatment']}"} for row in rows], fixed="cases"
    ).readers
    samples = ([result.auc for result in analysis.individuals if result.level == level] for level in "21")
    expected = scipy.stats.ttest_ind(*samples, equal_var=False)
    assert (analysis.comparisons[0].p, analysis.comparisons[0].df) == pytest.approx(
        (expected.pvalue, expected.df)
    )


def test_a_factor_that_does_not_apply_leaves_its_arm_in_the_analysis(rows, analyse_rows):
    rows = [
        {"condition:arm": row.pop("treatment"), **row}
        | {"condition:view": "" if index < 96 else "ab"[row["reader"] % 2]}
        for index, row in enumerate(rows)
    ]
    assert list(analyse_rows(rows).readers.auc) == ["1", "2, a", "2, b"]


def test_noninferiority_agrees_with_the_interval(rows, analyse_rows):
    low = analyse_rows(rows).readers.comparisons[0].ci[0]
    narrow, wide = (
        analyse_rows(rows, margins={"auc": -low * ratio}).readers.comparisons[0] for ratio in (0.99, 1.01)
    )
    assert narrow.p_noninferiority > 0.025 > wide.p_noninferiority
    assert (narrow.verdict, wide.verdict) == ("inconclusive", "non-inferior")


def test_the_model_is_compared_like_a_level_that_all_readers_share(rows, analyse_rows):
    scores = {row["case"]: row["rating"] for row in rows if (row["reader"], row["treatment"]) == (1, 1)}
    rows = [row for index, row in enumerate(rows) if row["treatment"] == 2 and index % 7]
    actual = analyse_rows(
        [row | {"advice": scores[row["case"]] / 10} for row in rows]
    ).readers.model_comparisons[0]
    model_rows = [row | {"treatment": 1, "rating": scores[row["case"]]} for row in rows]
    expected = analyse_rows(model_rows + rows).readers.comparisons[0]
    assert astuple(actual)[2:] == astuple(expected)[2:]


def test_cases_selected_for_the_models_errors_give_no_verdict_on_it(rows, analyse_rows):
    rows = [
        row | {"final": int(row["rating"] > 2), "advice": abs(row["truth"] - (row["case"] <= 6))}
        for row in rows
    ]
    sampled, selected = (
        analyse_rows(rows, advice_accuracy=value).readers.model_comparisons[0] for value in (0.75, 0.95)
    )
    assert sampled.p_holm is not None and selected.p_holm is None
    assert "right on 75% of these cases and 95% of all" in selected.reason


def test_fixed_readers_keep_their_own_variances_when_they_covary_negatively(rows, analyse_rows):
    first_reader = [row for row in rows if row["reader"] == 1]
    opposite_reader = [row | {"reader": 2, "treatment": 3 - row["treatment"]} for row in first_reader]
    single, pair = (
        analyse_rows(table, fixed="readers").readers.comparisons[0].se
        for table in (first_reader, first_reader + opposite_reader)
    )
    assert pair == pytest.approx(single / 2**0.5)


def test_reversed_ratings_get_no_verdict_until_they_are_recoded(rows, analyse_rows):
    reversed_rows = [row | {"rating": 6 - row["rating"]} for row in rows]
    comparisons = analyse_rows(reversed_rows, threshold=3).readers.comparisons
    assert all(item.verdict == "unanswerable" and "[labels.rating]" in item.reason for item in comparisons)
    labels = {"rating": {str(rating): str(6 - rating) for rating in range(1, 6)}}
    actual = analyse_rows(reversed_rows, labels=labels).readers.comparisons
    assert actual == analyse_rows(rows).readers.comparisons


def test_notes_name_what_was_assumed_or_omitted(rows, analyse_rows):
    assert analyse_rows(rows, margins={"auc": 0.05}).readers.notes == []
    rows = [
        row | {"treatment": ["without AI", "with AI"][row["treatment"] - 1], "advice": row["treatment"] / 4}
        for row in rows
        if (row["reader"], row["treatment"]) != (1, 1)
    ]
    order, model, readers = analyse_rows(rows, margins={"auc": 0.05}).readers.notes
    assert "whether 'without AI' is non-inferior to 'with AI'" in order
    assert "the advice on a case varies" in model and "only one of two levels" in readers


def test_a_verdict_needs_four_readers_and_ten_cases_in_each_level(rows, analyse_rows):
    few_readers = analyse_rows([row for row in rows if row["reader"] <= 3]).readers.comparisons[0]
    assert "3 readers, and it needs 4" in few_readers.reason and few_readers.p is not None
    few_cases = analyse_rows([row for row in rows if row["treatment"] == 1 or row["case"] <= 8])
    assert "4 positive cases in '2'" in few_cases.readers.comparisons[0].reason


def test_too_few_readers_or_cases_get_no_verdict(rows, analyse_rows):
    one_reader = [row for row in rows if row["reader"] == 1]
    assert "--fixed readers" in analyse_rows(one_reader).readers.comparisons[0].reason
    assert analyse_rows(one_reader, fixed="readers").readers.comparisons[0].p_holm is not None
    actual = analyse_rows([row for row in rows if row["case"] <= 12]).readers.comparisons[0]
    assert (actual.verdict, actual.reason) == (
        "unanswerable",
        "too small for a verdict: 6 positive cases, and it needs 10",
    )


@pytest.mark.parametrize(
    ("change", "fields", "message"),
    [
        ({"truth": 0}, {}, "gives one case two values"),
        ({"rating": "often"}, {}, "row 2, column 'rating'"),
        ({"rating": 999}, {}, "'999'"),
        ({"treatment": 2}, {}, "repeats a participant and case"),
        ({}, {"threshold": 50}, "all on one side of the threshold 50"),
        ({}, {"margins": {"auc": 5}}, "0.05 is five points"),
        ({}, {"positive": "sick"}, "the truth has only: 0, 1"),
    ],
)
def test_invalid_tables_raise_input_error(rows, analyse_rows, change, fields, message):
    with pytest.raises(InputError, match=message):
        analyse_rows([rows[0] | change, *rows[1:]], **fields)


@pytest.mark.filterwarnings("error")
def test_labels_in_another_script_are_plotted_without_warnings(rows, analyse_rows):
    results = analyse_rows([row | {"treatment": "甲乙"[row["treatment"] - 1]} for row in rows])
    assert "甲" in build_reader_figures(results)["reader-changes"].svg


def test_the_time_is_not_called_the_main_outcome_of_a_reader_study(rows, analyse_rows):
    rows = [row | {"seconds": 10 + (row["case"] + row["reader"] * row["treatment"]) % 7} for row in rows]
    text = studystats.summary(analyse_rows(rows, margins={"auc": 0.5}))
    assert "Findings on time in seconds" in text and "No main comparison is conclusive" not in text


def test_an_empty_rating_column_is_an_error(rows, analyse_rows):
    with pytest.raises(InputError, match="holds no answers"):
        analyse_rows([row | {"rating": ""} for row in rows], threshold=3)


def test_the_example_is_recovered_and_exported(tmp_path):
    studystats.write_example("readers", tmp_path / "study.csv", participants=6, cases=200)
    results = studystats.analyse(tmp_path / "study.csv")
    low, high = results.readers.comparisons[0].ci
    assert 0 < low < np.diff(scipy.stats.norm.cdf(np.array([1.2, 2]) / 2.12**0.5)) < high
    assert "AUC, condition = aided vs unaided: higher" in studystats.summary(results)
    names = {path.name for path in studystats.export(results, tmp_path / "paper")}
    assert {
        "reader-comparisons.tex",
        "reader-individuals.csv",
        "reader-roc.svg",
        "reader-changes.svg",
    } <= names
    assert "Obuchowski-Rockette" in (tmp_path / "paper" / "methods.txt").read_text()


def run_exported_script(directory):
    if not shutil.which("Rscript"):
        pytest.skip("needs R")
    return subprocess.run(["Rscript", "analysis.R"], cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("design", "covariance", "fixed", "count"),
    [("three-levels", "jackknife", "none", 9), ("missing", "delong", "readers", 3)],
)
def test_the_exported_script_repeats_the_comparisons(tmp_path, design, covariance, fixed, count):
    spec = Spec(threshold=3, covariance=covariance, fixed=fixed)
    results, directory = studystats.analyse(FIXTURES / f"readers-{design}.csv", spec), tmp_path / "out"
    directory.mkdir()
    for name, text in build_replication_files(results).items():
        (directory / name).write_text(text)
    process = run_exported_script(directory)
    assert f"{count} of {count} estimates agree" in process.stdout, process.stdout + process.stderr
    header, _, *lines = (directory / "readings.csv").read_text().splitlines()
    (directory / "readings.csv").write_text("\n".join([header, *lines, ""]))
    assert run_exported_script(directory).returncode == 1
