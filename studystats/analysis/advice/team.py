"""Whether the reader with the model's advice beat both the reader alone and the model alone.

Final accuracy, or a quantity's absolute error, must be significantly better than the advice's and than the
first estimate's, on the study's cases. Without first estimates, the trials without advice take their role.
"""

from dataclasses import dataclass, replace

import numpy as np

from studystats.analysis.descriptives import compute_mean
from studystats.analysis.outcomes import OUTCOMES
from studystats.analysis.trials import TrialMeasures, keep_where
from studystats.analysis.verdicts import (
    INCONCLUSIVE,
    NOT_JUDGED,
    UNANSWERABLE,
    Comparison,
    Contrast,
    estimate_contrasts,
)
from studystats.inference.crossed import ALPHA
from studystats.inference.pvalues import Mask, adjust_holm

TEAM = "team"
BEAT_BOTH, WORSE_THAN_ONE = "beat both", "worse than one"


@dataclass(frozen=True)
class TeamPerformance:
    """The mean `outcome` of the `team`, the `reader` alone and the `model` alone, on the study's cases.

    Attributes:
        trials: "all", or the level that the team's trials are restricted to.
        outcome: "accuracy", or "error" for a quantity.
        comparisons: The team less the reader, and less the model. The reader alone is the first estimate,
            or without one the trials that had no advice.
        p: The larger of their p-values (an intersection-union test), if both favour the team; Holm-adjusted
            over the levels.
        verdict: "beat both", "worse than one", "inconclusive" or "unanswerable".
    """

    trials: str
    outcome: str
    team: float | None
    reader: float | None
    model: float | None
    comparisons: list[Comparison]
    p: float | None = None
    verdict: str = UNANSWERABLE


def compare_team(trials: TrialMeasures, *, by_level: bool) -> list[TeamPerformance]:
    """Compare the team in all advised `trials`, and if `by_level` in each level, if the table allows."""
    name, (reader, model, team) = "error", map(trials.compute_error, ("initial", "advice", "final"))
    if team is None:
        name, reader, model, team = (
            "accuracy",
            trials.initial_correct,
            trials.advice_correct,
            trials.final_correct,
        )
    if team is None or model is None:
        return []
    has_control = reader is None or np.isnan(reader[~trials.is_unadvised]).all()
    if has_control and not trials.is_unadvised.any():
        return []
    sign = 1 if name == "accuracy" else -1

    def compare_subset(label: str, mask: Mask) -> TeamPerformance:
        included = mask & ~np.isnan(team + model)
        template = Contrast(
            "Team less model", OUTCOMES[name], TEAM, keep_where(team - model, included), ("", "")
        )
        if has_control or reader is None:
            alone, sides = (
                keep_where(team, trials.is_unadvised),
                {"reader": trials.is_unadvised, TEAM: included},
            )
            against_reader = replace(template, name="Team less reader", values=team, sides=sides)
        else:
            alone = keep_where(reader, included)
            against_reader = replace(template, name="Team less reader", values=team - alone)
        results = estimate_contrasts(trials.responses, [against_reader, template])
        means = map(compute_mean, (keep_where(team, included), alone, keep_where(model, included)))
        team_mean, reader_mean, model_mean = means
        comparisons = [replace(result, verdict=NOT_JUDGED, claim=None) for result in results]
        return TeamPerformance(label, name, team_mean, reader_mean, model_mean, comparisons)

    def assign_family_verdicts(family: list[TeamPerformance]) -> list[TeamPerformance]:
        def compute_p(result: TeamPerformance, direction: int) -> list[float]:
            is_favoured = (direction * (part.estimate or 0) > 0 for part in result.comparisons)
            return [
                part.p if part.p and flag else 1.0
                for part, flag in zip(result.comparisons, is_favoured, strict=True)
            ]

        better = adjust_holm([max(compute_p(result, sign)) for result in family])
        worse = adjust_holm([min(1, 2 * min(compute_p(result, -sign))) for result in family])
        return [
            result
            if any(part.p is None for part in result.comparisons)
            else replace(
                result,
                p=p if p != 1 else None,
                verdict=BEAT_BOTH
                if (p or 1) < ALPHA
                else WORSE_THAN_ONE
                if (q or 1) < ALPHA
                else INCONCLUSIVE,
            )
            for result, p, q in zip(family, better, worse, strict=True)
        ]

    levels = {
        label: mask
        for label, mask in trials.levels.items()
        if by_level and not trials.is_unadvised[mask].all()
    }
    families = ({"all": ~trials.is_unadvised}, levels)
    return [
        result
        for subsets in families
        for result in assign_family_verdicts([compare_subset(*subset) for subset in subsets.items()])
    ]
