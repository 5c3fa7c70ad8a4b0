"""Kernels for SiLU, then depthwise convolution, then the sums for batch statistics; and for the gradient.

They take one image and `LANES` channels at a time, row by row. The rows under the convolution's window are
in `ring`, with their padding, so they stay in the L1 cache. `ring` and `lines` are scratch memory of shape
[parts, rows, columns, LANES], wide enough for a last tile that overhangs the image.

The first option is the padding before each axis. The second, if there is one, says whether to apply `scale`,
`shift` and SiLU to `x`.
"""

from collections.abc import Callable, Iterator

from cxrjax.model.cpu.kernels.channelwise import compute_silu, compute_silu_and_slope
from cxrjax.model.cpu.kernels.language import (
    Buffer,
    Call,
    Images,
    Index,
    Matrix,
    MixedImages,
    Rows,
    Value,
    Variable,
    Vector,
    compute_minimum,
    iterate_range,
    make_vector,
    run_if,
    select_value,
)
from cxrjax.model.cpu.kernels.products import accumulate_products, get_tile_shape
from cxrjax.model.cpu.library import LANES, PANEL_COLUMNS, RING_ROWS, TILE_COLUMNS

# Up to this many positions, `LANES` channels of an image fit in the L2 cache several times.
MAX_CACHED_POSITIONS = 1024


def _prepare_scratch(call: Call, scratch: Buffer, channel_count: int = LANES) -> Buffer:
    """Return this part's item of `scratch`, set to zero."""
    scratch = scratch.select_item(call.part)
    scratch.shape[-1] = channel_count
    scratch.fill_zeros()
    return scratch


def _iterate_planes(call: Call, x: Buffer, *sums: Buffer) -> Iterator[tuple[Value, Value]]:
    """For this part's groups of `LANES` channels, set `sums` to zero and loop over the images of `x`."""
    channel_count = x.shape[3]
    for flat in (buffer.flatten_axes() for buffer in sums):
        for start in iterate_range(flat.shape[0] // channel_count):
            for channel in call.iterate_part(channel_count, LANES):
                flat[start * channel_count + channel] = make_vector(0)
    for image in iterate_range(x.shape[0]):
        for channel in call.iterate_part(channel_count, LANES):
            yield image, channel


def _prefetch_ahead(x: Buffer, image: Value, row: Value, column: Value, channel: Value) -> None:
    """Prefetch the next channels of a small image, or the next row of a large one."""
    _, height, width, channel_count = x.shape
    distance = select_value(height * width > MAX_CACHED_POSITIONS, width * channel_count, LANES)
    x.prefetch_element(image, row, column, channel + distance)


def _iterate_products(tap_count: int, stride: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yield each input column of a tile, with the (output column, tap) pairs that read it."""
    for source in range((TILE_COLUMNS - 1) * stride + tap_count):
        pairs = [(target, source - target * stride) for target in range(TILE_COLUMNS)]
        yield source, [(target, tap) for target, tap in pairs if 0 <= tap < tap_count]


def _iterate_output_rows(
    call: Call,
    load_row: Callable[[Value, Value], None],
    x: Buffer,
    y: Buffer,
    ring: Buffer,
    size: int,
    stride: int,
) -> Iterator[tuple[Value, list[Buffer]]]:
    """Loop over the rows of `y`, and yield each with the `size` rows of `ring` that it reads.

    `load_row` takes the index of a row of the input, which has the size of `x`, and its index in `ring`.
    """
    (padding,) = call.load_options(1)
    for row in iterate_range(y.shape[1]):
        top = row * stride
        for padded_row in iterate_range(top + size, start=select_value(row > 0, top + size - stride, 0)):
            input_row, slot = padded_row - padding, padded_row % size
            is_inside = (input_row > -1) & (input_row < x.shape[1])
            with run_if(is_inside):
                load_row(input_row, slot)
            with run_if(is_inside, False):
                ring.select_item(slot).fill_zeros()
        yield row, [ring.select_item((top + i) % size) for i in range(size)]


def _convolve_row(
    call: Call,
    windows: list[Buffer],
    kernel: Buffer,
    bias: Buffer | None,
    line: Buffer,
    width: Value,
    stride: int,
) -> None:
    """Write `width` columns of `line`. It and `windows` are [columns, channels]; it uses `LANES`."""
    lanes, size = call.register_lanes, len(windows)
    for lane in iterate_range(LANES, lanes):
        for column in iterate_range(width, TILE_COLUMNS):
            tile = [bias.load_vector(lane, lanes) if bias else make_vector(0, lanes)] * TILE_COLUMNS
            for i, window in enumerate(each.advance_to(column * stride, lane) for each in windows):
                weights = [kernel.load_vector((i, j, lane), lanes) for j in range(size)]
                for source, pairs in _iterate_products(size, stride):
                    value = window.load_vector((source, 0), lanes)
                    for target, tap in pairs:
                        tile[target] += value * weights[tap]
            for target, total in enumerate(tile):
                line.advance_to(column, lane)[target, 0] = total


def convolve_forward(
    call: Call,
    x: Images,
    scale: Vector,
    shift: Vector,
    kernel: Rows,
    y: Images,
    sums: Matrix,
    ring: Images,
    lines: Images,
    *,
    size: int,
    stride: int,
) -> None:
    """Write `y`; and in `sums`, [2, channels], its sum and the sum of its squares."""
    padding, activates = call.load_options(2)
    ring, line = _prepare_scratch(call, ring), _prepare_scratch(call, lines).select_item(0)

    def load_row(row: Value, slot: Value) -> None:
        factor, offset = scale[channel], shift[channel]
        for column in iterate_range(x.shape[2]):
            _prefetch_ahead(x, image, row, column, channel)
            value = Variable(x[image, row, column, channel])
            with run_if(activates):
                value.value = compute_silu(value.value * factor + offset)
            ring[slot, column + padding, 0] = value.value

    for image, channel in _iterate_planes(call, x, sums):
        for row, windows in _iterate_output_rows(call, load_row, x, y, ring, size, stride):
            _convolve_row(call, windows, kernel.advance_to(0, 0, channel), None, line, y.shape[2], stride)
            total, squares = Variable(make_vector(0)), Variable(make_vector(0))
            for column in iterate_range(y.shape[2]):
                _prefetch_ahead(y, image, row, column, channel)
                y[image, row, column, channel] = value = line[column, 0]
                total.value += value
                squares.value += value * value
            sums[0, channel] += total.value
            sums[1, channel] += squares.value


def expand_and_convolve(
    call: Call,
    x: Images,
    expansion: Matrix,
    expansion_bias: Vector,
    kernel: Rows,
    bias: Vector,
    y: Images,
    sums: Matrix,
    ring: Images,
    lines: Images,
    panel: Rows,
    taps: Images,
    expanded: Rows,
    *,
    size: int,
    stride: int,
) -> None:
    """For inference: expand `x`, convolve it, and write `y` and each image's `sums` of it.

    A bias and SiLU follow each convolution. It takes `PANEL_COLUMNS` channels at a time, which is the last
    axis of the scratch memory: `panel` has those of `expansion` and its bias, and `taps` those of `kernel`.
    The expanded image is never stored whole: `expanded` is a ring of positions, whose size is a power of two.
    """
    ring, lines, panel, taps, expanded = (
        _prepare_scratch(call, each, PANEL_COLUMNS) for each in (ring, lines, panel, taps, expanded)
    )
    (_, height, width, depth), (padding,), line = x.shape, call.load_options(1), lines.select_item(0)
    (tile_rows, tile_columns), lanes, mask = get_tile_shape(call), call.register_lanes, expanded.shape[0] - 1
    taps.shape[1] = size

    def load_row(row: Value, slot: Value) -> None:
        # Tiles cross the ends of rows, so the previous row's last tile has begun this one.
        start = (row * width + tile_rows - 1) // tile_rows * tile_rows
        for first in iterate_range((row + 1) * width, tile_rows, start):
            positions = [first + index for index in range(tile_rows)]
            origins: list[Index] = [compute_minimum(each, height * width - 1) * depth for each in positions]
            factors = x.select_item(image).flatten_axes(), origins, 1
            for lane in iterate_range(channel_count, tile_columns):
                offsets = [lane + each for each in range(0, tile_columns, lanes)]
                biases = [panel.load_vector((depth, offset), lanes) for offset in offsets]
                tile = [list(map(Variable, biases)) for _ in positions]
                accumulate_products(call, tile, factors, panel.advance_to(0, lane), depth)
                for position, totals in zip(positions, tile, strict=True):
                    for offset, total in zip(offsets, totals, strict=True):
                        expanded[position & mask, offset] = total.value
        for lane in iterate_range(channel_count, LANES):
            for column in iterate_range(width):
                value = expanded[(row * width + column) & mask, lane]
                ring[slot, column + padding, lane] = compute_silu(value)

    for channel in call.iterate_part(y.shape[3], PANEL_COLUMNS):
        channel_count = compute_minimum(y.shape[3] - channel, PANEL_COLUMNS)
        for lane in iterate_range(channel_count, LANES):
            panel[depth, lane] = expansion_bias[channel + lane]
            for k in iterate_range(depth):
                expansion.prefetch_element(k, channel + lane + PANEL_COLUMNS)
                panel[k, lane] = expansion[k, channel + lane]
            for i in iterate_range(size):
                for j in iterate_range(size):
                    taps[i, j, lane] = kernel[i, j, channel + lane]
            for image in iterate_range(x.shape[0]):
                sums[image, channel + lane] = make_vector(0)
        for image in iterate_range(x.shape[0]):
            for row, windows in _iterate_output_rows(call, load_row, x, y, ring, size, stride):
                for lane in iterate_range(channel_count, LANES):
                    shifted = [window.advance_to(0, lane) for window in windows]
                    weights = taps.advance_to(0, 0, lane), bias.advance_to(channel + lane)
                    _convolve_row(call, shifted, *weights, line, y.shape[2], stride)
                    total = Variable(sums[image, channel + lane])
                    for column in iterate_range(y.shape[2]):
                        y.prefetch_element(image, row + 1, column, channel + lane)
                        y[image, row, column, channel + lane] = value = compute_silu(line[column, 0])
                        total.value += value
                    sums[image, channel + lane] = total.value


def convolve_backward(
    call: Call,
    x: Images,
    scale: Vector,
    shift: Vector,
    kernel: Rows,
    y: Images,
    dy: Images,
    dsums: Matrix,
    dx: MixedImages,
    daffine: Matrix,
    dkernel: Rows,
    ring: Images,
    lines: Images,
    *,
    size: int,
    stride: int,
) -> None:
    """Write the gradients of `convolve_forward`. `daffine`, [2, channels], has those of `scale` and `shift`.

    The input at padded column `stride * m + phase` meets tap `phase + stride * t` in output `m - t`. So each
    phase is a convolution of stride 1, and no inserted zeros are multiplied. Rows are alike.
    """
    (padding, activates), register_lanes = call.load_options(2), call.register_lanes
    ring, lines = _prepare_scratch(call, ring), _prepare_scratch(call, lines)
    (_, height, width, _), (_, output_height, output_width, _) = x.shape, y.shape
    margin = (size - 1) // stride  # The rows and columns of zeros before the output's gradient in `ring`.
    activations, slopes, gradients = range(3)  # The rows of `lines`, which is indexed by padded columns.

    def load_output_row(padded_row: Value) -> None:
        row, slot = padded_row - margin, padded_row % RING_ROWS
        is_inside = (row > -1) & (row < output_height)
        offset, factor = dsums[0, channel], 2.0 * dsums[1, channel]
        with run_if(is_inside):
            for column in iterate_range(output_width):
                index = image, row, column, channel
                _prefetch_ahead(y, *index)
                _prefetch_ahead(dy, *index)
                ring[slot, column + margin, 0] = dy[index] + offset + factor * y[index]
        with run_if(is_inside, False):
            ring.select_item(slot).fill_zeros()

    def load_input_row(row: Value) -> None:
        factor, offset = scale[channel], shift[channel]
        for column in iterate_range(width):
            _prefetch_ahead(x, image, row, column, channel)
            value, slope = Variable(x[image, row, column, channel]), Variable(make_vector(1))
            with run_if(activates):
                value.value, slope.value = compute_silu_and_slope(value.value * factor + offset)
            lines[activations, column + padding, 0] = value.value
            lines[slopes, column + padding, 0] = slope.value

    def convolve_tile(padded_row: Value, m: Value, phase: int, lane: Value) -> None:
        taps = range(phase, size, stride)[::-1]
        columns, first = range(0, TILE_COLUMNS * stride, stride), m * stride + phase

        def iterate_kernel_rows() -> Iterator[tuple[Value, Iterator[tuple[Value, list[tuple[int, int]]]]]]:
            for i in iterate_range(size, stride, start=padded_row % stride):
                slot = (padded_row // stride - i // stride + margin) % RING_ROWS
                window = ring.advance_to(slot, m + margin - (len(taps) - 1), lane)
                yield (
                    i,
                    (
                        (window.load_vector((0, source, 0), register_lanes), pairs)
                        for source, pairs in _iterate_products(len(taps), 1)
                    ),
                )

        tile = [Variable(make_vector(0, register_lanes)) for _ in columns]
        for i, products in iterate_kernel_rows():
            weights = [kernel.load_vector((i, j, channel + lane), register_lanes) for j in taps]
            for value, pairs in products:
                for target, tap in pairs:
                    tile[target].value += value * weights[tap]
        for column, total in zip(columns, tile, strict=True):
            lines.advance_to(gradients, first, lane)[0, column, 0] = total.value

        inputs = [
            lines.advance_to(activations, first, lane).load_vector((0, column, 0), register_lanes)
            for column in columns
        ]
        for i, products in iterate_kernel_rows():
            totals = [dkernel.load_vector((i, j, channel + lane), register_lanes) for j in taps]
            for value, pairs in products:
                for target, tap in pairs:
                    totals[tap] += value * inputs[target]
            for j, updated in zip(taps, totals, strict=True):
                dkernel[i, j, channel + lane] = updated

    def store_input_row(row: Value) -> None:
        dscale, dshift, factor = Variable(make_vector(0)), Variable(make_vector(0)), scale[channel]
        for column in iterate_range(width):
            gradient = lines[gradients, column + padding, 0] * lines[slopes, column + padding, 0]
            dscale.value += gradient * x[image, row, column, channel]
            dshift.value += gradient
            _prefetch_ahead(dx, image, row, column, channel)
            dx[image, row, column, channel] = gradient * factor
        daffine[0, channel] += dscale.value
        daffine[1, channel] += dshift.value

    for image, channel in _iterate_planes(call, x, daffine, dkernel):  # noqa: B007
        loaded_count = Variable(padding * 0)
        for row in iterate_range(height):
            needed_count = (row + padding) // stride + margin + 1
            for padded_row in iterate_range(needed_count, start=loaded_count.value):
                load_output_row(padded_row)
            loaded_count.value = needed_count
            load_input_row(row)
            for phase in range(stride):
                start, stop = ((end + stride - 1 - phase) // stride for end in (padding, padding + width))
                for m in iterate_range(stop, TILE_COLUMNS, start):
                    for lane in iterate_range(LANES, register_lanes):
                        convolve_tile(row + padding, m, phase, lane)
            store_input_row(row)
