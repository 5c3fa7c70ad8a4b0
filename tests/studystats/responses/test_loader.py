import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from studystats import Spec, analyse, export_study, read_responses, simulate_study
from studystats.common.errors import InputError
from studystats.common.tables import read_table, write_table
from studystats.responses.loader import load_responses

# Written by `study-run export` in the first release.
EXPORT = Path(__file__).parent / "fixtures" / "export_v1.csv"


def test_a_version_1_export_is_read_with_its_design():
    responses, spec = load_responses(EXPORT)
    assert (spec.title, spec.range, spec.threshold) == ("A test", (0, 100), 20)
    assert_array_equal(responses.values["initial"], [18, 36, 25, 43, 32, 39])
    assert_array_equal(responses.values["advice"], [37.25, 7.75, 100, 0, 0, 7.75])
    assert_array_equal(responses.values["final"], [27, 45, 34, 52, 41, np.nan])
    assert responses.conditions["explanation"].levels == ("contribution", "example")


def test_overrides_take_precedence_over_the_plan_and_the_plan_over_the_design():
    plan = Spec(tolerance=5, undefined_woa="participant", levels={"advice": ("risk", "category")})
    _, spec = load_responses(EXPORT, plan, undefined_woa="trial")
    assert (spec.range, spec.threshold, spec.tolerance, spec.undefined_woa) == ((0, 100), None, 5, "trial")
    assert (spec.levels["advice"], spec.levels["explanation"]) == (
        ("risk", "category"),
        ("contribution", "example"),
    )


@pytest.mark.parametrize(("plan", "expected_title"), [(None, "Adjacent"), (Spec(threshold=20), "")])
def test_an_adjacent_spec_that_is_not_a_design_is_only_a_default(tmp_path, plan, expected_title):
    table_path = shutil.copy(EXPORT, tmp_path / "table.csv")
    (tmp_path / "table.toml").write_text('title = "Adjacent"\nscale.threshold = 20')
    assert load_responses(table_path, plan)[1].title == expected_title


def test_a_study_whose_estimates_are_all_1_percent_is_read(make_study_directory, make_site):
    study_directory = make_study_directory()
    make_site(study_directory).visit_invitation().finish_study()
    for source in (study_directory, export_study(study_directory).responses):
        assert_array_equal(read_responses(source).values["final"], [1] * 4)


def test_a_study_directory_is_read_like_its_export(make_study_directory, tmp_path):
    simulate_study(make_study_directory(), tmp_path / "simulated", participants=3)
    plan = Spec(threshold=30)
    expected, expected_spec = load_responses(export_study(tmp_path / "simulated").responses, plan)
    assert load_responses(tmp_path / "simulated", plan)[1] == expected_spec
    actual = read_responses(tmp_path / "simulated", plan)
    assert (actual.participants, actual.scale) == (expected.participants, expected.scale)
    assert_equal((actual.values, actual.trust), (expected.values, expected.trust))


@pytest.mark.parametrize(
    ("plan", "expected_title"), [(None, "Simulated participants: A test"), (Spec(title="Mine"), "Mine")]
)
def test_responses_retain_the_title_and_simulated_flag(make_study_directory, tmp_path, plan, expected_title):
    simulate_study(make_study_directory(), tmp_path / "simulated", participants=3)
    results = analyse(read_responses(tmp_path / "simulated"), plan)
    assert results.title == expected_title
    assert results.simulated


@pytest.fixture
def rehearsal(make_study_directory, tmp_path):
    """A simulated study that shows risks, with a threshold of 20 and a reverse-scored trust item."""
    study_directory = make_study_directory(
        conditions={"advice": ["risk"]},
        model={"outcome": "diabetes", "threshold": 20, "advice_accuracy": 0.85},
        questions=[{"name": "trust:doubt", "text": "?", "type": "agreement", "reverse": True}],
    )
    return simulate_study(study_directory, tmp_path / "rehearsal", participants=3)


@pytest.mark.parametrize("is_exported", [True, False])
def test_a_study_directory_uses_its_own_plan(rehearsal, is_exported):
    if is_exported:
        export_study(rehearsal)
    with (rehearsal / "responses.toml").open("a") as stream:
        stream.write('[exclude]\nparticipants = ["simulated-0001"]\n')
    for source in [rehearsal, *[rehearsal / "responses.csv"] * is_exported]:
        responses = read_responses(source, Spec(title="Mine"))
        assert (len(responses.participants), responses.scale.threshold) == (2, 20)
        assert len(read_responses(source, Spec(exclude_participants=())).participants) == 3


def test_responses_retain_the_plan_for_their_analysis(rehearsal):
    (rehearsal / "responses.toml").write_text('analysis.primary = "accuracy"')
    assert analyse(read_responses(rehearsal), Spec(title="Mine")).primary == "accuracy"


def test_an_export_elsewhere_has_the_plan_of_the_study(rehearsal, tmp_path):
    with export_study(rehearsal).spec.open("a") as stream:
        stream.write("[exclude]\nmin_seconds = 3\n")
    assert read_responses(export_study(rehearsal, tmp_path / "copy.csv").responses).spec.min_seconds == 3


def test_the_spec_of_another_design_is_never_applied(rehearsal):
    shutil.copy(EXPORT.with_suffix(".toml"), rehearsal / "responses.toml")
    assert read_responses(rehearsal).title == "Simulated participants: A test"
    with (rehearsal / "responses.toml").open("a") as stream:
        stream.write("[exclude]\nmin_seconds = 3\n")
    with pytest.raises(InputError, match="another design"):
        read_responses(rehearsal)


def test_an_export_carries_its_design_without_its_spec(rehearsal):
    expected, export = read_responses(rehearsal), export_study(rehearsal)
    export.spec.unlink()
    actual = read_responses(export.responses, Spec(trust_range=(1, 5), simulated=False))
    assert (actual.scale, actual.spec.advice_accuracy, actual.simulated) == (expected.scale, 0.85, True)
    assert_equal(actual.trust, expected.trust)


def test_a_version_1_export_of_risks_needs_its_threshold(tmp_path):
    table_path = shutil.copy(EXPORT, tmp_path / "table.csv")
    with pytest.raises(InputError, match="--threshold"):
        read_responses(table_path)
    assert read_responses(table_path, Spec(threshold=20)).scale.threshold == 20


def test_joined_exports_must_share_a_threshold(rehearsal, tmp_path):
    table = read_table(export_study(rehearsal).responses)
    rows = [list(row) for row in zip(*table.cells, strict=True)]
    rows[0][table.columns.index("threshold")] = "30"
    write_table(tmp_path / "joined.csv", table.columns, rows)
    with pytest.raises(InputError, match="'threshold' must hold one number"):
        read_responses(tmp_path / "joined.csv")


def test_a_table_without_a_spec_file_is_read_without_importing_msgspec(tmp_path):
    table_path = tmp_path / "table.csv"
    table_path.write_text("participant,case,agreed\n1,A,yes\n")
    code = (
        "import sys, studystats; studystats.read_responses(sys.argv[1]); assert 'msgspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, table_path], check=True)
