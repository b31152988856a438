"""Checks an export, line by line, before any of it is stored."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tanbench.api import STANDARD_METRICS, InputError
from tanbench.api.counts import BLOCK_COUNT, CONFUSION_COUNTS, RANKING_METRICS
from tanbench.protocol.outcomes import Measures
from tanbench.store.exchange.export import PRIVATE_FIELDS
from tanbench.store.exchange.export_files import MAX_LINE
from tanbench.store.migrations import Format1Upgrader
from tanbench.store.records import FORMAT, RECORDS

#: For each kind, its records by key.
Submission = dict[str, dict[str, Any]]
_REFERENCES = {"task": {"datasets": "dataset"}, "cell": {"task": "task", "method": "method"}}
_JSON_FIELDS = ("parameters", "mapper_parameters", "dropped", "repaired", "versions", "recipe")


class InvalidRecordError(Exception):
    """A line that is not a valid record."""


@cache
def _get_type_adapter(kind: str) -> TypeAdapter[Any]:
    config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, str_max_length=100_000)
    return TypeAdapter(dict[str, RECORDS[kind]], config=config)  # type: ignore[valid-type]


def read_submission(lines: Iterable[str], name: object) -> Submission:
    """Return the records in `lines`, in the current format. An `InputError` names the source as `name`."""
    submission: Submission = {kind: {} for kind in RECORDS}
    studies: set[tuple[str, str]] = set()
    expected_count, count, number = None, 0, 1
    format_version, upgrader = FORMAT, Format1Upgrader()
    try:
        for number, line in enumerate(lines, 1):  # noqa: B007
            if not line.strip():
                continue
            kind, record = _parse_line(line)
            if expected_count is None:
                format_version, expected_count = _parse_header(kind, record)
                continue
            if format_version == 1:
                record = _upgrade_record(upgrader, kind, record)
            record = _validate_record(kind, record)
            _check_references(kind, record, submission, studies)
            if submission[kind].setdefault(record["key"], record) is not record:
                raise InvalidRecordError(f"a second {kind} with the key {record['key']}")
            count += 1
        if expected_count is None:
            raise InvalidRecordError("it is empty")
        if count != expected_count:
            raise InvalidRecordError(
                f"it ends after {count:,} records, and its first line promises {expected_count:,}. "
                "Export it again"
            )
    except InvalidRecordError as error:
        raise InputError(f"{name}, line {number}: {error}. Nothing was merged.") from None
    return submission


def _parse_line(line: str) -> tuple[str, Any]:
    if len(line) > MAX_LINE:
        raise InvalidRecordError(f"a line may have at most {MAX_LINE:,} characters")
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InvalidRecordError(f"not valid JSON ({error})") from None
    if not isinstance(value, dict) or len(value) != 1:
        raise InvalidRecordError("not a tanbench record, which is an object with one key")
    return next(iter(value.items()))


def _upgrade_record(upgrader: Format1Upgrader, kind: str, record: Any) -> Any:
    try:
        return upgrader.upgrade(kind, record)
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError, RecursionError) as error:
        raise InvalidRecordError(f"{kind}: not a valid record of format 1 ({repr(error)[:200]})") from None


def _parse_header(kind: str, header: Any) -> tuple[int, int]:
    match kind, header:
        case "tanbench", {"format": int(format_version)} if format_version > FORMAT:
            raise InvalidRecordError(
                f"written by a newer tanbench (format {format_version}; this one reads up to "
                f"{FORMAT}). Upgrade tanbench"
            )
        case "tanbench", {"format": int(format_version), "records": int(record_count)} if format_version >= 1:
            return format_version, record_count
    raise InvalidRecordError('not a tanbench export, which starts with {"tanbench":{"format":...}}')


def _validate_record(kind: str, record: Any) -> dict[str, Any]:
    if kind not in RECORDS:
        raise InvalidRecordError(f"unknown kind of record {kind[:40]!r}")
    try:
        record = _get_type_adapter(kind).validate_python({kind: record})[kind]
    except ValidationError as error:
        detail = error.errors()[0]
        raise InvalidRecordError(f"{'.'.join(map(str, detail['loc']))[:200]}: {detail['msg']}") from None
    for name in _JSON_FIELDS:
        if name in record and not isinstance(_parse_line(f'{{"":{record[name]}}}')[1], dict):
            raise InvalidRecordError(f"{kind}.{name}: not a JSON object")
    if kind == "study" and not record["metrics"]:
        raise InvalidRecordError("study.metrics: it needs at least one")
    if kind == "study":
        labels = {metric["label"] for metric in record["plugin_metrics"]}
        for label in (labels & set(Measures.__annotations__)) | (
            set(record["metrics"]) - labels - set(STANDARD_METRICS)
        ):
            raise InvalidRecordError(f"study.metrics: {label[:40]!r} is not defined, or is defined twice")
    if kind == "metric_value" and len(record["jackknife"]) not in (0, BLOCK_COUNT):
        raise InvalidRecordError(f"metric_value.jackknife: it needs {BLOCK_COUNT} values, or none")
    if kind == "method":
        entries = json.loads(record["parameters"])
        for part in ("classifier", "adapter", "selector"):
            if not isinstance(entries.get(part), dict) or not isinstance(entries[part].get("name"), str):
                raise InvalidRecordError(f"method.parameters: it names no {part}")
    if kind == "evaluation" and record["status"] == "ok":
        _check_counts(record)
    return {name: value for name, value in record.items() if name not in PRIVATE_FIELDS}


def _check_counts(record: dict[str, Any]) -> None:
    if not (record.get("n_test") and record.get("n_train")):
        raise InvalidRecordError("evaluation: a result needs n_train and n_test")
    blocks = record.get("blocks") or []
    lengths = {len(record.get(f"jackknife_{name}") or ()) for name in (*RANKING_METRICS, "ece")}
    if len(blocks) % 4 or len(blocks) > 4 * BLOCK_COUNT or lengths - {0, len(blocks) // 4}:
        raise InvalidRecordError(
            f"evaluation: it needs four counts and one jackknife value for each of up to {BLOCK_COUNT} blocks"
        )
    totals = [sum(blocks[index::4]) for index in range(4)]
    if blocks and (
        totals != [record.get(name, total) for name, total in zip(CONFUSION_COUNTS, totals, strict=True)]
        or sum(totals) != record["n_test"]
    ):
        raise InvalidRecordError("evaluation: its confusion counts do not add up")


def _check_references(
    kind: str, record: dict[str, Any], submission: Submission, studies: set[tuple[str, str]]
) -> None:
    for field, other in _REFERENCES.get(kind, {}).items():
        keys = record[field] if isinstance(record[field], list) else [record[field]]
        if not keys or not all(key in submission[other] for key in keys):
            raise InvalidRecordError(f"{kind}.{field}: no such {other} comes before this line")
    if kind == "study":
        studies.add((record["suite"], record["study"]))
    if kind == "task" and (record["suite"], record["study"]) not in studies:
        raise InvalidRecordError("task.study: no such study comes before this line")
