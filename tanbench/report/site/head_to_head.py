"""The data of a board's head-to-head table: one script per metric, which the page loads on demand."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, isnan

import numpy as np

from tanbench.api import Floats
from tanbench.report.leaderboard import format_verdict_text
from tanbench.report.tables import format_number
from tanbench.stats.pairwise import PairTests, iterate_pair_tests
from tanbench.stats.ranking import MAX_TIE_CANDIDATES, Ranking
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import ALPHA, compute_mean

#: The cost limit of a site. Testing one pair on one task, with up to `_UNIT_SEED_COUNT` seeds, costs 1.
_MAX_COST = 350_000
#: Metrics other than the studies' own are added while the total cost stays below this.
_MAX_COST_OF_ALL_METRICS = 200_000
_UNIT_SEED_COUNT = 20
#: The cost of a group and metric, apart from its pairs.
_FIXED_COST = 100
#: Differences are stored as integers, in units of this decimal digit. head_to_head.js has the same value.
_DIGITS = 4


@dataclass(frozen=True)
class PairLimits:
    """How much of each board gets head-to-head data."""

    #: The number of leading methods.
    method_count: int
    metric_count: int


def compute_pair_limits(groups: Sequence[RankingGroup], max_metric_count: int) -> PairLimits:
    """Return the limits that keep `groups` within the cost limit, with at most `max_metric_count` metrics.

    Methods take priority over metrics.
    """
    shapes = [group.index.shape for group in groups if group.key.labelled and len(group.methods) > 1]

    def estimate_cost(max_method_count: int) -> float:
        return sum(
            _FIXED_COST
            + comb(min(methods, max_method_count), 2) * (tasks + 1) * max(1, seeds / _UNIT_SEED_COUNT)
            for methods, tasks, seeds in shapes
        )

    method_count = next((n for n in range(MAX_TIE_CANDIDATES, 2, -1) if estimate_cost(n) <= _MAX_COST), 2)
    cost = max(1, estimate_cost(method_count))
    headline_count = max((len(group.settings.headline_metrics) for group in groups), default=1)
    metric_count = max(1, min(headline_count, _MAX_COST // cost), _MAX_COST_OF_ALL_METRICS // cost)
    return PairLimits(method_count, min(int(metric_count), max_metric_count))


def render_pair_script(ranking: Ranking, names: dict[int, str]) -> bytes:
    """Return a script with the tests in `ranking` of each pair of `names`, which are keyed by method index.

    `pairs["i,j"]` is the i-th of `names` minus the j-th, for i < j. It has a row per task and then one for
    the mean: null, or [difference, low, high, p, index in `verdicts`], followed by both methods' means if
    they may differ from `means`. `tiedInRanking` lists the pairs that differ only when tested alone.
    """
    group, positions = ranking.group, {index: position for position, index in enumerate(names)}
    verdict_indices: dict[str, int] = {}
    means = np.column_stack([compute_mean(ranking.values), ranking.overall.mean])
    entries = {entry.index: entry for entry in ranking.entries}
    pairs, tied_keys = {}, []
    for tests in iterate_pair_tests(ranking, list(combinations(names, 2))):
        for (first, second), rows, mean_p in zip(
            tests.pairs, _encode_tests(tests, verdict_indices), tests.p_holm[:, -1].tolist(), strict=True
        ):
            key = f"{positions[first]},{positions[second]}"
            if min(ranking.coverage[first], ranking.coverage[second]) < 1:
                _append_paired_means(rows, ranking.values[[first, second]])
            if mean_p < ALPHA and entries[first].is_tied_with(entries[second]):
                tied_keys.append(key)
            pairs[key] = rows
    data = {
        "methods": list(names.values()),
        "tasks": [task.name for task in group.tasks],
        "means": [list(map(format_number, means[index].tolist())) for index in names],
        "verdicts": list(verdict_indices),
        "pairs": pairs,
        "tiedInRanking": tied_keys,
    }
    # A page that is opened from disk can load a script, but cannot fetch JSON.
    return f"document.currentScript.pairData = {json.dumps(data, separators=(',', ':'))};\n".encode()


type _Row = list[int | str | None] | None


def _encode_tests(tests: PairTests, verdict_indices: dict[str, int]) -> list[list[_Row]]:
    """Return the rows of each pair of `tests`, and add their verdicts to `verdict_indices`."""

    def to_integer(value: float) -> int | None:
        # The inner call rounds as `format` does.
        return None if isnan(value) else round(round(value, _DIGITS) * 10**_DIGITS)

    def encode_row(seeds: int, difference: float, margin: float, p: float, verdict: str, needed: int) -> _Row:
        if not seeds:
            return None
        text = format_verdict_text(verdict, needed, seeds)
        return [
            *map(to_integer, (difference, difference - margin, difference + margin)),
            format_number(p, ".3g"),
            verdict_indices.setdefault(text, len(verdict_indices)),
        ]

    arrays = (tests.seeds, tests.difference, tests.margin, tests.p_holm, tests.verdicts, tests.seeds_needed)
    return [
        list(map(encode_row, *columns, strict=True))
        for columns in zip(*(array.tolist() for array in arrays), strict=True)
    ]


def _append_paired_means(rows: list[_Row], values: Floats) -> None:
    """Append to each task's entry of `rows` the means of `values` (2, task, seed) over the paired seeds."""
    paired_means = compute_mean(np.where(np.isnan(values).any(axis=0), np.nan, values))
    for row, task_means in zip(rows[:-1], paired_means.T.tolist(), strict=True):
        if row:
            row += map(format_number, task_means)
