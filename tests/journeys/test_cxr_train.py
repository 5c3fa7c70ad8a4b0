import csv
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image

import cxrjax
from cxrjax.cli import train
from cxrjax.model.backbone import BACKBONES, DEFAULT_WEIGHTS, DEFAULT_WEIGHTS_REVISION
from cxrjax.runs import directory, provenance
from cxrjax.training.initial_weights import load_initial_weights
from studystats.common.errors import InputError
from tests.small_backbone import patch_training_report

# Without -P, tests/cxrjax would hide the package.
COMMAND = sys.executable, "-P", Path(__file__).parents[1] / "small_backbone.py"
SETTINGS = cxrjax.Settings(folds=2, epochs=2, train_from="top", float32=True)


def read_rows(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def read_probabilities(run):
    return provenance.read_held_out_findings(cxrjax.load_run(run), provenance.load_provenance(run))


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return cxrjax.write_phantoms(tmp_path_factory.mktemp("simulated"), count=96, seed=5)


@pytest.fixture(scope="module")
def settings(small_backbone_options):
    return replace(SETTINGS, **small_backbone_options)


@pytest.fixture(scope="module")
def options(small_backbone_options):
    """The options of `cxr-train` that equal `settings`."""
    backbone = (f"--{name.replace('_', '-')}={value}" for name, value in small_backbone_options.items())
    return ["--folds", "2", "--epochs", "2", "--train-from", "top", "--float32", *backbone]


@pytest.fixture
def single_split_settings(settings):
    return replace(settings, folds=1)


@pytest.fixture(scope="module")
def reference_run(labels, settings, tmp_path_factory):
    with patch_training_report():
        return Path(cxrjax.train(labels, tmp_path_factory.mktemp("runs") / "run", settings)["run"])


def test_the_phantoms_are_learnt_and_reported(phantom_run):
    results = json.loads((phantom_run / "metrics.json").read_text())
    assert results["simulated"]
    assert results["finding_auroc"] > 0.8
    assert results["diagnosis_auroc"] > 0.8
    assert results["accuracy"] > results["majority_accuracy"] + 0.2
    corrected = results["corrections"]["random"]["balanced_accuracy"]
    assert corrected[0] == pytest.approx(results["balanced_accuracy"])
    assert corrected[-1] > corrected[0]
    assert len(results["folds"]) == 2
    assert "These images are simulated" in (phantom_run / "report.html").read_text()
    assert not (phantom_run / "checkpoints").exists()


def test_the_stored_model_gives_the_held_out_predictions(reference_run, labels):
    from cxrjax.data.images import decode_image

    run, rows = cxrjax.load_run(reference_run), read_rows(reference_run / "predictions.csv")[:8]
    outputs = run.predict_folds(np.stack([decode_image(labels.parent / row["image"], 75) for row in rows]))
    for index, row in enumerate(rows):
        fold = int(row["fold"]) - 1
        findings = [float(row[f"finding:{name}"]) for name in run.finding_names]
        np.testing.assert_allclose(outputs.findings[fold, index], findings, atol=1e-6)
        classes = [float(row[f"class:{name}"]) for name in run.class_names]
        np.testing.assert_allclose(run.diagnose(findings, fold), classes, atol=1e-12)


def test_a_finished_run_is_printed_and_kept_from_other_settings(
    run_in_process, reference_run, labels, settings, options
):
    before = (reference_run / "model.safetensors").stat().st_mtime_ns
    arguments = labels, "--out", reference_run, *options
    printed_results = json.loads(run_in_process(train, *arguments, "--json").stdout)
    assert printed_results["accuracy"] == json.loads((reference_run / "metrics.json").read_text())["accuracy"]
    error = run_in_process(train, *arguments, "--seed", 1, status=2).stderr
    assert "--seed was 0, and is now 1" in error
    dataset = cxrjax.load_dataset(labels)
    dataset.findings[0, 0] ^= 1
    with pytest.raises(InputError, match="the labels changed"):
        cxrjax.train(dataset, reference_run, settings)
    with pytest.raises(InputError, match="the images changed"):
        cxrjax.train(replace(dataset, source=cxrjax.phantoms(96).source), reference_run, settings)
    with filelock.FileLock(reference_run / ".lock"), pytest.raises(InputError, match="Another process"):
        cxrjax.train(labels, reference_run, settings, force=True)
    assert (reference_run / "model.safetensors").stat().st_mtime_ns == before


def test_force_never_touches_a_directory_that_is_not_a_run(labels, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="is not a run"):
        cxrjax.train(labels, tmp_path, SETTINGS, force=True)
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_an_empty_directory_is_closed_to_others_once_it_holds_a_run(tmp_path):
    tmp_path.chmod(0o755)
    with directory.lock_run_directory(tmp_path):
        assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_findings_match_by_their_own_name_before_a_synonym(reference_run):
    run = replace(cxrjax.load_run(reference_run), finding_names=("Effusion", "pleural_effusion", "Edema"))
    assert run.match_findings(("Pleural Effusion", "effusion", "Mass")) == [1, 0, None]
    assert replace(run, finding_names=("Edema", "Effusion")).match_findings(("Pleural Effusion",)) == [1]


def test_all_problems_in_the_data_are_reported_before_training(run_in_process, labels, tmp_path, monkeypatch):
    rows = [row | {"image": str(labels.parent / row["image"])} for row in read_rows(labels)]
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    rows[0]["image"], rows[1]["image"] = "missing.png", "broken.png"
    rows[2]["Edema"], rows[3]["diagnosis"] = "perhaps", "sarcoidosis"
    with (tmp_path / "invalid.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    monkeypatch.chdir(tmp_path)
    error = run_in_process(train, "invalid.csv", status=2).stderr.partition("Error:")[2]
    for problem in ("missing.png", "broken.png", "perhaps", "'sarcoidosis' has 1 patient, and needs 5"):
        assert problem in error
    assert not (tmp_path / "runs").exists()


@pytest.mark.usefixtures("skip_training_report")
def test_a_killed_run_resumes_to_the_same_result(run_in_process, reference_run, labels, options, tmp_path):
    arguments = [labels, "--out", tmp_path / "run", *options, "--checkpoint-every", "0"]
    process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL)
    while not list(tmp_path.glob("run/checkpoints/fold-2/2")) and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not (tmp_path / "run" / "metrics.json").exists()
    assert "Resuming from" in run_in_process(train, *arguments).stderr
    assert (tmp_path / "run" / "predictions.csv").read_text() == (
        reference_run / "predictions.csv"
    ).read_text()


@pytest.mark.usefixtures("skip_training_report")
def test_a_full_disk_stops_the_run_and_it_resumes(reference_run, labels, settings, tmp_path, monkeypatch):
    import orbax.checkpoint as ocp

    save, calls = ocp.CheckpointManager.save, []

    def save_once(*arguments, **options):
        calls.append(1)
        if len(calls) > 1:
            raise OSError(28, "No space left on device")
        return save(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Make room on the disk"):
        patch.setattr(ocp.CheckpointManager, "save", save_once)
        cxrjax.train(labels, tmp_path / "run", settings, checkpoint_seconds=0)
    cxrjax.train(labels, tmp_path / "run", settings)
    np.testing.assert_array_equal(read_probabilities(tmp_path / "run"), read_probabilities(reference_run))


def test_a_loss_that_is_not_finite_stops_the_run(labels, single_split_settings, tmp_path, monkeypatch):
    from cxrjax.training.fold.inputs import NetworkInputs

    read = NetworkInputs.read_batch
    monkeypatch.setattr(
        NetworkInputs,
        "read_batch",
        lambda self, rows, epoch: read(self, rows, epoch) * (np.nan if epoch else 1),
    )
    with pytest.raises(InputError, match="not finite in epoch 2 of fold 1"):
        cxrjax.train(labels, tmp_path / "run", single_split_settings, checkpoint_seconds=0)
    assert [step.name for step in (tmp_path / "run/checkpoints/fold-1").iterdir()] == ["4"]
    with pytest.raises(InputError, match="not finished"):
        cxrjax.load_run(tmp_path / "run")


def test_two_hosts_match_one(reference_run, labels, options, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    arguments = [
        *COMMAND,
        labels,
        *options,
        "--coordinator",
        address,
        "--hosts",
        "2",
        "--checkpoint-every",
        "0",
    ]
    one_device = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    hosts = [
        subprocess.Popen([*arguments, "--host-index", index, "--out", tmp_path / index], env=one_device)
        for index in "01"
    ]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    np.testing.assert_allclose(
        read_probabilities(tmp_path / "0"), read_probabilities(reference_run), atol=1e-3
    )
    assert not (tmp_path / "1").exists()


@pytest.mark.usefixtures("skip_training_report")
def test_a_test_folds_labels_do_not_shape_its_predictions(reference_run, labels, settings, tmp_path):
    dataset = cxrjax.load_dataset(labels)
    held_out = provenance.load_provenance(reference_run).folds == 0
    dataset = replace(dataset, split=np.where(held_out, "test", "train"))
    settings = replace(settings, folds=None)
    cxrjax.train(dataset, tmp_path / "true", settings)
    dataset.findings[held_out] ^= 1
    dataset.diagnoses[held_out] = 0
    cxrjax.train(dataset, tmp_path / "false", settings)
    original_rows, altered_rows = (
        read_rows(tmp_path / name / "predictions.csv") for name in ("true", "false")
    )
    columns = [column for column in original_rows[0] if column.startswith(("finding:", "class:"))]
    assert len(original_rows) == held_out.sum()
    assert [[row[column] for column in columns] for row in original_rows] == [
        [row[column] for column in columns] for row in altered_rows
    ]


@pytest.mark.parametrize("option", ["init", "teacher"])
def test_patients_of_a_source_run_are_never_scored(option, phantom_run, labels, tmp_path, request):
    if option == "teacher":
        request.getfixturevalue("skip_training_report")
    dataset = cxrjax.load_dataset(labels, findings=["Edema", "Cardiomegaly"])
    source_dataset = cxrjax.phantoms()
    dataset = replace(
        dataset,
        source=[
            np.asarray(Image.fromarray(source_dataset.source[0]).resize((160, 160))),
            *(dataset.source[index] for index in range(1, 96)),
        ],
        patients=np.where(np.arange(96) == 50, source_dataset.patients[9].upper(), dataset.patients),
        finding_names=("edema", "CARDIOMEGALY"),
        class_names=(),
        diagnoses=np.full(96, -1),
    )
    results = cxrjax.train(dataset, tmp_path / "run", replace(SETTINGS, **{option: phantom_run}))
    stored_provenance = provenance.load_provenance(tmp_path / "run")
    seen = np.isin(dataset.patients, dataset.patients[[0, 50]])
    assert stored_provenance.rows.tolist() == np.flatnonzero(~seen).tolist()
    assert stored_provenance.has_seen_patients(source_dataset.patients[-1:]).all()
    assert results["accuracy"] is None
    if option == "init":  # tests/cxrjax/training/test_distillation.py checks what a teacher adds.
        assert results["finding_auroc"] > 0.85


@pytest.mark.usefixtures("skip_training_report")
def test_a_sweep_chooses_beta_on_validation_patients(labels, single_split_settings, tmp_path):
    sweep = cxrjax.sweep_beta([0.1, 10], labels, tmp_path, single_split_settings)
    folds = [json.loads(Path(run["run"], "metrics.json").read_text())["folds"][0] for run in sweep["runs"]]
    assert folds[0]["history"] != folds[1]["history"]
    best = int(folds[1]["validation_diagnosis_auroc"] > folds[0]["validation_diagnosis_auroc"])
    assert sweep["nested"]["betas"] == [[0.1, 10][best]]
    assert sweep["nested"]["diagnosis_auroc"] == folds[best]["diagnosis_auroc"]


def test_without_a_network_the_error_says_how_to_supply_the_weights(run_command, labels, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    error = run_command("cxr-train", labels, cwd=tmp_path, env=offline, status=2).stderr
    assert f"resolve/{DEFAULT_WEIGHTS_REVISION}/model.safetensors" in error
    assert "--weights FILE" in error


@pytest.mark.usefixtures("skip_training_report")
def test_the_papers_recipe_trains_every_layer_of_any_backbone(labels, small_backbone_options, tmp_path):
    settings = cxrjax.Settings(recipe="paper", folds=1, epochs=2, **small_backbone_options)
    results = cxrjax.train(labels, tmp_path, settings)
    assert cxrjax.load_run(tmp_path).backbone == replace(BACKBONES[settings.backbone], image_size=75)
    history = results["folds"][0]["history"]
    assert history[-1]["training_loss"] < history[0]["training_loss"]
    assert results["folds"][0]["kept_epoch"] == 1 + np.argmin([epoch["validation_loss"] for epoch in history])
    trained, start = (
        cxrjax.load_run(tmp_path).folds[0]["encoder"],
        load_initial_weights(DEFAULT_WEIGHTS, 0).variables["encoder"],
    )
    assert not np.array_equal(trained["stem"]["kernel"], start["stem"]["kernel"])
