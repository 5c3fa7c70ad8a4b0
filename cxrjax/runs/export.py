"""A run's network as a StableHLO program, which `jax.export.deserialize` opens without this package.

`call(images)` takes uint8 grayscale images of shape [count, size, size], and returns each finding's
probabilities by name. It has no diagnosis head and refuses no image. On a CPU it is slower than
`Run.predict`.
"""

import jax
import numpy as np
from jax import Array

from cxrjax.model.operations import Operations
from cxrjax.runs.forward import EnsemblePass
from cxrjax.runs.run import Run, load_run
from studystats.common.files import StrPath, check_output, write_file

PLATFORMS = "cpu", "cuda", "rocm", "tpu"


def export_network(run: Run | StrPath, path: StrPath, *, force: bool = False) -> None:
    """Write the network for new images, with its weights.

    The program takes uint8 images, [count, size, size], and returns a dictionary from each finding's name to
    its calibrated probabilities, [count]. It has no diagnosis head, and refuses no image.

    Args:
        run: A run directory, or the loaded run.
        path: The file to write.
        force: Replace an earlier export.
    """
    run = run if isinstance(run, Run) else load_run(run)
    check_output(path, force=force, signature=b"StableHLO")
    ensemble = EnsemblePass(run.backbone, run.backbone.layer_names.index(run.train_from), Operations())
    params = ensemble.fuse_networks(run.frozen, run.networks)

    def compute_findings(images: Array) -> dict[str, Array]:
        findings = jax.nn.sigmoid(ensemble(params, images)[0].mean((2, 3))).mean(1)
        return {name: findings[:, index] for index, name in enumerate(run.finding_names)}

    shape = *jax.export.symbolic_shape("count"), run.backbone.image_size, run.backbone.image_size
    with jax.default_matmul_precision("highest"):
        program = jax.export.export(jax.jit(compute_findings), platforms=PLATFORMS)(
            jax.ShapeDtypeStruct(shape, np.uint8)
        )
    write_file(path, bytes(program.serialize()))
