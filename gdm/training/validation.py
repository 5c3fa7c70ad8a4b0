"""Validation: the performance of a trained model on held-out women or on another cohort."""

from dataclasses import dataclass

import numpy as np

from gdm.data.cases import MISSING_PROBLEM, PROBLEM_SEPARATOR, Cases, read_cases
from gdm.data.features import BoolArray
from gdm.data.groups import assign_groups, merge_groups
from gdm.model.risk_model import Model, check_model, check_threshold
from gdm.training.level_calibration import LevelCalibration, evaluate_levels
from gdm.training.metrics import Performance, Predictions, evaluate_predictions
from studystats.common.errors import InputError
from studystats.common.html.display import DisplayableResult, Frame
from studystats.common.tables import TableSource

# With fewer events, calibration is too uncertain to judge (Collins et al., Stat Med 35:214, 2016).
MIN_ADVISED_EVENTS = 100


@dataclass(frozen=True, repr=False)
class Validation(DisplayableResult):
    """The result of `validate`. `left_out` counts unscored rows by cause; `notes` are warnings to show.

    `levels` has the calibration within each level of each feature. `predictions` are of the rows of `cases`
    in the mask `is_scored`.
    """

    model: Model
    threshold: float
    predictions: Predictions
    performance: Performance
    left_out: dict[str, int]
    notes: list[str]
    levels: list[LevelCalibration]
    cases: Cases
    is_scored: BoolArray

    def to_frame(self) -> Frame:
        """Return the outcome, risk and category of every case, with the input's index; NaN if not scored."""
        risk, category = np.full(len(self.cases), np.nan), np.full(len(self.cases), None)
        risk[self.is_scored] = self.predictions.risk
        category[self.is_scored] = np.where(self.predictions.high, "high", "low")
        columns = {"outcome": self.cases.outcomes, "risk": risk, "category": category}
        return self.cases.build_frame(columns).astype({"outcome": "boolean"})

    def _build_display_frame(self) -> Frame:
        return self.performance.to_frame()

    def _format_headline(self) -> str:
        return self.performance._format_headline()

    def _list_notices(self) -> list[str]:
        return [*self.notes, *self.model.list_statements()]


def validate(
    model: Model, cases: Cases | TableSource, *, threshold: float | None = None, seed: int = 0
) -> Validation:
    """Measure a model on women that it did not train on, without refitting it.

    Args:
        model: The model to measure.
        cases: Cases that were read with their outcomes; or a DataFrame or table with the column `gdm`.
        threshold: The lowest risk in the high category; by default, the model's.
        seed: The random seed of the bootstrap.

    Raises:
        InputError: `cases` has an invalid value, lacks either outcome, or overlaps the training rows.
    """
    check_model(model)
    cases = cases if isinstance(cases, Cases) else read_cases(cases, model, outcome="gdm")
    if cases.outcomes is None:
        raise InputError("Validation needs outcomes: read the cases with outcome=NAME.")
    check_threshold(threshold)
    threshold = threshold or model.threshold
    has_outcome, is_complete = ~np.isnan(cases.outcomes), ~np.isnan(cases.values).any(axis=1)
    _check_parse_errors(cases)
    overlap_notes = model.check_training_overlap(cases.values, "the cohort")
    risk = model.predict_risk(cases.values)
    is_scored = has_outcome & ~np.isnan(risk)
    outcomes = cases.outcomes[is_scored] == 1
    left_out = {
        "no outcome": int((~has_outcome).sum()),
        "a missing feature": int((has_outcome & ~is_complete).sum()),
        "values outside the model's range": int((has_outcome & is_complete & ~is_scored).sum()),
    }
    notes = [f"Left out {n:,} of {len(cases):,} rows with {cause}." for cause, n in left_out.items() if n]
    if len(np.unique(outcomes)) < 2:
        raise InputError(
            f"Validation needs women with and without GDM. Of the {is_scored.sum():,} rows that the model "
            f"can answer, {outcomes.sum():,} have it.",
            notes,
        )
    notes += overlap_notes
    if outcomes.sum() < MIN_ADVISED_EVENTS:
        notes.append(f"Only {outcomes.sum()} women had GDM; {MIN_ADVISED_EVENTS} or more are advised.")
    groups = merge_groups(assign_groups(cases.ids, len(cases))[is_scored], cases.group_copies()[is_scored])
    predictions = Predictions(outcomes, risk[is_scored], risk[is_scored] >= threshold, groups)
    performance = evaluate_predictions(predictions, seed=seed)
    levels = evaluate_levels(model.features, cases.values[is_scored], predictions)
    return Validation(model, threshold, predictions, performance, left_out, notes, levels, cases, is_scored)


def _check_parse_errors(cases: Cases) -> None:
    """Raise `InputError` for an invalid cell in `cases`: dropping its row would bias the sample."""
    errors = [
        f"row {cases.get_line(row)}: {problem}"
        for row, problems in enumerate(cases.problems)
        for problem in problems.split(PROBLEM_SEPARATOR)
        if problem and not problem.endswith(MISSING_PROBLEM)
    ]
    if errors:
        raise InputError(
            "The cohort has values that cannot be used. Correct them, or say what they mean with "
            "--missing, --recode or --unit.",
            errors,
        )
