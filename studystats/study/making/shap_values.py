"""Reading a `shap.Explanation`, without importing shap."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError
from studystats.inference.calibration import compute_sigmoid
from studystats.study.directory import THRESHOLD_TOLERANCE
from studystats.study.making.predictions import Predictions

# Contributions may explain any increasing function of the prediction, such as a margin before calibration.
MIN_RANK_CORRELATION = 0.8


class ShapExplanation(Protocol):
    """The attributes of `shap.Explanation` that are read."""

    values: Any
    base_values: Any
    data: Any
    display_data: Any
    feature_names: Any


@dataclass(frozen=True)
class Contributions:
    """An explanation of a table's rows.

    Attributes:
        names: The features.
        values: Their contributions, as [rows, features].
        data: Their values, likewise, if the explanation has them.
        baseline: The risk in percent from which `values` lead to each risk, if they are in log-odds.
    """

    names: list[str]
    values: NDArray[np.float64]
    data: NDArray[Any] | None
    baseline: float | None


def read_explanation(explanation: ShapExplanation, predictions: Predictions) -> Contributions:
    """Return the contributions in `explanation`, or raise `InputError` unless they explain `predictions`."""
    if predictions.model.diagnoses:
        raise InputError("An explanation's contributions need a risk or a quantity. Give the column risk.")
    values, row_count = np.asarray(explanation.values, float), len(predictions.advice)
    bases = np.asarray(0 if explanation.base_values is None else explanation.base_values, float)
    if values.ndim == 3 and values.shape[2] <= 2:
        values, bases = values[..., -1], np.atleast_1d(bases)[..., -1]
    if values.ndim != 2 or len(values) != row_count or explanation.feature_names is None:
        raise InputError(
            f"The explanation has values of shape {values.shape}. It needs feature_names, and a row for "
            f"each of the {row_count:,} predictions. Select one output with explanation[:, :, index]."
        )
    baseline = None
    if predictions.scores is not None:
        is_scored = ~np.isnan(predictions.scores)
        totals, scores = (bases.ravel() + values.sum(axis=1))[is_scored], predictions.scores[is_scored]
        ranks = [np.searchsorted(np.sort(array), array) for array in (totals, scores)]
        if np.ptp(scores) and not (np.ptp(totals) and np.corrcoef(ranks)[0, 1] >= MIN_RANK_CORRELATION):
            raise InputError(
                "The explanation's sums do not rise with the predictions. It must explain the same model and "
                "output, for the same rows in the same order."
            )
        is_log_odds = np.abs(100 * compute_sigmoid(totals) - scores).max() < THRESHOLD_TOLERANCE / 2
        if is_log_odds and not predictions.model.range and np.ptp(bases) < 1e-6 and abs(bases.mean()) < 11:
            baseline = float(100 * compute_sigmoid(bases.mean()))
    data = explanation.data if explanation.display_data is None else explanation.display_data
    names = [str(name) for name in explanation.feature_names]
    return Contributions(names, values, None if data is None else np.asarray(data), baseline)
