"""What each design shows, stores and exports."""

import re
from collections import Counter

import pytest

from studystats import (
    analyse,
    collect_responses,
    export_study,
    read_responses,
    read_study,
    simulate_study,
    study_status,
)
from studystats.common.errors import InputError
from studystats.study.design.counterbalancing import list_cells, plan_trials

ARMS = {"assistance": ["unaided", "aided"]}
SCALE = {"text": "How much?", "type": "scale"}
SCREENING = {
    "name": "screening:clinician",
    "text": "Do you treat patients?",
    "type": "choice",
    "choices": ["Yes", "No"],
    "accept": "Yes",
}
DAY = 86_400


def read_rows(site, *names):
    responses = collect_responses(site.directory)
    return [tuple(row[responses.columns.index(name)] for name in names) for row in responses.rows]


def test_an_unaided_answer_is_final_and_has_no_advice(open_design):
    conditions = ARMS | {"explanation": ["contribution", "example"], "within": ["assistance"]}
    site = open_design("estimate", conditions=conditions, cases_per_participant=2)
    site.join_study().finish_study()
    rows = {
        level: rest
        for level, *rest in read_rows(
            site, "condition:assistance", "initial", "final", "advice", "condition:explanation"
        )
    }
    assert rows["unaided"] == ["", "1", "", ""]
    assert rows["aided"][:2] == ["1", "1"] and all(rows["aided"])


def test_an_unaided_reader_is_asked_for_a_diagnosis(open_design):
    site = open_design("diagnosis", conditions={"assistance": "unaided"}, cases_per_participant=1)
    visitor = site.join_study().submit_form()
    assert "What is your diagnosis?" in visitor.page and "model" not in visitor.page
    assert "Thank you" in visitor.submit_form({"judgement": "3", "other": "TB"}).page
    assert read_rows(site, "final", "final_other", "agreed", "model:Edema") == [("other", "TB", "", "")]


@pytest.mark.parametrize(
    ("task", "conditions", "expected"),
    [
        ("estimate", {}, ["give a final estimate"]),
        ("diagnosis", {}, ["whether you agree"]),
        ("estimate", {"timing": "request"}, ["can ask to see"]),
        (
            "estimate",
            ARMS | {"timing": "with", "within": "assistance"},
            ["some cases", "no advice", "some cases", "together with"],
        ),
    ],
)
def test_the_instructions_say_when_the_advice_comes(open_design, task, conditions, expected):
    site = open_design(task, conditions=conditions, instructions="Judge. {advice}", cases_per_participant=2)
    pattern = (
        "give a final estimate|whether you agree|can ask to see|some cases|no advice|together with|{advice}"
    )
    assert re.findall(pattern, site.join_study().page) == expected


def test_a_request_is_recorded_with_its_time_and_discards_the_entries(open_design):
    site = open_design(conditions={"timing": "request"}, cases_per_participant=2)
    visitor = site.join_study().submit_form()
    site.clock.now += 7
    assert "card advice" in visitor.submit_form({"advice_opened": "yes", "judgement": "11"}).page
    site.clock.now += 3
    assert "Case 2" in visitor.submit_form({"judgement": "22"}).page
    site.clock.now += 5
    assert "Thank you" in visitor.submit_form({"judgement": "33"}).page
    actual = read_rows(site, "final", "measure:advice_opened", "seconds_to_open", "seconds")
    assert actual == [("22", "yes", "7.0", "10.0"), ("33", "no", "", "5.0")]
    assert [bool(advice) for (advice,) in read_rows(site, "advice")] == [True, False]


def test_the_server_enforces_one_time_limit_for_both_pages(open_design, make_site):
    site = open_design(conditions={"time_limit": 20})
    visitor = site.join_study().submit_form()

    def submit_late_answer(seconds, **form):
        site.clock.now += seconds
        return visitor.submit_form({"judgement": "40"} | form).page

    assert "feature-table" not in visitor.page and 'data-seconds-left="20' in submit_late_answer(3_600)
    assert 'data-seconds-left="8' in submit_late_answer(12)
    assert "ran out" in submit_late_answer(11)
    submit_late_answer(0)
    assert "ran out" in submit_late_answer(23) and "Case 3" in visitor.page
    submit_late_answer(0)
    submit_late_answer(5)
    assert "ran out" not in submit_late_answer(60, delay="50")
    submit_late_answer(0)
    # Neither a reload nor a restart resets the clock.
    site.clock.now += 15
    assert 'data-seconds-left="5' in visitor.open_page().page
    assert (
        'data-seconds-left="4' in make_site(site.directory, site.clock.now + 1).visit_link(visitor.path).page
    )
    submit_late_answer(5, timed_out="yes")
    assert read_rows(site, "initial", "final", "measure:timed_out", "seconds") == [
        ("40", "", "yes", "20.0"),
        ("", "", "yes", "20.0"),
        ("40", "40", "no", "15.0"),
        ("", "", "yes", "20.0"),
    ]


def test_a_crossover_repeats_the_cases_in_both_orders(make_design):
    conditions = ARMS | {"explanation": ["contribution", "example"]}
    study = read_study(make_design(conditions=conditions, washout_days=7, cases_per_participant=8))
    first_levels = Counter()
    for cell in list_cells(study.settings):
        trials = plan_trials(study, cell, 0)
        first, second = ([trial.case for trial in part] for part in (trials[:8], trials[8:]))
        assert sorted(first) == sorted(second) == list(study.cases)
        assert len({(trial.session, trial.levels["assistance"]) for trial in trials}) == 2
        assert trials[0].levels["assistance"] != trials[8].levels["assistance"]
        first_levels[trials[0].levels["assistance"]] += 1
    assert first_levels == {"unaided": 4, "aided": 4}


def test_the_link_enforces_the_washout(open_design, make_site):
    site = open_design(conditions=ARMS, washout_days=14, cases_per_participant=2)
    visitor = site.join_study().finish_study()
    assert "from 2027-01-29 08:00 UTC" in visitor.page
    site.clock.now += 14 * DAY - 1
    # The withdrawal page has a valid ticket for the current page.
    visitor.open_page(f"{visitor.path}/withdraw").submit_form()
    assert "Between the two sessions" in visitor.page and "<form" not in visitor.page
    status = study_status(site.directory)
    assert (status.in_washout, status.idle, status.dropouts) == (1, 0, {})
    visitor = make_site(site.directory, site.clock.now + 1).visit_link(visitor.path)
    assert "Case 1 of 2" in visitor.submit_form().page and "Thank you" in visitor.finish_study().page
    assert read_rows(site, "order", "session") == [("1", "1"), ("2", "1"), ("1", "2"), ("2", "2")]


@pytest.mark.parametrize(
    ("task", "feedback"),
    [
        ("estimate", "did not develop diabetes"),
        ("diagnosis", "answer: CHF"),
        ("quantity", "answer: 83 months"),
    ],
)
def test_practice_has_feedback_and_leaves_the_pool(open_design, task, feedback):
    site = open_design(task, practice_cases=["hidden-01"], cases_per_participant=7)
    visitor = site.join_study().submit_form()
    assert "Practice case 1 of 1" in visitor.page
    assert re.search(
        f"<strong>.*{feedback}", visitor.submit_form({"judgement": "1"}).submit_form({"judgement": "2"}).page
    )
    visitor.finish_study()
    rows = read_rows(site, "case", "practice")
    assert (
        rows[0] == ("hidden-01", "yes") and {flag for _, flag in rows[1:]} == {"no"} and len(dict(rows)) == 8
    )


def test_screening_ends_the_study_and_frees_the_slot(open_design):
    site = open_design(questions=[SCREENING], cases_per_participant=2)
    visitor = site.join_study().submit_form({"question-0": "1"})
    assert "for other participants" in visitor.page
    assert visitor.open_page(f"{visitor.path}/withdraw").submit_form().status == 403
    site.join_study().submit_form({"question-0": "0"}).finish_study()
    assert [each.assignment.slot for each in site.session.database.list_participants()] == [0, 0]
    rows = read_rows(site, "screened_out", "screening:clinician", "final", "finished")
    assert sorted(rows) == [("no", "Yes", "1", "yes")] * 2 + [("yes", "No", "", "no")]
    status = study_status(site.directory)
    assert (status.consented, status.completed, status.screened_out, status.in_progress) == (2, 1, 1, 0)
    assert analyse(site.directory).data.dropped == {"rows where screened_out is yes": 1}


def test_questions_come_at_their_moments_and_in_their_conditions(open_design):
    questions = [
        {
            "name": "about:tools",
            "text": "Which?",
            "type": "multiple",
            "choices": ["A", "B", "C"],
            "when": "start",
        },
        SCALE | {"name": "confidence", "when": "answer"},
        SCALE | {"name": "trust", "when": "block"},
        SCALE | {"name": "workload", "when": "block", "only": {"assistance": "unaided"}},
    ]
    conditions = ARMS | {"within": "assistance"}
    site = open_design(conditions=conditions, questions=questions, cases_per_participant=4)
    visitor = site.join_study().submit_form()
    assert visitor.submit_form().status == 422
    visitor.submit_form({"question-0-0": "yes", "question-0-2": "yes"})
    while "<form" in visitor.page:
        confidence = "9" if "card advice" in visitor.page else "4"
        visitor.submit_form(
            {"judgement": "1", "question-1": confidence, "question-2": "6", "question-3": "7"}
        )
    assert set(read_rows(site, "about:tools/A", "about:tools/B", "about:tools/C")) == {("yes", "no", "yes")}
    names = ("initial:confidence", "measure:final confidence", "measure:trust", "measure:workload")
    assert Counter(read_rows(site, *names)) == {("4", "9", "6", ""): 2, ("", "4", "", "7"): 2}
    assert read_rows(site, "block") == [("1",), ("1",), ("2",), ("2",)]


@pytest.mark.parametrize("task", ["estimate", "diagnosis", "quantity"])
def test_all_designs_together_are_previewed_simulated_and_analysed(open_design, tmp_path, task):
    conditions = ARMS | {
        "timing": ["after", "with", "request"],
        "time_limit": 30,
        "model_confidence": "shown",
    }
    rating = (
        SCALE | {"name": "rating", "when": "answer"} | ({"positive": "CHF"} if task == "diagnosis" else {})
    )
    check = {"name": "attention:agree", "text": "Agree.", "type": "agreement", "accept": 2, "after_case": 2}
    site = open_design(
        task,
        conditions=conditions | {"within": "timing"},
        washout_days=1,
        practice_cases=["hidden-00", "hidden-03"],
        cases_per_participant=6,
        questions=[
            SCREENING | {"accept": "No"},
            rating,
            check,
            SCALE | {"name": "workload", "when": "block"},
        ],
    )
    assert "Your answers are saved" in site.visit_link("/preview/key/0/0").finish_study().page
    results = analyse(simulate_study(site.directory, tmp_path / "rehearsal", participants=5))
    assert results.data.trials == 12 * results.data.participants >= 48
    assert results.data.dropped["rows where practice is yes"] == 2 * results.data.participants


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"conditions": ARMS}, "'unaided_instructions' is missing"),
        ({"unaided_instructions": "Judge."}, "only for an arm that is unaided"),
        ({"washout_days": 7}, "'washout_days' makes a crossover, which needs assistance"),
        ({"conditions": {"timing": "later"}}, "'timing' takes one or more of: after, with, request"),
        ({"conditions": {"time_limit": [0]}}, "'time_limit' must be whole seconds"),
        ({"conditions": {"model_confidence": "hidden", "advice": "risk"}}, "a risk shows it"),
        ({"practice_cases": ["hidden-1"]}, "'hidden-1', which is not a case. Did you mean"),
        ({"practice_cases": ["hidden-01"], "cases_per_participant": 8}, "7 cases besides practice_cases"),
        ({"questions": [SCREENING | {"accept": "Maybe"}]}, "'accept' must be some, but not all"),
        ({"questions": [SCALE | {"name": "attention:a"}]}, "'accept' must give the answers that pass"),
        ({"questions": [SCALE | {"name": "attention:a", "accept": 11}]}, "from 0 to 10"),
        ({"questions": [SCALE | {"name": "about:a", "when": "block"}]}, "must have no colon"),
        ({"questions": [SCALE | {"name": "about:a", "after_case": 5}]}, "at most 4"),
        ({"questions": [SCALE | {"name": "about:a", "only": {"timing": "with"}}]}, "'only' names 'timing'"),
        (
            {"questions": [SCALE | {"name": "about:a", "only": {"advice": "risk"}}]},
            "one or more of: category",
        ),
        ({"timing": "with"}, "'timing' is not a setting here. Move it under [conditions]"),
        ({"conditions": {"within": "assistance"}}, "'within' names 'assistance', which has no levels"),
        ({"questions": [SCALE | {"name": "attention:a", "accept": [0, 10]}]}, "some, but not all"),
        ({"questions": [SCALE | {"name": "final trust", "when": "block"}]}, "must not start with 'final'"),
        (
            {
                "conditions": ARMS | {"within": "assistance"},
                "questions": [
                    SCALE | {"name": "about:a", "only": {"assistance": "unaided", "advice": "category"}}
                ],
            },
            "'only' matches no case",
        ),
        ({"panel": {"completion_code": "A", "session_code": "B"}}, "only for a crossover"),
        ({"panel": {"completion_code": "A", "screened_code": "A"}}, "which pays in full"),
        ({"panel": {}}, "'completion_url' or 'completion_code' is needed"),
        ({"panel": {"completion_url": "javascript:alert(1)"}}, "https:// address"),
        ({"panel": {"completion_code": "A"}, "questions": [SCREENING]}, "'screened_code' is needed"),
    ],
)
def test_a_bad_setting_gets_one_message(make_design, changes, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        read_study(make_design(**changes))
    assert len(error.value.problems) == 1


def test_a_question_may_have_the_name_of_a_factor(make_design, tmp_path):
    choice = {"text": "Which?", "type": "choice", "choices": ["b", "a"]}
    questions = [choice | {"name": "about:accuracy"}, choice | {"name": "about:timing"}]
    questions.append(SCALE | {"name": "about:explanation"})
    conditions = {"timing": ["with", "after"], "explanation": ["none", "contribution"]}
    directory = make_design(conditions=conditions, questions=questions)
    rehearsal = simulate_study(directory, tmp_path / "rehearsal", participants=6)
    responses = read_responses(rehearsal)
    assert responses.conditions["timing"].levels == ("with", "after")
    assert responses.traits["timing"].levels == responses.traits["accuracy"].levels == ("b", "a")
    assert analyse(rehearsal).comparisons


def test_skipped_pages_survive_a_kill_and_withdrawal_purges_them(make_design, start_server):
    conditions = ARMS | {"timing": "request", "time_limit": 600}
    directory = make_design(
        conditions=conditions, washout_days=1, questions=[SCREENING], cases_per_participant=2
    )
    server = start_server(directory)
    visitors = [
        server.visit_link(server.links["Open link"]).submit_form({"consent": "yes"}) for _ in range(4)
    ]
    visitors[0].submit_form({"question-0": "1"})
    for visitor, form in zip(
        visitors[1:], [{"timed_out": "yes"}, {"judgement": "5"}, {"judgement": "6"}], strict=True
    ):
        visitor.submit_form({"question-0": "0"}).submit_form().submit_form().submit_form(form)
    visitors[3].finish_study()
    server.stop_server()
    server = start_server(directory)
    assert [server.visit_link(visitor.path).page.count("<form") for visitor in visitors] == [0, 1, 1, 0]
    export_path = export_study(directory).responses
    assert len(export_path.read_text().splitlines()) == 1 + 5
    for visitor in visitors:
        assert "You have withdrawn" in server.visit_link(f"{visitor.path}/withdraw").submit_form().page
    assert not export_path.exists()
    assert b'screening:clinician": ' not in b"".join(
        path.read_bytes() for path in directory.glob("*.sqlite*")
    )


def test_a_design_cannot_change_under_its_responses(open_design, make_design):
    site = open_design(conditions=ARMS, washout_days=14)
    site.join_study()
    make_design(conditions=ARMS, washout_days=1)
    with pytest.raises(InputError, match="washout_days was 14"):
        study_status(site.directory)
