"""Timing on a CUDA GPU: medians of graph replays, each after the cache has been emptied."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from epic_kit.models.transformer.step import capture

Work = Callable[[], object]
Result = TypeVar("Result")

CACHE_BYTES = 256 * 2**20  # more than any card's L2
TIMED_MS = 300
FEWEST_RUNS, MOST_RUNS = 5, 100


@dataclass(frozen=True)
class Timing:
    ms: float
    peak_mib: float
    compile_s: float


def is_out_of_memory(error: Exception) -> bool:
    """cuBLAS, the driver and the CPU's allocator each have their own words for it."""
    words = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)


def if_it_fits(work: Callable[..., Result], *arguments: object) -> Result | None:
    """What `work` returns, or None if it runs out of memory. What it held is free again afterwards."""
    try:
        return work(*arguments)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    gc.collect()  # only here has the error let go of its frames, and so of their tensors
    return None


class Clock:
    def __init__(self) -> None:
        self.gpu = torch.cuda.get_device_name()
        self._cache = torch.empty(CACHE_BYTES, dtype=torch.uint8, device="cuda")

    def measure(self, build: Callable[[], Work], captures_itself: bool = False) -> Timing:
        """Time the work that `build` returns. The peak counts all that either allocates, inputs and weights too."""
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        work = build()  # stays referenced: a graph does not keep its inputs alive
        started = time.monotonic()
        replay = work if captures_itself else capture(work)[0].replay
        replay()
        torch.cuda.synchronize()
        compile_s = time.monotonic() - started
        runs = max(FEWEST_RUNS, min(MOST_RUNS, int(TIMED_MS / self._median_ms(replay, 3))))
        return Timing(self._median_ms(replay, runs), (torch.cuda.max_memory_allocated() - held) / 2**20, compile_s)

    def ceilings(self) -> dict[str, float]:
        """What this card reaches on a large bfloat16 matrix product, and on a large copy."""
        size, count = 8192, 2**29

        def product() -> Work:
            a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
            return lambda: a @ b.T

        def copy() -> Work:
            source, target = torch.ones(2, count, device="cuda", dtype=torch.uint8)
            return lambda: target.copy_(source)

        return {
            "tflop_s": 2 * size**3 / self.measure(product).ms / 1e9,
            "tb_s": 2 * count / self.measure(copy).ms / 1e9,
        }

    def _median_ms(self, replay: Work, runs: int) -> float:
        events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(runs)]
        for start, end in events:
            self._cache.zero_()
            start.record()
            replay()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) for start, end in events)
