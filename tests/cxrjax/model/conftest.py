import pytest

from cxrjax.model.cpu import library
from cxrjax.runtime.devices import load_or_compile_kernels


@pytest.fixture(scope="session", autouse=True)
def register_cached_kernels(private_cache):
    """Spare each worker the compilation, which a call outside `Devices.enable_kernels` would start."""
    library.register_library(load_or_compile_kernels)
