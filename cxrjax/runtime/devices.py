"""The devices that JAX computes on, and how to compile for them.

On a CPU each core is a device, within a container's CPU quota and up to 8; further cores serve as their
threads. On accelerators, float32 products are compiled at full precision, not as TF32 or bfloat16, and GPU
programs use XLA's deterministic operations.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cxrjax.model.cpu import library
from cxrjax.model.cpu.operations import CpuOperations
from cxrjax.model.operations import Operations
from cxrjax.runtime.cache import compute_entry_name, get_cache_directory
from cxrjax.runtime.threads import get_cpu_count
from studystats.common.errors import InputError
from studystats.common.files import write_file

BATCH_AXIS = "data"
# Each CPU device repeats the optimiser's work, so further cores serve as their threads instead.
MAX_CPU_DEVICES = 8
GPU_COMPILER_OPTIONS = {
    # Atomic additions, and kernel selection by timing, would each make equal seeds give unequal results.
    "xla_gpu_deterministic_ops": True,
    # Without timing, XLA takes the first Triton kernel that fits. cuBLAS selects by the operands' shapes.
    "xla_gpu_enable_triton_gemm": False,
}


def configure_cpu_devices() -> None:
    """Give JAX one CPU device for each core, unless it is already running or configured.

    Only training calls this, to split a batch across cores. Prediction leaves `jax.config` unchanged.
    """
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):
            # A power of two divides the batch.
            count = 1 << get_cpu_count().bit_length() - 1
            jax.config.update("jax_num_cpu_devices", min(count, MAX_CPU_DEVICES))


@functools.cache
def read_cpu_flags() -> str:
    """Return the processor's instruction sets, or "" if the system does not list them."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return ""


def _is_limited_to_avx2() -> bool:
    """Return whether XLA was told to use no later instruction set, which then holds for the kernels too."""
    return "--xla_cpu_max_isa=AVX2" in os.environ.get("XLA_FLAGS", "").split()


def has_bfloat16_instructions() -> bool:
    """Return whether the CPU multiplies bfloat16 natively."""
    return "avx512_bf16" in read_cpu_flags() and not _is_limited_to_avx2()


def load_or_compile_kernels() -> bytes:
    """Return the object file of the CPU's kernels, from the cache if it is there and intact."""
    processor = library.AVX2_PROCESSOR if _is_limited_to_avx2() else library.describe_processor()
    name = compute_entry_name(("kernels", processor)) + ".xla"
    with contextlib.suppress(OSError):
        # LLVM would abort the process on a damaged object file.
        digest, _, code = (get_cache_directory() / name).read_bytes().partition(b"\n")
        if digest == hashlib.sha256(code).hexdigest().encode():
            return code
    code = library.compile_library(processor)
    with contextlib.suppress(OSError):
        content = hashlib.sha256(code).hexdigest().encode() + b"\n" + code
        write_file(get_cache_directory() / name, content, private=True)
    return code


@dataclass(frozen=True)
class Devices:
    """A one-dimensional mesh, across which every batch is sharded.

    Attributes:
        thread_count: On the CPU, the cores that each member may use.
    """

    members: tuple[Any, ...]
    thread_count: int = 1

    @classmethod
    def get_global(cls) -> Self:
        """Return the devices of all hosts."""
        return cls(tuple(jax.devices()), max(1, get_cpu_count() // jax.local_device_count()))

    @classmethod
    def get_local(cls) -> Self:
        """Return the devices of this host."""
        return cls.get_global().local

    @property
    def local(self) -> Self:
        """The members on this host."""
        return replace(self, members=tuple(each for each in self.members if each in jax.local_devices()))

    def __len__(self) -> int:
        return len(self.members)

    @property
    def platform(self) -> str:
        return self.members[0].platform

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def has_native_bfloat16(self) -> bool:
        if self.on_cpu:
            return has_bfloat16_instructions()
        # NVIDIA's GPUs have it from Ampere on; TPUs always do.
        capability = str(getattr(self.members[0], "compute_capability", "8"))
        return not capability.startswith(("5", "6", "7"))

    def split_cores(self, max_count: int) -> list[Self]:
        """Divide the members' CPU cores among at most `max_count` threads.

        Calls from several threads run concurrently on one CPU device. So every thread gets the first member,
        and all use the same compiled programs.
        """
        core_count = len(self) * self.thread_count
        count = min(max_count, core_count, MAX_CPU_DEVICES)
        return [replace(self, members=self.members[:1], thread_count=core_count // count)] * count

    def select_operations(self, *, bfloat16: bool = False) -> Operations:
        """Return the fastest form of the encoder's operations, in mixed precision if `bfloat16` is true."""
        return CpuOperations(bfloat16) if self.on_cpu else Operations(bfloat16)

    @contextlib.contextmanager
    def enable_kernels(self) -> Iterator[None]:
        """Allow programs for these devices to be traced or loaded: register the kernels that they call."""
        if self.on_cpu:
            library.register_library(load_or_compile_kernels)
        with library.THREAD_COUNT(self.thread_count):
            yield

    def get_sharding(self, *axes: str | None) -> NamedSharding:
        """Return the sharding of an array's `axes` across the mesh; replication if none is given."""
        return NamedSharding(Mesh(np.array(self.members), (BATCH_AXIS,)), PartitionSpec(*axes))

    def replicate_tree[Tree](self, tree: Tree) -> Tree:
        """Copy the arrays in `tree`, which must be equal on all hosts, to every member."""
        sharding = self.get_sharding()

        def replicate_array(array: Any) -> jax.Array:
            if isinstance(array, jax.Array):
                return array if array.sharding == sharding else jax.device_put(array, sharding)
            return jax.make_array_from_process_local_data(sharding, array)

        return jax.tree.map(replicate_array, tree)

    @property
    def compiler_options(self) -> dict[str, Any]:
        if not self.on_cpu:
            return GPU_COMPILER_OPTIONS if self.platform == "gpu" else {}
        # XLA would drop the network's barriers before fusion, and then compute each convolution three times.
        passes = ["cse_barrier_expander"]
        options: dict[str, Any] = {
            "xla_cpu_prefer_vector_width": 512,
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        }
        if self.thread_count == 1:
            passes.append("cpu-parallel-task-assigner")
            options["xla_cpu_multi_thread_eigen"] = False
        return options | {"xla_disable_hlo_passes": ",".join(passes)}

    @property
    def fingerprint(self) -> str:
        """The hardware and settings that can change a program's results, for cache keys."""
        first = self.members[0]
        hardware = first.device_kind, first.client.platform_version, read_cpu_flags()
        return repr(
            (
                hardware,
                self.compiler_options,
                self.thread_count,
                os.environ.get("XLA_FLAGS"),
                jax.config.values["jax_enable_x64"],
            )
        )


@contextlib.contextmanager
def translate_out_of_memory(hint: str) -> Iterator[None]:
    """Turn XLA's error for a failed allocation into an `InputError` that ends with `hint`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # A repeated call raises ValueError.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(f"The device is out of memory. {hint}") from error
