import numpy as np
import pandas as pd
import pytest

from studystats.common.errors import InputError
from studystats.common.tables import read_table


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1234567890123456, 1234567890123457, None], "float64", ["1234567890123456", "1234567890123457", ""]),
        ([2**62 + 1, None], "Int64", ["4611686018427387905", ""]),
        ([0.1 + 0.2, -0.0, 1e-7], "float64", ["0.3", "0", "1e-07"]),
        ([0.1, 16777215, None], "float32", ["0.1", "16777215", ""]),
        ([0.1, None], "Float32", ["0.1", ""]),
        ([True, None, False], "boolean", ["True", "", "False"]),
        ([" a ", None], "str", ["a", ""]),
        ([1.0, None, 2.0], "category", ["1", "", "2"]),
        ([7.0, "x", pd.NA, pd.NaT, np.nan, None], "object", ["7", "x", "", "", "", ""]),
        (
            ["2024-03-01", "2024-03-01 09:30", None],
            "datetime64[ns]",
            ["2024-03-01", "2024-03-01 09:30:00", ""],
        ),
    ],
)
def test_values_become_the_cells_of_a_file(values, dtype, expected):
    assert read_table(pd.DataFrame({"x": pd.Series(values, dtype=dtype)})).get_cells("x") == expected


def test_named_index_levels_are_columns_unless_a_column_has_their_name():
    index = pd.MultiIndex.from_tuples([("a", 1, 5), ("b", 2, 6)], names=["patient", "x", None])
    table = read_table(pd.DataFrame({"x": [8, 9]}, index))
    assert (table.columns, table.cells) == (("x", "patient"), (["8", "9"], ["a", "b"]))


def test_column_names_of_any_type_are_text_and_a_duplicate_is_an_error_only_if_it_is_used():
    table = read_table(pd.DataFrame([[1, 2, 3, 4]], columns=[0, ("risk", "first"), "age", "age"]))
    assert table.columns == ("0", "risk / first", "age", "age")
    assert table.get_cells("0") == ["1"]
    with pytest.raises(InputError, match="2 columns named 'age'"):
        table.get_cells("age")


def test_selected_rows_keep_their_index_labels():
    table = read_table(pd.DataFrame({"x": [1, None, 3]}, [30, 10, 20])).select_rows([1, 2])
    assert list(table.select_index()) == [10, 20]
    assert table.format_location(1, "x") == "row 3 (index 20), column 'x'"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (np.ones((2, 2)), "numpy.ndarray"),
        (pd.Series([1]), "pandas.Series"),
        ({"x": 1}, "dict"),
        (None, "NoneType"),
    ],
)
def test_another_type_is_named_in_the_error(source, name):
    with pytest.raises(InputError, match=f"a path or a pandas DataFrame, not {name}"):
        read_table(source)


def test_a_sparse_column_is_read():
    assert read_table(pd.DataFrame({"a": pd.arrays.SparseArray([0.5, np.nan])})).cells == (["0.5", ""],)
