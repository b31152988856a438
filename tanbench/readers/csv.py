"""Reader for delimited text: CSV, TSV, space-separated files and Zeek logs."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile

import pyarrow as pa
import pyarrow.csv

from tanbench.api import DataError
from tanbench.readers.columns import Columns, MissingColumns, RawTable, count_matches, resolve_columns
from tanbench.readers.text import MAX_LINE_LENGTH

_DELIMITERS = ",;\t|"
#: The header must be within this many lines of the start.
_MAX_HEADER_LINE = 100
_DROPPED_LINE_REASON = "title or malformed line before the first row"
_ZEEK_HEADER = b"#fields\t"
#: A comment, or a line of delimiters only. The leading newline makes the search fast.
_COMMENT_OR_EMPTY_LINE = re.compile(rb'\n(#.*|[,;\t| "]*)(?=\n|\Z)')


@dataclass(frozen=True)
class Header:
    """The column names and the dialect of a file."""

    names: Sequence[str]
    delimiter: str
    #: The offset of the first data row, in bytes.
    data_offset: int
    #: True for Zeek's native format, which has no quoting.
    is_zeek: bool = False
    #: True if runs of spaces align the columns.
    is_aligned: bool = False
    #: Without a header, the lines of text before the first row. Each may be a title or a malformed row.
    dropped_line_count: int = 0


def find_header(block: bytes, columns: Columns, default_names: Sequence[str] = ()) -> Header:
    """Return the line of `block` and the delimiter that match the most `columns`, else the most words.

    `default_names` are the column names of a file that has no header.
    """
    header = _search_header(block, columns, default_names, _DELIMITERS)
    if count_matches(columns, header.names) < 2 and header.names is not default_names:
        # Spaces are tried last, because titles and column names contain them too.
        spaced = _search_header(block, columns, default_names, " ")
        if count_matches(columns, spaced.names) >= 2 or (not columns and len(header.names) < 2):
            start = block.rfind(b"\n", 0, max(spaced.data_offset - 1, 0)) + 1
            first_line = block[start:MAX_LINE_LENGTH].partition(b"\n")[0]
            return replace(spaced, is_aligned=b"  " in first_line or first_line.startswith(b" "))
    return header


def read_csv(
    file_name: str, blocks: Iterator[bytes], columns: Columns, default_names: Sequence[str]
) -> Iterator[RawTable]:
    """Yield the requested `columns` of `blocks` as strings. Each block ends at a row end.

    `default_names` are the column names if there is no header. Errors name `file_name`.
    """
    first_block = next(blocks)
    header = find_header(first_block, columns, default_names)
    try:
        indices = resolve_columns(file_name, columns, header.names)
    except MissingColumns as error:
        if default_names and header.names is not default_names:
            error.args = (f"{error} A file without a header must have {len(default_names)} fields.",)
        raise
    blocks = chain([first_block[header.data_offset :]], blocks)
    blocks = map(_collapse_spaces, blocks) if header.is_aligned else blocks
    blocks = (block for block in blocks if block and not block.isspace())
    if not (first_block := next(blocks, b"")):
        return
    parser = _BlockParser(file_name, header, _count_fields(first_block, header), indices.values())
    skipped = {_DROPPED_LINE_REASON: header.dropped_line_count} if header.dropped_line_count else {}
    for table in map(parser.parse, chain([first_block], blocks)):
        arrays = {index: table[str(index)].combine_chunks() for index in (0, *indices.values())}
        requested_arrays = {key: arrays[index] for key, index in indices.items()}
        yield RawTable(requested_arrays, header.names, arrays[0], header.delimiter, skipped)
        skipped = {}


def _search_header(block: bytes, columns: Columns, default_names: Sequence[str], delimiters: str) -> Header:
    lines = block[: 2 * MAX_LINE_LENGTH].split(b"\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]
    best, best_score, offset = Header([], ",", 0), (-1, 0), 0
    for index, line in enumerate(lines):
        offset += len(line) + 1
        if line.startswith(_ZEEK_HEADER):
            return Header(_split_fields(line, "\t")[1:], "\t", offset, is_zeek=True)
        for delimiter in delimiters:
            names = _split_fields(_collapse_spaces(line) if delimiter == " " else line, delimiter)
            match_count = count_matches(columns, names)
            # The label of a data row can equal one column name.
            if match_count == 1 and any(name.strip().isdigit() for name in names):
                match_count = 0
            if match_count <= 1 and _is_data_row(names, len(default_names)):
                # An earlier line of numbers is a malformed or multiline row, not a title.
                titles = list(takewhile(partial(_is_title, delimiter), lines[:index]))
                return Header(
                    default_names,
                    delimiter,
                    data_offset=sum(len(title) + 1 for title in titles),
                    dropped_line_count=sum(map(_may_be_row, titles)),
                )
            score = match_count, sum(name.strip()[:1].isalpha() for name in names)
            if score > best_score:
                best, best_score = Header(names, delimiter, offset), score
        if best_score[0] >= max(2, sum(column.required for column in columns.values())):
            break
    return best


def _collapse_spaces(text: bytes) -> bytes:
    return re.sub(b"  +", b" ", text).replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _is_data_row(values: Sequence[str], field_count: int) -> bool:
    """Return whether `values` are a row of `field_count` fields, as opposed to a padded title."""
    values = [value.strip() for value in values]
    if not 0 < field_count <= len(values) or any(values[field_count:]):
        return False
    return sum(map(bool, values)) > field_count / 2 or sum(value[:1].isdigit() for value in values) >= 2


def _is_title(delimiter: str, line: bytes) -> bool:
    values = _split_fields(line, delimiter)
    return line.startswith(b"#") or sum(value.strip()[:1].isdigit() for value in values) < 2


def _may_be_row(line: bytes) -> bool:
    """Return False if `line` is empty, a comment, or Excel's declaration of the delimiter."""
    return not (line.startswith(b"sep=") or _COMMENT_OR_EMPTY_LINE.match(b"\n" + line))


def _split_fields(line: bytes, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line.decode(errors="surrogateescape")], delimiter=delimiter), [])
    except csv.Error:
        return []


def _count_fields(block: bytes, header: Header) -> int:
    """Return the fields per row. Some programs write a trailing delimiter on only the rows or the header."""
    name_count = len(header.names)
    line = next((line for line in block[:MAX_LINE_LENGTH].split(b"\n", 20) if line.strip(b",;\t ")), b"")
    values = _split_fields(line, header.delimiter)
    surplus = [*values[name_count:], *header.names[len(values) :]]
    return name_count if header.is_zeek or not values or any(map(str.strip, surplus)) else len(values)


@dataclass(frozen=True)
class _BlockParser:
    file_name: str
    header: Header
    field_count: int
    indices: Collection[int]

    def parse(self, block: bytes) -> pa.Table:
        """Return the columns at `indices` and the first column, each named by its index."""
        is_quoted = not self.header.is_zeek and b'"' in block
        with suppress(pa.ArrowInvalid):
            table = self._read(block, is_quoted=is_quoted)
            if not is_quoted or len(table) == block.count(b"\n") + (not block.endswith(b"\n")):
                return table
        block = _COMMENT_OR_EMPTY_LINE.sub(self._remove_unless_row, b"\n" + block) + b"\n"
        line_count = sum(map(bool, block.split(b"\n"))) if is_quoted else 0
        if is_quoted and self.field_count - 1 not in self.indices:
            with suppress(pa.ArrowInvalid):
                table = self._read(self._clear_malformed_last_fields(block), is_quoted=True)
                if len(table) == line_count:
                    return table
        try:
            table = self._read(block, is_quoted=is_quoted)
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise UnicodeError("a column that is used has an invalid byte") from error
            raise DataError(f"{self.file_name}: {self._describe_invalid_row(block) or error}.") from error
        if is_quoted and block.count(b'"') % 2 and len(table) != line_count:
            raise DataError(f"{self.file_name}: a quote is never closed, so later rows would be lost.")
        return table

    def _read(self, block: bytes, *, is_quoted: bool) -> pa.Table:
        # Undecodable bytes are passed on, and Arrow rejects them in the requested columns only.
        types = {"0": pa.binary()} | {str(index): pa.string() for index in self.indices}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self.field_count))), block_size=4 * MAX_LINE_LENGTH
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.header.delimiter, quote_char=is_quoted and '"', newlines_in_values=is_quoted
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), check_utf8=not block.isascii()
            ),
        )

    def _remove_unless_row(self, match: re.Match[bytes]) -> bytes:
        line = match[1]
        if (
            self.header.is_zeek
            and line.startswith(_ZEEK_HEADER)
            and _split_fields(line, "\t")[1:] != self.header.names
        ):
            raise DataError(
                f"{self.file_name}: its #fields line changes part-way. Split it into one file per layout."
            )
        return match[0] if len(_split_fields(line, self.header.delimiter)) == self.field_count else b""

    def _clear_malformed_last_fields(self, block: bytes) -> bytes:
        """Clear each quoted last field that contains unescaped quotes, as tshark's `Info` does."""
        delimiter = re.escape(self.header.delimiter)
        field = rf'(?:"(?:[^"\n]|"")*+"|[^"\n{delimiter}]*+)'
        is_malformed = rf"(?!{field}(?:{delimiter}{field})*+$)"
        pattern = rf'(?m)^((?:{field}{delimiter}){{{self.field_count - 1}}}){is_malformed}".*"$'
        return re.sub(pattern.encode(), rb'\1""', block)

    def _describe_invalid_row(self, block: bytes) -> str | None:
        lines = io.StringIO(block.decode(errors="replace"))
        with suppress(csv.Error):
            for row in csv.reader(
                lines, delimiter=self.header.delimiter, quotechar=None if self.header.is_zeek else '"'
            ):
                if row and len(row) != self.field_count:
                    text = self.header.delimiter.join(row)[:80]
                    is_short = len(row) < self.field_count
                    cause = "The file may be truncated" if is_short else "A cell may need quotes"
                    return f"a row has {len(row)} fields, not {self.field_count}: {text!r}. {cause}"
        return None
