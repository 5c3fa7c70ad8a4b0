"""Selecting a study's cases from the candidates.

Correct and incorrect advice are each balanced over the predicted classes, or for a quantity the sign of the
error. Incorrect advice is spread over the true classes, or a quantity's thirds, and is matched by correct
advice in each view. A warning reports a class or view of three or more cases whose advice is always
incorrect, or more often than the others' by 50 points, and a true class that is omitted because the model is
never right about it.
"""

import bisect
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from studystats.common.errors import InputError
from studystats.study.cases import is_within_tolerance

TRUTH = "truth"
# Fewer cases of one level say too little for a warning.
MIN_CONFOUNDED_CASES = 3
# The difference between a level and the others, in the fraction of incorrect advice, that is reported.
CONFOUNDED_DIFFERENCE = 0.5


@dataclass(frozen=True)
class Candidate:
    """A case that the model did not train on, and whose truth is known.

    Attributes:
        source: Where the case came from. It is never written into the study.
        advice: The model's prediction: a class, or the number of a quantity.
        truth: The true class or number.
        patient: The patient's id. At most one candidate of each patient is selected.
        strata: Attributes such as the view, by name, that must not reveal whether the advice is correct.
    """

    source: str
    advice: str
    truth: str
    patient: str | None = None
    strata: Mapping[str, str] = field(default_factory=dict)

    def is_correct(self, tolerance: float | None) -> bool:
        """Return whether the advice equals the truth or, for a quantity, is within `tolerance` of it."""
        if tolerance is None:
            return self.advice == self.truth
        return is_within_tolerance(float(self.advice) - float(self.truth), tolerance)


class CandidateGroup(NamedTuple):
    """What selection knows of a candidate. `levels` are (name, level) pairs: `TRUTH`, then its strata."""

    correct: bool
    advice: str
    levels: tuple[tuple[str, str], ...]


def group_candidates(candidates: Sequence[Candidate], tolerance: float | None = None) -> list[CandidateGroup]:
    """Return the group of each of `candidates`.

    With the `tolerance` of a quantity, the classes are the sign of the error and the tertile of the truth.
    """
    classes = [(case.advice, case.truth) for case in candidates]
    if tolerance is not None and candidates:
        truths = [float(case.truth) for case in candidates]
        sorted_truths = sorted(truths)
        cuts = [sorted_truths[len(truths) * part // 3] for part in (1, 2)]
        tertiles = [f"in the {name} third" for name in ("lowest", "middle", "highest")]
        classes = [
            (
                "above the truth" if float(case.advice) > truth else "not above it",
                tertiles[bisect.bisect(cuts, truth)],
            )
            for case, truth in zip(candidates, truths, strict=True)
        ]
    return [
        CandidateGroup(case.is_correct(tolerance), advice, ((TRUTH, truth), *case.strata.items()))
        for (advice, truth), case in zip(classes, candidates, strict=True)
    ]


def select_cases(
    candidates: Sequence[Candidate],
    groups: Sequence[CandidateGroup],
    count: int | None,
    incorrect: int | None,
    *,
    defaults: tuple[int, int],
    seed: int,
) -> list[int]:
    """Return indices into `candidates`, in random order, balanced over the predicted classes.

    As far as the candidates allow, incorrect advice is spread evenly over the true classes, avoids the levels
    that lack correct advice to go with it, and is matched by correct advice in each stratum.

    Args:
        candidates: The cases to select from.
        groups: The group of each candidate, from `group_candidates`.
        count: The number of cases.
        incorrect: The number of mispredicted cases among them.
        defaults: The (count, incorrect) that an argument of None follows, as far as `candidates` allow.
        seed: The random seed.

    Raises:
        InputError: `count` or `incorrect` is given, and cannot be met.
    """
    rng = random.Random(seed)
    total = max(defaults[0], incorrect or 0) if count is None else count
    incorrect_target = round(total * defaults[1] / defaults[0]) if incorrect is None else incorrect
    if not 0 <= incorrect_target <= total:
        raise InputError(f"--incorrect must be from 0 to the number of cases, {total}.")
    ratio = (total - incorrect_target) / max(incorrect_target, 1)
    sampler = _Sampler(candidates, groups, ratio, rng)
    incorrect_indices = list(itertools.islice(sampler.draw_indices(correct=False), incorrect_target))
    correct_count = total - len(incorrect_indices)
    correct_indices = list(itertools.islice(sampler.draw_indices(correct=True), correct_count))
    if incorrect is not None and len(incorrect_indices) < incorrect:
        raise InputError(
            f"The model is wrong about only {len(incorrect_indices)} of the patients that it did not "
            f"train on. Give --incorrect {len(incorrect_indices)} or fewer."
        )
    selected = incorrect_indices + correct_indices
    if len(selected) < (count or 2):
        raise InputError(
            f"There are only {len(correct_indices)} correct predictions to go with {len(incorrect_indices)} "
            "incorrect ones. Ask for fewer with --count, or supply more cases whose truth is known."
        )
    rng.shuffle(selected)
    return selected


class _Sampler:
    """Draws `candidates` from their `groups`, for a study with `ratio` correct cases to an incorrect one."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        groups: Sequence[CandidateGroup],
        ratio: float,
        rng: random.Random,
    ) -> None:
        self.candidates, self.ratio = candidates, ratio
        self.order = rng.sample(range(len(candidates)), len(candidates))
        # Each group's positions in `order`, which break ties at random.
        self.queues: dict[CandidateGroup, list[int]] = defaultdict(list)
        for position, index in enumerate(self.order):
            self.queues[groups[index]].append(position)
        self.correct_supply: Counter[tuple[str, str]] = Counter()
        for group, queue in self.queues.items():
            self.correct_supply.update(dict.fromkeys(group.levels, len(queue) * group.correct))
        self.patients: set[str | None] = set()
        # The drawn cases of each predicted class and of each level, by whether the advice is correct.
        self.counts: dict[bool, Counter[object]] = {False: Counter(), True: Counter()}

    def draw_indices(self, *, correct: bool) -> Iterator[int]:
        """Yield the candidates whose advice is `correct` or not, each from the group that ranks first."""
        rank_group = self._rank_correct if correct else self._rank_incorrect
        while groups := [group for group, queue in self.queues.items() if queue and group.correct == correct]:
            group = min(groups, key=lambda group: (*rank_group(group), -self.queues[group][-1]))
            index = self.order[self.queues[group].pop()]
            if (patient := self.candidates[index].patient) is None or patient not in self.patients:
                self.patients.add(patient)
                self.counts[correct].update([group.advice, *group.levels])
                yield index

    def _rank_incorrect(self, group: CandidateGroup) -> tuple[float, ...]:
        counts = self.counts[False]
        is_unmatched = [
            self.correct_supply[level] < (counts[level] + 1) * self.ratio for level in group.levels
        ]
        return is_unmatched[0], counts[group.advice], sum(is_unmatched), counts[group.levels[0]]

    def _rank_correct(self, group: CandidateGroup) -> tuple[float, ...]:
        counts, incorrect_counts = self.counts[True], self.counts[False]
        surplus = sum(counts[level] - self.ratio * incorrect_counts[level] for level in group.levels)
        return counts[group.advice], incorrect_counts[group.advice], surplus


def count_incorrect_advice(groups: Sequence[CandidateGroup]) -> dict[str, dict[str, tuple[int, int]]]:
    """Return the numbers of incorrect and of all cases in `groups`, by attribute and level."""
    totals = Counter(level for group in groups for level in group.levels)
    incorrect = Counter(level for group in groups if not group.correct for level in group.levels)
    counts: dict[str, dict[str, tuple[int, int]]] = {}
    for name, level in sorted(totals, key=lambda pair: (pair[0] != TRUTH, pair)):
        counts.setdefault(name, {})[level] = incorrect[name, level], totals[name, level]
    return counts


def describe_confounds(groups: Sequence[CandidateGroup], pool: Sequence[CandidateGroup]) -> Iterator[str]:
    """Yield a warning for each level of the selected `groups` that tells whether the advice is correct.

    A true class that was not selected because its advice is always incorrect in `pool` is reported too.
    """
    unused_levels = {group.levels[0] for group in pool} - {group.levels[0] for group in groups}
    for _, level in sorted(unused_levels - {group.levels[0] for group in pool if group.correct}):
        yield f"The study has no case whose truth is {level}: the model's advice is never correct for one."
    all_incorrect = sum(not group.correct for group in groups)
    for name, levels in count_incorrect_advice(groups).items():
        for level, (incorrect, total) in levels.items():
            other_incorrect, other_total = all_incorrect - incorrect, len(groups) - total
            if min(total, other_total) < MIN_CONFOUNDED_CASES or all_incorrect == len(groups):
                continue
            if (
                incorrect == total
                or incorrect / total - other_incorrect / other_total >= CONFOUNDED_DIFFERENCE
            ):
                yield (
                    f"The advice is incorrect in {incorrect} of the {total} cases whose {name} is "
                    f"{level or 'unknown'}, and in {other_incorrect} of the other {other_total}. The "
                    f"effects of incorrect advice and of the {name} are confounded: "
                    + _describe_remedy(name, level, pool)
                )


def _describe_remedy(name: str, level: str, pool: Sequence[CandidateGroup]) -> str:
    """Return the remedy for a `level` of the attribute `name` that is confounded in a sample of `pool`."""
    if name != TRUTH or any(group.correct and group.levels[0] == (name, level) for group in pool):
        return "supply more cases, or lower --incorrect."
    predicted = {group.advice for group in pool}
    # The advice and the truth share their labels only if the task has classes.
    is_never_predicted = level not in predicted and any(group.levels[0][1] in predicted for group in pool)
    cause = f"never predicts {level}" if is_never_predicted else f"is never correct for {level}"
    return f"the model {cause} on the available cases, so only a better model or threshold can help."
