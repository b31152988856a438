"""Recall by attack family: one table per target of a board."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tanbench.api import Floats, Integers
from tanbench.report.site.heat_cells import INCOMPLETE_FLAG, HeatCell, create_heat_cell
from tanbench.report.tables import format_number
from tanbench.stats.ranking_groups import RankingGroup
from tanbench.stats.significance import compute_mean

MAX_FAMILY_COUNT = 40


@dataclass(frozen=True)
class FamilyTable:
    """The methods' recall on the attack families of one target."""

    target: str
    #: The mean number of test rows of each displayed family, largest first.
    row_counts: dict[str, int]
    family_count: int
    #: By method index: its FPR on the target, and its recall on each family.
    rows: dict[int, tuple[str, list[HeatCell]]]


def iterate_family_tables(
    group: RankingGroup, family_counts: pa.ListArray, method_indices: Sequence[int]
) -> Iterator[FamilyTable]:
    """Yield a table of `method_indices` for each target of `group` that has several attack families.

    `family_counts` is the snapshot's. A recall is a mean over seeds, then over tasks that have the family.
    """
    for target in sorted({task.target for task in group.tasks}) if method_indices else ():
        indices = np.ix_(method_indices, np.flatnonzero([task.target == target for task in group.tasks]))
        is_ok = group.ok[indices]
        counts = _read_counts(family_counts, np.where(is_ok, group.index[indices], -1))
        if counts is None or counts["family"].nunique() < 2:
            continue
        supports = counts.groupby("family")["support"].mean().sort_values(ascending=False, kind="stable")
        displayed = supports.iloc[:MAX_FAMILY_COUNT]
        recalls = _average_recalls(counts, list(displayed.index), len(method_indices))
        fprs = compute_mean(compute_mean(group.get_values("fpr")[indices]))
        flags = np.where(is_ok.all(axis=(1, 2)), "", INCOMPLETE_FLAG)
        yield FamilyTable(
            target,
            {str(family): round(support) for family, support in displayed.items()},
            len(supports),
            {
                index: (format_number(fpr), [create_heat_cell(recall, (0, 1), flag) for recall in row])
                for index, fpr, row, flag in zip(
                    method_indices, fprs.tolist(), recalls.tolist(), flags.tolist(), strict=True
                )
            },
        )


def _read_counts(family_counts: pa.ListArray, rows: Integers) -> pd.DataFrame | None:
    """Return the `family_counts` of `rows` (method, task, seed), or None if there are none. -1 is no cell."""
    methods, tasks, _ = np.nonzero(rows >= 0)
    lists = family_counts.take(rows[rows >= 0])
    if not len(cell_indices := pc.list_parent_indices(lists).to_numpy()):
        return None
    counts = pa.Table.from_struct_array(lists.flatten()).to_pandas()
    return counts.assign(method=methods[cell_indices], task=tasks[cell_indices])


def _average_recalls(counts: pd.DataFrame, families: list[str], method_count: int) -> Floats:
    """Return the recall in `counts`, by method (of `method_count`) and by each of `families`."""
    recalls = counts.assign(recall=counts["caught"] / counts["support"])
    by_task = recalls.groupby(["method", "family", "task"])["recall"].mean()
    means = by_task.groupby(["method", "family"]).mean()
    index = pd.MultiIndex.from_product([range(method_count), families])
    return means.reindex(index).to_numpy().reshape(method_count, len(families))
