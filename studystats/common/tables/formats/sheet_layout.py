"""What calamine does not report about a sheet: extent, percent formats, merges, hidden rows and formulas."""

import functools
import io
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.parsers import expat

# An .xls sheet cannot exceed this: the format ends at 65,536 rows of 256 columns.
MAX_SHEET_CELLS = 20_000_000
_BUILTIN_PERCENT_FORMATS = {"9": "0%", "10": "0.00%"}
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_TRUE_VALUES = ("1", "true")
_DIGITS = "0123456789"

type Attributes = dict[str, str]


class SheetSizeError(Exception):
    """A sheet spans more than `MAX_SHEET_CELLS`. The message gives its row and column count."""


@dataclass
class SheetLayout:
    """The presentation of one sheet. Rows are numbered from 1, and columns are indexed from 0.

    Attributes:
        percent_columns: By row, the cells that are displayed as percentages.
        merged_ranges: The (rows, columns) of each merged cell.
        hidden_rows: The rows that are hidden, by hand or by a filter.
        formulas: The (row, column, whether empty text is a valid result) of each formula.
        needs_calculation: Whether the workbook's writer left its formulas to be calculated on opening.
    """

    percent_columns: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    merged_ranges: list[tuple[range, range]] = field(default_factory=list)
    hidden_rows: list[range] = field(default_factory=list)
    formulas: list[tuple[int, int, bool]] = field(default_factory=list)
    needs_calculation: bool = False


def read_xlsx_layouts(archive: zipfile.ZipFile) -> dict[str, SheetLayout]:
    """Return the layout of each sheet in the .xlsx `archive`, by name, or raise `SheetSizeError`."""

    def find_members(target: str) -> list[zipfile.ZipInfo]:
        # Calamine ignores case and the kind of slash, so every member that it might load is measured.
        name = posixpath.basename(target.replace("\\", "/")).lower()
        members = archive.infolist()
        return [m for m in members if posixpath.basename(m.filename.replace("\\", "/")).lower() == name]

    def find_elements(target: str, path: str) -> list[Attributes]:
        roots = (ElementTree.fromstring(archive.read(member)) for member in find_members(target))
        return [element.attrib for root in roots for element in root.iterfind(path)]

    formats = _BUILTIN_PERCENT_FORMATS | {
        item["numFmtId"]: item["formatCode"] for item in find_elements("styles.xml", "{*}numFmts/{*}numFmt")
    }
    percent_styles = {
        str(index)
        for index, style in enumerate(find_elements("styles.xml", "{*}cellXfs/{*}xf"))
        if _is_percent_format(formats.get(style.get("numFmtId", "0"), ""))
    }
    targets = {item["Id"]: item["Target"] for item in find_elements("workbook.xml.rels", "{*}Relationship")}
    needs_calculation = any(
        item.get("fullCalcOnLoad") in _TRUE_VALUES for item in find_elements("workbook.xml", "{*}calcPr")
    )
    layouts = {}
    for sheet in find_elements("workbook.xml", "{*}sheets/{*}sheet"):
        layout = layouts[sheet["name"]] = SheetLayout(needs_calculation=needs_calculation)
        relationship = next((value for key, value in sheet.items() if key.endswith("}id")), "")
        for member in find_members(targets.get(relationship, "?")):
            _scan_xlsx_sheet(archive.read(member), percent_styles, layout)
    return layouts


def _scan_xlsx_sheet(content: bytes, percent_styles: set[str], layout: SheetLayout) -> None:
    """Record the sheet XML `content` in `layout`. A row or cell without `r` follows the previous one."""
    row, column, last_row, last_column = 0, -1, 0, 0
    cell: Attributes = {}

    def handle_element(name: str, attributes: Attributes) -> None:
        nonlocal row, column, last_row, last_column, cell
        if ":" in name:
            name = name.rpartition(":")[2]
        if name == "c":
            cell = attributes
            row, column = _parse_reference(cell["r"]) if "r" in cell else (row, column + 1)
        elif name in ("v", "is"):
            if row > last_row:
                last_row = row
            if column > last_column:
                last_column = column
            if percent_styles and cell.get("s", "0") in percent_styles:
                layout.percent_columns[row].append(column)
        elif name == "row":
            row, column, cell = int(attributes.get("r", row + 1)), -1, {}
            if attributes.get("hidden") in _TRUE_VALUES or attributes.get("ht") == "0":
                layout.hidden_rows.append(range(row, row + 1))
        elif name == "f" and column >= 0:
            layout.formulas.append((row, column, cell.get("t") in ("str", "s", "inlineStr")))
        elif name == "mergeCell":
            start, _, end = attributes["ref"].partition(":")
            (top, left), (bottom, right) = _parse_reference(start), _parse_reference(end or start)
            layout.merged_ranges.append((range(top, bottom + 1), range(left, right + 1)))
        elif name == "extLst":
            # Extensions follow the cells, and have elements named "f" too.
            column = -1

    _parse_xml(content, handle_element)
    _check_extent(last_row, last_column + 1)


def read_ods_layouts(archive: zipfile.ZipFile) -> dict[str, SheetLayout]:
    """Return the layout of each sheet in the .ods `archive`, by name, or raise `SheetSizeError`."""
    layouts: dict[str, SheetLayout] = {}
    layout, rows, start, column = SheetLayout(), range(1, 1), 0, 0
    percent_columns: list[int] = []
    # Calamine loads all sheets together, so their extents are stacked.
    previous_row_count = last_row = column_count = 0

    def handle_element(name: str, attributes: Attributes) -> None:
        nonlocal layout, rows, start, column, percent_columns, previous_row_count, last_row, column_count
        if name == "table:table":
            layout = layouts[attributes.get("table:name", "")] = SheetLayout()
            rows, previous_row_count, last_row = range(1, 1), previous_row_count + last_row, 0
        elif name == "table:table-row":
            rows = range(rows.stop, rows.stop + _get_count(attributes, "rows-repeated"))
            column, percent_columns = 0, []
            if attributes.get("table:visibility", "visible") != "visible":
                layout.hidden_rows.append(rows)
        elif name in ("table:table-cell", "table:covered-table-cell"):
            start, column = column, column + _get_count(attributes, "columns-repeated")
            if not any(key.endswith(("value", "value-type", ":formula")) for key in attributes):
                return
            last_row, column_count = rows.stop - 1, max(column_count, column)
            _check_extent(previous_row_count + last_row, column_count)
            height, width = _get_count(attributes, "rows-spanned"), _get_count(attributes, "columns-spanned")
            if height * width > 1:
                merged_rows = range(rows.start, rows.start + height)
                layout.merged_ranges.append((merged_rows, range(start, start + width)))
            if attributes.get("office:value-type") == "percentage":
                if not percent_columns:
                    layout.percent_columns.update(dict.fromkeys(rows, percent_columns))
                percent_columns.extend(range(start, column))
            if "table:formula" in attributes:
                layout.formulas.append((rows.start, start, False))
        elif name == "text:p" and layout.formulas and layout.formulas[-1][:2] == (rows.start, start):
            # A result of empty text has no value type, but it has a paragraph.
            layout.formulas[-1] = (rows.start, start, True)

    for member in archive.infolist():
        if member.filename.lower() == "content.xml":
            _parse_xml(archive.read(member), handle_element)
    return layouts


def read_xls_layout(content: bytes, name: str) -> SheetLayout:
    """Return the layout of the sheet `name` in the .xls file `content`."""
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO()
        )
        sheet = book.sheet_by_name(name)
    except Exception as error:  # xlrd reports damage by assertions and lookup errors, too.
        raise ValueError(str(error)) from error
    formats = {key: item.format_str or "" for key, item in book.format_map.items()}
    percent_styles = {
        xf.xf_index for xf in book.xf_list if _is_percent_format(formats.get(xf.format_key, ""))
    }
    return SheetLayout(
        percent_columns={
            row + 1: [column for column, cell in enumerate(sheet.row(row)) if cell.xf_index in percent_styles]
            for row in range(sheet.nrows if percent_styles else 0)
        },
        merged_ranges=[
            (range(top + 1, bottom + 1), range(left, right))
            for top, bottom, left, right in sheet.merged_cells
        ],
        hidden_rows=[range(row + 1, row + 2) for row, info in sheet.rowinfo_map.items() if info.hidden],
    )


def _parse_xml(content: bytes, handle_element: Callable[[str, Attributes], None]) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_element
    parser.Parse(content, True)


def _check_extent(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_SHEET_CELLS:
        raise SheetSizeError(f"{row_count:,} rows and {column_count:,} columns")


def _get_count(attributes: Attributes, name: str) -> int:
    return max(1, int(attributes.get(f"table:number-{name}", 1)))


def _is_percent_format(code: str) -> bool:
    """Return whether the number format `code` multiplies by 100, which a quoted "%" does not."""
    return "%" in _FORMAT_LITERAL.sub("", code)


def _parse_reference(reference: str) -> tuple[int, int]:
    """Return the row number and the column index of a `reference` such as "B7"."""
    letters = reference.rstrip(_DIGITS)
    return int(reference[len(letters) :]), _parse_column_letters(letters)


@functools.lru_cache(2**14)
def _parse_column_letters(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,7}", letters):
        raise ValueError(f"invalid column '{letters[:20]}'")
    return functools.reduce(lambda index, letter: index * 26 + int(letter, 36) - 9, letters, 0) - 1
