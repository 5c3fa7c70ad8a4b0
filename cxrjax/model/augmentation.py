"""Random zoom, shift and horizontal flip, as two matrix products.

A crop box is [2, 2]: for height and for width, the fraction of the image that it spans (negative flips that
axis), and the offset of its centre as a fraction of half the image.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

MAX_ZOOM = 1.25


def sample_crop_boxes(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """Return `count` random crop boxes that lie inside the image."""
    extent = np.minimum(rng.uniform(1 / MAX_ZOOM, 1, (count, 1)) * rng.uniform(0.96, 1.04, (count, 2)), 1)
    centre = rng.uniform(-0.8, 0.8, (count, 2)) * (1 - extent)
    extent[:, 1] *= rng.choice([-1, 1], count)
    return np.stack([extent, centre], -1).astype(np.float32)


def make_identity_boxes(count: int) -> NDArray[np.float32]:
    """Return `count` crop boxes that leave an image unchanged."""
    return np.tile(np.array([1, 0], np.float32), (count, 2, 1))


def resample_crops(images: Array, crop_boxes: Array) -> Array:
    """Resample the `crop_boxes` of the square `images`, [batch, size, size], bilinearly to the same size."""
    middle = (images.shape[-1] - 1) / 2
    pixels = jnp.arange(images.shape[-1], dtype=jnp.float32)
    sources = (pixels - middle) * crop_boxes[..., :1] + middle * (1 + crop_boxes[..., 1:])
    weights = jnp.maximum(0, 1 - jnp.abs(sources[..., None] - pixels))
    return weights[:, 0] @ images.astype(jnp.float32) @ weights[:, 1].mT
