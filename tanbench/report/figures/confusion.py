"""The confusion matrix of a multi-class ranking group's leading method."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from tanbench.report.figures.chart import FIGURE_WIDTH, Chart, format_omission_note
from tanbench.report.figures.points import MAX_TARGETS
from tanbench.report.plotting import BACKGROUND, create_figure, format_label
from tanbench.report.studies import Study
from tanbench.stats.ranking_groups import RankingGroup

_MAX_CLASSES = 16


def iterate_confusion_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield a chart per task of `group` in `study`, if its leading method has confusion matrices."""
    matrices = group.cells.columns["confusion"]
    if all(matrix is None for matrix in matrices[group.index[group.ok]]):
        return
    for entry in study.get_displayed_entries(study.get_ranking(group))[:1]:
        for task_index, task in enumerate(group.tasks[:MAX_TARGETS]):
            counts: Counter[tuple[str, str]] = Counter()
            for matrix in matrices[group.index[entry.index, task_index][group.ok[entry.index, task_index]]]:
                for item in () if matrix is None else matrix:
                    counts[item["true_family"], item["predicted_family"]] += item["count"]
            names = sorted(
                {name for pair in counts for name in pair}, key=lambda name: (name != "benign", name)
            )
            caption = (
                f"Confusion matrix of {study.display_names[entry.method.name]} on {task.name}, over "
                "all seeds. Each row gives the "
                "percentage of a class that is predicted as each class."
                + format_omission_note(_MAX_CLASSES, len(names), "classes")
                + format_omission_note(MAX_TARGETS, len(group.tasks), "tasks")
            )
            if names:
                draw = partial(_draw_matrix, counts, names, task.name, study.get_badges([task]))
                yield Chart("confusion", (task.name, study.format_title(group)), caption, draw, group)


def _draw_matrix(counts: Counter[tuple[str, str]], names: list[str], title: str, badges: list[str]) -> Figure:
    matrix = np.array([[counts[true, predicted] for predicted in names] for true in names])
    fractions = (matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1))[:_MAX_CLASSES, :_MAX_CLASSES]
    labels = [format_label(name, 18) for name in names[:_MAX_CLASSES]]
    with create_figure(FIGURE_WIDTH, 1.8 + 0.22 * len(labels), badges) as fig:
        axes, positions = fig.subplots(), np.arange(len(labels))
        axes.pcolormesh(positions, positions, fractions, cmap="Blues", vmin=0, vmax=1, edgecolors=BACKGROUND)
        for row, column in np.argwhere(fractions >= 0.005).tolist():
            value = fractions[row, column]
            colour = "white" if value > 0.68 else "black"
            axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", size=7, color=colour)
        axes.set_xticks(positions, labels, rotation=40, ha="right", rotation_mode="anchor", size=8)
        row_labels = [
            f"{label} ({count:,})" for label, count in zip(labels, matrix.sum(axis=1), strict=False)
        ]
        axes.set_yticks(positions, row_labels, size=8)
        axes.set(
            title=format_label(title, 44),
            xlabel="Predicted (% of true class)",
            ylabel="True (test rows)",
            ylim=(len(labels) - 0.5, -0.5),
        )
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return fig
