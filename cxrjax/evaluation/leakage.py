"""Concept leakage: the diagnosis that the findings' probabilities carry beyond the findings.

It is the cross-validated gain, in bits, when a logistic regression of the diagnosis on the findings' labels
also gets their predictions.
"""

import numpy as np

from cxrjax.data.dataset import Dataset
from cxrjax.evaluation.metrics import Floats
from cxrjax.evaluation.regression import build_label_design, compute_log_softmax, fit_softmax_regression
from cxrjax.evaluation.results import Leakage
from studystats.inference.discrimination import bootstrap_clusters

FOLD_COUNT = 5
MIN_PATIENTS, MAX_IMAGES = 30, 10_000


def measure_leakage(dataset: Dataset, findings: Floats) -> Leakage | None:
    """Compare logistic regressions of the diagnosis on the labels, with and without the `findings` predicted.

    Both are cross-validated by patient. Returns None for a black box, or if fewer than `MIN_PATIENTS` have
    a diagnosis.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(dataset.diagnoses >= 0))[:MAX_IMAGES]
    patients, clusters = np.unique(dataset.patients[rows], return_inverse=True)
    if len(patients) < MIN_PATIENTS or dataset.is_black_box:
        return None
    folds = rng.permutation(len(patients))[clusters] % FOLD_COUNT
    targets = np.eye(len(dataset.class_names))[dataset.diagnoses[rows]]
    # Where a label is unknown, the prediction of it is no leak.
    labels = np.where(dataset.findings >= 0, dataset.findings, findings)[rows]
    logits = np.log((findings[rows] + 1e-4) / (1 - findings[rows] + 1e-4))
    logits = (logits - logits.mean(0)) / (logits.std(0) + 1e-6)
    known = build_label_design(labels)

    def cross_validate(design: Floats) -> Floats:
        bits = np.zeros(len(rows))
        for mask in (folds == fold for fold in range(FOLD_COUNT)):
            coefficients = fit_softmax_regression(design[~mask], targets[~mask])
            bits[mask] = (compute_log_softmax(design[mask] @ coefficients) * targets[mask]).sum(1)
        return bits / np.log(2)

    prior, labelled, both = map(cross_validate, (known[:, :1], known, np.hstack([known, logits])))
    estimates, bounds = bootstrap_clusters(lambda w: {"bits": w @ (both - labelled) / w.sum()}, clusters)
    return Leakage(
        bits=float(estimates["bits"]), ci=list(bounds["bits"]), label_bits=float((labelled - prior).mean())
    )
