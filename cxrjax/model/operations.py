"""The encoder's operations in their plain form, which accelerators run. `model.cpu` overrides them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

if TYPE_CHECKING:
    from cxrjax.model.efficientnet import ConvBatchNorm


@dataclass(frozen=True)
class Operations:
    """Operations on [batch, height, width, channels]. Parameters and their gradients are always float32.

    `padding` is the number of zeros before each spatial axis. Half a kernel of zeros follows it.

    Attributes:
        bfloat16: Use bfloat16 for activations and matrix products.
    """

    bfloat16: bool = False
    # Whether the early layers run faster on one image at a time.
    prefers_single_images: ClassVar[bool] = False

    @property
    def dtype(self) -> jnp.dtype:
        """The dtype of the activations."""
        return jnp.dtype(jnp.bfloat16 if self.bfloat16 else jnp.float32)

    def convolve_stem(self, x: Array, layer: "ConvBatchNorm", padding: int) -> Array:
        """Apply a 3 x 3 convolution of stride 2 to the one channel of `x`, then batch norm and SiLU."""
        patches = extract_windows(jnp.pad(x, ((0, 0), (padding, 1), (padding, 1), (0, 0))), 3, 2)
        return self.expand_channels(jnp.concatenate(patches, -1), layer)

    def expand_channels(self, x: Array, layer: "ConvBatchNorm") -> Array:
        """Apply the 1 x 1 convolution `layer` to `x`, then batch norm and SiLU."""
        return jax.nn.silu(_normalize_batch(x @ layer.kernel.astype(x.dtype), layer)).astype(x.dtype)

    def convolve_depthwise(self, x: Array, layer: "ConvBatchNorm", stride: int, padding: int) -> Array:
        """Convolve each channel of `x` with its own kernel in `layer`, then apply batch norm and SiLU."""
        y = convolve_grouped(x, layer.kernel.astype(x.dtype), stride, padding)
        return jax.nn.silu(_normalize_batch(y, layer)).astype(x.dtype)

    def pool_positions(self, x: Array) -> Array:
        """Return the mean of `x` over height and width, in float32."""
        return x.mean((1, 2), dtype=jnp.float32)

    def project_channels(self, x: Array, gate: Array, layer: "ConvBatchNorm") -> Array:
        """Multiply `x` by `gate`, [batch, channels]; apply the 1 x 1 convolution `layer` and batch norm."""
        return _normalize_batch(
            (x * gate[:, None, None].astype(x.dtype)) @ layer.kernel.astype(x.dtype), layer
        )

    def materialize_array(self, x: Array) -> Array:
        """Return `x`, marking it as an array that has several consumers."""
        return x


def convolve_grouped(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Return the zero-padded depthwise convolution of `x` with `kernel`, [size, size, channels]."""
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None, :],
        (stride, stride),
        [(padding, kernel.shape[0] // 2)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


def extract_windows(x: Array, size: int, stride: int) -> list[Array]:
    """Return the slice of the padded `x` that each position of a `size` x `size` kernel reads, row by row."""
    batch, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (batch, height - size + i + 1, width - size + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(size)
        for j in range(size)
    ]


def _normalize_batch(y: Array, layer: "ConvBatchNorm") -> Array:
    if not layer.training:
        return y + layer.bias
    y = y.astype(jnp.float32)
    mean, mean_square = layer.average_across_devices(y.mean((0, 1, 2)), (y * y).mean((0, 1, 2)))
    scale, shift = layer.update_statistics(mean, mean_square - mean * mean)
    return y * scale + shift
