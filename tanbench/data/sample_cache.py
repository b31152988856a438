"""A dataset after its mapper: written once, then shared between processes by memory map."""

import hashlib
import json
import math
import mmap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tanbench.api import TIME, DataError, Integers, Mask, Streams
from tanbench.data.datasets import Dataset
from tanbench.data.feature_extraction import MappedChunk, hash_rows, map_table, validate_mapper_input
from tanbench.data.table_cache import Table, wrap_dataset_errors
from tanbench.registry import PluginConfig, Registry
from tanbench.utils.filesystem import (
    atomic_path,
    has_checksums,
    remove_path,
    verify_checksums,
    write_checksums,
)
from tanbench.utils.hashing import compute_cache_key, hash_values

#: `max_rows` keeps at least this many samples of each class that has them.
MIN_CLASS_SAMPLES = 500
#: Raise it when the samples of an unchanged table and mapper change.
SAMPLING_VERSION = 1
#: Where each sample came from, for SQL.
ROWS_FILE = "rows.parquet"
#: Names the table that the samples were made from.
TABLE_FILE = "table"
#: The name of `SampleInfo.max_overlap` on disk.
_OVERLAP_FIELD = "reach"
_COLUMN_TYPES = {"x": "f8", "attack": "i1", "family": "i4", "capture": "i4", TIME: "f8", "vector": "u8"}


@dataclass(frozen=True)
class SampleInfo:
    """What is known of the samples without opening them."""

    #: Of the samples themselves, so that it is the same on any machine that computes the same features.
    key: str
    features: list[str]
    labelled: bool
    #: Benign and attack samples by capture, after and before `max_rows`. Unlabelled ones count as benign.
    counts: list[list[int]]
    available: list[list[int]]
    captures: list[str]
    families: list[str]
    spans: dict[str, tuple[float, float]]
    #: Samples without a time, where file order is not time order.
    untimed: int
    #: How many of the samples after a sample can share a table row with it.
    max_overlap: int
    dropped: dict[str, int]
    #: The dataset's `seed_name` key, if it is set. `key` then covers it.
    seed_name: str | None = None


class SampleSet:
    """The samples in one cache directory. It pickles as its name and directory alone."""

    def __init__(self, name: str, directory: Path) -> None:
        """Open the samples in `directory`, as the dataset `name`."""
        self.name, self.directory = name, directory
        values = json.loads((directory / "info.json").read_text())
        self.info = SampleInfo(max_overlap=values.pop(_OVERLAP_FIELD), **values)
        self.seed_name = self.info.seed_name or name
        self.totals: tuple[int, int] = tuple(np.sum(self.info.counts, axis=0).tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return open_samples, (self.name, self.directory)

    def __len__(self) -> int:
        return sum(self.totals)

    @cached_property
    def capture_indices(self) -> dict[str, int]:
        """The index of each capture, by its name."""
        return {name: index for index, name in enumerate(self.info.captures)}

    @cached_property
    def capture_counts(self) -> Integers:
        """`info.counts`, as an array."""
        return np.array(self.info.counts)

    @cached_property
    def available_counts(self) -> Integers:
        """`info.available`, as an array."""
        return np.array(self.info.available)

    def column(self, name: str) -> NDArray[Any]:
        """Return the column `name`: x, attack, family, capture, time or vector.

        A large column's pages are released with the array.
        """
        return self._open_columns[name] if len(self) < 50_000 else self._map_column(name)

    @cached_property
    def _open_columns(self) -> dict[str, NDArray[Any]]:
        return {name: self._map_column(name) for name in _COLUMN_TYPES}

    def _map_column(self, name: str) -> NDArray[Any]:
        shape = (len(self), len(self.info.features)) if name == "x" else (len(self),)
        # np.memmap also resolves the path, which takes several times as long as mapping the file. It keeps
        # a file descriptor too, of which a process that runs many suites would exhaust its limit.
        with (self.directory / name).open("rb", buffering=0) as file:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return np.frombuffer(buffer, _COLUMN_TYPES[name], math.prod(shape)).reshape(shape)

    def has_same_rows(self, other: SampleSet) -> bool:
        """Return whether `other` differs in its features alone, so that every split gives equal rows."""
        return self.info.max_overlap == other.info.max_overlap and pq.read_table(
            self.directory / ROWS_FILE
        ).equals(pq.read_table(other.directory / ROWS_FILE))

    def sort_by_time(self, rows: Integers) -> Integers:
        """Return the ascending `rows` ordered by capture, and then by time."""
        return rows[np.lexsort((self.column(TIME)[rows], self.column("capture")[rows]))]


@lru_cache(maxsize=32)
def open_samples(name: str, directory: Path) -> SampleSet:
    """Return the one `SampleSet` that this process has for `name` and `directory`."""
    return SampleSet(name, directory)


def are_samples_intact(directory: Path) -> bool:
    """Return whether `directory` holds undamaged samples. Those of format 1 have only their sizes checked."""
    if has_checksums(directory):
        return verify_checksums(directory)
    try:
        samples = SampleSet("", directory)
        lengths = {len(samples.column(name)) for name in _COLUMN_TYPES}
        return lengths == {pq.read_metadata(directory / ROWS_FILE).num_rows}
    except OSError, ValueError, LookupError, TypeError:
        return False


def load_samples(
    dataset: Dataset,
    table: Table,
    mapper: PluginConfig,
    registry: Registry,
    cache_directory: Path,
    *,
    force: bool = False,
) -> SampleSet:
    """Return what `mapper`, from `registry`, makes of the `table` of `dataset`.

    The copy in `cache_directory` is used unless it is damaged, or `force` is set.
    """
    max_rows, table_key = dataset.options.max_rows, table.directory.name
    seed_name = dataset.options.seed_name
    directory = cache_directory / compute_cache_key(
        table_key,
        mapper.key,
        max_rows,
        max_rows and dataset.name,
        SAMPLING_VERSION,
        *filter(None, [seed_name]),
    )
    if force or not verify_checksums(directory):
        spec, params = mapper.resolve(registry)
        with (
            wrap_dataset_errors(dataset, f"the mapper {mapper.name!r}"),
            atomic_path(directory) as temporary_path,
        ):
            validate_mapper_input(table.summary, spec, params)
            temporary_path.mkdir()
            chunks, available = map_table(table, spec, params, check_locality=True), None
            if max_rows:
                labels = [(chunk.columns["capture"], chunk.columns["attack"]) for chunk in chunks]
                capture, attack = map(np.concatenate, zip(*labels, strict=True))
                available = _count_by_capture(table, capture, attack)
                is_kept = _draw_stratified(attack, max_rows, Streams((dataset.seed_name,)))
                chunks = _filter_chunks(map_table(table, spec, params), is_kept)
            info = asdict(_write_samples(chunks, table, temporary_path, available))
            if seed_name:
                info |= {"key": hash_values(info["key"], seed_name), "seed_name": seed_name}
            info[_OVERLAP_FIELD] = info.pop("max_overlap")
            (temporary_path / "info.json").write_text(json.dumps(info))
            (temporary_path / TABLE_FILE).write_text(table_key)
            write_checksums(temporary_path)
            if force or not verify_checksums(directory):
                remove_path(directory)
        open_samples.cache_clear()
    return open_samples(dataset.name, directory)


def _count_by_capture(table: Table, capture: Integers, attack: Integers) -> Integers:
    return np.bincount(2 * capture + attack, minlength=2 * len(table.summary.captures)).reshape(-1, 2)


def _draw_stratified(attack: Integers, max_rows: int, streams: Streams) -> Mask:
    """Return a stratified sample. What the minimum adds to the rarer class is taken from the other."""
    rare, common = sorted((np.flatnonzero(attack == label) for label in (0, 1)), key=len)
    rare_count = min(len(rare), max(MIN_CLASS_SAMPLES, round(max_rows * len(rare) / max(len(attack), 1))))
    common_count = max(max_rows - rare_count, MIN_CLASS_SAMPLES if len(rare) else 0)
    is_kept, rng = np.zeros(len(attack), bool), streams.generator("max_rows")
    for rows, count in ((rare, rare_count), (common, common_count)):
        is_kept[rng.permutation(rows)[:count]] = True
    return is_kept


def _filter_chunks(chunks: Iterable[MappedChunk], is_kept: Mask) -> Iterator[MappedChunk]:
    for chunk in chunks:
        mask, is_kept = is_kept[: len(chunk.x)], is_kept[len(chunk.x) :]
        yield replace(
            chunk, x=chunk.x[mask], columns={name: values[mask] for name, values in chunk.columns.items()}
        )


def _write_samples(
    chunks: Iterable[MappedChunk], table: Table, directory: Path, available: Integers | None
) -> SampleInfo:
    summary = table.summary
    hashes = {name: hashlib.sha256() for name in _COLUMN_TYPES if name != "vector"}
    counts = np.zeros((len(summary.captures), 2), np.int64)
    dropped: Counter[str] = Counter()
    features: list[str] = []
    max_overlap = untimed = 0
    writer = None
    for chunk in chunks:
        if features and chunk.features != features:
            raise ValueError("its features differ from one chunk of rows to the next")
        features, max_overlap, start = chunk.features, max(max_overlap, chunk.max_overlap), int(counts.sum())
        dropped.update(chunk.dropped)
        counts += _count_by_capture(table, chunk.columns["capture"], chunk.columns["attack"])
        missing = np.isnan(chunk.columns[TIME])
        untimed += int(missing.sum())
        time = np.where(missing, np.nan, chunk.columns[TIME])
        columns = chunk.columns | {"x": chunk.x, "vector": hash_rows(chunk.x), TIME: time}
        for name, dtype in _COLUMN_TYPES.items():
            values = np.ascontiguousarray(columns[name], dtype).ravel()
            with (directory / name).open("ab") as file:
                file.write(values.data)
            if name in hashes:
                hashes[name].update(values.data)
        rows = pa.table(
            {
                "sample": np.arange(start, start + len(chunk.x)),
                TIME: pa.array(time, mask=missing),
                "file": pa.DictionaryArray.from_arrays(columns["file"], summary.files),
                "row": columns["row"],
                "capture": pa.DictionaryArray.from_arrays(columns["capture"], list(summary.captures)),
                "attack": pa.array(columns["attack"] > 0, mask=np.full(len(time), summary.attacks is None)),
            }
        )
        writer = writer or pq.ParquetWriter(
            directory / ROWS_FILE, rows.schema, use_dictionary=["file", "capture"]
        )
        writer.write_table(rows)
    if writer:
        writer.close()
    if not counts.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items() if count)
        raise DataError(f"the mapper made no samples of its {summary.rows_kept:,} rows ({reasons}).")
    labelled, before = summary.attacks is not None, (counts if available is None else available).tolist()
    content = [value.hexdigest() for value in hashes.values()]
    return SampleInfo(
        key=hash_values(content, features, labelled, before, [name.casefold() for name in summary.families]),
        features=features,
        labelled=labelled,
        counts=counts.tolist(),
        available=before,
        captures=list(summary.captures),
        families=list(summary.families),
        spans=summary.spans,
        untimed=0 if "gap" in summary.fields else untimed,
        max_overlap=max_overlap,
        dropped=dict(+dropped),
    )
