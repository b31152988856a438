"""Adds exports and other workspaces: all or nothing, and never over a result that is already here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from duckdb import DuckDBPyConnection
from pydantic_core import to_json

from tanbench.api import STANDARD_METRICS, InputError
from tanbench.api.counts import CONFUSION_COUNTS
from tanbench.store.database import connect
from tanbench.store.exchange.export import export_lines
from tanbench.store.exchange.export_files import read_lines
from tanbench.store.exchange.validation import Submission, read_submission
from tanbench.store.ingest import (
    ingest_results,
    open_read_connection,
    require_no_pending_results,
    update_statistics,
)
from tanbench.store.records import RECORDS
from tanbench.store.staging import insert_staged, mark_stale, stage_records
from tanbench.store.workspace import Workspace

_DIFFERS = " OR ".join(
    f'coalesce(abs(old."{name}" - new."{name}") > 1e-12, (old."{name}" IS NULL) != (new."{name}" IS NULL))'
    for name in (*STANDARD_METRICS, *CONFUSION_COUNTS, "alert_rate")
)
_FIND_CONFLICTS = f"""
CREATE OR REPLACE TEMP TABLE conflicts AS
SELECT key FROM new_evaluation new JOIN store.evaluation old USING (key, hardware)
WHERE old.status = 'ok' AND new.status = 'ok' AND ({_DIFFERS});

DELETE FROM new_evaluation WHERE key IN (FROM conflicts);
DELETE FROM new_metric_value WHERE evaluation IN (FROM conflicts);

SELECT DISTINCT concat_ws(', ', t.study, t.scenario, concat_ws(' -> ', t.source, t.target), t.fold, m.method,
    'seed ' || c.seed) AS location
FROM new_cell c JOIN new_task t ON t.key = c.task JOIN new_method m ON m.key = c.method
WHERE c.evaluation IN (FROM conflicts) ORDER BY location
"""
#: With the key and the origin, what makes a record one that is already here.
_DUPLICATE_CONDITIONS = {
    "evaluation": "new.status = 'failed' OR (old.hardware = new.hardware AND old.status = 'ok')",
    "fit": "old.hardware = new.hardware",
    "study": "old.plugin_metrics = new.plugin_metrics",
}


@dataclass
class Merged:
    """Results that are new, that were here already, and that repeat one on other hardware or libraries."""

    added: int = 0
    known: int = 0
    replications: int = 0
    #: Cells with the key and hardware of one here, and other metrics. The one here is kept.
    conflicts: list[str] = field(default_factory=list)


def _read_source(source: Path) -> Submission:
    if source.is_file():
        return read_submission(read_lines(source), source)
    other = Workspace.from_path(source)
    if not other.database.is_file():
        raise InputError(f"{source}: neither an export nor a workspace. Nothing was merged.")
    with open_read_connection(other) as connection:
        require_no_pending_results(other)
        connection.execute("SET enable_external_access = false")
        return read_submission(export_lines(connection), source)


def merge_results(workspace: Workspace, sources: Sequence[Path]) -> Merged:
    """Validate the exports and workspaces `sources`, and then add their results to `workspace`."""
    # A database file stands for its workspace.
    sources = [path.parent if path == Workspace(path.parent).database else path for path in sources]
    submissions = [(source.resolve().name, _read_source(source)) for source in sources]
    merged = Merged()
    with workspace.lock():
        ingest_results(workspace, timeout_seconds=10)
        with connect(workspace, write=True) as connection:
            results_before, replications_before = _count_results(connection)
            for origin, submission in submissions:
                merged.conflicts += [
                    f"{origin}: {cell}" for cell in _insert_submission(connection, origin, submission)
                ]
            result_count, replication_count = _count_results(connection)
            merged.added, merged.replications = (
                result_count - results_before,
                replication_count - replications_before,
            )
            offered_count = sum(
                cell["evaluation"] in submission["evaluation"]
                for _, submission in submissions
                for cell in submission["cell"].values()
            )
            merged.known = max(0, offered_count - merged.added - merged.replications - len(merged.conflicts))
            mark_stale(connection)
            update_statistics(connection, workspace)
    return merged


def _count_results(connection: DuckDBPyConnection) -> tuple[int, int]:
    # Stand-ins count even when real results have moved them to the history.
    query = """
        SELECT count(*), (SELECT count(*) FROM replications) FROM store.all_cells
        WHERE status IS NOT NULL AND ((is_listed AND rank = 1) OR (stand_in AND NOT is_listed))"""
    return connection.execute(query).fetchall()[0]


def _insert_submission(connection: DuckDBPyConnection, origin: str, submission: Submission) -> list[str]:
    """Store the records of `submission` under `origin`, and return its conflicts.

    Each origin keeps its own copy of a record, so that removing one origin takes nothing from another.
    """
    # Several times as fast as `to_json_lines`. The bytes differ, but these lines are only parsed again.
    lines = [to_json({kind: record}).decode() for kind in submission for record in submission[kind].values()]
    stage_records(connection, lines, list(RECORDS))
    conflicts = [location for (location,) in connection.execute(_FIND_CONFLICTS).fetchall()]
    for kind in RECORDS:
        connection.execute(
            f"DELETE FROM new_{kind} new USING store.{kind} old "
            f"WHERE old.key = new.key AND old.origin = ? AND ({_DUPLICATE_CONDITIONS.get(kind, 'true')})",
            [origin],
        )
        insert_staged(connection, kind, origin)
    return conflicts
