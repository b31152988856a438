"""Pairs each method with its controls, and tests the differences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tanbench.api import Floats, Integers
from tanbench.protocol.outcomes import to_optional_float
from tanbench.stats.rank_tests import compute_wilcoxon_p
from tanbench.stats.ranking_groups import GroupMethod, GroupTask, RankingGroup
from tanbench.stats.significance import Estimate, adjust_holm
from tanbench.stats.verdicts import compute_verdicts


@dataclass(frozen=True)
class Comparison:
    """`method` minus `control`, paired by seed."""

    #: None for the mean over a group's tasks.
    task: GroupTask | None
    method: str
    control: str
    seeds: int
    difference: float
    low: float | None
    high: float | None
    std: float | None
    p: float | None
    p_holm: float | None
    wilcoxon_p: float | None
    verdict: str
    seeds_needed: int | None

    @property
    def task_name(self) -> str:
        """The name of its task, or of the mean."""
        return self.task.name if self.task else "mean over tasks"


def decide_differences(
    group: RankingGroup, metric: str, estimate: Estimate, *, adjusts_over_tasks: bool
) -> tuple[Floats, NDArray[np.str_], Integers]:
    """Return the adjusted p-values, verdicts and seeds needed for the differences in `metric` of `group`.

    These and `estimate` are by pair and task. Holm's family is a task's pairs, or a pair's tasks if
    `adjusts_over_tasks`.
    """
    settings, indices = group.settings, np.indices(estimate.mean.shape)
    sign = 1 if settings.metrics[metric].greater_is_better else -1
    # The family must be on the first axis.
    family = estimate[tuple(indices.transpose(0, 2, 1) if adjusts_over_tasks else indices)]
    p_holm = adjust_holm(family.p)
    verdicts, seeds_needed = compute_verdicts(family, p_holm, sign, settings.equivalence_margin)
    return (p_holm.T, verdicts.T, seeds_needed.T) if adjusts_over_tasks else (p_holm, verdicts, seeds_needed)


def create_comparisons(
    group: RankingGroup,
    metric: str,
    pairs: Sequence[tuple[int, int]],
    tasks: Sequence[GroupTask | None],
    estimate: Estimate,
    differences: Floats,
    *,
    adjusts_over_tasks: bool = False,
) -> list[Comparison]:
    """Test `metric` for the `pairs` of methods of `group`, on each of `tasks`.

    `estimate` is by pair and task, and `differences` by seed too. Holm's family is a task's pairs, or a
    pair's tasks if `adjusts_over_tasks`.
    """
    p, margin = estimate.p, estimate.margin
    p_holm, verdicts, seeds_needed = decide_differences(
        group, metric, estimate, adjusts_over_tasks=adjusts_over_tasks
    )
    low, high = estimate.mean - margin, estimate.mean + margin
    return [
        Comparison(
            tasks[task],
            group.methods[pairs[pair][0]].name,
            group.methods[pairs[pair][1]].name,
            int(estimate.seeds[pair, task]),
            float(estimate.mean[pair, task]),
            to_optional_float(low[pair, task]),
            to_optional_float(high[pair, task]),
            to_optional_float(estimate.std[pair, task]),
            to_optional_float(p[pair, task]),
            to_optional_float(p_holm[pair, task]),
            to_optional_float(compute_wilcoxon_p(differences[pair, task])),
            str(verdicts[pair, task]),
            int(seeds_needed[pair, task]) or None,
        )
        for task, pair in np.argwhere(estimate.seeds.T > 0).tolist()
    ]


def iterate_control_pairs(group: RankingGroup) -> Iterator[tuple[int, int]]:
    """Yield the index of each method of `group` with that of each of its controls."""
    controls: defaultdict[tuple[str, str], list[tuple[int, GroupMethod]]] = defaultdict(list)
    first_mapper_indices = {}
    for index, method in enumerate(group.methods):
        if method.control_adapter or method.control_selector or method.control_strategy:
            controls[method.settings["classifier"], method.mapper].append((index, method))
        if method.mapper == group.key.mapper:
            first_mapper_indices[tuple(method.settings.values())] = index
    for index, method in enumerate(group.methods):
        if method.track == group.key.track:
            for control in _find_controls(method, controls[method.settings["classifier"], method.mapper]):
                yield index, control
            if (
                method.mapper != group.key.mapper
                and (key := tuple(method.settings.values())) in first_mapper_indices
            ):
                yield index, first_mapper_indices[key]


def _find_controls(method: GroupMethod, candidates: list[tuple[int, GroupMethod]]) -> Iterator[int]:
    """Yield those of `candidates`, which have the classifier of `method`, that are its controls."""

    def matches(other: GroupMethod, *kinds: str) -> bool:
        return all(other.settings[kind] == method.settings[kind] for kind in kinds)

    if not method.control_adapter:
        adapter_controls = [
            (index, other)
            for index, other in candidates
            if other.control_adapter
            and (other.adapter_sees == "budget") == (method.adapter_sees == "budget")
            and matches(other, "strategy")
        ]
        # The same selector if the control has it, and else the control selector.
        same_selector = [index for index, other in adapter_controls if matches(other, "selector")]
        yield from (same_selector or [index for index, other in adapter_controls if other.control_selector])[
            :1
        ]
    if not method.control_selector:
        yield from (
            index
            for index, other in candidates
            if other.control_selector and matches(other, "adapter", "strategy")
        )
    if method.strategy and not method.control_strategy:
        yield from (
            index
            for index, other in candidates
            if other.control_strategy and matches(other, "adapter", "selector")
        )
