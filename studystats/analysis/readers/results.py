"""The Obuchowski-Rockette analysis of a reader study, and its verdicts.

Readers in one level only are excluded from a comparison. If each level has more of those than of readers in
both, the comparison is between them instead, with Welch's degrees of freedom.

There is no verdict if the AUC's interval is below 0.5 in every level, which suggests a reversed scale. There
is none against the model if its accuracy on the cases is over 2 points from `advice_accuracy`, since the
cases were then selected for its errors.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from studystats.analysis.readers.readings import MEASURES, Answers, Readings
from studystats.analysis.verdicts import DIFFERENT, EQUIVALENT, INCONCLUSIVE, NO_VARIATION, UNANSWERABLE
from studystats.common.errors import InputError
from studystats.inference.crossed import ALPHA
from studystats.inference.pvalues import adjust_holm, check_choice
from studystats.inference.readers.agreement import (
    Agreement,
    compute_fleiss_kappa,
    compute_intraclass_correlation,
)
from studystats.inference.readers.obuchowski_rockette import (
    FixedFactor,
    ReaderContrast,
    ReaderEffect,
    average_readers,
    compare_levels,
)
from studystats.inference.readers.performance import Covariance, Performance, compute_roc_curve
from studystats.responses.reader import Responses

NONINFERIOR, MODEL = "non-inferior", "the model alone"
MAX_LISTED_READERS = 200
# Hillis's degrees of freedom treat the case covariances as known, which is too liberal with fewer cases.
MIN_CASES_PER_CLASS = 10
# In Roe-Metz null simulations, false positives reach 13% with two readers and 8% with three.
MIN_READERS = 4
REVERSED_RATINGS = (
    "negative cases have the higher ratings; check --positive, or reverse the scale under [labels.rating]"
)
_NO_RATINGS = "needs ratings: a column with the role rating"
_OMITTED_READERS = "Readers who have only one of two levels count in its mean, but not in their comparison"


@dataclass(frozen=True)
class ReaderMean:
    """The mean `measure` of a number of `readers` in one `level`, with its 95% interval `ci`."""

    measure: str
    level: str
    readers: int
    estimate: float
    se: float | None
    df: float | None
    ci: tuple[float, float] | None


@dataclass(frozen=True)
class ReaderComparison:
    """The mean `measure` of the second of `levels` less that of the first, over a number of `readers`.

    `ci` (95%) and `p` are unadjusted, and `df` is None where the reference distribution is the normal.
    `p_holm`, the one-sided `p_noninferiority` and `p_equivalence` are adjusted within the measure. The
    `verdict` is "different", "equivalent" or "non-inferior" within the `margin`, "inconclusive", or
    "unanswerable" with the `reason`.
    """

    measure: str
    levels: tuple[str, str]
    readers: int = 0
    estimate: float | None = None
    se: float | None = None
    df: float | None = None
    ci: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None
    margin: float | None = None
    p_noninferiority: float | None = None
    p_equivalence: float | None = None
    verdict: str = UNANSWERABLE
    reason: str | None = None
    exploratory: bool = False


@dataclass(frozen=True)
class ReaderResult:
    """One reader in one `level`. `roc` has the (false, true) positive rates of the ROC curve's vertices."""

    reader: str
    level: str
    auc: float | None
    sensitivity: float | None
    specificity: float | None
    roc: list[list[float]]


@dataclass(frozen=True)
class ReaderAnalysis:
    """The value of `readers` in `study-stats --json`.

    Attributes:
        auc: The readers' mean by level; None, like the next two, where `reasons` says why.
        sensitivity: Likewise.
        specificity: Likewise.
        reasons: Why a measure is None, by measure.
        comparisons: Each pair of levels on each measure.
        means: The means again, with intervals.
        model: The model's own value of each measure that its advice gives.
        model_comparisons: Each level less the model, on the cases that each reader read.
        kappa: Fleiss's kappa of the decisions, by level.
        icc: ICC(2,1) of the ratings, by level.
        individuals: Each reader's results; empty above `MAX_LISTED_READERS`.
        factor: What differs between the levels.
        positive: The label of the positive truth.
        positive_cases: The number of positive cases.
        negative_cases: The number of negative cases.
        threshold: The lowest positive rating, if decisions come from one.
        covariance: The estimator of the case covariances.
        fixed: The factor that is not treated as a sample.
        is_main_analysis: Whether the table has ratings or repeated readings, or the plan names a measure.
        notes: What was inferred or omitted.
    """

    auc: dict[str, float] | None
    sensitivity: dict[str, float] | None
    specificity: dict[str, float] | None
    reasons: dict[str, str]
    comparisons: list[ReaderComparison]
    means: list[ReaderMean]
    model: dict[str, float]
    model_comparisons: list[ReaderComparison]
    kappa: dict[str, Agreement]
    icc: dict[str, Agreement]
    individuals: list[ReaderResult]
    factor: str
    positive: str
    positive_cases: int
    negative_cases: int
    threshold: float | None
    covariance: Covariance
    fixed: FixedFactor
    is_main_analysis: bool
    notes: list[str]

    @property
    def all_comparisons(self) -> list[ReaderComparison]:
        """The comparisons between levels, then those with the model."""
        return [*self.comparisons, *self.model_comparisons]

    @property
    def verdicts(self) -> set[str]:
        """The verdicts of the comparisons that the data can answer."""
        return {comparison.verdict for comparison in self.all_comparisons} - {UNANSWERABLE}


def analyse_readers(
    responses: Responses,
    readings: Readings,
    *,
    covariance: Covariance = "jackknife",
    fixed: FixedFactor = "none",
    margins: Mapping[str, float] | None = None,
    primary: str | None = None,
) -> ReaderAnalysis:
    """Compare the levels of a reader study with each other and with the model.

    Args:
        responses: The source of the readers' ids.
        readings: The result of `arrange_readings` for `responses`.
        covariance: "jackknife" or "delong".
        fixed: "readers" or "cases" restricts the conclusions to those of the study; "none" to neither.
        margins: The non-inferiority and equivalence margin, by measure.
        primary: The planned outcome. Comparisons on any other are exploratory.

    Raises:
        InputError: A margin is not a fraction.
    """
    check_choice("covariance", covariance, Covariance)
    check_choice("fixed", fixed, FixedFactor)
    levels, truth, margins = readings.levels, readings.is_positive, margins or {}
    for measure in MEASURES:
        check_margin(measure, margins.get(measure))
    direction_error, omits_readers = None, False
    performances, reasons, model_values, means, comparisons, model_comparisons = {}, {}, {}, [], [], []
    for measure in MEASURES:
        performance = readings.readers.compute_performance(measure, truth, covariance)
        template = ReaderComparison(
            measure, ("", ""), margin=margins.get(measure), exploratory=primary not in (None, measure)
        )
        if performance is None or np.isnan(performance.values).all():
            missing_input = _NO_RATINGS if measure == "auc" else readings.decision_error
            reasons[measure] = (
                missing_input if performance is None else "needs two cases of a class per reader"
            )
            comparisons += [
                replace(template, levels=(first, second), reason=reasons[measure])
                for index, first in enumerate(levels)
                for second in levels[index + 1 :]
            ]
            continue
        performances[measure] = performance
        by_level = [performance.select_entries(index) for index in range(len(levels))]
        for level, contrast in zip(levels, map(average_readers, by_level), strict=True):
            if reader_count := contrast.terms.reader_count:
                effect = contrast.compute_effect(fixed)
                means.append(ReaderMean(measure, level, reader_count, *_unpack_effect(effect, 0.0)))
        own_means = [mean for mean in means if mean.measure == measure]
        if measure == "auc" and "rating" in responses.values:
            is_reversed = all((mean.ci[1] if mean.ci else mean.estimate) < 0.5 for mean in own_means)
            direction_error = f"no verdict: {REVERSED_RATINGS}" if is_reversed else None
        elif "final" in responses.values:
            direction_error = None
        errors = _check_case_counts(readings, measure) if fixed != "cases" else {}
        errors |= dict.fromkeys(levels, direction_error) if direction_error else {}
        contrasts = {
            (levels[first], levels[second]): contrast
            for (first, second), contrast in compare_levels(by_level).items()
        }
        comparisons += _assign_verdicts(template, contrasts, fixed, errors)
        omits_readers |= any(
            mean.level in pair and 0 < contrast.terms.reader_count < mean.readers
            for pair, contrast in contrasts.items()
            for mean in own_means
        )
        model = readings.model.compute_performance(measure, truth, covariance)
        if model and not np.isnan(model.values):
            model_values[measure] = float(model.values)
            contrasts = _compare_with_model(readings, measure, covariance)
            model_comparisons += _assign_verdicts(
                template, contrasts, fixed, errors | {MODEL: readings.model_error}
            )
    ratings, decisions = readings.readers.ratings, readings.readers.decisions
    mean_values = {
        measure: {mean.level: mean.estimate for mean in means if mean.measure == measure} or None
        for measure in MEASURES
    }
    return ReaderAnalysis(
        **mean_values,  # type: ignore[arg-type]
        reasons=reasons,
        comparisons=comparisons,
        means=means,
        model=model_values,
        model_comparisons=model_comparisons,
        kappa={}
        if decisions is None
        else dict(zip(levels, map(compute_fleiss_kappa, decisions), strict=True)),
        icc={}
        if ratings is None
        else dict(zip(levels, map(compute_intraclass_correlation, ratings), strict=True)),
        individuals=list(_iter_individuals(responses.participants, readings, performances)),
        factor=readings.factor,
        positive=readings.positive,
        positive_cases=int(truth.sum()),
        negative_cases=int((~truth).sum()),
        threshold=readings.threshold,
        covariance=covariance,
        fixed=fixed,
        is_main_analysis="rating" in responses.values
        or responses.count_repeated_readings() > 0
        or not {primary, *margins}.isdisjoint(MEASURES),
        notes=readings.notes + [_OMITTED_READERS] * omits_readers,
    )


def check_margin(measure: str, margin: float | None) -> None:
    """Raise `InputError` if `margin` is too large for `measure`, which is a fraction."""
    if margin is not None and margin >= 1:
        raise InputError(
            f"The margin of {measure} is {margin:g}, but it must be a fraction below 1: 0.05 is five points."
        )


def _replace_nonfinite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _unpack_effect(
    effect: ReaderEffect, low: float
) -> tuple[float, float | None, float | None, tuple[float, float] | None]:
    """Return the estimate, se, df and interval of `effect`, whose least possible value is `low`."""
    if math.isnan(effect.se):
        return effect.estimate, None, None, None
    return effect.estimate, effect.se, _replace_nonfinite(effect.df), effect.compute_interval(low)


def _check_case_counts(readings: Readings, measure: str) -> dict[str, str]:
    """Return a reason for each level of `readings` with too few cases read for a verdict on `measure`."""
    answers = readings.readers.ratings if measure == "auc" else readings.readers.decisions
    assert answers is not None
    is_read, errors = ~np.isnan(answers).all(axis=1), dict[str, str]()
    for name, label, in_class in (
        ("sensitivity", "positive", readings.is_positive),
        ("specificity", "negative", ~readings.is_positive),
    ):
        for level, count in zip(readings.levels, is_read[:, in_class].sum(axis=1), strict=True):
            if measure in ("auc", name) and count < MIN_CASES_PER_CLASS:
                cases = f"{count} {label} cases" + f" in '{level}'" * bool(count < in_class.sum())
                errors.setdefault(
                    level, f"too small for a verdict: {cases}, and it needs {MIN_CASES_PER_CLASS}"
                )
    return errors


def _compare_with_model(
    readings: Readings, measure: str, covariance: Covariance
) -> dict[tuple[str, str], ReaderContrast]:
    """Return each level's mean `measure` less the model's, on the cases that both it and the reader have."""
    reader_values, model_values = (
        answers.ratings if measure == "auc" else answers.decisions
        for answers in (readings.readers, readings.model)
    )
    assert reader_values is not None and model_values is not None
    contrasts = {}
    for level, values in zip(readings.levels, reader_values, strict=True):
        paired = np.where(np.isnan(values + model_values), np.nan, np.broadcast_arrays(values, model_values))
        both = Answers(paired, paired).compute_performance(measure, readings.is_positive, covariance)
        assert both is not None
        contrasts[MODEL, level] = average_readers(
            both.select_entries(0).subtract_values(both.select_entries(1))
        )
    return contrasts


def _assign_verdicts(
    template: ReaderComparison,
    contrasts: Mapping[tuple[str, str], ReaderContrast],
    fixed: FixedFactor,
    errors: Mapping[str, str],
) -> list[ReaderComparison]:
    """Fill in `template` for each of `contrasts`, which form one Holm family.

    `errors` has the reason, by level, why a comparison with that level has no verdict.
    """
    results, p_values, margin = [], [], template.margin
    for levels, contrast in contrasts.items():
        effect, reader_count = contrast.compute_effect(fixed), contrast.terms.reader_count
        estimate, se, df, ci = _unpack_effect(effect, -1.0)
        reason = next(filter(None, map(errors.get, levels)), None) if se else NO_VARIATION
        if not reader_count:
            reason = "no reader has two cases of a class in each level"
        elif fixed != "readers" and math.isnan(contrast.terms.df):
            reason = "one reader says nothing of other readers; --fixed readers tests only this one"
            reason += ", and a model's scores belong in the column advice" * (reader_count > 1)
        elif fixed == "none" and reader_count < MIN_READERS and not reason:
            reason = (
                f"too small for a verdict: {reader_count} readers, and it needs {MIN_READERS}; "
                "--fixed readers tests only these"
            )
        p = effect.compute_p_value() if se else None
        results.append(
            replace(
                template,
                levels=levels,
                readers=reader_count,
                estimate=_replace_nonfinite(estimate),
                se=se,
                df=df,
                ci=ci,
                p=p,
                reason=reason,
            )
        )
        tails = [
            effect._replace(estimate=sign * estimate).compute_noninferiority_p_value(margin)
            for sign in (1, -1)
            if margin and not reason
        ]
        p_values.append((None if reason else p, tails[0] if tails else None, max(tails, default=None)))
    adjusted = zip(*map(adjust_holm, zip(*p_values, strict=True)), strict=True)
    for index, (p_holm, p_lower, p_both) in enumerate(adjusted):
        if p_holm is not None:
            # Non-inferiority is one-sided at 2.5%, so that it agrees with the 95% interval.
            tests = {DIFFERENT: p_holm, NONINFERIOR: 2 * (p_lower or 1), EQUIVALENT: p_both or 1}
            verdict = next((name for name in (DIFFERENT, NONINFERIOR) if tests[name] < ALPHA), INCONCLUSIVE)
            if verdict == NONINFERIOR and tests[EQUIVALENT] < ALPHA:
                verdict = EQUIVALENT
            results[index] = replace(
                results[index], p_holm=p_holm, p_noninferiority=p_lower, p_equivalence=p_both, verdict=verdict
            )
    return results


def _iter_individuals(
    ids: list[str], readings: Readings, performances: Mapping[str, Performance]
) -> Iterator[ReaderResult]:
    """Yield the `performances` and ROC curve of each reader in `ids`, in each level that has any."""
    for reader, name in enumerate(ids if len(ids) <= MAX_LISTED_READERS else ()):
        for index, level in enumerate(readings.levels):
            auc, sensitivity, specificity = (
                _replace_nonfinite(performances[measure].values[index, reader])
                if measure in performances
                else None
                for measure in MEASURES
            )
            curve = []
            if auc is not None and readings.readers.ratings is not None:
                curve = compute_roc_curve(
                    readings.readers.ratings[index, reader], readings.is_positive
                ).tolist()
            if {auc, sensitivity, specificity} != {None}:
                yield ReaderResult(name, level, auc, sensitivity, specificity, curve)
