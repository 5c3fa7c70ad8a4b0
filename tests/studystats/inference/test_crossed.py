import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from benchmarks.calibration import estimate_group_false_positive_rate
from studystats import Assumptions
from studystats.inference import crossed
from studystats.inference.crossed import CLUSTERED, CrossedDesign
from studystats.inference.mixed import model
from studystats.planning.simulation import allocate_trials, simulate_outcomes

FIXTURES = Path(__file__).parent / "fixtures"
NULL = Assumptions(0, sd=1)


def simulate_studies(trials, study_count, assumptions=NULL):
    return simulate_outcomes(trials, assumptions, study_count, np.random.default_rng(1))


@pytest.fixture(scope="module")
def reference_fits():
    """For each row of crossed_lme4.csv: the row, our design, and the outcome."""
    table = np.loadtxt(FIXTURES / "crossed_studies.csv", delimiter=",", skiprows=1)
    with (FIXTURES / "crossed_lme4.csv").open() as stream:
        rows = list(csv.DictReader(stream, quoting=csv.QUOTE_NONNUMERIC))
    assert len(rows) == 24
    fits = []
    for row in rows:
        _, participant, case, treated, y = table[table[:, 0] == row["study"]].T
        treated = None if row["kind"] == "mean" else treated == 1
        slopes = row["kind"] == "slopes"
        codes = participant.astype(int), case.astype(int)
        fits.append((row, CrossedDesign(*codes, treated, slopes=slopes, group_variances=False), y))
    return fits


def test_estimates_and_errors_match_lme4(reference_fits):
    for expected, design, y in reference_fits:
        fit = design.fit(y)
        assert fit.model == expected["model"]
        assert [fit.estimate[0], fit.se[0]] == pytest.approx([expected["estimate"], expected["se"]], abs=1e-4)


def test_unadjusted_df_are_lmertests_with_the_expected_information(reference_fits, monkeypatch):
    monkeypatch.setattr(crossed, "_IMBALANCE_PENALTY", 0)
    for expected, design, y in reference_fits:
        # One formula gives both R columns, so the information matrix is the only difference from lmerTest.
        assert expected["df_observed_information"] == pytest.approx(expected["df"], rel=1e-6)
        assert design.fit(y).df[0] == pytest.approx(expected["df_expected_information"], rel=1e-4)


def test_df_equal_lmertests_for_the_mean_of_a_balanced_design(reference_fits):
    balanced = [fit for fit in reference_fits if fit[0]["kind"] == "mean" and fit[0]["study"] in (0, 1)]
    assert len(balanced) == 2
    for expected, design, y in balanced:
        assert design.fit(y).df[0] == pytest.approx(expected["df"], rel=1e-4)


def test_df_follow_the_documented_adjustment(reference_fits):
    lowered_count = 0
    for row, design, y in reference_fits:
        expected = row["df_expected_information"]
        if design.slopes:
            # A unit that is nested in the condition, and so has no slope, loses one more degree of freedom.
            low, high = sorted(
                len(set(codes)) - 1 - (f"(1 | {unit})" in row["model"])
                for unit, codes in design.units.items()
            )
            expected = max(1 / (1 / expected + 0.15 * (1 / low - 1 / high)), min(expected, low))
        lowered_count += expected < 0.99 * row["df_expected_information"]
        assert design.fit(y).df[0] == pytest.approx(expected, rel=1e-4)
    assert lowered_count == 5


def test_one_value_per_participant_gives_welchs_t_test(monkeypatch):
    monkeypatch.setattr(crossed, "_GROUP_IMBALANCE_PENALTY", 0)
    treated = np.arange(15) < 6
    y = np.random.default_rng(0).normal(size=(20, 15)) * np.where(treated, 2, 1)
    expected = scipy.stats.ttest_ind(y[:, treated], y[:, ~treated], axis=1, equal_var=False)
    actual = CrossedDesign(np.arange(15), None, treated).fit(y).compute_p_values()
    assert actual == pytest.approx(expected.pvalue, rel=1e-3)


@pytest.mark.parametrize(
    "design_name", ["participants, rated once", "participants who differ much", "cases, 12 participants"]
)
def test_a_small_group_with_a_large_variance_keeps_the_false_positive_rate(design_name):
    assert 0.03 < estimate_group_false_positive_rate(design_name, (10, 30), 3, 600) <= 0.065


@pytest.mark.parametrize("participant_count", [5, 20_000])
def test_identical_participants_do_not_reduce_the_standard_error(participant_count):
    trials, by_case = allocate_trials(participant_count, 6), np.array([0.1, 0.9, 0.4, 0.3, 0.8, 0.2])
    fit = CrossedDesign(trials.participant, trials.case).fit(by_case[trials.case])
    assert fit.se[0] == pytest.approx(scipy.stats.sem(by_case), rel=1e-3)
    assert fit.df[0] == pytest.approx(5, rel=0.05)


def test_outcomes_fitted_together_or_alone_and_in_any_unit_agree():
    trials = allocate_trials(7, 5)
    outcomes, design = simulate_studies(trials, 6), CrossedDesign(*trials)
    together = design.fit(outcomes)
    alone = [design.fit(1e6 + 1e3 * row).se[0] / 1e3 for row in outcomes]
    assert together.se == pytest.approx(alone, rel=1e-4)
    mirrored = CrossedDesign(trials.case, trials.participant, ~trials.treated).fit(outcomes)
    assert (mirrored.estimate, mirrored.compute_p_values()) == (
        pytest.approx(-together.estimate),
        pytest.approx(together.compute_p_values(), rel=1e-4),
    )


@pytest.mark.parametrize("allocation", ["within", "between-participants", "between-cases"])
def test_false_positives_stay_near_five_percent(allocation):
    trials = allocate_trials(25, 4, allocation)
    fit = CrossedDesign(*trials).fit(simulate_studies(trials, 1500, replace(NULL, case_slope_share=0.2)))
    assert 0.02 < (fit.compute_p_values() < 0.05).mean() < 0.07


def test_a_design_too_large_for_the_model_gets_clustered_errors(monkeypatch):
    trials = allocate_trials(60, 50)
    outcomes = simulate_studies(trials, 5)
    modelled = CrossedDesign(*trials).fit(outcomes)
    monkeypatch.setattr(model, "MAX_INNER_EFFECTS", 10)
    clustered = CrossedDesign(*trials).fit(outcomes)
    assert clustered.model == CLUSTERED
    assert clustered.se.mean() == pytest.approx(modelled.se.mean(), rel=0.15)


def test_an_inestimable_design_gives_its_reason():
    assert (
        "one case per level" in CrossedDesign(*allocate_trials(30, 2, "between-cases")).check_estimability()
    )
    assert (
        "one participant per level"
        in CrossedDesign(*allocate_trials(2, 30, "between-participants")).check_estimability()
    )
    assert CrossedDesign(*allocate_trials(4, 4, "between-cases")).check_estimability() is None


def test_a_rate_interval_widens_with_the_variance_between_cases():
    trials = allocate_trials(20, 10)
    design = CrossedDesign(trials.participant, trials.case)
    by_case, scattered = (
        design.compute_rate_interval(events) for events in (trials.case < 5, trials.treated)
    )
    assert by_case[0] < 0.25 and 0.42 < scattered[0] < 0.44
    assert design.compute_rate_interval(trials.case >= 0) == pytest.approx((0.722, 1), abs=1e-3)


def test_a_rare_and_variable_condition_within_participants_widens_the_standard_error():
    trials = allocate_trials(12, 12)
    for period, is_widened in ((2, False), (4, True)):
        treated = (trials.participant + trials.case) % period == 0
        y = simulate_studies(trials, 1) * np.where(treated, 3, 1)
        separate, pooled = (
            CrossedDesign(trials.participant, trials.case, treated, group_variances=flag).fit(y).se[0]
            for flag in (True, False)
        )
        assert (separate > 1.001 * pooled) == is_widened
