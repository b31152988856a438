"""Converts subsets to the arrays that plugins receive: scaled, shuffled and read-only."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tanbench.api import Floats, Integers, Labelled, Streams
from tanbench.protocol.families import encode_classes
from tanbench.protocol.scaling import Scaler
from tanbench.protocol.subsets import SampleSubset

#: Rows are gathered this many at a time, so that only their float32 copy is ever whole in memory.
CHUNK_ROWS = 1 << 18


def make_read_only[Array: NDArray[Any]](array: Array) -> Array:
    """Clear the writeable flag of `array`, and return it."""
    array.flags.writeable = False
    return array


def iterate_feature_chunks(subsets: Sequence[SampleSubset]) -> Iterator[Floats]:
    """Yield the unscaled features of `subsets`, in order."""
    for subset in subsets:
        rows = subset.rows()
        for start in range(0, len(rows), CHUNK_ROWS):
            yield subset.samples.column("x").take(rows[start : start + CHUNK_ROWS], axis=0)


def gather_column(subsets: Sequence[SampleSubset], name: str) -> NDArray[Any]:
    """Return the column `name` of `subsets`, in order."""
    return np.concatenate([subset.samples.column(name)[subset.rows()] for subset in subsets])


def gather_domains(subsets: Sequence[SampleSubset], source_names: Sequence[str]) -> Integers:
    """Return, for each row of `subsets` in order, the index of its dataset in `source_names`."""
    indices = [source_names.index(subset.samples.name) for subset in subsets]
    return np.repeat(np.array(indices, np.int64), [len(subset) for subset in subsets])


def _load_shuffled(
    subsets: Sequence[SampleSubset], scaler: Scaler, feature_count: int
) -> tuple[Floats, NDArray[Any]]:
    """Return the features, and the permutation applied to them. A file's order can reveal the label."""
    if not subsets:
        return make_read_only(np.empty((0, feature_count), np.float32)), np.empty(0, np.intp)
    streams = Streams(tuple(name for subset in subsets for name in (subset.seed, subset.samples.seed_name)))
    permutation = streams.generator("order").permutation(sum(map(len, subsets)))
    x, start = np.empty((len(permutation), feature_count), np.float32), 0
    for chunk in iterate_feature_chunks(subsets):
        x[permutation[start : start + len(chunk)]] = scaler(chunk)
        start += len(chunk)
    return make_read_only(x), permutation


def load_unlabelled(subset: SampleSubset | None, scaler: Scaler, feature_count: int) -> Floats:
    """Return the features of `subset` under `scaler`. For None: no rows of `feature_count` columns."""
    return _load_shuffled([subset] if subset else [], scaler, feature_count)[0]


def load_labelled(
    subsets: Sequence[SampleSubset],
    scaler: Scaler,
    feature_count: int,
    source_names: Sequence[str] = (),
    class_names: Sequence[str] = (),
) -> Labelled:
    """Return the `feature_count` features of `subsets` under `scaler`, with their labels.

    If there are several `source_names`, `domain` indexes them. `classes` indexes any `class_names`.
    """
    x, permutation = _load_shuffled(subsets, scaler, feature_count)
    y = np.empty(len(permutation), np.int64)
    if subsets:
        y[permutation] = gather_column(subsets, "attack")
    domain = None
    if subsets and len(source_names) > 1:
        domain = np.empty_like(y)
        domain[permutation] = gather_domains(subsets, source_names)
        make_read_only(domain)
    classes = None
    if class_names:
        classes = np.empty_like(y)
        classes[permutation] = np.concatenate(
            [encode_classes(subset.samples, subset.rows(), class_names) for subset in subsets]
        )
        make_read_only(classes)
    return Labelled(x, make_read_only(y), domain, classes)
