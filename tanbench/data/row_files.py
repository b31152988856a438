"""The file format of cached rows: one Arrow IPC stream per batch, each with its own column types.

A numeric column is stored in the narrowest type that holds its values exactly. That saves about as much
space as compression, in a fraction of the time. Only batches with strings are compressed.
"""

import io
import zlib
from collections.abc import Buffer, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def write_batches(path: Path, batches: Iterable[Mapping[str, NDArray[Any] | pa.Array]]) -> int:
    """Write `batches` of NumPy numbers and Arrow strings to `path`, and return the file's CRC-32."""
    with _ChecksumWriter(io.FileIO(path, "w")) as file:
        for columns in batches:
            batch = pa.record_batch({name: _downcast_column(values) for name, values in columns.items()})
            options = pa.ipc.IpcWriteOptions(compression="lz4" if pa.string() in batch.schema.types else None)
            with pa.ipc.new_stream(file, batch.schema, options=options) as writer:
                writer.write_batch(batch)
    return file.checksum


def read_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield the batches in `path`. The caller must convert numeric columns to their original types."""
    with pa.OSFile(str(path)) as file:
        while file.tell() < file.size():
            yield from pa.ipc.open_stream(file)


class _ChecksumWriter(io.BufferedWriter):
    """A file that keeps the CRC-32 of what is written, so that it need not be read again."""

    checksum = 0

    def write(self, data: Buffer, /) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return super().write(data)


def _downcast_column(values: NDArray[Any] | pa.Array) -> NDArray[Any] | pa.Array:
    """Return `values` in the smallest unsigned type of up to 32 bits that is lossless, else unchanged."""
    # The first value rejects most fractional columns without a pass over them.
    if not (isinstance(values, np.ndarray) and len(values) and float(values[0]).is_integer()):
        return values
    if not 0 <= values.min() <= (maximum := values.max().item()) < 2**32:
        return values
    integers = values.astype(np.min_scalar_type(int(maximum)))
    return integers if values.dtype.kind != "f" or (integers == values).all() else values
