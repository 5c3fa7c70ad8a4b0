"""The procedure of `train` as a scikit-learn estimator."""

import numbers
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from gdm.data.cohort import Cohort
from gdm.data.cohort_reader import MAX_LEVELS
from gdm.data.features import FloatArray
from gdm.data.frames import FrameEncoder, infer_feature
from gdm.model.risk_model import Algorithm, check_threshold
from gdm.training.pipeline import Balance, compute_pipeline_margins, select_features
from gdm.training.search import KernelCache, prepare_fold, select_hyperparameters
from gdm.training.splits import SEARCH_FOLD_COUNT, make_group_splits
from gdm.training.trainer import compute_default_threshold, fit_calibrated_pipeline, plan_search
from studystats.common.errors import InputError
from studystats.common.html.display import build_frame
from studystats.common.tables import format_cells, is_frame


class GDMClassifier(ClassifierMixin, BaseEstimator):
    """The model of `train`, for `clone`, `cross_val_score`, `GridSearchCV` and pipelines.

    `fit` imputes, scales, balances, searches the hyperparameters and calibrates as `train` does, without its
    outer cross-validation. A DataFrame's text and categorical columns are categories. Unlike a `Model`, it
    converts no units, and gives a risk for values that are missing or outside the training range.

    Args:
        algorithm: "svm", with an RBF kernel and up to 12 features, or "logistic".
        balance: "weights" weights the two outcomes equally; "smote" is the paper's oversampling.
        select: The number of features to select; by default all are used.
        threshold: The risk from which `predict` gives `classes_[1]`; None for the prevalence, as in `train`.
        random_state: The seed of the search's splits and of any resampling.

    Attributes:
        classes_: The two labels, sorted. The risk is that of the second.
        best_params_: The hyperparameters that the search selected.
        threshold_: The threshold in use.
        selected_: The indices of the columns that the model uses.
    """

    def __init__(
        self,
        algorithm: Algorithm = "svm",
        *,
        balance: Balance = "weights",
        select: int | None = None,
        threshold: float | None = 0.5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.algorithm, self.balance, self.select = algorithm, balance, select
        self.threshold, self.random_state = threshold, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.input_tags.allow_nan = False, True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: The features, as [rows, features], with NaN for a missing value.
            y: Each row's outcome, which has two labels.
            groups: Each row's patient id, so that a patient's rows stay in one fold of the search.
        """
        check_threshold(self.threshold)
        cohort = self._build_cohort(X, y, groups)
        seed = self.random_state
        seed = int(seed if isinstance(seed, numbers.Integral) else check_random_state(seed).randint(2**31))
        grids, preprocessor = plan_search(cohort, self.algorithm, self.select, seed, self.balance)
        features, values, outcomes = cohort.features, cohort.values, cohort.outcomes
        is_positive = np.bincount(cohort.groups, outcomes) > 0
        fold_count = min(SEARCH_FOLD_COUNT, int(is_positive.sum()), int((~is_positive).sum()))
        if fold_count < 2:
            raise InputError("y needs at least 2 distinct patients in each class, to calibrate the risks.")
        splits = make_group_splits(outcomes, cohort.groups, fold_count, seed)
        grid, cache = grids[self.algorithm], KernelCache()
        folds = (
            prepare_fold(features, values, outcomes, split, preprocessor, self.select) for split in splits
        )
        margins = [fold.compute_margins(self.algorithm, grid, cache) for fold in folds]
        search = select_hyperparameters(grid, margins, splits, outcomes)
        self.selected_ = select_features(features, values, outcomes, self.select)
        selected = Cohort(tuple(features[i] for i in self.selected_), values[:, self.selected_], outcomes)
        self.pipeline_, self.calibration_ = fit_calibrated_pipeline(
            selected, preprocessor, self.algorithm, search
        )
        self.best_params_ = dict(search.best)
        self.threshold_ = self.threshold or compute_default_threshold(outcomes)
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Return the log-odds of `classes_[1]` for each row of `X`, whatever the `threshold`."""
        check_is_fitted(self)
        values = validate_data(
            self, self._encode_input(X), reset=False, dtype=np.float64, ensure_all_finite="allow-nan"
        )[:, self.selected_]
        return self.calibration_.compute_log_odds(values, compute_pipeline_margins(self.pipeline_, values))

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the calibrated probability of each of `classes_` for each row of `X`."""
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Any:
        """Return `classes_[1]` for each row of `X` whose risk reaches `threshold_`, else `classes_[0]`."""
        is_high = self.predict_proba(X)[:, 1] >= self.threshold_
        return self.classes_[is_high.astype(np.intp)]

    def _encode_input(self, X: Any) -> Any:
        """Return `X` with numbers for its categories, if the model was fitted on a DataFrame with any."""
        if not (self.encoder_ and any(self.encoder_.get_level_labels())):
            return X
        if not is_frame(X):
            raise InputError("X must be a DataFrame, since the model was fitted on one with categories.")
        if list(X.columns) != list(self.encoder_.dtypes.index):
            raise InputError(f"X must have the columns of fit, in order: {list(self.encoder_.dtypes.index)}.")
        return build_frame(self.encoder_.encode_frame(X), columns=X.columns)

    def _build_cohort(self, X: Any, y: Any, groups: Any) -> Cohort:
        """Validate the arguments of `fit`, and set the attributes that describe them."""
        self.encoder_ = FrameEncoder.from_frame(X) if is_frame(X) else None
        values, y = validate_data(
            self, self._encode_input(X), y, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        check_classification_targets(y)
        check_consistent_length(y, groups)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise InputError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Training needs rows with the outcome and without.")
        names = map(str, X.columns if is_frame(X) else range(values.shape[1]))
        levels = self.encoder_.get_level_labels() if self.encoder_ else [()] * values.shape[1]
        features = tuple(map(infer_feature, names, values.T, levels, strict=True))
        for feature in features:
            if len(feature.levels) > MAX_LEVELS:
                raise InputError(
                    f"The column '{feature.name}' is not numeric, and has {len(feature.levels):,} values; a "
                    f"category may have {MAX_LEVELS}. Drop it, or parse it with read_cohort(...).to_frame()."
                )
        return Cohort(
            features, values, y == self.classes_[1], None if groups is None else format_cells(groups)
        )
