"""The two papers' tests, as published. They assume independent trials, so no verdict depends on them."""

from dataclasses import dataclass, field, replace

import numpy as np

from studystats.analysis.advice.sliders import FindingSummary, SliderSummary
from studystats.analysis.descriptives import SampleSummary
from studystats.analysis.outcomes import get_repeated_measures
from studystats.analysis.subgroups import TraitSplit, split_as_published
from studystats.analysis.trials import Groups, TrialMeasures, keep_where
from studystats.inference.fisher import FisherTest, fisher_exact
from studystats.inference.pvalues import Codes, Floats, Mask
from studystats.inference.ranks import Method, RankTest, rank_sum, signed_rank

UNRESTRICTED = "all"


@dataclass(frozen=True)
class PublishedTest:
    """A test of the first of `sides` against the second, or of one side against zero.

    `group` names the participants, and `trials` the trials, that it is restricted to.
    """

    group: str
    trials: str
    participants: int
    sides: tuple[SampleSummary, ...]
    test: str
    result: RankTest


@dataclass(frozen=True)
class NoAdviceTest:
    """Fisher's test of how often the estimate did not change. `sides` has (unmoved, total) trial counts."""

    trials: str
    sides: dict[str, tuple[int, int]]
    result: FisherTest


@dataclass(frozen=True)
class FindingTests:
    """A column of the X-ray paper's Table 2, with the `reading` that our own verdicts give."""

    finding: str
    overall: RankTest
    correct: RankTest | None
    incorrect: RankTest | None
    reading: str | None


@dataclass(frozen=True)
class PublishedTests:
    """Each list is empty where the table lacks its columns.

    `table_1` and `table_2` are `conditions` and `correctness` in the groups of the GDM paper's two tables.
    Without the traits of those groups, they have the tests of all participants.
    """

    method: Method
    above_zero: list[PublishedTest] = field(default_factory=list)
    conditions: list[PublishedTest] = field(default_factory=list)
    correctness: list[PublishedTest] = field(default_factory=list)
    no_advice: list[NoAdviceTest] = field(default_factory=list)
    traits: list[PublishedTest] = field(default_factory=list)
    changes: list[PublishedTest] = field(default_factory=list)
    findings: list[FindingTests] = field(default_factory=list)
    table_1: list[PublishedTest] = field(default_factory=list)
    table_2: list[PublishedTest] = field(default_factory=list)


def run_published_tests(
    trials: TrialMeasures, splits: list[TraitSplit], sliders: SliderSummary | None, method: Method
) -> PublishedTests:
    """Run the tests that `trials` allows, also within `splits`, with the rank tests' `method`.

    Each finding's reading is that of `sliders`, since a test that is not significant shows no alignment.
    """
    tests = PublishedTests(method)
    if trials.comparable_weights:
        tests = _AdviceProtocol(trials, trials.comparable_weights.absolute, method).run_tests(splits)
    responses, pairs = trials.responses, get_repeated_measures(trials.responses)
    if trials.change is not None:
        pairs = {"change": (responses.values["initial"], responses.values["final"])} | pairs
    return replace(
        tests,
        changes=[_test_change(responses.participant, name, *pair, method) for name, pair in pairs.items()],
        findings=[
            _test_finding(trials, finding, method) for finding in (sliders.findings if sliders else ())
        ],
    )


def _describe_test(
    group: str, trials: str, participant: Codes, samples: dict[str, Floats], test: str, result: RankTest
) -> PublishedTest:
    """Return `result` with summaries of its `samples`, and the number of distinct codes in `participant`."""
    sides = tuple(SampleSummary.from_values(label, values) for label, values in samples.items())
    return PublishedTest(group, trials, int(np.count_nonzero(np.bincount(participant))), sides, test, result)


def _test_change(
    participant: Codes, name: str, initial: Floats, final: Floats, method: Method
) -> PublishedTest:
    complete = ~np.isnan(initial + final)
    samples = {"final": final[complete], "initial": initial[complete]}
    result = signed_rank(final, initial, method=method)
    return _describe_test(UNRESTRICTED, name, participant[complete], samples, "signed-rank", result)


def _test_finding(trials: TrialMeasures, finding: FindingSummary, method: Method) -> FindingTests:
    shift = trials.compute_shift(finding.name)
    overall = signed_rank(shift, method=method)
    if not trials.correctness:
        return FindingTests(finding.name, overall, None, None, None)
    correct, incorrect = (signed_rank(shift[mask], method=method) for mask in trials.correctness.values())
    return FindingTests(finding.name, overall, correct, incorrect, finding.reading)


class _AdviceProtocol:
    """Section 3 of the GDM paper, on the absolute weight of advice."""

    def __init__(self, trials: TrialMeasures, weights: Floats, method: Method) -> None:
        self.trials, self.weights, self.method = trials, weights, method
        self.participant, self.defined = trials.responses.participant, ~np.isnan(weights)

    def run_tests(self, splits: list[TraitSplit]) -> PublishedTests:
        """Run the tests for all participants, and for the groups of `splits`."""
        correctness, level_pairs = self.trials.correctness, self.trials.level_pairs
        levels = {UNRESTRICTED: self.defined} | self.trials.levels
        everyone = {UNRESTRICTED: self.defined}
        groups = everyone | self._make_group_masks(splits)
        paper_groups = self._make_group_masks(split_as_published(self.trials.responses))
        subsets = {"": self.defined} | ({", correct": correctness["correct"]} if correctness else {})
        levels_with_truth = levels.items() if correctness else ()
        return PublishedTests(
            method=self.method,
            above_zero=[
                self._test_above_zero(name + suffix, level & subset & self.defined)
                for name, level in levels.items()
                for suffix, subset in subsets.items()
            ],
            conditions=self._compare_conditions(groups),
            correctness=self._compare_correctness(groups, levels),
            table_1=self._compare_conditions(everyone | paper_groups),
            table_2=self._compare_correctness(paper_groups or everyone, levels),
            no_advice=[
                *(self._test_no_advice(UNRESTRICTED, self.defined, pair) for pair in level_pairs),
                *(self._test_no_advice(name, level, correctness) for name, level in levels_with_truth),
            ],
            traits=[
                self._compare_sides(split.name, UNRESTRICTED, self.defined, sides, [])
                for split in splits
                for sides in split.list_trial_pairs(self.participant)
            ],
        )

    def _make_group_masks(self, splits: list[TraitSplit]) -> Groups:
        return {
            f"{split.name}: {label}": members[self.participant]
            for split in splits
            for label, members in split.groups.items()
        }

    def _compare_conditions(self, groups: Groups) -> list[PublishedTest]:
        return [
            self._compare_sides(group, UNRESTRICTED, mask, pair, [self.trials.correctness])
            for group, mask in groups.items()
            for pair in self.trials.level_pairs
        ]

    def _compare_correctness(self, groups: Groups, levels: Groups) -> list[PublishedTest]:
        correctness, factors = self.trials.correctness, list(self.trials.factors.values())
        return [
            self._compare_sides(group, name, mask & level, correctness, factors)
            for group, mask in groups.items()
            for name, level in levels.items()
            if correctness
        ]

    def _test_above_zero(self, name: str, mask: Mask) -> PublishedTest:
        samples = {name: self.weights[mask]}
        result = signed_rank(samples[name], alternative="greater", method=self.method)
        return _describe_test(UNRESTRICTED, name, self.participant[mask], samples, "signed-rank", result)

    def _test_no_advice(self, name: str, mask: Mask, sides: Groups) -> NoAdviceTest:
        weights = {label: self.weights[mask & side & self.defined] for label, side in sides.items()}
        counts = {label: (int((values == 0).sum()), len(values)) for label, values in weights.items()}
        return NoAdviceTest(
            name, counts, fisher_exact([[unmoved, n - unmoved] for unmoved, n in counts.values()])
        )

    def _compare_sides(
        self, group: str, name: str, mask: Mask, sides: Groups, strata: list[Groups]
    ) -> PublishedTest:
        """Compare two `sides` within `mask`.

        Trials are paired by participant and `strata`, as in the paper. If that gives no pair, they are paired
        by participant alone; if that gives none either, the test is unpaired.
        """
        rows = {label: np.flatnonzero(mask & side & self.defined) for label, side in sides.items()}
        samples = {label: self.weights[side_rows] for label, side_rows in rows.items()}
        participant = self.participant[np.concatenate(list(rows.values()))]
        for pairing in (strata, []):
            first, second = (self._compute_cell_means(side_rows, pairing) for side_rows in rows.values())
            if not np.isnan(first + second).all():
                observed = ~np.isnan(first) | ~np.isnan(second)
                result = signed_rank(first[observed], second[observed], method=self.method)
                return _describe_test(group, name, participant, samples, "signed-rank", result)
        result = rank_sum(*samples.values(), method=self.method)
        return _describe_test(group, name, participant, samples, "rank-sum", result)

    def _compute_cell_means(self, rows: np.ndarray, strata: list[Groups]) -> Floats:
        """Return the mean weight of `rows` in each cell of participant by the first two `strata`."""
        cell, cell_count = self.participant[rows], len(self.trials.responses.participants)
        for sides in strata[:2]:
            cell = cell * (len(sides) + 1) + sum(
                code * side[rows] for code, side in enumerate(sides.values(), 1)
            )
            cell_count *= len(sides) + 1
        counts = np.bincount(cell, minlength=cell_count)
        return np.bincount(cell, self.weights[rows], cell_count) / keep_where(counts, counts > 0)
