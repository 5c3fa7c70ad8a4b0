"""The scikit-learn pipeline that gives margins: impute, scale, balance, classify.

imbalanced-learn is slow to import, and is imported only by a pipeline that resamples.

Selection keeps the features with the least p-value against the outcome: the F test, or chi-squared for a
category. Imputation is by the median or the mode. A SMOTE row takes the category of its nearer parent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from gdm.data.features import BoolArray, Feature, FloatArray, IndexArray
from gdm.model.risk_model import Algorithm
from gdm.model.scorers import FeatureEncoder, compute_kernel_sums
from gdm.training.splits import SMOTE_NEIGHBOUR_COUNT

Hyperparameters = Mapping[str, float]
Balance = Literal["weights", "smote"]


class Standardiser(TransformerMixin, BaseEstimator):
    """Impute the median or the mode of each of `features`, then standardise all but categories.

    The result equals that of SimpleImputer and StandardScaler, but the column order is preserved, and the
    scaling is the `FeatureEncoder` that the model file stores.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features

    def fit(self, values: FloatArray, outcomes: object = None) -> Standardiser:
        present = [column[~np.isnan(column)] for column in values.T]
        self.fill_ = np.array(list(map(_compute_fill_value, self.features, present, strict=True)))
        filled = self.impute_missing(values)
        levels = np.array([len(feature.levels) for feature in self.features], dtype=np.float64)
        scale = np.where((levels > 0) | (np.ptp(filled, axis=0) == 0), 1, filled.std(axis=0))
        self.encoder_ = FeatureEncoder(np.where(levels > 0, 0, filled.mean(axis=0)), scale, levels)
        return self

    def impute_missing(self, values: FloatArray) -> FloatArray:
        return np.where(np.isnan(values), self.fill_, values)

    def compute_coordinates(self, values: FloatArray) -> FloatArray:
        return self.encoder_.encode_values(self.impute_missing(values))

    def transform(self, values: FloatArray) -> FloatArray:
        return (
            self.impute_missing(np.asarray(values, dtype=np.float64)) - self.encoder_.centre
        ) / self.encoder_.scale


def _compute_fill_value(feature: Feature, present: FloatArray) -> float:
    if not len(present):
        return 0.0
    return float(
        np.median(present) if feature.kind == "number" else np.bincount(present.astype(int)).argmax()
    )


@dataclass(frozen=True)
class Preprocessor:
    """The steps before the classifier. `max_class_rows`, unless None, caps the rows of each outcome.

    The classifier weights the outcomes equally, which changes nothing if `balance` is "smote".
    """

    max_class_rows: int | None
    seed: int
    balance: Balance = "weights"

    def build_steps(self, features: Sequence[Feature]) -> list[tuple[str, Any]]:
        """Return the named, unfitted steps for `features`."""
        levels = np.array([len(feature.levels) for feature in features], dtype=np.float64)
        one_hot = FeatureEncoder(np.zeros(len(features)), np.ones(len(features)), levels)
        steps = [
            ("standardise", Standardiser(features)),
            ("encode", FunctionTransformer(one_hot.encode_values)),
        ]
        if self.max_class_rows:
            from imblearn.under_sampling import RandomUnderSampler

            subsample = RandomUnderSampler(sampling_strategy=self._get_class_sizes, random_state=self.seed)
            steps.insert(1, ("subsample", subsample))
        if self.balance == "smote":
            from imblearn import FunctionSampler

            steps.append(
                ("oversample", FunctionSampler(func=self._apply_smote, kw_args={"one_hot": one_hot}))
            )
        return steps

    def _get_class_sizes(self, outcomes: BoolArray) -> dict[bool, int]:
        return {
            outcome: min(int(np.sum(outcomes == outcome)), self.max_class_rows or len(outcomes))
            for outcome in (False, True)
        }

    def _apply_smote(
        self, coordinates: FloatArray, outcomes: BoolArray, one_hot: FeatureEncoder
    ) -> tuple[FloatArray, BoolArray]:
        """Interpolate `coordinates` of the rarer of `outcomes`, yes/no features included.

        A category of `one_hot` takes the nearer parent's level, since the model file stores level indices.
        """
        from imblearn.over_sampling import SMOTE

        smote = SMOTE(k_neighbors=SMOTE_NEIGHBOUR_COUNT, random_state=self.seed)
        coordinates, outcomes = smote.fit_resample(coordinates, outcomes)
        for mask in one_hot.get_feature_mask().T[one_hot.levels > 0]:
            coordinates[:, mask] = np.eye(mask.sum())[coordinates[:, mask].argmax(axis=1)]
        return coordinates, outcomes


def build_classifier(algorithm: Algorithm, hyperparameters: Hyperparameters, **options: Any) -> Any:
    """Return an unfitted classifier of `algorithm` with `hyperparameters` and scikit-learn's `options`."""
    return (
        SVC(**hyperparameters, **options)
        if algorithm == "svm"
        else LogisticRegression(solver="newton-cholesky", **hyperparameters, **options)
    )


def build_balanced_pipeline(
    features: Sequence[Feature],
    preprocessor: Preprocessor,
    algorithm: Algorithm,
    hyperparameters: Hyperparameters,
) -> Pipeline:
    """Return an unfitted pipeline for `features`: `preprocessor`, then `algorithm` at `hyperparameters`."""
    classifier = build_classifier(algorithm, hyperparameters, class_weight="balanced")
    steps = [*preprocessor.build_steps(features), ("classify", classifier)]
    if not any(hasattr(step, "fit_resample") for _, step in steps):
        return Pipeline(steps)
    import imblearn.pipeline

    return imblearn.pipeline.Pipeline(steps)


def compute_pipeline_margins(balanced: Pipeline, values: FloatArray) -> FloatArray:
    """Return `balanced.decision_function(values)`; for an SVM by matrix products, which are faster."""
    fitted, coordinates = balanced[-1], balanced[0].compute_coordinates(values)
    if not isinstance(fitted, SVC):
        return fitted.decision_function(coordinates)
    sums = compute_kernel_sums(coordinates, fitted.support_vectors_, fitted.dual_coef_[0], fitted.gamma)
    return sums + fitted.intercept_[0]


def select_features(
    features: Sequence[Feature], values: FloatArray, outcomes: BoolArray, count: int | None
) -> IndexArray:
    """Return the sorted indices of the `count` `features` whose `values` best predict `outcomes`.

    They are ranked by univariate p-value. If `count` is None, all are returned.
    """
    if count is None or count >= len(features):
        return np.arange(len(features))
    log_p = np.zeros(len(features))
    for index, (feature, column) in enumerate(zip(features, values.T, strict=True)):
        present = ~np.isnan(column)
        present_values, outcome = column[present], outcomes[present]
        if len(np.unique(present_values)) < 2 or len(np.unique(outcome)) < 2:
            continue
        if feature.kind == "category":
            p = stats.chi2_contingency(stats.contingency.crosstab(present_values, outcome).count).pvalue
        else:
            p = f_classif(present_values[:, None], outcome)[1][0]
        # In a large cohort many p-values are 0; the correlation then orders them.
        log_p[index] = np.log(max(p, 1e-300)) - abs(np.corrcoef(present_values, outcome)[0, 1]) * (p < 1e-300)
    return np.sort(np.argsort(log_p, kind="stable")[:count])
