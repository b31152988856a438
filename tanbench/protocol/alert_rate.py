"""Converts an alert rate on test rows to alerts per day on the whole traffic."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from tanbench.api import Floats, Integers, Mask, Subset
from tanbench.data.sample_cache import SampleInfo, SampleSet
from tanbench.data.table_cache import TableSummary
from tanbench.protocol.subsets import SampleSubset, get_population, select_captures

#: Captures less than this far apart are one recording, and the time between them counts.
_MAX_GAP_SECONDS = 3600


def compute_recorded_days(
    info: SampleInfo | TableSummary,
    captures: Collection[str] | None = None,
    time_range: tuple[float, float] | None = None,
) -> float | None:
    """Return how long the `captures` of `info` (by default, all) were recording within `time_range`.

    Returns None if their rows have no times.
    """
    names = info.captures if captures is None else captures
    if not all(name in info.spans for name in names):
        return None
    lower, upper = time_range or (-np.inf, np.inf)
    seconds, latest_end = 0.0, -np.inf
    for start, end in sorted(info.spans[name] for name in names):
        counted_from = latest_end if start - latest_end < _MAX_GAP_SECONDS else start
        seconds += max(0, min(end, upper) - max(counted_from, lower))
        latest_end = max(latest_end, end)
    return seconds / 86400 or None


def compute_alerts_per_day(test: SampleSubset, y: Integers, alerts: Mask) -> float | None:
    """Extrapolate the `alerts` of `test`, whose labels are `y`, to all the traffic that it was drawn from."""
    subset = test.subset
    if subset.families is not None or subset.exclude_families:
        return None
    if (traffic := _measure_traffic(test.samples, get_population(subset))) is None:
        return None
    weights, row_count, days = traffic
    return float(np.average(alerts, weights=weights[y]) * row_count / days)


@lru_cache(maxsize=1024)
def _measure_traffic(samples: SampleSet, population: Subset) -> tuple[Floats, float, float] | None:
    """Return each class's weight, the weighted row count and the days of `population`. None without times."""
    indices = np.flatnonzero(select_captures(samples, population))
    captures = [samples.info.captures[index] for index in indices]
    if (days := compute_recorded_days(samples.info, captures, population.time_range)) is None:
        return None
    kept, available = (
        counts[indices].sum(axis=0) for counts in (samples.capture_counts, samples.available_counts)
    )
    # The weights undo any change that `max_rows` made to the prevalence.
    weights = available / np.maximum(kept, 1)
    return weights, float(weights @ SampleSubset(samples, 0, population).counts), days
