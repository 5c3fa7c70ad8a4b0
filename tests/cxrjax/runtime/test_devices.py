"""What accelerators need, checked on the CPU. `test_accelerator.py` checks the effects on a real one."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cxrjax
from cxrjax.runtime.devices import Devices
from cxrjax.runtime.executables import call_compiled
from cxrjax.runtime.mapping import ImageMapper
from cxrjax.training.fold.step import TrainStep
from studystats.common.errors import InputError


class SimulatedGpu(Devices):
    """A CPU device that takes the code paths and compiler options of a GPU."""

    platform = "gpu"


@pytest.fixture
def gpu():
    return SimulatedGpu(tuple(jax.devices("cpu")[:1]))


def test_float32_products_have_full_precision_without_changing_the_configuration(gpu):
    programs = []

    def multiply_matrix(x):
        programs.append(str(jax.make_jaxpr(jax.grad(lambda x: (x @ x).sum()))(x)))
        return x @ x

    call_compiled("precision", lambda: multiply_matrix, gpu, gpu.replicate_tree(np.ones((4, 4), np.float32)))
    assert programs[0].count("precision=(Precision.HIGHEST, Precision.HIGHEST)") == 3
    assert jax.config.jax_default_matmul_precision is None


def test_gpu_programs_are_compiled_with_deterministic_operations(gpu, monkeypatch):
    options, jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda *args, **kwargs: options.append(kwargs) or jit(*args, **kwargs))
    call_compiled("determinism", lambda: jnp.tanh, gpu, gpu.replicate_tree(np.float32(1)))
    assert options[0]["compiler_options"]["xla_gpu_deterministic_ops"] is True


@pytest.mark.parametrize("row_count", [1, 7, 64, 150])
def test_a_mapper_returns_every_row_in_order(gpu, row_count):
    rows = np.arange(3 * row_count, dtype=np.float32).reshape(row_count, 3)
    for devices in (gpu, Devices(gpu.members, thread_count=3)):
        np.testing.assert_array_equal(ImageMapper(jnp.multiply, np.float32(2), devices, 4)(rows), 2 * rows)


def test_concurrent_threads_compile_a_program_once(gpu):
    vector, builds = gpu.replicate_tree(np.ones(4, np.float32)), []

    def build_function():
        builds.append(None)
        return jnp.tanh

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: call_compiled("concurrency", build_function, gpu, vector), range(4)))
    assert len(builds) == 1


@pytest.mark.parametrize(
    ("failing_class", "method_name", "expected"),
    [
        (TrainStep, "__call__", "--batch-size below 16, and --force"),
        (ImageMapper, "_call_once", "Stop other programs"),
    ],
)
def test_out_of_memory_is_an_input_error(
    failing_class, method_name, expected, small_backbone_options, tmp_path, monkeypatch
):
    def allocate_petabytes(*_):
        jnp.arange(2**25, dtype=jnp.int8).repeat(2**25).block_until_ready()

    monkeypatch.setattr(failing_class, method_name, allocate_petabytes)
    settings = cxrjax.Settings(
        folds=1, epochs=1, train_from="top", batch_size=16, float32=True, **small_backbone_options
    )
    with pytest.raises(InputError, match=f"out of memory.*{expected}"):
        cxrjax.train(cxrjax.phantoms(48, seed=5), tmp_path / "run", settings)
