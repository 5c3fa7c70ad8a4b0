"""Finding image files, and decoding them to grayscale arrays."""

from cxrjax.data.images.decoder import decode_for_display, decode_image, read_content
from cxrjax.data.images.resize import ImageError

__all__ = ["ImageError", "decode_for_display", "decode_image", "read_content"]
