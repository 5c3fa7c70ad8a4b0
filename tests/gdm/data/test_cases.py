import json

import numpy as np
import pytest

import gdm
from studystats.common.errors import InputError


def test_keys_and_values_in_any_spelling(built_in_model, case):
    raw_case = {
        "Family History": "Y",
        "AGE": "34 years",
        "weight_kg": "88,5",
        "WBC": "9,800/µL",
        "gestational-age": "14W2D",
        "id": 17,
    }
    assert gdm.explain(raw_case, built_in_model).risk == pytest.approx(
        gdm.explain(case, built_in_model).risk, abs=1e-14
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"family_history": "none"}, "family_history 'none' is neither yes nor no"),
        ({"family_history": "-"}, "family_history is missing"),
        ({"age": None}, "age is missing"),
        ({"age": float("nan")}, "age is missing"),
        ({"age": True}, "age 'true' is not a number"),
        ({"age": [34]}, "age .* is not a number"),
        ({"weight": -3}, "weight '-3' is not possible"),
        ({"gestational_age": "12,1"}, "gestational_age '12,1' may be"),
        ({"wieght": 80}, "'wieght' is not known. Did you mean 'weight'"),
        ({"Weight": 80}, "more than once"),
    ],
)
def test_an_invalid_single_case_raises_and_names_the_feature(built_in_model, case, change, message):
    with pytest.raises(InputError, match=message):
        gdm.explain(case | change, built_in_model)


@pytest.mark.parametrize("document", ["34", '"text"', "[1]", "[]", "{}", "null"])
def test_json_that_is_not_a_case_is_rejected(built_in_model, tmp_path, document):
    (tmp_path / "case.json").write_text(document)
    with pytest.raises(InputError, match=r"case\.json"):
        gdm.read_cases(tmp_path / "case.json", built_in_model)


def test_a_published_feature_that_the_model_lacks_is_ignored(training, case):
    assert gdm.explain(case | {"clinic": "na"}, training.model).values["clinic"] == 2


def test_an_invalid_row_gets_a_status_and_the_rest_are_explained(built_in_model, case, tmp_path):
    (tmp_path / "cases.csv").write_text(
        "ID;Family history;Age;Weight;WCC;GA;notes\n"
        "01;yes;34;88,5;9,8;14+2;x\n02;yes;34;250;9,8;14+2;\n03;yes;;heavy;9,8;14+2;\n04;yes;34;88,5;9,8;14+2;\n"
    )
    cases = gdm.read_cases(tmp_path / "cases.csv", built_in_model)
    result = gdm.explain_cases(built_in_model, cases)
    assert cases.ids == ["01", "02", "03", "04"]
    assert result.answered.tolist() == [True, False, False, True]
    assert "weight 250 kg is outside" in result[1].status
    assert result[2].status == "age is missing | weight 'heavy' is not a number"
    assert result[0] == result[3] == gdm.explain(case, built_in_model)


def test_unitless_pounds_are_not_parsed_as_kilograms(built_in_model, tmp_path):
    def read_weights(*cells, **options):
        rows = "".join(f"yes,30,{cell},9,14\n" for cell in cells)
        (tmp_path / "cases.csv").write_text("family_history,age,weight,wcc,ga\n" + rows)
        return gdm.read_cases(tmp_path / "cases.csv", built_in_model, **options).values[:, 2].tolist()

    for cells in ((130, 145, 110), ("70 kg", "80 kg", "60 kg", 130, 145)):
        with pytest.raises(InputError, match="look like pounds, with a median of 130"):
            read_weights(*cells)
    assert read_weights(130, 145, reading=gdm.Reading(units={"weight": "lb"})) == pytest.approx(
        [58.967, 65.771], 1e-4
    )
    assert read_weights("130 kg", "145 kg") == [130, 145]
    assert read_weights(95, 250) == [95, 250]


def test_a_json_list_is_a_table(built_in_model, case, tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps([case, case | {"age": None}]))
    cases = gdm.read_cases(tmp_path / "cases.json", built_in_model)
    assert (cases.single, cases.problems) == (False, ["", "age is missing"])


def test_a_table_without_a_feature_is_rejected(built_in_model, tmp_path):
    (tmp_path / "cases.csv").write_text("family_history,age,wieght,wcc,ga\nyes,30,80,9,14\n")
    with pytest.raises(InputError, match=r"no column for weight\. Did you mean 'wieght'"):
        gdm.read_cases(tmp_path / "cases.csv", built_in_model)


def test_a_written_cohort_round_trips_as_cases(training, mixed_cohort, tmp_path):
    gdm.write_cohort(mixed_cohort, tmp_path / "held.csv")
    cases = gdm.read_cases(tmp_path / "held.csv", training.model, outcome="gdm")
    np.testing.assert_equal(cases.values, mixed_cohort.values)
    np.testing.assert_equal(cases.outcomes, mixed_cohort.outcomes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encoding_of_a_case_file_is_detected(built_in_model, case, tmp_path, encoding):
    (tmp_path / "case.json").write_text(
        json.dumps(case | {"id": "Zoë"}, ensure_ascii=False), encoding=encoding
    )
    assert gdm.read_cases(tmp_path / "case.json", built_in_model).ids == ["Zoë"]
