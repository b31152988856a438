"""A stored cell, with the rows, scores and model that produced it. Nothing is trained."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from tanbench.api import Checkpoint, Floats, InputError, Integers
from tanbench.data.sample_cache import ROWS_FILE, SampleSet, are_samples_intact, open_samples
from tanbench.protocol.prediction import FittedModel, Scorer
from tanbench.protocol.tasks import Task, TaskSplits, parse_definition
from tanbench.store.database import write_placeholders
from tanbench.store.integrity import find_damaged_scores, format_paths
from tanbench.store.model_store import ModelStore
from tanbench.store.records import DatasetRecord
from tanbench.store.score_store import get_scores_path, load_scores, save_scores
from tanbench.store.staging import fetch_records
from tanbench.store.workspace import Workspace, is_key
from tanbench.utils.filesystem import has_checksums, list_entries, remove_path, verify_checksums

#: Sample directories that this process has verified, with their latest change times.
_verified_samples: set[tuple[object, ...]] = set()


class ArtifactNotFoundError(InputError):
    """A result's samples, scores or model are missing or damaged. Merged results have none."""


def open_stored_samples(workspace: Workspace, record: DatasetRecord) -> SampleSet:
    """Return the verified samples of the dataset `record` in `workspace`."""
    if not record["folder"] or not (directory := workspace.samples / record["folder"]).is_dir():
        raise ArtifactNotFoundError(
            f"the samples of {record['name']!r} are not in this workspace. Run the suite here."
        )
    signature = (directory, *(path.stat().st_ctime_ns for path in directory.iterdir()))
    if signature not in _verified_samples and not are_samples_intact(directory):
        raise ArtifactNotFoundError(
            f"the samples of {record['name']!r} in {directory} are damaged. Run the suite again."
        )
    _verified_samples.add(signature)
    return open_samples(record["name"], directory)


@dataclass(frozen=True)
class StoredCell:
    """A successful cell of a workspace."""

    workspace: Workspace
    #: Its row of `store.cells`.
    row: Mapping[str, Any]
    #: The sources, then the target.
    datasets: list[DatasetRecord]

    @cached_property
    def task(self) -> Task:
        """Its task, bound to the stored samples."""
        samples = {record["name"]: open_stored_samples(self.workspace, record) for record in self.datasets}
        row = self.row
        return Task(
            row["scenario"], parse_definition(row["recipe"]), samples, row["in_domain"], row["pooled"]
        )

    @cached_property
    def splits(self) -> TaskSplits:
        """Its rows."""
        return self.task.create_splits(self.row["seed"])

    @cached_property
    def test(self) -> tuple[Integers, Floats]:
        """The test samples, by capture and time, and their scores."""
        if (stored := load_scores(self.workspace, self.row["evaluation"])) is None:
            raise ArtifactNotFoundError(
                f"the scores of {self.row['method']} are damaged, or not in this workspace. Run the "
                "suite here."
            )
        return stored

    @cached_property
    def fitted(self) -> FittedModel:
        """Its fit's checkpoints and scaler."""
        return ModelStore(self.workspace).load(self.row["fit"])

    @property
    def checkpoint(self) -> Checkpoint:
        """The checkpoint that gave its scores."""
        return self.fitted.checkpoints[self.row["checkpoint"]]


def load_stored_cells(
    connection: DuckDBPyConnection, workspace: Workspace, where: str, parameters: list[Any]
) -> list[StoredCell]:
    """Return the successful cells of `workspace` that meet the SQL condition `where` on `store.cells`.

    They are read through `connection`, and `parameters` fill the condition's placeholders.
    """
    datasets = {
        record["key"]: record for record in fetch_records(connection, "FROM store.dataset WHERE current")
    }
    order = "suite, study, scenario, source, target, fold, budget, method, seed"
    rows = fetch_records(
        connection, f"FROM store.cells WHERE status = 'ok' AND ({where}) ORDER BY {order}", parameters
    )
    return [StoredCell(workspace, row, [datasets[key] for key in row["datasets"]]) for row in rows]


def _are_sample_rows_intact(directory: Path) -> bool:
    """Verify the one file that the `scores` view reads. The features may be far larger."""
    return (
        verify_checksums(directory, ROWS_FILE) if has_checksums(directory) else are_samples_intact(directory)
    )


def repair_scores_view(connection: DuckDBPyConnection, workspace: Workspace) -> None:
    """Verify the files behind the `scores` view of `workspace`, which `connection` is open on.

    Damaged or missing scores are computed again from their model. A warning names those that cannot be.
    """
    for path in find_damaged_scores(workspace):
        path.unlink(missing_ok=True)
    damaged_samples = [
        directory
        for name in list_entries(workspace.samples)
        if is_key(name) and not _are_sample_rows_intact(directory := workspace.samples / name)
    ]
    for directory in damaged_samples:
        remove_path(directory)
    if workspace.database.exists():
        with suppress(OSError):
            write_placeholders(workspace)
    query = """
        SELECT evaluation, folder FROM store.cells c
        JOIN store.dataset d ON d.key = c.datasets[-1] AND d.current
        WHERE status = 'ok' AND c.origin IS NULL"""
    names, directories = set(list_entries(workspace.scores)), set(list_entries(workspace.samples))
    cells = connection.execute(query).fetchall()
    lost = [workspace.samples / name for name in sorted({name for _, name in cells} - directories - {None})]
    missing_keys = sorted({key for key, _ in cells if f"{key}.parquet" not in names})
    for cell in (
        load_stored_cells(connection, workspace, "evaluation IN (SELECT unnest(?))", [missing_keys])
        if missing_keys
        else ()
    ):
        try:
            samples = cell.task.target
            rows = samples.sort_by_time(cell.splits.test.rows())
            scores = Scorer(samples.column("x")[rows], cell.fitted.scaler)(cell.checkpoint, "target")
            save_scores(workspace, cell.row["evaluation"], rows, scores)
        except InputError, ImportError, OSError:
            lost.append(get_scores_path(workspace, cell.row["evaluation"]))
    if lost:
        warnings.warn(
            "The view `scores` is incomplete, since these are damaged or missing: "
            f"{format_paths(list(dict.fromkeys(lost)))}. "
            "Run their suites again to rebuild them.",
            stacklevel=2,
        )
