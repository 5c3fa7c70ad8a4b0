"""The contrasts that a table's roles allow, in the families that Holm's correction spans.

The families are: influence; changes from before to after; the conditions on the main outcome; the conditions
on all other outcomes; right against wrong advice; interactions; planned contrasts; calibration; the findings;
the traits; order; and the session. Repeating a question within each condition, or within correct and
incorrect predictions, makes a family of its own. The primary outcome is corrected for each condition or trait
separately, so that a further column does not change its verdicts.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from studystats.analysis.changes import CALIBRATION, iter_change_contrasts
from studystats.analysis.outcomes import OUTCOMES, Outcome, OutcomeValues
from studystats.analysis.subgroups import TraitSplit
from studystats.analysis.trials import (
    Groups,
    TrialMeasures,
    compute_row_means,
    keep_where,
    list_pairs,
    list_secondary_pairs,
)
from studystats.analysis.verdicts import Contrast
from studystats.inference.pvalues import Floats
from studystats.responses.reader import MAX_LEVELS

# The subsets of trials in which each finding is tested, with the suffix of that contrast's name.
FINDING_SUBSETS = {
    "all predictions": "",
    "correct predictions": " in correct predictions",
    "incorrect predictions": " in incorrect predictions",
}


def iter_contrasts(
    trials: TrialMeasures,
    outcomes: Mapping[str, OutcomeValues],
    main: str | None,
    splits: list[TraitSplit],
    advice_accuracy: float | None,
) -> Iterator[Contrast]:
    """Yield every contrast, in descending order of importance.

    Args:
        trials: The study's measures.
        outcomes: The outcomes that `trials` can give, by name.
        main: The name of the outcome whose contrasts between conditions form a family of their own.
        splits: The subgroups of participants to compare.
        advice_accuracy: The fraction of real cases in which the model's advice is right, if known.
    """
    yield from _iter_influence_contrasts(trials)
    yield from iter_change_contrasts(trials, advice_accuracy)
    yield from _iter_condition_contrasts(trials, outcomes, main)
    weight = None if main == "agreement" else outcomes.get("weight_of_advice")
    advice_taking = weight or outcomes.get("agreement")
    if advice_taking and trials.correctness:
        yield from _iter_correctness_contrasts(trials, *advice_taking)
    yield from _iter_finding_contrasts(trials)
    if explored := outcomes.get(main or "", advice_taking):
        yield from _iter_exploratory_contrasts(trials, *explored, splits)


def build_difference(
    outcome: Outcome,
    values: Floats,
    family: str,
    sides: Groups,
    column: str | None = None,
    *,
    secondary: bool = False,
) -> Contrast:
    """Return the `Contrast` in `family` of the `values` of `outcome` between two `sides` of `column`.

    It is exploratory if `secondary`. Its name and claims are built from the labels of `outcome` and `sides`.
    """
    first, second = sides
    # The labels' common prefix appears once: "explanation = example vs contribution".
    prefix = re.match(r".*? = |.*: |", second)
    first = first.removeprefix(prefix[0] if prefix else "")
    subject = outcome.label[0].upper() + outcome.label[1:]
    lower, higher = (f"{subject} is {word} with {second} than with {first}" for word in outcome.directions)
    name = f"{subject}: {second} vs {first}"
    return Contrast(name, outcome, family, values, (lower, higher), sides, secondary, column=column)


def _iter_influence_contrasts(trials: TrialMeasures) -> Iterator[Contrast]:
    if trials.weights:
        outcome, name, values = OUTCOMES["weight_of_advice"], "Weight of advice", trials.weights.bounded
    elif trials.initial_agreement is not None and trials.agreement is not None:
        outcome, name = OUTCOMES["agreement"], "Gain in agreement with the advice"
        values = trials.agreement - trials.initial_agreement
    else:
        return
    away, towards = "Estimates moved away from the advice", "Estimates moved towards the advice"
    yield Contrast(name, outcome, "influence", values, (away, towards))
    for factor, level, mask in trials.iter_levels():
        yield Contrast(
            name=f"{name} with {level}",
            outcome=outcome,
            family="influence, by condition",
            values=keep_where(values, mask),
            claims=(f"{away} with {level}", f"{towards} with {level}"),
            secondary=True,
            column=factor,
        )


def _iter_condition_contrasts(
    trials: TrialMeasures, outcomes: Mapping[str, OutcomeValues], main: str | None
) -> Iterator[Contrast]:
    responses = trials.responses

    def get_family(name: str) -> str:
        # The Brier score has a family of its own, since it largely repeats accuracy.
        further = CALIBRATION if name == "brier" else "conditions, further outcomes"
        return "conditions" if name == main else further

    for name in sorted(outcomes, key=lambda name: name != main):
        for factor, levels in trials.factors.items():
            for pair in list_pairs(levels) if name == main else list_secondary_pairs(levels):
                yield build_difference(*outcomes[name], get_family(name), pair, factor)
    for factor, levels in trials.factors.items() if responses.trust else ():
        members = {
            level: np.bincount(responses.participant[mask], minlength=len(responses.participants)) > 0
            for level, mask in levels.items()
        }
        # Trust is rated once per participant, so it can be compared only if the factor is between them.
        for pair in list_pairs(members) if np.sum(list(members.values()), axis=0).max() == 1 else ():
            scores = compute_row_means(list(responses.trust.values()))
            contrast = build_difference(OUTCOMES["trust"], scores, get_family("trust"), pair, factor)
            yield replace(contrast, per_participant=True)


def _iter_correctness_contrasts(
    trials: TrialMeasures, outcome: Outcome, values: Floats
) -> Iterator[Contrast]:
    sides = {"wrong advice": trials.correctness["incorrect"], "right advice": trials.correctness["correct"]}
    yield build_difference(outcome, values, "right and wrong advice", sides)
    for factor, level, mask in trials.iter_levels():
        yield build_difference(
            replace(outcome, label=f"{outcome.label} ({level})"),
            keep_where(values, mask),
            "right and wrong advice, by condition",
            sides,
            factor,
            secondary=True,
        )


def _iter_finding_contrasts(trials: TrialMeasures) -> Iterator[Contrast]:
    outcome, masks = OUTCOMES["findings"], [np.array(True), *trials.correctness.values()]
    for (subset, suffix), mask in zip(FINDING_SUBSETS.items(), masks, strict=False):
        for finding in trials.responses.findings:
            shift = keep_where(trials.compute_shift(finding), mask)
            below, above = (f"Users rated {finding} {word} the model{suffix}" for word in outcome.directions)
            yield Contrast(
                name=finding + suffix,
                outcome=outcome,
                family=f"findings, {subset}",
                values=shift,
                claims=(below, above),
                secondary=bool(suffix),
                # An unmoved slider is no evidence of agreement, and opposite shifts must not cancel.
                distances=keep_where(np.abs(shift), shift != 0),
            )


def _iter_exploratory_contrasts(
    trials: TrialMeasures, outcome: Outcome, values: Floats, splits: list[TraitSplit]
) -> Iterator[Contrast]:
    for split in splits:
        for pair in split.list_trial_pairs(trials.responses.participant):
            sides = {f"{split.name}: {label}": mask for label, mask in reversed(pair.items())}
            yield build_difference(outcome, values, "traits", sides, split.name, secondary=True)
    session = trials.responses.session
    if session and 1 < len(session.levels) <= MAX_LEVELS:
        sides = {"the first session": session.codes == 0, "later sessions": session.codes > 0}
        yield build_difference(outcome, values, "session", sides, secondary=True)
    if (order := trials.responses.values.get("order")) is not None:
        median = np.nanmedian(order)
        sides = {"earlier cases": order <= median, "later cases": order > median}
        yield build_difference(outcome, values, "order", sides, secondary=True)
