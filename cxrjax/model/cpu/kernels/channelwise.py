"""Kernels that make one pass over [batch, positions, channels]. Their sums are over each image."""

from collections.abc import Iterator

from cxrjax.model.cpu.kernels.language import (
    Buffer,
    Call,
    Matrix,
    MixedRows,
    Rows,
    Value,
    Vector,
    compute_negative_exp,
    iterate_range,
)
from cxrjax.model.cpu.library import LANES


def compute_silu(x: Value) -> Value:
    return x / (1.0 + compute_negative_exp(x))


def compute_silu_and_slope(x: Value) -> tuple[Value, Value]:
    sigmoid = 1.0 / (1.0 + compute_negative_exp(x))
    silu = x * sigmoid
    return silu, sigmoid + silu * (1.0 - sigmoid)


def _iterate_vectors(call: Call, x: Buffer, *sums: Buffer) -> Iterator[tuple[Value, Value, Value]]:
    """Set `sums` to zero, and loop over the indices of the vectors of `x` in memory order."""
    for image in call.iterate_part(x.shape[0]):
        for buffer in sums:
            buffer.select_item(image).fill_zeros()
        for position in iterate_range(x.shape[1]):
            for channel in iterate_range(x.shape[2], LANES):
                yield image, position, channel


def sum_powers(call: Call, x: Rows, sums: Matrix, squares: Matrix) -> None:
    for image, position, channel in _iterate_vectors(call, x, sums, squares):
        value = x[image, position, channel]
        sums[image, channel] += value
        squares[image, channel] += value * value


def compute_activation(call: Call, x: Rows, scale: Vector, shift: Vector, y: MixedRows, sums: Matrix) -> None:
    for image, position, channel in _iterate_vectors(call, x, sums):
        value = compute_silu(x[image, position, channel] * scale[channel] + shift[channel])
        y[image, position, channel] = value
        sums[image, channel] += value


def compute_activation_gradients(
    call: Call,
    x: Rows,
    scale: Vector,
    shift: Vector,
    dy: Rows,
    dsums: Matrix,
    dx: Rows,
    dscale: Matrix,
    dshift: Matrix,
) -> None:
    dy, dx = dy.reshape_view(x.shape), dx.reshape_view(x.shape)
    for image, position, channel in _iterate_vectors(call, x, dscale, dshift):
        value, factor = x[image, position, channel], scale[channel]
        _, slope = compute_silu_and_slope(value * factor + shift[channel])
        gradient = (dy[image, position, channel] + dsums[image, channel]) * slope
        dx[image, position, channel] = gradient * factor
        dscale[image, channel] += gradient * value
        dshift[image, channel] += gradient


def compute_gate_gradients(call: Call, x: MixedRows, gate: Matrix, dy: Rows, dx: Rows, dgate: Matrix) -> None:
    dy, dx = dy.reshape_view(x.shape), dx.reshape_view(x.shape)
    for image, position, channel in _iterate_vectors(call, x, dgate):
        gradient = dy[image, position, channel]
        dgate[image, channel] += gradient * x[image, position, channel]
        dx[image, position, channel] = gradient * gate[image, channel]
