"""Simulated ratings of a reader study (Roe and Metz 1997)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from studystats.inference.pvalues import Floats, Mask


class RoeMetzVariances(NamedTuple):
    """The variances of a rating's random effects. The four that involve the case sum to 1."""

    reader: float = 0.03
    condition_reader: float = 0.03
    case: float = 0.3
    condition_case: float = 0.3
    reader_case: float = 0.2
    residual: float = 0.2


def simulate_ratings(
    separations: Sequence[float],
    reader_count: int,
    is_positive: Mask,
    variances: RoeMetzVariances,
    rng: np.random.Generator,
) -> Floats:
    """Return the ratings of new readers on new cases, as [conditions, readers, cases].

    Args:
        separations: Each condition's mean rating of positive cases; that of negative cases is 0.
        reader_count: The number of readers.
        is_positive: [cases], the truth.
        variances: The variances of the random effects. A reader has separate effects for each class.
        rng: The source of random numbers.
    """
    sizes, sds = (len(separations), reader_count), np.sqrt(variances)
    ratings = np.reshape(separations, (-1, 1, 1)) * is_positive
    for sd, shape in zip(sds[:2], ((1, reader_count), sizes), strict=True):
        ratings = ratings + rng.normal(0, sd, (*shape, 2))[..., is_positive.astype(int)]
    for sd, shape in zip(sds[2:], ((1, 1), (sizes[0], 1), (1, reader_count), sizes), strict=True):
        ratings += rng.normal(0, sd, (*shape, len(is_positive)))
    return np.asarray(ratings)
