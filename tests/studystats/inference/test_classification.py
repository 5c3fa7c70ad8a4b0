"""Classification metrics and calibration curves, against scikit-learn."""

import numpy as np
import pytest
from sklearn import calibration, metrics

from studystats.inference import discrimination
from studystats.inference.calibration import compute_calibration_curve, compute_sigmoid


@pytest.fixture
def predictions():
    rng = np.random.default_rng(0)
    probabilities = rng.random(203).round(2) * 0.999 + 0.0005
    return rng.random(203) < probabilities, probabilities, rng.integers(3, size=203).astype(float)


def test_weighted_metrics_match_scikit_learn(predictions):
    outcomes, probabilities, weights = predictions
    assert discrimination.Ranking(outcomes, probabilities).compute_areas(weights) == pytest.approx([
        metrics.roc_auc_score(outcomes, probabilities, sample_weight=weights),
        metrics.average_precision_score(outcomes, probabilities, sample_weight=weights),
    ])  # fmt: skip
    decisions = probabilities > 0.3
    confusion = discrimination.compute_confusion_matrix(outcomes, decisions, 2, weights)
    rates = discrimination.compute_confusion_rates(confusion)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        outcomes, decisions, sample_weight=weights
    )
    assert rates.accuracy == pytest.approx(metrics.accuracy_score(outcomes, decisions, sample_weight=weights))
    np.testing.assert_allclose([rates.precision, rates.recall], [precision, recall])


def test_bootstrap_resamples_whole_clusters(predictions):
    values = predictions[1]

    def bootstrap_mean(rows):
        return discrimination.bootstrap_clusters(
            lambda w: {"mean": np.average(values[rows], weights=w)}, rows
        )

    estimates, intervals = bootstrap_mean(np.arange(203))
    assert estimates["mean"] == pytest.approx(values.mean())
    assert np.ptp(intervals["mean"]) == pytest.approx(2 * 1.96 * values.std() / 203**0.5, rel=0.1)
    assert bootstrap_mean(np.repeat(np.arange(203), 3))[1]["mean"] == pytest.approx(intervals["mean"])


def test_uniform_bins_match_scikit_learn(predictions):
    outcomes, probabilities, _ = predictions
    curve = compute_calibration_curve(outcomes, probabilities, 7)
    expected = calibration.calibration_curve(outcomes, probabilities, n_bins=7)
    np.testing.assert_allclose([curve.observed, curve.predicted], expected)


def test_quantile_bins_have_equal_row_counts(predictions):
    outcomes, probabilities, _ = predictions
    curve = compute_calibration_curve(outcomes, probabilities, 8, "quantile")
    bins = np.array_split(np.argsort(probabilities, kind="stable"), 8)
    expected = [(len(rows), probabilities[rows].mean(), outcomes[rows].mean()) for rows in bins]
    np.testing.assert_allclose(np.transpose(curve[:3]), expected)


def test_sigmoid_does_not_overflow_and_keeps_precision():
    probabilities = compute_sigmoid(np.float32([-1000, 0, 1000]))
    assert (probabilities.dtype, probabilities.tolist()) == (np.float32, [0, 0.5, 1])


def test_ranking_all_columns_equals_ranking_each():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(-1, 2, (60, 6)), rng.random((60, 6)).round(1)
    labels[:, 1:4] = -1, 0, 1
    weights = rng.integers(3, size=60).astype(float)
    expected = [
        discrimination.Ranking(column[mask] == 1, values[mask]).compute_areas(weights[mask])[0]
        for column, values, mask in zip(labels.T, scores.T, labels.T >= 0, strict=True)
    ]
    assert np.isnan(expected).sum() == 3
    np.testing.assert_allclose(discrimination.ColumnRanking(labels, scores).compute_aurocs(weights), expected)
    assert discrimination.ColumnRanking(labels[:, :0], scores[:, :0]).compute_aurocs(weights) == []
