"""The source-by-target heat map of a transfer, with in-domain scores on the diagonal."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    FLAG_SYMBOL,
    Chart,
    format_omission_note,
)
from tanbench.report.plotting import BACKGROUND, MUTED, create_figure, format_label
from tanbench.report.studies import Study, compute_task_means, has_several_sources
from tanbench.report.tables import UNDEFINED, format_number
from tanbench.report.task_kinds import is_plain_transfer
from tanbench.stats.cells import MetricInfo
from tanbench.stats.ranking_groups import RankingGroup

_MAX_DATASETS, _MAX_ROWS, _MAX_LINES = 8, 24, 3


class _Cell(NamedTuple):
    value: float
    flagged: bool
    is_in_domain: bool


#: Keyed by source and target.
_Cells = dict[tuple[str, str], _Cell]


def _label_sources(study: Study, group: RankingGroup) -> list[str]:
    """Return the row label of each task of `group` in `study`, with one line per source."""
    dataset_keys = {key for task in group.tasks for key in task.datasets}
    if all(has_several_sources(task) and set(task.datasets) == dataset_keys for task in group.tasks) and len(
        {task.target for task in group.tasks}
    ) == len(group.tasks):
        return ["all the others"] * len(group.tasks)
    return [
        "\n+ ".join(study.snapshot.datasets[key]["name"] for key in task.datasets[:-1])
        if has_several_sources(task)
        else task.source or ""
        for task in group.tasks
    ]


def _format_source_label(label: str) -> str:
    lines = label.split("\n")
    shown = (
        lines
        if len(lines) <= _MAX_LINES
        else [*lines[: _MAX_LINES - 1], f"+ {len(lines) - _MAX_LINES + 1} others"]
    )
    return "\n".join(format_label(line, 24) for line in shown)


def _collect_cells(study: Study, group: RankingGroup, method_indices: Sequence[int]) -> list[_Cells]:
    cross_domain = compute_task_means(study.get_ranking(group))
    flagged, sources = study.get_flag_mask(group), _label_sources(study, group)
    in_domain, in_domain_flagged = study.get_in_domain_scores(group)
    cells_by_method: list[_Cells] = [{} for _ in method_indices]
    for cells, method_index in zip(cells_by_method, method_indices, strict=True):
        for task_index, task in enumerate(group.tasks):
            index, source = (method_index, task_index), sources[task_index]
            cells[source, task.target] = _Cell(cross_domain[index], bool(flagged[index]), is_in_domain=False)
            # An adapter has no in-domain score, since there is no target to adapt to.
            if group.key.track == "source-only" and not (
                has_several_sources(task) or np.isnan(in_domain[index])
            ):
                cells.setdefault(
                    (source, source),
                    _Cell(in_domain[index], bool(in_domain_flagged[index]), is_in_domain=True),
                )
    return cells_by_method


def _draw_heat_map(
    methods: dict[str, _Cells], sources: list[str], targets: list[str], metric: MetricInfo, badges: list[str]
) -> Figure:
    """Draw one block per method: a row for its name, then one row per source."""
    block_height = len(sources) + 1
    cells_by_position = {
        (method_index * block_height + 1 + row, column): cell
        for method_index, cells in enumerate(methods.values())
        for row, column in np.ndindex(len(sources), len(targets))
        if (cell := cells.get((sources[row], targets[column])))
    }
    values = np.full((len(methods) * block_height, len(targets)), np.nan)
    for position, cell in cells_by_position.items():
        values[position] = cell.value
    low, high = metric.get_display_range(values)
    max_label_length = min(24, max(map(len, targets)))
    source_labels = list(map(_format_source_label, sources))
    row_height = 0.22 + 0.11 * max(label.count("\n") for label in source_labels)
    rotate_labels = len(targets) * max_label_length > 38
    with create_figure(
        FIGURE_WIDTH, 0.95 + 0.04 * max_label_length * rotate_labels + row_height * len(values), badges
    ) as fig:
        axes = fig.subplots()
        draw_text = partial(axes.text, va="center", size=8, in_layout=False)
        edges = np.arange(len(targets) + 1) - 0.5, np.arange(len(values) + 1) - 0.5
        axes.pcolormesh(*edges, values, cmap="Blues", vmin=low, vmax=high, edgecolors=BACKGROUND, lw=1)
        for (row, column), (value, flagged, is_in_domain) in cells_by_position.items():
            text_colour = (
                MUTED if np.isnan(value) else "white" if value - low > 0.68 * (high - low) else "black"
            )
            draw_text(
                column,
                row,
                format_number(value, ".2f") + FLAG_SYMBOL * flagged,
                ha="center",
                color=text_colour,
            )
            if is_in_domain:
                axes.add_artist(
                    Rectangle((column - 0.45, row - 0.36), 0.9, 0.72, fill=False, ec=text_colour, lw=0.8)
                )
        for method_index, name in enumerate(methods):
            draw_text(-0.5, method_index * block_height + 0.1, format_label(name, 40), weight="bold")
        rows = [row for row in range(len(values)) if row % block_height]
        axes.set_yticks(rows, source_labels * len(methods), size=8)
        axes.set_xticks(range(len(targets)), [format_label(target, 24) for target in targets], size=8)
        for text in axes.get_xticklabels() if rotate_labels else ():
            text.set(rotation=40, ha="right", rotation_mode="anchor")
        axes.set(
            title=metric.axis_label, xlabel="Tested on", ylabel="Trained on", ylim=(len(values) - 0.5, -0.5)
        )
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return fig


def iterate_heat_maps(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield the heat map of `group` of `study`, if it is a plain transfer with a defined metric."""
    if not is_plain_transfer(group.key) or not (ranking := study.get_ranking(group)).counted.any():
        return
    all_sources = sorted(set(_label_sources(study, group)))
    all_entries = study.get_displayed_entries(ranking)
    sources = all_sources[:_MAX_DATASETS]
    entries = all_entries[: min(_MAX_DATASETS, _MAX_ROWS // (len(sources) + 1))]
    cells = _collect_cells(study, group, [entry.index for entry in entries])
    # Sources first, so that the in-domain cells form a diagonal.
    all_targets = sorted(
        {key[1] for method_cells in cells for key in method_cells},
        key=lambda target: (target not in sources, target),
    )
    targets = all_targets[:_MAX_DATASETS]
    has_in_domain_cell = any(cell.is_in_domain for method_cells in cells for cell in method_cells.values())
    caption = (
        f"{ranking.metric_info.axis_label} by source and target in “{study.format_title(group)}”, "
        "leading methods first. "
        f"Darker is higher. {'A boxed cell is in-domain. ' * has_in_domain_cell}"
        f"{FLAG_SYMBOL} marks a flagged result, and {UNDEFINED} one that is undefined or incomplete."
        + format_omission_note(len(entries), len(all_entries), "methods")
        + format_omission_note(len(sources), len(all_sources), "sources")
        + format_omission_note(len(targets), len(all_targets), "targets")
    )
    methods = {
        study.display_names[entry.method.name]: method_cells
        for entry, method_cells in zip(entries, cells, strict=True)
    }
    draw = partial(
        _draw_heat_map,
        methods,
        sources,
        targets,
        ranking.metric_info,
        study.get_badges(group.tasks),
    )
    yield Chart("heat map", (study.format_title(group),), caption, draw, group)
