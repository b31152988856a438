"""Validation and repair rules, applied to the rows of every dataset plugin."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from tanbench.api import (
    FLOW_DIRECTIONS,
    FLOW_HEADERS,
    FLOW_MEASURES,
    IDENTIFIERS,
    PACKET_FIELDS,
    TIME,
    Batch,
    DataError,
    Floats,
    Integers,
    Mask,
    Source,
    TableKind,
    Words,
)
from tanbench.data.consistency import BenignWordCheck, TotalsDetector
from tanbench.data.datasets import Dataset
from tanbench.readers import WithoutLabels

#: Part of the table cache key. Increment it when the cleaned rows or the summary of any input change.
CLEANING_VERSION = 3
CLASSES = ("benign", "attack", "unlabelled")
_BLANK_LABEL = "blank label"
_TCP = 6
#: TCP, UDP, DCCP, SCTP and UDP-Lite.
_PROTOCOLS_WITH_PORTS = (6, 17, 33, 132, 136)
_HEADER_LIMITS = {"src_port": 65535, "dst_port": 65535, "protocol": 255, "tcp_flags": 65535}
_REPAIR_REASONS = {
    name: f"missing or invalid {name} set to 0" for name in ("src_port", "dst_port", "tcp_flags")
}
#: Far above any real value, and low enough that derived features are finite.
_MAX_MEASURE = 1e18
#: Seconds since 1970: past the year 5000.
_MAX_TIME = 1e11


class NoLabelsError(Exception):
    """The label column has no usable value, so the dataset is unlabelled."""


@dataclass(frozen=True)
class CleanedRows:
    """Cleaned rows of one file."""

    fields: Mapping[str, Floats]
    attack: Mask | None
    family: Words
    capture: Words
    file: str
    row: Integers
    identifiers: Mapping[str, pa.Array]


@dataclass
class ReadStatistics:
    """Row counts by outcome, keyed by (reason, class), and properties of the files read."""

    kept: Counter[str] = field(default_factory=Counter)
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)
    corrupt: Counter[tuple[str, str]] = field(default_factory=Counter)
    repaired: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: The file and row of the first occurrence of each reason.
    first_locations: dict[str, str] = field(default_factory=dict)
    editions: dict[str, str] = field(default_factory=dict)
    byte_layers: set[str] = field(default_factory=set)
    one_directional: bool = False
    recordings: set[str] = field(default_factory=set)


def clean_rows(
    dataset: Dataset, source: Source, statistics: ReadStatistics, *, use_labels: bool
) -> Iterator[CleanedRows]:
    """Yield the valid rows of `dataset` from `source`, and update `statistics`.

    Labels are ignored unless `use_labels` is true. Checks on the whole dataset run after the last batch.
    """
    file_by_label_state: dict[bool, str] = {}
    capture_files: dict[str, str] = {}
    row_counts: Counter[str] = Counter()
    source = source if use_labels else WithoutLabels(**vars(source))
    benign_check, totals_detector = BenignWordCheck(), TotalsDetector(dataset.spec.table)
    for batch in dataset.spec.read(dataset.params, source):
        count = _validate_batch(batch, dataset.spec.table, source.extra_fields)
        has_labels = use_labels and batch.labels is not None
        file_by_label_state.setdefault(has_labels, batch.file)
        if len(file_by_label_state) > 1:
            raise DataError(
                f"{file_by_label_state[True]} has labels and {file_by_label_state[False]} has none. "
                "Make them two datasets, or set ignore_labels = true."
            )
        if (
            isinstance(batch.capture, str)
            and capture_files.setdefault(batch.capture, batch.file) != batch.file
        ):
            raise DataError(
                f"{capture_files[batch.capture]} and {batch.file} look like two copies of one capture, "
                "whose rows would count twice. Remove one, or set the dataset's `path`."
            )
        if batch.edition:
            statistics.editions.setdefault(batch.edition, batch.file)
        if len(statistics.editions) > 1:
            editions_text = " and ".join(
                f"{edition} ({file})" for edition, file in statistics.editions.items()
            )
            raise DataError(f"the files mix editions {editions_text}. Keep one, or set the dataset's `path`.")
        statistics.byte_layers |= {batch.byte_layer} if batch.byte_layer else set()
        statistics.one_directional |= batch.one_directional or dataset.spec.one_directional
        statistics.recordings.update(batch.recordings)
        if use_labels and batch.labels:
            benign_check.add(batch.labels)
        if source.files and totals_detector.ends_with_totals(batch.file, batch.fields):
            batch = replace(
                batch, excluded={**batch.excluded, "row of totals": np.arange(count) == count - 1}
            )
        row = np.arange(1, count + 1) + row_counts[batch.file] if batch.row is None else batch.row
        row_counts[batch.file] += count
        rows = _clean_batch(batch, row, dataset, statistics, has_labels=has_labels)
        if len(rows.row):
            yield rows
    # A plugin's default words need not occur: the files may contain only attacks.
    if "benign" in dataset.params.model_dump(exclude_defaults=True):
        benign_check.verify()
    _check_drop_limits(statistics, dataset.options.max_dropped, source)


def is_extra_field(name: str, kind: str) -> bool:
    """Return whether `name`, in a table of `kind`, is exporter-specific and so read only on request."""
    return kind == "flows" and "." in name


def _validate_batch(batch: Batch, kind: TableKind, extra_fields: Collection[str]) -> int:
    names = set(batch.fields).difference(extra_fields)
    if kind == "flows" and not set(FLOW_MEASURES) <= names <= {
        *FLOW_MEASURES,
        *FLOW_HEADERS,
        *FLOW_DIRECTIONS,
        TIME,
    }:
        raise DataError(
            f"a flow has {FLOW_MEASURES} and may have {(*FLOW_HEADERS, *FLOW_DIRECTIONS, TIME)}, "
            f"not {sorted(names)}."
        )
    if kind == "packets" and not ("length" in names and len(names) == 2 and names <= set(PACKET_FIELDS)):
        raise DataError(f"a packet has 'length' and one of 'time' and 'gap', not {sorted(names)}.")
    if not set(batch.identifiers) <= set(IDENTIFIERS):
        raise DataError(f"`Batch.identifiers` may have {IDENTIFIERS}, not {sorted(batch.identifiers)}.")
    lengths = {len(values) for values in (*batch.fields.values(), *batch.identifiers.values())}
    lengths |= {len(batch.labels.attack)} if batch.labels else set()
    if len(lengths) != 1:
        raise DataError("the fields and labels of a batch must all have one length.")
    if batch.labels and np.asarray(batch.labels.attack).dtype != bool:
        raise DataError("`Labels.attack` must be an array of booleans.")
    return lengths.pop()


def _find_invalid_values(
    fields: Mapping[str, Floats], dataset: Dataset, *, is_scaled: bool
) -> Iterator[tuple[str, Mask]]:
    kind = dataset.spec.table
    for name, values in fields.items():
        if is_extra_field(name, kind):
            continue
        if name == TIME and kind != "packets" and dataset.options.capture_by == "file":
            continue
        if name == TIME or kind == "features":
            yield f"missing or invalid {name}", ~(np.abs(values) < (_MAX_TIME if name == TIME else 1e300))
        elif is_scaled:
            yield f"missing or invalid {name}", ~(np.abs(values) < _MAX_MEASURE)
        elif name not in (*FLOW_HEADERS, *FLOW_DIRECTIONS):
            yield f"missing or negative {name}", ~((values >= 0) & (values < _MAX_MEASURE))
            if name in ("packets", "bytes", "length"):
                yield f"{name} is not a whole number", values != np.floor(values)
        elif name == "protocol":
            yield "missing or invalid protocol", ~_is_in_range(values, name)


def _is_in_range(values: Floats, name: str) -> Mask:
    return (values >= 0) & (values <= _HEADER_LIMITS[name]) & (values == np.floor(values))


def _fill_masked(values: Floats, mask: Mask, fill_value: float) -> Floats:
    return np.where(mask, fill_value, values) if mask.any() else values


def _repair_flow_headers(fields: dict[str, Floats]) -> Iterator[tuple[str, Mask]]:
    """Set invalid ports and flags in `fields` to 0, in place. Yield each reason and mask."""
    # To the nanosecond, so that a duration is the same number whichever unit it was written in.
    fields["duration_ms"] = np.round(fields["duration_ms"], 6)
    protocol = fields.get("protocol", np.full(len(fields["bytes"]), _TCP))
    has_ports = reduce(np.logical_or, (protocol == number for number in _PROTOCOLS_WITH_PORTS))
    for name, reason in _REPAIR_REASONS.items():
        if name in fields:
            valid = _is_in_range(fields[name], name)
            is_port = name != "tcp_flags"
            fields[name] = _fill_masked(fields[name], ~(valid & has_ports) if is_port else ~valid, 0)
            yield reason, ~valid & (has_ports if is_port else protocol == _TCP)


def _clean_batch(
    batch: Batch, row: Integers, dataset: Dataset, statistics: ReadStatistics, *, has_labels: bool
) -> CleanedRows:
    fields: dict[str, Floats] = {key: np.asarray(values, np.float64) for key, values in batch.fields.items()}
    if dataset.options.capture_by != "file" and TIME not in fields:
        raise DataError(
            f"{batch.file}: capture_by = {dataset.options.capture_by!r} needs times, and it has none."
        )
    labels = batch.labels if has_labels else None
    classes = np.full(len(row), 2, np.int8) if labels is None else labels.attack.astype(np.int8)
    excluded, invalid = (
        dict(batch.excluded),
        dict(_find_invalid_values(fields, dataset, is_scaled=batch.is_scaled)),
    )
    for reasons, reason, mask in (
        (excluded, "left unlabelled by the publisher", labels.unknown if labels else None),
        (invalid, _BLANK_LABEL, labels.blank if labels else None),
    ):
        if mask is not None:
            classes[mask], reasons[reason] = 2, mask

    def count_by_class(mask: Mask, reason: str) -> Counter[tuple[str, str]]:
        counts = {name: np.count_nonzero(mask & (classes == code)) for code, name in enumerate(CLASSES)}
        return Counter({(reason, name): int(count) for name, count in counts.items() if count})

    keep = np.ones(len(row), bool)
    statistics.dropped += Counter({(reason, CLASSES[2]): number for reason, number in batch.skipped.items()})
    for reason, mask in (excluded | invalid).items():
        if (mask := mask & keep).any():
            statistics.dropped += count_by_class(mask, reason)
            keep &= ~mask
            if reason in invalid:
                statistics.corrupt += count_by_class(mask, reason)
                statistics.first_locations.setdefault(reason, f"{batch.file}, row {row[mask.argmax()]}")
    repairs = dict(_repair_flow_headers(fields)) if dataset.spec.table == "flows" else {}
    if TIME in fields:
        repairs["missing or invalid time left blank"] = untimed = ~(np.abs(fields[TIME]) < _MAX_TIME)
        fields[TIME] = _fill_masked(fields[TIME], untimed, np.nan)
    for reason, mask in {**batch.repaired, **repairs}.items():
        if (mask & keep).any():
            statistics.repaired += count_by_class(mask & keep, reason)
            statistics.first_locations.setdefault(reason, f"{batch.file}, row {row[(mask & keep).argmax()]}")
    statistics.kept += Counter({name: number for (_, name), number in count_by_class(keep, "").items()})

    kept = slice(None) if keep.all() else keep
    fields = {name: _canonicalize_floats(values[kept]) for name, values in fields.items()}
    if dataset.spec.table == "flows":
        # An invalid count by direction removes the field from the table, never the row.
        for name in set(FLOW_DIRECTIONS) & set(fields):
            if not ((fields[name] >= 0) & (fields[name] < _MAX_MEASURE)).all():
                del fields[name]
        # So does a non-finite value in an extra field.
        fields = {
            name: values
            for name, values in fields.items()
            if not is_extra_field(name, "flows") or np.isfinite(values).all()
        }
    identifiers = {
        key: values if kept is not keep else values.filter(keep) for key, values in batch.identifiers.items()
    }
    size = int(np.count_nonzero(keep))
    attack = labels.attack[kept] if labels else None
    family = Words.repeat("", size)
    if labels and attack is not None:
        named = labels.family or Words.repeat("", len(row))
        names = ["", *(name or "attack" for name in named.names)]
        family = Words((named.codes[kept] + 1) * attack, names)
    if dataset.options.capture_by != "file":
        capture = _group_by_period(fields[TIME], dataset.options.capture_by)
    elif isinstance(batch.capture, str):
        capture = Words.repeat(batch.capture, size)
    else:
        capture = Words(batch.capture.codes[kept], [name or "(blank)" for name in batch.capture.names])
    return CleanedRows(fields, attack, family, capture, batch.file, row[kept], identifiers)


def _canonicalize_floats(values: Floats) -> Floats:
    """Return `values` as a contiguous array with 0.0 for -0.0, so that equal numbers have equal hashes."""
    return values + 0.0 if np.signbit(values).any() else np.ascontiguousarray(values)


def _group_by_period(time: Floats, unit: str) -> Words:
    seconds, code = (86400, "D") if unit == "day" else (3600, "h")
    periods, codes = np.unique((time // seconds).astype(np.int64), return_inverse=True)
    return Words(codes, [str(period) for period in periods.astype(f"datetime64[{code}]")])


def _check_drop_limits(statistics: ReadStatistics, limit: float, source: Source) -> None:
    without_label = {reason for reason, name in statistics.dropped if name == CLASSES[2]}
    if not statistics.kept and without_label & {_BLANK_LABEL, "left unlabelled by the publisher"}:
        raise NoLabelsError
    for name in CLASSES:
        reasons = Counter(
            {
                reason: count
                for (reason, class_name), count in statistics.corrupt.items()
                if class_name == name
            }
        )
        # Unlabelled rows could be of either class, so their denominator is the total row count.
        total = reasons.total() + (statistics.kept.total() if name == CLASSES[2] else statistics.kept[name])
        if reasons.total() > limit * total:
            reason = reasons.most_common(1)[0][0]
            rows = "rows" if name == CLASSES[2] else f"{name} rows"
            raise DataError(
                f"{reasons.total():,} of {total:,} {rows} are corrupt, above the limit of {limit:.0%}. "
                f"The main cause is {reason} (first in {statistics.first_locations[reason]}). "
                "Fix the file, or raise `max_dropped`."
                + (' If "" or "None" means benign, list it in `benign`.' if reason == _BLANK_LABEL else "")
            )
    for name, reason in _REPAIR_REASONS.items():
        zeroed = sum(statistics.repaired[reason, class_name] for class_name in CLASSES)
        if zeroed > limit * statistics.kept.total():
            raise DataError(
                f"{zeroed:,} of {statistics.kept.total():,} rows have no valid {name}, above the limit of "
                f"{limit:.0%} (first in {statistics.first_locations[reason]}). Write it as a number, "
                "remove the column, or raise `max_dropped`."
            )
    if not statistics.kept:
        location = source.files[0].name if len(source.files) == 1 else "its files"
        reasons_text = ", ".join(sorted({reason for reason, _ in statistics.dropped}))
        raise DataError(
            f"{location}: no data rows" + (f" are left ({reasons_text})." if reasons_text else ".")
        )
