"""Each reader's empirical AUC or success rate, with the covariances that sampling cases induces."""

from typing import Literal, NamedTuple

import numpy as np

from studystats.inference.pvalues import Floats, Mask

Covariance = Literal["jackknife", "delong"]


class Performance(NamedTuple):
    """A figure of merit of each reader.

    Attributes:
        values: [..., readers]; NaN for a reader with fewer than two cases of a class that it needs.
        deviations: [..., readers, cases]. The covariance of two `values` is the dot product of their
            deviations, which are 0 for a case that was not read.
    """

    values: Floats
    deviations: Floats

    def select_entries(self, index: int | Mask) -> "Performance":
        """Return the entries at `index` of the first axis."""
        return Performance(self.values[index], self.deviations[index])

    def subtract_values(self, other: "Performance") -> "Performance":
        """Return each reader's value less the corresponding value of `other`."""
        return Performance(self.values - other.values, self.deviations - other.deviations)


def compute_auc(ratings: Floats, is_positive: Mask, covariance: Covariance = "jackknife") -> Performance:
    """Return the empirical (trapezoidal) AUC of each reader.

    Both covariances are functions of the placement values (DeLong, DeLong and Clarke-Pearson 1988), so the
    jackknife needs no resampling.

    Args:
        ratings: [..., readers, cases], higher for a more likely positive; NaN if not read.
        is_positive: [cases], the truth.
        covariance: The estimator of the covariances.
    """
    table = ratings.reshape(-1, ratings.shape[-1])
    rows, cases = np.nonzero(~np.isnan(table))
    distinct, ranks = np.unique(table[rows, cases], return_inverse=True)
    # Offsetting the ranks by row lets one sorted array serve all readers.
    keys, placements = rows * len(distinct) + ranks, np.full(table.shape, np.nan)
    for truth in (True, False):
        in_class = is_positive[cases] == truth
        other_keys, class_rows = np.sort(keys[~in_class]), rows[in_class]
        counts = np.bincount(rows[~in_class], minlength=len(table))
        index = sum(np.searchsorted(other_keys, keys[in_class], side) for side in ("left", "right")) / 2
        lower_fraction = (index - (counts.cumsum() - counts)[class_rows]) / np.maximum(counts, 1)[class_rows]
        placements[class_rows, cases[in_class]] = lower_fraction if truth else 1 - lower_fraction
    placements = placements.reshape(ratings.shape)
    positive, negative = (
        _average_scores(np.where(mask, placements, np.nan), covariance, len(is_positive))
        for mask in (is_positive, ~is_positive)
    )
    values = np.where(np.isnan(negative.values), np.nan, positive.values)
    return Performance(values, positive.deviations + negative.deviations)


def compute_success_rate(successes: Floats, in_class: Mask) -> Performance:
    """Return each reader's sensitivity or specificity. The jackknife and DeLong's estimator coincide here.

    Args:
        successes: [..., readers, cases], 1 for a correct decision and 0 for an incorrect one; NaN if unread.
        in_class: [cases], the mask of the positive cases for sensitivity, or of the negative ones.
    """
    return _average_scores(np.where(in_class, successes, np.nan), "jackknife", int(in_class.sum()))


def _average_scores(scores: Floats, covariance: Covariance, case_count: int) -> Performance:
    """Average `scores` over their last axis, ignoring NaN. The jackknife omits each of `case_count` cases."""
    counts = (~np.isnan(scores)).sum(axis=-1, keepdims=True)
    counts = np.where(counts > 1, counts, np.nan)
    means = np.nansum(scores, axis=-1, keepdims=True) / counts
    factor = 1 - 1 / (max(case_count, 1) if covariance == "jackknife" else counts)
    deviations = (scores - means) * (np.sqrt(factor) / (counts - 1))
    return Performance(means[..., 0], np.where(np.isnan(deviations), 0, deviations))


def compute_roc_curve(ratings: Floats, is_positive: Mask) -> Floats:
    """Return the vertices of one reader's empirical ROC curve, as [points, (false, true positive rate)].

    Args:
        ratings: [cases]; NaN if not read. Both classes must have a rating.
        is_positive: [cases], the truth.
    """
    is_read = ~np.isnan(ratings)
    distinct, ranks = np.unique(-ratings[is_read], return_inverse=True)
    steps = np.bincount(2 * ranks + is_positive[is_read], minlength=2 * len(distinct)).reshape(-1, 2)
    is_vertex = np.append(steps[:-1, 0] * steps[1:, 1] != steps[:-1, 1] * steps[1:, 0], True)
    return np.vstack([[0, 0], steps.cumsum(axis=0)[is_vertex] / steps.sum(axis=0)])
