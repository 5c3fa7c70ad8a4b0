import io

import numpy as np
import pytest
from PIL import Image

from cxrjax.data import fingerprints
from cxrjax.data.images import decode_image
from cxrjax.data.load import load_dataset
from cxrjax.data.phantoms import phantoms


def compute_fingerprints(images):
    return fingerprints.stack_fingerprints(
        [fingerprints.compute_fingerprint(decode_image(each)) for each in images]
    )


def encode_copy(image, size, quality):
    stream = io.BytesIO()
    Image.fromarray(decode_image(image)).resize(size).save(stream, "JPEG", quality=quality)
    return stream.getvalue()


@pytest.fixture(scope="module", params=["phantoms", "nih"])
def images(request):
    """In both sets, some patients have several images."""
    dataset = (
        phantoms(60)
        if request.param == "phantoms"
        else load_dataset(request.getfixturevalue("real_data") / "nih")
    )
    return [dataset.source[index] for index in range(60)]


def test_copies_match_their_original_and_no_other_image(images, monkeypatch):
    settings = [((224, 224), 20), ((500, 420), 75), ((100, 100), 60)]
    copies = compute_fingerprints(encode_copy(image, *settings[row % 3]) for row, image in enumerate(images))
    originals = compute_fingerprints(images)
    groups = fingerprints.group_copies(np.concatenate([originals, copies]))
    assert len(set(groups)) == 60 and groups[:60].tolist() == groups[60:].tolist()
    for repeat_count, sorting_cost in ((1, 1000), (5, 0)):  # Compared directly, and then by sorting.
        monkeypatch.setattr(fingerprints, "_SORTING_COST", sorting_cost)
        is_copy = fingerprints.find_copies(np.tile(copies, (repeat_count, 1)), originals[:30])
        assert is_copy.tolist() == ([True] * 30 + [False] * 30) * repeat_count


def test_the_search_is_linear_even_with_many_copies_of_one_image(monkeypatch):
    rows = np.random.default_rng(0).integers(256, size=(4000, fingerprints.FINGERPRINT_BYTES), dtype=np.uint8)
    rows[::2] = rows[0]
    compare, counts = fingerprints._compare_signs, []
    monkeypatch.setattr(fingerprints, "_compare_signs", lambda a, b: counts.append(len(a)) or compare(a, b))
    assert len(set(fingerprints.group_copies(rows))) == 2001
    assert sum(counts) < 300 * len(rows)


def test_unreadable_images_match_nothing():
    unreadable = fingerprints.stack_fingerprints([b"", b""])
    assert not fingerprints.find_copies(unreadable, unreadable).any()
    assert fingerprints.group_copies(unreadable).tolist() == [0, 1]
