import json
import shutil

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from studystats import read_study
from studystats.common.errors import InputError
from studystats.common.tables import read_table, write_table

VALUES = st.recursive(
    st.booleans()
    | st.integers(-5, 2**40)
    | st.floats()
    | st.sampled_from(["", "a", "told", "trust:a", "scale"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "type", "range", "explanation", "within", "outcome"]), inner
        )
    ),
    max_leaves=6,
)
KEYS = [
    "format",
    "title",
    "url",
    "seed",
    "open_link",
    "cases_per_participant",
    "conditions",
    "model",
    "questions",
]


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def test_a_table_of_cases_is_read(make_study_directory):
    study = read_study(make_study_directory())
    case = study.cases["hidden-02"]
    assert (case.advice, case.truth, case.correct) == ("high", "low", False)
    assert case.material.features == {"Age": "22 years", "Weight": "80 kg"}
    assert (case.material.contributions["Age"], case.material.similar) == (0.4321, (4, 30))


def test_patients_are_real_unless_it_says_otherwise(make_study_directory):
    study_directory = make_study_directory()
    replace_text(study_directory / "study.toml", 'patient_data = "simulated"', "")
    assert not read_study(study_directory).may_be_shared


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_settings_as_windows_saves_them(make_study_directory, encoding):
    study_directory = make_study_directory(title="Étude – 2")
    expected = read_study(study_directory).settings
    text = (study_directory / "study.toml").read_text(encoding="utf-8").replace("title", "Title")
    (study_directory / "study.toml").write_text(text, encoding=encoding, newline="\r\n")
    assert read_study(study_directory).settings == expected


def test_cases_as_spreadsheets_save_them(make_study_directory):
    study_directory = make_study_directory("diagnosis")
    (study_directory / "films").mkdir()
    shutil.copy(study_directory / "truth-normal-0.png", study_directory / "films" / "a.png")
    replace_text(study_directory / "cases.csv", "truth-normal-0.png", "films/a.png")
    expected, text = (
        read_study(study_directory).cases,
        (study_directory / "cases.csv").read_text(encoding="utf-8-sig"),
    )
    header, *lines = text.replace(",", ";").replace(";0.", ";0,").replace("/", "\\").splitlines()
    header = header.replace("case", " Case").replace("finding:", "Finding: ")
    (study_directory / "cases.csv").write_text(
        "\n".join(["My cases", "", header, *lines]).replace(";CHF", ";chf")
    )
    assert read_study(study_directory).cases == expected
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append(line.split(","))
    book.save(study_directory / "cases.xlsx")
    with pytest.raises(InputError, match="one table of cases"):
        read_study(study_directory)
    (study_directory / "cases.csv").unlink()
    assert read_study(study_directory).cases == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "Upgrade cxrjax"),
        ({"format": "1"}, "without quotes: format = 1"),
        ({"sharing_approved": "false"}, "true or false, without quotes"),
        ({"open_lnik": True}, "Did you mean 'open_link'"),
        ({"conditions": {"open_link": True}}, "Move it above the first"),
        ({"consent": " "}, "'consent' must not be empty"),
        ({"url": "study.example"}, "'url' must be an address"),
        ({"cases_per_participant": 3}, "multiple of 2"),
        ({"cases_per_participant": 10}, "there are 8 cases"),
        ({"conditions": {"explanation": ["exmaple"]}}, "Did you mean 'example'"),
        ({"conditions": {"advice": ["odds"]}}, "'advice' takes one or more of: category, risk"),
        ({"questions": [{"name": "about:a", "text": "?", "type": "choice", "choices": "a"}]}, "at least two"),
        ({"conditions": {"within": ["accuracy"]}}, "'within' takes only"),
        ({"conditions": {"accuracy": "told"}, "model": {"outcome": "x"}}, "must give the sentence"),
        ({"conditions": {"advice": "risk"}, "model": {"outcome": "x"}}, "37.25% is not 'high'"),
        ({"questions": [{"name": "role", "text": "?", "type": "text"}]}, "about:<trait>"),
        ({"questions": [{"name": "about:a", "text": "?", "type": "text"}] * 2}, "same name"),
        ({"questions": [{"name": "about:a", "text": "?", "type": "scale", "range": [0, 99]}]}, "11 points"),
    ],
)
def test_errors_in_the_settings_are_named(make_study_directory, changes, message):
    with pytest.raises(InputError, match=message):
        read_study(make_study_directory(**changes))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("cases.csv", "hidden-01", "hidden-00", "row 3, column 'case'"),
        ("cases.csv", "normal,normal", "normal,healthy", "row 2, column 'truth': 'healthy' is not one of"),
        ("cases.csv", "0.005", "5", "row 2, column 'finding:Lung opacity': needs a number from 0 to 1"),
        ("cases.csv", "truth-normal-0.png", "gone.png", "there is no file 'gone.png'"),
        ("cases.csv", "truth-normal-0.png", "../study/truth-normal-0.png", "must be a relative path within"),
        ("cases.csv", "truth-normal-0.png", "C:\\films\\a.png", "must be a relative path within"),
        ("cases.csv", "truth-normal-0.png", "", "case hidden-00 needs an image"),
        ("cases.csv", "finding:Edema", "findings:Edema", "Did you mean 'finding'"),
        ("cases.csv", "finding:Lung opacity", "Finding: edema", "needs a unique name"),
        ("head.json", '"format": 1', '"format": 3', "Upgrade cxrjax"),
        ("head.json", "Edema", "Other", "'findings' must list those of the study"),
        ("head.json", '"layers"', '"weights"', "missing required field `layers`"),
        ("head.json", "[[[[", "[[[[1, ", "'layers' must be"),
    ],
)
def test_errors_in_the_cases_are_named(make_study_directory, file, old, new, message):
    study_directory = make_study_directory("diagnosis")
    replace_text(study_directory / file, old, new)
    with pytest.raises(InputError, match=message):
        read_study(study_directory)


def test_a_head_is_matched_by_name(make_study_directory):
    study_directory = make_study_directory("diagnosis")
    expected = read_study(study_directory).cases["hidden-00"].material.head
    head = json.loads((study_directory / "head.json").read_text())
    (first, _), *_, (last, bias) = head["layers"]
    for listed in (head["findings"], head["diagnoses"], first, bias, *last):
        listed.append(listed.pop(0))
    (study_directory / "head.json").write_text(json.dumps(head))
    assert read_study(study_directory).cases["hidden-00"].material.head == expected


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(KEYS), value=VALUES)
def test_any_setting_is_read_or_refused(make_study_directory, key, value):
    try:
        assert read_study(make_study_directory(**{key: value})).cases
    except InputError as error:
        assert "study.toml" in str(error)


def test_a_percentage_is_a_fraction_except_in_the_risk(make_study_directory):
    study_directory = make_study_directory()
    table = read_table(study_directory / "cases.csv")
    columns = dict(zip(table.columns, table.cells, strict=True))
    columns["contribution:Age"] = ["14.5%"] * len(table)
    columns["risk"] = [f"{cell}%" for cell in columns["risk"]]
    expected_risk = read_study(study_directory).cases["hidden-02"].material.risk
    write_table(study_directory / "cases.csv", list(columns), zip(*columns.values(), strict=True))
    material = read_study(study_directory).cases["hidden-02"].material
    assert (material.contributions["Age"], material.risk) == (0.145, expected_risk)
