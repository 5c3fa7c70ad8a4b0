"""The content of a training or validation that the terminal, JSON and the page have in common."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np

from gdm.data.features import FloatArray
from gdm.explanation.sentences import format_threshold
from gdm.model.risk_model import Model
from gdm.training.level_calibration import LevelCalibration
from gdm.training.metrics import Performance, Predictions
from gdm.training.validation import Validation
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.reports.elements import Estimate, format_bounds
from studystats.common.reports.sample import RowFlow, SampleSizeCheck, describe_sample_size
from studystats.common.tables.frames import FRAME_NAME
from studystats.inference.sample_size import (
    compute_development_sizes,
    compute_validation_sizes,
    estimate_r_squared,
)

if TYPE_CHECKING:
    from gdm.training.trainer import Training

ALGORITHM_LABELS = {"svm": "SVM", "logistic": "Logistic regression"}
MEASURES = (
    ("auroc", "AUROC", ".3f"),
    ("auprc", "AUPRC", ".3f"),
    ("brier", "Brier score", ".4f"),
    ("mean_risk", "Mean risk", ".1%"),
    ("calibration_slope", "Calibration slope", "z.2f"),
    ("calibration_intercept", "Calibration intercept", "z.2f"),
    ("sensitivity", "Sensitivity", ".1%"),
    ("specificity", "Specificity", ".1%"),
    ("ppv", "Positive predictive value", ".1%"),
    ("npv", "Negative predictive value", ".1%"),
)


@dataclass(frozen=True)
class Sample:
    """The data behind a training's or a validation's performance.

    Attributes:
        name: The name of its file; empty if it has none.
        simulated: Whether it is known to be simulated.
        flow: Every exclusion.
        size_check: Its size against Riley's criteria.
        values: The rows that were analysed, as [rows, features].
        values_with_outcome: The rows among which missing values are counted.
    """

    name: str
    simulated: bool
    flow: RowFlow
    size_check: SampleSizeCheck
    values: FloatArray
    values_with_outcome: FloatArray


@dataclass(frozen=True, repr=False)
class PerformanceSummary(DisplayableResult):
    """The result of `summarise`. `performance` and `predictions` are by label, the main algorithm first."""

    title: str
    model: Model
    threshold: float
    performance: dict[str, Performance]
    predictions: dict[str, Predictions]
    findings: list[str]
    notes: list[str]
    record: dict[str, object]
    levels: list[LevelCalibration]
    sample: Sample

    @property
    def main_predictions(self) -> Predictions:
        """The predictions of the model's own algorithm."""
        return self.predictions[ALGORITHM_LABELS[self.model.algorithm]]

    @property
    def model_description(self) -> str:
        """The model's file, algorithm and training cohort, as a noun phrase."""
        model, development = self.model, self.model.performance
        name = f"the model {model.name}" if model.name else "a model"
        return (
            f"{name} ({'SVM' if model.algorithm == 'svm' else 'logistic regression'}, trained on "
            f"{development['n']:,} pregnancies, with an out-of-fold AUROC of {development['auroc']:.3f})"
        )

    def to_frame(self) -> Frame:
        """Return `format_rows` as a DataFrame of text, with a column for each algorithm."""
        rows = self.format_rows()
        return build_frame([row[1:] for row in rows], [row[0] for row in rows], list(self.performance))

    def _format_headline(self) -> str:
        return f"{self.title}: {self.findings[0]}"

    def _list_notices(self) -> list[str]:
        return [*self.findings[1:], *self.notes, *self.model.list_statements()]

    def format_rows(self) -> list[list[str]]:
        """Return a row for each measure: its name, then each classifier's estimate and interval."""

        def format_cell(performance: Performance, key: str, spec: str) -> str:
            estimate = getattr(performance, key)
            return str(Estimate(estimate, performance.ci[key], spec)) if estimate == estimate else "undefined"

        return [
            [name, *(format_cell(performance, key, spec) for performance in self.performance.values())]
            for key, name, spec in MEASURES
        ]


def summarise(result: "Training | Validation") -> PerformanceSummary:  # noqa: UP037 (for inspect.signature)
    """Describe a model's performance. `record` of the summary is the JSON of gdm-train.

    Args:
        result: The return value of `train` or `validate`.
    """
    model = result.model
    if not isinstance(result, Validation):
        title, threshold = "Out-of-fold performance", model.threshold
        performance, predictions = result.performance, result.predictions
        findings, details = _describe_training(result)
    else:
        title, threshold = "Validation without refitting", result.threshold
        performance, predictions = (
            {model.algorithm: result.performance},
            {model.algorithm: result.predictions},
        )
        findings, details = [], {"left_out": result.left_out}
    main = performance[model.algorithm]
    sample = _describe_sample(result, main)
    findings.append(
        describe_sample_size([sample.size_check], is_development=not isinstance(result, Validation))
    )
    counts = (
        f"{main.n:,} pregnancies, {main.with_gdm:,} ({main.prevalence:.1%}) with gestational diabetes. "
        f"High risk is {format_threshold(threshold)} or more."
    )
    return PerformanceSummary(
        title,
        model,
        threshold,
        {ALGORITHM_LABELS[algorithm]: value for algorithm, value in performance.items()},
        {ALGORITHM_LABELS[algorithm]: value for algorithm, value in predictions.items()},
        [counts, *findings, *_describe_levels(result.levels)],
        result.notes,
        {
            **main.to_record(),
            "threshold": threshold,
            **details,
            "data": sample.name,
            "exclusions": {reason: count for reason, count in sample.flow.exclusions.items() if count},
            "minimum_sample_size": sample.size_check.minimum_sizes,
            "calibration_by_level": list(map(asdict, result.levels)),
            "notes": result.notes,
            "model": model.to_record(),
        },
        result.levels,
        sample,
    )


def _describe_sample(result: Training | Validation, performance: Performance) -> Sample:
    if isinstance(result, Validation):
        cases = result.cases
        name, simulated, values = cases.name, False, cases.values[result.is_scored]
        exclusions = {**cases.exclusions, **{f"with {cause}": n for cause, n in result.left_out.items()}}
        values_with_outcome = cases.values[~np.isnan(np.asarray(cases.outcomes))]
        sizes = compute_validation_sizes(performance.prevalence, performance.auroc)
    else:
        cohort = result.cohort
        name, simulated, exclusions = cohort.name, cohort.simulated, dict(cohort.exclusions)
        values = values_with_outcome = cohort.values
        r_squared = estimate_r_squared(performance.prevalence, performance.auroc)
        sizes = compute_development_sizes(performance.prevalence, r_squared, result.parameter_count)
    name = "a DataFrame" if name == FRAME_NAME else name
    size_check = SampleSizeCheck("GDM", performance.n, performance.with_gdm, sizes)
    return Sample(
        name, simulated, RowFlow("row", len(values), exclusions), size_check, values, values_with_outcome
    )


def _describe_levels(levels: list[LevelCalibration]) -> list[str]:
    return [
        f"The risk is miscalibrated where {level.feature} is {level.level}: its mean is "
        f"{level.mean_risk:.1%}, and {level.with_gdm / level.n:.1%} of those {level.n:,} had GDM."
        for level in levels
        if level.miscalibrated
    ] or [f"No miscalibration was detected within any of the features' {len(levels)} levels."]


def _describe_training(training: Training) -> tuple[list[str], dict[str, object]]:
    record: dict[str, object] = {
        "features": [feature.name for feature in training.model.features],
        "baseline": training.performance["logistic"].to_record(),
        "auroc_gain": None,
        "setting": training.search.best,
        "balance": training.balance,
        "folds": training.folds,
        "seed": training.seed,
    }
    if training.auroc_gain is None:
        return [], record
    gain, (low, high) = training.auroc_gain
    verdict = "better than" if low > 0 else "worse than" if high < 0 else "not shown to be better than"
    finding = (
        f"The SVM is {verdict} logistic regression: its AUROC differs by {gain:+.3f} "
        f"(95% interval {format_bounds((low, high), '+.3f')})."
    )
    return [finding], record | {"auroc_gain": {"estimate": gain, "ci": (low, high)}}
