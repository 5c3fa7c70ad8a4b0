import io
import traceback
import warnings

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, pixels, uid
from pydicom.data import get_testdata_file

from cxrjax.data.images import ImageError, decode_for_display, decode_image
from cxrjax.data.phantoms import phantoms

CHEST = decode_image(phantoms(1).source[0])
CHEST_12_BIT = np.rint(CHEST * (4095 / 255)).astype(np.uint16)


def get_sample_path(name):
    path = get_testdata_file(name, download=False)
    if path is None:
        pytest.skip("needs the pydicom-data package")
    return path


def make_dicom(values=CHEST_12_BIT, photometric="MONOCHROME2", *, syntax=None, frame=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.ComputedRadiographyImageStorage
    file.PatientName = "SECRET^NAME"
    file.set_pixel_data(values, photometric, min(12, 8 * values.itemsize) + (values.dtype.kind == "i"))
    file.update(tags)
    for keyword in {"PixelPaddingValue", "PixelPaddingRangeLimit"} & set(tags):
        file[keyword].VR = "SS" if tags[keyword] < 0 else "US"
    if syntax:
        file.file_meta.TransferSyntaxUID = syntax
    if frame:
        file.PixelData = encaps.encapsulate([bytes(frame)])
    stream = io.BytesIO()
    file.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def make_lut(entries, first=0, bits=16, dtype="<u2"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries, dtype).tobytes())
    return [item]


def compute_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


GAMMA = np.rint(255 * np.linspace(0, 1, 4096) ** 2)
ENCODINGS = {
    "plain": {},
    "MONOCHROME1": {"values": 4095 - CHEST_12_BIT, "photometric": "MONOCHROME1"},
    "inverted once": {
        "values": 4095 - CHEST_12_BIT,
        "photometric": "MONOCHROME1",
        "PresentationLUTShape": "INVERSE",
    },
    "INVERSE": {"values": 4095 - CHEST_12_BIT, "PresentationLUTShape": "INVERSE"},
    "high bit 15": {"PixelData": (CHEST_12_BIT << 4 | 5).tobytes(), "HighBit": 15},
    "signed, high bit 14": {
        "values": CHEST_12_BIT.astype(np.int16),
        "PixelData": ((CHEST_12_BIT.astype(np.int16) - 2000) << 2).tobytes(),
        "HighBit": 14,
    },
    "high bit that the pixels contradict": {"HighBit": 15},
    "12-bit modality LUT": {"ModalityLUTSequence": make_lut(range(4096), bits=12)},
    "packed 8-bit modality LUT": {"ModalityLUTSequence": make_lut(np.arange(4096) // 16, bits=8, dtype="u1")},
    "signed VOI LUT, implicit": {
        "syntax": uid.ImplicitVRLittleEndian,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "VOILUTSequence": make_lut(range(4096), -1024, 12),
    },
    "unsigned VOI LUT of signed pixels, implicit": {
        "syntax": uid.ImplicitVRLittleEndian,
        "values": CHEST_12_BIT.astype(np.int16) - 2000,
        "RescaleSlope": 1,
        "RescaleIntercept": 42_000,
        "VOILUTSequence": make_lut(range(4096), 40_000, 12),
    },
    "window narrower than 1": {
        "RescaleSlope": 0.0002,
        "RescaleIntercept": 0,
        "WindowCenter": 0.4095,
        "WindowWidth": 0.819,
    },
    "shutter of zeros": {"ShutterShape": ["RECTANGULAR", "CIRCULAR"], "ShutterLeftVerticalEdge": 0},
    "HTJ2K": {"syntax": uid.HTJ2KLossless, "frame": imagecodecs.htj2k_encode(CHEST_12_BIT, bitspersample=12)},
    "signed HTJ2K": {
        "values": CHEST_12_BIT.astype(np.int16),
        "syntax": uid.HTJ2KLosslessRPCL,
        "frame": imagecodecs.htj2k_encode(CHEST_12_BIT.astype(np.int16) - 2000),
    },
    "lossy HTJ2K": {
        "syntax": uid.HTJ2K,
        "frame": imagecodecs.htj2k_encode(CHEST_12_BIT, 0.0002, bitspersample=12, reversible=False),
    },
    "signed": {"values": CHEST_12_BIT.astype(np.int16) - 2000},
    "overlay in unused bits": {"PixelData": (CHEST_12_BIT | (CHEST > 99).astype(np.uint16) << 15).tobytes()},
    "negative slope": {"values": 4095 - CHEST_12_BIT, "RescaleSlope": -1, "RescaleIntercept": 4095},
    "modality LUT": {"values": 4095 - CHEST_12_BIT, "ModalityLUTSequence": make_lut(range(4095, -1, -1))},
    "empty tags": dict.fromkeys(["RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"]),
    "window of no width": {"WindowCenter": 0, "WindowWidth": 0},
    "implicit": {"syntax": uid.ImplicitVRLittleEndian},
    "lossless JPEG": {
        "syntax": uid.JPEGLosslessSV1,
        "frame": imagecodecs.jpeg8_encode(CHEST_12_BIT, lossless=True, bitspersample=12),
    },
    "12-bit JPEG": {"syntax": uid.JPEGExtended12Bit, "frame": imagecodecs.jpeg8_encode(CHEST_12_BIT, 100)},
    "JPEG-LS": {"syntax": uid.JPEGLSLossless, "frame": imagecodecs.jpegls_encode(CHEST_12_BIT)},
    "JPEG 2000": {
        "syntax": uid.JPEG2000Lossless,
        "frame": imagecodecs.jpeg2k_encode(CHEST_12_BIT, codecformat="j2k", bitspersample=12),
    },
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_pixels(name):
    assert compute_difference(decode_image(make_dicom(**ENCODINGS[name])), CHEST).max() <= 1


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"WindowCenter": [2000, 9], "WindowWidth": [1000, 9]}, CHEST_12_BIT.clip(1500, 2499)),
        (
            {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 3000, "WindowWidth": 2000},
            CHEST_12_BIT.clip(1500, 2500),
        ),
        (
            {"RescaleSlope": -1, "RescaleIntercept": 4000, "WindowCenter": 2000, "WindowWidth": 1000},
            (4000.0 - CHEST_12_BIT).clip(1500, 2499),
        ),
        (
            {"photometric": "MONOCHROME1", "WindowCenter": 1000, "WindowWidth": 1000},
            1499 - CHEST_12_BIT.clip(500, 1499),
        ),
        (
            {"WindowCenter": 2000, "WindowWidth": 1000, "VOILUTFunction": "SIGMOID"},
            1 / (1 + np.exp(-4 * (CHEST_12_BIT - 2000.0) / 1000)),
        ),
        (
            {"VOILUTSequence": make_lut(GAMMA, bits=8), "WindowCenter": 9, "WindowWidth": 9},
            GAMMA[CHEST_12_BIT],
        ),
        (
            {"VOILUTSequence": make_lut(GAMMA, 100), "RescaleSlope": 1, "RescaleIntercept": 100},
            GAMMA[CHEST_12_BIT],
        ),
    ],
)
def test_windows_and_luts_follow_the_standard(tags, expected):
    assert (
        compute_difference(
            decode_image(make_dicom(**tags)), (expected - expected.min()) / np.ptp(expected) * 255
        ).max()
        <= 1
    )


def test_numbers_may_have_decimal_commas():
    content = make_dicom(RescaleSlope="0.5", RescaleIntercept="0.25", WindowCenter="999.5", WindowWidth=500)
    with_commas = content.replace(b"0.5", b"0,5").replace(b"999.5", b"999,5").replace(b"0.25", b"0,25")
    np.testing.assert_array_equal(decode_image(with_commas), decode_image(content))


def test_lossy_overshoot_is_clipped():
    values = (CHEST_12_BIT // 2).clip(0, 1023)
    frame = imagecodecs.jpeg8_encode(values, 80)
    assert imagecodecs.jpeg8_decode(frame).max() > 1023
    content = make_dicom(syntax=uid.JPEGExtended12Bit, frame=frame, BitsStored=10, HighBit=9)
    assert compute_difference(decode_image(content), decode_image(values)).max() < 16
    assert compute_difference(decode_image(content, version=1), decode_image(values)).max() > 200


ROWS, COLUMNS = np.mgrid[1:225, 1:225]
RECTANGLE = (ROWS >= 11) & (ROWS <= 200) & (COLUMNS >= 31) & (COLUMNS <= 210)
CIRCLE = np.hypot(ROWS - 100, COLUMNS - 120) <= 95
RECTANGLE_TAGS = {
    "ShutterLeftVerticalEdge": 31,
    "ShutterRightVerticalEdge": 210,
    "ShutterUpperHorizontalEdge": 11,
    "ShutterLowerHorizontalEdge": 200,
}
CIRCLE_TAGS = {"CenterOfCircularShutter": [100, 120], "RadiusOfCircularShutter": 95}
VERTICES = [11, 31, 11, 210, 200, 210, 200, 31]


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("visible", "fill", "tags"),
    [
        (RECTANGLE, np.uint16(4095), {"PixelPaddingValue": 4095}),
        (CIRCLE, np.int16(-2000), {"PixelPaddingValue": -2000}),
        (CIRCLE, np.int16(-2000), {"PixelPaddingValue": 2**16 - 2000}),
        (CIRCLE, ROWS.astype(np.uint16), {"PixelPaddingValue": 300, "PixelPaddingRangeLimit": 0}),
        (RECTANGLE, np.uint16(4000), {"ShutterShape": "RECTANGULAR", **RECTANGLE_TAGS}),
        (RECTANGLE, np.uint16(0), {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": VERTICES}),
        (
            RECTANGLE & CIRCLE,
            np.uint16(4000),
            {"ShutterShape": ["CIRCULAR", "RECTANGULAR"], **RECTANGLE_TAGS, **CIRCLE_TAGS},
        ),
    ],
)
def test_padding_and_shutters_are_black_and_left_out_of_the_stretch(photometric, visible, fill, tags):
    stored = np.where(visible, CHEST.astype(fill.dtype) * 3 + 1000, fill)
    intensities = stored * (-1.0 if photometric == "MONOCHROME1" else 1.0)
    expected = (intensities - intensities[visible].min()) / np.ptp(intensities[visible]) * 255 * visible
    content = make_dicom(stored, photometric, **tags)
    assert compute_difference(decode_image(content), expected).max() <= 1
    np.testing.assert_array_equal(
        decode_image(content, version=1), decode_image(make_dicom(stored, photometric))
    )


@pytest.mark.parametrize(
    ("tags", "expected_shape"),
    [
        ({"PixelAspectRatio": [2, 1]}, (224, 224)),
        ({"ImagerPixelSpacing": [0.2, 0.1]}, (224, 224)),
        ({"PixelSpacing": [0.1, 0.2]}, (112, 448)),
        ({"PixelSpacing": [0, 0]}, (112, 224)),
    ],
)
def test_pixels_that_are_not_square_are_shown_in_proportion(tags, expected_shape):
    assert decode_for_display(make_dicom(CHEST_12_BIT[::2], **tags)).shape == expected_shape


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ["lossless JPEG", "12-bit JPEG", "JPEG-LS", "JPEG 2000", "HTJ2K"])
def test_a_truncated_frame_with_an_end_marker_is_refused(name, fraction):
    frame = bytes(ENCODINGS[name]["frame"])
    with pytest.raises(ImageError, match="truncated"):
        decode_image(
            make_dicom(**ENCODINGS[name] | {"frame": frame[: int(len(frame) * fraction)] + b"\xff\xd9"})
        )


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_jpeg_that_ends_in_mid_gray_is_refused_only_if_truncated(mode, options):
    stream, values = io.BytesIO(), np.where(ROWS > 192, 128, CHEST).astype(np.uint8)
    image = Image.fromarray(values).convert(mode)
    image.save(stream, "JPEG", **options)
    frame, photometric = stream.getvalue(), "MONOCHROME2" if mode == "L" else "YBR_FULL"
    length = frame.find(b"\xff\xd5") if "restart_marker_rows" in options else len(frame) // 2
    containers = [lambda frame: frame]
    if "progressive" not in options:
        tags = {"syntax": uid.JPEGBaseline8Bit}
        containers.append(lambda frame: make_dicom(np.asarray(image), photometric, frame=frame, **tags))
    for wrap_frame in containers:
        assert compute_difference(decode_image(wrap_frame(frame)), values).mean() < 4
        with pytest.raises(ImageError, match="truncated"):
            decode_image(wrap_frame(frame[:length] + b"\xff\xd9"))


def test_no_warning_quotes_a_tag(caplog):
    content = make_dicom(SpecificCharacterSet="ISO_IR 100").replace(b"ISO_IR 100", b"SECRET^ANN")
    with warnings.catch_warnings(record=True, action="always") as caught:
        decode_image(content)
    assert not caught and "SECRET" not in caplog.text


@pytest.mark.parametrize("name", ["RG1_UNCR.dcm", "vlut_04.dcm", "mlut_18.dcm", "MR_small_bigendian.dcm"])
def test_real_files_agree_with_pydicom_at_full_size(name):
    file = pydicom.dcmread(get_sample_path(name))
    expected = pixels.apply_voi_lut(pixels.apply_modality_lut(file.pixel_array, file), file).astype(float)
    expected *= -1 if file.PhotometricInterpretation == "MONOCHROME1" else 1
    assert compute_difference(decode_image(get_sample_path(name)), decode_image(expected)).max() <= 1


@pytest.mark.parametrize(
    ("compressed", "raw", "tolerance"),
    [
        ("RG1_J2KR.dcm", "RG1_UNCR.dcm", 0.3),
        ("693_J2KR.dcm", "693_UNCR.dcm", 0),
        ("MR_small_RLE.dcm", "MR_small.dcm", 0),
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm", 0),
        ("SC_rgb_rle.dcm", "SC_rgb.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb.dcm", 0),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb.dcm", 2),
    ],
)
def test_compressed_files_agree_with_raw_ones(compressed, raw, tolerance):
    assert (
        compute_difference(
            decode_image(get_sample_path(compressed)), decode_image(get_sample_path(raw))
        ).mean()
        <= tolerance
    )


def test_bone_is_brighter_than_lung():
    image = decode_for_display(get_sample_path("RG1_UNCR.dcm"), max_side=100)
    spine, lung = image[40:70, 44:50], image[30:50, 18:30]
    assert spine.mean() > lung.mean() + 60


def test_a_file_needs_neither_extension_nor_preamble(tmp_path):
    file = pydicom.dcmread(io.BytesIO(make_dicom()))
    del file.file_meta
    file.preamble = None
    file.save_as(tmp_path / "IM0001", implicit_vr=True, little_endian=True)
    assert compute_difference(decode_image(tmp_path / "IM0001"), CHEST).max() <= 1


LOSSLESS = ENCODINGS["lossless JPEG"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_dicom()[:-5000], "truncated"),
        (make_dicom()[:400], "truncated"),
        (make_dicom(**LOSSLESS)[:-5000], "truncated"),
        (make_dicom(**LOSSLESS | {"frame": LOSSLESS["frame"][:9000]}), "truncated"),
        (make_dicom(**LOSSLESS, Rows=100), "damaged"),
        (make_dicom(Rows=60_000, Columns=60_000), "oversized"),
        (make_dicom(np.stack([CHEST_12_BIT, CHEST_12_BIT])), "several frames"),
        (make_dicom(CHEST_12_BIT * 0), "blank"),
        (make_dicom(WindowCenter=9000, WindowWidth=10), "blank"),
        (make_dicom(syntax=uid.DeflatedExplicitVRLittleEndian), "deflated"),
        (make_dicom(**LOSSLESS | {"syntax": uid.MPEG2MPML}), "unsupported compression"),
        (make_dicom(WindowCenter=9, WindowWidth=9, VOILUTFunction="SECRET"), "damaged"),
    ],
    ids=range(12),
)
def test_errors_name_the_cause_and_contain_no_tag(content, cause):
    with pytest.raises(ImageError, match=cause) as caught:
        decode_image(content)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
