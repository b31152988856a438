"""The unlabelled flows that the labels file keeps for pseudo-labelling: a sample of every log so far.

Their value frequencies describe the labelled flows only if the logs that those came from are included.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tanbench.api import Fields, InputError
from tanbench.labelling.pool import Pool, find_rows_except, get_column
from tanbench.protocol.active_learning import MAX_POOL_ROWS

#: Odd, so that it permutes the hashes. Their own order favours the flows of large logs.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _deserialize_rows(serialized_pool: str) -> pa.Table:
    try:
        return pa.ipc.open_file(pa.py_buffer(base64.b64decode(serialized_pool))).read_all()
    except (ValueError, OSError) as error:
        raise InputError(
            f"`serialized_pool` in labels.json is damaged: {error}. `tanbench label next` replaces it."
        ) from None


def merge_pools(serialized_pool: str, pool: Pool) -> str:
    """Return a sample of the flows in `serialized_pool` and `pool`, as compressed Arrow IPC in Base64.

    It has their hashes and common fields. Merging the same `pool` again changes nothing.
    """
    tables = [pool.rows.select(["hash", *pool.summary["fields"]])]
    with suppress(InputError):
        tables += [_deserialize_rows(serialized_pool)] if serialized_pool else []
    names = [name for name in tables[0].column_names if name in tables[-1].column_names]
    columns = {name: np.concatenate([get_column(table, name) for table in tables]) for name in names}
    indices = np.unique(columns["hash"] * _HASH_MULTIPLIER, return_index=True)[1][:MAX_POOL_ROWS]
    if (
        len(tables) > 1
        and names == tables[1].column_names
        and np.array_equal(columns["hash"][indices], get_column(tables[1], "hash"))
    ):
        return serialized_pool
    arrays = [
        # Unlike pa.array(), this does not import pandas.
        pa.Array.from_buffers(
            pa.from_numpy_dtype(values.dtype), len(indices), [None, pa.py_buffer(values[indices])]
        )
        for values in columns.values()
    ]
    batch, sink = pa.RecordBatch.from_arrays(arrays, names), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def deserialize_fields(serialized_pool: str, excluded_keys: Sequence[str]) -> Fields:
    """Return the fields of the flows in `serialized_pool` whose key is not in `excluded_keys`."""
    rows = _deserialize_rows(serialized_pool)
    indices = find_rows_except(rows, excluded_keys)
    return {name: get_column(rows, name)[indices] for name in rows.column_names if name != "hash"}
