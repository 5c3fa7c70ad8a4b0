"""The outcomes on which conditions are compared.

To add one, add an `Outcome` to `OUTCOMES`. Its contrasts, verdicts, `--primary`, `--margin`, sentences, table
rows, figure panel and `study-power --outcome` follow from that declaration.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from studystats.analysis.trials import TrialMeasures
from studystats.inference.pvalues import Floats
from studystats.responses.reader import Responses


class OutcomeScale(NamedTuple):
    """The bounds of an outcome, which also bound its intervals. A proportion is reported in points."""

    low: float = -math.inf
    high: float = math.inf
    is_proportion: bool = False

    def get_max_effect(self, is_difference: bool) -> float:
        """Return the largest magnitude of a mean, or if `is_difference` of a difference of two means."""
        return self.high - self.low if is_difference else max(self.high, -self.low)


UNBOUNDED = OutcomeScale()
PROPORTION = OutcomeScale(0, 1, is_proportion=True)


@dataclass(frozen=True)
class Outcome:
    """A measure that gets verdicts.

    Attributes:
        name: The identifier in options, specs and JSON.
        label: The noun phrase in sentences and figures.
        compute: Returns the value of each trial, or None if the table cannot give the outcome.
        scale: The bounds of the values.
        directions: The words for a negative and for a positive difference.
        axis_label: The label of the figure's axis, if not `label`.
        per_block: Whether it is measured once per block, whose first trial then holds the value.
    """

    name: str
    label: str
    compute: Callable[[TrialMeasures], Floats | None] = lambda trials: None
    scale: OutcomeScale = UNBOUNDED
    directions: tuple[str, str] = ("lower", "higher")
    axis_label: str | None = None
    per_block: bool = False


# The first outcome that a table can give is its default main outcome.
OUTCOMES = {
    outcome.name: outcome
    for outcome in (
        Outcome(
            "weight_of_advice",
            "weight of advice",
            lambda trials: trials.comparable_weights.bounded if trials.comparable_weights else None,
            OutcomeScale(-1, 1),
        ),
        Outcome("agreement", "agreement with the advice", lambda trials: trials.agreement, PROPORTION),
        Outcome("switch", "switching to the advice", lambda trials: trials.switch, PROPORTION),
        Outcome("accuracy", "final accuracy", lambda trials: trials.final_correct, PROPORTION),
        Outcome("error", "final absolute error", lambda trials: trials.compute_error("final")),
        Outcome("over_reliance", "over-reliance", lambda trials: trials.over_reliance, PROPORTION),
        Outcome("self_reliance", "self-reliance", lambda trials: trials.self_reliance, PROPORTION),
        Outcome("change", "change in the estimate", lambda trials: trials.change),
        Outcome("sliders_moved", "share of sliders moved", lambda trials: trials.sliders_moved, PROPORTION),
        Outcome(
            "final",
            "final",
            lambda trials: None if trials.has_roles("initial") else trials.get_unadvised("final"),
        ),
        Outcome(
            "brier",
            "final Brier score",
            lambda trials: trials.compute_brier_score("final"),
            OutcomeScale(0, 1),
        ),
        Outcome("seconds", "time in seconds", lambda trials: trials.responses.values.get("seconds")),
        # These two have no single value per trial, so contrasts.py builds their contrasts separately.
        Outcome("findings", "findings", directions=("below", "above"), axis_label="user less model"),
        Outcome("trust", "trust"),
    )
}


class OutcomeValues(NamedTuple):
    """An `outcome` with its `values` in one study."""

    outcome: Outcome
    values: Floats


def get_outcome(name: str) -> Outcome:
    """Return the outcome `name`. One that is not declared is a further measure of the user's table."""
    return OUTCOMES.get(name) or Outcome(name, name)


def get_repeated_measures(responses: Responses) -> dict[str, tuple[Floats, Floats]]:
    """Return the `initial:NAME` and `final:NAME` columns of `responses`, by outcome name."""
    # The prefix keeps a rating of, say, accuracy distinct from the computed accuracy.
    return {"rated " * (name in OUTCOMES) + name: pair for name, pair in responses.measures.items()}


def compute_outcomes(trials: TrialMeasures) -> dict[str, OutcomeValues]:
    """Return each outcome that `trials` can give, by name. The further measures come after "change"."""
    available = {}
    for outcome in OUTCOMES.values():
        if (values := outcome.compute(trials)) is not None:
            available[outcome.name] = OutcomeValues(outcome, values)
        if outcome.name == "change":
            available |= {
                name: OutcomeValues(Outcome(name, f"change in {name}"), final - initial)
                for name, (initial, final) in get_repeated_measures(trials.responses).items()
            }
        elif outcome.name == "final":
            for name, measure in trials.responses.single_measures.items():
                unique = "rated " * (name in OUTCOMES) + name
                unique += " (once)" * (unique in available)
                available[unique] = _describe_measure(trials, unique, measure)
    return available


def _describe_measure(trials: TrialMeasures, name: str, values: Floats) -> OutcomeValues:
    """Return the outcome `name` of a `measure:` column of `trials` that has `values`."""
    scale = PROPORTION if np.isin(values[~np.isnan(values)], (0, 1)).all() else UNBOUNDED
    by_block = trials.reduce_to_blocks(values)
    outcome = Outcome(name, name, scale=scale, per_block=by_block is not None)
    return OutcomeValues(outcome, values if by_block is None else by_block)
