"""The compiled loops of `random-forest`. Importing this module compiles them, or loads them from a cache.

Class weights are integers and `fastmath` is off, so results do not depend on the CPU. Indices in inner loops
are unsigned, which removes numba's check for negative indices.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, float64, int64, uint32, uint64
from numpy.typing import NDArray

from tanbench.api.compilation import compile_function

type Array = NDArray[Any]

#: The smaller child is grown first, so the stack holds at most log2(rows) + 1 nodes.
_STACK_SIZE = 34
_MAX_INSERTION_SORT_SIZE = 12
#: The rows that traverse a tree together: one per bit of a mask.
_BLOCK_SIZE = 64
#: Knuth's 64-bit linear congruential generator.
_MULTIPLIER, _INCREMENT = uint64(6364136223846793005), uint64(1442695040888963407)


@compile_function("void(u4[::1], i8, u8[::1], u8[::1])")
def _sort_distinct(codes: Array, code_count: int, bitmap: Array, summary: Array) -> None:
    """Sort the first `code_count` of `codes`, which are distinct, in place.

    `bitmap` has a bit per code, and `summary` a bit per word of `bitmap`. Both are zero before and after.
    """
    if code_count <= _MAX_INSERTION_SORT_SIZE:
        for end in range(1, code_count):
            code, index = codes[end], end
            while index > 0 and codes[index - 1] > code:
                codes[index] = codes[index - 1]
                index -= 1
            codes[index] = code
        return
    min_code = max_code = codes[0]
    for index in range(code_count):
        code = codes[index]
        min_code, max_code = min(min_code, code), max(max_code, code)
        bitmap[code >> 6] |= uint64(1) << (code & 63)
        summary[code >> 12] |= uint64(1) << (code >> 6 & 63)
    output_index = 0
    for summary_index in range(min_code >> 12, (max_code >> 12) + 1):
        words, summary[summary_index] = summary[summary_index], 0
        while words:
            word_index = uint64(summary_index * 64 + int64(trailing_zeros(words)))
            words &= words - uint64(1)
            bits, bitmap[word_index] = bitmap[word_index], 0
            while bits:
                codes[uint64(output_index)] = word_index * uint64(64) + trailing_zeros(bits)
                bits &= bits - uint64(1)
                output_index += 1


@compile_function("i8(u8[::1], i8, i8, u4[:, ::1], i8, u4[::1], u4[::1])")
def _fill_histogram(
    samples: Array, start: int, end: int, codes: Array, feature: int, histogram: Array, present_codes: Array
) -> int:
    """Add the weights of `samples[start:end]` to `histogram`, indexed by their `codes` for `feature`.

    Writes the distinct codes to `present_codes`, and returns their number.
    """
    code_count = 0
    for index in range(start, end):
        sample = samples[uint64(index)]
        code = codes[uint64(feature), sample >> 32]
        weight = histogram[code]
        histogram[code] = weight + uint32(sample)
        present_codes[uint64(code_count)] = code
        code_count += weight == 0
    return code_count


@compile_function("i8(u8[::1], i8, i8, u4[:, ::1], i8, u4, u8[::1])")
def _partition(
    samples: Array, start: int, end: int, codes: Array, feature: int, max_left_code: int, buffer: Array
) -> int:
    """Stably partition `samples[start:end]` at `max_left_code` of `feature`. Return the split index."""
    middle, right_count = start, 0
    for index in range(start, end):
        sample = samples[uint64(index)]
        is_right = codes[uint64(feature), sample >> 32] > max_left_code
        samples[uint64(middle)] = buffer[uint64(right_count)] = sample
        middle += 1 - is_right
        right_count += is_right
    for index in range(right_count):
        samples[uint64(middle + index)] = buffer[index]
    return middle


@compile_function("Tuple((f8, i8))(u4[::1], i8, u4[::1], f4[::1], u4[::1], i8[::1], i8[::1])")
def _find_best_split(
    present_codes: Array,
    code_count: int,
    histogram: Array,
    values: Array,
    labels: Array,
    class_weights: Array,
    left_weights: Array,
) -> tuple[float, int]:
    """Return the best split's score, and how many of the first `code_count` `present_codes` go left.

    `present_codes` are sorted, and index `histogram`, `values` and `labels`. `class_weights` are the node's,
    and `left_weights` is a buffer. The score is the node's weight times (1 - the children's mean Gini
    impurity), or 0 if the feature is constant.
    """
    left_total = left_squares = right_total = right_squares = 0
    for label in range(len(class_weights)):
        left_weights[label] = 0
        right_total += class_weights[label]
        right_squares += class_weights[label] * class_weights[label]
    best_score, best_count = 0.0, 0
    for index in range(code_count - 1):
        code = present_codes[index]
        weight: Any = int64(histogram[code])
        label = labels[code]
        left_squares += weight * (2 * left_weights[label] + weight)
        left_weights[label] += weight
        right_squares -= weight * (2 * (class_weights[label] - left_weights[label]) + weight)
        left_total += weight
        right_total -= weight
        left, right = float64(left_total), float64(right_total)
        score = (left_squares * right + right_squares * left) / (left * right)
        if score > best_score and values[code] < values[present_codes[index + 1]]:
            best_score, best_count = score, index + 1
    return best_score, best_count


@compile_function(
    "UniTuple(i8, 2)"
    "(u4[:, ::1], i8[::1], f4[::1], u4[::1], u4[::1], i8, i8, u8, i4[:, ::1], f8[::1], f8[:, ::1])"
)
def grow_tree(
    codes: Array,
    offsets: Array,
    values: Array,
    labels: Array,
    weights: Array,
    max_features: int,
    max_depth: int,
    random_state: Any,
    nodes: Array,
    thresholds: Array,
    leaf_values: Array,
) -> tuple[int, int]:
    """Grow a CART tree of at most `max_depth`, and return how many `nodes` and `leaf_values` it wrote.

    `codes`, `offsets`, `values` and `labels` are those of `EncodedRows`, and `weights` has one per row.
    Each split draws `max_features` features from `random_state`, and more while all are constant. `nodes`
    and `thresholds` are as in `TreeEnsemble`. A pure leaf uses its class's row of `leaf_values`.
    """
    (feature_count, row_count), class_count = codes.shape, leaf_values.shape[1]
    features, max_code_count = np.empty(feature_count, int64), 0
    for feature in range(feature_count):
        features[feature] = feature
        max_code_count = max(max_code_count, offsets[feature + 1] - offsets[feature])
    histogram, present_codes = np.empty(max_code_count, uint32), np.empty(max_code_count + 1, uint32)
    bitmap, summary = np.empty(max_code_count // 64 + 1, uint64), np.empty(max_code_count // 4096 + 1, uint64)
    histogram[:] = bitmap[:] = summary[:] = 0
    left_weights, best_weights = np.empty(class_count, int64), np.empty(class_count, int64)
    # For each pending node: (index, start, end, depth), its class weights and its known constant features.
    stack = np.empty((_STACK_SIZE, 4), int64)
    class_weights = np.empty((_STACK_SIZE, class_count), int64)
    is_constant = np.empty((_STACK_SIZE, feature_count), int64)
    class_weights[0] = is_constant[0] = 0

    # A sample is a row index in the high 32 bits and its weight in the low 32. A node's samples stay in row
    # order, so its reads of `codes` are sequential.
    samples, buffer, sample_count = np.empty(row_count, uint64), np.empty(row_count, uint64), 0
    for row in range(row_count):
        samples[uint64(sample_count)] = row << 32 | int64(weights[row])
        sample_count += weights[row] > 0
        class_weights[0, labels[codes[0, row]]] += weights[row]

    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, 0, sample_count, 0
    top, node_count, leaf_value_count = 0, 1, class_count
    while top >= 0:
        node, start, end, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        node_weights, total_weight, majority = class_weights[top], 0, 0
        for label in range(class_count):
            total_weight += node_weights[label]
            if node_weights[label] > node_weights[majority]:
                majority = label
        is_pure = node_weights[majority] == total_weight

        best_score, best_feature, max_left_code, thresholds[node] = 0.0, -1, uint32(0), 0.0
        for draw in range(0 if is_pure or depth >= max_depth else feature_count):
            if draw >= max_features and best_feature >= 0:
                break
            random_state = random_state * _MULTIPLIER + _INCREMENT
            drawn = draw + (int64(random_state >> 32) * (feature_count - draw) >> 32)
            feature = features[drawn]
            features[drawn], features[draw] = features[draw], feature
            if is_constant[top, feature]:
                continue
            feature_values, feature_labels = values[offsets[feature] :], labels[offsets[feature] :]
            code_count = _fill_histogram(samples, start, end, codes, feature, histogram, present_codes)
            _sort_distinct(present_codes, code_count, bitmap, summary)
            score, left_count = _find_best_split(
                present_codes,
                code_count,
                histogram,
                feature_values,
                feature_labels,
                node_weights,
                left_weights,
            )
            is_constant[top, feature] = left_count == 0
            if score > best_score:
                best_score, best_feature, max_left_code = score, feature, present_codes[left_count - 1]
                lower, upper = feature_values[max_left_code], feature_values[present_codes[left_count]]
                thresholds[node] = float64(lower) / 2 + float64(upper) / 2
                best_weights[:] = 0
                for index in range(left_count):
                    best_weights[feature_labels[present_codes[index]]] += histogram[present_codes[index]]
            for index in range(code_count):
                histogram[present_codes[index]] = 0

        nodes[node, 0] = best_feature
        if best_feature < 0:
            nodes[node, 1] = majority if is_pure else leaf_value_count
            if not is_pure:
                for label in range(class_count):
                    leaf_values[leaf_value_count, label] = node_weights[label] / total_weight
                leaf_value_count += 1
            top -= 1
            continue

        nodes[node, 1] = node_count
        middle = _partition(samples, start, end, codes, best_feature, max_left_code, buffer)
        left, right = (top + 1, top) if middle - start < end - middle else (top, top + 1)
        stack[left, 0], stack[left, 1], stack[left, 2] = node_count, start, middle
        stack[right, 0], stack[right, 1], stack[right, 2] = node_count + 1, middle, end
        stack[left, 3] = stack[right, 3] = depth + 1
        for label in range(class_count):
            class_weights[right, label] = node_weights[label] - best_weights[label]
            class_weights[left, label] = best_weights[label]
        for feature in range(feature_count):
            is_constant[top + 1, feature] = is_constant[top, feature]
        top += 1
        node_count += 2
    return node_count, leaf_value_count


@compile_function("void(i8[::1], i4[:, ::1], f4[::1], Array(f4, 2, 'C', readonly=True), i8[::1])")
def compute_path_keys(roots: Array, nodes: Array, thresholds: Array, x: Array, keys: Array) -> None:
    """Write to `keys` each row of `x`'s first 63 steps through the trees, one per bit.

    `roots`, `nodes` and `thresholds` are those of `TreeEnsemble`. The rows of a block advance in turn,
    so that the CPU overlaps their loads.
    """
    keys[:] = 0
    row_nodes, row_trees = np.empty(_BLOCK_SIZE, int64), np.empty(_BLOCK_SIZE, int64)
    for start in range(0, len(x), _BLOCK_SIZE):
        row_nodes[:] = row_trees[:] = 0
        for _ in range(63):
            for index in range(min(_BLOCK_SIZE, len(x) - start)):
                row, node = uint64(start + index), uint64(row_nodes[index])
                is_leaf = int64(nodes[node, 0] < 0)
                is_right = int64(x[row, uint64(nodes[node, 0] + is_leaf)] > thresholds[node])
                keys[row] = keys[row] * 2 + is_right * (1 - is_leaf)
                row_trees[index] = tree = min(row_trees[index] + is_leaf, len(roots) - 1)
                row_nodes[index] = is_leaf * roots[uint64(tree)] + (1 - is_leaf) * (nodes[node, 1] + is_right)


@compile_function(
    "void(i8[::1], i4[:, ::1], f4[::1], f8[:, ::1], Array(f4, 2, 'C', readonly=True), i8[::1], f8[:, ::1])"
)
def sum_leaf_values(
    roots: Array, nodes: Array, thresholds: Array, leaf_values: Array, x: Array, order: Array, sums: Array
) -> None:
    """Write to `sums` the sum over trees of the `leaf_values` that each row of `x` reaches.

    `roots`, `nodes` and `thresholds` are those of `TreeEnsemble`. Rows that are adjacent in `order` traverse
    a tree together, as a bit mask, so a node is visited once per block, with a vectorised comparison.
    """
    feature_count, column_count = x.shape[1], leaf_values.shape[1]
    block = np.empty((feature_count, _BLOCK_SIZE), float32)
    block_sums = np.empty((column_count, _BLOCK_SIZE), float64)
    # Pending masks are disjoint and non-zero, so there are at most `_BLOCK_SIZE`.
    pending_nodes, pending_masks = np.empty(_BLOCK_SIZE, uint64), np.empty(_BLOCK_SIZE, uint64)
    for start in range(0, len(x), _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, len(x) - start)
        for index in range(row_count):
            for feature in range(feature_count):
                block[feature, index] = x[order[start + index], feature]
        block_sums[:] = 0.0
        for tree in range(len(roots)):
            pending_nodes[0], pending_masks[0] = roots[tree], ~uint64(0) >> uint64(_BLOCK_SIZE - row_count)
            top = 0
            while top >= 0:
                node, mask = pending_nodes[top], pending_masks[top]
                top -= 1
                while nodes[node, 0] >= 0:
                    split_feature, threshold = uint32(nodes[node, 0]), thresholds[node]
                    node = uint64(nodes[node, 1])
                    if not mask & (mask - uint64(1)):
                        node += uint64(block[split_feature, trailing_zeros(mask)] > threshold)
                        continue
                    right_mask = uint64(0)
                    for index in range(_BLOCK_SIZE):
                        right_mask |= uint64(block[split_feature, index] > threshold) << uint64(index)
                    right_mask &= mask
                    if right_mask == mask:
                        node += uint64(1)
                    elif right_mask:
                        top += 1
                        pending_nodes[top], pending_masks[top] = node + uint64(1), right_mask
                        mask ^= right_mask
                for column in range(column_count):
                    value = leaf_values[nodes[node, 1], column]
                    bits = mask if value else uint64(0)
                    while bits:
                        block_sums[column, trailing_zeros(bits)] += value
                        bits &= bits - uint64(1)
        for index in range(row_count):
            for column in range(column_count):
                sums[order[start + index], column] = block_sums[column, index]
