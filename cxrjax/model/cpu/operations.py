"""The encoder's operations, rearranged for XLA's CPU backend. They compute the plain form's function."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, override

import jax.numpy as jnp
from jax import Array, lax

from cxrjax.model.cpu.channelwise import Preactivation, apply_gate, compute_moments, compute_pooled_activation
from cxrjax.model.cpu.depthwise import Expansion, convolve_with_moments, expand_and_convolve
from cxrjax.model.cpu.products import compute_second_moments, multiply_matrices, project_gated_channels
from cxrjax.model.cpu.storage import store_gradient, store_value
from cxrjax.model.operations import Operations

if TYPE_CHECKING:
    from cxrjax.model.efficientnet import ConvBatchNorm


class _PooledActivation(NamedTuple):
    """A feature map, and its mean over height and width, which one kernel computes together."""

    values: Array
    mean: Array


@dataclass(frozen=True)
class CpuOperations(Operations):
    """With `bfloat16`, the 1 x 1 convolutions multiply in bfloat16, but all else is float32."""

    # One image's early activations fill the processor's cache.
    prefers_single_images = True

    @property
    @override
    def dtype(self) -> jnp.dtype:
        return jnp.dtype(jnp.float32)

    @override
    def convolve_stem(self, x: Array, layer: "ConvBatchNorm", padding: int) -> Any:
        y = super().convolve_stem(x, layer, padding)
        return y if isinstance(y, Expansion) else self.materialize_array(y)

    @override
    def expand_channels(self, x: Array, layer: "ConvBatchNorm") -> Any:
        """Return a `Preactivation` or an `Expansion`, for `convolve_depthwise` or `materialize_array`."""
        if not (layer.training or self.bfloat16):
            return Expansion(self.materialize_array(x), layer.kernel, layer.bias)
        y = self._convolve_pointwise(store_value(x, self.bfloat16), layer.kernel)
        if not layer.training:
            return _normalize_lazily(y, layer)
        if x.shape[1] * x.shape[2] < 2 * x.shape[3]:
            y = store_gradient(y, self.bfloat16)
            return _normalize_lazily(y, layer, *compute_moments(y))
        # With many positions, the output's statistics come from the input's covariance, which saves
        # several passes over the largest arrays of the network.
        rows, kernel = x.reshape(-1, x.shape[-1]), layer.kernel
        mean, moments = layer.average_across_devices(rows.mean(0), compute_second_moments(rows))
        projected = jnp.matmul(moments - jnp.outer(mean, mean), kernel, precision="highest")
        affine = layer.update_statistics((mean[:, None] * kernel).sum(0), (projected * kernel).sum(0))
        return Preactivation(y, *affine)

    @override
    def convolve_depthwise(
        self, x: Array | Preactivation | Expansion, layer: "ConvBatchNorm", stride: int, padding: int
    ) -> Any:
        """Return a `_PooledActivation`, for `pool_positions` and `project_channels`."""
        if isinstance(x, Expansion):
            return _PooledActivation(*expand_and_convolve(x, layer.kernel, layer.bias, stride, padding))
        y, *moments = convolve_with_moments(x, layer.kernel, stride, padding, self.bfloat16)
        return _PooledActivation(
            *compute_pooled_activation(_normalize_lazily(y, layer, *moments), self.bfloat16)
        )

    @override
    def pool_positions(self, x: Any) -> Array:
        return x.mean

    @override
    def project_channels(self, x: Any, gate: Array, layer: "ConvBatchNorm") -> Array:
        x, gate, kernel = x.values, self.materialize_array(gate), layer.kernel
        if not (layer.training or self.bfloat16):
            return project_gated_channels(x, gate, kernel, layer.bias)
        # Gate the kernel where it is much smaller than the feature map.
        if 2 * kernel.shape[1] < x.shape[1] * x.shape[2]:
            kernel = gate[:, :, None] * kernel
        else:
            x = store_value(apply_gate(x, gate, self.bfloat16), self.bfloat16)
        y = store_gradient(self._convolve_pointwise(x, kernel), self.bfloat16)
        if not layer.training:
            return y + layer.bias
        _, scale, shift = _normalize_lazily(y, layer, *compute_moments(y))
        return y * scale + shift

    @override
    def materialize_array(self, x: Array | Preactivation | Expansion) -> Array:
        if isinstance(x, Expansion):
            x = Preactivation(self._convolve_pointwise(x.x, x.kernel), jnp.ones_like(x.bias), x.bias)
        return (
            compute_pooled_activation(x, False)[0] if isinstance(x, Preactivation) else store_value(x, False)
        )

    def _convolve_pointwise(self, x: Array, kernel: Array) -> Array:
        """Multiply the stored `x` by `kernel`: [in, out], or [batch, in, out] for one kernel an image."""
        rows = x.reshape(*kernel.shape[:-2], -1, x.shape[-1])
        return multiply_matrices(rows, store_value(kernel, self.bfloat16), self.bfloat16).reshape(
            *x.shape[:-1], -1
        )


def _normalize_lazily(y: Array, layer: "ConvBatchNorm", *moments: Array) -> Preactivation:
    """Return `y` with the scale and shift of its batch norm. Training needs its mean and mean square."""
    if not layer.training:
        return Preactivation(y, jnp.ones_like(layer.bias), layer.bias)
    mean, mean_square = layer.average_across_devices(*moments)
    affine = layer.update_statistics(mean, mean_square - mean * mean)
    return Preactivation(y, *lax.optimization_barrier(affine))
