import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cxrjax.data import images
from cxrjax.data.load import load_dataset
from cxrjax.data.phantoms import write_phantoms
from cxrjax.data.store import prepare_images
from studystats.common.errors import InputError


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("CXRJAX_CACHE", str(tmp_path / "cache"))
    return load_dataset(write_phantoms(tmp_path / "data", count=5))


def test_images_are_decoded_once(dataset, monkeypatch):
    first, expected = prepare_images(dataset), images.decode_image(dataset.source[3])
    monkeypatch.setattr(images, "decode_image", None)
    second = prepare_images(dataset)
    np.testing.assert_array_equal(second.read([3])[0], expected)
    assert (second.key, second.problems, len(set(second.digests))) == (first.key, (), 5)


def test_a_replaced_image_is_never_stale(dataset):
    first, before = prepare_images(dataset), dataset.source[1].stat()
    dataset.source[1].write_bytes(dataset.source[0].read_bytes())
    os.utime(dataset.source[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    second = prepare_images(dataset)
    assert second.key != first.key and second.digests[0] == second.digests[1]


def test_every_invalid_image_is_reported_on_each_call(dataset):
    dataset.source[1].unlink()
    dataset.source[4].write_bytes(dataset.source[4].read_bytes()[:999])
    for _ in range(2):
        missing, truncated = prepare_images(dataset).problems
        assert missing == "phantom-0001.png: no such file"
        assert truncated.startswith("phantom-0004.png: truncated")


def test_streaming_gives_the_same_images_and_detects_a_change(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        streamed = prepare_images(dataset)
    stored = prepare_images(dataset)
    assert stored.rows.stored and not streamed.rows.stored and streamed.key == stored.key
    np.testing.assert_array_equal(streamed.read([4, 2]), stored.read([4, 2]))
    dataset.source[2].write_bytes(dataset.source[0].read_bytes())
    with pytest.raises(InputError, match="changed while"):
        streamed.read([2])


def test_each_image_size_has_its_own_cache_entry(dataset):
    default, small = prepare_images(dataset), prepare_images(dataset, image_size=64)
    np.testing.assert_array_equal(small.read([3])[0], images.decode_image(dataset.source[3], 64))
    assert small.key != default.key


def test_digests_equal_those_that_version_0_1_stored(dataset):
    """The expected values are from commit a4d1c0c. With others, its runs would not resume."""
    y, x = np.indices((224, 224))
    large_12_bit = np.kron((x * y % 4096).astype(np.uint16), np.ones((4, 4), np.uint16))
    source = [((3 * x + y * y) % 256).astype(np.uint8), large_12_bit, b""]
    prepared = prepare_images(replace(dataset.select(range(3)), source=source), image_size=224)
    assert prepared.key == "01f70148b309b8185f291dbc4bfc15ab"
    assert list(prepared.digests) == [
        "b842719e7abf2c1570c6db0f50ce6eab",
        "4a0d1ea1b1e6b224a33d7e7d1f4b7bf7",
        "",
    ]
