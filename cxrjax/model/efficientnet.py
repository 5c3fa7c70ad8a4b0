"""EfficientNet (Tan and Le, 2019) in Flax Linen, for grayscale images.

In training, each convolution is normalised by the batch's statistics. Otherwise the network takes the
output of `parameters.fuse_batch_norm`, which has the running statistics in each kernel and bias.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from cxrjax.model.backbone import Backbone, Block
from cxrjax.model.operations import Operations
from cxrjax.model.parameters import compute_affine

BATCH_NORM_MOMENTUM = 0.9


class ConvBatchNorm(nn.Module):
    """The parameters of a convolution of kernel `shape`, and of the batch norm after it."""

    shape: tuple[int, ...]
    epsilon: float
    training: bool
    axis_name: str | None

    def setup(self) -> None:
        channels, input_axes = self.shape[-1:], range(len(self.shape) - 1)
        self.kernel = self.param("kernel", nn.initializers.he_normal(in_axis=input_axes), self.shape)
        self.bias = self.param("bias", nn.initializers.zeros, channels)
        if self.training:
            self.scale = self.param("scale", nn.initializers.ones, channels)
            self.mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
            self.var = self.variable("batch_stats", "var", jnp.ones, channels)

    def average_across_devices(self, *moments: Array) -> tuple[Array, ...]:
        """Turn the `moments` of this device's images into those of the whole batch."""
        return lax.pmean(moments, self.axis_name) if self.axis_name else moments

    def update_statistics(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Record the batch's `mean` and `variance`, and return the scale and shift that normalise it."""
        variance = jnp.maximum(variance, 0)
        if not self.is_initializing():
            for running, value in ((self.mean, mean), (self.var, variance)):
                running.value = BATCH_NORM_MOMENTUM * running.value + (1 - BATCH_NORM_MOMENTUM) * value
        return compute_affine(self.scale, self.bias, mean, variance, self.epsilon)


class InvertedResidual(nn.Module):
    """MBConv: expand, convolve each channel, squeeze and excite, project, and add the input."""

    backbone: Backbone
    block: Block
    operations: Operations
    make_layer: Callable[..., ConvBatchNorm]

    @nn.compact
    def __call__(self, x: Array, branch_scale: Array | None) -> Array:
        block, ops, hidden = self.block, self.operations, self.block.hidden_channels
        y = x
        if block.expands:
            y = ops.expand_channels(y, self.make_layer((block.input_channels, hidden), name="expand"))

        depthwise = self.make_layer((block.kernel_size, block.kernel_size, hidden), name="depthwise")
        padding = self.backbone.get_padding(x.shape[1], block.kernel_size, block.stride)
        y = ops.convolve_depthwise(y, depthwise, block.stride, padding)

        squeezed = nn.silu(nn.Dense(block.squeezed_channels, name="squeeze")(ops.pool_positions(y)))
        gate = nn.sigmoid(nn.Dense(hidden, name="excite")(squeezed))
        y = ops.project_channels(y, gate, self.make_layer((hidden, block.output_channels), name="project"))

        if y.shape == x.shape:
            y = x + (y if branch_scale is None else y * branch_scale[:, None, None, None])
        return ops.materialize_array(y.astype(ops.dtype))


class EfficientNet(nn.Module):
    """The layers `backbone.layer_names[start:stop]`. All of them map pixels in 0..255 to a feature map.

    Attributes:
        axis_name: The mapped axis across which batch statistics are averaged.
    """

    backbone: Backbone
    operations: Operations = Operations()
    start: int = 0
    stop: int | None = None
    training: bool = False
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, branch_scales: Array | None = None) -> Array:
        """Apply the layers to `x`. `branch_scales`, [batch, blocks], multiplies the residual branches."""
        backbone, ops, layer_names = (
            self.backbone,
            self.operations,
            self.backbone.layer_names[self.start : self.stop],
        )
        make_layer = functools.partial(
            ConvBatchNorm,
            epsilon=backbone.batch_norm_epsilon,
            training=self.training,
            axis_name=self.axis_name,
        )
        if "stem" in layer_names:
            pixels = (x[..., None].astype(jnp.float32) - backbone.pixel_mean) / backbone.pixel_sd
            stem = make_layer((9, backbone.stem_channels), name="stem")
            x = ops.convolve_stem(pixels.astype(ops.dtype), stem, backbone.get_padding(x.shape[1], 3, 2))
        else:
            x = x.astype(ops.dtype)
        for index, block in enumerate(backbone.blocks):
            if block.name in layer_names:
                branch_scale = None if branch_scales is None else branch_scales[:, index]
                x = InvertedResidual(backbone, block, ops, make_layer, name=block.name)(x, branch_scale)
        if "top" in layer_names:
            top = make_layer((x.shape[-1], backbone.feature_count), name="top")
            x = ops.expand_channels(x, top)
        return ops.materialize_array(x)
