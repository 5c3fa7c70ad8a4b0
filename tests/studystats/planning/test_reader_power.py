import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import ndtr

import studystats
from studystats import Plan, power, sizes_needed
from studystats.cli.power import main
from studystats.inference.readers.obuchowski_rockette import compare_levels
from studystats.inference.readers.performance import compute_auc
from studystats.planning.reader_power import ReaderAssumptions
from studystats.planning.roe_metz import RoeMetzVariances, simulate_ratings
from studystats.planning.simulation import allocate_trials

RATING = {"name": "rating", "text": "How likely?", "type": "scale", "range": [1, 5], "when": "answer"}


def run_power_command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


def simulate_rejection_rate(plan, separations, study_count):
    rng, truth = np.random.default_rng(0), np.arange(plan.cases) % 4 < 2
    trials = allocate_trials(plan.participants, plan.cases, plan.allocation, plan.cases_each)
    offsets, p_values = np.full((2, plan.participants, plan.cases), np.nan), []
    offsets[trials.treated.astype(int), trials.participant, trials.case] = 0
    for _ in range(study_count):
        ratings = simulate_ratings(separations, plan.participants, truth, RoeMetzVariances(), rng)
        auc = compute_auc(ratings + offsets, truth)
        p_values.append(
            compare_levels([auc.select_entries(0), auc.select_entries(1)])[0, 1]
            .compute_effect()
            .compute_p_value()
        )
    return np.mean(np.array(p_values) < 0.05)


def test_false_positives_are_near_the_nominal_rate():
    assert 0.03 < simulate_rejection_rate(Plan(5, 50, "crossover"), (1.5, 1.5), 2000) < 0.07


def test_power_from_a_pilot_matches_simulation_in_each_design(tmp_path):
    separations, truth = (1.2, 1.8), np.arange(500) % 2
    ratings = simulate_ratings(separations, 120, truth == 1, RoeMetzVariances(), np.random.default_rng(1))
    rows = (
        f"{level},{reader},{case},{truth[case]},{value:.4f}"
        for (level, reader, case), value in np.ndenumerate(ratings)
    )
    (tmp_path / "pilot.csv").write_text("\n".join(["treatment,reader,case,truth,rating", *rows]))
    first, second = ndtr(np.array(separations) / 2.12**0.5)
    assumed = replace(
        studystats.pilot_assumptions(tmp_path / "pilot.csv", 0), baseline=first, effect=second - first
    )
    designs = ("crossover", "within", "between-participants", "between-cases")
    for plan in (*(Plan(8, 100, design) for design in designs), Plan(8, 100, "crossover", cases_each=50)):
        assert power(plan, assumed).power == pytest.approx(
            simulate_rejection_rate(plan, separations, 500), abs=0.08
        )


def test_the_stated_error_variance_is_that_of_binormal_ratings():
    truth, rng = np.arange(200) < 60, np.random.default_rng(0)
    values = compute_auc(rng.normal(1.5 * truth, size=(3000, 200)), truth).values
    assumed = ReaderAssumptions(0, baseline=ndtr(1.5 / 2**0.5), prevalence=0.3)
    assert assumed.compute_error_variance() / 200 == pytest.approx(values.var(), rel=0.08)


def test_the_required_sizes_are_the_smallest():
    plan, assumed = Plan(8, 200, "crossover", margin=0.05), ReaderAssumptions(0, "sensitivity")
    _, cases = sizes_needed(plan, assumed)
    assert (
        power(plan.replace_size(8, cases - 1), assumed).power
        < 0.8
        <= power(plan.replace_size(8, cases), assumed).power
    )


def test_the_curve_trades_readers_for_cases(tmp_path):
    actual = run_power_command("--outcome", "auc", "--readers", 7, "--html", tmp_path / "power.html")
    curve = {point["participants"]: point["cases"] for point in actual["curve"]}
    assert curve[7] == actual["cases_needed"] and curve[5] > curve[7] > curve[20]
    assert f"7 x {curve[7]}" in (tmp_path / "power.html").read_text()


def test_a_plan_that_would_get_no_verdict_has_no_power():
    for plan in (Plan(3, 200, "crossover"), Plan(25, 30, "between-cases")):
        assert "a verdict needs" in power(plan, ReaderAssumptions(0.1)).reason


def test_several_conditions_pool_their_variance_and_form_one_family():
    two, three = (
        power(Plan(4, 200, "crossover", conditions=count), ReaderAssumptions(0.05)).power for count in (2, 3)
    )
    assert three > two
    assert run_power_command("--outcome", "auc", "--conditions", 3, "--no-sizes")["plan"]["comparisons"] == 3


def test_a_pilot_with_reversed_ratings_is_refused(tmp_path):
    rows = (
        f"{reader},{case},{case % 2},{(case + reader) % 3 - case % 2}" for reader, case in np.ndindex(3, 12)
    )
    (tmp_path / "pilot.csv").write_text("\n".join(["reader,case,truth,rating", *rows]))
    assert "negative cases have the higher ratings" in run_power_command("--pilot", tmp_path / "pilot.csv")


def test_a_crossover_removes_the_variance_that_readings_share():
    plan, assumed = (
        Plan(10, 8, "crossover"),
        studystats.Assumptions(0.1, participant_slope_share=0, case_slope_share=0),
    )
    unpaired, paired = (
        power(plan, replace(assumed, pair_share=fraction), simulations=60).half_width
        for fraction in (0, 0.45)
    )
    assert paired / unpaired == pytest.approx((0.15 / 0.6) ** 0.5, rel=0.15)


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ({}, (), {"allocation": "within", "cases": 24, "cases_each": 4}),
        (
            {"conditions": {"explanation": ["none", "example", "both"], "within": []}},
            (),
            {"allocation": "between-participants", "conditions": 3, "comparisons": 3},
        ),
        (
            {"conditions": {"assistance": ["unaided", "aided"]}, "washout_days": 7},
            ("--cases", 30),
            {"allocation": "crossover", "cases": 30},
        ),
        (
            {
                "conditions": {"assistance": ["unaided", "aided"], "timing": ["after", "with"]},
                "unaided_instructions": "Judge.",
            },
            ("--factor", "timing", "--dropout", 0.2),
            {"allocation": "between-participants", "dropout": 0.6},
        ),
    ],
)
def test_the_plan_is_read_from_a_study_directory(make_study_directory, settings, options, expected):
    actual = run_power_command(
        make_study_directory(count=24, **settings), *options, "--no-sizes", "--simulations", 5
    )
    assert {key: actual["plan"][key] for key in expected} == expected


def test_a_study_with_ratings_is_planned_on_the_auc_and_its_margin(make_study_directory):
    study_directory = make_study_directory(count=24, cases_per_participant=24, questions=[RATING])
    (study_directory / "responses.toml").write_text("[analysis]\nmargins = { auc = 0.1 }\n")
    actual = run_power_command(study_directory)
    assert (actual["assumptions"]["measure"], actual["assumptions"]["prevalence"]) == ("auc", 0.5)
    assert (actual["plan"]["margin"], actual["assumptions"]["effect"]) == (0.1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--outcome auc --case-share 0.1", "--case-share is not for a reader study"),
        ("--prevalence 0.3", "--prevalence is only for a reader study"),
        ("--outcome auc --baseline 0.98", "must lie between 0 and 1"),
        ("--outcome auc --correlations 0.1 0.1 0.5", "are impossible"),
        ("--outcome auc --margin 5", "0.05 is five points"),
        ("--cases 501", "at most 500 cases"),
        ("--factor timing", "Give the directory too"),
    ],
)
def test_invalid_options_name_their_cause(arguments, message):
    assert message in run_power_command(*arguments.split())
