"""From a request to a plan: the cells of every study, and the jobs that the workspace still needs."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tanbench.api import InputError, Spec
from tanbench.data.datasets import MissingDataError, PluginError
from tanbench.planning.datasets import DatasetLoader
from tanbench.planning.jobs import Job, create_jobs
from tanbench.planning.planner import Cell, StudyPlan, plan_study
from tanbench.planning.sharding import assign_shards, parse_shard
from tanbench.protocol.steps import MetricStep, iterate_lineage
from tanbench.registry import Registry
from tanbench.store.database import connect
from tanbench.store.integrity import CacheContents, scan_cache
from tanbench.store.model_store import ModelStore
from tanbench.store.suite_names import resolve_suite_name
from tanbench.store.workspace import Workspace, WorkspaceLockedError
from tanbench.suite import Suite, check_cell_count, load_suite
from tanbench.utils.hardware import get_gpu
from tanbench.utils.progress import ProgressReporter, open_progress


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `run` and `plan`."""

    suite: Path | Mapping[str, Any]
    workspace: Workspace
    data_directory: Path
    dataset_overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    studies: Sequence[str] = ()
    #: Selects methods by name. None selects all.
    includes_method: Callable[[str], bool] | None = None
    seeds: int | None = None
    plugins: Sequence[Path | Spec] = ()
    stand_ins: bool = False
    device: str = "auto"
    shard: str | None = None
    jobs: int | None = None
    scheduler: str | None = None
    force: bool = False
    timeout: float | None = None
    quiet: bool = False


@dataclass
class Plan:
    """A suite's cells, and the work that remains."""

    suite: Suite
    registry: Registry
    #: The name that the suite declares. `suite.name` differs if another suite file has it in the workspace.
    declared_name: str
    studies: list[StudyPlan] = field(default_factory=list)
    #: Why each study that cannot run cannot, by its name.
    skipped_studies: dict[str, str] = field(default_factory=dict)
    cache: CacheContents = field(default_factory=CacheContents)
    #: Keys of the evaluations that the workspace has, with their artefacts.
    cached_keys: set[str] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)

    def iterate_cells(self) -> Iterator[Cell]:
        """Yield the cells of this shard."""
        return (cell for study in self.studies for cell in study.cells)

    @property
    def cell_count(self) -> int:
        """The number of cells in this shard."""
        return sum(len(study.cells) for study in self.studies)

    @property
    def cached_cell_count(self) -> int:
        """The number of cells that need no evaluation."""
        return sum(cell.evaluation.key in self.cached_keys for cell in self.iterate_cells())

    @cached_property
    def fit_count(self) -> int:
        """The number of distinct fits, cached or not."""
        return len(
            {fit.key for cell in self.iterate_cells() for fit in iterate_lineage(cell.evaluation.fits)}
        )

    @property
    def pending_fit_count(self) -> int:
        """The number of fits to run."""
        return sum(job.fit is not None for job in self.jobs)

    def list_problems(self) -> list[str]:
        """Return a message about the studies that cannot run, if there are any."""
        hint = "\n--stand-ins runs a study whose data is missing on synthetic data."
        lines = [f"Study {name!r} cannot run: {reason}" for name, reason in self.skipped_studies.items()]
        return ["\n".join(lines) + hint * any("has no data" in line for line in lines)] if lines else []

    def list_notes(self) -> list[str]:
        """Return messages about a renamed suite and about damaged files."""
        notes = self.cache.describe_damage()
        if self.suite.name != self.declared_name:
            notes.append(
                f"Another suite is named {self.declared_name!r} in this workspace. Its results stay, "
                f"and those of this one are stored as {self.suite.name!r}."
            )
        return notes


def load_plan(request: Request) -> Plan:
    """Return an empty plan for `request`, after every check that needs no data."""
    if request.jobs is not None and request.jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {request.jobs}.")
    if request.timeout is not None and not 0 < request.timeout < 1e8:
        raise InputError(f"--timeout must be a number of seconds above 0, not {request.timeout}.")
    if request.shard is not None:
        parse_shard(request.shard)
    registry = Registry(request.plugins)
    for file in registry.files:
        if file.name in registry.failures:
            raise InputError(f"--plugin {file} failed to load: {registry.failures[file.name]}")
    suite = load_suite(request.suite, registry, request.studies, request.seeds, request.dataset_overrides)
    if not suite.studies:
        raise InputError(f"{suite.location}: it has no study. Add a [[study]] table.")
    if request.workspace.database.exists():
        # Refuses a newer workspace before anything is written to it.
        with suppress(WorkspaceLockedError), connect(request.workspace, timeout_seconds=0):
            pass
    return Plan(suite, registry, suite.name)


def resolve_device(device: str, *, is_remote: bool = False) -> str:
    """Return "cpu" or "cuda" for the option `device`. If `is_remote`, this machine's GPU is irrelevant."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device must be auto, cpu or cuda, not {device!r}.")
    if device == "cuda" and not (is_remote or get_gpu()):
        raise InputError("--device cuda: torch finds no usable GPU here. Use --device cpu or auto.")
    # The CUDA path has not run on a real GPU, so it is never the default.
    return "cpu" if device == "auto" else device


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Disable collection: a large plan is millions of live objects, which each one would traverse again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def expand_plan(plan: Plan, request: Request, progress: ProgressReporter) -> Plan:
    """Read the data of `request`, reporting to `progress`, and fill `plan` with its cells and jobs."""
    device = resolve_device(request.device, is_remote=bool(request.scheduler))
    plan.suite = replace(plan.suite, name=resolve_suite_name(request.workspace, plan.suite))
    loader = DatasetLoader(
        plan.registry,
        request.workspace,
        request.data_directory,
        request.stand_ins,
        request.force,
        progress.set_description,
    )
    for study in plan.suite.studies:
        try:
            variants = [(variant, loader.load_study(variant)) for variant in study.split_by_mapper()]
            progress.set_description(f"Planning {study.table.name}")
            with _pause_garbage_collector():
                plans = [plan_study(variant, data, device) for variant, data in variants]
            for other in plans if len(plans) > 1 else ():
                if all(
                    other.data[name].samples.has_same_rows(item.samples)
                    for name, item in plans[0].data.items()
                ):
                    other.baseline = plans[0]
            plan.studies += plans
        except (MissingDataError, PluginError) as error:
            plan.skipped_studies[study.table.name] = str(error)
        except InputError as error:
            raise InputError(f"{plan.suite.location}: study {study.table.name!r}: {error}") from None
        check_cell_count(plan.cell_count, plan.suite.location)
    if request.includes_method is not None:
        _select_methods(plan, request.includes_method)
    if request.shard is not None:
        _select_shard(plan, *parse_shard(request.shard))
    plan.cache = CacheContents() if request.force else scan_cache(ModelStore(request.workspace))
    _create_pending_jobs(plan)
    return plan


def _select_cells(plan: Plan, is_selected: Callable[[Cell], bool]) -> None:
    for study in plan.studies:
        study.unselected_cells += [cell for cell in study.cells if not is_selected(cell)]
        study.cells = list(filter(is_selected, study.cells))


def _select_methods(plan: Plan, includes_method: Callable[[str], bool]) -> None:
    names = dict.fromkeys(cell.method.name for cell in plan.iterate_cells())
    selected_names = set(filter(includes_method, names))
    if names and not selected_names and not plan.skipped_studies:
        raise InputError(
            f"--method matches no method of {plan.suite.location}. Its methods include "
            f"{', '.join(list(names)[:20])}."
        )
    _select_cells(plan, lambda cell: cell.method.name in selected_names)


def _select_shard(plan: Plan, index: int, shard_count: int) -> None:
    evaluations = {cell.evaluation.key: cell.evaluation for cell in plan.iterate_cells()}
    shards = assign_shards(list(evaluations.values()), shard_count, plan.registry)
    _select_cells(plan, lambda cell: shards[cell.evaluation.key] == index)


def _create_pending_jobs(plan: Plan) -> None:
    cache = plan.cache
    evaluations = {cell.evaluation.key: cell.evaluation for cell in plan.iterate_cells()}
    plan.cached_keys = {
        key
        for key, evaluation in evaluations.items()
        if key in cache.evaluation_keys and all(fit.key in cache.fit_keys for fit in evaluation.fits)
    }
    metrics = {}
    for study in plan.studies:
        for grid in study.study.plugin_metrics:
            for evaluation in (cell.evaluation for cell in study.cells if cell.task.target.info.labelled):
                step = MetricStep(evaluation, grid.configs[0])
                if step.key not in cache.record_keys or evaluation.key not in plan.cached_keys:
                    metrics[step.key] = step
    pending = (evaluation for key, evaluation in evaluations.items() if key not in plan.cached_keys)
    plan.jobs = create_jobs(pending, metrics.values(), cache.fit_keys, plan.registry)


def plan_suite(request: Request) -> Plan:
    """Return the plan of `request`. Nothing is trained."""
    with open_progress(quiet=request.quiet) as progress:
        return expand_plan(load_plan(request), request, progress)
