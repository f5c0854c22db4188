"""Check the kernels against float64, and on a GPU time them against PyTorch."""

from epic_kit.bench.results import Benchmark, Check, Row
from epic_kit.bench.run import bench_kernels

__all__ = ["Benchmark", "Check", "Row", "bench_kernels"]
