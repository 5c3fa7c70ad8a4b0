import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studystats.common.documents import read_json, read_toml, to_json
from studystats.common.errors import InputError
from studystats.common.files import TABLE_ENCODINGS, check_output, decode_text, read_text, write_atomically


@given(
    words=st.lists(st.sampled_from(["é", "Müller", "5°C", "±", "×", "µg", "€", "it’s", "São"]), max_size=3),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_short_accented_text_is_decoded_correctly(tmp_path_factory, words, encoding):
    path = tmp_path_factory.mktemp("t") / "short.txt"
    path.write_bytes(",".join(words).encode(encoding))
    assert read_text(path, limit=100) == ",".join(words)


def test_other_encodings_must_be_specified(tmp_path):
    path = tmp_path / "text"
    path.write_bytes("a,Łódź".encode("utf-16-le"))
    with pytest.raises(InputError, match="give --encoding"):
        read_text(path, limit=100)
    with pytest.raises(InputError, match="no text encoding called 'utf-17'"):
        read_text(path, limit=100, encoding="utf-17")
    assert read_text(path, limit=100, encoding="utf-16-le") == "a,Łódź"


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        ("położna,pielęgniarka", "cp1250"),
        ("врач,акушерка", "cp1251"),
        ("Gynäkologe,Ärztin", "cp1252"),
        ("açıklama,örnek", "cp1254"),
        ("Łódź", "utf-16"),
        ("Łódź", "utf-8"),
        ("Łódź", "utf-8-sig"),
    ],
)
def test_a_tables_encoding_is_detected_and_named(caplog, labels, encoding):
    text = "".join(f"P{index},{labels},{index % 100}\n" for index in range(300))
    actual, name = decode_text(text.encode(encoding), "table", TABLE_ENCODINGS)
    assert actual == text
    assert (f"in the encoding {name}" in caplog.text) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_document_is_never_taken_for_another_code_page(tmp_path, encoding):
    text = "P1,20\n" * 50_000 + "España,kg/m²"
    (tmp_path / "text").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "text", limit=2**20) == text


def test_a_wrong_encoding_is_reported_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes("id\n患者".encode("cp932"))
    with pytest.raises(InputError, match="line 2 is not text in utf-8"):
        read_text(tmp_path / "text", limit=100, encoding="utf-8")


def test_a_given_encoding_needs_no_detector(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    (tmp_path / "text").write_text("image,patient")
    assert read_text(tmp_path / "text", limit=100, encoding="utf-8") == "image,patient"


def test_a_limit_reserves_no_memory(tmp_path):
    (tmp_path / "text").write_text("a")
    assert read_text(tmp_path / "text", limit=2**60) == "a"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "existing"
    path.write_text("old")
    with pytest.raises(RuntimeError), write_atomically(path) as temporary:
        temporary.write_text("half")
        raise RuntimeError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("existing", "old")]


def test_force_replaces_only_a_file_with_the_signature(tmp_path):
    path = tmp_path / "out"
    path.write_text("ours")
    check_output(path, force=True, signature=b"ours")
    for options, cause in [
        ({"force": False, "signature": b"ours"}, "--force"),
        ({"force": True, "signature": b"other"}, "not written by this command"),
        ({"force": True, "signature": b"ours", "inputs": [path]}, "is an input"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_output(path, **options)


@pytest.mark.parametrize(
    ("read_document", "text", "cause"),
    [
        (read_json, '{"a": 1, "a": 2}', "given twice"),
        (read_json, "[" * 100_000, "nested too deeply"),
        (read_toml, "a = " + "[" * 100_000, "nested too deeply"),
        (read_toml, "a = 1\r\nb = “x”\r\n", r"line 2 has 'b = “x”' \(use straight quotes"),
        (read_json, '{"a":\xa01}', r"line 1 has .*xa0"),
    ],
    ids=["repeated key", "deep JSON", "deep TOML", "curly quotes", "no-break space"],
)
def test_an_invalid_document_is_reported(tmp_path, read_document, text, cause):
    (tmp_path / "document").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_document(tmp_path / "document")


@pytest.mark.parametrize(("read_document", "template"), [(read_json, '{{"a": {}}}'), (read_toml, "a = {}")])
def test_nesting_is_limited_to_100_levels(tmp_path, read_document, template):
    path = tmp_path / "document"
    path.write_text(template.format("[" * 99 + "1" + "]" * 99))
    assert str(read_document(path)["a"]) == "[" * 99 + "1" + "]" * 99
    path.write_text(template.format("[" * 100 + "1" + "]" * 100))
    with pytest.raises(InputError, match="the limit is 100 levels"):
        read_document(path)


def test_toml_1_1_is_read_on_every_python_version(tmp_path):
    (tmp_path / "spec.toml").write_text("where = {\n  role = \"a\\tb\\n\",\n}\npath = 'C:\\exports'\n")
    assert read_toml(tmp_path / "spec.toml") == {"where": {"role": "a\tb\n"}, "path": "C:\\exports"}


@pytest.mark.parametrize("text", [r'a = "C:\exports"', r'a = [{b = "C:\backup"}]', r'"C:\files" = 1'])
def test_a_control_character_in_toml_is_rejected(tmp_path, text):
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError, match=r"control character.*single quotes"):
        read_toml(tmp_path / "spec.toml")


def test_json_is_strict():
    @dataclass
    class Result:
        values: np.ndarray

    assert json.loads(to_json(Result(np.array([1.5, np.nan, np.inf])))) == {"values": [1.5, None, None]}
