"""Each finding's and diagnosis's probabilities as risks: their calibration line and net benefit."""

from collections.abc import Sequence

import numpy as np

from cxrjax.data.dataset import Dataset, binarize_diagnoses
from cxrjax.evaluation.metrics import Floats, Labels
from cxrjax.evaluation.results import RiskScores
from cxrjax.model.decision import Decisions
from studystats.common.documents import to_jsonable
from studystats.inference.calibration import compute_net_benefit, fit_calibration_line

THRESHOLDS = np.arange(1, 51) / 100


def score_risks(dataset: Dataset, decisions: Decisions) -> RiskScores:
    """Score the probabilities in `decisions` against the labels of `dataset`; omit a label that none has."""
    findings, _, classes, _ = decisions
    clusters = np.unique(dataset.patients, return_inverse=True)[1]

    def score_column(labels: Labels, probabilities: Floats) -> dict[str, object]:
        is_labelled = labels >= 0
        outcomes, risk = labels[is_labelled] == 1, probabilities[is_labelled].astype(np.float64)
        line = fit_calibration_line(outcomes, risk, clusters[is_labelled])
        return {
            "labelled": len(outcomes),
            **{name: {"estimate": estimate, "ci": interval} for name, (estimate, interval) in line.items()},
            "net_benefit": compute_net_benefit(outcomes, risk, THRESHOLDS).round(6),
            "treat_all": compute_net_benefit(outcomes, np.ones(len(risk)), THRESHOLDS).round(6),
        }

    def score_columns(names: Sequence[str], labels: Labels, probabilities: Floats) -> dict[str, object]:
        return {
            name: score_column(column, probabilities[:, index])
            for index, (name, column) in enumerate(zip(names, labels.T, strict=True))
            if (column >= 0).any()
        }

    class_labels = binarize_diagnoses(dataset.diagnoses, classes.shape[1])
    return to_jsonable({
        "thresholds": THRESHOLDS,
        "findings": score_columns(dataset.finding_names, dataset.findings, findings),
        "classes": score_columns(dataset.class_names, class_labels, classes),
    })  # fmt: skip
