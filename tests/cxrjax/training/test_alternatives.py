import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import cxrjax
from cxrjax.data.labels import replace_findings_with_diagnoses
from cxrjax.evaluation.leakage import measure_leakage
from cxrjax.evaluation.report import format_training_result
from cxrjax.training.alternatives import _fit_independent_head
from cxrjax.training.splits import Fold
from studystats.common.errors import InputError
from tests.small_backbone import patch_training_report


def make_planted_dataset():
    """The diagnosis is whether there is a device, which is no finding. The one finding has random labels."""
    phantoms = cxrjax.phantoms(200, seed=5)
    return replace(
        phantoms,
        finding_names=("Random",),
        findings=np.random.default_rng(0).integers(2, size=(200, 1), dtype=np.int8),
        class_names=("abnormal", "normal"),
        diagnoses=1 - phantoms.findings[:, phantoms.finding_names.index("Support Devices")].astype(int),
    )


def test_only_the_black_box_learns_a_diagnosis_that_no_finding_carries(
    small_backbone_options, tmp_path, monkeypatch
):
    dataset = make_planted_dataset()
    settings = cxrjax.Settings(folds=2, epochs=6, train_from="top", float32=True, **small_backbone_options)
    with patch_training_report():
        before = cxrjax.train(dataset, tmp_path, settings)
    model = (tmp_path / "model.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cxrjax.training.alternatives.compare_models", Mock(side_effect=KeyboardInterrupt))
        cxrjax.train(dataset, tmp_path, settings, compare=True)
    assert cxrjax.train(dataset, tmp_path, settings) == before
    # The finished folds of the interrupted comparison were kept.
    monkeypatch.delattr("cxrjax.training.cross_validation.train_network")
    results = cxrjax.train(dataset, tmp_path, settings, compare=True)
    assert {**before, "comparisons": results["comparisons"]} == results
    assert (tmp_path / "model.safetensors").read_bytes() == model
    assert not (tmp_path / "checkpoints").exists()
    for metric in ("diagnosis_auroc", "balanced_accuracy", "finding_auroc"):
        assert results["comparisons"][metric]["joint"]["estimate"] == pytest.approx(results[metric])
    aurocs = results["comparisons"]["diagnosis_auroc"]
    assert aurocs["black box"]["ci"][0] > 0.6 and aurocs["black box"]["p"] < 0.05
    assert aurocs["sequential"]["estimate"] < 0.65 and aurocs["independent"]["estimate"] < 0.65
    assert json.loads((tmp_path / "metrics.json").read_text())["comparisons"] == results["comparisons"]
    for text in ((tmp_path / "report.html").read_text(encoding="utf-8"), format_training_result(results)):
        assert f"{aurocs['black box']['difference']['estimate']:+.3f}" in text


def test_a_comparison_needs_findings_and_diagnoses(tmp_path):
    dataset = cxrjax.phantoms(20)
    for incomplete, missing in (
        (replace_findings_with_diagnoses(dataset), "findings"),
        (replace(dataset, class_names=(), diagnoses=np.full(20, -1)), "diagnoses"),
    ):
        with pytest.raises(InputError, match=f"has no {missing}"):
            cxrjax.train(incomplete, tmp_path / "run", compare=True)
    with pytest.raises(InputError, match="cannot learn from --teacher"):
        cxrjax.train(dataset, tmp_path / "run", cxrjax.Settings(teacher="earlier"), compare=True)
    assert not (tmp_path / "run").exists()


def test_real_findings_with_the_names_of_diagnoses_are_no_black_box():
    stand_ins = replace_findings_with_diagnoses(dataset := cxrjax.phantoms(60))
    assert stand_ins.is_black_box and stand_ins.finding_names == ("CHF", "pneumonia")
    assert not replace(stand_ins, findings=dataset.findings[:, [3, 10]]).is_black_box
    assert measure_leakage(stand_ins, np.full((60, 2), 0.5)) is None


def test_the_independent_head_is_calibrated_for_a_rare_diagnosis():
    labels = np.int8(np.arange(2000) % 20 == 0)
    dataset = replace(
        make_planted_dataset().select(np.zeros(2000, int)), findings=labels[:, None], diagnoses=1 - labels
    )
    head = _fit_independent_head(dataset, Fold(0, np.arange(1900), np.arange(1900, 2000), np.arange(0)))
    findings = np.array([[0], [0.05], [0.3], [1]])
    np.testing.assert_allclose(head(findings)[:, :1], findings, atol=0.03)
