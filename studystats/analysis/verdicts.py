"""Estimating contrasts with the crossed model, and their verdicts after Holm's correction.

An interval is clipped to its measure's range. An effect with no variance gets a sign test over the fewer of
participants and cases, and no interval. A measure of a block has one value a block, and no case terms.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from studystats.analysis.outcomes import Outcome
from studystats.inference.crossed import ALPHA, CrossedDesign, EffectEstimates, fit_designs
from studystats.inference.pvalues import Floats, Mask, adjust_holm, clip_p_value
from studystats.responses.reader import Responses

DIFFERENT, NEGLIGIBLE, EQUIVALENT = "different", "negligible", "equivalent"
INCONCLUSIVE, UNANSWERABLE = "inconclusive", "unanswerable"
NOT_JUDGED = "not judged"
SIGN_TEST = "sign test"
NO_VARIATION = "the answers do not vary"
# Contrasts are fitted together until their arrays have this many entries.
_BATCH_TRIALS = 400_000


@dataclass(frozen=True)
class Contrast:
    """A test of the mean of `values` against zero, or of the difference between the means of two `sides`.

    Attributes:
        name: The contrast's name in reports.
        outcome: The outcome whose scale and margin apply.
        family: The contrasts that share one Holm correction, unless a primary outcome splits them.
        values: One value per trial, or per participant if `per_participant`.
        claims: The sentences for a negative and for a positive effect.
        sides: Two masks over `values`, by label. The effect is the second's mean less the first's.
        secondary: Whether the contrast is exploratory even for the primary outcome.
        distances: If given, these replace `values` in the equivalence test.
        column: The condition or trait that defines the sides or the subset, if any.
        reason: If given, the contrast is unanswerable for this reason.
        margin: The equivalence margin. Without one, equivalence is not tested.
    """

    name: str
    outcome: Outcome
    family: str
    values: Floats
    claims: tuple[str, str]
    sides: Mapping[str, Mask] = field(default_factory=dict)
    secondary: bool = False
    per_participant: bool = False
    distances: Floats | None = None
    column: str | None = None
    reason: str | None = None
    margin: float | None = None


@dataclass(frozen=True)
class OddsRatio:
    """An odds ratio for one participant and case, its 95% interval, and its logarithm's standard error."""

    estimate: float
    ci: tuple[float, float]
    log_se: float


@dataclass(frozen=True)
class Comparison:
    """The result of a `Contrast`.

    `ci` (95%) and `p` are unadjusted. `p_holm` and `p_equivalence` are adjusted within the `holm_family`,
    which is the `family` or, given a primary outcome, a part of it. They give the `verdict`: "different";
    "equivalent", within the `margin`; "negligible", which is both; "inconclusive"; or "unanswerable", with
    the `reason`. `means` are the raw means of the two sides. `se_model` and `df_model` are as lmerTest gives
    them, before the allowances in `se` and `df`. For an interaction, `odds_ratio` is a ratio of odds ratios.
    """

    name: str
    outcome: str
    family: str
    n: int
    participants: int
    cases: int | None
    means: dict[str, float | None]
    holm_family: str = ""
    estimate: float | None = None
    ci: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None
    se: float | None = None
    df: float | None = None
    margin: float | None = None
    p_equivalence: float | None = None
    verdict: str = UNANSWERABLE
    claim: str | None = None
    reason: str | None = None
    exploratory: bool = False
    model: str | None = None
    variances: dict[str, float] = field(default_factory=dict)
    se_model: float | None = None
    df_model: float | None = None
    is_proportion: bool = False
    odds_ratio: OddsRatio | None = None


def _build_design(responses: Responses, contrast: Contrast, **options: bool) -> tuple[CrossedDesign, Floats]:
    """Return the `CrossedDesign` with `options`, and the values, of the trials that `contrast` includes."""
    included, treated = ~np.isnan(contrast.values), None
    if contrast.sides:
        first, second = contrast.sides.values()
        included &= first | second
        treated = second[included]
    values = contrast.values[included]
    if contrast.per_participant:
        return CrossedDesign(np.flatnonzero(included), None, treated), values
    case = None if contrast.outcome.per_block else responses.case[included]
    return CrossedDesign(responses.participant[included], case, treated, **options), values


def estimate_contrasts(
    responses: Responses, contrasts: Iterable[Contrast], *, slopes: bool = True, conventional: bool = False
) -> Iterator[Comparison]:
    """Estimate `contrasts`. Each result is inconclusive or unanswerable until `assign_verdicts` has run.

    Args:
        responses: The source of each trial's participant and case.
        contrasts: What to estimate.
        slopes: Whether the model has random slopes where they are identifiable.
        conventional: If true, the sides share their variances, and no design counts as too small.
    """
    for batch in itertools.batched(contrasts, 1 + _BATCH_TRIALS // (len(responses.case) + 1), strict=False):
        problems = [
            _build_design(responses, contrast, slopes=slopes, group_variances=not conventional)
            for contrast in batch
        ]
        reasons = [
            contrast.reason or design.check_estimability()
            for contrast, (design, _) in zip(batch, problems, strict=True)
        ]
        fits = iter(fit_designs(list(itertools.compress(problems, (not reason for reason in reasons)))))
        for contrast, (design, values), reason in zip(batch, problems, reasons, strict=True):
            result = _describe_sample(contrast, design, values)
            if reason:
                yield replace(result, reason=reason)
            else:
                size_error = None if conventional else design.check_size()
                result = replace(result, reason=size_error, margin=contrast.margin)
                yield _add_estimates(responses, result, contrast, design, next(fits), np.abs(values).max())


def estimate_contrast(responses: Responses, contrast: Contrast) -> Comparison:
    """Return the result of `estimate_contrasts` for `contrast` alone."""
    return next(estimate_contrasts(responses, [contrast]))


def _describe_sample(contrast: Contrast, design: CrossedDesign, values: Floats) -> Comparison:
    """Return the sizes and raw means of `contrast`, whose trials have `design` and `values`."""
    cluster_counts = {unit: int(counts.any(axis=0).sum()) for unit, counts in design.trial_counts.items()}
    return Comparison(
        name=contrast.name,
        outcome=contrast.outcome.name,
        family=contrast.family,
        holm_family=contrast.family,
        is_proportion=contrast.outcome.scale.is_proportion,
        n=len(values),
        participants=cluster_counts["participant"],
        cases=cluster_counts.get("case"),
        means={
            label: float(values[side].mean()) if side.any() else None
            for label, side in zip(contrast.sides, design.sides, strict=False)
        },
    )


def _add_estimates(
    responses: Responses,
    result: Comparison,
    contrast: Contrast,
    design: CrossedDesign,
    fit: EffectEstimates,
    max_magnitude: float,
) -> Comparison:
    """Return `result` with the `fit` of `contrast` in `design`, whose values reach `max_magnitude`."""
    claim = contrast.claims[bool(fit.estimate[0] > 0)]
    variances = {name: float(variance[0]) for name, variance in fit.variances.items()}
    result = replace(result, estimate=float(fit.estimate[0]))
    if result.reason:
        return replace(result, variances={} if np.isnan(fit.se[0]) else variances)
    if np.isnan(fit.se[0]):
        if abs(fit.estimate[0]) > 1e-3 * max_magnitude:
            # With zero variance there is no standard error, but every cluster has the effect's sign.
            p = clip_p_value(2.0 ** (1 - design.min_cluster_count))
            return replace(result, p=p, verdict=INCONCLUSIVE, claim=claim, model=SIGN_TEST)
        is_unmoved = contrast.distances is not None and not max_magnitude
        return replace(result, reason="nobody moved this slider" if is_unmoved else NO_VARIATION)
    result = add_inference(
        result, fit, contrast.claims, contrast.outcome.scale.get_max_effect(bool(contrast.sides))
    )
    if contrast.margin is not None and contrast.distances is not None:
        distance = estimate_contrast(responses, replace(contrast, values=contrast.distances, distances=None))
        result = replace(result, p_equivalence=distance.p_equivalence)
    return replace(result, variances=variances)


def add_inference(
    result: Comparison, fit: EffectEstimates, claims: tuple[str, str], max_effect: float
) -> Comparison:
    """Return `result` with the first estimate of `fit`, its tests, and the one of `claims` that has its sign.

    The interval ends at `max_effect`, which the model's can exceed with very few participants or cases.
    """
    low, high = (min(max(float(limit[0]), -max_effect), max_effect) for limit in fit.compute_intervals())
    return replace(
        result,
        estimate=float(fit.estimate[0]),
        ci=(low, high),
        p=float(fit.compute_p_values()[0]),
        se=float(fit.se[0]),
        df=float(fit.df[0]),
        se_model=float(fit.se_model[0]),
        df_model=float(fit.df_model[0]),
        p_equivalence=result.margin and float(fit.compute_equivalence_p_values(result.margin)[0]),
        verdict=INCONCLUSIVE,
        claim=claims[bool(fit.estimate[0] > 0)],
        model=fit.model,
    )


def get_holm_family(contrast: Contrast, primary: str | None) -> str:
    """Return the label of the contrasts that share the Holm correction of `contrast`.

    Those of the `primary` outcome share it with no other outcome, condition or trait, so that a further
    column cannot change their verdicts.
    """
    if contrast.outcome.name != primary:
        return contrast.family
    return f"{contrast.family} (primary outcome{f', {contrast.column}' if contrast.column else ''})"


def assign_verdicts(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return `comparisons` with Holm-adjusted p-values within each family, and the resulting verdicts."""
    results = list(comparisons)
    for family in {comparison.holm_family for comparison in comparisons}:
        indices = [index for index, comparison in enumerate(comparisons) if comparison.holm_family == family]
        differences = adjust_holm([comparisons[index].p for index in indices])
        equivalences = adjust_holm([comparisons[index].p_equivalence for index in indices])
        for index, p_holm, p_equivalence in zip(indices, differences, equivalences, strict=True):
            if p_holm is not None:
                differs, is_equivalent = p_holm < ALPHA, p_equivalence is not None and p_equivalence < ALPHA
                results[index] = replace(
                    comparisons[index],
                    p_holm=p_holm,
                    p_equivalence=p_equivalence,
                    verdict=[[INCONCLUSIVE, EQUIVALENT], [DIFFERENT, NEGLIGIBLE]][differs][is_equivalent],
                    claim=comparisons[index].claim if differs else None,
                )
    return results
