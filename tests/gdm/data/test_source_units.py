import json

import pytest

import gdm
from studystats.common.errors import InputError
from studystats.common.tables import write_table

POUND_IN_KG = 0.45359237


def read_pound_cohort(path, header="weight", suffix="", units=None):
    """Write a cohort with weights in pounds and white cells per microlitre to `path`, and read it."""
    cohort = gdm.simulate_cohort(200)
    rows = [
        [f"{values[2] / POUND_IN_KG:.0f}{suffix}", round(1000 * values[3]), "ab"[row % 3 == 0], int(outcome)]
        for row, (values, outcome) in enumerate(zip(cohort.values.tolist(), cohort.outcomes, strict=True))
    ]
    write_table(path, [header, "wcc (/uL)", "site", "gdm"], rows)
    return gdm.read_cohort(path, features=["weight", "wcc", "site"], reading=gdm.Reading(units=units or {}))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pounds")
    cohort = read_pound_cohort(directory / "cohort.csv", units={"weight": "lb"})
    gdm.save_model(gdm.train(cohort, algorithm="logistic", folds=2).model, directory / "model.gdm")
    return directory / "model.gdm"


@pytest.mark.parametrize(
    "options", [{"header": "Weight (lb)"}, {"suffix": " lb"}, {"units": {"weight": "lb"}}]
)
def test_a_cohort_records_its_units_and_is_written_unambiguously(tmp_path, options):
    cohort = read_pound_cohort(tmp_path / "cohort.csv", **options)
    assert [feature.source_unit for feature in cohort.features] == ["lb", "/uL", ""]
    gdm.write_cohort(cohort, tmp_path / "held.csv")
    assert gdm.read_cases(tmp_path / "held.csv", cohort).values == pytest.approx(cohort.values)
    assert gdm.read_cohort(tmp_path / "held.csv").values == pytest.approx(cohort.values[:, :2])


def test_a_bare_number_needs_a_unit_only_if_two_are_plausible(model_path):
    model, case = gdm.load_model(model_path), {"weight": 130, "wcc": 9800, "site": "a"}
    with pytest.raises(InputError, match="--unit weight=lb or --unit weight=kg"):
        gdm.explain(case, model)
    expected = {"weight": 130 * POUND_IN_KG, "white_cell_count": 9.8, "site": 0}
    for actual in (
        gdm.explain(case, model, reading=gdm.Reading(units={"weight": "lb"})),
        gdm.explain(case | {"weight": "130 lb", "wcc": 9.8}, model),
    ):
        assert actual.values == pytest.approx(expected)


def test_the_example_follows_the_model(model_path, run_command):
    case = json.loads(run_command("gdm-explain", "--example", "--model", model_path).stdout)
    assert list(case) == ["weight", "white_cell_count", "site"]
    assert gdm.explain(case, gdm.load_model(model_path)).status == "ok"
