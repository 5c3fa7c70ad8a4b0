"""No output in a study directory outlasts a withdrawal or contradicts the database."""

import os
import shutil
from pathlib import Path

import pytest

import studystats
from studystats import backup_study, collect_responses, export_study, simulate_study
from studystats.common.errors import InputError
from studystats.study import export
from studystats.study.storage import outputs

FIXTURES = Path(__file__).parents[2] / "survey" / "fixtures"


def find_files(directory, text):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix() for path in paths if text.encode() in path.read_bytes()}


def edit_file(path, text):
    """Write `text` to `path`, as if a minute after its last write."""
    modified_at = path.stat().st_mtime + 60
    path.write_text(text)
    os.utime(path, (modified_at, modified_at))


@pytest.fixture
def study(make_study_directory, make_site):
    """A served study, and a function that adds a participant with a comment and returns their withdrawal."""
    study_directory = make_study_directory("diagnosis")
    site = make_site(study_directory)

    def add_participant(comment):
        visitor = site.visit_invitation().start_study().submit_form()
        visitor.submit_form({"judgement": "0", "comment": comment})
        return lambda: site.visit_link(f"{visitor.path}/withdraw").submit_form()

    return study_directory, add_participant, site.session.database


def test_a_withdrawal_purges_exports_and_reports(study, monkeypatch):
    directory, add_participant, database = study
    add_participant('staying,\n"é"')
    withdraw = add_participant("first line\nP-0123456789,leaving")
    code = database.list_participants()[0].id, database.list_participants()[1].id
    table = export_study(directory).responses
    export_study(directory, directory / "old" / "monday.csv")
    (directory / "resaved.txt").write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b",", b";"))
    shutil.copy(table, directory / ".responses.csv.0a1b2c3d.partial")
    monkeypatch.setattr("studystats.reporting.figures.build_figures", lambda _: {})
    results = studystats.analyse(directory)
    (directory / "report.html").write_text(studystats.report_page(results), encoding="utf-8")
    studystats.export(results, directory / "tables")
    (directory / "tables" / "notes.txt").write_text("mine")
    assert "report.html" in find_files(directory, "leaving")

    withdraw()
    assert not find_files(directory, "leaving")
    remaining = database.list_participants()[0].id
    assert not find_files(directory, next(name for name in code if name != remaining))
    assert [path.name for path in (directory / "tables").iterdir()] == ["notes.txt"]
    assert {"old/monday.csv", "resaved.txt"} <= find_files(directory, "staying")
    assert table.read_bytes() == export_study(directory, directory.parent / "new.csv").responses.read_bytes()

    (directory / "report.html").write_text(studystats.report_page(studystats.analyse(directory)))
    database.finish_erasure()
    assert "report.html" in find_files(backup_study(directory), "staying")


def test_a_withdrawal_keeps_the_files_that_the_researcher_wrote_or_edited(study, monkeypatch):
    directory, add_participant, database = study
    withdrawals = [add_participant(comment) for comment in ("early", "late", "staying")]
    code = next(p.id for p in database.list_participants() if "late" in str(database.get_answers(p.id)))
    monkeypatch.setattr("studystats.reporting.figures.build_figures", lambda _: {})
    tables = directory / "tables"
    methods, table, *_ = studystats.export(studystats.analyse(directory), tables)
    edit_file(methods, "mine")
    edit_file(table, f"mine,{code}")
    for name in (".thesis.partial", ".staging-notes"):
        (directory / name).write_text("mine")
    expected = find_files(directory, "mine")
    withdrawals[0]()
    assert find_files(directory, "mine") == expected
    assert {path.name for path in tables.iterdir()} == {"contents.txt", methods.name, table.name}
    withdrawals[1]()
    copy = backup_study(directory)
    assert find_files(directory, "mine") == find_files(copy, "mine") == expected - {f"tables/{table.name}"}
    assert (copy / "tables" / methods.name).stat().st_mtime == methods.stat().st_mtime


def test_the_last_withdrawal_leaves_only_edited_companions(study, tmp_path):
    directory, add_participant, _ = study
    withdraw = add_participant("leaving")
    export_study(directory)
    outside, planned = (export_study(directory, path) for path in (tmp_path / "a.csv", directory / "b.csv"))
    planned.spec.write_text(planned.spec.read_text() + "[exclude]\nmin_seconds = 3\n")
    edit_file(planned.codebook, planned.codebook.read_text() + "note,mine,\n")
    withdraw()
    assert {path.name for path in directory.iterdir() if path.suffix in (".csv", ".toml")} == {
        "b.toml",
        "b-codebook.csv",
        "cases.csv",
        "study.toml",
    }
    with pytest.raises(InputError, match="no answers"):
        export_study(directory, outside.responses, force=True)
    assert not find_files(tmp_path, "leaving")


def test_rows_of_other_participants_are_never_removed(study, make_study_directory, make_site):
    directory, add_participant, _ = study
    other = make_study_directory(name="other")
    make_site(other).visit_invitation().finish_study()
    table = export_study(other, directory / "other.csv").responses
    expected = table.read_bytes()
    add_participant("leaving")()
    assert table.read_bytes() == expected


def test_a_withdrawal_during_an_export_is_not_written(study, monkeypatch):
    directory, add_participant, _ = study
    withdraw = add_participant("leaving")
    add_participant("staying")
    monkeypatch.setattr(export, "collect_responses", lambda path: (collect_responses(path), withdraw())[0])
    export_study(directory)
    assert not find_files(directory, "leaving") and "responses.csv" in find_files(directory, "staying")


def test_a_failed_purge_is_retried_and_is_not_backed_up(study, monkeypatch, caplog):
    directory, add_participant, database = study
    withdraw = add_participant("leaving")
    add_participant("staying")
    export_study(directory)

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_file", raise_disk_full)
        assert "You have withdrawn" in withdraw().page
    assert find_files(directory, "leaving") == {"responses.csv"} and "responses.csv: No space" in caplog.text
    assert not find_files(backup_study(directory), "leaving")
    database.finish_erasure()
    assert not find_files(directory, "leaving")


def test_an_export_from_before_a_withdrawal_under_format_1(tmp_path, make_site):
    directory = shutil.copytree(FIXTURES / "estimate-in-progress", tmp_path / "study")
    table = directory / "expected" / "in-progress.csv"
    expected = table.read_bytes()
    table.write_bytes(expected + b"P-0123456789" + expected.splitlines(keepends=True)[-1][12:])
    # An export of another database, such as a pilot's, has more absent ids than there were withdrawals.
    pilot = b"participant,case,order,final\n" + b"".join(b"P-%010d,a,1,5\n" % index for index in range(3))
    (directory / "pilot.csv").write_bytes(pilot)
    assert (backup_study(directory) / "expected" / table.name).read_bytes() == expected
    make_site(directory).session.database.finish_erasure()
    assert (table.read_bytes(), (directory / "pilot.csv").read_bytes()) == (expected, pilot)


def test_a_new_simulation_removes_the_old_export(make_study_directory, tmp_path):
    directory = make_study_directory()
    copy = simulate_study(directory, tmp_path / "copy", participants=2)
    expected = sorted(copy.iterdir())
    export_study(copy)
    assert sorted(simulate_study(directory, copy, participants=1, force=True).iterdir()) == expected
