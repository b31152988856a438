"""The cache of cleaned tables, with their summaries and fingerprints."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tanbench.api import FLOW_DIRECTIONS, IDENTIFIERS, TIME, DataError, Floats, InputError, Source, Words
from tanbench.data.datasets import Dataset, PluginError
from tanbench.data.row_files import read_batches, write_batches
from tanbench.data.validation import (
    CLEANING_VERSION,
    CleanedRows,
    NoLabelsError,
    ReadStatistics,
    clean_rows,
    is_extra_field,
)
from tanbench.utils.filesystem import atomic_path, remove_path, verify_checksums, write_checksums
from tanbench.utils.hashing import compute_cache_key, hash_values

#: Counts by reason, then by class.
Counts = dict[str, dict[str, int]]
_METADATA_TYPES = {
    "attack": np.int8,
    "family": np.int32,
    "capture": np.int32,
    "file": np.int32,
    "row": np.int64,
}
_ROWS_FILE = "rows.arrow"


@dataclass(frozen=True)
class TableSummary:
    """Metadata and statistics of a cleaned table."""

    kind: str
    #: A hash of the cleaned rows, independent of file format, file name and letter case.
    fingerprint: str
    edition: str | None
    byte_layer: str | None
    fields: list[str]
    rows_kept: int
    #: None if unlabelled.
    attacks: int | None
    dropped: Counts
    repaired: Counts
    #: Sums and counts of zeros, by field.
    sums: dict[str, float]
    zeros: dict[str, int]
    #: Rows by family and by capture, in the order of their codes. Family 0 is "": benign or unlabelled.
    families: dict[str, int]
    captures: dict[str, int]
    #: The start and end time of each capture that has times.
    spans: dict[str, tuple[float, float]]
    files: list[str]
    #: The keys of `IDENTIFIERS` that the table has. Empty unless it was loaded `with_identifiers`.
    identifiers: list[str] = field(default_factory=list)
    #: True if a record counts one direction of a flow.
    one_directional: bool = False
    #: A hash of the `FLOW_DIRECTIONS` fields, which `fingerprint` does not cover. Empty if there are none.
    direction_fingerprint: str = ""
    #: For a dataset that combines others, such as `nf-uq-nids`: the `origin` of each. Otherwise empty.
    recordings: list[str] = field(default_factory=list)
    #: The files that the reader skipped, with the reasons. `Table.skipped_files` is the complete list.
    skipped_files: dict[str, str] = field(default_factory=dict)

    @property
    def rows_read(self) -> int:
        """The number of kept and dropped rows."""
        return self.rows_kept + sum(sum(counts.values()) for counts in self.dropped.values())


@dataclass(frozen=True)
class Table:
    """A cleaned table in the cache."""

    directory: Path
    summary: TableSummary
    #: The reason for each file that was not read, by path.
    skipped_files: dict[str, str] = field(default_factory=dict)

    def chunks(self) -> Iterator[tuple[dict[str, Floats], dict[str, Any]]]:
        """Yield the fields and the metadata columns of consecutive rows.

        The metadata are attack, family, capture, file and row as NumPy arrays, and each key of
        `summary.identifiers` as an Arrow string array.
        """
        for batch in read_batches(self.directory / _ROWS_FILE):
            fields = {name: np.asarray(batch[f"field:{name}"], np.float64) for name in self.summary.fields}
            metadata = {name: np.asarray(batch[name], dtype) for name, dtype in _METADATA_TYPES.items()}
            yield fields, metadata | {key: batch[key] for key in self.summary.identifiers}


@contextmanager
def wrap_dataset_errors(dataset: Dataset, component_name: str = "its plugin") -> Iterator[None]:
    """Add the name of `dataset` to errors. Unexpected exceptions are attributed to `component_name`."""
    try:
        yield
    except DataError as error:
        error.args = (f"dataset {dataset.name!r}: {error}",)
        raise
    except InputError, OSError, MemoryError:
        raise
    except Exception as error:
        raise PluginError(
            f"dataset {dataset.name!r}: {component_name} raised {type(error).__name__}: {error}"
        ) from error


def load_table(
    dataset: Dataset,
    source: Source,
    cache_directory: Path,
    *,
    with_identifiers: bool = False,
    extra_fields: Collection[str] = (),
    force: bool = False,
) -> Table:
    """Return the cleaned table of `dataset`, reading `source` unless `cache_directory` is up to date.

    `with_identifiers` keeps the identifier columns, and `extra_fields` requests exporter-specific fields.
    `force` replaces a cached table, even an intact one.
    """
    skipped_files = source.skipped_files
    source = replace(
        source,
        with_identifiers=with_identifiers or source.with_identifiers,
        extra_fields=extra_fields,
        skipped_files={},
    )
    use_labels, key = _uses_labels(dataset), compute_table_key(dataset, source)
    directory = cache_directory / key
    if force or not verify_checksums(directory):
        with wrap_dataset_errors(dataset), atomic_path(directory) as temporary_path:
            temporary_path.mkdir()
            try:
                _write_table(dataset, source, temporary_path, use_labels=use_labels)
            except NoLabelsError:
                _write_table(dataset, source, temporary_path, use_labels=False)
            if force or not verify_checksums(directory):
                remove_path(directory)
    summary = TableSummary(**json.loads((directory / "summary.json").read_text()))
    return Table(directory, summary, dict(sorted((skipped_files | summary.skipped_files).items())))


def _uses_labels(dataset: Dataset) -> bool:
    return not (dataset.options.ignore_labels or dataset.options.assume_benign)


def compute_table_key(dataset: Dataset, source: Source) -> str:
    """Return a key that changes with the files of `source`, and with how `dataset` reads them."""
    files = (*source.files, *dataset.list_side_files(source.folder))
    return compute_cache_key(
        [(str(file), _get_file_signature(file)) for file in files] or dataset.seed_name,
        dataset.choice.key,
        dataset.options.max_dropped,
        dataset.options.capture_by,
        _uses_labels(dataset),
        source.with_identifiers,
        source.is_partial,
        CLEANING_VERSION,
        *sorted(source.extra_fields),
    )


def _get_file_signature(file: Path) -> tuple[int, ...]:
    """Return values that change with `file`. The change time is included because it cannot be reset."""
    if not file.exists():
        return ()
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


class Codebook:
    """Assigns integer codes to names in order of first occurrence."""

    def __init__(self, *, ignore_case: bool = False, first: Iterable[str] = ()) -> None:
        self._fold = str.casefold if ignore_case else str
        self.names = list(first)
        self._codes = {self._fold(name): code for code, name in enumerate(self.names)}
        self._counts: Counter[int] = Counter()

    def encode(self, words: Words) -> NDArray[np.int32]:
        """Return the code of each row of `words`, adding new names."""
        size = len(words.codes)
        if size and words.codes.min() == words.codes.max():
            return np.full(size, self._add(words.names[words.codes[0]], size), np.int32)
        codes = words.codes.astype(np.intp, copy=False)
        counts = np.bincount(codes, minlength=len(words.names))
        present = np.flatnonzero(counts).tolist()
        if any(self._fold(words.names[index]) not in self._codes for index in present):
            first_rows = np.full(len(counts), size)
            first_rows[codes[::-1]] = np.arange(size - 1, -1, -1)
            present.sort(key=first_rows.item)
        lookup = np.zeros(len(counts), np.int32)
        lookup[present] = [self._add(words.names[index], int(counts[index])) for index in present]
        return lookup.take(codes)

    def _add(self, name: str, row_count: int) -> int:
        code = self._codes.setdefault(self._fold(name), len(self.names))
        self.names += [name] if code == len(self.names) else []
        self._counts[code] += row_count
        return code

    def get_counts(self) -> dict[str, int]:
        """Return the number of encoded rows by name."""
        return {name: self._counts[code] for code, name in enumerate(self.names)}


class _SummaryBuilder:
    """Accumulates a `TableSummary` from consecutive rows."""

    def __init__(self) -> None:
        self.families, self.captures, self.files = (
            Codebook(ignore_case=True, first=[""]),
            Codebook(),
            Codebook(),
        )
        self.fields: list[str] | None = None
        self._hashes: defaultdict[str, Any] = defaultdict(hashlib.sha256)
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._zeros: Counter[str] = Counter()
        self._spans: dict[int, tuple[float, float]] = {}

    def add(self, rows: CleanedRows) -> dict[str, NDArray[Any]]:
        """Add `rows` to the summary, and return their encoded metadata columns."""
        size = len(rows.row)
        # The table has only the fields that every file has.
        self.fields = [
            name for name in (rows.fields if self.fields is None else self.fields) if name in rows.fields
        ]
        metadata: dict[str, NDArray[Any]] = {
            "attack": np.zeros(size, np.int8) if rows.attack is None else rows.attack.astype(np.int8),
            "family": self.families.encode(rows.family),
            "capture": self.captures.encode(rows.capture),
            "file": self.files.encode(Words.repeat(rows.file, size)),
            "row": rows.row.astype(np.int64, copy=False),
        }
        for name in ("family", "capture"):
            self._hashes[f"own:{name}"].update(metadata[name])
        for name, values in rows.fields.items():
            self._hashes[name].update(values)
            self._sums[name] += float(values.sum()) if name != TIME else 0
            self._zeros[name] += int(np.count_nonzero(values == 0))
        if TIME in rows.fields:
            first, last = np.full((2, len(self.captures.names)), np.nan)
            start = end = rows.fields[TIME]
            if "duration_ms" in rows.fields:
                # A flow is logged when it ends, and may have begun long before the log did. Time 0 is unset.
                start = np.where(start > 0, start, np.nan)
                end = start + rows.fields["duration_ms"] / 1000
            if len(rows.capture.names) == 1:
                code = metadata["capture"][0]
                first[code], last[code] = np.fmin.reduce(end), np.fmax.reduce(start)
            else:
                np.fmin.at(first, metadata["capture"], end)
                np.fmax.at(last, metadata["capture"], start)
            for code in np.flatnonzero(np.isfinite(first) & np.isfinite(last)).tolist():
                span_start, span_end = self._spans.get(code, (np.inf, -np.inf))
                self._spans[code] = (float(min(span_start, first[code])), float(max(span_end, last[code])))
        return metadata

    def build(self, kind: str, statistics: ReadStatistics) -> TableSummary:
        fields = [name for name in self.fields or () if name != TIME or self._spans]
        labelled = not statistics.kept["unlabelled"]
        hashes = {
            name: self._hashes[name].hexdigest() for name in sorted([*fields, "own:family", "own:capture"])
        }
        directions = [
            (name, hashes.pop(name)) for name in FLOW_DIRECTIONS if kind == "flows" and name in hashes
        ]
        parts = [(name, value) for name, value in hashes.items() if not is_extra_field(name, kind)]
        return TableSummary(
            kind=kind,
            fingerprint=hash_values(kind, labelled, parts, [name.casefold() for name in self.families.names]),
            edition=next(iter(statistics.editions), None),
            byte_layer=min(statistics.byte_layers, default=None),
            fields=fields,
            rows_kept=statistics.kept.total(),
            attacks=statistics.kept["attack"] if labelled else None,
            dropped=_nest_counts(statistics.dropped),
            repaired=_nest_counts(statistics.repaired),
            sums={name: self._sums[name] for name in fields},
            zeros={name: self._zeros[name] for name in fields},
            families=self.families.get_counts(),
            captures=self.captures.get_counts(),
            spans={
                self.captures.names[code]: (min(span), span[1])
                for code, span in self._spans.items()
                if TIME in fields
            },
            files=self.files.names,
            recordings=sorted(statistics.recordings),
            one_directional=statistics.one_directional,
            direction_fingerprint=hash_values(directions) if directions else "",
        )


def _nest_counts(counts: Counter[tuple[str, str]]) -> Counts:
    nested: Counts = {}
    for (reason, name), count in sorted(counts.items()):
        nested.setdefault(reason, {})[name] = count
    return nested


def _write_table(dataset: Dataset, source: Source, directory: Path, *, use_labels: bool) -> None:
    statistics, builder = ReadStatistics(), _SummaryBuilder()
    requested_identifiers = IDENTIFIERS if source.with_identifiers else ()
    present_identifiers: set[str] = set()

    def encode_rows(rows: CleanedRows) -> dict[str, Any]:
        present_identifiers.update(rows.identifiers)
        identifiers = {
            key: rows.identifiers[key] if key in rows.identifiers else pa.repeat("", len(rows.row))
            for key in requested_identifiers
        }
        return (
            {f"field:{name}": values for name, values in rows.fields.items()}
            | builder.add(rows)
            | identifiers
        )

    batches = map(encode_rows, clean_rows(dataset, source, statistics, use_labels=use_labels))
    checksum = write_batches(directory / _ROWS_FILE, batches)
    summary = replace(
        builder.build(dataset.spec.table, statistics),
        identifiers=[key for key in requested_identifiers if key in present_identifiers],
        skipped_files=source.skipped_files,
    )
    (directory / "summary.json").write_text(json.dumps(asdict(summary)))
    write_checksums(directory, {_ROWS_FILE: checksum})
