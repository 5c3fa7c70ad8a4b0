"""The grid search, which scores each grid point as GridSearchCV would, with the shared work done once.

Each fold is imputed, scaled and balanced once for the whole grid and both algorithms, and its kernel is
computed once for each gamma.

gamma is 0.015, 0.12 or 1 divided by the feature count, and C is 500 or 5,000 divided by the row count of the
fit. The least gamma is nearly linear. The result is the smoothest setting whose AUROC is within one standard
error of the best.
"""

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.svm import SVC

from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.model.risk_model import Algorithm
from gdm.model.scorers import compute_kernel_sums, compute_rbf_kernel
from gdm.training.pipeline import Hyperparameters, Preprocessor, build_classifier, select_features
from gdm.training.splits import Split
from studystats.inference.discrimination import compute_auroc

Grids = Mapping[Algorithm, Sequence[Hyperparameters]]
# C multiplies a sum over rows, and gamma a sum over features, so both are divided by those counts.
# At the lowest gamma the kernel is nearly linear.
SVM_COSTS = (500, 5000)
SVM_GAMMAS = (0.015, 0.12, 1.0)
LOGISTIC_COSTS = (0.01, 1.0)


def make_grids(algorithm: Algorithm, feature_count: int, row_count: int) -> Grids:
    """Return the grids of `algorithm` and the logistic baseline, each with its smoothest point first.

    `feature_count` and `row_count` describe the training set, after any resampling.
    """
    svm = [
        {"C": float(f"{cost / row_count:.2g}"), "gamma": float(f"{gamma / feature_count:.2g}")}
        for gamma in SVM_GAMMAS
        for cost in SVM_COSTS
    ]
    logistic = [{"C": cost} for cost in LOGISTIC_COSTS]
    return {"svm": svm, "logistic": logistic} if algorithm == "svm" else {"logistic": logistic}


class KernelCache(threading.local):
    """A kernel buffer for each thread, reused so that a fit causes no page faults."""

    _buffer = np.empty(0)

    def compute_kernel(self, rows: FloatArray, gamma: float) -> FloatArray:
        """Return the RBF kernel of `rows` at `gamma`. This thread's next call overwrites it."""
        if len(self._buffer) < len(rows) ** 2:
            self._buffer = np.empty(len(rows) ** 2)
        kernel = self._buffer[: len(rows) ** 2].reshape(len(rows), len(rows))
        for start in range(0, len(rows), 64):
            compute_rbf_kernel(rows[start : start + 64], rows, gamma, out=kernel[start : start + 64])
        return kernel


@dataclass(frozen=True)
class PreparedFold:
    """A split's `train` rows with their `outcomes`, and its `test` rows, as classifier inputs."""

    train: FloatArray
    outcomes: BoolArray
    test: FloatArray

    @property
    def weights(self) -> FloatArray:
        """The row weights of `class_weight="balanced"`, which costs more than a small fit to compute them."""
        return (len(self.outcomes) / 2 / np.bincount(self.outcomes))[self.outcomes.astype(np.intp)]

    def compute_margins(
        self, algorithm: Algorithm, grid: Sequence[Hyperparameters], cache: KernelCache
    ) -> FloatArray:
        """Fit `algorithm` at each point of `grid`, with kernels in `cache`; return [points, test rows]."""
        if algorithm == "logistic":
            classifiers = (
                build_classifier(algorithm, point).fit(self.train, self.outcomes, self.weights)
                for point in grid
            )
            return np.array([self.test @ fitted.coef_[0] + fitted.intercept_[0] for fitted in classifiers])
        by_gamma = itertools.groupby(grid, key=lambda point: point["gamma"])
        return np.vstack(
            [
                self._compute_svm_margins(gamma, [point["C"] for point in group], cache)
                for gamma, group in by_gamma
            ]
        )

    def _compute_svm_margins(self, gamma: float, costs: Sequence[float], cache: KernelCache) -> FloatArray:
        kernel = cache.compute_kernel(self.train, gamma)
        duals, intercepts = np.zeros((len(self.train), len(costs))), np.zeros(len(costs))
        for index, cost in enumerate(costs):
            # libsvm's cache would only copy the kernel.
            svm = SVC(C=cost, kernel="precomputed", cache_size=2)
            svm.fit(kernel, self.outcomes, self.weights)
            duals[svm.support_, index], intercepts[index] = svm.dual_coef_[0], svm.intercept_[0]
        return (compute_kernel_sums(self.test, self.train, duals, gamma) + intercepts).T


def prepare_fold(
    features: Sequence[Feature],
    values: FloatArray,
    outcomes: BoolArray,
    split: Split,
    preprocessor: Preprocessor,
    select: int | None,
) -> PreparedFold:
    """Select `select` of `features`, then apply `preprocessor` to those columns of `values`.

    Both steps are fitted on the training rows of `split`, with their `outcomes`.
    """
    train, test = split
    selected = select_features(features, values[train], outcomes[train], select)
    rows, labels, test_rows = values[train][:, selected], outcomes[train], values[test][:, selected]
    for _, step in preprocessor.build_steps([features[index] for index in selected]):
        if hasattr(step, "fit_resample"):
            rows, labels = step.fit_resample(rows, labels)
        else:
            rows, test_rows = step.fit_transform(rows), step.transform(test_rows)
    return PreparedFold(rows, labels, test_rows)


@dataclass(frozen=True)
class SearchResult:
    """Each grid point's mean AUROC in `scores`, and the held-out `margins` of the `best`, by row."""

    scores: FloatArray
    best: Hyperparameters
    margins: FloatArray


def select_hyperparameters(
    grid: Sequence[Hyperparameters],
    margins: Sequence[FloatArray],
    splits: Sequence[Split],
    outcomes: BoolArray,
) -> SearchResult:
    """Select a point of `grid`, from the `margins` [points, test rows] of `splits` of all `outcomes`."""
    folds = zip(margins, splits, strict=True)
    scores = np.array([[compute_auroc(outcomes[test], row) for row in fold] for fold, (_, test) in folds])
    best = apply_one_standard_error_rule(scores)
    row_order = np.argsort(np.concatenate([test for _, test in splits]))
    held_out = np.concatenate([fold[best] for fold in margins])[row_order]
    return SearchResult(scores.mean(axis=0), grid[best], held_out)


def apply_one_standard_error_rule(scores: FloatArray) -> int:
    """Return the index of the first grid point within one standard error of the best.

    `scores` is [folds, points]. With a weak signal, the highest score is often due to overfitting.
    """
    differences = scores[:, [scores.mean(axis=0).argmax()]] - scores
    standard_error = differences.std(axis=0, ddof=1) / np.sqrt(len(scores))
    return int(np.argmax(differences.mean(axis=0) <= standard_error + 1e-12))
