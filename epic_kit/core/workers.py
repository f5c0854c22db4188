"""Processes for work that holds the GIL too long for threads. Loky starts them without rerunning the user's script."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from functools import cache
from multiprocessing import current_process
from typing import Any

import polars

from epic_kit.core.errors import EpicError

MOST_WORKERS = 16  # each holds its own NumPy, SciPy and Polars
ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
SAFE_PATH = {"PYTHONSAFEPATH": "1"}  # or a `signal.py` in the working folder would be imported in place of Python's

_freeze_once = cache(gc.freeze)


class Workers:
    """A process per core, for threads to hand their work to. None starts before the first call."""

    def __init__(self) -> None:
        self._pool: Executor | None = None
        self._starting = threading.Lock()

    def call(self, work: Callable[..., None], *arguments: Any) -> None:
        count = min(polars.thread_pool_size(), MOST_WORKERS)
        if count == 1 or current_process().daemon:  # a daemon may not have children
            return work(*arguments)
        with self._starting:
            self._pool = self._pool or _start(count)
        try:
            self._pool.submit(_run, work, *arguments).result()
        except BrokenExecutor as error:
            raise EpicError(
                "A process that was reading the data has died, perhaps for lack of memory. What was read is cached; "
                "POLARS_MAX_THREADS=1 reads one file at a time."
            ) from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()


def _start(count: int) -> Executor:
    from joblib.externals.loky import ProcessPoolExecutor  # a second copy of loky would disturb the user's joblib

    added = SAFE_PATH.keys() - os.environ.keys()
    os.environ.update({name: SAFE_PATH[name] for name in added})  # for loky's helper processes, which take no `env`
    try:
        pool = ProcessPoolExecutor(count, initializer=_follow, initargs=[os.getpid()], env=ONE_THREAD | SAFE_PATH)
        pool.submit(int)  # which starts them all
    finally:
        for name in added:
            os.environ.pop(name, None)
    return pool


def _run(work: Callable[..., None], *arguments: Any) -> None:
    work(*arguments)
    _freeze_once()  # loky collects every second, which would search all that the work has imported


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # on Windows a launcher can stand in between
        threading.Thread(target=watch, daemon=True).start()
