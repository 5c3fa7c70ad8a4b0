import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

from studystats import Spec, analyse, export, summary
from studystats.common.errors import InputError
from studystats.common.tables import read_table
from studystats.reporting.paper.flow import list_flow_steps
from studystats.reporting.paper.methods import format_methods
from studystats.responses.specs.spec import PlannedContrast, parse_spec

PARTICIPANT, CASE, AID = np.indices((10, 16, 2)).reshape(3, -1)
TRIALS = SimpleNamespace(participant=PARTICIPANT, case=CASE)
TRUTH, IS_RIGHT = 100 * (CASE % 2), CASE % 8 > 1
ADVICE = np.where(IS_RIGHT, TRUTH, 100 - TRUTH)


def simulate_noise(seed, sd=1.0):
    rng = np.random.default_rng(seed)
    groups = (PARTICIPANT, CASE, PARTICIPANT * 16 + CASE, np.arange(len(CASE)))
    return sd / 2 * sum(rng.normal(size=codes.max() + 1)[codes] for codes in groups)


def find_comparison(results, prefix):
    return next(result for result in results.comparisons if result.name.startswith(prefix))


@pytest.fixture
def write_study(write_trials):
    """The aid raises the weight of advice by 0.3, only where the advice is wrong."""

    def write_columns(**columns):
        initial = np.clip(50 + simulate_noise(0, 12), 15, 85).round()
        weight = 0.25 + 0.3 * AID * ~IS_RIGHT + simulate_noise(1, 0.1)
        final = np.clip(initial + weight * (ADVICE - initial), 0, 100).round()
        defaults = {"initial": initial, "advice": ADVICE, "final": final, "truth": TRUTH}
        return write_trials(TRIALS, **defaults | {"condition_aid": np.array(["off", "on"])[AID]} | columns)

    return write_columns


def test_a_planted_interaction_with_the_advice_is_recovered(write_study):
    results = analyse(write_study())
    interaction = find_comparison(results, "Interaction in weight of advice")
    assert interaction.verdict == "different" and interaction.ci[0] < -0.3 < interaction.ci[1]
    assert "more negative with right advice than with wrong advice" in interaction.claim
    by_advice = {
        result.name.split()[-2]: result for result in results.comparisons if result.family == "simple effects"
    }
    assert (by_advice["wrong"].verdict, by_advice["right"].verdict) == ("different", "inconclusive")
    assert interaction.claim in summary(results).split("\n\n")[1]
    methods = format_methods(results)
    assert "within participants and within cases" in methods and interaction.model in methods
    assert "readings of one case" in methods and np.__version__ in methods and "Odds" not in methods


def test_a_planned_contrast_is_read_from_the_spec_and_leads_the_summary(write_study):
    weights = {"aid": {"OFF": -1, "on": 1}, "advice_correct": {"wrong": 1}}
    results = analyse(write_study(), parse_spec({"contrasts": [{"name": "H1", "weights": weights}]}))
    planned = find_comparison(results, "H1")
    assert planned.ci[0] < 0.3 < planned.ci[1] and planned.n == (~IS_RIGHT).sum()
    assert summary(results).splitlines()[3].startswith("  H1 (weight of advice) is positive")


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"contrasts": (PlannedContrast("H", {"aid": {"on": 1}}),)}, "compares nothing"),
        ({"contrasts": (PlannedContrast("H", {"aid": {"on": 1, "of": -1}}),)}, "no level of aid 'of'"),
        ({"contrasts": (PlannedContrast("H", {"arm": {"on": 1}}),)}, "no factor 'arm'"),
        ({"covariates": ("age",)}, "no covariate 'age'"),
    ],
)
def test_a_bad_plan_is_an_error(write_study, plan, message):
    with pytest.raises(InputError, match=message):
        analyse(write_study(), Spec(**plan))


def test_a_covariate_removes_a_confounded_difference(write_trials):
    group = np.arange(10) % 2
    years = np.random.default_rng(0).uniform(0, 4, 10) + 4 * group
    score = years[PARTICIPANT] + simulate_noise(5, 0.3)
    columns = {"condition": group[PARTICIPANT], "about_years": years[PARTICIPANT], "measure_score": score}
    path = write_trials(TRIALS, session=AID, **columns)
    raw, adjusted = (analyse(path, spec).comparisons[0] for spec in (None, Spec(covariates=("years",))))
    assert raw.name == adjusted.name and (raw.verdict, adjusted.verdict) == ("different", "inconclusive")
    # In a balanced design, this is the analysis of covariance of the participants' means.
    expected = np.linalg.lstsq(np.column_stack([group, years, np.ones(10)]), score.reshape(10, -1).mean(1))[0]
    assert "years + session" in adjusted.model and adjusted.estimate == pytest.approx(expected[0])


def test_a_measure_of_a_block_counts_once_whether_repeated_or_not(write_trials):

    by_block = np.random.default_rng(0).normal(50, 5, (10, 2)) + 3 * np.arange(10)[:, None] + [0, 8]
    expected, values = scipy.stats.ttest_rel(by_block[:, 1], by_block[:, 0]), by_block[PARTICIPANT, AID]
    for cells in (values, np.where(CASE == 15, values, np.nan)):
        path = write_trials(
            TRIALS, condition=AID, measure_workload=cells, measure_opened=simulate_noise(3) > AID
        )
        results = analyse(path)
        workload, opened = (find_comparison(results, name) for name in ("Workload", "Opened"))
        assert (workload.n, workload.cases, workload.p) == (
            20,
            None,
            pytest.approx(expected.pvalue, rel=1e-3),
        )
        assert opened.is_proportion and (opened.n, opened.verdict) == (320, "different")


@pytest.mark.parametrize(
    ("team_sd", "verdict"), [(2, "beat both"), (8, "inconclusive"), (15, "worse than one")]
)
def test_the_team_must_beat_both_the_reader_and_the_model(write_trials, team_sd, verdict):
    truth, rng = 40 + CASE, np.random.default_rng(0)
    advice = truth + np.where(CASE % 2, 6.5, -6.5) + CASE % 3 - 1
    initial, final = (truth + rng.normal(0, sd, len(CASE)) for sd in (25, team_sd))
    path = write_trials(TRIALS, session=AID, initial=initial, advice=advice, final=final, truth=truth)
    results = analyse(path, Spec(primary="team", range=(-100, 200)))
    (team,) = results.team
    assert team.verdict == verdict
    assert (team.team, team.model) == pytest.approx(
        [np.abs(values - truth).mean() for values in (final, advice)]
    )


def test_without_first_estimates_the_reader_alone_is_the_arm_without_advice(write_trials):
    truth = 40 + CASE
    advice = np.where(AID, truth + np.where(CASE % 2, 6.5, -6.5) + CASE % 3, np.nan)
    final = truth + np.random.default_rng(0).normal(0, np.where(AID, 2, 10))
    path = write_trials(TRIALS, condition=AID, advice=advice, final=final, truth=truth)
    (team,) = analyse(path).team
    assert (team.verdict, team.reader) == ("beat both", pytest.approx(np.abs(final - truth)[AID == 0].mean()))


def test_the_brier_score_is_the_squared_error_of_a_probability(write_study):
    results = analyse(write_study(initial=60, final=np.where(TRUTH, 80 + CASE % 3 * 5, 10)))
    expected = (np.where(TRUTH, 0.2 - CASE % 3 * 0.05, 0.1) ** 2).mean()
    assert [row.mean for row in results.calibration[:2]] == pytest.approx([0.26, expected])
    assert find_comparison(results, "Change in the Brier").estimate == pytest.approx(expected - 0.26)


def test_the_flow_diagram_accounts_for_every_trial_and_participant(write_study):
    path = write_study(
        seconds=np.where((PARTICIPANT == 1) | (CASE == 3), 1, 9),
        about_role=np.where(PARTICIPANT == 2, "a", "b"),
    )
    spec = Spec(exclude_participants=("0",), exclude_where={"about:role": ("a",)}, min_seconds=2)
    lost = "1 participant left without a trial"
    assert [step.lines[:2] for step in list_flow_steps(analyse(path, spec))[:5]] == [
        ["10 participants, 320 rows"],
        ["32 rows where about:role is a", lost],
        ["32 trials of an excluded participant", lost],
        ["46 trials faster than 2 s", lost],
        ["210 trials, 7 participants, 15 cases", "aid = off: 7 participants, 105 trials"],
    ]


def test_rounded_contrast_weights_do_not_depend_on_the_outcomes_mean(write_study):
    spec = Spec(contrasts=(PlannedContrast("Rounded", {"aid": {"off": -1, "on": 0.999}}, "score"),))
    low, high = (
        find_comparison(analyse(write_study(measure_score=offset + simulate_noise(5)), spec), "Rounded")
        for offset in (0, 500)
    )
    assert high.estimate == pytest.approx(low.estimate, abs=1e-4)


def test_the_exported_r_script_agrees_and_keeps_labels_as_text(write_study, tmp_path):
    labels = np.array(['=1"); stop("a', "é\\ `b`"])
    path = write_study(
        condition_aid=labels[AID],
        agreed=simulate_noise(4) + AID > 0.4,
        about_years=PARTICIPANT % 4 * 1e7,
        about_senior=1 * (PARTICIPANT > 6),
    )
    results = analyse(path, Spec(primary="agreement", covariates=("years", "senior")))
    assert find_comparison(results, "Agreement with the advice: aid").odds_ratio.ci[0] > 1
    export(results, tmp_path / "out")
    table = read_table(tmp_path / "out" / "analysed.csv")
    assert len(table) == 320 and {"aid", "aid_level", "advice_correct", "agreement", "years"} <= set(
        table.columns
    )
    probe = [
        "Rscript",
        "-e",
        "quit(status = !all(nzchar(sapply(c('lmerTest', 'emmeans'), \\(p) system.file(package = p)))))",
    ]
    if not shutil.which("Rscript") or subprocess.run(probe).returncode:
        pytest.skip("needs R with lmerTest and emmeans")
    process = subprocess.run(["Rscript", "analysis.R"], cwd=tmp_path / "out", capture_output=True, text=True)
    assert process.returncode == 0 and "Log odds ratio" in process.stdout, process.stdout + process.stderr
