import numpy as np

import cxrjax
from cxrjax.data.images import decode_image
from cxrjax.training.final_network import refit_dense_layer


def test_the_final_network_is_closer_to_the_folds_mean_than_a_fold_is(phantom_run):
    run = cxrjax.load_run(phantom_run)
    images = np.stack([decode_image(path) for path in sorted((phantom_run / "examples").glob("*.png"))])
    (final,), folds = run.predict(images).findings, run.predict_folds(images).findings
    assert len(folds) == 2
    assert np.abs(final - folds.mean(0)).mean() < 0.8 * np.abs(folds - folds.mean(0)).mean()


def test_refitting_recovers_a_planted_dense_layer():
    rng = np.random.default_rng(0)
    features, kernel, bias = rng.normal(3, 1, (500, 6)), rng.normal(size=(6, 2)), np.array([-2.0, 1.0])
    start = {"kernel": kernel + 0.1, "bias": np.zeros(2)}
    layer = refit_dense_layer(start, features, features @ kernel + bias)
    np.testing.assert_allclose(layer["kernel"], kernel, atol=0.03)
    mean = features.mean(0)
    np.testing.assert_allclose(mean @ layer["kernel"] + layer["bias"], mean @ kernel + bias, atol=1e-5)
