import pytest

from cxrjax.data.images.search import find_images
from studystats.common.errors import InputError


def test_a_directory_yields_its_images_whatever_their_names(tmp_path):
    dicom = bytes(128) + b"DICM"
    files = {"b.PNG": b"", "a/1.2.840.7": dicom, "a/IM1": dicom, "a/DICOMDIR": dicom, "labels.csv": b"image"}
    for name, content in (files | {"._b.png": b"", ".hidden/c.png": b""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    actual = [
        path.relative_to(tmp_path).as_posix() for path in find_images([tmp_path, tmp_path / "labels.csv"])
    ]
    assert actual == ["a/1.2.840.7", "a/IM1", "b.PNG", "labels.csv"]


def test_missing_files_and_empty_directories_are_listed_together(tmp_path):
    with pytest.raises(InputError) as caught:
        find_images([tmp_path, tmp_path / "missing.png"])
    assert [line.split(": ")[1] for line in caught.value.problems] == [
        "a directory without images",
        "no such file or directory",
    ]
