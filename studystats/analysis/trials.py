"""Quantities that are derived from the responses for each trial, and shared by the analyses.

A threshold separates decisions only if each side has over a tenth of the fraction of estimates that the
truth, or else the advice, has there. The default threshold also fails if all numeric advice lies on one side
of it. A study in which no estimate changed is exempt, since nobody relied on the advice at any threshold.

Advice given as a category is coded as an end of the scale, so its weight is not comparable with a number's.
In a study with both formats, comparisons use (final - initial) / (threshold - initial), at most 1, in the
trials whose first estimate was on the other side of the threshold. Influence is still tested on the advice as
it was shown.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studystats.inference.pvalues import Codes, Floats, Mask
from studystats.responses.cells import combine_codes
from studystats.responses.reader import Responses

# Disjoint sets of trials or of participants, by label.
type Groups = dict[str, Mask]
WITH_RIGHT_ADVICE, WITH_WRONG_ADVICE = "with right advice", "with wrong advice"
# The least ratio of the estimates' fraction on a side of the threshold to the truth's, or else the advice's.
MIN_SIDE_RATIO = 0.1
# With more levels, all pairs on every outcome would be hundreds of models.
MAX_PAIRED_LEVELS = 7


def format_real_rate(advice_accuracy: float) -> str:
    """Return the label of a measure that is reweighted to the model's real `advice_accuracy`."""
    return f"at the model's real error rate of {1 - advice_accuracy:.1%}"


def list_pairs(groups: Groups) -> list[Groups]:
    """Return each pair of `groups`, with the earlier one first."""
    return [dict(pair) for pair in itertools.combinations(groups.items(), 2)]


def list_secondary_pairs(groups: Groups) -> list[Groups]:
    """Return `list_pairs` of `groups`; above `MAX_PAIRED_LEVELS` groups, only those with the first."""
    return list_pairs(groups)[: len(groups) - 1 if len(groups) > MAX_PAIRED_LEVELS else None]


def keep_where(values: np.ndarray, condition: np.ndarray) -> Floats:
    """Return `values` where `condition` is true, and NaN elsewhere."""
    return np.where(condition, values, np.nan)


def compute_row_means(columns: list[Floats]) -> Floats:
    """Return the mean across `columns` of each row, ignoring NaN; NaN for a row that has no value."""
    table = np.column_stack(columns)
    value_counts = (~np.isnan(table)).sum(axis=1)
    return np.nansum(table, axis=1) / keep_where(value_counts, value_counts > 0)


def _is_one_sided(is_positive: Mask, expected_fraction: float) -> bool:
    """Return whether, outliers apart, `is_positive` is constant, given its `expected_fraction` of True."""
    fraction = float(is_positive.mean())
    return fraction <= MIN_SIDE_RATIO * expected_fraction or 1 - fraction <= MIN_SIDE_RATIO * (
        1 - expected_fraction
    )


def _format_threshold_error(noun: str, values: Floats, threshold: float) -> str:
    """Return the message that all or almost all `values`, each a `noun`, are on one side of `threshold`."""
    fraction = (values >= threshold).mean()
    quantifier = "almost " * bool(0 < fraction < 1) + ("no" if fraction < 0.5 else "every")
    return (
        f"{quantifier} {noun} reaches the threshold of {threshold:g} "
        f"(they run from {values.min():g} to {values.max():g}); set it with --threshold"
    )


@dataclass(frozen=True)
class AdviceWeights:
    """The weight of advice: the change of an estimate, as a fraction of its initial distance from the advice.

    Each form has one value per trial, which is NaN where the first estimate equals the advice.
    """

    signed: Floats

    @classmethod
    def from_estimates(cls, initial: Floats, advice: Floats, final: Floats) -> AdviceWeights:
        """Compute (`final` - `initial`) / (`advice` - `initial`)."""
        distance = np.where(np.isclose(advice, initial, rtol=1e-9, atol=0), np.nan, advice - initial)
        return cls((final - initial) / distance)

    @property
    def absolute(self) -> Floats:
        """The GDM paper's definition. Any change makes it positive, even one away from the advice."""
        return np.abs(self.signed)

    @property
    def clipped(self) -> Floats:
        """Clipped to [0, 1], as is conventional. Its mean is positive under pure noise too."""
        return np.clip(self.signed, 0, 1)

    @property
    def bounded(self) -> Floats:
        """Clipped to [-1, 1], so that noise cancels and no trial with a small denominator dominates."""
        return np.clip(self.signed, -1, 1)


@dataclass(frozen=True)
class TrialMeasures:
    """Arrays with one value per trial of `responses`, and NaN where the measure does not apply.

    A measure is None if the table lacks the roles or the scale that it needs. Indicators are 0 or 1.
    """

    responses: Responses

    def has_roles(self, *roles: str) -> bool:
        """Return whether the table has a column for each of `roles`."""
        return all(role in self.responses.values for role in roles)

    @cached_property
    def is_unadvised(self) -> Mask:
        """The trials whose cell in the advice column is empty, as in a control condition."""
        return np.isnan(self.responses.values.get("advice", np.zeros(len(self.responses.case))))

    def keep_advised(self, values: Floats | None) -> Floats | None:
        """Return `values`, with NaN in the trials without advice."""
        return None if values is None else keep_where(values, ~self.is_unadvised)

    @cached_property
    def threshold_error(self) -> str | None:
        """Why the threshold gives no decisions: the estimates or the advice are on another scale."""
        values, threshold = self.responses.values, self.responses.scale.threshold
        estimates = np.array([values[role] for role in ("initial", "final") if role in values])
        observed = estimates[~np.isnan(estimates)]
        # If no estimate changed, then no decision did, at any threshold.
        is_unchanged = len(estimates) == 2 and not (np.ptp(estimates, axis=0) > 0).any()
        if threshold is None or not observed.size or is_unchanged:
            return None
        advice = values.get("advice", np.full(len(self.is_unadvised), np.nan))
        reference = values.get("truth", advice)
        expected_fraction = (reference >= threshold).sum() / max((~np.isnan(reference)).sum(), 1)
        if _is_one_sided(observed >= threshold, expected_fraction):
            return _format_threshold_error("estimate", observed, threshold)
        # The middle of the scale is a default, and not the threshold of a model whose risks never cross it.
        risks = advice[~np.isnan(advice) & ~self.responses.advice_is_category]
        if self.responses.spec.threshold is None and np.unique(risks >= threshold).size == 1:
            return _format_threshold_error("advised value", risks, threshold)
        return None

    def _get_decidable(self, role: str) -> Floats:
        """Return the values of `role`, with NaN where `threshold_error` leaves no decision."""
        values = self.responses.values[role]
        if self.threshold_error is None or role == "truth":
            return values
        return keep_where(values, self.responses.advice_is_category & (role == "advice"))

    def match_decisions(self, first_role: str, second_role: str) -> Floats | None:
        """Indicate the trials in which `first_role` and `second_role` are the same decision."""
        scale = self.responses.scale
        if not (self.has_roles(first_role, second_role) and scale.has_decision_rule):
            return None
        return scale.compare_decisions(self._get_decidable(first_role), self._get_decidable(second_role))

    @cached_property
    def factors(self) -> dict[str, Groups]:
        """For each condition with several levels, the trials of each level."""
        return {
            name: {f"{name} = {level}": factor.codes == code for code, level in enumerate(factor.levels)}
            for name, factor in self.responses.conditions.items()
            if len(factor.levels) > 1
        }

    @property
    def levels(self) -> dict[str, Mask]:
        """The trials of each level of all `factors`."""
        return {level: mask for _, level, mask in self.iter_levels()}

    @property
    def level_pairs(self) -> list[Groups]:
        """Each pair of levels within each of `factors`."""
        return [pair for groups in self.factors.values() for pair in list_pairs(groups)]

    def iter_levels(self) -> Iterator[tuple[str, str, Mask]]:
        """Yield the factor's name, the label and the trials of each of `levels`."""
        for factor, groups in self.factors.items():
            for level, mask in groups.items():
                yield factor, level, mask

    def compute_error(self, role: str) -> Floats | None:
        """Return the absolute difference between `role` and the truth, if the truth is a quantity."""
        values, scale = self.responses.values, self.responses.scale
        is_defined = self.has_roles(role, "truth") and not (scale.categories or scale.binary_truth)
        return np.abs(values[role] - values["truth"]) if is_defined else None

    def compute_brier_score(self, role: str) -> Floats | None:
        """Return the squared error of `role` as a probability, if it is a fraction or a percentage."""
        values, scale = self.responses.values, self.responses.scale
        if not (scale.binary_truth and self.has_roles(role, "truth")):
            return None
        low, high = scale.range or (0, np.nanmax(values["truth"], initial=0))
        is_probability = (
            low == 0 and high in (1, 100) and not ((values[role] < 0) | (values[role] > high)).any()
        )
        return ((values[role] - values["truth"]) / high) ** 2 if is_probability else None

    @cached_property
    def _blocks(self) -> Codes:
        """Each trial's block: its combination of participant, session, `block` and conditions."""
        responses = self.responses
        factors = (responses.session, responses.block, *responses.conditions.values())
        return combine_codes(responses.participant, *(factor.codes for factor in factors if factor))

    def reduce_to_blocks(self, values: Floats) -> Floats | None:
        """Keep one of `values` per block; None unless blocks are constant and have several trials."""
        rows = np.flatnonzero(~np.isnan(values))
        _, first, inverse = np.unique(self._blocks[rows], return_index=True, return_inverse=True)
        if (
            len(values) < 2 * (self._blocks.max(initial=0) + 1)
            or (values[rows] != values[rows[first]][inverse]).any()
        ):
            return None
        return keep_where(values, np.isin(np.arange(len(values)), rows[first]))

    @cached_property
    def weights(self) -> AdviceWeights | None:
        roles = ("initial", "advice", "final")
        if self.responses.scale.categories or not self.has_roles(*roles):
            return None
        return AdviceWeights.from_estimates(*(self.responses.values[role] for role in roles))

    @cached_property
    def has_mixed_advice(self) -> bool:
        """Whether there are `weights` of both advice that was a category and advice that was a number."""
        if self.weights is None:
            return False
        return len(np.unique(self.responses.advice_is_category[~np.isnan(self.weights.signed)])) == 2

    @cached_property
    def comparable_weights(self) -> AdviceWeights | None:
        """`weights` on one scale for all trials, as a comparison needs them.

        If `has_mixed_advice`, all that the formats share is the advised side of the threshold. The weight is
        then the fraction of the distance to that side that was covered, for first estimates outside it.
        """
        if not self.has_mixed_advice:
            return self.weights
        initial, final = self.responses.values["initial"], self.responses.values["final"]
        threshold = self.responses.scale.threshold
        if threshold is None or self.initial_agreement is None:
            return AdviceWeights(np.full(len(initial), np.nan))
        target = keep_where(np.full(len(initial), threshold), self.initial_agreement == 0)
        return AdviceWeights(np.minimum(AdviceWeights.from_estimates(initial, target, final).signed, 1))

    def explain_missing_values(self, outcome: str) -> str | None:
        """Return why the scale leaves no trial with a value of the outcome named `outcome`, if it does."""
        if outcome == "weight_of_advice" and self.has_mixed_advice:
            if self.responses.scale.threshold is None:
                return "advice as a category and as a number have a common scale only with --threshold"
            return self.threshold_error
        needs_decisions = outcome in ("agreement", "switch", "accuracy", "over_reliance", "self_reliance")
        return self.threshold_error if needs_decisions else None

    @cached_property
    def advice_correct(self) -> Floats | None:
        return self.match_decisions("advice", "truth")

    @cached_property
    def correctness(self) -> Groups:
        """The trials with "correct" and with "incorrect" advice; empty if that is unknown."""
        correct = self.advice_correct
        return {} if correct is None else {"correct": correct == 1, "incorrect": correct == 0}

    @cached_property
    def advice_subsets(self) -> Groups:
        """The trials with right and with wrong advice, if some is wrong, and those without, if any."""
        subsets = {"without advice": self.is_unadvised}
        if self.correctness and self.correctness["incorrect"].any():
            right, wrong = self.correctness.values()
            subsets = {WITH_RIGHT_ADVICE: right, WITH_WRONG_ADVICE: wrong} | subsets
        return {name: mask for name, mask in subsets.items() if mask.any()}

    @cached_property
    def initial_correct(self) -> Floats | None:
        return self.match_decisions("initial", "truth")

    @cached_property
    def initial_agreement(self) -> Floats | None:
        return self.match_decisions("initial", "advice")

    @cached_property
    def agreement(self) -> Floats | None:
        """The `agreed` column, or where that is missing, whether the final estimate matches the advice."""
        stated = self.keep_advised(self.responses.values.get("agreed"))
        implied = self.match_decisions("final", "advice")
        if stated is None or implied is None:
            return implied if stated is None else stated
        return np.where(np.isnan(stated), implied, stated)

    @cached_property
    def switch(self) -> Floats | None:
        """`agreement` in the trials whose first estimate differs from the advice."""
        before, after = self.initial_agreement, self.agreement
        return None if before is None or after is None else keep_where(after, before == 0)

    @cached_property
    def final_correct(self) -> Floats | None:
        """Without a final estimate, agreeing adopts the advice, and rejecting correct advice is 0."""
        stated = self.match_decisions("final", "truth")
        if stated is None or not self.has_roles("agreed") or self.advice_correct is None:
            return stated
        agreed = self.responses.values["agreed"]
        implied = keep_where(agreed * self.advice_correct, (agreed == 1) | (self.advice_correct == 1))
        return np.where(np.isnan(stated), implied, stated)

    def select_agreement(self, *, advice_correct: bool) -> Floats | None:
        """Return `agreement` in the trials whose advice is correct, or incorrect if not `advice_correct`."""
        if self.agreement is None or self.advice_correct is None:
            return None
        return keep_where(self.agreement, self.advice_correct == advice_correct)

    def select_conflict_accuracy(self, *, advice_correct: bool) -> Floats | None:
        """Return `final_correct` where only one of the first estimate and the advice is correct.

        That is the advice if `advice_correct` (RAIR), and else the first estimate (RSR).
        """
        if self.initial_correct is None or self.advice_correct is None or self.final_correct is None:
            return None
        conflict = (self.advice_correct == advice_correct) & (self.initial_correct == (not advice_correct))
        return keep_where(self.final_correct, conflict)

    @cached_property
    def over_reliance(self) -> Floats | None:
        """Left a correct first estimate for incorrect advice; without first estimates, agreed with it."""
        accuracy = self.select_conflict_accuracy(advice_correct=False)
        agreement = self.select_agreement(advice_correct=False)
        return agreement if accuracy is None or agreement is None else agreement * (1 - accuracy)

    @cached_property
    def self_reliance(self) -> Floats | None:
        """Stayed incorrect despite correct advice; without first estimates, disagreed with it."""
        accuracy = self.select_conflict_accuracy(advice_correct=True)
        followed = self.select_agreement(advice_correct=True) if accuracy is None else accuracy
        return None if followed is None else 1 - followed

    def compute_shift(self, finding: str) -> Floats:
        """Return the user's value of `finding` less the model's: exactly 0 if the slider was not moved."""
        model, user = self.responses.findings[finding]
        return np.where(np.isclose(user, model, rtol=1e-9, atol=0), 0.0, user - model)

    @cached_property
    def sliders_moved(self) -> Floats | None:
        """The fraction of the trial's sliders that were moved."""
        is_moved = [np.abs(np.sign(self.compute_shift(finding))) for finding in self.responses.findings]
        return compute_row_means(is_moved) if is_moved else None

    def get_unadvised(self, role: str) -> Floats | None:
        """Return the estimates of `role`, if the table has no advice and their mean is meaningful."""
        is_defined = not self.has_roles("advice") and len(self.responses.scale.categories) < 3
        return self.responses.values.get(role) if is_defined else None

    @cached_property
    def change(self) -> Floats | None:
        """The final estimate less the first, in a study without advice."""
        initial, final = self.get_unadvised("initial"), self.get_unadvised("final")
        return None if initial is None or final is None else final - initial
