"""Size limits of the site. Each is a count, never a time, so that equal results give an equal site."""

import warnings
from collections.abc import Sequence

from tanbench.stats.ranking import MAX_TIE_CANDIDATES
from tanbench.stats.ranking_groups import RankingGroup

STUDY_HINT = "Build the site with --study to see others."
METHOD_HINT = "Build the site with --method to see others."

MAX_GROUPS = 300
#: The first studies get findings, and every figure of their main board.
MAX_FEATURED_STUDIES = 24
#: The default number of other figures.
MAX_FIGURES = 48
#: Method pages, and dataset pages.
MAX_PAGES = 500
#: Rows of a ranking, and of a per-task detail table.
MAX_ROWS, MAX_DETAIL_ROWS = 200, 1500
#: Rows of the method-by-task table, which has every task.
MAX_GRID_ROWS = 80
#: Tables of recall by family, per ranking group.
MAX_FAMILY_TABLES = 24
#: Per-seed points in a ranking row.
MAX_SEEDS = 40
#: On the front page: rows of the main board, and boards per study.
MAX_SUMMARY_ROWS, MAX_SUMMARY_BOARDS = 8, 3
#: The cost limit for ranking by all metrics. Ranking one cell once costs 1.
_MAX_RANKING_COST = 1_100_000


class SiteLimitWarning(UserWarning):
    """Tells whoever builds a site that it omits something, and which option shows it."""


def compute_max_metric_count(groups: Sequence[RankingGroup]) -> int:
    """Return the number of metrics by which all `groups` can be ranked within the cost limit."""

    def estimate_cost(group: RankingGroup) -> int:
        method_count, task_count, _ = group.index.shape
        return (
            200
            + group.index.size
            + 40 * min(method_count, MAX_TIE_CANDIDATES)
            + 8 * method_count * task_count
        )

    return max(1, _MAX_RANKING_COST // max(1, sum(map(estimate_cost, groups))))


def report_truncation(shown_count: int, total_count: int, noun: str, hint: str) -> list[str]:
    """Return a note for visitors if only `shown_count` of `total_count` `noun` are shown.

    `hint` says how to get the others. Only the site's builder can follow it, so it goes into a warning.
    """
    if shown_count >= total_count:
        return []
    note = f"Only {shown_count:,} of {total_count:,} {noun} are shown."
    warnings.warn(f"{note} {hint}", SiteLimitWarning, stacklevel=1)
    return [note]
