"""Fisher's exact test."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from studystats.common.errors import InputError
from studystats.inference.pvalues import Alternative, check_choice, clip_p_value

# As in R: tables whose probabilities differ by less than this are equally extreme.
_RELATIVE_TOLERANCE = 1e-7


@dataclass(frozen=True)
class FisherTest:
    """Fisher's test of a 2 x 2 table. `odds_ratio` is the sample's, ad / bc, and None where that is 0 / 0."""

    p: float
    odds_ratio: float | None
    n: int
    alternative: Alternative
    method: str = "exact"


def fisher_exact(table: ArrayLike, *, alternative: Alternative = "two-sided") -> FisherTest:
    """Test a 2 x 2 table of counts, as R's `fisher.test` does.

    `scipy.stats` gives the same result, but importing it would double the run time of `study-stats`.

    Args:
        table: The counts [[a, b], [c, d]].
        alternative: "two-sided", "less", or "greater", which is an odds ratio above 1.

    Raises:
        InputError: `table` is not 2 x 2, or a count is not a non-negative integer.
    """
    check_choice("alternative", alternative, Alternative)
    a, b, c, d = _parse_counts(table)
    shifts = np.arange(-min(a, d), min(b, c) + 1)
    log_weights = -gammaln(1 + np.array([a + shifts, b - shifts, c - shifts, d + shifts])).sum(axis=0)
    is_extreme = {
        "less": shifts <= 0,
        "greater": shifts >= 0,
        "two-sided": log_weights <= log_weights[min(a, d)] + _RELATIVE_TOLERANCE,
    }[alternative]
    weights = np.exp(log_weights - np.max(log_weights))
    odds_ratio = a * d / (b * c) if b * c else math.inf if a * d else None
    return FisherTest(
        clip_p_value(weights[is_extreme].sum() / weights.sum()), odds_ratio, a + b + c + d, alternative
    )


def _parse_counts(table: ArrayLike) -> list[int]:
    invalid_table = InputError("Fisher's test takes a 2 x 2 table of whole, non-negative counts.")
    try:
        cells = np.asarray(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise invalid_table from error
    if cells.shape != (2, 2) or not (np.isfinite(cells) & (cells >= 0) & (cells == np.rint(cells))).all():
        raise invalid_table
    return [int(cell) for cell in cells.flat]
