"""A compiled float32 matrix product that skips the left factor's zeros, of which ReLU leaves about half.

A row of the result does not depend on the other rows of the left factor, or on their number.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tanbench.api.compilation import compile_function
from tanbench.neural.kernels import allocate_array, compile_kernel

#: The inner indices of one pass. Each has a bit in a mask, and a row of the right factor in the L1 cache.
_DEPTH = 64
#: The columns of one pass fill eight vector registers: 64 with AVX2, and 128 with AVX-512.
TILE_WIDTH, _WIDE_TILE_WIDTH = 64, 128
#: Up to this many columns, each element is computed as one dot product.
_MAX_DOT_COLUMNS = 8
_MAX_TILE_WIDTH = _WIDE_TILE_WIDTH if torch.backends.cpu.get_cpu_capability() == "AVX512" else TILE_WIDTH
#: Stands for an absent matrix.
_EMPTY = np.empty((0, 0), np.float32)
_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def _load_value(builder: Any, address: Any, value_type: Any) -> Any:
    return builder.load(builder.inttoptr(address, value_type.as_pointer()), align=4)


@intrinsic  # type: ignore[untyped-decorator]
def _find_nonzeros(_typing_context: Any, address: Any) -> Any:
    """Return a mask with a bit for each of the 32 floats at `address` that is not 0."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = _load_value(builder, arguments[0], ir.VectorType(_FLOAT, 32))
        return builder.bitcast(builder.fcmp_unordered("!=", values, values.type(None)), _INT32)

    return types.uint32(types.int64), generate_code


def _create_row_update(width: int) -> Any:
    """Return the innermost loop for `width` columns, which stay in registers only as one explicit vector."""
    vector = ir.VectorType(_FLOAT, width)

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def broadcast(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, width)(None))

        mask, a, a_stride, tile, addend, out = cgutils.unpack_tuple(builder, arguments[0])
        remaining = cgutils.alloca_once_value(builder, mask)
        total = cgutils.alloca_once_value(builder, _load_value(builder, addend, vector))
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )
        with cgutils.for_range(builder, builder.ctpop(mask)):
            bits = builder.load(remaining)
            builder.store(builder.and_(bits, builder.sub(bits, _INT64(1))), remaining)
            k = builder.cttz(bits, cgutils.true_bit)
            left = broadcast(_load_value(builder, builder.add(a, builder.mul(k, a_stride)), _FLOAT))
            right = _load_value(builder, builder.add(tile, builder.mul(k, _INT64(4 * width))), vector)
            builder.store(builder.call(multiply_add, [left, right, builder.load(total)]), total)
        result, floor = builder.load(total), broadcast(arguments[1])
        result = builder.select(builder.fcmp_ordered("<", result, floor), floor, result)
        builder.store(result, builder.inttoptr(out, vector.as_pointer()), align=4)

    @intrinsic  # type: ignore[untyped-decorator]
    def update_row(_typing_context: Any, operands: Any, minimum: Any) -> Any:
        """Set `out` to `addend` plus `a[k] * tile[k]` for each bit k of `mask`, and to at least `minimum`.

        `operands` are `mask`, `a`, its stride in bytes, `tile`, `addend` and `out`. The arrays are addresses.
        """
        return types.void(types.UniTuple(types.int64, 6), types.float32), generate_code

    return update_row


_update_row, _update_wide_row = _create_row_update(TILE_WIDTH), _create_row_update(_WIDE_TILE_WIDTH)


@compile_function()
def _update_columns(width: int, operands: Any, minimum: Any) -> None:
    if width == TILE_WIDTH:
        _update_row(operands, minimum)
    else:
        _update_wide_row(operands, minimum)


@compile_kernel
def _get_address(matrix: Any, row: int, column: int) -> Any:
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0] + column * matrix.strides[1]


@compile_kernel
def _prepare_output(a: Any, b: Any, addend: Any, out: Any) -> Any:
    """Return `out`, or a new matrix if it is empty. The other kernels rely on this check of the shapes."""
    row_count, column_count = len(a), b.shape[1]
    if (
        not 0 < len(b) == a.shape[1]
        or (len(out) and out.shape != (row_count, column_count))
        or (len(addend) and addend.shape != (row_count, column_count) and addend.shape != (1, column_count))
    ):
        raise ValueError("the shapes of a layer's weights and of its input or gradient do not match")
    return out if len(out) else allocate_array((row_count, column_count))


@compile_kernel
def _compute_masks(a: Any, masks: Any) -> None:
    """Set each row's mask, as two halves, with a bit for every column of `a` that may be non-zero there."""
    row_count, depth = a.shape
    if a.strides[0] == 4 and row_count >= _DEPTH:
        for row in range(row_count):
            masks[0, row] = masks[1, row] = 0
        for column in range(depth):
            half, bit = column >> 5, np.uint32(1 << (column & 31))
            for row in range(row_count):
                masks[half, row] |= bit if a[row, column] != 0 else np.uint32(0)
    elif a.strides[1] == 4 and depth == _DEPTH:
        for row in range(row_count):
            masks[0, row] = _find_nonzeros(_get_address(a, row, 0))
            masks[1, row] = _find_nonzeros(_get_address(a, row, 32))
    else:
        mask = ~(-2 << (depth - 1))
        for row in range(row_count):
            masks[0, row], masks[1, row] = mask, mask >> 32


@compile_kernel
def _copy_columns(source: Any, out: Any) -> Any:
    """Copy the rows of `source` to `out`, truncated or padded with zeros. Return `out`."""
    count = min(source.shape[1], out.shape[1])
    for row in range(len(source)):
        for column in range(count):
            out[row, column] = source[row, column]
        for column in range(np.uint64(count), np.uint64(out.shape[1])):
            out[row, column] = 0
    return out


@compile_kernel
def _copy_tile(b: Any, tile: Any) -> None:
    (depth, width), minimum = b.shape, np.float32(-np.inf)
    if width < tile.shape[1]:
        _copy_columns(b, tile)
        return
    if b.strides[1] == 4:
        for k in range(depth):
            _update_columns(width, (0, 0, 0, 0, _get_address(b, k, 0), _get_address(tile, k, 0)), minimum)
        return
    # Eight columns at a time, since a whole row of a transposed matrix maps to a few sets of the cache.
    for start in range(0, width, 8):
        for k in range(depth):
            for column in range(np.uint64(start), np.uint64(start + 8)):
                tile[k, column] = b[k, column]


@compile_function("(f4[:, :], f4[:, :], f4[:, ::1], f4[:, ::1], f4, intp)")
def _multiply_tiles(a: Any, b: Any, addend: Any, out: Any, minimum: Any, max_width: int) -> Any:
    """Do the work of `multiply_matrices` in tiles of up to `max_width` columns."""
    result = out = _prepare_output(a, b, addend, out)
    inner_size, column_count = len(b), -(-b.shape[1] // TILE_WIDTH) * TILE_WIDTH
    addend = addend if len(addend) else np.zeros((1, b.shape[1]), np.float32)
    is_padded = column_count > b.shape[1]
    if is_padded:
        # The innermost loop reads and writes whole tiles.
        out = allocate_array((len(a), column_count))
        addend = _copy_columns(addend, allocate_array((len(addend), column_count)))
    width = TILE_WIDTH if column_count % max_width else max_width
    masks, tile = np.empty((2, len(a)), np.uint32), allocate_array((_DEPTH, width))
    for start in range(0, inner_size, _DEPTH):
        source = out if start else addend
        floor = minimum if start + _DEPTH >= inner_size else np.float32(-np.inf)
        _compute_masks(a[:, start : start + _DEPTH], masks)
        for column in range(0, column_count, width):
            # A compact copy stays in the L1 cache.
            _copy_tile(b[start : start + _DEPTH, column : column + width], tile)
            for row in range(len(a)):
                operands = (
                    np.int64(masks[0, row]) | np.int64(masks[1, row]) << 32,
                    _get_address(a, row, start),
                    a.strides[1],
                    _get_address(tile, 0, 0),
                    _get_address(source, row if len(source) > 1 else 0, column),
                    _get_address(out, row, column),
                )
                _update_columns(width, operands, floor)
    return _copy_columns(out, result) if is_padded else result


@compile_kernel
def _multiply_rows(a: Any, b_transposed: Any, addend: Any, out: Any, minimum: Any) -> Any:
    """Do the work of `multiply_matrices` by dot products."""
    out = _prepare_output(a, b_transposed.T, addend, out)
    for row in range(len(a)):
        for column in range(len(b_transposed)):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[row, k] * b_transposed[column, k]
            total += addend[row if len(addend) > 1 else 0, column] if len(addend) else np.float32(0)
            out[row, column] = minimum if total < minimum else total
    return out


def multiply_matrices(a: Any, b: Any, addend: Any = None, out: Any = None, minimum: float = -np.inf) -> Any:
    """Return `addend` + `a` @ `b`, clipped from below at `minimum`, and stored in `out` if given.

    All are float32 matrices. `addend` and `out` are contiguous. `addend` may have one row, or be `out`.
    """
    addend, out = _EMPTY if addend is None else addend, _EMPTY if out is None else out
    if b.shape[1] <= _MAX_DOT_COLUMNS:
        return _multiply_rows(np.ascontiguousarray(a), np.ascontiguousarray(b.T), addend, out, minimum)
    return _multiply_tiles(a, b, addend, out, minimum, _MAX_TILE_WIDTH)
