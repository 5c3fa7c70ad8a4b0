"""Detection of a JPEG stream that was truncated and still has its end marker. libjpeg pads it silently."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

END_OF_IMAGE_MARKER = b"\xff\xd9"
# Arbitrary entropy-coded data after each restart marker, one of which a truncated scan may expect next.
_PROBE = b"".join(b"\x5a\xc3\x17" * 64 + bytes([0xFF, 0xD0 + index % 8]) for index in range(9))


def is_padding_value(value: int) -> bool:
    """Return whether the last pixel's `value` may be libjpeg's padding: half the range, at any precision."""
    return value >= 128 and value.bit_count() == 1


def is_scan_truncated(stream: bytes, pixels: ArrayLike, decode: Callable[[bytes], ArrayLike]) -> bool:
    """Return whether data inserted before the end marker of `stream` changes `pixels`, its `decode` result.

    A decoder ignores data after a complete scan, and consumes it in a truncated one.
    """
    head, marker, _ = stream.rpartition(END_OF_IMAGE_MARKER)
    return bool(marker) and not np.array_equal(pixels, decode(head + _PROBE + marker))
