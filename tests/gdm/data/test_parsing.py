import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdm.data.features import PAPER_FEATURES
from gdm.data.parsing import has_decimal_weeks, parse_value
from studystats.common.tables import ValueParseError

WEEKS = PAPER_FEATURES["gestational_age"]


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("age", ["34", "34 years", "34Y", "34 yrs", "34.0", "34,0", "34 years old"], 34),
        (
            "weight",
            ["88.5", "88,5", "88.5kg", "88,5 KG", "88,500", "８８．５", "88.5\N{NO-BREAK SPACE}kg"],
            88.5,
        ),
        ("weight", ["195 lb", "195LBS", "195 pounds", "13 st 13 lb", "13st13"], 88.45051215),
        ("white_cell_count", ["9.8", "9.8 x10^9/L", "9.8×10⁹/L", "9.8 K/uL", "9.8 10^3/µL", "9.8e9/L"], 9.8),
        (
            "white_cell_count",
            ["9800/uL", "9,800 /µL", "9.800/μl", "9800 cells/mm3", "9800 per microlitre"],
            9.8,
        ),
        ("gestational_age", ["14+2", "14w2d", "14W 2D", "14 + 2", "14 weeks 2 days", "14 2/7"], 14 + 2 / 7),
        ("gestational_age", ["14+2 weeks", "14+2/40", "100 days", "14 weeks and 2 days"], 14 + 2 / 7),
        ("gestational_age", ["14", "14w", "14 wks", "14/40", "14,0", "14+0"], 14),
        ("gestational_age", ["14.8", "14,8", "14,80"], 14.8),
    ],
)
def test_parses_clinical_notations(name, spellings, value):
    for text in spellings:
        assert parse_value(PAPER_FEATURES[name], text) == pytest.approx(value), text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("age", "-34", "not possible"),
        ("age", "34 kg", "not a number in years"),
        ("age", "true", "not a number"),
        ("age", "1e999", "not a number"),
        ("weight", "885", "not possible"),
        ("weight", "80-90", "not a number"),
        ("weight", "13 st 20 lb", "more than 13 pounds"),
        ("white_cell_count", "9800", "give the unit"),
        ("white_cell_count", "9.8/uL", "not possible"),
        ("gestational_age", "12,1", r"12\+1 or 12.1"),
        ("gestational_age", "12,1 weeks", r"12\+1 or 12.1"),
        ("gestational_age", "14+7", "more than 6 days"),
        ("gestational_age", "100", "not possible"),
    ],
)
def test_invalid_input_raises_with_the_cause(name, text, cause):
    with pytest.raises(ValueParseError, match=cause):
        parse_value(PAPER_FEATURES[name], text)


def test_the_comma_option_selects_days_or_decimals():
    assert parse_value(WEEKS, "12,1", comma="days") == 12 + 1 / 7
    assert parse_value(WEEKS, "12,1", comma="decimal") == 12.1
    with pytest.raises(ValueParseError, match="more than 6 days"):
        parse_value(WEEKS, "12,8", comma="days")


def test_one_typing_error_does_not_make_a_column_decimal():
    days = [f"{week},{day}" for week in (12, 13) for day in range(7)]
    assert not has_decimal_weeks([*days, "12,7"])
    assert has_decimal_weeks([*days, "12,7", "12,8", "13,9"])


@given(
    st.sampled_from([feature for feature in PAPER_FEATURES.values() if feature.kind == "number"]),
    st.text("0123456789+-,./ ewdstlbkgµ^x", max_size=12) | st.text(),
)
def test_any_text_gives_a_plausible_value_or_a_parse_error(feature, text):
    try:
        value = parse_value(feature, text)
    except ValueParseError as error:
        assert str(error).startswith(("is ", "may ", "has "))
    else:
        assert math.isnan(value) or 0 <= value <= 400


@given(st.integers(4 * 7, 42 * 7), st.integers(300, 2500))
def test_formatted_values_round_trip(days, hectograms):
    for name, value in [
        ("gestational_age", days / 7),
        *((n, hectograms / 10) for n in ("weight", "white_cell_count")),
    ]:
        feature = PAPER_FEATURES[name]
        assert parse_value(feature, feature.format_value(value)) == pytest.approx(value)
