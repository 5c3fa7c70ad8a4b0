"""ImageNet's first three blocks, which compile and run quickly. As a script, `cxr-train` with them."""

import contextlib
import re
from dataclasses import replace
from unittest.mock import patch

import safetensors.numpy

from cxrjax.model.backbone import BACKBONES

_FULL = BACKBONES["tf_efficientnet_b0"]
SMALL_BACKBONE = replace(_FULL, name="small", stages=_FULL.stages[:2], feature_count=64)


def write_small_weights(imagenet_file, path):
    tensors, width = safetensors.numpy.load_file(imagenet_file), SMALL_BACKBONE.blocks[-1].output_channels
    selected = {name: tensors[name] for name in tensors if re.match(r"conv_stem|bn1|blocks\.[01]", name)}
    selected |= {name: tensors[name][:64] for name in tensors if re.match(r"bn2\.(?!num_batches)", name)}
    selected["conv_head.weight"] = tensors["conv_head.weight"][:64, :width].copy()
    safetensors.numpy.save_file(selected, path)


@contextlib.contextmanager
def enable_small_training():
    """Register the backbone, and shorten the two steps whose cost does not fall with the image count."""
    from cxrjax.training.fold import head_training

    with (
        patch.dict(BACKBONES, {SMALL_BACKBONE.name: SMALL_BACKBONE}),
        patch.multiple(head_training, STEP_COUNT=100, EXAMPLE_COUNT=100 * head_training.BATCH_SIZE),
        patch("cxrjax.training.results.SUBGROUP_RESAMPLE_COUNT", 10),
    ):
        yield


def patch_training_report():
    """Write an empty report.html, since its figures take longer than a small training."""
    return patch("cxrjax.evaluation.report.render_training_page", return_value="")


if __name__ == "__main__":
    from cxrjax.cli.train import main

    with enable_small_training(), patch_training_report():
        main()
