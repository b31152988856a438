"""Starts jobs: the longest chains first, and no more at once than cores and memory allow."""

import errno
import heapq
import pickle
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import count

from tanbench.execution.local import Executor
from tanbench.execution.process import WorkerCrashedError
from tanbench.planning.jobs import Job
from tanbench.protocol.steps import EvaluationStep, MetricStep
from tanbench.runner.worker import JobReport, create_evaluation_record, run_jobs
from tanbench.store.record_files import FAILURE_PREFIX
from tanbench.store.workspace import Workspace

#: The most fits that train in one batch. An interrupted run loses them all.
_MAX_BATCH_SIZE = 10


class Scheduler:
    """Runs the jobs of one plan. No step among them may have a record in the workspace yet."""

    def __init__(
        self,
        jobs: Sequence[Job],
        executor: Executor,
        workspace: Workspace,
        timeout_seconds: float | None = None,
    ) -> None:
        """Prepare to run `jobs` on `executor`, for `workspace`. `timeout_seconds` is used in messages."""
        #: The error of each failed evaluation or metric, by its key.
        self.errors: dict[str, str] = {}
        self.completed_cost, self.completed_fit_count, self.completed_measurement_count = 0.0, 0, 0
        self._executor, self._workspace, self._timeout_seconds = executor, workspace, timeout_seconds
        self._blocked = {job: set(job.dependencies) for job in jobs if job.dependencies}
        self._dependants: defaultdict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            for key in job.dependencies:
                self._dependants[key].append(job)
        #: A heap of the jobs that use the GPU, and one of the others, which those must not hold up.
        self._ready: dict[bool, list[tuple[float, int, Job]]] = {True: [], False: []}
        self._sequence = count()
        #: In the order in which they started, each with its jobs and its start time.
        self._running: dict[Future[list[JobReport]], tuple[list[Job], float]] = {}
        self._enqueue(job for job in jobs if not job.dependencies)

    def run(self, on_progress: Callable[[], None]) -> None:
        """Run every job, and call `on_progress` two to ten times a second."""
        next_progress_time = 0.0
        while any(self._ready.values()) or self._running:
            self._start_jobs()
            for future in wait(self._running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                self._finish_batch(self._running.pop(future)[0], future)
            self._start_jobs()
            if time.monotonic() >= next_progress_time:
                on_progress()
                next_progress_time = time.monotonic() + 0.1

    def get_longest_running(self) -> tuple[Job, float] | None:
        """Return the job that has been running longest, and for how many seconds."""
        return next(
            ((jobs[0], time.monotonic() - start_time) for jobs, start_time in self._running.values()), None
        )

    def _finish_batch(self, jobs: list[Job], future: Future[list[JobReport]]) -> None:
        if not (error := future.exception()):
            for job, report in zip(jobs, future.result(), strict=True):
                self._finish_job(job, report)
        elif len(jobs) > 1:
            # Any of them may have ended the worker.
            self._enqueue(replace(job, batch_key=None) for job in jobs)
        else:
            self._finish_job(jobs[0], JobReport(crash_reason=self._describe_crash(error)))

    def _describe_crash(self, error: BaseException) -> str:
        if not isinstance(error, WorkerCrashedError):
            return repr(error)
        if self._timeout_seconds and error.exit_code == -signal.SIGALRM:
            return f"the worker timed out after {self._timeout_seconds:g} s (--timeout)"
        return str(error)

    def _get_dependants(self, job: Job) -> list[Job]:
        return self._dependants.get(job.fit.key, []) if job.fit else []

    def _compute_chain_cost(self, job: Job) -> float:
        return job.cost + max(map(self._compute_chain_cost, self._get_dependants(job)), default=0)

    def _enqueue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            heapq.heappush(
                self._ready[job.uses_gpu], (-self._compute_chain_cost(job), next(self._sequence), job)
            )

    def _list_gpu_memories(self) -> list[float]:
        """Return the bytes that each running batch needs on the GPU."""
        return [sum(job.memory for job in jobs) for jobs, _ in self._running.values() if jobs[0].uses_gpu]

    def _select_heap(self) -> list[tuple[float, int, Job]]:
        """Return the heap whose first job starts next: the GPU's, if it has a slot and memory for that."""
        if heap := self._ready[True]:
            memories = self._list_gpu_memories()
            if not memories or (
                len(memories) < self._executor.gpu_slot_count
                and sum(memories) + heap[0][2].memory <= self._executor.gpu_memory
            ):
                return heap
        return self._ready[False]

    def _start_jobs(self) -> None:
        slot_count = self._executor.get_slot_count()
        while heap := self._select_heap():
            job, running = heap[0][2], [jobs for jobs, _ in self._running.values()]
            free_count = slot_count - sum(jobs[0].threads for jobs in running)
            free_memory = self._executor.memory - sum(other.memory for jobs in running for other in jobs)
            if free_count <= 0 or (running and job.memory > free_memory):
                return
            batch = self._pop_batch(heap, min(slot_count, self._executor.gpu_slot_count), free_memory)
            if job.supports_multithreading and self._executor.shares_cores:
                job.threads = max(1, free_count // (sum(map(len, self._ready.values())) + 1))
            # A job is plain data, which pickle serialises faster than the executors' cloudpickle.
            future = self._executor.submit(job.affinity, run_jobs, pickle.dumps(batch))
            self._running[future] = batch, time.monotonic()

    def _pop_batch(
        self, heap: list[tuple[float, int, Job]], slot_count: float, free_memory: float
    ) -> list[Job]:
        """Remove the first job of `heap`, and return it with those that train in its batch.

        The batch fits in `free_memory` and the GPU's, and leaves work for each of `slot_count` slots.
        """
        batch = [job := heapq.heappop(heap)[2]]
        # A timeout applies to one fit.
        if job.batch_key is None or self._timeout_seconds:
            return batch
        free_memory = min(free_memory, self._executor.gpu_memory - sum(self._list_gpu_memories()))
        max_size = min(_MAX_BATCH_SIZE, 1 + len(heap) // slot_count)
        while heap and len(batch) < max_size and heap[0][2].batch_key == job.batch_key:
            if sum(other.memory for other in (*batch, heap[0][2])) > free_memory:
                break
            batch.append(heapq.heappop(heap)[2])
        return batch

    def _finish_job(self, job: Job, report: JobReport) -> None:
        if report.is_disk_full:
            raise OSError(errno.ENOSPC, "No space left on device", str(self._workspace.root))
        self.completed_cost += job.cost
        errors, untried = report.errors, []
        if report.crash_reason:
            recorded = self._workspace.list_record_names()
            if unfinished := [step for step in job.steps if step.key not in recorded]:
                # The first of them ended the worker, or else failed earlier. The others get another worker.
                errors = {unfinished[0].key: report.crash_reason}
                untried = [
                    step
                    for step in job.measurements
                    if step.key not in {*recorded, *errors} and _get_evaluation_key(step) not in errors
                ]
        if job.fit and job.fit.key in errors:
            self._fail_with_dependants(job, errors[job.fit.key])
            return
        if untried:
            self._enqueue([replace(job, fit=None, measurements=untried, cost=0, threads=1, batch_key=None)])
        self.completed_measurement_count += len(job.measurements) - len(untried)
        for step in job.measurements:
            if step.key in errors:
                self._record_failure(step, errors[step.key])
        self.completed_fit_count += job.fit is not None
        for dependant in self._get_dependants(job):
            if job.fit and (dependencies := self._blocked.get(dependant)):
                dependencies.discard(job.fit.key)
                self._enqueue([] if dependencies else [dependant])

    def _fail_with_dependants(self, job: Job, error: str) -> None:
        self.completed_measurement_count += len(job.measurements)
        for step in job.measurements:
            if isinstance(step, EvaluationStep):
                self._record_failure(step, error)
        for dependant in self._get_dependants(job):
            if self._blocked.pop(dependant, None):
                self.completed_cost += dependant.cost
                self._fail_with_dependants(dependant, error)

    def _record_failure(self, step: EvaluationStep | MetricStep, error: str) -> None:
        self.errors[step.key] = error
        if isinstance(step, EvaluationStep):
            self._workspace.write_pending_records(
                FAILURE_PREFIX + step.key, [("evaluation", create_evaluation_record(step, error))]
            )


def _get_evaluation_key(step: EvaluationStep | MetricStep) -> str:
    return step.evaluation.key if isinstance(step, MetricStep) else step.key
