"""From the rows of a text file or workbook to a `Table`: finding the header, the data and the footer.

Titles above the header, empty rows, notes under the table and Qualtrics's further header rows are skipped. So
are repeated headers and byte-order marks in concatenated exports, whose parts must agree in encoding,
separator and column order. An unchecked REDCap box is empty if its form is incomplete and no box of the field
is checked, unless incomplete forms are checked at least half as often as the others.
"""

import bisect
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from studystats.common.errors import InputError, OptionError, format_names, format_row_numbers, log_notice
from studystats.common.files import Encoding
from studystats.common.tables import headers
from studystats.common.tables.formats.containers import read_table_bytes
from studystats.common.tables.formats.delimited import SEPARATORS, read_delimited_rows
from studystats.common.tables.frames import FRAME_NAME, TableSource, build_table, is_path
from studystats.common.tables.table import Table

if TYPE_CHECKING:
    from studystats.common.tables.formats.workbooks import Sheet

MAX_TABLE_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 60_000_000
HEADER_SEARCH_ROWS = 30
TOTALS_SEARCH_ROWS = 10
# As `sheet`, selects the first visible sheet whatever the others hold.
FIRST_SHEET = ""
_TOTALS_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average|median)( ?\(.*\))?:?", re.IGNORECASE)

HiddenRows = Literal["include", "exclude"]


def read_table(
    path: TableSource,
    *,
    expect: Iterable[str] = (),
    encoding: Encoding | None = None,
    sheet: str | None = None,
    hidden_rows: HiddenRows | None = None,
    header_rows: int = 1,
) -> Table:
    """Read a table's cells as the user sees them, skipping titles, footers and empty rows.

    Args:
        path: Delimited text or a workbook, optionally in a gzip or zip file. A DataFrame is read as it is,
            without the other arguments.
        expect: Column names that may occur, which help to distinguish the header from a title.
        encoding: The encoding of a text file, or its candidates; by default, `TABLE_ENCODINGS`.
        sheet: The sheet of a workbook; by default the first visible one, unless another continues it.
        hidden_rows: Whether to read a sheet's hidden rows. It is required if there are any.
        header_rows: The number of header rows. Their cells are joined, as in "question / item".

    Raises:
        InputError: The file is unreadable, empty or too large, ends with a row of totals, or has rows that
            would be lost. It is an `OptionError` if `encoding`, `sheet` or `hidden_rows` settles it.
    """
    if hidden_rows not in (None, "include", "exclude"):
        raise InputError(f"--hidden-rows takes include or exclude, not '{hidden_rows}'.")
    if not is_path(path):
        return build_table(FRAME_NAME, path)
    path, expected_names = Path(path), headers.get_name_keys(expect)
    records, separator, worksheet = _open_rows(path, encoding, sheet)
    rows = _iter_nonempty_rows(path, records)
    first_rows = list(itertools.islice(rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        raise InputError(f"{path} is empty.")
    sample = [[" ".join(cell.split()) for cell in cells] for _, cells in first_rows]
    start = headers.find_header_index(sample, expected_names, header_rows)
    header, header_end = headers.join_header_rows(sample[start : start + header_rows]), start + header_rows
    end = header_end + headers.count_description_rows(header, sample[header_end:])
    _reject_rows_above_header(path, [line for line, _ in first_rows], sample, start, end)
    columns, lines = _transpose_rows(path, itertools.chain(first_rows[end:], rows), len(header))
    if worksheet:
        _reject_continuing_sheets(path, worksheet, sample[start], sample[end:], expected_names)
        _fill_merged_cells(path, columns, lines, worksheet.layout.merged_ranges)
    _drop_repeated_headers(path, columns, lines, sample[:end], sample[start])
    _drop_footer(path, columns, lines)
    row_count = len(lines)
    if worksheet and hidden_rows != "include":
        _drop_hidden_rows(path, columns, lines, worksheet.layout.hidden_rows, hidden_rows)
    used_indices = [index for index, name in enumerate(header) if name or any(columns[index])]
    descriptions = [*sample[header_end], *[""] * len(header)] if end > header_end else []
    if descriptions:
        log_notice(f"{path}: row {first_rows[header_end][0]} describes the columns, and is not read as data.")
    table = Table(
        str(path),
        tuple(header[index] or f"column {index + 1}" for index in used_indices),
        tuple(columns[index] for index in used_indices),
        lines,
        separator=separator,
        exclusions={"hidden in the sheet": row_count - len(lines)} if row_count > len(lines) else {},
        descriptions=tuple(descriptions[index] for index in used_indices if descriptions),
    )
    _reject_totals_row(table)
    return table


def _open_rows(
    path: Path, encoding: Encoding | None, sheet: str | None
) -> tuple[Iterator[list[str]], str, "Sheet | None"]:
    """Return the rows of `path`, with its separator if it is text, and its sheet if it is a workbook."""
    content, is_workbook = read_table_bytes(path, max_bytes=MAX_TABLE_BYTES)
    if not is_workbook:
        return *read_delimited_rows(path, content, encoding, max_lines=MAX_ROWS), None
    from studystats.common.tables.formats.workbooks import read_sheet

    worksheet = read_sheet(path, content, sheet, max_bytes=MAX_TABLE_BYTES, sample_rows=HEADER_SEARCH_ROWS)
    return worksheet.rows, "", worksheet


def _iter_nonempty_rows(path: Path, records: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Yield (row number, cells) for each of `records` that has any text."""
    for line, cells in enumerate(records, 1):
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{path}, row {line}: {len(cells):,} columns; the limit is {MAX_COLUMNS:,}.")
        if "".join(cells).strip():
            yield line, cells


def _reject_rows_above_header(
    path: Path, lines: list[int], sample: headers.Rows, start: int, end: int
) -> None:
    """Raise `InputError` if a row above the header `sample[start:end]` is data, or another header."""
    for index, cells in enumerate(sample[:start]):
        is_header = index < start - 1 and headers.resembles_header(cells, sample[start])
        if is_header or any(headers.resembles_data(cells, data_cells) for data_cells in sample[end:]):
            raise InputError(
                f"{path}, row {lines[index]} is part of a table, but lies above the header in row "
                f"{lines[start]}. Put all rows under one header."
            )


def _transpose_rows(
    path: Path, rows: Iterator[tuple[int, list[str]]], column_count: int
) -> tuple[list[list[str]], list[int]]:
    """Return the stripped cells of `rows` by column, padded to `column_count`, and the row numbers."""
    columns: list[list[str]] = [[] for _ in range(column_count)]
    lines: list[int] = []
    for chunk in itertools.batched(rows, 512):
        for line, cells in chunk:
            if len(cells) < column_count:
                _reject_unsplit_row(path, line, cells, column_count)
                cells.extend([""] * (column_count - len(cells)))
            elif len(cells) > column_count and "".join(cells[column_count:]).strip():
                raise InputError(
                    f"{path}, row {line}: {len(cells)} cells under a header of {column_count}. "
                    "Put quotes around a cell that holds the separator."
                )
            lines.append(line)
        # Equal cells are interned within a chunk, to save memory in a long table.
        interned: dict[str, str] = {}
        for column, part in zip(columns, zip(*(cells for _, cells in chunk), strict=False), strict=False):
            column.extend(map(interned.setdefault, part, map(str.strip, part)))
        if len(lines) > MAX_ROWS or len(lines) * column_count > MAX_CELLS:
            raise InputError(f"{path} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells.")
    return columns, lines


def _reject_unsplit_row(path: Path, line: int, cells: list[str], column_count: int) -> None:
    """Raise `InputError` if the few `cells` are a whole row, in quotes or with another separator."""
    if 2 * len(cells) <= column_count > 3:
        for separator in SEPARATORS:
            if sum(cell.count(separator) for cell in cells) == column_count - 1:
                raise InputError(
                    f"{path}, row {line} is not split at {separator!r} into its {column_count} cells. "
                    "Use one separator throughout, and no quotes around a whole row."
                )


def _reject_continuing_sheets(
    path: Path, sheet: "Sheet", header: Sequence[str], data_rows: headers.Rows, expected_names: set[str]
) -> None:
    """Raise `InputError` if another sheet has more rows of the table; log the names of any others."""
    needed_names = expected_names & headers.get_name_keys(header)

    def is_header(cells: Sequence[str]) -> bool:
        has_needed_names = len(needed_names) > 2 and needed_names <= headers.get_name_keys(cells)
        return has_needed_names or headers.resembles_header(cells, header)

    def is_continuation(rows: headers.Rows) -> bool:
        start = next((index for index, cells in enumerate(rows[:-1]) if is_header(cells)), None)
        if start is None:
            return any(headers.resembles_data(rows[0], cells) for cells in data_rows)
        # A codebook may repeat the header, with only descriptions under it.
        return headers.contains_number(rows[start + 1 :]) or not headers.contains_number(data_rows)

    continuing_names = [name for name, rows in sheet.other_sheets.items() if is_continuation(rows)]
    if continuing_names:
        names = format_names([sheet.name, *continuing_names])
        raise OptionError(
            f"{path} has rows of the same columns in the sheets {names}. Move all rows into one sheet",
            "read only one with --sheet NAME",
        )
    if other_names := [*sheet.other_sheets, *(f"{name} (hidden)" for name in sheet.hidden_names)]:
        log_notice(f"Reading the sheet {sheet.name} of {path}, and not: {format_names(other_names)}.")


def _find_row_indices(lines: list[int], rows: range) -> range:
    """Return the indices into the ascending `lines` of those that are in `rows`."""
    return range(bisect.bisect_left(lines, rows.start), bisect.bisect_left(lines, rows.stop))


def _fill_merged_cells(
    path: Path, columns: list[list[str]], lines: list[int], merged_ranges: Iterable[tuple[range, range]]
) -> None:
    """Copy each merged cell among the data to all that it covers, unless it is a note alone in its row."""
    filled_count = 0
    for rows, column_indices in merged_ranges:
        indices, covered = _find_row_indices(lines, rows), columns[column_indices.start : column_indices.stop]
        if not (indices and covered and rows.start >= lines[0]):
            continue
        if (filled_count := filled_count + len(indices) * len(covered)) > len(lines) * len(columns):
            raise InputError(f"{path} has merged cells that overlap. Unmerge them.")
        text = covered[0][indices[0]]
        if len(covered) == 1 or sum(bool(cells[indices[0]]) for cells in columns) > 1:
            for cells in covered:
                cells[indices.start : indices.stop] = [text] * len(indices)


def _drop_hidden_rows(
    path: Path, columns: list[list[str]], lines: list[int], ranges: list[range], policy: HiddenRows | None
) -> None:
    """Delete the data rows in `ranges`, or raise `InputError` if there are any and no `policy`."""
    indices = {index for rows in ranges for index in _find_row_indices(lines, rows)}
    if indices and policy is None:
        raise OptionError(
            f"{path} hides {len(indices):,} of its {len(lines):,} rows of data, by a filter or by hand: "
            f"{format_row_numbers(lines[index] for index in sorted(indices))}. Show or delete them",
            "give --hidden-rows include or --hidden-rows exclude",
        )
    _delete_rows(columns, lines, indices)


def _drop_repeated_headers(
    path: Path, columns: list[list[str]], lines: list[int], leading_rows: headers.Rows, header: Sequence[str]
) -> None:
    """Delete repeats of the title and header rows `leading_rows`, which concatenated exports have."""

    def make_key(cells: Iterable[str]) -> tuple[str, ...]:
        return tuple(" ".join(cell.casefold().split()) for cell in cells if cell)

    if len(columns) < 2:
        return
    keys = set(map(make_key, leading_rows))
    first_keys = {make_key([cell]) for cell in (*header, *(cells[0] for cells in leading_rows))}
    first_words = {key[0].partition(" ")[0] if key else "" for key in first_keys}
    candidates = {cell for cell in set(columns[0]) if cell.casefold().partition(" ")[0] in first_words}
    candidates = {cell for cell in candidates if make_key([cell]) in first_keys}
    indices = set()
    for index in (index for index, cell in enumerate(columns[0] if candidates else ()) if cell in candidates):
        cells = [column[index] for column in columns]
        if make_key(cells) in keys:
            indices.add(index)
        elif (
            cells[0]
            and headers.resembles_header(cells, header)
            and (any(cell in header and cell != name for cell, name in zip(cells, header, strict=False)))
        ):
            raise InputError(
                f"{path}, row {lines[index]} is another header, with its columns in another order. "
                "Give all parts the same columns before joining them."
            )
    _delete_rows(columns, lines, indices)


def _delete_rows(columns: list[list[str]], lines: list[int], indices: Collection[int]) -> None:
    if indices:
        is_kept = [index not in indices for index in range(len(lines))]
        lines[:] = itertools.compress(lines, is_kept)
        for cells in columns:
            cells[:] = itertools.compress(cells, is_kept)


def _drop_footer(path: Path, columns: list[list[str]], lines: list[int]) -> None:
    """Delete trailing rows that fill only the first column, from the first with more words than any id."""
    first_column, *other_columns = columns
    end = len(lines)
    while end and not any(cells[end - 1] for cells in other_columns):
        end -= 1
    if 0 < end < len(lines):
        max_word_count = max(len(cell.split()) for cell in set(first_column[:end])) or 1
        footer_rows = (
            row for row in range(end, len(lines)) if len(first_column[row].split()) > max_word_count
        )
        if footer := range(next(footer_rows, len(lines)), len(lines)):
            log_notice(
                f"{path}: skipped the notes under the table, in {format_row_numbers(lines[footer[0] :])}."
            )
            _delete_rows(columns, lines, footer)


def _reject_totals_row(table: Table) -> None:
    for row in range(len(table))[-TOTALS_SEARCH_ROWS:]:
        cells = next(cells for cells in table.cells if cells[row])
        if _TOTALS_LABEL.fullmatch(cells[row]) and cells.count(cells[row]) == 1:
            raise InputError(
                f"{table.source}, {table.format_location(row)}: '{cells[row]}' starts a row of totals, "
                "which would be read as data. Delete that row."
            )
