"""Several factors and covariates in one crossed model, where every estimate is a contrast of cell means.

With b between cases, and a_x and b_x coded -0.5 and 0.5, the model in lme4's notation is:

    y ~ a * b + (1 | participant) + (0 + a_x | participant) + (0 + b_x | participant)
              + (0 + a_x:b_x | participant) + (1 | case) + (0 + a_x | case)

A factor with more levels gives terms such as `(1 | participant:a)`. Where cells differ in size by 25% and the
smaller vary more, as with rare wrong advice, the standard error is raised to Welch's in the residual and in
the effects of a unit that is split into groups.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from studystats.inference.crossed import (
    BALANCED_RATIO,
    CLUSTERED,
    PAIR_TERM,
    CrossedDesign,
    EffectEstimates,
    check_cluster_counts,
    compute_excess_variance,
    find_pairs,
    fit_least_squares,
    is_exact_fit,
    limit_df,
    renumber_codes,
)
from studystats.inference.mixed.model import CrossedModel, DesignTooLargeError, RandomFactor
from studystats.inference.mixed.reml import RemlFit, fit_models
from studystats.inference.pvalues import MIN_P_VALUE, Codes, Floats

# In a formula, a two-level factor's name with this suffix is its code of -0.5 and 0.5.
CODE_SUFFIX = "_x"


class FTest(NamedTuple):
    """For each outcome, an F `statistic` with `numerator_df` and `df`, and its `p`."""

    statistic: Floats
    numerator_df: int
    df: Floats
    p: Floats


class FactorialDesign:
    """The participant, case, cell and covariates of each trial.

    A contrast is an array of weights with one axis for each factor, and one entry for each level.

    Args:
        participant: Each trial's participant.
        case: Each trial's case; None for an outcome that is measured once per block.
        factors: Each trial's level, numbered from 0 without gaps, by the factor's name in the formula.
        covariates: The columns of each additive term, as (columns, trials), by its name in the formula.
            Cell means are estimated where they are zero.
    """

    def __init__(
        self,
        participant: Codes,
        case: Codes | None,
        factors: Mapping[str, Codes],
        covariates: Mapping[str, Floats] | None = None,
    ) -> None:
        units = {"participant": participant, "case": case}
        self.units = {unit: renumber_codes(codes) for unit, codes in units.items() if codes is not None}
        self.factors, self.pairs = factors, find_pairs(self.units)
        self.shape = tuple(int(codes.max()) + 1 for codes in factors.values())
        self.cell = self._combine_levels(np.zeros_like(participant), list(factors))
        self.cell_sizes = np.bincount(self.cell, minlength=math.prod(self.shape))
        # Row c gives the mean of cell c: the intercept, which is the first observed cell's, plus its own.
        self.cell_design = np.eye(len(self.cell_sizes))[:, self.cell_sizes > 0]
        self.cell_design[:, 0] = 1
        self.fixed = np.vstack([self.cell_design.T[:, self.cell], *(covariates or {}).values()])
        self.fixed_formula = " + ".join([f"y ~ {' * '.join(factors) or 1}", *(covariates or ())])

    def _combine_levels(self, codes: Codes, names: Sequence[str]) -> Codes:
        """Return one code for each combination of `codes` and the levels of the factors `names`."""
        for name in names:
            codes = codes * (self.factors[name].max() + 1) + self.factors[name]
        return codes

    def iter_terms(self) -> Iterator[tuple[str, ...]]:
        """Yield the factors of each main effect and interaction, in ascending order of their number."""
        for size in range(1, len(self.factors) + 1):
            yield from itertools.combinations(self.factors, size)

    def _build_random_factor(self, unit: str) -> RandomFactor:
        """Return the intercept of `unit`, and its slope for each term that varies and repeats within it."""
        codes, names, rows = self.units[unit], [], []
        group_counts = {
            term: np.count_nonzero(np.bincount(self._combine_levels(codes, term)))
            for term in ((), *self.iter_terms())
        }
        for term, count in group_counts.items():
            lower_terms = itertools.combinations(term, len(term) - 1) if term else ()
            if count == len(codes) or any(group_counts[lower] == count for lower in lower_terms):
                continue
            coded = [name for name in term if self.factors[name].max() == 1]
            grouped = [name for name in term if name not in coded]
            slope = math.prod((self.factors[name] - 0.5 for name in coded), start=np.ones(len(codes)))
            levels = self._combine_levels(np.zeros_like(codes), grouped)
            effect = "0 + " + ":".join(name + CODE_SUFFIX for name in coded) if coded else "1"
            for level in np.flatnonzero(np.bincount(levels)):
                names.append(f"({effect} | {':'.join([unit, *grouped])})")
                rows.append(slope * (levels == level))
        return RandomFactor(codes, np.reshape(rows, (len(rows), len(codes))), tuple(names))

    @functools.cached_property
    def _random_factors(self) -> list[RandomFactor]:
        return list(map(self._build_random_factor, self.units))

    @functools.cached_property
    def model(self) -> CrossedModel | None:
        """The mixed model, or None if the design is too large for one."""
        try:
            return CrossedModel(self._random_factors, self.fixed, self.pairs)
        except DesignTooLargeError:
            return None

    def format_formula(self, *, with_pairs: bool = True) -> str:
        """Return the model in lme4's notation; without the pairs' intercept unless `with_pairs`."""
        terms = [name for factor in self._random_factors for name in factor.components]
        return " + ".join(
            [self.fixed_formula, *terms, *[PAIR_TERM] * (with_pairs and self.pairs is not None)]
        )

    def check_estimability(self) -> str | None:
        """Return the reason why the model cannot be fitted, or None if it can."""
        if self.fixed.shape[1] < len(self.fixed) + 2:
            return "there are too few trials for the model's terms"
        gram = self.fixed @ self.fixed.T
        if np.linalg.matrix_rank(gram, rtol=1e-10, hermitian=True) < len(gram):
            return "a covariate is constant, or follows from the factors and the other covariates"
        return CrossedDesign(self.units["participant"], self.units.get("case")).check_size()

    def check_contrast(self, weights: Floats) -> str | None:
        """Return the reason why the contrast `weights` supports no verdict, or None if it supports one."""
        flat = weights.ravel()
        if flat[self.cell_sizes == 0].any():
            return "a combination of levels has no trials"
        for unit, occupancy in self._occupancy.items():
            counts = occupancy[flat != 0]
            if reason := check_cluster_counts(unit, counts.any(axis=0).sum(), counts.sum(axis=1).min()):
                return reason
        return None

    @functools.cached_property
    def _occupancy(self) -> dict[str, np.ndarray]:
        """For each unit, whether each cluster has a trial in each cell, as (cells, clusters)."""
        occupancy = {}
        for unit, codes in self.units.items():
            occupancy[unit] = np.zeros((len(self.cell_sizes), codes.max() + 1), bool)
            occupancy[unit][self.cell, codes] = True
        return occupancy

    def count_clusters(self, weights: Floats) -> int:
        """Return the fewest participants or cases in a cell of the contrast `weights`."""
        return min(int(mask[weights.ravel() != 0].sum(axis=1).min()) for mask in self._occupancy.values())

    def build_contrast(self, level_weights: Mapping[str, Floats]) -> Floats:
        """Return the product of the factors' `level_weights`, averaged equally over the other factors."""
        axes = (
            level_weights.get(name, np.full(n, 1 / n))
            for name, n in zip(self.factors, self.shape, strict=True)
        )
        return functools.reduce(np.multiply.outer, axes, np.ones(()))

    def to_coefficient_weights(self, weights: Floats) -> Floats:
        """Return the contrast `weights` as weights on the fixed effects."""
        return np.pad(weights.ravel() @ self.cell_design, (0, len(self.fixed) - self.cell_design.shape[1]))

    def list_grouped_components(self, weights: Floats) -> list[str]:
        """Return the variances of each unit that has no cluster in all cells of the contrast `weights`."""
        return [
            name
            for factor, occupancy in zip(self._random_factors, self._occupancy.values(), strict=True)
            if not occupancy[weights.ravel() != 0].all(axis=0).any()
            for name in factor.components
        ]

    def adjust_df(self, df: Floats, weights: Floats) -> Floats:
        """Lower Satterthwaite's `df` of the contrast `weights` as `CrossedDesign` does."""
        occupancies = [occupancy[weights.ravel() != 0] for occupancy in self._occupancy.values()]
        df = limit_df(df, [int(occupancy.any(axis=0).sum()) - 1 for occupancy in occupancies])
        for occupancy in occupancies:
            if not occupancy.all(axis=0).any():
                df = limit_df(df, (occupancy.sum(axis=1) - 1).tolist(), is_groups=True)
        return df

    def fit(self, outcomes: Floats) -> "FactorialFit":
        """Fit each row of `outcomes`, which must vary. `check_estimability` must have returned None."""
        outcomes = np.atleast_2d(outcomes)
        centred = outcomes - outcomes.mean(axis=1, keepdims=True)
        sizes = self.cell_sizes.clip(1)

        def average_cells(values: Floats) -> Floats:
            sums = [np.bincount(self.cell, row, len(sizes)) for row in values]
            return np.array(sums) / sizes

        means, mean_squares = average_cells(centred), average_cells(centred**2)
        fit = fit_models([(self.model, outcomes)])[0] if self.model else None
        return FactorialFit(self, outcomes, mean_squares - means**2, fit)


@dataclass(frozen=True)
class FactorialFit:
    """The `outcomes` of `design`, their `cell_variances`, and their `reml` fit if it has a model."""

    design: FactorialDesign
    outcomes: Floats
    cell_variances: Floats
    reml: RemlFit | None

    @functools.cached_property
    def formula(self) -> str:
        return CLUSTERED if self.reml is None else self.design.format_formula()

    @functools.cached_property
    def _least_squares(self) -> tuple[Floats, Floats]:
        design = self.design
        fits = [fit_least_squares(design.fixed, row, design.units, design.pairs) for row in self.outcomes]
        return np.array([fit[0] for fit in fits]), np.array([fit[1] for fit in fits])

    def estimate_contrast(self, weights: Floats) -> EffectEstimates:
        """Estimate the contrast `weights`, which `FactorialDesign.check_contrast` must allow."""
        design, row = self.design, self.design.to_coefficient_weights(weights)
        if self.reml is None or design.model is None:
            coefficients, covariances = self._least_squares
            se = np.sqrt((covariances @ row @ row).max(axis=1))
            df = np.full(len(se), design.count_clusters(weights) - 1.0)
            return EffectEstimates(coefficients @ row, se, df, {}, CLUSTERED, se, df)
        estimate, se, df = (column[:, 0] for column in self.reml.estimate_contrasts(row[None], observed=True))
        se = np.where(is_exact_fit(se, self.outcomes), np.nan, se)
        variances = dict(zip(design.model.components, self.reml.variances.T, strict=True))
        total_se = np.sqrt(se**2 + self._compute_excess_variance(self.reml, design.model, weights))
        return EffectEstimates(
            estimate, total_se, design.adjust_df(df, weights), variances, self.formula, se, df
        )

    def _compute_excess_variance(self, fit: RemlFit, model: CrossedModel, weights: Floats) -> Floats | float:
        """Return the variance of the contrast `weights` that pooling over unequal cells omits in `fit`.

        The residual is pooled, and so are the effects of a unit whose clusters are in separate groups.
        """
        design, sizes = self.design, self.design.cell_sizes
        if sizes.max() < BALANCED_RATIO * sizes[sizes > 0].min():
            return 0.0
        row, residual_factor = (
            design.to_coefficient_weights(weights),
            weights.ravel() ** 2 @ (1 / np.maximum(sizes, 1)),
        )
        is_pooled = np.isin(model.components, design.list_grouped_components(weights))
        pooled = (
            fit.variances[:, -1] + ((fit.gradient @ row @ row) * fit.variances) @ is_pooled / residual_factor
        )
        return pooled * compute_excess_variance(self.cell_variances, sizes, weights.ravel())

    def test_term(self, term: Sequence[str]) -> FTest:
        """Return the type III test of the factors `term`, from uncorrelated contrasts, as lmerTest does."""
        design = self.design
        bases = ((np.eye(n)[1:] - np.eye(n)[0]) for name in term if (n := design.factors[name].max() + 1))
        contrasts = np.array(
            [design.build_contrast(dict(zip(term, rows, strict=True))) for rows in itertools.product(*bases)]
        )
        rows = np.array(list(map(design.to_coefficient_weights, contrasts)))
        covariance = self._least_squares[1][:, -1] if self.reml is None else self.reml.covariance
        squares, dfs = np.empty((2, len(self.outcomes), len(rows)))
        for index, vectors in enumerate(np.linalg.eigh(rows @ covariance @ rows.T)[1]):
            for position, weights in enumerate(np.tensordot(vectors.T, contrasts, 1)):
                result = self.estimate_contrast(weights)
                squares[index, position] = (result.estimate[index] / result.se[index]) ** 2
                dfs[index, position] = result.df[index]
        # Fai and Cornelius's rule, which is undefined below 2.
        df = np.where(
            dfs.min(axis=1) > 2, 2 + 1 / (1 / np.maximum(dfs - 2, 1e-9)).mean(axis=1), dfs.min(axis=1)
        )
        statistic = squares.mean(axis=1)
        return FTest(statistic, len(rows), df, np.maximum(fdtrc(len(rows), df, statistic), MIN_P_VALUE))
