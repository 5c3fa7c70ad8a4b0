"""False positives, coverage and power of the default inference: `python -m benchmarks.calibration`.

It prints three tables of docs/validation.md. lmerTest analyses the first of the same simulated
studies; that takes about ten minutes, so its p-values are cached in the temporary directory. The arguments
`lmertest`, `designs` and `groups` select tables.
"""

import hashlib
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.harness import PEERS
from studystats.analysis.trials import AdviceWeights
from studystats.inference.crossed import ALPHA, CrossedDesign, EffectEstimates
from studystats.inference.pvalues import Floats
from studystats.planning.simulation import (
    Allocation,
    Assumptions,
    TrialLayout,
    allocate_trials,
    simulate_outcomes,
)

STUDY_COUNT = 4000
PEER_STUDY_COUNT = 300
OTHER_STUDY_COUNT = 2000
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "cxrjax-lmertest"
NUMERIC = Assumptions(effect=0, sd=1)
BINARY = Assumptions(effect=0, baseline=0.5)
VARIATIONS: dict[str, tuple[Allocation, Assumptions]] = {
    "effects do not vary": ("within", replace(NUMERIC, participant_slope_share=0, case_slope_share=0)),
    "effects vary strongly (20% each)": (
        "within",
        replace(NUMERIC, participant_slope_share=0.2, case_slope_share=0.2),
    ),
    "the condition is between participants": ("between-participants", NUMERIC),
    "the condition is between cases": ("between-cases", NUMERIC),
    "the condition is between cases, binary": ("between-cases", BINARY),
    "a binary outcome has a rate of 85%": ("within", replace(BINARY, baseline=0.85)),
}
# Effects that give intermediate power, where methods differ most.
EFFECTS = {
    (5, 6): {"numeric": 1.2, "binary": 0.45, "noise": 0.17},
    (25, 4): {"numeric": 0.9, "binary": 0.35, "noise": 0.16},
    (28, 20): {"numeric": 0.33, "binary": 0.14, "noise": 0.05},
}

GROUP_SIZES = ((3, 9), (5, 15), (10, 30))
SD_RATIOS = (1 / 3, 1, 3)
NO_CLUSTER_VARIANCE = Assumptions(0, 1, None, 0, 0, 0, 0)
# The allocation, the number of clusters of the other unit, and the distribution before scaling.
GROUP_DESIGNS: dict[str, tuple[Allocation, int, Assumptions]] = {
    "participants, rated once": ("between-participants", 1, NO_CLUSTER_VARIANCE),
    "participants, 8 cases": ("between-participants", 8, NUMERIC),
    "participants who differ much": ("between-participants", 8, Assumptions(0, 1, None, 0.8, 0.02, 0, 0)),
    "participants, residual only": ("between-participants", 8, NO_CLUSTER_VARIANCE),
    "cases, 12 participants": ("between-cases", 12, NUMERIC),
    "trials within 12 participants": ("within", 12, NUMERIC),
}


@dataclass(frozen=True)
class SimulatedStudies:
    """Simulated studies with one design. Unless `is_difference`, their mean is tested against zero."""

    trials: TrialLayout
    outcomes: Floats
    is_difference: bool = True

    def fit_model(self) -> EffectEstimates:
        participant, case, treated = self.trials
        return CrossedDesign(participant, case, treated if self.is_difference else None).fit(self.outcomes)

    def run_lmertest(self) -> Floats:
        participant, case, treated = self.trials
        table = np.column_stack([participant, case, treated - 0.5, self.outcomes[:PEER_STUDY_COUNT].T])
        cache_path = CACHE_DIRECTORY / f"{hashlib.sha256(table.tobytes()).hexdigest()[:16]}.txt"
        if not cache_path.exists():
            CACHE_DIRECTORY.mkdir(exist_ok=True)
            header = ",".join(
                ["participant", "case", "x", *(f"y{study}" for study in range(PEER_STUDY_COUNT))]
            )
            np.savetxt(CACHE_DIRECTORY / "studies.csv", table, delimiter=",", header=header, comments="")
            kind = "difference" if self.is_difference else "mean"
            subprocess.run(
                ["Rscript", PEERS / "lmer_studies.R", CACHE_DIRECTORY / "studies.csv", cache_path, kind],
                check=True,
            )
        return np.loadtxt(cache_path)


def simulate_advice_weights(trials: TrialLayout, weight: float, rng: np.random.Generator) -> Floats:
    """Simulate bounded weights for `trials`, with final = initial + noise + `weight` * (advice - initial)."""
    initial = np.rint(np.clip(50 + 20 * simulate_outcomes(trials, NUMERIC, STUDY_COUNT, rng), 5, 95))
    advice = 100.0 * rng.integers(2, size=(STUDY_COUNT, trials.case.max() + 1))[:, trials.case]
    final = initial + 8 * simulate_outcomes(trials, NUMERIC, STUDY_COUNT, rng) + weight * (advice - initial)
    return AdviceWeights.from_estimates(initial, advice, np.rint(np.clip(final, 0, 100))).bounded


def simulate_studies(size: tuple[int, int], outcome: str, effect: float) -> SimulatedStudies:
    trials, rng = allocate_trials(*size), np.random.default_rng([*size, len(outcome), effect > 0])
    if outcome == "noise":
        return SimulatedStudies(trials, simulate_advice_weights(trials, effect, rng), is_difference=False)
    assumptions = replace(NUMERIC if outcome == "numeric" else BINARY, effect=effect)
    if outcome == "binary":
        assumptions = replace(assumptions, baseline=0.5 - effect / 2)
    return SimulatedStudies(trials, simulate_outcomes(trials, assumptions, STUDY_COUNT, rng))


def compute_rejection_rate(p_values: Floats) -> float:
    return float((p_values < ALPHA).mean())


def format_percentages(*rates: float) -> list[str]:
    return ["no verdict" if np.isnan(rate) else f"{rate:.1%}" for rate in rates]


def iter_lmertest_rows() -> Iterator[list[str]]:
    yield [
        "Size",
        "Outcome",
        "False positives",
        "Coverage",
        "Power",
        "lmerTest: false positives",
        "Paired power",
        "Ratio",
    ]
    for size, effects in EFFECTS.items():
        for outcome, effect in effects.items():
            null, alternative = simulate_studies(size, outcome, 0), simulate_studies(size, outcome, effect)
            fit = alternative.fit_model()
            low, high = fit.compute_intervals()
            # Bounds and rounding move the true mean weight a little off the nominal one.
            truth = effect if alternative.is_difference else alternative.outcomes.mean()
            coverage = ((low <= truth) & (truth <= high))[~np.isnan(low)].mean()
            our_power, peer_power = (
                compute_rejection_rate(fit.compute_p_values()[:PEER_STUDY_COUNT]),
                compute_rejection_rate(alternative.run_lmertest()),
            )
            rates = format_percentages(
                compute_rejection_rate(null.fit_model().compute_p_values()),
                coverage,
                compute_rejection_rate(fit.compute_p_values()),
                compute_rejection_rate(null.run_lmertest()),
            )
            yield [
                "{} x {}".format(*size),
                outcome,
                *rates,
                " against ".join(format_percentages(our_power, peer_power)),
                f"{our_power / peer_power:.2f}",
            ]


def allocate_unbalanced_trials(size: tuple[int, int], rng: np.random.Generator) -> TrialLayout:
    """Assign conditions at random, two to one; each participant answers 40% to 100% of the cases."""
    while True:
        participant, case, _ = allocate_trials(*size)
        kept = rng.random(len(case)) < rng.uniform(0.4, 1, size[0])[participant]
        trials = TrialLayout(participant[kept], case[kept], rng.random(kept.sum()) < 1 / 3)
        if not CrossedDesign(*trials).check_size():
            return trials


def estimate_false_positive_rate(
    trials: TrialLayout, assumptions: Assumptions, study_count: int, rng: np.random.Generator
) -> float:
    studies = SimulatedStudies(trials, simulate_outcomes(trials, assumptions, study_count, rng))
    if CrossedDesign(*trials).check_size():
        return np.nan
    return compute_rejection_rate(studies.fit_model().compute_p_values())


def estimate_noncoverage(size: tuple[int, int], truth: float, rng: np.random.Generator) -> float:
    trials = allocate_trials(*size)
    design, assumptions = CrossedDesign(trials.participant, trials.case), Assumptions(0, baseline=truth)
    intervals = (
        design.compute_rate_interval(events == 1)
        for events in simulate_outcomes(trials, assumptions, OTHER_STUDY_COUNT, rng)
    )
    return float(np.mean([not low <= truth <= high for low, high in intervals]))


def iter_other_design_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    yield ["False positives when", *("{} x {}".format(*size) for size in EFFECTS)]
    for name, (allocation, assumptions) in VARIATIONS.items():
        rates = (
            estimate_false_positive_rate(
                allocate_trials(*size, allocation), assumptions, OTHER_STUDY_COUNT, rng
            )
            for size in EFFECTS
        )
        yield [name, *format_percentages(*rates)]
    for name, assumptions in (("numeric", NUMERIC), ("binary", BINARY)):
        by_size = (
            np.mean(
                [
                    estimate_false_positive_rate(
                        allocate_unbalanced_trials(size, rng), assumptions, OTHER_STUDY_COUNT // 20, rng
                    )
                    for _ in range(20)
                ]
            )
            for size in EFFECTS
        )
        yield [f"allocation is uneven and 30% of cells are missing, {name}", *format_percentages(*by_size)]
    for truth in (0.5, 0.85):
        noncoverage = (estimate_noncoverage(size, truth, rng) for size in EFFECTS)
        yield [
            f"a rate of {truth:.0%} is estimated (intervals that miss it)",
            *format_percentages(*noncoverage),
        ]


def estimate_group_false_positive_rate(
    design_name: str, sizes: tuple[int, int], sd_ratio: float, study_count: int = STUDY_COUNT
) -> float:
    """Simulate two groups of `sizes` with equal means. The first's SD is `sd_ratio` times the second's."""
    allocation, other_count, assumptions = GROUP_DESIGNS[design_name]
    member, other, _ = allocate_trials(sum(sizes), other_count)
    treated = (member + other * (allocation == "within")) % sum(sizes) >= sizes[0]
    participant, case = (member, other) if allocation == "between-participants" else (other, member)
    rng = np.random.default_rng([*sizes, round(100 * sd_ratio)])
    outcomes = simulate_outcomes(TrialLayout(participant, case, treated), assumptions, study_count, rng)
    design = CrossedDesign(participant, case if other_count > 1 else None, treated)
    return compute_rejection_rate(design.fit(outcomes * np.where(treated, 1, sd_ratio)).compute_p_values())


def iter_group_rows() -> Iterator[list[str]]:
    yield ["Groups of", *("{} and {}".format(*sizes) for sizes in GROUP_SIZES)]
    for name in GROUP_DESIGNS:
        rates = (
            estimate_group_false_positive_rate(name, sizes, ratio)
            for sizes in GROUP_SIZES
            for ratio in SD_RATIOS
        )
        cells = itertools.batched((f"{100 * rate:.1f}" for rate in rates), len(SD_RATIOS), strict=True)
        yield [name, *map(" / ".join, cells)]


if __name__ == "__main__":
    tables = {
        "lmertest": iter_lmertest_rows(),
        "designs": iter_other_design_rows(),
        "groups": iter_group_rows(),
    }
    for table in (tables[name] for name in sys.argv[1:] or tables):
        heading = next(table)
        print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
        for row in table:
            print(f"| {' | '.join(row)} |", flush=True)
