import numpy as np
import pytest

import gdm
from studystats.common.errors import InputError
from studystats.common.tables import write_table

ROW_COUNT = 120
PAIRS = np.arange(ROW_COUNT) // 2


@pytest.fixture
def read_columns(tmp_path):
    """Read a simulated cohort that has the further `columns`."""
    cohort = gdm.simulate_cohort(ROW_COUNT)

    def read_columns(columns, **options):
        columns = {
            "age": cohort.values[:, 1],
            "weight": cohort.values[:, 2],
            "gdm": cohort.outcomes,
            **columns,
        }
        write_table(tmp_path / "cohort.csv", list(columns), zip(*columns.values(), strict=True))
        return gdm.read_cohort(tmp_path / "cohort.csv", **options)

    return read_columns


@pytest.mark.parametrize(
    "header", ["MRN", "record_id", "NHS Number", "Hospital No.", "USUBJID", "Mother's ID", "Chart #"]
)
def test_a_column_named_as_an_id_groups_the_women(read_columns, header):
    cohort = read_columns({"id": range(ROW_COUNT), header: PAIRS})
    assert cohort.groups.tolist() == PAIRS.tolist()
    training_cohort, held_out = gdm.hold_out(cohort)
    assert not set(training_cohort.ids) & set(held_out.ids)


@pytest.mark.parametrize(("header", "pattern"), [("Akte", "K-{}"), ("ref", "{:05}"), ("Name", "Jane {} Doe")])
def test_id_like_cells_group_the_women_and_are_not_copied(read_columns, header, pattern):
    cohort = read_columns({header: map(pattern.format, PAIRS)})
    assert cohort.groups.tolist() == PAIRS.tolist()
    assert cohort.ids[:3] == ["row 2", "row 2", "row 4"]


@pytest.mark.parametrize(
    "columns",
    [
        {"study_id": ["S1"] * ROW_COUNT, "hospital_number": PAIRS % 4},
        {"booked": 20240100 + PAIRS, "birth_weight": 3000 + PAIRS, "visit": [f"2024-01-{n}" for n in PAIRS]},
        {
            "patient_id": range(ROW_COUNT),
            "midwife": [f"M{n}" for n in PAIRS],
            "nhs_no": ["#N/A", *range(119)],
        },
        {"MRN": ["NA", "", "NA", "", *range(116)]},
    ],
)
def test_other_columns_and_missing_ids_group_nobody(read_columns, columns):
    assert read_columns(columns).groups.tolist() == list(range(ROW_COUNT))


def test_conflicting_id_columns_are_refused_until_one_is_chosen(read_columns):
    columns = {"MRN": PAIRS, "patient_id": np.roll(PAIRS, 1)}
    with pytest.raises(InputError, match="Choose one with --id"):
        read_columns(columns)
    assert read_columns(columns, id_column="mrn").groups.tolist() == PAIRS.tolist()


@pytest.mark.parametrize("header", ["id", "MRN"])
def test_invalid_ids_are_refused(read_columns, tmp_path, header):
    with pytest.raises(InputError, match="'#REF!' is a spreadsheet's error"):
        read_columns({header: ["#REF!", *range(119)]})
    padded = {header: ["008", *range(119)]}
    with pytest.raises(InputError, match="'8' and '008' differ only in leading zeros"):
        read_columns(padded)
    cohort = read_columns(padded, reading=gdm.Reading(missing=[f"{header}="]))
    assert cohort.groups.max() + 1 == ROW_COUNT
    with pytest.raises(InputError, match="leading zeros"):
        gdm.read_cases(tmp_path / "cohort.csv", cohort, outcome="gdm")


def test_a_code_for_every_column_does_not_erase_an_id(read_columns):
    cohort = read_columns({"id": PAIRS + 990}, reading=gdm.Reading(missing=["999"]))
    assert cohort.groups.tolist() == PAIRS.tolist()


def write_events(path, extra_rows=()):
    rows = [row for n in range(10) for row in ([n, "booking", 20 + n, None], [n, "ogtt", None, n % 2])]
    write_table(path, ["record_id", "redcap_event_name", "age", "gdm"], [*rows, *extra_rows])
    return path


def test_a_feature_and_the_outcome_may_be_on_rows_of_different_events(tmp_path):
    cohort = gdm.read_cohort(write_events(tmp_path / "events.csv", [[0, "birth", 20, None]]))
    assert cohort.values[:, 0].tolist() == list(range(20, 30))
    assert cohort.outcomes.tolist() == [False, True] * 5
    cases = gdm.read_cases(tmp_path / "events.csv", cohort, outcome="gdm")
    np.testing.assert_equal(cases.values[~np.isnan(cases.outcomes)], cohort.values)


@pytest.mark.parametrize(
    ("extra_row", "message"),
    [
        ([0, "birth", 21, None], "a row for each event.*\n.*row 3"),
        ([0, "ogtt", None, 1], "a row for each event"),
        ([0, "birth", 340, None], "a row for each event|not possible"),
    ],
)
def test_ambiguous_events_are_refused(tmp_path, extra_row, message):
    with pytest.raises(InputError, match=message):
        gdm.read_cohort(write_events(tmp_path / "events.csv", [extra_row]))


def test_a_missing_value_is_not_taken_from_another_pregnancy(tmp_path):
    rows = [[1, 30, None], [1, None, 1], [2, 25, 0], [3, 35, 1]]
    write_table(tmp_path / "cohort.csv", ["id", "age", "gdm"], rows)
    assert gdm.read_cohort(tmp_path / "cohort.csv").ids == ["2", "3"]
