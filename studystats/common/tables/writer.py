"""Writing CSV that a spreadsheet of any locale opens without running any cell as a formula.

Such text gets a leading apostrophe, also after a semicolon, tab or line break, where some locales start a new
cell. A comment whose lines look like rows of the table is written on one line.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from studystats.common.files import StrPath, write_file
from studystats.common.normalization import parse_number
from studystats.common.tables.formats.delimited import encloses_rows

_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')
# A spreadsheet that splits at semicolons or tabs ignores quotes that open after a comma. So each part of a
# cell between these characters and line breaks may become a cell.
_CELL_PART = re.compile(r"[^;\t\r\n]+")


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format the headers `columns` and `rows` as CSV, with None and NaN empty and formulas escaped."""
    return "".join(_format_row(row) + "\r\n" for row in itertools.chain([columns], rows))


def write_table(
    path: StrPath, columns: Sequence[str], rows: Iterable[Sequence[object]], *, private: bool = False
) -> None:
    """Write `to_csv(columns, rows)` to `path` atomically; with mode 0600 if `private`."""
    write_file(path, to_csv(columns, rows), private=private)


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophes that `to_csv` puts before formulas."""
    if "'" not in cell:
        return cell
    return _CELL_PART.sub(lambda part: part[0][part[0][0] == "'" and _is_formula(part[0][1:]) :], cell)


def _is_formula(text: str) -> bool:
    return text.replace('"', "").lstrip().startswith(("=", "+", "-", "@")) and parse_number(text) is None


def _format_row(row: Sequence[object]) -> str:
    line = ",".join(map(_format_cell, row))
    if "\n" in line or "\r" in line:
        # Lines of a comment that look like rows could not be told from rows between stray quotes.
        texts = ["" if cell is None else str(cell) for cell in row]
        if encloses_rows(texts, ",", len(row)):
            return _format_row(
                [re.sub(r"[\r\n]+", " ", cell) if isinstance(cell, str) else cell for cell in row]
            )
    return line or '""'


def _format_cell(cell: object) -> str:
    text = "" if cell is None or cell != cell else str(cell)
    return text if isinstance(cell, (int, float)) else _format_text(text)


@functools.lru_cache(4096)
def _format_text(cell: str) -> str:
    if not _NEEDS_QUOTES.search(cell):
        return f"'{cell}" if _is_formula(cell) else cell
    escaped = _CELL_PART.sub(lambda part: "'" * _is_formula(part[0]) + part[0], cell)
    return '"' + escaped.replace('"', '""') + '"'
