import csv
import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cxrjax
from cxrjax.data.eligibility import select_eligible_images
from cxrjax.evaluation.chance import read_chance_warning
from cxrjax.evaluation.report import format_summary

RELEASED_RUN = Path(__file__).parents[1] / "runs" / "fixtures" / "run-1.zip"


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_a_training_exports_its_flow_and_net_benefit(phantom_run, tmp_path):
    cxrjax.export_report(phantom_run, tmp_path / "out")
    metrics = json.loads((phantom_run / "metrics.json").read_text())
    assert [int(row["Remaining"]) for row in read_rows(tmp_path / "out" / "flow.csv")][-1] == metrics[
        "images"
    ]
    assert "2-fold cross-validation" in (tmp_path / "out" / "methods.txt").read_text()
    row = next(
        row for row in read_rows(tmp_path / "out" / "findings-net-benefit.csv") if row["Finding"] == "Edema"
    )
    prevalence = metrics["findings"]["Edema"]["positives"] / metrics["images"]
    assert float(row["All at 20%"]) == pytest.approx(prevalence - (1 - prevalence) / 4, abs=1e-5)
    assert float(row["All at 20%"]) < float(row["Model at 20%"]) <= prevalence


@pytest.mark.parametrize("allow_unfamiliar", [False, True])
def test_a_validation_names_its_model_and_counts_every_exclusion(phantom_run, tmp_path, allow_unfamiliar):
    dataset = cxrjax.load_dataset(phantom_run / "examples" / "labels.csv")
    images = [dataset.source[row] for row in range(len(dataset))]
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    ages = np.where(np.arange(len(dataset)) == 2, 10.0, 50.0)
    dataset = replace(
        dataset, name="Ward <7>", source=[noise, b"damaged", *images[2:]], attributes={"age": ages}
    )
    results = cxrjax.score_run(
        phantom_run, select_eligible_images(dataset, ["age>=18"]), allow_unfamiliar=allow_unfamiliar
    )
    assert results["exclusions"]["without age>=18"] == results["exclusions"]["that could not be read"] == 1
    assert results["images"] + sum(results["exclusions"].values()) == len(dataset)
    outliers = results["out_of_distribution"]
    assert outliers["scored" if allow_unfamiliar else "refused"] >= 1
    assert bool(outliers["refused"]) != allow_unfamiliar
    cxrjax.write_score_page(results, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert hashlib.sha256((phantom_run / "model.safetensors").read_bytes()).hexdigest()[:12] in page
    assert f"Out of distribution: {sum(outliers.values())} of the {len(dataset) - 2} readable" in page
    assert ("model on Ward &lt;7&gt;" in page) == (results["patients"] >= 10)


def test_a_released_run_has_a_report(tmp_path):
    shutil.unpack_archive(RELEASED_RUN, tmp_path)
    cxrjax.write_report(tmp_path, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "efficientnet_b0 predicted 13 findings" in page and "format has no exclusions" in page
    assert "Flow of participants</td>" in page.partition("Items for the author")[2]


@pytest.mark.parametrize(("low", "has_warning"), [(0.4998, True), (0.5002, False)])
def test_a_run_at_chance_gets_a_warning(phantom_run, tmp_path, low, has_warning):
    run = shutil.copytree(phantom_run, tmp_path / "run")
    metrics = json.loads((run / "metrics.json").read_text())
    metrics["ci"]["diagnosis_auroc"] = [low, 0.576]
    metrics |= {"diagnosis_ece": 0.042, "finding_ece": 0.008}
    (run / "metrics.json").write_text(json.dumps(metrics))
    summary = format_summary(metrics)
    assert "0.042 for the diagnoses, 0.008 for the findings" in summary
    for text in (summary, read_chance_warning(run)):
        assert (f"held-out diagnosis AUROC is {low} to 0.576" in text) == has_warning
    (run / "metrics.json").unlink()
    assert read_chance_warning(run) == ""
