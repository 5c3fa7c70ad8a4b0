"""The decision curve (Vickers and Elkin, 2006) of both models' reports."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from studystats.common.html.figures import GREY

DECISION_CURVE_NOTE = "The model is of use where it lies above both other policies."
# The y axis of a label without a positive case still needs a range.
_MIN_UPPER_LIMIT = 0.01


def draw_decision_curve(
    axes: Axes, thresholds: ArrayLike, models: Mapping[str, ArrayLike], treat_all: ArrayLike
) -> None:
    """Draw the net benefit at `thresholds` of each of `models`, by name, and of the policy `treat_all`."""
    for name, benefits in models.items():
        axes.plot(thresholds, benefits, label=name, linewidth=1.2)
    axes.plot(thresholds, treat_all, "--", color=GREY, linewidth=0.8, label="Treat everyone")
    axes.axhline(0, color="black", linewidth=0.8, label="Treat no one")
    top = np.array([treat_all, *models.values()], float).max(initial=_MIN_UPPER_LIMIT)
    axes.set(xlabel="Risk at which to act", ylabel="Net benefit", ylim=(-0.2 * top, 1.1 * top))
