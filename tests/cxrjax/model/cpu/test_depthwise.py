import jax
import numpy as np
import pytest
from jax import lax

from cxrjax.model.backbone import BACKBONES, DEFAULT_BACKBONE
from cxrjax.model.cpu.channelwise import Preactivation
from cxrjax.model.cpu.depthwise import convolve_with_moments
from cxrjax.model.operations import convolve_grouped

KERNELS = sorted({(block.kernel_size, block.stride) for block in DEFAULT_BACKBONE.blocks})


@pytest.mark.parametrize(("size", "stride"), KERNELS)
@pytest.mark.parametrize(
    ("name", "height", "width", "channels", "activates"),
    [
        ("efficientnet_b0", 14, 28, 32, True),
        ("efficientnet_b0", 17, 9, 5, False),
        ("tf_efficientnet_b0", 18, 22, 24, True),
        ("tf_efficientnet_b0", 3, 1, 5, True),
    ],
)
def test_values_and_all_gradients_match_lax(size, stride, name, height, width, channels, activates):
    rng, backbone = np.random.default_rng(size + stride), BACKBONES[name]
    padding = backbone.get_padding(height, size, stride)
    x = rng.standard_normal((2, height, width, channels), np.float32)
    inputs = Preactivation(x, *rng.standard_normal((2, channels), np.float32)) if activates else x
    kernel = rng.standard_normal((size, size, channels), np.float32)
    dy = rng.standard_normal((2, -(-height // stride), -(-width // stride), channels), np.float32)
    cotangents = dy, *(dy[..., 0].size * rng.standard_normal((2, channels), np.float32) / 8)

    def convolve_with_lax(x, kernel, stride, _):
        return lax.conv_general_dilated(
            x.transpose(0, 3, 1, 2),
            kernel.transpose(2, 0, 1)[:, None],
            (stride, stride),
            "SAME" if backbone.same_padding else [(size // 2, size // 2)] * 2,
            feature_group_count=channels,
        ).transpose(0, 2, 3, 1)

    def compute_expected(inputs, kernel, convolve=convolve_with_lax):
        x = jax.nn.silu(inputs.x * inputs.scale + inputs.shift) if activates else inputs
        y = convolve(x, kernel, stride, padding)
        return y, y.mean((0, 1, 2)), (y * y).mean((0, 1, 2))

    # XLA's optimisation would take longer than the program, and does not affect the kernels.
    @jax.jit(compiler_options={"xla_backend_optimization_level": 0})
    def compute_values_and_gradients(inputs, kernel, cotangents):
        results = []
        for function in (
            compute_expected,
            lambda *arguments: compute_expected(*arguments, convolve_grouped),
            lambda *arguments: convolve_with_moments(*arguments, stride, padding),
        ):
            outputs, backward = jax.vjp(function, inputs, kernel)
            results.append(jax.tree.leaves((outputs, backward(cotangents))))
        return results

    expected, *forms = compute_values_and_gradients(inputs, kernel, cotangents)
    for actual in forms:
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-5 * np.abs(expected_array).max())
