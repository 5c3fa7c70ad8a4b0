"""The typed schema of a column, and the validation of cells against it, for every command.

A caller describes a column, and collects the errors of all columns in one `InputError`:

    schema = ColumnSchema("glucose", "number", missing=get_missing_codes(missing_option, "glucose"))
    column = validate_column(table.get_cells(header), schema, table)
    problems += table.format_errors(header, column.errors)
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import suggest_name
from studystats.common.normalization import (
    EMPTY_CELLS,
    MISSING_NUMBERS,
    SPREADSHEET_ERRORS,
    match_labels,
    normalize_id,
    normalize_label,
    normalize_unpadded_id,
    parse_number,
    parse_yes_no,
)
from studystats.common.tables.missing_codes import (
    detect_category_codes,
    detect_choice_codes,
    detect_missing_codes,
    make_code_matcher,
)
from studystats.common.tables.numbers import (
    AMBIGUOUS_NUMBER,
    ValueParseError,
    find_ambiguous_numbers,
    find_choice_lists,
    parse_numeric_label,
    parse_plain_numbers,
    sort_distinct_labels,
)
from studystats.common.tables.table import Table

type _Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ColumnSchema:
    """What the cells of one column may hold.

    Attributes:
        name: The COLUMN of `--missing COLUMN=CODE`, for error messages.
        kind: A "number" is a measurement. A "rating" is a number on a bounded scale, whose ends may be
            frequent and isolated. "yes_no" has the values 1 and 0. The value of a "category" or an "id" is an
            index into `Column.categories`.
        range: The lowest and highest valid numbers. It also decides whether "1,200" is 1.2 or 1200.
        categories: The valid labels of a category, in order. By default they are those in the cells.
        labels: The values of further words, keyed by `normalize_label`, unless `kind` is category or id.
        missing: The declared codes, from `get_missing_codes`. They are compared with the cell as it is
            written, whatever its unit. The code "" turns off `detect_codes`, and makes "NA" a label.
        detect_codes: Whether an undeclared code, such as an isolated 999, is an error, as are ids that differ
            only in leading zeros. Turn it off if the user stated `range`, or if the rows are no sample.
        parse_cell: Replaces the parser of a number, to convert units. It returns NaN for a missing value,
            and raises `ValueParseError`.
        check_separators: Whether "1,200" and "1,2" are checked for a second reading. Turn it off if
            `parse_cell` resolves commas itself.
    """

    name: str
    kind: Literal["number", "rating", "yes_no", "category", "id"] = "number"
    range: tuple[float, float] | None = None
    categories: Sequence[str] = ()
    labels: Mapping[str, float] = field(default_factory=dict)
    missing: Sequence[str] = ()
    detect_codes: bool = True
    parse_cell: Callable[[str], float] | None = None
    check_separators: bool = True

    @property
    def is_literal(self) -> bool:
        """Whether the user declared that the column has no codes but those in `missing`."""
        return "" in self.missing


@dataclass(frozen=True)
class Column:
    """The result of validation.

    Attributes:
        values: The value of each cell, or NaN if it is missing or invalid.
        errors: The cause for each invalid cell's text. It continues a sentence that starts with that text.
        categories: One spelling of each category, or of each id in order of occurrence.
        undeclared_codes: Those keys of `errors` that are valid, but appear to be missing-value codes.
    """

    values: _Floats
    errors: dict[str, str]
    categories: tuple[str, ...] = ()
    undeclared_codes: frozenset[str] = frozenset()


def validate_column(cells: Sequence[str], schema: ColumnSchema, table: Table | None = None) -> Column:
    """Validate `cells` against `schema`. `table`, which they come from, may show their decimal mark."""
    counts = Counter(cells)
    column = validate_distinct_cells(list(counts), np.fromiter(counts.values(), np.intp), schema, table)
    value_by_cell = dict(zip(counts, column.values.tolist(), strict=True))
    return replace(column, values=np.fromiter(map(value_by_cell.__getitem__, cells), np.float64, len(cells)))


def validate_distinct_cells(
    cells: Sequence[str], counts: NDArray[np.intp], schema: ColumnSchema, table: Table | None = None
) -> Column:
    """As `validate_column`, for `cells` without duplicates that occur `counts` times each."""
    if any(schema.missing):
        is_code = make_code_matcher(schema.missing)
        cells = ["" if is_code(cell) else cell for cell in cells]
    if schema.kind == "id":
        column = _validate_ids(cells, schema)
    elif schema.kind == "category":
        column = _validate_categories(cells, counts, schema)
    elif schema.kind == "yes_no":
        column = Column(*_parse_cells(cells, lambda cell: _parse_yes_no(cell, schema)))
    else:
        column = _validate_numbers(cells, counts, schema, table)
    if column.errors:
        column.values[[cell in column.errors for cell in cells]] = np.nan
    return column


def find_code_errors(numbers: _Floats, counts: NDArray[np.intp], schema: ColumnSchema) -> dict[float, str]:
    """Return the cause for each undeclared code among `numbers`, which occur `counts` times each.

    Validation calls this for one column. Call it directly to pool several that share a scale.
    """
    if not schema.detect_codes or schema.is_literal:
        return {}
    if schema.kind == "category":
        codes = detect_category_codes(numbers, counts)
    else:
        codes = detect_missing_codes(numbers, counts, is_rating=schema.kind == "rating")
    prefix = f'"{schema.name}="' if re.search(r"[^\w:/.-]", schema.name) else f"{schema.name}="
    if codes or schema.kind != "rating":
        return {
            code: f"appears to be a missing-value code: give --missing {prefix}{code:.12g} if it is one, "
            f"or --missing {prefix} if the column has none"
            for code in codes
        }
    return dict.fromkeys(
        detect_choice_codes(numbers, counts),
        "appears to be the id of a choice, not a point of the scale: give its point in a spec, under "
        f"[labels], or --missing {prefix} if the column has no codes",
    )


def _parse_cells(cells: Sequence[str], parse_cell: Callable[[str], float]) -> tuple[_Floats, dict[str, str]]:
    values, errors = [], {}
    for cell in cells:
        try:
            values.append(parse_cell(cell) if cell else math.nan)
        except ValueParseError as error:
            values.append(math.nan)
            errors[cell] = str(error)
    return np.array(values, np.float64), errors


def _parse_yes_no(cell: str, schema: ColumnSchema) -> float:
    if (value := schema.labels.get(normalize_label(cell), parse_yes_no(cell))) is not None:
        return value
    if cell.casefold() in EMPTY_CELLS:
        return math.nan
    raise ValueParseError("is neither yes nor no")


def _validate_numbers(
    cells: Sequence[str], counts: NDArray[np.intp], schema: ColumnSchema, table: Table | None
) -> Column:
    def parse_cell(cell: str) -> float:
        if (value := parse_numeric_label(cell)) is not None:
            return value
        if normalize_label(cell) in schema.labels or cell.casefold() in MISSING_NUMBERS:
            return schema.labels.get(normalize_label(cell), math.nan)
        raise ValueParseError("is not a number" + " or a label whose value is known" * bool(schema.labels))

    errors: dict[str, str] = {}
    if schema.parse_cell or (values := parse_plain_numbers(cells)) is None:
        values, errors = _parse_cells(cells, schema.parse_cell or parse_cell)
    if schema.check_separators:
        errors |= _resolve_separators(cells, values, schema, table)
    if "%\n" in "\n".join(cells) + "\n":
        fractions = (cells[int(index)] for index in np.flatnonzero((values > 0) & (values < 1)))
        errors |= {cell: "may be a fraction or a percentage" for cell in fractions if cell[-1] != "%"}
    if schema.range:
        low, high = schema.range
        cause = f"is below {low:g}" if high == math.inf else f"is outside {low:g} to {high:g}"
        errors |= {cells[int(index)]: cause for index in np.flatnonzero((values < low) | (values > high))}
    if not schema.detect_codes or schema.is_literal:
        return Column(values, errors)
    numbers = values
    if schema.parse_cell:
        numbers = np.array(list(map(parse_number, cells)), np.float64)
    if errors:
        numbers = np.where([cell in errors for cell in cells], np.nan, numbers)
    return _add_code_errors(Column(values, errors), cells, numbers, counts, schema)


def _resolve_separators(
    cells: Sequence[str], values: _Floats, schema: ColumnSchema, table: Table | None
) -> dict[str, str]:
    """Return the errors of the `cells` with two readings, or set `values` to the one in `schema.range`."""
    numbers: Sequence[str] = cells
    if "%" in "".join(cells):
        numbers = [cell.rstrip("% ") for cell in cells]
    errors = dict.fromkeys(find_choice_lists(cells), "may be a number or a list of choices")
    if ambiguous_numbers := set(find_ambiguous_numbers(numbers, table)):
        indices = np.flatnonzero([number in ambiguous_numbers for number in numbers] & ~np.isnan(values))
        low, high = schema.range or (-math.inf, math.inf)
        readings = [values[indices], np.round(values[indices] * 1000, 6)]
        readings = [reading for reading in readings if ((reading >= low) & (reading <= high)).all()]
        if len(readings) == 1:
            values[indices] = readings[0]
        else:
            errors |= {cells[int(index)]: AMBIGUOUS_NUMBER for index in indices}
    return errors


def _add_code_errors(
    column: Column, cells: Sequence[str], numbers: _Floats, counts: NDArray[np.intp], schema: ColumnSchema
) -> Column:
    causes = find_code_errors(numbers, counts, schema)
    indices = np.flatnonzero(np.isin(numbers, list(causes))).tolist()
    errors = {cells[index]: causes[numbers[index]] for index in indices}
    return replace(column, errors=column.errors | errors, undeclared_codes=frozenset(errors))


def _validate_categories(cells: Sequence[str], counts: NDArray[np.intp], schema: ColumnSchema) -> Column:
    markers = {""} if schema.is_literal else EMPTY_CELLS
    is_label = np.array([cell.casefold() not in markers for cell in cells], bool)
    labels = [cell for cell, is_valid in zip(cells, is_label, strict=True) if is_valid]
    categories = tuple(schema.categories or sort_distinct_labels(set(labels) - set(SPREADSHEET_ERRORS)))
    index_by_cell = match_labels(cells, categories)
    column = Column(
        np.array([index_by_cell.get(cell, np.nan) for cell in cells], np.float64),
        {
            label: "is a spreadsheet's error"
            if label in SPREADSHEET_ERRORS
            else f"is not one of: {', '.join(categories)}.{suggest_name(label, categories)}"
            for label in labels
            if label not in index_by_cell
        },
        categories,
    )
    if schema.categories:
        return column
    numbers = np.array(list(map(parse_number, labels)), np.float64)
    return _add_code_errors(column, labels, numbers, counts[is_label], schema)


def _validate_ids(cells: Sequence[str], schema: ColumnSchema) -> Column:
    """Merge the ids that `normalize_id` makes equal. A missing id is NaN, and not an error."""
    markers = set(EMPTY_CELLS)
    if schema.is_literal:
        markers = {""}
    elif not any(char.isdigit() for cell in cells for char in cell):
        # Among initials or names, these are ids like any other.
        markers -= {"na", "nan"}
    errors = {cell: "is a spreadsheet's error" for cell in SPREADSHEET_ERRORS if cell in cells}
    keys = [None if cell.casefold() in markers or cell in errors else normalize_id(cell) for cell in cells]
    spellings: dict[str, str] = {}
    unpadded_spellings: dict[str, str] = {}
    for cell, key in zip(cells, keys, strict=True):
        if key is not None and key not in spellings:
            spellings[key] = cell
            other = unpadded_spellings.setdefault(normalize_unpadded_id(cell), cell)
            if other != cell and schema.detect_codes and not schema.is_literal:
                errors[cell] = f"and '{other}' differ only in leading zeros: spell each id one way"
    index_by_key: dict[str | None, int] = {key: index for index, key in enumerate(spellings)}
    values = np.array([index_by_key.get(key, np.nan) for key in keys], np.float64)
    return Column(values, errors, tuple(spellings.values()))
