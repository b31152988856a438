"""The builder with which a panel function adds measurements, findings, tables and figures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tanbench.diagnostics.results import Chart, Panel, get_chart_file_names
from tanbench.protocol.outcomes import to_optional_float
from tanbench.report.plotting import MUTED, PALETTE, add_legend, create_figure, format_label, to_pdf, to_svg
from tanbench.report.tables import Table, to_csv
from tanbench.store.records import Finding, Measurement

FIGURE_WIDTH = 4.4
SIDE_COLOURS = {"source": PALETTE[0], "target": PALETTE[1]}
CLASS_COLOURS = {"benign": PALETTE[2], "attack": PALETTE[6], "all": PALETTE[7]}
#: The default number of bars in a bar chart. The `diagnostics` view has all values.
MAX_BARS = 10
_MAX_TABLE_ROWS = 50


@dataclass(frozen=True)
class PanelBuilder:
    """Adds content to `panel`, and writes its files to `output_directory`.

    Set `panel.uses_target_labels` first. Everything added inherits it, unless `uses_labels` is false.
    """

    panel: Panel
    output_directory: Path
    synthetic: bool

    def _uses_target_labels(self, *, uses_labels: bool) -> bool:
        return self.panel.uses_target_labels and uses_labels

    def add_text(self, text: str) -> None:
        """Append `text` to the panel's description."""
        self.panel.text.append(text)

    def add_skip_reason(self, reason: str) -> None:
        """Record the `reason` why a part of the panel is skipped."""
        self.panel.reasons.append(reason)

    def add_measurement(
        self,
        measure: str,
        value: Any,
        scope: str | None = None,
        subject: str | None = None,
        samples: int | None = None,
        *,
        uses_labels: bool = True,
    ) -> None:
        """Add a row to the `diagnostics` view, with the columns `measure`, `value`, `scope` and `subject`.

        `samples` is the sample size. `uses_labels` is false if the value does not depend on target labels.
        """
        self.panel.measurements.append(
            Measurement(
                panel=self.panel.name,
                measure=measure,
                scope=scope,
                subject=subject,
                value=to_optional_float(value),
                samples=None if samples is None else int(samples),
                uses_target_labels=self._uses_target_labels(uses_labels=uses_labels),
            )
        )

    def add_finding(self, priority: int, text: str, *, uses_labels: bool = True) -> None:
        """Add the finding `text` with `priority`. `uses_labels` is false if it needs no target labels."""
        self.panel.findings.append(
            (
                priority,
                Finding(finding=text, uses_target_labels=self._uses_target_labels(uses_labels=uses_labels)),
            )
        )

    def add_table(
        self, columns: Sequence[str], rows: Sequence[Sequence[str]], *notes: str, title: str = ""
    ) -> None:
        """Add a table with `title`, `columns` and `notes`, truncating `rows` to the row limit."""
        if len(rows) > _MAX_TABLE_ROWS:
            notes = (
                *notes,
                f"The first {_MAX_TABLE_ROWS} of {len(rows):,} rows. The view diagnostics has all.",
            )
        self.panel.tables.append(Table(title, columns, rows[:_MAX_TABLE_ROWS], notes))

    def add_csv(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Write `columns` and `rows` to the file `name`, and link it from the table that was added last."""
        (self.output_directory / name).write_bytes(to_csv(columns, rows).encode(errors="replace"))
        self.panel.csv_files[self.panel.tables[-1].title] = name

    @contextmanager
    def add_figure(
        self, name: str, caption: str, height: float = 3.0, *, uses_labels: bool = True
    ) -> Iterator[Figure]:
        """Yield a figure `height` inches tall, then save it as `name` with `caption`.

        The legend is taken from its first axes. `uses_labels` is false if it needs no target labels.
        """
        conditions = {
            "SYNTHETIC": self.synthetic,
            "uses target labels": self._uses_target_labels(uses_labels=uses_labels),
        }
        with create_figure(
            FIGURE_WIDTH, height, [badge for badge, applies in conditions.items() if applies]
        ) as figure:
            yield figure
            add_legend(figure, figure.axes[0])
        chart = Chart(name, caption, (figure.get_figwidth(), figure.get_figheight()))
        svg, pdf = (self.output_directory / file for file in get_chart_file_names(chart))
        svg.write_bytes(to_svg(figure))
        # Reuse the layout computed for the SVG, which is half of the rendering cost.
        figure.set_layout_engine("none")
        pdf.write_bytes(to_pdf(figure))
        self.panel.charts.append(chart)

    @contextmanager
    def add_axes(
        self, name: str, caption: str, height: float = 3.0, *, uses_labels: bool = True
    ) -> Iterator[Axes]:
        """Call `add_figure` with `name`, `caption`, `height` and `uses_labels`, and yield one axes."""
        with self.add_figure(name, caption, height, uses_labels=uses_labels) as figure:
            yield figure.subplots()

    @contextmanager
    def add_bar_chart(
        self,
        name: str,
        caption: str,
        subjects: Sequence[str],
        series: dict[str, Any],
        max_count: int = MAX_BARS,
    ) -> Iterator[Axes]:
        """Yield the axes of a bar chart of `series` by `subjects`, saved as `name` with `caption`.

        It shows the `max_count` subjects with the largest absolute values, in descending order.
        """
        values = np.array(list(series.values()), float)
        order = np.argsort(-np.nan_to_num(np.abs(values)).max(axis=0), kind="stable")[:max_count]
        thickness, colours = 0.8 / len(series), SIDE_COLOURS | CLASS_COLOURS
        height = 0.7 + 0.3 * (len(series) > 1) + len(order) * (0.14 + 0.06 * len(series))
        with self.add_axes(name, caption, height) as axes:
            for index, (key, row) in enumerate(zip(series, values, strict=True)):
                positions = np.arange(len(order)) - 0.4 + (index + 0.5) * thickness
                axes.barh(positions, row[order], thickness, color=colours.get(key, PALETTE[index]), label=key)
            axes.set_yticks(
                range(len(order)), [format_label(subjects[subject_index], 28) for subject_index in order]
            )
            axes.axvline(0, color=MUTED, linewidth=0.8)
            axes.set_ylim(len(order) - 0.4, -0.6)
            axes.locator_params(axis="x", nbins=5)
            axes.grid(axis="x")
            yield axes


def set_adaptive_x_scale(axes: Axes, values: Any) -> None:
    """Use an asinh x axis on `axes` if `values` span several decades, and a linear one otherwise."""
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes) or magnitudes.max() <= 100 * (
        low_magnitude := float(np.quantile(magnitudes, 0.1))
    ):
        axes.locator_params(axis="x", nbins=4)
    else:
        set_asinh_x_scale(axes, 10 ** np.floor(np.log10(low_magnitude)), values.min(), values.max())


def set_asinh_x_scale(axes: Axes, linear_width: float, low: float, high: float) -> None:
    """Set an asinh x axis of `linear_width` on `axes`, with ticks between `low` and `high`.

    Tick labels are formatted here, since mathtext parsing is disabled.
    """
    decades = int(np.log10(max(abs(low), abs(high), linear_width) / linear_width)) + 1
    step = -(-decades * (1 + (low < 0 < high)) // 4)
    powers = linear_width * 10.0 ** np.arange(step - 1, decades, step)
    if decades <= 2:
        powers = np.outer(linear_width * 10.0 ** np.arange(decades), [1, 3]).ravel()
    ticks = [tick for tick in (*-powers[::-1], 0, *powers) if low <= tick <= high]
    axes.set_xscale("asinh", linear_width=linear_width)
    axes.set_xticks(ticks, [f"{tick:.4g}".replace("e+0", "e").replace("e-0", "e-") for tick in ticks])
    axes.minorticks_off()
