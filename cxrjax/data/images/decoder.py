"""The image decoder of both training and inference.

Every format is converted to display grayscale, resized, and contrast-stretched to the range 0 to 255.
The stretch makes 8-, 12- and 16-bit exports of one radiograph agree. Runs store digests of the
result (`store.compute_image_digest`), so changing any output pixel needs a new `DATA_VERSION`.

The format is detected from the content, not the file name. PNG and TIFF may have 16 bits, and are not
clipped. Palettes and EXIF rotation are applied, and transparent pixels are black. Resizing ignores the aspect
ratio. Blank, truncated and multi-frame files are refused.
"""

import io
import stat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cxrjax.data.dataset import DATA_VERSION, ImageLike
from cxrjax.data.images import jpeg
from cxrjax.data.images.resize import (
    BLANK_MESSAGE,
    MAX_PIXELS,
    OVERSIZED_MESSAGE,
    GrayscaleImage,
    ImageError,
    check_pixel_count,
    downsample_image,
)
from cxrjax.model.backbone import DEFAULT_BACKBONE

MAX_FILE_BYTES = 512 * 2**20
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "JPEG2000", "WEBP")
# An 8-bit image whose range is smaller than this contains only noise.
_MIN_GRAY_LEVELS = 4
_PNG_BIT_DEPTH_OFFSET = 24
# A resampled pixel with more weight than this from padding or a shutter is left out of the stretch.
_MAX_HIDDEN_WEIGHT = 1e-3


def decode_image(
    image: ImageLike, image_size: int = DEFAULT_BACKBONE.image_size, *, version: int = DATA_VERSION
) -> NDArray[np.uint8]:
    """Decode `image` to the network's input, [`image_size`, `image_size`], ignoring its aspect ratio.

    An earlier data `version` reproduces the pixels that a run of that version was trained on.
    """
    return _resample_and_stretch(_open_image(image, image_size, version), image_size, image_size)


def decode_for_display(image: ImageLike, max_side: int = 1024) -> NDArray[np.uint8]:
    """Decode `image` to [height, width] in its own aspect ratio, at most `max_side` pixels a side."""
    grayscale = _open_image(image, max_side // 2, DATA_VERSION)
    left, top, right, bottom = grayscale.box
    lengths = (right - left) / min(1, grayscale.pixel_aspect), (bottom - top) * max(1, grayscale.pixel_aspect)
    scale = min(1, max_side / max(lengths))
    width, height = (max(1, round(length * scale)) for length in lengths)
    return _resample_and_stretch(grayscale, width, height)


def read_image_size(image: ImageLike) -> tuple[int, int]:
    """Return the width and the height of `image`, in its own pixels."""
    left, top, right, bottom = _open_image(image, MAX_PIXELS, DATA_VERSION).box
    return round(right - left), round(bottom - top)


def read_content(image: ImageLike) -> bytes | np.ndarray:
    """Return the file's bytes if `image` is a path, and otherwise `image` itself."""
    if isinstance(image, bytes | np.ndarray):
        return image
    try:
        status = Path(image).stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageError(f"oversized: the limit is {MAX_FILE_BYTES >> 20} MB a file")
        return Path(image).read_bytes()
    except FileNotFoundError as error:
        raise ImageError("no such file") from error
    except OSError as error:
        raise ImageError(f"cannot be read: {error.strerror}") from error


def is_dicom(prefix: bytes) -> bool:
    """Return whether `prefix`, a file's first 132 bytes or more, is DICOM with or without a preamble."""
    return prefix[128:132] == b"DICM" or (prefix[:2] in (b"\x02\x00", b"\x08\x00") and prefix[3:4] == b"\x00")


def _open_image(image: ImageLike, target_size: int, version: int) -> GrayscaleImage:
    """Decode `image`, and downsample it for `target_size`."""
    content = read_content(image)
    if isinstance(content, np.ndarray):
        return downsample_image(_convert_array(content), target_size)
    if not content:
        raise ImageError("an empty file")
    if is_dicom(content):
        from cxrjax.data.images.dicom import read_dicom

        return read_dicom(content, target_size, version)
    try:
        return _read_with_pillow(content, target_size, version)
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not a readable DICOM, JPEG, PNG, TIFF, BMP, JPEG 2000 or WebP image") from error
    except Image.DecompressionBombError as error:
        raise ImageError(OVERSIZED_MESSAGE) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        raise ImageError(f"truncated or damaged ({error})") from error


def _read_with_pillow(content: bytes, target_size: int, version: int) -> GrayscaleImage:
    image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
    check_pixel_count(*image.size)
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        raise ImageError("a TIFF file of several pages: save the radiograph alone")
    tags, tag_ids = image.getexif(), ExifTags.Base
    orientation = tags.get(tag_ids.Orientation, 1)
    if image.format == "TIFF" and image.mode[0] == "I" and tags.get(tag_ids.PhotometricInterpretation) == 0:
        # Pillow applies WhiteIsZero only up to 8 bits.
        return downsample_image(-np.asarray(ImageOps.exif_transpose(image), np.float32), target_size)
    is_png = image.format == "PNG"
    bit_depth = content[_PNG_BIT_DEPTH_OFFSET] if is_png else np.max(tags.get(tag_ids.BitsPerSample, 8))
    if bit_depth > 8 and image.format in ("PNG", "TIFF") and image.mode.startswith("RGB"):
        image = _decode_16_bit_color(content, image)
    draft = image.draft("L", (2 * target_size, 2 * target_size)) if orientation == 1 else None
    if image.format == "JPEG" and version > 1:
        _check_jpeg_scan(content, image)
    if orientation != 1:
        image = ImageOps.exif_transpose(image)
    return downsample_image(_convert_to_grayscale(image), target_size, draft[1] if draft else None)


def _check_jpeg_scan(content: bytes, image: Image.Image) -> None:
    """Raise `ImageError` if `content`, the JPEG file of `image`, is truncated before its end marker."""

    def decode_thumbnail(stream: bytes) -> np.ndarray:
        thumbnail = Image.open(io.BytesIO(stream), formats=["JPEG"])
        thumbnail.draft("L", (thumbnail.width // 2 or 1, thumbnail.height // 2 or 1))
        return np.asarray(thumbnail)

    last_value = int(np.ravel(image.getpixel((-1, -1)) or 0)[0])
    # A truncated progressive file is blurred rather than padded.
    may_be_truncated = image.info.get("progressive") or jpeg.is_padding_value(last_value)
    if may_be_truncated and jpeg.is_scan_truncated(content, decode_thumbnail(content), decode_thumbnail):
        raise ImageError("truncated: the JPEG data ends before the image does")


def _decode_16_bit_color(content: bytes, image: Image.Image) -> Image.Image:
    """Decode to grayscale. Pillow keeps only the high byte, which leaves a 12-bit radiograph 16 levels."""
    import imagecodecs

    samples = imagecodecs.png_decode(content) if image.format == "PNG" else imagecodecs.tiff_decode(content)
    channels = samples if samples.shape[:2] != (len(image.mode), image.height) else np.moveaxis(samples, 0, 2)
    gray = Image.fromarray(channels[..., : 1 if channels.shape[2] == 2 else 3].mean(axis=2, dtype=np.float32))
    gray.getexif().update(image.getexif())
    return gray


def _convert_array(pixels: np.ndarray) -> Image.Image | np.ndarray:
    """Validate the shape and dtype of `pixels`, and convert them to grayscale."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    is_color = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if not (pixels.ndim == 2 or is_color) or pixels.dtype.kind not in "uif" or not pixels.size:
        raise ImageError(f"not an image: an array of shape {pixels.shape} and type {pixels.dtype}")
    check_pixel_count(*pixels.shape[:2])
    if pixels.dtype == np.uint8:
        return _convert_to_grayscale(Image.fromarray(pixels))
    return pixels[..., :3].mean(axis=2) if is_color else pixels


def _convert_to_grayscale(image: Image.Image) -> Image.Image | np.ndarray:
    """Return an 8-bit image composited on black, or an array if `image` has more than 8 bits."""
    image.load()
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if not image.has_transparency_data:
        return image if image.mode == "L" else image.convert("L")
    gray, alpha = image.convert("LA").split()
    return Image.composite(gray, Image.new("L", image.size), alpha)


def _resample_and_stretch(grayscale: GrayscaleImage, width: int, height: int) -> NDArray[np.uint8]:
    source = np.asarray(grayscale.image)
    # Resampling in 8 bits would round after each pass, adding noise that a 16-bit export does not have.
    resampled = grayscale.image.convert("F").resize((width, height), Image.Resampling.BICUBIC, grayscale.box)
    pixels = np.asarray(resampled)
    if not np.isfinite(source.max() - source.min()):
        raise ImageError("damaged: some pixels are not numbers")
    shown = pixels
    if grayscale.mask:
        coverage = np.asarray(grayscale.mask.resize((width, height), Image.Resampling.BICUBIC, grayscale.box))
        is_shown = np.abs(coverage - 1) < _MAX_HIDDEN_WEIGHT
        shown = pixels[is_shown] if is_shown.mean() > coverage.mean() / 2 else pixels
    # Bicubic resampling overshoots at sharp edges such as a lead marker's, so clip to the source's range.
    low, high = float(max(shown.min(), source.min())), float(min(shown.max(), source.max()))
    if high - low < _MIN_GRAY_LEVELS if source.dtype == np.uint8 else high - low <= 1e-4 * max(-low, high):
        raise ImageError(BLANK_MESSAGE)
    scaled = (pixels - np.float32(low)) * np.float32(255 / (high - low)) + np.float32(0.5)
    return scaled.clip(0, 255).astype(np.uint8)
