import pytest

from studystats.common.errors import InputError
from studystats.study.making.case_lists import read_case_list


@pytest.mark.parametrize(
    "text",
    [
        "case;source;patient\r\nc1;a.png;P1\r\nc2;b.png;\r\n",
        '"Patient","Source","Case","Remarks"\n"P1","a.png","c1","seen"\n"","b.png","c2",""\n',
        "Pilot key,,\n\ncase,source,patient,\nc1,a.png,P1,\nc2,b.png,,\n",
        "image\tpatient\na.png\tP1\nb.png\t\n",
    ],
)
def test_a_key_that_a_spreadsheet_saved_gives_its_sources_or_patients(tmp_path, text):
    (path := tmp_path / "key.csv").write_bytes(text.encode())
    assert read_case_list(path) == ["a.png", "b.png"]
    assert read_case_list(path, by_patient=True) == ["P1", "b.png"]


@pytest.mark.parametrize("heading", ["", "Case\n", '\n"case"\n'])
def test_a_list_has_one_name_on_each_line(tmp_path, heading):
    (path := tmp_path / "list.txt").write_text(heading + 'a, left.png\n\n"b.png"\n')
    assert read_case_list(path) == ["a, left.png", "b.png"]


def test_a_key_without_rows_is_refused(tmp_path):
    (path := tmp_path / "key.csv").write_text("case,source,patient\n")
    with pytest.raises(InputError, match="lists no case"):
        read_case_list(path)
