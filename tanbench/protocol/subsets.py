"""Resolves declared subsets to rows, lazily: planning reads no rows that it does not need."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from tanbench.api import TIME, Integers, Mask, Split, Streams, Subset
from tanbench.data.sample_cache import SampleSet
from tanbench.protocol.splits import PARTITIONS, assign_partitions, compute_partition_sizes, find_overlaps
from tanbench.protocol.versions import SPLIT_VERSION
from tanbench.utils.hashing import compute_cache_key

#: Benign and attack samples.
ClassCounts = tuple[int, int]
#: A job reads each subset several times. Those of larger datasets are recomputed, to save memory.
_MAX_CACHED_SAMPLES = 200_000


@dataclass(frozen=True, eq=False)
class SampleSubset:
    """A subset of `samples` for one seed. Its `subset` has a `split` if it has a `partition`."""

    samples: SampleSet
    seed: int
    subset: Subset

    @cached_property
    def key(self) -> str:
        """Equal for equal rows of equal samples."""
        return f"{compute_subset_key(self.samples, self.subset, type(self.subset.size).__name__)} {self.seed}"

    @cached_property
    def counts(self) -> ClassCounts:
        """The number of benign and attack samples."""
        subset = self.subset
        if subset.size is not None:
            benign, attack = self.modify(size=None).counts
            return _get_subsample_size(benign, subset.size), _get_subsample_size(attack, subset.size)
        if _filters_families(subset) or subset.time_range or (subset.split and subset.split.by != "row"):
            return _count_classes(self.samples, self.seed, subset)
        benign, attack = self.samples.totals
        if subset.captures is not None or subset.exclude_captures:
            benign, attack = _count_captures(self.samples, subset.captures, subset.exclude_captures)
        if subset.split is None:
            return benign, attack
        index, fractions = PARTITIONS.index(subset.partition), subset.split.fractions
        benign, attack = (compute_partition_sizes(count, fractions)[index] for count in (benign, attack))
        return benign, attack

    def __len__(self) -> int:
        return sum(self.counts)

    def __bool__(self) -> bool:
        return True

    def modify(self, **changes: object) -> SampleSubset:
        """Return the subset whose declaration differs by `changes`."""
        return SampleSubset(self.samples, self.seed, replace(self.subset, **changes))  # type: ignore[arg-type]

    def rows(self) -> Integers:
        """Return the indices of its samples, ascending. The array is read-only."""
        return _get_cached_rows(self) if len(self.samples) < _MAX_CACHED_SAMPLES else _compute_rows(self)


def _compute_rows(selection: SampleSubset) -> Integers:
    samples, subset, seed = selection.samples, selection.subset, selection.seed
    if subset.split is None:
        rows = _select_population(samples, subset)
    else:
        partitions = _get_partitions(samples, get_population(subset), subset.split, seed)
        rows = np.flatnonzero(partitions == PARTITIONS.index(subset.partition))
    if _filters_families(subset):
        is_kept = _select_families(samples, subset)[samples.column("family")[rows]]
        rows = rows[is_kept | (samples.column("attack")[rows] == 0)]
    if subset.size is not None:
        rows = Streams((seed, samples.seed_name)).generator("budget").permutation(rows)
        classes = [rows[samples.column("attack")[rows] == label] for label in (0, 1)]
        subsamples = [members[: _get_subsample_size(len(members), subset.size)] for members in classes]
        rows = np.sort(np.concatenate(subsamples))
    rows.flags.writeable = False
    return rows


_get_cached_rows = lru_cache(maxsize=16)(_compute_rows)


def get_population(subset: Subset) -> Subset:
    """Return `subset` with only the filters that apply before its split."""
    return Subset(
        subset.dataset,
        captures=subset.captures,
        exclude_captures=subset.exclude_captures,
        time_range=subset.time_range,
    )


@lru_cache(maxsize=16_384)
def compute_subset_key(samples: SampleSet, subset: Subset, _size_type: str) -> str:
    """Return the key of `subset` of `samples`. `_size_type` keeps the sizes 1 and 1.0 apart in the cache."""
    declared = vars(subset) | {"split": subset.split and subset.split.key}
    return compute_cache_key(samples.info.key, declared, SPLIT_VERSION)


def _get_subsample_size(count: int, size: int | float) -> int:
    return min(count, size if isinstance(size, int) else max(1, round(size * count)))


def _filters_families(subset: Subset) -> bool:
    return subset.families is not None or bool(subset.exclude_families)


def _select_families(samples: SampleSet, subset: Subset) -> Mask:
    included, excluded = subset.families, subset.exclude_families
    return np.array(
        [(included is None or name in included) and name not in excluded for name in samples.info.families]
    )


def select_captures(samples: SampleSet, subset: Subset) -> Mask:
    """Return which of the captures of `samples` are kept by `subset`."""
    indices = samples.capture_indices
    is_kept = np.full(len(samples.info.captures), subset.captures is None)
    is_kept[[indices[name] for name in subset.captures or () if name in indices]] = True
    is_kept[[indices[name] for name in subset.exclude_captures if name in indices]] = False
    return is_kept


def _count_captures(
    samples: SampleSet, included: tuple[str, ...] | None, excluded: tuple[str, ...]
) -> ClassCounts:
    """Return the counts of the captures `included` and not `excluded`, reading only those that are named."""
    indices, names = samples.capture_indices, set(excluded) if included is None else {*included} - {*excluded}
    counts = samples.capture_counts[[indices[name] for name in names if name in indices]].sum(axis=0)
    benign, attack = (samples.totals - counts if included is None else counts).tolist()
    return benign, attack


@lru_cache(maxsize=2)
def _sort_by_column(samples: SampleSet, name: str) -> Integers:
    return np.argsort(samples.column(name), kind="stable")


def _find_rows_in_range(samples: SampleSet, name: str, lower: float, upper: float) -> Integers:
    """Return the rows whose column `name` is in [`lower`, `upper`), by binary search, in order of value."""
    column, order = samples.column(name), _sort_by_column(samples, name)
    start, end = np.searchsorted(column, np.array([lower, upper], column.dtype), sorter=order)
    return order[start:end]


def _select_population(samples: SampleSet, subset: Subset) -> Integers:
    """Return the ascending rows in the captures and the time range of `subset`.

    A scenario has a task per capture or period, so selecting one must not scan every row.
    """
    is_kept = select_captures(samples, subset)
    if subset.time_range:
        rows = np.sort(_find_rows_in_range(samples, TIME, *subset.time_range))
        rows = rows[is_kept[samples.column("capture")[rows]]]
        if not samples.info.max_overlap:
            return rows
        mask = np.zeros(len(samples), bool)
        mask[rows] = True
        return rows[~find_overlaps(samples, mask)[rows]]
    if is_kept.all():
        return np.arange(len(samples))
    if np.count_nonzero(is_kept) == 1:
        index = int(is_kept.argmax())
        return _find_rows_in_range(samples, "capture", index, index + 1)
    return np.flatnonzero(is_kept[samples.column("capture")])


@lru_cache(maxsize=8)
def _get_partitions(samples: SampleSet, population: Subset, split: Split, seed: int) -> NDArray[np.int8]:
    return assign_partitions(samples, split, seed, _select_population(samples, population))


def _count_classes(samples: SampleSet, seed: int, subset: Subset) -> ClassCounts:
    # The rows depend on the seed through a random split alone.
    seed = seed if subset.split and subset.split.by != "time" else 0
    by_family = _filters_families(subset)
    counts = _count_partitions(samples, get_population(subset), subset.split, seed, by_family=by_family)
    benign, attack = counts[PARTITIONS.index(subset.partition) if subset.split else 0].T
    return int(benign.sum()), int((attack[_select_families(samples, subset)] if by_family else attack).sum())


@lru_cache(maxsize=16_384)
def _count_partitions(
    samples: SampleSet, population: Subset, split: Split | None, seed: int, *, by_family: bool
) -> Integers:
    """Return the row counts of `population` by partition, family and class.

    Without a `split`, every row is in partition 0. Without `by_family`, every row is in family 0.
    """
    rows = _select_population(samples, population)
    family_count = len(samples.info.families) if by_family else 1
    slots = samples.column("attack")[rows].astype(np.intp)
    if by_family:
        slots += 2 * samples.column("family")[rows]
    if split:
        partitions = _get_partitions(samples, population, split, seed)[rows].astype(np.intp)
        slots = (slots + 2 * family_count * partitions)[partitions >= 0]
    return np.bincount(slots, minlength=len(PARTITIONS) * family_count * 2).reshape(-1, family_count, 2)
