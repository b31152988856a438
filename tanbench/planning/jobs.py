"""Groups the remaining steps into jobs: a fit, with the evaluations and metrics that need it alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

from tanbench.protocol.steps import EvaluationStep, FitStep, MetricStep, Step
from tanbench.protocol.training import find_batch_fit
from tanbench.registry import PluginConfig, Registry

#: What a job costs in microseconds, and needs in bytes, before its first row.
_BASE_COST, _BASE_MEMORY = 20_000, 100e6
_DEFAULT_COST_PER_ROW = 20
#: The values of `Job.affinity` for jobs that use torch.
TORCH_AFFINITIES = ((True, False), (True, True))


@dataclass(eq=False)
class Job:
    """Steps that one worker runs in order."""

    fit: FitStep | None
    #: Each metric comes after its evaluation, unless that is cached.
    measurements: list[EvaluationStep | MetricStep] = field(default_factory=list)
    #: Keys of the fits that must be done first.
    dependencies: frozenset[str] = frozenset()
    #: torch and XGBoost in one process crash on macOS, so a worker runs jobs of one kind only.
    uses_torch: bool = False
    #: These have workers of their own too, since a process keeps its CUDA context.
    uses_gpu: bool = False
    cost: float = _BASE_COST
    memory: float = _BASE_MEMORY
    #: True if more threads change nothing but the time.
    supports_multithreading: bool = False
    threads: int = 1
    #: Jobs with equal keys may train in one batch, which changes nothing but the time.
    batch_key: Hashable = None

    @property
    def affinity(self) -> tuple[bool, bool]:
        """Jobs may share a worker only if this is equal."""
        return self.uses_torch, self.uses_gpu

    @property
    def steps(self) -> list[Step]:
        """Its fit, if any, and then its measurements."""
        return [*([self.fit] if self.fit else []), *self.measurements]

    @property
    def title(self) -> str:
        """Names its plugins, data and seed."""
        first = self.steps[0]
        evaluation = first.evaluation if isinstance(first, MetricStep) else first
        fit = evaluation if isinstance(evaluation, FitStep) else evaluation.fits[0]
        plugins = "/".join(config.name for config in fit.plugins)
        datasets = "+".join(dict.fromkeys(subset.samples.name for subset in fit.inputs))
        return f"{plugins} on {datasets}, seed {fit.seed}"


def create_jobs(
    evaluations: Iterable[EvaluationStep],
    metrics: Iterable[MetricStep],
    cached_fit_keys: set[str],
    registry: Registry,
) -> list[Job]:
    """Return jobs for `evaluations`, `metrics`, and the fits that are not among `cached_fit_keys`.

    Costs are estimated from the specs in `registry`.
    """

    @cache
    def get_cost_per_row(config: PluginConfig) -> float:
        spec, params = config.resolve(registry)
        return spec.cost(params) if spec.cost else _DEFAULT_COST_PER_ROW

    def create_job(fit: FitStep, dependencies: Iterable[FitStep]) -> Job:
        uses_torch = any(
            "torch" in registry.get(config.kind, config.name).code.libraries for config in fit.plugins
        )
        return Job(
            None,
            dependencies=frozenset(step.key for step in dependencies) - cached_fit_keys,
            uses_torch=uses_torch,
            uses_gpu=fit.device != "cpu",
        )

    training_jobs: dict[str, Job] = {}
    evaluation_only_jobs: dict[tuple[str, ...], Job] = {}

    def require_fit(fit: FitStep) -> None:
        if fit.key in cached_fit_keys or fit.key in training_jobs:
            return
        spec = registry.get("classifier", fit.classifier.name).spec
        job = training_jobs[fit.key] = create_job(fit, filter(None, [fit.parent]))
        input_count = sum(map(len, fit.inputs))
        row_count = len(fit.budget) if fit.parent and fit.budget else input_count
        job.fit, job.supports_multithreading = fit, "threads" in spec.abilities
        job.cost += (
            row_count * get_cost_per_row(fit.classifier) * (3 if fit.unlabelled and job.uses_torch else 1)
        )
        job.memory += (input_count + len(fit.unlabelled or ())) * spec.memory
        if job.uses_gpu and find_batch_fit(fit, registry):
            job.batch_key = fit.classifier, fit.adapter, input_count
        if fit.parent:
            require_fit(fit.parent)

    def get_host_job(evaluation: EvaluationStep, dependencies: Iterable[FitStep]) -> Job:
        keys = tuple(fit.key for fit in evaluation.fits)
        job = (training_jobs.get(keys[0]) if len(keys) == 1 else None) or evaluation_only_jobs.get(keys)
        return job or evaluation_only_jobs.setdefault(keys, create_job(evaluation.fits[0], dependencies))

    evaluations = list(evaluations)
    for fit in (fit for evaluation in evaluations for fit in evaluation.fits):
        require_fit(fit)
    for evaluation in evaluations:
        job = get_host_job(evaluation, evaluation.fits)
        job.measurements.append(evaluation)
        job.cost += len(evaluation.test) * (1 + get_cost_per_row(evaluation.fits[0].classifier) / 30)
        job.memory = max(
            job.memory, _BASE_MEMORY + 400 * (len(evaluation.test) + len(evaluation.calibration or ()))
        )
    for metric in metrics:
        job = get_host_job(metric.evaluation, ())
        job.measurements.append(metric)
        job.cost += 2 * len(metric.evaluation.test)
    # The scheduler batches adjacent jobs, and keeps this order among those of equal cost.
    batches: defaultdict[Hashable, list[Job]] = defaultdict(list)
    for job in (*training_jobs.values(), *evaluation_only_jobs.values()):
        batches[job.batch_key].append(job)
    return list(chain.from_iterable(batches.values()))
