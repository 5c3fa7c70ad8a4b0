import csv
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studystats.common.errors import InputError
from studystats.common.tables import read_table, to_csv, unescape_formula

HEADER = ("participant", "case", "condition", "initial", "final", "comment")
ROWS = [(f"P{index // 2}", f"C{index % 2}", "Erklärung", str(index), f"{index}.5", "") for index in range(6)]


def format_rows(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def read_rows(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(tmp_path / name, expect=HEADER)
    return [table.columns, *zip(*table.cells, strict=True)]


def make_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
@pytest.mark.parametrize("columns", [(0, 1, 2, 3, 4, 5), (5, 0, 1, 2, 3, 4), (0, 5, 3), (0, 5)])
@pytest.mark.parametrize("last_index", [1, 5])
def test_two_stray_quotes_are_rejected(tmp_path, separator, columns, last_index):
    rows = [list(row) for row in ROWS]
    rows[0][5], rows[last_index][5] = '"unsure', 'my screen is 13"'
    text = format_rows(([row[index] for index in columns] for row in [HEADER, *rows]), separator)
    with pytest.raises(
        InputError, match=f"in line 2 and another in line {last_index + 2} enclose whole rows"
    ):
        read_rows(tmp_path, text)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("column_count", [2, 6])
@pytest.mark.parametrize(
    "comment",
    ["a;b|c\n" * 150 + "d", "4,5", "well,\nyes, no, maybe, so, so, so\nand, so", "a\tb\nc\td", 'C:\\dir\\"'],
    ids=["list", "number", "prose", "tabs", "backslash"],
)
def test_one_comment_changes_no_other_cell(tmp_path, separator, column_count, comment):
    rows = [(*row[: column_count - 1], row[-1]) for row in [HEADER, (*ROWS[0][:-1], comment), *ROWS[1:]]]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows(rows)
    assert read_rows(tmp_path, stream.getvalue()) == rows


def test_decimal_commas_and_notes_do_not_outvote_semicolons(tmp_path):
    text = "id;weight\n1;61,5\n2;70,5\nBy A, B\nWard 3, mornings\n"
    assert read_rows(tmp_path, text) == [("id", "weight"), ("1", "61,5"), ("2", "70,5")]


@given(st.lists(st.sampled_from([*'=+-@;,\t"\n a1', "3+3", "\nP9,C1,x,1,2,y"]), max_size=8).map("".join))
def test_a_written_comment_is_read_back_and_is_a_formula_in_no_locale(tmp_path_factory, comment):
    rows = [(*ROWS[0][:-1], f"x{comment}x"), *ROWS[1:]]
    text = to_csv(HEADER, rows)
    for separator in ",;\t":
        cells = [cell.strip() for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(cell.startswith(("=", "@", "+3+", "-3+")) for cell in cells)
    _, first_row, *other_rows = read_rows(tmp_path_factory.mktemp("t"), text)
    assert unescape_formula(first_row[-1]).split() == rows[0][-1].split()
    assert other_rows == rows[1:]


def test_a_cell_with_a_semicolon_is_quoted_and_escaped():
    assert to_csv(["a", "b"], [["fine;=3+3", "a;-2"]]) == 'a,b\r\n"fine;\'=3+3","a;-2"\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("title", ["", "My study\n"])
def test_concatenated_exports_are_one_table(tmp_path, encoding, title):
    parts = [title + format_rows([HEADER, *rows]) for rows in (ROWS[:2], ROWS[2:])]
    assert read_rows(tmp_path, b"".join(part.encode(encoding) for part in parts)) == [HEADER, *ROWS]


@pytest.mark.parametrize(
    ("label", "encodings"),
    [
        ("Erklärung", ("utf-8", "cp1252")),
        ("Erklärung", ("cp1252", "utf-8-sig")),
        ("Erklärung", ("utf-8-sig", "cp1252")),
        ("Erklärung", ("utf-8", "utf-16")),
        ("przykład", ("cp1250", "utf-8")),
        ("пример", ("utf-8", "cp1251")),
    ],
)
def test_exports_in_two_encodings_are_rejected(tmp_path, label, encodings):
    text = format_rows([HEADER, *ROWS]).replace("Erklärung", label)
    with pytest.raises(InputError, match=r"as UTF-8.*--encoding"):
        read_rows(tmp_path, b"".join(map(text.encode, encodings)))


def test_a_line_that_is_utf8_by_accident_is_no_second_encoding(tmp_path):
    rows = [("id", "answer"), ("1", "Ні"), ("2", "Так"), ("3", "не знаю")]
    assert read_rows(tmp_path, format_rows(rows).encode("cp1251")) == rows


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [
        (format_rows([HEADER[::-1], ROWS[0][::-1]]), "row 8 is another header"),
        (format_rows([(*ROWS[0][:-1], "a few words")], ";"), "row 8 is not split at ';'"),
        ('"P9,C1,x,1,2,a few words"\n', "row 8 is not split at ','"),
    ],
)
def test_appended_rows_of_another_layout_are_rejected(tmp_path, suffix, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path, format_rows([HEADER, *ROWS]) + suffix)


@pytest.mark.parametrize("first_part", [[ROWS[0]], [HEADER[:-1], ROWS[0][:-1]]])
def test_rows_above_the_header_are_rejected(tmp_path, first_part):
    with pytest.raises(InputError, match="row 1 is part of a table, but lies above the header"):
        read_rows(tmp_path, format_rows([*first_part, HEADER, *ROWS[1:]]))


@pytest.mark.parametrize("import_ids", [[], [('{"ImportId":"_recordId"}', '{"ImportId":"QID1"}')]])
@pytest.mark.parametrize("description", ["Response ID", "Antwort-ID"])
@pytest.mark.parametrize("export_count", [1, 2])
def test_qualtrics_header_rows_are_no_data(tmp_path, import_ids, description, export_count):
    rows = [("ResponseId", "role"), (description, "Your role?"), *import_ids, ("R_1a", "x"), ("R_2b", "y")]
    assert read_rows(tmp_path, to_csv(rows[0], rows[1:]) * export_count)[1:] == rows[-2:] * export_count
    assert read_table(tmp_path / "table.csv").descriptions == rows[1]


def test_a_label_that_equals_its_header_is_data(tmp_path):
    rows = [("id", "control"), ("a", "control"), ("b", "treated"), ("c", "control")]
    assert read_rows(tmp_path, format_rows(rows)) == rows
    checkboxes = [("id", "Midwife", "Other"), ("a", "", "Other"), ("b", "Midwife", "")]
    assert read_rows(tmp_path, format_rows(checkboxes)) == checkboxes


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("row_names", [("1", "2"), ("ann", "bo")])
def test_r_write_table_is_read(tmp_path, separator, row_names):
    cells = [('"id"', '"x"', '"note"'), ('"P 1"', "2.5", r'"a \"b\", c"'), ('"P2"', "NA", r'"13\""')]
    rows = [cells[0], *((f'"{name}"', *row) for name, row in zip(row_names, cells[1:], strict=True))]
    expected = [("id", "x", "note"), ("P 1", "2.5", 'a "b", c'), ("P2", "NA", '13"')]
    if row_names[0] != "1":
        expected = [(name, *row) for name, row in zip(("column 1", *row_names), expected, strict=True)]
    assert read_rows(tmp_path, format_rows(rows, separator)) == expected


@pytest.mark.parametrize("row", ['"1"\t"7"\t2\t', "7\t2\t\t", '"7"\t"2"\t""\t'])
def test_an_empty_last_column_is_told_from_a_trailing_separator(tmp_path, row):
    assert read_rows(tmp_path, f'"id"\t"x"\t"note"\n{row}\n') == [("id", "x", "note"), ("7", "2", "")]


def test_unquoted_decimal_commas_are_no_row_names(tmp_path):
    with pytest.raises(InputError, match="3 cells under a header of 2"):
        read_rows(tmp_path, "id,bmi\n1,25,5\n2,30,1\n")


def test_a_zip_file_with_one_table_is_read(tmp_path):
    members = {"data/a.csv": format_rows([HEADER, *ROWS]), "__MACOSX/._a.csv": "\0", "README.txt": "notes"}
    assert read_rows(tmp_path, make_zip(members), "a.csv.zip") == [HEADER, *ROWS]
    with pytest.raises(InputError, match=r"must hold one table, but has: data/a\.csv, b\.csv"):
        read_rows(tmp_path, make_zip(members | {"b.csv": "a,b"}), "a.zip")
    with pytest.raises(InputError, match="not a readable zip file"):
        read_rows(tmp_path, make_zip(members)[:-30], "a.zip")


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("a.csv", b"<stata_dta><header>", "Stata"),
        ("a.dta", b"\x72\x02\x01\x00", "Stata"),
        ("a.sav", b"$FL2@(#) IBM SPSS", "SPSS"),
        ("a.zip", make_zip({"a.zsav": b"$FL3@(#)"}), "SPSS"),
    ],
    ids=["dta", "old dta", "sav", "zipped zsav"],
)
def test_a_statistics_package_is_named(tmp_path, name, content, format_name):
    with pytest.raises(InputError, match=f"{format_name} file, which is not read. Export it as CSV"):
        read_rows(tmp_path, content, name)
