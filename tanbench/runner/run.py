"""Runs a suite: from a request to results in the workspace."""

import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import cloudpickle

from tanbench.execution.dask import open_cluster_executor
from tanbench.execution.local import Executor, WorkerPool, open_local_executor
from tanbench.execution.process import WorkerProcess
from tanbench.planning.jobs import TORCH_AFFINITIES
from tanbench.planning.plan import Plan, Request, expand_plan, load_plan
from tanbench.planning.records import describe_study
from tanbench.protocol.steps import MetricStep
from tanbench.runner.scheduler import Scheduler
from tanbench.runner.worker import WorkerContext, start_worker
from tanbench.store.ingest import ingest_results
from tanbench.store.integrity import dismiss_replaced_records, mark_verified, scan_cache
from tanbench.store.model_store import ModelStore
from tanbench.store.suite_names import create_plan_header
from tanbench.store.workspace import Workspace, WorkspaceLockedError
from tanbench.utils.filesystem import PARTIAL_SUFFIX, list_entries, remove_path
from tanbench.utils.hardware import get_core_count, get_gpu
from tanbench.utils.progress import ProgressReporter, open_progress

#: Results are ingested this often, or less if that would take over a fiftieth of the time.
_INGEST_INTERVAL_SECONDS = 10
_LOCK_TIMEOUT_SECONDS = 3
_MAX_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Run:
    """The outcome of `run_suite`."""

    plan: Plan
    workspace: Workspace
    trained_fit_count: int
    #: Failed cells, by method and error.
    failures: Counter[tuple[str, str]]
    #: Cells on which a plugin metric failed, by metric and error.
    metric_failures: Counter[tuple[str, str]]
    #: False if another program had the database open. The results then remain in the inbox.
    is_stored: bool

    def list_problems(self) -> list[str]:
        """Return a message for each kind of failure."""
        problems = [
            f"{count:,} cells of {name} failed: {error}" for (name, error), count in self.failures.items()
        ]
        problems += [
            f"The metric {name} failed on {count:,} cells: {error}"
            for (name, error), count in self.metric_failures.items()
        ]
        if len(problems) > _MAX_FAILURES_SHOWN:
            problems[_MAX_FAILURES_SHOWN:] = ["More failed: see the `error` column of `results`."]
        problems += self.plan.list_problems()
        if not self.is_stored:
            pending = self.workspace.pending_directory
            problems.append(
                f"Could not lock {self.workspace.database} within {_LOCK_TIMEOUT_SECONDS} s, so "
                f"{len(list_entries(pending)):,} result files wait in the workspace's inbox, {pending}. "
                "Close the other DuckDB connection; the next tanbench command will ingest them."
            )
        return problems


def run_suite(request: Request, spare_process: WorkerProcess | None = None) -> Run:
    """Compute the cells of `request` that its workspace lacks, and store the results.

    `spare_process` becomes the first worker, if one is needed. The caller closes it.
    """
    plan, workspace, slot_count = load_plan(request), request.workspace, request.jobs or get_core_count()
    models = ModelStore(workspace)
    initializer = partial(
        start_worker, WorkerContext(models, cloudpickle.dumps(plan.registry), request.timeout)
    )
    errors: dict[str, str] = {}
    trained_fit_count = 0
    with (
        workspace.lock(),
        open_progress(quiet=request.quiet) as progress,
        closing(WorkerPool(initializer, spare_process)) as pool,
    ):
        if not (request.scheduler or workspace.fits.exists()):
            _prestart_workers(pool, plan, min(slot_count, 4))
        expand_plan(plan, request, progress)
        _discard_invalid_files(plan, models, force=request.force)
        if plan.studies or (not request.studies and workspace.database.exists()):
            header = create_plan_header(
                workspace, plan.suite, plan.declared_name, is_complete=not request.studies
            )
            lines = (
                line for study in plan.studies for line in describe_study(plan.suite, study, plan.registry)
            )
            workspace.write_plan(plan.suite.name, header, lines)
        if plan.jobs:
            uses_gpu = any(job.uses_gpu for job in plan.jobs)
            with (
                open_cluster_executor(request.scheduler, initializer)
                if request.scheduler
                else open_local_executor(pool, slot_count, get_gpu() if uses_gpu else None)
            ) as executor:
                scheduler = _run_jobs(plan, request, executor, progress)
            errors, trained_fit_count = scheduler.errors, scheduler.completed_fit_count
        progress.set_description("Storing the results")
        is_stored = _try_ingest(workspace, _LOCK_TIMEOUT_SECONDS, refresh_statistics=True)
        dismiss_replaced_records(
            workspace, None if request.studies or plan.skipped_studies else plan.suite.name
        )
        mark_verified(models)
    failed_cells = (cell for cell in plan.iterate_cells() if cell.evaluation.key in errors)
    failed_metrics = (
        step
        for job in plan.jobs
        for step in job.measurements
        if isinstance(step, MetricStep) and step.key in errors
    )
    return Run(
        plan,
        workspace,
        trained_fit_count,
        Counter((cell.method.name, errors[cell.evaluation.key]) for cell in failed_cells),
        Counter((step.metric.name, errors[step.key]) for step in failed_metrics),
        is_stored,
    )


def _prestart_workers(pool: WorkerPool, plan: Plan, count: int) -> None:
    """Start `count` workers of `pool`. If `plan` has networks, they import torch while the data is read."""
    scenarios = (scenario for study in plan.suite.studies for scenario in study.scenarios)
    if any(method.classifier.spec.encoder for scenario in scenarios for method in scenario.methods):
        pool.prestart(count, TORCH_AFFINITIES, "tanbench.neural.trainer")
    else:
        pool.prestart(count)


def _discard_invalid_files(plan: Plan, models: ModelStore, *, force: bool) -> None:
    """Delete partial and damaged files, and the records of the steps that will run again.

    An interrupted run then resumes with those steps, even if it was forced.
    """
    workspace = models.workspace
    for directory in (workspace.root, workspace.fits, workspace.scores, workspace.pending_directory):
        for path in directory.glob(f".*{PARTIAL_SUFFIX}*"):
            remove_path(path)
    for path in (scan_cache(models) if force else plan.cache).damaged_files:
        path.unlink(missing_ok=True)
    for key in workspace.list_record_names() & {step.key for job in plan.jobs for step in job.steps}:
        workspace.delete_record_file(key)


def _try_ingest(
    workspace: Workspace, timeout_seconds: float = 0, *, refresh_statistics: bool = False
) -> bool:
    with suppress(WorkspaceLockedError):
        ingest_results(workspace, timeout_seconds=timeout_seconds, refresh_statistics=refresh_statistics)
        return True
    return False


def _run_jobs(plan: Plan, request: Request, executor: Executor, progress: ProgressReporter) -> Scheduler:
    scheduler = Scheduler(plan.jobs, executor, request.workspace, request.timeout)
    total_cost, fit_count = sum(job.cost for job in plan.jobs), plan.pending_fit_count
    measurement_count = sum(len(job.measurements) for job in plan.jobs)
    next_ingest_time = 0.0

    def report_progress() -> None:
        nonlocal next_ingest_time
        status = (
            f"{scheduler.completed_fit_count:,}/{fit_count:,} fits, "
            f"{scheduler.completed_measurement_count:,}/{measurement_count:,} evaluations"
        )
        if (longest := scheduler.get_longest_running()) and longest[1] >= 1:
            status += f"; longest running: {longest[0].title} ({longest[1]:.0f} s)"
        progress.report_progress(status, scheduler.completed_cost / total_cost)
        start_time = time.monotonic()
        if start_time >= next_ingest_time and (
            list_entries(request.workspace.pending_directory) or not request.workspace.database.exists()
        ):
            _try_ingest(request.workspace)
            # Now, so that the other cores do not sit idle for it after the last job.
            import_module("tanbench.store.derived_tables")
            next_ingest_time = start_time + max(
                _INGEST_INTERVAL_SECONDS, 50 * (time.monotonic() - start_time)
            )

    progress.set_description("Starting")
    scheduler.run(report_progress)
    return scheduler
