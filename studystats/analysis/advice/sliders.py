"""Use of the findings' sliders, and the reliance that the verdicts on their shifts imply."""

from dataclasses import dataclass

import numpy as np

from studystats.analysis.contrasts import FINDING_SUBSETS
from studystats.analysis.descriptives import compute_mean
from studystats.analysis.trials import TrialMeasures
from studystats.analysis.verdicts import DIFFERENT, EQUIVALENT, INCONCLUSIVE, NEGLIGIBLE, Comparison

_IS_ALIGNED = {EQUIVALENT: True, NEGLIGIBLE: True, DIFFERENT: False}


@dataclass(frozen=True)
class FindingSummary:
    """One finding's slider. `reading` follows from verdicts, so "over-reliant" requires a margin."""

    name: str
    n: int
    moved: int
    mean_shift: float | None
    mean_move: float | None
    reading: str


@dataclass(frozen=True)
class SliderSummary:
    """`moved` of `n` sliders were moved, and none was in `untouched_trials` trials."""

    moved: int
    n: int
    share_moved: float | None
    untouched_trials: int
    findings: list[FindingSummary]


def classify_reliance(aligned_when_correct: bool | None, aligned_when_incorrect: bool | None) -> str | None:
    """Classify the reliance on one finding, as in section 3.2 of the X-ray paper.

    Args:
        aligned_when_correct: Whether users match the model in its correct predictions; None if unknown.
        aligned_when_incorrect: The same for its incorrect predictions.
    """
    if aligned_when_correct and aligned_when_incorrect is False:
        return "calibrated"
    readings = {"over-reliant": aligned_when_incorrect, "self-reliant": aligned_when_correct is False}
    return " and ".join(reading for reading, applies in readings.items() if applies) or None


def summarise_sliders(trials: TrialMeasures, comparisons: list[Comparison]) -> SliderSummary | None:
    """Summarise the sliders of `trials`, and classify each finding by its verdicts in `comparisons`."""
    if trials.sliders_moved is None:
        return None
    is_aligned = {comparison.name: _IS_ALIGNED.get(comparison.verdict) for comparison in comparisons}
    findings = []
    for name in trials.responses.findings:
        shift = trials.compute_shift(name)
        moves = np.abs(shift)[np.abs(shift) > 0]
        alignments = (is_aligned.get(name + suffix) for suffix in FINDING_SUBSETS.values() if suffix)
        findings.append(
            FindingSummary(
                name=name,
                n=int((~np.isnan(shift)).sum()),
                moved=len(moves),
                mean_shift=compute_mean(shift),
                mean_move=compute_mean(moves),
                reading=classify_reliance(*alignments) or INCONCLUSIVE,
            )
        )
    moved, n = sum(finding.moved for finding in findings), sum(finding.n for finding in findings)
    return SliderSummary(moved, n, moved / n if n else None, int((trials.sliders_moved == 0).sum()), findings)
