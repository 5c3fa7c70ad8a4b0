"""Interventions on the findings that the diagnosis head takes: Shapley values and counterfactuals.

A finding outside a coalition takes its mean probability over the run's held-out images. Up to 16 findings the
values are exact, and equal those of `shap.KernelExplainer` with all coalitions. Beyond 16 they are the mean
over 512 seeded permutations.

The counterfactual search sets one, two, ... findings to absent or present, up to 100,000 combinations of one
size (five of 14 findings). The 32 strongest are moved only as far as needed, in whole percent, and the
shortest move is the result.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from studystats.inference.shapley import compute_shapley_matrix, enumerate_coalitions

type Floats = NDArray[np.floating]
# Maps finding probabilities [rows, findings] to class probabilities [rows, classes].
type Diagnose = Callable[[Floats], Floats]

MAX_EXACT_FINDINGS = 16
PERMUTATION_COUNT = 512
_MAX_CANDIDATES = 100_000
_MAX_REFINED_CANDIDATES = 32
# Small enough for the hidden layers' activations to stay in the CPU cache.
_BATCH_SIZE = 1024


def compute_shapley_values(diagnose: Diagnose, findings: Floats, baseline: Floats) -> Floats:
    """Return baseline Shapley values (Sundararajan and Najmi, 2020), as [findings, classes].

    They sum to `diagnose(findings) - diagnose(baseline)`. They are exact up to `MAX_EXACT_FINDINGS`,
    and beyond that the mean over `PERMUTATION_COUNT` seeded permutations, in antithetic pairs.

    Args:
        diagnose: The diagnosis head.
        findings: [findings], one image's probabilities.
        baseline: [findings], the value of each finding when it is outside a coalition.
    """
    count = len(findings)
    if count <= MAX_EXACT_FINDINGS:
        inputs = np.where(enumerate_coalitions(count), findings, baseline)
        return compute_shapley_matrix(count).T @ _predict_in_batches(diagnose, inputs)

    def compute_marginals(ranks: NDArray[np.intp]) -> Floats:
        is_member = ranks < np.arange(count + 1)[:, None]
        return np.diff(diagnose(np.where(is_member, findings, baseline)), axis=0)[ranks]

    return np.mean([compute_marginals(ranks) for ranks in sample_permutations(count)], axis=0)


def sample_permutations(finding_count: int) -> list[NDArray[np.intp]]:
    """Return the seeded ranks of `finding_count` findings from which Shapley values are estimated."""
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(finding_count) for _ in range(PERMUTATION_COUNT // 2)]
    return [r for ranks in permutations for r in (ranks, finding_count - 1 - ranks)]


def compute_max_change_count(finding_count: int) -> int:
    """Return the most of `finding_count` findings that `find_counterfactual` changes together."""
    sizes = range(1, finding_count + 1)
    return next((n - 1 for n in sizes if math.comb(finding_count, n) * 2**n > _MAX_CANDIDATES), finding_count)


def find_counterfactual(diagnose: Diagnose, findings: Floats) -> Floats | None:
    """Return probabilities that give another diagnosis and differ in the fewest findings; None on failure.

    Subsets of findings are set to 0 or 1, in order of size. A line search in steps of 0.01 then shortens
    the changes that succeed, and the one with the smallest L1 distance is returned.

    Args:
        diagnose: The diagnosis head followed by `DecisionRule.score_outcomes`, so the best score decides.
        findings: [findings], one image's probabilities.
    """
    diagnosis = diagnose(findings[None])[0].argmax()
    for size in range(1, compute_max_change_count(len(findings)) + 1):
        subsets = np.array(list(itertools.combinations(range(len(findings)), size)))
        targets = np.array(list(itertools.product((0.0, 1.0), repeat=size)))
        subsets, targets = np.repeat(subsets, len(targets), axis=0), np.tile(targets, (len(subsets), 1))
        classes = _predict_in_batches(diagnose, _replace_findings(findings, subsets, targets))
        margins = classes.max(axis=1) - classes[:, diagnosis]
        best = np.argsort(-margins, kind="stable")[: min(_MAX_REFINED_CANDIDATES, np.count_nonzero(margins))]
        if len(best):
            return _minimize_change(diagnose, findings, subsets[best], targets[best], diagnosis)
    return None


def _minimize_change(
    diagnose: Diagnose, findings: Floats, subsets: NDArray[np.intp], targets: Floats, diagnosis: np.intp
) -> Floats:
    """Return the nearest point, on the lines from `findings` to `targets`, whose class is not `diagnosis`."""
    fractions = np.linspace(0.01, 1, 100)[:, None, None]
    start = findings[subsets]
    changes = fractions * (targets - start)
    values = (start + changes).round(2)
    rows = _replace_findings(
        findings, np.tile(subsets, (len(fractions), 1)), values.reshape(-1, subsets.shape[1])
    )
    is_changed = _predict_in_batches(diagnose, rows).argmax(axis=1) != diagnosis
    return rows[np.where(is_changed, np.abs(rows - findings).sum(axis=1), np.inf).argmin()]


def _replace_findings(findings: Floats, indices: NDArray[np.intp], values: Floats) -> Floats:
    """Return a copy of `findings` for each row of `indices`, with those entries set to `values`."""
    rows = np.tile(findings, (len(indices), 1))
    np.put_along_axis(rows, indices, values, axis=1)
    return rows


def _predict_in_batches(diagnose: Diagnose, rows: Floats) -> Floats:
    return np.concatenate(
        [diagnose(rows[start : start + _BATCH_SIZE]) for start in range(0, len(rows), _BATCH_SIZE)]
    )
