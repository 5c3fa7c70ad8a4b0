from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from cxrjax import phantoms
from cxrjax.evaluation import metrics
from cxrjax.evaluation.leakage import measure_leakage
from cxrjax.model.decision import Decisions
from studystats.inference.calibration import compute_sigmoid


def make_decisions(findings, classes=None):
    if classes is None:
        return Decisions(findings, findings >= 0.2, np.zeros((len(findings), 0)), np.full(len(findings), -1))
    return Decisions(findings, findings >= 0.2, classes, classes.argmax(1))


def test_scores_match_scikit_learn():
    rng, dataset = np.random.default_rng(0), phantoms(300)
    findings = compute_sigmoid(rng.standard_normal(dataset.findings.shape) + dataset.findings - 2).round(2)
    classes = rng.dirichlet([1, 1, 1], 300) * 0.7 + 0.3 * np.eye(3)[dataset.diagnoses]
    dataset.findings[:40, 0] = dataset.diagnoses[:50] = -1
    actual = metrics.compute_scores(dataset, make_decisions(findings, classes))

    truth, predicted = dataset.diagnoses[50:], classes[50:].argmax(1)
    aurocs = [
        sklearn_metrics.roc_auc_score(labels[labels >= 0], scores[labels >= 0])
        for labels, scores in zip(dataset.findings.T, findings.T, strict=True)
    ]
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(truth, predicted),
        "diagnosis_auroc": sklearn_metrics.roc_auc_score(truth, classes[50:], multi_class="ovr"),
        "finding_auroc": np.mean(aurocs),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert [entry["auroc"] for entry in actual["findings"].values()] == pytest.approx(aurocs)
    assert np.array_equal(actual["confusion"], sklearn_metrics.confusion_matrix(truth, predicted))
    assert actual["majority_accuracy"] == np.bincount(truth).max() / 250
    for entry, labels, calls in (
        (actual["findings"]["Atelectasis"], dataset.findings[40:, 0], findings[40:, 0] >= 0.2),
        (actual["classes"]["pneumonia"], truth == 2, predicted == 2),
    ):
        precision, recall, *_ = sklearn_metrics.precision_recall_fscore_support(labels, calls)
        rates = [entry[name]["estimate"] for name in ("npv", "ppv", "specificity", "sensitivity")]
        assert rates == pytest.approx([*precision, *recall])
    assert actual["abnormal_called_normal"]["estimate"] == pytest.approx(np.mean(predicted[truth != 1] == 1))


def test_none_of_these_counts_as_an_error():
    dataset = phantoms(100)
    decisions = make_decisions(dataset.findings * 1.0, np.eye(3)[dataset.diagnoses])
    decisions.diagnoses[:10] = 3
    scores = metrics.compute_scores(dataset, decisions, resample_count=0)
    assert (scores["accuracy"], sum(scores["none_of_these"]), np.sum(scores["confusion"])) == (0.9, 10, 90)


@pytest.mark.parametrize("count", [0, 7, 30])
def test_a_rate_has_wilsons_interval_over_patients(count):
    successes, expected = np.arange(30) < count, binomtest(count, 30).proportion_ci(method="wilson")
    for copies in (1, 4):
        rate = metrics.estimate_rate(successes.repeat(copies), np.arange(30).repeat(copies))
        assert rate["ci"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("leak", [0, 1.5])
def test_a_planted_leak_is_measured(leak):
    rng, dataset = np.random.default_rng(0), phantoms(1500)
    logits = rng.standard_normal(dataset.findings.shape) + 2 * dataset.findings - 2
    logits[:, 5] += leak * (dataset.diagnoses == 0)
    low, high = measure_leakage(dataset, compute_sigmoid(logits))["ci"]
    assert low > 0.02 if leak else low < 0 and high < 0.01


def test_more_images_of_the_same_patients_do_not_narrow_the_intervals():
    rng, dataset = np.random.default_rng(0), phantoms(100)
    dataset = replace(dataset, class_names=(), diagnoses=np.full(100, -1))
    findings, copies = rng.random((100, 13)), np.repeat(np.arange(100), 4)
    once = metrics.compute_scores(dataset, make_decisions(findings))
    again = metrics.compute_scores(dataset.select(copies), make_decisions(findings[copies]))
    assert again["ci"]["finding_auroc"] == pytest.approx(once["ci"]["finding_auroc"])
    assert once["ci"]["finding_auroc"][0] < 0.5 < once["ci"]["finding_auroc"][1]
    assert once["accuracy"] is None


def test_calibration_error_matches_a_worked_example():
    labels, probabilities = np.array([0, 0, 0, 1, 1, 1, -1]), np.array([0.1, 0.1, 0.1, 0.1, 0.9, 1.0, 0.5])
    assert metrics.compute_calibration_bins(labels, probabilities)["ece"] == pytest.approx(
        (4 * 0.15 + 2 * 0.05) / 6
    )
