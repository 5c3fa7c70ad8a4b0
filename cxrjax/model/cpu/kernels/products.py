"""Float32 matrix products. XLA's own spends a quarter of its time on rearranging such narrow operands.

As in BLAS libraries, a block of the right operand is copied into `panels`, which stay in the L2 cache. Each
tile of the result is then summed in registers.
"""

from collections.abc import Callable, Iterator

from cxrjax.model.cpu.kernels.language import (
    Buffer,
    Call,
    Index,
    Matrix,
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
from cxrjax.model.cpu.library import BLOCK_COLUMNS, BLOCK_DEPTH, LANES, MIN_COLUMNS, PANEL_COLUMNS

type Tile = list[list[Variable]]
# A register's first column in its panel, and the number of its lanes that may be fewer than all.
type Register = tuple[int, Value | None]
# Rows of the left operand: a flat array, the index of each row in it, and the distance between elements.
type Factors = tuple[Buffer, list[Index], Index]


def get_tile_shape(call: Call) -> tuple[int, int]:
    """Return the rows and the columns of a tile. It takes 21 of AVX-512's 32 registers, or 12 of 16."""
    return (7, PANEL_COLUMNS) if call.register_lanes == LANES else (6, LANES)


def accumulate_products(call: Call, tile: Tile, factors: Factors, panel: Buffer, depth: Value) -> None:
    """Add to `tile` the product of `factors` and the first `depth` rows of `panel`."""
    (flat, origins, stride), lanes = factors, call.register_lanes
    rows = [flat.advance_to(origin) for origin in origins]
    for k in iterate_range(depth):
        vectors = [panel.load_vector((k, index * lanes), lanes) for index in range(len(tile[0]))]
        for totals, row in zip(tile, rows, strict=True):
            factor = row.load_repeated(k * stride, lanes)
            for total, vector in zip(totals, vectors, strict=True):
                total.value += factor * vector


def _iterate_panels(
    call: Call, panels: Buffer, columns: tuple[Value, Value], depth: Value
) -> Iterator[tuple[Value, Buffer, list[Register]]]:
    """Loop over the range `columns`. Yield each panel's first column, its memory and its registers."""
    (start, stop), lanes, (_, width) = columns, call.register_lanes, get_tile_shape(call)
    for column in iterate_range(stop, width, start):
        count = compute_minimum(stop - column, width)
        panel = panels.advance_to((column - start) * depth).reshape_view([depth, width])
        for last in range(0, width, lanes):
            with run_if((count > last) & (count < last + lanes + 1)):
                whole: list[Register] = [(offset, None) for offset in range(0, last, lanes)]
                yield column, panel, [*whole, (last, count - last if lanes > MIN_COLUMNS else None)]


def _pack_panels(
    call: Call, right: Buffer, panels: Buffer, columns: tuple[Value, Value], depth: Value
) -> None:
    """Copy the range `columns` of the first `depth` rows of `right` to `panels`."""
    for k in iterate_range(depth):
        for column, panel, registers in _iterate_panels(call, panels, columns, depth):
            for offset, count in registers:
                right.prefetch_element(k + 8, column + offset)
                panel[k, offset] = right.load_vector((k, column + offset), call.register_lanes, count)


def _pack_transposed_panels(
    call: Call, right: Buffer, panels: Buffer, columns: tuple[Value, Value], depth: Value
) -> None:
    """Do as `_pack_panels` does, with the transpose of `right`."""
    (start, stop), (_, width) = columns, get_tile_shape(call)
    for column in iterate_range(stop, MIN_COLUMNS, start):
        offset = (column - start) % width
        panel = panels.advance_to((column - start - offset) * depth + offset).reshape_view([depth, width])
        for k in iterate_range(depth):
            for lane in range(MIN_COLUMNS):
                panel[k, lane] = right.load_vector((column + lane, k), 1)


def _multiply_blocks(
    call: Call,
    load_factors: Callable[[list[Value], Value, Value], Factors],
    pack_right: Callable[[tuple[Value, Value], Value, Value], None],
    depth: Value,
    result: Buffer,
    panels: Buffer,
    bias: Buffer | None = None,
) -> None:
    """Write this part of the matrix `result`: `bias` plus a product that sums `depth` terms.

    `load_factors` takes the rows of a tile, and `pack_right` a range of columns for `panels`. The other
    arguments of both are the first term and the number of terms.
    """
    (row_count, column_count), (tile_rows, _), lanes = result.shape, get_tile_shape(call), call.register_lanes
    # The parts divide the longer side of the result.
    is_tall = row_count > column_count
    row_range = call.split_range(row_count, tile_rows)
    column_range = call.split_range(column_count, PANEL_COLUMNS)
    top, bottom = select_value(is_tall, row_range[0], 0), select_value(is_tall, row_range[1], row_count)
    begin = select_value(is_tall, 0, column_range[0])
    end = select_value(is_tall, column_count, column_range[1])

    def multiply_rows(first_row: Value, columns: tuple[Value, Value], first_k: Value, k_count: Value) -> None:
        # A last, incomplete tile computes its last row repeatedly.
        rows = [compute_minimum(first_row + index, bottom - 1) for index in range(tile_rows)]
        factors = load_factors(rows, first_k, k_count)
        for column, panel, registers in _iterate_panels(call, panels, columns, k_count):
            initial = [
                bias.load_vector(column + offset, lanes, count) if bias else make_vector(0, lanes)
                for offset, count in registers
            ]
            tile = [list(map(Variable, initial)) for _ in rows]
            cells = [
                ((row, column + offset), count, total)
                for row, totals in zip(rows, tile, strict=True)
                for (offset, count), total in zip(registers, totals, strict=True)
            ]
            for (row, first), _, _ in cells[:: LANES // lanes]:
                result.prefetch_element(row + tile_rows, first)
            with run_if(first_k > 0):
                for index, count, total in cells:
                    total.value = result.load_vector(index, lanes, count)
            accumulate_products(call, tile, factors, panel, k_count)
            for index, count, total in cells:
                result.store_vector(index, total.value, count)

    block_depth = _get_block_size(depth, BLOCK_DEPTH, LANES)
    block_columns = _get_block_size(column_count, BLOCK_COLUMNS, PANEL_COLUMNS)
    for first_k in iterate_range(depth, block_depth):
        ks = first_k, compute_minimum(depth - first_k, block_depth)
        for start in iterate_range(end, block_columns, begin):
            columns = start, compute_minimum(start + block_columns, end)
            pack_right(columns, *ks)
            for first_row in iterate_range(bottom, tile_rows, top):
                multiply_rows(first_row, columns, *ks)


def _get_block_size(size: Value, limit: int, step: int) -> Value:
    """Return the multiple of `step`, at most `limit`, that cuts `size` into the fewest, most equal blocks."""
    block_count = (size + limit - 1) // limit
    return (size + block_count * step - 1) // (block_count * step) * step


def _prefetch_next_rows(left: Buffer, rows: list[Value], first_k: Value, k_count: Value) -> None:
    for k in iterate_range(k_count, LANES):
        for row in rows:
            left.prefetch_element(row + len(rows), first_k + k)


def multiply_matrices(
    call: Call, lefts: Rows, rights: Rows, results: Rows, panels: Matrix, strip: Matrix
) -> None:
    """Write `left @ right` for each item of the batch. The options say whether each is stored transposed.

    The result has at least `MIN_COLUMNS` rows. `strip` takes a tile's rows of a transposed `left`.
    """
    is_left_transposed, is_right_transposed = (option > 0 for option in call.load_options(2))
    depth = select_value(is_left_transposed, lefts.shape[1], lefts.shape[2])
    panels, strip = panels.select_item(call.part), strip.select_item(call.part)

    def load_factors(rows: list[Value], first_k: Value, k_count: Value) -> Factors:
        strip_row = compute_minimum(rows[0], results.shape[1] - MIN_COLUMNS)
        with run_if(is_left_transposed):
            for k in iterate_range(k_count):
                left.prefetch_element(first_k + k, strip_row + 2 * LANES)
                strip[k * MIN_COLUMNS] = left.load_vector((first_k + k, strip_row), MIN_COLUMNS)
        with run_if(is_left_transposed, False):
            _prefetch_next_rows(left, rows, first_k, k_count)
        return (
            left.flatten_axes().replace_if(is_left_transposed, strip),
            [select_value(is_left_transposed, row - strip_row, row * depth + first_k) for row in rows],
            select_value(is_left_transposed, MIN_COLUMNS, 1),
        )

    def pack_right(columns: tuple[Value, Value], first_k: Value, k_count: Value) -> None:
        with run_if(is_right_transposed, False):
            _pack_panels(call, right.advance_to(first_k, 0), panels, columns, k_count)
        with run_if(is_right_transposed):
            _pack_transposed_panels(call, right.advance_to(0, first_k), panels, columns, k_count)

    for item in iterate_range(results.shape[0]):
        left, right = lefts.select_item(item), rights.select_item(item)
        _multiply_blocks(call, load_factors, pack_right, depth, results.select_item(item), panels)


def project_gated_channels(
    call: Call,
    x: Matrix,
    gate: Matrix,
    kernel: Matrix,
    bias: Vector,
    y: Matrix,
    panels: Matrix,
    strip: Matrix,
) -> None:
    """For inference: write `(x * gate) @ kernel + bias`. `gate` has one row for each image's rows of `x`.

    `strip` takes a tile's gated rows. The columns of `x` are a multiple of `LANES`.
    """
    panels, strip = panels.select_item(call.part), strip.select_item(call.part)
    position_count = x.shape[0] // gate.shape[0]

    def load_factors(rows: list[Value], first_k: Value, k_count: Value) -> Factors:
        origins: list[Index] = [index * BLOCK_DEPTH for index in range(len(rows))]
        _prefetch_next_rows(x, rows, first_k, k_count)
        for row, origin in zip(rows, origins, strict=True):
            image = row // position_count
            for k in iterate_range(k_count, LANES):
                strip[k + origin] = x[row, first_k + k] * gate[image, first_k + k]
        return strip, origins, 1

    def pack_right(columns: tuple[Value, Value], first_k: Value, k_count: Value) -> None:
        _pack_panels(call, kernel.advance_to(first_k, 0), panels, columns, k_count)

    _multiply_blocks(call, load_factors, pack_right, x.shape[1], y, panels, bias)
