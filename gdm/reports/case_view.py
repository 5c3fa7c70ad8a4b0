"""The content of one case that the terminal and the page have in common."""

from collections.abc import Iterator
from typing import NamedTuple

from gdm.explanation.explainer import Explanation
from gdm.explanation.sentences import (
    contribution_sentence,
    example_sentence,
    format_risk_and_threshold,
    group_sentence,
    sort_by_contribution,
)
from gdm.model.risk_model import Model
from studystats.inference.calibration import compute_sigmoid

# The minimum log-odds of a full-length bar, so that negligible contributions do not look large.
MIN_BAR_SCALE = 0.5
WHAT_IF_CAUTION = "This describes the model. It does not say what a change in the patient would achieve."


class ContributionBar(NamedTuple):
    """One feature's bar. `length` is from -1 to 1; `risk` includes this and all larger contributions."""

    label: str
    value: str
    log_odds: float
    length: float
    risk: float


class CaseView:
    """An `explanation` of `model` that has a risk, as formatted text.

    `comparison` has each feature's label, case value and example value.
    """

    def __init__(self, model: Model, explanation: Explanation) -> None:
        assert explanation.risk is not None and explanation.example is not None
        self.risk, threshold = format_risk_and_threshold(explanation.risk, explanation.threshold)
        side = "at or above" if explanation.category == "high" else "below"
        self.verdict = f"{side} the threshold of {threshold}"
        self.bars = list(_iter_bars(model, explanation))
        self.comparison = [
            (
                feature.label,
                feature.format_value(explanation.values[feature.name]),
                feature.format_value(explanation.example.values[feature.name]),
            )
            for feature in model.features
        ]
        self.contribution_text = contribution_sentence(model, explanation)
        self.example_text = example_sentence(model, explanation)
        self.group_text = group_sentence(model, explanation)
        self.accuracy_text = _describe_accuracy(model, explanation.threshold)


def _iter_bars(model: Model, explanation: Explanation) -> Iterator[ContributionBar]:
    bar_scale = max(MIN_BAR_SCALE, *map(abs, explanation.contributions.values()))
    total = model.scorer.baseline
    for feature in sort_by_contribution(model, explanation):
        log_odds = explanation.contributions[feature.name]
        total += log_odds
        value = feature.format_value(explanation.values[feature.name])
        yield ContributionBar(
            feature.label, value, log_odds, log_odds / bar_scale, float(compute_sigmoid(total))
        )


def _describe_accuracy(model: Model, threshold: float) -> str:
    performance = model.performance
    text = (
        f"In cross-validation on {performance['n']:,} pregnancies, {performance['prevalence']:.1%} "
        f"of them with gestational diabetes, the model's AUROC was {performance['auroc']:.2f}."
    )
    if not model.is_better_than_chance:
        text += " That does not show it to be better than chance."
    if threshold != model.threshold:
        return text
    return (
        f"{text} It gave a high risk to {performance['sensitivity']:.0%} of those who developed it, "
        f"and to {1 - performance['specificity']:.0%} of those who did not."
    )
