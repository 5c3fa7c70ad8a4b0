"""cxr-explain and cxr-study on a small trained run."""

import csv
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pydicom
import pytest
from click.testing import CliRunner
from PIL import Image
from pydicom.data import get_testdata_file

import cxrjax
from cxrjax.cli import explain, study
from cxrjax.data.images import decode_image
from cxrjax.evaluation.metrics import compute_mean_auroc
from studystats.common.errors import InputError
from studystats.study.directory import read_study


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def run_in_process(command, *arguments, status=0):
    """Run `command` in this process, so that JAX starts only once."""
    result = CliRunner().invoke(command.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


@pytest.fixture(scope="module")
def run(phantom_run):
    return phantom_run


@pytest.fixture(scope="module")
def external_data(tmp_path_factory):
    return cxrjax.write_phantoms(tmp_path_factory.mktemp("outside"), count=24).parent


@pytest.fixture(scope="module")
def image(external_data):
    return external_data / "phantom-0000.png"


@pytest.fixture(scope="module")
def explain_case(run, image):
    def explain_case(**corrections):
        options = [f"--set={name}={value}" for name, value in corrections.items()]
        return json.loads(run_in_process(explain, run, image, "--json", *options).stdout)["cases"][0]

    return explain_case


def test_the_installed_command_explains_one_image(run_command, run, image, explain_case):
    result, case = run_command("cxr-explain", run, image), explain_case()
    assert f"Diagnosis: {case['diagnosis']}" in result.stdout
    assert f"{case['findings']['Edema']:.4f}" in result.stdout
    assert "simulated" in result.stderr


def test_the_outputs_are_consistent(run, image, explain_case):
    case, model = explain_case(), cxrjax.load_run(run)
    pixels = decode_image(image)[None]
    (final,), folds = model.predict(pixels).findings[:, 0], model.predict_folds(pixels).findings[:, 0]
    values = list(case["findings"].values())
    np.testing.assert_allclose(values, final, atol=6e-5)
    np.testing.assert_allclose(list(case["spread"].values()), folds.std(axis=0, ddof=1), atol=6e-5)
    assert list(case["probabilities"].values()) == model.diagnose(values).tolist()
    total = case["baseline"] + sum(case["contributions"].values())
    assert total == pytest.approx(case["probabilities"][case["diagnosis"]])
    counterfactual = case["counterfactual"]
    assert (
        explain_case(**counterfactual["findings"])["diagnosis"]
        == counterfactual["diagnosis"]
        != case["diagnosis"]
    )


def test_a_map_peaks_where_the_logit_does(run, image):
    case = cxrjax.explain_images(run, image)[0]
    logits = cxrjax.load_run(run).predict(decode_image(image)[None]).maps[:, 0, :, :, 1].mean(axis=0)
    activation_map = case.maps["Cardiomegaly"]
    assert activation_map.flat[logits.argmax()] == pytest.approx(
        (1 + np.exp(-logits.mean())) ** -0.5, abs=1e-3
    )
    assert not activation_map[logits < logits.mean()].any()
    maps = json.loads(run_in_process(explain, run, image, "--json", "--maps").stdout)["cases"][0]["maps"]
    assert maps["Cardiomegaly"] == case.maps["Cardiomegaly"].tolist()


def test_maps_are_scored_against_boxes_with_the_fold_that_held_the_image_out(run, tmp_path):
    pixels, fold = cxrjax.phantoms().source[0], int(read_rows(run / "predictions.csv")[0]["fold"]) - 1
    Image.fromarray(pixels).save(tmp_path / "a.png")
    maps = cxrjax.load_run(run).predict_folds(decode_image(pixels)[None]).maps[fold, 0]
    (row,), (column,) = np.nonzero(maps[..., 1] == maps[..., 1].max())
    height, width = np.divide(pixels.shape, maps.shape[:2])
    (boxes := tmp_path / "boxes.csv").write_text(
        "image,finding,x,y,width,height\na,Edema,0,0,2,2\na,Hernia,0,0,2,2\na,Cardiomegaly,0,0,2,2\n"
        f"a,cardiomegaly,{column * width:.1f},{row * height:.1f},{width:.1f},{height:.1f}\n"
    )
    results = json.loads(run_in_process(explain, run, "--boxes", boxes, "--json").stdout)
    hits = {name: scores["peak"]["estimate"] for name, scores in results["findings"].items()}
    assert (hits, results["omitted_boxes"]) == (
        {"Cardiomegaly": 1, "Edema": 0},
        {"finding unknown to the run": 1},
    )
    assert "2  0.500 (" in run_in_process(explain, run, "--boxes", boxes).stdout
    boxes.write_text("image,finding,x,y,width,height\na,Edema,900,0,2,2\n")
    assert "outside its image" in run_in_process(explain, run, "--boxes", boxes, status=2).stderr


def test_setting_a_finding(explain_case):
    case, corrected = explain_case(), explain_case(edema="97%")
    assert explain_case(Edema=case["findings"]["Edema"])["probabilities"] == case["probabilities"]
    assert corrected["findings"] == case["findings"] | {"Edema": 0.97}
    assert corrected["probabilities"] != corrected["uncorrected"]["probabilities"] == case["probabilities"]


def test_a_slider_agrees_with_the_set_option(browser, run, image, explain_case, tmp_path):
    run_in_process(explain, run, image, "--html", tmp_path / "case.html")
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request))
    page.goto((tmp_path / "case.html").as_uri())
    case = explain_case()

    def set_slider(name, percent):
        page.fill(f'[data-finding="{name}"] input', str(percent))
        values = {
            n: page.get_attribute(f'[data-diagnosis="{n}"]', "data-probability")
            for n in case["probabilities"]
        }
        return pytest.approx({name: float(probability) for name, probability in values.items()}, abs=1e-9)

    assert set_slider("Edema", 97) == explain_case(Edema=0.97)["probabilities"]
    assert set_slider("Edema", round(100 * case["findings"]["Edema"])) == case["probabilities"]
    assert set_slider("Lung Opacity", 100) == explain_case(**{"Lung Opacity": 1})["probabilities"]
    page.select_option("[data-map]", label="Edema")
    page.wait_for_selector("canvas:not([hidden])")
    assert not errors


@pytest.mark.parametrize("max_exact_count", [16, 4])
def test_the_page_explains_the_corrected_diagnosis(
    browser, run, image, tmp_path, monkeypatch, max_exact_count
):
    for module in ("interventions", "output"):
        monkeypatch.setattr(f"cxrjax.explain.{module}.MAX_EXACT_FINDINGS", max_exact_count)
    page, model = browser.new_page(), cxrjax.load_run(run)

    def open_case(corrections):
        cases = cxrjax.explain_images(model, image, corrections=corrections)
        cxrjax.write_explanation_page(model, cases, tmp_path / "case.html")
        page.goto((tmp_path / "case.html").as_uri())
        return cases[0]

    def read_explanation():
        page.wait_for_selector(".contributions:not([aria-busy=true])")
        return page.locator(".contributions [data-field]:not([data-field=source])").all_inner_texts()

    counterfactual, original = open_case({}).counterfactual, read_explanation()
    for name, probability in counterfactual.findings.items():
        page.fill(f'[data-finding="{name}"] input', str(round(100 * probability)))
    actual = read_explanation()
    assert actual[0] == counterfactual.diagnosis != original[0] and not page.is_visible(".counterfactual")
    page.click("[data-reset-findings]")
    assert read_explanation() == original and page.is_visible(".counterfactual")
    open_case(counterfactual.findings)
    assert actual == read_explanation()


def test_the_page_decides_as_the_command_does(browser, run, image, tmp_path):
    page, notes = browser.new_page(), set()
    for options in (["--likeliest"], ["--prevalence", "CHF=0.999999"], ["--prevalence", "normal=0.999999"]):
        arguments = run, image, "--json", "--force", "--html", tmp_path / "case.html", "--set", "Edema=0.6"
        case = json.loads(run_in_process(explain, *arguments, "--no-detail", *options).stdout)["cases"][0]
        page.goto((tmp_path / "case.html").as_uri())
        assert page.inner_text(".diagnosis-status") == f"With your corrections: {case['diagnosis']}"
        assert bool(page.inner_text(".diagnosis-note")) == bool(case["decision_note"])
        assert "Edema" in case["present"]
        if case["decision_note"]:
            assert f"that of {case['diagnosis']} counts " in case["decision_note"]
        notes.add(bool(case["decision_note"]))
    assert notes == {False, True}


def test_invalid_images_get_a_status_and_the_rest_a_prediction(run, image, tmp_path):
    pixels = np.asarray(Image.open(image))
    for name, content in {"blank": pixels * 0, "good": pixels, "negative": 255 - pixels}.items():
        Image.fromarray(content).save(tmp_path / f"{name}.png")
    outputs = "--csv", tmp_path / "out.csv", "--html", tmp_path / "out.html"
    blank, good, negative = json.loads(
        run_in_process(explain, run, tmp_path, "--json", *outputs, status=3).stdout
    )["cases"]
    assert blank["status"].startswith("refused: blank") and good["status"] == "ok"
    assert (negative["status"], negative["diagnosis"]) == ("unfamiliar: it seems to be a negative", None)
    rows = read_rows(tmp_path / "out.csv")
    assert [row["finding:Edema"] for row in rows] == ["", str(good["findings"]["Edema"]), ""]
    assert "a negative" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert (
        "Warning: it seems"
        in run_in_process(explain, run, tmp_path / "negative.png", "--allow-unfamiliar").stdout
    )


def test_exports_of_one_radiograph_agree(run, tmp_path):
    files = [get_testdata_file(f"RG1_{kind}.dcm", download=False) for kind in ("UNCR", "J2KR")]
    values = 30_000 - pydicom.dcmread(files[0]).pixel_array
    Image.fromarray(values).save(tmp_path / "16.png", compress_level=0)
    Image.fromarray((values / 118).astype(np.uint8)).save(tmp_path / "8.png", compress_level=0)
    cases = cxrjax.explain_images(run, [*files, tmp_path], detail=False, allow_unfamiliar=True)
    numbers = np.array([[*case.findings.values(), *case.probabilities.values()] for case in cases])
    assert len(cases) == 4 and np.ptp(numbers, axis=0).max() < 0.02


def test_no_patient_tag_reaches_an_output(run, image, tmp_path):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    file.PatientName = file.PatientID = "SECRET_NAME"
    file.set_pixel_data(4080 - decode_image(image).astype(np.uint16) * 16, "MONOCHROME1", 12)
    file.save_as(tmp_path / "IM1", enforce_file_format=True)
    outputs = [tmp_path / "out.csv", tmp_path / "out.html"]
    result = run_in_process(explain, run, tmp_path, "--json", "--csv", outputs[0], "--html", outputs[1])
    assert json.loads(result.stdout)["cases"][0]["findings"] == cxrjax.explain_images(run, image)[0].findings
    assert "SECRET_NAME" not in result.output + "".join(path.read_text("utf-8") for path in outputs)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only valid text in names")
def test_a_file_name_that_is_not_utf_8(run, image, tmp_path):
    (tmp_path / os.fsdecode(b"M\xfcller.png")).write_bytes(image.read_bytes())
    result = run_in_process(
        explain, run, tmp_path, "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"
    )
    assert "M?ller.png" in result.stdout and read_rows(tmp_path / "a.csv")[0]["status"] == "ok"


def test_many_images_get_a_line_each_and_the_same_numbers(run, external_data, explain_case):
    result = run_in_process(explain, run, external_data, "--allow-unfamiliar")
    assert len(result.stdout.splitlines()) == 24 and "--detail" in result.stderr
    first = cxrjax.explain_images(run, external_data)[0]
    assert (first.probabilities, first.contributions) == (explain_case()["probabilities"], None)


def test_a_run_of_findings_alone_and_one_fold(run, image, tmp_path):
    model = cxrjax.load_run(run)
    model = replace(model, class_names=(), weights=model.weights | {"folds": {"0": model.folds[0]}})
    cases = cxrjax.explain_images(model, [image])
    assert (cases[0].status, cases[0].diagnosis, cases[0].spread, len(cases[0].maps)) == (
        "ok",
        None,
        None,
        13,
    )
    cxrjax.write_explanation_page(model, cases, tmp_path / "page.html")
    assert 'data-finding="Edema"' in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(InputError, match="findings alone"):
        cxrjax.make_study(model, tmp_path / "study")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "Oedema=1"], "Did you mean 'Edema'"),
        (["--set", "Edema=90"], "from 0 to 1"),
        (["--set", "Edema=nan"], "takes a probability"),
        (["--set", "Edema=1", "--set", "edema=0"], "named twice"),
        (["--sensitivity", "90"], "below 1"),
        (["--sensitivity", "0.9", "--likeliest"], "only one of"),
        (["--prevalence", "flu=0.1"], "'flu' is none of"),
        (["--prevalence", "CHF=0.6", "--prevalence", "normal=0.6"], "must sum to 1"),
        (["--blank", "zero"], "only with --labels"),
        (["--labels", "x.csv", "--set", "Edema=1"], "Leave out --set"),
        (["missing.png"], "missing.png: no such file"),
    ],
)
def test_bad_input(run, image, options, message):
    assert message in run_in_process(explain, run, image, *options, status=2).stderr


def test_outputs_are_replaced_only_on_request(run, image, external_data, tmp_path):
    arguments = run, image, "--no-detail", "--csv"
    run_in_process(explain, *arguments, tmp_path / "out.csv")
    assert "--force" in run_in_process(explain, *arguments, tmp_path / "out.csv", status=2).stderr
    run_in_process(explain, *arguments, tmp_path / "out.csv", "--force")
    assert (
        "not written by"
        in run_in_process(explain, *arguments, external_data / "labels.csv", "--force", status=2).stderr
    )


def test_scores_on_external_data(run, external_data, tmp_path):
    rows = read_rows(external_data / "labels.csv")
    columns = [name for name in reversed(rows[0]) if name != "Fracture"]
    with (external_data / "reordered.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([map(str.upper, columns), *([row[n] for n in columns] for row in rows)])
    arguments = run, "--labels", external_data / "reordered.csv", "--allow-unfamiliar"
    results = json.loads(
        run_in_process(explain, *arguments, "--json", "--html", tmp_path / "page.html").stdout
    )
    cases = cxrjax.explain_images(run, external_data, allow_unfamiliar=True)
    is_correct = np.array([case.diagnosis == row["diagnosis"] for case, row in zip(cases, rows, strict=True)])
    is_female = np.array([row["sex"] == "F" for row in rows])
    labels, values = (
        np.array([[int(row["Edema"])] for row in rows]),
        np.array([[c.findings["Edema"]] for c in cases]),
    )
    assert results["accuracy"] == pytest.approx(is_correct.mean())
    assert results["groups"]["sex"]["F"]["accuracy"] == pytest.approx(is_correct[is_female].mean())
    assert results["groups"]["age"]["under 40"]["images"] == sum(float(row["age"]) < 40 for row in rows)
    assert results["findings"]["Edema"]["auroc"] == pytest.approx(
        compute_mean_auroc(labels, values), abs=0.01
    )
    assert results["findings"]["Fracture"]["auroc"] is None
    assert "View AP" in (tmp_path / "page.html").read_text("utf-8")
    assert "Age under 40" in run_in_process(explain, *arguments).stdout
    assert run_in_process(explain, *arguments, external_data / rows[3]["image"]).stdout.startswith(
        "1 held-out"
    )


def test_patients_seen_in_training_are_not_scored(run, external_data, image, tmp_path):
    trained, data = cxrjax.phantoms(), cxrjax.load_dataset(external_data).select(range(6))
    Image.fromarray(trained.source[0]).resize((300, 280)).save(copy := tmp_path / "copy.jpg", quality=60)
    outputs = "--csv", tmp_path / "out.csv", "--html", tmp_path / "out.html", "--no-detail"
    text = run_in_process(explain, run, copy, image, "--allow-unfamiliar", *outputs).stdout
    assert [row["seen_in_training"] for row in read_rows(tmp_path / "out.csv")] == ["1", "0"]
    for output in (text, (tmp_path / "out.html").read_text("utf-8")):
        assert output.count("was trained on this image") == 1
    with pytest.raises(InputError, match="has learnt from"):
        cxrjax.score_run(run, trained.select(range(24)))
    mixed = replace(
        data,
        source=[copy, *(data.source[index] for index in range(1, 5)), b""],
        patients=np.array(["copy", "copy", trained.patients[9].upper(), "a", "b", "c"]),
    )
    results = cxrjax.score_run(run, mixed, allow_unfamiliar=True)
    assert (results["seen_in_training"], results["images"], len(results["unanswered"])) == (3, 2, 1)
    assert cxrjax.score_run(run, mixed, other_patients=True, allow_unfamiliar=True)["images"] == 3


def test_each_study_case_comes_from_its_held_out_fold(run, tmp_path):
    options = "--out", tmp_path / "study", "--count", 9, "--incorrect", 3, "--key", tmp_path / "key.csv"
    assert "--show names race" in run_in_process(study, run, *options, "--show", "race", status=2).stderr
    run_in_process(study, run, *options, "--show", "age, Sex")
    phantoms = cxrjax.phantoms()
    cases, model = read_study(tmp_path / "study").cases, cxrjax.load_run(run)
    predictions = {row["image"]: row for row in read_rows(run / "predictions.csv")}
    assert sorted(case.correct for case in cases.values()) == [False] * 3 + [True] * 6
    for key in read_rows(tmp_path / "key.csv"):
        case, row = cases[key["case"]], predictions[key["source"]]
        assert (case.advice, case.truth) == (row["predicted"], row["diagnosis"])
        age, sex = (
            phantoms.attributes[name][phantoms.images.index(key["source"])] for name in ("age", "sex")
        )
        assert case.material.features == {"Age": f"{age:.0f} years", "Sex": sex}
        assert case.material.findings["Edema"] == pytest.approx(float(row["finding:Edema"]), abs=6e-5)
        fold = int(row["fold"]) - 1
        np.testing.assert_allclose(case.material.head[-1][0], model.heads[fold][-1][0], atol=1e-6)
        assert case.material.decision_weights == model.get_rule(fold).weights.tolist()


def test_a_study_requires_unchanged_training_images(run, tmp_path):
    moved = cxrjax.write_phantoms(tmp_path / "moved", count=400, seed=0).parent
    arguments = run, "--data", moved, "--preset", "paper", "--json", "--out"
    assert json.loads(run_in_process(study, *arguments, tmp_path / "first").stdout)["cases"] == 6
    for file in moved.glob("*.png"):
        Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(file, compress_level=0)
    assert "have changed" in run_in_process(study, *arguments, tmp_path / "second", status=2).stderr
    assert not (tmp_path / "second").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_pages_name_no_file_and_patient_data_is_private(run, image, tmp_path):
    (directory := tmp_path / "SECRET").mkdir()
    (linked_run := tmp_path / "SECRET-run").symlink_to(run)
    (directory / "SECRET-1.png").write_bytes(image.read_bytes())
    (directory / "SECRET-2.png").write_bytes(b"damaged")
    (labels := directory / "SECRET.csv").write_text(
        "Image Index,Finding Labels,Patient ID\nSECRET-1.png,Edema,1\nSECRET-2.png,No Finding,2\n"
    )
    page, table, scores = (tmp_path / name for name in ("page.html", "table.csv", "scores.html"))
    for options in ([], ["--show-names"]):
        arguments = linked_run, "--allow-unfamiliar", "--force", *options
        run_in_process(
            explain, *arguments, directory, "--no-detail", "--html", page, "--csv", table, status=3
        )
        run_in_process(explain, *arguments, "--labels", labels, "--html", scores, status=3)
        assert ["SECRET" in path.read_text("utf-8") for path in (page, scores)] == [bool(options)] * 2
    run_files = (run / name for name in ("predictions.csv", "provenance.json", "fingerprints.safetensors"))
    assert {path.stat().st_mode & 0o777 for path in (page, table, scores, *run_files)} == {0o600}


def test_arrays_are_explained_as_their_files_are_and_keep_their_index(run, image, tmp_path):
    pixels, model = np.asarray(Image.open(image)), cxrjax.load_run(run)
    cases = cxrjax.explain_images(model, pd.Series([image, pixels, 0 * pixels], [7, 3, 5]), detail=False)
    frame = cases.to_frame()
    assert list(frame.index) == [7, 3, 5] and frame.status[5].startswith("refused: blank")
    findings = frame.filter(like="finding:")
    assert findings.loc[3].equals(findings.loc[7]) and list(findings.isna().all(axis=1)) == [
        False,
        False,
        True,
    ]
    cxrjax.write_explanation_page(model, cases, tmp_path / "page.html")
    assert [len(cxrjax.explain_images(model, x, detail=False)) for x in (pixels, np.stack([pixels] * 2))] == [
        1,
        2,
    ]
    with pytest.raises(InputError, match="not an array of shape"):
        cxrjax.explain_images(model, pixels[0])
    for result in (model, cases, cases[0], cases[2]):
        assert len(repr(result)) < 350 and "<table" in result._repr_html_()


def test_a_frame_of_labels_is_scored_as_its_file_is(run, external_data, monkeypatch):
    monkeypatch.chdir(external_data)
    frame = pd.read_csv("labels.csv", index_col="image")
    dataset = cxrjax.load_dataset(frame)
    assert dataset.to_frame().equals(cxrjax.load_dataset("labels.csv").to_frame())
    scores = cxrjax.score_run(run, frame, other_patients=True)
    assert scores.to_frame().estimate["finding_auroc"] == json.loads(json.dumps(scores))["finding_auroc"]
    assert len(repr(scores)) < 350 and len(repr(dataset)) < 350
