"""Runs diagnoses in worker processes, caches them, stores their measurements and writes the report."""

import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tanbench.api import InputError
from tanbench.diagnostics import optional_dependencies
from tanbench.diagnostics.cell_selection import (
    CellFilter,
    DiagnosisTarget,
    load_diagnosis_target,
    select_cells,
)
from tanbench.diagnostics.html import ReportEntry, write_report
from tanbench.diagnostics.results import Diagnosis, create_record, load_panels
from tanbench.execution.process import WorkerCrashedError, WorkerProcess
from tanbench.registry import Registry, compute_code_fingerprint
from tanbench.store.ingest import ingest_pending_results, open_read_connection
from tanbench.store.model_store import ModelStore
from tanbench.store.queries import read_snapshot
from tanbench.store.record_files import DIAGNOSIS_PREFIX
from tanbench.store.records import to_json_lines
from tanbench.store.score_store import get_scores_path
from tanbench.store.workspace import Workspace
from tanbench.utils.filesystem import atomic_path, remove_path
from tanbench.utils.hardware import get_available_memory, get_core_count
from tanbench.utils.hashing import hash_values
from tanbench.utils.progress import open_progress

_WORKER_MODULE = "tanbench.diagnostics.worker"
#: The memory budget of one worker, in bytes.
_WORKER_MEMORY_BYTES = 1e9


def _load_cached_diagnosis(
    diagnosis_target: DiagnosisTarget, workspace: Workspace, code_key: object, stored_fit_keys: set[str]
) -> Diagnosis:
    cell = diagnosis_target.cell
    cells = filter(None, (diagnosis_target.cell, diagnosis_target.control, *diagnosis_target.selector_cells))
    availability = [
        (other.row["fit"] in stored_fit_keys, get_scores_path(workspace, other.row["evaluation"]).is_file())
        for other in cells
    ]
    digest = hash_values(
        code_key, diagnosis_target.keys, availability, diagnosis_target.parent in stored_fit_keys
    )
    name = f"{cell.row['cell']}.{digest}"
    diagnosis = Diagnosis(diagnosis_target, workspace.root / "diagnoses" / name)
    if not availability[0][1] or not all(
        dataset["folder"] and (workspace.samples / dataset["folder"]).is_dir() for dataset in cell.datasets
    ):
        merged_message = "it was merged, and comes without its rows, scores and model"
        cause = merged_message if cell.row["origin"] else "its rows or scores are not in this workspace"
        diagnosis.reason = f"{cause}. Run its suite here."
    elif (cached_panels := load_panels(diagnosis.cache_directory)) and not any(
        panel.error for panel in cached_panels
    ):
        diagnosis.panels, diagnosis.cached = cached_panels, True
    return diagnosis


def _write_panels(*arguments: Any) -> None:
    # At the default threshold, the collector repeatedly scans the objects that imports create.
    gc.set_threshold(200_000)
    # Imported in the worker alone: the panels need libraries that are slow to import.
    from tanbench.diagnostics.worker import write_panels

    write_panels(*arguments)


class _WorkerPool:
    def __init__(self, plugins: Sequence[Path]) -> None:
        self._plugins, self._stopped = plugins, False
        self._processes: list[WorkerProcess] = []

    def run_diagnosis(self, diagnosis: Diagnosis) -> None:
        for stale in diagnosis.cache_directory.parent.glob(f"{diagnosis.target.cell.row['cell']}.*"):
            remove_path(stale)
        try:
            with (
                atomic_path(diagnosis.cache_directory) as temporary_path,
                closing(WorkerProcess()) as process,
            ):
                temporary_path.mkdir()
                self._processes.append(process)
                if self._stopped:
                    process.close()
                process.call(_write_panels, diagnosis.target, self._plugins, temporary_path)
            diagnosis.panels = load_panels(diagnosis.cache_directory) or []
        except (InputError, OSError, WorkerCrashedError) as error:
            diagnosis.reason = str(error)

    def stop(self) -> None:
        self._stopped = True
        for process in self._processes:
            process.close()


def compute_diagnoses(
    diagnosis_targets: Sequence[DiagnosisTarget],
    workspace: Workspace,
    plugins: Sequence[Path],
    jobs: int,
    *,
    quiet: bool,
) -> list[Diagnosis]:
    """Return the diagnoses of `diagnosis_targets`, from the cache of `workspace` where possible.

    The others are computed by up to `jobs` workers, which load `plugins`. `quiet` hides the progress bar.
    """
    code_key = (
        compute_code_fingerprint([_WORKER_MODULE]).source_hash,
        optional_dependencies.list_installed_modules(),
        [hash_values(file.read_bytes()) for file in plugins],
    )
    stored_fit_keys = ModelStore(workspace).list_fit_keys()
    diagnoses = [
        _load_cached_diagnosis(diagnosis_target, workspace, code_key, stored_fit_keys)
        for diagnosis_target in diagnosis_targets
    ]
    pending = [diagnosis for diagnosis in diagnoses if not diagnosis.cached and not diagnosis.reason]
    workers = _WorkerPool(plugins)
    with open_progress(quiet=quiet or not pending) as progress:
        progress.set_description("Diagnosing")
        threads = ThreadPoolExecutor(jobs)
        try:
            for count, _ in enumerate(threads.map(workers.run_diagnosis, pending), 1):
                progress.report_progress(f"{count}/{len(pending)} diagnoses", count / len(pending))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            workers.stop()
            threads.shutdown()
    return diagnoses


def store_measurements(diagnoses: Sequence[Diagnosis], workspace: Workspace) -> bool:
    """Store the measurements of `diagnoses` in the database of `workspace`.

    Return False if the database is locked. The measurements then remain pending.
    """
    for diagnosis in (diagnosis for diagnosis in diagnoses if diagnosis.panels):
        cell = diagnosis.target.cell.row["cell"]
        name, lines = DIAGNOSIS_PREFIX + cell, [("diagnosis", create_record(cell, diagnosis.panels))]
        path = workspace.find_record_file(name)
        if not path.is_file() or not path.read_bytes().endswith(to_json_lines(lines).encode()):
            workspace.write_pending_records(name, lines)
    try:
        return ingest_pending_results(workspace)
    except InputError:
        return False


@dataclass(frozen=True)
class Report:
    """The result of `run_diagnostics`."""

    #: The path of the index page.
    index: Path
    entries: list[ReportEntry]
    #: False if the database was busy. The next command then ingests the measurements.
    stored: bool

    @property
    def problems(self) -> list[str]:
        """One message per failed panel or undiagnosed cell."""
        return [f"{entry.title}: {problem}" for entry in self.entries for problem in entry.diagnosis.problems]


def run_diagnostics(
    workspace: Workspace,
    cell_filter: CellFilter,
    *,
    studies: Sequence[str],
    output_directory: Path | None,
    plugins: Sequence[Path],
    jobs: int | None,
    quiet: bool,
) -> Report:
    """Diagnose the cells of `studies` that match `cell_filter`, and write a report to `output_directory`.

    The results are those of `workspace`. Up to `jobs` workers run at once, and each loads the
    `plugins` files. `quiet` hides the progress bar.
    """
    output_directory = (output_directory or workspace.root / "diagnosis-report").expanduser()
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--out {output_directory}: it is a file. Specify a directory.")
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {jobs}.")
    plugin_files = Registry(plugins).files if plugins else ()
    with open_read_connection(workspace) as connection:
        selected_cells = select_cells(read_snapshot(connection, studies), cell_filter)
        diagnosis_targets = [
            load_diagnosis_target(connection, workspace, selected.cell, selected.control, selected.reason)
            for selected in selected_cells
        ]
    jobs = jobs or max(1, min(get_core_count(), int(get_available_memory() // _WORKER_MEMORY_BYTES)))
    diagnoses = compute_diagnoses(diagnosis_targets, workspace, plugin_files, jobs, quiet=quiet)
    stored = store_measurements(diagnoses, workspace)
    entries = list(map(ReportEntry, diagnoses))
    return Report(write_report(entries, output_directory), entries, stored)
