"""The geometry of the contribution charts, which share one scale.

A study whose first participant joined under release 0.1.0 keeps that release's bars, scaled to each case.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from studystats.study.cases import Case, compute_log_odds
from studystats.study.settings import Model

# A contribution below this fraction of the largest is drawn, but labelled neutral.
NEGLIGIBLE_FRACTION = 0.02
# The percentage of a waterfall's width on each side that is left free for its markers.
WATERFALL_MARGIN = 4


class ContributionBar(NamedTuple):
    """One feature's bar. `start` and `length` are in percent of the chart's width."""

    label: str
    effect: str
    start: float
    length: float


class Waterfall(NamedTuple):
    """The positions of the `baseline`, the `threshold` and a case's `total`, in percent of the width."""

    baseline: float
    threshold: float
    total: float


class ContributionChart(NamedTuple):
    """One case's `bars`, largest first. With a `waterfall`, each starts where the previous one ends."""

    bars: list[ContributionBar]
    waterfall: Waterfall | None


def build_charts(cases: Sequence[Case], model: Model, missing_label: str) -> dict[str, ContributionChart]:
    """Return the charts of `cases` by name, on one axis that is just wide enough for all of them.

    They are waterfalls in log-odds if `model` has a baseline. Otherwise all bars start at the centre.
    `missing_label` replaces the empty value of a feature.
    """
    contributions = {
        case.name: dict(sorted(case.material.contributions.items(), key=lambda item: -abs(item[1])))
        for case in cases
    }
    largest = max((abs(value) for row in contributions.values() for value in row.values()), default=0) or 1
    is_waterfall, threshold = model.baseline is not None, compute_log_odds(model.threshold)
    origin = 0.0 if model.baseline is None else compute_log_odds(model.baseline)
    totals = {
        name: list(itertools.accumulate(row.values(), initial=origin)) for name, row in contributions.items()
    }
    extent = [threshold, *itertools.chain(*totals.values())] if is_waterfall else [-largest, largest]
    low, margin = min(extent), WATERFALL_MARGIN * is_waterfall
    scale = (100 - 2 * margin) / (max(extent) - low or 1)

    def get_position(value: float) -> float:
        return round(margin + scale * (value - low), 1)

    def build_bar(case: Case, name: str, value: float, start: float) -> ContributionBar:
        is_negligible = abs(value) / largest < NEGLIGIBLE_FRACTION
        # "Family history lowers the risk" would mislead without its value, "No".
        shown_value = case.material.features.get(name)
        if shown_value == "":
            shown_value = missing_label
        return ContributionBar(
            label=f"{name} ({shown_value})" if shown_value else name,
            effect="neutral" if is_negligible else "raises" if value > 0 else "lowers",
            start=get_position(min(start, start + value)),
            length=round(scale * abs(value), 1),
        )

    return {
        case.name: ContributionChart(
            [
                build_bar(case, name, value, total if is_waterfall else origin)
                for (name, value), total in zip(
                    contributions[case.name].items(), totals[case.name], strict=False
                )
            ],
            Waterfall(*map(get_position, (origin, threshold, totals[case.name][-1])))
            if is_waterfall
            else None,
        )
        for case in cases
    }
