"""The `Table` type and its serializers. Each serializer escapes user-supplied text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

UNDEFINED = "n/a"
#: Matches the start of text that a spreadsheet would evaluate.
FORMULA_PATTERN = r"\s*[=+\-@]|[\t\r]"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
#: The spaces between columns in a terminal.
COLUMN_GAP = 2
_KEY_HEADINGS = ("#", "Dataset", "Method", "Task")


@dataclass(frozen=True)
class Table:
    """A titled table of formatted strings, with notes to print below it."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    #: The columns whose smallest value is the best. On a page, they sort in ascending order first.
    ascending_columns: Sequence[str] = ()

    @property
    def key_column_count(self) -> int:
        """The number of leading columns that identify a row. They repeat when a wide table is split."""
        return max(1, len(list(takewhile(_KEY_HEADINGS.__contains__, self.columns))))


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    """Format `value` with `format_spec`. None and NaN give `UNDEFINED`."""
    return UNDEFINED if value is None or value != value else format(value, format_spec)


def format_interval(low: float | None, high: float | None, format_spec: str = ".3f") -> str:
    """Format the interval from `low` to `high` with `format_spec`, or return `UNDEFINED`."""
    return (
        UNDEFINED
        if low is None
        else f"{format_number(low, format_spec)} to {format_number(high, format_spec)}"
    )


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def strip_control_characters(text: str) -> str:
    """Replace the control and bidirectional override characters of `text` with spaces."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def escape_formula(value: Any) -> Any:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA_PATTERN, value) else value


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, header: bool = True) -> str:
    """Serialize `rows` as CSV, preceded by `columns` if `header` is true."""
    buffer = io.StringIO()
    lines = [columns, *rows] if header else rows
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_formula, line) for line in lines)
    return buffer.getvalue()


def align_columns(heading_rows: Sequence[Sequence[str]], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `heading_rows`, a rule and `rows` as lines, with each column padded to its widest cell."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*heading_rows, *rows, strict=True)]
    return [
        "".join(
            cell + " " * (width + COLUMN_GAP - cell_len(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in (*heading_rows, ["-" * width for width in widths], *rows)
    ]


def to_terminal(table: Table) -> str:
    """Serialize `table` as aligned plain text, never wrapped or truncated, so that values can be copied."""
    heading, *rows = (list(map(strip_control_characters, row)) for row in (table.columns, *table.rows))
    title = [strip_control_characters(table.title)] if table.title else []
    body = align_columns([heading], rows) if table.columns else []
    return "\n".join([*title, *body, *map(strip_control_characters, table.notes)]) + "\n"


def to_markdown(table: Table) -> str:
    """Serialize `table` as Markdown."""

    def escape(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|#$~!])", r"\\\1", strip_control_characters(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    lines = [list(map(escape, row)) for row in (table.columns, *table.rows)]
    lines.insert(1, ["---"] * len(table.columns))
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines) if table.columns else ""
    notes = "\n".join(f"- {escape(note)}" for note in table.notes)
    return "\n\n".join(filter(None, [table.title and f"### {escape(table.title)}", body, notes])) + "\n"
