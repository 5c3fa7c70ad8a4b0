"""Calibration of the findings, and the diagnosis head under corrections."""

import numpy as np
import pytest

from cxrjax import phantoms
from cxrjax.evaluation import metrics
from cxrjax.model.decision import Decisions
from cxrjax.model.diagnosis_head import compute_diagnosis_probabilities
from cxrjax.runs.operating_points import DecisionOptions, build_decision_rule
from cxrjax.runtime.devices import Devices
from cxrjax.training.fold.calibration import fit_calibration
from cxrjax.training.fold.head_training import fit_diagnosis_head, remove_optimism
from studystats.inference.calibration import compute_sigmoid


def simulate_logits(labels, rng, separation=2.0):
    """Exact log-odds from a normal score that is `separation` higher where the label is 1."""
    rates = labels.mean(0)
    scores = rng.standard_normal(labels.shape) + separation * labels
    return separation * (scores - separation / 2) + np.log(rates / (1 - rates))


def test_calibration_undoes_overconfidence_and_ignores_what_is_ignored():
    rng, labels = np.random.default_rng(0), phantoms(4000).findings
    logits = 2.5 * simulate_logits(labels, rng) + 1
    rates = labels.mean(0)
    labels[::3] = -1
    slopes, intercepts = fit_calibration(logits, labels, rates)
    np.testing.assert_allclose(slopes, 0.4, rtol=0.15)
    assert metrics.compute_calibration_bins(labels, compute_sigmoid(logits))["ece"] > 0.04
    assert (
        metrics.compute_calibration_bins(labels, compute_sigmoid(logits * slopes + intercepts))["ece"] < 0.01
    )


def test_a_finding_with_no_validation_case_keeps_its_prevalence():
    rng, labels = np.random.default_rng(0), phantoms(60).findings
    logits = rng.standard_normal(labels.shape)
    labels[:, 0], labels[:, 1] = 0, -1
    slopes, intercepts = fit_calibration(logits, labels, np.full(13, 0.02))
    np.testing.assert_allclose(compute_sigmoid(logits * slopes + intercepts).mean(0), 0.02, rtol=1e-3)


def test_training_logits_lose_their_optimism():
    rng, labels = np.random.default_rng(0), phantoms(3000).findings
    is_training = np.arange(3000) < 2500
    logits = rng.standard_normal(labels.shape) + np.where(is_training, 3, 1)[:, None] * labels
    adjusted = remove_optimism(logits, labels, is_training)
    np.testing.assert_array_equal(adjusted[~is_training], logits[~is_training])
    unseen = metrics.compute_mean_auroc(labels[~is_training], logits[~is_training])
    assert metrics.compute_mean_auroc(labels[is_training], adjusted[is_training]) == pytest.approx(
        unseen, abs=0.02
    )


@pytest.mark.parametrize("monotone", [False, True])
def test_corrections_help_where_diagnoses_are_noisy(monotone):
    rng, known, new = np.random.default_rng(0), phantoms(320), phantoms(3000, seed=1)
    logits = simulate_logits(known.findings, rng)
    head = fit_diagnosis_head(
        logits, known.findings, known.diagnoses, 3, rng, Devices.get_local(), monotone=monotone
    )
    probabilities = compute_sigmoid(simulate_logits(new.findings, rng))
    curves = metrics.compute_correction_curves(
        new,
        probabilities,
        lambda x: Decisions(x, None, None, compute_diagnosis_probabilities(head, x).argmax(1)),
    )
    accuracy = curves["random"]["accuracy"]
    assert accuracy[0] + 0.05 < accuracy[-1] < 0.95
    assert np.diff(accuracy).min() > -0.003


def test_the_head_predicts_each_class_at_its_rate_where_findings_occur_together():
    rng = np.random.default_rng(0)
    is_ill = rng.random((5000, 1)) < 0.4
    labels = (rng.random((5000, 13)) < 0.25 * is_ill).astype(np.int8)
    diagnoses = np.select([labels[:, 0] == 1, labels[:, 1] == 1, labels.any(1)], [0, 1, -1], 2)
    logits = simulate_logits(labels, rng, 1)
    fitted = logits[:2500], labels[:2500], diagnoses[:2500]
    head = fit_diagnosis_head(*fitted, 3, rng, Devices.get_local(), monotone=True, has_none_output=True)
    probabilities = compute_diagnosis_probabilities(head, compute_sigmoid(logits[2500:]))
    np.testing.assert_allclose(probabilities.mean(0), np.bincount(diagnoses[2500:] % 4) / 2500, atol=0.03)


def test_a_finding_raises_its_diagnosis_and_one_of_no_diagnosis_gives_none_of_these():
    rng = np.random.default_rng(0)
    labels = (rng.random((2500, 13)) < np.linspace(0.03, 0.15, 13)).astype(np.int8)
    diagnoses = np.select([labels[:, 0] == 1, labels[:, 1] == 1, labels.any(1)], [0, 1, -1], 2)
    logits = simulate_logits(labels, rng, 1)
    head = fit_diagnosis_head(
        logits, labels, diagnoses, 3, rng, Devices.get_local(), monotone=True, has_none_output=True
    )
    for finding in (0, 1):
        probabilities = np.repeat(compute_sigmoid(logits[:200, None]), 5, axis=1)
        probabilities[..., finding] = [0.01, 0.05, 0.15, 0.5, 0.9]
        rises = np.diff(compute_diagnosis_probabilities(head, probabilities)[..., finding])
        assert rises.min() >= 0
        assert rises.sum(1).min() > 0.1
    points = {"finding_rates": labels.mean(0)[None], "outcome_rates": np.bincount(diagnoses % 4)[None] / 2500}
    rule = build_decision_rule(points, DecisionOptions(), tuple("abcdefghijklm"), ("x", "y", "normal"))
    probabilities = compute_sigmoid(logits[diagnoses == 2])
    probabilities[:, 12] = 0.95
    decisions = rule.decide_diagnoses(compute_diagnosis_probabilities(head, probabilities))
    assert not (decisions == 2).any()
    assert (decisions == 3).mean() > 0.5
