"""Inspection of a dataset, independently of any study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tanbench.api import DataError, InputError, Source
from tanbench.data.datasets import Dataset, expand_path
from tanbench.data.feature_extraction import MapperInputError, validate_mapper_input
from tanbench.data.table_cache import Counts, TableSummary, load_table
from tanbench.library.format_detection import detect_plugins, read_previews
from tanbench.library.paths import Location
from tanbench.library.suite_suggestion import format_suite_block
from tanbench.readers import MissingColumns
from tanbench.registry import Registry, resolve_plugin


def find_dataset(
    name: str,
    registry: Registry,
    suite: Location | None = None,
    definition: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Dataset:
    """Return the dataset `name` as `suite` defines it, else as `definition` does, else from `registry`.

    `overrides` replace keys of the definition.
    """
    if suite is not None:
        from tanbench.suite import load_suite

        if dataset := load_suite(Path(suite), registry).datasets.get(name):
            definition = dataset.definition
    try:
        return Dataset.define(name, {**(definition or {}), **(overrides or {})}, registry)
    except InputError as error:
        raise InputError(
            f"{error}\nFor a dataset that a suite defines, or to set its keys, add --suite FILE."
        ) from None


def is_data_path(name: str, registry: Registry) -> bool:
    """Return whether `name` is an existing path or a matching glob, and not a dataset of `registry`."""
    is_plugin = any(plugin.spec.name == name for plugin in registry.list_plugins("dataset"))
    return bool(name) and not is_plugin and bool(expand_path(Path(), Path(name)))


def detect_readers(path: Path, registry: Registry) -> list[str]:
    """Return the plugins of `registry` that read the files at `path`. Raises `DataError` if none does."""
    previews = read_previews(path, registry)
    if plugins := detect_plugins(previews, registry):
        return plugins
    message = f"{path}: no dataset plugin recognizes this format. `tanbench data list` shows the formats."
    if header := next((preview.columns for preview in previews if len(preview.columns) > 1), None):
        header = [name.strip() for name in header]
        message += f" Its columns are: {', '.join(repr(name[:40]) for name in header[:40])}."
        message += f"\n\n{format_suite_block('flows', str(path.absolute()), header)}"
    raise DataError(message)


def inspect_dataset(
    dataset: Dataset, data_directory: Path, path: Path | None, registry: Registry, cache_directory: Path
) -> dict[str, Any]:
    """Read `dataset` from `path` or `data_directory`, and return its statistics as JSON values.

    The cleaned table is kept in `cache_directory`. `registry` supplies the mappers and the other formats.
    """
    source = dataset.locate(data_directory, path)
    try:
        table = load_table(dataset, source, cache_directory)
    except DataError as error:
        if advice := _format_advice(error, dataset, source, path, registry):
            raise DataError(f"{error}\n\n{advice}") from None
        raise
    summary = table.summary
    return {
        "dataset": dataset.name,
        "plugin": dataset.spec.name,
        "table": summary.kind,
        "edition": summary.edition,
        "synthetic": dataset.spec.synthetic,
        "published_rows": dataset.spec.published_rows.get(summary.edition or ""),
        "rows_read": summary.rows_read,
        "rows_kept": summary.rows_kept,
        "dropped": _sum_classes(summary.dropped),
        "repaired": _sum_classes(summary.repaired),
        "dropped_by_class": summary.dropped,
        "repaired_by_class": summary.repaired,
        "attacks": summary.attacks,
        "fingerprint": summary.fingerprint,
        **_compute_totals(summary),
        "byte_layer": dataset.byte_layer(summary.byte_layer),
        "one_directional": summary.one_directional,
        "recordings": summary.recordings,
        "fields": summary.fields,
        "families": {name: count for name, count in summary.families.items() if name},
        "captures": summary.captures,
        "skipped_files": table.skipped_files,
        "mappers": _check_mappers(summary, registry),
    }


def _format_advice(
    error: DataError, dataset: Dataset, source: Source, path: Path | None, registry: Registry
) -> str | None:
    """Name the plugin that reads the files, or else suggest a suite table if columns are missing."""
    previews = [preview for file in source.files[:10] for preview in read_previews(file, registry)]
    plugins = detect_plugins(previews, registry)
    is_missing_columns = isinstance(error, MissingColumns)
    # A published dataset has no recognizer of its own if its format has one.
    if plugins and dataset.spec.name not in plugins and (is_missing_columns or not dataset.spec.address):
        return f'The files are in the format of another plugin. Use plugin = "{plugins[0]}".'
    if isinstance(error, MissingColumns):
        location = str(path.absolute()) if path else dataset.options.path or dataset.name
        return format_suite_block(dataset.spec.table, location, error.header)
    return None


def _compute_totals(summary: TableSummary) -> dict[str, float]:
    sums, row_count = summary.sums, summary.rows_kept
    if summary.kind == "flows":
        return {
            "packets": int(sums["packets"]),
            "bytes": int(sums["bytes"]),
            "duration_ms": sums["duration_ms"],
            "zero_packet_share": summary.zeros["packets"] / row_count,
            "zero_duration_share": summary.zeros["duration_ms"] / row_count,
        }
    if summary.kind == "packets":
        span = sums.get("gap", sum(end - start for start, end in summary.spans.values()))
        return {"packets": row_count, "bytes": int(sums["length"]), "span_s": span}
    return {}


def _sum_classes(counts: Counts) -> dict[str, int]:
    return {reason: sum(by_class.values()) for reason, by_class in counts.items()}


def _check_mappers(summary: TableSummary, registry: Registry) -> dict[str, str | None]:
    """Return, for each mapper of this kind of table, why it cannot be used, or None if it can."""
    reasons: dict[str, str | None] = {}
    for plugin in registry.list_plugins("mapper"):
        if plugin.spec.table == summary.kind:
            try:
                mapper, params = resolve_plugin(plugin, {})
                validate_mapper_input(summary, mapper, params)
                reasons[mapper.name] = None
            except MapperInputError as error:
                reasons[mapper.name] = str(error)
            except InputError:
                reasons[plugin.spec.name] = "it depends on the mapper's parameters."
    return reasons
