import pytest

from studystats.common.errors import InputError
from studystats.common.tables import build_table, flag_eligible_rows

TABLE = build_table(
    "The table",
    {
        "Booking BMI": ["24,9", "25", "31,5", "", "40"],
        "sex": ["F", "f", "M", "F", None],
        "smoker": [1, 0, 1, 0, 0],
        "site": ["north", "south", "east", "north", "east"],
    },
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["booking_bmi > 25"], [2, 4]),
        (["bmi>=25", "bmi<40"], [1, 2]),
        (["bmi<=25"], [0, 1]),
        (["sex=F"], [0, 1, 3]),
        (["sex!=F"], [2]),
        (["smoker==yes"], [0, 2]),
        (["site=north, East"], [0, 2, 3, 4]),
        ([], [0, 1, 2, 3, 4]),
    ],
)
def test_a_row_is_eligible_if_it_is_known_to_meet_every_condition(where, expected):
    assert flag_eligible_rows(TABLE, where, aliases={"bmi": "Booking BMI"}).nonzero()[0].tolist() == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("age", "one comparison"),
        ("smoker>0 and sex=F", "one comparison"),
        ("smoker>many", "one comparison"),
        ("smokr=1", "Did you mean 'smoker'"),
        ("sex>1", "'M' is not a number"),
        ("site!=nort", "is never 'nort'"),
        ("smoker>1", "No row"),
    ],
)
def test_an_invalid_condition_is_refused(condition, message):
    with pytest.raises(InputError, match=message):
        flag_eligible_rows(TABLE, [condition])


def test_a_missing_value_code_is_never_eligible():
    table = build_table("The table", {"age": [*range(10, 60), 999]})
    with pytest.raises(InputError, match="--missing age=999"):
        flag_eligible_rows(table, ["age>=18"])
    assert flag_eligible_rows(table, ["age>=18"], missing=["999"]).sum() == 42
