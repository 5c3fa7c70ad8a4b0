"""Exact Shapley values from the value of every coalition. Coalition S contains player i if bit i is set."""

import math

import numpy as np
from numpy.typing import NDArray


def enumerate_coalitions(player_count: int) -> NDArray[np.bool_]:
    """Return the membership mask of all coalitions, as [2**player_count, player_count]."""
    return (np.arange(2**player_count)[:, None] >> np.arange(player_count) & 1).astype(bool)


def compute_shapley_matrix(player_count: int) -> NDArray[np.float64]:
    """Return the linear map from coalition values to Shapley values, as [2**player_count, player_count]."""
    members = enumerate_coalitions(player_count)
    weights = np.array(
        [1 / (player_count * math.comb(player_count - 1, size)) for size in range(player_count)]
    )
    # A coalition's value enters a member's marginal contribution positively, and a non-member's negatively.
    return np.where(members, 1, -1) * weights[members.sum(axis=1, keepdims=True) - members]
