"""Wilcoxon's signed-rank and rank-sum tests.

scipy's versions are not used: their exact method ignores ties, and their defaults are not R 3.6's.

The method `exact` is conditional on the ties, up to 1,000 non-zero differences or n1 * n2 = 5,000, and its
two-sided rank-sum test is by distance from the mean. `classic` is exact only below 50 observations in each
sample with no tie or zero. Otherwise p is the normal approximation, corrected for ties and continuity.

Zeros are dropped and counted, and values that agree to 12 digits of the largest are tied. An undefined p is
None with a reason, and the least p is 2.2e-308.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from studystats.common.errors import InputError
from studystats.inference.pvalues import Alternative, Floats, check_choice, clip_p_value, combine_tails

Method = Literal["exact", "classic", "normal"]
MAX_EXACT_DIFFERENCES = 1_000
MAX_EXACT_PAIRS = 5_000
_CLASSIC_EXACT_BELOW = 50
_SIGNIFICANT_DIGITS = 12


@dataclass(frozen=True)
class RankTest:
    """The result of a rank test.

    Attributes:
        statistic: R's V (signed-rank) or W (rank-sum).
        p: None if the test is undefined, and then `reason` says why.
        n: The number of ranked values, after dropping `zeros` zero differences and `missing` NaNs.
        method: How `p` was computed, whichever method was requested: "exact", "normal" (with tie and
            continuity corrections) or "none".
        effect_size: The rank-biserial correlation (Kerby 2014), positive where `x` is larger.
    """

    statistic: float
    p: float | None
    n: int
    method: str
    effect_size: float | None
    alternative: Alternative
    zeros: int = 0
    missing: int = 0
    reason: str | None = None


def signed_rank(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    mu: float = 0,
    alternative: Alternative = "two-sided",
    method: Method = "exact",
) -> RankTest:
    """Test whether `x - y` is symmetric about `mu`. The statistic is R's V.

    Args:
        x: The first sample. Pairs that contain NaN are dropped.
        y: The paired second sample; zeros by default.
        mu: The centre under the null hypothesis.
        alternative: "two-sided", "less", or "greater", under which `x` tends to be larger.
        method: "exact" conditions on the ties, up to 1,000 non-zero differences; "classic" is R 3.6's
            default, exact only below 50 differences with no tie or zero; "normal" always approximates.
    """
    _check_options(mu, alternative, method)
    first = _parse_sample("x", x)
    second = np.zeros_like(first) if y is None else _parse_sample("y", y)
    if len(first) != len(second):
        raise InputError(f"Paired samples must be equally long: x has {len(first)} values, y {len(second)}.")
    present = ~np.isnan(first - second)
    first, second = first[present], second[present]
    differences = _round_to_precision(first - second - mu, np.concatenate([first, second, [mu]]))
    zeros, missing = int((differences == 0).sum()), int((~present).sum())
    differences = differences[differences != 0]
    n = len(differences)
    if n == 0:
        reason = "every difference is zero" if zeros else "there are no observations"
        # R's continuity correction makes a one-sided p 1 here, and leaves a two-sided one undefined.
        if zeros and alternative != "two-sided":
            return RankTest(0.0, 1.0, 0, "normal", None, alternative, zeros, missing)
        return RankTest(0.0, None, 0, "none", None, alternative, zeros, missing, reason)

    ranks, tie_term = _compute_midranks(np.abs(differences))
    statistic, total = float(ranks[differences > 0].sum()), n * (n + 1) / 2
    classic_exact = n < _CLASSIC_EXACT_BELOW and not tie_term and not zeros
    exact = {"exact": n <= MAX_EXACT_DIFFERENCES, "classic": classic_exact, "normal": False}[method]
    if exact:
        bounds = {"less": statistic, "greater": total - statistic}
        tail = _compute_signed_rank_cdf(ranks, bounds.get(alternative, min(bounds.values())))
        p = combine_tails(tail, tail, alternative)
    else:
        p = _compute_normal_p(
            statistic - total / 2, n * (n + 1) * (2 * n + 1) / 24 - tie_term / 48, alternative
        )
    effect = (2 * statistic - total) / total
    return RankTest(statistic, p, n, "exact" if exact else "normal", effect, alternative, zeros, missing)


def rank_sum(
    x: ArrayLike,
    y: ArrayLike,
    *,
    mu: float = 0,
    alternative: Alternative = "two-sided",
    method: Method = "exact",
) -> RankTest:
    """Test whether `x - mu` and `y` come from one distribution. The statistic is R's W.

    Args:
        x: The first sample. NaN is dropped.
        y: The second, independent sample. NaN is dropped.
        mu: The location shift under the null hypothesis.
        alternative: "two-sided", "less", or "greater", under which `x` tends to be larger.
        method: "exact" conditions on the ties while `len(x) * len(y)` is at most 5,000, and is two-sided by
            distance from the mean; "classic" is R 3.6's default, exact only below 50 in each sample with no
            tie; "normal" always approximates.
    """
    _check_options(mu, alternative, method)
    samples = [_parse_sample("x", x), _parse_sample("y", y)]
    first, second = (sample[~np.isnan(sample)] for sample in samples)
    n = len(first) + len(second)
    pair_count, missing = len(first) * len(second), sum(map(len, samples)) - n
    if pair_count == 0:
        return RankTest(0.0, None, n, "none", None, alternative, 0, missing, "a sample is empty")

    pooled = np.concatenate([first - mu, second])
    ranks, tie_term = _compute_midranks(_round_to_precision(pooled, pooled))
    statistic = float(ranks[: len(first)].sum()) - len(first) * (len(first) + 1) / 2
    distance = statistic - pair_count / 2
    all_tied = ranks.min() == ranks.max()
    if all_tied and alternative == "two-sided":
        return RankTest(statistic, None, n, "none", 0.0, alternative, 0, missing, "all values are equal")
    classic_exact = max(len(first), len(second)) < _CLASSIC_EXACT_BELOW and not tie_term
    exact = {"exact": pair_count <= MAX_EXACT_PAIRS, "classic": classic_exact, "normal": False}[method]
    if all_tied:
        p = 1.0
    elif exact:
        p = _compute_exact_rank_sum_p(ranks, len(first), distance, alternative)
    else:
        p = _compute_normal_p(distance, pair_count / 12 * (n + 1 - tie_term / (n * (n - 1))), alternative)
    effect = 2 * distance / pair_count
    return RankTest(statistic, p, n, "exact" if exact else "normal", effect, alternative, 0, missing)


def _check_options(mu: float, alternative: str, method: str) -> None:
    check_choice("alternative", alternative, Alternative)
    check_choice("method", method, Method)
    if not math.isfinite(mu):
        raise InputError(f"mu must be a finite number, not {mu}.")


def _parse_sample(name: str, values: ArrayLike) -> Floats:
    try:
        sample = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    if sample.ndim != 1 or np.isinf(sample).any():
        raise InputError(f"{name} must be a flat sequence of finite numbers, with NaN for a missing one.")
    return sample


def _round_to_precision(values: Floats, operands: Floats) -> Floats:
    """Round `values` to units of the 12th digit of the largest of `operands`, so 0.3 - 0.1 ties with 0.2."""
    largest = np.abs(operands).max(initial=0) or 1.0
    return np.rint(values / 10.0 ** math.floor(math.log10(largest)) * 10.0 ** (_SIGNIFICANT_DIGITS - 1))


def _compute_midranks(values: Floats) -> tuple[Floats, float]:
    """Return the ranks of `values` with ties averaged, and the sum of t^3 - t over the groups of t ties."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    counts = sizes.astype(np.float64)
    return (counts.cumsum() - (counts - 1) / 2)[group], float((counts**3 - counts).sum())


def _compute_normal_p(distance: float, variance: float, alternative: Alternative) -> float:
    scale = math.sqrt(2 * variance)
    less, greater = math.erfc(-(distance + 0.5) / scale) / 2, math.erfc((distance - 0.5) / scale) / 2
    return combine_tails(less, greater, alternative)


def _scale_ranks_to_integers(ranks: Floats) -> tuple[NDArray[np.int64], float]:
    """Return the sorted `ranks` as the smallest integer multiples of one unit, and that unit."""
    doubled = np.sort(np.rint(2 * ranks).astype(np.int64))
    divisor = int(np.gcd.reduce(doubled))
    return doubled // divisor, divisor / 2


def _compute_signed_rank_cdf(ranks: Floats, bound: float) -> float:
    """Return the fraction of all sign patterns whose positive `ranks` sum to at most `bound`."""
    integer_ranks, unit = _scale_ranks_to_integers(ranks)
    size = round(bound / unit) + 1
    pattern_counts = np.zeros(size)
    pattern_counts[0] = 1
    for rank, end in zip(integer_ranks, np.minimum(integer_ranks.cumsum() + 1, size), strict=True):
        if rank < end:
            pattern_counts[rank:end] += pattern_counts[: end - rank]
    return math.ldexp(pattern_counts.sum(), -len(ranks))


def _compute_exact_rank_sum_p(ranks: Floats, size: int, distance: float, alternative: Alternative) -> float:
    """Count the subsets of `size` of `ranks` by their sum; `distance` is the observed W less its mean.

    The smaller of the two samples is enumerated, since it needs the smaller table.
    """
    integer_ranks, unit = _scale_ranks_to_integers(ranks)
    subset_size = min(size, len(ranks) - size)
    subset_counts = np.zeros((subset_size + 1, integer_ranks[-subset_size:].sum() + 1))
    subset_counts[0, 0] = 1
    for rank_count, rank in enumerate(integer_ranks, 1):
        min_size, max_size = (
            max(1, subset_size - (len(integer_ranks) - rank_count)),
            min(rank_count, subset_size),
        )
        end = integer_ranks[rank_count - max_size : rank_count].sum() + 1
        subset_counts[min_size : max_size + 1, rank:end] += subset_counts[
            min_size - 1 : max_size, : end - rank
        ]
    distances = np.arange(subset_counts.shape[1]) * unit - subset_size * (len(ranks) + 1) / 2
    distances *= 1 if subset_size == size else -1
    is_extreme = {
        "less": distances <= distance,
        "greater": distances >= distance,
        "two-sided": np.abs(distances) >= abs(distance),
    }[alternative]
    return clip_p_value(subset_counts[subset_size, is_extreme].sum() / subset_counts[subset_size].sum())
