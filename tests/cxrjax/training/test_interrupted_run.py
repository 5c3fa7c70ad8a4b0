"""A run that release 0.1.0 left unfinished resumes. fixtures/write_interrupted_run.py wrote it."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import cxrjax
from cxrjax.training.fold import loop
from studystats.common.tables import read_table

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.usefixtures("skip_training_report")
def test_version_1_resumes_to_the_predictions_that_it_gave(imagenet_file, tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "interrupted-run-1.zip", tmp_path)
    script = runpy.run_path(FIXTURES / "write_interrupted_run.py")
    weights = script["write_sparse_weights"](imagenet_file, tmp_path / "weights.safetensors")
    evaluate_epoch, trained_folds = loop._evaluate_epoch, []
    monkeypatch.setattr(
        loop,
        "_evaluate_epoch",
        lambda *arguments: trained_folds.append(arguments[1].index) or evaluate_epoch(*arguments),
    )

    settings = cxrjax.Settings(weights=weights, **script["OPTIONS"])
    results = cxrjax.train(tmp_path / "data/labels.csv", tmp_path / "run", settings)

    assert trained_folds == [1], "only the last epoch of the second fold remained"
    assert [len(fold["history"]) for fold in results["folds"]] == [4, 4]
    actual, expected = (read_table(tmp_path / name) for name in ("run/predictions.csv", "expected.csv"))
    assert actual.columns == expected.columns
    for name, *columns in zip(expected.columns, actual.cells, expected.cells, strict=True):
        if name.startswith(("finding:", "class:")):
            # The diagnosis head is refitted in 600 steps, which amplify rounding differences.
            np.testing.assert_allclose(*np.array(columns, float), atol=1e-3 if "finding" in name else 0.05)
        elif name != "predicted":
            assert columns[0] == columns[1]
