"""Reads everything that a report needs from the database, in one short connection."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from tanbench.api import Floats, InputError, suggest
from tanbench.api.counts import BLOCK_COUNT, RANKING_METRICS
from tanbench.stats.cells import STANDARD_METRIC_INFO, Cells, MetricInfo, StudySettings
from tanbench.stats.ranking_groups import RankingGroup, create_ranking_groups
from tanbench.store.records import DatasetRecord, PluginRecord, StudyRecord
from tanbench.store.staging import fetch_records

_JACKKNIFED_METRICS = (*RANKING_METRICS, "ece")
#: The studies that are not wholly in the history.
_LISTED_STUDIES = """
FROM store.study WHERE current AND (suite, study) IN (
    SELECT (suite, study) FROM store.task WHERE key IN (SELECT task FROM store.cell WHERE current)
)"""


@dataclass(frozen=True)
class Snapshot:
    """The listed cells of some studies, with their descriptions."""

    cells: Cells
    #: By suite and study.
    studies: dict[tuple[str, str], StudyRecord]
    #: By key.
    datasets: dict[str, DatasetRecord]
    #: By kind and name.
    plugins: dict[tuple[str, str], PluginRecord]
    #: Each distinct hardware and set of versions, with its number of fits and their keys.
    provenance: list[dict[str, Any]]
    #: For each row of `cells`: its list of `FamilyRecall`, or null.
    family_counts: pa.ListArray

    @cached_property
    def groups(self) -> list[RankingGroup]:
        """Its leaderboard tables, in reading order."""
        return create_ranking_groups(self.cells) if len(self.cells.frame) else []


def _to_dense(column: pa.ChunkedArray, width: int, fill_value: float) -> Floats:
    lists = column.combine_chunks()
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    dense = np.full((len(lists), width), fill_value)
    dense[np.arange(width) < lengths[:, None]] = lists.flatten().to_numpy(zero_copy_only=False)
    return dense


def check_studies(connection: DuckDBPyConnection, studies: Sequence[str]) -> None:
    """Raise `InputError` unless the database of `connection` has each of `studies`."""
    known = {record["study"] for record in fetch_records(connection, _LISTED_STUDIES)} if studies else set()
    for name in studies:
        if name not in known:
            raise InputError(f"the workspace has no study named {name!r}. {suggest(name, known)}")


def read_snapshot(
    connection: DuckDBPyConnection, studies: Sequence[str] = (), suite: str | None = None
) -> Snapshot:
    """Read `studies` of `suite` through `connection`. Either one may be left out, to read all."""
    check_studies(connection, studies)
    records = {
        (record["suite"], record["study"]): record for record in fetch_records(connection, _LISTED_STUDIES)
    }
    table = pa.table(
        connection.sql(
            "SELECT * EXCLUDE (operating_points, target_epochs, recipe, fits, unadapted), "
            "unadapted::DOUBLE AS unadapted FROM store.planned "
            "WHERE ($all OR list_contains($studies::VARCHAR[], study)) AND suite = coalesce($suite, suite)",
            params={"all": not studies, "studies": list(studies), "suite": suite},
        )
    )
    used_keys = set(pc.unique(pc.list_flatten(table["datasets"])).to_pylist())
    datasets = {
        record["key"]: record
        for record in fetch_records(connection, "FROM store.dataset WHERE current ORDER BY name, key")
        if record["key"] in used_keys
    }
    list_columns = ["blocks", "families", *(f"jackknife_{name}" for name in _JACKKNIFED_METRICS)]
    frame = table.drop_columns(list_columns).to_pandas()
    for name in (field.name for field in table.schema if pa.types.is_integer(field.type)):
        frame[name] = frame[name].astype(np.int64 if name in ("seed", "scenario_order") else np.float64)
    _add_data_columns(frame, datasets)
    model_sizes = dict(
        connection.execute("SELECT key, model_bytes FROM fits WHERE model_bytes IS NOT NULL").fetchall()
    )
    frame["model_bytes"] = frame["fit"].map(model_sizes).astype(np.float64)
    # Mappers with the same rows are parts of their methods, within the first mapper's ranking groups.
    frame["method_mapper"] = frame["mapper"]
    frame["mapper"] = frame["baseline_mapper"].fillna(frame["mapper"])
    settings = _read_study_settings(connection, records)
    values, jackknife = _read_plugin_metrics(connection, frame, settings)
    jackknife |= {
        name: _to_dense(table[f"jackknife_{name}"], BLOCK_COUNT, np.nan) for name in _JACKKNIFED_METRICS
    }
    blocks = _to_dense(table["blocks"], 4 * BLOCK_COUNT, 0.0).reshape(-1, BLOCK_COUNT, 4)
    return Snapshot(
        Cells(frame, blocks, jackknife, values, settings),
        records,
        datasets,
        {
            (record["kind"], record["name"]): record
            for record in fetch_records(connection, "FROM store.plugin WHERE current")
        },
        fetch_records(
            connection,
            "SELECT method, hardware, device, versions, count(*) AS fits, list(key ORDER BY key) AS keys "
            "FROM fits GROUP BY ALL ORDER BY ALL",
        ),
        table["families"].combine_chunks(),
    )


def _read_study_settings(
    connection: DuckDBPyConnection, records: dict[tuple[str, str], StudyRecord]
) -> dict[tuple[str, str], StudySettings]:
    metrics = {key: dict(STANDARD_METRIC_INFO) for key in records}
    for row in fetch_records(
        connection,
        f"FROM store.metric_definitions SEMI JOIN ({_LISTED_STUDIES}) USING (suite, study) ORDER BY label",
    ):
        bounds = (
            -math.inf if row["low"] is None else row["low"],
            math.inf if row["high"] is None else row["high"],
        )
        metrics[row["suite"], row["study"]][row["label"]] = MetricInfo(
            row["title"], row["greater_is_better"], bounds
        )
    return {
        key: StudySettings(record["metrics"], metrics[key], record["equivalence_margin"])
        for key, record in records.items()
    }


def _read_plugin_metrics(
    connection: DuckDBPyConnection, frame: pd.DataFrame, settings: dict[tuple[str, str], StudySettings]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return each plugin metric's values and jackknife values, aligned with the rows of `frame`."""
    values, jackknife = {}, {}
    for label in {label for study in settings.values() for label in study.metrics} - set(
        STANDARD_METRIC_INFO
    ):
        table = pa.table(
            connection.sql(
                "SELECT cell, value, jackknife FROM store.plugin_metrics WHERE metric = ?", params=[label]
            )
        )
        table = table.take(
            pc.index_in(pa.array(frame["cell"].tolist(), table["cell"].type), table["cell"].combine_chunks())
        )
        values[label], jackknife[label] = (
            table["value"].to_numpy(),
            _to_dense(table["jackknife"], BLOCK_COUNT, np.nan),
        )
    return values, jackknife


def _add_data_columns(frame: pd.DataFrame, datasets: dict[str, DatasetRecord]) -> None:
    """Add `labelled`, and `variant`: the task's datasets that are not the study's main version of them."""
    tasks = frame.sort_values("origin", na_position="first").drop_duplicates("task_key")
    task_datasets = [[datasets[key] for key in keys] for keys in tasks["datasets"]]
    scopes = list(zip(tasks["suite"], tasks["study"], tasks["mapper"], strict=True))
    votes: dict[tuple[str, ...], Counter[str]] = {}
    for scope, records, is_local in zip(scopes, task_datasets, tasks["origin"].isna(), strict=True):
        for record in records:
            votes.setdefault((*scope, record["name"]), Counter())[record["identity"]] += (
                len(frame) if is_local else 1
            )
    main_identities = {name: max(sorted(counts), key=counts.__getitem__) for name, counts in votes.items()}
    variants, is_labelled = {}, {}
    for key, scope, records in zip(tasks["task_key"], scopes, task_datasets, strict=True):
        others = {
            f"{record['name']} {record['identity'][:8]}"
            for record in records
            if record["identity"] != main_identities[*scope, record["name"]]
        }
        variants[key] = f"other data ({', '.join(sorted(others))})" if others else ""
        is_labelled[key] = records[-1]["attacks"] is not None
    frame["variant"], frame["labelled"] = frame["task_key"].map(variants), frame["task_key"].map(is_labelled)
