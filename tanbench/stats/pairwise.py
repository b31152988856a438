"""Tests many pairs of methods at once, each as `tanbench compare` tests it alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tanbench.api import Floats, Integers
from tanbench.protocol.methods import Track
from tanbench.stats.comparisons import decide_differences
from tanbench.stats.estimation import Estimator
from tanbench.stats.ranking import Ranking
from tanbench.stats.ties import Pairs

#: Paired cells per batch, which bounds the memory of their jackknife terms.
_BATCH_CELL_COUNT = 50_000


@dataclass(frozen=True)
class PairTests:
    """First method minus second. Each array is by pair and task, with the mean over tasks last."""

    pairs: Pairs
    #: The number of paired seeds. It is 0 where there is no test.
    seeds: Integers
    difference: Floats
    #: Half the width of the 95% interval.
    margin: Floats
    #: Holm's family is a pair's tasks. The mean is tested alone.
    p_holm: Floats
    verdicts: NDArray[np.str_]
    seeds_needed: Integers


def iterate_pair_tests(ranking: Ranking, pairs: Pairs) -> Iterator[PairTests]:
    """Yield the tests of `pairs` of method indices of `ranking`, in batches of any order."""
    group = ranking.group
    # The variance formula depends on the track, and two controls may see less than their group's track.
    pairs_by_track = defaultdict(list)
    for pair in pairs:
        tracks = (group.methods[index].track for index in pair)
        pairs_by_track[max(tracks, key=get_args(Track).index)].append(pair)
    batch_size = max(1, _BATCH_CELL_COUNT // group.index[0].size)
    for track, track_pairs in pairs_by_track.items():
        estimator = Estimator(replace(group, key=replace(group.key, track=track)), ranking.metric)
        for batch in batched(track_pairs, batch_size, strict=False):
            yield _test_pairs(ranking, estimator, batch)


def _test_pairs(ranking: Ranking, estimator: Estimator, pairs: Pairs) -> PairTests:
    first, second = map(list, zip(*pairs, strict=True))
    by_task, mean = estimator.estimate_by_task(first, second), estimator.estimate_mean(first, second)[:, None]
    is_complete = (ranking.coverage[first] == 1) & (ranking.coverage[second] == 1)
    task_arrays, mean_arrays = (
        (
            estimate.seeds,
            estimate.mean,
            estimate.margin,
            *decide_differences(ranking.group, ranking.metric, estimate, adjusts_over_tasks=True),
        )
        for estimate in (by_task, replace(mean, seeds=mean.seeds * is_complete[:, None]))
    )
    arrays: list[NDArray[Any]] = [np.hstack(parts) for parts in zip(task_arrays, mean_arrays, strict=True)]
    return PairTests(pairs, *arrays)
