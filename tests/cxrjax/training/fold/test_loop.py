"""Which weights a training keeps, and when it stops."""

import numpy as np
import pytest

import cxrjax
from cxrjax.training.fold import loop


@pytest.fixture
def train_top_layer(small_backbone_options, skip_training_report, tmp_path, monkeypatch):
    """Return the metrics, the kept top kernel and each epoch's, under scripted validation losses."""

    def run_training(validation_losses, **options):
        kernels = []

        def evaluate_epoch(job, fold, network, training_loss):
            kernels.append(network["encoder"]["top"]["kernel"])
            loss = validation_losses[len(kernels) - 1]
            return {"training_loss": training_loss, "validation_loss": loss, "validation_auroc": 0.5}

        monkeypatch.setattr(loop, "_evaluate_epoch", evaluate_epoch)
        settings = cxrjax.Settings(
            folds=1, train_from="top", float32=True, **small_backbone_options, **options
        )
        results = cxrjax.train(cxrjax.phantoms(48, seed=5), tmp_path, settings)
        return results["folds"][0], cxrjax.load_run(tmp_path).folds[0]["encoder"]["top"]["kernel"], kernels

    return run_training


def test_the_weights_of_the_second_half_are_averaged(train_top_layer):
    _, kept, kernels = train_top_layer([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], epochs=6)
    np.testing.assert_allclose(kept, np.mean(kernels[3:], axis=0), atol=1e-6)
    assert min(np.abs(kept - kernel).max() for kernel in kernels) > 1e-5


def test_a_short_training_keeps_its_last_weights(train_top_layer):
    _, kept, kernels = train_top_layer([0.1, 0.2, 0.3], epochs=3)
    np.testing.assert_array_equal(kept, kernels[2])
    assert not np.array_equal(kept, kernels[1])


def test_training_stops_ten_epochs_after_the_best_and_keeps_that_one(train_top_layer):
    fold, kept, kernels = train_top_layer([0.5, 0.6, 0.3, *[0.4] * 10, 0.1], recipe="paper")
    assert (len(fold["history"]), fold["kept_epoch"]) == (13, 3)
    assert [np.array_equal(kept, kernel) for kernel in kernels] == [index == 2 for index in range(13)]
