"""Matrix products and their gradients, by our kernel in float32 and by XLA in bfloat16."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from cxrjax.model.cpu.channelwise import pad_channels
from cxrjax.model.cpu.library import BLOCK_COLUMNS, BLOCK_DEPTH, MIN_COLUMNS, call_kernel
from cxrjax.model.cpu.storage import materialize_array

_SCRATCH = (BLOCK_DEPTH * BLOCK_COLUMNS,), (BLOCK_DEPTH * MIN_COLUMNS,)


def project_gated_channels(x: Array, gate: Array, kernel: Array, bias: Array) -> Array:
    """Return `(x * gate) @ kernel + bias` in float32, with one row of `gate` an image. It has no gradient."""
    rows, excess = pad_channels(x.reshape(-1, x.shape[-1])), -len(bias) % MIN_COLUMNS
    kernel = jnp.pad(kernel, ((0, rows.shape[1] - len(kernel)), (0, excess)))
    arguments = rows, pad_channels(gate), kernel, jnp.pad(bias, (0, excess))
    (y,) = call_kernel("project_gated_channels", arguments, [(len(rows), kernel.shape[1])], scratch=_SCRATCH)
    return y[:, : len(bias)].reshape(*x.shape[:-1], -1)


def _contract_axes(a: Array, b: Array, axes: tuple[int, int], bfloat16: bool = False) -> Array:
    """Multiply the matrices, or batches of them, `a` and `b`, summing over one of `axes` in each."""
    shape = *a.shape[:-2], a.shape[-3 - axes[0]], b.shape[-3 - axes[1]]
    if not bfloat16 and shape[-1] % MIN_COLUMNS == 0 and shape[-2] >= MIN_COLUMNS:
        a, b = (x.reshape(-1, *x.shape[-2:]).astype(jnp.float32) for x in (a, b))
        options = axes[0] == -2, axes[1] == -1
        (result,) = call_kernel(
            "multiply_matrices", (a, b), [(len(a), *shape[-2:])], options=options, scratch=_SCRATCH
        )
        return result.reshape(shape)
    if bfloat16:
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    batch = tuple(range(a.ndim - 2))
    contracted = (a.ndim + axes[0],), (b.ndim + axes[1],)
    return lax.dot_general(a, b, (contracted, (batch, batch)), preferred_element_type=jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def multiply_matrices(x: Array, kernel: Array, bfloat16: bool) -> Array:
    """Return `x @ kernel`, accumulated in float32, from bfloat16 operands if `bfloat16` is true."""
    return _contract_axes(x, kernel, (-1, -2), bfloat16)


def _compute_product_gradients(bfloat16: bool, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    if not bfloat16:
        dkernel = _contract_axes(x, dy, (-2, -2))
    elif x.shape[-1] > dy.shape[-1]:
        dkernel = materialize_array(_multiply_transposed(dy, x)).mT
    else:
        dkernel = _multiply_transposed(x, dy)
    return _contract_axes(dy, kernel, (-1, -1), bfloat16), dkernel


def _multiply_transposed(narrow: Array, wide: Array) -> Array:
    """Return `narrow.T @ wide` from bfloat16 operands, which is up to 4x faster than `wide.T @ narrow`."""
    # XLA multiplies in bfloat16 only if the transposition is real, and flattening makes it so.
    transposed = materialize_array(lax.bitcast_convert_type(narrow.astype(jnp.bfloat16), jnp.uint16)).mT
    flat = lax.bitcast_convert_type(materialize_array(transposed.ravel()), jnp.bfloat16)
    return _contract_axes(flat.reshape(transposed.shape), wide, (-1, -2), bfloat16=True)


multiply_matrices.defvjp(
    lambda x, kernel, bfloat16: (multiply_matrices(x, kernel, bfloat16), (x, kernel)),
    _compute_product_gradients,
)


@jax.custom_vjp
def compute_second_moments(rows: Array) -> Array:
    """Return `rows.T @ rows / len(rows)`. It is symmetric, so its gradient takes one matrix product."""
    return _contract_axes(rows, rows, (-2, -2)) / len(rows)


compute_second_moments.defvjp(
    lambda rows: (compute_second_moments(rows), rows),
    lambda rows, dy: (_contract_axes(rows, (dy + dy.T) / len(rows), (-1, -2)),),
)
