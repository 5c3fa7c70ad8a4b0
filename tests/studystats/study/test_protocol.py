from dataclasses import dataclass

from studystats import Model, collect_responses, read_study, simulate_study
from studystats.study.design.counterbalancing import list_cells, plan_trials
from studystats.study.design.fingerprint import compute_design_fingerprint
from studystats.study.forms.fields import Column, NumberField
from studystats.study.protocol import StudyProtocol
from studystats.study.tasks.estimate import EstimateTask


def test_page_ids_are_stable(make_study_directory):
    study = read_study(make_study_directory(cases_per_participant=2))
    pages = StudyProtocol(study).list_pages(plan_trials(study, list_cells(study.settings)[0], 0))
    case_ids = ["case-1-first", "case-1-final", "case-2-first", "case-2-final"]
    assert [page.id for page in pages] == ["consent", "instructions", *case_ids, "questions", "done"]


def test_a_declared_field_is_shown_parsed_exported_and_simulated(
    make_study_directory, make_site, monkeypatch, tmp_path
):
    column, list_fields = Column("confidence", "Confidence", "1 to 7"), EstimateTask.list_final_fields
    field = NumberField(name="confidence", label="How sure?", range=(1, 7), column=column)
    monkeypatch.setattr(
        EstimateTask, "list_final_fields", lambda *arguments: [*list_fields(*arguments), field]
    )
    study_directory = make_study_directory()
    visitor = make_site(study_directory).visit_invitation().start_study().submit_form({"judgement": "30"})
    assert "How sure?" in visitor.page
    assert "from 1 to 7" in visitor.submit_form({"judgement": "40", "confidence": "8"}).page
    visitor.submit_form({"judgement": "40", "confidence": "6"})
    responses = collect_responses(study_directory)
    index = responses.codebook.index(column)
    assert responses.rows[0][index] == "6"
    simulated = collect_responses(simulate_study(study_directory, tmp_path / "simulated", participants=1))
    assert all(1 <= int(row[index]) <= 7 for row in simulated.rows)


def test_a_new_model_field_does_not_change_the_fingerprint(make_study_directory, monkeypatch):
    @dataclass(frozen=True)
    class ExtendedModel(Model):
        unit: str = "%"

    study = read_study(make_study_directory())
    expected = compute_design_fingerprint(study)
    monkeypatch.setattr("studystats.study.settings.Model", ExtendedModel)
    assert study.settings.model.unit == "%" and compute_design_fingerprint(study) == expected
