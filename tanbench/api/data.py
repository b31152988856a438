"""Canonical tables: the output of datasets and of mappers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Fields = Mapping[str, Floats]

TableKind = Literal["flows", "packets", "features"]
ByteLayer = Literal["frame", "ip", "payload"]

#: Start of a flow or arrival of a packet, in seconds (since 1970, UTC, where the date is known).
TIME = "time"
#: Every flow has these. Packets and bytes sum both directions.
FLOW_MEASURES = ("duration_ms", "packets", "bytes")
#: A dataset omits those that it cannot supply; it never fills them with zeros.
FLOW_HEADERS = ("src_port", "dst_port", "protocol", "tcp_flags")
#: Optional counts by direction. The source is the endpoint that started the flow.
FLOW_DIRECTIONS = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
#: Text columns that identify a flow in its log. They are never fields or features.
IDENTIFIERS = ("id", "src_address", "dst_address")
#: A packet has `length` on the wire, and either `time` or `gap`: seconds since the packet before it.
PACKET_FIELDS = ("length", TIME, "gap")


@dataclass(frozen=True)
class Words:
    """A dictionary-encoded text column: row `i` is `names[codes[i]]`. A blank is the empty string."""

    codes: Integers
    names: Sequence[str]

    @classmethod
    def of(cls, values: Sequence[str] | NDArray[Any]) -> Words:
        """Encode `values`."""
        names, codes = np.unique(np.asarray(values, dtype=str), return_inverse=True)
        return cls(codes, names.tolist())

    @classmethod
    def repeat(cls, name: str, count: int) -> Words:
        """Return a column of `count` copies of `name`."""
        return cls(np.zeros(count, np.int32), [name])

    def map(self, function: Callable[[str], Any], dtype: DTypeLike) -> NDArray[Any]:
        """Return `function` of each row as an array of `dtype`, calling it once per distinct word."""
        return np.array([function(name) for name in self.names], dtype).take(self.codes, axis=0)

    def rename(self, function: Callable[[str], str]) -> Words:
        """Return a column in which each distinct word is replaced by `function` of it."""
        return Words(self.codes, [function(name) for name in self.names])


@dataclass(frozen=True)
class Labels:
    """The published class of each row."""

    attack: Mask
    #: Read on attack rows only. A blank family is reported as "attack".
    family: Words | None = None
    #: Rows whose label is missing. They are dropped as corrupt.
    blank: Mask | None = None
    #: Rows that the publisher deliberately left unlabelled. They are dropped, but are not corrupt.
    unknown: Mask | None = None
    #: Whether each word declared benign occurs in these rows. The core rejects a word that never occurs.
    benign_matches: Mapping[str, bool] = field(default_factory=dict)
    #: The label words that are attacks only because they were not declared benign.
    inferred_families: Collection[str] = ()


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, in canonical units.

    A missing value is NaN. The core drops and counts corrupt rows, so a dataset need not.
    """

    fields: Fields
    labels: Labels | None
    capture: str | Words
    file: str = ""
    #: Each row's position among the file's data rows, from 1. By default, the order of arrival.
    row: Integers | None = None
    #: Rows to exclude, by reason.
    excluded: Mapping[str, Mask] = field(default_factory=dict)
    #: Rows whose values were corrected, by reason.
    repaired: Mapping[str, Mask] = field(default_factory=dict)
    #: Counts of records that never became rows (empty rows, a cut-off packet), by reason.
    skipped: Mapping[str, int] = field(default_factory=dict)
    edition: str | None = None
    #: Overrides `DatasetSpec.byte_layer`, for a format in which it depends on the file.
    byte_layer: ByteLayer | None = None
    #: True if each record of this file counts one direction of a flow.
    one_directional: bool = False
    #: Arrow string arrays, by key of `IDENTIFIERS`. Filled only if `Source.with_identifiers` is true.
    identifiers: Mapping[str, Any] = field(default_factory=dict)
    #: True if packet lengths and gaps were scaled, and so may be any finite number.
    is_scaled: bool = False
    #: For a dataset that combines others: the `origin` of each one that these rows come from.
    recordings: Collection[str] = ()


@dataclass(frozen=True)
class Source:
    """The input files of a dataset."""

    #: The dataset's name in the suite. For generated data, its `seed_name` if that is set.
    name: str
    #: The files that its `path` matched, sorted. Empty for generated data.
    files: Sequence[Path] = ()
    #: The data directory, which paths in parameters are relative to.
    folder: Path = Path()
    #: True if `Batch.identifiers` is requested.
    with_identifiers: bool = False
    #: The reason for each file that is not read, by path. A reader adds the files that it skips.
    skipped_files: dict[str, str] = field(default_factory=dict)
    #: True if the user gave a path, which may select only some of the dataset's files.
    is_partial: bool = False
    #: The exporter-specific flow fields that a mapper needs, such as "nprobe.min_ttl". Each name has a ".".
    #: A reader adds those that it has to `Batch.fields`. They must not affect which rows it yields.
    extra_fields: Collection[str] = ()


@dataclass(frozen=True)
class FilePreview:
    """The start of a file, for `DatasetSpec.recognizes`."""

    name: str
    #: Up to 1 MB, decompressed.
    head: bytes
    #: The header of a table, or the dotted keys of the first JSON objects. Empty for other binary data.
    columns: Sequence[str] = ()


@dataclass(frozen=True)
class Samples:
    """A mapper's output."""

    #: One column per feature, in order, all finite.
    features: Fields
    #: `rows[i]` lists the table rows that make sample `i`. None: each row is one sample.
    rows: Integers | None = None
    #: The rule that labels a sample of several rows as an attack.
    label: Literal["any", "majority"] = "any"
    #: Counts of dropped rows or samples, by reason.
    dropped: Mapping[str, int] = field(default_factory=dict)
