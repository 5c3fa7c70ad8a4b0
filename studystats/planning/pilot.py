"""Assumptions for a power analysis, estimated from a pilot study.

The estimates are from the first two levels of the pilot's first condition. A share that its design cannot
identify keeps its default. For a binary outcome, the shares are converted to the latent scale by a
first-order approximation.
"""

import math

import numpy as np
from scipy.special import ndtri

from studystats.analysis.outcomes import compute_outcomes
from studystats.analysis.trials import TrialMeasures
from studystats.analysis.verdicts import Contrast, estimate_contrast
from studystats.common.errors import InputError
from studystats.common.tables import TableSource
from studystats.planning.reader_power import ReaderAssumptions, estimate_reader_assumptions, parse_measure
from studystats.planning.simulation import Assumptions
from studystats.responses.loader import read_responses
from studystats.responses.reader import Responses
from studystats.responses.specs.roles import match_name

# In the order of `Assumptions.shares`, and then `pair_share`.
_COMPONENTS = ("participant", "participant slope", "case", "case slope", "pair")
_MAX_EXPLAINED_FRACTION = 0.95


def pilot_assumptions(
    responses: TableSource | Responses, effect: float, outcome: str | None = None
) -> Assumptions | ReaderAssumptions:
    """Estimate the variances from the comparison of the first two levels of a pilot's first condition.

    A component that the pilot's design cannot identify keeps its default; one estimated at zero is zero.

    Args:
        responses: Anything that `analyse` takes, which is read in the same way.
        effect: The smallest effect of interest. The pilot's own estimate is too imprecise to use.
        outcome: The outcome's name; by default the primary outcome of their spec, or else the main one.
            "auc", "sensitivity" and "specificity" give `ReaderAssumptions`, as ratings do by default.

    Raises:
        InputError: The responses are a rehearsal's, or cannot identify the variances.
    """
    if not isinstance(responses, Responses):
        responses = read_responses(responses)
    if responses.rehearsal:
        raise InputError(
            f"{responses.source} is a rehearsal: its variances are the simulator's, not people's. "
            "Give --pilot real responses, or state --sd and the shares of variance without it."
        )
    outcome = outcome or responses.spec.primary
    if measure := parse_measure(outcome or "auc" * ("rating" in responses.values)):
        return estimate_reader_assumptions(responses, effect, measure)
    trials = TrialMeasures(responses)
    if not (outcomes := compute_outcomes(trials)):
        raise InputError(f"{responses.source} has no outcome that is measured on each trial.")
    name = match_name(outcome, outcomes, "outcome") if outcome else next(iter(outcomes))
    values, sides = outcomes[name].values, next(iter(trials.level_pairs), {})
    fit = estimate_contrast(responses, Contrast(name, outcomes[name].outcome, "", values, ("", ""), sides))
    if not fit.variances:
        raise InputError(
            f"{responses.source} cannot give the variances of {name}: {fit.reason or 'it is too large'}."
        )

    # A slope multiplies -0.5 or 0.5, so it adds a quarter of its variance to a trial's.
    variances = {term: value / (4 if term.endswith("slope") else 1) for term, value in fit.variances.items()}
    total, observed = sum(variances.values()), values[~np.isnan(values)]
    baseline, correction = None, 1.0
    if np.isin(observed, (0, 1)).all():
        rate = float(observed.mean())
        baseline = next(iter(fit.means.values()), None) or rate
        # To first order, thresholding a normal variable attenuates its correlations by this factor.
        correction = rate * (1 - rate) * 2 * math.pi * math.exp(ndtri(rate) ** 2)
    fractions = [
        correction * variances[term] / total if term in variances else default
        for term, default in zip(_COMPONENTS, (*Assumptions(0).shares, 0), strict=True)
    ]
    participant, participant_slope, case, case_slope, pair = (
        fraction / max(1, sum(fractions) / _MAX_EXPLAINED_FRACTION) for fraction in fractions
    )
    return Assumptions(
        effect, math.sqrt(total), baseline, participant, case, participant_slope, case_slope, pair
    )
