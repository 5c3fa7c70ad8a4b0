import functools
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from cxrjax.model.backbone import BACKBONES, Stage
from cxrjax.model.cpu import library
from cxrjax.model.cpu.kernels.compiler import compile_kernels
from cxrjax.model.cpu.operations import CpuOperations
from cxrjax.model.efficientnet import EfficientNet
from cxrjax.model.operations import Operations
from cxrjax.model.parameters import flatten_tree

# Every kernel size and stride; maps of 23, 12 and 6 pixels; channels that do and do not fill a vector.
BACKBONE = replace(
    BACKBONES["tf_efficientnet_b0"],
    image_size=45,
    stem_channels=24,
    stages=(Stage(1, 8, 1, 3, 1), Stage(3, 7, 1, 3, 2), Stage(6, 16, 2, 5, 2)),
    feature_count=40,
)
IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 45, 45)).astype(np.float32)
# XLA's optimisation would take longer than these programs, and does not affect the kernels.
compile_function = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def sample_variables(encoder):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), IMAGES)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)


def assert_trees_close(actual, expected, tolerance):
    actual, expected = flatten_tree(actual), flatten_tree(expected)
    for name, array in expected.items():
        # Batch norm makes some gradients zero, but for rounding.
        bound = tolerance * max(np.abs(array).max(), 0.1)
        np.testing.assert_allclose(actual[name], array, atol=bound, err_msg=name)


def test_inference_matches_the_plain_form_and_does_not_depend_on_the_thread_count():
    variables = sample_variables(EfficientNet(BACKBONE))
    expected = compile_function(EfficientNet(BACKBONE).apply)(variables, IMAGES)
    apply = jax.jit(EfficientNet(BACKBONE, CpuOperations()).apply)
    actual = apply(variables, IMAGES)
    assert_trees_close({"features": actual}, {"features": expected}, 1e-5)
    with library.THREAD_COUNT(3):
        np.testing.assert_array_equal(apply(variables, IMAGES), actual)


def test_the_tiles_of_the_other_instruction_set_give_the_same_results():
    # A process registers its kernels only once.
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_sharded_training_on_several_threads_matches_the_plain_form():
    variables = sample_variables(EfficientNet(BACKBONE, training=True))

    def compute_gradients(images, operations, axis_name=None):
        def compute_loss(params):
            encoder = EfficientNet(BACKBONE, operations, training=True, axis_name=axis_name)
            features, statistics = encoder.apply(
                variables | {"params": params}, images, mutable=["batch_stats"]
            )
            loss = (features**2).mean(axis=(0, 1, 2)).sum()
            return loss, {"loss": loss, **statistics}

        gradients, outputs = jax.grad(compute_loss, has_aux=True)(variables["params"])
        return gradients | outputs

    expected = compile_function(lambda images: compute_gradients(images, Operations()))(IMAGES)
    sharded = jax.shard_map(
        lambda images: jax.lax.pmean(compute_gradients(images, CpuOperations(), "data"), "data"),
        mesh=Mesh(jax.devices("cpu")[:2], ("data",)),
        in_specs=PartitionSpec("data"),
        out_specs=PartitionSpec(),
        check_vma=False,
    )
    with library.THREAD_COUNT(3):
        assert_trees_close(compile_function(sharded)(IMAGES), expected, 1e-3)


@pytest.mark.parametrize("training", [False, True])
def test_mixed_precision_multiplies_feature_maps_in_bfloat16(training):
    encoder = EfficientNet(BACKBONE, CpuOperations(bfloat16=True), 4, 5, training)
    x = np.zeros((2, *BACKBONE.get_input_shape(4)), np.float32)
    program = jax.jit(encoder.init_with_output).lower(jax.random.key(0), x).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line and "xbf16>" in line]
    assert len(products) == 2


if __name__ == "__main__":
    processor = library.describe_processor()
    library.register_library(lambda: compile_kernels(processor, 8 if "+avx512f" in processor[1] else 16))
    test_inference_matches_the_plain_form_and_does_not_depend_on_the_thread_count()
    products = runpy.run_path(Path(__file__).with_name("test_products.py"))
    products["test_product_and_gradients_match_numpy_in_concurrent_calls"](3, (), 301, 264, 344)
