"""Lays out tables as booktabs floats, and splits those that exceed a page. Lengths are in points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain, groupby

from tanbench.report.latex_text import (
    CHARACTER_COMMAND,
    CHARACTER_COMMAND_DEFINITION,
    FONT_SIZE,
    escape_text,
    measure_text,
    normalize_text,
)
from tanbench.report.layout import measure_longest_fragment, partition_evenly, wrap_text

#: The text block of the class `article` at 10 pt, and its column with the option `twocolumn`.
_PAGE_WIDTH, _PAGE_HEIGHT, _NARROW_WIDTH = 345, 540, 229
_LINE_HEIGHT, _COLUMN_PADDING, _RULES_HEIGHT = 10, 3.5, 24
#: A caption uses the document's font, which may be this much larger than that of a table.
_CAPTION_SCALE = 1.4
#: Text wraps at these widths: in all key columns together, in another cell, and inside a paragraph's word.
_KEY_WIDTH, _TEXT_WIDTH, _WORD_WIDTH = 150, 110, 100
#: Headings wrap at the first of these widths that gives the fewest panels.
_HEADING_WIDTHS = (80, 48, 28)
_SCRIPT_SCALE = 0.87
#: LaTeX fails when over 52 floats are pending.
_FLOATS_PER_FLUSH = 24


@dataclass(frozen=True)
class Text:
    """A cell of plain text."""

    text: str
    #: Letters that refer to the table's notes.
    superscript: str = ""


@dataclass(frozen=True)
class Number:
    """A cell with a formatted number, which is blank if undefined."""

    value: str
    std: str = ""
    #: A math symbol, in LaTeX.
    mark: str = ""
    is_bold: bool = False
    is_parenthesized: bool = False


@dataclass(frozen=True)
class Column:
    """A column. Adjacent columns with the same `group` share it as an upper heading."""

    heading: str
    cells: Sequence[Text | Number]
    group: str = ""
    is_numeric: bool = True


@dataclass(frozen=True)
class PaperTable:
    """A table whose `key_columns` repeat in each part. All of its strings but `label` are plain text."""

    label: str
    title: str
    key_columns: Sequence[Column]
    columns: Sequence[Column]
    #: The caption's sentences after the title.
    legend: Sequence[str] = ()
    #: Printed below the table.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Box:
    """Typeset content, with its estimated size."""

    latex: str
    width: float
    height: float = _LINE_HEIGHT


def _typeset_text(cell: Text, max_width: float, alignment: str, baseline: str = "t") -> _Box:
    """Wrap `cell` at `max_width`. `alignment` and `baseline` are the specifiers of a `tabular`."""
    superscript_width = _SCRIPT_SCALE * measure_text(cell.superscript)
    lines = wrap_text(normalize_text(cell.text), max_width - superscript_width, measure_text)
    latex = r"\\".join(map(escape_text, lines))
    latex += rf"\textsuperscript{{{escape_text(cell.superscript)}}}" if cell.superscript else ""
    if len(lines) > 1:
        latex = rf"\begin{{tabular}}[{baseline}]{{@{{}}{alignment}@{{}}}}{latex}\end{{tabular}}"
    return _Box(latex, max(map(measure_text, lines)) + superscript_width, _LINE_HEIGHT * len(lines))


def _typeset_number(cell: Number, longest_std: str) -> _Box:
    """Pad the standard deviation of `cell` to `longest_std`, so that a column's decimal points align."""
    latex = cell.value.replace("-", "$-$") or "--"
    # The series `b` has the width of the regular font. That of `\textbf` is wider.
    latex = rf"{{\fontseries{{b}}\selectfont {latex}}}" if cell.is_bold else latex
    opening, closing = "()" if cell.is_parenthesized else ("", "")
    width = measure_text(opening + (cell.value.replace("-", "+") or "0"))
    if longest_std:
        padding = "0" * (len(longest_std) - len(cell.std))
        std = rf"\pm{cell.std}" + rf"\hphantom{{{padding}}}" * bool(padding)
        latex += rf"$\scriptstyle{std}$" if cell.std else rf"\hphantom{{$\scriptstyle\pm{longest_std}$}}"
        width += _SCRIPT_SCALE * measure_text(f"±{longest_std}")
    # The suffix has no width, and extends into the padding between columns.
    suffix = closing + (f"$^{{{cell.mark}}}$" if cell.mark else "")
    return _Box(opening + latex + (rf"\rlap{{{suffix}}}" if suffix else ""), width)


@dataclass(frozen=True)
class _ColumnLayout:
    """A column, with its heading wrapped at `heading_width` or more, and its cells at `max_text_width`."""

    column: Column
    heading_width: float
    max_text_width: float = _TEXT_WIDTH

    @property
    def alignment(self) -> str:
        return "r" if self.column.is_numeric else "l"

    @cached_property
    def cells(self) -> list[_Box]:
        cells = self.column.cells
        longest_std = max((cell.std for cell in cells if isinstance(cell, Number)), key=len, default="")
        return [
            _typeset_number(cell, longest_std)
            if isinstance(cell, Number)
            else _typeset_text(cell, self.max_text_width, self.alignment)
            for cell in cells
        ]

    @cached_property
    def heading(self) -> _Box:
        text = self.column.heading
        # A long heading widens its column, so that it takes about four lines.
        min_width = max(measure_text(text) / 3, measure_longest_fragment(text, measure_text))
        widths = [self.heading_width, min(min_width, _TEXT_WIDTH), *(cell.width for cell in self.cells)]
        return _typeset_text(Text(text), max(widths), self.alignment, "b")

    @cached_property
    def width(self) -> float:
        return max(box.width for box in (self.heading, *self.cells)) + 2 * _COLUMN_PADDING


@dataclass(frozen=True)
class _Span:
    """Adjacent `columns` under one upper heading."""

    columns: Sequence[_ColumnLayout]

    @cached_property
    def heading(self) -> _Box:
        text = self.columns[0].column.group
        min_width = max(measure_text(text) / 3, measure_longest_fragment(text, measure_text))
        width = max(
            min(min_width, _TEXT_WIDTH), sum(column.width for column in self.columns) - 2 * _COLUMN_PADDING
        )
        return _typeset_text(Text(text), width, "c", "b")

    @cached_property
    def width(self) -> float:
        return max(self.heading.width + 2 * _COLUMN_PADDING, sum(column.width for column in self.columns))


@dataclass(frozen=True)
class _Panel:
    """The columns of one `tabular`: a span for each key column, and then some of the others."""

    key_spans: Sequence[_Span]
    spans: Sequence[_Span]

    @property
    def columns(self) -> list[_ColumnLayout]:
        return [column for span in (*self.key_spans, *self.spans) for column in span.columns]

    @property
    def width(self) -> float:
        return sum(span.width for span in (*self.key_spans, *self.spans))


def _split_columns(table: PaperTable, heading_width: float) -> list[_Panel]:
    """Return the panels of `table` for `heading_width`. A group is split only if it exceeds a whole panel."""
    key_width = _KEY_WIDTH / len(table.key_columns)
    key_spans = [_Span([_ColumnLayout(column, heading_width, key_width)]) for column in table.key_columns]
    available_width, spans = _PAGE_WIDTH - _Panel(key_spans, []).width, []
    for _, members in groupby(table.columns, lambda column: column.group):
        columns = [_ColumnLayout(column, heading_width) for column in members]
        ranges = partition_evenly([column.width for column in columns], available_width)
        spans += [_Span(columns[indices.start : indices.stop]) for indices in ranges]
    ranges = partition_evenly([span.width for span in spans], available_width)
    return [_Panel(key_spans, spans[indices.start : indices.stop]) for indices in ranges]


def _create_panels(table: PaperTable) -> list[_Panel]:
    panels = _split_columns(table, _HEADING_WIDTHS[0])
    for heading_width in _HEADING_WIDTHS[1:]:
        if len(panels) > 1:
            panels = min(panels, _split_columns(table, heading_width), key=len)
    return panels


def count_panels(table: PaperTable) -> int:
    """Return the number of panels into which the columns of `table` must be split."""
    return len(_create_panels(table))


def _typeset_row(cells: Sequence[_Box]) -> _Box:
    latex = " & ".join(cell.latex for cell in cells) + r" \\"
    return _Box(latex, sum(cell.width for cell in cells), max(cell.height for cell in cells))


def _typeset_header(panel: _Panel) -> _Box:
    headings = _typeset_row([column.heading for column in panel.columns])
    if not any(layout.column.group for layout in panel.columns):
        return headings
    cells, rules, end_index = [span.heading for span in panel.key_spans], [], len(panel.key_spans)
    for span in panel.spans:
        start_index, end_index = end_index + 1, end_index + len(span.columns)
        cells.append(
            replace(span.heading, latex=rf"\multicolumn{{{len(span.columns)}}}{{c}}{{{span.heading.latex}}}")
        )
        rules += [rf"\cmidrule(lr){{{start_index}-{end_index}}}"] if span.heading.latex else []
    groups = _typeset_row(cells)
    latex = "\n".join(filter(None, [groups.latex, " ".join(rules), headings.latex]))
    return _Box(latex, panel.width, groups.height + headings.height + _LINE_HEIGHT / 2)


def _iterate_tabulars(panel: _Panel, max_height: float) -> Iterator[_Box]:
    """Yield the rows of `panel` as `tabular` environments of at most `max_height`."""
    header = _typeset_header(panel)
    rows = list(map(_typeset_row, zip(*(column.cells for column in panel.columns), strict=True)))
    header_height = header.height + _RULES_HEIGHT
    for indices in partition_evenly([row.height for row in rows], max_height - header_height):
        lines = [
            rf"\begin{{tabular}}{{{''.join(column.alignment for column in panel.columns)}}}",
            *(r"\toprule", header.latex, r"\midrule"),
            *(rows[index].latex for index in indices),
            *(r"\bottomrule", r"\end{tabular}"),
        ]
        yield _Box(
            "\n".join(lines), panel.width, header_height + sum(rows[index].height for index in indices)
        )


def _escape_paragraph(text: str) -> str:
    """Escape `text`, and allow line breaks inside its long words."""
    return " ".join(
        r"\allowbreak{}".join(map(escape_text, wrap_text(word, _WORD_WIDTH, measure_text)))
        for word in normalize_text(text).split(" ")
    )


def _estimate_paragraph_height(text: str, width: float, scale: float = 1) -> float:
    return len(wrap_text(text, width / scale, measure_text)) * _LINE_HEIGHT * scale


def _iterate_floats(table: PaperTable) -> Iterator[str]:
    """Yield the floats of `table`. Each has the full caption and notes, and a label of its own."""
    panels = _create_panels(table)
    is_narrow = len(panels) == 1 and panels[0].width <= _NARROW_WIDTH
    environment, width = ("table", _NARROW_WIDTH) if is_narrow else ("table*", _PAGE_WIDTH)
    legend, notes = " ".join(table.legend), " ".join(table.notes)
    max_height = (
        _PAGE_HEIGHT
        - _estimate_paragraph_height(
            f"Table 100: {table.title}, part 10 of 10. {legend}", width, _CAPTION_SCALE
        )
        - _estimate_paragraph_height(notes, width)
        - 3 * _LINE_HEIGHT
    )
    tabulars = [tabular for panel in panels for tabular in _iterate_tabulars(panel, max_height)]
    parts = partition_evenly([tabular.height for tabular in tabulars], max_height)
    notes_alignment = r"\raggedright" * (measure_text(notes) > width)
    for number, indices in enumerate(parts, 1):
        title = table.title + f", part {number} of {len(parts)}" * (len(parts) > 1)
        lines = [
            rf"\begin{{{environment}}}[tbp]",
            r"\centering",
            rf"\caption{{{_escape_paragraph(f'{title}. {legend}'.strip())}}}",
            rf"\label{{{table.label}{f'-{number}' * (number > 1)}}}",
            rf"\medskip\fontsize{{{FONT_SIZE}}}{{{_LINE_HEIGHT}}}\selectfont"
            rf"\setlength{{\tabcolsep}}{{{_COLUMN_PADDING}pt}}",
            "\n\\par\\medskip\n".join(tabulars[index].latex for index in indices),
            *([rf"\par\smallskip{notes_alignment} {_escape_paragraph(notes)}\par"] if notes else []),
            rf"\end{{{environment}}}",
        ]
        text = "\n".join(lines) + "\n"
        yield f"{CHARACTER_COMMAND_DEFINITION}\n{text}" if CHARACTER_COMMAND in text else text


def to_latex(tables: Iterable[PaperTable]) -> str:
    """Serialize `tables` as floats, which require the booktabs package."""
    floats = chain.from_iterable(map(_iterate_floats, tables))
    return "\n\\clearpage\n\n".join(map("\n".join, batched(floats, _FLOATS_PER_FLUSH, strict=False)))
