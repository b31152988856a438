"""The leaderboard's figures."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from tanbench.report.figures.chart import Chart
from tanbench.report.figures.confusion import iterate_confusion_charts
from tanbench.report.figures.differences import iterate_difference_charts
from tanbench.report.figures.folds import iterate_fold_charts, iterate_period_charts
from tanbench.report.figures.heat_map import iterate_heat_maps
from tanbench.report.figures.learning_curves import iterate_budget_charts
from tanbench.report.figures.ranking_groups import iterate_critical_difference_charts, iterate_seed_charts
from tanbench.report.figures.scenarios import (
    iterate_precision_recall_charts,
    iterate_scenario_charts,
)
from tanbench.report.figures.score_changes import iterate_score_change_charts
from tanbench.report.html import make_file_stem
from tanbench.report.plotting import to_pdf, to_svg
from tanbench.report.studies import Study
from tanbench.report.tables import Table, to_markdown
from tanbench.stats.ranking_groups import RankingGroup

#: Rendering a figure takes a few tenths of a second in each format.
MAX_PAPER_FIGURES = 80


def iterate_group_charts(study: Study, group: RankingGroup) -> Iterator[Chart]:
    """Yield the charts that show the results of `group` of `study` alone, if it is labelled."""
    if group.key.labelled:
        for iterate_kind in (
            iterate_score_change_charts,
            iterate_heat_maps,
            iterate_fold_charts,
            iterate_confusion_charts,
            iterate_difference_charts,
        ):
            yield from iterate_kind(study, group)


def iterate_charts(study: Study, *, include_seeds: bool) -> Iterator[Chart]:
    """Yield the charts of `study`, most informative first.

    The site sets `include_seeds` to false, because its ranking tables already show per-seed points.
    """
    labelled_groups = [group for group in study.groups_by_relevance if group.key.labelled]
    yield from iterate_period_charts(study)
    for group in labelled_groups:
        yield from iterate_group_charts(study, group)
    for iterate_kind in (iterate_budget_charts, iterate_scenario_charts, iterate_precision_recall_charts):
        yield from iterate_kind(study)
    for group in labelled_groups:
        yield from iterate_critical_difference_charts(study, group)
        yield from iterate_seed_charts(study, group) if include_seeds else ()


def select_charts(
    studies: Sequence[Study], max_count: int, *, include_seeds: bool, excluded_stems: Collection[str] = ()
) -> tuple[list[tuple[Study, Chart]], bool]:
    """Return up to `max_count` charts, taken round-robin from `studies`, and whether any were omitted.

    `include_seeds` adds the per-seed charts. Charts whose file stem is in `excluded_stems` are skipped.
    """

    def iterate_round_robin() -> Iterator[tuple[Study, Chart]]:
        queue = [(study, iterate_charts(study, include_seeds=include_seeds)) for study in studies]
        while queue:
            study, remaining = queue.pop(0)
            if chart := next(remaining, None):
                queue.append((study, remaining))
                if make_chart_stem(study, chart) not in excluded_stems:
                    yield study, chart

    selected = list(islice(iterate_round_robin(), max_count + 1))
    return selected[:max_count], len(selected) > max_count


def make_chart_stem(study: Study, chart: Chart) -> str:
    """Return the file stem of `chart` in `study`."""
    group_key = study.groups[0].key
    hash_only = group_key.suite, group_key.mapper, "synthetic" * group_key.synthetic
    return make_file_stem(study.name, chart.kind, *chart.names, hash_only=hash_only)


def render_paper_figures(studies: Sequence[Study]) -> dict[str, bytes]:
    """Render the charts of `studies` as PDF and SVG, plus a caption list. Return the contents by path."""
    selected, is_truncated = select_charts(studies, MAX_PAPER_FIGURES, include_seeds=True)
    files: dict[str, bytes] = {}
    captions = []
    for study, chart in selected:
        stem, fig = make_chart_stem(study, chart), chart.draw()
        files |= {f"figures/{stem}.svg": to_svg(fig), f"figures/{stem}.pdf": to_pdf(fig)}
        captions.append((stem, study.name, chart.caption))
    notes = [f"Only {MAX_PAPER_FIGURES} figures are drawn. Choose a --study to get the rest."] * is_truncated
    listing = to_markdown(Table("Figures", ("File", "Study", "Caption"), sorted(captions), notes))
    return files | {"figures/captions.md": listing.encode(errors="replace")} if files else {}
