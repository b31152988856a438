"""The table of each method's area under time and worst period."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, mode

from tanbench.report.display_names import create_display_names
from tanbench.report.group_titles import format_scenario, list_qualifiers
from tanbench.report.tables import Table, format_number
from tanbench.stats.drift import DriftSummary, iterate_drift_summaries
from tanbench.stats.ranking_groups import RankingGroup


def iterate_drift_tables(
    groups: Sequence[RankingGroup], metric: str, includes_method: Callable[[str], bool]
) -> Iterator[Table]:
    """Yield a table of `metric` for each of `groups` that has periods. `includes_method` filters its rows."""
    for group in groups:
        by_method: dict[tuple[str, str], list[DriftSummary]] = {}
        for summary in iterate_drift_summaries(group, metric):
            if includes_method(summary.method):
                by_method.setdefault((summary.target, summary.method), []).append(summary)
        display_names = create_display_names(method.name for method in group.methods)
        rows = [
            (
                target,
                display_names[method],
                str(summaries[0].periods) + ("" if summaries[0].evenly_spaced else ", unevenly spaced"),
                format_number(fmean(float("nan") if item.aut is None else item.aut for item in summaries)),
                format_number(fmean(item.worst for item in summaries)),
                mode(item.worst_period for item in summaries),
            )
            for (target, method), summaries in by_method.items()
            if len(summaries) == len(group.seeds)
        ]
        if rows:
            key = group.key
            title = ", ".join(
                filter(
                    None,
                    (format_scenario(key), *list_qualifiers(key), key.variant, "SYNTHETIC" * key.synthetic),
                )
            )
            yield Table(
                f"{key.study}: {group.settings.metrics[metric].title} over time ({title})",
                ("Dataset", "Method", "Periods", "AUT", "Worst", "Usually in"),
                rows,
                [
                    "Means over seeds. AUT (area under time) is the trapezoid mean, which treats the "
                    "periods as evenly spaced."
                ],
            )
