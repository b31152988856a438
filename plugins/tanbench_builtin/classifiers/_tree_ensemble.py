"""CART trees as flat arrays: encoding the training rows, growing the trees, and scoring."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tanbench.api import Floats, Integers, OnnxTree, Training

#: Rows that are sorted and scored at a time, so that the random reads of them hit the CPU cache.
_SCORING_CHUNK_SIZE = 2**18
#: A multinomial draw for one distinct row takes about as long as this many uniform draws.
_MULTINOMIAL_COST = 8


@dataclass(frozen=True)
class TreeEnsemble:
    """Decision trees, at 12 bytes per node."""

    feature_count: int
    #: The index of each tree's first node.
    roots: Integers
    #: (feature, left child) for a split, whose right child follows the left one. (-1, row of `leaf_values`)
    #: for a leaf.
    nodes: NDArray[np.int32]
    #: A row goes left if `row[feature] <= threshold`.
    thresholds: NDArray[np.float32]
    #: Class probabilities, with a column per class.
    leaf_values: Floats

    def __len__(self) -> int:
        return len(self.roots)

    @classmethod
    def concatenate(cls, parts: Sequence[TreeEnsemble]) -> TreeEnsemble:
        """Return the trees of `parts`, in order. A class that a part lacks has probability 0 in it."""
        nodes = np.concatenate([part.nodes for part in parts])
        if len(nodes) > np.iinfo(np.int32).max:
            raise ValueError(
                f"the forest has {len(nodes)} nodes, over 2**31 - 1; lower n_estimators or max_depth"
            )
        leaf_values = np.zeros(
            (sum(len(part.leaf_values) for part in parts), max(part.leaf_values.shape[1] for part in parts))
        )
        roots, node_offset, leaf_offset = [], 0, 0
        for part in parts:
            node_count, (leaf_count, class_count) = len(part.nodes), part.leaf_values.shape
            roots.append(part.roots + node_offset)
            offsets = np.where(part.nodes[:, 0] < 0, leaf_offset, node_offset)
            nodes[node_offset : node_offset + node_count, 1] += offsets
            leaf_values[leaf_offset : leaf_offset + leaf_count, :class_count] = part.leaf_values
            node_offset += node_count
            leaf_offset += leaf_count
        thresholds = np.concatenate([part.thresholds for part in parts])
        return cls(parts[0].feature_count, np.concatenate(roots), nodes, thresholds, leaf_values)

    def average_votes(self, x: Floats, classes: int | slice) -> Floats:
        """Return the trees' mean probability of `classes`, for each row of `x`."""
        from tanbench_builtin.classifiers._forest_kernels import compute_path_keys, sum_leaf_values

        # The kernels do not check bounds.
        if x.shape[1:] != (self.feature_count,):
            raise ValueError(f"x has shape {x.shape}; expected (rows, {self.feature_count})")
        trees, selected_values = (self.roots, self.nodes, self.thresholds), self.leaf_values[:, classes]
        leaf_values = np.ascontiguousarray(selected_values.reshape(len(selected_values), -1))
        sums = np.empty((len(x), leaf_values.shape[1]))
        for start in range(0, len(x), _SCORING_CHUNK_SIZE):
            rows = slice(start, start + _SCORING_CHUNK_SIZE)
            chunk = np.ascontiguousarray(x[rows], np.float32)
            keys = np.empty(len(chunk), np.int64)
            compute_path_keys(*trees, chunk, keys)
            sum_leaf_values(*trees, leaf_values, chunk, keys.argsort(), sums[rows])
        sums /= len(self)
        return sums.reshape(len(x), *selected_values.shape[1:])

    def convert_to_onnx(self, class_index: int) -> Iterator[OnnxTree]:
        """Yield each tree, with the probability of `class_index` as its output."""
        for start, end in zip(self.roots, [*self.roots[1:], len(self.nodes)], strict=True):
            features, targets = self.nodes[start:end].T.astype(np.int64)
            is_leaf = features < 0
            left, right = (np.where(is_leaf, -1, targets - start + side) for side in (0, 1))
            values = self.leaf_values[np.where(is_leaf, targets, 0), class_index]
            yield OnnxTree(left, right, features, self.thresholds[start:end], values)


def _flip_negative_magnitudes(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Map the `bits` of float32 values to integers in the same order, or those integers back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _encode_column(column: Floats, labels: Integers) -> tuple[Any, Any, Any]:
    """Return each row's dense rank by (`column`, `labels`), and the value and the label of each rank."""
    # Adding 0 turns -0.0 into 0.0.
    bits = _flip_negative_magnitudes((column.astype(np.float32) + 0).view(np.int32))
    keys, codes = np.unique(bits.astype(np.int64) << 32 | labels, return_inverse=True)
    values = _flip_negative_magnitudes((keys >> 32).astype(np.int32)).view(np.float32)
    return codes.astype(np.min_scalar_type(len(keys))), values, keys.astype(np.uint32)


class EncodedRows:
    """The distinct rows of `training`, as dense ranks. Encoding is lossless, and shared by all trees."""

    def __init__(self, training: Training) -> None:
        self.row_count, self.class_count = len(training.y), training.class_count
        columns, values, labels = zip(
            *(_encode_column(column, training.labels) for column in training.x.T), strict=True
        )
        #: The value and the label of a feature's code are at index `offsets[feature] + code`.
        self.offsets = np.cumsum([0, *map(len, values)])
        self.values, self.labels = np.concatenate(values), np.concatenate(labels)

        # Sorted by the lowest-cardinality column first, the rows of a node form long contiguous runs.
        order = np.lexsort([columns[index] for index in np.argsort(-np.diff(self.offsets), kind="stable")])
        is_first = np.arange(self.row_count) == 0
        for column in columns:
            is_first[1:] |= np.diff(column[order]) != 0
        distinct_rows, distinct_indices = order[is_first], is_first.cumsum() - 1
        #: Shape (features, distinct rows).
        self.codes = np.stack([column[distinct_rows] for column in columns], dtype=np.uint32)

        #: For each further copy of a distinct row, the index of that row.
        self._duplicates = distinct_indices[~is_first]
        self._probabilities = None
        if training.weights is not None or len(distinct_rows) * _MULTINOMIAL_COST < self.row_count:
            totals = np.bincount(
                distinct_indices, None if training.weights is None else training.weights[order]
            )
            self._probabilities = totals / totals.sum()

    def draw_bootstrap(self, rng: np.random.Generator) -> NDArray[np.uint32]:
        """Return each distinct row's count in `row_count` draws from `rng`, in proportion to weight."""
        if self._probabilities is not None:
            return rng.multinomial(self.row_count, self._probabilities).astype(np.uint32)
        counts = np.zeros(self.row_count, np.uint32)
        np.add.at(counts, rng.integers(self.row_count, size=self.row_count, dtype=np.uint32), np.uint32(1))
        distinct_counts, duplicate_counts = np.split(counts, [self.codes.shape[1]])
        np.add.at(distinct_counts, self._duplicates, duplicate_counts.copy())
        return distinct_counts

    def grow_tree(
        self, weights: NDArray[np.uint32], seed: int, max_depth: int | None, max_features: int | None = None
    ) -> TreeEnsemble:
        """Return a tree of at most `max_depth`, fitted with the integer `weights` of the distinct rows.

        Each split draws `max_features` features with `seed`: by default, the square root of their number.
        """
        from tanbench_builtin.classifiers._forest_kernels import grow_tree

        feature_count, row_count = self.codes.shape
        # These sizes are upper bounds. Pages that are never written take no memory.
        nodes, midpoints = np.empty((2 * row_count, 2), np.int32), np.empty(2 * row_count)
        leaf_values = np.empty((self.class_count + row_count // 2, self.class_count))
        leaf_values[: self.class_count] = np.eye(self.class_count)
        node_count, leaf_value_count = grow_tree(
            *(self.codes, self.offsets, self.values, self.labels, weights),
            *(max_features or math.isqrt(feature_count), min(max_depth or row_count, row_count), seed),
            *(nodes, midpoints, leaf_values),
        )
        # Rounded down, a threshold splits float32 values exactly as the float64 midpoint does.
        thresholds = midpoints[:node_count].astype(np.float32)
        np.nextafter(thresholds, -np.inf, out=thresholds, where=thresholds > midpoints[:node_count])
        return TreeEnsemble(
            feature_count,
            np.zeros(1, np.int64),
            nodes[:node_count].copy(),
            thresholds,
            leaf_values[:leaf_value_count].copy(),
        )
