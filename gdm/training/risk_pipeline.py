"""`Training.pipeline`: a trained model as a fitted scikit-learn pipeline, for arrays and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.pipeline import Pipeline

from gdm.data.columns import DEFAULT_READING, find_feature_column, read_column, resolve_unit_factor
from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.training.calibration import Calibration
from studystats.common.errors import InputError
from studystats.common.normalization import parse_number
from studystats.common.tables import Table


class ColumnMatcher(TransformerMixin, BaseEstimator):
    """Convert a data frame to values of `features` by column name. An array is already in their order."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features

    def fit(self, values: Any = None, outcomes: object = None) -> ColumnMatcher:
        self.feature_names_in_ = np.array([feature.name for feature in self.features], dtype=object)
        self.n_features_in_ = len(self.features)
        return self

    def transform(self, values: Any) -> FloatArray:
        if any(isinstance(name, str) for name in getattr(values, "columns", ())):
            return np.column_stack([_read_frame_column(values, feature) for feature in self.features])
        array = np.asarray(values, dtype=np.float64)
        if array.shape[1:] != (len(self.features),):
            raise InputError(
                f"Expected a column for each of {', '.join(self.feature_names_in_)}, not shape {array.shape}."
            )
        return array


class RiskClassifier(ClassifierMixin, BaseEstimator):
    """The fitted `classifier` with its `calibration`. `predict` is true from a risk of `threshold`."""

    def __init__(self, classifier: Pipeline, calibration: Calibration, threshold: float) -> None:
        self.classifier, self.calibration, self.threshold = classifier, calibration, threshold

    def fit(self, values: Any = None, outcomes: object = None) -> RiskClassifier:
        """Do not refit, as with scikit-learn's FrozenEstimator. `train` fits a model."""
        self.classes_ = np.array([False, True])
        return self

    def decision_function(self, values: FloatArray) -> FloatArray:
        """Return the log-odds of each row of `values`."""
        return self.calibration.compute_log_odds(values, self.classifier.decision_function(values))

    def predict_proba(self, values: FloatArray) -> FloatArray:
        return special.expit(np.outer(self.decision_function(values), [-1, 1]))

    def predict_log_proba(self, values: FloatArray) -> FloatArray:
        return np.log(self.predict_proba(values))

    def predict(self, values: FloatArray) -> BoolArray:
        return self.predict_proba(values)[:, 1] >= self.threshold


def build_risk_pipeline(
    features: Sequence[Feature], classifier: Pipeline, calibration: Calibration, threshold: float
) -> Pipeline:
    """Compose column matching for `features` with the fitted `classifier`, `calibration` and `threshold`."""
    return Pipeline(
        [
            ("match_columns", ColumnMatcher(features).fit()),
            ("classify", RiskClassifier(classifier, calibration, threshold).fit()),
        ]
    )


def _read_frame_column(frame: Any, feature: Feature) -> FloatArray:
    """Return the values of `feature` in `frame`. Headers and text cells are read as those of a table."""
    names = {" ".join(str(name).split()): name for name in frame.columns}
    headers = Table("The data frame", tuple(names), tuple([] for _ in names), [])
    header = find_feature_column(headers, feature, DEFAULT_READING)
    if header is None:
        raise InputError(f"The data frame has no column for {feature.name}. Its columns are:", names)
    column = frame[names[header]]
    cells = ["" if is_missing else str(cell) for cell, is_missing in zip(column, column.isna(), strict=True)]
    table = Table(headers.source, (header,), (cells,), range(1, len(cells) + 1))
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
        if feature.kind == "category":
            return _to_level_indices(feature, numbers)
        if feature.kind == "number":
            return numbers * resolve_unit_factor(table, header, feature, DEFAULT_READING)
    values, errors = read_column(table, header, feature, DEFAULT_READING)
    if errors:
        raise InputError(
            f"The data frame's column '{header}' has invalid values.", dict.fromkeys(errors.values())
        )
    return values


def _to_level_indices(feature: Feature, numbers: FloatArray) -> FloatArray:
    """Read `numbers` as the codes in `feature.levels` or as indices into it, whichever is possible."""
    present = np.unique(numbers[~np.isnan(numbers)]).tolist()
    level_codes = list(map(parse_number, feature.levels))
    level_indices: list[float | None] = [*range(len(feature.levels))]
    interpretations = {
        tuple(map(codes.index, present))
        for codes in (level_codes, level_indices)
        if all(number in codes for number in present)
    }
    if len(interpretations) != 1:
        raise InputError(
            f"The numbers in the data frame's column for {feature.name} do not identify its levels. "
            f"Give each as a string: {', '.join(feature.levels)}."
        )
    return np.array([*interpretations.pop(), np.nan])[np.searchsorted(present, numbers)]
