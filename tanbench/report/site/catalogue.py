"""Content of the method and dataset pages: parameters, provenance and reproduction commands."""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tanbench.api import Integers
from tanbench.report.dataset_tables import get_dataset_caveats
from tanbench.report.display_names import remove_variant_suffix
from tanbench.report.studies import Study
from tanbench.report.tables import strip_control_characters
from tanbench.stats.cells import Cells
from tanbench.store.exchange.export import redact_record
from tanbench.store.queries import Snapshot
from tanbench.store.records import DatasetRecord, PluginRecord
from tanbench.suite.loader import list_bundled_suites

Properties = list[tuple[str, str]]
_METHOD_PLUGIN_KINDS = ("classifier", "adapter", "selector")


@dataclass(frozen=True)
class PluginUse:
    """A plugin and the parameters that it was used with."""

    kind: str
    name: str
    parameters: str
    plugin: PluginRecord | None


@dataclass(frozen=True)
class MethodUse:
    """A method's configuration and provenance in one study."""

    study: Study
    plugins: list[PluginUse]
    properties: Properties
    provenance: list[Properties]
    commands: list[str]


@dataclass
class DatasetUse:
    """A dataset as sampled by one mapper."""

    record: DatasetRecord
    badges: list[str]
    plugins: list[PluginUse]
    properties: Properties
    studies: list[Study] = field(default_factory=list)


def _format_parameters(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())


def _load_redacted_parameters(parameters: str) -> dict[str, Any]:
    """Parse the JSON `parameters` with local paths redacted, as in an export."""
    return json.loads(redact_record({"parameters": parameters})["parameters"])


def _create_plugin_use(snapshot: Snapshot, kind: str, entry: dict[str, Any]) -> PluginUse:
    name = str(entry.get("name", ""))
    parameters = {key: value for key, value in entry.items() if key != "name" and value is not None}
    return PluginUse(kind, name, _format_parameters(parameters), snapshot.plugins.get((kind, name)))


def quote_argument(text: str) -> str:
    """Return `text` as one shell argument."""
    return shlex.quote(strip_control_characters(text))


@cache
def _format_suite_argument(file: str) -> str:
    bundled = {path.name: name for name, path in list_bundled_suites().items()}
    return quote_argument(bundled.get(file) or ("./" if file.startswith("-") else "") + file)


def format_run_command(study: Study, method: str | None = None) -> str:
    """Return the shell command that reproduces `study`, or only its method with the stored name `method`."""
    record = study.record
    seed_count = max(len(group.seeds) for group in study.groups)
    group = study.groups[0]
    stand_ins_option = " --stand-ins" * bool(group.cells.columns["stand_in"][group.index.max()])
    suite = _format_suite_argument(record["file"])
    name = quote_argument(record["study"])
    method_option = "" if method is None else f" --method {quote_argument(remove_variant_suffix(method))}"
    return f"tanbench run {suite} --study {name} --seeds {seed_count}{stand_ins_option}{method_option}"


def format_method_commands(study: Study, method: str) -> list[str]:
    """Return the shell commands that run the method of `study` named `method`, and print its scores."""
    study_name, method_name = map(quote_argument, (study.record["study"], remove_variant_suffix(method)))
    return [
        format_run_command(study, method),
        f"tanbench leaderboard --study {study_name} --method {method_name}",
    ]


def _get_method_properties(cells: Cells, rows: Integers) -> Properties:
    columns, status = cells.columns, cells.columns["status"][rows]
    # As in an export, show only the error type, since the message may contain a path.
    errors = Counter(
        redact_record({"error": str(error)})["error"] for error in columns["error"][rows[status == "failed"]]
    )
    pending_count = len(rows) - (status == "ok").sum() - errors.total()
    return [
        ("Scaling", columns["scaling"][rows[0]]),
        ("Threshold rule", columns["threshold_rule"][rows[0]]),
        ("Seeds", ", ".join(map(str, np.unique(columns["seed"][rows]).tolist()))),
        (
            "Failed cells",
            ", ".join(f"{count:,} ({error_type})" for error_type, count in sorted(errors.items())),
        ),
        ("Cells not yet run", f"{pending_count:,}" if pending_count else ""),
    ]


def _format_origin(origin: object) -> str:
    return f"merged from {origin}" if isinstance(origin, str) else "this workspace"


def _summarize_provenance(
    cells: Cells, rows: Integers, software: dict[str, tuple[str, str]]
) -> list[Properties]:
    finished_rows = rows[cells.columns["status"][rows] == "ok"]
    origins, hardware, fits = (cells.columns[name][finished_rows] for name in ("origin", "hardware", "fit"))
    environment_counts = Counter(
        (_format_origin(origin), machine, *software.get(fit, ("", "")))
        for origin, machine, fit in zip(origins, hardware, fits, strict=True)
    )
    names = ("Cells", "Origin", "Hardware", "Device", "Versions")
    return [
        list(zip(names, (f"{count:,}", *environment), strict=True))
        for environment, count in sorted(environment_counts.items())
    ]


def _group_rows_by_method(study: Study, names: Collection[str]) -> dict[str, Integers]:
    rows_by_method: dict[str, list[Integers]] = {}
    for group in study.groups:
        for method, index in zip(group.methods, group.index, strict=True):
            if method.name in names and len(rows := index[index >= 0]):
                rows_by_method.setdefault(method.name, []).append(rows)
    # A control belongs to two ranking groups.
    return {name: np.unique(np.concatenate(rows)) for name, rows in rows_by_method.items()}


def collect_method_uses(
    snapshot: Snapshot, studies: Sequence[Study], names: Sequence[str]
) -> dict[str, list[MethodUse]]:
    """Return, for each method in `names`, its uses in the `studies` of `snapshot`."""
    software: dict[str, tuple[str, str]] = {}
    for record in snapshot.provenance:
        versions = ", ".join(f"{name} {version}" for name, version in json.loads(record["versions"]).items())
        software |= dict.fromkeys(record["keys"], (record["device"], versions))
    uses: dict[str, list[MethodUse]] = {name: [] for name in names}
    for study in studies:
        for name, rows in _group_rows_by_method(study, uses).items():
            entries = _load_redacted_parameters(snapshot.cells.columns["parameters"][rows[0]])
            use = MethodUse(
                study,
                [_create_plugin_use(snapshot, kind, entries[kind]) for kind in _METHOD_PLUGIN_KINDS],
                _get_method_properties(snapshot.cells, rows),
                _summarize_provenance(snapshot.cells, rows, software),
                format_method_commands(study, name),
            )
            uses[name].append(use)
    return uses


def _format_counts(text: str) -> str:
    """Format JSON `text` that holds counts by reason, or by reason and then by location."""

    def format_value(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{format_value(inner)} ({name})" for name, inner in value.items())
        return f"{value:,}" if isinstance(value, int) else str(value)

    return (
        "; ".join(f"{reason}: {format_value(value)}" for reason, value in json.loads(text).items()) or "none"
    )


def _get_dataset_properties(record: DatasetRecord) -> Properties:
    published = record["published_rows"]
    attacks = record["attack_samples"]
    samples = record["samples"]
    published_fraction = (
        f" of {published:,} published ({100 * record['rows_read'] / published:.3g}%)" if published else ""
    )
    return [
        ("Publisher", record["publisher"] or ""),
        ("Known faults", "; ".join(record["known_faults"] or ())),
        ("Part used", record["subset"] or ""),
        ("Edition", record["edition"] or ""),
        ("Rows read", f"{record['rows_read']:,}{published_fraction}"),
        ("Rows kept", f"{record['rows_kept']:,}"),
        ("Dropped", _format_counts(record["dropped"])),
        ("Repaired", _format_counts(record["repaired"])),
        ("Samples", f"{samples:,}"),
        (
            "Attack samples",
            "unlabelled" if attacks is None else f"{attacks:,} ({attacks / max(samples, 1):.2%})",
        ),
        ("Captures", f"{record['captures']:,}"),
        ("Days recorded", f"{record['days']:.3g}" if record["days"] else ""),
        ("Byte layer", record["byte_layer"] or ""),
        ("Recording", record["recording"] or ""),
        ("Fingerprint", record["fingerprint"]),
        ("Origin", _format_origin(dict(record).get("origin"))),
        ("Terms", record["terms"]),
        ("Citation", record["citation"]),
    ]


def get_dataset_keys(study: Study) -> list[str]:
    """Return the keys of the datasets of `study`, sorted by dataset name."""
    keys = {key for task in study.tasks for key in task.datasets}
    return sorted(keys, key=lambda key: (study.snapshot.datasets[key]["name"], key))


def collect_dataset_uses(snapshot: Snapshot, studies: Sequence[Study]) -> dict[str, list[DatasetUse]]:
    """Return the datasets that the `studies` of `snapshot` use, keyed by dataset name."""
    uses: dict[str, DatasetUse] = {}
    for study in studies:
        for key in get_dataset_keys(study):
            if key not in uses:
                record = snapshot.datasets[key]
                plugins = [
                    _create_plugin_use(
                        snapshot,
                        "dataset",
                        _load_redacted_parameters(record["parameters"]) | {"name": record["plugin"]},
                    ),
                    _create_plugin_use(
                        snapshot, "mapper", _load_redacted_parameters(record["mapper_parameters"])
                    ),
                ]
                uses[key] = DatasetUse(
                    record, get_dataset_caveats(record), plugins, _get_dataset_properties(record)
                )
            uses[key].studies.append(study)
    uses_by_name: dict[str, list[DatasetUse]] = {}
    for use in sorted(uses.values(), key=lambda use: use.record["name"]):
        uses_by_name.setdefault(use.record["name"], []).append(use)
    return uses_by_name
