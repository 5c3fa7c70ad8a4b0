"""Calibration and net benefit of the probabilities of a binary outcome, and the logistic function."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from studystats.inference.discrimination import Interval


class CalibrationCurve(NamedTuple):
    """One entry for each non-empty bin: its row count, mean probability and fraction of positives."""

    row_counts: NDArray[np.intp]
    predicted: NDArray[np.float64]
    observed: NDArray[np.float64]
    # The mean of |predicted - observed|, weighted by `row_counts`. NaN without rows.
    expected_error: float


def compute_sigmoid(logits: NDArray[np.floating] | float) -> NDArray[np.floating]:
    """Return the logistic function of `logits`, in their precision."""
    with np.errstate(over="ignore"):  # An infinite denominator gives the right result, 0.
        return 1 / (1 + np.exp(-np.asarray(logits)))


def compute_calibration_curve(
    outcomes: NDArray[np.bool_] | NDArray[np.integer],
    probabilities: NDArray[np.floating],
    bin_count: int = 10,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> CalibrationCurve:
    """Bin the rows by probability, and compare each bin's mean probability with its outcomes.

    Args:
        outcomes: [rows], 0 or 1.
        probabilities: [rows], from 0 to 1.
        bin_count: The number of bins, of which empty ones are omitted.
        strategy: `uniform` bins have equal widths. `quantile` bins have equal row counts, the lower
            bins taking the remainder, and ties are split in row order.
    """
    if strategy == "uniform":
        bins = np.minimum(probabilities * bin_count, bin_count - 1).astype(int)
    else:
        sizes = np.bincount(np.arange(len(probabilities)) % bin_count, minlength=bin_count)
        ranks = np.argsort(np.argsort(probabilities, kind="stable"))
        bins = np.repeat(np.arange(bin_count), sizes)[ranks]
    counts = np.bincount(bins, minlength=bin_count)
    predicted, observed = (np.bincount(bins, weights, bin_count) for weights in (probabilities, outcomes))
    used = counts > 0
    error = float(np.abs(predicted - observed).sum() / counts.sum()) if used.any() else np.nan
    return CalibrationCurve(
        counts[used], predicted[used] / counts[used], observed[used] / counts[used], error
    )


def compute_net_benefit(
    outcomes: NDArray[np.bool_], risk: NDArray[np.floating], thresholds: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Return the net benefit per row (Vickers and Elkin, 2006) at each of `thresholds`.

    A row is treated if its `risk` reaches the threshold, and benefits if its entry in `outcomes` is true.
    """
    treated = risk >= thresholds[:, None]
    false_positives = (treated & ~outcomes).mean(axis=1)
    return (treated & outcomes).mean(axis=1) - false_positives * thresholds / (1 - thresholds)


def fit_calibration_line(
    outcomes: NDArray[np.bool_], risk: NDArray[np.floating], clusters: NDArray[np.integer]
) -> dict[str, tuple[float, Interval]]:
    """Return `calibration_slope` and `calibration_intercept`, each with its cluster-robust 95% interval.

    Args:
        outcomes: [rows], at least one.
        risk: [rows], the predicted probabilities. The intercept is fitted with their slope held at 1.
        clusters: [rows], each row's patient index.
    """
    log_odds, ones = np.log(np.clip(risk, 1e-12, 1) / np.clip(1 - risk, 1e-12, 1)), np.ones(len(risk))
    slope_design = np.column_stack([ones, log_odds - log_odds.mean()])
    return {
        "calibration_slope": _fit_last_coefficient(slope_design, 0 * log_odds, outcomes, clusters),
        "calibration_intercept": _fit_last_coefficient(ones[:, None], log_odds, outcomes, clusters),
    }


def _fit_last_coefficient(
    design: NDArray[np.floating],
    offset: NDArray[np.floating],
    outcomes: NDArray[np.bool_],
    clusters: NDArray[np.integer],
) -> tuple[float, Interval]:
    """Return the last coefficient of a logistic regression on `design`, with its cluster-robust interval.

    It is fitted by Newton's method, since scikit-learn has no `offset`. NaN if the fit does not converge.
    """
    beta = np.zeros(design.shape[1])
    for _ in range(100):
        risk = compute_sigmoid(offset + design @ beta)
        scores = design * (outcomes - risk)[:, None]
        information = (design.T * (risk * (1 - risk))) @ design
        if np.linalg.cond(information) > 1e12 or np.trace(information) < 1e-9:
            break
        step = np.linalg.solve(information, scores.sum(axis=0))
        change = np.abs(design @ step).max()
        if change < 1e-10:
            influence = np.bincount(clusters, scores @ np.linalg.inv(information)[-1])
            estimate, half_width = float(beta[-1]), 1.96 * float(np.linalg.norm(influence))
            return estimate, (estimate - half_width, estimate + half_width)
        beta += step / max(1, change / 2)
    return np.nan, (np.nan, np.nan)
