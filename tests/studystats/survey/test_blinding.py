"""In no design does the truth, advice that is not due, or another arm's content reach the browser.

Twin apps serve the same participant from the same database, with other truths or other advice. A page that
must not depend on these is identical in the twin, and one that should depend on them differs.
"""

import re
from dataclasses import replace

import pytest
from werkzeug.test import Client

from studystats.study.session import StudySession
from studystats.survey.app import create_app

ARMS, TIMINGS = {"assistance": ["unaided", "aided"]}, {"timing": ["after", "with", "request"]}
CONFIDENCE = {"model_confidence": ["hidden", "shown"]}
DESIGNS = {
    "between": {"conditions": ARMS | {"accuracy": "told"}, "unaided_instructions": "Judge alone."},
    "within": {"conditions": ARMS | {"within": "assistance"}},
    "timing": {"conditions": TIMINGS | {"within": "timing"}, "cases_per_participant": 6},
    "confidence": {"conditions": CONFIDENCE},
    "crossover": {"conditions": ARMS, "washout_days": 0},
    "time limit": {"conditions": {"time_limit": 10}, "cases_per_participant": 3},
    "combined": {
        "conditions": ARMS
        | CONFIDENCE
        | {"timing": "request", "time_limit": 10, "within": "model_confidence"},
        "washout_days": 0,
        "practice_cases": ["hidden-00", "hidden-03"],
    },
}
OTHER_CLASS = {"high": "low", "low": "high", "normal": "CHF", "CHF": "pneumonia", "pneumonia": "normal"}


def change_class(value):
    return OTHER_CLASS.get(value) or str(int(value) + 1)


def change_advice(case):
    material = replace(
        case.material,
        findings=dict.fromkeys(case.material.findings, 0.9),
        contributions={name: -value for name, value in case.material.contributions.items()},
        head=None,
        maps={},
        risk=case.material.risk and 55,
        example={},
        model_confidence=51,
    )
    return replace(case, advice=change_class(case.advice), material=material)


def create_twin(session, change_case):
    study = replace(
        session.study, cases={name: change_case(case) for name, case in session.study.cases.items()}
    )
    return Client(create_app(StudySession(study, session.database, session.clock), "key"))


@pytest.mark.parametrize(
    ("task", "design"),
    [
        *(("diagnosis", design) for design in DESIGNS),
        ("estimate", "timing"),
        ("estimate", "between"),
        ("quantity", "combined"),
    ],
)
def test_a_browser_gets_only_what_is_due(open_design, task, design):
    changes = {"cases_per_participant": 2} | DESIGNS[design]
    changes["conditions"] = changes["conditions"] | {
        "explanation": "maps" if task == "diagnosis" else "contribution"
    }
    questions = [
        {"name": "trust:faith", "text": "Faith in advice", "type": "agreement"},
        {"name": "sure", "text": "Sure?", "type": "scale", "when": "answer"},
    ]
    site = open_design(task, questions=questions, **changes)
    other_truth = create_twin(site.session, lambda case: replace(case, truth=change_class(case.truth)))
    other_advice = create_twin(site.session, change_advice)
    for _ in range(2):
        visitor = site.join_study()
        trials = site.session.database.find_participant(visitor.path.rpartition("/")[2]).trials
        pages = []
        for kind, levels, form in iter_expected_pages(trials):
            # Pass the pages that belong to no case.
            while (
                not (is_case := re.search(r"<h1>(Practice c|C)ase \d", visitor.page))
                and "<form" in visitor.page
            ):
                visitor.open_page()
                assert (
                    other_truth.get(visitor.path).text == other_advice.get(visitor.path).text == visitor.page
                )
                pages.append(visitor.page)
                visitor.submit_form({"question-0": "1"})
            page = visitor.open_page().page
            pages.append(page)
            assert bool(is_case) == (kind != "done")
            assert (other_truth.get(visitor.path).text != page) == (kind == "feedback")
            assert (other_advice.get(visitor.path).text != page) == (kind == "advice")
            assert ("83.5" in page) == (kind == "advice" and levels.get("model_confidence") == "shown")
            assert levels.get("model_confidence") != "hidden" or "data-heads" not in page
            index = int(re.search(r'data-page-index="(\d+)"', page)[1])
            for offset in (0, 1) if task == "diagnosis" else ():
                status = site.send_request(f"{visitor.path}/picture/{index + offset}/map-0", None, {})[0]
                assert (status == 200) == (kind == "advice" and not offset)
            if kind != "done":
                visitor.submit_form({"judgement": "1", "question-1": "1"} | form)
        text = "".join(pages)
        has_advice = any(trial.levels.get("assistance") != "unaided" for trial in trials)
        assert ("Faith in advice" in text) == ("Judge each case." in text) == has_advice
        assert ("Judge alone." in text) != has_advice and "hidden-0" not in text and "truth-" not in text
        assert ("3 times in 4" in text) == (has_advice and design == "between")


def iter_expected_pages(trials):
    """Yield the kind, the levels and the further inputs of each page of `trials`, as documented."""
    for index, trial in enumerate(trials):
        levels, timing = trial.levels, trial.levels.get("timing", "after")
        if "time_limit" in levels:
            yield "ready", levels, {}
        if "time_limit" in levels and index % 3 == 2:
            yield "case", levels, {"timed_out": "yes"}
        elif levels.get("assistance") == "unaided":
            # Asking for advice that is not on offer gets none.
            yield "case", levels, {"advice_opened": "yes"}
        elif timing == "request" and index % 2:
            yield "case", levels, {}
        else:
            if timing != "with":
                yield "case", levels, {"advice_opened": "yes"}
            yield "advice", levels, {}
        if trial.is_practice:
            yield "feedback", levels, {}
    yield "done", {}, {}
