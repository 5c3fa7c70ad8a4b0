"""The fitted pipeline in NumPy: log-odds, and their exact interventional Shapley values.

Both scorers take values in clinical units. They do not impute, since a case has no missing value.

The RBF kernel is a product over features. So the mean log-odds when the features in a coalition S are
the case's, and the others are drawn from the cohort, is a sum over support vectors of

    (dual coefficient) x (kernel on S, case against vector) x (cohort mean of the kernel on the rest)

and only the middle factor depends on the case. A coalition is numbered by its bits: bit i is feature i.

For many cases, each feature's factor is first written as a short sum of (function of the case) x (function of
the vector), as in the improved fast Gauss transform (Yang et al., ICCV 2003). The sum over support vectors is
then taken once, and not for each case.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gdm.data.features import BoolArray, FloatArray
from studystats.inference.shapley import compute_shapley_matrix

# The array elements in one block, chosen to fit in the CPU cache.
_BLOCK_SIZE = 2**18
# The largest truncation error of a kernel factor, which is about the rounding error of the direct sum.
_SERIES_TOLERANCE = 1e-15
_MAX_SERIES_TERMS = 40
# An elementwise product takes about as long as this many multiplications within a matrix product.
_ELEMENTWISE_COST = 16
_MAX_SERIES_COEFFICIENTS = 2**20


@dataclass(frozen=True)
class FeatureEncoder:
    """Maps values to the standardised coordinates in which the kernel and the neighbour search work.

    Attributes:
        centre: Each feature's mean; 0 for a category.
        scale: Each feature's standard deviation; 1 for a category.
        levels: Each category's level count; 0 for a numeric or yes/no feature.
    """

    centre: FloatArray
    scale: FloatArray
    levels: FloatArray

    def encode_values(self, values: FloatArray, *, scaled: bool = True) -> FloatArray:
        """Return the coordinates of `values`: one-hot, or centred and, if `scaled`, divided by `scale`."""
        numbers = (values - self.centre) / (self.scale if scaled else 1)
        return np.column_stack(
            [
                values[:, [index]] == np.arange(count) if count else numbers[:, index]
                for index, count in enumerate(self.levels)
            ]
        ).astype(np.float64)

    def decode_coordinates(self, coordinates: FloatArray) -> FloatArray:
        """Return the values that `encode_values` maps to `coordinates`."""
        factors = np.concatenate([np.arange(count) if count else [1] for count in self.levels])
        return (coordinates * factors) @ self.get_feature_mask() * self.scale + self.centre

    def get_feature_mask(self) -> BoolArray:
        """Return whether each coordinate belongs to each feature, as [coordinates, features]."""
        return np.repeat(np.eye(len(self.levels), dtype=bool), np.maximum(self.levels, 1).astype(int), axis=0)

    def compute_kernel_factors(self, gamma: float, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return each feature's RBF kernel factor at `gamma`. `first` and `second` are [features, ...]."""
        squares = np.subtract(first, second, order="C")
        squares *= squares
        for index in np.flatnonzero(self.levels):
            squares[index] = 2 * (squares[index] > 0)
        squares *= (-gamma / self.scale**2).reshape(-1, *[1] * (squares.ndim - 1))
        return np.exp(squares, out=squares)


@dataclass(frozen=True)
class LinearScorer:
    """Logistic regression, with its calibration fused in. `means` are the cohort's mean coordinates."""

    encoder: FeatureEncoder
    weights: FloatArray
    means: FloatArray
    intercept: float

    @property
    def baseline(self) -> float:
        """The cohort's mean log-odds."""
        return self.intercept + float(self.means @ self.weights)

    def compute_log_odds(self, values: FloatArray) -> FloatArray:
        """Return the log-odds of each row of `values`."""
        return self.intercept + self.encoder.encode_values(values) @ self.weights

    def compute_contributions(self, values: FloatArray) -> FloatArray:
        """Return the Shapley value of each element of `values`, in log-odds."""
        return (
            (self.encoder.encode_values(values) - self.means) * self.weights
        ) @ self.encoder.get_feature_mask()


@dataclass(frozen=True)
class KernelScorer:
    """An RBF SVM with its calibration fused in.

    `weights[S, j]` is the product of the first and last factors in the module's docstring, for coalition S
    and support vector j. `linear` adds the intercept and the calibration's offsets.
    """

    encoder: FeatureEncoder
    weights: FloatArray
    vectors: FloatArray
    gamma: float
    linear: LinearScorer

    @property
    def intercept(self) -> float:
        """The constant term of the log-odds."""
        return self.linear.intercept

    @property
    def baseline(self) -> float:
        """The cohort's mean log-odds."""
        return self.linear.baseline + float(self.weights[0].sum())

    def compute_log_odds(self, values: FloatArray) -> FloatArray:
        """Return the log-odds of each row of `values`."""
        cases, vectors = self.encoder.encode_values(values), self.encoder.encode_values(self.vectors)
        kernel_sums = compute_kernel_sums(cases, vectors, self.weights[-1], self.gamma)
        return self.linear.compute_log_odds(values) + kernel_sums

    def compute_contributions(self, values: FloatArray) -> FloatArray:
        """Return the Shapley value of each element of `values`, in log-odds."""
        shapley = compute_shapley_matrix(values.shape[1])
        result = self.linear.compute_contributions(values)
        if bases := self._expand_factors(values):
            return result + _compute_coalition_values(self.weights, *bases) @ shapley
        block_width = max(256, _BLOCK_SIZE // len(self.weights))
        for start in range(0, len(self.vectors), block_width):
            vectors = np.ascontiguousarray(self.vectors[start : start + block_width].T)
            weights = np.ascontiguousarray(self.weights[:, start : start + block_width])
            products = np.empty_like(weights)
            for case, contribution in zip(values, result, strict=True):
                _fill_coalition_products(
                    self.encoder.compute_kernel_factors(self.gamma, case[:, None], vectors), products
                )
                contribution += np.vecdot(products, weights) @ shapley
        return result

    def _expand_factors(self, values: FloatArray) -> tuple[list[FloatArray], list[FloatArray]] | None:
        """Return each feature's basis at `values` and at the vectors; None if the direct sum is faster."""
        if len(values) < 2**8:
            return None
        case_bases, vector_bases = [], []
        for index, (cases, vectors) in enumerate(zip(values.T, self.vectors.T, strict=True)):
            centre, scale = self.encoder.centre[index], self.encoder.scale[index]
            scaled = [math.sqrt(2 * self.gamma) * (column - centre) / scale for column in (cases, vectors)]
            term_count, distinct = _count_series_terms(*scaled), np.unique(cases)
            if self.encoder.levels[index] or len(distinct) <= term_count <= _MAX_SERIES_TERMS:
                case_bases.append((distinct[:, None] == cases).astype(np.float64))
                grid = np.tile(distinct, (values.shape[1], 1))[:, :, None]
                factors = self.encoder.compute_kernel_factors(self.gamma, grid, self.vectors.T[:, None])
                vector_bases.append(factors[index])
            elif term_count <= _MAX_SERIES_TERMS:
                case_bases.append(_compute_series_basis(scaled[0], term_count))
                vector_bases.append(_compute_series_basis(scaled[1], term_count))
            else:
                return None
        coefficient_count = math.prod(len(basis) + 1 for basis in case_bases)
        series_cost = coefficient_count * (len(values) + len(self.vectors))
        is_faster = series_cost < _ELEMENTWISE_COST * self.weights.size * len(values)
        is_small = coefficient_count <= _MAX_SERIES_COEFFICIENTS
        return (case_bases, vector_bases) if is_faster and is_small else None


def compute_squared_distances(
    first: FloatArray, second: FloatArray, out: FloatArray | None = None
) -> FloatArray:
    """Return the squared distance from each row of `first` to each row of `second`, in `out` if given."""
    left = np.column_stack([-2 * first, np.vecdot(first, first), np.ones(len(first))])
    right = np.column_stack([second, np.ones(len(second)), np.vecdot(second, second)])
    return np.matmul(left, right.T, out=out)


def compute_rbf_kernel(
    first: FloatArray, second: FloatArray, gamma: float, out: FloatArray | None = None
) -> FloatArray:
    """Return exp(-`gamma` x squared distance) between rows of `first` and `second`, in `out` if given."""
    kernel = compute_squared_distances(first, second, out)
    kernel *= -gamma
    return np.exp(kernel, out=kernel)


def compute_kernel_sums(
    cases: FloatArray, vectors: FloatArray, weights: FloatArray, gamma: float
) -> FloatArray:
    """Return `compute_rbf_kernel(cases, vectors, gamma) @ weights`, in blocks to bound the memory."""
    blocks = np.array_split(cases, len(cases) // 128 + 1)
    return np.concatenate([compute_rbf_kernel(block, vectors, gamma) @ weights for block in blocks])


def compute_coalition_weights(
    encoder: FeatureEncoder, gamma: float, vectors: FloatArray, duals: FloatArray, cohort: FloatArray
) -> FloatArray:
    """Return `KernelScorer.weights`, as [coalitions, vectors].

    Args:
        encoder: The standardisation that the SVM was fitted with.
        gamma: The kernel's coefficient.
        vectors: The support vectors, in clinical units.
        duals: The calibrated dual coefficient of each of `vectors`.
        cohort: The background rows, in clinical units and with no missing value.
    """
    feature_count = cohort.shape[1]
    low_count = feature_count // 2
    sums = np.zeros((len(vectors), 2**feature_count))
    for block in np.array_split(cohort, len(cohort) // 1024 + 1):
        rows = np.ascontiguousarray(block.T)
        low, high = (
            np.empty((2**low_count, len(block))),
            np.empty((2 ** (feature_count - low_count), len(block))),
        )
        for vector, total in zip(vectors, sums, strict=True):
            factors = encoder.compute_kernel_factors(gamma, vector[:, None], rows)
            # A coalition is a subset of the low bits with one of the high bits, so this is a matrix product.
            _fill_coalition_products(factors[:low_count], low)
            _fill_coalition_products(factors[low_count:], high)
            total += (high @ low.T).ravel()
    # Reversing the coalitions' order gives their complements.
    return np.ascontiguousarray(sums.T[::-1]) * (duals / len(cohort))


def _fill_coalition_products(factors: FloatArray, products: FloatArray) -> None:
    """Set `products[S]` to the product of the rows of `factors` that are in coalition S."""
    products[0] = 1
    for index, factor in enumerate(factors):
        size = 1 << index
        without_row, with_row = products[:size], products[size : 2 * size]
        np.multiply(without_row, factor, out=with_row)


def _count_series_terms(first: FloatArray, second: FloatArray) -> int:
    """Return the terms of `_compute_series_basis` that `first` and `second` need; one over the limit at most.

    After n terms the error is at most |x y|^n / n!, since exp(|x y| - x²/2 - y²/2) is at most 1.
    """
    product, bound, count = float(np.abs(first).max() * np.abs(second).max()), 1.0, 0
    while bound > _SERIES_TOLERANCE and count <= _MAX_SERIES_TERMS:
        count += 1
        bound *= product / count
    return count


def _compute_series_basis(points: FloatArray, term_count: int) -> FloatArray:
    """Return [`term_count`, `points`], whose columns at x and y have the dot product exp(-(x - y)² / 2)."""
    ratios = points / np.sqrt(np.arange(1, term_count))[:, None]
    return np.cumprod(np.vstack([np.exp(-(points**2) / 2), ratios]), axis=0)


def _compute_coalition_values(
    weights: FloatArray, case_bases: Sequence[FloatArray], vector_bases: Sequence[FloatArray]
) -> FloatArray:
    """Return each coalition's sum over vectors of `weights` x kernel, as [cases, coalitions].

    Feature i's kernel factor is `case_bases[i].T @ vector_bases[i]`.
    """

    def multiply_bases(bases: Sequence[FloatArray], features: list[int], columns: slice) -> FloatArray:
        """Return the product of each choice of one row from the `bases` of each of `features`."""
        return functools.reduce(
            lambda product, index: (product[:, None] * bases[index][:, columns]).reshape(
                -1, product.shape[1]
            ),
            features,
            np.ones_like(bases[0][:1, columns]),
        )

    def split_columns(count: int) -> list[slice]:
        return [slice(start, start + 512) for start in range(0, count, 512)]

    sums = np.empty((len(weights), case_bases[0].shape[1]))
    by_size = sorted(range(len(case_bases)), key=lambda index: len(case_bases[index]))
    for coalition, (vector_weights, total) in enumerate(zip(weights, sums, strict=True)):
        members = [index for index in by_size if coalition >> index & 1]
        # With the members in two halves, each sum is a matrix product.
        halves = members[::2], members[1::2]
        coefficients = np.zeros([math.prod(len(case_bases[index]) for index in half) for half in halves])
        for block in split_columns(len(vector_weights)):
            left, right = (multiply_bases(vector_bases, half, block) for half in halves)
            coefficients += left @ (right * vector_weights[block]).T
        for block in split_columns(len(total)):
            left, right = (multiply_bases(case_bases, half, block) for half in halves)
            total[block] = np.einsum("ij,ij->j", right, coefficients.T @ left)
    return sums.T
