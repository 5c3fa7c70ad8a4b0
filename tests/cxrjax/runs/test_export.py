import jax
import numpy as np
import pytest

import cxrjax
from cxrjax.data.images import decode_image
from studystats.common.errors import InputError


def test_the_exported_program_gives_the_findings_of_the_run(phantom_run, run_command, tmp_path):
    run, path = cxrjax.load_run(phantom_run), tmp_path / "network.jax"
    run_command("cxr-explain", phantom_run, "--export", path)
    images = np.stack([decode_image(file) for file in sorted((phantom_run / "examples").glob("*.png"))[:3]])
    actual = jax.export.deserialize(bytearray(path.read_bytes())).call(images)
    expected = run.predict(images).findings.mean(0)
    np.testing.assert_allclose([actual[name] for name in run.finding_names], expected.T, atol=1e-4)
    with pytest.raises(InputError, match="--force"):
        cxrjax.export_network(run, path)
