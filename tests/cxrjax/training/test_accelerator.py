"""`make gpu` runs these. They start from random weights, so they need no download."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import cxrjax
from benchmarks.cxr.step_inputs import make_step_inputs
from cxrjax.model.parameters import flatten_tree, unflatten_tree
from cxrjax.runs.run import MODEL_FORMAT
from cxrjax.runtime.devices import Devices
from cxrjax.runtime.executables import call_compiled
from cxrjax.training.fold.step import TrainStep
from cxrjax.training.initial_weights import load_initial_weights


@pytest.fixture(autouse=True)
def accelerator():
    if Devices.get_local().on_cpu:
        pytest.skip("needs a GPU or TPU")


@pytest.mark.parametrize(("bfloat16", "min_cosine"), [(False, 0.999), (True, 0.8)])
def test_a_step_has_the_gradient_that_it_has_on_the_cpu(bfloat16, min_cosine):
    weights = load_initial_weights("random", 0)
    state, batch = make_step_inputs(weights, 0, 8)
    learning_rates = {group: np.ones(1, np.float32) for group in state.params}

    def compute_gradient(devices, bfloat16):
        step = TrainStep(weights.backbone, 0, devices.select_operations(bfloat16=bfloat16))
        new_state, _ = step(devices, state, [batch], learning_rates)
        vector = np.concatenate(
            [np.ravel(leaf) for leaf in flatten_tree(new_state.optimizer_state.mu).values()]
        )
        return vector / np.linalg.norm(vector)

    expected = compute_gradient(Devices(tuple(jax.devices("cpu")[:1])), False)
    assert expected @ compute_gradient(Devices(Devices.get_local().members[:1]), bfloat16) > min_cosine


def test_the_default_recipe_trains_every_layer_and_learns(tmp_path):
    dataset = cxrjax.phantoms(1500)
    results = cxrjax.train(dataset, tmp_path, cxrjax.Settings(folds=1, weights="random"))
    assert results["recipe"]["train_from"] == "stem"
    assert results["finding_auroc"] > 0.75
    # `load_run` needs msgspec, which GPU images may lack.
    weights = unflatten_tree(MODEL_FORMAT.read(tmp_path / "model.safetensors")[0])
    run = cxrjax.Run(tmp_path, dataset.finding_names, dataset.class_names, True, "stem", weights)
    assert np.isfinite(run.predict(np.asarray(dataset.source[0])[None]).maps).all()


def test_a_float32_product_is_not_rounded_to_tf32():
    devices = Devices(Devices.get_local().members[:1])
    matrix = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    argument = devices.replicate_tree(matrix)
    actual = call_compiled("square", lambda: lambda x: x @ x, devices, argument)
    expected = matrix.astype(np.float64) @ matrix
    assert np.linalg.norm(np.asarray(actual) - expected) < 1e-5 * np.linalg.norm(expected)


def start_training(directory, *options, **environment):
    """Start cxr-train with its own cache, so that it compiles its programs itself."""
    labels = cxrjax.write_phantoms(directory / "data", count=400)
    command = [sys.executable, "-c", "from cxrjax.cli.train import main; main()", labels, *options]
    command += ["--encoding", "utf-8"]  # GPU images may lack chardet.
    return subprocess.Popen(
        [*command, "--weights", "random", "--folds", "2", "--epochs", "2", "--out", directory / "run"],
        env=os.environ | {"CXRJAX_CACHE": str(directory / "cache")} | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_same_seed_gives_the_same_predictions(tmp_path):
    processes = [start_training(tmp_path / name) for name in "ab"]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors
    first, second = ((tmp_path / name / "run" / "predictions.csv").read_text() for name in "ab")
    assert first == second


def test_out_of_memory_names_the_batch_size(tmp_path):
    if Devices.get_local().platform != "gpu":
        pytest.skip("needs a GPU, whose memory can be limited")
    process = start_training(tmp_path, "--batch-size", "512", XLA_PYTHON_CLIENT_MEM_FRACTION="0.02")
    errors = process.communicate()[1]
    assert process.returncode == 2, errors
    assert "Traceback" not in errors
    assert errors.endswith("Run again with a --batch-size below 512, and --force.\n")
