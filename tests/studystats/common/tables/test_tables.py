import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from studystats.common.errors import InputError
from studystats.common.normalization import parse_number
from studystats.common.tables import (
    AMBIGUOUS_NUMBER,
    ColumnSchema,
    ValueParseError,
    read_table,
    reader,
    to_csv,
    unescape_formula,
    validate_column,
)
from studystats.common.tables.formats.delimited import encloses_rows

CLEAN_CSV = "id,weight,role\n007,61.5,Hebamme Müller\n008,70,NA\n"
CELLS = st.text('ab1é±€ ,;|\t"\n.', max_size=6).map(str.strip)
ODS_CELL = '<table:table-cell office:value-type="string"><text:p>x</text:p></table:table-cell>'
ODS_EMPTY_CELLS = '<table:table-cell table:number-columns-repeated="1000"/>'


def write_and_read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


def write_xlsx(tmp_path, cells):
    workbook = openpyxl.Workbook()
    for address, value in cells.items():
        workbook.active[address] = value
    workbook.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def write_ods(tmp_path, last_row):
    rows = f"<table:table-row>{ODS_CELL}{ODS_EMPTY_CELLS}</table:table-row>" * 2
    rows += (
        f'<table:table-row table:number-rows-repeated="90000">{ODS_EMPTY_CELLS}</table:table-row>{last_row}'
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    return tmp_path / "book.ods"


@given(
    body=st.lists(st.tuples(st.integers(0, 99).map(str), CELLS, CELLS), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "My study\n\n"]),
)
def test_any_saved_table_is_read_back(tmp_path_factory, body, separator, encoding, line_ending, title):
    assume(not any(encloses_rows(row, separator, 3) for row in body))
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, lineterminator=line_ending).writerows([("id", "x", "y"), *body])
    table = write_and_read(tmp_path_factory.mktemp("t"), (title + stream.getvalue()).encode(encoding))
    assert table.columns == ("id", "x", "y")
    assert list(zip(*table.cells, strict=True)) == body


@given(st.binary(max_size=60) | st.text('a1,;"\n\r\0', max_size=30).map(str.encode))
def test_any_bytes_give_a_rectangular_table_or_an_input_error(tmp_path_factory, content):
    try:
        table = write_and_read(tmp_path_factory.mktemp("t"), content)
    except InputError as error:
        assert "table.csv" in str(error)
    else:
        assert all(len(cells) == len(table) for cells in table.cells)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_round_trip_with_either_decimal_separator(value):
    assert parse_number(repr(value)) == parse_number(repr(value).replace(".", ",")) == value


@pytest.mark.parametrize(
    "content",
    [
        "Study, 2024\nWard 3, mornings\nid;weight;role\n007;61,5;Hebamme Müller\n008;70,0;NA\n",
        "sep=;\n ID ;Weight;Role\n;;\n007;61,5;Hebamme\xa0Müller\n\n008;70;NA\n",
        "```csv\n" + CLEAN_CSV + "```\n",
        CLEAN_CSV.replace("\n", ",,\r"),
        CLEAN_CSV.replace(",", ", "),
        CLEAN_CSV.replace("008", "id,weight,role\n008"),
    ],
)
def test_variants_equal_the_clean_file(tmp_path, content):
    table = write_and_read(tmp_path, content)
    assert list(table.get_cells("id")) == ["007", "008"]
    assert list(table.parse_numbers("weight")) == [61.5, 70]
    assert list(table.get_cells("role")) == ["Hebamme Müller", "NA"]


def test_a_list_in_every_row_is_not_the_separator(tmp_path):
    assert write_and_read(tmp_path, "image,labels\na.png,x|y|z\nb.png,x|y|z\n").columns == ("image", "labels")


def test_gzip_is_decompressed(tmp_path):
    assert len(write_and_read(tmp_path, gzip.compress(CLEAN_CSV.encode()), "table.csv.gz")) == 2


def test_a_question_spans_its_items(tmp_path):
    table = write_and_read(tmp_path, "Survey\nid;Trust;;Notes\n;faith;skill;\n1;4;5;x\n", header_rows=2)
    assert table.columns == ("id", "Trust / faith", "Trust / skill", "Notes")
    assert table.format_location(0) == "row 4"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2,3\n", "row 2: 3 cells"),
        ('a,b\n1,"2\n', "quotes"),
        ("a,b\nx,2\nTotal,2\n", "row 3: 'Total'"),
        ("a,b\nx,2\nAverage,2\nSD,0\nExported on 3 May\n", "row 3: 'Average'"),
        ("a,b\nx,2\nTotal (n=1),2\n", "starts a row of totals"),
        ("a,b\n1,about 3\n", "row 2, column 'b': 'about 3' is not a number"),
        ("a;b\n1;1,200\n", "'1,200' may be thousands"),
        ("a;b\n1;1.200\n2;3,5\n", "'1.200' may be thousands"),
        ("a,b,B \n1,2,3\n".replace("b", "B"), "2 columns named"),
    ],
)
def test_invalid_input_is_reported(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        write_and_read(tmp_path, content).parse_numbers("b")


@pytest.mark.parametrize("ids", [["P1", "P2"], ["Reader 1", "Reader 2"]])
@pytest.mark.parametrize("footer", ["", "\nExported on 3 May\nConfidential\n"])
def test_a_footer_is_skipped_and_a_row_with_only_its_id_is_not(tmp_path, ids, footer):
    table = write_and_read(tmp_path, "a,b\n{},2\n{},\n".format(*ids) + footer)
    assert (table.get_cells("a"), table.get_cells("b"), table.lines) == (ids, ["2", ""], [2, 3])


def test_missing_numbers_are_nan(tmp_path):
    assert np.isnan(write_and_read(tmp_path, "a,b\n1,NA\n2,\n").parse_numbers("b")).all()


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_TABLE_BYTES"])
def test_limits_are_enforced(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 1)
    with pytest.raises(InputError, match="limit"):
        write_and_read(tmp_path, CLEAN_CSV)


@pytest.mark.parametrize(
    ("unit", "count", "cause"),
    [
        ("\n", 5_000_001, "5,000,000 lines"),
        (",", 5_000_000, "a line of millions"),
        (",", 6_000, "6,001 columns"),
    ],
)
def test_empty_cells_and_rows_count_towards_the_limits(tmp_path, unit, count, cause):
    with pytest.raises(InputError, match=cause):
        write_and_read(tmp_path, CLEAN_CSV + unit * count)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path, caplog):
    workbook = openpyxl.Workbook()
    for sheet, value in ((workbook.active, "old"), (workbook.create_sheet("shown"), "new")):
        sheet.append(["id"])
        sheet.append([value])
    workbook["Sheet"].sheet_state = "hidden"
    workbook.active = 1
    workbook.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx").cells == (["new"],)
    assert "and not: Sheet (hidden)" in caplog.text
    assert read_table(tmp_path / "book.xlsx", sheet="Sheet").cells == (["old"],)


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    path = write_xlsx(tmp_path, {"B3": "id", "C3": "x", "B4": 17, "C4": 0.1 + 0.2, "B5": 18, "C5": "#DIV/0!"})
    table = read_table(path)
    assert table.cells == (["17", "18"], ["0.3", "#DIV/0!"])
    assert table.format_location(0) == "row 4"


def test_a_distant_cell_is_rejected_before_the_sheet_is_loaded(tmp_path):
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        read_table(write_xlsx(tmp_path, {"A1": "id", "XFD1048576": "stray"}))
    with pytest.raises(InputError, match="90,003 rows and 1,001 columns"):
        read_table(write_ods(tmp_path, f"<table:table-row>{ODS_EMPTY_CELLS}{ODS_CELL}</table:table-row>"))


def test_trailing_empty_ods_cells_do_not_count_towards_the_limit(tmp_path):
    assert read_table(write_ods(tmp_path, "")).cells == (["x"],)


def test_a_damaged_workbook_is_reported(tmp_path):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("notes.txt", "no sheets")
    for content in (stream.getvalue(), CLEAN_CSV):
        with pytest.raises(InputError, match="not a readable workbook"):
            write_and_read(tmp_path, content, "book.xlsx")


def test_written_text_is_never_a_formula():
    assert to_csv(["a"], [["=1+1"], ["-2.5"], [np.nan]]).split() == ["a", "'=1+1", "-2.5", '""']
    assert [unescape_formula(cell) for cell in ("'=1+1", "'-", "'tis", "'-2.5")] == [
        "=1+1",
        "-",
        "'tis",
        "'-2.5",
    ]


def test_points_may_be_thousands_beside_decimal_commas(tmp_path):
    with pytest.raises(InputError, match=r"'3\.400' may be thousands"):
        write_and_read(tmp_path, "weight;grams\n61,5;3.400\n70;950\n").parse_numbers("grams")
    assert write_and_read(tmp_path, "weight;seconds\n61.5;3.400\n").parse_numbers("seconds").tolist() == [3.4]


def test_a_custom_cell_parser_is_called_once_per_distinct_cell():
    parsed_cells = []

    def parse_cell(cell):
        parsed_cells.append(cell)
        if cell == "x":
            raise ValueParseError("is not a weight")
        return parse_number(cell)

    column = validate_column(["2", "x", "1,200", "2"], ColumnSchema("weight", parse_cell=parse_cell))
    np.testing.assert_array_equal(column.values, [2, np.nan, np.nan, 2])
    assert parsed_cells == ["2", "x", "1,200"]
    assert column.errors == {"x": "is not a weight", "1,200": AMBIGUOUS_NUMBER}
    assert validate_column(["1,200"], ColumnSchema("weight", check_separators=False)).values.tolist() == [1.2]
