"""Every backbone beside timm: `python -m benchmarks.cxr.backbones [HUB_NAME...]` prints the relative errors.

Without names, it checks each backbone with random weights, at its own image size and at an odd one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks.harness import PEERS, TORCH_PYTHON
from cxrjax.model.backbone import BACKBONES
from cxrjax.model.efficientnet import EfficientNet
from cxrjax.model.parameters import fuse_batch_norm
from cxrjax.runtime.devices import Devices
from cxrjax.training.initial_weights import download_weights, load_initial_weights

ODD_IMAGE_SIZE = 75
MAX_RELATIVE_ERROR = 1e-4


def compare_features(name: str, weights_file: Path, reference_file: Path) -> dict[int, float]:
    """Return, by image size, the largest difference from timm's features relative to the largest feature."""
    is_random = name in BACKBONES
    weights = None if is_random else load_initial_weights(name, 0)
    backbone = weights.backbone if weights else BACKBONES[name]
    arguments = [backbone.name, weights_file if is_random else download_weights(name), reference_file]
    arguments += [backbone.pixel_mean, backbone.pixel_sd, backbone.image_size, ODD_IMAGE_SIZE]
    subprocess.run([TORCH_PYTHON, PEERS / "timm_features.py", *map(str, arguments)], check=True)
    variables = (weights or load_initial_weights(weights_file, 0, name)).variables
    params = fuse_batch_norm(variables["encoder"], variables["statistics"], backbone.batch_norm_epsilon)
    devices, errors = Devices.get_local(), {}
    apply = jax.jit(
        EfficientNet(backbone, devices.select_operations()).apply, compiler_options=devices.compiler_options
    )
    with np.load(reference_file) as reference:
        for size in (backbone.image_size, ODD_IMAGE_SIZE):
            actual, expected = (
                apply({"params": params}, reference[f"images_{size}"]),
                reference[f"features_{size}"],
            )
            errors[size] = float(np.abs(actual - expected).max() / np.abs(expected).max())
    return errors


if __name__ == "__main__":
    for backbone_name in sys.argv[1:] or BACKBONES:
        with tempfile.TemporaryDirectory() as directory:
            files = Path(directory, "weights.safetensors"), Path(directory, "reference.npz")
            relative_errors = compare_features(backbone_name, *files)
        print(backbone_name, relative_errors, flush=True)
        if not all(error <= MAX_RELATIVE_ERROR for error in relative_errors.values()):
            sys.exit(f"{backbone_name} differs from timm by more than {MAX_RELATIVE_ERROR}.")
