from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from cxrjax.model.cpu import library
from cxrjax.model.cpu.products import multiply_matrices


@jax.jit
def compute_product_and_gradients(x, kernel, dy):
    y, backward = jax.vjp(lambda x, kernel: multiply_matrices(x, kernel, False), x, kernel)
    return y, *backward(dy)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"),
    [((), 301, 264, 344), ((3,), 49, 8, 56), ((), 9, 9, 8), ((), 4, 16, 5)],
)
def test_product_and_gradients_match_numpy_in_concurrent_calls(thread_count, batch, rows, depth, columns):
    def check_call(seed):
        rng, shapes = np.random.default_rng(seed), [(rows, depth), (depth, columns), (rows, columns)]
        x, kernel, dy = (rng.standard_normal((*batch, *shape), np.float32) for shape in shapes)
        with library.THREAD_COUNT(thread_count):
            results = compute_product_and_gradients(x, kernel, dy)
        for actual, expected in zip(results, (x @ kernel, dy @ kernel.mT, x.mT @ dy), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())

    check_call(0)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check_call, range(8)))
