import html
import re

import pytest

from studystats import (
    Spec,
    analyse,
    export_study,
    read_responses,
    report_page,
    simulate_study,
    summary,
    write_example,
)
from studystats.reporting import figures
from studystats.reporting.readers import figures as reader_figures
from studystats.reporting.tables import build_tables
from studystats.reporting.wording import format_comparison

NUMBER = re.compile(r"\d+(?:[.,]\d+)*%?")


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """Figures are slow, and their tick labels could match a number by chance."""
    monkeypatch.setattr(figures, "build_figures", lambda results: {})
    monkeypatch.setattr(reader_figures, "build_reader_figures", lambda results: {})


def extract_page_text(results):
    return html.unescape(re.sub(r"<[^>]*>", " ", report_page(results).partition("<main>")[2]))


def assert_page_has_every_number(results):
    """Each line of the terminal's summary has its numbers, in order, in one line of the page."""
    page_lines = [
        " ".join(["", *NUMBER.findall(line), ""]) for line in extract_page_text(results).splitlines()
    ]
    for line in summary(results).splitlines():
        if (
            numbers := NUMBER.findall(line.removeprefix(results.title))
        ) and "more, in the report" not in line:
            assert any(f" {' '.join(numbers)} " in page_line for page_line in page_lines), line


@pytest.mark.parametrize("design", ["gdm", "xray", "readers"])
def test_the_page_has_every_number_of_the_terminal(design, tmp_path):
    write_example(design, tmp_path / "t.csv", participants=6, cases=8)
    assert_page_has_every_number(analyse(tmp_path / "t.csv"))


def test_the_page_has_the_errors_of_rosbach(real_data):
    columns = {"case": "slide_nr", "initial": "EstB", "advice": "PredAI", "final": "EstAI", "truth": "GT"}
    results = analyse(real_data / "studies/rosbach/samples.csv", Spec(columns=columns, threshold=25))
    assert_page_has_every_number(results)
    text = extract_page_text(results)
    assert "14.42 before, 11.98 after" in text
    assert "RAIR (relative AI reliance)" in text and "RSR (relative self-reliance)" in text
    assert "Rejected right advice" in text and "Self-reliance" not in text


def test_an_equivalence_test_is_named(tmp_path):
    write_example("gdm", tmp_path / "t.csv")
    results = analyse(tmp_path / "t.csv", Spec(threshold=50, margins={"weight_of_advice": 0.45}))
    sentences = {item.verdict: format_comparison(item) for item in results.comparisons}
    assert re.search(r"\], equivalence p [=<] [\d.]+( \(exploratory\))?$", sentences["equivalent"])
    assert re.search(r"\], p [=<] [\d.]+, equivalence p", sentences["negligible"])
    assert "equivalence" not in sentences["different"]


def test_the_contents_link_to_every_section(tmp_path):
    write_example("gdm", tmp_path / "t.csv", participants=4, cases=4)
    page = report_page(analyse(tmp_path / "t.csv"))
    links = re.findall(r'<a href="#([^"]+)">(.*?)</a>', page)
    assert links == re.findall(r'<a id="([^"]+)"></a><h2>(.*?)</h2>', page)
    assert len(links) == page.count("<h2") > 5


def test_the_note_reaches_the_report_from_a_study_and_its_export(make_study_directory, tmp_path):
    model = {"outcome": "diabetes", "threshold": 20, "researcher_note": "No <b>better than chance."}
    rehearsal = simulate_study(make_study_directory(model=model), tmp_path / "rehearsal", participants=3)
    for source in (rehearsal, export_study(rehearsal, tmp_path / "answers.csv").responses):
        results = analyse(source)
        assert "No &lt;b&gt;better than chance." in report_page(results)
        assert "No <b>better than chance." in summary(results)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "Second note."),
        ("[analysis]", '[analysis]\nprimary = "accuracy"', "Second note."),
        ("First note.", "The plan's note.", "The plan's note."),
    ],
)
def test_an_exported_note_follows_the_study_until_it_is_edited(
    make_study_directory, tmp_path, old, new, expected
):
    model = {"outcome": "diabetes", "threshold": 20, "researcher_note": "First note.", "advice_accuracy": 0.8}
    rehearsal = simulate_study(make_study_directory(model=model), tmp_path / "rehearsal", participants=2)
    export, settings = export_study(rehearsal), rehearsal / "study.toml"
    export.spec.write_text(export.spec.read_text().replace(old, new))
    settings.write_text(settings.read_text().replace("First note.", "Second note."))
    assert read_responses(rehearsal).spec.researcher_note == expected
    spec = read_responses(export_study(rehearsal, force=True).responses).spec
    assert (spec.researcher_note, spec.primary) == (expected, "accuracy" if "primary" in new else None)


def test_the_paper_preset_gives_the_tables_of_the_paper(tmp_path):
    from click.testing import CliRunner

    from gdm.cli.study import main

    assert CliRunner().invoke(main, ["--preset", "paper", "--out", str(tmp_path / "study")]).exit_code == 0
    results = analyse(simulate_study(tmp_path / "study", tmp_path / "rehearsal", participants=25))
    tables = build_tables(results)
    first, second = tables["published-conditions"], tables["published-correctness"]
    assert first.columns[2:] == ("Median (contribution)", "Median (example)", "V", "p")
    assert second.columns[2:] == [
        f"{heading} ({level})"
        for level in ("contribution", "example")
        for heading in ("Correct", "Incorrect", "V", "p")
    ]
    assert [row[0] for row in first.rows[:3]] == ["all", "role: Obstetrician", "role: others"]
    assert (len(first.rows), len(second.rows)) == (5, 4)
    assert [row[:2] for row in first.rows[1:]] == [row[:2] for row in second.rows]
    assert first.rows[1][1] + first.rows[2][1] == first.rows[3][1] + first.rows[4][1] == first.rows[0][1]
    by_key = {(test.group, test.trials): test for test in results.published.correctness}
    expected = by_key[second.rows[3][0], "explanation = example"]
    assert second.rows[3][6:] == (
        *(side.median for side in expected.sides),
        expected.result.statistic,
        expected.result.p,
    )
