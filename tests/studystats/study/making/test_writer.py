import itertools
import os
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from studystats import Candidate, Material, Model, StudyOptions, invite, write_study
from studystats.common.errors import InputError
from studystats.common.html.pictures import encode_picture
from studystats.common.tables import read_table
from studystats.study.design.counterbalancing import list_cells, plan_trials
from studystats.study.directory import lock_directory
from studystats.study.making.selection import group_candidates, select_cases
from studystats.study.making.summary import describe_study

DIAGNOSES = ("normal", "CHF", "pneumonia")
CANDIDATES = [
    Candidate(f"source-{index}", advice, truth, f"patient-{index // 2}")
    for index, (_, advice, truth) in enumerate(itertools.product(range(30), DIAGNOSES, DIAGNOSES))
]


def describe_cases(selected):
    return (
        Material(image=np.full((8, 8), index / 270), findings={"Edema": index / 270}) for index in selected
    )


def write_test_study(out, candidates=CANDIDATES, describe=describe_cases, **options):
    model = Model(DIAGNOSES, note='A "quoted" \\ note')
    return write_study(out, model, candidates, describe, simulated=False, options=StudyOptions(**options))


def read_files(study_directory):
    return {path: path.read_bytes() for path in study_directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("preset", "correct_count", "incorrect_count"), [("default", 24, 12), ("paper", 4, 2)]
)
def test_presets_are_balanced_over_the_predictions(tmp_path, preset, correct_count, incorrect_count):
    study = write_test_study(tmp_path / "study", preset=preset)
    assert Counter(case.correct for case in study.cases.values()) == {
        True: correct_count,
        False: incorrect_count,
    }
    assert Counter(case.advice for case in study.cases.values()) == dict.fromkeys(
        DIAGNOSES, (correct_count + incorrect_count) / 3
    )
    assert study.settings.cases_per_participant == len(study.cases) and not study.may_be_shared
    assert study.settings.model.note == 'A "quoted" \\ note'
    assert sum(question.name.startswith("trust:") for question in study.settings.questions) == 5


@pytest.mark.parametrize("count", [None, 60])
def test_by_default_every_case_gets_several_readers(tmp_path, count):
    study = write_test_study(tmp_path / "study", count=count)
    (cell,) = list_cells(study.settings)
    reader_counts = Counter(trial.case for slot in range(5) for trial in plan_trials(study, cell, slot))
    assert reader_counts == dict.fromkeys(study.cases, 5)


def test_a_study_carries_the_accuracy_before_selection(tmp_path):
    study = write_test_study(tmp_path / "study", count=4, incorrect=1)
    assert study.settings.model.advice_accuracy == pytest.approx(1 / 3, abs=1e-4)


def test_only_the_key_leads_back_to_the_sources(tmp_path):
    study = write_test_study(tmp_path / "study", key=tmp_path / "key.csv")
    assert not re.search(b"source-|patient-", b"".join(read_files(study.folder).values()))
    key, sheet = read_table(tmp_path / "key.csv"), (study.folder / "contact-sheet.html").read_text()
    assert len(set(key.get_cells("patient"))) == 36
    for name, source in zip(key.get_cells("case"), key.get_cells("source"), strict=True):
        case, index = study.cases[name], int(source.removeprefix("source-"))
        assert (case.truth, case.material.findings["Edema"]) == (CANDIDATES[index].truth, index / 270)
        assert (
            re.fullmatch(r"[0-9a-f]{16}\.png", case.material.image.name) and case.material.image.name in sheet
        )
    with pytest.raises(InputError, match="outside the study directory"):
        write_test_study(tmp_path / "other", key=tmp_path / "other" / "key.csv")


def test_force_replaces_only_the_studys_own_key(tmp_path):
    first, second, key = tmp_path / "first", tmp_path / "second", tmp_path / "key.csv"
    write_test_study(first, key=key, count=2)
    write_test_study(second, key=tmp_path / "equal.csv", count=2)
    expected = key.read_bytes()
    for other in (second, tmp_path / "new", shutil.copytree(first, tmp_path / "copy")):
        with pytest.raises(InputError, match="another study's key"):
            write_test_study(other, key=key, count=2, seed=1, force=True)
    assert key.read_bytes() == expected and (os.name == "nt" or key.stat().st_mode & 0o077 == 0)
    for count in (3, 4):
        write_test_study(first, key=key, count=count, force=True)
        assert len(read_table(key)) == count


@given(st.integers(2, 40), st.floats(0, 1), st.integers(0, 99))
def test_any_mix_is_met_evenly(count, fraction, seed):
    incorrect = round(count * fraction)
    groups = group_candidates(CANDIDATES)
    indices = select_cases(CANDIDATES, groups, count, incorrect, defaults=(6, 2), seed=seed)
    selected = [CANDIDATES[index] for index in indices]
    assert len({candidate.patient for candidate in selected}) == count
    for correct, total in ((False, incorrect), (True, count - incorrect)):
        counts = [
            sum(case.advice == name and (case.truth == name) == correct for case in selected)
            for name in DIAGNOSES
        ]
        assert sum(counts) == total and max(counts) - min(counts) <= 1


def test_a_shortage_is_refused_if_asked_for_and_reported_if_not(tmp_path):
    correct = [candidate for candidate in CANDIDATES if candidate.advice == candidate.truth]
    with pytest.raises(InputError, match="wrong about only 0"):
        write_test_study(tmp_path / "study", correct, incorrect=1)
    with pytest.raises(InputError, match="only 4 correct"):
        write_test_study(tmp_path / "study", correct[:5], count=6)
    assert "cannot measure reliance on incorrect advice" in describe_study(
        write_test_study(tmp_path / "study", correct)
    )


def test_force_replaces_only_our_files(tmp_path):
    out = write_test_study(tmp_path / "study").folder
    (out / "pictures" / "mine.png").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        write_test_study(out)
    assert len(write_test_study(out, force=True, count=4).cases) == 4
    assert len(list((out / "pictures").iterdir())) == 5 and (out / "pictures" / "mine.png").exists()


def test_force_spares_responses_served_studies_and_other_directories(
    tmp_path, make_study_directory, make_site
):
    out = write_test_study(tmp_path / "ours").folder
    settings = out / "study.toml"
    settings.write_text(settings.read_text().replace("sharing_approved = false", "sharing_approved = true"))
    with lock_directory(out), pytest.raises(InputError, match="being served"):
        write_test_study(out, force=True)
    make_site(out).visit_link(invite(out)[0]).start_study()
    with pytest.raises(InputError, match="has responses"):
        write_test_study(out, force=True)
    assert "sharing_approved = true" in settings.read_text()
    for foreign in (make_study_directory(), settings):
        with pytest.raises(InputError, match="not written by this command"):
            write_test_study(foreign, force=True)


def test_force_spares_a_study_with_a_damaged_database(tmp_path):
    out = write_test_study(tmp_path / "study", count=2).folder
    (out / "responses.sqlite").write_bytes(b"not a database" * 100)
    before = read_files(out)
    with pytest.raises(InputError, match="use a backup"):
        write_test_study(out, force=True)
    assert read_files(out) == before


def test_a_negative_value_is_shown_as_given(tmp_path):
    material = Material(image=np.zeros((2, 2)), findings={"Edema": 0}, features={"Change": "-2 kg"})
    study = write_test_study(
        tmp_path / "study", describe=lambda selected: [material] * len(selected), count=2
    )
    assert study.cases["C01"].material.features == {"Change": "-2 kg"}


def test_the_empty_working_directory_can_be_the_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(write_test_study(".", count=2).cases) == 2


def test_force_refuses_a_damaged_manifest(tmp_path):
    out = write_test_study(tmp_path / "study", count=2).folder
    (out / "manifest.json").write_text('{"format": 1, "files": 3}')
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        write_test_study(out, force=True)


def test_a_failure_leaves_the_old_study(tmp_path):
    out = write_test_study(tmp_path / "study").folder
    before = read_files(tmp_path)
    with pytest.raises(InputError, match="Cannot show the picture"):
        write_test_study(
            out, describe=lambda selected: [Material(image=out / "cases.csv")] * len(selected), force=True
        )
    assert read_files(tmp_path) == before


def test_pictures_are_turned_upright_and_lose_their_tags(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010E: "TAGGED"})
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif, comment="TAGGED")
    Image.fromarray(np.array([[0, 1024, 4095]], np.uint16)).save(tmp_path / "deep.png")
    (tmp_path / "a.png").write_bytes(encode_picture(tmp_path / "a.jpg"))
    (tmp_path / "b.png").write_bytes(encode_picture(tmp_path / "deep.png"))
    with Image.open(tmp_path / "a.png") as turned, Image.open(tmp_path / "b.png") as deep:
        assert (turned.size, turned.info) == ((20, 40), {})
        assert np.asarray(deep).tolist() == [[0, 64, 255]]
