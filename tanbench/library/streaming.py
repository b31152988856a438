"""Reads a log from standard input as it arrives, with any dataset plugin.

Each piece of the stream is read as a file. The stream's first lines, with any header, are repeated before it.
"""

import os
import selectors
import shutil
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from tanbench.api import Batch, DataError, Source
from tanbench.data.datasets import Dataset
from tanbench.data.table_cache import Table, load_table

STREAM_NAME = "stdin"
#: A piece ends at this size, or this long after its first line arrived.
_PIECE_BYTES, _PIECE_SECONDS = 32 * 2**20, 0.5
#: The first data row must come within this many lines.
_MAX_HEADER_LINES = 100


@dataclass(frozen=True)
class TablePiece:
    """A table whose rows above `first_row` are new. Their numbers in the log are higher by `row_offset`."""

    table: Table
    first_row: int = 0
    row_offset: int = 0
    #: The repeated lines, as a table of their own.
    prefix: Table | None = None


def _iterate_pieces(descriptor: int) -> Iterator[bytes]:
    """Yield what arrives at the file `descriptor`, cut at line ends."""
    buffer, deadline = bytearray(), None
    # select rejects a descriptor above 1,023, and epoll rejects a regular file.
    selector = selectors.PollSelector()
    selector.register(descriptor, selectors.EVENT_READ)
    while True:
        timeout = None if deadline is None else max(0, deadline - time.monotonic())
        if selector.select(timeout):
            if not (block := os.read(descriptor, 2**20)):
                break
            buffer += block
            if deadline is None and b"\n" in block:
                deadline = time.monotonic() + _PIECE_SECONDS
        if deadline is not None and (len(buffer) >= _PIECE_BYTES or time.monotonic() >= deadline):
            end = buffer.rindex(b"\n") + 1
            yield bytes(buffer[:end])
            buffer, deadline = buffer[end:], None
    if buffer:
        yield bytes(buffer)


def read_stream(
    dataset: Dataset,
    data_directory: Path,
    descriptor: int,
    directory: Path,
    extra_fields: Collection[str] = (),
    *,
    is_divisible: bool,
) -> Iterator[TablePiece]:
    """Yield tables of `dataset` from the file `descriptor`, through temporary files in `directory`.

    Side files are in `data_directory`. Unless the rows are `is_divisible`, the whole stream is one table.
    `extra_fields` is as in `load_table`.
    """
    path, last_row = directory / STREAM_NAME, 0

    def read_and_count(params: Any, source: Source) -> Iterator[Batch]:
        nonlocal last_row
        last_row = 0
        for batch in dataset.spec.read(params, source):
            last_row = (
                last_row + len(next(iter(batch.fields.values())))
                if batch.row is None
                else int(batch.row.max(initial=last_row))
            )
            yield batch

    # A few corrupt rows can be most of a small piece. They are counted, and the stream goes on.
    reader = replace(
        dataset,
        spec=replace(dataset.spec, read=read_and_count),
        options=dataset.options.model_copy(update={"max_dropped": 1.0}),
    )

    def load_piece(content: bytes, cache_name: str) -> Table:
        path.write_bytes(content)
        shutil.rmtree(directory / cache_name, ignore_errors=True)
        return load_table(
            reader,
            reader.locate(data_directory, path),
            directory / cache_name,
            with_identifiers=True,
            extra_fields=extra_fields,
        )

    pieces, pending, prefix_table, prefix = _iterate_pieces(descriptor), b"", None, b""
    for piece in pieces if is_divisible else ():
        pending += piece
        *lines, rest = pending.split(b"\n", _MAX_HEADER_LINES)
        prefix = pending.removesuffix(rest)
        if b"\0" in prefix or not lines:
            break
        try:
            prefix_table = load_piece(prefix, "prefix")
            break
        except DataError:
            if len(lines) == _MAX_HEADER_LINES:
                break
    if prefix_table is None:
        # Binary data, or a log without a row in its first lines, is read as one file.
        with path.open("wb") as file:
            file.write(pending)
            file.writelines(pieces)
        yield TablePiece(
            load_table(
                dataset,
                dataset.locate(data_directory, path),
                directory / "whole",
                with_identifiers=True,
                extra_fields=extra_fields,
            )
        )
        return
    prefix_rows = row_count = last_row
    yield TablePiece(prefix_table)
    for piece in filter(None, chain([pending[len(prefix) :]], pieces)):
        table = load_piece(prefix + piece, "piece")
        yield TablePiece(table, prefix_rows, row_count - prefix_rows, prefix_table)
        row_count += last_row - prefix_rows
