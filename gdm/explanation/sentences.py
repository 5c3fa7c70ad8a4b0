"""The explanations as sentences. None states the risk, so a study can show them without it."""

from collections.abc import Sequence

from gdm.data.features import PAPER_FEATURES, Feature
from gdm.explanation.explainer import Explanation
from gdm.model.risk_model import Model
from studystats.common.reports.elements import format_bounds

# A contribution below this changes the odds by under 1%, and would be shown as 0.00 or 0.01.
NEGLIGIBLE_LOG_ODDS = 0.01


def sort_by_contribution(model: Model, explanation: Explanation) -> list[Feature]:
    """Return the features of `model` by descending absolute contribution in `explanation`."""
    return sorted(model.features, key=lambda feature: -abs(explanation.contributions[feature.name]))


def contribution_sentence(model: Model, explanation: Explanation) -> str:
    """Say which values raise the risk and which lower it, largest first. The case must have a risk.

    Args:
        model: The model that was explained.
        explanation: The result for one case.
    """
    phrases: dict[str, list[str]] = {"raised": [], "lowered": [], "hardly changed": []}
    for feature in sort_by_contribution(model, explanation):
        contribution = explanation.contributions[feature.name]
        direction = "raised" if contribution > 0 else "lowered"
        effect = "hardly changed" if abs(contribution) < NEGLIGIBLE_LOG_ODDS else direction
        phrases[effect].append(_describe_value(feature, explanation.values[feature.name]))
    predicates = [f"is {effect} by {_join_phrases(group)}." for effect, group in phrases.items() if group]
    return f"Her risk {' It '.join(predicates)}"


def example_sentence(model: Model, explanation: Explanation) -> str:
    """Describe the nearest training row whose outcome equals the prediction; "" if there is no risk.

    Args:
        model: The model that was explained.
        explanation: The result for one case.
    """
    example = explanation.example
    if example is None:
        return ""
    phrases = [_describe_value(feature, example.values[feature.name]) for feature in model.features]
    woman = "simulated woman" if model.simulated else "woman in the training cohort"
    outcome = "developed" if example.gdm else "did not develop"
    return f"The most similar {woman} who {outcome} gestational diabetes had {_join_phrases(phrases)}."


def group_sentence(model: Model, explanation: Explanation) -> str:
    """Say how many of the nearest training rows had GDM; "" if there is no risk.

    Args:
        model: The model that was explained.
        explanation: The result for one case.
    """
    group = explanation.neighbours
    if group is None:
        return ""
    women = "simulated women" if model.simulated else "women in the training cohort"
    return (
        f"Of the {group.count:,} most similar {women}, {group.with_gdm:,} developed gestational diabetes "
        f"({group.share:.0%}; 95% interval {format_bounds(group.ci, '.0%')})."
    )


def format_threshold(threshold: float) -> str:
    """Format `threshold` as a percentage, with as many of 1 to 4 decimals as make it exact."""
    decimals = next((n for n in range(1, 4) if abs(round(threshold, n + 2) - threshold) < 1e-12), 4)
    return f"{threshold:.{decimals}%}"


def format_risk_and_threshold(risk: float, threshold: float) -> tuple[str, str]:
    """Format `risk` and `threshold` as percentages, with enough decimals to show which is greater."""
    decimals = next((n for n in range(1, 6) if f"{risk:.{n}%}" != f"{threshold:.{n}%}"), 1)
    return f"{risk:.{decimals}%}", f"{threshold:.{decimals}%}"


def _describe_value(feature: Feature, value: float) -> str:
    if feature.name not in PAPER_FEATURES:
        return f"{feature.label} = {feature.format_value(value)}"
    label = feature.label.lower()
    if feature.kind == "yes_no":
        return f"{'a' if value else 'no'} {label}"
    return f"{'an' if label == 'age' else 'a'} {label} of {feature.format_value(value)}"


def _join_phrases(phrases: Sequence[str]) -> str:
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} and {phrases[-1]}"
