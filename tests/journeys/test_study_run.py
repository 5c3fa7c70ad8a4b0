import json
import subprocess
import sys

import pytest


def test_from_the_built_in_model_to_a_report(run_command, tmp_path):
    def run_in_directory(*arguments, status=0):
        return run_command(*arguments, cwd=tmp_path, status=status)

    assert "24 cases, 24 for each participant" in run_in_directory("gdm-study", "--out", "study").stdout
    run_in_directory(
        "study-run", "simulate", "study", "--out", "rehearsal", "--participants", 12, "--reliance", 0.6
    )
    status = run_in_directory("study-run", "status", "rehearsal").stdout
    assert "Simulated participants" in status and "contribution 144, example 144" in status
    assert "288 rows from 12 participants" in run_in_directory("study-run", "export", "rehearsal").stdout
    direct, exported = (
        json.loads(run_in_directory("study-stats", source, "--json").stdout)
        for source in ("rehearsal", "rehearsal/responses.csv")
    )
    assert direct["comparisons"] == exported["comparisons"]
    assert direct["weight_of_advice"]["mean_signed"] == pytest.approx(0.6, abs=0.15)
    arguments = ["study-run", "simulate", "study", "--out", "other", "--effect", "example=more"]
    assert "--effect takes a number" in run_in_directory(*arguments, status=2).stderr
    assert "no answers yet" in run_in_directory("study-stats", "study", status=2).stderr
    assert "not a study directory" in run_in_directory("study-run", "serve", ".", status=2).stderr


def test_the_server_needs_no_model():
    heavy = "{'jax', 'sklearn', 'scipy', 'gdm', 'cxrjax'}"
    check = (
        f"import sys, studystats.cli.run, studystats.survey.server; print(sorted({heavy} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
