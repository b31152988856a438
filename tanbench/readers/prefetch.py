"""Background iteration. Arrow and NumPy release the GIL, so one thread gives parallelism."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items` in order, computing the next one in a thread. Exceptions are propagated."""
    executor = ThreadPoolExecutor(1)
    try:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item
    finally:
        # The garbage collector may run this block, and must not wait for a thread.
        executor.shutdown(wait=False)
