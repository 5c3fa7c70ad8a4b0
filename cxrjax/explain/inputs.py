"""The `images` argument of `explain_images`: files, directories and arrays, with their index labels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cxrjax.data.images.search import find_images
from studystats.common.errors import InputError, format_type
from studystats.common.files import StrPath
from studystats.common.progress import Progress
from studystats.common.tables import is_frame, is_path

type ImageInput = StrPath | np.ndarray | Iterable[StrPath | np.ndarray]

_CHANNEL_COUNTS = (1, 3, 4)
_EXPECTED = "images must be paths, or arrays of [height, width] or [height, width, channels]"


def list_images(images: Any, progress: Progress) -> tuple[list[Path | np.ndarray], Any]:
    """Return each file and array in `images`; and their labels if `images` is a pandas Series, else None.

    `progress` receives the count of other files in each directory.
    """
    index = images.index if hasattr(images, "iloc") else None
    if is_frame(images):
        raise InputError(f"{_EXPECTED}, not a DataFrame. Pass its column of images.")
    if index is None and _is_pixel_array(images):
        pixels = np.asarray(images)
        if not 2 <= pixels.ndim <= 4:
            raise InputError(f"{_EXPECTED}, or a stack of them; not an array of shape {pixels.shape}.")
        is_single = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS)
        images = [pixels] if is_single else pixels
    elif is_path(images) or isinstance(images, bytes) or not isinstance(images, Iterable):
        images = [images]
    items = list(images)
    for item in items:
        if not (is_path(item) or _is_pixel_array(item)):
            raise InputError(f"{_EXPECTED}, not {format_type(item)}.")
    if index is None and all(map(is_path, items)):
        return [*find_images(items, progress=progress)], None
    groups = [
        find_images([item], progress=progress) if is_path(item) else [np.asarray(item)] for item in items
    ]
    labels = None if index is None else index.repeat(list(map(len, groups)))
    return [image for group in groups for image in group], labels


def _is_pixel_array(value: Any) -> bool:
    """Return whether `value` is an array of numbers, of NumPy or of a library that converts to it."""
    return hasattr(value, "shape") and np.asarray(value).dtype.kind in "buif"
