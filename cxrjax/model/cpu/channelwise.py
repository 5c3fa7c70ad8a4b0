"""Activation, gating and statistics of [batch, height, width, channels], with their gradients.

With `bfloat16`, a result that a matrix product reads is stored as bfloat16. Its type remains float32: XLA
removes the conversion to float32 and back.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cxrjax.model.cpu.library import LANES, call_kernel


class Preactivation(NamedTuple):
    """Stands for SiLU of `x * scale + shift`, which the kernel that reads it computes."""

    x: Array
    scale: Array
    shift: Array


def pad_channels(x: Array) -> Array:
    """Return `x` as float32, with zeros that make the size of its last axis a multiple of `LANES`."""
    x, excess = x.astype(jnp.float32), -x.shape[-1] % LANES
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, excess)]) if excess else x


def get_storage_type(x: Array, bfloat16: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, jnp.bfloat16 if bfloat16 else jnp.float32)


def _convert_to_rows(x: Array) -> Array:
    return pad_channels(x.reshape(len(x), -1, x.shape[-1]))


def _merge_images(x: Array) -> Array:
    """Return `x` in the shape of a matrix product's result, which XLA can then overwrite without a copy."""
    return pad_channels(x.reshape(1, -1, x.shape[-1]))


def _convert_from_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    return rows[..., : shape[-1]].reshape(shape).astype(jnp.float32)


def _get_sums_shape(rows: Array) -> tuple[int, int]:
    return len(rows), rows.shape[-1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def compute_pooled_activation(inputs: Preactivation, bfloat16: bool) -> tuple[Array, Array]:
    """Return the value of `inputs`, and its mean over height and width."""
    rows, shape = _convert_to_rows(inputs.x), inputs.x.shape
    arguments = rows, pad_channels(inputs.scale), pad_channels(inputs.shift)
    y, sums = call_kernel(
        "compute_activation", arguments, [get_storage_type(rows, bfloat16), _get_sums_shape(rows)]
    )
    return _convert_from_rows(y, shape), sums[:, : shape[-1]] / rows.shape[1]


def _compute_activation_gradients(
    _: bool, inputs: Preactivation, cotangents: tuple[Array, Array]
) -> tuple[Preactivation]:
    rows, shape = _convert_to_rows(inputs.x), inputs.x.shape
    dy, dsums = _merge_images(cotangents[0]), pad_channels(cotangents[1] / rows.shape[1])
    arguments = rows, pad_channels(inputs.scale), pad_channels(inputs.shift), dy, dsums
    dx, *daffine = call_kernel("compute_activation_gradients", arguments, [dy, dsums, dsums], aliases={3: 0})
    return (Preactivation(_convert_from_rows(dx, shape), *(each.sum(0)[: shape[-1]] for each in daffine)),)


compute_pooled_activation.defvjp(
    lambda inputs, bfloat16: (compute_pooled_activation(inputs, bfloat16), inputs),
    _compute_activation_gradients,
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def apply_gate(x: Array, gate: Array, bfloat16: bool) -> Array:
    """Multiply `x` by `gate`, [batch, channels]. `bfloat16` says how `x` is stored."""
    return x * gate[:, None, None]


def _compute_gate_gradients(bfloat16: bool, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    rows, gate = _convert_to_rows(saved[0]), pad_channels(saved[1])
    arguments = rows.astype(get_storage_type(rows, bfloat16).dtype), gate, _merge_images(dy)
    dx, dgate = call_kernel("compute_gate_gradients", arguments, [arguments[2], gate], aliases={2: 0})
    return _convert_from_rows(dx, dy.shape), dgate[:, : dy.shape[-1]]


apply_gate.defvjp(
    lambda x, gate, bfloat16: (apply_gate(x, gate, bfloat16), (x, gate)), _compute_gate_gradients
)


@jax.custom_vjp
def compute_moments(x: Array) -> tuple[Array, Array]:
    """Return the mean and the mean square of each channel of `x`."""
    rows, channel_count = _convert_to_rows(x), x.shape[-1]
    sums = call_kernel("sum_powers", [rows], [_get_sums_shape(rows)] * 2)
    mean, mean_square = (each.sum(0)[:channel_count] / (x.size // channel_count) for each in sums)
    return mean, mean_square


def _compute_moments_gradient(x: Array, cotangents: tuple[Array, Array]) -> tuple[Array]:
    mean, square = (cotangent / (x.size // x.shape[-1]) for cotangent in cotangents)
    return (x * (2 * square) + mean,)


compute_moments.defvjp(lambda x: (compute_moments(x), x), _compute_moments_gradient)
