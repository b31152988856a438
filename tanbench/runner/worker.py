"""Runs jobs in a worker process, and leaves each result in the workspace's inbox."""

import errno
import json
import pickle
import platform
import signal
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import psutil

from tanbench.planning.jobs import Job
from tanbench.protocol.blocks import get_blocks
from tanbench.protocol.evaluation import EvaluationCache, run_evaluation
from tanbench.protocol.measurement import add_predicted_classes, load_predictions, measure_metric
from tanbench.protocol.outcomes import to_optional_float
from tanbench.protocol.prediction import FittedModel
from tanbench.protocol.steps import EvaluationStep, FitStep, MetricStep, Step, get_core_versions
from tanbench.protocol.training import train_model, train_models
from tanbench.registry import PluginConfig, Registry
from tanbench.store.model_store import ModelStore
from tanbench.store.record_files import read_record_file
from tanbench.store.records import Epoch, EvaluationRecord, FitRecord, MetricValueRecord
from tanbench.store.score_store import load_scores, save_scores
from tanbench.utils.hardware import describe_hardware
from tanbench.utils.hashing import compute_cache_key

_EPOCH_COLUMNS = ("loss", "penalty", "source_roc_auc", "source_average_precision", "domain_accuracy")
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class WorkerContext:
    """What a worker needs to know of the run."""

    models: ModelStore
    #: The pickled registry. Only the worker process loads it, and not a Dask worker on the way there.
    registry: bytes
    #: For each step. None for no limit.
    timeout_seconds: float | None
    core_versions: tuple[object, ...] = field(default_factory=get_core_versions)


@dataclass
class JobReport:
    """How a job ended."""

    #: By the key of the step.
    errors: dict[str, str] = field(default_factory=dict)
    #: Set if the worker process ended.
    crash_reason: str | None = None
    is_disk_full: bool = False


def create_evaluation_record(step: EvaluationStep, error: str | None) -> EvaluationRecord:
    """Return the record of `step` without its measures. It has failed if there is an `error`."""
    return EvaluationRecord(
        key=step.key,
        status="ok" if error is None else "failed",
        error=error,
        fits=[fit.key for fit in step.fits],
        hardware=describe_hardware(step.fits[0].device),
    )


def _format_error(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    # The last frame outside the installed libraries is the one that the plugin's author can fix.
    frame = next((frame for frame in reversed(frames) if "-packages" not in frame.filename), frames[-1])
    text = f"{type(error).__name__}: {str(error)[:2000]} ({Path(frame.filename).name}, line {frame.lineno})"
    return text.encode(errors="replace").decode()


class _Worker:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self._models, self._workspace = context, context.models, context.models.workspace
        if not self._workspace.root.is_dir():
            raise FileNotFoundError(f"a worker cannot see the workspace {self._workspace.root}")
        self._registry: Registry = pickle.loads(context.registry)
        self._process, self._peak_memory = psutil.Process(), 0
        self._verified_configs: set[PluginConfig] = set()
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def _watch_memory(self) -> None:
        while True:
            self._sample_memory()
            time.sleep(0.1)

    def _sample_memory(self) -> None:
        self._peak_memory = max(self._peak_memory, self._process.memory_info().rss)

    def run(self, jobs: Sequence[Job]) -> list[JobReport]:
        models: dict[str, FittedModel] = {}
        if len(jobs) > 1:
            # After an error, each job trains alone, and so reports its own error if it has one.
            with suppress(Exception, SystemExit, KeyboardInterrupt):
                fits = [job.fit for job in jobs if job.fit]
                self._start_step(*fits[0].plugins)
                models = self._train(fits, 1)
        return [self._run_job(job, models) for job in jobs]

    def _run_job(self, job: Job, models: dict[str, FittedModel]) -> JobReport:
        report, evaluation_cache = JobReport(), EvaluationCache()
        for step in job.steps:
            if isinstance(step, MetricStep) and step.evaluation.key in report.errors:
                continue
            try:
                self._run_step(step, models, evaluation_cache, job.threads)
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                report.errors[step.key] = _format_error(error)
                report.is_disk_full = isinstance(error, OSError) and error.errno in DISK_FULL_ERRORS
                if isinstance(step, FitStep) or report.is_disk_full:
                    break
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        return report

    def _run_step(
        self, step: Step, models: dict[str, FittedModel], evaluation_cache: EvaluationCache, threads: int
    ) -> None:
        match step:
            case FitStep() if step.key not in models:
                self._start_step(*step.plugins)
                models |= self._train([step], threads)
            case EvaluationStep():
                self._start_step(step.fits[0].classifier, step.selection.selector)
                models |= {fit.key: self._models.load(fit.key) for fit in step.fits if fit.key not in models}
                outcome = run_evaluation(
                    step, [models[fit.key] for fit in step.fits], self._registry, evaluation_cache
                )
                save_scores(self._workspace, step.key, outcome.rows, outcome.scores)
                record = {**create_evaluation_record(step, None), **outcome.measures}
                self._workspace.write_pending_records(step.key, [("evaluation", record)])
            case MetricStep():
                self._start_step(step.metric)
                self._workspace.write_pending_records(step.key, [("metric_value", self._measure(step))])

    def _start_step(self, *configs: PluginConfig) -> None:
        """Check that the code of `configs` is the code in the plan's keys, and start the step's timer."""
        timeout_seconds = self._context.timeout_seconds
        for config in set(configs) - self._verified_configs:
            plugin = self._registry.get(config.kind, config.name)
            if not config.matches(self._registry) or self._context.core_versions != get_core_versions():
                raise RuntimeError(
                    f"this worker's code or libraries for {config.name} differ from the plan's"
                )
            # Importing a library does not count against the timeout.
            for module in plugin.code.library_modules if timeout_seconds else ():
                with suppress(ImportError):
                    import_module(module)
            self._verified_configs.add(config)
        if timeout_seconds:
            # SIGALRM's default action ends the process, even inside native code that holds the GIL.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, timeout_seconds)

    def _train(self, fits: Sequence[FitStep], threads: int) -> dict[str, FittedModel]:
        self._peak_memory, start_time = 0, time.perf_counter()
        if len(fits) > 1:
            models = train_models(fits, self._registry)
        else:
            parent = self._models.load(fits[0].parent.key) if fits[0].parent else None
            models = [train_model(fits[0], self._registry, parent, threads)]
        self._sample_memory()
        seconds = round((time.perf_counter() - start_time) / len(fits), 3)
        for fit, model in zip(fits, models, strict=True):
            self._save_fit(fit, model, seconds, threads)
        return {fit.key: model for fit, model in zip(fits, models, strict=True)}

    def _save_fit(self, fit: FitStep, model: FittedModel, seconds: float, threads: int) -> None:
        configs = [config for config in fit.plugins if config.kind != "selector"]
        code = [self._registry.get(config.kind, config.name).code for config in configs]
        libraries = {name: version for item in code for name, version in item.libraries.items()}
        record = FitRecord(
            key=fit.key,
            method="/".join([config.name for config in configs] + ["none"] * (not fit.adapter)),
            parameters=json.dumps({config.kind: json.loads(config.params) for config in configs}),
            trained_on="+".join(subset.samples.name for subset in fit.inputs),
            seed=fit.seed,
            parent=fit.parent.key if fit.parent else None,
            n_train=sum(map(len, fit.labelled)) + len(model.queried_samples),
            seconds=seconds,
            peak_memory_mb=round(self._peak_memory / 1e6),
            device=fit.device,
            threads=threads,
            versions=json.dumps(_get_runtime_versions() | libraries),
            hardware=describe_hardware(fit.device),
            epochs=_describe_epochs(model),
            source_hash=compute_cache_key([item.source_hash for item in code]),
            model_bytes=self._models.save(fit.key, model) // len(model.checkpoints),
        )
        self._workspace.write_pending_records(fit.key, [("fit", record)])

    def _measure(self, step: MetricStep) -> MetricValueRecord:
        evaluation = step.evaluation
        try:
            file = read_record_file(self._workspace.pending_directory / evaluation.key)
        except FileNotFoundError:
            file = read_record_file(self._workspace.ingested_directory / evaluation.key)
        if (stored := load_scores(self._workspace, evaluation.key)) is None:
            raise FileNotFoundError(f"the scores of evaluation {evaluation.key} are damaged")
        record = json.loads(file.body)["evaluation"]
        predictions = load_predictions(evaluation, *stored, record["threshold"], self._registry)
        if evaluation.fits[0].is_multiclass:
            model, samples = self._models.load(record["fit"]), evaluation.test.samples
            predictions = add_predicted_classes(predictions, samples, stored[0], model, record["checkpoint"])
        value, jackknife = measure_metric(
            *step.metric.resolve(self._registry), predictions, get_blocks(evaluation.test, stored[0])
        )
        return MetricValueRecord(
            key=step.key, evaluation=evaluation.key, config=step.metric.key, value=value, jackknife=jackknife
        )


@cache
def _get_runtime_versions() -> dict[str, str]:
    return {"tanbench": metadata.version("tanbench"), "python": platform.python_version()}


def _describe_epochs(model: FittedModel) -> list[Epoch]:
    epochs: list[Any] = []
    for checkpoint in model.checkpoints:
        records = {name: to_optional_float(value) for name, value in checkpoint.records.items()}
        columns = {name: records.pop(name, None) for name in _EPOCH_COLUMNS}
        records.pop("source_ece", None)
        epochs.append(
            {"epoch": checkpoint.epoch, "records": json.dumps(records) if records else None, **columns}
        )
    return epochs


#: This process's worker, or the error that kept it from starting.
_state: list[_Worker | Exception] = []


def start_worker(context: WorkerContext) -> None:
    """Prepare this process to run the jobs of `context`."""
    try:
        _state.append(_Worker(context))
    except Exception as error:
        _state.append(error)


def run_jobs(pickled_jobs: bytes) -> list[JobReport]:
    """Run `pickled_jobs` in this process, after `start_worker`. They are one job, or share a `batch_key`."""
    (worker,), jobs = _state, pickle.loads(pickled_jobs)
    if isinstance(worker, Exception):
        return [JobReport(crash_reason=_format_error(worker)) for _ in jobs]
    return worker.run(jobs)
