"""The DICOM display pipeline (PS3.3 C.11): modality LUT, VOI LUT or window, polarity, padding, shutters.

Without a VOI LUT, the first window applies. `MONOCHROME1`, a `PresentationLUTShape` of `INVERSE`, or both
together, invert the image once. Padding and shuttered areas are black, and are excluded from the contrast
stretch. Pages show non-square pixels in proportion.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydicom import pixels

from cxrjax.data.images.resize import BLANK_MESSAGE, Box, GrayscaleImage, ImageError, downsample_image
from studystats.common.normalization import parse_number

MONOCHROME = ("MONOCHROME1", "MONOCHROME2")
# In order of preference. Each has the vertical size, then the horizontal.
_PIXEL_SIZE_TAGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_MAX_PIXEL_ASPECT = 10
_RESCALE_TAGS = ("RescaleSlope", "RescaleIntercept")
_SHUTTER_EDGES = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")


def has_hidden_pixels(file: pydicom.Dataset) -> bool:
    """Return whether `file` declares padding or a shutter, which apply at full resolution."""
    return bool(_get_numbers(file, "PixelPaddingValue") or file.get("ShutterShape"))


def apply_display_transform(
    file: pydicom.Dataset, stored: np.ndarray, box: Box | None, target_size: int
) -> GrayscaleImage:
    """Transform the `stored` values of `file`, and downsample them as `downsample_image` does with `box`."""
    visible = _compute_visible_mask(file, stored) if has_hidden_pixels(file) else None
    if file.PhotometricInterpretation in MONOCHROME:
        grayscale = _transform_monochrome(file, stored, visible, box, target_size)
    else:
        filled = stored if visible is None else np.where(visible, stored, stored[visible].min())
        grayscale = downsample_image(filled, target_size)
    mask = None if visible is None else downsample_image(visible, target_size).image
    return replace(grayscale, mask=mask, pixel_aspect=_get_pixel_aspect(file))


def _get_values(file: pydicom.Dataset, keyword: str) -> list[str]:
    value = file.get(keyword)
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    return [text for item in values if item is not None and (text := str(item).strip())]


def _get_numbers(file: pydicom.Dataset, keyword: str) -> list[float]:
    """Return the values of the tag `keyword`, which may have decimal commas; none if one is not a number."""
    numbers = list(map(parse_number, _get_values(file, keyword)))
    return [number for number in numbers if number is not None and None not in numbers]


def _get_pixel_aspect(file: pydicom.Dataset) -> float:
    """Return a pixel's height divided by its width."""
    sizes = (_get_numbers(file, keyword) for keyword in _PIXEL_SIZE_TAGS)
    ratios = (size[0] / size[1] for size in sizes if len(size) == 2 and min(size) > 0)
    return next((ratio for ratio in ratios if 1 / _MAX_PIXEL_ASPECT <= ratio <= _MAX_PIXEL_ASPECT), 1.0)


def _wrap_word(value: float, *, is_signed: bool) -> int:
    """Reinterpret the 16-bit `value`, whose VR (US or SS) may be implicit or wrong."""
    offset = 2**15 * is_signed
    return (int(value) + offset) % 2**16 - offset


def _compute_visible_mask(file: pydicom.Dataset, stored: np.ndarray) -> NDArray[np.bool_] | None:
    """Return which pixels are neither padding (C.7.5.1.1.2) nor shuttered (C.7.6.11); None if all are."""
    visible = np.ones(stored.shape, bool)
    for shape in _get_values(file, "ShutterShape"):
        opening = _draw_shutter_opening(file, shape)
        # Devices write a shutter of zeros, or omit its coordinates, to mean none.
        if np.count_nonzero(opening) > 1:
            visible &= opening
    if (padding := _get_numbers(file, "PixelPaddingValue")) and file.PhotometricInterpretation in MONOCHROME:
        padding += _get_numbers(file, "PixelPaddingRangeLimit")
        limits = [_wrap_word(value, is_signed=file.PixelRepresentation == 1) for value in padding]
        visible &= (stored < min(limits)) | (stored > max(limits))
    if not visible.any():
        raise ImageError(BLANK_MESSAGE)
    return None if visible.all() else visible


def _draw_shutter_opening(file: pydicom.Dataset, shape: str) -> NDArray[np.bool_]:
    """Return the pixels inside the shutter `shape`. Its coordinates are (row, column), counted from 1."""
    opening = Image.new("1", (file.Columns, file.Rows))
    canvas = ImageDraw.Draw(opening)
    if shape == "RECTANGULAR":
        edges = [value - 1 for name in _SHUTTER_EDGES for value in _get_numbers(file, f"Shutter{name}Edge")]
        if len(edges) == 4 and edges[0] < edges[2] and edges[1] < edges[3]:
            canvas.rectangle(edges, 1)
    elif shape == "CIRCULAR":
        circle = _get_numbers(file, "CenterOfCircularShutter") + _get_numbers(file, "RadiusOfCircularShutter")
        if len(circle) == 3:
            row, column, radius = circle
            rows, columns = np.ogrid[1 : file.Rows + 1, 1 : file.Columns + 1]
            return (columns - column) ** 2 <= radius**2 - ((rows - row) * _get_pixel_aspect(file)) ** 2
    elif shape == "POLYGONAL":
        vertices = np.array(_get_numbers(file, "VerticesOfThePolygonalShutter")) - 1
        if len(vertices) >= 6 and len(vertices) % 2 == 0:
            canvas.polygon(vertices[::-1].clip(-(2**16), 2**16).tolist(), 1)
    return np.asarray(opening)


def _transform_monochrome(
    file: pydicom.Dataset,
    stored: np.ndarray,
    visible: NDArray[np.bool_] | None,
    box: Box | None,
    target_size: int,
) -> GrayscaleImage:
    """Transform `stored` through a table over its range. Pixels outside `visible` get the darkest value."""
    shown = stored if visible is None else stored[visible]
    values = np.arange(int(shown.min()), int(shown.max()) + 1)
    intensities = _compute_intensities(file, values)
    steps = np.flatnonzero(np.diff(intensities))
    if not len(steps):
        raise ImageError(BLANK_MESSAGE)
    if visible is not None:
        stored = np.where(visible, stored, int(values[intensities.argmin()]))
    first, last = steps[0], steps[-1] + 1
    ramp = np.linspace(intensities[first], intensities[last], last - first + 1)
    deviations = intensities[first : last + 1] - ramp
    if np.abs(deviations).max() > np.ptp(intensities) / 1024:
        table = np.zeros(2**16, np.float32)
        table[values] = intensities
        return downsample_image(table[stored], target_size, box)
    # A linear transform reduces to a clip and a sign; the final contrast stretch supplies the scale.
    if (first, last) != (0, len(values) - 1):
        stored = stored.clip(int(values[first]), int(values[last]))
    grayscale = downsample_image(stored, target_size, box)
    if intensities[last] > intensities[first]:
        return grayscale
    return GrayscaleImage(grayscale.image.point(lambda value: -value), grayscale.box)


def _compute_intensities(file: pydicom.Dataset, values: np.ndarray) -> np.ndarray:
    """Return the display intensity of each of the stored `values`, up to a positive scale."""
    is_signed = file.PixelRepresentation == 1
    slopes, intercepts = (_get_numbers(file, name) for name in _RESCALE_TAGS)
    if file.get("ModalityLUTSequence"):
        values, is_signed = _apply_lut(values, file.ModalityLUTSequence[0], is_signed=is_signed), False
    elif slopes and intercepts:
        stored_range = np.array([0, 2**file.BitsStored - 1]) - is_signed * 2 ** (file.BitsStored - 1)
        is_signed = (stored_range * slopes[0] + intercepts[0]).min() < 0
        values = values * slopes[0] + intercepts[0]
    elif any(_get_values(file, name) and not _get_numbers(file, name) for name in _RESCALE_TAGS):
        raise ImageError("a damaged DICOM file: its rescale slope or intercept is not a number")
    centers, widths = _get_numbers(file, "WindowCenter"), _get_numbers(file, "WindowWidth")
    if file.get("VOILUTSequence") and file.VOILUTSequence[0].get("LUTData") is not None:
        values = _apply_lut(np.rint(values).astype(np.int64), file.VOILUTSequence[0], is_signed=is_signed)
    elif centers and widths and widths[0] > 0:
        values = _apply_window(values, centers[0], widths[0], file)
    # Both tags state the polarity, and MONOCHROME1 with INVERSE is one inversion (C.8.11.3.1.2).
    is_inverse = (
        file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    )
    return values.astype(np.float64) * (-1 if is_inverse else 1)


def _apply_window(values: np.ndarray, center: float, width: float, file: pydicom.Dataset) -> np.ndarray:
    """Apply the window function of `file`, without its rescale tags: a negative slope would invert it."""
    function = file.get("VOILUTFunction") or "LINEAR"
    window = pydicom.Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = file.BitsStored, file.PixelRepresentation
    window.WindowCenter, window.WindowWidth = center, width
    # LINEAR subtracts 1 from the width, which assumes integer values.
    window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and width < 2 else function
    return pixels.apply_windowing(values, window)


def _apply_lut(values: np.ndarray, table: pydicom.Dataset, *, is_signed: bool) -> np.ndarray:
    """Look up `values` in `table`, whose first mapped value `is_signed` if they can be (C.11.2.1.1).

    pydicom's functions fail on 12-bit modality entries and packed 8-bit entries, overflow on 8-bit
    tables of more than 256 entries, and take the sign under implicit VR from the stored values.
    """
    entry_count, first, _ = table.LUTDescriptor
    entry_count = entry_count % 2**16 or 2**16
    has_negative_first = first < 0 and not table.original_encoding[0]
    first = _wrap_word(first, is_signed=is_signed or has_negative_first)
    if isinstance(table.LUTData, bytes):
        entries = np.frombuffer(table.LUTData, ">u2" if table.original_encoding[1] is False else "<u2")
    else:
        entries = np.array(table.LUTData, ndmin=1)
    if len(entries) == (entry_count + 1) // 2 < entry_count and table.LUTDescriptor[2] <= 8:
        entries = entries.astype("<u2").view(np.uint8)
    if len(entries) < entry_count:
        raise ImageError("a damaged DICOM file: a lookup table has fewer entries than it declares")
    return entries[(values - first).clip(0, entry_count - 1)].astype(np.int64)
