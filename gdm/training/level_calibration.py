"""The calibration of held-out risks within each level of each feature.

A number with over six values is split into quartiles. A level is reported if its rate and mean risk differ by
a binomial test at 5%, with Bonferroni's correction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.training.metrics import Predictions

# A numeric feature with more distinct values than this is divided at its quartiles.
MAX_NUMERIC_LEVELS = 6
FAMILYWISE_ERROR_RATE = 0.05


@dataclass(frozen=True)
class LevelCalibration:
    """The `n` rows at one `level` of `feature`, `with_gdm` of which had GDM.

    `miscalibrated` is whether their `mean_risk` differs from their rate, after Bonferroni's correction.
    """

    feature: str
    level: str
    n: int
    with_gdm: int
    mean_risk: float
    miscalibrated: bool


def evaluate_levels(
    features: Sequence[Feature], values: FloatArray, predictions: Predictions
) -> list[LevelCalibration]:
    """Compare the risks in `predictions` with their outcomes, at each level of `features` in `values`."""
    levels = [
        (feature.name, level, mask)
        for feature, column in zip(features, values.T, strict=True)
        for level, mask in iter_levels(feature, column)
        if mask.any()
    ]
    results = []
    for name, level, mask in levels:
        risk, outcomes = predictions.risk[mask], predictions.outcomes[mask]
        count, event_count, mean_risk = len(risk), int(outcomes.sum()), float(risk.mean())
        # The binomial test is exact in a rare level. One woman's pregnancies are correlated, so the counts
        # are divided by the design effect.
        residuals = outcomes - risk - (outcomes - risk).mean()
        cluster_variance = (np.bincount(predictions.groups[mask], residuals) ** 2).sum()
        design_effect = max(1, cluster_variance / max(residuals @ residuals, 1e-12))
        events, non_events = event_count / design_effect, (count - event_count) / design_effect
        tail = min(
            special.betainc(events, non_events + 1, mean_risk) if events else 1,
            special.betainc(non_events, events + 1, 1 - mean_risk) if non_events else 1,
        )
        is_miscalibrated = bool(2 * tail * len(levels) < FAMILYWISE_ERROR_RATE)
        results.append(LevelCalibration(name, level, count, event_count, mean_risk, is_miscalibrated))
    return results


def iter_levels(feature: Feature, column: FloatArray) -> Iterator[tuple[str, BoolArray]]:
    """Yield the label and row mask of each level of `feature` in `column`. A missing value is in none."""
    present = column[~np.isnan(column)]
    distinct = np.unique(present)
    if feature.kind != "number" or len(distinct) <= MAX_NUMERIC_LEVELS:
        for value in distinct.tolist():
            yield feature.format_value(value), column == value
        return
    bins = np.searchsorted(np.quantile(present, [0.25, 0.5, 0.75]), column)
    for index in range(4):
        if (mask := (bins == index) & ~np.isnan(column)).any():
            low, high = (round(float(end(column[mask])), feature.decimals) for end in (np.min, np.max))
            yield feature.format_range(low, high), mask
