"""Samples a log uniformly, and adds flows of its rare kinds, in two passes and bounded memory.

This is priority sampling. A flow's priority is its hash, as a fraction,
times the size of its stratum, and the flows with the lowest priorities are kept. Every stratum then has the
same expected sample size, and a smaller stratum is kept whole. The uniform sample has a single stratum.
"""

import numpy as np
import pyarrow as pa

from tanbench.api import FLOW_MEASURES, Fields, Floats, Integers
from tanbench.data.feature_extraction import hash_rows
from tanbench.data.table_cache import Table

#: Each stratification has its own sample, so the many strata of one (a port scan) do not dilute the others.
_STRATIFICATIONS = (
    ("protocol", "dst_port"),
    ("protocol", "tcp_flags", *FLOW_MEASURES),
    ("protocol", "tcp_flags", *FLOW_MEASURES, "system_port"),
)
#: The stratifications divide at most this fraction of the sample equally.
_STRATIFIED_FRACTION = 0.2
#: The expected sample size of a stratum. A larger one diverts more labels from the common traffic.
_MAX_ROWS_PER_STRATUM = 5
#: Strata are counted in a hash table of this size. A collision merges two strata, and biases no weight.
_BUCKET_COUNT = 2**20
_FIRST_USER_PORT = 1024


def _compute_stratum_buckets(fields: Fields) -> list[Integers]:
    """Return the hash table index of each flow of `fields`, for each stratification."""
    # Each bin of a measure spans a factor of 4.
    columns = {**fields, **{name: np.frexp(1 + fields[name])[1] // 2 for name in FLOW_MEASURES}}
    columns.setdefault("protocol", np.zeros_like(fields["packets"]))
    if "dst_port" in fields:
        columns["system_port"] = np.minimum(fields["dst_port"], _FIRST_USER_PORT)
    hashes = (
        hash_rows(np.array([columns[name] for name in names if name in columns]).T)
        for names in _STRATIFICATIONS
    )
    return [(values % _BUCKET_COUNT).astype(np.int64) for values in hashes]


def _count_strata(table: Table) -> Integers:
    """Return the number of flows of `table` per stratification and hash table index."""
    stratum_sizes = np.zeros((len(_STRATIFICATIONS), _BUCKET_COUNT), np.int64)
    for fields, _ in table.chunks():
        for sizes, buckets in zip(stratum_sizes, _compute_stratum_buckets(fields), strict=True):
            np.add.at(sizes, buckets, 1)
    return stratum_sizes


def _get_stratum_sizes(rows: pa.Table) -> Floats:
    """Return a matrix for `rows`: ones for the uniform sample, then a column per stratification."""
    return rows["stratum_sizes"].combine_chunks().to_numpy_ndarray()


def _compute_priorities(rows: pa.Table) -> Floats:
    return _get_stratum_sizes(rows) * (rows["hash"].to_numpy() / 2**64)[:, None]


def _prune_rows(rows: pa.Table, thresholds: Floats, max_row_count: int) -> tuple[pa.Table, Floats]:
    """Return the distinct `rows` that a sample of `max_row_count` can include, and the new `thresholds`.

    A sample includes the priorities below its threshold. All are infinite while every flow fits.
    """
    rows = rows.take(np.unique(rows["hash"].to_numpy(), return_index=True)[1])
    if np.isinf(thresholds).all() and len(rows) <= max_row_count:
        return rows, thresholds
    stratified_count = int(max_row_count * _STRATIFIED_FRACTION / len(_STRATIFICATIONS))
    sample_sizes = [stratified_count] * len(_STRATIFICATIONS)
    sample_sizes.insert(0, max_row_count - sum(sample_sizes))
    priorities = _compute_priorities(rows)
    first_excluded = np.sort(priorities, axis=0)[sample_sizes, range(len(sample_sizes))]
    thresholds = np.minimum(first_excluded, _MAX_ROWS_PER_STRATUM)
    return rows.filter((priorities <= thresholds).any(axis=1)), thresholds


def sample_flows(table: Table, max_row_count: int) -> tuple[pa.Table, bool]:
    """Return at most `max_row_count` flows of `table` in random order, and whether any were omitted.

    The column `weight` is the number of flows that a row represents, and `is_uniform` marks the uniform
    sample: the flows with the smallest `hash`.
    """
    stratum_sizes, metadata_names = _count_strata(table), ("file", "row", *table.summary.identifiers)
    rows, thresholds = None, np.full(1 + len(_STRATIFICATIONS), np.inf)
    for fields, metadata in table.chunks():
        hashes = hash_rows(np.array([*(fields[name] for name in sorted(fields)), metadata["row"]]).T)
        sizes = map(np.take, stratum_sizes, _compute_stratum_buckets(fields), strict=True)
        size_column = pa.FixedShapeTensorArray.from_numpy_ndarray(
            np.column_stack([np.ones(len(hashes)), *sizes])
        )
        chunk = pa.table(
            {"hash": hashes, "stratum_sizes": size_column, **fields}
            | {name: metadata[name] for name in metadata_names}
        )
        chunk = chunk.filter((_compute_priorities(chunk) <= thresholds).any(axis=1))
        rows = pa.concat_tables(filter(None, [rows, chunk]))
        if len(rows) > 2 * max_row_count:
            rows, thresholds = _prune_rows(rows, thresholds, max_row_count)
    rows, thresholds = _prune_rows(rows, thresholds, max_row_count)
    rows = rows.filter((_compute_priorities(rows) < thresholds).any(axis=1))

    probabilities = np.minimum((thresholds / _get_stratum_sizes(rows)).max(axis=1), 1)
    # The normalization also counts the flows of duplicate files, whose hashes are equal.
    weights = table.summary.rows_kept / (1 / probabilities).sum() / probabilities
    is_uniform = _compute_priorities(rows)[:, 0] < thresholds[0]
    # Given that a flow is included, this quotient has the same distribution in every stratum.
    order = np.argsort(rows["hash"].to_numpy() / probabilities, kind="stable")
    rows = rows.drop_columns("stratum_sizes").append_column("weight", [weights])
    return rows.append_column("is_uniform", [is_uniform]).take(order), bool(np.isfinite(thresholds[0]))
