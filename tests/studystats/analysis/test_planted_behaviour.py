"""Tables with a planted behaviour, which the results must recover."""

import numpy as np
import pytest

from studystats import Spec, analyse, report_page, summary
from studystats.planning.simulation import allocate_trials

TRIALS = allocate_trials(24, 16)
IS_HIGH, IS_CORRECT = TRIALS.case % 4 < 2, TRIALS.case % 8 < 4
CATEGORY, TRUTH = 100 * IS_HIGH, 100 * (IS_HIGH == IS_CORRECT)
RISK = np.where(IS_HIGH, 25, 12) + TRIALS.case / 4
INITIAL = np.random.default_rng(0).uniform(11, 29, len(TRIALS.case))
# On the advised side of THRESHOLD.
FOLLOWING = np.where(IS_HIGH, 21, 11) + np.random.default_rng(1).uniform(0, 8, len(TRIALS.case))
THRESHOLD = 20


def analyse_risks(path, threshold=THRESHOLD, **settings):
    results = analyse(path, Spec(range=(0, 100), threshold=threshold, **settings))
    return results, {comparison.name: comparison for comparison in results.comparisons}


@pytest.mark.parametrize("advice", [CATEGORY, RISK], ids=["category", "risk"])
def test_a_threshold_outside_the_estimates_makes_reliance_unanswerable(write_trials, advice):
    path = write_trials(
        TRIALS, initial=INITIAL, advice=advice, final=FOLLOWING, truth=TRUTH, condition=TRIALS.treated
    )
    assert analyse_risks(path)[0].reliance.over_reliance.rate == 1
    for threshold, quantifier in ((50, "no"), (5, "every")):
        results, comparisons = analyse_risks(path, threshold)
        reliance = results.reliance
        assert {
            rate.rate
            for rate in (reliance.over_reliance, reliance.rsr, reliance.accuracy_after, results.agreement)
        } == {None}
        reason = f"{quantifier} estimate reaches the threshold of {threshold}"
        assert reason in comparisons["Over-reliance: condition = True vs False"].reason
        assert summary(results).count(reason) == 1
        assert comparisons["Weight of advice"].verdict == "different"
    assert reason in report_page(results)


@pytest.mark.parametrize("advice", [CATEGORY, RISK], ids=["category", "risk"])
def test_outliers_do_not_make_a_threshold_usable(write_trials, advice):
    offset = 40 * (TRIALS.participant == 0)
    path = write_trials(TRIALS, initial=INITIAL + offset, advice=advice, final=FOLLOWING, truth=TRUTH)
    results = analyse_risks(path, 50)[0]
    assert results.reliance.over_reliance.rate is None
    assert "almost no estimate reaches the threshold of 50" in summary(results)


def test_a_rare_outcome_keeps_its_threshold(write_trials):
    truth = 100 * ((TRIALS.case == 0) & (TRIALS.participant < 8))
    path = write_trials(TRIALS, initial=INITIAL, advice=truth, final=INITIAL + truth / 2, truth=truth)
    assert analyse_risks(path, 50)[0].reliance.rair.rate == 1


def test_a_default_threshold_that_no_advised_risk_reaches_is_unusable(write_trials):
    path = write_trials(TRIALS, initial=3 * INITIAL, advice=RISK, final=2 * FOLLOWING, truth=TRUTH)
    assert "no advised value reaches the threshold of 50" in summary(analyse_risks(path, None)[0])
    assert analyse_risks(path, 50)[0].data.threshold_error is None


def test_an_effect_without_an_interval_is_in_points(write_trials):
    path = write_trials(TRIALS, initial=100 - TRUTH, advice=TRUTH, final=TRUTH, truth=TRUTH)
    assert "Accuracy rose: +100.0 points, p" in summary(analyse_risks(path)[0])


def test_estimates_that_never_change_show_no_reliance_at_any_threshold(write_trials):
    path = write_trials(TRIALS, initial=INITIAL, advice=CATEGORY, final=INITIAL, truth=TRUTH)
    assert analyse_risks(path, 50)[0].reliance.over_reliance.rate == 0


@pytest.mark.parametrize(
    ("final", "expected"),
    [
        (FOLLOWING, 0),
        (np.where(TRIALS.treated, RISK, CATEGORY), 0),
        (np.where(TRIALS.participant % 3, FOLLOWING, INITIAL), 0),
        (np.where(TRIALS.treated & (TRIALS.participant > 3), FOLLOWING, INITIAL), 5 / 6),
    ],
    ids=["advised side", "exact advice", "some participants", "only the risk"],
)
def test_advice_formats_are_compared_on_a_common_scale(write_trials, final, expected):
    advice, level = np.where(TRIALS.treated, RISK, CATEGORY), np.where(TRIALS.treated, "risk", "category")
    path = write_trials(TRIALS, initial=INITIAL, advice=advice, final=final, condition=level)
    name = "Weight of advice: condition = risk vs category"
    result = analyse_risks(path)[1][name]
    assert result.estimate == pytest.approx(expected, abs=0.05)
    assert (result.verdict == "different") == (expected > 0)
    assert "common scale only with --threshold" in analyse_risks(path, None)[1][name].reason


def test_trials_without_advice_count_towards_no_measure_of_advice(write_trials):
    is_advised = TRIALS.participant < 12
    columns = {
        "initial": INITIAL,
        "final": np.where(is_advised, FOLLOWING, INITIAL),
        "truth": TRUTH,
        "agreed": np.where(is_advised, "yes", "no"),
        "initial_confidence": 3,
        "final_confidence": 3 + is_advised * INITIAL / 10,
    }
    advice = np.where(is_advised, CATEGORY.astype(str), "")
    path = write_trials(TRIALS, advice=advice, condition=is_advised, **columns)
    actual, actual_comparisons = analyse_risks(path)
    expected, expected_comparisons = analyse_risks(path, exclude_participants=tuple(map(str, range(12, 24))))
    for measure in ("reliance", "agreement", "weight_of_advice"):
        assert getattr(actual, measure) == getattr(expected, measure)
    for name in ("Change in accuracy", "Change in confidence"):
        assert actual_comparisons[name].estimate == pytest.approx(expected_comparisons[name].estimate)
    assert actual_comparisons["Change in accuracy without advice"].estimate == 0
    assert actual_comparisons["Final accuracy: condition = True vs False"].n == len(is_advised)


def test_accuracy_is_given_by_advice_and_at_the_real_error_rate(write_trials):
    is_right = np.random.default_rng(2).random(len(TRUTH)) < 0.7
    initial = np.where(is_right == (TRUTH == 100), 28, 12)
    path = write_trials(TRIALS, initial=initial, advice=CATEGORY, final=FOLLOWING, truth=TRUTH)
    results, comparisons = analyse_risks(path, advice_accuracy=0.9)
    assert [accuracy.after for accuracy in results.accuracy] == pytest.approx([1, 0, 0.9])
    gain, loss = 1 - is_right[IS_CORRECT].mean(), -is_right[~IS_CORRECT].mean()
    subsets = ("with right advice", "with wrong advice", "at the model's real error rate of 10.0%")
    estimates = [comparisons[f"Change in accuracy {subset}"].estimate for subset in subsets]
    assert estimates == pytest.approx([gain, loss, 0.9 * gain + 0.1 * loss])
    assert "Accuracy at the model's real error rate of 10.0% rose" in summary(results)
    assert "Accuracy fell" not in summary(results) + summary(analyse_risks(path)[0])
