import json
import re

import pytest
from click.testing import CliRunner

from studystats import analyse, export_study, preregister_study, report_page, simulate_study, summary
from studystats.cli.run import main
from studystats.common.errors import InputError

CONTRAST = "Weight of advice: explanation = example vs contribution"


@pytest.fixture
def registered(make_study_directory):
    directory = make_study_directory(count=12, cases_per_participant=12)
    (directory / "responses.toml").write_text('[exclude]\ncases = ["hidden-00"]\n')
    options = "--participants 12 --primary weight_of_advice --margin weight_of_advice=0.05 --min-seconds 2"
    hypothesis = "Examples <b>persuade</b>.\n# More"
    arguments = ["preregister", str(directory), *options.split(), "--hypothesis", hypothesis]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    return directory


def test_the_analysis_follows_the_plan_and_reports_it_apart(registered, tmp_path):
    document = (registered / "preregistration.md").read_text()
    for expected in (
        "12 participants",
        "under 2 seconds",
        "cases hidden-00",
        "is 0.05",
        CONTRAST,
        r"\<b\>persuade",
    ):
        assert expected in document
    copy = simulate_study(registered, tmp_path / "copy", participants=12, effects={"example": 0.4})
    results = analyse(copy)
    record = results.preregistration
    assert record.departures == [] and record.study_hash in document and record.record_hash in document
    assert (results.primary, results.data.cases) == ("weight_of_advice", 11)
    planned = {item.name: item for item in results.comparisons if not item.exploratory}
    assert planned[CONTRAST].margin == 0.05 and {item.outcome for item in planned.values()} == {
        results.primary
    }
    planned_text, other_text = summary(results).split("Departures from the preregistration\n  None")
    assert (
        "Weight of advice is higher with explanation = example" in planned_text
        and "exploratory" not in planned_text
    )
    assert (
        "Not planned: " in other_text
        and "Weight of advice is higher with explanation = example" not in other_text
    )
    assert "H1: Examples &lt;b&gt;persuade" in report_page(results)
    assert analyse(export_study(copy, tmp_path / "answers.csv").responses).preregistration == record


def test_each_departure_is_listed(registered, tmp_path):
    settings = registered / "study.toml"
    settings.write_text(settings.read_text().replace("Judge each case.", "Trust the model."))
    copy = simulate_study(registered, tmp_path / "copy", participants=9)
    (copy / "responses.toml").write_text('[analysis]\nprimary = "accuracy"\n[exclude]\nmin_seconds = 5\n')
    results = analyse(copy)
    *departures, missing = results.preregistration.departures
    assert missing.startswith("Planned, but not available: Interaction in weight of advice")
    assert sorted(departures) == [
        "Participants: 12 planned, 9 analysed",
        'The design changed: instructions was "Judge each case."',
        "The plan's min_seconds: 2.0 planned, 5 used",
        'The plan\'s primary: "weight_of_advice" planned, "accuracy" used',
    ]
    assert {item.outcome for item in results.comparisons if not item.exploratory} == {"weight_of_advice"}
    record = json.loads((copy / "preregistration.json").read_text())
    (copy / "preregistration.json").write_text(json.dumps(record | {"participants": 9}))
    assert "edited after registration" in analyse(copy).preregistration.departures[0]


def test_a_late_registration_says_so_and_cannot_be_replaced(make_study_directory, make_site):
    directory = make_study_directory()
    make_site(directory).visit_invitation().finish_study()
    with pytest.raises(InputError, match="acuracy"):
        preregister_study(directory, primary="acuracy")
    assert not list(directory.glob("preregistration*"))
    document = preregister_study(directory).read_text()
    assert "after 1 had enrolled" in document and re.search(r"primary outcome is weight.?_of", document)
    assert "Registered after 1 participant had enrolled" in analyse(directory).preregistration.departures
    with pytest.raises(InputError, match="It stands"):
        preregister_study(directory, force=True)
