import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from cxrjax.runtime.cache import cache_rows, get_cache_directory

VALUES = np.arange(600).reshape(100, 2, 3) % 200
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CXRJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def make_rows(calls, dtype=np.float32, key="key", before=lambda indices: None):
    def compute_rows(indices):
        before(indices)
        calls.extend(indices)
        return VALUES[indices]

    return cache_rows(key, (2, 3), dtype, 100, compute_rows)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, ml_dtypes.bfloat16])
def test_rows_are_computed_once_by_concurrent_callers(dtype):
    calls = []
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: make_rows(calls, dtype).read([99, 0, 99]), range(3)))
    assert calls == list(range(100))
    for result in results:
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.astype(int), VALUES[[99, 0, 99]])


def test_another_key_or_type_is_another_file():
    calls = []
    for options in ({}, {"key": "other"}, {"dtype": np.int32}):
        make_rows(calls, **options)
    assert len(calls) == 300


@posix_only
def test_a_truncated_or_deleted_file_is_recomputed(cache_directory):
    first = make_rows([])
    os.truncate(next(cache_directory.glob("*.rows")), 100)
    np.testing.assert_array_equal(first.read([50]), VALUES[[50]])
    calls = []
    second = make_rows(calls)
    shutil.rmtree(cache_directory)
    np.testing.assert_array_equal(second.read([50]), VALUES[[50]])
    assert len(calls) == 100
    third = make_rows([], before=lambda indices: shutil.rmtree(cache_directory, ignore_errors=True))
    np.testing.assert_array_equal(third.read([50]), VALUES[[50]])


def test_a_new_entry_evicts_only_our_unused_entries(cache_directory):
    make_rows([], key="used")
    make_rows([], key="unused")
    program, recent, foreign = (
        cache_directory / f"{'a' * 32}.xla",
        cache_directory / f"{'b' * 32}.xla",
        cache_directory / "mine.rows",
    )
    for path in (program, foreign):
        path.touch()
    for path in cache_directory.iterdir():
        os.utime(path, (0, 0))
    recent.touch()
    calls = []
    make_rows(calls, key="used")
    make_rows([], key="new")
    assert not program.exists() and recent.exists() and foreign.exists()
    make_rows(calls, key="used")
    assert not calls
    make_rows(calls, key="unused")
    assert len(calls) == 100


def test_a_full_disk_falls_back_to_streaming(cache_directory):
    def raise_disk_full(indices):
        if indices[0] == 64:
            raise OSError(errno.ENOSPC, "No space left on device")

    streamed = make_rows([], before=raise_disk_full)
    assert not streamed.stored and not [path for path in cache_directory.iterdir() if path.suffix != ".lock"]
    np.testing.assert_array_equal(streamed.read([3]), VALUES[[3]])


@posix_only
def test_the_cache_is_private_even_in_a_shared_directory(cache_directory):
    cache_directory.mkdir()
    cache_directory.chmod(0o775)
    make_rows([])
    assert (
        get_cache_directory().parent == cache_directory
        and stat.S_IMODE(cache_directory.stat().st_mode) == 0o775
    )
    assert not any(path.stat().st_mode & 0o077 for path in cache_directory.rglob("*"))
