import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import gdm
from studystats import StudyOptions, read_study
from studystats.common.errors import InputError
from studystats.common.progress import TerminalProgress
from studystats.common.tables import read_table, write_table


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A model with `simulated` false, and a directory with its file, training table and held-out table."""
    directory = tmp_path_factory.mktemp("clinic")
    cohort = gdm.simulate_cohort(400, seed=1)
    gdm.write_cohort(cohort, directory / "trained.csv")
    gdm.write_cohort(gdm.simulate_cohort(600, seed=2), directory / "held.csv")
    model = replace(gdm.train(cohort, algorithm="logistic").model, simulated=False)
    gdm.save_model(model, directory / "clinic.gdm")
    return model, directory


def test_advice_and_explanations_are_the_models_for_the_values_shown(tmp_path):
    model = gdm.load_model()
    study = gdm.make_study(tmp_path / "study")
    assert study.may_be_shared and "Demonstration" in study.settings.model.note
    assert set(Counter((case.advice, case.truth) for case in study.cases.values()).values()) == {6}
    for case in study.cases.values():
        material = case.material
        expected = gdm.explain({f.name: material.features[f.label].split()[0] for f in model.features}, model)
        assert (case.advice, material.risk) == (expected.category, round(100 * expected.risk))
        assert list(material.contributions.values()) == pytest.approx(
            list(expected.contributions.values()), abs=1e-4
        )
        assert material.similar == (expected.neighbours.with_gdm, expected.neighbours.count)
        assert material.example != material.features
        if expected.example.distance > 0.5:
            assert material.example["Weight"] == f"{round(expected.example.values['weight'])} kg"
        assert expected.example.gdm == (case.advice == "high")
        assert re.fullmatch(r"\d+ weeks", material.example["Gestational age"])


def test_the_paper_preset_has_one_case_of_each_kind(tmp_path):
    study = gdm.make_study(tmp_path / "study", options=StudyOptions(preset="paper"))
    assert len({(case.advice, case.truth) for case in study.cases.values()}) == len(study.cases) == 4
    assert study.settings.cases_per_participant == 4


def test_a_study_keeps_the_outcomes_and_omits_the_ids_of_its_table(clinic, tmp_path, run_command):
    _, directory = clinic
    arguments = [
        "--model",
        directory / "clinic.gdm",
        "--cases",
        directory / "held.csv",
        "--out",
        tmp_path / "study",
    ]
    result = run_command("gdm-study", *arguments, "--key", tmp_path / "key.csv", "--count", 9, "--json")
    assert json.loads(result.stdout)["cases_per_participant"] == 8
    study, held_out, key = (
        read_study(tmp_path / "study"),
        read_table(directory / "held.csv"),
        read_table(tmp_path / "key.csv"),
    )
    assert not study.may_be_shared
    assert all("S2-" not in path.read_text(encoding="utf-8") for path in study.folder.iterdir())
    for name, woman in zip(key.get_cells("case"), key.get_cells("patient"), strict=True):
        row, case = held_out.cells[0].index(woman), study.cases[name]
        assert (case.truth == "high") == (held_out.get_cells("gdm")[row].casefold() in ("1", "yes"))
        assert case.material.features["Weight"] == f"{round(held_out.parse_numbers('weight')[row])} kg"


def test_training_rows_never_become_cases(clinic, tmp_path):
    model, directory = clinic
    with pytest.raises(InputError, match="400 of the 400 rows"):
        gdm.make_study(tmp_path / "study", model, directory / "trained.csv")
    with pytest.raises(InputError, match="Give --cases"):
        gdm.make_study(tmp_path / "study", model)
    assert not (tmp_path / "study").exists()


def test_excluded_rows_are_counted_by_reason(clinic, tmp_path, run_command):
    _, directory = clinic
    held_out = read_table(directory / "held.csv")
    rows = [dict(zip(held_out.columns, row, strict=True)) for row in zip(*held_out.cells, strict=True)]
    rows[2]["weight"], rows[3]["gdm"] = "heavy", ""
    write_table(tmp_path / "cases.csv", held_out.columns, [list(row.values()) for row in rows])
    arguments = [
        "--model",
        directory / "clinic.gdm",
        "--cases",
        tmp_path / "cases.csv",
        "--out",
        tmp_path / "s",
    ]
    notes = run_command("gdm-study", *arguments).stderr
    assert "1 of 600 rows that have no outcome" in notes and "case 3: weight 'heavy'" in notes


def test_a_row_that_equals_a_training_row_by_chance_is_excluded(clinic, tmp_path, monkeypatch):
    model, directory = clinic
    held_out, trained = ((directory / name).read_text().splitlines() for name in ("held.csv", "trained.csv"))
    (tmp_path / "mixed.csv").write_text("\n".join([*held_out, trained[1]]))
    monkeypatch.setattr("gdm.study.write_study", lambda out, model_settings, candidates, *_, **__: candidates)
    candidates = gdm.make_study(tmp_path / "study", model, tmp_path / "mixed.csv")
    assert len(candidates) > 500 and all(candidate.patient.startswith("S2-") for candidate in candidates)


def test_the_similar_patient_differs_as_displayed_except_in_the_paper_preset(tmp_path):
    cohort = gdm.simulate_cohort(1500)
    cohort = replace(cohort, features=cohort.features[:2], values=cohort.values[:, :2])
    model = gdm.train(cohort, algorithm="logistic", folds=2).model
    # Every integer age equals a training row's, which would exclude the case.
    model = replace(model, values=model.values + np.array([0, 0.1]))
    for case in gdm.make_study(tmp_path / "default", model).cases.values():
        ages = [int(values["Age"].split()[0]) for values in (case.material.features, case.material.example)]
        assert 0 < abs(ages[0] - ages[1]) <= 3
    paper = gdm.make_study(tmp_path / "paper", model, options=StudyOptions(preset="paper"))
    assert any(case.material.example == case.material.features for case in paper.cases.values())


def test_a_study_carries_the_baseline_and_the_accuracy_before_selection(clinic, tmp_path):
    model, directory = clinic
    cases = gdm.read_cases(directory / "held.csv", model, outcome="gdm")
    expected = gdm.validate(model, cases).performance.accuracy
    actual = gdm.make_study(tmp_path / "study", model, directory / "held.csv").settings.model
    assert actual.advice_accuracy == pytest.approx(expected, abs=0.015)
    assert actual.baseline == pytest.approx(100 * model.baseline_risk, abs=0.01)


@pytest.mark.parametrize(("lower_limit", "is_chance"), [(0.49, True), (0.51, False)])
def test_a_model_no_better_than_chance_is_reported_to_the_researcher_only(
    built_in_model, tmp_path, capsys, lower_limit, is_chance
):
    performance = built_in_model.performance | {"ci": {"auroc": (lower_limit, 0.7)}}
    model = replace(built_in_model, performance=performance)
    study = gdm.make_study(tmp_path / "study", model, progress=TerminalProgress())
    assert ("no better than chance" in capsys.readouterr().err) == is_chance
    assert ("no better than chance" in study.settings.model.researcher_note) == is_chance
    sheet = (study.folder / "contact-sheet.html").read_text(encoding="utf-8")
    # The sheet renders each page of a case too, so a second occurrence would be shown to participants.
    assert sheet.count("no better than chance") == is_chance
    assert study.settings.model.note == "\n".join(model.list_statements())


def test_a_repeated_row_is_one_candidate(built_in_model, tmp_path, monkeypatch):
    cohort = gdm.simulate_cohort(100, seed=5)
    gdm.write_cohort(replace(cohort.select_rows(np.arange(200) % 100), ids=None), tmp_path / "twice.csv")
    monkeypatch.setattr("gdm.study.write_study", lambda out, model_settings, candidates, *_, **__: candidates)
    assert 80 < len(gdm.make_study(tmp_path / "study", built_in_model, tmp_path / "twice.csv")) <= 100


def test_where_applies_to_training_and_to_studies(clinic, tmp_path):
    model, directory = clinic
    reading = gdm.Reading(where=["weight>70", "family_history=yes"])
    values = gdm.read_cohort(directory / "held.csv").values
    expected = values[(values[:, 2] > 70) & (values[:, 0] == 1)]
    np.testing.assert_array_equal(
        gdm.read_cohort(directory / "held.csv", reading=reading).values, expected[:, 1:]
    )
    options = StudyOptions(count=4, labels={"weight": "Booking weight"})
    for name, arguments in {"real": (model, directory / "held.csv"), "simulated": ()}.items():
        for case in gdm.make_study(
            tmp_path / name, *arguments, reading=reading, options=options
        ).cases.values():
            features = case.material.features
            assert int(features["Booking weight"].split()[0]) >= 70
            assert features["Family history of diabetes"] == "Yes"


def test_a_label_and_a_unit_travel_from_the_cohort_to_the_study(clinic, tmp_path):
    path, reading = clinic[1] / "trained.csv", gdm.Reading(columns={"bmi": "weight"})
    options = {"features": ["age", "bmi"], "reading": reading, "labels": {"bmi": "Body mass index"}}
    cohort = gdm.read_cohort(path, units={"bmi": "kg/m²"}, **options)
    gdm.save_model(gdm.train(cohort, algorithm="logistic", folds=2).model, tmp_path / "model.gdm")
    model = gdm.load_model(tmp_path / "model.gdm")
    assert (
        gdm.explain({"age": 30, "bmi": "70 kg/m2"}, model).risk
        == gdm.explain({"age": 30, "bmi": 70}, model).risk
    )
    study = gdm.make_study(tmp_path / "study", model, clinic[1] / "held.csv", reading=reading)
    assert re.fullmatch(r"\d+ kg/m²", study.cases["C01"].material.features["Body mass index"])
    with pytest.raises(InputError, match="applies only to: bmi"):
        gdm.read_cohort(path, units={"age": "months"}, **options)
