"""Work on many files at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars

from epic_kit.core.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

SPARE_THREADS = 2  # so that no core idles while a thread waits for the disk or for a worker


def map_parallel(description: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `work` to each item, in threads."""
    results = []
    cores = polars.thread_pool_size()  # which heeds affinity and a container's quota
    pool = ThreadPoolExecutor(cores + SPARE_THREADS if cores > 1 else 1)
    try:
        with progress(description, len(items)) as advance:
            for result in pool.map(work, items):
                results.append(result)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return results
