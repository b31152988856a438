"""Pool operations shared by the strategies. None calls BLAS, so the thread count cannot change a result."""

from collections.abc import Callable, Sequence

import numpy as np

from tanbench.api import Floats, Integers
from tanbench.api.strategies import QueryContext

#: Maps a (features, rows) array and one feature vector to the distance of each row from that vector.
type DistanceFunction = Callable[[Floats, Floats], Floats]

#: The density estimate sums the cell counts of this many randomly shifted grids.
_GRID_COUNT = 3
#: Distances are computed for this many values at a time, which fit in the cache.
_BLOCK_ELEMENTS = 50_000


def shuffle_unqueried_rows(context: QueryContext) -> Integers:
    """Return the indices of the unqueried rows of `context`, in a random order."""
    rows = np.delete(np.arange(len(context.x)), context.queried)
    return context.streams.generator("query order").permutation(rows)


def find_distinct_rows(context: QueryContext) -> tuple[Integers, Integers]:
    """Return one index per distinct feature vector among the unqueried rows of `context`, and its count."""
    rows = np.delete(np.arange(len(context.x)), context.queried)
    # Adding 0 converts -0.0 to 0.0, so that equal vectors have equal bytes.
    x = np.ascontiguousarray(context.x[rows] + 0)
    keys = x.view(np.dtype((np.void, x.itemsize * x.shape[1]))).ravel()
    _, first_indices, row_counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(first_indices)
    return rows[first_indices[order]], row_counts[order]


def standardize_features(x: Floats) -> Floats:
    """Return `x` as float32, with mean 0 and variance 1 in each column that is not constant."""
    deviations = x.std(axis=0, dtype=np.float64)
    centered = x - x.mean(axis=0, dtype=np.float64)
    return (centered / np.where(deviations > 0, deviations, 1)).astype(np.float32)


def estimate_densities(x: Floats, cell_width: float, rng: np.random.Generator) -> Floats:
    """Return the mean row count of `x` in each row's cell, in grids of `cell_width` shifted by `rng`."""
    densities = np.zeros(len(x))
    for _ in range(_GRID_COUNT):
        cells = np.floor(x / cell_width + rng.random(x.shape[1])).astype(np.int64)
        # A random linear hash, modulo 2**64.
        keys = cells @ rng.integers(2**63, size=x.shape[1])
        _, cell_indices, row_counts = np.unique(keys, return_inverse=True, return_counts=True)
        densities += row_counts[cell_indices]
    return densities / _GRID_COUNT


def compute_nearest_distances(columns: Floats, vectors: Floats, distance: DistanceFunction) -> Floats:
    """Return the `distance` from each row in `columns` to the nearest of `vectors`; infinity if none."""
    nearest = np.full(columns.shape[1], np.inf, columns.dtype)
    block_size = max(1, _BLOCK_ELEMENTS // len(columns))
    for start in range(0, len(nearest), block_size):
        block, out = (
            np.ascontiguousarray(columns[:, start : start + block_size]),
            nearest[start : start + block_size],
        )
        for vector in vectors:
            np.minimum(out, distance(block, vector), out=out)
    return nearest


def fill_batch(context: QueryContext, selected_rows: Sequence[int]) -> Integers:
    """Return `selected_rows`, extended to `context.count` rows with random unqueried rows."""
    rows = shuffle_unqueried_rows(context)[: context.count]
    batch = np.asarray(selected_rows, rows.dtype)
    return np.concatenate([batch, rows[~np.isin(rows, batch)]])[: context.count]
