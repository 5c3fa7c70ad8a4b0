"""Control of which arrays the CPU writes to memory, and in which precision.

XLA fuses every other array into its consumers. Mixed precision stores the matrix products' operands as
bfloat16. All other arithmetic stays in float32, as do the functions' types.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def materialize_array(x: Array, bfloat16: bool = False) -> Array:
    """Write `x` to memory once for all its consumers; rounded to bfloat16 if `bfloat16` is true."""
    if not bfloat16:
        return lax.optimization_barrier(x)
    # Rounding as integers is faster than XLA's conversion.
    bits = ((lax.bitcast_convert_type(x, jnp.uint32) + np.uint32(0x8000)) >> 16).astype(jnp.uint16)
    return lax.optimization_barrier(lax.bitcast_convert_type(bits, jnp.bfloat16)).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def store_value(x: Array, bfloat16: bool) -> Array:
    """Materialize `x`, but not its gradient."""
    return materialize_array(x, bfloat16)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def store_gradient(x: Array, bfloat16: bool) -> Array:
    """Materialize the gradient of `x`, but not `x`."""
    return x


store_value.defvjp(lambda x, bfloat16: (store_value(x, bfloat16), None), lambda _, __, dy: (dy,))
store_gradient.defvjp(lambda x, _: (x, None), lambda bfloat16, _, dy: (materialize_array(dy, bfloat16),))
