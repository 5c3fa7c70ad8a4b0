"""The power of a reader study under the Obuchowski-Rockette model, from stated variances or a pilot's.

The parameters, and their scaling with the number of cases, are those of Hillis, Obuchowski and Berbaum
(2011). In place of their noncentral F approximation, the power is integrated over the distribution of the
between-reader variance, on which the test's degrees of freedom depend.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, owens_t, stdtrit

from studystats.analysis.readers.readings import ReadingsUnavailableError, arrange_readings
from studystats.analysis.readers.results import (
    MIN_CASES_PER_CLASS,
    MIN_READERS,
    REVERSED_RATINGS,
    check_margin,
)
from studystats.analysis.trials import TrialMeasures
from studystats.common.errors import InputError
from studystats.inference.crossed import ALPHA
from studystats.inference.pvalues import Floats, check_choice
from studystats.inference.readers.obuchowski_rockette import average_readers
from studystats.inference.readers.performance import Performance
from studystats.planning.plan import Plan, PowerEstimate
from studystats.responses.reader import Responses

Measure = Literal["auc", "sensitivity", "specificity"]
_QUANTILES = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class ReaderAssumptions:
    """The distribution of readers' performance under two conditions.

    The default standard deviations and correlations are rounded from the study of Van Dyke et al. (1993).

    Attributes:
        effect: The second condition's mean less the first's.
        measure: "auc", "sensitivity" or "specificity".
        baseline: The readers' mean in the first condition.
        prevalence: The fraction of positive cases.
        reader_sd: The standard deviation of readers' ability, which matters only between participants.
        effect_sd: The standard deviation of the effect between readers.
        correlations: Those of the errors that sampling cases causes: of one reader in two conditions (r1), of
            two readers in one condition (r2), and of two readers in two conditions (r3).
        case_variance: A reader's error variance times their number of cases, divided by that of the
            equal-variance binormal model, or for a rate of the binomial. A pilot estimates it.
    """

    effect: float
    measure: Measure = "auc"
    baseline: float = 0.8
    prevalence: float = 0.5
    reader_sd: float = 0.04
    effect_sd: float = 0.02
    correlations: tuple[float, float, float] = (0.43, 0.43, 0.3)
    case_variance: float = 1.0

    def __post_init__(self) -> None:
        check_choice("measure", self.measure, Measure)
        if not all(0 < value < 1 for value in (self.baseline, self.baseline + self.effect, self.prevalence)):
            raise InputError(
                f"The baseline ({self.baseline:.3g}), that plus the effect ({self.effect:g}), and the "
                f"prevalence ({self.prevalence:.3g}) must lie between 0 and 1."
            )
        if not (0 <= self.reader_sd < 1 and 0 <= self.effect_sd < 1 and 0 < self.case_variance < math.inf):
            raise InputError("reader_sd and effect_sd must be from 0 to below 1, and case_variance above 0.")
        r1, r2, r3 = self.correlations
        if not (r1 >= r3 >= 0 and r2 >= r3 and r1 + r2 - r3 < 1):
            raise InputError(
                f"The correlations {r1:g}, {r2:g} and {r3:g} are impossible: r3 must be from 0 to the "
                "smaller of r1 and r2, and r1 + r2 - r3 below 1."
            )

    @property
    def class_fractions(self) -> list[float]:
        """The fraction of the cases in each class that the measure uses."""
        fractions = {"sensitivity": self.prevalence, "specificity": 1 - self.prevalence}
        return [fraction for name, fraction in fractions.items() if self.measure in ("auc", name)]

    def compute_error_variance(self) -> float:
        """Return the variance of a reader's measure times their number of cases, averaged over conditions."""
        means = self.baseline + np.array([0, self.effect])
        variances = means * (1 - means)
        if self.measure == "auc":
            # The variance of a placement value is a bivariate normal probability less the squared AUC.
            variances -= 2 * owens_t(ndtri(means), 3**-0.5)
        return self.case_variance * float(variances.mean()) * sum(1 / part for part in self.class_fractions)


def parse_measure(outcome: str | None) -> Measure | None:
    """Return the measure that `outcome` names in any case, or None if it names none."""
    return next((measure for measure in get_args(Measure) if measure == (outcome or "").casefold()), None)


def compute_reader_power(plan: Plan, assumed: ReaderAssumptions) -> PowerEstimate:
    """Return the power of `plan` under `assumed`, with readers and cases random."""
    check_margin(assumed.measure, plan.margin)
    is_between = plan.allocation == "between-participants"
    is_split = plan.allocation in ("within", "between-cases")
    reader_count = plan.analysed_count // (plan.conditions if is_between else 1)
    cases_each = (plan.cases_each or plan.cases) / (plan.conditions if is_split else 1)
    smallest_class = min(assumed.class_fractions)
    level_case_count = min(
        plan.cases / (plan.conditions if plan.allocation == "between-cases" else 1), reader_count * cases_each
    )
    min_readers = 2 if is_between else MIN_READERS
    if (
        reader_count < min_readers
        or cases_each * smallest_class < 2
        or level_case_count * smallest_class < MIN_CASES_PER_CLASS
    ):
        reason = (
            f"a verdict needs, in each condition, {MIN_CASES_PER_CLASS} cases of a class and {min_readers} "
            "readers with two such cases"
        )
        return PowerEstimate(0.0, (0.0, 0.0), None, 0, reason)

    # A covariance is proportional to the fraction of their cases that two readings share, on average.
    readers_per_case = reader_count * cases_each / plan.cases
    same_level_count = readers_per_case * (plan.conditions if plan.allocation == "between-cases" else 1)
    same_level_overlap = max(same_level_count - 1, 0) / (reader_count - 1)
    other_level_overlap = {
        "crossover": same_level_overlap,
        "within": readers_per_case / (reader_count - 1),
        "between-participants": readers_per_case / reader_count,
        "between-cases": 0,
    }[plan.allocation]
    variance = assumed.compute_error_variance() / cases_each
    overlaps = plan.allocation == "crossover", same_level_overlap, other_level_overlap
    cov1, cov2, cov3 = variance * np.multiply(assumed.correlations, overlaps)
    unshared = 2 * (assumed.reader_sd**2 + variance - cov2 if is_between else variance - cov1 - cov2 + cov3)
    between_readers, shared = (assumed.effect_sd**2 + unshared) / reader_count, 2 * (cov2 - cov3)

    # If every reader has all conditions, the analysis pools the variance over them.
    df = (reader_count - 1) * (2 if is_between else plan.conditions - 1)
    estimates = between_readers * chdtri(df, _QUANTILES) / df
    se = np.sqrt(estimates + max(shared, 0))
    hillis_df = df * (se**2 / estimates) ** 2
    distance = assumed.effect + plan.margin if plan.margin else abs(assumed.effect)
    critical_values = se * stdtrit(hillis_df, 1 - ALPHA / 2 / plan.comparisons)
    tails = ndtr((distance - critical_values) / math.sqrt(between_readers + shared))
    # Without an effect, neither sign is wrong.
    power = float(tails.mean()) * (1 if assumed.effect or plan.margin else 2)
    return PowerEstimate(power, (power, power), float(np.median(se * stdtrit(hillis_df, 1 - ALPHA / 2))), 0)


def estimate_reader_assumptions(responses: Responses, effect: float, measure: Measure) -> ReaderAssumptions:
    """Estimate the assumptions for `measure` from the first two levels of the pilot `responses`.

    `effect` is passed through. A parameter that the pilot's design cannot identify keeps its default.
    """
    try:
        readings = arrange_readings(TrialMeasures(responses))
    except ReadingsUnavailableError as error:
        raise InputError(
            f"{responses.source} cannot give the variances of {measure}, which {error}."
        ) from error
    performance = readings.readers.compute_performance(measure, readings.is_positive, "jackknife")
    answers = readings.readers.ratings if measure == "auc" else readings.readers.decisions
    if performance is None or answers is None:
        cause = "needs ratings" if measure == "auc" else readings.decision_error
        raise InputError(f"{responses.source} cannot give the variances of {measure}, which {cause}.")
    values, deviations = performance.values[:2], performance.deviations[:2]
    is_read = ~np.isnan(answers[:2]) & ~np.isnan(values)[..., None]
    levels = [Performance(*level) for level in zip(values, deviations, strict=True)]
    means = [average_readers(level) for level in levels]
    # Each reading's influence on its reader's measure, scaled so that it does not depend on the case count.
    influence = deviations * is_read * is_read.sum(axis=-1, keepdims=True)
    is_usable = all(mean.terms.reader_count > 1 and 0 < mean.estimate < 1 for mean in means)
    if not is_usable or not influence.any():
        raise InputError(
            f"{responses.source} needs two readers in each level, whose {measure} is not perfect."
        )
    if measure == "auc" and max(mean.estimate for mean in means) < 0.5:
        raise InputError(f"In {responses.source}, {REVERSED_RATINGS}.")

    def sum_products(table: Floats) -> Floats:
        """Sum the products of one case's entries: with themselves, and in the pairs of r1, r2 and r3."""
        same, reader, level, case = ((table.sum(axes) ** 2).sum() for axes in ((), 0, 1, (0, 1)))
        return np.array([same, reader - same, level - same, case - reader - level + same])

    defaults, pair_counts = ReaderAssumptions(0), sum_products(1.0 * is_read)
    variance, *covariances = sum_products(influence) / np.maximum(pair_counts, 1)
    r1, r2, r3 = np.where(
        pair_counts[1:] > 0, np.clip(covariances / variance, 0, 0.98), defaults.correlations
    ).tolist()
    r3 = min(r1, r2, r3) if pair_counts[3] else r2 * defaults.correlations[2] / defaults.correlations[1]
    r1 = min(max(r1, r3), 0.99 - r2 + r3)

    # What case sampling adds to the variance between readers is subtracted from it.
    change = average_readers(levels[-1].subtract_values(levels[0])).terms
    effect_variance = defaults.effect_sd**2
    if len(levels) > 1 and change.reader_count > 1:
        effect_variance = max(change.reader_count * (change.between_readers - change.unshared), 0)
    reader_variance = np.mean(
        [terms.reader_count * (terms.between_readers - terms.unshared) for _, terms in means]
    )
    baseline, prevalence = means[0].estimate, float(readings.is_positive.mean())
    model_variance = ReaderAssumptions(
        means[-1].estimate - baseline, measure, baseline, prevalence
    ).compute_error_variance()
    return ReaderAssumptions(
        effect,
        measure,
        baseline,
        prevalence,
        reader_sd=math.sqrt(max(reader_variance - effect_variance / 2, 0)),
        effect_sd=math.sqrt(effect_variance),
        correlations=(r1, r2, r3),
        case_variance=float(variance) / model_variance,
    )
