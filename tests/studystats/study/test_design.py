import itertools
import runpy
from collections import Counter
from copy import replace
from pathlib import Path

import pytest

from studystats import read_study, study_status
from studystats.study.design.allocation import allocate_slot
from studystats.study.design.counterbalancing import list_cells, plan_trials

EXPIRY_SECONDS = 30 * 60


@pytest.mark.parametrize(("minutes_apart", "finish_late"), [(2, 0), (10, 0.1), (30, 0.2)])
def test_cells_stay_balanced_when_people_drop_out(make_study_directory, minutes_apart, finish_late):
    simulation = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "survey_balance.py"))
    assert [(cell.order, cell.rotation) for cell in simulation["CELLS"]] == [
        (cell.order, cell.rotation) for cell in list_cells(read_study(make_study_directory()).settings)
    ]
    studies = [simulation["simulate_arrivals"](seed, minutes_apart, finish_late) for seed in range(200)]
    assert simulation["compute_balanced_fraction"](studies, finish_late) >= 0.95


def test_the_seed_decides_the_sequence(make_study_directory):
    cells = list_cells(read_study(make_study_directory()).settings)

    def allocate_sequence(seed):
        assignments = []
        for _ in range(16):
            assignment = allocate_slot(cells, assignments, now=0, expiry=EXPIRY_SECONDS, seed=seed)
            assignments.append(replace(assignment, finished=True))
        return [(assignment.cell, assignment.slot) for assignment in assignments]

    assert allocate_sequence(1) == allocate_sequence(1) != allocate_sequence(2)
    assert sorted(allocate_sequence(1)) == list(itertools.product(range(4), range(4)))


def test_an_idle_slot_is_offered_again_and_its_participant_may_finish(make_study_directory, make_site):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    idle = site.visit_invitation().start_study()
    for _ in range(3):
        site.visit_invitation().finish_study()
    site.clock.now += EXPIRY_SECONDS
    site.visit_invitation().finish_study()
    *_, last = site.session.database.list_participants()
    assignments = Counter(
        (assignment.cell, assignment.slot) for assignment in site.session.database.list_assignments()
    )
    assert last.assignment.finished and assignments[last.assignment.cell, 0] == 2
    idle.finish_study()
    assert sorted(cell.completed for cell in study_status(study_directory).cells) == [1, 1, 1, 2]


@pytest.mark.parametrize("levels", [2, 3, 4])
def test_orders_and_pairings_are_counterbalanced(make_study_directory, levels):
    names = ["contribution", "example", "group", "none"][:levels]
    study = read_study(
        make_study_directory(count=24, cases_per_participant=2 * levels, conditions={"explanation": names})
    )
    plans = [
        plan_trials(study, cell, slot) for cell in list_cells(study.settings) for slot in range(12 // levels)
    ]
    orders = [[trial.levels["explanation"] for trial in trials[::2]] for trials in plans]
    for counted, kinds in [
        (((trial.case, trial.levels["explanation"]) for trials in plans for trial in trials), 24 * levels),
        ((pair for order in orders for pair in enumerate(order)), levels**2),
        ((pair for order in orders for pair in itertools.pairwise(order)), levels * (levels - 1)),
    ]:
        counts = Counter(counted)
        assert len(counts) == kinds and len(set(counts.values())) == 1
    blocks = [
        [study.cases[trial.case] for trial in trials[index : index + 2]]
        for trials in plans
        for index in (0, 2)
    ]
    assert all(one.correct != two.correct and one.advice != two.advice for one, two in blocks)
    assert {one.correct for one, _ in blocks} == {True, False}


def test_nobody_sees_a_case_twice_at_any_size(make_study_directory):
    for count in range(2, 14):
        study = read_study(make_study_directory(count=count, cases_per_participant=2))
        for per_participant, slot in itertools.product(range(2, count + 1, 2), range(5)):
            sized = replace(study, settings=replace(study.settings, cases_per_participant=per_participant))
            trials = plan_trials(sized, list_cells(sized.settings)[1], slot)
            assert len({trial.case for trial in trials}) == len(trials) == per_participant
