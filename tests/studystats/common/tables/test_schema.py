import numpy as np
import pytest
from numpy.testing import assert_array_equal

from studystats.common.errors import InputError
from studystats.common.normalization import normalize_name
from studystats.common.tables import (
    ColumnSchema,
    Table,
    check_missing_columns,
    get_missing_codes,
    validate_column,
)

RNG = np.random.default_rng(0)
BMI = RNG.lognormal(3.3, 0.2, 300).round(1).tolist()
GLUCOSE = RNG.normal(88, 10, 300).round().tolist()
BIRTH_WEIGHTS = [*RNG.normal(3300, 500, 300).round().tolist(), 700]
PARITY = RNG.binomial(4, 0.4, 300).tolist()
RATINGS = RNG.integers(1, 6, 24).tolist()
AGES = [*range(22, 40)] * 2
LOW_RISKS = [0, 5, 10, 15, 20, 25] * 5
PERCENTAGES = RNG.integers(0, 101, 300).tolist()


def validate_values(values, kind="number", table=None, **options):
    return validate_column(list(map(str, values)), ColumnSchema("x", kind, **options), table)


@pytest.mark.parametrize(
    ("kind", "values", "codes"),
    [
        ("number", BMI, [999]),
        ("number", BMI, [99] * 4),
        ("number", BMI, [-9, 888, 999.9, 9999]),
        ("number", BMI, [-1]),
        ("number", GLUCOSE, [0]),
        ("number", GLUCOSE, [0] * 60 + [999]),
        ("number", BIRTH_WEIGHTS, [999] * 20),
        ("number", PARITY, [9] * 10),
        ("number", PARITY, [98, 99]),
        ("number", [0, 0, 1, 1, 2, 3, 4] * 10, [-1] * 3),
        ("number", AGES, [77, 99]),
        ("number", AGES, [88] * 3),
        ("rating", LOW_RISKS, [99] * 3),
        ("rating", RATINGS, [88]),
        ("number", RNG.normal(0, 1, 100).round(2).tolist(), [-9, -99]),
        ("rating", PERCENTAGES, [-1, 999]),
        ("rating", RATINGS * 3, [9]),
        ("rating", RATINGS, [-1]),
        ("rating", PERCENTAGES, [-2] * 3),
        ("rating", RATINGS, [99, -99]),
        ("category", ["example", "control"], [-99, 999]),
        ("category", [1, 2] * 5, [99] * 2),
    ],
)
def test_undeclared_codes_are_errors_that_either_option_settles(kind, values, codes):
    column = validate_values(values + codes, kind)
    assert set(column.errors) == column.undeclared_codes == set(map(str, codes))
    assert f"--missing x={codes[0]} " in column.errors[str(codes[0])]
    declared = validate_values(values + codes, kind, missing=[f"{code:.2f}" for code in codes])
    assert (declared.errors, np.isnan(declared.values).sum()) == ({}, len(codes))
    literal = validate_values(values + codes, kind, missing=get_missing_codes(["999", "x="], "x"))
    assert not np.isnan(literal.values).any()


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("number", [*PARITY, 9]),
        ("number", [*AGES, 66, 77]),
        ("number", [*range(8, 19)] * 5 + [0] * 3),
        ("number", [*range(-1, 15), *range(4, 10)] + [7] * 8),
        ("rating", [*LOW_RISKS, 88, 95, 95]),
        ("rating", [*LOW_RISKS, *[95, 99] * 10]),
        ("number", [0] * 200 + list(range(10, 21))),
        ("number", [0, 500, 750, 1000] * 10),
        ("number", [-1, 0, 1, 2] * 10),
        ("number", [-1, 1] * 10),
        ("number", [*range(55, 90), 99]),
        ("number", [*BIRTH_WEIGHTS, 999]),
        ("rating", [*PERCENTAGES, *[99] * 100]),
        ("rating", [*range(60, 95), *[0] * 10]),
        ("rating", [-3, -2, -1, 1, 2, 3] * 5),
        ("rating", [2, 7, 8, 9, 10] * 5),
        ("rating", [0, 25, 50, 75, 100] * 5),
        ("rating", [12, 17, 18, 19, 20, 21] * 3),
        ("category", [60, 70, 99] * 10),
        ("category", [-1, 0, 1] * 10),
        ("category", ["none", "-", "+", "0"]),
    ],
)
def test_ordinary_columns_are_valid(kind, values):
    column = validate_values(values, kind)
    assert (column.errors, np.isnan(column.values).any()) == ({}, False)


def test_random_measurements_are_rarely_taken_for_codes():
    rng = np.random.default_rng(1)
    distributions = [
        lambda size: rng.normal(70, 14, size).round(),
        lambda size: rng.normal(0, 5, size).round(),
        lambda size: rng.lognormal(2.5, 0.9, size).round(),
        lambda size: rng.poisson(1.5, size),
        lambda size: rng.integers(0, 35, size),
    ]
    samples = [draw(size) for draw in distributions for size in (12, 40, 400) for _ in range(20)]
    assert sum(bool(validate_values(sample.tolist()).errors) for sample in samples) <= 1


def test_codes_are_compared_before_units_are_converted():
    def parse_pounds(cell):
        return float(cell) * 0.4536

    assert set(validate_values([*GLUCOSE, 999], parse_cell=parse_pounds).errors) == {"999"}
    assert np.isnan(validate_values([999], parse_cell=parse_pounds, missing=["999"]).values).all()


def test_a_code_applies_to_every_column_or_to_the_named_one():
    entries = ["999", "Blood glucose=0", "9 = unknown"]
    assert get_missing_codes(entries, "blood_glucose") == ("999", "9 = unknown", "0")
    assert validate_values([0], missing=get_missing_codes(entries, "x")).values.tolist() == [0]
    table = Table("t.csv", ("blood glucose",), (["1"],), [2])
    check_missing_columns(entries, table)
    with pytest.raises(InputError, match="Did you mean 'blood glucose'"):
        check_missing_columns(["blood glucos=0"], table)


@pytest.mark.parametrize("kind", ["number", "yes_no", "category", "id"])
def test_markers_of_empty_cells_are_missing_in_every_kind(kind):
    column = validate_values(["1", "", "NA", ".", "<NA>", "NULL"], kind)
    assert (column.errors, np.isnan(column.values).sum()) == ({}, 5)


@pytest.mark.parametrize(
    "labels", [["-1", "1"], ["1.1", "1.10"], ["1.5", "1,500"], ["500", "750", "1,500"], ["01", "1"]]
)
def test_different_labels_stay_distinct_and_are_sorted_by_value(labels):
    column = validate_values(labels[::-1], "category")
    assert sorted(column.categories) == sorted(labels)
    assert list(column.categories) == labels or "1.5" in labels


def test_a_declared_category_matches_another_format_of_its_number_only_if_that_is_unique():
    assert not validate_values(["0,50", "1.0"], "category", categories=["0.5", "1"]).errors
    assert set(validate_values(["1.1", "1.10"], "category", categories=["1.1"]).errors) == {"1.10"}


def test_names_keep_signs_and_separators_between_digits():
    assert len(set(map(normalize_name, ["1", "-1", "TB", "TB-", "Q1_1", "Q11"]))) == 6
    assert normalize_name(" Lung-opacity_1") == normalize_name("lung opacity 1")


def test_ids_that_differ_only_in_leading_zeros_are_errors():
    column = validate_values(["8", "008", "P07", "p7", "1.1", "1.01", "9", "9.0", "#REF!"], "id")
    assert set(column.errors) == {"008", "p7", "#REF!"}
    assert column.values[6] == column.values[7]
    assert validate_values(["AB", "NA"], "id").categories == ("AB", "NA")


@pytest.mark.parametrize(
    ("cells", "other_cells", "separator", "options", "expected"),
    [
        (["19.835", "9.554"], ["4,5", ""], ",", {}, [19.835, 9.554]),
        (["19.835", "9.554"], ["4,5", "4,5"], ",", {}, [19.835, 9.554]),
        (["19.835", "9.554"], ["61,5", "70,2"], ",", {}, None),
        (["19,835", "9,554"], ["", ""], ";", {}, [19.835, 9.554]),
        (["19,835", "9,554"], ["61,5", "70,2"], "\t", {}, [19.835, 9.554]),
        (["19,835", "9,554"], ["61.5", "70.2"], ";", {}, None),
        (["19,835", "9,554"], ["4,5", ""], ",", {}, None),
        (["19,835", "9,554"], ["", ""], ",", {"range": (0, 100)}, [19.835, 9.554]),
        (["1,200", "950"], ["", ""], ",", {"range": (500, 5000)}, [1200, 950]),
        (["1,200", "950"], ["", ""], ";", {}, None),
        (["1,200", "9999"], ["", ""], ";", {"detect_codes": False}, [1.2, 9999]),
        (["1.200", "950"], ["", ""], ";", {}, None),
        (["1,2", "2"], ["", ""], ",", {}, None),
        (["1,5", "2"], ["", ""], ",", {}, [1.5, 2]),
    ],
)
def test_the_decimal_mark_follows_from_the_column_the_table_or_the_range(
    cells, other_cells, separator, options, expected
):
    table = Table("t.csv", ("x", "other"), (cells, other_cells), [2, 3], separator)
    column = validate_values(cells, table=table, **options)
    assert bool(column.errors) == (expected is None)
    if expected:
        assert_array_equal(column.values, expected)


@pytest.mark.parametrize(
    ("choices", "expected"), [([1, 2, 3, 13, 14], {"13", "14"}), ([1, 18, 19, 20], {"18", "19", "20"})]
)
def test_choice_ids_are_not_ratings(choices, expected):
    assert set(validate_values(choices * 3, "rating").errors) == expected


def test_a_fraction_beside_percentages_is_an_error_with_a_custom_parser():
    schema = ColumnSchema("hba1c", parse_cell=lambda cell: float(cell.removesuffix("%")))
    assert validate_column(["5.4%", "0.056", "5.1%"], schema).errors.keys() == {"0.056"}
