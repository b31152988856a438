"""Each method's difference from its control, with the verdict and the equivalence margin."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile

from matplotlib.figure import Figure

from tanbench.report.figures.chart import FIGURE_WIDTH, Chart, set_row_labels
from tanbench.report.plotting import FOREGROUND, GRID, MUTED, PALETTE, create_figure, format_label
from tanbench.report.studies import Study
from tanbench.report.tables import format_count
from tanbench.stats.comparisons import Comparison
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.verdicts import TOO_FEW_ROWS

_MAX_ROWS, _MAX_NAME_LENGTH = 30, 34
#: The parts in which a method can differ from its control. A comparison belongs to the first that differs.
_PARTS = ("mapper", "adapter", "selector", "strategy")
_VERDICT_STYLES = {
    "better": (PALETTE[0], "^"),
    "worse": (PALETTE[1], "v"),
    "equivalent": (FOREGROUND, "s"),
    "identical": (FOREGROUND, "s"),
}


def list_part_comparisons(study: Study, group: RankingGroup, part: str) -> list[Comparison]:
    """Return the displayed tests of `part` on the means of `group` in `study`, largest gain first."""
    ranking, methods = study.get_ranking(group), {method.name: method for method in group.methods}

    def get_differing_part(comparison: Comparison) -> str | None:
        method, control = methods[comparison.method], methods[comparison.control]
        return next((name for name in _PARTS if getattr(method, name) != getattr(control, name)), None)

    return sorted(
        (
            comparison
            for comparison in ranking.mean_comparisons
            if study.selection.includes_method(comparison.method) and get_differing_part(comparison) == part
        ),
        key=lambda comparison: -ranking.sign * comparison.difference,
    )


def create_difference_chart(
    study: Study, group: RankingGroup, part: str, comparisons: list[Comparison]
) -> Chart:
    """Return the chart of `comparisons`, which test `part` in `group` of `study`."""
    ranking, is_truncated = study.get_ranking(group), len(comparisons) > _MAX_ROWS
    shown = comparisons[: _MAX_ROWS // 2] + comparisons[-_MAX_ROWS // 2 :] if is_truncated else comparisons
    controls = sorted(
        {getattr(method, part) for method in group.methods if method.name in {item.control for item in shown}}
    )
    caption = (
        f"Change in {ranking.metric_info.title} against the control {part} ({' or '.join(controls)}) in "
        f"“{study.format_title(group)}”: means over {format_count(ranking.task_count, 'task')}, with 95% "
        "intervals. Verdicts have Holm's adjustment, and intervals do not. The grey band is the equivalence "
        f"margin, ±{group.settings.equivalence_margin:g}."
        + f" Only the first and last {_MAX_ROWS // 2} of {len(comparisons):,} are drawn."
        * is_truncated
    )
    draw = partial(_draw_differences, study, group, shown, " or ".join(controls))
    return Chart("differences", (part, study.format_title(group)), caption, draw, group)


def iterate_difference_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield a chart for each part of a method that `group` of `study` tests against a control."""
    for part in _PARTS:
        if comparisons := list_part_comparisons(study, group, part):
            yield create_difference_chart(study, group, part, comparisons)


def _format_short_verdict(comparison: Comparison) -> str:
    if comparison.verdict in _VERDICT_STYLES:
        return comparison.verdict
    if comparison.seeds < 2:
        return "one seed"
    if comparison.seeds_needed:
        return f"try {comparison.seeds_needed} seeds"
    return "too few rows" if comparison.verdict == TOO_FEW_ROWS else "undecided"


def _remove_common_prefix(names: list[str]) -> list[str]:
    """Return the method `names` without the leading parts that they share, if that makes long ones fit."""
    columns = zip(*(name.split("/")[:-1] for name in names), strict=False)
    prefix = "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns))
    return (
        [name.removeprefix(f"{prefix}/") for name in names]
        if max(map(len, names)) > _MAX_NAME_LENGTH
        else names
    )


def _draw_differences(
    study: Study, group: RankingGroup, comparisons: Sequence[Comparison], control_name: str
) -> Figure:
    metric, margin = study.get_ranking(group).metric_info, group.settings.equivalence_margin
    height = 0.75 + max(0.17, min(0.3, 2.4 / len(comparisons))) * len(comparisons)
    with create_figure(FIGURE_WIDTH, height, study.get_badges(group.tasks)) as figure:
        axes = figure.subplots()
        axes.axvspan(-margin, margin, color=GRID, lw=0)
        axes.axvline(0, color=MUTED, lw=0.8)
        for row, comparison in enumerate(comparisons):
            colour, marker = _VERDICT_STYLES.get(comparison.verdict, (PALETTE[-1], "o"))
            if comparison.low is not None and comparison.high is not None:
                axes.plot([comparison.low, comparison.high], [row, row], color=colour, lw=1.3)
            axes.plot(comparison.difference, row, color=colour, marker=marker)
        names = _remove_common_prefix([study.display_names[item.method] for item in comparisons])
        set_row_labels(axes, [format_label(name, _MAX_NAME_LENGTH) for name in names])
        axes.locator_params(axis="x", nbins=4)
        verdict_axis = axes.secondary_yaxis("right")
        verdict_axis.set_yticks(
            range(len(comparisons)), list(map(_format_short_verdict, comparisons)), size=8
        )
        verdict_axis.tick_params(length=0)
        verdict_axis.spines["right"].set_visible(False)
        for label, comparison in zip(verdict_axis.get_yticklabels(), comparisons, strict=True):
            label.set_color(_VERDICT_STYLES.get(comparison.verdict, (MUTED,))[0])
        figure.supxlabel(
            f"Change in {metric.axis_label} against the control ({format_label(control_name, 20)})", size=9
        )
    return figure
