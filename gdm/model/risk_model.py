"""A trained model: its scorer, its intended population, and the inputs that it supports.

A feature's supported range is the training cohort's, less the most extreme 0.1% (at least one value) at each
end, widened by a quarter of a standard deviation. A category's value that no complete training row has is
unsupported. So is, for an SVM, a case whose kernel with every complete training row is under 0.1.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypedDict

import numpy as np

from gdm.data.cases import MISSING_PROBLEM, PROBLEM_SEPARATOR
from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.data.groups import exceeds_chance
from gdm.model.scorers import KernelScorer, LinearScorer, compute_squared_distances
from studystats.common.errors import InputError, format_type
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.inference.calibration import compute_sigmoid

DEMONSTRATION_NOTICE = (
    "Demonstration model, not for patient care: it was trained on simulated women, "
    "and its examples are simulated."
)
# If a case's kernel with every training row is below this, an RBF SVM's intercept dominates its output.
MIN_KERNEL_VALUE = 0.1
Algorithm = Literal["svm", "logistic"]
OUTLIER_REASON = (
    "each value is in range, but no woman in the training cohort is near this combination of them"
)


class PerformanceRecord(TypedDict):
    """The keys of `performance` in the model file, and of the measures in gdm-train's JSON.

    See `Performance`. An undefined measure is NaN, which is None once it has been stored.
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
    ppv: float | None
    npv: float | None
    accuracy: float
    balanced_accuracy: float
    calibration_slope: float | None
    calibration_intercept: float | None
    ci: dict[str, tuple[float | None, float | None]]


@dataclass(frozen=True, repr=False)
class Model(DisplayableResult):
    """Everything that explaining a case needs.

    Attributes:
        features: The inputs, in column order.
        scorer: Computes log-odds and contributions.
        threshold: The lowest risk in the high category.
        supported: The lowest and highest value of each feature that gets a risk, as [2, features].
        values: The training rows that have no missing value, as [rows, features].
        outcomes: Whether each row of `values` had GDM.
        population: The women that the model is intended for.
        outcome_definition: How GDM was diagnosed.
        simulated: Whether the training cohort was simulated.
        performance: The out-of-fold performance.
        name: The name of the file that it was loaded from, if any.
    """

    features: tuple[Feature, ...]
    scorer: KernelScorer | LinearScorer
    threshold: float
    supported: FloatArray
    values: FloatArray
    outcomes: BoolArray
    population: str
    outcome_definition: str
    simulated: bool
    performance: PerformanceRecord
    name: str = ""

    @property
    def algorithm(self) -> Algorithm:
        """`svm` or `logistic`."""
        return "svm" if isinstance(self.scorer, KernelScorer) else "logistic"

    @property
    def baseline_risk(self) -> float:
        """The risk at the training cohort's mean log-odds, from which contributions start."""
        return float(compute_sigmoid(self.scorer.baseline))

    @property
    def is_better_than_chance(self) -> bool:
        """Whether the 95% interval of the out-of-fold AUROC is above 0.5."""
        return (self.performance["ci"]["auroc"][0] or 0) > 0.5

    @cached_property
    def coordinates(self) -> FloatArray:
        """The standardised `values`. Cached, since the neighbour search and each what-if curve need them."""
        return self.scorer.encoder.encode_values(self.values)

    def list_statements(self) -> list[str]:
        """Return the lines that every output prints: a notice if simulated, the population, the outcome."""
        lines = [f"Population: {self.population}", f"Outcome: {self.outcome_definition}"]
        return [DEMONSTRATION_NOTICE, *lines] if self.simulated else lines

    def to_frame(self) -> Frame:
        """Return each feature's label, kind and unit, and the `low` and `high` ends of a number's range."""
        rows = [
            (
                feature.label,
                feature.kind,
                feature.unit,
                *(ends if feature.kind == "number" else [math.nan] * 2),
            )
            for feature, ends in zip(self.features, self.supported.T, strict=True)
        ]
        names = [feature.name for feature in self.features]
        return build_frame(rows, names, ["label", "kind", "unit", "low", "high"])

    def _format_headline(self) -> str:
        return (
            f"{self.algorithm} of {len(self.features)} features, trained on {self.performance['n']:,} "
            f"{'simulated ' * self.simulated}rows; AUROC {self.performance['auroc']:.3f}, "
            f"threshold {self.threshold:.1%}"
        )

    def _list_notices(self) -> list[str]:
        return self.list_statements()

    def to_record(self) -> dict[str, object]:
        """Return the `model` object of the JSON outputs."""
        return {
            "algorithm": self.algorithm,
            "features": [feature.name for feature in self.features],
            "population": self.population,
            "outcome_definition": self.outcome_definition,
            "simulated": self.simulated,
            "notice": DEMONSTRATION_NOTICE if self.simulated else None,
        }

    def make_example_case(self) -> dict[str, object]:
        """Return a case to copy: the training rows' median of each number, and mode of each other feature."""
        case: dict[str, object] = {}
        for feature, column in zip(self.features, self.values.T, strict=True):
            if feature.kind != "number":
                case[feature.name] = feature.to_jsonable(float(np.bincount(column.astype(int)).argmax()))
                continue
            median = round(float(np.median(column)), feature.decimals)
            case[feature.name] = feature.format_value(median) if feature.source_unit else median
        return case

    def predict_risk(self, values: FloatArray) -> FloatArray:
        """Return the risk of each row of `values`; NaN for a row that is incomplete or unsupported."""
        is_supported = np.array([not reason for reason in self.list_unsupported_reasons(values)], dtype=bool)
        risk = np.full(len(values), np.nan)
        risk[is_supported] = compute_sigmoid(self.scorer.compute_log_odds(values[is_supported]))
        return risk

    def list_unsupported_reasons(self, values: FloatArray) -> list[str]:
        """Return why each row of `values` gets no risk; an empty string for a row that gets one."""
        low, high = self.supported
        is_unsupported = ~((low <= values) & (values <= high))
        for index, feature in enumerate(self.features):
            if feature.kind == "category":
                is_unsupported[:, index] |= ~np.isin(values[:, index], self.values[:, index])
        reasons = [""] * len(values)
        for row in np.flatnonzero(is_unsupported.any(axis=1)):
            reasons[row] = PROBLEM_SEPARATOR.join(
                self._describe_unsupported(index, values[row, index])
                for index in np.flatnonzero(is_unsupported[row]).tolist()
            )
        supported_rows = np.flatnonzero(~is_unsupported.any(axis=1))
        for row in supported_rows[self._flag_outliers(values[supported_rows])]:
            reasons[row] = OUTLIER_REASON
        return reasons

    def flag_training_rows(self, values: FloatArray) -> BoolArray:
        """Return whether each row of `values` equals a training row in every feature."""
        training_keys = set(_to_row_keys(self.values))
        return np.array([key in training_keys for key in _to_row_keys(values)], dtype=bool)

    def has_training_overlap(self, values: FloatArray) -> bool:
        """Return whether more rows of `values` equal training rows than chance explains.

        The chance rate is the fraction of training rows that equal another training row.
        """
        duplicate_count = sum(count for count in Counter(_to_row_keys(self.values)).values() if count > 1)
        expected = len(values) * (duplicate_count + 1) / (len(self.values) + 1)
        return exceeds_chance(int(self.flag_training_rows(values).sum()), expected)

    def check_training_overlap(self, values: FloatArray, source: str) -> list[str]:
        """Return a note on the rows of `values` that equal a training row by chance, if there are any.

        Args:
            values: The cases, as [rows, features].
            source: Their name in an error message.

        Raises:
            InputError: More rows equal training rows than chance explains.
        """
        counts = f"{(match_count := self.flag_training_rows(values).sum()):,} of the {len(values):,} rows"
        if self.has_training_overlap(values[~np.isnan(values).any(axis=1)]):
            raise InputError(
                f"{counts} of {source} are among the model's training rows, which would inflate its "
                "performance. Give women that it did not train on, such as those from gdm-train --holdout."
            )
        note = f"Kept {counts} that equal a training row in every feature: chance explains that many."
        return [note] * bool(match_count)

    def _describe_unsupported(self, index: int, value: float) -> str:
        feature = self.features[index]
        if math.isnan(value):
            return f"{feature.name} {MISSING_PROBLEM}"
        if feature.kind == "category":
            return (
                f"{feature.name} '{feature.format_value(value)}' is in no complete row of the training cohort"
            )
        quantity = f"{feature.name} {value:.6g} {feature.unit}".rstrip()
        supported = feature.format_range(*self.supported[:, index])
        return f"{quantity} is outside the range that this model supports, {supported}"

    def _flag_outliers(self, values: FloatArray) -> BoolArray:
        """Flag the rows of `values` whose kernel with every training row is below `MIN_KERNEL_VALUE`."""
        if not isinstance(self.scorer, KernelScorer):
            return np.zeros(len(values), dtype=bool)
        max_squared_distance = -math.log(MIN_KERNEL_VALUE) / self.scorer.gamma
        cases, cohort = self.scorer.encoder.encode_values(values), self.coordinates
        is_outlier = np.ones(len(values), dtype=bool)
        # Nearly every case is near a row of the first strided subset, so the loop usually ends early.
        stride = len(cohort) // 32 + 1
        for offset in range(stride):
            if not is_outlier.any():
                break
            is_outlier[is_outlier] = (
                compute_squared_distances(cases[is_outlier], cohort[offset::stride]).min(axis=1)
                > max_squared_distance
            )
        return is_outlier


def compute_supported_ranges(features: tuple[Feature, ...], values: FloatArray) -> FloatArray:
    """Return `Model.supported` for `features`, from the training `values`.

    A range excludes the most extreme 0.1% at each end, and at least one value, so that a single outlier does
    not extend it. It is then widened by a quarter of a standard deviation.
    """
    ranges = []
    for feature, column in zip(features, values.T, strict=True):
        present = np.sort(column[~np.isnan(column)])
        if feature.kind != "number":
            ranges.append((0.0, max(len(feature.levels) - 1.0, 1.0)))
            continue
        trim_count = math.ceil(len(present) / 1000)
        trimmed = (
            present[trim_count:-trim_count]
            if len(np.unique(present[trim_count:-trim_count])) > 1
            else present
        )
        margin = trimmed.std() / 4
        steps = 10**feature.decimals
        low = max(trimmed[0] - margin, 0) if present[0] >= 0 else trimmed[0] - margin
        ranges.append((math.floor(low * steps) / steps, math.ceil((trimmed[-1] + margin) * steps) / steps))
    return np.ascontiguousarray(np.array(ranges).T)


def check_model(model: object) -> None:
    """Raise `InputError` unless `model` is a `Model`."""
    if not isinstance(model, Model):
        raise InputError(
            f"model must be a gdm.Model, from load_model or train(...).model, not {format_type(model)}. "
            "For a scikit-learn estimator, use explain_estimator."
        )


def check_threshold(threshold: float | None) -> None:
    """Raise `InputError` unless `threshold` is None or strictly between 0 and 1."""
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(
            f"The threshold must be a risk between 0 and 1, such as 0.15 or 15%, not {threshold:g}."
        )


def _to_row_keys(values: FloatArray) -> list[bytes]:
    return [row.tobytes() for row in np.round(values, 6) + 0.0]
