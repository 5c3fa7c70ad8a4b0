"""The contrasts of a measure after the advice against the same measure before it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from studystats.analysis.outcomes import get_outcome, get_repeated_measures
from studystats.analysis.trials import WITH_WRONG_ADVICE, Groups, TrialMeasures, format_real_rate, keep_where
from studystats.analysis.verdicts import Contrast
from studystats.inference.crossed import CrossedDesign
from studystats.inference.pvalues import Floats
from studystats.responses.reader import Responses

BEFORE_AND_AFTER = "before and after"
BY_ADVICE = "before and after, by advice"
AS_SAMPLED = "before and after, as sampled"
CALIBRATION = "calibration"


def iter_change_contrasts(trials: TrialMeasures, advice_accuracy: float | None) -> Iterator[Contrast]:
    """Yield the change of each measure in the `trials` with advice, and separately in those without.

    A change in accuracy or error depends on how much wrong advice the study included. So it is also given
    for right and for wrong advice, and for advice that is right in a fraction `advice_accuracy` of cases.
    """
    for (name, label), changes in _compute_changes(trials).items():
        subsets = trials.advice_subsets
        advised = keep_where(changes, ~trials.is_unadvised)
        overall = _build_change(name, label, advised, BEFORE_AND_AFTER)
        if name in ("accuracy", "error") and WITH_WRONG_ADVICE in subsets:
            wrong_fraction = (
                subsets[WITH_WRONG_ADVICE].sum() / np.any([*trials.correctness.values()], axis=0).sum()
            )
            prefix = f"With this study's {wrong_fraction:.0%} of wrong advice, {label}"
            yield replace(
                overall,
                family=BEFORE_AND_AFTER if advice_accuracy is None else AS_SAMPLED,
                claims=(f"{prefix} fell", f"{prefix} rose"),
                secondary=True,
            )
            if advice_accuracy is not None:
                values, reason = reweight_values(
                    trials.responses, changes, trials.correctness, advice_accuracy
                )
                contrast = _build_change(
                    name, f"{label} {format_real_rate(advice_accuracy)}", values, BEFORE_AND_AFTER
                )
                yield replace(contrast, reason=reason)
        else:
            yield overall
            subsets = {subset: mask for subset, mask in subsets.items() if mask is trials.is_unadvised}
        for subset, mask in subsets.items():
            yield _build_change(name, f"{label} {subset}", keep_where(changes, mask), BY_ADVICE)
    before, after = map(trials.compute_brier_score, ("initial", "final"))
    if before is not None and after is not None:
        changes, subject = (
            keep_where(after - before, ~trials.is_unadvised),
            "On this study's cases, the Brier score",
        )
        claims = f"{subject} fell", f"{subject} rose"
        yield Contrast("Change in the Brier score", get_outcome("brier"), CALIBRATION, changes, claims)


def _compute_changes(trials: TrialMeasures) -> dict[tuple[str, str], Floats]:
    """Return each trial's final value less its initial one, by the outcome's name and label."""
    pairs = {
        ("accuracy", "accuracy"): (trials.initial_correct, trials.final_correct),
        ("error", "absolute error"): (trials.compute_error("initial"), trials.compute_error("final")),
    }
    changes = {
        key: final - initial
        for key, (initial, final) in pairs.items()
        if initial is not None and final is not None
    }
    if not changes and trials.change is not None:
        changes["change", "the estimate"] = trials.change
    for name, (initial, final) in get_repeated_measures(trials.responses).items():
        changes[name, name] = final - initial
    return changes


def _build_change(outcome: str, label: str, values: Floats, family: str) -> Contrast:
    claims = f"{label.capitalize()} fell", f"{label.capitalize()} rose"
    return Contrast(f"Change in {label}", get_outcome(outcome), family, values, claims)


def reweight_values(
    responses: Responses, changes: Floats, strata: Groups, advice_accuracy: float
) -> tuple[Floats, str | None]:
    """Post-stratify `changes` of `responses` to `advice_accuracy`. The `strata` are right, then wrong advice.

    Returns:
        The linearised values, whose mean and standard error are the weighted mean's; and the reason why
        the strata support no verdict, if any.
    """
    right, wrong = (mask & ~np.isnan(changes) for mask in strata.values())
    included = right | wrong
    if reason := CrossedDesign(
        responses.participant[included], responses.case[included], right[included]
    ).check_size():
        return keep_where(changes, included), reason
    values, weighted_mean = np.full_like(changes, np.nan), 0.0
    for stratum, weight in ((right, advice_accuracy), (wrong, 1 - advice_accuracy)):
        mean, case_count = changes[stratum].mean(), len(np.unique(responses.case[stratum]))
        weighted_mean += weight * mean
        # The stratum's mean takes one degree of freedom from its cases.
        correction = np.sqrt(case_count / (case_count - 1))
        values[stratum] = (changes[stratum] - mean) * correction * weight * included.sum() / stratum.sum()
    return values + weighted_mean, None
