"""What a run stores to make decisions, and the `DecisionRule` that a user's `DecisionOptions` select.

By default the diagnosis is the class with the largest probability relative to its prevalence, and a finding's
threshold is its prevalence. Each fold uses the prevalences outside its test patients. The outcome "none of
these" exists if ten or more training images have no diagnosis and no class is `other`. It has two thirds of a
class's weight, so diagnoses that are missing at random do not produce it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset
from cxrjax.model.decision import DecisionRule, Floats, find_normal_index
from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import normalize_name

# The weight of "none of these", relative to a class's. Below 1, it cannot be chosen where diagnoses are
# missing at random, since the best class's score is then never below its score.
NONE_WEIGHT = 2 / 3
QUANTILE_LEVELS = np.linspace(0, 1, 201)
_MARGIN_TOLERANCE = 1e-6


class OperatingPoints(TypedDict):
    """Arrays of the model file, since format 2. The quantiles are over held-out images; NaN without any.

    Attributes:
        finding_rates: [folds, findings]: the prevalence, which calibration gives the validation patients.
        outcome_rates: [folds, head outputs]: the prevalence of each class, and of having no diagnosis.
        finding_quantiles: [findings, levels]: of the probability, where the finding's label is 1.
        margin_quantiles: [classes + 1, levels]: of the log ratio of the true class's score to the best other
            one; and last, in abnormal images, of the best other score to the normal class's.
    """

    finding_rates: Floats
    outcome_rates: Floats
    finding_quantiles: NotRequired[Floats]
    margin_quantiles: NotRequired[Floats]


@dataclass(frozen=True, kw_only=True)
class DecisionOptions:
    """The operating point. By default all classes weigh equally, and so do sensitivity and specificity.

    Attributes:
        likeliest: Decide for the likeliest class, as the paper does, and for findings from 0.5.
        sensitivity: The sensitivity to reach on the run's held-out patients. A number applies to every
            finding and to abnormal against normal. A mapping names findings, and at most one diagnosis.
        prevalence: Decide for the likeliest class at these prevalences, by diagnosis. The diagnoses that
            are not named share the remainder as in the training data.
    """

    likeliest: bool = False
    sensitivity: float | Mapping[str, float] = field(default_factory=dict)
    prevalence: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        sensitivities = self.sensitivity if isinstance(self.sensitivity, Mapping) else {"": self.sensitivity}
        if self.likeliest + bool(sensitivities) + bool(self.prevalence) > 1:
            raise InputError("Give only one of --likeliest, --sensitivity and --prevalence.")
        for option, values in (("sensitivity", sensitivities), ("prevalence", self.prevalence)):
            for value in values.values():
                if not 0 < value < 1:
                    raise InputError(f"--{option} takes values above 0 and below 1, not {value:g}.")


def build_decision_rule(
    points: OperatingPoints | None,
    options: DecisionOptions,
    finding_names: tuple[str, ...],
    class_names: tuple[str, ...],
    fold: int | None = None,
) -> DecisionRule:
    """Return the rule that `options` select from `points`, for one `fold` or for the whole run.

    Without `points`, as in a run of format 1, the rule is the likeliest class.
    """
    if points is None and (options.sensitivity or options.prevalence):
        raise InputError("This run has no operating points, since release 0.1.0 started it. Train it again.")
    if points is None or options.likeliest:
        output_count = points["outcome_rates"].shape[1] if points else len(class_names)
        weights = 1.0 * (np.arange(output_count) < len(class_names))
        return DecisionRule("The diagnosis is the likeliest one.", weights, np.full(len(finding_names), 0.5))
    thresholds, rates = (
        array.mean(0) if fold is None else array[fold].copy()
        for array in (points["finding_rates"], points["outcome_rates"])
    )
    weights = np.where(np.arange(len(rates)) < len(class_names), 1 / rates, NONE_WEIGHT / rates.clip(0.01))
    description = "All diagnoses weigh equally, however rare."
    if options.prevalence:
        prevalence = _complete_prevalence(options.prevalence, class_names, rates[: len(class_names)])
        weights *= np.append(prevalence, prevalence.max())[: len(weights)]
        listed = ", ".join(f"{name} {x:.1%}" for name, x in zip(class_names, prevalence, strict=True))
        description = f"The diagnosis is the likeliest one at these prevalences: {listed}."
    elif options.sensitivity:
        rule = DecisionRule(description, weights, thresholds)
        description = _apply_sensitivity(rule, points, options.sensitivity, finding_names, class_names)
    # A probability is shown to four decimals, and must be comparable with its threshold there.
    return DecisionRule(description, weights, np.floor(thresholds * 1e4).clip(1) / 1e4)


def compute_quantiles(dataset: Dataset, findings: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Return `finding_quantiles` and `margin_quantiles`, from the default rule's `scores` on `dataset`."""

    def list_quantiles(values: NDArray[np.floating]) -> Floats:
        return np.quantile(values if len(values) else [np.nan], QUANTILE_LEVELS, method="inverted_cdf")

    def compute_margins(index: int) -> Floats:
        return np.log(scores[:, index] / np.delete(scores, index, 1).max(1))

    labels, normal = dataset.diagnoses, find_normal_index(dataset.class_names)
    margins = [compute_margins(index)[labels == index] for index in range(len(dataset.class_names))]
    margins += [
        np.zeros(0) if normal is None else -compute_margins(normal)[(labels >= 0) & (labels != normal)]
    ]
    positives = [x[y == 1] for x, y in zip(findings.T, dataset.findings.T, strict=True)]
    return np.array(list(map(list_quantiles, positives))), np.array(list(map(list_quantiles, margins)))


def _apply_sensitivity(
    rule: DecisionRule,
    points: OperatingPoints,
    sensitivity: float | Mapping[str, float],
    finding_names: tuple[str, ...],
    class_names: tuple[str, ...],
) -> str:
    """Change the arrays of `rule` in place to reach `sensitivity`, and return the rule's new description."""
    if isinstance(sensitivity, Mapping):
        _check_names(sensitivity, finding_names + class_names, "--sensitivity")
        by_finding, by_class = (_index_names(sensitivity, names) for names in (finding_names, class_names))
        if len(by_class) > 1:
            raise InputError(
                "--sensitivity takes one diagnosis at most, since each gains at the others' cost."
            )
    else:
        by_finding, by_class = dict.fromkeys(range(len(finding_names)), sensitivity), {-1: sensitivity}

    def get_cutoff(quantiles: Floats, target: float) -> float:
        return quantiles[np.searchsorted(QUANTILE_LEVELS, 1 - target + 1e-9) - 1]

    for index, target in by_finding.items():
        cutoff = get_cutoff(points["finding_quantiles"][index], target)
        rule.thresholds[index] = np.nan_to_num(cutoff, nan=rule.thresholds[index])
    for index, target in by_class.items():
        if np.isfinite(cutoff := get_cutoff(points["margin_quantiles"][index], target)):
            factor = np.exp(_MARGIN_TOLERANCE - cutoff)
            if index < 0:
                rule.weights[find_normal_index(class_names)] /= factor
            else:
                rule.weights[index] *= factor
            subject = "abnormal images" if index < 0 else class_names[index]
            return f"The diagnoses are weighted for a sensitivity of {target:.0%} to {subject}."
    return rule.description


def _complete_prevalence(requested: Mapping[str, float], names: tuple[str, ...], rates: Floats) -> Floats:
    """Return the prevalence of each of `names`: as `requested`, or else in proportion to `rates`."""
    _check_names(requested, names, "--prevalence")
    given = _index_names(requested, names)
    prevalence, remainder = rates.copy(), 1 - sum(given.values())
    prevalence[list(given)] = 0
    if not (remainder > 0 if prevalence.any() else abs(remainder) < 0.011):
        raise InputError(
            f"--prevalence must sum to 1 over all diagnoses ({', '.join(names)}), or less over some."
        )
    prevalence *= remainder / (prevalence.sum() or 1)
    prevalence[list(given)] = list(given.values())
    return prevalence


def _check_names(requested: Mapping[str, float], names: tuple[str, ...], option: str) -> None:
    for name in requested:
        if normalize_name(name) not in map(normalize_name, names):
            raise InputError(f"{option}: '{name}' is none of: {', '.join(names)}.{suggest_name(name, names)}")


def _index_names(requested: Mapping[str, float], names: tuple[str, ...]) -> dict[int, float]:
    values = {normalize_name(name): value for name, value in requested.items()}
    return {index: values[key] for index, key in enumerate(map(normalize_name, names)) if key in values}
