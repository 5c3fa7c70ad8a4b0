"""Groups of rows that must stay on one side of every split: one woman's rows, and copies of one row.

Rows are copies if they are equal in the features and outcome, or in all columns, more often than chance
explains.
"""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from gdm.data.features import BoolArray, FloatArray, IndexArray
from studystats.common.normalization import normalize_id

# A set of equal rows that is a larger fraction of the table is a common profile, and not copies.
MAX_COPY_FRACTION = 0.1


def encode_keys(keys: Iterable[Hashable]) -> IndexArray:
    """Return an index from 0 for each of `keys`, in order of first occurrence. Equal keys share one."""
    index_by_key: dict[Hashable, int] = {}
    return np.array([index_by_key.setdefault(key, len(index_by_key)) for key in keys], dtype=np.intp)


def assign_groups(ids: Sequence[str] | None, row_count: int) -> IndexArray:
    """Return a group index from 0 for each of `row_count` rows. Rows with equal `ids` have the same one."""
    if ids is None:
        return np.arange(row_count)
    return encode_keys(normalize_id(name) or row for row, name in enumerate(ids))


def merge_groups(*groupings: IndexArray) -> IndexArray:
    """Return a group index from 0 for each row. Rows that any of `groupings` links have the same one."""
    first_rows = np.arange(len(groupings[0]))
    while True:
        previous_rows = first_rows
        for groups in groupings:
            minima = np.full(groups.max(initial=-1) + 1, len(groups))
            np.minimum.at(minima, groups, first_rows)
            first_rows = minima[groups]
        first_rows = first_rows[first_rows]
        if (first_rows == previous_rows).all():
            return np.unique(first_rows, return_inverse=True)[1]


def group_copies(columns: Iterable[FloatArray | IndexArray], outcomes: FloatArray | BoolArray) -> IndexArray:
    """Return a group index from 0 for each row, which the copies of a row share.

    Rows are copies if they are equal in all `columns` and in `outcomes`, and chance does not explain that.
    With coarse columns, distinct women are often equal. Grouping them would bias performance downwards.
    """
    row_count = len(outcomes)
    # Each row's pattern of values, and the number of other rows with it that independent columns would give.
    patterns, rates = np.zeros(row_count, np.intp), np.full(row_count, row_count - 1.0)
    for column in (*columns, outcomes):
        _, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
        previous_patterns, previous_rates = patterns, rates
        patterns = np.unique(patterns * len(counts) + indices, return_inverse=True)[1]
        rates = rates * counts[indices] / row_count
    match_counts = np.bincount(patterns)[patterns] - 1
    # Rows that differ only in the outcome are no copies. Their excess measures the columns' dependence.
    discordant_counts = np.bincount(previous_patterns)[previous_patterns] - 1 - match_counts
    is_sparse = previous_rates < 1
    dependence = (discordant_counts[is_sparse].sum() + 1) / ((previous_rates - rates)[is_sparse].sum() + 1)
    rates = rates * max(1, dependence)
    is_rare = (rates < 1) & (match_counts <= MAX_COPY_FRACTION * row_count)
    is_copy = is_rare & (match_counts > 0)
    if not exceeds_chance(is_copy.sum(), -np.expm1(-rates[is_rare]).sum()):
        # The table as a whole has no excess, so a row needs a Poisson probability far below 1 / row_count.
        log_factorials = np.cumsum(np.log(np.arange(match_counts.max(initial=0) + 1).clip(1)))
        log_probabilities = match_counts * np.log(rates.clip(1e-300)) - log_factorials[match_counts]
        is_copy &= log_probabilities < math.log(0.001 / max(row_count, 1))
    return merge_groups(np.where(is_copy, patterns, row_count + np.arange(row_count)))


def exceeds_chance(count: int, expected_count: float) -> bool:
    """Return whether `count` matching rows are clearly more than the `expected_count` by chance."""
    return bool(count > 1.5 * expected_count + 4 * math.sqrt(expected_count))
