"""Training: nested cross-validation to measure performance, then the same procedure on every row."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from gdm.data.cohort import MAX_COHORT_ROWS, Cohort
from gdm.data.cohort_reader import read_cohort
from gdm.data.features import BoolArray, Feature, FloatArray, IndexArray
from gdm.model.risk_model import Algorithm, Model, check_threshold, compute_supported_ranges
from gdm.model.scorers import KernelScorer, LinearScorer, compute_coalition_weights
from gdm.training.calibration import Calibration, fit_calibration
from gdm.training.level_calibration import LevelCalibration, evaluate_levels
from gdm.training.metrics import Performance, Predictions, compare_predictions, evaluate_predictions
from gdm.training.pipeline import (
    Balance,
    Hyperparameters,
    Preprocessor,
    build_balanced_pipeline,
    compute_pipeline_margins,
    select_features,
)
from gdm.training.risk_pipeline import build_risk_pipeline
from gdm.training.search import (
    Grids,
    KernelCache,
    SearchResult,
    make_grids,
    prepare_fold,
    select_hyperparameters,
)
from gdm.training.splits import SEARCH_FOLD_COUNT, Split, check_class_counts, make_group_splits
from studystats.common.errors import InputError
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import TableSource
from studystats.inference.calibration import compute_sigmoid
from studystats.inference.discrimination import Interval

MAX_SVM_FEATURES = 12
# The maximum rows of each outcome in one fit.
MAX_CLASS_ROWS = {"svm": 3000, "logistic": 20_000}
# Each support vector has a weight for every coalition, so many features allow fewer rows.
MAX_SVM_BYTES = 98 * 10**6
# Each worker holds a kernel of up to 290 MB.
MAX_WORKERS = 4
UNSTATED_POPULATION = "Not stated (set with gdm-train --population)"
SUBSAMPLE_NOTE_PREFIX = "Each fit used a random subsample"


@dataclass(frozen=True, repr=False)
class Training(DisplayableResult):
    """The result of `train`.

    Attributes:
        model: The model that was fitted on every row.
        pipeline: The same model as a fitted scikit-learn pipeline. It takes an array of `model.features`, or
            a data frame, whose columns it matches by name. Its `predict` applies `model.threshold`.
        cohort: The training cohort, with only the selected features.
        predictions: Out-of-fold predictions by algorithm, always including logistic regression.
        performance: The measures of `predictions`, by algorithm.
        auroc_gain: The SVM's AUROC minus that of logistic regression, with its interval; None without an SVM.
        grid: The hyperparameters that were searched.
        search: The result of the search on every row.
        folds: The number of outer folds.
        seed: The random seed.
        notes: Warnings to show with the results.
        balance: How the outcomes were balanced.
        levels: The calibration of the model's out-of-fold risks within each level of each feature.
        candidate_features: The features before selection.
    """

    model: Model
    pipeline: Pipeline
    cohort: Cohort
    predictions: dict[str, Predictions]
    performance: dict[str, Performance]
    auroc_gain: tuple[float, Interval] | None
    grid: Sequence[Hyperparameters]
    search: SearchResult
    folds: int
    seed: int
    notes: list[str]
    balance: Balance
    levels: list[LevelCalibration]
    candidate_features: tuple[Feature, ...]

    @property
    def parameter_count(self) -> int:
        """The number of coefficients that `candidate_features` would have in a regression."""
        return sum(max(1, len(feature.levels) - 1) for feature in self.candidate_features)

    def to_frame(self) -> Frame:
        """Return each row's outcome, and its out-of-fold risk and category, with the index of `cohort`."""
        predictions = self.predictions[self.model.algorithm]
        category = np.where(predictions.high, "high", "low")
        columns = {"outcome": predictions.outcomes, "risk": predictions.risk, "category": category}
        return build_frame(columns, self.cohort.index)

    def _build_display_frame(self) -> Frame:
        return self.performance[self.model.algorithm].to_frame()

    def _format_headline(self) -> str:
        algorithm = self.model.algorithm
        return f"{algorithm}, out of fold: {self.performance[algorithm]._format_headline()}"

    def _list_notices(self) -> list[str]:
        return [*self.notes, *self.model.list_statements()]


@dataclass(frozen=True)
class NestedSplits:
    """A run's splits and grids. `inner` has each outer fold's splits, then those of the final search."""

    outer: list[Split]
    inner: list[list[Split]]
    grids: Grids
    preprocessor: Preprocessor


def make_nested_splits(
    cohort: Cohort,
    algorithm: Algorithm,
    *,
    select: int | None,
    folds: int,
    seed: int,
    balance: Balance = "weights",
) -> NestedSplits:
    """Validate `cohort`, `algorithm`, `select`, `folds` and `balance`; return the splits for `seed`."""
    if not 2 <= folds <= 20:
        raise InputError(f"--folds must be from 2 to 20, not {folds}.")
    grids, preprocessor = plan_search(cohort, algorithm, select, seed, balance)
    outcomes, groups = cohort.outcomes, cohort.groups
    check_class_counts(outcomes, groups, folds)
    outer = make_group_splits(outcomes, groups, folds, seed)
    inner = [
        [
            (rows[inner_train], rows[inner_test])
            for inner_train, inner_test in make_group_splits(
                outcomes[rows], groups[rows], SEARCH_FOLD_COUNT, seed
            )
        ]
        for rows in [*(train for train, _ in outer), np.arange(len(cohort))]
    ]
    return NestedSplits(outer, inner, grids, preprocessor)


def plan_search(
    cohort: Cohort, algorithm: Algorithm, select: int | None, seed: int, balance: Balance
) -> tuple[Grids, Preprocessor]:
    """Validate `cohort`, `algorithm`, `select` and `balance`; return the grids and the steps with `seed`."""
    if algorithm not in ("svm", "logistic"):
        raise InputError(f"The algorithm must be svm or logistic, not '{algorithm}'.")
    if balance not in ("weights", "smote"):
        raise InputError(f"balance must be weights or smote, not '{balance}'.")
    if select is not None and not 1 <= select <= len(cohort.features):
        raise InputError(f"--select must be from 1 to the number of features, {len(cohort.features)}.")
    feature_count = select or len(cohort.features)
    if algorithm == "svm" and feature_count > MAX_SVM_FEATURES:
        raise InputError(
            f"An SVM's exact explanation allows {MAX_SVM_FEATURES} features, not {feature_count}. "
            f"Name fewer, or use --select {MAX_SVM_FEATURES} or --algorithm logistic."
        )
    if len(cohort) > MAX_COHORT_ROWS:
        raise InputError(f"A cohort may have {MAX_COHORT_ROWS:,} rows, not {len(cohort):,}.")
    max_class_rows = MAX_CLASS_ROWS[algorithm]
    if algorithm == "svm":
        max_vector_count = (MAX_SVM_BYTES - len(cohort) * (8 * feature_count + 1)) // (
            8 * (2**feature_count + feature_count)
        )
        max_class_rows = min(max_class_rows, max_vector_count // 2)
    class_counts = np.bincount(cohort.outcomes)
    fitted_counts = np.minimum(class_counts, max_class_rows)
    row_count = int(2 * fitted_counts.max() if balance == "smote" else fitted_counts.sum())
    preprocessor = Preprocessor(
        max_class_rows if max_class_rows < class_counts.max() else None, seed, balance
    )
    return make_grids(algorithm, feature_count, row_count), preprocessor


def compute_default_threshold(outcomes: BoolArray) -> float:
    """Return the prevalence of `outcomes`, rounded as it is printed. It maximises balanced accuracy."""
    return float(np.clip(round(outcomes.mean(), 3), 0.001, 0.999))


def fit_calibrated_pipeline(
    cohort: Cohort, preprocessor: Preprocessor, algorithm: Algorithm, search: SearchResult
) -> tuple[Pipeline, Calibration]:
    """Fit `preprocessor` and `algorithm` to `cohort` at the best point of `search`, and calibrate them."""
    features, values, outcomes = cohort.features, cohort.values, cohort.outcomes
    balanced = build_balanced_pipeline(features, preprocessor, algorithm, search.best).fit(values, outcomes)
    margins = compute_pipeline_margins(balanced, values)
    return balanced, fit_calibration(algorithm, features, values, outcomes, search.margins, margins)


def train(
    cohort: Cohort | TableSource,
    *,
    algorithm: Algorithm = "svm",
    balance: Balance = "weights",
    select: int | None = None,
    folds: int = 5,
    threshold: float | None = None,
    population: str | None = None,
    outcome_definition: str | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Training:
    """Train, calibrate and evaluate a model, after Du et al. (Sci Rep 12:1170, 2022).

    It departs from the paper in four ways: missing values get the median, the outcomes are balanced by
    weights, the search maximises AUROC, and risks are calibrated on real rows.

    Args:
        cohort: The training data; or a DataFrame or table that `read_cohort` reads with no options.
        algorithm: "svm", with an RBF kernel, or "logistic".
        balance: "weights" weights the two outcomes equally; "smote" is the paper's oversampling.
        select: The number of features to select, within each fold; by default all are used.
        folds: The number of outer folds.
        threshold: The lowest risk in the high category; by default, the cohort's prevalence, to 0.1%.
        population: The women that the model is intended for. Every output prints it.
        outcome_definition: How GDM was diagnosed. Every output prints it.
        seed: The random seed of the splits, the resampling and the bootstrap.
        progress: Tracks the fits.

    Raises:
        InputError: An argument is out of range, or `cohort` has too few women with either outcome.
    """
    check_threshold(threshold)
    cohort = cohort if isinstance(cohort, Cohort) else read_cohort(cohort, progress=progress)
    nested = make_nested_splits(cohort, algorithm, select=select, folds=folds, seed=seed, balance=balance)
    threshold = threshold or compute_default_threshold(cohort.outcomes)
    selected = select_features(cohort.features, cohort.values, cohort.outcomes, select)
    selected_cohort = dataclasses.replace(
        cohort,
        features=tuple(cohort.features[index] for index in selected),
        values=cohort.values[:, selected],
    )
    complete_rows = _find_complete_rows(selected_cohort)
    with (
        # scikit-learn's threads each save and restore the filters, and can leave another thread's behind.
        warnings.catch_warnings(),
        threadpool_limits(1),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        progress.track_task("Training", (folds + 1) * (SEARCH_FOLD_COUNT + 1)) as advance,
    ):
        searches, predictions = _cross_validate(cohort, nested, select, threshold, advance)
        search = searches[algorithm]
        balanced, calibration = fit_calibrated_pipeline(
            selected_cohort, nested.preprocessor, algorithm, search
        )
        scorer = _build_scorer(balanced, calibration, selected_cohort.values)
        performance: dict[str, Performance] = {}
        if algorithm == "svm":
            performance["svm"], performance["logistic"], gain = compare_predictions(
                predictions["svm"], predictions["logistic"], seed=seed
            )
        else:
            performance["logistic"], gain = evaluate_predictions(predictions["logistic"], seed=seed), None
    default_population = "Simulated women" if cohort.simulated else UNSTATED_POPULATION
    model = Model(
        selected_cohort.features,
        scorer,
        threshold,
        compute_supported_ranges(selected_cohort.features, selected_cohort.values),
        selected_cohort.values[complete_rows],
        selected_cohort.outcomes[complete_rows],
        population or default_population,
        outcome_definition or f"Gestational diabetes, as in the cohort's column '{cohort.outcome_name}'",
        cohort.simulated,
        performance[algorithm].to_record(),
    )
    return Training(
        model,
        build_risk_pipeline(model.features, balanced, calibration, threshold),
        selected_cohort,
        predictions,
        performance,
        gain,
        nested.grids[algorithm],
        search,
        folds,
        seed,
        _list_notes(cohort, selected_cohort, nested, performance[algorithm]),
        balance,
        evaluate_levels(model.features, selected_cohort.values, predictions[algorithm]),
        cohort.features,
    )


def _map_in_threads[Result](
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield `function(*job)` for each of `jobs`, in order. libsvm and NumPy release the GIL."""
    parallel = Parallel(min(joblib.cpu_count(), MAX_WORKERS), backend="threading", return_as="generator")
    return parallel(delayed(function)(*job) for job in jobs)


def _cross_validate(
    cohort: Cohort,
    nested: NestedSplits,
    select: int | None,
    threshold: float,
    advance: Callable[[float], None],
) -> tuple[dict[Algorithm, SearchResult], dict[str, Predictions]]:
    """Return the final search of each algorithm, and its out-of-fold prediction for every row."""
    cache = KernelCache()

    def compute_margins(split: Split, grids: Grids) -> dict[Algorithm, FloatArray]:
        fold = prepare_fold(
            cohort.features, cohort.values, cohort.outcomes, split, nested.preprocessor, select
        )
        margins = {name: fold.compute_margins(name, grid, cache) for name, grid in grids.items()}
        advance(1)
        return margins

    inner_jobs = [(split, nested.grids) for splits in nested.inner for split in splits]
    results = itertools.batched(_map_in_threads(compute_margins, inner_jobs), SEARCH_FOLD_COUNT, strict=True)
    searches = []
    for splits, inner_margins in zip(nested.inner, list(results), strict=True):
        searches.append(
            {
                name: select_hyperparameters(
                    grid, [fold[name] for fold in inner_margins], splits, cohort.outcomes
                )
                for name, grid in nested.grids.items()
            }
        )

    risk = {name: np.empty(len(cohort)) for name in nested.grids}
    best_grids = [
        {name: [search.best] for name, search in fold_searches.items()} for fold_searches in searches
    ]
    # Calibration needs the margins of the training rows too.
    outer_splits = [(train, np.arange(len(cohort))) for train, _ in nested.outer]
    outer_margins = _map_in_threads(compute_margins, zip(outer_splits, best_grids, strict=False))
    for margins, (train, test), fold_searches in zip(outer_margins, nested.outer, searches, strict=False):
        selected = select_features(cohort.features, cohort.values[train], cohort.outcomes[train], select)
        features, values = [cohort.features[index] for index in selected], cohort.values[:, selected]
        for name, search in fold_searches.items():
            (row_margins,) = margins[name]
            calibration = fit_calibration(
                name, features, values[train], cohort.outcomes[train], search.margins, row_margins[train]
            )
            risk[name][test] = compute_sigmoid(calibration.compute_log_odds(values[test], row_margins[test]))
    return searches[-1], {
        name: Predictions(cohort.outcomes, risk[name], risk[name] >= threshold, cohort.groups)
        for name in risk
    }


def _build_scorer(
    balanced: Pipeline, calibration: Calibration, values: FloatArray
) -> KernelScorer | LinearScorer:
    """Convert `balanced` and `calibration` to a NumPy scorer, with `values` as the Shapley background."""
    fitted, encoder, cohort = balanced[-1], balanced[0].encoder_, balanced[0].impute_missing(values)
    slope, means = calibration.slope, encoder.encode_values(cohort).mean(axis=0)
    intercept = float(slope * fitted.intercept_[0] + calibration.intercept)
    if not hasattr(fitted, "support_vectors_"):
        return LinearScorer(encoder, slope * fitted.coef_[0] + calibration.offsets, means, intercept)
    vectors = encoder.decode_coordinates(fitted.support_vectors_)
    order = np.lexsort(vectors.T)
    vectors, duals = vectors[order], slope * fitted.dual_coef_[0, order]
    parts = [
        (encoder, fitted.gamma, vectors[part], duals[part], cohort)
        for part in np.array_split(np.arange(len(order)), 8)
    ]
    weights = np.hstack(list(_map_in_threads(compute_coalition_weights, parts)))
    return KernelScorer(
        encoder, weights, vectors, fitted.gamma, LinearScorer(encoder, calibration.offsets, means, intercept)
    )


def _find_complete_rows(cohort: Cohort) -> IndexArray:
    """Return the indices of the complete rows of `cohort`, sorted by value to hide the table's order."""
    rows = np.flatnonzero(~np.isnan(cohort.values).any(axis=1))
    if len(np.unique(cohort.outcomes[rows])) < 2:
        missing_counts = np.isnan(cohort.values).sum(axis=0)
        raise InputError(
            "Examples need complete rows, with GDM and without. Leave out a feature with missing values:",
            (
                f"{feature.name}: {count:,} of {len(cohort):,} missing"
                for feature, count in zip(cohort.features, missing_counts, strict=True)
                if count
            ),
        )
    return rows[np.lexsort([*cohort.values[rows].T, cohort.outcomes[rows]])]


def _list_notes(
    cohort: Cohort, selected_cohort: Cohort, nested: NestedSplits, performance: Performance
) -> list[str]:
    notes = []
    if not performance.ci["auroc"][0] > 0.5:
        notes.append(
            "The AUROC's interval reaches 0.5: this cohort does not show the model to be better than chance."
        )
    if performance.auroc > 0.95:
        notes.append("The AUROC is over 0.95: check that no feature was measured after the outcome.")
    if copy_count := len(cohort) - len(np.unique(cohort.copies)):
        notes.append(
            f"Rows that repeat another row stayed in its fold ({copy_count:,} of {len(cohort):,}). They "
            "count in the prevalence and the risks, so remove them if the table was oversampled."
        )
    if nested.preprocessor.max_class_rows:
        notes.append(
            f"{SUBSAMPLE_NOTE_PREFIX} of at most {nested.preprocessor.max_class_rows:,} "
            "rows of each outcome. Scaling, calibration, evaluation and the explanations used every row."
        )
    if missing_count := int(np.isnan(selected_cohort.values).any(axis=1).sum()):
        notes.append(
            f"{missing_count:,} rows have missing values, which were imputed for training. "
            "They are never shown as examples."
        )
    if dropped := [feature.name for feature in cohort.features if feature not in selected_cohort.features]:
        notes.append(f"Feature selection left out: {', '.join(dropped)}.")
    return notes
