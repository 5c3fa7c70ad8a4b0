import contextlib
import importlib
import io
import re
import zipfile

import numpy as np
import openpyxl
import pytest
import xlwt
from click.testing import CliRunner

import cxrjax
import gdm
from studystats.cli.stats import main as study_stats
from studystats.common.errors import InputError
from studystats.common.tables import FIRST_SHEET, read_table


def make_workbook(compression):
    workbook, original, output = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    workbook.active.append(["a", "b"])
    workbook.active.append([1, 2])
    workbook.save(original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            if name != "docProps/core.xml":  # It holds the current time.
                target.writestr(zipfile.ZipInfo(name), source.read(name), compression)
    return output.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_an_unsupported_compression_method_is_reported(tmp_path, compression):
    (tmp_path / "table.xlsx").write_bytes(make_workbook(compression))
    with pytest.raises(InputError, match=f"compression method {compression} is not supported"):
        read_table(tmp_path / "table.xlsx")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_workbook_is_read_correctly_or_rejected(tmp_path, compression):
    content, path, rng = make_workbook(compression), tmp_path / "table.xlsx", np.random.default_rng(0)
    error_count = 0
    # The central directory, at the end, holds each member's compression method and offset.
    for index in [*range(len(content) - 600, len(content)), *rng.integers(len(content), size=200)]:
        path.write_bytes(content[:index] + bytes([rng.choice([12, 14, 93, 255])]) + content[index + 1 :])
        error_count += 1
        with contextlib.suppress(InputError):
            assert read_table(path).cells == (["1"], ["2"])
            error_count -= 1
    assert 0 < error_count < 800


HEADER = ["id", "group", "risk", "score"]
ROWS = [["P1", "a", 0.07, 1], ["P2", "", 0.125, 2], ["P3", "b", 30, 3]]


def write_workbook(path, sheets, edit_sheet=lambda sheet: None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit_sheet(workbook.worksheets[0])
    workbook.save(path)
    return path


def replace_in_members(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, re.sub(pattern, replacement, text))


# Each of these writes a merged title, HEADER and ROWS. The first two risks are percent cells, the group
# "a" covers two rows, and the last row is hidden.
def write_formatted_xlsx(path):
    def format_sheet(sheet):
        sheet["C3"].number_format, sheet["C4"].number_format, sheet["C5"].number_format = (
            "0%",
            "0.0 %",
            '0"%"',
        )
        sheet.merge_cells("A1:D1")
        sheet.merge_cells("B3:B4")
        sheet.row_dimensions[5].hidden = True

    write_workbook(path, {"data": [["My study"], HEADER, *ROWS]}, format_sheet)


def write_formatted_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data", cell_overwrite_ok=True)
    for row, cells in enumerate([HEADER, *ROWS], 1):
        for column, cell in enumerate(cells):
            code = "0.0%" if column == 2 and row < 4 else "General"
            sheet.write(row, column, cell, xlwt.easyxf(num_format_str=code))
    sheet.write_merge(0, 0, 0, 3, "My study")
    sheet.write_merge(2, 3, 1, 1, "a")
    sheet.row(4).hidden = True
    workbook.save(path)


def write_formatted_ods(path):
    def format_cell(cell):
        if isinstance(cell, str):
            spans = {"a": 'table:number-rows-spanned="2"', "My study": 'table:number-columns-spanned="4"'}
            start = f'<table:table-cell office:value-type="string" {spans.get(cell, "")}>'
            return (
                f"{start}<text:p>{cell}</text:p></table:table-cell>"
                if cell
                else "<table:covered-table-cell/>"
            )
        kind = "percentage" if cell < 1 else "float"
        return f'<table:table-cell office:value-type="{kind}" office:value="{cell}"/>'

    rows = "".join(
        f'<table:table-row table:visibility="{"filter" if row is ROWS[2] else "visible"}">'
        f"{''.join(map(format_cell, row))}</table:table-row>"
        for row in [["My study"], HEADER, *ROWS]
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')


@pytest.mark.parametrize("write", [write_formatted_xlsx, write_formatted_xls, write_formatted_ods])
def test_percent_merged_and_hidden_cells_are_read_as_displayed(tmp_path, write):
    path = tmp_path / f"book.{write.__name__.rpartition('_')[2]}"
    write(path)
    with pytest.raises(InputError, match=r"hides 1 of its 3 rows.*row 5\..*--hidden-rows include"):
        read_table(path)
    table = read_table(path, hidden_rows="include")
    assert table.columns == tuple(HEADER)
    assert table.cells[1:3] == (["a", "a", "b"], ["7%", "12.5%", "30"])
    assert read_table(path, hidden_rows="exclude").cells == tuple(cells[:2] for cells in table.cells)


def test_a_merged_note_is_a_footer_and_hidden_empty_rows_are_ignored(tmp_path):
    def format_sheet(sheet):
        sheet.merge_cells("A6:D6")
        sheet.row_dimensions[5].hidden = True

    rows = [HEADER, *ROWS, [], ["Exported on 3 May"]]
    assert len(read_table(write_workbook(tmp_path / "book.xlsx", {"data": rows}, format_sheet))) == 3


@pytest.mark.parametrize("second_rows", [[HEADER, *ROWS], [["Site B"], HEADER[::-1], ROWS[0][::-1]], ROWS])
def test_a_table_that_continues_in_another_sheet_is_rejected(tmp_path, second_rows):
    path = write_workbook(tmp_path / "book.xlsx", {"Site A": [HEADER, *ROWS], "Site B": second_rows})
    with pytest.raises(InputError, match=r"sheets Site A, Site B.*--sheet NAME"):
        read_table(path)
    assert len(read_table(path, sheet="Site A")) == len(read_table(path, sheet=FIRST_SHEET)) == 3


def test_other_sheets_are_named_and_not_read(tmp_path, caplog):
    codebook = [["column", "meaning"], *([name, "text"] for name in HEADER)]
    sheets = {"empty": [], "data": [HEADER, *ROWS], "codebook": codebook, "template": [HEADER]}
    sheets["descriptions"] = [HEADER, ["text"] * len(HEADER)]
    assert len(read_table(write_workbook(tmp_path / "book.xlsx", sheets))) == 3
    assert "and not: codebook, template, descriptions" in caplog.text


@pytest.mark.parametrize(
    ("results", "calculate_on_load", "is_calculated"),
    [
        (["", ""], 0, False),
        (["5", ""], 1, False),
        (["0", "0"], 1, False),
        (["0", "0"], 0, True),
        (["0", "5"], 1, True),
    ],
)
def test_formulas_need_calculated_results(tmp_path, results, calculate_on_load, is_calculated):
    path = write_workbook(tmp_path / "book.xlsx", {"data": [["id", "x"], ["P1", "=Z1"], ["P2", "=Z2"]]})
    replace_in_members(path, r"Z(\d)</f><v ?/?>(</v>)?", lambda m: f"Z1</f><v>{results[int(m[1]) - 1]}</v>")
    replace_in_members(path, 'fullCalcOnLoad="1"', f'fullCalcOnLoad="{calculate_on_load}"')
    if is_calculated:
        assert read_table(path).get_cells("x") == results
    else:
        with pytest.raises(InputError, match=r"never calculated.*\n.*column 2, rows? (2-)?3"):
            read_table(path)


@pytest.mark.parametrize(
    "cells",
    [
        "<row>" + "<c/>" * 9_999 + "<c><v>1</v></c></row>" + "<row/>" * 9_998 + "<row><c><v>1</v></c></row>",
        "<row r='10000'><c t='n'\nr='NTP10000'><v>1</v></c></row>",
    ],
    ids=["no references", "single quotes"],
)
def test_the_extent_is_measured_however_the_xml_is_written(tmp_path, cells):
    path = write_workbook(tmp_path / "book.xlsx", {"data": [HEADER]})
    replace_in_members(path, "<sheetData>.*</sheetData>", f"<sheetData>{cells}</sheetData>")
    with pytest.raises(InputError, match="10,000 rows and 10,000 columns"):
        read_table(path)


def test_every_package_takes_the_options_that_the_errors_name(tmp_path):
    def hide_row(sheet):
        sheet.row_dimensions[2].hidden = True

    rows = [["participant", "case", "initial", "final", "image", "patient", "Edema"]]
    rows += [[f"P{index}", "A", 10 * index, 25, f"{index}.png", index, index % 2] for index in range(4)]
    path = write_workbook(tmp_path / "book.xlsx", {"A": rows, "B": rows}, hide_row)
    result = CliRunner().invoke(study_stats, [str(path), "--sheet", "A", "--hidden-rows", "exclude"])
    assert "3 participants" in result.stdout
    assert len(gdm.Reading(sheet="A", hidden_rows="exclude").open_table(path, [])) == 3
    assert len(cxrjax.load_dataset(path, sheet="A", hidden_rows="exclude")) == 3
    for module in (
        "gdm.cli.train",
        "gdm.cli.explain",
        "gdm.cli.study",
        "cxrjax.cli.train",
        "cxrjax.cli.explain",
    ):
        names = {parameter.name for parameter in importlib.import_module(module).main.params}
        assert names >= {"sheet", "hidden_rows", "encoding"}
