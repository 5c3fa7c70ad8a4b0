import json

import pytest


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory, run_command):
    work_directory = tmp_path_factory.mktemp("gdm")
    (work_directory / "case.json").write_text(run_command("gdm-explain", "--example").stdout)
    run_command("gdm-train", "--simulate", "cohort.csv", "--rows", 300, cwd=work_directory)
    return work_directory


def test_from_a_cohort_to_explanations_and_a_validation(work_directory, run_command):
    def run_line(line, **options):
        return run_command(*line.split(), cwd=work_directory, **options)

    trained = run_line(
        "gdm-train cohort.csv --features age,family_history --folds 2 --out m.gdm --holdout held.csv --json",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert " sklearn\n" in trained.stderr and " imblearn\n" not in trained.stderr
    measures = json.loads(trained.stdout)
    assert "Features: age, family_history" in trained.stderr
    assert measures["mean_risk"] == pytest.approx(measures["prevalence"], abs=0.02)
    assert {"auroc", "auprc", "brier"} <= measures.keys() & measures["baseline"].keys()

    single_case = run_line("gdm-explain case.json --model m.gdm --json")
    actual = json.loads(single_case.stdout)
    assert "does not use weight" in single_case.stderr
    assert list(actual["contributions"]) == ["age", "family_history"]
    assert actual["threshold"] == measures["threshold"]
    assert (
        actual["example"]["gdm"] == (actual["category"] == "high") == (actual["risk"] >= actual["threshold"])
    )

    cases = json.loads(run_line("gdm-explain held.csv --model m.gdm --json --csv risks.csv").stdout)["cases"]
    assert len(cases) == 300 - measures["n"]
    validated = run_line("gdm-train held.csv --validate m.gdm --html validation.html").stdout
    assert f"{len(cases)} pregnancies" in validated and "Calibration slope" in validated
    assert "Demonstration model" in (work_directory / "validation.html").read_text(encoding="utf-8")


def test_terminal_output_falls_back_to_ascii_in_cp1252(work_directory, run_command):
    output = run_command(
        "gdm-explain", work_directory / "case.json", env={"PYTHONIOENCODING": "cp1252"}
    ).stdout
    for text in ("HIGH", "|####", "9.8 10^9/L", "Demonstration model", "Population:", "Outcome:"):
        assert text in output


@pytest.mark.parametrize(("columns", "width"), [("60", 60), ("wide", 100)])
def test_paragraphs_wrap_to_the_terminal_width(work_directory, run_command, columns, width):
    output = run_command("gdm-explain", work_directory / "case.json", env={"COLUMNS": columns}).stdout
    assert width - 12 < len(output.splitlines()[2]) <= width


def test_one_case_imports_no_slow_package(work_directory, run_command):
    imports = run_command(
        "gdm-explain", work_directory / "case.json", env={"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr
    assert "numpy" in imports
    assert not [
        name for name in ("sklearn", "scipy", "shap", "pandas", "matplotlib") if f" {name}\n" in imports
    ]


def test_a_case_out_of_range_gets_no_risk_and_status_3(work_directory, run_command, tmp_path):
    (tmp_path / "case.json").write_text((work_directory / "case.json").read_text().replace("88.5", "250"))
    result = run_command("gdm-explain", "case.json", "--json", "--html", "case.html", cwd=tmp_path, status=3)
    assert json.loads(result.stdout)["risk"] is None
    assert "weight 250 kg is outside" in result.stderr
    assert "weight 250 kg is outside" in (tmp_path / "case.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gdm-train cohort.csv --out cohort.csv --force", "is an input"),
        ("gdm-train cohort.csv --out case.json --force", "not written by this command"),
        ("gdm-train cohort.csv --out a.csv --holdout a.csv", "same name"),
        ("gdm-train cohort.csv --out a.gdm --holdout 0.2", "ends in .csv"),
        ("gdm-train cohort.csv --validate builtin --out a.gdm", "does not take --out"),
        ("gdm-train --simulate cohort.csv", "--force"),
        ("gdm-explain case.json --csv cohort.csv --force", "not written by this command"),
        ("gdm-explain case.json --model cohort.csv", "not a model"),
        ("gdm-explain case.json --threshold 15", "0.15 or 15%"),
        ("gdm-explain absent.json", "Cannot read absent.json"),
    ],
)
def test_bad_input_changes_nothing(work_directory, run_command, line, message):
    before = {path: path.read_bytes() for path in work_directory.iterdir()}
    assert message in run_command(*line.split(), cwd=work_directory, status=2).stderr
    assert {path: path.read_bytes() for path in work_directory.iterdir()} == before
