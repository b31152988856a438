"""Per-task comparison of two methods."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from tanbench.api import STANDARD_METRICS, InputError, suggest
from tanbench.protocol.methods import Track
from tanbench.report.dataset_tables import build_dataset_table, get_dataset_records
from tanbench.report.display_names import create_display_names
from tanbench.report.leaderboard import VERDICT_SCOPE_NOTE, format_verdict
from tanbench.report.selection import filter_groups_by_metric
from tanbench.report.tables import Table, format_interval, format_number
from tanbench.stats.bootstrap import DRAWS, Interval, compute_bootstrap
from tanbench.stats.comparisons import Comparison
from tanbench.stats.rank_tests import MIN_PAIR_COUNT, compute_wilcoxon_p
from tanbench.stats.ranking import Ranking
from tanbench.stats.ranking_groups import GroupTask, create_ranking_groups
from tanbench.stats.significance import compute_mean
from tanbench.store.derived_tables import iterate_comparison_rows
from tanbench.store.queries import Snapshot
from tanbench.store.score_store import load_scores
from tanbench.store.stored_results import ArtifactNotFoundError, open_stored_samples
from tanbench.store.workspace import Workspace
from tanbench.suite.studies import DEFAULT_ADAPTER, DEFAULT_SELECTOR

_TRACKS = get_args(Track)
_MEAN_FIELDS = ("difference", "low", "high", "p", "verdict", "seeds_needed")


@dataclass(frozen=True)
class GroupComparison:
    """The per-task comparisons of two methods within one ranking group."""

    ranking: Ranking
    comparisons: list[Comparison]
    #: Per comparison: the two means, and the bootstrap seed and intervals.
    extras: list[dict[str, Any]]
    #: The test of the mean over tasks. None if either method lacks a cell.
    mean: Comparison | None

    def iterate_rows(self) -> Iterator[dict[str, Any]]:
        """Yield one record per task."""
        board = {f"board_{name}": getattr(self.mean, name, None) for name in _MEAN_FIELDS}
        for row, extra in zip(
            iterate_comparison_rows(self.ranking, self.comparisons), self.extras, strict=True
        ):
            yield {"a": row.pop("method"), "b": row.pop("control"), **row, **extra, **board}


def resolve_method_name(name: str, method_names: set[str]) -> str:
    """Resolve an abbreviated `name`, such as `xgboost` or `mlp/dann`, to one of `method_names`.

    It must be a display name, omit only default parts, or be the prefix of exactly one method.
    """
    stored_names = {short: stored for stored, short in create_display_names(method_names).items()}
    prefix_matches = sorted(candidate for candidate in method_names if candidate.startswith(f"{name}/"))
    for candidate in (
        stored_names.get(name, name),
        f"{name}/{DEFAULT_SELECTOR}",
        f"{name}/{DEFAULT_ADAPTER}/{DEFAULT_SELECTOR}",
        *(prefix_matches if len(prefix_matches) == 1 else ()),
    ):
        if candidate in method_names:
            return candidate
    raise InputError(
        f"the workspace has no method named {name!r}. "
        f"{suggest(name, prefix_matches or sorted(method_names)[:200])}"
    )


def compare_methods(
    snapshot: Snapshot,
    workspace: Workspace,
    names: tuple[str, str],
    metric: str | None,
    resample_count: int = DRAWS,
) -> list[GroupComparison]:
    """Compare the two methods in `names` by `metric`, in every ranking group of `snapshot` that has both.

    Bootstrap intervals use `resample_count` resamples of the scores stored in `workspace`.
    """
    cells, method_names = snapshot.cells, set(snapshot.cells.frame["method"])
    first, second = (resolve_method_name(name, method_names) for name in names)
    if first == second:
        raise InputError(f"both names are {first}. Specify two different methods.")
    is_selected = cells.frame["method"].isin([first, second]).to_numpy() & cells.frame["labelled"].to_numpy(
        bool
    )
    pair_cells = cells.filter_rows(is_selected)
    frame = pair_cells.frame
    # Two methods may be compared across tracks, so assign both to the same ranking group.
    frame["track"] = frame["track"].map(_TRACKS.index)
    frame["track"] = (
        frame.groupby(["suite", "study", "task"])["track"].transform("max").map(_TRACKS.__getitem__)
    )
    results = []
    for group in filter_groups_by_metric(create_ranking_groups(pair_cells) if len(frame) else (), metric):
        if len(group.methods) == 2:
            pair = (0, 1) if group.methods[0].name == first else (1, 0)
            ranking = Ranking(group, metric or group.settings.headline_metrics[0])
            if comparisons := ranking.compare_by_task([pair], adjusts_over_tasks=True):
                extras = [
                    _compute_extras(ranking, pair, comparison.task, snapshot, workspace, resample_count)
                    for comparison in comparisons
                    if comparison.task
                ]
                mean = next(iter(ranking.compare_means([pair])), None)
                results.append(GroupComparison(ranking, comparisons, extras, mean))
    if not results:
        raise InputError(
            f"{first} and {second} have no labelled task and threshold rule in common "
            "with that metric defined."
        )
    return results


def _compute_extras(
    ranking: Ranking,
    method_indices: tuple[int, int],
    task: GroupTask,
    snapshot: Snapshot,
    workspace: Workspace,
    resample_count: int,
) -> dict[str, Any]:
    group = ranking.group
    task_index = group.tasks.index(task)
    values = ranking.values[list(method_indices), task_index]
    is_paired = ~np.isnan(values).any(axis=0)
    seed_index, columns = int(is_paired.argmax()), group.cells.columns
    rows = group.index[list(method_indices), task_index, seed_index]
    target = snapshot.datasets[task.datasets[-1]]
    stored_scores = [entry for row in rows if (entry := load_scores(workspace, columns["evaluation"][row]))]
    intervals = [Interval(None, None)] * 3
    samples = None
    if resample_count and len(stored_scores) == 2 and ranking.metric in STANDARD_METRICS:
        with suppress(ArtifactNotFoundError):
            samples = open_stored_samples(workspace, target)
    if samples:
        y = samples.column("attack")[stored_scores[0][0]]
        methods = [
            (scores, columns["threshold"][row]) for (_, scores), row in zip(stored_scores, rows, strict=True)
        ]
        resampled_a, resampled_b = compute_bootstrap(
            y, methods, ranking.metric, group.seeds[seed_index], resample_count
        )
        intervals = [
            Interval.from_draws(resampled_a),
            Interval.from_draws(resampled_b),
            Interval.from_draws(resampled_a - resampled_b),
        ]
    extras = dict(zip(("mean_a", "mean_b"), compute_mean(values[:, is_paired]).tolist(), strict=True))
    for name, bounds in zip(("bootstrap_a", "bootstrap_b", "bootstrap"), intervals, strict=True):
        extras |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
    return extras | {"bootstrap_seed": group.seeds[seed_index] if samples else None}


def format_wilcoxon_p(p_value: float | None, pair_count: int) -> str:
    """Format the Wilcoxon `p_value`, with a caveat if `pair_count` is too small for significance."""
    return format_number(p_value, ".3g") + (" (too few to tell)" if pair_count < MIN_PAIR_COUNT else "")


def format_test_columns(comparison: Comparison) -> tuple[str, ...]:
    """Format the difference, interval, adjusted p-value, verdict and Wilcoxon p-value of `comparison`."""
    std = "" if comparison.std is None else f" ± {comparison.std:.4f}"
    return (
        f"{comparison.difference:+.4f}{std}",
        format_interval(comparison.low, comparison.high, "+.4f"),
        format_number(comparison.p_holm, ".3g"),
        format_verdict(comparison),
        format_wilcoxon_p(comparison.wilcoxon_p, comparison.seeds),
    )


def build_comparison_tables(results: list[GroupComparison], snapshot: Snapshot) -> list[Table]:
    """Return a dataset table from `snapshot`, one table per entry of `results`, and explanatory notes."""
    tables = [
        build_dataset_table(
            "Data", get_dataset_records([result.ranking.group for result in results], snapshot)
        )
    ]
    columns = ("Task", "Seeds", "A", "B", "A - B", "95% interval", "p (Holm)", "A is", "Wilcoxon p")
    for result in results:
        rows = [
            (
                comparison.task_name,
                str(comparison.seeds),
                format_number(extra["mean_a"]),
                format_number(extra["mean_b"]),
                *format_test_columns(comparison),
                *(
                    format_interval(
                        extra[f"bootstrap{suffix}_low"], extra[f"bootstrap{suffix}_high"], format_spec
                    )
                    for suffix, format_spec in (("_a", ".3f"), ("_b", ".3f"), ("", "+.4f"))
                ),
            )
            for comparison, extra in zip(result.comparisons, result.extras, strict=True)
        ]
        differences = np.array([comparison.difference for comparison in result.comparisons])
        group_key = result.ranking.group.key
        wilcoxon_summary = format_wilcoxon_p(compute_wilcoxon_p(differences), len(rows))
        mean = result.mean
        summary = [
            f"On the mean of these {len(rows)} tasks, A - B is {differences.mean():+.4f}"
            + (
                f" ({format_interval(mean.low, mean.high, '+.4f')}, p {format_number(mean.p, '.3g')}): "
                f"{format_verdict(mean)}."
                if mean
                else ", with cells missing."
            ),
            f"Would it hold on other networks? Wilcoxon p across the tasks: {wilcoxon_summary}.",
        ]
        title = f"{group_key.study}: {group_key.title}, by {result.ranking.metric_info.title}"
        tables.append(
            Table(
                title,
                (*columns, "Bootstrap A", "Bootstrap B", "Bootstrap A - B"),
                rows,
                summary * (len(rows) > 1),
            )
        )
    first = results[0].comparisons[0]
    notes = [
        f"A is {first.method}. B is {first.control}. A table carries the track of "
        "whichever method sees more of the target.",
        "The verdict is the t-test's, with Holm's adjustment over the table's tasks.",
        VERDICT_SCOPE_NOTE,
        "Wilcoxon over seeds and the bootstrap (the first seed's test rows, 95%) "
        "overstate, and decide nothing.",
        "Tasks that share a dataset are not independent.",
    ]
    return [*tables, Table("How to read", [], [], notes)]
