"""Decoding of a file to blocks of UTF-8, the encoding that Arrow parses."""

import io
from collections.abc import Iterator

from tanbench.api import DataError
from tanbench.readers.columns import SchemaMismatchError
from tanbench.readers.files import File

MAX_LINE_LENGTH = 2**20
_BLOCK_SIZE = 8 * 2**20
_MAX_LINES_PER_CELL = 100


def read_text_blocks(file: File, encoding: str, errors: str) -> Iterator[bytes]:
    """Yield the text of `file` as blocks of UTF-8, with universal newlines and no byte order mark.

    `encoding` and `errors` are as for `open`. With "surrogateescape", undecodable bytes are passed on
    unchanged. Raises `DataError` if the file is empty or binary.
    """
    with io.TextIOWrapper(file.stream, encoding, errors) as stream:
        block = stream.read(_BLOCK_SIZE).removeprefix("\ufeff")
        if not block or block.isspace():
            raise SchemaMismatchError(f"{file.name}: the file is empty.")
        if "\0" in block[:4096]:
            raise DataError(
                f"{file.name}: this is binary data, not a table. A compressed file needs its ending "
                '(.gz, .zip); UTF-16 text needs encoding = "utf-16"; a spreadsheet must be saved as CSV; '
                "a tar archive must be unpacked; a packet capture is read by the pcap plugin."
            )
        while block:
            yield block.encode(errors="surrogateescape")
            block = stream.read(_BLOCK_SIZE)


def align_to_rows(file_name: str, blocks: Iterator[bytes], *, has_multiline_cells: bool) -> Iterator[bytes]:
    """Yield the text of `blocks`, split at row ends.

    With `has_multiline_cells`, a newline within quotes does not end a row. Raises `DataError`, naming
    `file_name`, if a line is longer than `MAX_LINE_LENGTH`.
    """
    blocks = filter(None, blocks)
    block = next(blocks, b"")
    while block:
        _check_line_lengths(file_name, block)
        end = len(block)
        if next_block := next(blocks, b""):
            end = _find_last_row_end(block) if has_multiline_cells else block.rfind(b"\n") + 1
        if end:
            yield block[:end]
        block = block[end:] + next_block


def _check_line_lengths(file_name: str, block: bytes) -> None:
    start = 0
    while len(block) - start > MAX_LINE_LENGTH:
        start = block.rfind(b"\n", start, start + MAX_LINE_LENGTH + 1) + 1
        if start == 0:
            raise DataError(f"{file_name}: a line is longer than the limit of 1 MB. Is this a table?")


def _find_last_row_end(block: bytes) -> int:
    """Return the offset after the last newline outside quotes, or else after the last newline."""
    last_line_end = end = block.rfind(b"\n") + 1
    quote_count = block.count(b'"', 0, end) if b'"' in block else 0
    for _ in range(_MAX_LINES_PER_CELL):
        if quote_count % 2 == 0 and end:
            return end
        start = block.rfind(b"\n", 0, max(end - 1, 0)) + 1
        quote_count -= block.count(b'"', start, end)
        end = start
    return last_line_end
