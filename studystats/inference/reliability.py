"""Internal consistency of a questionnaire."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from studystats.inference.pvalues import Floats


@dataclass(frozen=True)
class Reliability:
    """Cronbach's alpha over the `n` respondents who answered every item, with Feldt's 95% interval `ci`.

    `item_rest` correlates each item with the sum of the others. Where `alpha` is None, `reason` says why.
    """

    n: int
    alpha: float | None = None
    ci: tuple[float, float] | None = None
    item_rest: tuple[float | None, ...] = ()
    reason: str | None = None


def compute_cronbach_alpha(scores: Floats) -> Reliability:
    """Return the reliability of `scores`, as [respondents, items], in which NaN is a missing answer."""
    complete = scores[~np.isnan(scores).any(axis=1)]
    respondent_count, item_count = complete.shape
    if respondent_count < 3 or item_count < 2:
        return Reliability(
            respondent_count, reason="it needs two items and three people who answered them all"
        )
    totals = complete.sum(axis=1)
    if np.ptp(totals) == 0:
        return Reliability(respondent_count, reason="everyone has the same total")
    alpha = float(item_count / (item_count - 1) * (1 - complete.var(axis=0).sum() / totals.var()))
    low, high = 1 - (1 - alpha) * fdtri(
        respondent_count - 1, (respondent_count - 1) * (item_count - 1), [0.975, 0.025]
    )
    item_rest = tuple(
        float(np.corrcoef(item, totals - item)[0, 1]) if np.ptp(item) and np.ptp(totals - item) else None
        for item in complete.T
    )
    return Reliability(respondent_count, alpha, (float(low), float(high)), item_rest)
