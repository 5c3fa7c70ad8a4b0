"""A behaviour is planted in a study's web app, and study-stats must report it."""

import html
import json
import math
import random
import re
import tomllib
from urllib.parse import urlsplit

import pytest
import tomli_w
from click.testing import CliRunner

from studystats import invite, read_study
from studystats.cli import stats
from studystats.study.database import open_database
from studystats.study.session import StudySession
from studystats.survey.app import create_app

# The probability of following (right, wrong) advice. No behaviour depends on the condition.
BEHAVIOURS = {
    "always follows": (1, 1),
    "never follows": (0, 0),
    "follows only right advice": (1, 0),
    "no effect": (0.5, 0.5),
}
# The options of the study's command, the conditions to put in study.toml, and the participant count.
DESIGNS = {
    "gdm default": ([], {}, 2),
    "gdm paper": (["--preset", "paper"], {}, 2),
    "gdm conditions": (
        ["--count", "10"],
        {
            "explanation": ["contribution", "example", "both", "group", "none"],
            "advice": ["category", "risk"],
            "accuracy": ["hidden", "told"],
            "within": ["explanation", "advice"],
        },
        6,
    ),
    "cxr default": (["--count", "6"], {}, 2),
    "cxr paper": (["--preset", "paper"], {}, 2),
    "cxr conditions": (
        ["--count", "6"],
        {
            "explanation": ["findings", "maps", "none"],
            "first_diagnosis": ["skipped", "asked"],
            "accuracy": ["hidden", "told"],
            "within": ["explanation", "first_diagnosis"],
        },
        6,
    ),
}


def invoke_command(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_study_directory(design, study_directory, request):
    options, conditions, _ = DESIGNS[design]
    if design.startswith("gdm"):
        from gdm.cli.study import main
    else:
        from cxrjax.cli.study import main

        options = [request.getfixturevalue("phantom_run"), *options]
    invoke_command(main, *options, "--out", study_directory)
    if conditions:
        path = study_directory / "study.toml"
        settings = tomllib.loads(path.read_text(encoding="utf-8"))
        path.write_text(tomli_w.dumps(settings | {"conditions": conditions}), encoding="utf-8")


def draw_estimate(page, category, rng):
    """Return a risk in `category`, by the threshold that `page` states, or else by 50."""
    stated = re.search(r"a risk of ([\d.]+)% or more counts as high", page)
    lowest_high = math.ceil(float(stated[1])) if stated else 50
    return lowest_high + rng.randrange(5) if category == "high" else lowest_high - 1 - rng.randrange(5)


def find_diagnosis_value(page, diagnosis):
    options = re.findall(r'name="judgement" value="(\d+)"[^>]*> <span>(.*?)</span>', page)
    return next(value for value, label in options if html.unescape(label).endswith(diagnosis))


def complete_study(client, session, link, behaviour, rng):
    """Answer every page of `link`, and yield (levels, is_advice_right, follows) for each trial.

    The participant's own opinion always differs from the advice, and is the truth if the advice is wrong.
    """
    path, participant_seed = urlsplit(link).path, rng.random()
    response = client.get(path)
    while "<form" in (page := response.text):
        inputs = re.findall(r'<input type="(?:hidden|range)" name="([^"]+)"[^>]*? value="([^"]*)"', page)
        form = {name: html.unescape(value) for name, value in inputs} | {"consent": "yes"}
        form |= dict.fromkeys(re.findall(r'name="(question-\d+)"', page), "1")
        if 'name="judgement"' in page:
            pages, index = session.locate_participant(session.database.find_participant(path.split("/")[-1]))
            trial = pages[index].trial
            case, diagnoses = session.study.cases[trial.case], session.settings.model.diagnoses
            alternatives = [name for name in diagnoses or ("low", "high") if name != case.advice]
            answer = alternatives[0] if case.correct else case.truth
            if 'class="card advice"' in page:
                follows = rng.random() < BEHAVIOURS[behaviour][not case.correct]
                yield trial.levels, case.correct, follows
                answer = case.advice if follows else answer
            if diagnoses:
                form["judgement"] = find_diagnosis_value(page, answer)
            else:
                # The seed repeats a first estimate exactly, if the participant keeps their opinion.
                form["judgement"] = draw_estimate(
                    page, answer, random.Random(f"{participant_seed} {trial.case}")
                )
        response = client.post(path, data=form, follow_redirects=True)
        assert response.status_code == 200
        path = response.request.path


def compute_follow_rate(trials, is_advice_right):
    choices = [follows for _, is_right, follows in trials if is_advice_right in (None, is_right)]
    return sum(choices) / len(choices)


@pytest.mark.parametrize("design", DESIGNS)
def test_each_planted_behaviour_is_reported(design, tmp_path, request):
    study_directory, rng = tmp_path / "study", random.Random(0)
    write_study_directory(design, study_directory, request)
    with open_database(study_directory, create=True) as database:
        session = StudySession(read_study(study_directory), database)
        client = create_app(session, "key").test_client(use_cookies=False)
        for behaviour in BEHAVIOURS:
            # The behaviours share one study, and each excludes the participants of the earlier ones.
            plan = {"exclude": {"participants": [person.id for person in database.list_participants()]}}
            (study_directory / "responses.toml").write_text(tomli_w.dumps(plan), encoding="utf-8")
            trials = [
                trial
                for link in invite(study_directory, DESIGNS[design][2])
                for trial in complete_study(client, session, link, behaviour, rng)
            ]
            report = json.loads(invoke_command(stats.main, study_directory, "--json"))
            assert_behaviour_reported(report, trials, behaviour, session.settings)


def assert_behaviour_reported(report, trials, behaviour, settings):
    right_rate, wrong_rate = (compute_follow_rate(trials, is_right) for is_right in (True, False))
    assert behaviour == "no effect" or (right_rate, wrong_rate) == BEHAVIOURS[behaviour]
    # If some trials ask for a first diagnosis, reliance is measured on those.
    asked_trials = [trial for trial in trials if trial[0].get("first_diagnosis") == "asked"] or trials
    expected = {
        "agreed_with_right_advice": right_rate,
        "agreed_with_wrong_advice": wrong_rate,
        "over_reliance": compute_follow_rate(asked_trials, False),
        "self_reliance": 1 - compute_follow_rate(asked_trials, True),
    }
    actual = {name: report["reliance"][name]["rate"] for name in expected}
    assert actual == pytest.approx(expected), behaviour
    assert report["data"]["trials"] == len(trials)
    if behaviour == "never follows" and settings.task == "estimate":
        assert report["weight_of_advice"]["mean_absolute"] == 0

    comparisons = [item for item in report["comparisons"] if item["family"].startswith("conditions")]
    actual = {
        level: mean
        for item in comparisons
        if item["outcome"] == "agreement"
        for level, mean in item["means"].items()
    }
    expected = {
        f"{factor} = {level}": compute_follow_rate(
            [trial for trial in trials if trial[0][factor] == level], None
        )
        for factor in settings.varied
        for level in settings.conditions[factor]
    }
    assert actual == pytest.approx(expected), behaviour
    # The pages' durations are the test machine's, and not planted.
    assert [
        item["claim"]
        for item in comparisons
        if item["verdict"] == "different" and item["outcome"] != "seconds"
    ] == [], behaviour
