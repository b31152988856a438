"""The leaderboard as a paper prints it: a row for each method, and a column for each source and target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from string import ascii_lowercase

import numpy as np

from tanbench.api import Floats, Mask
from tanbench.report.alert_tables import build_alerts_table
from tanbench.report.dataset_tables import build_dataset_table, get_dataset_caveats, get_dataset_records
from tanbench.report.display_names import create_display_names
from tanbench.report.latex import Column, Number, PaperTable, Text, count_panels
from tanbench.report.leaderboard import get_ranking_notes
from tanbench.report.selection import Selection
from tanbench.report.summary_tables import build_summary_tables
from tanbench.report.tables import UNDEFINED, Table, format_count
from tanbench.stats.comparisons import Comparison, iterate_control_pairs
from tanbench.stats.quality_flags import compute_flags
from tanbench.stats.ranking import Ranking
from tanbench.stats.ranking_groups import GroupMethod, GroupTask, RankingGroup
from tanbench.stats.significance import ALPHA, Estimate
from tanbench.store.queries import Snapshot
from tanbench.utils.hashing import hash_values

_VERDICT_MARKS = {"better": "*", "worse": r"\dagger"}
#: The parts of a method in which its control may differ, in the order of `iterate_control_pairs`.
_CONTROL_KINDS = ("adapter", "selector", "strategy", "mapper")


def iterate_paper_tables(snapshot: Snapshot, selection: Selection) -> Iterator[PaperTable]:
    """Yield the data, ranking and summary tables of each study in the `selection` of `snapshot`."""
    for (suite, study), study_groups in groupby(
        selection.get_groups(snapshot), lambda group: (group.key.suite, group.key.study)
    ):
        groups = list(study_groups)
        names = create_display_names(method.name for group in groups for method in group.methods)
        datasets = build_dataset_table(
            f"The data of the study {study}", get_dataset_records(groups, snapshot)
        )
        yield _convert_table(datasets, _create_label([study, "data"], suite), names)
        metrics = selection.get_metrics(groups[0].settings.headline_metrics)
        for group in groups:
            if group.key.labelled:
                yield _RankingTableBuilder(group, metrics, selection).build_table(snapshot, names)
            else:
                label = _create_label([study, group.key.scenario, "alerts"], group.identifier)
                yield _convert_table(build_alerts_table(group, snapshot, selection), label, names)
        for index, table in enumerate(build_summary_tables(groups, metrics[0], selection.includes_method)):
            yield _convert_table(table, _create_label([study, "summary", metrics[0]], suite, index), names)


def _create_label(words: Sequence[str], *identity: object) -> str:
    """Return a label that reads as `words`. A hash of `words` and `identity` makes it unique."""
    slug = re.sub(r"[^a-z0-9]+", "-", "-".join(words).lower())[:60].strip("-")
    return f"tab:{slug}-{hash_values(*words, *identity)[:8]}"


def _convert_table(table: Table, label: str, display_names: Mapping[str, str]) -> PaperTable:
    """Return `table` without its empty columns, and with the `display_names` of its methods."""
    columns = [
        Column(
            heading,
            [Text(display_names.get(cell, cell) if heading == "Method" else cell) for cell in cells],
            is_numeric=index >= table.key_column_count
            and all(re.match(rf"(over )?\d|{UNDEFINED}|unlabelled|$", cell) for cell in cells),
        )
        for index, (heading, *cells) in enumerate(zip(table.columns, *table.rows, strict=True))
        if index < table.key_column_count or any(cells)
    ]
    key_count = table.key_column_count
    return PaperTable(label, table.title, columns[:key_count], columns[key_count:], notes=table.notes)


def _format_value(value: float) -> str:
    return "" if np.isnan(value) else f"{value:z.3f}"


def _describe_control(method: GroupMethod, control: GroupMethod) -> tuple[int, str]:
    """Return the index and the description of the first part in which `control` differs from `method`."""
    return next(
        (index, f"the {kind} {getattr(control, kind)}")
        for index, kind in enumerate(_CONTROL_KINDS)
        if kind == "mapper" or method.settings[kind] != control.settings[kind]
    )


def _describe_data(group: RankingGroup, snapshot: Snapshot) -> Iterator[str]:
    """Yield the caveats of the datasets of `group` in `snapshot`, as sentences."""
    dataset_names: dict[str, dict[str, None]] = {}
    for record in get_dataset_records([group], snapshot):
        for fault in record["known_faults"] or ():
            dataset_names.setdefault(f"Known fault ({fault.rstrip('.')})", {})[record["name"]] = None
        for caveat in get_dataset_caveats(record | {"known_faults": None}):
            kind = {"SYNTHETIC": "Synthetic data", "assumed benign": "Assumed benign"}.get(
                caveat, "Sampled data"
            )
            dataset_names.setdefault(kind, {})[record["name"]] = None
    return (f"{kind}: {', '.join(names)}." for kind, names in dataset_names.items())


class _RankingTableBuilder:
    """Builds the table of a labelled `group`: the first of `metrics` by task, and the mean of each."""

    def __init__(self, group: RankingGroup, metrics: Sequence[str], selection: Selection) -> None:
        self.group, self.rankings = group, [Ranking(group, metric) for metric in metrics]
        self.ranking = self.rankings[0]
        self.row_indices = [
            entry.index for entry in self.ranking.entries if selection.includes_method(entry.method.name)
        ]
        targets = {task.target for task in group.tasks}
        self.uses_all_other_sources = len(targets) > 2 and all(
            set((task.source or "").split("+")) == targets - {task.target} for task in group.tasks
        )
        #: A method may have several controls. A cell has one mark, which is against the first.
        self.controls: dict[int, int] = {}
        for method_index, control_index in iterate_control_pairs(group):
            self.controls.setdefault(method_index, control_index)

    def _get_marks(self, comparisons: Sequence[Comparison]) -> dict[tuple[GroupTask | None, str], str]:
        methods = self.group.methods
        pairs = {(methods[method].name, methods[control].name) for method, control in self.controls.items()}
        return {
            (comparison.task, comparison.method): _VERDICT_MARKS.get(comparison.verdict, "")
            for comparison in comparisons
            if (comparison.method, comparison.control) in pairs
        }

    def _build_cells(
        self, estimate: Estimate, is_complete: Mask, sign: int, marks: Sequence[str]
    ) -> list[Number]:
        """Return a column's cells. The arguments are by method, and `sign` is -1 if lower is better."""
        means: Floats = estimate.mean
        candidates = means[is_complete & ~np.isnan(means)]
        has_best = len(candidates) and len(means) > 1
        best_value = _format_value(sign * float(np.max(sign * candidates))) if has_best else None
        return [
            Number(
                value := _format_value(means[index]),
                _format_value(estimate.std[index]),
                marks[index],
                is_bold=bool(is_complete[index]) and value == best_value,
                is_parenthesized=bool(value) and not is_complete[index],
            )
            for index in self.row_indices
        ]

    def _get_task_headings(self, task: GroupTask | None = None) -> tuple[str, str]:
        """Return the upper and the lower heading of `task`, or by default those of the method column."""
        tasks, fold_kind = self.group.tasks, self.group.key.fold_kind
        has_routes = any(item.route != item.target for item in tasks)
        if any(item.fold for item in tasks):
            upper_heading = "Source → target" if has_routes else "Dataset"
            return (
                (task.route, task.fold or "") if task else (upper_heading, (fold_kind or "fold").capitalize())
            )
        if self.uses_all_other_sources:
            return ("All other targets", task.target) if task else ("Source", "Target")
        if has_routes:
            return (task.source or task.target, task.target) if task else ("Source", "Target")
        return ("", task.target if task else "Method")

    def _iterate_task_columns(self) -> Iterator[Column]:
        ranking, marks = self.ranking, self._get_marks(self.ranking.comparisons)
        is_present = ~np.isnan(ranking.values)
        is_complete = (is_present == is_present.any(axis=0)).all(axis=-1) & self.group.ok.all(axis=-1)
        for index in np.flatnonzero(ranking.counted):
            task = self.group.tasks[index]
            task_marks = [marks.get((task, method.name), "") for method in self.group.methods]
            cells = self._build_cells(
                ranking.by_task[:, index], is_complete[:, index], ranking.sign, task_marks
            )
            upper_heading, heading = self._get_task_headings(task)
            yield Column(heading, cells, upper_heading)

    def _iterate_mean_columns(self, upper_heading: str) -> Iterator[Column]:
        for ranking in self.rankings:
            marks = self._get_marks(ranking.mean_comparisons)
            mean_marks = [marks.get((None, method.name), "") for method in self.group.methods]
            cells = self._build_cells(ranking.overall, ranking.coverage == 1, ranking.sign, mean_marks)
            yield Column(ranking.metric_info.axis_label, cells, upper_heading)

    def _iterate_legend(self, cells: Sequence[Number]) -> Iterator[str]:
        """Yield the caption's sentences, for a table with `cells`."""
        group, methods = self.group, self.group.methods
        yield f"Means over {format_count(len(group.seeds), 'seed')}" + (
            ", ± standard deviation." if any(cell.std for cell in cells) else "."
        )
        if len(self.row_indices) < len(methods):
            yield f"Shows {len(self.row_indices):,} of {len(methods):,} methods; bold: the best of them all."
        elif any(cell.is_bold for cell in cells):
            yield "Bold: the best in the column."
        descriptions = sorted(
            {
                _describe_control(methods[index], methods[self.controls[index]])
                for index in self.row_indices
                if index in self.controls
            }
        )
        if descriptions and len(group.seeds) > 1:
            controls = ", or else ".join(
                " or ".join(text for _, text in items)
                for _, items in groupby(descriptions, lambda item: item[0])
            )
            yield (
                f"*/†: significantly better/worse than the same classifier with {controls} "
                f"(paired t-test, Holm-adjusted, p < {ALPHA})."
            )
        if any(cell.is_parenthesized for cell in cells):
            yield "Parentheses: some runs failed, are missing or are undefined."
        if not all(cell.value for cell in cells):
            yield "\u2013: no result, or undefined."

    def build_table(self, snapshot: Snapshot, display_names: Mapping[str, str]) -> PaperTable:
        """Return the table, with `display_names` for its methods and the data's caveats from `snapshot`."""
        group, key = self.group, self.group.key
        frequent_flags = [
            (flag.meaning, flag.raised.mean(axis=1) >= 0.5)
            for flag in compute_flags(group)
            if not flag.of_task
        ]
        shown_flags = [
            (meaning, is_raised) for meaning, is_raised in frequent_flags if is_raised[self.row_indices].any()
        ]
        flags_by_letter = dict(zip(ascii_lowercase, shown_flags, strict=False))
        method_cells = [
            Text(
                display_names[group.methods[index].name],
                "".join(letter for letter, (_, is_raised) in flags_by_letter.items() if is_raised[index]),
            )
            for index in self.row_indices
        ]
        has_several_tasks = len(group.tasks) > 1
        upper_heading, heading = self._get_task_headings() if has_several_tasks else ("", "Method")
        task_columns = list(self._iterate_task_columns()) if has_several_tasks else []
        mean_columns = list(self._iterate_mean_columns("Mean over tasks" * has_several_tasks))
        cells = [
            cell
            for column in task_columns + mean_columns
            for cell in column.cells
            if isinstance(cell, Number)
        ]
        flag_scope = "On half the tasks or more, " * has_several_tasks
        metric_title = self.ranking.metric_info.axis_label
        table = PaperTable(
            _create_label([key.study, key.scenario, self.ranking.metric], group.identifier),
            f"{metric_title} in the study {key.study}: {key.title}, threshold {key.threshold_rule}",
            [Column(heading, method_cells, upper_heading, is_numeric=False)],
            task_columns + mean_columns,
            list(self._iterate_legend(cells)),
            [
                *(f"({letter}) {flag_scope}{meaning}." for letter, (meaning, _) in flags_by_letter.items()),
                *_describe_data(group, snapshot),
                *get_ranking_notes(self.ranking),
            ],
        )
        if count_panels(table) == 1:
            return table
        return replace(table, columns=[*map(_remove_stds, task_columns), *mean_columns])


def _remove_stds(column: Column) -> Column:
    return replace(column, cells=[replace(cell, std="") for cell in column.cells if isinstance(cell, Number)])
