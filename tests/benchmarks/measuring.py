"""Timing a fresh Python process, start-up included, and the memory of it and its workers together."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

LOOK_S = 0.1


def measure(*arguments, repeats=1, **options):
    """The best time in seconds, and that run's peak memory in MB. The options are those of `subprocess.Popen`."""
    return min(_once([sys.executable, *map(str, arguments)], options) for _ in range(repeats))


def report(what, ours, beside=None, other="pandas"):
    shown = "{:.2f} s, {:.0f} MB".format
    ratio = f"; {other} {shown(*beside)}; {ours[0] / beside[0]:.2f} of its time" if beside else ""
    print(f"{what}: {shown(*ours)}{ratio}", flush=True)


def _once(command, options):
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, **options) as process, ThreadPoolExecutor(1) as pool:
        ended = pool.submit(process.communicate)
        while wait([ended], LOOK_S).not_done:
            with suppress(psutil.Error):  # a process has just ended
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"Failed: {' '.join(command)}")
    return seconds, peak / 1e6
