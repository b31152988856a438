"""Writes scores as CSV, JSON Lines or Parquet, a batch at a time."""

import json
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tanbench.api import InputError
from tanbench.report.tables import FORMULA_PATTERN
from tanbench.utils.filesystem import atomic_path

#: Every file of scores starts with these columns.
_LEADING_COLUMNS = ["time", "file", "row", "score", "alert"]


def _escape_formulas(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _escape_formulas(column.dictionary))
    if not pa.types.is_string(column.type):
        return column
    is_formula = pc.match_substring_regex(column, f"^({FORMULA_PATTERN})")
    return (
        pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
        if is_formula.true_count
        else column
    )


def write_csv(batches: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write `batches` to `file`. Text that a spreadsheet would run as a formula gets an apostrophe."""
    file.write(",".join(batches.schema.names).encode() + b"\n")
    for batch in batches:
        escaped = pa.record_batch(list(map(_escape_formulas, batch.columns)), batch.schema.names)
        pyarrow.csv.write_csv(escaped, file, pyarrow.csv.WriteOptions(include_header=False))
        file.flush()


def write_json_lines(batches: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write each row of `batches` to `file` as one JSON object."""
    with duckdb.connect() as connection:
        for batch in batches:
            connection.register("scores", pa.Table.from_batches([batch]))
            lines = connection.sql("SELECT to_json(scores)::VARCHAR || chr(10) AS line FROM scores")
            for chunk in pa.RecordBatchReader.from_stream(lines):
                all_lines = pa.ListArray.from_arrays([0, len(chunk)], chunk["line"])
                file.write(pc.binary_join(all_lines, "")[0].as_buffer())
            file.flush()


def write_parquet(batches: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """Write `batches` to `file`."""
    with pq.ParquetWriter(file, batches.schema, use_dictionary=["file"]) as writer:
        for batch in batches:
            writer.write_batch(batch)


WRITERS = {"csv": write_csv, "jsonl": write_json_lines, "parquet": write_parquet}


def write_score_file(batches: pa.RecordBatchReader, path: Path) -> None:
    """Write `batches` to `path`, in the format of its suffix. Only a file of scores is ever replaced."""
    if (write := WRITERS.get(path.suffix.lower()[1:])) is None:
        raise InputError(f"--out {path}: the name must end in .csv, .jsonl or .parquet.")
    if path.exists() and not _holds_scores(path):
        raise InputError(f"--out {path}: it exists, and does not hold scores. Choose another name.")
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        write(batches, file)


def _holds_scores(path: Path) -> bool:
    with path.open("rb") as file:
        line = file.readline(10_000)
        try:
            if line.startswith(b"PAR1"):
                names = pq.read_schema(file).names
            else:
                names = list(json.loads(line)) if line.startswith(b"{") else line.decode().strip().split(",")
        except ValueError:
            return False
    return not line or names[: len(_LEADING_COLUMNS)] == _LEADING_COLUMNS
