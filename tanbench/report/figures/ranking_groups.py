"""Charts of one ranking group: per-seed points and critical differences."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from tanbench.report.figures.chart import (
    FIGURE_WIDTH,
    FLAG_SYMBOL,
    Chart,
    format_omission_note,
    set_row_labels,
)
from tanbench.report.plotting import FOREGROUND, PALETTE, create_figure, format_label
from tanbench.report.studies import Study, compute_seed_means
from tanbench.report.tables import format_count
from tanbench.stats.ranking_groups import RankingGroup

_MAX_METHODS = 20


def iterate_seed_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield the chart of per-seed means for `group` of `study`, if it has a ranked method."""
    ranking = study.get_ranking(group)
    ranked_entries = [entry for entry in study.get_displayed_entries(ranking) if entry.position]
    entries = ranked_entries[:_MAX_METHODS]

    def draw() -> Figure:
        flagged, seeds = study.get_flag_mask(group), compute_seed_means(ranking)
        means = np.array([entry.mean for entry in entries], float)
        with create_figure(FIGURE_WIDTH, 0.8 + 0.24 * len(entries), study.get_badges(group.tasks)) as fig:
            axes = fig.subplots()
            for row, entry in enumerate(entries):
                if entry.low is not None and entry.high is not None:
                    axes.plot(
                        [entry.low, entry.high], [row, row], color=PALETTE[5], lw=5, solid_capstyle="butt"
                    )
                axes.plot(
                    seeds[entry.index],
                    [row] * len(group.seeds),
                    "o",
                    color=FOREGROUND,
                    ms=2.5,
                    alpha=0.6,
                    mew=0,
                )
            axes.plot(means, range(len(entries)), "|", color=PALETTE[1], ms=11, mew=1.8)
            set_row_labels(
                axes,
                [
                    f"{FLAG_SYMBOL} " * int(flagged[entry.index].any())
                    + format_label(study.display_names[entry.method.name], 42)
                    for entry in entries
                ],
            )
            axes.locator_params(axis="x", nbins=4)
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.set_xlabel(ranking.metric_info.axis_label)
        return fig

    if entries:
        caption = (
            f"{ranking.metric_info.title} of the ranked methods in “{study.format_title(group)}”. "
            "A dot is one seed's mean over tasks, the tick their mean, and the bar its 95% interval. "
            f"{FLAG_SYMBOL} marks a flagged method."
        )
        yield Chart(
            "seeds",
            (study.format_title(group),),
            caption + format_omission_note(len(entries), len(ranked_entries), "methods"),
            draw,
            group,
        )


def iterate_critical_difference_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield Demsar's diagram for `group` of `study`, with one row per method so that long names fit."""
    ranking = study.get_ranking(group)
    ranked_entries = [entry for entry in ranking.entries if entry.position]
    selected_count = sum(study.selection.includes_method(entry.method.name) for entry in ranked_entries)
    if len(ranked_entries) < 2 or ranking.counted.sum() < 2 or not selected_count:
        return

    def draw() -> Figure:
        rank_test = ranking.across_tasks
        mean_ranks = [(index, *item) for index, item in enumerate(rank_test.mean_ranks.items())]
        rows = [item for item in mean_ranks if study.selection.includes_method(item[1])][:_MAX_METHODS]
        tied_rows = [
            [row for row, item in enumerate(rows) if start <= item[0] <= stop]
            for start, stop in rank_test.groups
        ]
        bars = [] if rank_test.too_few else sorted({(tie[0], tie[-1]) for tie in tied_rows if len(tie) > 1})
        with create_figure(FIGURE_WIDTH, 0.95 + 0.21 * len(rows), study.get_badges(group.tasks)) as fig:
            axes, tie_axes = fig.subplots(1, 2, width_ratios=[20, 0.1 + len(bars) * 0.7])
            axes.plot([item[2] for item in rows], range(len(rows)), "o", color=PALETTE[0], clip_on=False)
            set_row_labels(
                axes,
                [f"{format_label(study.display_names[name], 42)}  {rank:.1f}" for _, name, rank in rows]
                or [""],
            )
            axes.set(xlim=(0.8, len(ranked_entries) + 0.2), xlabel="Mean rank (1 is best)")
            axes.set_xticks(range(1, len(ranked_entries) + 1, -(-len(ranked_entries) // 6)))
            for bar_index, (first, last) in enumerate(bars):
                tie_axes.plot([bar_index, bar_index], [first - 0.15, last + 0.15], color=FOREGROUND, lw=2.5)
            tie_axes.set(xlim=(-0.6, max(len(bars), 1) - 0.4), ylim=axes.get_ylim())
            tie_axes.set_axis_off()
            summary = "too few tasks to tell" if rank_test.too_few else "a bar joins methods that are tied"
            fig.supxlabel(f"{format_count(rank_test.tasks, 'task')}: {summary}", size=9, weight="bold")
        return fig

    caption = (
        f"Critical differences by {ranking.metric_info.title} in “{study.format_title(group)}”: "
        "mean rank over tasks, seeds averaged first. "
        "Ties are by Friedman's test, then Wilcoxon's with Holm's adjustment, at 5%. "
        "They count tasks won, so they may differ from the ranking's tie letters. "
        "Pairs that share a dataset are not independent."
        + format_omission_note(min(selected_count, _MAX_METHODS), selected_count, "methods")
    )
    yield Chart("ranks", (study.format_title(group),), caption, draw, group)
