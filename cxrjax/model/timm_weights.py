"""Conversion of timm's EfficientNet tensors to this encoder's variables."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cxrjax.model.backbone import BACKBONES, Backbone
from cxrjax.model.parameters import EncoderVariables, unflatten_tree
from studystats.common.errors import InputError

type Tensors = Mapping[str, NDArray[np.floating]]

# Our path of each batch norm tensor, by timm's suffix.
_BATCH_NORM_PATHS = {
    "weight": "encoder/{}/scale",
    "bias": "encoder/{}/bias",
    "running_mean": "statistics/{}/mean",
    "running_var": "statistics/{}/var",
}


def convert_timm_weights(
    tensors: Tensors, source: str, backbone: Backbone | None = None
) -> tuple[Backbone, EncoderVariables]:
    """Return `backbone`, or else the one that `tensors` belong to, and its variables.

    Raises:
        InputError: The shapes differ. It names `source`, and lists the differences from the closest backbone.
    """
    # The shapes do not tell a port from TensorFlow, but its batch norms have counted no batch in PyTorch.
    is_ported = {int(tensors[name].item()) for name in tensors if "num_batches" in name} == {0}
    candidates = (
        [backbone] if backbone else [each for each in BACKBONES.values() if each.same_padding == is_ported]
    )
    conversions = ((candidate, *_convert_tensors(tensors, candidate)) for candidate in candidates)
    closest, variables, problems = min(conversions, key=lambda conversion: len(conversion[2]))
    if problems:
        raise InputError(f"{source} does not hold timm's {closest.name}:", problems)
    return closest, variables


def _convert_tensors(tensors: Tensors, backbone: Backbone) -> tuple[EncoderVariables, list[str]]:
    unused = {name for name in tensors if not name.startswith("classifier.") and "num_batches" not in name}
    problems, leaves = [], {}

    def take_tensor(name: str, *shape: int) -> NDArray[np.float32]:
        unused.discard(name)
        if name in tensors and tensors[name].shape == shape:
            return tensors[name].astype(np.float32)
        problems.append(
            f"{name} has shape {tensors[name].shape}, not {shape}" if name in tensors else f"no {name}"
        )
        return np.zeros(shape, np.float32)

    def take_pointwise(name: str, input_channels: int, output_channels: int) -> NDArray[np.float32]:
        return np.ascontiguousarray(
            take_tensor(f"{name}.weight", output_channels, input_channels, 1, 1)[:, :, 0, 0].T
        )

    def add_layer(path: str, kernel: NDArray[np.float32], norm_name: str) -> None:
        leaves[f"encoder/{path}/kernel"] = np.ascontiguousarray(kernel)
        for suffix, template in _BATCH_NORM_PATHS.items():
            leaves[template.format(path)] = take_tensor(f"{norm_name}.{suffix}", kernel.shape[-1])

    # Convolving three equal colour channels equals convolving one with the sum of their kernels.
    add_layer(
        "stem",
        take_tensor("conv_stem.weight", backbone.stem_channels, 3, 3, 3).sum(1).reshape(-1, 9).T,
        "bn1",
    )
    for block in backbone.blocks:
        prefix, hidden, size = block.name.replace("_", "."), block.hidden_channels, block.kernel_size
        norm_names = (f"{prefix}.bn{number}" for number in (1, 2, 3))
        if block.expands:
            kernel = take_pointwise(f"{prefix}.conv_pw", block.input_channels, hidden)
            add_layer(f"{block.name}/expand", kernel, next(norm_names))
        kernel = take_tensor(f"{prefix}.conv_dw.weight", hidden, 1, size, size)[:, 0].transpose(1, 2, 0)
        add_layer(f"{block.name}/depthwise", kernel, next(norm_names))
        kernel = take_pointwise(f"{prefix}.conv_pw{'l' * block.expands}", hidden, block.output_channels)
        add_layer(f"{block.name}/project", kernel, next(norm_names))
        for name, timm_name, shape in (
            ("squeeze", f"{prefix}.se.conv_reduce", (hidden, block.squeezed_channels)),
            ("excite", f"{prefix}.se.conv_expand", (block.squeezed_channels, hidden)),
        ):
            leaves[f"encoder/{block.name}/{name}/kernel"] = take_pointwise(timm_name, *shape)
            leaves[f"encoder/{block.name}/{name}/bias"] = take_tensor(f"{timm_name}.bias", shape[1])
    add_layer(
        "top", take_pointwise("conv_head", backbone.blocks[-1].output_channels, backbone.feature_count), "bn2"
    )
    return unflatten_tree(leaves), problems + [f"{name} is not part of it" for name in sorted(unused)]
