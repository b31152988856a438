"""Fits tables to the width of a terminal. No text is dropped: it wraps, or moves to a further panel."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

from tanbench.report.layout import partition_by_size, wrap_text
from tanbench.report.tables import COLUMN_GAP, Table, align_columns, strip_control_characters

#: The width of output that is redirected, and the maximum width of a run's summary.
DEFAULT_WIDTH = 99
_MIN_WIDTH = 60
#: A column of prose wraps at no less than this.
_PROSE_WIDTH = 32


def get_terminal_width() -> int:
    """Return the width of the terminal on standard output, or `DEFAULT_WIDTH` if there is none."""
    if not sys.stdout.isatty():
        return DEFAULT_WIDTH
    return max(_MIN_WIDTH, shutil.get_terminal_size((DEFAULT_WIDTH, 0)).columns)


def wrap_line(text: str, width: int) -> list[str]:
    """Return `text` as lines of at most `width` terminal cells, without control characters."""
    return wrap_text(strip_control_characters(text), width, cell_len)


def _compute_min_width(column: Sequence[str], max_width: int, *, is_key: bool) -> int:
    """Return the width at which `column`, a heading and its cells, wraps only in prose and its heading."""
    cell_width = max(map(cell_len, column[1:]), default=0)
    word_width = max((cell_len(word) for text in column for word in text.split(" ")), default=0)
    return min(max_width, max(word_width, cell_width if is_key else min(cell_width, _PROSE_WIDTH)))


def format_columns(columns: Sequence[Sequence[str]], min_widths: Sequence[int], width: int) -> list[str]:
    """Return the lines of `columns`, headings first. They grow from `min_widths` to fill `width`."""
    widths = list(min_widths)
    spare_width = width - sum(widths) - COLUMN_GAP * (len(widths) - 1)
    # The spare width goes to cells before headings, and to the last column first.
    for first_row in (1, 0):
        for index, column in reversed(list(enumerate(columns))):
            missing_width = max(map(cell_len, column[first_row:]), default=0) - widths[index]
            increase = max(0, min(spare_width, missing_width))
            widths[index], spare_width = widths[index] + increase, spare_width - increase
    heading, *rows = (list(map(wrap_line, row, widths, strict=True)) for row in zip(*columns, strict=True))
    # A heading's last line is next to the rule.
    heading_lines = list(zip_longest(*map(reversed, heading), fillvalue=""))[::-1]
    return align_columns(heading_lines, [line for row in rows for line in zip_longest(*row, fillvalue="")])


def _iterate_panels(table: Table, width: int) -> Iterator[list[str]]:
    """Yield the lines of each panel of `table`. Each repeats the key columns, and omits empty rows."""
    columns = [
        list(map(strip_control_characters, column)) for column in zip(table.columns, *table.rows, strict=True)
    ]
    key_count, min_widths, key_width = table.key_column_count, [], 0
    for index, column in enumerate(columns):
        # The key columns together get at most two thirds of the width.
        max_width = (
            (2 * width // 3 - key_width) // (key_count - index) if index < key_count else width - key_width
        )
        min_widths.append(_compute_min_width(column, max_width, is_key=index < key_count))
        key_width += min_widths[-1] + COLUMN_GAP if index < key_count else 0
    sizes = [min_width + COLUMN_GAP for min_width in min_widths[key_count:]]
    for offsets in partition_by_size(sizes, width + COLUMN_GAP - key_width):
        indices = [*range(key_count), *(key_count + offset for offset in offsets)]
        rows = [
            row
            for row_index, row in enumerate(zip(*(columns[index] for index in indices), strict=True))
            if not (row_index and offsets.start) or any(row[key_count:])
        ]
        if len(rows) > 1 or not offsets.start:
            yield format_columns(
                list(zip(*rows, strict=True)), [min_widths[index] for index in indices], width
            )


def to_wrapped_terminal(table: Table, width: int) -> str:
    """Serialize `table` as aligned plain text, with lines of at most `width` terminal cells."""
    panels = _iterate_panels(table, width) if table.columns else ()
    blocks = [
        "\n".join(wrap_line(table.title, width)),
        "\n\n".join(map("\n".join, panels)),
        *("\n".join(wrap_line(note, width)) for note in table.notes),
    ]
    return "\n".join(filter(None, blocks)) + "\n"
