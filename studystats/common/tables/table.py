"""A table of text cells, with lookup of columns by name."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names, suggest_name
from studystats.common.normalization import MISSING_NUMBERS, normalize_name, parse_number
from studystats.common.tables.numbers import AMBIGUOUS_NUMBER, find_ambiguous_numbers, infer_decimal_mark


@dataclass(frozen=True)
class Table:
    """Stripped text cells, stored by column.

    Attributes:
        source: The file's name, for error messages.
        columns: The header of each column.
        cells: `cells[i][j]` is the text of column i in data row j.
        lines: The 1-based row number of each data row in the file.
        separator: The character between cells, or "" if the table is not delimited text.
        descriptions: The question under each header, if the file has such a row, as Qualtrics exports do.
        index: The index of the DataFrame that was read, if any. `lines` are 1-based positions in it.
        categories: For each categorical column of that DataFrame, its levels if they are ordered, else ().
        exclusions: The number of data rows that were left out, by a reason such as "without age>18".
    """

    source: str
    columns: tuple[str, ...]
    cells: tuple[Sequence[str], ...]
    lines: Sequence[int]
    separator: str = ""
    descriptions: tuple[str, ...] = ()
    index: Any = field(default=None, compare=False)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    exclusions: Mapping[str, int] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.lines)

    @functools.cached_property
    def decimal_mark(self) -> str:
        """The "," or "." of the numeric columns other than comments; "" if they show neither, or both."""
        columns = zip(self.columns, self.cells, strict=True)
        return infer_decimal_mark(cells for name, cells in columns if "comment" not in name.casefold())

    def find_column(self, name: str) -> str | None:
        """Return the header that equals `name`, or else matches it in any case or spacing, or else None."""
        matches = [column for column in self.columns if column == name] or [
            column for column in self.columns if normalize_name(column) == normalize_name(name)
        ]
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named '{name}'. Rename all but one.")
        return matches[0] if matches else None

    def require_columns(self, *names: str) -> list[str]:
        """Return the header that matches each of `names`, or raise `InputError` listing the missing ones."""
        headers = [self.find_column(name) for name in names]
        if None in headers:
            raise InputError(
                f"{self.source} lacks a column that is needed. It has: {format_names(self.columns)}",
                (
                    f"no column '{name}'.{suggest_name(name, self.columns)}"
                    for name, header in zip(names, headers, strict=True)
                    if header is None
                ),
            )
        return [header for header in headers if header is not None]

    def get_cells(self, name: str) -> Sequence[str]:
        """Return the text of the column `name`, or raise `InputError` if there is none."""
        return self.cells[self.columns.index(self.require_columns(name)[0])]

    def select_rows(self, rows: Sequence[int]) -> "Table":
        """Return the table of the data rows with the indices `rows`."""
        cells = tuple([column[row] for row in rows] for column in self.cells)
        return replace(self, cells=cells, lines=[self.lines[row] for row in rows])

    def select_index(self) -> Any:
        """Return the labels that the data rows have in `index`; None if the table is not a DataFrame's."""
        return None if self.index is None else self.index[np.array(self.lines, np.intp) - 1]

    def format_location(self, row: int, name: str | None = None) -> str:
        """Return where the data row with index `row`, or its cell in the column `name`, is in the file."""
        label = "" if self.index is None else f" (index {self.index[self.lines[row] - 1]})"
        return f"row {self.lines[row]}{label}" + (f", column '{name}'" if name else "")

    def format_errors(self, name: str, errors: Mapping[str, str]) -> list[str]:
        """Return a message for each text in `errors` of the column `name`, with its first row and count."""
        rows: dict[str, list[int]] = {}
        for row, cell in enumerate(self.get_cells(name) if errors else ()):
            if cell in errors:
                rows.setdefault(cell, []).append(row)
        return [
            f"{self.format_location(first_row, name)}: '{cell}' {errors[cell]}"
            + f" ({len(other_rows) + 1:,} cells)" * bool(other_rows)
            for cell, (first_row, *other_rows) in rows.items()
        ]

    def parse_numbers(self, name: str) -> NDArray[np.float64]:
        """Parse the column `name` of a table that a command wrote, with NaN for missing cells.

        A user's table needs `validate_column`.

        Raises:
            InputError: A cell is not a number.
        """
        cells = self.get_cells(name)
        values = {cell: parse_number(cell) for cell in set(cells)}
        errors = dict.fromkeys(find_ambiguous_numbers(values, self), AMBIGUOUS_NUMBER) | {
            cell: "is not a number"
            for cell, value in values.items()
            if value is None and cell.casefold() not in MISSING_NUMBERS
        }
        if errors:
            raise InputError(
                f"{self.source}: column '{name}' must hold numbers. Correct or empty these cells:",
                self.format_errors(name, errors),
            )
        return np.array([values[cell] for cell in cells], np.float64)
