import csv

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from studystats import Spec, read_responses
from studystats.cli.stats import main
from studystats.common.errors import InputError
from studystats.study.cases import read_cases
from studystats.study.settings import Model

ROW_COUNT = 48
RNG = np.random.default_rng(0)
PERCENTAGES = RNG.integers(0, 101, ROW_COUNT).tolist()
RATINGS = RNG.integers(1, 6, ROW_COUNT).tolist()


@pytest.fixture
def read_columns(tmp_path):
    """Read a table with one participant a row. Each column is repeated to `ROW_COUNT` cells."""

    def write_and_read(columns, /, delimiter=",", **spec_fields):
        columns = {"participant": range(ROW_COUNT), "case": ["A"], "final": PERCENTAGES} | columns
        with (tmp_path / "responses.csv").open("w", newline="") as stream:
            writer = csv.writer(stream, delimiter=delimiter)
            writer.writerow(columns)
            for row in range(ROW_COUNT):
                writer.writerow(cells[row % len(cells)] for cells in columns.values())
        return read_responses(tmp_path / "responses.csv", Spec(**spec_fields))

    return write_and_read


@pytest.mark.parametrize(
    ("role", "values", "code", "other_columns"),
    [
        ("final", PERCENTAGES, 999, {}),
        ("final", PERCENTAGES, -1, {}),
        ("final", RATINGS, 9, {}),
        ("advice", [0, 100], -99, {}),
        ("truth", [0, 1], 99, {}),
        ("truth", ["CHF", "normal"], 999, {"final": ["CHF", "normal"]}),
        ("condition", ["example", "control"], -9, {}),
        ("seconds", [8.5, 12, 30], -1, {}),
        ("seconds", [8.5, 12, 30], 9999, {}),
        ("order", [1, 2, 3], 999, {}),
        ("trust:a", RATINGS, 99, {"trust:b": PERCENTAGES}),
        ("about:age", list(range(25, 50)), 0, {}),
        ("user:Edema", [0.1, 0.4, 0.8], -1, {"model:Edema": [0.2, 0.5]}),
    ],
)
def test_a_code_in_any_role_is_refused_until_it_is_declared(read_columns, role, values, code, other_columns):
    cells = [code, *(values * ROW_COUNT)[: ROW_COUNT // 2 - 1]]
    with pytest.raises(InputError, match=r"--missing") as raised:
        read_columns(other_columns | {role: cells})
    assert role in str(raised.value)
    declared = read_columns(other_columns | {role: cells}, missing=(f"{role}={code}",))
    blank = read_columns(other_columns | {role: ["", *cells[1:]]})
    assert repr(vars(declared) | {"spec": None}) == repr(vars(blank) | {"spec": None})


def test_a_stated_range_or_an_empty_code_confirms_a_value(read_columns):
    for spec_fields in ({"range": (0, 1000)}, {"missing": ("estimates=",)}):
        assert read_columns({"final": [999, *PERCENTAGES]}, **spec_fields).values["final"][0] == 999


def test_the_option_adds_to_the_spec_and_spares_ids(read_columns, tmp_path):
    assert len(read_columns({}, missing=("7",)).participants) == ROW_COUNT
    with pytest.raises(InputError):
        read_columns({"final": [999, -99, *PERCENTAGES]})
    (tmp_path / "responses.toml").write_text("table.missing = [999]")
    arguments = [str(tmp_path / "responses.csv"), "--json", "--missing"]
    assert CliRunner().invoke(main, [*arguments, "final=-99"]).exit_code == 0
    assert "Did you mean 'final'" in CliRunner().invoke(main, [*arguments, "finale=-99"]).stderr


@pytest.mark.parametrize("marker", ["NA", ".", "#N/A"])
def test_markers_are_never_categories(read_columns, marker):
    labels = ["CHF", "normal", marker]
    responses = read_columns({"final": ["CHF"], "truth": labels, "condition": labels, "about:role": labels})
    assert responses.scale.categories == responses.conditions["condition"].levels == ("CHF", "normal")
    assert responses.traits["role"].codes[:3].tolist() == [0, 1, -1]
    responses = read_columns({"condition": labels}, levels={"condition": tuple(labels)})
    assert responses.conditions["condition"].codes[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("final", "spec_fields", "expected"),
    [
        (range(11), {"range": (0, 10)}, [0, 10]),
        (range(11), {"threshold": 5}, [0, 10]),
        (RATINGS, {"range": (1, 5)}, [1, 5]),
        (range(-3, 4), {"range": (-3, 3)}, [-3, 3]),
        (["Disagree", "Neutral", "Agree"], {}, [1, 5]),
    ],
)
def test_a_truth_of_0_or_1_is_two_classes_on_any_scale(read_columns, final, spec_fields, expected):
    responses = read_columns({"final": final, "truth": [0, 1]}, **spec_fields)
    assert (responses.values["truth"][:2].tolist(), responses.scale.binary_truth) == (expected, True)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"final": RATINGS, "truth": [0, 1]}, "--range LOW HIGH"),
        ({"final": ["20%", "80%"], "truth": [1, 2]}, r"codes of classes.*\[labels.truth\]"),
        ({"truth": [-1, 1]}, r"codes of classes.*\[labels.truth\]"),
        ({"trust:a": [1, 7, "1,7", "7,12"]}, "list of choices"),
        ({"advice": ["negative", "low", "positive"]}, "'low' is not a number"),
        ({"trust:a": [1, 2, 3, 13, 14]}, "'13' appears to be the id of a choice"),
        ({"final": [1, 2, 3, 13, 14]}, "'13' appears to be the id of a choice"),
        ({"trust:a": [1, 2, 3, "1,2"]}, "list of choices"),
        ({"trust:a": ["slightly agree", "somewhat agree", "neutral"]}, "is not a number"),
    ],
)
def test_codes_of_classes_and_choices_are_not_numbers(read_columns, columns, message):
    with pytest.raises(InputError, match=message):
        read_columns(columns)


def test_different_labels_are_different_categories(read_columns):
    classes, doses = ["low", "negative", "positive"], ["500", "750", "1,500"]
    responses = read_columns(
        {"final": classes, "truth": classes, "condition": doses, "condition:version": ["1.1", "1.10"]}
        | {"about:specialty": ["1", "2", "1,2"]}
    )
    assert list(responses.scale.categories) == classes
    assert [list(factor.levels) for factor in responses.conditions.values()] == [doses, ["1.1", "1.10"]]
    assert responses.traits["specialty"].levels == ("1", "1,2", "2")


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ",")])
def test_three_decimals_are_read_beside_a_numeric_comment(read_columns, delimiter, mark):
    columns = {"seconds": [f"19{mark}835", f"9{mark}554"], "comment": ["4,5", "3,5", "4.5"]}
    assert read_columns(columns, delimiter).values["seconds"][:2].tolist() == [19.835, 9.554]


@pytest.mark.parametrize(
    ("headers", "checkbox", "status", "expected"),
    [
        (("agree___1", "trial_complete"), [1, 0, 0], [2, 2, 0], [1, 0, np.nan]),
        (("agree___1", "trial_complete"), [1, 0, 0], [0, 0, 0], [1, 0, 0]),
        (("agree___1", "trial_complete"), [1, 0, 1, 0], [2, 2, 0, 0], [1, 0, 1]),
        (
            ("Agree? (choice=Yes)", "Complete?"),
            ["Checked", "Unchecked", "Unchecked"],
            ["Complete", "Unverified", "Incomplete"],
            [1, 0, np.nan],
        ),
    ],
)
def test_a_redcap_checkbox_in_an_unopened_form_is_missing(read_columns, headers, checkbox, status, expected):
    responses = read_columns({headers[0]: checkbox, headers[1]: status}, columns={"agreed": headers[0]})
    assert_array_equal(responses.values["agreed"][:3], expected)


def test_minus_one_in_a_study_is_not_one(tmp_path):
    (tmp_path / "cases.csv").write_text("case,advice,truth\nA,1,1\nB,1,-1\n")
    with pytest.raises(InputError, match="row 3, column 'truth': '-1' is not one of"):
        read_cases(tmp_path / "cases.csv", Model())
    assert [case.correct for case in read_cases(tmp_path / "cases.csv", Model(("1", "-1")))[0]] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("coded", "advice", "final", "expected"),
    [
        (["none"] * 4, ["CHF", "normal"] * 2, ["CHF", "normal"], "always 'none'"),
        ([0] * 4, [20, 35, 60, 80], PERCENTAGES, "always '0'"),
        ([0] * 4, [0, 1] * 2, [0, 1, 1], "always '0'"),
        ([0, 1] * 2, [20, 35, 60, 80], PERCENTAGES, "only 0 or 1"),
        ([1, 2] * 2, [20, 35, 60, 80], PERCENTAGES, "only 1 or 2"),
        (["normal"] * 4, ["CHF", "normal"] * 2, ["CHF", "normal"], None),
        ([0, 100] * 2, [20, 35, 60, 80], PERCENTAGES, None),
        ([0] * 4, [100] * 4, PERCENTAGES, None),
    ],
)
def test_codes_in_the_advice_of_one_level_are_rejected(read_columns, coded, advice, final, expected):
    columns = {"case": "ABCD", "condition": "aaaabbbb", "advice": coded + advice, "final": final}
    if expected:
        with pytest.raises(InputError, match=f"where condition is 'a', the advice is {expected}"):
            read_columns(columns)
    assert len(read_columns(columns, missing=("advice=",) * bool(expected)).case) == ROW_COUNT


def test_99_in_an_export_without_its_spec_is_an_estimate(read_columns):
    columns = {"order": [1], "advice_correct": ["yes"], "final": [*range(5, 20), 99]}
    assert read_columns(columns, threshold=10).values["final"].max() == 99
    with pytest.raises(InputError, match="--missing final=999"):
        read_columns(columns | {"final": [*range(5, 20), 999]}, threshold=10)
