"""Classification metrics under row weights, and their cluster-bootstrap intervals."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLE_COUNT = 1000
Interval = tuple[float, float]
type RowWeights = NDArray[np.float64]


class Ranking:
    """The `scores` of binary `outcomes`, sorted once for evaluation under many row weights."""

    def __init__(self, outcomes: NDArray[np.bool_], scores: NDArray[np.floating]) -> None:
        distinct, ranks = np.unique(-scores, return_inverse=True)
        self._cells, self._cell_count = 2 * ranks + outcomes, 2 * len(distinct)

    def compute_areas(self, weights: RowWeights | None = None) -> tuple[float, float]:
        """Return the AUROC and average precision under the row `weights`; NaN unless both outcomes occur."""
        negatives, positives = np.bincount(self._cells, weights, self._cell_count).reshape(-1, 2).T
        if not (negatives.any() and positives.any()):
            return np.nan, np.nan
        true_positives, predicted_positives = positives.cumsum(), (positives + negatives).cumsum()
        auroc = negatives @ (true_positives - positives / 2) / (true_positives[-1] * negatives.sum())
        precision = true_positives / predicted_positives.clip(1)
        return float(auroc), float(positives @ precision / true_positives[-1])


class ColumnRanking:
    """The `scores` [rows, columns] of `labels` that are 1, 0, or negative if missing, sorted once.

    Unlike a `Ranking` for each column, it evaluates all columns in a few array operations.
    """

    def __init__(self, labels: NDArray[np.integer], scores: NDArray[np.floating]) -> None:
        # The keys order the labelled cells by column, and then by score.
        columns, rows = np.nonzero(labels.T >= 0)
        distinct, ranks = np.unique(scores[rows, columns], return_inverse=True)
        keys, is_positive = columns * len(distinct) + ranks, labels[rows, columns] == 1
        negatives = np.flatnonzero(~is_positive)
        negatives = negatives[keys[negatives].argsort()]
        self._negative_rows, negative_keys = rows[negatives], keys[negatives]
        self._positive_rows, self._positive_columns = rows[is_positive], columns[is_positive]
        self._column_starts = negative_keys.searchsorted(np.arange(labels.shape[1] + 1) * len(distinct))
        self._tie_starts = negative_keys.searchsorted(keys[is_positive], "left")
        self._tie_ends = negative_keys.searchsorted(keys[is_positive], "right")

    def compute_aurocs(self, weights: RowWeights) -> list[float]:
        """Return each column's AUROC under the row `weights`; NaN unless both labels occur."""
        cumulative = np.zeros(len(self._negative_rows) + 1)
        weights[self._negative_rows].cumsum(out=cumulative[1:])
        columns, offsets = self._positive_columns, cumulative[self._column_starts]
        # The weight of the negatives that each positive outranks, with ties counted as half.
        outranked = (cumulative[self._tie_starts] + cumulative[self._tie_ends]) / 2 - offsets[columns]
        positives, column_count = weights[self._positive_rows], len(offsets) - 1
        pairs = np.bincount(columns, positives, column_count) * np.diff(offsets)
        with np.errstate(invalid="ignore"):
            return (np.bincount(columns, positives * outranked, column_count) / pairs).tolist()


class ConfusionRates(NamedTuple):
    """The rates of a confusion matrix; NaN where the denominator is 0.

    With two classes, `recall` is (specificity, sensitivity) and `precision` is (NPV, PPV).
    """

    accuracy: float
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]


def compute_auroc(outcomes: NDArray[np.bool_], scores: NDArray[np.floating]) -> float:
    """Return the area under the ROC curve of `scores`; NaN unless both `outcomes` occur."""
    return Ranking(outcomes, scores).compute_areas()[0]


def estimate_clustered_auroc(
    outcomes: NDArray[np.bool_], scores: NDArray[np.floating], clusters: NDArray[np.integer]
) -> tuple[float, Interval]:
    """Return the AUROC and its 95% interval, from DeLong's placements summed by cluster (Obuchowski, 1997).

    The interval is symmetric in the logit. It is NaN if the AUROC is 0 or 1, or a class has one cluster.

    Args:
        outcomes: [rows], the true classes.
        scores: [rows], higher for the positive class.
        clusters: [rows], each row's patient index.
    """
    auroc, influence = compute_auroc(outcomes, scores), np.zeros(len(scores))
    for mask, sign in ((outcomes, 1), (~outcomes, -1)):
        if not 0 < auroc < 1 or (cluster_count := len(np.unique(clusters[mask]))) < 2:
            return auroc, (np.nan, np.nan)
        others, own = np.sort(sign * scores[~mask]), sign * scores[mask]
        placements = (others.searchsorted(own) + others.searchsorted(own, "right")) / (2 * len(others))
        influence[mask] = (placements - auroc) / len(own) * np.sqrt(cluster_count / (cluster_count - 1))
    odds_factor = np.exp(1.96 * np.linalg.norm(np.bincount(clusters, influence)) / (auroc * (1 - auroc)))
    low, high = (float(auroc / (auroc + (1 - auroc) * odds_factor**power)) for power in (1, -1))
    return auroc, (low, high)


def compute_confusion_matrix(
    labels: NDArray[np.integer] | NDArray[np.bool_],
    predictions: NDArray[np.integer] | NDArray[np.bool_],
    class_count: int,
    weights: RowWeights | None = None,
) -> NDArray[np.number]:
    """Return the row counts by [label, prediction].

    Args:
        labels: [rows], the true class indices.
        predictions: [rows], the predicted class indices.
        class_count: The side of the matrix.
        weights: [rows], summed in place of the counts.
    """
    cells = labels * class_count + predictions
    return np.bincount(cells, weights, class_count**2).reshape(class_count, class_count)


def compute_confusion_rates(confusion: NDArray[np.number]) -> ConfusionRates:
    """Return the accuracy, and each class's recall and precision, of `confusion` [label, prediction]."""
    correct = confusion.diagonal()
    with np.errstate(invalid="ignore"):
        accuracy = float(correct.sum() / confusion.sum())
        return ConfusionRates(accuracy, correct / confusion.sum(1), correct / confusion.sum(0))


def bootstrap_clusters[Key](
    compute_metrics: Callable[[RowWeights], Mapping[Key, float]],
    clusters: NDArray[np.integer],
    *,
    seed: int = 0,
    resample_count: int = RESAMPLE_COUNT,
) -> tuple[dict[Key, float], dict[Key, Interval]]:
    """Return each metric's estimate, and its 95% percentile interval from resampling whole clusters.

    Args:
        compute_metrics: Maps each row's multiplicity in a resample to the metrics, by key. An interval
            omits the resamples in which its metric is NaN.
        clusters: [rows], each row's cluster (patient) index, from 0 and without gaps.
        seed: Of the resampling. Equal seeds and clusters give equal resamples.
        resample_count: With 0, the intervals are NaN.
    """
    estimates = dict(compute_metrics(np.ones(len(clusters))))
    samples = list(map(compute_metrics, resample_clusters(clusters, seed, resample_count)))
    return estimates, {
        key: compute_percentile_interval([sample[key] for sample in samples]) for key in estimates
    }


def resample_clusters(
    clusters: NDArray[np.integer], seed: int = 0, resample_count: int = RESAMPLE_COUNT
) -> Iterator[RowWeights]:
    """Yield each row's multiplicity in `resample_count` resamples of `clusters`, which `seed` determines."""
    rng, cluster_count = np.random.default_rng(seed), clusters.max(initial=-1) + 1
    for _ in range(resample_count):
        draw = np.bincount(rng.integers(cluster_count, size=cluster_count), minlength=cluster_count)
        yield draw[clusters].astype(np.float64)


def compute_percentile_interval(samples: Iterable[float]) -> Interval:
    """Return the central 95% of the `samples` that are not NaN."""
    defined = [sample for sample in samples if sample == sample]
    low, high = np.quantile(defined, [0.025, 0.975]) if defined else (np.nan, np.nan)
    return float(low), float(high)
