"""The column that identifies the women of a table, and the values that are on a woman's other rows.

Without `--id`, the id column is the first of these that exists:

1. A header that names a person's number, such as `patient_id`, `subject`, `MRN` or `Hospital No.`.
2. A header that names a record, such as `id`, `record_id` or `study number`, if an id repeats.
3. A column of names, or of cells such as `K-1042` or `00417`, if one repeats. Outputs do not copy its cells.

A column with over 10 rows for each value (4 if its header says nothing) is a site, not an id. Of two columns
with repeats, the one whose groups contain the other's is used; if neither does, `--id` is required. A row
with an empty id is a group of its own, and a spreadsheet error such as `#REF!` is refused.

In a table with a row for each event, a feature that is mostly absent from the rows with an outcome is taken
from the woman's other rows. Two such values, or two outcomes, are an error.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gdm.data.columns import Reading, find_id_column
from gdm.data.features import BoolArray, FloatArray, IndexArray
from gdm.data.groups import assign_groups, merge_groups
from studystats.common.errors import InputError
from studystats.common.progress import Progress
from studystats.common.tables import ColumnSchema, Table, get_missing_codes, validate_column

# The header patterns apply to a case-folded header without spaces and punctuation.
_NUMBER_WORD = r"(no|nr|num|number|nummer)"
_ID_WORD = rf"(id|identifier|code|key|{_NUMBER_WORD})"
_PERSON_WORD = r"(patient(en|in)?|woman|mother|maternal|subj(ect)?|participant|person|client)s?"
_WOMAN_HEADER = (
    rf"{_PERSON_WORD}|id{_PERSON_WORD}|(.*{_PERSON_WORD}|pat|pt|mum|mom)(study|record|unique)?{_ID_WORD}+"
    rf"|(.*(mrn|medicalrecord|nhs|nationalid)|chi|urn|ssn|pid|seqn){_ID_WORD}?"
    rf"|(hosp(ital)?|chart|unit|insurance){_NUMBER_WORD}"
)
# These may number the pregnancies or the rows instead.
_RECORD_HEADER = (
    rf"(study|record|case|unique|anon|trial|screening){_ID_WORD}+|u?id|identifier|record|pseudonym"
)
_NAME_HEADER = rf"({_PERSON_WORD}|full)?name"
# A serial number with a prefix or leading zeros, a long number that is no date, or a hash.
_ID_CELL = r"[a-zA-Z][\w/-]*\d|0\d{2,}|(?!(19|20)\d{6}$)\d{7,}|(?=.*[a-f])[\da-f-]{16,}"
# With more rows for each value, a column names sites or staff. The second limit is for an unknown header.
MAX_ROWS_PER_ID, MAX_ROWS_PER_UNNAMED_ID = 10, 4


@dataclass(frozen=True)
class _IdColumn:
    """The column `header`, with each row's id ("" if missing) and group index, and the invalid ids."""

    header: str
    ids: list[str]
    groups: IndexArray
    problems: list[str]

    @property
    def woman_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1


def read_patient_ids(
    table: Table, id_column: str | None, used_headers: Collection[str], reading: Reading, progress: Progress
) -> tuple[str | None, list[str] | None]:
    """Return the header and the cells of the column that identifies women; both are None if there is none.

    Args:
        table: The table to search.
        id_column: The column that the user named, or None.
        used_headers: The columns of the features and the outcome.
        reading: Its `missing` may declare codes for the column.
        progress: Receives the selected column.

    Raises:
        InputError: An id is invalid, or two columns identify the women differently.
    """
    column = None if id_column else _detect_id_column(table, used_headers, reading)
    if column is None:
        header = table.require_columns(id_column)[0] if id_column else find_id_column(table)
        if header is None:
            return None, None
        column = _validate_ids(table, header, reading)
    if column.problems:
        raise InputError(
            f"{table.source}: '{column.header}' identifies the women, and has invalid ids. Correct them, "
            f'name another column with --id, or give --missing "{column.header}=" if 07 is not 7.',
            column.problems,
        )
    progress.log_message(f"Rows with the same '{column.header}' are one woman, and stay together.")
    return column.header, column.ids


def _validate_ids(table: Table, header: str, reading: Reading) -> _IdColumn:
    # A code for every column, such as 999, is also an ordinary id.
    codes = get_missing_codes([entry for entry in reading.missing if "=" in entry], header, "id")
    cells = table.get_cells(header)
    column = validate_column(cells, ColumnSchema(header, "id", missing=codes), table)
    is_missing = np.isnan(column.values).tolist()
    ids = ["" if is_empty else cell for cell, is_empty in zip(cells, is_missing, strict=True)]
    return _IdColumn(header, ids, assign_groups(ids, len(ids)), table.format_errors(header, column.errors))


def _detect_id_column(table: Table, used_headers: Collection[str], reading: Reading) -> _IdColumn | None:
    """Return the best evidenced id column of `table` with repeated or invalid ids, or None."""
    cells = {
        header: column
        for header, column in zip(table.columns, table.cells, strict=True)
        if header not in used_headers and table.columns.count(header) == 1
    }

    def find_headers(pattern: str) -> list[str]:
        return [
            header
            for header in cells
            if re.fullmatch(pattern, re.sub(r"[\W_]", "", header.casefold().replace("#", "no")))
            and _has_id_cardinality(cells[header], MAX_ROWS_PER_ID)
        ]

    for pattern in (_WOMAN_HEADER, _RECORD_HEADER):
        columns = [_validate_ids(table, header, reading) for header in find_headers(pattern)]
        if columns and all(column.problems for column in columns):
            return columns[0]
        if (column := _select_coarsest(table, columns)) or (columns and pattern == _WOMAN_HEADER):
            return column
    headers = dict.fromkeys(
        [*find_headers(_NAME_HEADER), *(name for name in cells if _has_id_cells(cells[name]))]
    )
    if not (column := _select_coarsest(table, [_validate_ids(table, header, reading) for header in headers])):
        return None
    # These cells may be names, which no output should copy. A woman gets the id of her first row instead.
    header = find_id_column(table)
    row_ids = table.get_cells(header) if header else [""] * len(table)
    first_rows = np.unique(column.groups, return_index=True)[1][column.groups].tolist()
    ids = [row_ids[row] or f"row {table.lines[row]}" for row in first_rows]
    return _IdColumn(column.header, ids, column.groups, [])


def _select_coarsest(table: Table, columns: Sequence[_IdColumn]) -> _IdColumn | None:
    """Return the one of `columns` whose groups contain the others'; None if none has a repeated id."""
    repeating = [column for column in columns if column.woman_count < len(table)]
    if not repeating:
        return None
    coarsest = min(repeating, key=lambda column: column.woman_count)
    if merge_groups(*(column.groups for column in repeating)).max() + 1 < coarsest.woman_count:
        raise InputError(
            f"{table.source} has columns that identify women differently. Choose one with --id:",
            (f"'{column.header}': {column.woman_count:,} women" for column in repeating),
        )
    return coarsest


def _has_id_cardinality(cells: Sequence[str], max_rows_per_id: int) -> bool:
    """Return whether most of `cells` are filled, with on average at most `max_rows_per_id` of each text."""
    filled = list(filter(None, cells))
    return 2 * len(filled) > len(cells) and len(filled) <= max_rows_per_id * len(set(filled))


def _has_id_cells(cells: Sequence[str]) -> bool:
    sample = list(filter(None, cells[:: len(cells) // 100 + 1]))
    match_count = sum(bool(re.fullmatch(_ID_CELL, cell)) for cell in sample)
    return match_count > 0.9 * len(sample) and _has_id_cardinality(cells, MAX_ROWS_PER_UNNAMED_ID)


def find_value_rows(
    table: Table,
    header: str,
    values: FloatArray,
    invalid_rows: Collection[int],
    has_outcome: BoolArray,
    ids: Sequence[str] | None,
    progress: Progress,
) -> IndexArray:
    """Return, for each row, the index of the row that has its value in the column `header` of `table`.

    That is the row itself, unless the table has a row for each event, as REDCap exports a longitudinal
    project. It has if most rows with an outcome can get the value only from another row of the woman.

    Args:
        table: The table, for error messages.
        header: The feature's column.
        values: The column's values, NaN where missing or invalid.
        invalid_rows: The indices of the rows whose cell is invalid.
        has_outcome: Whether each row has an outcome.
        ids: Each row's patient id, or None.
        progress: Is told if values come from other rows.

    Raises:
        InputError: A woman has several such values, or several outcomes for one.
    """
    rows, is_filled = np.arange(len(values)), ~np.isnan(values)
    is_filled[list(invalid_rows)] = True
    sources = np.flatnonzero(is_filled & ~has_outcome)
    if not len(sources):
        return rows
    groups = assign_groups(ids, len(rows))
    targets = np.flatnonzero(has_outcome & ~is_filled & np.isin(groups, groups[sources]))
    if len(targets) <= (has_outcome & is_filled).sum():
        return rows
    source_by_group = np.zeros(len(rows), np.intp)
    source_groups = groups[sources]
    source_by_group[source_groups] = sources
    last_sources = source_by_group[source_groups]
    is_equal = np.isclose(values[sources], values[last_sources], equal_nan=True)
    is_ambiguous = np.bincount(groups, has_outcome)[groups] > 1
    is_ambiguous |= np.isin(groups, groups[sources[~is_equal]])
    if is_ambiguous[targets].any():
        raise InputError(
            f"{table.source} has a row for each event: '{header}' and the outcome are on different rows, and "
            "these women have more than one of either. Export only the two events, or one row for each "
            "pregnancy, or leave the feature out of --features.",
            (table.format_location(row) for row in targets[is_ambiguous[targets]].tolist()),
        )
    progress.log_message(f"Took '{header}' from the woman's other row, for {len(targets):,} outcomes.")
    rows[targets] = source_by_group[groups[targets]]
    return rows
