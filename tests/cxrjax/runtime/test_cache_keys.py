import shutil
from importlib import metadata, resources

import pytest

from cxrjax.runtime import cache
from cxrjax.runtime.devices import Devices


@pytest.fixture
def compute_name():
    def compute_uncached_name():
        cache._digest_code.cache_clear()
        return cache.compute_entry_name("key")

    yield compute_uncached_name
    cache._digest_code.cache_clear()


@pytest.mark.parametrize(
    "path", ["cxrjax/model/cpu/storage.py", "cxrjax/new_module.py", "studystats/common/files.py"]
)
def test_any_change_of_the_source_changes_the_key(compute_name, tmp_path, monkeypatch, path):
    original_name = compute_name()
    for package in ("cxrjax", "studystats"):
        shutil.copytree(resources.files(package), tmp_path / package, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(resources, "files", lambda package: tmp_path / package)
    assert compute_name() == original_name
    (tmp_path / path).write_text("CHANGED = True")
    assert compute_name() != original_name


@pytest.mark.parametrize("library", ["jax", "numpy", "pillow", "pydicom", "imagecodecs"])
def test_another_library_version_changes_the_key(compute_name, monkeypatch, library):
    original_name, get_version = compute_name(), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0" if name == library else get_version(name))
    assert compute_name() != original_name


def test_xla_flags_change_the_fingerprint_of_the_devices(monkeypatch):
    devices = Devices.get_local()
    original = devices.fingerprint
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert devices.fingerprint != original
