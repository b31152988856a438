"""The summary that ends a run: each ranking group's best method, and whether its lead is significant."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from rich.cells import cell_len

from tanbench.report.display_names import create_display_names
from tanbench.report.group_notes import get_method_warnings
from tanbench.report.selection import Selection
from tanbench.report.tables import COLUMN_GAP, format_count, format_number
from tanbench.report.terminal import format_columns, wrap_line
from tanbench.stats.ranking import MAX_TIE_CANDIDATES, Ranking, RankingEntry
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean
from tanbench.stats.verdicts import TOO_FEW_ROWS, TOO_FEW_SEEDS

#: With the totals and the next command, a run ends with fewer than 50 lines.
MAX_LINE_COUNT = 42


def _list_title_parts(group: RankingGroup) -> list[str]:
    return [*group.key.title.split(", "), f"threshold {group.key.threshold_rule}"]


def _shorten_title(group: RankingGroup, study_groups: Sequence[RankingGroup]) -> str:
    """Return the title of `group`, without the parts that all of its scenario's `study_groups` share."""
    scenario, *parts = _list_title_parts(group)
    sibling_parts = [set(other) for other in map(_list_title_parts, study_groups) if other[0] == scenario]
    shared_parts = set.intersection(*sibling_parts)
    # The table's title has this mark if all of the study's data is synthetic.
    if not all(other.key.synthetic for other in study_groups):
        shared_parts.discard("SYNTHETIC")
    return ", ".join([scenario, *(part for part in parts if part not in shared_parts)])


def _describe_lead(ranking: Ranking, best: RankingEntry, display_names: Mapping[str, str]) -> str:
    """Return how `best` compares with the other ranked methods of `ranking`."""
    others = [entry for entry in ranking.entries if entry.position and entry is not best]
    if not others:
        return "the only method" if len(ranking.entries) == 1 else "the only complete method"
    # The leader may be a method that `--method` excludes.
    if best.position != 1:
        return f"rank {best.position} of {len(others) + 1}"
    if ranking.has_too_few_rows:
        return TOO_FEW_ROWS
    if len(ranking.group.seeds) < 2:
        return TOO_FEW_SEEDS
    tied = [entry for entry in others if best.is_tied_with(entry)]
    if len(others) >= MAX_TIE_CANDIDATES:
        return f"tied with {len(tied)} of the next {MAX_TIE_CANDIDATES - 1}"
    relation, entries = ("tied with", tied) if tied else ("beats", others)
    if len(entries) == 1:
        return f"{relation} {display_names[entries[0].method.name]}"
    if len(entries) < len(others):
        return f"{relation} {len(entries)} of {len(others)} others"
    return f"{relation} {'both' if len(others) == 2 else f'all {len(others)}'} others"


def _iterate_verdict_parts(
    ranking: Ranking, best: RankingEntry, display_names: Mapping[str, str]
) -> Iterator[str]:
    yield _describe_lead(ranking, best, display_names)
    verdicts = [item.verdict for item in ranking.mean_comparisons if item.method == best.method.name]
    if (
        verdicts
        and len(ranking.entries) > 2
        and len(ranking.group.seeds) > 1
        and not ranking.has_too_few_rows
    ):
        yield "beats its control" if verdicts[0] == "better" else "no clear gain on its control"
    yield from get_method_warnings(ranking.group)[best.index][:1]


def _summarize_group(
    group: RankingGroup, selection: Selection, display_names: Mapping[str, str]
) -> list[str]:
    """Return the best method of `group` in `selection`, its mean and the verdict."""
    method = mean = ""
    if not group.ok.any():
        parts = ["no results"]
    elif not group.key.labelled:
        rates = compute_mean(group.get_values("alert_rate"))[group.ok.any(axis=-1)]
        rate_range = " to ".join(dict.fromkeys(f"{rate:.2%}" for rate in (rates.min(), rates.max())))
        parts = [f"no labels, so not ranked; alert rate {rate_range}"]
    else:
        ranking = Ranking(group, group.settings.headline_metrics[0])
        best = next(entry for entry in ranking.entries if selection.includes_method(entry.method.name))
        if best.position:
            method, mean = display_names[best.method.name], format_number(best.mean)
            parts = list(_iterate_verdict_parts(ranking, best, display_names))
        else:
            parts = ["no method is complete" if ranking.task_count else "the metric is undefined"]
    if failed_count := int(group.failed.sum()):
        parts.append(f"{format_count(failed_count, 'cell')} FAILED")
    return [method, mean, "; ".join(parts)]


def _format_study_table(title: str, rows: Sequence[Sequence[str]], width: int) -> str:
    """Return `title` and `rows`, headings first, within `width`. Boards and verdicts wrap before names."""
    columns = list(zip(*rows, strict=True))
    board_width, method_width, mean_width = (max(map(cell_len, column[1:])) for column in columns[:3])
    method_width = min(max(method_width, len("method")), 2 * width // 5)
    mean_width, verdict_width = max(mean_width, min(cell_len(columns[2][0]), width // 11)), width // 4
    remaining_width = width - method_width - mean_width - verdict_width - 3 * COLUMN_GAP
    board_width = max(min(board_width, width // 3, remaining_width), 1)
    lines = format_columns(columns, [board_width, method_width, mean_width, verdict_width], width)
    return "\n".join([*wrap_line(title, width), *lines]) + "\n"


def _iterate_study_tables(
    groups: Sequence[RankingGroup], selection: Selection, width: int
) -> Iterator[tuple[str, str]]:
    """Yield, for each of `groups`, its study's name and that study's table up to its row, within `width`."""
    for study, members in groupby(groups, lambda group: group.key.study):
        study_groups = list(members)
        names = create_display_names(method.name for group in study_groups for method in group.methods)
        settings = study_groups[0].settings
        title = study + " (SYNTHETIC data)" * all(group.key.synthetic for group in study_groups)
        metric_title = settings.metrics[settings.headline_metrics[0]].axis_label
        rows = [["Board", "Best method", metric_title, "Verdict"]]
        for group in study_groups:
            rows.append([_shorten_title(group, study_groups), *_summarize_group(group, selection, names)])
            yield study, _format_study_table(title, rows, width)


def render_run_summary(groups: Sequence[RankingGroup], selection: Selection, width: int) -> str:
    """Return the best method in `selection` for each of one suite's `groups`, as lines of `width` cells.

    Groups that would exceed `MAX_LINE_COUNT` are only counted.
    """
    groups = [
        group for group in groups if any(selection.includes_method(item.name) for item in group.methods)
    ]
    tables: dict[str, str] = {}
    for index, (study, table) in enumerate(_iterate_study_tables(groups, selection, width)):
        extended_tables = tables | {study: table}
        if "\n".join(extended_tables.values()).count("\n") > MAX_LINE_COUNT - 2:
            remainder = f"Not shown: {len(groups) - index:,} of {format_count(len(groups), 'board')}.\n"
            return "\n".join([*tables.values(), remainder])
        tables = extended_tables
    return "\n".join(tables.values())
