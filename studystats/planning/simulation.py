"""Simulated outcomes with random intercepts and slopes for participants and cases.

A binary outcome is a latent normal variable that crosses a threshold. A slope share s gives the effect the
standard deviation 2 * sd * sqrt(s).
"""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from studystats.common.errors import InputError
from studystats.inference.pvalues import Codes, Floats, Mask, check_choice

Allocation = Literal["within", "between-participants", "between-cases", "crossover"]


@dataclass(frozen=True)
class Assumptions:
    """The distribution of an outcome under two conditions.

    The shares are fractions of the outcome's variance, or for a binary outcome of its latent variable's.
    The remainder is residual variance.

    Attributes:
        effect: The second condition's mean less the first's.
        sd: A numeric outcome's standard deviation over all trials of one condition.
        baseline: The rate in the first condition. It makes the outcome binary: a thresholded normal variable.
        participant_share: The fraction due to participants' intercepts.
        case_share: The fraction due to cases' intercepts.
        participant_slope_share: The fraction due to the effect varying between participants.
        case_slope_share: The fraction due to the effect varying between cases.
        pair_share: The fraction that one participant's readings of one case have in common.
    """

    effect: float
    sd: float = 0.35
    baseline: float | None = None
    participant_share: float = 0.2
    case_share: float = 0.2
    participant_slope_share: float = 0.05
    case_slope_share: float = 0.05
    pair_share: float = 0.0

    def __post_init__(self) -> None:
        if not (math.isfinite(self.effect) and 0 < self.sd < math.inf):
            raise InputError("The effect must be a finite number, and the standard deviation a positive one.")
        if not (min(*self.shares, self.pair_share) >= 0 and sum(self.shares) + self.pair_share < 1):
            raise InputError("The shares of variance must not be negative, and must sum to less than 1.")
        if self.baseline is not None and not (0 < self.baseline < 1 and 0 < self.baseline + self.effect < 1):
            raise InputError("The baseline rate, and the baseline plus the effect, must lie between 0 and 1.")

    @property
    def shares(self) -> tuple[float, float, float, float]:
        """The shares of participants, their slopes, cases and their slopes, in this order."""
        return self.participant_share, self.participant_slope_share, self.case_share, self.case_slope_share


class TrialLayout(NamedTuple):
    """Each trial's `participant` and `case`, and whether it is `treated` with the second condition."""

    participant: Codes
    case: Codes
    treated: Mask


def allocate_trials(
    participant_count: int,
    case_count: int,
    allocation: Allocation = "within",
    cases_each: int | None = None,
    condition_count: int = 2,
) -> TrialLayout:
    """Return the trials of the first two conditions in a counterbalanced layout.

    Args:
        participant_count: The number of participants.
        case_count: The number of cases.
        allocation: Whether the condition varies within both units, or between participants or cases. In a
            crossover, a participant reads each of their cases in each condition.
        cases_each: Cases per participant; all by default. Groups of participants rotate through the cases.
        condition_count: The number of conditions, and the size of those groups.
    """
    check_choice("allocation", allocation, Allocation)
    trial_count = min(cases_each or case_count, case_count)
    participant, position = np.divmod(np.arange(participant_count * trial_count), trial_count)
    case = (
        position + (participant // condition_count * trial_count if trial_count < case_count else 0)
    ) % case_count
    if allocation == "crossover":
        return TrialLayout(participant.repeat(2), case.repeat(2), np.tile([False, True], len(case)))
    counters = {"within": participant + position, "between-participants": participant, "between-cases": case}
    condition = counters[allocation] % condition_count
    return TrialLayout(participant[condition < 2], case[condition < 2], condition[condition < 2] == 1)


def simulate_outcomes(
    trials: TrialLayout, assumptions: Assumptions, study_count: int, rng: np.random.Generator
) -> Floats:
    """Return outcomes as (studies, trials). Each study draws new participants and cases.

    Args:
        trials: The layout of every study.
        assumptions: The outcome's distribution.
        study_count: The number of studies.
        rng: The source of random numbers.
    """
    participant, case, treated = trials
    signs = np.where(treated, 1.0, -1.0)
    latent = rng.normal(
        0, math.sqrt(1 - sum(assumptions.shares) - assumptions.pair_share), (study_count, len(signs))
    )
    effects = itertools.product((participant, case), (np.ones_like(signs), signs))
    for fraction, (codes, covariate) in zip(assumptions.shares, effects, strict=True):
        latent += rng.normal(0, math.sqrt(fraction), (study_count, codes.max() + 1))[:, codes] * covariate
    if assumptions.pair_share:
        pairs = np.unique(participant * (case.max() + 1) + case, return_inverse=True)[1]
        latent += rng.normal(0, math.sqrt(assumptions.pair_share), (study_count, pairs.max() + 1))[:, pairs]
    if assumptions.baseline is None:
        return assumptions.sd * latent + assumptions.effect * treated
    return (latent < ndtri(assumptions.baseline + assumptions.effect * treated)).astype(np.float64)
