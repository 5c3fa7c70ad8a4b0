"""A backup holds everything that its study needs, and is opened before it counts as written."""

import shutil
from pathlib import Path

import pytest

from studystats import backup_study, collect_responses
from studystats.common.errors import InputError
from studystats.survey import backup

STUDY = Path(__file__).parent / "fixtures" / "diagnosis-1"


def test_symbolic_links_are_replaced_by_their_content(tmp_path, caplog):
    directory = shutil.copytree(STUDY, tmp_path / "study")
    for name in ("pictures", "responses.sqlite"):
        (directory / name).symlink_to((directory / name).rename(tmp_path / name))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    (tmp_path / "backups").mkdir()
    links = {"notes": "notes", "backups": "backups", "parent": ".", "broken": "absent"}
    for name, destination in links.items():
        (directory / name).symlink_to(tmp_path / destination)
    (tmp_path / "notes" / "loop").symlink_to(tmp_path / "notes")
    backup_study(directory, directory / "backups" / "first")
    expected = collect_responses(directory)
    copy = backup_study(directory, tmp_path / "copy")
    shutil.rmtree(tmp_path / "pictures")
    assert collect_responses(copy) == expected and len(list((copy / "pictures").iterdir())) == 2
    assert (copy / "notes" / "a.txt").read_text() == "mine"
    assert not any(path.is_symlink() for path in copy.rglob("*"))
    skipped_names = {
        Path(message.removeprefix("Skipped ").partition(": ")[0]).name for message in caplog.messages
    }
    assert skipped_names == {"parent", "broken", "loop", "first"}


def test_a_copy_that_does_not_open_is_not_kept(tmp_path, monkeypatch):
    directory, copy_files = shutil.copytree(STUDY, tmp_path / "study"), backup.copy_files

    def lose_pictures(source, names, target):
        copy_files(source, [name for name in names if not name.endswith(".png")], target)

    monkeypatch.setattr(backup, "copy_files", lose_pictures)
    with pytest.raises(InputError, match="No backup was written"):
        backup_study(directory, tmp_path / "copy")
    assert list(tmp_path.iterdir()) == [directory]
