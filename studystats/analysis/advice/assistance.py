"""Studies that vary whether or when advice comes: their main outcome, and advice against none."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from studystats.analysis.changes import reweight_values
from studystats.analysis.contrasts import build_difference
from studystats.analysis.outcomes import OutcomeValues
from studystats.analysis.trials import Groups, TrialMeasures, format_real_rate, keep_where
from studystats.analysis.verdicts import Contrast
from studystats.study.sections.levels import AFTER_ANSWER, AIDED, ASSISTANCE, ON_REQUEST, UNAIDED, WITH_CASE

WITH_AND_WITHOUT = "with and without advice"
_LEVELS = {ASSISTANCE: {UNAIDED, AIDED}, "timing": {AFTER_ANSWER, WITH_CASE, ON_REQUEST}}


def _list_varied_factors(trials: TrialMeasures) -> list[str]:
    """Return those of the factors of `_LEVELS` that `trials` compare, under the names that an export has."""
    conditions = trials.responses.conditions
    return [name for name in trials.factors if set(conditions[name].levels) <= _LEVELS.get(name, set())]


def select_performance_outcome(trials: TrialMeasures, outcomes: Mapping[str, OutcomeValues]) -> str | None:
    """Return the main one of `outcomes` if some conditions of `trials` have no weight of advice by design."""
    names = ("error", "accuracy") if _list_varied_factors(trials) else ()
    return next((name for name in names if name in outcomes), None)


def adapt_contrasts(
    trials: TrialMeasures,
    outcomes: Mapping[str, OutcomeValues],
    contrasts: Iterable[Contrast],
    advice_accuracy: float | None,
) -> Iterator[Contrast]:
    """Yield `contrasts` without those that the design of `trials` leaves empty, and then advice against none.

    What advice does to performance depends on how much wrong advice the study included. So it is also given
    where the model is right, where it is wrong, and for a model that is right in `advice_accuracy` of cases.
    `outcomes` are those that `trials` can give.
    """
    if not (factors := _list_varied_factors(trials)):
        yield from contrasts
        return
    strata = _split_by_model(trials) if ASSISTANCE in factors else {}
    for contrast in contrasts:
        has_value = ~np.isnan(contrast.values)
        is_empty = not all((has_value & side).any() for side in contrast.sides.values() or [np.array(True)])
        if is_empty and (contrast.column in factors or contrast.name.endswith("without advice")):
            continue
        if strata and contrast.column == ASSISTANCE and contrast.outcome.name in ("accuracy", "error"):
            right_count, wrong_count = (mask.sum() for mask in strata.values())
            prefix = f"With this study's {wrong_count / (right_count + wrong_count):.0%} of wrong advice, "
            lower, higher = (prefix + claim[0].lower() + claim[1:] for claim in contrast.claims)
            contrast = replace(contrast, claims=(lower, higher))
        yield contrast
    if strata and (name := select_performance_outcome(trials, outcomes)):
        yield from _iter_stratified_contrasts(trials, outcomes[name], strata, advice_accuracy)


def _split_by_model(trials: TrialMeasures) -> Groups:
    """Return the trials, aided or not, of the cases on which the model is right and wrong, if both occur."""
    if not trials.correctness:
        return {}
    cases = trials.responses.case
    right, wrong = (np.isin(cases, cases[mask]) for mask in trials.correctness.values())
    if not (right.any() and wrong.any()) or (right & wrong).any():
        return {}
    return {"where the model is right": right, "where the model is wrong": wrong}


def _iter_stratified_contrasts(
    trials: TrialMeasures, performance: OutcomeValues, strata: Groups, advice_accuracy: float | None
) -> Iterator[Contrast]:
    (outcome, values), sides = performance, trials.factors[ASSISTANCE]
    for label, mask in strata.items():
        labelled = replace(outcome, label=f"{outcome.label} {label}")
        yield build_difference(labelled, keep_where(values, mask), f"{WITH_AND_WITHOUT}, by case", sides)
    if advice_accuracy is not None:
        (first, first_reason), (second, second_reason) = (
            reweight_values(trials.responses, keep_where(values, side), strata, advice_accuracy)
            for side in sides.values()
        )
        labelled = replace(outcome, label=f"{outcome.label} {format_real_rate(advice_accuracy)}")
        contrast = build_difference(labelled, np.fmax(first, second), WITH_AND_WITHOUT, sides)
        yield replace(contrast, reason=first_reason or second_reason)
