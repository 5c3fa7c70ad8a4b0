"""The compiled kernels as targets of `jax.ffi`. One object file serves every shape and every program."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

# The channels that a kernel takes at a time: one cache line of float32.
LANES = 16
# The outputs of a depthwise convolution that are summed in registers, and the rows that it keeps.
TILE_COLUMNS, RING_ROWS = 7, 8

# The size of a block of a matrix product's right operand, and the number that must divide its columns.
BLOCK_DEPTH, BLOCK_COLUMNS, MIN_COLUMNS = 256, 336, 8
# The most columns of a product that are summed at once. Every expansion's width is a multiple of it.
PANEL_COLUMNS = 3 * LANES

# LLVM's name of a processor, and its features.
type Processor = tuple[str, str]
AVX2_PROCESSOR: Processor = "haswell", ""

TARGET_PREFIX = "cxrjax_"
# By the kernel's name, its function in `kernels` and that function's compile-time arguments.
KERNELS: dict[str, tuple[str, dict[str, int]]] = {
    name: (name, {})
    for name in (
        "sum_powers",
        "compute_activation",
        "compute_activation_gradients",
        "compute_gate_gradients",
        "multiply_matrices",
        "project_gated_channels",
    )
} | {
    f"{name}_{size}_{stride}": (name, {"size": size, "stride": stride})
    for name in ("convolve_forward", "convolve_backward", "expand_and_convolve")
    for size in (3, 5)
    for stride in (1, 2)
}

# The threads that each kernel of the program being traced may use. It changes no result.
THREAD_COUNT = jax.make_user_context(1)
_lock = threading.Lock()
_engines: list[Any] = []


def create_target_machine(processor: Processor | None = None) -> Any:
    """Return LLVM's description of `processor`; by default, of this one."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple = binding.get_process_triple()
    # LLVM's loader does not fully support Windows' own object format.
    target = binding.Target.from_triple(triple + "-elf" if "windows" in triple else triple)
    return target.create_target_machine(*processor or describe_processor(), codemodel="jitdefault", jit=True)


def describe_processor() -> Processor:
    """Return this processor, on which the object file depends."""
    from llvmlite import binding

    features = ""
    # On some systems LLVM lists no features, and derives them from the name.
    with contextlib.suppress(RuntimeError):
        features = binding.get_host_cpu_features().flatten()
    return binding.get_host_cpu_name(), features


def compile_library(processor: Processor | None = None) -> bytes:
    """Return the kernels' object file for `processor`; by default, for this one."""
    from cxrjax.model.cpu.kernels.compiler import compile_kernels

    return compile_kernels(processor or describe_processor())


def register_library(get_object_file: Callable[[], bytes] = compile_library) -> None:
    """Load the result of `get_object_file` and register its kernels with XLA, once in each process."""
    from llvmlite import binding

    with _lock:
        if _engines:
            return
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), create_target_machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(get_object_file()))
        engine.finalize_object()
        for name in KERNELS:
            handler = ctypes.c_void_p(engine.get_function_address(TARGET_PREFIX + name))
            jax.ffi.register_ffi_target(TARGET_PREFIX + name, jax.ffi.pycapsule(handler), platform="cpu")
        _engines.append(engine)


def call_kernel(
    name: str,
    arguments: Sequence[Any],
    results: Sequence[Any],
    *,
    options: Sequence[int] = (),
    scratch: Sequence[tuple[int, ...]] = (),
    aliases: dict[int, int] | None = None,
) -> tuple[Array, ...]:
    """Call the kernel `name`, and return its results.

    A kernel has no bounds checks. Linen has checked the parameters' shapes, from which all others follow.

    Args:
        name: A key of `KERNELS`.
        arguments: The arrays that it reads.
        results: For each array that it writes, an array of that shape and dtype, or the shape of a float32.
        options: The integers that it reads.
        scratch: The shapes of each thread's temporary arrays.
        aliases: For an index of `arguments`, the index of the result that may overwrite it.
    """
    if other_dtypes := {each.dtype.name for each in arguments} - {"float32", "bfloat16"}:
        raise TypeError(f"The kernel {name} takes float32 or bfloat16, not {other_dtypes}.")
    register_library()
    part_count = THREAD_COUNT.value
    types = [
        jax.ShapeDtypeStruct(*((each, np.float32) if isinstance(each, tuple) else (each.shape, each.dtype)))
        for each in (*results, *((part_count, *shape) for shape in scratch))
    ]
    aliases = {1 + argument: result for argument, result in (aliases or {}).items()}
    function = jax.ffi.ffi_call(TARGET_PREFIX + name, types, input_output_aliases=aliases)
    return tuple(function(np.array([part_count, *options], np.int32), *arguments)[: len(results)])
