import pytest

from studystats import collect_responses, read_study
from studystats.common.errors import InputError

MODEL = {"outcome": "bone age", "range": [0, 228], "unit": "months", "tolerance": 12}
CASES = """case,advice,truth,feature:height,contribution:height
A,130.5,118.5,141,3
B,150,137.9,150,-2
C,60,61,110,1
D,200,171,170,4
"""


@pytest.fixture
def make_quantity_study(make_study_directory):
    def write_directory(cases=CASES, **changes):
        directory = make_study_directory(conditions={"explanation": ["contribution"]}, model=MODEL, **changes)
        settings = directory / "study.toml"
        settings.write_text(settings.read_text().replace('"estimate"', '"quantity"'))
        (directory / "cases.csv").write_text(cases)
        return directory

    return write_directory


def test_advice_is_correct_within_the_tolerance(make_quantity_study):
    cases = read_study(make_quantity_study()).cases
    assert [case.correct for case in cases.values()] == [True, False, True, False]
    with pytest.raises(InputError, match="row 5, column 'advice': needs a number from 0 to 228"):
        read_study(make_quantity_study(CASES.replace("D,200", "D,229")))


def test_a_quantity_is_asked_and_exported_in_its_own_range_and_unit(make_quantity_study, make_site):
    directory = make_quantity_study()
    visitor = make_site(directory).visit_invitation().start_study()
    assert "bone age, from 0 to 228" in visitor.page and 'class="card advice' not in visitor.page
    assert visitor.submit_form({"judgement": "229"}).status == 422
    final_page = visitor.submit_form({"judgement": "180,5"}).page
    assert "Your first was 180.5 months." in final_page and "risk" not in final_page
    visitor.submit_form({"judgement": "175"})
    responses = collect_responses(directory)
    row = dict(zip(responses.columns, responses.rows[0], strict=True))
    assert f"<strong>{row['advice']} months</strong>" in final_page
    assert (row["initial"], row["final"]) == ("180.5", "175")
    assert f"{row['case']},{row['advice']},{row['truth']}," in CASES
    assert responses.spec["scale"] == {"range": [0, 228], "tolerance": 12}


def test_labels_and_units_apply_to_features_and_contributions(make_quantity_study):
    directory = make_quantity_study(labels={"height": "Standing height"}, units={"height": "cm"})
    material = read_study(directory).cases["A"].material
    assert (material.features, material.contributions) == (
        {"Standing height": "141 cm"},
        {"Standing height": 3},
    )
    with pytest.raises(InputError, match=r"no feature is named 'hieght'\. Did you mean 'height'"):
        read_study(make_quantity_study(units={"hieght": "cm"}))


def test_a_finding_is_shown_by_its_label_and_exported_by_its_name(make_study_directory, make_site):
    options = {"conditions": {"explanation": ["maps"]}}
    directory = make_study_directory("diagnosis", labels={"Edema": "Pulmonary oedema"}, **options)
    visitor = make_site(directory).visit_invitation().start_study().submit_form()
    assert "Edema" not in visitor.page and ">Pulmonary oedema</option>" in visitor.page
    visitor.finish_study()
    assert "user:Edema" in collect_responses(directory).columns
    with pytest.raises(InputError, match="both be shown as 'Lung opacity'"):
        read_study(make_study_directory("diagnosis", name="other", labels={"Edema": "Lung opacity"}))
