"""A worker process for plugin code: single-threaded, off the terminal, and ended with its parent."""

import gc
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    # glibc otherwise returns each step's tensors to the system, and page-faults them in again on the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # loky otherwise takes an import of torch for a memory leak, and restarts the process.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    # So that a file in the working directory cannot shadow a library.
    "PYTHONSAFEPATH": "1",
}


class WorkerCrashedError(Exception):
    """The process ended without returning. The message says how."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        """Keep `message`, and `exit_code`, which is negative for a signal."""
        super().__init__(message)
        self.exit_code = exit_code


class WorkerProcess:
    """One loky process. It is spawned: a fork after OpenMP hangs. The caller's script is not run again."""

    def __init__(self) -> None:
        """Start the process."""
        from loky import ProcessPoolExecutor

        self._executor = ProcessPoolExecutor(
            1, initializer=_isolate_process, initargs=(os.getpid(),), env=_ENVIRONMENT
        )
        self._pid = self._executor.submit(os.getpid)
        self._close_lock, self._is_killed = threading.Lock(), False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Queue `function(*arguments)`, and do not wait for it."""
        self._executor.submit(function, *arguments)

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`, computed in the process, or raise `WorkerCrashedError`."""
        from loky.process_executor import BrokenProcessPool, ShutdownExecutorError

        try:
            return self._executor.submit(function, *arguments).result()
        except (BrokenProcessPool, ShutdownExecutorError) as error:
            raise _describe_crash(error) from None

    def kill(self) -> None:
        """Kill the process, if it has started, and any that it started. Do not wait for them."""
        with self._close_lock:
            if (
                not self._is_killed
                and self._pid.done()
                and not (self._pid.cancelled() or self._pid.exception())
            ):
                self._is_killed = True
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._pid.result(), signal.SIGKILL)

    def close(self) -> None:
        """Kill the process and any that it started, and wait until it has ended."""
        self.kill()
        with self._close_lock:
            self._executor.shutdown(kill_workers=True)


def preload_module(name: str) -> None:
    """Import the module `name`, and exempt the objects that it creates from garbage collection."""
    gc.disable()
    try:
        import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _describe_crash(error: Exception) -> WorkerCrashedError:
    # loky gives the exit code in its message alone.
    if not (match := re.search(r"exit codes of the workers are \{\w+\((-?\d+)\)", str(error))):
        return WorkerCrashedError(f"the worker stopped: {error}")
    code = int(match[1])
    cause = f"exited with status {code}" if code >= 0 else f"was killed by {signal.Signals(-code).name}"
    return WorkerCrashedError(
        f"the worker {cause}" + ", perhaps for lack of memory" * (code == -signal.SIGKILL), code
    )


def _isolate_process(parent_pid: int) -> None:
    # Its own session keeps Ctrl-C from it, and lets one signal end its children too.
    os.setsid()
    # Standard output is for results, so whatever a plugin prints goes to standard error.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=exit_with_parent, daemon=True).start()
