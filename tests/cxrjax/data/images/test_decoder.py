import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cxrjax.data.images import ImageError, decode_for_display, decode_image
from cxrjax.data.phantoms import phantoms

CHEST = decode_image(phantoms(1).source[0])
CHEST_12_BIT = np.rint(CHEST * (4095 / 255)).astype(np.uint16)


def encode_image(image, kind="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, kind, **options)
    return stream.getvalue()


def compute_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def encode_with_shuffled_palette():
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(order[CHEST])
    image.putpalette(np.repeat(np.argsort(order), 3).tolist())
    return encode_image(image)


EXPORTS = {
    "8-bit": lambda: encode_image(CHEST),
    "12-bit PNG": lambda: encode_image(CHEST_12_BIT),
    "16-bit PNG": lambda: encode_image(CHEST_12_BIT << 4),
    "12-bit TIFF": lambda: encode_image(CHEST_12_BIT, "TIFF"),
    "big-endian TIFF": lambda: encode_image(CHEST_12_BIT.astype(">u2"), "TIFF"),
    "white-is-zero TIFF": lambda: imagecodecs.tiff_encode(65535 - CHEST_12_BIT, photometric="miniswhite"),
    "float TIFF": lambda: encode_image(CHEST / np.float32(255), "TIFF"),
    "12-bit colour PNG": lambda: imagecodecs.png_encode(np.dstack([CHEST_12_BIT] * 3)),
    "12-bit PNG with alpha": lambda: imagecodecs.png_encode(
        np.dstack([CHEST_12_BIT, np.full_like(CHEST_12_BIT, 65535)])
    ),
    "12-bit colour TIFF": lambda: imagecodecs.tiff_encode(np.dstack([CHEST_12_BIT] * 3), photometric="rgb"),
    "RGBA": lambda: encode_image(Image.fromarray(CHEST).convert("RGBA")),
    "palette": encode_with_shuffled_palette,
    "BMP": lambda: encode_image(CHEST, "BMP"),
    "JPEG 2000": lambda: encode_image(CHEST_12_BIT, "JPEG2000"),
    "colour array": lambda: np.dstack([CHEST] * 3),
    "float array": lambda: CHEST[..., None] / 255,
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_pixels(export):
    assert compute_difference(decode_image(EXPORTS[export]()), CHEST).max() <= 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_orientation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(np.rot90(CHEST), kind, exif=exif, **({"quality": 98} if kind == "JPEG" else {}))
    assert compute_difference(decode_image(content), CHEST).mean() < 2


def test_exif_orientation_is_applied_to_16_bit_color():
    exif = Image.Exif()
    exif[0x0112] = 6
    content, block = (
        imagecodecs.png_encode(np.dstack([np.rot90(CHEST_12_BIT)] * 3).copy()),
        exif.tobytes()[6:],
    )
    chunk = struct.pack(">I", len(block)) + b"eXIf" + block + struct.pack(">I", zlib.crc32(b"eXIf" + block))
    assert compute_difference(decode_image(content[:33] + chunk + content[33:]), CHEST).max() <= 1


def test_transparent_pixels_are_black():
    gray_with_alpha = np.dstack(
        [np.where(CHEST < 20, 255, CHEST).astype(np.uint8), (CHEST >= 20) * np.uint8(255)]
    )
    assert (
        compute_difference(decode_image(encode_image(gray_with_alpha)), np.where(CHEST < 20, 0, CHEST)).max()
        <= 1
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "16-bit"])
def test_downsampling_agrees_with_direct_resampling(kind):
    large = Image.fromarray(CHEST).resize((1843, 2047), Image.Resampling.BICUBIC)
    content = (
        np.asarray(large).astype(np.uint16) * 16
        if kind == "16-bit"
        else encode_image(large, kind, compress_level=0)
    )
    expected = decode_image(np.asarray(large.resize(CHEST.shape, Image.Resampling.BICUBIC)))
    assert np.corrcoef(decode_image(content).ravel(), expected.ravel())[0, 1] > 0.9999
    assert decode_for_display(content).shape == (1024, 922)


def test_bit_depths_agree_despite_a_lead_marker():
    marked = np.asarray(Image.fromarray(CHEST // 2).resize((600, 600))).copy()
    marked[20:40, 20:28] = 255
    assert compute_difference(decode_image(marked), decode_image(marked.astype(np.uint16) * 16)).mean() < 1


def make_oversized_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return (
        encode_image(CHEST)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encode_image(CHEST)[33:]
    )


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (encode_image(np.full((300, 300), 90, np.uint8)), "blank"),
        (encode_image(np.full((1000, 1001), 3000, np.uint16)), "blank"),
        (encode_image(CHEST)[:5000], "truncated"),
        (encode_image(CHEST, "JPEG")[:3000], "truncated"),
        (make_oversized_png(9_000), "oversized"),
        (make_oversized_png(60_000), "oversized"),
        (encode_image(CHEST, "TIFF", save_all=True, append_images=[Image.fromarray(CHEST)]), "several pages"),
        (np.where(CHEST > 200, np.nan, CHEST), "not numbers"),
        (np.zeros((2, *CHEST.shape), np.uint8), "not an image"),
        (b"", "empty"),
        (b"image,patient\n", "not a readable"),
        ("no-such-image.png", "no such file"),
        (".", "not a file"),
    ],
    ids=range(13),
)
def test_errors_name_the_cause(image, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(image)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "BMP"]), st.integers(0, 200), st.binary(min_size=1, max_size=4)
)
def test_a_corrupt_file_is_decoded_or_rejected(kind, position, damage):
    content = encode_image(CHEST[::4, ::4], kind)
    try:
        assert (
            decode_image(content[:position] + damage + content[position + len(damage) :]).shape == CHEST.shape
        )
    except ImageError as error:
        assert str(error)


def test_nih_originals_agree_with_their_reduced_copies(real_data):
    original = decode_image(real_data / "nih-originals" / "00000004_000.png")
    assert (
        compute_difference(original, decode_image(real_data / "nih" / "images" / "00000004_000.jpg")).mean()
        < 2
    )
