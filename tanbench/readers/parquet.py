"""Parquet reader."""

import io
from collections.abc import Iterator

import pyarrow as pa

from tanbench.readers.columns import Columns, RawTable, resolve_columns
from tanbench.readers.files import File


def read_parquet(file: File, columns: Columns) -> Iterator[RawTable]:
    """Yield the requested `columns` of `file` in batches, with the types that the file declares."""
    import pyarrow.parquet

    stream = file.stream if file.stream.seekable() else io.BytesIO(file.stream.read())
    parquet = pyarrow.parquet.ParquetFile(stream)
    header = parquet.schema_arrow.names
    names = {key: header[index] for key, index in resolve_columns(file.name, columns, header).items()}
    first_names = header[:1] if parquet.schema_arrow.types[0] in (pa.string(), pa.large_string()) else []
    for batch in parquet.iter_batches(
        2**18, columns=sorted({*names.values(), *first_names}), use_threads=False
    ):
        first_column = batch[first_names[0]] if first_names else None
        yield RawTable({key: batch[name] for key, name in names.items()}, header, first_column)
