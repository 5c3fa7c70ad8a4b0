from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from cxrjax.model.backbone import BACKBONES, DEFAULT_BACKBONE, DEFAULT_WEIGHTS
from cxrjax.model.cpu.operations import CpuOperations
from cxrjax.model.efficientnet import EfficientNet
from cxrjax.model.operations import Operations
from cxrjax.model.parameters import flatten_tree, fuse_batch_norm
from cxrjax.model.timm_weights import convert_timm_weights
from cxrjax.runtime.devices import Devices
from cxrjax.training.initial_weights import load_initial_weights
from studystats.common.errors import InputError

with np.load(Path(__file__).with_name("timm_reference.npz")) as reference:
    TIMM = dict(reference)
BOTH_FORMS = pytest.mark.parametrize(
    "operations", [CpuOperations(), Operations()], ids=["cpu", "accelerator"]
)


@pytest.fixture(scope="module")
def imagenet():
    return load_initial_weights(DEFAULT_WEIGHTS, 0).variables


def compile_function(function):
    return jax.jit(function, compiler_options=Devices.get_local().compiler_options)


def compute_relative_error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@BOTH_FORMS
def test_features_match_timm(imagenet, operations):
    params = fuse_batch_norm(imagenet["encoder"], imagenet["statistics"], DEFAULT_BACKBONE.batch_norm_epsilon)
    features = compile_function(EfficientNet(DEFAULT_BACKBONE, operations).apply)(
        {"params": params}, TIMM["images"]
    )
    assert compute_relative_error(features[:, ::3, ::3], TIMM["inference"]) < 1e-4


@BOTH_FORMS
def test_features_under_batch_statistics_match_timm(imagenet, operations):
    variables = {"params": imagenet["encoder"], "batch_stats": imagenet["statistics"]}
    encoder = EfficientNet(DEFAULT_BACKBONE, operations, training=True)
    apply = compile_function(lambda *arguments: encoder.apply(*arguments, mutable=["batch_stats"]))
    features, _ = apply(variables, TIMM["images"])
    assert compute_relative_error(features[:, ::3, ::3], TIMM["training"]) < 1e-3


@BOTH_FORMS
def test_tensorflow_padding_and_epsilon_match_timm_at_odd_and_even_sizes(imagenet, operations):
    backbone = BACKBONES["tf_efficientnet_b0"]
    params = fuse_batch_norm(imagenet["encoder"], imagenet["statistics"], backbone.batch_norm_epsilon)
    features = compile_function(EfficientNet(backbone, operations).apply)(
        {"params": params}, TIMM["images"][:, :75, :75]
    )
    assert compute_relative_error(features, TIMM["ported"]) < 1e-4


@pytest.mark.parametrize("index", [2, 4])
def test_a_scaled_backbone_has_as_many_parameters_as_timms(index):
    backbone = BACKBONES[f"efficientnet_b{index}"]
    images = np.zeros((1, *backbone.get_input_shape(0)))
    shapes = jax.eval_shape(EfficientNet(backbone, training=True).init, jax.random.key(0), images)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == TIMM["parameter_counts"][index]


def test_weights_ported_from_tensorflow_are_recognised(imagenet_file):
    tensors = safetensors.numpy.load_file(imagenet_file)
    assert convert_timm_weights(tensors, "file")[0].name == "efficientnet_b0"
    tensors |= {name: np.int64(0) for name in tensors if "num_batches" in name}
    assert convert_timm_weights(tensors, "file")[0].name == "tf_efficientnet_b0"
    assert convert_timm_weights(tensors, "file", DEFAULT_BACKBONE)[0].name == "efficientnet_b0"


@pytest.mark.parametrize(
    ("layer", "mixed_precision"),
    [("blocks_2_1", CpuOperations(bfloat16=True)), ("blocks_5_0", Operations(bfloat16=True))],
)
def test_cpu_gradients_match_automatic_differentiation(imagenet, layer, mixed_precision):
    start = DEFAULT_BACKBONE.layer_names.index(layer)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *DEFAULT_BACKBONE.get_input_shape(start)), np.float32)
    cotangent = rng.standard_normal((2, *DEFAULT_BACKBONE.get_input_shape(start + 1)), np.float32)

    def compute_gradients(operations):
        def compute_loss(params, x):
            encoder = EfficientNet(DEFAULT_BACKBONE, operations, start, start + 1, training=True)
            variables = {"params": params, "batch_stats": imagenet["statistics"]}
            return (encoder.apply(variables, x, mutable=["batch_stats"])[0] * cotangent).sum()

        by_params, by_input = compile_function(jax.grad(compute_loss, (0, 1)))(
            {layer: imagenet["encoder"][layer]}, x
        )
        return flatten_tree(by_params | {"input": by_input})

    expected, actual = compute_gradients(Operations()), compute_gradients(CpuOperations())
    errors = {name: compute_relative_error(actual[name], expected[name]) for name in expected}
    assert {name: error for name, error in errors.items() if error > 1e-3} == {}
    actual = compute_gradients(mixed_precision)
    errors = [compute_relative_error(actual[name], expected[name]) for name in expected if "bias" not in name]
    assert 0 < min(errors) <= max(errors) < 0.1


def test_other_weights_are_refused_with_the_differences():
    tensors = {"conv_stem.weight": np.zeros((40, 3, 3, 3)), "fc.weight": np.zeros(1)}
    with pytest.raises(InputError) as raised:
        convert_timm_weights(tensors, "b3.safetensors")
    assert raised.value.problems[0] == "conv_stem.weight has shape (40, 3, 3, 3), not (32, 3, 3, 3)"
    assert {"no bn1.weight", "fc.weight is not part of it"} < set(raised.value.problems)


def test_the_backbone_is_selected_by_the_shapes_of_the_weights(truncated_weights, monkeypatch):
    path, backbone = truncated_weights
    with pytest.raises(InputError, match=r"no blocks\.5\.3\.conv_pw\.weight"):
        load_initial_weights(path, 0)
    monkeypatch.setitem(BACKBONES, backbone.name, backbone)
    weights = load_initial_weights(path, 0)
    assert weights.backbone == backbone
    variables = {"params": weights.variables["encoder"], "batch_stats": weights.variables["statistics"]}
    encoder = EfficientNet(backbone, training=True)
    features, _ = jax.eval_shape(lambda x: encoder.apply(variables, x, mutable=True), np.zeros((2, 448, 448)))
    assert features.shape == (2, 14, 14, 1280)


@pytest.fixture
def truncated_weights(imagenet_file, tmp_path):
    """ImageNet weights without one block, and a backbone of that depth for larger images."""
    tensors = safetensors.numpy.load_file(imagenet_file)
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file(
        {name: array for name, array in tensors.items() if "blocks.5.3." not in name}, path
    )
    stages = list(DEFAULT_BACKBONE.stages)
    stages[5] = stages[5]._replace(block_count=3)
    return path, replace(DEFAULT_BACKBONE, name="truncated", image_size=448, stages=tuple(stages))
