"""Metrics of predicted findings and diagnoses, with intervals from resampling patients.

There are 1,000 resamples, or 200 in a subgroup. A rate's interval is Wilson's, at the patients' effective
sample size. `finding_ece` is the mean over findings of the calibration error in ten equal bins.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset, binarize_diagnoses
from cxrjax.evaluation.results import CorrectionCurves, HeadlineName, Scores
from cxrjax.model.decision import Decisions, find_normal_index
from studystats.common.documents import to_jsonable
from studystats.inference.calibration import compute_calibration_curve
from studystats.inference.discrimination import (
    RESAMPLE_COUNT,
    ColumnRanking,
    RowWeights,
    bootstrap_clusters,
    compute_confusion_matrix,
    compute_confusion_rates,
)
from studystats.inference.proportions import estimate_clustered_rate

type Floats = NDArray[np.floating]
type Labels = NDArray[np.integer]

RANDOM_ORDER_COUNT = 5
HEADLINES: tuple[HeadlineName, ...] = get_args(HeadlineName)


def compute_mean_auroc(labels: Labels, scores: Floats) -> float:
    """Return the mean AUROC of the columns of `scores` whose `labels` include 0 and 1; NaN if none do."""
    return average_defined(ColumnRanking(labels, scores).compute_aurocs(np.ones(len(labels))))


def compute_calibration_bins(labels: Labels, probabilities: Floats) -> dict[str, Floats | Labels | float]:
    """Return the `CalibrationBins` of the `probabilities` whose `labels` are not -1, as arrays."""
    counts, predicted, observed, error = compute_calibration_curve(
        labels[labels >= 0], probabilities[labels >= 0]
    )
    return {"ece": error, "count": counts, "predicted": predicted, "observed": observed}


def estimate_rate(successes: NDArray[np.bool_], clusters: Labels) -> dict[str, object]:
    """Return the `Rate` of `successes`, whose patients are `clusters`."""
    rate, interval = estimate_clustered_rate(successes, clusters)
    return to_jsonable({"estimate": rate, "ci": interval})


def compute_scores(dataset: Dataset, decisions: Decisions, *, resample_count: int = RESAMPLE_COUNT) -> Scores:
    """Score predicted probabilities and decisions against the labels of `dataset`.

    Args:
        dataset: The labels, and the patients to resample.
        decisions: One row for each image.
        resample_count: With 0, the bounds of every bootstrap interval are None.
    """
    findings, present, classes, diagnoses = decisions
    class_labels = binarize_diagnoses(dataset.diagnoses, classes.shape[1])
    score_findings = ColumnRanking(dataset.findings, findings).compute_aurocs
    score_classes = ColumnRanking(class_labels, classes).compute_aurocs

    def compute_metrics(weights: RowWeights) -> dict[str | tuple[str, int], float]:
        aurocs = {"diagnosis_auroc": score_classes(weights), "finding_auroc": score_findings(weights)}
        accuracies = compute_accuracies(dataset, diagnoses, weights)
        return dict([
            *zip(HEADLINES, [*accuracies, *map(average_defined, aurocs.values())], strict=True),
            *(((key, index), auroc) for key in aurocs for index, auroc in enumerate(aurocs[key])),
        ])  # fmt: skip

    patients, clusters = np.unique(dataset.patients, return_inverse=True)
    estimates, bounds = bootstrap_clusters(compute_metrics, clusters, resample_count=resample_count)

    def describe_columns(
        key: str, names: Sequence[str], labels: Labels, scores: Floats, calls: NDArray[np.bool_]
    ) -> dict[str, dict]:
        return {
            name: {
                "auroc": estimates[key, index],
                "ci": bounds[key, index],
                "positives": (labels[:, index] == 1).sum(),
                "ece": compute_calibration_bins(labels[:, index], scores[:, index])["ece"],
                **_estimate_rates(labels[:, index], calls[:, index], clusters),
            }
            for index, name in enumerate(names)
        }

    by_finding = describe_columns("finding_auroc", dataset.finding_names, dataset.findings, findings, present)
    is_chosen = binarize_diagnoses(diagnoses, classes.shape[1]) == 1
    by_class = describe_columns("diagnosis_auroc", dataset.class_names, class_labels, classes, is_chosen)
    confusion, normal = _count_confusions(dataset, diagnoses), find_normal_index(dataset.class_names)
    is_abnormal = (dataset.diagnoses >= 0) & (dataset.diagnoses != normal) & (normal is not None)
    diagnosed_count = int(confusion.sum())
    return to_jsonable({
        **{name: estimates[name] for name in HEADLINES},
        "ci": {name: bounds[name] for name in HEADLINES},
        "majority_accuracy": confusion.sum(1).max() / diagnosed_count if diagnosed_count else None,
        "finding_ece": average_defined(entry["ece"] for entry in by_finding.values()),
        "diagnosis_ece": average_defined(entry["ece"] for entry in by_class.values()),
        "images": len(dataset),
        "patients": len(patients),
        "diagnosed": diagnosed_count,
        "findings": by_finding,
        "classes": by_class,
        "confusion": confusion[:-1, :-1],
        "none_of_these": confusion[:-1, -1],
        "abnormal_called_normal": estimate_rate(diagnoses[is_abnormal] == normal, clusters[is_abnormal]),
        "calibration": {
            "findings": compute_calibration_bins(dataset.findings, findings),
            "diagnoses": compute_calibration_bins(class_labels, classes),
        },
    })  # fmt: skip


def compute_correction_curves(
    dataset: Dataset, findings: Floats, decide: Callable[[Floats], Decisions]
) -> CorrectionCurves | None:
    """Return the accuracies after 0, 1, ... findings are set to their labels.

    It is None without diagnoses, and for a black box.

    Args:
        dataset: The labels. A finding without a label keeps its prediction.
        findings: [images, findings], probabilities.
        decide: Maps such an array to its decisions.
    """
    if dataset.is_black_box or not (dataset.diagnoses >= 0).any():
        return None
    targets = np.where(dataset.findings >= 0, dataset.findings, findings)

    def compute_curve(priorities: Floats) -> list[tuple[float, float]]:
        ranks = np.argsort(np.argsort(-priorities, axis=1), axis=1)
        corrected = (np.where(ranks < count, targets, findings) for count in range(findings.shape[1] + 1))
        return [compute_accuracies(dataset, decide(x).diagnoses) for x in corrected]

    rng = np.random.default_rng(0)
    curves = {
        "random": np.mean([compute_curve(rng.random(findings.shape)) for _ in range(RANDOM_ORDER_COUNT)], 0),
        "worst_first": np.array(compute_curve(np.abs(targets - findings))),
    }
    return {
        order: {"accuracy": points[:, 0].tolist(), "balanced_accuracy": points[:, 1].tolist()}
        for order, points in curves.items()
    }


def compute_accuracies(
    dataset: Dataset, diagnoses: Labels, weights: RowWeights | None = None
) -> tuple[float, float]:
    """Return the accuracy of `diagnoses` under the row `weights`, and their mean recall in `dataset`."""
    rates = compute_confusion_rates(_count_confusions(dataset, diagnoses, weights))
    return rates.accuracy, average_defined(rates.recall)


def average_defined(values: Iterable[float]) -> float:
    """Return the mean of the `values` that are not NaN; NaN if all are."""
    defined = [value for value in values if value == value]
    return float(sum(defined) / len(defined)) if defined else np.nan


def _estimate_rates(labels: Labels, calls: NDArray[np.bool_], clusters: Labels) -> dict[str, object]:
    """Return the sensitivity, specificity and predictive values of `calls`, where `labels` is not -1."""
    is_labelled, is_correct = labels >= 0, calls == (labels == 1)
    masks = {
        "sensitivity": labels == 1,
        "specificity": labels == 0,
        "ppv": is_labelled & calls,
        "npv": is_labelled & ~calls,
    }
    return {name: estimate_rate(is_correct[mask], clusters[mask]) for name, mask in masks.items()}


def _count_confusions(
    dataset: Dataset, diagnoses: Labels, weights: RowWeights | None = None
) -> NDArray[np.number]:
    """Return the confusion matrix of the decisions `diagnoses`. Its last index is "none of these"."""
    labelled, size = dataset.diagnoses >= 0, len(dataset.class_names) + 1
    return compute_confusion_matrix(
        dataset.diagnoses[labelled], diagnoses[labelled], size, None if weights is None else weights[labelled]
    )
