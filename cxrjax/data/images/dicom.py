"""Reading a DICOM file's stored values. `dicom_display` transforms them.

Only the tags that describe pixels are read, and no error or warning contains a value from the file.

The transfer syntaxes are raw, RLE, JPEG (8-bit, 12-bit and lossless), JPEG-LS, JPEG 2000 and HTJ2K; deflated
files are refused. `HighBit` is honoured, and lossy overshoot is clipped. Reading a file disables pydicom's
warnings for the process, because they quote tags.
"""

import io
import logging
import math
import warnings
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import encaps, pixels, uid
from pydicom.pixels.utils import get_j2k_parameters

from cxrjax.data.images import jpeg
from cxrjax.data.images.dicom_display import MONOCHROME, apply_display_transform, has_hidden_pixels
from cxrjax.data.images.resize import Box, GrayscaleImage, ImageError, check_pixel_count

_SUPPORTED_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)
# Pillow's OpenJPEG decodes HTJ2K, but pydicom offers it only these JPEG 2000 syntaxes.
_HTJ2K_EQUIVALENTS = {
    uid.HTJ2KLossless: uid.JPEG2000Lossless,
    uid.HTJ2KLosslessRPCL: uid.JPEG2000Lossless,
    uid.HTJ2K: uid.JPEG2000,
}
_SYNTAXES_WITHOUT_PILLOW_CODEC = (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000)
# Values beyond this multiple of the range are not overshoot: BitsStored is then wrong.
_MAX_OVERSHOOT = 1.5
_TAGS_IGNORED_IN_VERSION_1 = ("HighBit", "PixelPaddingValue", "ShutterShape", "PresentationLUTShape")
_CONVERSION_HINT = "store it uncompressed, for instance with gdcmconv --raw"
_TRUNCATED_MESSAGE = "a DICOM file whose image is truncated"


def read_dicom(content: bytes, target_size: int, version: int) -> GrayscaleImage:
    """Decode the one frame of `content` under the data `version`, downsampled for `target_size`."""
    # pydicom would inflate the whole file before its pixel count could be checked.
    if uid.DeflatedExplicitVRLittleEndian.encode() in content[:1024]:
        raise ImageError(f"a deflated DICOM file: {_CONVERSION_HINT}")
    # pydicom's warnings quote tag values. `catch_warnings` would not be thread-safe.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.")
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    try:
        file = _read_header(content)
        for keyword in _TAGS_IGNORED_IN_VERSION_1 if version == 1 else ():
            file.pop(keyword, None)
        if file.PhotometricInterpretation not in MONOCHROME:
            return apply_display_transform(file, _decode_color_frame(file, version), None, target_size)
        words, box = _decode_gray_frame(file, content, target_size, version)
        return apply_display_transform(file, _extract_stored_bits(file, words, version), box, target_size)
    except (ImageError, MemoryError):
        raise
    except Exception:
        # pydicom and the codecs raise many exception types, whose messages may contain patient tags.
        raise ImageError("a truncated or damaged DICOM file") from None


def _read_header(content: bytes) -> pydicom.Dataset:
    file = pydicom.dcmread(io.BytesIO(content), force=True, defer_size="16 KB")
    if "PixelData" not in file:
        raise ImageError("a DICOM file that is truncated or holds no image")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ImageError("a DICOM file of several frames, not a radiograph")
    if file.BitsAllocated not in (8, 16):
        raise ImageError("a DICOM file whose pixels have neither 8 nor 16 bits")
    check_pixel_count(file.Columns, file.Rows)
    if "TransferSyntaxUID" not in file.file_meta:
        is_little_endian = file.original_encoding[1]
        file.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        )
    syntax = file.file_meta.TransferSyntaxUID
    file.file_meta.TransferSyntaxUID = _HTJ2K_EQUIVALENTS.get(syntax, syntax)
    if file.file_meta.TransferSyntaxUID not in _SUPPORTED_SYNTAXES:
        raise ImageError(f"a DICOM file in an unsupported compression: {_CONVERSION_HINT}")
    return file


def _decode_color_frame(file: pydicom.Dataset, version: int) -> np.ndarray:
    """Return the mean of the color channels."""
    syntax = file.file_meta.TransferSyntaxUID
    if syntax in _SYNTAXES_WITHOUT_PILLOW_CODEC:
        colors = _extract_stored_bits(file, _decode_jpeg(file, version), version)
    else:
        if syntax in uid.JPEGTransferSyntaxes:
            # Only to detect truncation: pydicom's result follows PhotometricInterpretation.
            _decode_jpeg(file, version)
        colors = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colors = pixels.apply_color_lut(colors, file)
    return colors[..., :3].mean(axis=2, dtype=np.float32)


def _decode_gray_frame(
    file: pydicom.Dataset, content: bytes, target_size: int, version: int
) -> tuple[np.ndarray, Box | None]:
    """Return the pixels with all their bits and, if decoded at a reduced resolution, the original's box."""
    syntax = file.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return _get_uncompressed_view(file, content), None
    if syntax in uid.JPEG2000TransferSyntaxes:
        return _decode_reduced_jpeg_2000(file, target_size) or (file.pixel_array, None)
    if syntax == uid.RLELossless:
        return pixels.pixel_array(file, correct_unused_bits=False), None
    return _decode_jpeg(file, version), None


def _get_uncompressed_view(file: pydicom.Dataset, content: bytes) -> np.ndarray:
    """Return the pixels as a view of `content` if possible: a copy doubles the decoding time."""
    element: Any = file.get_item("PixelData", keep_deferred=True)
    if element.value is not None:
        return pixels.pixel_array(file, correct_unused_bits=False)
    buffer = memoryview(content)[element.value_tell :][: element.length]
    options = pixels.as_pixel_options(file, pixel_keyword="PixelData", pixel_vr=element.VR)
    options |= {"view_only": True, "correct_unused_bits": False}
    return pixels.get_decoder(file.file_meta.TransferSyntaxUID).as_array(buffer, **options)[0]


def _extract_stored_bits(file: pydicom.Dataset, words: np.ndarray, version: int) -> np.ndarray:
    """Return the BitsStored bits of `words` that end at HighBit, with lossy overshoot clipped."""
    syntax, is_signed = file.file_meta.TransferSyntaxUID, file.PixelRepresentation == 1
    limit = 2 ** (file.BitsStored - is_signed)
    magnitude = max(int(words.max()), -1 - int(words.min()))
    unused_bits = max(0, 8 * words.itemsize - file.BitsStored)
    shift = (file.get("HighBit") or 0) + 1 - file.BitsStored
    # Values that fit in the low bits, and use those below `shift`, contradict HighBit.
    if 0 < shift <= unused_bits and (magnitude >= limit or not (words & (2**shift - 1)).any()):
        words, magnitude = words >> shift, magnitude >> shift
    if magnitude < limit:
        return words
    is_lossy = version > 1 and (syntax in _LOSSY_SYNTAXES or file.get("LossyImageCompression") == "01")
    if is_lossy and is_signed == (words.dtype.kind == "i"):
        if magnitude < _MAX_OVERSHOOT * limit:
            return words.clip(-limit * is_signed, limit - 1)
        if syntax in _LOSSY_SYNTAXES:
            return words
    if syntax in uid.JPEG2000TransferSyntaxes:
        return words
    # The other bits may contain an overlay, or lack the sign extension.
    return (words << unused_bits).view(f"{'ui'[is_signed]}{words.itemsize}") >> unused_bits


def _extract_frame(file: pydicom.Dataset) -> bytes:
    frame = next(encaps.generate_frames(file.PixelData, number_of_frames=1))
    # The codecs silently pad a truncated frame.
    if jpeg.END_OF_IMAGE_MARKER not in frame[len(frame) // 2 :]:
        raise ImageError(_TRUNCATED_MESSAGE)
    return frame


def _decode_jpeg(file: pydicom.Dataset, version: int) -> np.ndarray:
    """Decode with imagecodecs. Pillow, which pydicom would use, reads neither lossless nor 12-bit JPEG."""
    import imagecodecs

    is_jpeg_ls = file.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes
    codec: Any = imagecodecs.jpegls_decode if is_jpeg_ls else imagecodecs.jpeg8_decode

    def decode_frame(frame: bytes) -> np.ndarray:
        # The fixed buffer makes the codec reject a frame larger than Rows x Columns before decompressing it.
        return codec(frame, out=bytearray(2 * file.Rows * file.Columns * file.SamplesPerPixel))

    frame = _extract_frame(file)
    words = decode_frame(frame)
    if words.shape[:2] != (file.Rows, file.Columns):
        raise ValueError("the frame's shape does not match Rows and Columns")
    may_be_padded = version > 1 and not is_jpeg_ls and jpeg.is_padding_value(int(words.flat[-1]))
    if may_be_padded and jpeg.is_scan_truncated(frame, words, decode_frame):
        raise ImageError(_TRUNCATED_MESSAGE)
    return words


def _decode_reduced_jpeg_2000(file: pydicom.Dataset, target_size: int) -> tuple[np.ndarray, Box] | None:
    """Decode without the finest wavelet levels, which take most of the time; None if that is impossible."""
    frame = _extract_frame(file)
    parameters = get_j2k_parameters(frame)
    image: Any = Image.open(io.BytesIO(frame), formats=["JPEG2000"])
    width, height = image.size
    check_pixel_count(width, height)
    # Pillow rounds the reduced size to nearest and the codec rounds it up; it fails where they differ.
    factors = [
        factor
        for factor in (2, 4, 8)
        if min(width, height) // factor >= 2 * target_size
        and all(int(length / factor + 0.5) == math.ceil(length / factor) for length in image.size)
    ]
    if (
        not factors
        or file.PixelRepresentation
        or parameters.get("is_signed", True)
        or has_hidden_pixels(file)
    ):
        return None
    factor = factors[-1]
    image.reduce = factor.bit_length() - 1
    try:
        image.load()
    except OSError:
        # The codestream has fewer than `image.reduce` levels.
        return None
    values = np.asarray(image)
    # Pillow aligns each sample to the most significant bit.
    values = values >> (8 * values.itemsize - int(parameters["precision"]))
    # A reduced sample is located at the first of its `factor` pixels, not at their center.
    shift = (factor - 1) / (2 * factor)
    return np.pad(values, (0, 1), "edge"), (shift, shift, width / factor + shift, height / factor + shift)
