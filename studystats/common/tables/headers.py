"""Finding a table's header among its first rows, and recognising it in other rows and sheets."""

import itertools
import re
from collections.abc import Iterable, Sequence

from studystats.common.normalization import normalize_name, parse_number

type Rows = Sequence[Sequence[str]]

_QUALTRICS_IMPORT_ID = '{"ImportId"'
_QUALTRICS_RESPONSE_ID = re.compile(r"R_\w+")


def find_header_index(rows: Rows, expected_names: set[str], header_rows: int) -> int:
    """Return the index of the row with most `expected_names`, or else of the first that is mostly filled."""
    cell_counts = [sum(map(bool, cells)) for cells in rows]
    if header_rows > 1:
        return next((index for index, count in enumerate(cell_counts) if count > 1), 0)
    match_counts = [len(expected_names & get_name_keys(cells)) for cells in rows]
    if max(match_counts) > 1:
        return match_counts.index(max(match_counts))
    return next(index for index, count in enumerate(cell_counts) if count > max(cell_counts) / 2)


def join_header_rows(rows: Rows) -> list[str]:
    """Return each column's cells in the header `rows`, joined as in "question / item"."""
    names = []
    headings = [""] * (len(rows) - 1)
    for *upper_cells, item in itertools.zip_longest(*rows, fillvalue=""):
        # A heading spans the empty cells to its right, as far as there are items below it.
        headings = [cell or (left if item else "") for cell, left in zip(upper_cells, headings, strict=True)]
        names.append(" / ".join(filter(None, [*headings, item])))
    return names


def count_description_rows(header: Sequence[str], rows: Rows) -> int:
    """Return how many of the `rows` under `header` describe the columns, and are no data.

    Qualtrics writes a row of questions, and in its newer exports a row of import ids under that.
    """
    for index, cells in enumerate(rows[:2]):
        if any(cell.startswith(_QUALTRICS_IMPORT_ID) for cell in cells):
            return index + 1
    if len(rows) < 2 or len(header) < 2 or any(_mark_numbers(rows[0])):
        return 0
    if any(name and not cell for name, cell in itertools.zip_longest(header, rows[0])):
        return 0
    # Concatenated exports repeat these rows.
    rows = [rows[0], *(cells for cells in rows[1:] if cells not in (header, rows[0]))]
    for name, first, *others in itertools.zip_longest(header, *rows, fillvalue=""):
        # Some columns are described by their own name, as "ResponseId" is by "Response ID".
        repeats_name = normalize_name(name) == normalize_name(first) and first not in others
        is_id, *are_ids = (bool(_QUALTRICS_RESPONSE_ID.fullmatch(cell)) for cell in (first, *others[:2]))
        if first and others and (repeats_name or (all(are_ids) and not is_id)):
            return 1
    return 0


def get_name_keys(cells: Iterable[str]) -> set[str]:
    """Return the non-empty `cells`, normalized as column names."""
    return set(map(normalize_name, cells)) - {""}


def resembles_header(cells: Iterable[str], header: Iterable[str]) -> bool:
    """Return whether `cells` have most of the names in `header`, in any order."""
    names = get_name_keys(header)
    return len(names & get_name_keys(cells)) > len(names) / 2


def resembles_data(cells: Sequence[str], data_cells: Sequence[str]) -> bool:
    """Return whether `cells` have text and numbers just where the data row `data_cells` has them."""
    kinds = _mark_numbers(data_cells)
    numbers_columns = list(cells) == [str(number) for number in range(1, len(cells) + 1)]
    return (
        len(kinds) > 2 and sum(map(bool, kinds)) > 1 and _mark_numbers(cells) == kinds and not numbers_columns
    )


def contains_number(rows: Rows) -> bool:
    """Return whether any cell of `rows` is a number."""
    return any(any(_mark_numbers(cells)) for cells in rows)


def _mark_numbers(cells: Sequence[str]) -> list[bool | None]:
    """Return whether each of `cells` is a number, or None if it is empty, without trailing empty cells."""
    kinds = [parse_number(cell.removesuffix("%")) is not None if cell else None for cell in cells]
    while kinds and kinds[-1] is None:
        kinds.pop()
    return kinds
