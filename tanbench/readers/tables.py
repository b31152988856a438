"""Reading of CSV, TSV, Zeek logs, Parquet and JSON as typed chunks."""

import codecs
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator

from tanbench.api import Batch, DataError, Fields, Floats, Integers, Labels, Mask, Params, Source, Words
from tanbench.readers.columns import Columns, RawTable, SchemaMismatchError
from tanbench.readers.conversion import (
    DateParser,
    NumberParser,
    contains_dates,
    matches_date_pattern,
    normalize_type,
    to_words,
)
from tanbench.readers.csv import read_csv
from tanbench.readers.discovery import strip_rotation
from tanbench.readers.files import File, open_files, wrap_read_errors
from tanbench.readers.json_arrays import convert_array_to_lines
from tanbench.readers.jsonl import read_json_lines
from tanbench.readers.parquet import read_parquet
from tanbench.readers.prefetch import prefetch
from tanbench.readers.row_filters import find_non_records
from tanbench.readers.text import align_to_rows, read_text_blocks

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json")
_MAX_SPREADSHEET_DAYS = 10**5


class TableParams(Params):
    """Parameters of every dataset that is read from tables. Each resolves an ambiguity in the files."""

    encoding: str = "utf-8"
    #: The codec error handler. By default, invalid bytes are an error only in columns that are used.
    encoding_errors: Literal["strict", "replace"] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(name).name


class WithoutLabels(Source):
    """A source whose labels are ignored. Label columns are neither required nor validated."""


@dataclass(frozen=True)
class Layout:
    """Description of a tabular file format."""

    columns: Columns
    #: The files to take from an archive.
    suffixes: Sequence[str] = TABLE_SUFFIXES
    #: The column names of a file that has no header.
    headerless: Sequence[str] = ()
    #: A regular expression for the names of files published with the data: skipped if they lack the columns.
    companions: str = ""
    #: True to decode invalid bytes as U+FFFD.
    stray_bytes: bool = False
    #: The accepted values of required text columns, by key. Other rows are skipped before conversion.
    row_filter: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: Returns why a file must not be read, or None to read it.
    get_skip_reason: Callable[[File], str | None] | None = None
    #: Returns the file's content as blocks of UTF-8 text, or None to read the file as it is.
    convert: Callable[[File], Iterator[bytes] | None] | None = None
    #: Rewrites blocks of whole lines before they are parsed. Not applied to Parquet or a JSON array.
    preprocess: Callable[[Iterator[bytes]], Iterator[bytes]] | None = None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, keyed as in `Layout.columns`. A column that the file lacks is absent."""

    file: str
    capture: str
    row: Integers
    numbers: Mapping[str, Floats]
    words: Mapping[str, Words]
    skipped: Mapping[str, int]
    identifiers: Mapping[str, pa.Array] = field(default_factory=dict)
    #: The names of all the columns of the file, in order.
    header: Sequence[str] = ()

    def batch(self, fields: Fields, labels: Labels | None, **more: Any) -> Batch:
        """Return these rows as a `Batch` with `fields` and `labels`. `more` sets its other attributes."""
        batch = Batch(
            fields,
            labels,
            self.capture,
            self.file,
            self.row,
            skipped=self.skipped,
            identifiers=self.identifiers,
        )
        return replace(batch, **more)


def read_tables(source: Source, layout: Layout, params: TableParams) -> Iterator[Chunk]:
    """Yield the rows of `source`, a few megabytes at a time, as `layout` and `params` describe them.

    Files that supply no rows are added to `source.skipped_files`.
    """
    requested_columns = {
        key: column
        for key, column in layout.columns.items()
        if (source.with_identifiers or column.type != "identifier")
        and (column.type != "extra" or key in source.extra_fields)
        and not (isinstance(source, WithoutLabels) and key.split(":")[0] in ("label", "family"))
    }
    layout = replace(layout, columns=requested_columns)
    errors: list[DataError] = []
    has_table = False
    for file in open_files(source, layout.suffixes):
        if layout.get_skip_reason and (reason := layout.get_skip_reason(file)):
            errors.insert(0, DataError(f"{file.name}: {reason}."))
            source.skipped_files[file.path] = reason
            continue
        row_count = 0
        try:
            with wrap_read_errors(file.name):
                for chunk in prefetch(_read_chunks(file, layout, params)):
                    row_count += len(chunk.row) + sum(chunk.skipped.values())
                    yield chunk
        except SchemaMismatchError as error:
            name = PurePosixPath(file.name).name
            if not any(
                re.fullmatch(layout.companions, n, re.IGNORECASE) for n in (name, strip_rotation(name))
            ):
                raise
            errors.append(error)
            source.skipped_files[file.path] = "a companion file, without the dataset's columns"
            continue
        has_table = True
        if not row_count:
            source.skipped_files[file.path] = "no data rows"
    if errors and not has_table:
        raise errors[0]


def _read_chunks(file: File, layout: Layout, params: TableParams) -> Iterator[Chunk]:
    number_parser, date_parser = None, DateParser(file.name, day_first=params.day_first)
    blanks = {key: column.blank for key, column in layout.columns.items()}
    # Extra columns have their own parser, so that they cannot change the decimal mark of the others.
    extra_parser, row_count = None, 0
    for table in prefetch(_open_table(file, layout, params)):
        number_parser = number_parser or NumberParser(file.name, params.decimal, table.delimiter)
        extra_parser = extra_parser or NumberParser(file.name, params.decimal, table.delimiter)
        arrays = {key: normalize_type(array) for key, array in table.arrays.items()}
        for key, array in arrays.items():
            if pa.types.is_nested(array.type) or pa.types.is_duration(array.type):
                name = layout.columns[key].names[0]
                raise DataError(f"{file.name}: {name!r} is stored as {array.type}. Use numbers or text.")
        masks = find_non_records(arrays, table.first_column, layout.columns)
        skipped = {**table.skipped, **{reason: mask.true_count for reason, mask in masks.items()}}
        if masks:
            arrays = _filter_arrays(arrays, pc.invert(reduce(pc.or_, masks.values())))
        row = row_count + np.arange(1, len(next(iter(arrays.values()))) + 1)
        row_count += len(row)
        for key, values in layout.row_filter.items():
            is_selected = _match_values(arrays[key], values)
            if not is_selected.all():
                skipped[f"filtered out by {layout.columns[key].names[0]}"] = int((~is_selected).sum())
                arrays, row = _filter_arrays(arrays, is_selected), row[is_selected]
        words, numbers, identifiers, numeric_arrays, extra_arrays = {}, {}, {}, {}, {}
        for key, array in arrays.items():
            column = layout.columns[key]
            if column.type == "identifier":
                identifiers[key] = normalize_type(pc.cast(array, pa.string()))
            elif column.type == "extra":
                extra_arrays[key] = array
            elif column.type == "text":
                words[key] = to_words(array)
            elif column.type == "number" or not contains_dates(array):
                numeric_arrays[key] = array
            elif not matches_date_pattern(array, column.unusable):
                is_day_first = matches_date_pattern(array, column.day_first)
                numbers[key] = date_parser.parse(array, known_day_first=is_day_first)
        for key, parsed in number_parser.parse(numeric_arrays, blanks).items():
            if layout.columns[key].is_date and 0 < np.fmax.reduce(parsed, initial=0) < _MAX_SPREADSHEET_DAYS:
                raise DataError(
                    f"{file.name}: {layout.columns[key].names[0]!r} has numbers such as "
                    f"{np.nanmax(parsed):g}, which could be a spreadsheet's count of days. Save it as dates."
                )
            scale = layout.columns[key].per_second
            numbers[key] = parsed if scale == 1 else parsed / scale
        numbers |= extra_parser.parse(extra_arrays, blanks)
        yield Chunk(file.name, file.capture, row, numbers, words, skipped, identifiers, table.header)


def _filter_arrays(arrays: Mapping[str, pa.Array], mask: pa.Array | Mask) -> dict[str, pa.Array]:
    return {key: array.filter(mask) for key, array in arrays.items()}


def _match_values(array: pa.Array, values: Collection[str]) -> Mask:
    accepted = set(map(str.casefold, values))
    return to_words(array).map(lambda word: word.casefold() in accepted, bool)


def _open_table(file: File, layout: Layout, params: TableParams) -> Iterator[RawTable]:
    """Return an iterator over the requested columns of `file`. Its content determines the format."""
    if file.stream.peek(4)[:4] == b"PAR1":
        return read_parquet(file, layout.columns)
    errors = params.encoding_errors or ("replace" if layout.stray_bytes else "surrogateescape")
    blocks = (layout.convert and layout.convert(file)) or read_text_blocks(file, params.encoding, errors)
    first_block = next(blocks)
    json_start = re.match(rb"\s*(\[\s*)?\{", first_block)
    blocks = chain([first_block], blocks)
    if json_start and json_start[1]:
        return read_json_lines(file.name, convert_array_to_lines(file.name, blocks), layout.columns)
    blocks = align_to_rows(file.name, blocks, has_multiline_cells=not json_start)
    blocks = layout.preprocess(blocks) if layout.preprocess else blocks
    if json_start:
        return read_json_lines(file.name, blocks, layout.columns)
    return read_csv(file.name, blocks, layout.columns, layout.headerless)
