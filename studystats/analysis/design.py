"""The design that a response table shows, and the flow of participants and trials through it."""

from dataclasses import dataclass

import numpy as np

from studystats.analysis.trials import TrialMeasures
from studystats.inference.pvalues import Codes
from studystats.responses.coding import Categories


@dataclass(frozen=True)
class LevelCount:
    """The number of `participants` and `trials` in the level `name`."""

    name: str
    participants: int
    trials: int


@dataclass(frozen=True)
class FactorSummary:
    """A condition's `levels`, and whether any participant, or any case, has several of them."""

    name: str
    levels: list[LevelCount]
    within_participants: bool
    within_cases: bool


@dataclass(frozen=True)
class DesignSummary:
    """The `factors`, the number of reading `sessions`, and the trials that repeat a participant and case.

    `lost_participants` counts, for each reason of `DataSummary.dropped`, the participants whose last trial it
    excluded. `main_trials` is the number of trials, or blocks, that have a value of the main outcome.
    """

    factors: list[FactorSummary]
    sessions: int
    repeated_readings: int
    lost_participants: dict[str, int]
    main_trials: int | None


def summarise_design(trials: TrialMeasures, main_values: np.ndarray | None) -> DesignSummary:
    """Describe the design of `trials`, whose main outcome has `main_values`."""
    responses = trials.responses

    def count_trials(codes: Codes, factor: Categories) -> np.ndarray:
        width = len(factor.levels) + 1
        return np.bincount(codes * width + factor.codes + 1, minlength=(codes.max() + 1) * width).reshape(
            -1, width
        )[:, 1:]

    factors = []
    for name in trials.factors:
        factor = responses.conditions[name]
        by_participant, by_case = (
            count_trials(responses.participant, factor),
            count_trials(responses.case, factor),
        )
        counts = np.count_nonzero(by_participant, axis=0).tolist(), by_participant.sum(axis=0).tolist()
        is_within = (bool(np.count_nonzero(table, axis=1).max() > 1) for table in (by_participant, by_case))
        factors.append(
            FactorSummary(name, list(map(LevelCount, factor.levels, *counts, strict=True)), *is_within)
        )
    return DesignSummary(
        factors,
        sessions=len(responses.session.levels) if responses.session else 1,
        repeated_readings=responses.count_repeated_readings(),
        lost_participants=responses.lost_participants,
        main_trials=None if main_values is None else int((~np.isnan(main_values)).sum()),
    )
