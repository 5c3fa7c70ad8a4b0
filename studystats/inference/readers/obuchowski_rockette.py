"""The Obuchowski-Rockette (1995) analysis, with the degrees of freedom of Hillis (2007).

The variance of a mean over readers is written here in terms of each reader's contrast. For a complete
factorial design that equals 2 (MS(T:R) + J max(Cov2 - Cov3, 0)) / J. It also covers split-plot and nested
designs and missing readings, since readers' covariances come only from the cases that they share.

With more than two levels, MS(T:R) and the covariances are pooled over them, as in MRMCaov. With readers
fixed, the variance is 2 (Var - Cov1 + (J - 1) max(Cov2 - Cov3, 0)) / J. Blocks of a split-plot design are not
a term of the model.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from studystats.inference.pvalues import clip_p_value
from studystats.inference.readers.performance import Performance

FixedFactor = Literal["none", "readers", "cases"]
# A smaller variance of a proportion is rounding error.
_MIN_VARIANCE = 1e-20


class VarianceTerms(NamedTuple):
    """The parts of the variance of a mean over `reader_count` readers.

    Attributes:
        reader_count: The number of readers.
        between_readers: The variance between readers' values over their number, with `df` degrees of freedom.
        df: See `between_readers`.
        shared: The case-sampling covariance between readers, which averaging over readers does not reduce.
        unshared: The remaining case-sampling variance of the mean, which `between_readers` includes.
    """

    reader_count: int
    between_readers: float
    df: float
    shared: float
    unshared: float


class ReaderEffect(NamedTuple):
    """An `estimate` with its `se`, which is NaN if it is not estimable, and `df`, which may be infinite."""

    estimate: float
    se: float
    df: float

    def compute_p_value(self) -> float:
        """Return the two-sided p-value against zero."""
        return clip_p_value(2 * stdtr(self.df, -abs(self.estimate) / self.se))

    def compute_noninferiority_p_value(self, margin: float) -> float:
        """Return the one-sided p-value against the hypothesis that the effect is -`margin` or less."""
        return clip_p_value(stdtr(self.df, -(self.estimate + margin) / self.se))

    def compute_interval(self, low: float = -1.0) -> tuple[float, float]:
        """Return the 95% confidence interval, clipped to [`low`, 1]."""
        half_width = float(stdtrit(self.df, 0.975)) * self.se
        return max(self.estimate - half_width, low), min(self.estimate + half_width, 1.0)


class ReaderContrast(NamedTuple):
    """A mean over readers or a difference of such means, with the `terms` of its variance."""

    estimate: float
    terms: VarianceTerms

    def compute_effect(self, fixed: FixedFactor = "none") -> ReaderEffect:
        """Return the estimate and its standard error, with the factor `fixed` not treated as a sample."""
        reader_count, variance, df, shared, unshared = self.terms
        if fixed == "readers":
            # A negative covariance counts as 0 between readers, but stays in each reader's own variance:
            # 2 (Var - Cov1 + (J - 1) max(Cov2 - Cov3, 0)) / J.
            variance, df = unshared + max(shared, shared / max(reader_count, 1)), math.inf
        elif fixed == "none":
            ratio = 1 + max(shared, 0) / max(variance, _MIN_VARIANCE)
            variance, df = variance + max(shared, 0), df * ratio**2 if variance > _MIN_VARIANCE else math.inf
        return ReaderEffect(self.estimate, math.sqrt(variance) if variance > _MIN_VARIANCE else math.nan, df)


def average_readers(*groups: Performance) -> ReaderContrast:
    """Return the sum of the means of `groups`, which share no reader. Readers with NaN values are omitted."""
    groups = tuple(group.select_entries(~np.isnan(group.values)) for group in groups)
    counts = [len(group.values) for group in groups]
    if not min(counts):
        return ReaderContrast(math.nan, VarianceTerms(0, *[math.nan] * 4))
    estimate = float(sum(group.values.mean() for group in groups))
    case_variance = float((sum(group.deviations.mean(axis=0) for group in groups) ** 2).sum())  # type: ignore[union-attr]
    if min(counts) == 1:
        return ReaderContrast(estimate, VarianceTerms(sum(counts), math.nan, math.nan, 0, case_variance))
    dfs = np.subtract(counts, 1)
    variances = np.array([group.values.var() for group in groups]) / dfs
    unshared = float(np.sum([group.deviations.var(axis=0).sum() for group in groups] / dfs))
    # Separate groups have separate variances, and Welch's degrees of freedom.
    df = variances.sum() ** 2 / (variances**2 / dfs).sum() if variances.sum() > _MIN_VARIANCE else dfs.sum()
    terms = VarianceTerms(sum(counts), float(variances.sum()), float(df), case_variance - unshared, unshared)
    return ReaderContrast(estimate, terms)


def compare_levels(levels: Sequence[Performance]) -> dict[tuple[int, int], ReaderContrast]:
    """Return the later level's mean less the earlier's, for each pair of indices into `levels`.

    The comparison is within the readers who have a value in both levels, unless each level has more readers
    of its own; then it is between those. If the same readers have all levels, the pairs share one variance,
    as in the analysis of variance.
    """
    contrasts, has_value = {}, [~np.isnan(level.values) for level in levels]
    for first, second in itertools.combinations(range(len(levels)), 2):
        is_paired = has_value[first] & has_value[second]
        earlier, later = (
            levels[index].select_entries(has_value[index] & ~is_paired) for index in (first, second)
        )
        contrasts[first, second] = (
            average_readers(levels[second].subtract_values(levels[first]))
            if is_paired.sum() >= min(len(earlier.values), len(later.values))
            else average_readers(later, Performance(-earlier.values, -earlier.deviations))
        )
    if len(levels) < 3 or np.ptp(np.array(has_value, int), axis=0).any():
        return contrasts
    count, variance, df, *case_terms = np.mean([terms for _, terms in contrasts.values()], axis=0).tolist()
    pooled = VarianceTerms(int(count), variance, df * (len(levels) - 1), *case_terms)
    return {pair: ReaderContrast(contrast.estimate, pooled) for pair, contrast in contrasts.items()}
