"""Figures for pages and for papers. Importing this imports matplotlib, but never pyplot.

    with create_figure(4.8, 3.2, badges=["SYNTHETIC"]) as figure:
        axes = figure.subplots()
        for index, name in enumerate(names):
            axes.plot(x, y[index], label=format_label(name), **get_series_style(index))
        add_legend(figure, axes)
    to_svg(figure), to_pdf(figure)

Draw inside the `with` block, where text is never parsed as mathematics. Pass user-supplied names through
`format_label`. Every figure has an opaque white background, so it is also legible on a dark page.
A figure up to 5 inches wide is legible on a phone. Equal figures give equal bytes.
"""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tanbench.report.tables import strip_control_characters

FOREGROUND, BACKGROUND = "#1b2029", "#ffffff"
MUTED, GRID, WARNING = "#5b6472", "#dfe3e9", "#9a3412"
#: Okabe and Ito's palette, with grey and wine in place of yellow (low contrast) and black (used for text).
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#8a8a8a")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
#: A colour map that is ordered by lightness, for every kind of colour vision.
SEQUENTIAL_COLOUR_MAP = "cividis"
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    # An SVG repeats this list in every text element.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    # Browsers draw small text a little wider than matplotlib measures it.
    "figure.constrained_layout.w_pad": 0.08,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 2.6,
    "lines.markersize": 5,
    "image.cmap": SEQUENTIAL_COLOUR_MAP,
    "svg.fonttype": "none",
    "svg.hashsalt": "tanbench",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "grid.color": GRID,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), FOREGROUND),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), MUTED),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), BACKGROUND),
}


@contextmanager
def _use_style() -> Iterator[None]:
    # Start from matplotlib's defaults, so that a user's matplotlibrc has no effect.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


@contextmanager
def create_figure(width: float, height: float, badges: Sequence[str] = ()) -> Iterator[Figure]:
    """Yield a styled figure of `width` by `height` inches, with `badges` (such as SYNTHETIC) as a header."""
    with _use_style():
        figure = Figure((width, height + 0.2 * bool(badges)), layout="constrained")
        if badges:
            figure.suptitle(
                format_label(" · ".join(badges), 80), x=0.01, ha="left", color=WARNING, size=8, weight="bold"
            )
        yield figure


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and marker of series `index`, so that colour is never the only distinction."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[(index + index // 8) % len(MARKERS)]}


def format_label(name: str, max_length: int = 36) -> str:
    """Return `name` on one line, truncated in the middle to `max_length` characters."""
    text = re.sub("[\ud800-\udfff\ufffe\uffff]", " ", strip_control_characters(name))
    text = (
        text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"
    )
    # matplotlib omits from the legend any label that starts with an underscore.
    return f" {text}" if text.startswith("_") else text


def add_legend(figure: Figure, axes: Axes, extra_handles: Sequence[Artist] = ()) -> None:
    """Add the legend entries of `axes` and `extra_handles` below `figure`, in as many columns as fit."""
    handles = [*axes.get_legend_handles_labels()[0], *extra_handles]
    names = [str(handle.get_label()) for handle in handles]
    if names:
        column_count = max(1, int(figure.get_figwidth() / (0.56 + 0.065 * max(map(len, names)))))
        figure.legend(
            handles, names, loc="outside lower center", ncols=column_count, columnspacing=1, handletextpad=0.4
        )


def _render_figure(figure: Figure, format: str, metadata: dict[str, None]) -> bytes:
    buffer = io.BytesIO()
    with _use_style():
        figure.savefig(buffer, format=format, metadata=metadata)
    return buffer.getvalue()


def to_pdf(figure: Figure) -> bytes:
    """Render `figure` as a reproducible PDF."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    return _render_figure(figure, "pdf", dict.fromkeys(("CreationDate", "Creator", "Producer")))


def to_svg(figure: Figure) -> bytes:
    """Render `figure` as a reproducible SVG, with text kept as text elements."""
    return _render_figure(figure, "svg", dict.fromkeys(("Date", "Creator", "Format", "Type")))
