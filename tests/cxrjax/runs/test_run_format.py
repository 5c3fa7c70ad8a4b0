"""Runs that earlier releases stored must open whole.

fixtures/run-1.zip is a run on phantoms whose larger arrays repeat their first values, so that it compresses.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cxrjax
from cxrjax.data.images import decode_image
from cxrjax.evaluation import report
from cxrjax.evaluation.results import RunMetrics
from cxrjax.runs import directory, provenance
from cxrjax.runs import run as run_module
from cxrjax.runs.schema import METRICS_FILE, MODEL_FILE
from studystats.common.errors import InputError


@pytest.fixture
def run_directory(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "run-1.zip", tmp_path)
    return tmp_path


def test_version_1_gives_the_predictions_that_it_gave(run_directory):
    run, expected = cxrjax.load_run(run_directory), json.loads((run_directory / "expected.json").read_text())
    findings = run.predict(decode_image(run_directory / "image.png")[None]).findings.mean(0)[0]
    np.testing.assert_allclose(findings, expected["findings"], atol=1e-4)
    np.testing.assert_allclose(run.diagnose(findings), expected["classes"], atol=1e-3)
    case = cxrjax.explain_images(run, run_directory / "image.png", detail=False, allow_unfamiliar=True)[0]
    assert case.diagnosis == run.class_names[np.argmax(expected["classes"])]
    with pytest.raises(InputError, match="no operating points"):
        cxrjax.load_run(run_directory, cxrjax.DecisionOptions(sensitivity=0.9))

    stored_provenance = provenance.load_provenance(run_directory)
    assert provenance.read_held_out_findings(run, stored_provenance).shape == (
        len(stored_provenance.rows),
        13,
    )
    assert "held-out simulated images" in report.format_summary(
        directory.read_document(run_directory / METRICS_FILE, RunMetrics)
    )


def test_a_newer_or_damaged_model_is_refused(run_directory, monkeypatch):
    model = run_directory / MODEL_FILE
    with monkeypatch.context() as patch:
        patch.setattr(run_module, "MODEL_FORMAT", replace(run_module.MODEL_FORMAT, version=3))
        cxrjax.load_run(run_directory).save()
    with pytest.raises(InputError, match="format version 3, and this release reads up to 2"):
        cxrjax.load_run(run_directory)
    model.write_bytes(model.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        cxrjax.load_run(run_directory)


def test_a_document_with_a_value_of_the_wrong_type_is_refused(run_directory):
    path = run_directory / "provenance.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rows": ["first"]}))
    with pytest.raises(InputError, match=r"provenance\.json is damaged: Expected `int`.*rows"):
        provenance.load_provenance(run_directory)


def test_predicting_leaves_the_jax_configuration_unchanged(run_directory):
    script = """
import sys, cxrjax, jax, numpy
before = dict(jax.config.values)
cxrjax.load_run(sys.argv[1]).predict(numpy.zeros((9, 224, 224), numpy.uint8))
assert jax.config.values == before
"""
    subprocess.run([sys.executable, "-c", script, run_directory], check=True)
