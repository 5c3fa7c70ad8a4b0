"""Application of a function to many images, on all of this host's devices or CPU cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from cxrjax.runtime.devices import BATCH_AXIS, MAX_CPU_DEVICES, Devices, translate_out_of_memory
from cxrjax.runtime.executables import call_compiled

IMAGES_PER_CALL = 32  # on each device


class ImageMapper:
    """Runs `function(weights, *inputs)` on microbatches of a fixed size, so no result depends on its batch.

    Args:
        function: Its repr must identify it, as a dataclass's does.
        weights: A tree of arrays, copied to the devices once.
        devices: Local devices.
        cpu_microbatch_size: On the CPU, as many images as fit in the processor's cache.
    """

    def __init__(
        self, function: Callable[..., Any], weights: Any, devices: Devices, cpu_microbatch_size: int = 1
    ) -> None:
        workers = devices.split_cores(MAX_CPU_DEVICES) if devices.on_cpu else [devices]
        self._function, self._devices, self._worker_count = function, workers[0], len(workers)
        self._weights = self._devices.replicate_tree(weights)
        self._microbatch_size = cpu_microbatch_size if devices.on_cpu else IMAGES_PER_CALL * len(devices)
        self._call_size = IMAGES_PER_CALL * len(self._devices)
        # The number of images that keeps every worker busy for one call.
        self.chunk_size = self._call_size * len(workers)
        self.cache_key = repr((function, self._microbatch_size, self._devices.fingerprint))

    def __call__(self, *inputs: NDArray[Any]) -> Any:
        """Return the function's outputs, as NumPy arrays, for all rows of `inputs`."""
        count = len(inputs[0])
        rounds = -(-count // (self._microbatch_size * self._worker_count))
        size = min(rounds * self._microbatch_size, self._call_size)
        calls = ([array[start : start + size] for array in inputs] for start in range(0, count, size))
        with (
            ThreadPoolExecutor(self._worker_count, "map") as executor,
            translate_out_of_memory("Stop other programs that use it."),
        ):
            return concatenate_trees(list(executor.map(self._call_once, calls)))

    def _call_once(self, inputs: list[NDArray[Any]]) -> Any:
        devices, count, microbatch_size = self._devices, len(inputs[0]), self._microbatch_size

        def pad_and_shard(array: NDArray[Any]) -> Array:
            padded = np.zeros((self._call_size, *array.shape[1:]), array.dtype)
            padded[:count] = array
            microbatches = padded.reshape(-1, microbatch_size, *array.shape[1:])
            return jax.device_put(microbatches, devices.get_sharding(None, BATCH_AXIS))

        microbatch_count = devices.replicate_tree(np.int32(-(-count // microbatch_size)))
        arguments = self._weights, microbatch_count, list(map(pad_and_shard, inputs))
        outputs = call_compiled(self._function, self._build_program, devices, *arguments)
        return jax.tree.map(lambda array: np.asarray(array).reshape(-1, *array.shape[2:])[:count], outputs)

    def _build_program(self) -> Callable[..., Any]:
        function = jax.jit(self._function)

        def map_microbatches(weights: Any, microbatch_count: Array, inputs: list[Array]) -> Any:
            def fill_output(index: Array, outputs: Any) -> Any:
                results = function(weights, *(array[index] for array in inputs))
                return jax.tree.map(lambda array, result: array.at[index].set(result), outputs, results)

            shapes = jax.eval_shape(function, weights, *(array[0] for array in inputs))
            zeros = jax.tree.map(lambda shape: jnp.zeros((len(inputs[0]), *shape.shape), shape.dtype), shapes)
            return lax.fori_loop(0, microbatch_count, fill_output, zeros)

        replicated, sharded = self._devices.get_sharding(), self._devices.get_sharding(None, BATCH_AXIS)
        specs = replicated.spec, replicated.spec, sharded.spec
        return jax.shard_map(
            map_microbatches, mesh=sharded.mesh, in_specs=specs, out_specs=sharded.spec, check_vma=False
        )


def concatenate_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Concatenate the corresponding arrays of `trees` along their first axis."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)
