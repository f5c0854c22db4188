"""The one pool of processes, for loading and for training. joblib keeps it between calls, so imports are paid once."""

import atexit
import gc
import logging
import logging.handlers
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import process_executor
from joblib.parallel import LokyBackend

from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log, progress

Item = TypeVar("Item")
Result = TypeVar("Result")

SAFE_PATH = "PYTHONSAFEPATH"  # without it, a `signal.py` in the working folder is imported in place of Python's own
PARENT_CHECK_S = 0.05


def core_count() -> int:
    """How many processes to use: EPIC_WORKERS, or else this rank's share of the cores that affinity and quota allow."""
    if workers := os.environ.get("EPIC_WORKERS"):
        if not workers.isdecimal() or int(workers) < 1:
            raise EpicError(f"EPIC_WORKERS is {workers!r}, but must be a whole number, 1 or more.")
        return int(workers)
    share = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    limit = os.environ.get("POLARS_MAX_THREADS", "")
    return max(min(share, int(limit)) if limit.isdecimal() else share, 1)


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], description: str | None = None, processes: int | None = None
) -> Iterator[Result]:
    """Yield `work(item)` for each item in order, from processes of one thread each; by default, one for each core.

    A single process or a single item stays in this process. With a `description`, progress is shown.
    """
    items = list(items)
    count = min(processes or core_count(), len(items))
    alone = count <= 1 or current_process().daemon  # a daemon may not have children
    results = map(work, items) if alone else _in_pool(work, items, count)
    if description is None:
        yield from results
        return
    with progress(description, len(items)) as advance:
        for result in results:
            advance(1)
            yield result


class _Backend(LokyBackend):
    MAX_NUM_THREADS_VARS = (*LokyBackend.MAX_NUM_THREADS_VARS, "POLARS_MAX_THREADS", SAFE_PATH)  # all are set to 1


@dataclass(frozen=True)
class _Surroundings:
    """What may have changed in the main process since a worker started."""

    folder: Path = field(default_factory=Path.cwd)
    import_path: list[str] = field(default_factory=lambda: sys.path.copy())
    cache: str = field(default_factory=lambda: os.environ.get("EPIC_CACHE", ""))


def _in_pool(work: Callable[[Item], Result], items: list[Item], count: int) -> Iterator[Result]:
    backend = _Backend(inner_max_num_threads=1, nesting_level=0, initializer=_start_worker, initargs=(os.getpid(),))
    pool = joblib.Parallel(count, backend, return_as="generator", batch_size=1, max_nbytes=None)
    surroundings = _Surroundings()
    with _starting():
        results = pool(joblib.delayed(_run)(work, item, surroundings) for item in items)
    try:
        for result, messages in results:
            for level, message in messages:
                log.log(level, "%s", message)
            yield result
    except BrokenExecutor as error:
        raise EpicError(
            "A worker process has died, perhaps for lack of memory. What was finished is kept; EPIC_WORKERS=1 does "
            "one thing at a time."
        ) from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that this cancels
            results.close()


@contextmanager
def _starting() -> Iterator[None]:
    """Let the processes that start now, joblib's own helpers among them, inherit SAFE_PATH."""
    added = SAFE_PATH not in os.environ
    os.environ.setdefault(SAFE_PATH, "1")
    try:
        yield
    finally:
        if added:
            os.environ.pop(SAFE_PATH, None)


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: joblib's workers would finish their tasks after it was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_CHECK_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # on Windows a launcher can stand in between
        threading.Thread(target=watch, daemon=True).start()
    atexit.register(gc.freeze)  # the parent waits for the last garbage collection, which is slow after large imports
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # or importing PyTorch counts as a leak, and ends the worker


def _run(work: Callable[[Any], Any], item: Any, surroundings: _Surroundings) -> tuple[Any, list[tuple[int, str]]]:
    """In a worker: the result, and the warnings that were logged on the way."""
    os.chdir(surroundings.folder)
    sys.path[:] = surroundings.import_path
    os.environ["EPIC_CACHE"] = surroundings.cache
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    log.handlers, log.propagate = [handler], False
    return work(item), [(record.levelno, record.getMessage()) for record in handler.buffer]
