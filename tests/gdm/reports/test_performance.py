import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

import gdm
from gdm.cli.train import main
from gdm.reports.performance_tables import build_tables

RELEASED_MODEL = Path(__file__).parents[1] / "model" / "fixtures" / "logistic-a4d1c0c.gdm"


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def run_training(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write_cohort_with_gaps(path):
    """Write 300 rows: 20 aged 18, then 30 without an outcome, 5 without a feature, 7 without a weight."""
    rng = np.random.default_rng(0)
    rows = [
        [20 + index % 25, round(rng.uniform(50, 110), 2), int(rng.random() < 0.3)] for index in range(300)
    ]
    for index in range(62):
        if index < 20:
            rows[index][0] = 18
        elif index < 50:
            rows[index][2] = ""
        else:
            rows[index][index >= 55 : 2] = [""] * (1 + (index < 55))
    path.write_text("\n".join(["age,weight,gdm", *(",".join(map(str, row)) for row in rows)]))


def test_the_reports_count_every_exclusion(tmp_path):
    write_cohort_with_gaps(source := tmp_path / "ward & 7.csv")
    out, page, model = tmp_path / "out", tmp_path / "page.html", tmp_path / "clinic.gdm"
    options = [
        "--where",
        "age!=18",
        "--algorithm",
        "logistic",
        "--folds",
        2,
        "--holdout",
        tmp_path / "held.csv",
    ]
    record = run_training(source, *options, "--out", model, "--export", out)
    held_count = len(read_rows(tmp_path / "held.csv"))
    # A row without an age does not meet the condition.
    assert record["exclusions"] == {
        "without age!=18": 25,
        "with no outcome": 30,
        "held out for later use": held_count,
    }
    assert [int(row["Remaining"]) for row in read_rows(out / "flow.csv")] == [300, 275, 245, record["n"]]
    assert f"We left out {300 - record['n']} of 300 rows" in (out / "methods.txt").read_text(encoding="utf-8")
    assert {"flow.svg", "decision-curve.svg", "tripod-tasks.tex"} <= {path.name for path in out.iterdir()}
    assert os.name == "nt" or (out / "subgroups.csv").stat().st_mode & 0o777 == 0o600
    held_missing_count = sum(not row["weight"] for row in read_rows(tmp_path / "held.csv"))
    assert [int(row["Missing"]) for row in read_rows(out / "missing-values.csv")] == [
        0,
        7 - held_missing_count,
    ]

    result = CliRunner().invoke(main, [str(source), "--validate", str(model), "--export", str(out)])
    assert result.exit_code == 2 and "--force" in result.stderr
    record = run_training(
        (tmp_path / "held.csv").rename(tmp_path / "a & b.csv"), "--validate", model, "--html", page
    )
    text = page.read_text(encoding="utf-8")
    assert "Data: a &amp; b.csv." in text and "the model clinic.gdm (logistic regression" in text
    assert record["n"] + sum(record["exclusions"].values()) == held_count


def test_subgroups_and_net_benefit_match_the_predictions(training):
    tables = build_tables(gdm.summarise(training), training)
    predictions = training.predictions[training.model.algorithm]
    mask = training.cohort.values[:, 3] == 1
    outcomes, risk = predictions.outcomes[mask], predictions.risk[mask]
    (row,) = (row for row in tables["subgroups"].rows if row[1] == "=East")
    assert row[2:4] == (mask.sum(), outcomes.sum())
    assert [cell.value for cell in row[4:6]] == pytest.approx(
        [roc_auc_score(outcomes, risk), (risk[outcomes] >= training.model.threshold).mean()]
    )
    (row,) = (row for row in tables["net-benefit"].rows if row[0].value == 0.2)
    assert row[1].value == pytest.approx(
        ((predictions.risk >= 0.2) * np.where(predictions.outcomes, 1, -0.25)).mean()
    )
    assert training.parameter_count == 5


def test_a_released_model_has_a_validation_report(tmp_path):
    model = gdm.load_model(RELEASED_MODEL)
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.choice(column, 150) for column in model.values.T])
    validation = gdm.validate(model, gdm.Cases(values, [""] * 150, outcomes=np.arange(150.0) % 2))
    gdm.write_report(validation, tmp_path / "page.html")
    assert f"the model {RELEASED_MODEL.name}" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_cambridge_cohort_has_312_exclusions(real_data):
    columns = {
        "bmi": "Mother's pre-pregnancy BMI (kg/m2)",
        "smoker": "Did the mother smoke during pregnancy?",
    }
    cohort = gdm.read_cohort(
        real_data / "gdm" / "cambridge-baby-growth.xlsx",
        outcome="Gestational diabetes?",
        features=["age", "bmi", "parity", "smoker"],
        reading=gdm.Reading(columns=columns, recode={"-Yes": "yes"}),
    )
    flow = gdm.summarise(gdm.train(cohort, algorithm="logistic", folds=2)).sample.flow
    assert flow.format_sentence() == "We left out 312 of 970 rows: 304 with no outcome; 8 with no feature."
