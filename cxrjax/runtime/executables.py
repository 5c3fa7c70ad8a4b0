"""Compiled programs, cached on disk so that a later process neither traces nor compiles them."""

import contextlib
import ctypes
import pickle
import platform
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import serialize_executable

from cxrjax.runtime.cache import compute_entry_name, delete_unused_entries, get_cache_directory
from cxrjax.runtime.devices import Devices
from studystats.common.files import write_file

_executables: dict[str, Any] = {}
_locks: dict[str, threading.Lock] = {}


def call_compiled(
    key: object,
    build_function: Callable[[], Callable[..., Any]],
    devices: Devices,
    *arguments: Any,
    donate: bool = False,
) -> Any:
    """Call the function that `build_function` returns with `arguments`, compiling it unless it is cached.

    Args:
        key: Its repr must cover everything that the function depends on, except `arguments` and our code.
        build_function: Called only on a cache miss.
        devices: The devices that `arguments` are on.
        *arguments: Trees of arrays.
        donate: Donate the buffers of the first argument.
    """
    shapes = jax.tree.map(lambda array: (array.shape, array.dtype.name), arguments)
    device_ids = [device.id for device in devices.members]
    name = compute_entry_name((key, shapes, device_ids, devices.fingerprint, platform.node()))

    def compile_function() -> Any:
        options = devices.compiler_options
        function = jax.jit(build_function(), donate_argnums=(0,) if donate else (), compiler_options=options)
        # By default, float32 products use TF32 on a GPU and bfloat16 on a TPU.
        with jax.default_matmul_precision(None if devices.on_cpu else "highest"):
            return function.lower(*arguments).compile()

    # Threads that need the same program wait for one compilation.
    with _locks.setdefault(name, threading.Lock()):
        if name not in _executables:
            is_cacheable = jax.process_count() == 1
            with devices.enable_kernels():
                _executables[name] = (
                    _load_or_compile(name, compile_function, devices) if is_cacheable else compile_function()
                )
            # glibc would keep the hundreds of megabytes that the compiler has freed.
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)
    return _executables[name](*arguments)


def _load_or_compile(name: str, compile_function: Callable[[], Any], devices: Devices) -> Any:
    # Loading executes the file's content, which is why only its owner can access the cache.
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError, jax.errors.JaxRuntimeError):
        program, inputs, outputs = pickle.loads((get_cache_directory() / f"{name}.xla").read_bytes())
        return serialize_executable.deserialize_and_load(
            program, inputs, outputs, execution_devices=devices.members
        )
    executable = compile_function()
    with contextlib.suppress(OSError, ValueError, jax.errors.JaxRuntimeError):
        serialized = serialize_executable.serialize(executable)
        write_file(get_cache_directory() / f"{name}.xla", pickle.dumps(serialized), private=True)
        delete_unused_entries(get_cache_directory())
    return executable
