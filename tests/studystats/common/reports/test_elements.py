import pytest

from studystats.common.reports.elements import Estimate, ReportTable, format_bound


@pytest.mark.parametrize(
    ("bound", "spec", "expected"),
    [
        (-0.00026, None, "-0.0003"),
        (0.000004, None, "0.000004"),
        (-0.0002, "+z.1%", "-0.02%"),
        (1.0012, ".3g", "1.001"),
        (0.4998, ".3f", "0.4998"),
        (-1e-17, None, "0.000"),
        (0.5, None, "0.500"),
        (0.0438, None, "0.044"),
        (123.456, None, "123.5"),
        (float("inf"), ".3g", "inf"),
        (float("nan"), None, "–"),
    ],
)
def test_a_bound_stays_on_its_side_of_a_null_value(bound, spec, expected):
    assert format_bound(bound, spec) == expected


def test_a_table_keeps_the_sign_of_a_bound():
    row = (-0.00026, 0.0879, Estimate(0.0438, (-0.00026, 0.0879)))
    table = ReportTable("Title", ("Lower", "Upper", "Estimate"), [row])
    assert table.format_rows() == [["-0.0003", "0.088", "0.044 (-0.0003 to 0.088)"]]
