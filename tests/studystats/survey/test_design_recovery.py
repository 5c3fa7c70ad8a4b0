"""Participants with a planted behaviour answer through the web app, and the default analysis recovers it.

They react only to what their pages show. Each design is run with an effect and without one.
"""

import random
import re
from statistics import NormalDist, mean

import pytest

from studystats import analyse, summary

ARMS = {"assistance": ["unaided", "aided"]}
CASE_COUNT, PARTICIPANT_COUNT = 12, 8
ERROR_EFFECT = -6
# The settings, and the part of a case's last page that marks the second level.
DESIGNS = {
    "between": ({"conditions": ARMS, "unaided_instructions": "Judge."}, "card advice"),
    "within": ({"conditions": ARMS | {"within": "assistance"}}, "card advice"),
    "timing": ({"conditions": {"timing": ["with", "after"], "within": "timing"}}, "Your first was"),
    "confidence": (
        {
            "conditions": {
                "model_confidence": ["hidden", "shown"],
                "timing": "with",
                "within": "model_confidence",
            }
        },
        "83.5%",
    ),
}
with_and_without_effect = pytest.mark.parametrize("has_effect", [True, False])


def run_participants(site, fill_page, count=PARTICIPANT_COUNT):
    """Submit `fill_page(visitor, participant_index, rng)` on each page of `count` participants."""
    rng = random.Random(0)
    for index in range(count):
        visitor = site.join_study()
        while "<form" in visitor.page:
            site.clock.now += rng.uniform(2, 4)
            assert visitor.submit_form(fill_page(visitor, index, rng)).status == 200


def estimate_age(visitor, index, rng, extra_error=0):
    """Return a form whose absolute error is about 15 plus `extra_error`, with random effects."""
    if "feature-table" not in visitor.page:
        return {}
    number = visitor.get_case_number()
    error = 14 + index % 3 + number % 2 + rng.gauss(0, 2) + extra_error
    return {"judgement": f"{80 + 3 * number + rng.choice([-1, 1]) * error:.2f}"}


def check_effect(results, outcome, expected):
    [comparison] = [
        each
        for each in results.comparisons
        if each.outcome == outcome and each.family.startswith("conditions")
    ]
    assert comparison.ci[0] <= expected <= comparison.ci[1]
    assert comparison.verdict == ("different" if expected else "inconclusive")
    return comparison


@pytest.fixture
def open_study(open_design):
    def open_site(task="quantity", count=CASE_COUNT, **changes):
        return open_design(task, count=count, **{"cases_per_participant": count} | changes)

    return open_site


@with_and_without_effect
@pytest.mark.parametrize("design", DESIGNS)
def test_an_effect_on_the_error(open_study, design, has_effect):
    settings, marker = DESIGNS[design]
    site, effect = open_study(**settings), ERROR_EFFECT * has_effect
    run_participants(
        site,
        lambda visitor, *rest: estimate_age(visitor, *rest, effect * (marker in visitor.page)),
        12 if design == "between" else PARTICIPANT_COUNT,
    )
    results = analyse(site.directory)
    comparison = check_effect(results, "error", effect)
    if design != "confidence":
        # These designs have no weight of advice on one side, so the error is their main outcome.
        assert comparison.family == "conditions"
        assert not [each.name for each in results.comparisons if "no trials" in (each.reason or "")]


@with_and_without_effect
def test_requests_for_advice(open_study, has_effect):
    site = open_study(
        conditions={"timing": "request", "time_limit": ["unlimited", 60], "within": "time_limit"}
    )

    def fill_page(visitor, index, rng):
        probability = 0.8 - 0.5 * has_effect * ("Seconds left" in visitor.page)
        wants_advice = "advice_opened" in visitor.page and rng.random() < probability
        return {"advice_opened": "yes"} if wants_advice else estimate_age(visitor, index, rng)

    run_participants(site, fill_page)
    results = analyse(site.directory)
    comparison = check_effect(results, "advice_opened", -0.5 * has_effect)
    # Agreement is with the advice that was opened, and accuracy is of every case.
    opened_count = round(sum(comparison.means.values()) * results.data.trials / 2)
    assert results.agreement.n == opened_count < check_effect(results, "error", 0).n == results.data.trials


@with_and_without_effect
def test_timeouts_and_workload(open_study, has_effect):
    workload = {"name": "workload", "text": "Workload?", "type": "number", "when": "block"}
    conditions = {"timing": "with", "time_limit": [60, 10], "within": "time_limit"}
    site, is_hurried = open_study(conditions=conditions, questions=[workload]), {}

    def fill_page(visitor, index, rng):
        if limit := re.search(r"You have (\d+) seconds", visitor.page):
            is_hurried[index] = has_effect and limit[1] == "10"
        elif "Workload?" in visitor.page:
            return {"question-0": f"{30 + 2 * index + 20 * is_hurried[index] + rng.gauss(0, 4):.1f}"}
        elif "Seconds left" in visitor.page and rng.random() < 0.1 + 0.45 * is_hurried[index]:
            site.clock.now += 70
        return estimate_age(visitor, index, rng)

    run_participants(site, fill_page)
    results = analyse(site.directory)
    rate = mean(check_effect(results, "timed_out", 0.45 * has_effect).means.values())
    assert re.search(f"Timed out +{rate:.1%} of 96 trials", summary(results))
    assert check_effect(results, "workload", 20 * has_effect).n == 2 * PARTICIPANT_COUNT
    check_effect(results, "error", 0)


@with_and_without_effect
def test_a_crossover_with_ratings(open_study, has_effect):
    questions = [
        {"name": name, "text": name, "type": "number", "when": "answer"} for name in ("rating", "confidence")
    ]
    site = open_study(
        "estimate", 20, conditions=ARMS | {"timing": "with"}, washout_days=0, questions=questions
    )
    unaided, aided = 0.3, 0.3 + 2 * has_effect
    confidences = {False: [], True: []}

    def fill_page(visitor, index, rng):
        if "feature-table" not in visitor.page:
            return {}
        has_advice, is_positive = "card advice" in visitor.page, visitor.get_case_number() % 4 in (0, 3)
        rating = f"{45 + 8 * (rng.gauss(0, 1) + (aided if has_advice else unaided) * is_positive):.1f}"
        confidence = f"{50 + index + 10 * has_effect * has_advice + rng.gauss(0, 5):.1f}"
        confidences[has_advice].append(float(confidence))
        return {"judgement": rating, "question-0": rating, "question-1": confidence}

    run_participants(site, fill_page, 5)
    results = analyse(site.directory)
    estimate = next(each.estimate for each in results.comparisons if each.outcome == "final confidence")
    assert estimate == pytest.approx(mean(confidences[True]) - mean(confidences[False]), abs=0.01)
    check_effect(results, "final confidence", 10 * has_effect)
    [comparison] = [each for each in results.readers.comparisons if each.measure == "auc"]
    # The binormal AUC at a separation d is Phi(d / sqrt(2)).
    expected = NormalDist(0, 2**0.5).cdf(aided) - NormalDist(0, 2**0.5).cdf(unaided)
    assert comparison.ci[0] <= expected <= comparison.ci[1]
    assert comparison.verdict == ("different" if has_effect else "inconclusive")


@with_and_without_effect
def test_practice_and_inattentive_participants_do_not_bias_the_result(open_study, has_effect):
    questions = [
        {"name": "screening:a", "text": "Screen", "type": "scale", "accept": [5, 10]},
        {"name": "attention:a", "text": "Check", "type": "scale", "accept": 3, "after_case": 9},
    ]
    conditions = ARMS | {"timing": "with", "within": "assistance"}
    practice = ["hidden-00", "hidden-01"]
    site = open_study(
        conditions=conditions, questions=questions, practice_cases=practice, cases_per_participant=10
    )
    effect = ERROR_EFFECT * has_effect

    def fill_page(visitor, index, rng):
        is_careless = index in (1, 2, 3)
        shift = 40 if is_careless or "Practice case" in visitor.page else effect
        checks = {"question-0": "4" if index == 0 else "5", "question-1": "2" if is_careless else "3"}
        return checks | estimate_age(visitor, index, rng, shift * ("card advice" in visitor.page))

    run_participants(site, fill_page, 12)
    results = analyse(site.directory)
    check_effect(results, "error", effect)
    assert list(results.data.dropped.values()) == [1, 3 * 12, 8 * 2]
    with (site.directory / "responses.toml").open("w") as plan:
        plan.write("[exclude]\nwhere = { attention_failed = [] }")
    assert analyse(site.directory).data.participants == 11


def test_advice_against_none_at_the_real_error_rate(open_study):
    model = {"outcome": "diabetes", "advice_accuracy": 0.9}
    site = open_study("estimate", 16, conditions=ARMS | {"timing": "with"}, washout_days=0, model=model)

    def fill_page(visitor, _, rng):
        if "feature-table" not in visitor.page:
            return {}
        is_high = (visitor.get_case_number() % 4 in (0, 3)) == (rng.random() < 0.6)
        if "card advice" in visitor.page and rng.random() < 0.8:
            is_high = "High risk" in visitor.page
        return {"judgement": "80" if is_high else "20"}

    run_participants(site, fill_page)
    results = analyse(site.directory)
    actual = [each for each in results.comparisons if re.match("Final accuracy.*: assistance", each.name)]
    # Following 80% of the advice gains 0.8 * 0.4 where it is right, and loses 0.8 * 0.6 where it is wrong.
    for comparison, expected in zip(actual, [-0.08, 0.32, -0.48, 0.9 * 0.32 - 0.1 * 0.48], strict=True):
        assert comparison.ci[0] <= expected <= comparison.ci[1]
    assert (
        "real error rate of 10.0% is higher with assistance = aided"
        in summary(results).split("Other findings")[0]
    )
