"""Means and differences in a study that samples both participants and cases.

A term that the design cannot identify is omitted, such as a participant's slope when everyone sees one
condition. Separate groups each have their own variance, which also absorbs a difference in their residual
variances. Where the sides share participants and cases, one has 25% more trials, and the other varies more,
the residual's part of the standard error is raised to Welch's. For separate groups, the adjustment of the
degrees of freedom is applied again with the constant 0.3 and the two groups' sizes less one.

Satterthwaite's rule takes the covariance of the variance estimates from the expected information, which the
REML fit already has; lmerTest takes the observed information. The two agree for the mean of a balanced
design, and docs/validation.md has the differences elsewhere.

With more than 200 of both participants and cases, or irregular data in which one step of the fit would exceed
about 0.1 s, errors are clustered by participant and by case instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from studystats.inference.mixed.model import CrossedModel, DesignTooLargeError, RandomFactor
from studystats.inference.mixed.reml import RemlFit, fit_models
from studystats.inference.proportions import compute_wilson_interval
from studystats.inference.pvalues import MIN_P_VALUE, Codes, Floats, Mask

ALPHA = 0.05
CLUSTERED = "two-way cluster-robust"
# Chosen by simulation: see "Degrees of freedom" in docs/statistical-methods.md.
_IMBALANCE_PENALTY = 0.15
_GROUP_IMBALANCE_PENALTY = 0.3
# Below this ratio of the sides' trial counts, pooling their residual variances is harmless.
BALANCED_RATIO = 1.25
# The smallest design that gets a verdict, in participants and likewise in cases.
MIN_CLUSTERS = 4
MIN_CLUSTERS_PER_SIDE = 3
# Fewer repeated readings cannot separate the pairs' variance from the residual's.
MIN_REPEATS = 10
PAIR_TERM = "(1 | participant:case)"


@dataclass(frozen=True)
class EffectEstimates:
    """One `estimate` for each outcome. `se`, `df` and p are NaN where the error is not estimable.

    `variances` has the residual and each identifiable random effect, by names such as "participant", "case
    slope" and "pair" (a participant's readings of one case); of one that each side has for itself, the mean.
    `model` is in lme4's notation, with x coded -0.5 and 0.5, and `side` as a factor. `se_model` and
    `df_model` are lmerTest's, before the allowances for unequal variances and numbers of clusters.
    """

    estimate: Floats
    se: Floats
    df: Floats
    variances: dict[str, Floats]
    model: str
    se_model: Floats
    df_model: Floats

    def compute_p_values(self) -> Floats:
        """Return the two-sided p-values against zero."""
        return np.maximum(2 * stdtr(self.df, -np.abs(self.estimate) / self.se), MIN_P_VALUE)

    def compute_equivalence_p_values(self, margin: float) -> Floats:
        """Return the p-values of two one-sided tests that the absolute effect is below `margin`."""
        return np.maximum(stdtr(self.df, (np.abs(self.estimate) - margin) / self.se), MIN_P_VALUE)

    def compute_intervals(self) -> tuple[Floats, Floats]:
        """Return the lower and upper 95% confidence limits."""
        half_width = stdtrit(self.df, 1 - ALPHA / 2) * self.se
        return self.estimate - half_width, self.estimate + half_width


class CrossedDesign:
    """The participant, case and side of each trial.

    Args:
        participant: Each trial's participant.
        case: Each trial's case; None for an outcome that is measured once per participant.
        treated: The trials of the second side. The effect is their mean less the other trials' mean, or
            without `treated` the overall mean.
        slopes: If false, fit random intercepts only, and leave Satterthwaite's degrees of freedom unadjusted.
        group_variances: Whether each side has its own variance.
    """

    def __init__(
        self,
        participant: Codes,
        case: Codes | None,
        treated: Mask | None = None,
        *,
        slopes: bool = True,
        group_variances: bool = True,
    ) -> None:
        units = {"participant": participant, "case": case}
        self.units = {unit: renumber_codes(codes) for unit, codes in units.items() if codes is not None}
        self.treated, self.slopes, self.group_variances = treated, slopes, group_variances
        self.sides = [np.ones(len(participant), bool)] if treated is None else [~treated, treated]
        # For each unit, the number of trials as (sides, clusters). A cluster is one participant or case.
        self.trial_counts = {
            unit: np.bincount(
                codes if treated is None else 2 * codes + treated,
                minlength=len(self.sides) * (codes.max(initial=0) + 1),
            )
            .reshape(-1, len(self.sides))
            .T.copy()
            for unit, codes in self.units.items()
        }
        self.grouped_units = [
            unit
            for unit, counts in self.trial_counts.items()
            if group_variances and not counts.min(axis=0).any() and len(counts) == 2
        ]

    def count_clusters(self, unit: str) -> int:
        """Return the number of clusters of `unit` ("participant" or "case") on the side that has fewer."""
        return int((self.trial_counts[unit] > 0).sum(axis=1).min())

    @property
    def min_cluster_count(self) -> int:
        """The number of independent observations that remain if participants and cases explain everything."""
        return min(map(self.count_clusters, self.units))

    def check_estimability(self) -> str | None:
        """Return the reason why the effect is not estimable from this design, or None if it is."""
        for unit in reversed(self.units):
            if (cluster_count := self.count_clusters(unit)) < 2:
                if cluster_count == 0:
                    return "there are no trials" + (" on one side" if self.treated is not None else "")
                if self.treated is None or self.trial_counts[unit].shape[1] == 1:
                    return f"there is only one {unit}, so nothing can be said of other {unit}s"
                return f"one {unit} per level cannot separate the level from the {unit}"
        return None

    def check_size(self) -> str | None:
        """Return the reason why this design supports no verdict, or None if it supports one."""
        if reason := self.check_estimability():
            return reason
        for unit, counts in self.trial_counts.items():
            if reason := check_cluster_counts(unit, counts.shape[1], self.count_clusters(unit)):
                return reason
        return None

    def fit(self, outcomes: Floats) -> EffectEstimates:
        """Estimate the effect for each row of `outcomes`. `check_estimability` must have returned None."""
        return fit_designs([(self, outcomes)])[0]

    @cached_property
    def pairs(self) -> Codes | None:
        """Each trial's combination of participant and case, if at least `MIN_REPEATS` trials repeat one."""
        return find_pairs(self.units)

    @cached_property
    def _random_terms(self) -> dict[str, tuple[str, RandomFactor]]:
        """Each unit's part of the formula, and the random effects that the design can identify."""
        terms, fixed = {}, self._fixed_effects
        for unit, codes in self.units.items():
            counts = self.trial_counts[unit]
            if unit in self.grouped_units:
                # These variances also absorb a difference between the sides' residual variances.
                names = (f"{unit}/first", f"{unit}/second")
                terms[unit] = "0 + side ||", RandomFactor(codes, np.array(self.sides, float), names)
            elif self.slopes and len(counts) == 2 and counts.min(axis=0).max() > 0 and counts.max() > 1:
                terms[unit] = "1 + x ||", RandomFactor(codes, fixed, (unit, f"{unit} slope"))
            elif counts.sum(axis=0).max() > 1:
                terms[unit] = "1 |", RandomFactor(codes, fixed[:1], (unit,))
        return terms

    @cached_property
    def model(self) -> CrossedModel | None:
        """The mixed model, or None if the design is too large for one."""
        factors = [factor for _, factor in self._random_terms.values()]
        try:
            return CrossedModel(factors, self._fixed_effects, self.pairs)
        except DesignTooLargeError:
            return None

    def find_varying(self, outcomes: Floats) -> Mask:
        """Return the mask of the rows of `outcomes` that vary within a side."""
        value_range = np.max([np.ptp(outcomes.compress(side, axis=1), axis=1) for side in self.sides], axis=0)
        return np.asarray(value_range > 1e-9 * np.abs(outcomes).max(axis=1))

    def summarise_fit(self, outcomes: Floats, varies: Mask, fit: RemlFit | None) -> EffectEstimates:
        """Return the effects on `outcomes`, given the `fit` of `model` to their rows `varies`, if any."""
        means = [outcomes @ side / np.count_nonzero(side) for side in self.sides]
        estimate = means[0] if self.treated is None else means[1] - means[0]
        se, df, se_model, df_model = np.full((4, len(outcomes)), np.nan)
        terms = [f"({formula} {unit})" for unit, (formula, _) in self._random_terms.items()]
        terms += [PAIR_TERM] * (self.pairs is not None)
        formula = " + ".join(["y ~ 1" if self.treated is None else "y ~ x", *terms])
        if not varies.any():
            return EffectEstimates(estimate, se, df, {}, formula, se, df)
        outcomes, weights = outcomes[varies], np.eye(len(self.sides))[-1:]
        if fit is None or self.model is None:
            covariances = [
                fit_least_squares(self._fixed_effects, y, self.units, self.pairs)[1] for y in outcomes
            ]
            se[varies] = np.sqrt(np.array(covariances)[..., -1, -1].max(axis=1))
            df[varies] = self.min_cluster_count - 1
            return EffectEstimates(estimate, se, df, {}, CLUSTERED, se, df)
        names = np.array([name.partition("/")[0] for name in self.model.components])
        variances = {name: np.full(len(varies), np.nan) for name in names.tolist()}
        for name, values in variances.items():
            values[varies] = fit.variances[:, names == name].mean(axis=1)
        estimate[varies], model_se, model_df = (column[:, 0] for column in fit.estimate_contrasts(weights))
        total_se = np.sqrt(model_se**2 + fit.variances[:, -1] * self._compute_excess_variance(outcomes))
        se[varies], df[varies] = np.where(
            is_exact_fit(model_se, outcomes),
            np.nan,
            [total_se, self._adjust_df(model_df) if self.slopes else model_df],
        )
        se_model[varies], df_model[varies] = model_se, fit.estimate_contrasts(weights, observed=True)[2][:, 0]
        return EffectEstimates(estimate, se, df, variances, formula, se_model, df_model)

    def _compute_excess_variance(self, outcomes: Floats) -> Floats | float:
        """Return `compute_excess_variance` of `outcomes`, unless `grouped_units` already allow for it."""
        sizes = np.sum(self.sides, axis=1)
        if not self.group_variances or self.grouped_units or sizes.max() < BALANCED_RATIO * sizes.min():
            return 0.0
        variances = np.array([outcomes[:, side].var(axis=1) for side in self.sides])
        return compute_excess_variance(variances.T, sizes, np.ones(2))

    def _adjust_df(self, df: Floats) -> Floats:
        """Lower Satterthwaite's `df`, which is too high if one unit has far fewer clusters than the other."""
        # A unit's clusters, less one mean; less one mean per side if no cluster is on both sides.
        unit_df = [
            max(counts.shape[1] - (1 if counts.min(axis=0).any() else len(counts)), 1)
            for counts in self.trial_counts.values()
        ]
        df = limit_df(df, unit_df)
        # It is also too high if a variance comes from a small group, whose estimate is then often too low.
        for unit in self.grouped_units:
            df = limit_df(df, ((self.trial_counts[unit] > 0).sum(axis=1) - 1).tolist(), is_groups=True)
        return df

    @cached_property
    def _fixed_effects(self) -> Floats:
        ones = np.ones(len(self.sides[0]))
        return np.array([ones] if self.treated is None else [ones, self.treated - 0.5])

    def compute_rate_interval(self, events: Mask) -> tuple[float, float]:
        """Return a 95% interval for the mean of `events`: Wilson's, at the effective sample size."""
        rate, fit = float(events.mean()), self.fit(events.astype(np.float64))
        if np.isnan(fit.se[0]):
            # The intraclass correlation is not estimable, so assume that it is 1.
            return compute_wilson_interval(rate, self.min_cluster_count)
        # `rate` weights trials equally, which the model's own mean does not.
        variance = fit.se[0] ** 2
        if fit.variances:
            squared_sizes = {unit: int((counts**2).sum()) for unit, counts in self.trial_counts.items()}
            squared_sizes["residual"] = len(events)
            squared_sizes["pair"] = 0 if self.pairs is None else int((np.bincount(self.pairs) ** 2).sum())
            variance = (
                sum(squared_sizes[name] * part[0] for name, part in fit.variances.items()) / len(events) ** 2
            )
        effective_size = min(rate * (1 - rate) / variance, len(events))
        return compute_wilson_interval(rate, float(effective_size), float(stdtrit(fit.df[0], 1 - ALPHA / 2)))


def fit_designs(problems: Sequence[tuple[CrossedDesign, Floats]]) -> list[EffectEstimates]:
    """Call `CrossedDesign.fit` for each design and outcomes in `problems`, in one batch."""
    tasks = []
    for design, values in problems:
        outcomes = np.atleast_2d(np.asarray(values, dtype=np.float64))
        varies = design.find_varying(outcomes)
        tasks.append((design, outcomes, varies, design.model if varies.any() else None))
    fits = iter(fit_models([(model, outcomes[varies]) for _, outcomes, varies, model in tasks if model]))
    return [
        design.summarise_fit(outcomes, varies, next(fits) if model else None)
        for design, outcomes, varies, model in tasks
    ]


def check_cluster_counts(unit: str, total: int, fewest: int) -> str | None:
    """Return why `total` clusters of `unit`, with `fewest` on one side, support no verdict; else None."""
    if total < MIN_CLUSTERS:
        return f"too small for a verdict: {total} {unit}s, and it needs {MIN_CLUSTERS}"
    if fewest < MIN_CLUSTERS_PER_SIDE:
        return f"too small for a verdict: {fewest} {unit}s on one side, and it needs {MIN_CLUSTERS_PER_SIDE}"
    return None


def compute_excess_variance(variances: Floats, sizes: Codes, weights: Floats) -> Floats:
    """Return a contrast's variance that pooling the residual omits, per unit of residual variance.

    It is Welch's variance less Student's, relative to the pooled variance, or zero if that is negative.

    Args:
        variances: The raw variances, as (outcomes, cells).
        sizes: The number of trials in each cell.
        weights: The contrast's weight on each cell's mean.
    """
    ratios = variances / np.maximum(np.average(variances, axis=1, weights=sizes, keepdims=True), 1e-300)
    cell_weights = weights**2 / sizes.clip(1)
    return ((ratios - 1) @ cell_weights).clip(0)


def is_exact_fit(se: Floats, outcomes: Floats) -> Mask:
    """Return where `se` is negligible for a row of `outcomes`. A few binary trials can be fitted exactly."""
    return np.asarray(se**2 * outcomes.shape[1] < 1e-4 * outcomes.var(axis=1))


def limit_df(df: Floats, cluster_df: Sequence[int], *, is_groups: bool = False) -> Floats:
    """Lower `df` by the imbalance of `cluster_df`: that of each unit, or if `is_groups` of each group."""
    low, high = max(min(cluster_df), 1), max(*cluster_df, 1)
    penalty = _GROUP_IMBALANCE_PENALTY if is_groups else _IMBALANCE_PENALTY
    return np.maximum(1 / (1 / df + penalty * (1 / low - 1 / high)), np.minimum(df, low))


def find_pairs(units: Mapping[str, Codes]) -> Codes | None:
    """Return the code of each trial's combination of two `units`; None with under `MIN_REPEATS` repeats."""
    if len(units) < 2:
        return None
    keys = units["participant"] * (units["case"].max() + 1) + units["case"]
    if keys.max() < 20 * len(keys):
        is_repeated = len(keys) - np.count_nonzero(np.bincount(keys)) >= MIN_REPEATS
        return renumber_codes(keys) if is_repeated else None
    distinct, pairs = np.unique(keys, return_inverse=True)
    return pairs if len(keys) - len(distinct) >= MIN_REPEATS else None


def fit_least_squares(
    fixed: Floats, values: Floats, units: Mapping[str, Codes], pairs: Codes | None
) -> tuple[Floats, Floats]:
    """Regress `values` on the rows of `fixed`, with errors clustered by `units`.

    Returns:
        The coefficients, and their cluster-robust covariances: by each unit, and last by both (Cameron,
        Gelbach and Miller 2011), whose intersection is `pairs`. A contrast takes its largest variance.
    """
    projection = np.linalg.solve(fixed @ fixed.T, fixed)
    coefficients = projection @ values
    scores = projection * (values - coefficients @ fixed)

    def compute_covariance(codes: Codes | None) -> Floats:
        totals = scores if codes is None else np.array([np.bincount(codes, row) for row in scores])
        return totals @ totals.T

    covariances = [compute_covariance(codes) * (1 + 1 / codes.max()) for codes in units.values()]
    return coefficients, np.array([*covariances, sum(covariances) - compute_covariance(pairs)])


def renumber_codes(codes: Codes) -> Codes:
    """Renumber `codes` from 0 without gaps, keeping their order."""
    is_used = np.bincount(codes) > 0
    return codes if is_used.all() else (np.cumsum(is_used) - 1)[codes]
