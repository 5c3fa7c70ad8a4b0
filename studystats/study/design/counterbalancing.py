"""Counterbalancing: which cases a participant sees, under which conditions, in which order.

A cell is one choice of the between-participant levels, one order of the blocks (from a Williams square), and
one pairing of case sets with blocks. Each block has the study's mix of right and wrong advice, as nearly as
its size allows, in random order. Successive participants of a cell cycle through all the cases.
"""

import itertools
import math
import random
from collections import defaultdict
from dataclasses import dataclass, replace

from studystats.study.cases import Case
from studystats.study.directory import Study
from studystats.study.sections.factors import Levels as Levels
from studystats.study.sections.levels import ASSISTANCE
from studystats.study.settings import Settings


@dataclass(frozen=True)
class Cell:
    """One counterbalancing cell. Its cases come in blocks, one for each combination of within-subject levels.

    Attributes:
        group: The (factor, level) pairs of the between-subject factors. In a crossover, they include the
            assistance of the first session.
        order: The block indices, in order of presentation.
        rotation: The offset between a block's index and that of its case set.
    """

    group: tuple[tuple[str, str], ...]
    order: tuple[int, ...]
    rotation: int


@dataclass(frozen=True)
class Trial:
    """The name of one `case`, with the `levels` of all factors under which it is presented.

    `session` is 2 in the second reading of a crossover. A practice case is followed by its truth.
    """

    case: str
    levels: Levels
    session: int = 1
    is_practice: bool = False

    def __hash__(self) -> int:
        return hash(self.case)


def list_cells(settings: Settings) -> list[Cell]:
    """Return every counterbalancing cell of `settings`."""
    between_factors = [factor for factor in settings.conditions if factor not in settings.within]
    block_count = settings.block_count
    return [
        Cell(tuple(group.items()), order, rotation)
        for group in settings.combine_levels(between_factors)
        for order in _list_williams_orders(block_count)
        for rotation in range(block_count)
    ]


def describe_cell(settings: Settings, cell: Cell) -> str:
    """Describe `cell` by the factors that vary in `settings`."""
    varied = settings.varied
    parts = [
        f"{level} first"
        if settings.is_crossover and factor == ASSISTANCE
        else f"{factor.replace('_', ' ')} {level}"
        for factor, level in cell.group
        if factor in varied
    ]
    if len(cell.order) > 1:
        blocks = list(settings.combine_levels([factor for factor in settings.within if factor in varied]))
        parts.append(" then ".join("/".join(blocks[block].values()) for block in cell.order))
        parts.append(f"pairing {cell.rotation + 1}")
    return ", ".join(parts) or "everyone"


def plan_trials(study: Study, cell: Cell, slot: int) -> list[Trial]:
    """Return the trials of the participant of `study` who is assigned to `slot` in `cell`.

    A slot has the same cases in every cell, so each case meets each condition equally often.
    """
    settings = study.settings
    blocks = list(settings.combine_levels(settings.within))
    case_sets = _draw_case_sets(study, slot, len(blocks))
    # This text seeds the case order of existing studies, so it must not change.
    cell_key = f"Cell(group={cell.group}, order={cell.order}, rotation={cell.rotation})"
    rng = random.Random(f"{settings.seed} {cell_key} {slot}")
    groups = [dict(cell.group)]
    if settings.is_crossover:
        groups += [
            groups[0] | {ASSISTANCE: level}
            for level in settings.conditions[ASSISTANCE]
            if level != groups[0][ASSISTANCE]
        ]
    trials = [
        Trial(name, group | blocks[block], session)
        for session, group in enumerate(groups, 1)
        for block in cell.order
        for name in rng.sample(case_sets[(block + cell.rotation) % len(blocks)], len(case_sets[0]))
    ]
    # Practice cases take the participant's own conditions in turn.
    first_of_blocks = itertools.cycle(trials[:: len(case_sets[0])])
    practice = zip(settings.practice_cases, first_of_blocks, strict=False)
    return [replace(trial, case=name, session=1, is_practice=True) for name, trial in practice] + trials


def _list_williams_orders(block_count: int) -> list[tuple[int, ...]]:
    """Return orders in which each block takes each position, and follows each other block, equally often."""
    first_order = [(index + 1) // 2 if index % 2 else -(index // 2) for index in range(block_count)]
    orders = [tuple((block + shift) % block_count for block in first_order) for shift in range(block_count)]
    return list(dict.fromkeys(orders + [order[::-1] for order in orders]))


def _draw_case_sets(study: Study, slot: int, set_count: int) -> list[list[str]]:
    """Return the cases of `slot` as `set_count` sets, each with the study's fraction of incorrect advice."""
    case_count, seed = study.settings.cases_per_participant, study.settings.seed
    pool = [case for case in study.cases.values() if case.name not in study.settings.practice_cases]
    incorrect = [case for case in pool if not case.correct]
    correct = [case for case in pool if case.correct]
    incorrect_count = min(max(round(case_count * len(incorrect) / len(pool)), 1), case_count - 1)
    incorrect_count = min(max(incorrect_count, case_count - len(correct)), len(incorrect))
    # Opposite class orders give a set of two cases one of each class.
    incorrect_names = iter(_draw_cases(incorrect, incorrect_count, slot, f"{seed} wrong", reverse=False))
    correct_names = iter(
        _draw_cases(correct, case_count - incorrect_count, slot, f"{seed} right", reverse=True)
    )
    return [
        [
            *itertools.islice(incorrect_names, count),
            *itertools.islice(correct_names, case_count // set_count - count),
        ]
        for count in ((incorrect_count + index) // set_count for index in range(set_count))
    ]


def _draw_cases(pool: list[Case], count: int, slot: int, seed: str, *, reverse: bool) -> list[str]:
    """Draw `count` names from `pool`, stratified by advice. Successive slots exhaust it, then reshuffle."""
    if not count:
        return []
    epoch, window = divmod(slot, math.ceil(len(pool) / count))
    names_by_class = defaultdict(list)
    for case in random.Random(f"{seed} {epoch}").sample(pool, len(pool)):
        names_by_class[case.advice].append(case.name)
    interleaved = sorted(
        ((index + 0.5) / len(names_by_class[advice]), rank, name)
        for rank, advice in enumerate(sorted(names_by_class, reverse=reverse))
        for index, name in enumerate(names_by_class[advice])
    )
    return [interleaved[(window * count + index) % len(pool)][2] for index in range(count)]
