"""What participants see of the advice, and the threshold at which they are scored."""

import json
import math
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from studystats import (
    Candidate,
    Material,
    Model,
    StudyOptions,
    collect_responses,
    read_study,
    study_status,
    write_study,
)
from studystats.common.errors import InputError
from studystats.study.tasks.contact_sheet import write_contact_sheet

THRESHOLD_TEXT = "a risk of 12.5% or more counts as high"
# The contributions of the age to four risks; the weight's is always 0.2.
CONTRIBUTIONS = (1.6, 0.4, -0.3, -0.8)
RISKS = [round(100 / (1 + 9 * math.exp(-value - 0.2))) for value in CONTRIBUTIONS]


def write_risk_study(
    out, *, preset="default", baseline=10, has_risks=True, age_contributions=CONTRIBUTIONS, risks=RISKS
):
    candidates = [
        Candidate(str(index), "high" if index < 2 else "low", "low" if index % 2 else "high")
        for index in range(4)
    ]

    def describe_cases(indices):
        for index in indices:
            yield Material(
                risk=risks[index] if has_risks else None,
                features={"Age": f"{20 + index} years", "Weight": "80 kg"},
                contributions={"Age": age_contributions[index], "Weight": 0.2},
                example={"Age": "61 years", "Weight": "82 kg"},
            )

    model = Model(outcome="sepsis", threshold=12.5, baseline=baseline)
    write_study(out, model, candidates, describe_cases, simulated=True, options=StudyOptions(preset, 4))
    return out


def edit_settings(study_directory, old, new):
    path = study_directory / "study.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def read_final_pages(site):
    """Answer every case, and return its page with the advice by case number."""
    visitor, pages = site.visit_invitation().start_study(), {}
    while "Case " in visitor.page:
        pages[visitor.get_case_number()] = visitor.submit_form({"judgement": "1"}).page
        visitor.submit_form({"judgement": "1"})
    return pages


def read_bars(page):
    return [
        tuple(map(float, bar)) for bar in re.findall(r'<rect x="([\d.]+)%" y="15%" width="([\d.]+)%', page)
    ]


@pytest.mark.parametrize(
    ("preset", "has_risks", "shows_risk", "threshold"),
    [("default", True, True, 12.5), ("default", False, False, 12.5), ("paper", True, False, 50)],
)
def test_estimates_are_scored_at_the_threshold_that_is_shown(
    tmp_path, make_site, preset, has_risks, shows_risk, threshold
):
    study_directory = write_risk_study(tmp_path / "study", preset=preset, has_risks=has_risks)
    site = make_site(study_directory)
    visitor = site.visit_invitation()
    instructions, first_page = visitor.submit_form({"consent": "yes"}).page, visitor.submit_form().page
    pages = read_final_pages(site)
    for page in (instructions, first_page, *pages.values()):
        assert (THRESHOLD_TEXT in page) == ("12.5%" in page) == (preset == "default")
    for index, page in pages.items():
        assert (f"risk of sepsis: {RISKS[index]}%" in page) == shows_risk
        assert "<circle" not in page or preset == "default"
    assert collect_responses(study_directory).spec["scale"]["threshold"] == threshold


def test_a_missing_value_is_labelled_unless_the_study_began_without_labels(tmp_path, make_site):
    study_directory = write_risk_study(tmp_path / "study")
    path = study_directory / "cases.csv"
    path.write_text(path.read_text().replace("20 years,80 kg", "20 years,"))
    edit_settings(study_directory, '["contribution", "example"]', '["contribution"]')
    # The second site opens a study that has a participant.
    for _ in range(2):
        assert ", Weight (not recorded)." in read_final_pages(make_site(study_directory))[0]
    with closing(sqlite3.connect(study_directory / "responses.sqlite")) as connection, connection:
        connection.execute("DELETE FROM facts WHERE name = 'labels_missing_values'")
    assert ", Weight." in read_final_pages(make_site(study_directory))[0]


def test_hiding_the_threshold_is_refused_once_it_was_shown(tmp_path, make_site):
    study_directory = write_risk_study(tmp_path / "study", has_risks=False)
    make_site(study_directory).visit_invitation().start_study()
    edit_settings(study_directory, "show_threshold = true", "show_threshold = false")
    with pytest.raises(InputError, match="would change their meaning"):
        make_site(study_directory)


@pytest.mark.parametrize("baseline", [None, 10])
def test_bars_have_one_scale_and_lead_from_the_baseline_to_the_advice(tmp_path, make_site, baseline):
    study_directory = write_risk_study(tmp_path / "study", baseline=baseline)
    edit_settings(study_directory, '["contribution", "example"]', '["contribution"]')
    pages = read_final_pages(make_site(study_directory))
    scale = read_bars(pages[0])[0][1] / CONTRIBUTIONS[0]
    for index, value in enumerate(CONTRIBUTIONS):
        (age_start, age_length), (weight_start, weight_length) = read_bars(pages[index])
        assert (age_length, weight_length) == pytest.approx((scale * abs(value), scale * 0.2), abs=0.1)
        age_ends = (age_start, age_start + age_length)[:: 1 if value > 0 else -1]
        if baseline is None:
            assert (age_ends[0], weight_start) == pytest.approx((50, 50), abs=0.2)
            continue
        origin, total = map(float, re.findall(r'<circle cx="([\d.]+)%', pages[index]))
        threshold = float(re.search(r'threshold x1="([\d.]+)%', pages[index])[1])
        expected = (*age_ends, weight_start + weight_length)
        assert (origin, weight_start, total) == pytest.approx(expected, abs=0.2)
        assert threshold - origin == pytest.approx(scale * math.log(9 / 7), abs=0.2)
        assert (total >= threshold) == ("High risk" in pages[index])
        assert "<td>10%</td>" in pages[index] and f"<td>{RISKS[index]}%</td>" in pages[index]


def test_rounded_labels_do_not_contradict_the_waterfall(tmp_path, make_site):
    # In the third case the risk falls from 9.8% to 9.6%, which is shown as 10%.
    study_directory = write_risk_study(
        tmp_path / "study", baseline=9.8, age_contributions=(1.6, 0.4, -0.22, -0.8), risks=(40, 17, 10, 6)
    )
    edit_settings(study_directory, '["contribution", "example"]', '["contribution"]')
    pages = read_final_pages(make_site(study_directory))
    labels = [re.findall(r"<td>([\d.]+)%</td>", pages[index]) for index in (2, 3)]
    assert labels == [["10", "10"], ["9.8", "6"]]


@pytest.mark.parametrize(("has_risks", "message"), [(True, "but its risk is"), (False, "is not 'low'")])
def test_contributions_that_miss_the_advice_are_refused(tmp_path, has_risks, message):
    study_directory = write_risk_study(tmp_path / "study", has_risks=has_risks)
    edit_settings(study_directory, "baseline = 10", "baseline = 30")
    with pytest.raises(InputError) as raised:
        read_study(study_directory)
    assert any(message in problem for problem in raised.value.problems)


def test_a_head_that_contradicts_the_advice_is_refused(make_study_directory, tmp_path):
    study_directory = make_study_directory("diagnosis")
    head = json.loads((study_directory / "head.json").read_text())
    head["diagnoses"] = ["normal", "pneumonia", "CHF"]
    (study_directory / "head.json").write_text(json.dumps(head))
    with pytest.raises(InputError) as raised:
        study_status(study_directory)
    assert len(raised.value.problems) == 5
    assert "hidden-02: the head gives CHF for its findings, but the advice is pneumonia" in str(
        raised.value.problems
    )
    study = read_study(study_directory)
    cases = list(study.cases.values())
    with pytest.raises(InputError, match="two different diagnoses"):
        write_study(
            tmp_path / "written",
            study.settings.model,
            [Candidate(case.name, case.advice, case.truth) for case in cases],
            lambda indices: [cases[index].material for index in indices],
            simulated=True,
        )


@pytest.mark.parametrize(
    ("task", "conditions"),
    [
        ("estimate", {"explanation": ["both", "group"], "advice": ["category", "risk"], "accuracy": "told"}),
        ("diagnosis", {"explanation": ["maps", "none"]}),
    ],
)
def test_the_contact_sheet_has_every_stimulus_as_it_is_served(
    make_study_directory, make_site, task, conditions
):
    def extract_stimuli(page):
        page = re.sub(
            r'(?s)<(fieldset|div) class="field".*?</\1>|<input type="hidden".*?>|</?form.*?>', "", page
        )
        page = re.sub(r"<(script|span)[^>]* data-heads.*?</\1>", "", page)
        page = re.sub(
            r'<button class="primary".*|<p .* data-(await|save).*|(src|option value)="[^"]*"', "", page
        )
        return {
            "".join(text.split()) for text in re.findall(r"(?s)data-reader>(.*?)</(?:figure|main)>", page)
        }

    study_directory = make_study_directory(task, count=4, conditions=conditions)
    site, served = make_site(study_directory), set()
    write_contact_sheet(site.session.protocol.task)
    for _ in site.session.cells:
        for page in read_final_pages(site).values():
            served |= {text.removesuffix("</div>") for text in extract_stimuli(page)}
    assert extract_stimuli((study_directory / "contact-sheet.html").read_text()) >= served
    assert len(served) >= 4 * len(conditions["explanation"])


def test_dropping_a_case_names_the_new_number_for_each_participant(tmp_path):
    table = write_risk_study(tmp_path / "study") / "cases.csv"
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError) as raised:
        read_study(table.parent)
    assert "there are 3 cases: set it to 2 or fewer" in raised.value.problems[0]


def test_serving_renews_the_contact_sheet(tmp_path, start_server):
    study_directory = write_risk_study(tmp_path / "study")
    sheet = study_directory / "contact-sheet.html"
    assert sheet.read_text().count("Explanation by example") == 4
    edit_settings(study_directory, '["contribution", "example"]', '["contribution", "none"]')
    start_server(study_directory)
    assert "Explanation by example" not in sheet.read_text()


def test_a_study_that_the_release_began_keeps_its_pages(tmp_path, make_site):
    fixture = Path(__file__).parent / "fixtures" / "estimate-in-progress"
    for name, is_in_progress in (("begun", True), ("new", False)):
        study_directory = shutil.copytree(fixture, tmp_path / name)
        if not is_in_progress:
            (study_directory / "responses.sqlite").unlink()
        site = make_site(study_directory)
        text = "".join(page for _ in range(4) for page in read_final_pages(site).values())
        assert ("counts as high" in text) == ("same for every patient" in text) == (not is_in_progress)
