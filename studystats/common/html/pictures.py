"""Pictures for pages: pixels alone, so that no tag of the source file travels with them."""

import base64
import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from studystats.common.errors import InputError

MAX_PIXELS = 50_000_000
MAX_SIDE = 1536
# A file, 8-bit pixels, or floating-point ones from 0 (black) to 1 (white).
type Picture = Path | NDArray


def encode_picture(picture: Picture, *, max_side: int = MAX_SIDE) -> bytes:
    """Encode `picture` as an 8-bit PNG without metadata, reduced to at most `max_side` pixels a side."""
    pixels = _read_pixels(picture) if isinstance(picture, Path) else np.asarray(picture)
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.clip(pixels, 0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=3)
    return stream.getvalue()


def to_data_uri(picture: Picture, *, max_side: int = MAX_SIDE) -> str:
    """Return `encode_picture` of `picture` and `max_side` as a data URI, for self-contained pages."""
    return "data:image/png;base64," + base64.b64encode(encode_picture(picture, max_side=max_side)).decode()


def _read_pixels(path: Path) -> NDArray:
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"it has more than {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot show the picture {path}: {reason}. Save it as PNG or JPEG.") from error
    if image.mode.startswith(("I", "F")):
        # A 12-bit radiograph in a 16-bit file would otherwise be nearly black.
        pixels = np.asarray(image, np.float32)
        return (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("RGB"))
