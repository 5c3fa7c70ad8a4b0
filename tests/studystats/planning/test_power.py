from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from studystats import Assumptions, Plan, power, sizes_needed
from studystats.common.errors import InputError


def test_power_agrees_with_the_t_test_where_that_applies():
    assumptions = Assumptions(
        0.5, 1, None, participant_share=0.6, case_share=0, participant_slope_share=0, case_slope_share=0
    )
    shift = 0.5 / np.sqrt((0.6 + 0.4 / 20) * 4 / 60)
    expected = scipy.stats.nct.sf(scipy.stats.t.isf(0.025, 58), 58, shift)
    actual = power(Plan(60, 20, "between-participants"), assumptions, simulations=600)
    assert actual.power == pytest.approx(expected, abs=0.06)


def test_the_required_sizes_reach_the_target_power():
    plan, assumptions = Plan(10, 6), Assumptions(0.3)
    participant_count, cases = sizes_needed(plan, assumptions, simulations=300)
    for resized_plan in (replace(plan, participants=participant_count), replace(plan, cases=cases)):
        assert 0.74 < power(resized_plan, assumptions, simulations=600, seed=9).power < 0.9


def test_no_participant_count_compensates_for_too_few_cases():
    assert sizes_needed(Plan(1000, 4, "between-cases"), Assumptions(0.35), simulations=20)[0] is None


def test_equivalence_and_larger_families_change_the_power():
    wide, narrow = (
        power(Plan(20, 10, margin=margin), Assumptions(0), simulations=200) for margin in (0.4, 0.05)
    )
    assert wide.power > 0.95 and narrow.power < 0.05
    one, five = (power(Plan(20, 10, comparisons=n), Assumptions(0.2), simulations=200) for n in (1, 5))
    assert five.power < one.power - 0.1


@pytest.mark.parametrize(
    "call",
    [
        lambda: Assumptions(0.5, baseline=0.7),
        lambda: Assumptions(0.1, participant_share=0.9),
        lambda: Assumptions(0.1, sd=float("nan")),
        lambda: Plan(10**6, 4),
        lambda: Plan(10, 4, cases_each=5),
        lambda: power(Plan(10, 4), Assumptions(0, sd=1), simulations=0),
    ],
)
def test_invalid_plans_raise_input_error(call):
    with pytest.raises(InputError):
        call()
