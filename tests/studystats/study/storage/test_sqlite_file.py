"""Copies of the database are whole or refused, and are read from any storage."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from studystats import backup_study, collect_responses, export_study, invite, study_status
from studystats.common.errors import InputError
from studystats.study.storage import sqlite_file

FIXTURES = Path(__file__).parents[2] / "survey" / "fixtures"
NAME = "responses.sqlite"


def copy_without(source, target, *suffixes):
    return shutil.copytree(source, target, ignore=lambda *_: [NAME + suffix for suffix in suffixes])


@pytest.fixture
def logged_study(tmp_path):
    """A study of format 1 as a killed server of release 0.1.0 left it: with answers only in its log."""
    source = shutil.copytree(FIXTURES / "estimate-in-progress", tmp_path / "source")
    with contextlib.closing(sqlite3.connect(source / NAME, isolation_level=None)) as connection:
        connection.executescript("CREATE TEMP TABLE saved AS SELECT * FROM answers; DELETE FROM answers")
        connection.executescript("PRAGMA wal_checkpoint(TRUNCATE); INSERT INTO answers SELECT * FROM saved")
        study_directory = shutil.copytree(source, tmp_path / "logged")
    return study_directory, collect_responses(source)


def test_the_main_file_has_every_acknowledged_answer(make_study_directory, make_site, tmp_path):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    visitor = site.visit_invitation().start_study()
    for index in range(3):
        visitor.submit_form({"judgement": str(index)})
        copy = copy_without(study_directory, tmp_path / f"copy-{index}", "-wal", "-shm")
        assert collect_responses(copy) == collect_responses(study_directory)
    invite(study_directory, 3)
    assert (
        study_status(copy_without(study_directory, tmp_path / "last", "-wal", "-shm")).unused_invitations == 3
    )


@pytest.mark.parametrize("suffixes", [(), ("-shm",)])
def test_format_1_opens_whole_with_its_log(logged_study, make_site, tmp_path, suffixes):
    source, expected = logged_study
    read, backed_up, served = (copy_without(source, tmp_path / name, *suffixes) for name in "abc")
    make_site(served)
    for directory in (read, backup_study(backed_up), served):
        assert collect_responses(directory) == expected


@pytest.mark.parametrize(
    ("suffixes", "cause"),
    [(("-wal",), "no -wal file"), (("-wal", "-shm"), "0 answers"), (("",), "is missing")],
)
def test_a_partial_copy_is_refused(logged_study, tmp_path, suffixes, cause):
    with pytest.raises(InputError, match=cause):
        study_status(copy_without(logged_study[0], tmp_path / "copy", *suffixes))


@pytest.mark.parametrize("size", [0, 4096, -4096, -3])
def test_a_truncated_file_is_not_a_new_study(make_study_directory, make_site, size):
    study_directory = make_study_directory()
    invite(study_directory)
    content = (study_directory / NAME).read_bytes()[:size]
    (study_directory / NAME).write_bytes(content)
    for use in (study_status, invite, make_site, backup_study):
        with pytest.raises(InputError, match="incompletely copied"):
            use(study_directory)
    assert (study_directory / NAME).read_bytes() == content


def test_a_file_whose_schema_was_in_the_log_is_refused(make_study_directory):
    study_directory = make_study_directory()
    with contextlib.closing(sqlite3.connect(study_directory / NAME)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    for use in (study_status, invite):
        with pytest.raises(InputError, match="no tables"):
            use(study_directory)


def test_an_empty_file_does_not_cost_its_log(logged_study):
    (logged_study[0] / NAME).write_bytes(b"")
    with pytest.raises(InputError, match="is empty"):
        invite(logged_study[0])
    assert (logged_study[0] / f"{NAME}-wal").stat().st_size


@contextlib.contextmanager
def forbid_file_growth():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("has_log", [True, False])
def test_a_full_disk_is_read_and_is_not_called_damaged(logged_study, tmp_path, has_log):
    source, expected = logged_study
    study_directory = copy_without(source, tmp_path / "full", "-shm") if has_log else tmp_path / "source"
    with forbid_file_growth():
        assert collect_responses(study_directory) == expected
        for use in (invite, backup_study, export_study):
            with pytest.raises(InputError, match=r"disk|space") as error:
                use(study_directory)
            assert "damaged" not in str(error.value)
    assert collect_responses(study_directory) == expected


@pytest.mark.parametrize("has_log", [True, False])
def test_read_only_storage_is_read_and_left_alone(logged_study, tmp_path, monkeypatch, has_log):
    source, expected = logged_study
    study_directory = copy_without(source, tmp_path / "read-only", "-shm") if has_log else tmp_path / "source"
    open_connection = sqlite_file.open_connection

    def deny_writing(path=None, parameters="mode=rw"):
        """Mock the denial, since permissions do not bind root."""
        is_denied = path == study_directory / NAME and parameters == "mode=rw"
        return open_connection(tmp_path / "absent" if is_denied else path, parameters)

    def read_files():
        return {path: path.read_bytes() for path in study_directory.glob(f"{NAME}*")}

    monkeypatch.setattr(sqlite_file, "open_connection", deny_writing)
    before = read_files()
    assert study_status(study_directory).consented == 6
    assert export_study(study_directory, tmp_path / "out.csv").rows == len(expected.rows)
    assert collect_responses(backup_study(study_directory)) == expected
    assert read_files() == before


@pytest.mark.parametrize("has_links", [True, False])
def test_creation_never_replaces_a_database(make_study_directory, monkeypatch, has_links):
    def deny_link(*_, **__):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", deny_link)
    study_directory = make_study_directory(name="a ?#% b")
    invite(study_directory)
    with contextlib.closing(sqlite_file.open_connection()) as connection:
        sqlite_file.write_database(connection, study_directory / NAME)
    assert study_status(study_directory).unused_invitations == 1
    assert sorted(path.name for path in study_directory.iterdir()) == ["cases.csv", NAME, "study.toml"]
