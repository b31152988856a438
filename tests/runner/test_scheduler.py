import pickle
from concurrent.futures import Future

from tanbench.execution.local import Executor
from tanbench.execution.process import WorkerCrashedError
from tanbench.planning import plan
from tanbench.planning.jobs import Job
from tanbench.runner.scheduler import Scheduler
from tanbench.runner.worker import JobReport
from tanbench.utils.hardware import Gpu


def collect_job_batches(jobs, slot_count, memory, **gpu_limits):
    """Return the cost and threads of the jobs that run concurrently, if each batch ends at once."""
    batches, pending = [], []

    def submit(affinity, function, pickled_jobs):
        pending.append((pickle.loads(pickled_jobs)[0], future := Future()))
        return future

    def finish_batch():
        batches.extend([[(job.cost, job.threads) for job, _ in pending]] if pending else [])
        while pending:
            pending.pop()[1].set_result([JobReport()])

    Scheduler(jobs, Executor(submit, lambda: slot_count, memory, shares_cores=True, **gpu_limits), None).run(
        finish_batch
    )
    return batches


def test_longest_jobs_start_first_within_memory_limit():
    jobs = [Job(None, cost=cost, memory=memory) for cost, memory in ((1, 1), (3, 6), (4, 6), (2, 1), (5, 50))]
    assert collect_job_batches(jobs, slot_count=4, memory=10) == [
        [(5, 1)],
        [(4, 1)],
        [(3, 1), (2, 1), (1, 1)],
    ]


def test_idle_cores_go_only_to_jobs_that_support_multithreading():
    jobs = [Job(None, cost=2, memory=1), Job(None, cost=1, memory=1, supports_multithreading=True)]
    assert collect_job_batches(jobs, slot_count=4, memory=10) == [[(2, 1), (1, 3)]]


def test_gpu_jobs_share_its_slots_and_memory_without_blocking_others():
    jobs = [
        Job(None, cost=cost, memory=memory, uses_gpu=True)
        for cost, memory in ((9, 5), (8, 4), (7, 1), (6, 1), (5, 1))
    ]
    jobs += [Job(None, cost=cost, memory=1) for cost in (2, 1)]
    batches = collect_job_batches(jobs, slot_count=4, memory=100, gpu_slot_count=2, gpu_memory=8)
    assert [[cost for cost, _ in batch] for batch in batches] == [[9, 2, 1], [8, 7], [6, 5]]


def collect_batch_keys(keys, timeout_seconds=None, *, crashes=False, **gpu_limits):
    """Return the keys of the jobs in each call, for GPU jobs with the batch `keys`."""
    calls = []

    def submit(affinity, function, pickled_jobs):
        jobs, future = pickle.loads(pickled_jobs), Future()
        calls.append("".join(job.batch_key or "-" for job in jobs))
        if crashes and len(jobs) > 1:
            future.set_exception(WorkerCrashedError("killed"))
        else:
            future.set_result([JobReport() for _ in jobs])
        return future

    jobs = [Job(None, memory=1, uses_gpu=True, batch_key=key) for key in keys]
    executor = Executor(submit, lambda: 4, 100, shares_cores=True, **{"gpu_slot_count": 1, **gpu_limits})
    Scheduler(jobs, executor, None, timeout_seconds).run(lambda: None)
    return calls


def test_batch_has_equal_keys_and_limited_size_and_memory():
    assert collect_batch_keys([*"a" * 12, *"bb", None, None]) == ["a" * 10, "aa", "bb", "-", "-"]
    assert collect_batch_keys("aaaaa", gpu_memory=3) == ["aaa", "aa"]
    assert collect_batch_keys("aaaaaa", gpu_slot_count=2)[:2] == ["aaa", "aa"]


def test_timeout_and_crash_disable_batching():
    assert collect_batch_keys("aa", timeout_seconds=5) == ["a", "a"]
    assert collect_batch_keys("aa", crashes=True) == ["aa", "-", "-"]


def test_gpu_is_used_only_on_request(monkeypatch):
    monkeypatch.setattr(plan, "get_gpu", lambda: Gpu("mock", 10**10))
    assert list(map(plan.resolve_device, ("auto", "cpu", "cuda"))) == ["cpu", "cpu", "cuda"]
