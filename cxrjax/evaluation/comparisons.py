"""Paired tests between models that predicted the same held-out images.

Every model is scored on the same resamples of patients. A difference's p-value is twice the fraction of
resamples on the far side of zero, and is adjusted by Holm's method over the models of one metric.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cxrjax.data.dataset import Dataset, binarize_diagnoses
from cxrjax.evaluation.metrics import Floats, average_defined, compute_accuracies
from cxrjax.evaluation.results import Comparisons
from studystats.common.documents import to_jsonable
from studystats.inference.discrimination import (
    ColumnRanking,
    RowWeights,
    compute_percentile_interval,
    resample_clusters,
)
from studystats.inference.pvalues import adjust_holm


class ModelPredictions(NamedTuple):
    """One model's probabilities, with a row for each image. A black box has only `classes`.

    Attributes:
        classes: [images, classes].
        findings: [images, findings].
        corrected_classes: `classes` once every finding is set to its label.
    """

    classes: Floats
    findings: Floats | None = None
    corrected_classes: Floats | None = None


def compare_models(
    dataset: Dataset, models: Mapping[str, ModelPredictions], prevalences: Floats
) -> Comparisons:
    """Score each of `models` against the labels of `dataset`, and test its differences from the first.

    Args:
        dataset: The labels, and the patients to resample.
        models: The predictions, by the model's name.
        prevalences: [images, classes]. Each model decides for the likeliest class relative to these.
    """
    rankings, decisions = {}, {}
    for name, (classes, findings, corrected_classes) in models.items():
        class_labels = binarize_diagnoses(dataset.diagnoses, classes.shape[1])
        rankings["diagnosis_auroc", name] = ColumnRanking(class_labels, classes)
        decisions["balanced_accuracy", name] = (classes / prevalences).argmax(1)
        if findings is not None and corrected_classes is not None:
            rankings["finding_auroc", name] = ColumnRanking(dataset.findings, findings)
            decisions["corrected_balanced_accuracy", name] = (corrected_classes / prevalences).argmax(1)

    def compute_metrics(weights: RowWeights) -> dict[tuple[str, str], float]:
        aurocs = {key: average_defined(ranking.compute_aurocs(weights)) for key, ranking in rankings.items()}
        return aurocs | {key: compute_accuracies(dataset, x, weights)[1] for key, x in decisions.items()}

    estimates = compute_metrics(np.ones(len(dataset)))
    clusters = np.unique(dataset.patients, return_inverse=True)[1]
    resamples = np.array([list(compute_metrics(weights).values()) for weights in resample_clusters(clusters)])
    samples, reference = dict(zip(estimates, resamples.T, strict=True)), next(iter(models))

    def describe_metric(metric: str) -> dict[str, dict[str, object]]:
        names = [name for name in models if (metric, name) in estimates]
        differences = {name: samples[metric, name] - samples[metric, reference] for name in names[1:]}
        scores: dict[str, dict[str, object]] = {
            name: {
                "estimate": estimates[metric, name],
                "ci": compute_percentile_interval(samples[metric, name]),
            }
            for name in names
        }
        p_values = adjust_holm(list(map(_compute_p_value, differences.values())))
        for (name, values), p in zip(differences.items(), p_values, strict=True):
            difference = estimates[metric, name] - estimates[metric, reference]
            interval = compute_percentile_interval(values)
            scores[name] |= {"difference": {"estimate": difference, "ci": interval}, "p": p}
        return scores

    return to_jsonable({metric: describe_metric(metric) for metric, name in estimates if name == reference})


def _compute_p_value(differences: Floats) -> float | None:
    """Return the two-sided p-value of the resampled `differences`; None if all are NaN."""
    if not (count := np.isfinite(differences).sum()):
        return None
    return min(1.0, 2 * (1 + min((differences <= 0).sum(), (differences >= 0).sum())) / (1 + count))
