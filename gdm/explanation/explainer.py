"""A case's risk with its explanations: contributions, an example, its neighbours, and what-if curves."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from gdm.data.cases import Cases, parse_cases, read_cases
from gdm.data.columns import DEFAULT_READING, Reading
from gdm.data.features import FRAME_TYPES, BoolArray, Feature, FloatArray
from gdm.explanation.neighbours import (
    Example,
    NeighbourArrays,
    Neighbours,
    find_neighbours,
    resolve_neighbour_count,
)
from gdm.model.model_file import load_model
from gdm.model.risk_model import Model, check_model, check_threshold
from studystats.common.errors import InputError, format_count, format_type
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import TableSource, is_frame
from studystats.inference.calibration import compute_sigmoid

if TYPE_CHECKING:
    import shap

OK = "ok"
CURVE_POINT_COUNT = 50
_MIN_BATCH_SIZE = 2048
# Cases x coalitions. A large batch shares more work, and a small one reports progress sooner.
_BATCH_COALITIONS = 2**21


@dataclass(frozen=True, repr=False)
class Explanation(DisplayableResult):
    """The result for one case. Unless `status` is "ok", the fields from `risk` on are empty.

    Attributes:
        status: "ok", or why the case has no risk.
        values: The parsed case, by feature name.
        threshold: The lowest risk in the high category.
        baseline_risk: The risk at the training cohort's mean log-odds.
        risk: The calibrated probability of GDM.
        category: Whether `risk` reaches `threshold`.
        contributions: Shapley values by feature name, in log-odds. They sum from `baseline_risk` to `risk`.
        example: The nearest training row whose outcome equals `category`.
        neighbours: The outcomes of the nearest training rows.
        features: The model's features, for display.
        statements: The model's `list_statements`, for display.
    """

    status: str
    values: dict[str, float]
    threshold: float
    baseline_risk: float
    risk: float | None = None
    category: Literal["high", "low"] | None = None
    contributions: dict[str, float] = field(default_factory=dict)
    example: Example | None = None
    neighbours: Neighbours | None = None
    features: Sequence[Feature] = field(default=(), compare=False, kw_only=True)
    statements: Sequence[str] = field(default=(), compare=False, kw_only=True)

    def to_frame(self) -> Frame:
        """Return a row for each feature, with its `value`, its `contribution` and the `example`'s value."""
        example = self.example.values if self.example else {}
        columns = {"value": self.values, "contribution": self.contributions, "example": example}
        return build_frame(columns, list(self.values)).astype(float)

    def _build_display_frame(self) -> Frame:
        frame = self.to_frame().astype({"value": object, "example": object})
        for feature, column in itertools.product(self.features, ("value", "example")):
            if not math.isnan(value := frame.loc[feature.name, column]):
                frame.loc[feature.name, column] = feature.format_value(value)
        labels = {feature.name: feature.label for feature in self.features}
        return frame.rename(index=labels, columns={"contribution": "contribution (log-odds)"})

    def _list_notices(self) -> Sequence[str]:
        return self.statements

    def _format_headline(self) -> str:
        if self.risk is None or self.neighbours is None:
            return f"no risk given: {self.status}"
        return (
            f"risk {self.risk:.1%}, {self.category} (threshold {self.threshold:.1%}); "
            f"{self.neighbours.with_gdm:,} of {self.neighbours.count:,} similar cases had GDM"
        )


@dataclass(frozen=True, repr=False)
class Explanations(DisplayableResult):
    """The results for many cases, with NaN where a case has no risk. Indexing gives an `Explanation`."""

    model: Model
    cases: Cases
    statuses: list[str]
    threshold: float
    baseline_risk: float
    risk: FloatArray
    contributions: FloatArray
    matches: NeighbourArrays

    @property
    def answered(self) -> BoolArray:
        """Whether each case has a risk."""
        return ~np.isnan(self.risk)

    @property
    def high(self) -> BoolArray:
        """Whether each case has a risk at or above the threshold."""
        return self.risk >= self.threshold

    def __len__(self) -> int:
        return len(self.statuses)

    def __iter__(self) -> Iterator[Explanation]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Explanation:
        names = [feature.name for feature in self.model.features]

        def label_values(numbers: FloatArray) -> dict[str, float]:
            return dict(zip(names, numbers.tolist(), strict=True))

        common_fields = (
            self.statuses[row],
            label_values(self.cases.values[row]),
            self.threshold,
            self.baseline_risk,
        )
        features, statements = self.model.features, self.model.list_statements()
        if self.statuses[row] != OK:
            return Explanation(*common_fields, features=features, statements=statements)
        risk, matches = float(self.risk[row]), self.matches
        example = matches.rows[row]
        return Explanation(
            *common_fields,
            risk,
            "high" if risk >= self.threshold else "low",
            label_values(self.contributions[row]),
            Example(
                label_values(self.model.values[example]),
                bool(self.model.outcomes[example]),
                float(matches.distances[row]),
            ),
            Neighbours(int(matches.counts[row]), int(matches.with_gdm[row])),
            features=features,
            statements=statements,
        )

    def list_columns(self) -> dict[str, list[object]]:
        """Return the columns of `to_frame` by name, with None where a case has no value."""
        model, matches, refused_rows = self.model, self.matches, np.flatnonzero(~self.answered).tolist()

        def list_answers(values: Iterable[object]) -> list[object]:
            cells = values.tolist() if isinstance(values, np.ndarray) else list(values)
            for row in refused_rows:
                cells[row] = None
            return cells

        def label_columns(prefix: str, values: FloatArray) -> dict[str, list[object]]:
            pairs = zip(model.features, values.T.tolist(), strict=True)
            return {f"{prefix}:{item.name}": list(map(item.to_jsonable, cells)) for item, cells in pairs}

        groups = list(zip(matches.counts.tolist(), matches.with_gdm.tolist(), strict=True))
        intervals = {group: Neighbours(*group).ci if group[0] else (None, None) for group in set(groups)}
        examples = label_columns("example", model.values[matches.rows])
        return {
            "status": list(self.statuses),
            "risk": list_answers(self.risk),
            "category": list_answers(np.where(self.high, "high", "low")),
            "threshold": [self.threshold] * len(self),
            "baseline_risk": [self.baseline_risk] * len(self),
            **label_columns("value", self.cases.values),
            **{
                f"contribution:{feature.name}": list_answers(column)
                for feature, column in zip(model.features, self.contributions.T, strict=True)
            },
            **{name: list_answers(cells) for name, cells in examples.items()},
            "example_gdm": list_answers(model.outcomes[matches.rows]),
            "neighbours": list_answers(matches.counts),
            "neighbours_with_gdm": list_answers(matches.with_gdm),
            "neighbours_ci_low": [intervals[group][0] for group in groups],
            "neighbours_ci_high": [intervals[group][1] for group in groups],
        }

    def to_frame(self) -> Frame:
        """Return a row for every case, with the input's index and the columns of `write_results`.

        A case without a risk has its `status` and values, and is otherwise missing.
        """
        columns = self.list_columns()
        types = dict.fromkeys(columns, "float64") | {
            f"{prefix}:{feature.name}": FRAME_TYPES[feature.kind]
            for prefix in ("value", "example")
            for feature in self.model.features
        }
        types |= {"status": "str", "category": "str", "example_gdm": "boolean"}
        types |= {"neighbours": "Int64", "neighbours_with_gdm": "Int64"}
        return self.cases.build_frame(columns).astype(types)

    def to_shap(self) -> "shap.Explanation":  # noqa: UP037 (unquoted, inspect.signature would raise)
        """Return every case for shap's plots: `shap.plots.waterfall(result.to_shap()[0])`.

        A case without a risk has NaN contributions. Plots of many cases need `to_shap()[result.answered]`.
        """
        import shap

        features, values = self.model.features, self.cases.values
        display_values = np.empty(values.shape, dtype=object)
        for feature, column, texts in zip(features, values.T, display_values.T, strict=True):
            distinct, inverse = np.unique(column, return_inverse=True)
            labels = ["" if math.isnan(value) else feature.format_value(value) for value in distinct.tolist()]
            texts[:] = np.array(labels, dtype=object)[inverse]
        return shap.Explanation(
            self.contributions.copy(),
            base_values=np.full(len(values), self.model.scorer.baseline),
            data=values.copy(),
            display_data=display_values,
            feature_names=[feature.label for feature in features],
        )

    def _format_headline(self) -> str:
        return (
            f"{format_count(len(self), 'case')}, {self.high.sum():,} at high risk "
            f"({self.threshold:.1%} or more), {(~self.answered).sum():,} with no answer"
        )

    def _list_notices(self) -> list[str]:
        return self.model.list_statements()


@dataclass(frozen=True)
class Curve:
    """The `risk` at each of one feature's `values`, with the other features fixed."""

    values: FloatArray
    risk: FloatArray


def explain(
    case: Mapping[str, object],
    model: Model | None = None,
    *,
    threshold: float | None = None,
    neighbours: int | None = None,
    scaled: bool = True,
    reading: Reading = DEFAULT_READING,
) -> Explanation:
    """Explain one case.

    Args:
        case: Maps feature names to values, written as in a case file. It may be a DataFrame's row.
        model: By default, the built-in demonstration model.
        threshold: The lowest risk in the high category; by default, the model's.
        neighbours: The number of nearest training rows to count; by default up to 100.
        scaled: Whether distance is in standard deviations. In clinical units, weight dominates it.
        reading: The options for parsing `case`.

    Raises:
        InputError: A value of `case` is missing, invalid or ambiguous.
    """
    model = model or load_model()
    check_model(model)
    if not hasattr(case, "items") or is_frame(case):
        raise InputError(
            f"case must map feature names to values, not be {format_type(case)}. For many, use explain_cases."
        )
    cases = parse_cases(dict(case.items()), model, reading=reading)
    return explain_cases(model, cases, threshold=threshold, neighbours=neighbours, scaled=scaled)[0]


def explain_cases(
    model: Model,
    cases: Cases | TableSource,
    *,
    threshold: float | None = None,
    neighbours: int | None = None,
    scaled: bool = True,
    progress: Progress = SILENT,
) -> Explanations:
    """Explain every case that the model supports. Each other case gets a status that says why not.

    Args:
        model: The model to explain.
        cases: A DataFrame or a table; or from `read_cases`, `parse_cases` or `simulated_cases`.
        threshold: The lowest risk in the high category; by default, the model's.
        neighbours: The number of nearest training rows to count; by default up to 100.
        scaled: Whether distance is in standard deviations. In clinical units, weight dominates it.
        progress: Tracks a large table.
    """
    check_model(model)
    check_threshold(threshold)
    cases = cases if isinstance(cases, Cases) else read_cases(cases, model, progress=progress)
    threshold, neighbours = (
        threshold or model.threshold,
        resolve_neighbour_count(neighbours, len(model.values)),
    )
    reasons = model.list_unsupported_reasons(cases.values)
    statuses = [problem or reason or OK for problem, reason in zip(cases.problems, reasons, strict=True)]
    answered = np.flatnonzero([status == OK for status in statuses])

    risk, contributions = np.full(len(cases), np.nan), np.full(cases.values.shape, np.nan)
    rows, counts, with_gdm = np.zeros((3, len(cases)), dtype=np.intp)
    matches = NeighbourArrays(rows, np.full(len(cases), np.nan), counts, with_gdm)
    batch_size = max(_MIN_BATCH_SIZE, _BATCH_COALITIONS >> len(model.features))
    with (progress if len(answered) > _MIN_BATCH_SIZE else SILENT).track_task(
        "Explaining", len(answered)
    ) as advance:
        for start in range(0, len(answered), batch_size):
            batch = answered[start : start + batch_size]
            values = cases.values[batch]
            contributions[batch] = model.scorer.compute_contributions(values)
            risk[batch] = compute_sigmoid(model.scorer.baseline + contributions[batch].sum(axis=1))
            batch_matches = find_neighbours(
                model, values, risk[batch] >= threshold, neighbour_count=neighbours, scaled=scaled
            )
            for array, batch_array in zip(matches, batch_matches, strict=True):
                array[batch] = batch_array
            advance(len(batch))
    return Explanations(model, cases, statuses, threshold, model.baseline_risk, risk, contributions, matches)


def what_if(model: Model, explanation: Explanation, *, points: int = CURVE_POINT_COUNT) -> dict[str, Curve]:
    """Return the risk along each feature, by feature name. It describes the model, not a causal effect.

    Args:
        model: The model to evaluate.
        explanation: Supplies the case. Each curve includes the case's own value.
        points: The maximum number of round values in a numeric feature's supported range.
    """
    case = np.array([explanation.values[feature.name] for feature in model.features])
    curves = {}
    for index, (feature, (low, high)) in enumerate(zip(model.features, model.supported.T, strict=True)):
        grid = _list_round_values(low, high, points) if feature.kind == "number" else range(int(high) + 1)
        own_value = float(case[index])
        sorted_values = sorted({own_value, *grid})
        values = np.array(sorted_values)
        varied = np.tile(case, (len(values), 1))
        varied[:, index] = values
        risk = model.predict_risk(varied)
        curves[feature.name] = Curve(values[~np.isnan(risk)], risk[~np.isnan(risk)])
    return curves


def _list_round_values(low: float, high: float, max_count: int) -> list[float]:
    """Return up to `max_count` values from `low` to `high`, in steps of 1, 2 or 5 times a power of 10."""
    min_step = (high - low) / max_count or 1
    power = math.floor(math.log10(min_step))
    step = next(step for digit in (1, 2, 5, 10) if (step := digit * 10.0**power) > min_step)
    return [round(n * step, -power) for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
