import re
from pathlib import Path

import jax
import numpy as np
import pytest

from cxrjax.model.cpu import library
from cxrjax.model.cpu.channelwise import Preactivation, compute_pooled_activation
from cxrjax.model.cpu.kernels.ffi import FFI_VERSION
from cxrjax.runtime.devices import load_or_compile_kernels


def test_jaxlib_has_the_major_version_of_the_ffi_that_the_handlers_use():
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header))
    assert major == FFI_VERSION[0]
    assert minor >= FFI_VERSION[1]


def test_the_object_file_is_compiled_again_only_if_it_is_damaged(monkeypatch, tmp_path):
    object_files = iter([b"first\ncode", b"second\ncode"])
    monkeypatch.setattr(library, "compile_library", lambda _: next(object_files))
    monkeypatch.setenv("CXRJAX_CACHE", str(tmp_path))
    assert load_or_compile_kernels() == load_or_compile_kernels() == b"first\ncode"
    (path,) = tmp_path.rglob("*.xla")
    path.write_bytes(path.read_bytes()[:-1])
    assert load_or_compile_kernels() == load_or_compile_kernels() == b"second\ncode"


def test_the_kernels_need_no_writable_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "compile_library", lambda _: b"code")
    (tmp_path / "file").touch()
    monkeypatch.setenv("CXRJAX_CACHE", str(tmp_path / "file" / "cache"))
    assert load_or_compile_kernels() == b"code"


def test_a_kernel_refuses_an_argument_of_another_dtype():
    with pytest.raises(TypeError, match="float16"):
        library.call_kernel("sum_powers", [np.ones((1, 1, 16), np.float16)], [(1, 16)] * 2)


def test_silu_is_accurate_at_any_magnitude_and_propagates_nan():
    x = np.array([*np.linspace(-20, 20, 400), -1e6, -100, 0, 100, 1e30, np.inf, np.nan], np.float32)
    actual, _ = jax.jit(compute_pooled_activation, static_argnums=1)(
        Preactivation(x.reshape(1, 1, 1, -1), np.ones_like(x), np.zeros_like(x)), False
    )
    expected = x * (1 + np.tanh(x.astype(float) / 2)) / 2
    np.testing.assert_allclose(actual.ravel(), expected, rtol=2e-6, atol=1e-12)
