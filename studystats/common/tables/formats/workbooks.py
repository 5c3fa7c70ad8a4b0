"""Reading the cells of a workbook's sheet as they are displayed."""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from studystats.common.errors import InputError, format_row_numbers
from studystats.common.tables.formats.sheet_layout import (
    MAX_SHEET_CELLS,
    SheetLayout,
    SheetSizeError,
    read_ods_layouts,
    read_xls_layout,
    read_xlsx_layouts,
)

# zipfile raises a RuntimeError for a password, and a ValueError for a damaged name or offset.
_READ_ERRORS = (
    *(CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, expat.ExpatError),
    *(EOFError, LookupError, OSError, RuntimeError, ValueError),
)


@dataclass(frozen=True)
class Sheet:
    """The sheet `name`, with its `rows` as text and its `layout`.

    Unless it was selected by name, `other_sheets` has the first rows of each other visible sheet, and
    `hidden_names` lists the rest.
    """

    name: str
    rows: Iterator[list[str]]
    layout: SheetLayout
    other_sheets: dict[str, list[list[str]]]
    hidden_names: list[str]


def read_sheet(path: Path, content: bytes, name: str | None, *, max_bytes: int, sample_rows: int) -> Sheet:
    """Read one sheet of a workbook.

    Args:
        path: The workbook, for error messages.
        content: Its bytes.
        name: The sheet's name; if None or empty, the first visible one that is not empty.
        max_bytes: The limit on the workbook's decompressed size.
        sample_rows: The number of rows to read of the other sheets, if `name` is None.
    """
    try:
        is_archive = content.startswith(b"PK")
        layouts = _read_layouts(path, content, max_bytes) if is_archive else {}
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        worksheets = [item for item in workbook.sheets_metadata if item.typ == SheetTypeEnum.WorkSheet]
        visible_names = [item.name for item in worksheets if item.visible == SheetVisibleEnum.Visible]
        hidden_names = [item.name for item in worksheets if name is None and item.name not in visible_names]
        if not (name in workbook.sheet_names if name else visible_names):
            cause = f"has no sheet '{name}'" if name else "shows no sheet of cells"
            raise InputError(f"{path} {cause}. It has: {', '.join(workbook.sheet_names)}")
        selected, other_sheets = None, {}
        for sheet_name in [name] if name else visible_names:
            if is_archive and sheet_name not in layouts:
                raise ValueError(f"the sheet '{sheet_name}' is not listed in it")
            worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
            if selected is None or selected.start is None:
                selected = worksheet
            elif name is None and worksheet.start is not None:
                other_sheets[sheet_name] = list(map(_format_row, worksheet.to_python(nrows=sample_rows)))
        assert selected is not None
        rows: Sequence[Sequence[object]] = selected.to_python(skip_empty_area=False, preserve_errors=True)
        layout = layouts[selected.name] if is_archive else read_xls_layout(content, selected.name)
    except InputError:
        raise
    except SheetSizeError as error:
        raise InputError(
            f"{path} reaches over {error}, past the limit of {MAX_SHEET_CELLS:,} cells. "
            "Delete stray far-off cells, or save the table as CSV."
        ) from error
    except _READ_ERRORS as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again, or as CSV.") from error
    _reject_uncalculated_formulas(path, rows, layout)
    texts = (_format_row(row, layout.percent_columns.get(line, ())) for line, row in enumerate(rows, 1))
    return Sheet(selected.name, texts, layout, other_sheets, hidden_names)


def _read_layouts(path: Path, content: bytes, max_bytes: int) -> dict[str, SheetLayout]:
    """Return the layouts by sheet name, and check the limits before calamine allocates a dense rectangle."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            # Calamine reads only these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile(f"compression method {member.compress_type} is not supported")
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise InputError(f"{path} unpacks to more than the limit of {max_bytes >> 20} MB.")
        if "xl/workbook.bin" in map(str.lower, archive.namelist()):
            raise InputError(f"{path} is a binary workbook (.xlsb). Save it as .xlsx or CSV.")
        return read_ods_layouts(archive) | read_xlsx_layouts(archive)


def _reject_uncalculated_formulas(path: Path, rows: Sequence[Sequence[object]], layout: SheetLayout) -> None:
    """Raise `InputError` for formulas without a result. Libraries that calculate nothing store none, or 0."""
    results: dict[int, list[tuple[int, object, bool]]] = defaultdict(list)
    for line, column, is_text in layout.formulas:
        is_stored = 0 < line <= len(rows) and column < len(rows[line - 1])
        results[column].append((line, rows[line - 1][column] if is_stored else "", is_text))
    locations = []
    for column, cells in results.items():
        has_placeholders = layout.needs_calculation and all(value in ("", 0, "0") for _, value, _ in cells)
        if lines := [
            line for line, value, is_text in cells if has_placeholders or (value == "" and not is_text)
        ]:
            locations.append(f"column {column + 1}, {format_row_numbers(lines)}")
    if locations:
        raise InputError(
            f"{path} has formulas that were never calculated. Open it in a spreadsheet, recalculate all "
            "formulas, and save it:",
            locations,
        )


def _format_row(row: Sequence[object], percent_columns: Sequence[int] = ()) -> list[str]:
    if row.count("") == len(row):
        return []
    cells = list(map(_format_cell, row))
    for column in percent_columns:
        if (
            column < len(row)
            and isinstance(value := row[column], int | float)
            and not isinstance(value, bool)
        ):
            cells[column] = f"{value * 100:.15g}%"
    return cells


def _format_cell(cell: object) -> str:
    # Workbooks store the id 17 as 17.0, and an error such as #DIV/0! as an object with a `value`.
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(getattr(cell, "value", cell)).replace("\N{NO-BREAK SPACE}", " ")
