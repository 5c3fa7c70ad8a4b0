"""Grouped, stratified splits: a woman's rows, and a row's copies, are on one side of every split."""

import itertools
import math
from dataclasses import replace

import numpy as np
from sklearn.model_selection import StratifiedKFold

from gdm.data.cohort import Cohort
from gdm.data.features import BoolArray, IndexArray
from studystats.common.errors import InputError, format_type

Split = tuple[IndexArray, IndexArray]
SEARCH_FOLD_COUNT = 5
SMOTE_NEIGHBOUR_COUNT = 5


def make_group_splits(outcomes: BoolArray, groups: IndexArray, fold_count: int, seed: int) -> list[Split]:
    """Shuffle `groups` by `seed` into `fold_count` folds, stratified by whether any of `outcomes` is true."""
    # StratifiedGroupKFold does this too, in a Python loop over every woman and fold.
    group_indices, is_positive = _compute_group_outcomes(outcomes, groups)
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    test_masks = (np.isin(group_indices, test) for _, test in splitter.split(is_positive, is_positive))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]


def check_class_counts(outcomes: BoolArray, groups: IndexArray, fold_count: int) -> None:
    """Raise `InputError` if `fold_count` folds leave SMOTE too few `groups` of either class in `outcomes`."""
    # Of n groups, the smallest training set among k folds has n * (k - 1) // k.
    min_count = next(
        count
        for count in itertools.count(fold_count)
        if count * (fold_count - 1) // fold_count * (SEARCH_FOLD_COUNT - 1) // SEARCH_FOLD_COUNT
        > SMOTE_NEIGHBOUR_COUNT
    )
    is_positive = _compute_group_outcomes(outcomes, groups)[1]
    if min(is_positive.sum(), (~is_positive).sum()) < min_count:
        raise InputError(
            f"Too few cases: {fold_count} folds need at least {min_count} women with GDM and {min_count} "
            f"without. There are {is_positive.sum():,} and {(~is_positive).sum():,} to train on."
        )


def hold_out(cohort: Cohort, share: float = 0.2, *, seed: int = 0) -> tuple[Cohort, Cohort]:
    """Split a cohort by woman into a training cohort and a held-out cohort.

    Args:
        cohort: The cohort to split.
        share: The fraction to hold out, of the women with GDM and of those without.
        seed: The random seed.
    """
    if not isinstance(cohort, Cohort):
        raise InputError(f"cohort must come from read_cohort, and not be {format_type(cohort)}.")
    if not 0 < share < 1:
        raise InputError(f"The fraction to hold out, share, must be between 0 and 1, not {share:g}.")
    group_indices, is_positive = _compute_group_outcomes(cohort.outcomes, cohort.groups)
    rng = np.random.default_rng(seed)
    strata = [rng.permutation(np.flatnonzero(is_positive == outcome)) for outcome in (False, True)]
    is_held_out = np.isin(
        group_indices, np.concatenate([stratum[: math.ceil(share * len(stratum))] for stratum in strata])
    )

    def select_part(mask: BoolArray, reason: str) -> Cohort:
        exclusions = {**cohort.exclusions, reason: cohort.exclusions.get(reason, 0) + int((~mask).sum())}
        return replace(cohort.select_rows(np.flatnonzero(mask)), exclusions=exclusions)

    return select_part(~is_held_out, "held out for later use"), select_part(
        is_held_out, "set aside for training"
    )


def _compute_group_outcomes(outcomes: BoolArray, groups: IndexArray) -> tuple[IndexArray, BoolArray]:
    """Return `groups` renumbered from 0, and whether any of each group's `outcomes` is true."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    return group_indices, np.bincount(group_indices, outcomes) > 0
