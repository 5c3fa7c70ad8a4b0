"""What a researcher does with the responses: status, export, backup, simulation, and edits."""

import contextlib
import csv
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

import studystats
from studystats import backup_study, collect_responses, export_study, invite, simulate_study, study_status
from studystats.cli import run, stats
from studystats.cli.responses import load_from_options
from studystats.common.errors import InputError
from studystats.common.tables import read_table

FIXTURES = Path(__file__).parent / "fixtures"


def test_status_counts_the_flow(make_study_directory, make_site):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    invite(study_directory, 2)
    site.visit_invitation().finish_study()
    site.visit_link(f"{site.visit_invitation().start_study().path}/withdraw").submit_form()
    site.clock.now = 0
    site.visit_invitation().start_study().submit_form({"judgement": "1"})
    status = study_status(study_directory)
    flow = (status.unused_invitations, status.consented, status.completed, status.idle, status.withdrawn)
    assert flow == (2, 3, 1, 1, 1)
    assert status.answered == {"explanation": {"contribution": 2, "example": 2}}


def test_reading_a_new_study_creates_nothing(make_study_directory):
    study_directory = make_study_directory()
    assert study_status(study_directory).consented == 0
    with pytest.raises(InputError, match="no answers yet"):
        export_study(study_directory)
    assert sorted(path.name for path in study_directory.iterdir()) == ["cases.csv", "study.toml"]


def test_export_has_a_codebook_and_keeps_formulas_escaped(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis")
    visitor = make_site(study_directory).visit_invitation().start_study()
    comments = ['=HYPERLINK("x")', 'two\r\nlines, "quoted"; é', "NA", "@a\x00b"]
    for comment in comments:
        visitor.submit_form().submit_form({"judgement": "0", "comment": comment})
    export = export_study(study_directory)
    with export.responses.open(encoding="utf-8-sig", newline="") as stream:
        table = list(csv.DictReader(stream))
    assert [row["comment"] for row in table] == [f"'{comments[0]}", 'two\nlines, "quoted"; é', "NA", "'@ab"]
    assert {row["finished"] for row in table} == {"no"}
    assert list(read_table(export.codebook).get_cells("column")) == list(table[0])
    if sys.platform != "win32":
        assert all(path.stat().st_mode & 0o077 == 0 for path in study_directory.glob("responses.[cs]*"))


def test_export_replaces_only_its_own_files(make_study_directory, make_site):
    study_directory = make_study_directory()
    make_site(study_directory).visit_invitation().finish_study()
    export_study(study_directory)
    with pytest.raises(InputError, match="--force"):
        export_study(study_directory)
    assert export_study(study_directory, force=True).rows == 4
    for name in ("cases.csv", "study.csv"):
        with pytest.raises(InputError, match="not written by this command"):
            export_study(study_directory, study_directory / name, force=True)


def test_a_new_export_keeps_a_plan_but_not_another_design(make_study_directory, make_site):
    study_directory, other = make_study_directory(), make_study_directory("diagnosis", name="other")
    for study in (study_directory, other):
        make_site(study).visit_invitation().finish_study()
    export = export_study(study_directory)
    with export.spec.open("a", encoding="utf-8") as stream:
        stream.write("[exclude]\nmin_seconds = 3\n")
    assert studystats.read_spec(export_study(study_directory, force=True).spec).min_seconds == 3
    with pytest.raises(InputError, match="plan for another design"):
        export_study(other, export.responses, force=True)
    export.spec.write_text(re.sub("# You may add.*", "", export.spec.read_text()))
    assert studystats.read_spec(export_study(study_directory, force=True).spec).min_seconds == 3
    replaced = export_study(study_directory, export_study(other).responses, force=True)
    assert not studystats.read_spec(replaced.spec).categories


def test_a_plan_adds_to_the_design(make_study_directory, make_site, tmp_path):
    study_directory = make_study_directory(
        questions=[{"name": "trust:doubt", "text": "?", "type": "agreement", "reverse": True}]
    )
    make_site(study_directory).visit_invitation().start_study().submit_form({"judgement": "30"}).submit_form(
        {"judgement": "40"}
    ).finish_study()
    table, plan = export_study(study_directory).responses, tmp_path / "plan.toml"
    plan.write_text('[analysis]\nprimary = "accuracy"')
    options = {"column": (), "spec": plan, "encoding": None, "limits": None, "categories": None}
    for given in (
        (table, plan),
        load_from_options(table, **options),
        load_from_options(study_directory, **options),
    ):
        results = studystats.analyse(*given)
        assert (results.primary, results.trust.overall) == ("accuracy", 4)


def test_any_choices_come_back_as_they_were_offered(make_study_directory, make_site):
    choices = {"children": ["3 or more", "1", "2"], "attitude": ["+", "-", "?"]}
    asked = [{"name": f"about:{n}", "text": "?", "type": "choice", "choices": c} for n, c in choices.items()]
    study_directory = make_study_directory(questions=asked)
    site = make_site(study_directory)
    for answer in "110":
        visitor = site.visit_invitation().start_study()
        for _ in range(8):
            visitor.submit_form({"judgement": "30"})
        visitor.submit_form({"question-0": answer, "question-1": answer})
    traits = studystats.analyse(export_study(study_directory).responses).traits
    assert [trait.counts for trait in traits] == [
        dict(zip(c, (1, 2, 0), strict=True)) for c in choices.values()
    ]


@pytest.mark.parametrize(("advice", "threshold", "fraction"), [("category", 50, "0%"), ("risk", 20, "100%")])
def test_estimates_are_judged_by_a_threshold_that_was_in_view(
    make_study_directory, make_site, advice, threshold, fraction
):
    study_directory = make_study_directory(conditions={"advice": [advice]})
    make_site(study_directory).visit_invitation().start_study().submit_form({"judgement": "30"}).submit_form(
        {"judgement": "40"}
    )
    text = studystats.summary(studystats.analyse(export_study(study_directory).responses))
    assert f"positive at {threshold} or more" in text and f"which {fraction} of first estimates reach" in text


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"instructions": "Other."}, 'instructions was "Judge each case."'),
        ({"cases_per_participant": 2}, "cases_per_participant was 4"),
        ({"conditions": {"explanation": ["example", "contribution"]}}, "explanation was"),
        ({"questions": []}, "I would use it."),
        ({"seed": 1}, "seed was 0"),
        ({"count": 7}, "case hidden-07 was removed"),
        ({"consent": "Other."}, "new consent_version"),
    ],
)
def test_edits_that_change_the_fingerprint_are_refused(make_study_directory, make_site, edit, named):
    study_directory = make_study_directory()
    make_site(study_directory).visit_invitation().start_study().submit_form({"judgement": "30"})
    make_study_directory(**edit)
    for use in (make_site, invite, export_study):
        with pytest.raises(InputError, match="would change their meaning") as error:
            use(study_directory)
        assert named in str(error.value)
    backup_study(study_directory)
    assert export_study(make_study_directory()).rows == 1


def test_a_replaced_picture_is_refused(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis")
    make_site(study_directory).visit_invitation().start_study()
    shutil.copy(study_directory / "truth-CHF-1.png", study_directory / "truth-normal-0.png")
    with pytest.raises(InputError, match="case hidden-00 or one of its files was changed"):
        study_status(study_directory)


def test_harmless_edits_are_accepted(make_study_directory, make_site):
    study_directory = make_study_directory()
    link = invite(study_directory)[0]
    make_site(make_study_directory(instructions="Changed before anyone came.")).visit_link(link).start_study()
    make_study_directory(
        instructions="Changed before anyone came.", title="New", consent="New.", consent_version="2"
    )
    header, *lines = (study_directory / "cases.csv").read_text().splitlines()
    (study_directory / "cases.csv").write_text("\n".join([header, *reversed(lines)]).replace(",", ";"))
    assert study_status(study_directory).consented == 1


def test_a_backup_can_replace_its_study(make_study_directory, make_site, tmp_path):
    study_directory = make_study_directory("diagnosis")
    visitor = (
        make_site(study_directory)
        .visit_invitation()
        .start_study()
        .submit_form()
        .submit_form({"judgement": "2"})
    )
    copy = backup_study(study_directory, tmp_path / "copy")
    assert collect_responses(copy) == collect_responses(study_directory)
    assert "Case 2 of 4" in make_site(copy).visit_link(visitor.path).page
    for out, cause in ((copy, "never replaces"), (study_directory / "inside", "outside it")):
        with pytest.raises(InputError, match=cause):
            backup_study(study_directory, out)


def test_simulated_and_real_participants_never_mix(make_study_directory, make_site, tmp_path):
    study_directory = make_study_directory()
    make_site(study_directory).visit_invitation().finish_study()
    real = collect_responses(study_directory)
    copy = simulate_study(study_directory, tmp_path / "copy", participants=3)
    (copy / "report.html").write_text("mine")
    simulate_study(study_directory, copy, participants=2, force=True)
    actual = collect_responses(copy)
    assert len(actual.rows) == 8 and all(row[0].startswith("simulated-") for row in actual.rows)
    assert actual.spec["simulated"] and actual.spec["title"].startswith("Simulated participants")
    assert (copy / "report.html").read_text() == "mine"
    for use in (make_site, invite, lambda study: invite(backup_study(study))):
        with pytest.raises(InputError, match="no person can join"):
            use(copy)
    with pytest.raises(InputError, match="not a simulated copy"):
        simulate_study(copy, study_directory, force=True)
    assert collect_responses(study_directory) == real and not real.spec["simulated"]


def test_a_seed_repeats_a_simulation(make_study_directory, tmp_path):
    def simulate_rows(name):
        copy = simulate_study(make_study_directory(), tmp_path / name, participants=6)
        return [row[:12] for row in collect_responses(copy).rows]

    assert simulate_rows("one") == simulate_rows("two")


def test_newer_and_damaged_databases_are_refused(make_study_directory):
    study_directory = make_study_directory()
    invite(study_directory)
    with contextlib.closing(sqlite3.connect(study_directory / "responses.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="Upgrade cxrjax"):
        study_status(study_directory)
    whole = (FIXTURES / "estimate-1" / "responses.sqlite").read_bytes()
    for damaged in (b"not a database" * 100, whole[:4096].ljust(len(whole), b"x")):
        (study_directory / "responses.sqlite").write_bytes(damaged)
        with pytest.raises(InputError, match="use a backup"):
            study_status(study_directory)


@pytest.mark.parametrize("task", ["estimate", "diagnosis"])
def test_format_1_still_opens(tmp_path, task):
    study_directory = shutil.copytree(FIXTURES / f"{task}-1", tmp_path / "study")
    expected, actual = (
        read_table(study_directory / "responses.csv"),
        studystats.collect_responses(study_directory),
    )
    for column in expected.columns:
        assert [row[actual.columns.index(column)] for row in actual.rows] == list(expected.get_cells(column))


@pytest.mark.parametrize("pattern", ["truth-normal-0.png", "head.json", "*.png"])
def test_answers_are_read_although_files_are_missing(make_study_directory, make_site, pattern):
    study_directory = make_study_directory("diagnosis", conditions={"explanation": ["maps"]})
    make_site(study_directory).visit_invitation().finish_study()
    expected, paths = collect_responses(study_directory), sorted(study_directory.glob(pattern))
    for path in paths:
        path.unlink()
    assert study_status(study_directory).missing_files == [path.name for path in paths]
    assert collect_responses(study_directory) == collect_responses(backup_study(study_directory)) == expected
    with pytest.raises(InputError, match="there is no file"):
        invite(study_directory)
    table = study_directory / "cases.csv"
    table.write_text(table.read_text().replace("hidden-00,normal,normal", "hidden-00,normal,CHF"))
    with pytest.raises(InputError, match="case hidden-00 or one of its files was changed"):
        export_study(study_directory)


def test_missing_files_of_a_new_study_and_of_format_1(tmp_path):
    study_directory = shutil.copytree(FIXTURES / "diagnosis-1", tmp_path / "study")
    expected = collect_responses(study_directory)
    shutil.rmtree(study_directory / "pictures")
    assert collect_responses(study_directory) == expected
    (study_directory / "responses.sqlite").unlink()
    with pytest.raises(InputError, match="there is no file"):
        study_status(study_directory)


def test_the_export_has_every_factor_and_consent_text(make_study_directory, make_site):
    conditions = {"advice": ["risk"], "explanation": ["none", "group"]}
    for version, text in (("1", "May we?"), ("2b", 'May we, "please"?\n\nThanks.')):
        study_directory = make_study_directory(conditions=conditions, consent=text, consent_version=version)
        make_site(study_directory).visit_invitation().finish_study()
    export = export_study(study_directory)
    table = read_table(export.responses)
    levels = {name: set(table.get_cells(name)) for name in table.columns if name.startswith("condition:")}
    assert levels == {
        "condition:explanation": {"none", "group"},
        "condition:advice": {"risk"},
        "condition:accuracy": {"hidden"},
    }
    with export.codebook.open(encoding="utf-8", newline="") as stream:
        values = {row["column"]: row["values"] for row in csv.DictReader(stream)}
    assert "1 = May we?" in values["consent_version"] and f"2b = {text}" in values["consent_version"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_outputs_with_participants_are_private(make_study_directory, make_site, tmp_path, monkeypatch):
    study_directory, out = make_study_directory(), tmp_path / "out"
    visitor = make_site(study_directory).visit_invitation().start_study()
    visitor.submit_form({"judgement": "30"}).submit_form({"judgement": "40"})
    (out / "backup").mkdir(parents=True)
    backup_study(study_directory, out / "backup")
    export_study(study_directory, out / "table.csv")
    with (out / "links.txt").open("w") as stream, contextlib.redirect_stdout(stream):
        run.main(["invite", str(study_directory)], standalone_mode=False)
    monkeypatch.setattr("studystats.reporting.figures.build_figures", lambda _: {})
    arguments = [study_directory, "--html", out / "report.html", "--export", out / "tables"]
    stats.main(list(map(str, arguments)), standalone_mode=False)
    readable_names = {path.name for path in out.rglob("*") if path.is_file() and path.stat().st_mode & 0o077}
    assert readable_names <= {".in-use", "manifest.json", "contents.txt"}
