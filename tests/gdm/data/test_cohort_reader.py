import numpy as np
import openpyxl
import pytest

import gdm
from studystats.common.errors import InputError

CLEAN = """\
id,family_history,age,weight,glucose,gdm
007,yes,31,70.5,5.1,no
8,no,40,,6.2,yes
007,no,33,72,4.9,no
"""
VALUES = [[1, 31, 70.5], [0, 40, np.nan], [0, 33, 72]]


@pytest.fixture
def read_csv_text(tmp_path):
    def read_csv_text(text, encoding="utf-8", **options):
        (tmp_path / "cohort.csv").write_text(text, encoding=encoding)
        return gdm.read_cohort(tmp_path / "cohort.csv", **options)

    return read_csv_text


def get_feature_names(cohort):
    return [feature.name for feature in cohort.features]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        (CLEAN.replace(",", "\t").upper(), "utf-16"),
        ("Antenatal clinic, 2024\n\n" + CLEAN.replace("\n8", "\n,,,,,\n8"), "utf-8-sig"),
        (CLEAN.replace("family_history,age,weight", "Family history?,Age (years),weight_kg"), "utf-8"),
        (CLEAN.replace(",,", ",NA,"), "utf-8"),
    ],
)
def test_reads_only_the_published_features_in_any_dialect(read_csv_text, text, encoding):
    cohort = read_csv_text(text, encoding)
    assert get_feature_names(cohort) == ["family_history", "age", "weight"]
    np.testing.assert_equal(cohort.values, VALUES)
    assert cohort.outcomes.tolist() == [False, True, False]
    assert cohort.ids == ["007", "8", "007"]
    assert not cohort.simulated


def test_reads_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [
        ["Family history", "Age", "Weight", "GDM"],
        [True, 31, 70.5, 0],
        [False, 40, None, 1],
        [0, 33, 72, 0],
    ]:
        workbook.active.append(row)
    workbook.save(tmp_path / "cohort.xlsx")
    np.testing.assert_equal(gdm.read_cohort(tmp_path / "cohort.xlsx").values, VALUES)


def test_a_unit_comes_from_the_header_the_option_or_the_cell(read_csv_text):
    pounds = [[45.359237], [70]]
    np.testing.assert_allclose(read_csv_text("Weight (lb),gdm\n100,0\n70 kg,1\n").values, pounds)
    reading = gdm.Reading(columns={"weight": "Pounds at booking"})
    np.testing.assert_allclose(
        read_csv_text("Pounds at booking,gdm\n100,0\n70 kg,1\n", reading=reading).values, pounds
    )
    reading = gdm.Reading(columns={"weight": "mass"}, units={"weight": "lb"})
    np.testing.assert_allclose(read_csv_text("mass,gdm\n100,0\n70 kg,1\n", reading=reading).values, pounds)


def test_the_kind_of_a_named_feature_is_inferred_from_its_cells(read_csv_text):
    cohort = read_csv_text(
        "smoker,site,code,parity,gdm\nYes,NA,3,0,0\nno,EU,1,1,1\n1,eu,2,4,0\n,,3,NA,1\n",
        features=["smoker", "site", "code", "parity"],
        categorical=["code"],
        reading=gdm.Reading(missing=["site="]),
    )
    assert [feature.kind for feature in cohort.features] == ["yes_no", "category", "category", "number"]
    assert cohort.features[1].levels == ("EU", "NA")
    np.testing.assert_equal(
        cohort.values, [[1, 1, 2, 0], [0, 0, 0, 1], [1, 0, 1, 4], [np.nan, np.nan, 2, np.nan]]
    )


def test_missing_codes_recoding_and_the_positive_label(read_csv_text):
    reading = gdm.Reading(missing=["999"], recode={"ja": "yes"}, positive="case")
    cohort = read_csv_text(
        "family_history,age,gdm\nJa,30,Case\nno,999,control\nno,35,control\nno,20,\n", reading=reading
    )
    np.testing.assert_equal(cohort.values, [[1, 30], [0, np.nan], [0, 35]])
    assert cohort.outcomes.tolist() == [True, False, False]


def test_gestational_age_at_birth_is_not_a_default_feature(read_csv_text):
    text = "age,gestational_age,gdm\n30,39+2,0\n35,38+0,1\n"
    assert get_feature_names(read_csv_text(text)) == ["age"]
    assert get_feature_names(read_csv_text(text, features=["age", "gestational_age"])) == [
        "age",
        "gestational_age",
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("age,outcome\n30,1\n", {}, "no outcome column 'gdm'"),
        ("age,gdm\n30,1\n31,2\n", {}, "row 3: '2' is neither yes nor no"),
        ("age,gdm\n30,\n", {}, "no row with an outcome"),
        ("bmi,gdm\n30,1\n", {}, "has none of"),
        ("age,gdm\n30,1\n340,0\n", {}, "row 3, column 'age': '340' is not possible"),
        ("weight,gdm\n150,1\n180,0\n", {}, "look like pounds"),
        ("weight,gdm\n(lb),\n110,1\n115,0\n", {}, "row of units"),
        ("age,Age (years),gdm\n30,30,1\n", {}, "more than once"),
        (CLEAN, {"features": ["age", "glucos"]}, "Did you mean 'glucose'"),
        (CLEAN, {"features": ["age", "gdm"]}, "is the outcome"),
        (CLEAN, {"features": ["age", "id"]}, "is the women's id"),
        (CLEAN, {"reading": gdm.Reading(columns={"wieght": "glucose"})}, "Did you mean 'weight'"),
        ('scan gestation,gdm\n"12,1",0\n"13,2",1\n', {"features": ["scan gestation"]}, "--gestation-comma"),
        ('count,gdm\n"1,200",0\n950,1\n', {"features": ["count"]}, "thousands"),
        ("x,gdm\n1.5,0\n2.5,1\n<0.5,0\n", {"features": ["x"]}, "row 4, column 'x'"),
        ("x,gdm\n" + "".join(f"Name {n},0\n" for n in range(21)), {"features": ["x"]}, "21 different values"),
        ("x,gdm\n5,0\n5,1\n", {"features": ["x"]}, "no two different values"),
    ],
)
def test_invalid_input_raises_with_the_cause(read_csv_text, text, options, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(text, **options)


def test_a_written_cohort_round_trips(tmp_path):
    cohort = gdm.simulate_cohort(50)
    gdm.write_cohort(cohort, tmp_path / "cohort.csv")
    reloaded = gdm.read_cohort(tmp_path / "cohort.csv")
    np.testing.assert_equal(reloaded.values, cohort.values)
    assert (reloaded.features, reloaded.ids, reloaded.simulated) == (cohort.features, cohort.ids, True)


def test_codes_and_levels_match_in_any_spelling(read_csv_text):
    text = "bmi,origin,gdm\n999.0,Café,1.0\n21,Cafe\u0301.,2\n30,1,1\n25,1.0,2.0\n"
    reading = gdm.Reading(missing=["999"], positive="2")
    cohort = read_csv_text(text, features=["bmi", "origin"], categorical=["origin"], reading=reading)
    np.testing.assert_equal(cohort.values, [[np.nan, 1], [21, 1], [30, 0], [25, 0]])
    assert cohort.outcomes.tolist() == [False, True, False, True]


def test_thousands_separators_are_not_parsed_as_decimal_points(read_csv_text):
    with pytest.raises(InputError, match=r"'3\.400' may be thousands"):
        read_csv_text("weight;grams;gdm\n61,5;3.400;no\n70;950;yes\n", features=["weight", "grams"])


def test_percent_cells_are_read_as_displayed(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "cohort.xlsx"
    sheet = workbook.active
    sheet.append(["hba1c", "gdm"])
    for index in range(60):
        sheet.append([0.05 + index / 2000, index % 2])
        sheet.cell(index + 2, 1).number_format = "0.0%"
    workbook.save(path)
    assert gdm.read_cohort(path, features=["hba1c"]).values[:2, 0].tolist() == [5, 5.05]


def format_marker_table(cells):
    """Return a table whose column `marker` has 100 measurements, then `cells`."""
    markers = [*np.random.default_rng(0).normal(95, 12, 100).round(1), *cells]
    return "Marker (mg),gdm\n" + "".join(f"{marker},{row % 2}\n" for row, marker in enumerate(markers))


@pytest.mark.parametrize("code", ["999", "-99", "0", "9999.0"])
def test_a_missing_value_code_is_refused_until_it_is_declared(read_csv_text, code):
    def read_markers(*missing):
        reading = gdm.Reading(columns={"marker": "Marker (mg)"}, missing=missing)
        return read_csv_text(format_marker_table([code] * 6), features=["marker"], reading=reading)

    with pytest.raises(InputError, match=rf"row 102.*--missing marker={float(code):g} .*\(6 cells\)"):
        read_markers()
    for entry in (f"marker={code}", f"Marker (mg)={code}"):
        cohort = read_markers(entry)
        assert (len(cohort), cohort.outcomes.sum()) == (100, 50)
    assert read_markers("marker=").values[-1, 0] == float(code)
    with pytest.raises(InputError, match="Did you mean 'marker'"):
        read_markers(f"markr={code}")


def test_missing_markers_and_codes_are_no_categories_or_outcomes(read_csv_text):
    rows = "".join(f"{row % 3 + 1},{['control', 'case'][row % 2]}\n" for row in range(30))
    options = {"features": ["site"], "categorical": ["site"], "reading": gdm.Reading(positive="case")}
    cohort = read_csv_text(f"site,gdm\n{rows}NA,case\n.,case\n1,NA\n", **options)
    assert (cohort.features[0].levels, len(cohort)) == (("1", "2", "3"), 30)
    assert cohort.outcomes[:2].tolist() == [False, True]
    with pytest.raises(InputError, match="--missing site=99 "):
        read_csv_text(f"site,gdm\n{rows}99,case\n", **options)


def test_an_empty_cell_does_not_make_a_simulated_cohort_real(read_csv_text):
    def format_table(*cells):
        return "age,gdm,simulated\n" + "".join(f"{20 + n},{n % 2},{cell}\n" for n, cell in enumerate(cells))

    assert read_csv_text(format_table("", *["yes"] * 9)).simulated
    assert not read_csv_text(format_table("", "no", "")).simulated
    for cells in (["no", *["yes"] * 9], ["", "", "yes"]):
        with pytest.raises(InputError, match="and not in row 2"):
            read_csv_text(format_table(*cells))


def test_a_redcap_checkbox_on_an_unopened_form_is_no_outcome(read_csv_text):
    text = "age,gdm___1,ogtt_complete\n30,1,2\n31,0,2\n32,0,0\n33,0,0\n"
    assert read_csv_text(text, outcome="gdm___1").outcomes.tolist() == [True, False]
