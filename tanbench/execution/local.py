"""Worker processes on this machine. A crash loses only the call in progress."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any

from tanbench.execution.process import WorkerCrashedError, WorkerProcess, preload_module
from tanbench.utils.hardware import Gpu, get_available_memory

#: Processes share a GPU by time slicing. A few keep it busy while the others evaluate on their cores.
_MAX_GPU_SLOTS = 4
#: The GPU memory of a process's CUDA context, its libraries and a batch's activations.
_GPU_PROCESS_BYTES = 1.5e9


@dataclass(frozen=True)
class Executor:
    """Where calls run, and how many may run at once."""

    #: Takes the arguments of `WorkerPool.call`.
    submit: Callable[..., Future[Any]]
    get_slot_count: Callable[[], int]
    #: The bytes that running calls may need together.
    memory: float
    #: True if a call may use the cores of idle slots.
    shares_cores: bool
    #: How many calls may use the GPU at once, and the bytes that they may need there together.
    gpu_slot_count: float = inf
    gpu_memory: float = inf


class WorkerPool:
    """`call` blocks, and may be used from several threads. Each call has a process to itself."""

    def __init__(self, initializer: Callable[[], None], spare_process: WorkerProcess | None = None) -> None:
        """Each new process first runs `initializer`. The first one is `spare_process`, if that is given."""
        self._spare_process = spare_process
        self._initializer, self._lock, self._is_closed = initializer, threading.Lock(), False
        self._processes: set[WorkerProcess] = set()
        self._affinities: Collection[Hashable] = ()
        #: By affinity. None is for those that have run nothing yet.
        self._idle: defaultdict[Hashable, list[WorkerProcess]] = defaultdict(list)

    def _start_process(self) -> WorkerProcess:
        process, self._spare_process = self._spare_process or WorkerProcess(), None
        self._processes.add(process)
        process.submit(self._initializer)
        return process

    def prestart(self, count: int, affinities: Collection[Hashable] = (), module: str | None = None) -> None:
        """Start `count` processes now, which import `module`, for the first calls of `affinities`.

        Without `affinities`, they take any call.
        """
        self._affinities = affinities
        for _ in range(count):
            self._idle[None].append(process := self._start_process())
            if module:
                process.submit(preload_module, module)

    def call[Result](self, affinity: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`, from a process that has run calls of this `affinity` only."""
        with self._lock:
            if self._is_closed:
                raise WorkerCrashedError("the run was stopped")
            idle = self._idle[affinity]
            if not idle and (not self._affinities or affinity in self._affinities):
                idle = self._idle[None]
            process = idle.pop() if idle else self._start_process()
        try:
            result = process.call(function, *arguments)
        except BaseException:
            with self._lock:
                self._processes.discard(process)
            process.close()
            raise
        with self._lock:
            self._idle[affinity].append(process)
        return result

    def kill(self) -> list[WorkerProcess]:
        """Kill every process and return them, without waiting until they have released their memory."""
        with self._lock:
            self._is_closed, processes = True, list(self._processes)
        for process in processes:
            process.kill()
        return processes

    def close(self) -> None:
        """Kill every process, and wait until they have ended."""
        for process in self.kill():
            process.close()


@contextmanager
def open_local_executor(pool: WorkerPool, slot_count: int, gpu: Gpu | None = None) -> Iterator[Executor]:
    """Yield an executor that runs up to `slot_count` calls in `pool`, and kill the pool afterwards.

    Contexts may take half the free memory of `gpu`, and the calls' data the other half.
    """
    gpu_memory = gpu.free_bytes / 2 if gpu else 0
    with ThreadPoolExecutor(slot_count) as threads:
        try:
            yield Executor(
                lambda *arguments: threads.submit(pool.call, *arguments),
                lambda: slot_count,
                0.8 * get_available_memory(),
                shares_cores=True,
                gpu_slot_count=max(1, min(_MAX_GPU_SLOTS, gpu_memory // _GPU_PROCESS_BYTES)),
                gpu_memory=gpu_memory,
            )
        except BaseException:
            # The threads return only when their processes have ended.
            pool.close()
            raise
        pool.kill()
