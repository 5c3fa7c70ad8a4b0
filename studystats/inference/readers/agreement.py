"""Agreement between readers, with readers and cases both treated as samples. Readings may be missing.

Kappa's interval is from the jackknife over cases and over readers. The ICC's is Shrout and Fleiss's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, stdtrit

from studystats.inference.pvalues import Floats

_MIN_SHARED_CASES = 3
_TOO_FEW_READINGS = f"needs {_MIN_SHARED_CASES} cases that each have two readers"
_NO_VARIATION = "the answers do not vary"


@dataclass(frozen=True)
class Agreement:
    """A coefficient with its 95% interval `ci`. Where `estimate` is None, `reason` says why."""

    estimate: float | None = None
    ci: tuple[float, float] | None = None
    reason: str | None = None


def _select_shared_cases(readings: Floats) -> Floats:
    """Return `readings` without the cases that have fewer than two, and the readers then left with none."""
    readings = readings[:, (~np.isnan(readings)).sum(axis=0) > 1]
    return readings[~np.isnan(readings).all(axis=1)]


def compute_fleiss_kappa(decisions: Floats) -> Agreement:
    """Return Fleiss's (1971) kappa of `decisions`, as [readers, cases] of 0, 1 or NaN.

    The variance is the sum of the jackknife's over cases and, given three readers or more, over readers.
    """
    decisions = _select_shared_cases(decisions)
    if decisions.shape[1] < _MIN_SHARED_CASES:
        return Agreement(reason=_TOO_FEW_READINGS)
    if np.nanmin(decisions) == np.nanmax(decisions):
        return Agreement(reason=_NO_VARIATION)

    def compute_case_terms(counts: Floats, positives: Floats) -> Floats:
        """Return each case's weight, positive fraction and fraction of discordant pairs, stacked."""
        weights, counts = counts > 1, np.maximum(counts, 2)
        discordance = 2 * positives * (counts - positives) / (counts * (counts - 1))
        return np.array([weights, weights * positives / counts, weights * discordance])

    def compute_kappa(sums: Floats) -> Floats:
        weight, positive, discordance = sums
        return np.asarray(1 - discordance * weight / np.maximum(2 * positive * (weight - positive), 1e-12))

    is_read, is_positive = 1.0 * ~np.isnan(decisions), np.nan_to_num(decisions)
    counts, positives = is_read.sum(axis=0), is_positive.sum(axis=0)
    terms = compute_case_terms(counts, positives)
    kappa = float(compute_kappa(terms.sum(axis=1)))
    replicates = [compute_kappa(terms.sum(axis=1, keepdims=True) - terms)]
    if len(decisions) > 2:
        replicates.append(
            compute_kappa(compute_case_terms(counts - is_read, positives - is_positive).sum(-1))
        )
    dfs = np.array([len(values) - 1 for values in replicates])
    variances = dfs * np.array([values.var() for values in replicates])
    if variances.sum() < 1e-20:
        return Agreement(kappa)
    half_width = float(
        stdtrit(variances.sum() ** 2 / (variances**2 / dfs).sum(), 0.975) * variances.sum() ** 0.5
    )
    return Agreement(kappa, (max(kappa - half_width, -1.0), min(kappa + half_width, 1.0)))


def compute_intraclass_correlation(ratings: Floats) -> Agreement:
    """Return ICC(2,1), the absolute agreement of single `ratings`, as [readers, cases] with NaN if unread.

    The variance components come from squared differences between readings, which equals the analysis of
    variance for a complete table. The interval is that of Shrout and Fleiss (1979), at the mean number of
    readers per case.
    """
    ratings = _select_shared_cases(ratings)
    if (case_count := ratings.shape[1]) < _MIN_SHARED_CASES:
        return Agreement(reason=_TOO_FEW_READINGS)
    if np.nanmin(ratings) == np.nanmax(ratings):
        return Agreement(reason=_NO_VARIATION)
    is_read, centered = (
        ~np.isnan(ratings),
        np.nan_to_num((ratings - np.nanmean(ratings)) / np.nanstd(ratings)),
    )

    def sum_pairs(axis: int | None) -> Floats:
        """Return the sum of squared differences over pairs along `axis`, and twice the number of pairs."""
        counts = is_read.sum(axis)
        squares = counts * (centered**2).sum(axis) - centered.sum(axis) ** 2
        return np.array([squares.sum(), (counts * (counts - 1)).sum()])

    case_pairs, reader_pairs = sum_pairs(0), sum_pairs(1)
    within_case, within_reader, total = (
        squares / max(count, 1)
        for squares, count in (case_pairs, reader_pairs, sum_pairs(None) - case_pairs - reader_pairs)
    )
    if total < 1e-12 or within_case < 1e-12:
        return Agreement(reason=_NO_VARIATION) if total < 1e-12 else Agreement(1.0)
    icc, reader_count = float(1 - within_case / total), is_read.sum() / case_count
    residual = max(within_case + within_reader - total, 1e-12)
    case_square = max(residual + reader_count * (total - within_case), 0)
    reader_square = max(residual + case_count * (total - within_reader), 0)
    parts = np.array([reader_count * icc * reader_square, 0.0])
    parts[1] = (case_count * (1 + (reader_count - 1) * icc) - reader_count * icc) * residual
    df = parts.sum() ** 2 / (parts**2 / [len(ratings) - 1, (case_count - 1) * (reader_count - 1)]).sum()
    scaled_square = case_square / fdtri(case_count - 1, max(df, 1), [0.975, 0.025])
    noise = reader_count * reader_square + (reader_count * case_count - reader_count - case_count) * residual
    low, high = np.clip(case_count * (scaled_square - residual) / (noise + case_count * scaled_square), -1, 1)
    return Agreement(icc, (float(low), float(high)))
