"""Block-average downsampling of grayscale images, and the pixel limit of every format."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from studystats.common.errors import InputError

# A 43 x 43 cm detector with 0.1 mm pixels has 18.5 million.
MAX_PIXELS = 80_000_000
OVERSIZED_MESSAGE = f"oversized: the limit is {MAX_PIXELS // 10**6} million pixels"
BLANK_MESSAGE = "blank: it has one shade all over"

# Left, top, right and bottom, in pixels.
Box = tuple[float, float, float, float]


class ImageError(InputError):
    """An image that cannot be decoded. The message gives the cause; the caller adds the image's name."""


def check_pixel_count(width: int, height: int) -> None:
    """Raise `ImageError` if `width` x `height` exceeds `MAX_PIXELS`. Call it before decompressing."""
    if width * height > MAX_PIXELS:
        raise ImageError(OVERSIZED_MESSAGE)


@dataclass(frozen=True)
class GrayscaleImage:
    """An 8-bit or floating-point `image`, of which the region `box` corresponds to the original.

    `mask` is 0 where `image` is padding or shuttered, and 1 elsewhere. `pixel_aspect` is height over width.
    """

    image: Image.Image
    box: Box
    mask: Image.Image | None = None
    pixel_aspect: float = 1.0


def downsample_image(
    pixels: Image.Image | np.ndarray, target_size: int, box: Box | None = None
) -> GrayscaleImage:
    """Reduce an image by an integer factor, with block averages, which cost far less than resampling.

    Args:
        pixels: An 8-bit grayscale image, or a [height, width] array.
        target_size: The shorter side stays at least twice this long, for the final resampling.
        box: The region of `pixels` that corresponds to the original image. By default, all of it.
    """
    width, height = pixels.size if isinstance(pixels, Image.Image) else pixels.shape[::-1]
    factor = max(1, min(width, height) // (2 * target_size))
    if isinstance(pixels, Image.Image):
        image = pixels.reduce(factor) if factor > 1 else pixels
    else:
        image = Image.fromarray(_average_rows(pixels, factor)).reduce((factor, 1))
    left, top, right, bottom = box or (0, 0, width, height)
    return GrayscaleImage(image, (left / factor, top / factor, right / factor, bottom / factor))


def _average_rows(pixels: np.ndarray, factor: int) -> np.ndarray:
    # Pillow cannot reduce 16-bit images, and converting a full-size one would dominate the decoding time.
    sums = pixels[::factor].astype(np.float32)
    for offset in range(1, factor):
        rows = pixels[offset::factor]
        sums[: len(rows)] += rows
    sums[-1] *= factor / (len(pixels) - (len(sums) - 1) * factor)
    sums /= factor
    return sums
