"""Content of a ranking group's page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tanbench.report.alert_tables import build_alerts_table
from tanbench.report.comparison import format_test_columns
from tanbench.report.group_notes import get_method_warnings
from tanbench.report.html import HtmlReport
from tanbench.report.leaderboard import (
    compute_method_means,
    compute_micro_fpr,
    get_ranking_notes,
)
from tanbench.report.site import catalogue, limits, paths
from tanbench.report.site.family_tables import FamilyTable, iterate_family_tables
from tanbench.report.site.head_to_head import PairLimits, render_pair_script
from tanbench.report.site.heat_cells import INCOMPLETE_FLAG, HeatCell, create_heat_cell
from tanbench.report.site.row_verdicts import Verdict, collect_row_verdicts
from tanbench.report.studies import Study, compute_seed_means
from tanbench.report.tables import Table, format_count, format_number
from tanbench.report.task_kinds import has_capture_folds
from tanbench.stats.ranking import MAX_TIE_CANDIDATES, Ranking, RankingEntry
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean
from tanbench.stats.verdicts import TOO_FEW_SEEDS

_REGRET_HEADING = "Regret (uses target labels)"


@dataclass(frozen=True)
class Leader:
    """The best method of a ranking, and whether its lead is significant."""

    #: The best displayed entry.
    entry: RankingEntry
    #: The indices of the methods that are tied with the top-ranked one.
    tied_indices: frozenset[int]
    verdict: str
    #: The names of the other tied methods. Empty if all methods are tied.
    tied_names: list[str]


@dataclass(frozen=True)
class RankingRow:
    """One method's row in a ranking table."""

    entry: RankingEntry
    #: SVG paths in a view box of width 200: the interval, the seeds, and the mean.
    strip: tuple[str, str, str]
    #: The row shows the first, and the others on demand.
    verdicts: list[Verdict]


@dataclass(frozen=True)
class MeanColumn:
    """A column of means beside the ranking metric."""

    heading: str
    is_greater_better: bool
    #: One per method of the ranking group.
    texts: list[str]


@dataclass(frozen=True)
class MetricSection:
    """A ranking group ranked by one metric."""

    metric: str
    name: str
    is_greater_better: bool
    leader: Leader | None
    rows: list[RankingRow]
    #: The axis limits of the strip plots.
    scale: tuple[float, float]
    columns: list[MeanColumn]
    notes: list[str]
    #: By row and task.
    grid: list[list[HeatCell]]
    grid_notes: list[str]
    #: The per-task tests. None unless this is one of the study's metrics.
    detail: Table | None


def find_leader(study: Study, ranking: Ranking) -> Leader | None:
    """Return the best method of `ranking` that `study` displays, or None if none of them is ranked."""
    ranked_entries = [entry for entry in ranking.entries if entry.position]
    best = next((entry for entry in study.get_displayed_entries(ranking) if entry.position), None)
    if best is None:
        return None
    has_multiple_seeds = len(ranking.group.seeds) > 1
    tied_entries = [
        entry for entry in ranked_entries if has_multiple_seeds and entry.is_tied_with(ranked_entries[0])
    ]
    tied_names: list[str] = []
    if best is not ranked_entries[0]:
        verdict = f"Rank {best.position} of {len(ranked_entries)}"
    elif len(ranked_entries) == 1:
        verdict = "The only ranked method"
    elif ranking.has_too_few_rows:
        verdict = "Too few test rows to tell"
    elif not has_multiple_seeds or (
        len(tied_entries) == len(ranked_entries)
        and ranking.compare_means([(best.index, ranked_entries[-1].index)])[0].verdict == TOO_FEW_SEEDS
    ):
        verdict = "Too few seeds to tell"
    elif len(tied_entries) == len(ranked_entries):
        verdict = (
            f"No clear leader: {'both' if len(tied_entries) == 2 else f'all {len(tied_entries)}'} are tied"
        )
    elif len(tied_entries) > 1:
        qualifier = "at least " if len(tied_entries) == MAX_TIE_CANDIDATES else ""
        verdict = f"Tied with {qualifier}{format_count(len(tied_entries) - 1, 'other')}"
        tied_names = [
            entry.method.name
            for entry in tied_entries[1:]
            if study.selection.includes_method(entry.method.name)
        ]
    else:
        verdict = "Clearly ahead of the next"
    return Leader(
        best, frozenset(entry.index for entry in tied_entries if len(ranked_entries) > 1), verdict, tied_names
    )


@dataclass(frozen=True)
class GroupPage:
    """The page of one ranking group."""

    study: Study
    group: RankingGroup

    @cached_property
    def warnings(self) -> list[list[str]]:
        """The quality flags and failure counts of each method."""
        return get_method_warnings(self.group)

    @property
    def names(self) -> dict[str, str]:
        """The display name of each method, by stored name."""
        return self.study.display_names

    @cached_property
    def listed_methods(self) -> dict[str, int]:
        """The index of each method that the page lists, by stored name, in rank order."""
        group, study = self.group, self.study
        indices = (
            [entry.index for entry in study.get_ranking(group).entries]
            if group.key.labelled
            else range(len(group.methods))
        )
        displayed = [index for index in indices if study.selection.includes_method(group.methods[index].name)]
        return {group.methods[index].name: index for index in displayed[: limits.MAX_ROWS]}

    @cached_property
    def leader(self) -> Leader | None:
        """The leader by the ranking metric, or None if no method is ranked."""
        return (
            find_leader(self.study, self.study.get_ranking(self.group)) if self.group.key.labelled else None
        )

    @cached_property
    def ranked_count(self) -> int:
        """The number of ranked methods."""
        return sum(bool(entry.position) for entry in self.study.get_ranking(self.group).entries)

    def build_alerts_table(self) -> Table:
        """Return the alert rate table, truncated to the row limit."""
        table = build_alerts_table(self.group, self.study.snapshot, self.study.selection)
        rows = [[self.names.get(name, name), *cells] for name, *cells in table.rows[: limits.MAX_DETAIL_ROWS]]
        return replace(
            table,
            rows=rows,
            notes=[
                *table.notes,
                *limits.report_truncation(len(rows), len(table.rows), "rows", limits.METHOD_HINT),
            ],
        )

    def build_sections(self, max_count: int) -> list[MetricSection]:
        """Return one section per metric, up to `max_count`, with the study's metrics first."""
        return list(map(self._build_section, self._list_rankings(max_count)))

    def build_family_tables(self) -> list[FamilyTable]:
        """Return the tables of recall by attack family."""
        indices = list(self.listed_methods.values())[: limits.MAX_GRID_ROWS]
        return list(iterate_family_tables(self.group, self.study.snapshot.family_counts, indices))

    def add_pair_scripts(self, report: HtmlReport, pair_limits: PairLimits) -> dict[str, str]:
        """Add the head-to-head data within `pair_limits` to `report`, and return its path by metric."""
        if not (self.group.key.labelled and len(self.listed_methods) > 1 and self.group.ok.any()):
            return {}
        # Every metric has the same methods, in the order of its own ranking.
        indices = set(list(self.listed_methods.values())[: pair_limits.method_count])
        script_paths = {}
        for ranking in self._list_rankings(pair_limits.metric_count):
            names = {
                entry.index: self.names[entry.method.name]
                for entry in ranking.entries
                if entry.index in indices
            }
            path = script_paths[ranking.metric] = paths.get_pair_script_path(self.group, ranking.metric)
            report.files[path] = render_pair_script(ranking, names)
        return script_paths

    def format_commands(self) -> dict[str, str]:
        """Return the shell commands that reproduce each listed method, by display name."""
        return {
            self.names[name]: "\n".join(catalogue.format_method_commands(self.study, name))
            for name in self.listed_methods
        }

    def _list_rankings(self, max_count: int) -> list[Ranking]:
        metrics = list(dict.fromkeys([*self.study.metrics, *self.study.metric_info]))[:max_count]
        return [self.study.get_ranking(self.group, metric) for metric in metrics]

    @cached_property
    def _extra_columns(self) -> dict[str, MeanColumn]:
        """The columns that are displayed beside the ranking metric, by heading."""
        group = self.group
        metrics = {name: self.study.metric_info[name] for name in (*self.study.metrics, "roc_auc", "fpr")}
        means = {info.title: compute_method_means(group, name).tolist() for name, info in metrics.items()}
        maximized_titles = {info.title for info in metrics.values() if info.greater_is_better}
        if has_capture_folds(group.key):
            means["Micro-FPR"] = compute_micro_fpr(group)
        means[_REGRET_HEADING] = compute_mean(compute_mean(group.get_values("regret"))).tolist()
        return {
            title: MeanColumn(title, title in maximized_titles, list(map(format_number, values)))
            for title, values in means.items()
            if not np.isnan(values).all()
        }

    def _build_section(self, ranking: Ranking) -> MetricSection:
        study, group = self.study, self.group
        all_entries = study.get_displayed_entries(ranking)
        entries = all_entries[: limits.MAX_ROWS] if ranking.counted.any() or group.failed.any() else []
        seeds = compute_seed_means(ranking)[:, : limits.MAX_SEEDS]
        scale = _compute_strip_limits(entries, seeds[[entry.index for entry in entries]].ravel().tolist())
        rows = [
            RankingRow(entry, _build_strip_paths(entry, seeds[entry.index].tolist(), scale), verdicts)
            for entry, verdicts in zip(entries, collect_row_verdicts(ranking, entries), strict=True)
        ]
        notes = get_ranking_notes(ranking)
        if entries:
            notes += limits.report_truncation(len(entries), len(all_entries), "methods", limits.METHOD_HINT)
            if seeds.shape[1] < len(group.seeds):
                notes.append(
                    f"Only {seeds.shape[1]} of {len(group.seeds):,} seeds are drawn. All of them count."
                )
        if (
            len(group.seeds) > 1
            and sum(bool(entry.position) for entry in ranking.entries) > MAX_TIE_CANDIDATES
        ):
            notes.append(f"Ties are looked for among the leading {MAX_TIE_CANDIDATES} methods only.")
        if _REGRET_HEADING in self._extra_columns:
            notes.append(
                "Regret is the ROC-AUC lost against the epoch that is best on the target's test rows. "
                "It uses target labels, so it is an analysis and ranks nothing."
            )
        grid = self._build_grid(ranking, entries[: limits.MAX_GRID_ROWS]) if len(group.tasks) > 1 else []
        return MetricSection(
            ranking.metric,
            ranking.metric_info.axis_label,
            ranking.metric_info.greater_is_better,
            find_leader(study, ranking),
            rows,
            scale,
            [column for title, column in self._extra_columns.items() if title != ranking.metric_info.title],
            notes,
            grid,
            limits.report_truncation(len(grid), len(all_entries), "methods", limits.METHOD_HINT)
            if grid
            else [],
            self._build_detail_table(ranking) if ranking.metric in study.metrics else None,
        )

    def _build_grid(self, ranking: Ranking, entries: Sequence[RankingEntry]) -> list[list[HeatCell]]:
        group, flags = self.group, self.study.get_flags(self.group)
        missing_counts = (~group.ok).sum(axis=-1)

        def create_cell(method: int, task: int, mean: float) -> HeatCell:
            flag_names = [flag.name for flag in flags if not flag.of_task and flag.raised[method, task]]
            flag_names += [INCOMPLETE_FLAG] if missing_counts[method, task] else []
            return create_heat_cell(mean, ranking.display_range, ", ".join(flag_names))

        means = ranking.by_task.mean
        return [
            [create_cell(entry.index, task, mean) for task, mean in enumerate(means[entry.index].tolist())]
            for entry in entries
        ]

    def _build_detail_table(self, ranking: Ranking) -> Table:
        comparisons = [
            comparison
            for comparison in (
                *(ranking.mean_comparisons if ranking.task_count > 1 else ()),
                *ranking.comparisons,
            )
            if self.study.selection.includes_method(comparison.method)
        ]
        rows = [
            (
                self.names[comparison.method],
                self.names[comparison.control],
                comparison.task_name,
                *format_test_columns(comparison),
            )
            for comparison in comparisons[: limits.MAX_DETAIL_ROWS]
        ]
        columns = (
            "Method",
            "Control",
            "Task",
            "Difference",
            "95% interval",
            "p (Holm)",
            "Verdict",
            "Wilcoxon p",
        )
        notes = [
            "The verdict is the t-test's, with Holm's adjustment within each task, and within the means.",
            "Seeds reuse the same data, so Wilcoxon's p over seeds overstates, and decides nothing.",
            *limits.report_truncation(
                len(rows), len(comparisons), "comparisons", "The SQL view `comparisons` has all."
            ),
        ]
        return Table("", columns, rows, notes)


def _compute_strip_limits(
    entries: Sequence[RankingEntry], seed_values: Sequence[float]
) -> tuple[float, float]:
    """Return axis limits, in multiples of 0.1, that contain all intervals of `entries` and `seed_values`."""
    bounds = [bound for entry in entries for bound in (entry.low, entry.high) if bound is not None]
    values = [*bounds, *(value for value in seed_values if value == value)] or [0, 1]
    low, high = int(np.floor(round(10 * min(values), 6))), int(np.ceil(round(10 * max(values), 6)))
    # Equal limits are widened away from the nearer end of the usual range, from 0 to 1.
    return (low - (low == high > 0)) / 10, (high + (low == high <= 0)) / 10


def _build_strip_paths(
    entry: RankingEntry, seed_values: Sequence[float], scale: tuple[float, float]
) -> tuple[str, str, str]:
    def to_coordinate(value: float) -> int:
        return round(200 * (value - scale[0]) / (scale[1] - scale[0]))

    bar = (
        ""
        if entry.low is None or entry.high is None
        else f"M{to_coordinate(entry.low)} 8H{to_coordinate(entry.high)}"
    )
    dots = "".join(
        f"M{x} 8h0" for x in sorted({to_coordinate(value) for value in seed_values if value == value})
    )
    return bar, dots, "" if entry.mean is None else f"M{to_coordinate(entry.mean)} 1v14"
