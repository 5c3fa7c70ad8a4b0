import numpy as np
import pytest

from cxrjax.data.load import load_dataset
from studystats.common.errors import InputError

TABLE = """image,patient,diagnosis,age,sex,view,visit,No Finding,Edema,Cardiomegaly,Pneumonia
a.png,001,CHF,057Y,male,pa,0,0,1,0,0
b.png,001,chf,58,M,AP,1,0,-1,1.0,0
c.png,10,normal,,F,PA,2,1,0,0,0
sub\\d.png,2,NA,412,f,,3,0,no,0,yes
e.png,3,pneumonia,40,F,PA,4,0,-1,0,1
"""


@pytest.fixture
def load_table(tmp_path):
    def load_table(text=TABLE, **options):
        (tmp_path / "ward.csv").write_text(text)
        return load_dataset(tmp_path / "ward.csv", **options)

    return load_table


def test_a_table_is_read_into_a_dataset(load_table, tmp_path):
    dataset = load_table()
    assert (dataset.name, dataset.problems, dataset.simulated, dataset.split) == ("ward", (), False, None)
    assert dataset.source[3] == tmp_path / "sub" / "d.png"
    assert dataset.patients.tolist() == ["001", "001", "10", "2", "3"]
    assert dataset.finding_names == ("Edema", "Cardiomegaly", "Pneumonia")
    assert dataset.findings.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1], [0, 0, 1]]
    assert dataset.class_names == ("CHF", "normal", "pneumonia")
    assert dataset.diagnoses.tolist() == [0, 0, 1, -1, 2]
    np.testing.assert_array_equal(dataset.attributes["age"], [57, 58, np.nan, np.nan, 40])
    assert dataset.attributes["sex"].tolist() == list("MMFFF")
    assert "Columns left out: visit, No Finding" in dataset.notes


@pytest.mark.parametrize(("policy", "value"), [("zero", 0), ("one", 1), ("ignore", -1)])
def test_uncertain_labels(load_table, policy, value):
    assert load_table(uncertain=policy).findings[:, 0].tolist() == [1, value, 0, 0, value]


def test_a_blank_label_requires_a_policy(load_table):
    blank = TABLE.replace("-1,1.0", "-1,")
    assert "--blank zero" in load_table(blank).problems[0]
    assert load_table(blank, blank="zero").findings[1, 1] == 0
    assert load_table(blank, blank="ignore").findings[1, 1] == -1
    assert not load_table(blank, findings=["edema"]).problems


def test_findings_are_chosen_in_order(load_table):
    assert load_table(findings=["pneumonia", "EDEMA"]).finding_names == ("Pneumonia", "Edema")
    with pytest.raises(InputError, match="Did you mean 'Edema'"):
        load_table(findings=["Oedema"])
    with pytest.raises(InputError, match="named twice"):
        load_table(findings=["Edema", "edema"])


def test_all_errors_are_listed_together(load_table):
    dataset = load_table(TABLE.replace("1.0", "maybe").replace("c.png,10,", "a.png,,"))
    with pytest.raises(InputError) as caught:
        dataset.check("x.png: no such file")
    assert len(caught.value.problems) == 4
    assert "row 3, column 'Cardiomegaly': 'maybe' is not a label" in str(caught.value)
    assert "row 4, column 'patient': an empty cell" in str(caught.value)
    assert "a.png has other labels in row 2" in str(caught.value)


def test_one_patient_has_one_id(load_table):
    rows = "".join(f"{n},{patient},1\n" for n, patient in enumerate(["P7", "p7", "7", "7.0", "07", "7.10"]))
    assert load_table("image,patient,Edema\n" + rows).patients.tolist() == [
        "P7",
        "P7",
        "7",
        "7",
        "07",
        "7.10",
    ]


def test_splits(load_table):
    text = "image,patient,split,Edema\na,1,Train,1\nb,2,val,0\nc,3,test,0\n"
    assert load_table(text).split.tolist() == ["train", "validation", "test"]
    assert load_table(text).class_names == ()
    assert "'spare' is not a split" in load_table(text.replace("val", "spare")).problems[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,Edema\na,1\n", "no column 'patient'"),
        ("image,patient,note\na,1,fine\n", "a column of 1 and 0"),
        ("image,patient,Edema\n", "no rows"),
        ("image,patient,Edema,Edema\na,1,1,0\n", "2 columns named"),
    ],
)
def test_unusable_tables(load_table, text, message):
    with pytest.raises(InputError, match=message):
        load_table(text)


def test_the_proxy_uses_certain_labels_including_unselected_findings(load_table):
    text = TABLE.replace("diagnosis", "remark")
    assert load_table(text, proxy_diagnosis=True, findings=["Edema"]).diagnoses.tolist() == [0, 0, 1, 2, -1]
    with pytest.raises(InputError, match="of its own"):
        load_table(proxy_diagnosis=True)


def test_the_proxy_reproduces_the_nih_sample(real_data, load_table):
    table = real_data / "nih" / "labels.csv"
    proxy = load_table(table.read_text().replace("diagnosis", "remark", 1), proxy_diagnosis=True)
    np.testing.assert_array_equal(
        proxy.diagnoses, load_dataset(table.with_stem("labels-with-other")).diagnoses
    )


def test_spellings_of_a_diagnosis_are_one_class(tmp_path):
    spellings = ["Œdème", "Œdème", "œde\u0300me", "Œdème.", "TB+", "ＴＢ+", "TB-"]
    rows = "".join(f"{row}.png,{row},{name},1\n" for row, name in enumerate(spellings))
    (tmp_path / "ward.csv").write_text("image,patient,diagnosis,Edema\n" + rows, encoding="utf-8")
    assert load_dataset(tmp_path / "ward.csv").diagnoses.tolist() == [2, 2, 2, 2, 0, 0, 1]


def test_a_spreadsheet_error_is_not_a_patient_id(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("image,patient,Edema\na.png,1,0\nb.png,#REF!,1\n")
    assert "row 3, column 'patient': '#REF!' is a spreadsheet's error" in load_dataset(path).problems[0]


def test_ids_that_differ_only_in_leading_zeros_are_an_error(load_table):
    text = "image,patient,Edema\na,8,1\nb,00000008,0\nc,009,0\n"
    (problem,) = load_table(text).problems
    assert "row 3, column 'patient': '00000008' and '8' differ only in leading zeros" in problem
    for options in ({"version": 1}, {"missing": ["patient="]}):
        dataset = load_table(text, **options)
        assert (dataset.patients.tolist(), dataset.problems) == (["8", "00000008", "009"], ())


@pytest.mark.parametrize("code", ["999", "-99", ".", "#N/A"])
def test_a_missing_code_never_becomes_a_label_or_a_category(load_table, code):
    rows = [f"{n}.png,{990 + n},{['CHF', 'normal'][n % 2]},{'FM'[n % 2]},1,{n % 2}" for n in range(8)]
    rows += [f"{n}.png,{990 + n},{code},{code},0,{code}" for n in range(8, 20)]
    text = "\n".join(["image,patient,diagnosis,sex,Mass,Edema", *rows])
    undeclared, declared = load_table(text, blank="ignore"), load_table(text, blank="ignore", missing=[code])
    assert sum("--missing" in problem for problem in undeclared.problems) == 2 * (code[-1] == "9")
    assert declared.problems == () and declared.findings[:, 1].tolist() == [0, 1] * 4 + [-1] * 12
    for dataset in (undeclared, declared):
        assert dataset.class_names == ("CHF", "normal") and set(dataset.attributes["sex"]) == {"F", "M", ""}
    with pytest.raises(InputError, match="Did you mean 'Edema'"):
        load_table(text, missing=["Oedema=9"])


@pytest.mark.parametrize(
    ("name", "error_count", "is_refused"),
    [("admitted", 0, True), ("icu", 1, True), ("Pneumonie", 0, False), ("Kerley lines", 8, False)],
)
def test_a_column_that_follows_from_the_diagnosis_must_be_named(load_table, name, error_count, is_refused):
    rows = (f"{n},{n},{['normal', 'ill'][n % 2]},{n % 3 % 2},{n % 2 ^ (n < error_count)}" for n in range(40))
    text = "\n".join([f"image,patient,diagnosis,Mass,{name}", *rows])
    dataset = load_table(text)
    assert not dataset.problems
    assert ['--findings "Mass"' in problem for problem in dataset.training_problems] == [True] * is_refused
    assert not load_table(text, findings=["Mass", name]).training_problems


def test_an_empty_cell_does_not_unmark_simulated_data(load_table):
    assert load_table("image,patient,simulated,Edema\na,1,yes,1\nb,2,,0\n").simulated
