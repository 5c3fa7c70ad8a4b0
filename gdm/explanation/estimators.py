"""Both kinds of explanation for any fitted classifier: contributions from shap, and similar cases."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gdm.data.features import BoolArray, FloatArray
from gdm.data.frames import FrameEncoder, convert_array
from gdm.explanation.neighbours import NeighbourArrays, resolve_neighbour_count, search_rows
from gdm.model.risk_model import check_threshold
from gdm.model.scorers import FeatureEncoder
from studystats.common.errors import InputError, format_count, format_names, format_type
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.tables import is_frame

if TYPE_CHECKING:
    import shap

type Scale = Literal["log_odds", "probability"]

# Up to this many features, shap evaluates every coalition.
MAX_EXACT_FEATURES = 10
# A permutation evaluates 2 coalitions for each feature, and one more.
PERMUTATION_COUNT = 10
# A probability nearer to 0 or 1 is clipped, so that its log-odds are finite.
MIN_PROBABILITY = 1e-12
_ADDITIVITY_TOLERANCE = 1e-5
_THRESHOLD_ATTRIBUTES = ("threshold_", "best_threshold_", "threshold")
# A step that transforms each column alone leaves the Shapley values as they are.
_COLUMNWISE_STEPS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "SimpleImputer")


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorExplanations(DisplayableResult):
    """The result of `explain_estimator`. Every array has a row for each case.

    Attributes:
        cases: The cases, as a DataFrame.
        risk: The probability of the second of `classes`.
        threshold: The lowest risk in the high category.
        classes: The estimator's two labels.
        scale: The unit of `baseline` and `contributions`.
        baseline: The estimator's mean output on the background rows.
        contributions: Shapley values, as [cases, features]. They sum from `baseline` to the case's output.
        examples: For each case, the nearest training row whose outcome equals its category.
        matches: That row's position and distance, and the outcomes of the nearest training rows.
    """

    cases: Any
    risk: FloatArray
    threshold: float
    classes: Any
    scale: Scale
    baseline: float
    contributions: FloatArray
    examples: Any
    matches: NeighbourArrays

    @property
    def high(self) -> BoolArray:
        """Whether each case has a risk at or above the threshold."""
        return self.risk >= self.threshold

    def __len__(self) -> int:
        return len(self.risk)

    def to_frame(self) -> Frame:
        """Return a row for each case, with the input's index. `example_index` labels a training row."""
        columns = {
            "risk": self.risk,
            "category": np.where(self.high, "high", "low"),
            **self._label_columns("value"),
            "example_index": self.examples.index.to_flat_index(),
            "neighbours": self.matches.counts,
            "neighbours_with_outcome": self.matches.with_gdm,
        }
        return build_frame(columns, self.cases.index)

    def to_predictions(self, y: Any) -> Frame:
        """Return the table that `studystats.make_study` takes, with both kinds of explanation.

        Participants see each example's values as they are, so round those that could identify a patient.

        Args:
            y: The true label of each case. A case with a missing label is left out of the study.
        """
        labels = build_frame({"y": _align_labels("y", y, self.cases)}, self.cases.index)["y"]
        if not set(labels.dropna()) <= set(self.classes):
            raise InputError(f"y must have the estimator's classes, {self.classes}, and no other label.")
        columns = {
            "truth": labels.eq(self.classes[1]).astype("boolean").mask(labels.isna()).array,
            "risk": 100 * self.risk,
            "advice": np.where(self.high, "high", "low"),
            **self._label_columns("feature"),
            "similar": self.matches.counts,
            "similar_with_outcome": self.matches.with_gdm,
        }
        return build_frame(columns, self.cases.index)

    def to_shap(self) -> "shap.Explanation":  # noqa: UP037 (for inspect.signature)
        """Return the contributions for shap's plots, and for `explanation` of `studystats.make_study`."""
        import shap

        return shap.Explanation(
            self.contributions.copy(),
            base_values=np.full(len(self), self.baseline),
            data=FrameEncoder.from_frame(self.cases).encode_frame(self.cases),
            display_data=self.cases.to_numpy(object, na_value=np.nan),
            feature_names=list(map(str, self.cases.columns)),
        )

    def _label_columns(self, value_prefix: str) -> dict[str, Any]:
        names = self.cases.columns
        return {
            **{f"{value_prefix}:{name}": column.array for name, column in self.cases.items()},
            **{f"contribution:{name}": self.contributions[:, index] for index, name in enumerate(names)},
            **{f"example:{name}": column.array for name, column in self.examples.items()},
        }

    def _format_headline(self) -> str:
        return (
            f"{format_count(len(self), 'case')}, {self.high.sum():,} at high risk of '{self.classes[1]}' "
            f"({self.threshold:.1%} or more); contributions in {self.scale.replace('_', '-')}"
        )


def explain_estimator(
    estimator: Any,
    X: Any,
    X_train: Any,
    y_train: Any,
    *,
    threshold: float | None = None,
    neighbours: int | None = None,
    scale: Scale | None = None,
    background_size: int = 100,
    seed: int = 0,
) -> EstimatorExplanations:
    """Explain a fitted binary classifier, or a pipeline that ends in one, for any outcome.

    The contributions are interventional Shapley values of the columns of `X`. They are exact for the
    background rows with up to 10 columns or a linear or tree model of numbers, else from 10 permutations.
    Distance is in standard deviations, with categories one-hot, and a missing number at the mean.

    Args:
        estimator: It needs `predict_proba`. The risk is that of its second class.
        X: The cases to explain: a DataFrame or an array, as the estimator takes them.
        X_train: The training rows, which supply the background and the similar cases.
        y_train: Their labels.
        threshold: The lowest risk in the high category; by default the one that a `GDMClassifier`, a
            `FixedThresholdClassifier` or a `TunedThresholdClassifierCV` predicts with, and otherwise 0.5.
        neighbours: The number of nearest training rows to count; by default up to 100.
        scale: The unit of the contributions. By default it is "log_odds" if the estimator has a
            `decision_function`, and otherwise "probability", since a forest's risks can be exactly 0.
        background_size: The number of training rows that stand in for an absent feature.
        seed: The random seed of the background and the permutations.

    Raises:
        InputError: `estimator` is not a fitted binary classifier, or the tables do not match.
    """
    import pandas

    _check_estimator(estimator)
    check_threshold(threshold)
    scale = scale or ("log_odds" if hasattr(estimator, "decision_function") else "probability")
    if scale not in ("log_odds", "probability"):
        raise InputError(f"scale must be log_odds or probability, not '{scale}'.")
    if background_size < 1:
        raise InputError(f"background_size must be at least 1, not {background_size}.")
    cases, training = convert_array("X", X), convert_array("X_train", X_train)
    if len(cases.columns) != len(training.columns) or set(cases.columns) != set(training.columns):
        columns = (format_names(list(map(str, frame.columns))) for frame in (cases, training))
        raise InputError("X has the columns {}, but X_train has {}. Give both the same.".format(*columns))
    if not cases.columns.equals(training.columns):
        cases = cases[training.columns]
    labels = _align_labels("y_train", y_train, training)
    if set(labels.tolist()) != set(estimator.classes_):
        raise InputError(f"y_train must have the estimator's classes, {estimator.classes_}, and no other.")
    neighbours = resolve_neighbour_count(neighbours, len(training))

    both = pandas.concat([training, cases], ignore_index=True)
    encoder = FrameEncoder.from_frame(both)
    cohort, values = np.split(encoder.encode_frame(both), [len(training)])

    def build_input(rows: FloatArray) -> Any:
        frame = encoder.decode_values(rows)
        return frame if is_frame(X_train) else frame.to_numpy()

    def predict_risk(rows: FloatArray) -> FloatArray:
        return np.asarray(estimator.predict_proba(build_input(rows)), np.float64)[:, 1]

    risk, rng = predict_risk(values), np.random.default_rng(seed)
    threshold = threshold or _infer_threshold(estimator, build_input(values), risk)
    background = cohort[rng.permutation(len(cohort))[:background_size]]
    baseline = float(_convert_risk(predict_risk(background), scale).mean())
    contributions = None
    if not any(encoder.get_level_labels()):
        totals = _convert_risk(risk, scale) - baseline
        contributions = _explain_by_structure(estimator, build_input(values), build_input(background), totals)
    if contributions is None:
        contributions = _explain_function(
            lambda rows: _convert_risk(predict_risk(rows), scale), values, background, seed
        )
    classes = np.asarray(estimator.classes_)
    cohort_points, case_points = _standardize_values(cohort, values, encoder)
    matches = search_rows(cohort_points, labels == classes[1], case_points, risk >= threshold, neighbours)
    examples = training.iloc[matches.rows]
    return EstimatorExplanations(
        cases.copy(), risk, threshold, classes, scale, baseline, contributions, examples, matches
    )


def _check_estimator(estimator: Any) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"estimator must have predict_proba, which {format_type(estimator)} lacks. Wrap a classifier in "
            "CalibratedClassifierCV; for a gdm.Model, use explain_cases."
        )
    if not hasattr(estimator, "classes_"):
        raise InputError("estimator is not fitted. Call its fit method first.")
    if len(estimator.classes_) != 2:
        raise InputError(f"estimator must have 2 classes, not {len(estimator.classes_)}.")


def _infer_threshold(estimator: Any, cases: Any, risk: FloatArray) -> float:
    """Return the threshold with which `estimator` predicts. `risk` is its output for `cases`."""
    final = estimator
    while hasattr(final, "steps") or hasattr(final, "best_estimator_"):
        final = final.steps[-1][1] if hasattr(final, "steps") else final.best_estimator_
    candidates = (getattr(final, name, None) for name in _THRESHOLD_ATTRIBUTES)
    threshold = next((float(value) for value in candidates if isinstance(value, numbers.Real)), None)
    if threshold is None:
        return 0.5
    # scikit-learn's thresholds may apply to `decision_function`, or to the first class.
    is_predicted = np.asarray(estimator.predict(cases)) == estimator.classes_[1]
    if not 0 < threshold < 1 or (is_predicted != (risk >= threshold)).any():
        raise InputError(
            f"The estimator's threshold, {threshold:g}, is not a probability of its second class, "
            f"'{estimator.classes_[1]}'. Pass threshold, the lowest risk in the high category."
        )
    return threshold


def _align_labels(name: str, labels: Any, frame: Any) -> Any:
    """Return the `labels` of the rows of `frame` as an array. Errors name the argument `name`."""
    if np.shape(labels) != (len(frame),):
        raise InputError(
            f"{name} must have one label for each of {len(frame):,} rows, not {np.shape(labels)}."
        )
    index = labels.index if hasattr(labels, "iloc") else frame.index
    if not index.equals(frame.index) and set(index) == set(frame.index):
        raise InputError(
            f"{name} has its rows in another order than the features. Align them with .loc, or pass an array."
        )
    return np.asarray(labels)


def _convert_risk(risk: FloatArray, scale: Scale) -> FloatArray:
    if scale == "probability":
        return risk
    clipped = risk.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def _explain_by_structure(
    estimator: Any, cases: Any, background: Any, totals: FloatArray
) -> FloatArray | None:
    """Return the contributions to `cases` from shap's explainer of linear or tree models, which is fast.

    The result is None if neither reads `estimator`, or if they do not sum to `totals`, as on another scale.
    """
    import shap

    shape, steps = cases.shape, [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    for step in steps[:-1]:
        if not (type(step).__module__.startswith("sklearn.") and type(step).__name__ in _COLUMNWISE_STEPS):
            return None
        cases, background = step.transform(cases), step.transform(background)
    if cases.shape != shape:
        return None
    cases, background = (
        build_frame(rows).to_numpy(np.float64, na_value=np.nan) for rows in (cases, background)
    )
    masker = shap.maskers.Independent(background, max_samples=len(background))
    if shap.LinearExplainer.supports_model_with_masker(steps[-1], masker):
        values = shap.LinearExplainer(steps[-1], masker).shap_values(cases)
    elif shap.TreeExplainer.supports_model_with_masker(steps[-1], masker):
        explainer = shap.TreeExplainer(steps[-1], masker, feature_perturbation="interventional")
        values = explainer.shap_values(cases, check_additivity=False)
    else:
        return None
    contributions = values[..., -1] if values.ndim == 3 else values
    return contributions if np.abs(contributions.sum(axis=1) - totals).max() < _ADDITIVITY_TOLERANCE else None


def _explain_function(function: Any, values: FloatArray, background: FloatArray, seed: int) -> FloatArray:
    """Return the Shapley values of `function` at `values`, with absent features from `background`."""
    import shap

    masker = shap.maskers.Independent(background, max_samples=len(background))
    # shap's own test is `np.isclose`, which ignores a feature with a tiny scale or a large offset.
    masker.invariants = lambda row: row == masker.data
    if values.shape[1] <= MAX_EXACT_FEATURES:
        return shap.ExactExplainer(function, masker)(values, silent=True).values
    # shap seeds NumPy's global generator, which belongs to the caller.
    state = np.random.get_state()  # noqa: NPY002
    try:
        explainer, count = shap.PermutationExplainer(function, masker, seed=seed), 2 * values.shape[1] + 1
        return explainer(values, max_evals=PERMUTATION_COUNT * count, batch_size=count, silent=True).values
    finally:
        np.random.set_state(state)  # noqa: NPY002


def _standardize_values(cohort: FloatArray, cases: FloatArray, encoder: FrameEncoder) -> list[FloatArray]:
    """Return the coordinates of `cohort` and `cases`, by the means and standard deviations of `cohort`."""
    levels = np.array(list(map(len, encoder.get_level_labels())), np.float64)
    present = np.ma.masked_invalid(cohort)
    scale = np.where(present.max(axis=0) > present.min(axis=0), present.std(axis=0).filled(1), 1)
    standardiser = FeatureEncoder(present.mean(axis=0).filled(0), scale, levels)
    return [
        np.nan_to_num(standardiser.encode_values(values), posinf=0, neginf=0) for values in (cohort, cases)
    ]
