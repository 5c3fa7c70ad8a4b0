import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

from studystats import Spec, analyse, summary, write_example
from studystats.common.documents import to_json
from studystats.common.errors import InputError
from studystats.planning.simulation import Assumptions, allocate_trials, simulate_outcomes
from studystats.responses.specs.spec import Subgroup, parse_spec

FIXTURES = Path(__file__).parent / "fixtures"
# The results that differ from the release's: inference on separate groups and on too few cases, the Holm
# family that such a comparison left, and the labels of Table 2.
CHANGED_PATHS = re.compile(
    r"(vs wrong advice|: (role|years|preference): .*|-reliance: .*)/"
    r"(estimate|ci|p|p_holm|p_equivalence|se|df|verdict|reason|model|variances)\b"
    r"|the advice: explanation.*/p_holm|^/published/findings/.*/reading"
)
ROSBACH = {
    "case": "slide_nr",
    "initial": "EstB",
    "advice": "PredAI",
    "final": "EstAI",
    "truth": "GT",
    "condition": "TP",
}


def simulate_noise(trials, seed=0, sd=1.0):
    return simulate_outcomes(trials, Assumptions(0, sd), 1, np.random.default_rng(seed))[0]


def get_comparison(results, prefix):
    return next(result for result in results.comparisons if result.name.startswith(prefix))


def get_counts(rate):
    return rate.count, rate.n


def iter_leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(item, f"{path}/{key}")
    else:
        yield path, value


def flatten_results(text):
    results = json.loads(text)
    results["comparisons"] = {comparison["name"]: comparison for comparison in results["comparisons"]}
    return dict(iter_leaves(results))


@pytest.mark.parametrize("design", ["gdm", "xray"])
def test_json_keeps_the_released_keys_and_values(design, monkeypatch):
    """The fixtures are `write_example(design, participants=6, cases=6)` and its `--json`, from a4d1c0c."""
    monkeypatch.chdir(FIXTURES)
    expected = flatten_results(Path(f"{design}.json").read_text())
    actual = flatten_results(to_json(analyse(f"{design}.csv")))
    # The JSON may gain keys. That release stopped its iterations up to 2e-4 short of the optimum.
    for path, value in expected.items():
        assert CHANGED_PATHS.search(path) or actual[path] == (
            pytest.approx(value, rel=1e-3, abs=1e-7) if type(value) is float else value
        ), path


@pytest.mark.parametrize("name", ["data.xlsx", "samples.csv"])
def test_rosbach_results_match_the_reference(real_data, name):
    results = analyse(real_data / "studies" / "rosbach" / name, Spec(columns=ROSBACH, threshold=25))
    weight, reliance, model = results.weight_of_advice, results.reliance, results.mixed_models[0]
    assert weight.undefined == 27
    assert np.round([weight.mean_absolute, weight.mean_signed, weight.mean_clipped], 3).tolist() == [
        1.035,
        0.632,
        0.54,
    ]
    assert [get_counts(rate) for rate in (reliance.spoiled, reliance.rair, reliance.rsr)] == [
        (38, 560),
        (29, 33),
        (37, 75),
    ]
    assert (round(reliance.error_before, 2), round(reliance.error_after, 2)) == (14.42, 11.98)
    assert (round(model.estimate, 5), round(model.se, 5), round(model.p, 3)) == (0.03796, 0.0326, 0.245)


def test_cabitza_results_match_the_reference(real_data):
    columns = {"participant": "id", "case": "id_Caso"}
    columns |= {"initial": "correct_human_first_decision", "final": "correct_human_final_decision"}
    columns |= {"initial:confidence": "initial_confidence", "final:confidence": "final_confidence"}
    spec = parse_spec(
        {"table": {"layout": "questions", "answer": "Response"}, "columns": columns, "values": {"truth": 1}}
    )
    path = real_data / "studies" / "cabitza" / "result_survey_preprocessed_final.csv"
    results = analyse(path, spec, method="classic")
    assert (get_counts(results.reliance.accuracy_before), get_counts(results.reliance.accuracy_after)) == (
        (235, 288),
        (240, 288),
    )
    test = results.published.changes[-1].result
    assert (test.statistic, f"{test.p:.2e}") == (4840, "1.93e-06")


def test_weights_match_a_manual_calculation(write_trials):
    final = [60, 20, 10, 110, 50, np.nan]
    weight = analyse(
        write_trials(allocate_trials(2, 3), initial=[20, 20, 20, 20, 100, 20], advice=100, final=final)
    ).weight_of_advice
    assert (weight.n, weight.undefined, weight.missing) == (4, 1, 1)
    assert (weight.unmoved, weight.moved_away, weight.overshot) == (1, 1, 1)
    assert (weight.mean_absolute, weight.mean_signed, weight.mean_clipped) == (1.75 / 4, 1.5 / 4, 1.5 / 4)
    assert weight.mean_bounded == 1.375 / 4


def test_reliance_matches_a_manual_calculation(write_trials):
    initial, advice, final = np.array(list(itertools.product("abc", repeat=3))).T
    reliance = analyse(
        write_trials(allocate_trials(3, 9), initial=initial, advice=advice, final=final, truth="a")
    ).reliance
    assert (get_counts(reliance.rair), get_counts(reliance.self_reliance)) == ((2, 6), (4, 6))
    assert (get_counts(reliance.rsr), get_counts(reliance.over_reliance), get_counts(reliance.spoiled)) == (
        (2, 6),
        (2, 6),
        (4, 27),
    )
    assert (get_counts(reliance.switch_fraction), get_counts(reliance.accuracy_after)) == ((6, 18), (9, 27))


def test_a_tolerance_or_threshold_defines_correct(write_trials):
    path = write_trials(
        allocate_trials(2, 2), initial=[30, 44, 56, 70], advice=52, final=[45, 48, 55, 60], truth=50
    )
    assert "--threshold or --tolerance" in analyse(path).skipped["RAIR and RSR"]
    assert get_counts(analyse(path, Spec(tolerance=5)).reliance.accuracy_after) == (3, 4)
    assert get_counts(analyse(path, Spec(threshold=50)).reliance.accuracy_after) == (2, 4)


def test_noise_is_significant_in_the_published_test_but_not_in_the_verdict(write_trials):
    trials = allocate_trials(25, 8)
    initial = 50 + simulate_noise(trials, 1, 10)
    results = analyse(
        write_trials(
            trials,
            initial=initial,
            advice=100 * (trials.case % 2),
            final=initial + simulate_noise(trials, 2, 5),
        )
    )
    assert results.published.above_zero[0].result.p < 1e-20
    assert get_comparison(results, "Weight of advice").verdict == "inconclusive"
    assert "No main comparison is conclusive" in summary(results)


def test_equivalence_requires_a_margin(write_trials):
    trials = allocate_trials(40, 20)
    path = write_trials(
        trials, initial=20, advice=100, final=60 + simulate_noise(trials, sd=8), condition=trials.treated
    )
    verdicts = [
        [
            result.verdict
            for result in analyse(path, Spec(margins=margins)).comparisons
            if result.family in ("influence", "conditions")
        ]
        for margins in ({}, {"weight_of_advice": 0.1}, {"weight of advice": 0.9})
    ]
    assert verdicts == [
        ["different", "inconclusive"],
        ["different", "equivalent"],
        ["negligible", "equivalent"],
    ]


def test_an_effect_with_zero_variance_gets_a_sign_test(write_trials):
    result = get_comparison(
        analyse(write_trials(allocate_trials(10, 8), initial=20, advice=100, final=100)), "Weight of advice"
    )
    assert (result.verdict, result.estimate, result.p, result.ci) == ("different", 1, 2**-7, None)


def test_one_case_per_level_is_unanswerable(write_trials):
    trials = allocate_trials(30, 2)
    final = 50 + 30 * trials.case + simulate_noise(trials)
    results = analyse(write_trials(trials, initial=20, advice=100, final=final, truth=100 * trials.case))
    result = get_comparison(results, "Weight of advice: right advice")
    assert (result.verdict, result.p) == ("unanswerable", None)
    assert "one case per level" in summary(results)


def test_holm_spans_a_family_and_a_primary_outcome_marks_the_rest(write_trials):
    trials = allocate_trials(12, 9)
    level = (trials.participant + trials.case) % 3
    final = 50 + 10 * level + simulate_noise(trials, sd=8)
    path = write_trials(
        trials, initial=20, advice=100, final=final, condition=level, seconds=9 + simulate_noise(trials, 3)
    )
    results = analyse(path, Spec(primary="weight_of_advice"))
    family = sorted(
        (result for result in results.comparisons if result.family == "conditions"), key=lambda r: r.p
    )
    assert len(family) == 3 and family[0].p_holm == pytest.approx(3 * family[0].p)
    assert (
        not any(result.exploratory for result in family)
        and get_comparison(results, "Time in seconds").exploratory
    )
    with pytest.raises(InputError, match="no outcome 'trust'"):
        analyse(path, Spec(primary="trust"))


def test_the_gdm_protocol_pairs_and_splits_as_the_paper_does(write_trials):
    trials, rng = allocate_trials(16, 4), np.random.default_rng(0)
    participant, case, example = trials
    correct, weight = case < 2, rng.random(64) * (rng.random(64) < 0.8)
    path = write_trials(
        trials,
        **{
            "initial": 20,
            "advice": 100,
            "final": 20 + 80 * weight,
            "truth": 100 * correct,
            "condition": example,
        },
        **{"about_role": np.where(participant < 10, "obstetrician", "midwife"), "about_years": participant},
        about_preference=np.where(participant % 4, "both", "example"),
    )
    nested = Subgroup("years", cut=7, within={"role": ("obstetrician",)})
    results = analyse(path, Spec(subgroups=(Subgroup("years"), nested)), method="normal")
    assert all(result.exploratory for result in results.comparisons if result.family == "traits")
    published, wilcoxon = results.published, {"method": "asymptotic", "correction": True}

    assert published.conditions[0].result.p == pytest.approx(
        scipy.stats.wilcoxon(weight[~example], weight[example], **wilcoxon).pvalue
    )
    assert [(test.group, test.participants) for test in published.conditions[1:]] == [
        ("years: > 7.5", 8), ("years: <= 7.5", 8),
        ("years (role: obstetrician): >= 7", 3), ("years (role: obstetrician): < 7", 7),
    ]  # fmt: skip
    expected = scipy.stats.wilcoxon(weight[example & correct], weight[example & ~correct], **wilcoxon)
    assert published.correctness[2].result.p == pytest.approx(expected.pvalue)
    expected = scipy.stats.mannwhitneyu(
        weight[(participant >= 7) & (participant < 10)], weight[participant < 7], method="asymptotic"
    )
    assert (published.traits[1].result.statistic, published.traits[1].result.p) == pytest.approx(
        tuple(expected)
    )
    unmoved_counts = [[(weight[side] == 0).sum(), (weight[side] > 0).sum()] for side in (~example, example)]
    assert published.no_advice[0].result.p == pytest.approx(scipy.stats.fisher_exact(unmoved_counts).pvalue)
    assert results.preferences == {
        "midwife": {"both": 5, "example": 1},
        "obstetrician": {"both": 7, "example": 3},
    }


def test_unmoved_sliders_and_opposite_shifts_are_not_equivalence(write_trials):
    trials = allocate_trials(20, 12)
    incorrect, sign = trials.case >= 6, np.where(trials.treated, 1, -1)
    small = simulate_noise(trials, sd=0.02)
    moves = {
        "unmoved": 0,
        "rare": 0.3 * (np.arange(240) % 50 == 0),
        "split": 0.4 * sign + small,
        "close": small,
    }
    moves["calibrated"] = 0.3 * incorrect + small
    columns = {
        f"{source}_{name}": 0.5 + move * (source == "user")
        for name, move in moves.items()
        for source in ("model", "user")
    }
    path = write_trials(trials, advice="a", truth=np.where(incorrect, "b", "a"), agreed="yes", **columns)
    results = analyse(path, Spec(margins={"findings": 0.1}))
    assert [get_comparison(results, name).verdict for name in moves][:4] == [
        "unanswerable",
        "inconclusive",
        "inconclusive",
        "equivalent",
    ]
    assert [finding.reading for finding in results.sliders.findings] == [
        *["inconclusive"] * 3,
        "over-reliant",
        "calibrated",
    ]
    assert [test.reading for test in results.published.findings] == [
        finding.reading for finding in results.sliders.findings
    ]
    assert results.published.findings[4].incorrect.effect_size == 1
    assert results.sliders.moved == 5 + 3 * 240


def test_trust_is_the_median_of_the_factors_means(tmp_path):
    (tmp_path / "t.csv").write_text(
        "trust:a,trust:b/1,trust:b/2,trust:c\n5,4,2,1\n4,2,4,2\n3,,3,3\n5,5,1,5\n"
    )
    trust = analyse(tmp_path / "t.csv", Spec(trust_range=(1, 5), reverse=("b/2",))).trust
    assert [(factor.name, factor.mean) for factor in trust.factors] == [("a", 4.25), ("b", 3.5), ("c", 2.75)]
    assert (trust.overall, trust.participants[0].median, trust.reliability.n) == (3.5, 4, 3)


def test_trust_is_compared_between_participants(write_trials):
    trials = allocate_trials(20, 2, "between-participants")
    rating = 2 + 2 * trials.treated + (trials.participant % 3 == 0)
    result = get_comparison(
        analyse(write_trials(trials, agreed="yes", condition=trials.treated, trust_faith=rating)), "Trust"
    )
    assert (result.verdict, result.n, result.estimate) == ("different", 20, pytest.approx(1.9))


def test_a_questionnaire_without_trials_is_compared_by_condition(tmp_path):
    (tmp_path / "t.csv").write_text("condition,trust:faith\na,1\na,2\na,2\nb,4\nb,5\nb,5\n")
    (result,) = analyse(tmp_path / "t.csv").comparisons
    assert result.p == pytest.approx(scipy.stats.ttest_ind([1, 2, 2], [4, 5, 5]).pvalue, rel=1e-4)


def test_the_order_of_rows_does_not_matter(tmp_path):
    write_example("gdm", tmp_path / "a.csv", participants=8, cases=6)
    header, *rows = (tmp_path / "a.csv").read_text().splitlines()
    (tmp_path / "b.csv").write_text("\n".join([header, *reversed(rows)]))
    assert summary(analyse(tmp_path / "a.csv")) == summary(analyse(tmp_path / "b.csv", tmp_path / "a.toml"))


def test_intervals_are_clipped_to_the_bounds_of_the_outcome(write_trials):
    trials = allocate_trials(4, 4)
    final = np.where(trials.participant % 2, 95, 5) + simulate_noise(trials)
    results = analyse(write_trials(trials, initial=50, advice=100, final=final))
    assert get_comparison(results, "Weight of advice").ci == (-1, 1)


def test_a_rating_named_like_a_computed_outcome_does_not_replace_it(write_trials):
    trials = SimpleNamespace(participant=np.repeat(range(6), 6), case=np.tile(range(6), 6))
    first, last, truth = np.random.default_rng(0).choice(["a", "b", "c"], (3, 36))
    rating = np.random.default_rng(1).integers(4, 8, 36)
    columns = {
        "initial": first,
        "final": last,
        "truth": truth,
        "initial_accuracy": 1,
        "final_accuracy": rating,
    }
    results = analyse(write_trials(trials, **columns))
    gain = np.mean(last == truth) - np.mean(first == truth)
    assert get_comparison(results, "Change in accuracy").estimate == pytest.approx(gain)
    assert f"Rated accuracy rose: {rating.mean() - 1:.3f} [" in summary(results)


@pytest.mark.parametrize(
    ("size", "allocation", "is_sufficient"),
    [
        ((2, 2), "within", False),
        ((3, 20), "within", False),
        ((20, 3), "within", False),
        ((4, 4), "within", True),
        ((5, 20), "between-participants", False),
        ((20, 5), "between-cases", False),
        ((6, 20), "between-participants", True),
    ],
)
def test_a_design_that_is_too_small_gets_no_verdict(write_trials, size, allocation, is_sufficient):
    trials = allocate_trials(*size, allocation)
    final = 40 + 40 * trials.treated + simulate_noise(trials)
    results = analyse(write_trials(trials, initial=20, advice=100, final=final, condition=trials.treated))
    result = get_comparison(results, "Weight of advice: condition")
    assert result.estimate == pytest.approx(0.5, abs=0.05)
    assert result.verdict == ("different" if is_sufficient else "unanswerable")
    assert is_sufficient or (result.p is None and "too small for a verdict" in summary(results))


def test_a_published_test_without_power_does_not_label_readers_over_reliant(write_trials):
    trials = allocate_trials(5, 6)
    # The signed-rank test of the five trials with an incorrect prediction cannot give p below 0.0625.
    user = 0.5 + 0.4 * (trials.case == 0) + simulate_noise(trials, sd=0.02)
    truth = np.where(trials.case == 0, "b", "a")
    path = write_trials(trials, advice="a", truth=truth, final=truth, model_edema=0.5, user_edema=user)
    (finding,) = analyse(path).published.findings
    assert (finding.incorrect.p, finding.reading) == (0.0625, "inconclusive")


@pytest.mark.parametrize("primary", ["weight_of_advice", "accuracy", "agreement"])
def test_further_columns_do_not_change_the_verdicts_of_a_primary_outcome(write_trials, primary):
    trials = allocate_trials(12, 8)
    columns = {
        "initial": 45 + simulate_noise(trials, 1, 10),
        "advice": 100 * (trials.case % 2),
        "truth": 100 * (trials.case % 4 < 2),
        "final": 50 + (100 * (trials.case % 2) - 50) * trials.treated / 4 + simulate_noise(trials, 2, 10),
        "condition_format": trials.treated,
        "about_years": trials.participant,
    }
    further_columns = {
        "condition_site": trials.participant % 3,
        "about_age": trials.participant % 5,
        "seconds": 9 + simulate_noise(trials, 3),
        "initial_confidence": 3,
        "final_confidence": 3 + simulate_noise(trials, 4),
    }
    before, after = (
        {
            result.name: (result.verdict, result.estimate, result.p_holm)
            for result in analyse(write_trials(trials, **table), Spec(primary=primary)).comparisons
            if result.outcome == primary
        }
        for table in (columns, further_columns | columns)
    )
    assert len(after) > len(before) > 2
    assert all(after[name] == pytest.approx(expected) for name, expected in before.items())
