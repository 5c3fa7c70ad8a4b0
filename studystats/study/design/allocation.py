"""Assigning each new participant to the cell that keeps the completed cells balanced.

On consent, a participant gets the cell with the fewest expected completions, with ties broken by `seed`. An
unfinished assignment counts for 0.9 while its participant is active. After a tenth of `idle_minutes` it
counts for 0.25, which falls to 0 at twelve times `idle_minutes`.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from studystats.study.design.counterbalancing import Cell

# The completion probability of an unfinished assignment, while it is active and at the start of a pause.
ACTIVE_PROBABILITY, PAUSED_PROBABILITY = 0.9, 0.25
# The idle times from which it counts as paused and as abandoned, as multiples of the expiry time.
PAUSED_FROM, ABANDONED_FROM = 0.1, 12


@dataclass(frozen=True)
class Assignment:
    """A participant's index of a cell, `slot` in that cell, and time `active_at` of the last answer.

    During a crossover's washout, `active_at` is the time at which that ends.
    """

    cell: int
    slot: int
    finished: bool
    active_at: float

    def is_expired(self, now: float, expiry: float) -> bool:
        """Return whether it is unfinished and, at time `now`, has been idle for `expiry` seconds."""
        return not self.finished and now - self.active_at >= expiry

    def estimate_completion(self, now: float, expiry: float) -> float:
        """Estimate the completion probability from the idle time at `now`, relative to `expiry` seconds."""
        if self.finished:
            return 1.0
        idle_time = (now - self.active_at) / expiry
        if idle_time < PAUSED_FROM:
            return ACTIVE_PROBABILITY
        return PAUSED_PROBABILITY * max(1 - idle_time / ABANDONED_FROM, 0)


def allocate_slot(
    cells: Sequence[Cell], assignments: Sequence[Assignment], *, now: float, expiry: float, seed: int
) -> Assignment:
    """Return an assignment to the first free slot of the cell with the fewest expected completions.

    Ties go to the cell whose group, order and rotation have the fewest, which balances each of these even
    while there are fewer participants than cells.

    Args:
        cells: The counterbalancing cells.
        assignments: Those of all earlier participants.
        now: The current time, in seconds.
        expiry: The idle seconds after which an unfinished assignment's slot is free again.
        seed: Breaks the remaining ties.
    """
    margins = [
        (index, ("group", cell.group), ("order", cell.order), ("rotation", cell.rotation))
        for index, cell in enumerate(cells)
    ]
    expected_counts = [0.0] * len(cells)
    for assignment in assignments:
        expected_counts[assignment.cell] += assignment.estimate_completion(now, expiry)
    totals: dict[object, float] = defaultdict(float)
    for count, cell_margins in zip(expected_counts, margins, strict=True):
        for margin in cell_margins:
            totals[margin] += count
    shuffled = random.Random(f"{seed} {len(assignments)}").sample(range(len(cells)), len(cells))
    cell = min(shuffled, key=lambda index: [round(totals[margin], 9) for margin in margins[index]])
    used_slots = {each.slot for each in assignments if each.cell == cell and not each.is_expired(now, expiry)}
    return Assignment(cell, next(slot for slot in itertools.count() if slot not in used_slots), False, now)
