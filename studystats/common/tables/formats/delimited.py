"""Reading the rows of delimited text.

The separator is the comma, semicolon, tab or bar that splits all rows, outside quoted cells. R's
`write.table` is read with its spaces, escaped quotes and row names; row names other than 1, 2, 3... become
`column 1`.
"""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studystats.common.errors import InputError, OptionError
from studystats.common.files import TABLE_ENCODINGS, Encoding, decode_text

if TYPE_CHECKING:
    import _csv

MAX_LINE_CHARACTERS = 2**22
# The earlier separator wins a tie, so the comma, which is also a decimal separator, is last.
SEPARATORS = "\t;|,"
_SAMPLE_CHARACTERS = 2**18
_SAMPLE_ROWS = 100
# Under more columns than this, a line of prose is unlikely to have as many separators as a row.
_MAX_NARROW_COLUMNS = 4
_LINE_END = re.compile(r"[\r\n]")
_CODE_FENCE = re.compile(r"^```\w*(?=\r?$)", re.MULTILINE)
_QUOTED_CELL = re.compile(r'(?<![^\t;|, \r\n])"(?:[^"]|"")*+"(?![^\t;|,\r\n ])')
# Under a quoted header, R quotes a row's number, but not the numbers in that row.
_R_ROW_NUMBER = re.compile(rb'"[^\n]*"\r?\n"\d+"([\t;|, ])(?:"[^"]*"\1)*+-?\d')
_DECIMAL_COMMA = re.compile(r"(?<=[\t;])[ +-]*\d+,\d+(?![^\t;\r\n])|^[+-]?\d+,\d+(?=[\t;])", re.MULTILINE)


def read_delimited_rows(
    path: Path, content: bytes, encoding: Encoding | None, *, max_lines: int
) -> tuple[Iterator[list[str]], str]:
    """Return the rows of a text file, and the separator that fits all of them best.

    Args:
        path: The file, for error messages.
        content: Its decompressed bytes.
        encoding: Its encoding, or None to detect it.
        max_lines: The limit on its number of lines.
    """
    text, detected_encoding = decode_text(content, path, encoding or TABLE_ENCODINGS)
    _check_line_limits(path, text, max_lines)
    if not (encoding == detected_encoding or detected_encoding.startswith(("ascii", "utf"))):
        _reject_utf8_lines(path, content, text, detected_encoding)
    # Each of several concatenated exports may start with a byte-order mark.
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{BYTE ORDER MARK}", "")
    if text.startswith("```"):
        text = _CODE_FENCE.sub("", text)
    separator, column_count = _detect_separator(text[:_SAMPLE_CHARACTERS])
    content, is_quoted = text.encode(), text.startswith('"')
    # R's write.table escapes a quotation mark with a backslash.
    if b'\\"' in content and not _is_well_quoted(content, separator):
        content = content.replace(b'\\"', b'""')
    rows = _iter_rows(path, content, separator, column_count)
    # In a comma-separated file, unquoted decimal commas also give every row an extra cell.
    if is_quoted or separator != ",":
        rows = _align_row_names(rows, is_from_r=bool(_R_ROW_NUMBER.match(content)))
    return rows, separator


def encloses_rows(
    cells: Sequence[str], separator: str, column_count: int, *, is_padded: bool = False
) -> bool:
    """Return whether several lines of one row's `cells` are rows of `column_count` cells themselves.

    That happens when one cell starts with a stray quotation mark, and a later row has another. A `separator`
    before a space counts as prose, unless the file `is_padded` in that way.
    """
    texts = (cell if _LINE_END.search(cell) else cell.replace(separator, "") for cell in cells)
    boundary = re.compile(re.escape(separator) + ("" if is_padded else "(?! )"))
    first, *others = map(boundary.split, _LINE_END.split(separator.join(texts)))
    if column_count > _MAX_NARROW_COLUMNS:
        return sum(column_count - 1 <= len(row) <= column_count + 2 for row in (first, *others)) > 1

    def get_id_shape(row: list[str]) -> str:
        cell = row[-1 if _LINE_END.search(cells[0]) else 0].strip()
        return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell))

    return len(first) == column_count > 1 and any(
        len(row) == column_count and get_id_shape(row) == get_id_shape(first) for row in others
    )


def _check_line_limits(path: Path, text: str, max_lines: int) -> None:
    """Check the number and length of lines before parsing, which multiplies the memory of `text`."""
    if max(text.count("\n"), text.count("\r")) > max_lines:
        raise InputError(f"{path} is past the limit of {max_lines:,} lines.")
    step = MAX_LINE_CHARACTERS // 2
    for start in range(0, len(text) - step, step):
        if not _LINE_END.search(text, start, start + step):
            raise InputError(f"{path} has a line of millions of characters, past the limit for a row.")


def _reject_utf8_lines(path: Path, content: bytes, text: str, encoding: str) -> None:
    """Raise `InputError` if a line of `content`, which decodes to `text` in `encoding`, is in UTF-8."""
    # A line that is valid UTF-8 by accident gives characters from unrelated scripts.
    plausible = {*text, "\N{BYTE ORDER MARK}"}
    for code_page in ("cp1250", "cp1251", "cp1252", "cp1254") if encoding.startswith("cp125") else ():
        plausible.update(bytes(range(256)).decode(code_page, "ignore"))
    for number, line in enumerate(content.splitlines(), 1):
        with contextlib.suppress(UnicodeError):
            if not line.isascii() and plausible.issuperset(line.decode()):
                raise OptionError(
                    f"{path} mixes encodings: line {number} is in UTF-8, and others are in {encoding}. "
                    "Save each part as UTF-8 before joining them",
                    f"give --encoding {encoding} if all of it is in that",
                )


def _detect_separator(sample: str) -> tuple[str, int]:
    """Return the separator that splits the longest run of rows in `sample`, and their usual cell count.

    Quoted cells and decimal commas are masked first, so that their content is no evidence.
    """
    masked = _QUOTED_CELL.sub("x", sample.replace('\\"', '""') if sample.startswith('"') else sample)
    lines = [line for line in _LINE_END.split(masked) if line.strip()][:_SAMPLE_ROWS]
    # R's write.table separates by spaces, and leaves the row names' column out of the header.
    space_counts = [line.count(" ") for line in lines[: -1 if len(sample) == _SAMPLE_CHARACTERS else None]]
    if (
        len(set(space_counts[1:])) == 1
        and 0 < space_counts[0] <= space_counts[1] <= space_counts[0] + 1
        and not any(separator in lines[0] for separator in SEPARATORS)
        and (sample.startswith('"') or not any(separator in lines[1] for separator in SEPARATORS))
    ):
        return " ", space_counts[1] + 1
    lines = [_DECIMAL_COMMA.sub("0", line) for line in lines]

    def score_separator(separator: str) -> tuple[int, int, int]:
        """Return the longest run's length, how many of its rows have the commonest width, and that width."""
        runs = itertools.groupby((line.count(separator) for line in lines), bool)
        counts = max((list(run) for is_split, run in runs if is_split), key=len, default=[])
        count, frequency = collections.Counter(counts or [0]).most_common(1)[0]
        return len(counts), frequency, count + 1

    separator = max(SEPARATORS, key=score_separator)
    return separator, score_separator(separator)[2]


def _make_reader(content: bytes, separator: str) -> "_csv.Reader":
    # StringIO would hold four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)


def _is_well_quoted(content: bytes, separator: str) -> bool:
    try:
        collections.deque(_make_reader(content, separator), maxlen=0)
    except csv.Error:
        return False
    return True


def _iter_rows(path: Path, content: bytes, separator: str, column_count: int) -> Iterator[list[str]]:
    """Yield the rows of the UTF-8 `content`. Raise `InputError` where quotation marks would lose rows."""
    reader, line = _make_reader(content, separator), 0
    header = next(
        (text for text in content[:_SAMPLE_CHARACTERS].splitlines() if separator.encode() in text), b""
    )
    is_padded = header.count(f"{separator} ".encode()) > header.count(separator.encode()) / 2
    try:
        for cells in reader:
            line += 1
            if reader.line_num > line:
                if separator != " " and encloses_rows(cells, separator, column_count, is_padded=is_padded):
                    raise InputError(
                        f"{path}: a quotation mark in line {line} and another in line {reader.line_num} "
                        "enclose whole rows, which would be read as one cell. Delete the two marks. "
                        "If it is one cell, delete its line breaks."
                    )
                line = reader.line_num
            yield cells
    except csv.Error as error:
        raise InputError(f"{path}, line {line + 1}: {error}. Check the quotes in this row.") from error


def _align_row_names(rows: Iterator[list[str]], *, is_from_r: bool) -> Iterator[list[str]]:
    """Return `rows`, aligned with their header if each starts with a row name, as R's write.table writes.

    Row names 1, 2, 3... are dropped. Others become a column without a name. An extra cell that is always
    empty is a trailing separator, unless the quoting shows that the file `is_from_r`.
    """
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    rows = itertools.chain(sample, rows)
    header = sample[0] if sample else []
    body = [cells for cells in sample if cells and cells != header]
    if not (
        len(header) > 1
        and all(header)
        and all(len(cells) == len(header) + 1 and cells[0] for cells in body)
        and (is_from_r or any(cells[-1] for cells in body))
        and len({cells[0] for cells in body}) >= len(body) / sample.count(header)
    ):
        return rows
    if all(cells[0] == str(number) for number, cells in enumerate(body, 1)):
        return (cells[1:] if len(cells) > len(header) else cells for cells in rows)
    return (["", *cells] if cells == header else cells for cells in rows)
