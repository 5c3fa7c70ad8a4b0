"""How evenly the cells fill when people drop out: `python -m benchmarks.survey_balance [SEEDS]`.

48 people arrive at random and take ten minutes. Ten of them leave for good, part of the way through.
Some others pause until their assignment has expired, and finish up to five hours later.
"""

import heapq
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from studystats.study.design.allocation import allocate_slot
from studystats.study.design.counterbalancing import Cell

# The default design for two explanations. Times are in minutes.
CELLS = [Cell((), order, rotation) for order in ((0, 1), (1, 0)) for rotation in (0, 1)]
PEOPLE, DROPOUTS, PAGES, EXPIRY, LONGEST_BREAK, SEEDS = 48, 10, 10, 30, 300, 200


@dataclass(frozen=True)
class Person:
    """`idle_minutes` is the length of the pause at the last arrival, or None if they were not paused."""

    cell: int
    completes: bool
    idle_minutes: float | None


def simulate_arrivals(seed: int, mean_interval: float, late_fraction: float) -> list[Person]:
    """Simulate arrivals `mean_interval` minutes apart; `late_fraction` of those who complete pause first."""
    rng = random.Random(seed)
    dropouts = set(rng.sample(range(PEOPLE), DROPOUTS))
    assignments, answers, breaks, now = [], [], [], 0.0
    for person in range(PEOPLE):
        now += rng.expovariate(1 / mean_interval)
        while answers and answers[0][0] <= now:
            time, index, last = heapq.heappop(answers)
            assignments[index] = replace(assignments[index], active_at=time, finished=last)
        assignments.append(allocate_slot(CELLS, assignments, now=now, expiry=EXPIRY, seed=seed))
        stop = rng.randrange(PAGES)
        pause = rng.uniform(EXPIRY, LONGEST_BREAK) if rng.random() < late_fraction else 0
        breaks.append((now + stop, float("inf") if person in dropouts else pause))
        for page in range(stop if person in dropouts else PAGES):
            heapq.heappush(answers, (now + page + 1 + pause * (page >= stop), person, page == PAGES - 1))
    return [
        Person(assignment.cell, person not in dropouts, now - start if 0 <= now - start < length else None)
        for person, (assignment, (start, length)) in enumerate(zip(assignments, breaks, strict=True))
    ]


def count_completed(people: list[Person], _: float) -> list[int]:
    return [sum(person.completes for person in people if person.cell == cell) for cell in range(len(CELLS))]


def count_with_hindsight(people: list[Person], late_fraction: float) -> list[int]:
    """Count completions if, at the last arrival, all `people` who are not paused could change cell.

    This oracle knows which of them complete, and each paused person's probability of returning, so its
    remaining imbalance is due only to which of those return.
    """
    absent = [person for person in people if person.idle_minutes is not None]
    counts, expected = count_completed(absent, late_fraction), [0.0] * len(CELLS)
    for person in absent:
        returners = (PEOPLE - DROPOUTS) * late_fraction
        returners *= min(max((LONGEST_BREAK - person.idle_minutes) / (LONGEST_BREAK - EXPIRY), 0), 1)
        expected[person.cell] += returners / (returners + DROPOUTS)
    for _ in range(sum(person.completes for person in people if person.idle_minutes is None)):
        emptiest = expected.index(min(expected))
        counts[emptiest] += 1
        expected[emptiest] += 1
    return counts


def compute_balanced_fraction(
    studies: list[list[Person]],
    late_fraction: float,
    count: Callable[[list[Person], float], list[int]] = count_completed,
) -> float:
    """Return the fraction of `studies` in which the cells' completions, by `count`, differ by at most 2."""
    counted = [count(people, late_fraction) for people in studies]
    return sum(max(counts) - min(counts) <= 2 for counts in counted) / len(studies)


def _format_entry(mean_interval: float, late_fraction: float, seeds: int) -> str:
    studies = [simulate_arrivals(seed, mean_interval, late_fraction) for seed in range(seeds)]
    actual = compute_balanced_fraction(studies, late_fraction)
    return f"{actual:.1%} ({compute_balanced_fraction(studies, late_fraction, count_with_hindsight):.1%}) |"


if __name__ == "__main__":
    print("| Minutes between arrivals | Nobody finishes late | 10% do | 20% do |\n|---|---|---|---|")
    for minutes in (60, 30, 10, 2):
        seeds = int(sys.argv[1]) if sys.argv[1:] else SEEDS
        print(
            f"| {minutes} |",
            *(_format_entry(minutes, late_fraction, seeds) for late_fraction in (0, 0.1, 0.2)),
        )
    print("In brackets: with hindsight.")
