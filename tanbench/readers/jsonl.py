"""JSON Lines reader. Nested fields have dotted names."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tanbench.api import DataError
from tanbench.readers.columns import Columns, RawTable, resolve_columns
from tanbench.readers.text import MAX_LINE_LENGTH


def read_json_lines(file_name: str, blocks: Iterable[bytes], columns: Columns) -> Iterator[RawTable]:
    """Yield the requested `columns` of `blocks`, which are whole lines in UTF-8. Errors name `file_name`."""
    # Writers omit a key that has no value, so a column with a default may be absent from the whole file.
    sparse_keys = [key for key, column in columns.items() if column.required and not math.isnan(column.blank)]
    columns = {**columns, **{key: replace(columns[key], required=False) for key in sparse_keys}}
    header: list[str] = []
    for block in blocks:
        if not block or block.isspace():
            continue
        table = _parse_block(file_name, block)
        header = list(dict.fromkeys([*header, *table.column_names]))
        names = {key: header[index] for key, index in resolve_columns(file_name, columns, header).items()}
        arrays = dict.fromkeys([*names, *sparse_keys], pa.nulls(len(table)))
        arrays |= {
            key: table[name].combine_chunks() for key, name in names.items() if name in table.column_names
        }
        yield RawTable(arrays, header, table[0].combine_chunks() if table.num_columns else None)


def flatten_object(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of a nested `record` by dotted key, each key starting with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flatten_object(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _parse_block(file_name: str, block: bytes) -> pa.Table:
    import pyarrow.json

    if not block.isascii():
        block.decode()  # Raises UnicodeError on an undecodable byte, which Arrow would not detect.
    try:
        options = pyarrow.json.ReadOptions(block_size=4 * MAX_LINE_LENGTH)
        table = pyarrow.json.read_json(pa.BufferReader(block), options)
    except pa.ArrowException:
        return _parse_block_as_text(file_name, block)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    if len(set(table.column_names)) < table.num_columns:
        return _parse_block_as_text(file_name, block)
    return table


def _parse_block_as_text(file_name: str, block: bytes) -> pa.Table:
    """Slow path, for a key whose type or nesting differs between rows."""
    rows = [_parse_line(file_name, line) for line in block.splitlines() if line.strip()]
    keys = dict.fromkeys(key for row in rows for key in row)
    return pa.table({key: pa.array([row.get(key) for row in rows], pa.string()) for key in keys})


def _parse_line(file_name: str, line: bytes) -> dict[str, str]:
    try:
        if isinstance(row := json.loads(line), dict):
            return {key: str(value) for key, value in flatten_object(row).items() if value is not None}
    except ValueError, RecursionError:
        pass
    raise DataError(
        f"{file_name}: the line {line.decode()[:60]!r} is not a JSON object. "
        "The file may be truncated; JSON Lines has one whole object a line."
    )
