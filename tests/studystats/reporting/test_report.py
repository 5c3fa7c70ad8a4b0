import shutil
from pathlib import Path

import pytest

from studystats import analyse, export
from studystats.common.errors import InputError

# Written by `study-stats --example gdm --export` at a4d1c0c.
RELEASED_MANIFEST = Path(__file__).parent / "fixtures" / "contents.txt"


@pytest.fixture
def results(tmp_path):
    """Results that have one table and no figure."""
    (tmp_path / "t.csv").write_text("participant,case,final,about:role\n1,A,10,midwife\n2,A,30,midwife\n")
    return analyse(tmp_path / "t.csv")


def test_force_replaces_an_export_of_the_released_version(results, tmp_path):
    directory = tmp_path / "out"
    directory.mkdir()
    shutil.copy(RELEASED_MANIFEST, directory)
    for name in [*RELEASED_MANIFEST.read_text().splitlines()[1:], "notes.txt"]:
        (directory / name).write_text("old")
    with pytest.raises(InputError, match="--force"):
        export(results, directory)
    paths = export(results, folder=directory, force=True)
    assert set(directory.iterdir()) == {*paths, directory / "contents.txt", directory / "notes.txt"}
    assert [path.name for path in directory.iterdir() if path.read_text() == "old"] == ["notes.txt"]


def test_force_does_not_replace_a_directory_without_a_manifest(results, tmp_path):
    (tmp_path / "contents.txt").write_text("t.csv\n")
    with pytest.raises(InputError, match="not written by this command"):
        export(results, tmp_path, force=True)
