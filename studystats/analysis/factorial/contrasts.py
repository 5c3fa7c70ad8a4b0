"""The contrasts of a factorial model: differences, interactions, simple effects and planned contrasts."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from studystats.analysis.contrasts import build_difference
from studystats.analysis.factorial.variables import ADVICE_CORRECT, Variables
from studystats.analysis.outcomes import OutcomeValues
from studystats.analysis.verdicts import Contrast
from studystats.common.errors import InputError
from studystats.responses.specs.roles import match_name
from studystats.responses.specs.spec import PlannedContrast

INTERACTIONS, SIMPLE_EFFECTS, PLANNED = "interactions", "simple effects", "planned contrasts"
MARGINAL = "marginal differences"
# The largest sum of a factor's weights, relative to that of their magnitudes, that counts as 0.
_MAX_ROUNDING_ERROR = 1e-3
# For some factors, each level's weight. The cells' weights are their product, averaged over other factors.
type LevelWeights = Mapping[str, Mapping[str, float]]


class CellContrast(NamedTuple):
    """The `weights` of a contrast of cell means, and its name, family and claims as `contrast`."""

    contrast: Contrast
    weights: LevelWeights


def format_level(factor: str, level: str) -> str:
    """Return the label of `level` of `factor`."""
    return f"{level} advice" if factor == ADVICE_CORRECT else f"{factor} = {level}"


def _build_difference(
    outcome: OutcomeValues, factor: str, pair: Sequence[str], family: str, suffix: str = ""
) -> Contrast:
    sides = dict.fromkeys((format_level(factor, level) for level in pair), outcome.values > 0)
    difference = build_difference(*outcome, family, sides, factor)
    lower, higher = (claim + suffix for claim in difference.claims)
    return Contrast(
        difference.name + suffix,
        outcome.outcome,
        family,
        outcome.values,
        (lower, higher),
        column=factor,
        secondary=bool(suffix),
    )


def iter_cell_contrasts(
    outcome: OutcomeValues, levels: Mapping[str, Sequence[str]]
) -> Iterator[CellContrast]:
    """Yield the default contrasts of `outcome` in a model whose factors have `levels`.

    If one factor is whether the advice was right, only the contrasts that involve it are yielded.
    """
    pairs = {factor: list(itertools.combinations(names, 2)) for factor, names in levels.items()}
    label = outcome.outcome.label
    for size in range(1, len(levels) + 1):
        for term in itertools.combinations(levels, size):
            if ADVICE_CORRECT in levels and (size == 1 or ADVICE_CORRECT not in term):
                continue
            for chosen in itertools.product(*map(pairs.__getitem__, term)):
                by_factor = dict(zip(term, chosen, strict=True))
                weights = {
                    factor: {first: -1.0, second: 1.0} for factor, (first, second) in by_factor.items()
                }
                if size == 1:
                    yield CellContrast(_build_difference(outcome, term[0], chosen[0], MARGINAL), weights)
                    continue
                effect, *moderators = (
                    f"{format_level(factor, second)} vs {first}".replace(
                        " advice vs wrong", " vs wrong advice"
                    )
                    for factor, (first, second) in by_factor.items()
                )
                name = f"Interaction in {label}: " + " x ".join(f"({part})" for part in (effect, *moderators))
                before, after = (format_level(term[1], level) for level in chosen[1])
                lower, higher = (
                    f"The effect of {effect} on {label} is more {sign} with {after} than with {before}"
                    if size == 2
                    else f"{name} is {sign}"
                    for sign in ("negative", "positive")
                )
                contrast = Contrast(
                    name,
                    outcome.outcome,
                    INTERACTIONS,
                    outcome.values,
                    (lower, higher),
                    secondary=size > 2,
                    column=" x ".join(term),
                )
                yield CellContrast(contrast, weights)
            if size == 2:
                for pair, level in itertools.product(pairs[term[0]], levels[term[1]]):
                    suffix = f", given {format_level(term[1], level)}"
                    yield CellContrast(
                        _build_difference(outcome, term[0], pair, SIMPLE_EFFECTS, suffix),
                        {term[0]: {pair[0]: -1.0, pair[1]: 1.0}, term[1]: {level: 1.0}},
                    )


def resolve_planned_contrast(
    variables: Variables, planned: PlannedContrast, main: str | None
) -> CellContrast:
    """Match the names in `planned` with `variables`. Its outcome is by default `main`.

    Raises:
        InputError: A name is unknown, or the weights compare nothing.
    """
    outcome = variables.outcomes[
        match_name(planned.outcome or main or "", variables.outcomes, "outcome for a contrast")
    ]
    weights = {}
    for name, by_level in planned.weights.items():
        factor = match_name(name, variables.factors, "factor")
        levels = variables.factors[factor].levels
        weights[factor] = {
            level if level in levels else match_name(level, levels, f"level of {factor}"): weight
            for level, weight in by_level.items()
            if weight
        }
    totals = [
        math.fsum(values.values()) / sum(map(abs, values.values())) for values in weights.values() if values
    ]
    if len(totals) < len(planned.weights) or not any(abs(total) < _MAX_ROUNDING_ERROR for total in totals):
        raise InputError(
            f"The contrast '{planned.name}' compares nothing. Give each of its factors a weight that is not "
            "0, and one of them weights that sum to 0, as in weights.condition = { a = -1, b = 1 }."
        )
    for by_level, total in zip(weights.values(), totals, strict=True):
        if abs(total) < _MAX_ROUNDING_ERROR:
            # Rounded weights, such as 0.333, would otherwise add a fraction of the outcome's mean.
            by_level.update({level: weight - total * abs(weight) for level, weight in by_level.items()})
    name = f"{planned.name} ({outcome.outcome.label})"
    claims = f"{name} is negative", f"{name} is positive"
    return CellContrast(Contrast(name, outcome.outcome, PLANNED, outcome.values, claims), weights)
