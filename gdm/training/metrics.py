"""Performance of predicted risks: discrimination, calibration and net benefit, with intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from gdm.data.features import BoolArray, FloatArray, IndexArray
from gdm.model.risk_model import PerformanceRecord
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.reports.elements import Estimate
from studystats.inference.calibration import fit_calibration_line
from studystats.inference.discrimination import (
    Interval,
    Ranking,
    bootstrap_clusters,
    compute_confusion_matrix,
    compute_confusion_rates,
)


@dataclass(frozen=True)
class Predictions:
    """Held-out rows' `outcomes`, `risk` and category. `groups` has each row's patient index, from 0."""

    outcomes: BoolArray
    risk: FloatArray
    high: BoolArray
    groups: IndexArray


@dataclass(frozen=True, repr=False)
class Performance(DisplayableResult):
    """`ci` has a 95% interval for every measure. An undefined measure is NaN.

    A calibration slope of 1 and an intercept of 0 (fitted with the slope held at 1) are perfect.
    """

    n: int
    with_gdm: int
    prevalence: float
    mean_risk: float
    auroc: float
    auprc: float
    brier: float
    sensitivity: float
    specificity: float
    ppv: float
    npv: float
    accuracy: float
    balanced_accuracy: float
    calibration_slope: float
    calibration_intercept: float
    ci: dict[str, Interval]

    def to_frame(self) -> Frame:
        """Return a row for each measure, with its estimate and its 95% interval."""
        rows = [(getattr(self, name), *interval) for name, interval in self.ci.items()]
        return build_frame(rows, list(self.ci), ["estimate", "ci_low", "ci_high"])

    def _format_headline(self) -> str:
        return f"{self.n:,} rows, {self.with_gdm:,} with GDM; AUROC {Estimate(self.auroc, self.ci['auroc'])}"

    def to_record(self) -> PerformanceRecord:
        """Return the measures that `PerformanceRecord` declares, for the model file and for JSON."""
        return cast(PerformanceRecord, {key: getattr(self, key) for key in PerformanceRecord.__annotations__})


def evaluate_predictions(predictions: Predictions, *, seed: int = 0) -> Performance:
    """Compute every measure of `predictions`.

    Intervals are from a bootstrap of patients with `seed`; those of calibration are cluster-robust Wald ones.
    """
    bootstrap = bootstrap_clusters(_build_metrics_function(predictions), predictions.groups, seed=seed)
    return _build_performance(predictions, *bootstrap)


def compare_predictions(
    first: Predictions, second: Predictions, *, seed: int = 0
) -> tuple[Performance, Performance, tuple[float, Interval]]:
    """Evaluate `first` and `second`, of the same rows, in one paired bootstrap with `seed`.

    Returns:
        `evaluate_predictions` of each, and the AUROC of `first` minus that of `second` with its interval.
    """
    functions = [_build_metrics_function(first), _build_metrics_function(second)]

    def compute_metrics(weights: FloatArray) -> dict[tuple[int | None, str], float]:
        metrics: dict[tuple[int | None, str], float] = {
            (index, name): value
            for index, function in enumerate(functions)
            for name, value in function(weights).items()
        }
        return metrics | {(None, "gain"): metrics[0, "auroc"] - metrics[1, "auroc"]}

    estimates, intervals = bootstrap_clusters(compute_metrics, first.groups, seed=seed)
    first_performance, second_performance = (
        _build_performance(
            predictions,
            {name: value for (owner, name), value in estimates.items() if owner == index},
            {name: value for (owner, name), value in intervals.items() if owner == index},
        )
        for index, predictions in enumerate((first, second))
    )
    return first_performance, second_performance, (estimates[None, "gain"], intervals[None, "gain"])


def _build_metrics_function(predictions: Predictions) -> Callable[[FloatArray], dict[str, float]]:
    """Return the function from row weights to the bootstrapped measures of `predictions`."""
    outcomes, risk = predictions.outcomes, predictions.risk
    ranking, row_terms = Ranking(outcomes, risk), np.array([risk, (risk - outcomes) ** 2])

    def compute_metrics(weights: FloatArray) -> dict[str, float]:
        confusion = compute_confusion_matrix(outcomes, predictions.high, 2, weights)
        accuracy, (specificity, sensitivity), (npv, ppv) = compute_confusion_rates(confusion)
        mean_risk, brier = row_terms @ weights / confusion.sum()
        auroc, auprc = ranking.compute_areas(weights)
        return {
            "prevalence": confusion[1].sum() / confusion.sum(),
            "mean_risk": mean_risk,
            "brier": brier,
            "sensitivity": sensitivity,
            "specificity": specificity,
            "ppv": ppv,
            "npv": npv,
            "accuracy": accuracy,
            "auroc": auroc,
            "auprc": auprc,
            "balanced_accuracy": (sensitivity + specificity) / 2,
        }

    return compute_metrics


def _build_performance(
    predictions: Predictions, estimates: dict[str, float], intervals: dict[str, Interval]
) -> Performance:
    """Add the calibration of `predictions` to the bootstrap's `estimates` and `intervals`."""
    outcomes, risk = predictions.outcomes, predictions.risk
    for name, fit in fit_calibration_line(outcomes, risk, predictions.groups).items():
        estimates[name], intervals[name] = fit
    measures = {name: float(estimate) for name, estimate in estimates.items()}
    return Performance(n=len(risk), with_gdm=int(outcomes.sum()), ci=intervals, **measures)
