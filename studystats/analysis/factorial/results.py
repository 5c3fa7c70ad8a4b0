"""Choosing and fitting the factorial models of a study.

By default a model has at most 3 factors, 6 levels a factor and 18 cells, and odds ratios need at most 5,000
trials. An outcome that the spec lists under `models` may have 4 factors, 64 cells and any number of trials,
and also gets one model of all factors with `advice_correct`. Trials with an empty factor or covariate are
excluded. The logistic model omits the pairs' intercept, and its intervals use the difference's `df`.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from studystats.analysis.factorial.contrasts import (
    MARGINAL,
    CellContrast,
    LevelWeights,
    format_level,
    iter_cell_contrasts,
    resolve_planned_contrast,
)
from studystats.analysis.factorial.variables import (
    ADVICE_CORRECT,
    SESSION,
    VariableKey,
    Variables,
    is_observed,
)
from studystats.analysis.verdicts import (
    NO_VARIATION,
    NOT_JUDGED,
    Comparison,
    OddsRatio,
    add_inference,
    assign_verdicts,
    get_holm_family,
)
from studystats.common.errors import InputError
from studystats.inference.crossed import ALPHA, renumber_codes
from studystats.inference.factorial import FactorialDesign
from studystats.inference.mixed.logistic import LogisticFit, fit_logistic
from studystats.inference.pvalues import Floats
from studystats.responses.coding import Categories
from studystats.responses.reader import MAX_LEVELS
from studystats.responses.specs.roles import match_name
from studystats.responses.specs.spec import Spec

MAX_CELLS, MAX_FACTORS = 64, 4
# Larger models take seconds, and so are fitted only for the outcomes that the plan names.
DEFAULT_MAX_CELLS, DEFAULT_MAX_FACTORS, DEFAULT_MAX_LEVELS = 18, 3, 6
DEFAULT_MAX_LOGISTIC_TRIALS = 5000
_OPT_IN = "list the outcome under [analysis] models"


@dataclass(frozen=True)
class MarginalMean:
    """The mean at `levels`, averaged equally over the other factors, with numeric covariates at their means.

    `n` counts its trials. The other fields are those of `Comparison`, and None if it is not estimable.
    """

    levels: dict[str, str]
    n: int
    estimate: float | None = None
    se: float | None = None
    df: float | None = None
    ci: tuple[float, float] | None = None
    se_model: float | None = None
    df_model: float | None = None


@dataclass(frozen=True)
class TermTest:
    """The type III F test of the main effect or the interaction of `factors`. It gives no verdict."""

    factors: tuple[str, ...]
    f: float
    numerator_df: int
    df: float
    p: float


@dataclass(frozen=True)
class ModelContrast:
    """A `comparison`, and its `weights` on the model's cells, with the last factor varying fastest."""

    comparison: Comparison
    weights: list[float]


@dataclass(frozen=True)
class FactorialModel:
    """One outcome's model of several factors and covariates.

    Attributes:
        outcome: The outcome's name.
        factors: The levels of each factor that occur in the model's trials.
        covariates: The additive terms: the planned covariates, and the reading session.
        n: The number of trials, or of blocks, that have all of these.
        formula: The model in lme4's notation, with the analysed table's column names.
        logistic_formula: The model that gave the odds ratios, if any.
        variances: The linear model's variance components, by their terms.
        means: The estimated marginal means of each level, and of each cell.
        tests: The test of each term, if every cell has enough trials.
        contrasts: Each contrast of the model.
        variable_keys: The keys of the outcome, the factors and the covariates in `Variables.identifiers`.
    """

    outcome: str
    factors: dict[str, tuple[str, ...]]
    covariates: list[str]
    n: int
    formula: str
    logistic_formula: str | None
    variances: dict[str, float]
    means: list[MarginalMean]
    tests: list[TermTest]
    contrasts: list[ModelContrast]
    variable_keys: list[VariableKey] = field(metadata={"json": False})


class _ModelFitter:
    """The model of the outcome `name` by those of `factors` that vary in its trials, and by `covariates`."""

    def __init__(
        self, variables: Variables, name: str, factors: Sequence[str], covariates: Sequence[str]
    ) -> None:
        self.variables, self.outcome = variables, variables.outcomes[name]
        self.additive = [("covariate", covariate) for covariate in covariates if covariate != name]
        keys = [("outcome", name), *(("factor", factor) for factor in factors), *self.additive]
        self.included = np.all([is_observed(variables.get_variable(*key)) for key in keys], axis=0)
        self.values = self.outcome.values[self.included]
        self.levels: dict[str, tuple[str, ...]] = {}
        for factor in factors:
            categories = variables.factors[factor]
            if len(used := np.flatnonzero(np.bincount(categories.codes[self.included]))) > 1:
                self.levels[factor] = tuple(categories.levels[code] for code in used)
        self.identifiers = {factor: variables.identifiers["factor", factor] for factor in self.levels}

    def _build_design(self, additive: Sequence[VariableKey]) -> FactorialDesign:
        variables, responses, included = self.variables, self.variables.trials.responses, self.included
        columns = {}
        for key in additive:
            if isinstance(variable := variables.get_variable(*key), Categories):
                codes = renumber_codes(variable.codes[included])
                # Sum-to-zero coding puts the marginal means at equal weights of the levels.
                rows = (codes == np.arange(1, max(int(codes.max()), 1) + 1)[:, None]) - (codes == 0) * 1.0
            else:
                rows = (variable[None, included] - variable[included].mean()) / (
                    variable[included].std() or 1
                )
            columns[variables.identifiers[key]] = rows
        factors = {
            identifier: renumber_codes(variables.factors[factor].codes[included])
            for factor, identifier in self.identifiers.items()
        }
        case = None if self.outcome.outcome.per_block else responses.case[included]
        return FactorialDesign(responses.participant[included], case, factors, columns)

    @cached_property
    def design(self) -> FactorialDesign:
        """The design, with the reading session as a further covariate unless the others determine it."""
        session = self.variables.trials.responses.session
        if session and len(session.levels) <= MAX_LEVELS and session.codes[self.included].min() >= 0:
            design = self._build_design(additive := [*self.additive, ("design", SESSION)])
            if not design.check_estimability():
                self.additive = additive
                return design
        return self._build_design(self.additive)

    def check_estimability(self) -> str | None:
        """Return the reason why the model cannot be fitted, or None if it can."""
        if not self.levels:
            return "no factor has two levels among the trials with this outcome"
        if len(self.levels) > MAX_FACTORS or math.prod(map(len, self.levels.values())) > MAX_CELLS:
            return f"the limit is {MAX_FACTORS} factors and {MAX_CELLS} combinations of levels"
        return self.design.check_estimability() or (None if np.ptp(self.values) else NO_VARIATION)

    def fit_model(
        self, contrasts: Sequence[CellContrast], plan: _Plan, skipped: dict[str, str]
    ) -> FactorialModel:
        """Estimate the means, the terms and `contrasts` under `plan`. Add what is left out to `skipped`."""
        design, name = self.design, self.outcome.outcome.name
        self.fit, self.logistic = design.fit(self.values), None
        if self.outcome.outcome.scale.is_proportion and np.isin(self.values, (0, 1)).all():
            if isinstance(logistic := self._fit_logistic(name in plan.named_outcomes), str):
                skipped[f"odds ratios of {self.outcome.outcome.label} by {' x '.join(self.levels)}"] = (
                    logistic
                )
            else:
                self.logistic = logistic
        terms = [(factor,) for factor in self.levels] + [tuple(self.levels)] * (len(self.levels) > 1)
        cells = [
            dict(zip(term, levels, strict=True))
            for term in terms
            for levels in itertools.product(*map(self.levels.__getitem__, term))
        ]
        reml, model = self.fit.reml, design.model
        return FactorialModel(
            outcome=name,
            factors=self.levels,
            covariates=[covariate for _, covariate in self.additive],
            n=len(self.values),
            formula=self.fit.formula,
            logistic_formula=design.format_formula(with_pairs=False) if self.logistic else None,
            variances=dict(zip(model.components, reml.variances[0].tolist(), strict=True))
            if reml and model
            else {},
            means=list(map(self._estimate_mean, cells)),
            tests=[] if design.check_contrast(np.ones(design.shape)) else list(self._iter_tests()),
            contrasts=[self._estimate_contrast(contrast, plan) for contrast in contrasts],
            variable_keys=[
                ("outcome", name),
                *(("factor", factor) for factor in self.levels),
                *self.additive,
            ],
        )

    def _fit_logistic(self, is_requested: bool) -> LogisticFit | str:
        """Return the logistic model, or the reason why there is none."""
        design = self.design
        sizes = design.cell_sizes
        if design.model is None:
            return "the design is too large for a mixed model"
        if len(self.values) > DEFAULT_MAX_LOGISTIC_TRIALS and not is_requested:
            return f"with over {DEFAULT_MAX_LOGISTIC_TRIALS:,} trials, {_OPT_IN}"
        if (np.bincount(design.cell, self.values, len(sizes))[sizes > 0] % sizes[sizes > 0] == 0).any():
            return "one combination of levels has a rate of 0% or 100%"
        return fit_logistic(design.model, self.values) or "the logistic model did not converge"

    def _to_cell_weights(self, weights: LevelWeights) -> Floats:
        return self.design.build_contrast({
            identifier: np.array([weights[factor].get(level, 0.0) for level in self.levels[factor]])
            for factor, identifier in self.identifiers.items()
            if factor in weights
        })  # fmt: skip

    def _estimate_mean(self, levels: dict[str, str]) -> MarginalMean:
        weights = self._to_cell_weights({factor: {level: 1} for factor, level in levels.items()})
        mean = MarginalMean(levels, int(self.design.cell_sizes[weights.ravel() != 0].sum()))
        if self.design.check_contrast(weights) or np.isnan(
            (fit := self.fit.estimate_contrast(weights)).se[0]
        ):
            return mean
        scale = self.outcome.outcome.scale
        low, high = np.clip(fit.compute_intervals(), scale.low, scale.high)[:, 0].tolist()
        fields = ("estimate", "se", "df", "se_model", "df_model")
        return replace(mean, ci=(low, high), **{name: getattr(fit, name)[0].item() for name in fields})

    def _iter_tests(self) -> Iterator[TermTest]:
        names = {identifier: factor for factor, identifier in self.identifiers.items()}
        for term in self.design.iter_terms():
            statistic, numerator_df, df, p = self.fit.test_term(term)
            if not np.isnan(p[0]):
                factors = tuple(map(names.__getitem__, term))
                yield TermTest(factors, float(statistic[0]), numerator_df, float(df[0]), float(p[0]))

    def describe_contrast(self, cell_contrast: CellContrast, plan: _Plan, reason: str | None) -> Comparison:
        """Return the comparison of `cell_contrast` under `plan` without estimates, with `reason`."""
        contrast, responses = cell_contrast.contrast, self.variables.trials.responses
        included = self.included.copy()
        for factor, by_level in cell_contrast.weights.items():
            categories = self.variables.factors[factor]
            included &= np.array([level in by_level for level in categories.levels])[categories.codes]
        participant_count, case_count = (
            int(np.count_nonzero(np.bincount(codes[included])))
            for codes in (responses.participant, responses.case)
        )
        name = contrast.outcome.name
        return Comparison(
            name=contrast.name,
            outcome=name,
            family=contrast.family,
            holm_family=get_holm_family(contrast, plan.primary),
            n=int(included.sum()),
            participants=participant_count,
            cases=None if contrast.outcome.per_block else case_count,
            means={},
            margin=plan.margins.get(name),
            reason=reason,
            exploratory=contrast.secondary or plan.primary not in (None, name),
            is_proportion=contrast.outcome.scale.is_proportion,
        )

    def _estimate_contrast(self, cell_contrast: CellContrast, plan: _Plan) -> ModelContrast:
        weights = self._to_cell_weights(cell_contrast.weights)
        absent_levels = (
            f"{format_level(factor, level)} has no trials in this model"
            for factor, by_level in cell_contrast.weights.items()
            for level in by_level
            if level not in self.levels.get(factor, ())
        )
        reason = next(absent_levels, None) or self.design.check_contrast(weights)
        if not reason and np.isnan((fit := self.fit.estimate_contrast(weights)).se[0]):
            reason = NO_VARIATION
        result = self.describe_contrast(cell_contrast, plan, reason)
        if not reason:
            max_effect = self.outcome.outcome.scale.get_max_effect(True) * float(np.abs(weights).sum()) / 2
            result = add_inference(result, fit, cell_contrast.contrast.claims, max_effect)
            result = replace(result, odds_ratio=self._estimate_odds_ratio(weights, fit.df[0]))
        return ModelContrast(result, weights.ravel().tolist())

    def _estimate_odds_ratio(self, weights: Floats, df: float) -> OddsRatio | None:
        if self.logistic is None:
            return None
        row = self.design.to_coefficient_weights(weights)
        log_odds, se = row @ self.logistic.coefficients, math.sqrt(row @ self.logistic.covariance @ row)
        limits = log_odds + np.array([0, -1, 1]) * stdtrit(df, 1 - ALPHA / 2) * se
        estimate, low, high = np.exp(np.clip(limits, -700, 700)).tolist()
        return OddsRatio(estimate, (low, high), se)


@dataclass(frozen=True)
class _Plan:
    primary: str | None
    margins: Mapping[str, float]
    named_outcomes: Sequence[str]


def _list_default_factors(variables: Variables, name: str, is_named: bool) -> list[tuple[str, ...]]:
    """Return the factors of each default model of the outcome `name`.

    The conditions have one model, or if that is too large, one for each two. Each also has one with whether
    the advice was right, which no other condition can affect. If the outcome `is_named` in the plan, the
    limits are higher, and a last model has all these factors.
    """
    outcome, conditions = variables.outcomes[name].outcome, tuple(variables.trials.factors)

    def is_small(factors: Sequence[str]) -> bool:
        sizes = [len(variables.factors[factor].levels) for factor in factors]
        if is_named:
            return len(sizes) <= MAX_FACTORS and math.prod(sizes) <= MAX_CELLS
        is_few = len(sizes) <= DEFAULT_MAX_FACTORS and math.prod(sizes) <= DEFAULT_MAX_CELLS
        return is_few and max(sizes, default=0) <= DEFAULT_MAX_LEVELS

    models: list[tuple[str, ...]] = []
    if ADVICE_CORRECT in variables.factors.keys() - conditions and not outcome.per_block:
        models = [(condition, ADVICE_CORRECT) for condition in conditions]
        models += [(*conditions, ADVICE_CORRECT)] * (is_named and len(conditions) > 1)
    if len(conditions) > 1 or (conditions and (is_named or outcome.scale.is_proportion or not models)):
        models[:0] = [conditions] if is_small(conditions) else itertools.combinations(conditions, 2)
    return list(filter(is_small, models))


def fit_factorial_models(
    variables: Variables, spec: Spec, main: str | None, primary: str | None, margins: Mapping[str, float]
) -> tuple[list[FactorialModel], list[Comparison], dict[str, str]]:
    """Fit the default models of the `main` outcome and of `spec.models`, and those of `spec.contrasts`.

    Args:
        variables: The study's variables.
        spec: The plan, with its covariates and contrasts.
        main: The name of the main outcome.
        primary: The name of the primary outcome, if one was stated.
        margins: The equivalence margins, by outcome name.

    Returns:
        The models; the planned contrasts whose model cannot be fitted; and why each analysis was skipped.
        No comparison has a verdict yet.
    """
    covariates = [
        match_name(
            name.removeprefix("about:").removeprefix("measure:"), variables.covariate_names, "covariate"
        )
        for name in spec.covariates
    ]
    for name in covariates:
        if (
            isinstance(variable := variables.get_variable("covariate", name), Categories)
            and len(variable.levels) > MAX_LEVELS
        ):
            raise InputError(
                f"The covariate '{name}' has {len(variable.levels):,} categories; the limit is {MAX_LEVELS}."
            )
    planned = [resolve_planned_contrast(variables, contrast, main) for contrast in spec.contrasts]
    main_outcomes = [main] if main in variables.outcomes and main else []
    named = [match_name(name, variables.outcomes, "outcome for a model") for name in spec.models]
    named += main_outcomes * bool(covariates)
    plan = _Plan(primary, margins, [*named, *(item.contrast.outcome.name for item in planned)])
    skipped: dict[str, str] = {}
    requests: dict[tuple[str, tuple[str, ...]], list[CellContrast]] = {}
    for name in dict.fromkeys([*main_outcomes, *named]):
        factor_sets = _list_default_factors(variables, name, name in named)
        requests |= {(name, factors): [] for factors in factor_sets}
        if variables.trials.factors and not factor_sets:
            skipped["interactions and marginal means"] = f"with this many levels, {_OPT_IN}"
    defaults = set(requests)
    for item in planned:
        # A factor that the contrast does not name must not cost it trials, such as a control arm's.
        has_value = ~np.isnan(item.contrast.values)
        factors = tuple(
            name
            for name, factor in variables.factors.items()
            if name in item.weights or (name != ADVICE_CORRECT and is_observed(factor)[has_value].all())
        )
        requests.setdefault((item.contrast.outcome.name, factors), []).append(item)

    models, unanswerable, seen_names = [], [], set()
    for (name, factors), contrasts in requests.items():
        fitter = _ModelFitter(variables, name, factors, list(dict.fromkeys(covariates)))
        reason = fitter.check_estimability()
        if reason and (contrasts or name in named):
            skipped[f"the model of {fitter.outcome.outcome.label} by {' x '.join(factors)}"] = reason
            unanswerable += [fitter.describe_contrast(contrast, plan, reason) for contrast in contrasts]
        elif not reason:
            candidates = (
                iter_cell_contrasts(fitter.outcome, fitter.levels) if (name, factors) in defaults else ()
            )
            contrasts += [item for item in candidates if item.contrast.name not in seen_names]
            seen_names |= {item.contrast.name for item in contrasts}
            if contrasts:
                models.append(fitter.fit_model(contrasts, plan, skipped))
    return models, unanswerable, skipped


def merge_comparisons(
    comparisons: Sequence[Comparison], models: Sequence[FactorialModel], *, has_covariates: bool
) -> tuple[list[Comparison], list[FactorialModel]]:
    """Return `comparisons` with the contrasts of `models`, and `models`, both with their verdicts.

    A comparison of two levels gains its model's odds ratio. If the plan `has_covariates`, the model's
    adjusted difference replaces it.
    """
    contrasts = [item.comparison for model in models for item in model.contrasts]
    marginal = {result.name: result for result in contrasts if result.family == MARGINAL}

    def merge_difference(result: Comparison) -> Comparison:
        if (other := marginal.get(result.name)) is None or other.outcome != result.outcome:
            return result
        if has_covariates:
            return replace(other, family=result.family, holm_family=result.holm_family, means=result.means)
        return replace(result, odds_ratio=other.odds_ratio) if result.se else result

    own = [result for result in contrasts if result.family != MARGINAL]
    merged = assign_verdicts([*map(merge_difference, comparisons), *own])
    judged = iter(merged[len(comparisons) :])

    def update_contrast(item: ModelContrast) -> ModelContrast:
        is_marginal = item.comparison.family == MARGINAL
        return replace(
            item,
            comparison=replace(item.comparison, verdict=NOT_JUDGED, claim=None)
            if is_marginal
            else next(judged),
        )

    return merged, [replace(model, contrasts=list(map(update_contrast, model.contrasts))) for model in models]
