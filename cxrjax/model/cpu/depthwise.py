"""Depthwise convolution, fused with the SiLU before it and the batch statistics after it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cxrjax.model.cpu.channelwise import Preactivation, get_storage_type, pad_channels
from cxrjax.model.cpu.library import LANES, MIN_COLUMNS, PANEL_COLUMNS, RING_ROWS, TILE_COLUMNS, call_kernel


class _Settings(NamedTuple):
    stride: int
    padding: int
    activates: bool
    bfloat16: bool


def convolve_with_moments(
    inputs: Array | Preactivation, kernel: Array, stride: int, padding: int, bfloat16: bool = False
) -> tuple[Array, Array, Array]:
    """Return `convolve_grouped` of `inputs`, and the mean and the mean square of each of its channels.

    The size of `kernel` is 3 or 5, and `stride` is 1 or 2. `bfloat16` says how the gradient of `inputs` is
    stored.
    """
    channel_count = kernel.shape[-1]
    settings = _Settings(stride, padding, isinstance(inputs, Preactivation), bfloat16)
    if not isinstance(inputs, Preactivation):
        inputs = Preactivation(inputs, jnp.ones(channel_count), jnp.zeros(channel_count))
    y, sums = _convolve_padded(settings, *map(pad_channels, (*inputs, kernel)))
    mean, mean_square = sums[:, :channel_count] / (y.size // y.shape[-1])
    return y[..., :channel_count], mean, mean_square


class Expansion(NamedTuple):
    """Stands for SiLU of `x @ kernel + bias`, which `expand_and_convolve` computes."""

    x: Array
    kernel: Array
    bias: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.x.shape[:-1], len(self.bias)


def expand_and_convolve(
    inputs: Expansion, kernel: Array, bias: Array, stride: int, padding: int
) -> tuple[Array, Array]:
    """Return SiLU of `convolve_grouped` plus `bias`, and its mean over the positions. It has no gradient."""
    x, (size, _, channel_count) = inputs.x.astype(jnp.float32), kernel.shape
    weights = [pad_channels(each) for each in (inputs.kernel, inputs.bias, kernel, bias)]
    shape = _get_output_shape(x, weights[2], stride, padding)
    position_count = 1 << (x.shape[2] + MIN_COLUMNS).bit_length()
    column_count = _count_scratch_columns(x, size, stride)
    scratch = (size, column_count), (1, column_count), (x.shape[-1] + 1,), (size, size), (position_count,)
    y, sums = call_kernel(
        f"expand_and_convolve_{size}_{stride}",
        (x, *weights),
        [shape, (len(x), shape[-1])],
        options=[padding],
        scratch=[(*each, PANEL_COLUMNS) for each in scratch],
    )
    return y[..., :channel_count], sums[:, :channel_count] / (shape[1] * shape[2])


def _get_output_shape(x: Array, kernel: Array, stride: int, padding: int) -> tuple[int, ...]:
    size, _, channel_count = kernel.shape
    sides = ((side + padding + size // 2 - size) // stride + 1 for side in x.shape[1:3])
    return len(x), *sides, channel_count


def _count_scratch_columns(x: Array, size: int, stride: int) -> int:
    """Return the width of the kernels' `ring` and `lines`."""
    return x.shape[2] + 2 * size + TILE_COLUMNS * stride


def _call_convolution(
    name: str, settings: _Settings, arguments: tuple[Array, ...], results: list[Any]
) -> Any:
    x, size, stride = arguments[0], len(arguments[3]), settings.stride
    options = settings.padding, settings.activates
    scratch = [(rows, _count_scratch_columns(x, size, stride), LANES) for rows in (RING_ROWS, 3)]
    return call_kernel(f"{name}_{size}_{stride}", arguments, results, options=options, scratch=scratch)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve_padded(
    settings: _Settings, x: Array, scale: Array, shift: Array, kernel: Array
) -> tuple[Array, Array]:
    results = [_get_output_shape(x, kernel, settings.stride, settings.padding), (2, x.shape[-1])]
    return _call_convolution("convolve_forward", settings, (x, scale, shift, kernel), results)


def _compute_forward(settings: _Settings, *arguments: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    y, sums = _convolve_padded(settings, *arguments)
    return (y, sums), (*arguments, y)


def _compute_gradients(
    settings: _Settings, saved: tuple[Array, ...], cotangents: tuple[Array, Array]
) -> tuple[Array, ...]:
    x, _, _, kernel, _ = saved
    results = [get_storage_type(x, settings.bfloat16), cotangents[1], kernel]
    dx, daffine, dkernel = _call_convolution("convolve_backward", settings, (*saved, *cotangents), results)
    return dx.astype(x.dtype), *daffine, dkernel


_convolve_padded.defvjp(_compute_forward, _compute_gradients)
