"""Compiled passes of a transformer layer. The last axis of every array is contiguous, and holds the rows."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tanbench.neural.kernels import LOG2_E, compile_kernel, compute_exp2

#: The rows of a block. As a constant, it lets the compiler keep a vector of them in registers. At 32
#: or fewer, LLVM unrolls the loops over them before it can vectorise them.
LANE_COUNT = 64
_ZERO, _ONE = np.float32(0), np.float32(1)


@intrinsic  # type: ignore[untyped-decorator]
def _allocate_vector(_typing_context: Any) -> Any:
    """Return `LANE_COUNT` floats on the stack, which no array can alias."""

    def generate_code(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(types.float32), LANE_COUNT)

    return types.CPointer(types.float32)(), generate_code


@compile_kernel
def _multiply_matrices(a: Any, b: Any, out: Any, strides: Any, inner_size: int, column_count: int) -> None:
    """Set out[i, j] to the sum over k of a[i, k] * b[k, j], where each matrix element is a vector.

    The matrix axes are flattened. `strides` are those of i and k in `a`, and of k and j in `b`.
    """
    a_i, a_k, b_k, b_j = strides
    total = _allocate_vector()
    for i in range(len(out) // column_count):
        for j in range(column_count):
            for lane in range(LANE_COUNT):
                total[lane] = 0
            for k in range(inner_size):
                left, right = np.uint64(i * a_i + k * a_k), np.uint64(k * b_k + j * b_j)
                for lane in range(LANE_COUNT):
                    total[lane] += a[left, lane] * b[right, lane]
            for lane in range(LANE_COUNT):
                out[i * column_count + j, lane] = total[lane]


@compile_kernel
def attend(qkv: Any, dropout: Any, token_count: int, weights: Any, kept: Any, out: Any) -> None:
    """Set `out` to the attended values of `qkv`, `weights` to the softmax, and `kept` to it after `dropout`.

    `qkv` is (block, 3, head, channel x token, lane), and `weights` (block, head, query x key, lane).
    """
    (bits, cutoff, scale), size = dropout, qkv.shape[3] // token_count
    factor = np.float32(LOG2_E / math.sqrt(size))
    maximum, total = _allocate_vector(), _allocate_vector()
    for block in range(len(qkv)):
        for head in range(qkv.shape[2]):
            scores, dropped, draws = weights[block, head], kept[block, head], bits[block, head]
            strides = 1, token_count, token_count, 1
            _multiply_matrices(qkv[block, 0, head], qkv[block, 1, head], scores, strides, size, token_count)
            for start in range(0, len(scores), token_count):
                for lane in range(LANE_COUNT):
                    maximum[lane], total[lane] = -np.inf, 0
                for row in range(start, start + token_count):
                    for lane in range(LANE_COUNT):
                        maximum[lane] = (
                            scores[row, lane] if scores[row, lane] > maximum[lane] else maximum[lane]
                        )
                for row in range(start, start + token_count):
                    for lane in range(LANE_COUNT):
                        scores[row, lane] = value = compute_exp2((scores[row, lane] - maximum[lane]) * factor)
                        total[lane] += value
                for row in range(start, start + token_count):
                    for lane in range(LANE_COUNT):
                        scores[row, lane] /= total[lane]
                    for lane in range(LANE_COUNT):
                        dropped[row, lane] = scores[row, lane] * (
                            _ZERO if draws[row, lane] < cutoff else scale
                        )
            strides = token_count, 1, 1, token_count
            _multiply_matrices(
                qkv[block, 2, head], dropped, out[block, head], strides, token_count, token_count
            )


@compile_kernel
def differentiate_attention(
    qkv: Any, token_count: int, weights: Any, kept: Any, gradient: Any, slopes: Any, out: Any
) -> None:
    """Set `out` to the gradient of `qkv`, for the `gradient` of the output of `attend`.

    `slopes` is a buffer of the shape of one head's `weights`.
    """
    size, total = qkv.shape[3] // token_count, _allocate_vector()
    factor = np.float32(1 / math.sqrt(size))
    plain, left_transposed = (token_count, 1, token_count, 1), (1, token_count, token_count, 1)
    right_transposed = token_count, 1, 1, token_count
    for block in range(len(qkv)):
        for head in range(qkv.shape[2]):
            upstream, softmax, dropped = gradient[block, head], weights[block, head], kept[block, head]
            _multiply_matrices(upstream, dropped, out[block, 2, head], plain, token_count, token_count)
            _multiply_matrices(upstream, qkv[block, 2, head], slopes, left_transposed, size, token_count)
            for start in range(0, len(slopes), token_count):
                for lane in range(LANE_COUNT):
                    total[lane] = 0
                for row in range(start, start + token_count):
                    for lane in range(LANE_COUNT):
                        slopes[row, lane] = value = slopes[row, lane] * dropped[row, lane]
                        total[lane] += value
                for row in range(start, start + token_count):
                    for lane in range(LANE_COUNT):
                        slopes[row, lane] = (slopes[row, lane] - softmax[row, lane] * total[lane]) * factor
            query, key = qkv[block, 0, head], qkv[block, 1, head]
            _multiply_matrices(key, slopes, out[block, 0, head], right_transposed, token_count, token_count)
            _multiply_matrices(query, slopes, out[block, 1, head], plain, token_count, token_count)


@compile_kernel
def add_and_normalise(
    x: Any, branch: Any, dropout: Any, affine: Any, epsilon: Any, standardised: Any, factors: Any, out: Any
) -> None:
    """Set `out` to the layer normalisation of `x` plus `branch` after `dropout`, all (block, channel, lane).

    `affine` is the weight and the bias. `standardised` is the result before them, and `factors` the inverse
    standard deviations.
    """
    (bits, cutoff, scale), (weight, bias) = dropout, affine
    _, channel_count, lane_count = x.shape
    moments, share = np.empty((2, lane_count), np.float32), np.float32(1 / channel_count)
    for block in range(len(x)):
        for lane in range(lane_count):
            moments[0, lane] = moments[1, lane] = 0
        for channel in range(channel_count):
            for lane in range(lane_count):
                mask = _ZERO if bits[block, channel, lane] < cutoff else scale
                value = x[block, channel, lane] + branch[block, channel, lane] * mask
                standardised[block, channel, lane] = value
                moments[0, lane] += value * share
        for channel in range(channel_count):
            for lane in range(lane_count):
                value = standardised[block, channel, lane] - moments[0, lane]
                moments[1, lane] += value * value
        for lane in range(lane_count):
            factors[block, lane] = _ONE / np.sqrt(moments[1, lane] * share + epsilon)
        for channel in range(channel_count):
            gain, offset = weight[channel], bias[channel]
            for lane in range(lane_count):
                value = (standardised[block, channel, lane] - moments[0, lane]) * factors[block, lane]
                standardised[block, channel, lane], out[block, channel, lane] = value, value * gain + offset


@compile_kernel
def differentiate_normalisation(
    dropout: Any, weight: Any, standardised: Any, factors: Any, gradient: Any, out: Any
) -> None:
    """Set `out` to the gradients of x and the branch, and add those of the weight and the bias to it.

    `gradient` is that of the output of `add_and_normalise`.
    """
    (bits, cutoff, scale), (x_out, branch_out, weight_out, bias_out) = dropout, out
    _, channel_count, lane_count = gradient.shape
    means, share = np.empty((2, lane_count), np.float32), np.float32(1 / channel_count)
    for block in range(len(gradient)):
        for lane in range(lane_count):
            means[0, lane] = means[1, lane] = 0
        for channel in range(channel_count):
            gain, weight_total, bias_total = weight[channel] * share, _ZERO, _ZERO
            for lane in range(lane_count):
                upstream = gradient[block, channel, lane]
                product = upstream * standardised[block, channel, lane]
                means[0, lane] += upstream * gain
                means[1, lane] += product * gain
                weight_total += product
                bias_total += upstream
            weight_out[channel] += weight_total
            bias_out[channel] += bias_total
        for channel in range(channel_count):
            gain = weight[channel]
            for lane in range(lane_count):
                centre = means[0, lane] + means[1, lane] * standardised[block, channel, lane]
                value = (gradient[block, channel, lane] * gain - centre) * factors[block, lane]
                x_out[block, channel, lane] = value
                branch_out[block, channel, lane] = value * (
                    _ZERO if bits[block, channel, lane] < cutoff else scale
                )
