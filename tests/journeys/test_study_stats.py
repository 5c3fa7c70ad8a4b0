import csv
import json
from xml.etree import ElementTree

import pytest

SPECIAL_CHARACTERS = "<script>alert(1)</script>&$_%"


def test_the_gdm_example_gives_json_html_and_an_export(run_command, tmp_path):
    arguments = ["study-stats", "gdm.csv", "--html", "report.html", "--export", "out"]
    result = run_command(*arguments, "--example", "gdm", "--json", cwd=tmp_path)
    results = json.loads(result.stdout, parse_constant=pytest.fail)
    assert {"n", "undefined", "mean_absolute", "mean_signed", "mean_clipped"} <= results[
        "weight_of_advice"
    ].keys()
    assert results["simulated"] and results["trust"] is None and results["reliance"]["rair"]["ci"]
    explanation = next(
        comparison for comparison in results["comparisons"] if comparison["family"] == "conditions"
    )
    assert explanation["ci"][0] < -0.2 < explanation["ci"][1]

    with (tmp_path / "out" / "comparisons.csv").open(encoding="utf-8") as stream:
        assert [float(row["p"]) for row in csv.DictReader(stream)] == [
            comparison["p"] for comparison in results["comparisons"]
        ]
    figures = list((tmp_path / "out").glob("*.svg"))
    assert all(ElementTree.parse(figure).getroot().tag.endswith("svg") for figure in figures)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == len(figures) == 10
    assert "restricted maximum likelihood" in page and 'src="http' not in page

    assert "--force" in run_command(*arguments, status=2, cwd=tmp_path).stderr
    assert (
        "exists" in run_command("study-stats", "gdm.csv", "--example", "xray", status=2, cwd=tmp_path).stderr
    )


def test_the_xray_summary_starts_with_the_findings(run_command, tmp_path):
    lines = run_command("study-stats", tmp_path / "xray.csv", "--example", "xray").stdout.splitlines()
    assert "(simulated)" in lines[0] and lines[2] == "Findings on the main outcome, agreement with the advice"
    assert any(line.startswith("  Users rated Cardiomegaly above the model") for line in lines)
    assert "  weight of advice: needs the column initial" in lines


def test_user_text_is_escaped_and_user_files_are_kept(run_command, tmp_path):
    levels = "=1+1", SPECIAL_CHARACTERS
    rows = [
        f"{participant},{case},20,100,{30 + 7 * participant + case},"
        f"{levels[(participant + case) % 2]},{SPECIAL_CHARACTERS}"
        for participant in range(3)
        for case in range(4)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["who,case,initial,advice,final,condition,comment", *rows]))
    arguments = ["study-stats", "t.csv", "--column", "participant=who", "--export", "out", "--force"]
    run_command(*arguments, "--html", "report.html", cwd=tmp_path)
    assert "<script" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert r"\textgreater{}\&\$\_\%" in (tmp_path / "out" / "weight-of-advice.tex").read_text(
        encoding="utf-8"
    )
    (tmp_path / "out" / "notes.txt").write_text("mine")
    run_command(*arguments, cwd=tmp_path)
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert "is an input" in run_command(*arguments, "--html", "t.csv", status=2, cwd=tmp_path).stderr


def test_a_starting_spec_is_used_and_never_overwritten(run_command, tmp_path):
    (tmp_path / "t.csv").write_text(
        "subject,item,initial,final\n1,A,10,20\n1,B,30,35\n2,A,15,20\n2,B,40,60\n"
    )
    assert "--write-spec" in run_command("study-stats", "t.csv", status=2, cwd=tmp_path).stderr
    run_command("study-stats", "t.csv", "--write-spec", "t.toml", cwd=tmp_path)
    run_command("study-stats", "t.csv", "--write-spec", "t.toml", "--force", status=2, cwd=tmp_path)
    assert "23.75 before, 33.75 after" in run_command("study-stats", "t.csv", cwd=tmp_path).stdout


def test_power_from_assumptions_and_from_a_pilot(run_command, tmp_path):
    size_options = ["--participants", 10, "--cases", 6, "--effect", 0.3, "--simulations", 100]
    actual = json.loads(run_command("study-power", *size_options, "--json").stdout)
    assert 0.4 < actual["power"] < 0.8 and actual["participants_needed"] > 10 and actual["cases_needed"] > 6
    run_command("study-stats", "pilot.csv", "--example", "gdm", cwd=tmp_path)
    result = run_command("study-power", *size_options, "--no-sizes", "--pilot", "pilot.csv", cwd=tmp_path)
    assert "standard deviation 0.2" in result.stdout
    result = run_command("study-power", "--cases", 2, "--design", "between-cases", "--no-sizes")
    assert "one case per level" in result.stdout
