"""The configuration of an EfficientNet backbone (Tan and Le, 2019). Reading it needs no JAX."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

# Of the variants that were ported from TensorFlow.
TENSORFLOW_PREFIX = "tf_"


class Stage(NamedTuple):
    """One row of Table 1 of Tan and Le (2019). Only the first of the `block_count` blocks is strided."""

    expansion: int
    output_channels: int
    block_count: int
    kernel_size: int
    stride: int


class Block(NamedTuple):
    """One inverted residual block. `name` is timm's `blocks.<stage>.<index>`, with underscores."""

    name: str
    input_channels: int
    hidden_channels: int
    output_channels: int
    kernel_size: int
    stride: int

    @property
    def expands(self) -> bool:
        return self.hidden_channels != self.input_channels

    @property
    def squeezed_channels(self) -> int:
        return self.input_channels // 4


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """The dimensions of an encoder and of its grayscale input.

    Attributes:
        name: timm's name of the architecture. A run's model file stores it.
        image_size: The side of the square input, in pixels.
        feature_count: The channels of the last feature map.
        pixel_mean: With `pixel_sd`, the mean over ImageNet's three channels, on a scale of 0 to 255.
        same_padding: Pad as TensorFlow's "SAME" does: one pixel less before an even input at stride 2.
    """

    name: str
    image_size: int
    stem_channels: int
    stages: tuple[Stage, ...]
    feature_count: int
    pixel_mean: float = 0.449 * 255
    pixel_sd: float = 0.226 * 255
    batch_norm_epsilon: float = 1e-5
    same_padding: bool = False

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        blocks, channels = [], self.stem_channels
        for stage_index, stage in enumerate(self.stages):
            for index in range(stage.block_count):
                widths = channels, channels * stage.expansion, stage.output_channels
                stride = 1 if index else stage.stride
                blocks.append(Block(f"blocks_{stage_index}_{index}", *widths, stage.kernel_size, stride))
                channels = stage.output_channels
        return tuple(blocks)

    @property
    def layer_names(self) -> tuple[str, ...]:
        """The network can be split before any of these: the earlier layers are frozen, the rest trained."""
        return ("stem", *(block.name for block in self.blocks), "top")

    def get_padding(self, side: int, kernel_size: int, stride: int) -> int:
        """Return the zeros before an input of `side` pixels. After it, there are `kernel_size // 2`."""
        return kernel_size // 2 - (self.same_padding and stride == 2 and side % 2 == 0)

    def get_input_shape(self, layer_index: int) -> tuple[int, ...]:
        """Return the shape of one image's input to `layer_names[layer_index]`."""
        if layer_index == 0:
            return self.image_size, self.image_size
        side, channels = math.ceil(self.image_size / 2), self.stem_channels
        for block in self.blocks[: layer_index - 1]:
            side, channels = math.ceil(side / block.stride), block.output_channels
        return side, side, channels


_B0_STAGES = (
    Stage(1, 16, 1, 3, 1),
    Stage(6, 24, 2, 3, 2),
    Stage(6, 40, 2, 5, 2),
    Stage(6, 80, 3, 3, 2),
    Stage(6, 112, 3, 5, 1),
    Stage(6, 192, 4, 5, 2),
    Stage(6, 320, 1, 3, 1),
)


def _scale_backbone(name: str, width: float, depth: float, image_size: int) -> Backbone:
    """Return B0 with its channels scaled by `width` and its block counts by `depth`, rounded as in timm."""

    def scale_channels(channels: int) -> int:
        rounded = int(channels * width + 4) // 8 * 8
        return rounded + 8 * (rounded < 0.9 * channels * width)

    is_tensorflow = name.startswith(TENSORFLOW_PREFIX)
    return Backbone(
        name=name,
        image_size=image_size,
        stem_channels=scale_channels(32),
        stages=tuple(
            stage._replace(
                output_channels=scale_channels(stage.output_channels),
                block_count=math.ceil(stage.block_count * depth),
            )
            for stage in _B0_STAGES
        ),
        feature_count=scale_channels(1280),
        batch_norm_epsilon=1e-3 if is_tensorflow else 1e-5,
        same_padding=is_tensorflow,
    )


BACKBONES = {
    name: _scale_backbone(name, width, depth, image_size)
    for name, width, depth, image_size in (
        # The image size is the one at which timm's weights were trained
        ("efficientnet_b0", 1.0, 1.0, 224),
        ("efficientnet_b1", 1.0, 1.1, 240),
        ("efficientnet_b2", 1.1, 1.2, 256),
        ("efficientnet_b3", 1.2, 1.4, 288),
        ("efficientnet_b4", 1.4, 1.8, 320),
        ("tf_efficientnet_b0", 1.0, 1.0, 224),
        ("tf_efficientnet_b1", 1.0, 1.1, 240),
        ("tf_efficientnet_b2", 1.1, 1.2, 260),
        ("tf_efficientnet_b3", 1.2, 1.4, 300),
        ("tf_efficientnet_b4", 1.4, 1.8, 380),
    )
}
DEFAULT_BACKBONE = BACKBONES["efficientnet_b0"]
DEFAULT_WEIGHTS = "timm/efficientnet_b0.ra_in1k"
DEFAULT_WEIGHTS_REVISION = "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a"
