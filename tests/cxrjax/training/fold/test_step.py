import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from cxrjax.model.parameters import flatten_tree, unflatten_tree


def test_one_and_four_devices_give_the_same_update(tmp_path, pytestconfig):
    script = Path(__file__).with_name("take_one_step.py")
    subprocess.run(
        [sys.executable, script, tmp_path / "steps.npz", "top"],
        check=True,
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
    )
    with np.load(tmp_path / "steps.npz") as arrays:
        steps = unflatten_tree(arrays)

    def get_vectors(key):
        return (
            np.concatenate([leaf.ravel() for _, leaf in sorted(flatten_tree(steps[name][key]).items())])
            for name in ("before", "1", "4")
        )

    np.testing.assert_allclose(steps["4"]["loss"], steps["1"]["loss"], rtol=1e-5)
    _, gradient, other = get_vectors("mu")
    assert np.linalg.norm(other - gradient) < 1e-4 * np.linalg.norm(gradient)
    before, one, four = get_vectors("statistics")
    assert np.linalg.norm(four - one) < 1e-4 * np.linalg.norm(one - before)
    # Adam's first step is the gradient's sign, which rounding decides where the gradient is zero.
    is_nonzero = np.abs(gradient) > 1e-7
    before, one, four = get_vectors("params")
    assert is_nonzero.mean() > 0.5
    assert np.abs(one - before)[is_nonzero].min() > 9e-4
    np.testing.assert_allclose(four[is_nonzero], one[is_nonzero], atol=1e-5)
