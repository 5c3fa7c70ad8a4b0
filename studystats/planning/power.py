"""Power and sample size, by simulating studies and analysing each as `study-stats` would.

The power of a reader study is computed instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from studystats.common.errors import InputError
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.inference.crossed import ALPHA, CrossedDesign
from studystats.inference.proportions import compute_wilson_interval
from studystats.planning.plan import MAX_CASES, MAX_PARTICIPANTS, MAX_READER_STUDY_CASES, Plan, PowerEstimate
from studystats.planning.reader_power import ReaderAssumptions, compute_reader_power
from studystats.planning.simulation import Assumptions, allocate_trials, simulate_outcomes

MAX_SIMULATIONS = 100_000
_BATCH_TRIALS = 500_000
_SCREENING_SIMULATIONS = 100
_CURVE_READERS = (4, 5, 6, 8, 10, 12, 15, 20, 30, 50)
_CURVE_RATIOS = (0.5, 0.75, 1, 1.5, 2)
type AnyAssumptions = Assumptions | ReaderAssumptions


@dataclass(frozen=True)
class CurvePoint:
    """The `cases` that a number of `participants` needs; None if no number up to the limit suffices."""

    participants: int
    cases: int | None


@dataclass(frozen=True, repr=False)
class PowerAnalysis(DisplayableResult):
    """The result of `analyse_power`. `required_sizes` is that of `sizes_needed`, if they were searched."""

    plan: Plan
    assumptions: AnyAssumptions
    target: float
    estimate: PowerEstimate
    required_sizes: tuple[int | None, int | None] | None
    curve: list[CurvePoint]

    def to_frame(self) -> Frame:
        """Return the plan's size and power, then the sizes in `curve`, which reach the `target` power."""
        rows = [
            (self.plan.participants, self.plan.cases, self.estimate.power),
            *((point.participants, point.cases, point.cases and self.target) for point in self.curve),
        ]
        labels = ["planned", *["needed"] * len(self.curve)]
        return build_frame(rows, labels, ["participants", "cases", "power"]).astype({"cases": "Int64"})

    def _format_headline(self) -> str:
        return (
            f"power {self.estimate.power:.0%} with {self.plan.participants:,} participants and "
            f"{self.plan.cases:,} cases; the target is {self.target:.0%}"
        )


def get_max_cases(assumed: AnyAssumptions) -> int:
    """Return the most cases whose power can be found under `assumed`."""
    return MAX_READER_STUDY_CASES if isinstance(assumed, ReaderAssumptions) else MAX_CASES


def power(plan: Plan, assumed: AnyAssumptions, *, simulations: int = 1000, seed: int = 0) -> PowerEstimate:
    """Estimate the probability of the planned verdict. A difference of the wrong sign does not count.

    Args:
        plan: The study's size, allocation and test.
        assumed: The true effect and variances.
        simulations: The number of simulated studies.
        seed: The seed of the simulations.
    """
    if not 1 <= simulations <= MAX_SIMULATIONS:
        raise InputError(f"The number of simulations must be from 1 to {MAX_SIMULATIONS:,}.")
    if isinstance(assumed, ReaderAssumptions):
        return compute_reader_power(plan, assumed)
    if plan.cases > MAX_CASES:
        raise InputError(f"A plan has at most {MAX_CASES} cases, unless it is for a reader study.")
    trials = allocate_trials(
        plan.analysed_count, plan.cases, plan.allocation, plan.cases_each, plan.conditions
    )
    design = CrossedDesign(*trials)
    if reason := design.check_size():
        return PowerEstimate(0.0, (0.0, 0.0), None, 0, reason)
    rng, batch_size = np.random.default_rng(seed), max(1, _BATCH_TRIALS // len(trials.case))
    success_count, half_widths = 0, []
    for start in range(0, simulations, batch_size):
        fit = design.fit(simulate_outcomes(trials, assumed, min(batch_size, simulations - start), rng))
        p = (
            fit.compute_equivalence_p_values(plan.margin)
            if plan.margin
            else np.where(fit.estimate * assumed.effect < 0, 1, fit.compute_p_values())
        )
        success_count += int((p < ALPHA / plan.comparisons).sum())
        half_widths += (fit.compute_intervals()[1] - fit.estimate)[~np.isnan(fit.se)].tolist()
    fraction = success_count / simulations
    return PowerEstimate(
        fraction,
        compute_wilson_interval(fraction, simulations),
        float(np.median(half_widths)) if half_widths else None,
        simulations,
    )


def sizes_needed(
    plan: Plan, assumed: AnyAssumptions, target: float = 0.8, *, simulations: int = 1000, seed: int = 0
) -> tuple[int | None, int | None]:
    """Find the participants needed with the plan's cases, and the cases needed with its participants.

    Args:
        plan: The study whose sizes are varied, one at a time.
        assumed: The true effect and variances.
        target: The required power.
        simulations: The number of simulated studies for each size.
        seed: The seed of the simulations.

    Returns:
        The two sizes, accurate to about 5% if simulated, or None if no size up to the limit reaches `target`.
    """
    return _find_required_sizes(_make_size_test(plan, assumed, target, simulations, seed), plan, assumed)


def _find_required_sizes(
    is_sufficient: Callable[[int, int], bool], plan: Plan, assumed: AnyAssumptions
) -> tuple[int | None, int | None]:
    return (
        _find_min_size(
            lambda size: is_sufficient(size, plan.cases), plan.participants, MAX_PARTICIPANTS, assumed
        ),
        _find_min_size(
            partial(is_sufficient, plan.participants), plan.cases, get_max_cases(assumed), assumed
        ),
    )


def analyse_power(
    plan: Plan,
    assumed: AnyAssumptions,
    target: float = 0.8,
    *,
    sizes: bool = True,
    curve: bool = False,
    simulations: int = 1000,
    seed: int = 0,
) -> PowerAnalysis:
    """Find the power of a plan and the sizes that reach a target, as `study-power` does.

    Args:
        plan: The study's size, allocation and test.
        assumed: The true effect and variances.
        target: The required power.
        sizes: Whether to find the sizes that `sizes_needed` returns.
        curve: Whether to find the cases that each of several numbers of participants needs.
        simulations: The number of simulated studies for each size.
        seed: The seed of the simulations.
    """
    estimate = power(plan, assumed, simulations=simulations, seed=seed)
    is_reader_study = isinstance(assumed, ReaderAssumptions)
    # No sample size reaches `target` if the effect is zero or, given a margin, beyond it.
    deficit = -assumed.effect if is_reader_study else abs(assumed.effect)
    is_attainable = deficit < plan.margin if plan.margin else assumed.effect != 0
    if not (is_attainable and (sizes or curve)):
        return PowerAnalysis(plan, assumed, target, estimate, None, [])
    # The searches share the test's cache, since the curve includes the plan's own participants.
    is_sufficient = _make_size_test(plan, assumed, target, simulations, seed)
    required_sizes = _find_required_sizes(is_sufficient, plan, assumed) if sizes else None
    points = []
    if curve:
        counts = _CURVE_READERS if is_reader_study else [plan.participants * ratio for ratio in _CURVE_RATIOS]
        for count in sorted(
            {min(math.ceil(count), MAX_PARTICIPANTS) for count in (*counts, plan.participants)}
        ):
            cases = _find_min_size(partial(is_sufficient, count), plan.cases, get_max_cases(assumed), assumed)
            points.append(CurvePoint(count, cases))
    return PowerAnalysis(plan, assumed, target, estimate, required_sizes, points)


def _make_size_test(
    plan: Plan, assumed: AnyAssumptions, target: float, simulations: int, seed: int
) -> Callable[[int, int], bool]:
    """Return a test of whether `plan`, with other numbers of participants and cases, has `target` power."""
    if not ALPHA < target < 1:
        raise InputError(f"The power to aim for must lie between {ALPHA} and 1.")

    @cache
    def is_sufficient(participants: int, cases: int) -> bool:
        resized_plan = plan.replace_size(participants, cases)
        # A few simulations suffice to decide a size whose power is far from `target`.
        screening = power(
            resized_plan, assumed, simulations=min(_SCREENING_SIMULATIONS, simulations), seed=seed
        )
        if abs(screening.power - target) > 3.5 * math.sqrt(target * (1 - target) / _SCREENING_SIMULATIONS):
            return screening.power > target
        return power(resized_plan, assumed, simulations=simulations, seed=seed).power >= target

    return is_sufficient


def _find_min_size(
    is_sufficient: Callable[[int], bool], start: int, limit: int, assumed: AnyAssumptions
) -> int | None:
    """Search from `start` up to `limit` for the smallest size that `is_sufficient`.

    If the power under `assumed` is simulated, the search stops within 5% of it.
    """
    tolerance = 0 if isinstance(assumed, ReaderAssumptions) else 0.05
    low, high = 1, start
    while not is_sufficient(high):
        if high == limit:
            return None
        low, high = high, min(2 * high, limit)
    while high - low > max(1, high * tolerance):
        middle = (low + high) // 2
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return high
