"""Studies in progress, written by commit a4d1c0c with database format 1.

links.json has each participant's link, the page that it showed and the ticket in that page's form.
expected/ has that commit's export, before and after every participant finished.
"""

import contextlib
import csv
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from studystats import backup_study, export_study, invite, study_status
from studystats.common.errors import InputError
from studystats.common.tables import read_table
from studystats.study import database

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["estimate", "diagnosis"])
def study_directory(request, tmp_path):
    return shutil.copytree(FIXTURES / f"{request.param}-in-progress", tmp_path / "study")


def read_links(study_directory):
    return json.loads((study_directory / "links.json").read_text())


def read_codebook(path):
    with path.open(encoding="utf-8", newline="") as stream:
        yield from (row[:2] if row[0] == "consent_version" else row for row in csv.reader(stream))


def assert_export_unchanged(study_directory):
    export = export_study(study_directory, study_directory / "actual" / "in-progress.csv", force=True)
    expected_directory = study_directory / "expected"
    assert export.spec.read_bytes() == (expected_directory / export.spec.name).read_bytes()
    # Later releases append constant columns, and give the consent texts in the codebook.
    expected_codebook = list(read_codebook(expected_directory / export.codebook.name))
    assert list(read_codebook(export.codebook))[: len(expected_codebook)] == expected_codebook
    actual, expected = read_table(export.responses), read_table(expected_directory / export.responses.name)
    assert all(len(set(cells)) == 1 for cells in actual.cells[len(expected.columns) :])
    for index, name in enumerate(expected.columns):
        assert (actual.columns[index], actual.cells[index]) == (name, expected.cells[index])


def test_status_and_export_are_unchanged_and_write_nothing(study_directory):
    database_bytes = (study_directory / "responses.sqlite").read_bytes()
    assert_export_unchanged(study_directory)
    status = study_status(study_directory)
    assert (status.unused_invitations, status.consented, status.completed, status.withdrawn) == (1, 6, 1, 1)
    assert sum(status.answered["explanation"].values()) == 5
    assert (study_directory / "responses.sqlite").read_bytes() == database_bytes


def test_every_participant_resumes_and_finishes(study_directory, make_site):
    site = make_site(study_directory)
    assert_export_unchanged(study_directory)
    for link in read_links(study_directory).values():
        visitor = site.visit_link(link["path"])
        assert visitor.status == link["status"] and f"<h1>{link['heading']}</h1>" in visitor.page
        assert ('class="card advice"' in visitor.page) == link["shows_advice"]
        visitor.finish_study()
    actual = read_table(export_study(study_directory).responses)
    expected = read_table(study_directory / "expected" / "finished.csv")
    column_count = len(expected.columns)
    assert (actual.columns[:column_count], actual.cells[1:column_count]) == (
        expected.columns,
        expected.cells[1:],
    )
    # The invited participant, in the last two rows, gets a new random id.
    assert actual.get_cells("participant")[:-2] == expected.get_cells("participant")[:-2]


def test_a_form_that_was_open_during_the_upgrade_is_accepted(study_directory, start_server):
    link = read_links(study_directory)["at_advice"]
    visitor = start_server(study_directory).visit_link(link["path"])
    assert "Case 2 of 2" in visitor.submit_form({"ticket": link["ticket"], "judgement": "2"}).page
    assert "Thank you" in visitor.finish_study().page
    assert study_status(study_directory).completed == 2


def run_sql(study_directory, statement):
    with contextlib.closing(sqlite3.connect(study_directory / "responses.sqlite")) as connection:
        return connection.execute(statement).fetchall()


def test_only_serving_migrates_and_gives_the_schema_of_a_new_database(study_directory, make_site, tmp_path):
    invite(study_directory)
    assert run_sql(study_directory, "PRAGMA user_version") == [(1,)]
    make_site(study_directory)
    with database.open_database(tmp_path, create=True):
        for pragma in (
            "user_version",
            "table_info(participants)",
            "table_info(answers)",
            "foreign_key_list(answers)",
        ):
            assert run_sql(study_directory, f"PRAGMA {pragma}") == run_sql(tmp_path, f"PRAGMA {pragma}")
    pages = run_sql(study_directory, "SELECT next_page FROM participants ORDER BY consented_at")
    assert pages == [("done",), ("questions",), ("case-2-first",), ("case-1-final",), ("instructions",)]


def test_a_failed_migration_changes_nothing(study_directory, monkeypatch):
    schema = run_sql(study_directory, "SELECT * FROM sqlite_master")
    with monkeypatch.context() as patch:
        patch.setattr(database, "_FORMAT_1_MIGRATION", (*database._FORMAT_1_MIGRATION, "SELECT missing"))
        with pytest.raises(InputError), database.open_database(study_directory, create=True) as opened:
            opened.migrate_format()
    assert run_sql(study_directory, "SELECT * FROM sqlite_master") == schema
    assert_export_unchanged(study_directory)


def test_a_reader_keeps_its_snapshot_during_the_migration(study_directory, make_site):
    with contextlib.closing(sqlite3.connect(study_directory / "responses.sqlite")) as reader:
        expected = reader.execute("BEGIN").execute("SELECT step, answer FROM answers").fetchall()
        make_site(study_directory)
        assert reader.execute("SELECT step, answer FROM answers").fetchall() == expected
        assert_export_unchanged(study_directory)


def test_a_backup_keeps_the_format_and_the_answers(study_directory, make_site, tmp_path):
    backups = {1: backup_study(study_directory, tmp_path / "before")}
    make_site(study_directory)
    backups[2] = backup_study(study_directory, tmp_path / "after")
    for version, backup in backups.items():
        assert run_sql(backup, "PRAGMA user_version") == [(version,)]
        assert_export_unchanged(backup)


def test_withdrawal_erases_migrated_answers(tmp_path, make_site):
    study_directory = shutil.copytree(FIXTURES / "diagnosis-in-progress", tmp_path / "study")
    assert b"half_way" in (study_directory / "responses.sqlite").read_bytes()
    make_site(study_directory).visit_link(
        read_links(study_directory)["half_way"]["path"] + "/withdraw"
    ).submit_form()
    assert all(b"half_way" not in path.read_bytes() for path in study_directory.glob("responses.sqlite*"))
