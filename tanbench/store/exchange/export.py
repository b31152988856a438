"""Results and their provenance as JSON Lines, with no traffic, user names or local paths."""

import json
import re
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from duckdb import DuckDBPyConnection

from tanbench.store.records import FORMAT, RECORDS, Line, to_json_lines
from tanbench.store.schema import get_column_types, quote_identifier

_SELECT_CELLS = """
CREATE OR REPLACE TEMP TABLE exported_cells AS
SELECT *, row_number() OVER (
    ORDER BY suite, study, scenario, source, target, fold, budget, split, setting, task, method, seed
) AS line
FROM (
    SELECT cell, evaluation, fits, task_key, method_key, datasets, parameters, suite, study, scenario, source,
        target, fold, budget, split, setting, task, method, seed, has_suffix
    FROM store.planned WHERE ($all OR list_contains($studies::VARCHAR[], study))
)
"""
#: For each kind of record: the keys to export, each with the first line that needs it.
_KEYS = {
    "study": "SELECT key, line FROM exported_cells JOIN store.study USING (suite, study)",
    "plugin": """
        SELECT p.key, line FROM (
            SELECT unnest([parameters->>'$.classifier.name', parameters->>'$.adapter.name',
                parameters->>'$.selector.name', parameters->>'$.strategy.name']) AS name, line
            FROM (SELECT parameters, min(line) AS line FROM exported_cells GROUP BY ALL)
            UNION ALL
            SELECT unnest([d.plugin, d.mapper_parameters->>'$.name']), 0 FROM store.dataset d
            WHERE key IN (SELECT unnest(datasets) FROM exported_cells)
            UNION ALL
            SELECT DISTINCT scenario, 0 FROM exported_cells
            UNION ALL
            SELECT d.parameters->>'$.name', 0 FROM store.metric_definitions d
            SEMI JOIN exported_cells USING (suite, study)
        ) JOIN store.plugin p USING (name)""",
    "dataset": "SELECT unnest(datasets) AS key, line FROM exported_cells",
    "task": "SELECT task_key AS key, line FROM exported_cells",
    "method": "SELECT method_key AS key, line FROM exported_cells",
    "fit": """
        WITH fits AS (SELECT unnest(fits) AS key, line FROM exported_cells)
        FROM fits UNION ALL SELECT parent, line FROM fits JOIN store.fit USING (key)""",
    "evaluation": "SELECT evaluation AS key, line FROM exported_cells",
    "metric_value": "SELECT key, line FROM exported_cells JOIN store.plugin_metrics USING (cell)",
    "cell": "SELECT cell AS key, line FROM exported_cells",
}
#: Fields that are exported as the workspace shows them, and not as they were stored.
_COMPUTED_FIELDS = {
    "has_suffix": "nullif(r.key IN (SELECT method_key FROM exported_cells WHERE has_suffix), false)",
    "plugin_metrics": """coalesce((
        SELECT list({label: label, config: config, parameters: parameters, title: title,
            greater_is_better: greater_is_better, low: low, high: high} ORDER BY label)
        FROM store.metric_definitions d WHERE (d.suite, d.study) = (r.suite, r.study)), [])""",
}
#: They name the user's files and directories.
PRIVATE_FIELDS = ("definition", "folder")
_PATH = re.compile(r"^~|[/\\]")
#: IPv4, and then IPv6 and MAC addresses.
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}|([0-9a-f]{0,4}:){2}|([0-9a-f]{2}-){5}", re.IGNORECASE)
#: A file name with an extension or a wildcard, or a host name.
_FILE_NAME = re.compile(r"\.[A-Za-z]|\*")


def _redact_parameter(value: Any) -> Any:
    """Return `value` without paths and network addresses."""
    match value:
        case dict():
            return {_redact_parameter(key): _redact_parameter(item) for key, item in value.items()}
        case list():
            return list(map(_redact_parameter, value))
        case str() if _ADDRESS.search(value):
            return "(an address)"
        case str() if _PATH.search(value):
            return "(a path)"
    return value


def _redact_dataset_parameter(value: Any) -> Any:
    """Return `value` without file names, and without the tables that map columns or filter rows by value."""
    match value:
        case dict() if value:
            return "(a table)"
        case list():
            return list(map(_redact_dataset_parameter, value))
        case str() if _FILE_NAME.search(value):
            return "(a path)"
    return value


def redact_record(record: dict[str, Any]) -> dict[str, Any]:
    """Remove paths, addresses and error messages from `record`, and return it."""
    is_dataset = "fingerprint" in record
    for name in {"parameters", "mapper_parameters"} & set(record):
        parameters = _redact_parameter(json.loads(record[name]))
        if name == "parameters" and is_dataset:
            parameters = {key: _redact_dataset_parameter(value) for key, value in parameters.items()}
        record[name] = json.dumps(parameters)
    for metric in record.get("plugin_metrics", ()):
        redact_record(metric)
    if "error" in record:
        # A plugin's message can hold anything, so only the type of error is exported.
        match = re.match(r"\w+(?=[:(]|$)|the worker (exited|was killed|timed out)[\w ,.]*", record["error"])
        record["error"] = match[0] if match else "failed"
    return record


def _drop_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value is not None}


def _iterate_records(connection: DuckDBPyConnection, studies: tuple[str, ...]) -> Iterator[Line]:
    """Yield the records in an order that depends on the results alone."""
    connection.execute(_SELECT_CELLS, {"all": not studies, "studies": list(studies)})
    for kind, keys in _KEYS.items():
        fields = ", ".join(
            f"{quote_identifier(name)} := {_COMPUTED_FIELDS.get(name, f'r.{quote_identifier(name)}')}"
            for name in get_column_types(RECORDS[kind])
            if name not in PRIVATE_FIELDS
        )
        cursor = connection.execute(
            f"SELECT to_json(struct_pack({fields})) FROM store.{kind} r "
            f"JOIN (SELECT key, min(line) AS line FROM ({keys}) GROUP BY key) USING (key) "
            # Each origin that has a cell has its own current row for it.
            "WHERE current QUALIFY arrival = min(arrival) OVER (PARTITION BY key) ORDER BY line, key"
        )
        while batch := cursor.fetchmany(2000):
            yield from ((kind, redact_record(json.loads(text, object_hook=_drop_nulls))) for (text,) in batch)


def export_lines(connection: DuckDBPyConnection, studies: tuple[str, ...] = ()) -> list[str]:
    """Return the export of `studies` (by default, all) in the database of `connection`."""
    lines = [to_json_lines([line]) for line in _iterate_records(connection, studies)]
    header = {"format": FORMAT, "version": metadata.version("tanbench"), "records": len(lines)}
    return [to_json_lines([("tanbench", header)]), *lines]
