import io

import numpy as np
import pydicom

from cxrjax.data.images import decode_image
from cxrjax.data.store import compute_image_digest
from cxrjax.runs.prediction import convert_digests, prefetch_batches


def test_prefetching_preserves_the_order_and_the_errors():
    source = [np.eye(8) if index % 7 else b"" for index in range(700)]
    items = [item for batch in prefetch_batches(source, 32) for item in batch]
    actual = [item if isinstance(item, str) else item.shape for item in items]
    assert actual == [(32, 32) if index % 7 else "an empty file" for index in range(700)]


def test_a_run_of_data_version_1_recognises_its_padded_dicom_files():
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    file.set_pixel_data(values := np.arange(64, dtype=np.uint16).reshape(8, 8), "MONOCHROME2", 12)
    file.add_new("PixelPaddingValue", "US", 63)
    file.save_as(stream := io.BytesIO(), enforce_file_format=True)
    source, digests = [stream.getvalue(), values], ["first", "second"]
    assert convert_digests(digests, source, 224, 2).tolist() == digests
    expected = [compute_image_digest(decode_image(values)), "second"]
    assert convert_digests(digests, source, 224, 1).tolist() == expected
