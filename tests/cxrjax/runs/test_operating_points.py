import numpy as np
import pytest
from scipy.special import softmax

from cxrjax import DecisionOptions, phantoms
from cxrjax.runs.operating_points import build_decision_rule, compute_quantiles
from studystats.inference.calibration import compute_sigmoid

RNG, DATASET = np.random.default_rng(0), phantoms(2000)
NAMES = DATASET.finding_names, DATASET.class_names
FINDINGS = compute_sigmoid(RNG.standard_normal(DATASET.findings.shape) + DATASET.findings - 2)
CLASSES = softmax(RNG.standard_normal((2000, 3)) + np.eye(3)[DATASET.diagnoses], axis=1)
RATES = {"finding_rates": DATASET.findings.mean(0)[None], "outcome_rates": np.array([[0.1, 0.8, 0.1]])}


def build_rule(**options):
    scores = build_decision_rule(RATES, DecisionOptions(), *NAMES).score_outcomes(CLASSES)
    findings, margins = compute_quantiles(DATASET, FINDINGS, scores)
    points = RATES | {"finding_quantiles": findings, "margin_quantiles": margins}
    return build_decision_rule(points, DecisionOptions(**options), *NAMES)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0),
        ({"likeliest": True}, 1),
        ({"prevalence": {"chf": 0.1, "Normal": 0.8, "pneumonia": 0.1}}, 1),
        ({"prevalence": {"pneumonia": 0.7}}, 2),
    ],
)
def test_the_decision_follows_the_options(options, expected):
    assert build_rule(**options).decide_diagnoses(np.array([[0.25, 0.65, 0.1]])).tolist() == [expected]


@pytest.mark.parametrize("target", [0.5, 0.9, 0.987])
def test_a_sensitivity_is_just_reached(target):
    general, named = build_rule(sensitivity=target), build_rule(sensitivity={"pneumonia": target})
    is_positive = DATASET.findings == 1
    actual = [
        *(general.detect_findings(FINDINGS) & is_positive).sum(0) / is_positive.sum(0),
        np.mean(general.decide_diagnoses(CLASSES[DATASET.diagnoses != 1]) != 1),
        np.mean(named.decide_diagnoses(CLASSES[DATASET.diagnoses == 2]) == 2),
    ]
    assert target <= min(actual) <= max(actual) < target + 0.015
    assert named.thresholds[0] == build_rule().thresholds[0]


def test_diagnoses_that_are_missing_at_random_never_give_none_of_these():
    points = RATES | {"outcome_rates": np.array([[0.02, 0.16, 0.02, 0.8]])}
    outcomes = np.column_stack([0.2 * CLASSES, np.full(2000, 0.8)])
    assert build_decision_rule(points, DecisionOptions(), *NAMES).decide_diagnoses(outcomes).max() == 2
