"""A linear model with two crossed sets of independent random effects, and its sufficient statistics.

The covariance of the trials is s2 * (I + sum_k ratio_k Z_k Z_k'). The factor with more effects ("outer") is
eliminated group by group, which leaves a small dense system in the other factor's effects ("inner") and the
fixed effects. After one pass over the trials, no step of the fit depends on their number.

Array axes: s outcomes, t strata, g outer groups, a and b an outer group's effects, k variance components, and
m the columns of W = [outcome, fixed effects, inner effects].
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from studystats.inference.pvalues import Codes, Floats

MAX_INNER_EFFECTS = 400
# Proportional to the multiplications in one evaluation of the likelihood; the limit takes about 0.1 s.
_MAX_OPERATIONS = 200_000_000
_MAX_CELLS = 25_000_000
JITTER_FRACTION = 1e-6


@dataclass(frozen=True)
class RandomFactor:
    """A grouping factor with independent random effects.

    Attributes:
        codes: Each trial's group, numbered from 0.
        covariates: What the groups' effects multiply, as (effects, trials).
        names: The name of each effect's variance. Effects with one name share their variance.
    """

    codes: Codes
    covariates: Floats
    names: tuple[str, ...]

    @cached_property
    def level_count(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def components(self) -> list[str]:
        """The distinct `names`."""
        return list(dict.fromkeys(self.names))

    @cached_property
    def membership(self) -> Floats:
        """Whether each effect has each of `components`, as (k, effects)."""
        is_member = [name == component for component in self.components for name in self.names]
        return np.array(is_member, float).reshape(len(self.components), len(self.names))


class SufficientStatistics(NamedTuple):
    """All that the likelihood needs, with a leading axis of outcomes. Trailing zeros on any axis are inert.

    Stratum 0 sums over the trials. Each further one sums over the totals of the pairs of one size, where a
    pair is one participant's readings of one case.
    """

    gram: Floats  # W'W as (s, t, m, m)
    cross: Floats  # Z'W as (s, t, g, a, m)
    own: Floats  # Z'Z as (s, t, g, a, b)
    group_counts: Floats  # the number of outer groups that each row g represents
    inner_columns: Floats  # (s, k, m): whether a column of W has each inner variance
    pair_sizes: Floats  # (s, t - 1)
    pair_counts: Floats  # (s, t - 1)
    residual_df: Floats


class DesignTooLargeError(Exception):
    """The design's dense part would take too much memory or time."""


def sum_products(codes: Codes, group_count: int, left: Floats, right: Floats) -> Floats:
    """Return the sums of `left`[a] * `right`[b] by `codes`, as (`group_count`, a, b)."""
    totals = np.empty((len(left), len(right), group_count))
    for (a, first), (b, second) in itertools.product(enumerate(left), enumerate(right)):
        is_mirrored = left is right and b < a
        totals[a, b] = totals[b, a] if is_mirrored else np.bincount(codes, first * second, group_count)
    return totals.transpose(2, 0, 1)


class _Stratum(NamedTuple):
    """The rows of one stratum. `pair` maps the `trials` to them, unless each row is a trial."""

    outer_codes: Codes
    inner_codes: Codes
    trials: Codes | None = None
    pair: Codes | None = None

    def sum_rows(self, values: Floats) -> Floats:
        """Return the total of each row of `values` in each pair."""
        if self.pair is None:
            return values
        totals = [np.bincount(self.pair, row[self.trials]) for row in values]
        return np.array(totals).reshape(len(values), len(self.outer_codes))


class CrossedModel:
    """A design to which any number of outcomes can be fitted.

    Args:
        factors: One or two crossed factors.
        fixed: The fixed effects' design matrix, as (effects, trials), of full rank with the intercept first.
        pairs: If given, each trial's combination of the two factors, which gets a random intercept too.

    Attributes:
        components: The names of the variances, in the order of a fit's.

    Raises:
        DesignTooLargeError: The dense system exceeds `MAX_INNER_EFFECTS`, or a limit on memory or time.
    """

    def __init__(self, factors: Sequence[RandomFactor], fixed: Floats, pairs: Codes | None = None) -> None:
        absent = RandomFactor(np.zeros(fixed.shape[1], np.intp), fixed[:0], ())
        present = sorted((f for f in factors if f.names), key=lambda f: -len(f.names) * f.level_count)
        self.outer, self.inner = outer, inner = (*present, absent, absent)[:2]
        self.fixed = fixed
        self.components = [*outer.components, *inner.components, *["pair"] * (pairs is not None), "residual"]
        self.strata = [_Stratum(outer.codes, inner.codes)]
        self.pair_sizes = self.pair_counts = np.empty(0)
        if pairs is not None:
            sizes = np.bincount(pairs)
            self.pair_sizes, self.pair_counts = np.array(np.unique(sizes, return_counts=True), float)
            self.strata += [self._build_stratum(pairs, sizes == size) for size in self.pair_sizes]
        # An effect whose covariate is 0 in a whole group, such as the other side's, gets no column in W.
        is_used = [np.bincount(inner.codes, covariate**2) > 0 for covariate in inner.covariates]
        self.inner_effects, self.inner_groups = np.nonzero(np.reshape(is_used, (-1, inner.level_count)))
        self.width = 1 + len(fixed) + len(self.inner_groups)
        group_size = len(self.strata) * len(outer.names) * self.width
        if len(self.inner_groups) > MAX_INNER_EFFECTS or outer.level_count * group_size > _MAX_CELLS:
            raise DesignTooLargeError
        self.cell_count = outer.level_count * group_size + len(self.components) * self.width**2
        covariates = [stratum.sum_rows(outer.covariates) for stratum in self.strata]
        self.own = np.array([
            sum_products(stratum.outer_codes, outer.level_count, rows, rows)
            for stratum, rows in zip(self.strata, covariates, strict=True)
        ])  # fmt: skip
        self.patterns = self._find_frequent_patterns(group_size)
        row_count = outer.level_count - sum(len(members) - group_size for members in self.patterns)
        if (row_count * len(outer.names) + 2 * self.width) * self.width**2 > _MAX_OPERATIONS:
            raise DesignTooLargeError

    def _build_stratum(self, pairs: Codes, is_member: np.ndarray) -> _Stratum:
        """Return the stratum of those `pairs` for which `is_member` is true."""
        trials = np.flatnonzero(is_member[pairs])
        pair = (np.cumsum(is_member) - 1)[pairs[trials]]
        representatives = np.empty(is_member.sum(), np.intp)
        representatives[pair] = trials
        return _Stratum(self.outer.codes[representatives], self.inner.codes[representatives], trials, pair)

    def _find_frequent_patterns(self, min_count: int) -> list[Codes]:
        """Return each set of more than `min_count` outer groups that have the same Z'Z."""
        if self.outer.level_count <= min_count or not min_count:
            return []
        rows = np.ascontiguousarray(self.own.swapaxes(0, 1)).reshape(self.outer.level_count, -1)
        pattern = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]
        return [
            np.flatnonzero(pattern == index) for index in np.flatnonzero(np.bincount(pattern) > min_count)
        ]

    def compute_statistics(self, outcomes: Floats) -> SufficientStatistics:
        """Return the sufficient statistics of each row of `outcomes`, which must be standardised."""
        outcome_count, outer, width = len(outcomes), self.outer, self.width
        gram = np.zeros((outcome_count, len(self.strata), width, width))
        cross = np.empty((outcome_count, len(self.strata), outer.level_count, len(outer.names), width))
        for index, stratum in enumerate(self.strata):
            self._fill_stratum(stratum, outcomes, gram[:, index], cross[:, index])
        # This jitter keeps the ratios finite if the residual variance is zero.
        gram[:, 0, 0, 0] *= 1 + max(JITTER_FRACTION, 1e-10 * outcomes.shape[1])
        cross, groups, group_counts = self._compress_groups(cross)
        inner_columns = np.zeros((len(self.inner.components), width))
        inner_columns[:, 1 + len(self.fixed) :] = self.inner.membership[:, self.inner_effects]
        residual_df = np.array(outcomes.shape[1] - len(self.fixed), float)
        shared = (self.own[:, groups], group_counts, inner_columns, self.pair_sizes, self.pair_counts)
        return SufficientStatistics(
            gram, cross, *(array[None].repeat(outcome_count, axis=0) for array in (*shared, residual_df))
        )

    def _fill_stratum(self, stratum: _Stratum, outcomes: Floats, gram: Floats, cross: Floats) -> None:
        """Write W'W of `stratum` to `gram`, and Z'W to `cross`, for each of `outcomes`."""
        outer, inner, fixed, y = map(
            stratum.sum_rows, (self.outer.covariates, self.inner.covariates, self.fixed, outcomes)
        )
        outer_count, inner_count = self.outer.level_count, self.inner.level_count
        effects, groups, start = self.inner_effects, self.inner_groups, 1 + len(fixed)
        cross[..., 0] = sum_products(stratum.outer_codes, outer_count, y, outer).swapaxes(0, 1)
        cross[..., 1:start] = sum_products(stratum.outer_codes, outer_count, outer, fixed)
        cells = stratum.outer_codes * inner_count + stratum.inner_codes
        by_cell = sum_products(cells, outer_count * inner_count, inner, outer)
        by_cell = by_cell.reshape(outer_count, inner_count, len(inner), len(outer))
        cross[..., start:] = by_cell[:, groups, effects].mT
        by_inner, by_fixed, by_outcome = (
            sum_products(stratum.inner_codes, inner_count, inner, rows)[groups, effects]
            for rows in (inner, fixed, y)
        )
        gram[:, start:, start:] = by_inner[:, effects] * (groups[:, None] == groups)
        gram[:, 1:, 1:start] = np.vstack([fixed @ fixed.T, by_fixed])
        gram[:, 1:start, start:] = by_fixed.T
        gram[:, 0] = gram[:, :, 0] = np.hstack([np.vecdot(y, y)[:, None], y @ fixed.T, by_outcome.T])

    def _compress_groups(self, cross: Floats) -> tuple[Floats, Codes, Floats]:
        """Replace the groups of each of `patterns` in `cross` with fewer rows that have the same products.

        Returns:
            The new `cross`; for each of its rows a group with the same Z'Z; and each row's group count.
        """
        groups = np.arange(self.outer.level_count)
        if not self.patterns:
            return cross, groups, np.ones(len(groups))
        groups = np.delete(groups, np.concatenate(self.patterns))
        parts = [(cross[:, :, groups], groups, np.ones(len(groups)))]
        for members in self.patterns:
            block = cross.take(members, axis=2).swapaxes(1, 2)
            rows = block.reshape(len(cross), len(members), -1)
            product, size = rows.mT @ rows, rows.shape[2]
            # The ridge exceeds the rounding error of `product`, which is singular.
            rows = np.linalg.cholesky(product * (1 + 1e-11 * np.eye(size)) + 1e-30 * np.eye(size)).mT
            block = rows.reshape(len(cross), size, *block.shape[2:]).swapaxes(1, 2)
            parts.append((block, np.full(size, members[0]), np.full(size, len(members) / size)))
        blocks, group_lists, counts = zip(*parts, strict=True)
        return np.concatenate(blocks, axis=2), np.concatenate(group_lists), np.concatenate(counts)
