"""The benchmark from end to end: choose where to run, check every operator, then time."""

import math
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

import epic_kit
from epic_kernels import accuracy, regimes
from epic_kernels.problems import Problem, Problems
from epic_kit.bench import problems
from epic_kit.bench.cases import Case, select
from epic_kit.bench.clock import Clock, if_it_fits
from epic_kit.bench.results import Benchmark, Check, Row
from epic_kit.bench.timing import time_kernels, time_peers
from epic_kit.bench.workloads import PoolAttention, TrainStep, Workload
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log, progress
from epic_kit.models.transformer.backend import NO_GPU, gpu_obstacle
from epic_kit.models.transformer.tokens import encoder_shapes

DEFAULT_MINUTES = 7.0
CHECKED_MEMBERS = 2  # on a GPU; float64 takes four times the memory
CHECKED_STEPS = 4096  # of all the windows of one member that go through the whole network in float64


def bench_kernels(
    cases: Sequence[str] = (), shape: Mapping[str, int] | None = None, minutes: float = DEFAULT_MINUTES
) -> Benchmark:
    """Check and time `cases`, or all of them. `shape` changes their `members`, `inputs` or settings.

    Compiled peers that would end after `minutes` are left out, and named. Without a suitable GPU nothing is timed and
    the checks run on smaller shapes in Triton's interpreter, which then stays switched on in this process.
    Whatever runs out of memory is left out and named too.
    """
    deadline = time.monotonic() + 60 * minutes
    chosen = select(cases, shape or {})
    for case in chosen:
        for tokens, width in encoder_shapes(case.settings, case.inputs):
            if obstacle := regimes.shape_obstacle(tokens, width, case.settings.heads):
                raise EpicError(f"No kernel takes this shape: {obstacle}.")
    make = _choose_device()
    if make.device.type == "cuda":
        return benchmark(chosen, make, Clock(), deadline)
    small = [case.changed(**{**case.interpreted, "members": 1, "batch": 2, "layers": 1}) for case in chosen]
    return benchmark(small, make, None, deadline)


def benchmark(cases: Sequence[Case], make: Problems, clock: Clock | None, deadline: float) -> Benchmark:
    jobs = [job for case in cases for job in _jobs(case, make)]
    ceilings = clock.ceilings() if clock else {}
    if clock:  # before the checks, which would otherwise do the compiling
        time_kernels(jobs, clock, ceilings)
    checks: list[Check] = []
    unchecked = []
    with progress("Checking", len(cases)) as advance:
        for case in cases:
            for operator, check in _checks(case, make).items():
                if found := if_it_fits(check):
                    checks.append(_summarise(case, operator, found))
                else:
                    unchecked.append(f"{operator} in {case.name}")
            advance(1)
    errors = {(check.case, check.operator): check.error for check in checks}
    for row, _ in jobs:
        row.error = errors.get((row.case, "encoders" if row.what == "train_step" else row.what), math.nan)
    if clock:
        time_peers(jobs, clock, deadline)
    dtype, rows = str(make.dtype).removeprefix("torch."), [row for row, _ in jobs]
    return Benchmark(clock.gpu if clock else None, dtype, _versions(), ceilings, checks, rows, unchecked)


def _jobs(case: Case, make: Problems) -> Iterator[tuple[Row, Workload]]:
    yield Row(case.name, "pool_attention", case.describe()), PoolAttention(case, make)
    if case.whole_step:
        yield Row(case.name, "train_step", case.describe()), TrainStep(case, make)


def _choose_device() -> Problems:
    if not regimes.HAS_TRITON:
        raise EpicError(f"There are no kernels to check: {regimes.device_obstacle(torch.device('cpu'))}.")
    if not regimes.interpreted():
        if not (obstacle := gpu_obstacle() or regimes.device_obstacle(torch.device("cuda"))):
            return Problems(torch.device("cuda", torch.cuda.current_device()), torch.bfloat16)
        if obstacle != NO_GPU:
            log.warning("The GPU is not used, because %s.", obstacle)
        if "triton" in sys.modules:
            raise EpicError(
                "Without a GPU the kernels are interpreted: set TRITON_INTERPRET=1 before importing Triton."
            )
        os.environ["TRITON_INTERPRET"] = "1"
    return Problems("cpu", torch.float16)  # the nearest it has to bfloat16


def _checks(case: Case, make: Problems) -> dict[str, Callable[[], list[accuracy.Error]]]:
    case = case.changed(members=min(case.members, CHECKED_MEMBERS))
    builders = {"pool_attention": lambda: problems.pool_attention(case, make)} | problems.other_operators(case, make)
    if case.whole_step:
        batch = max(1, min(case.settings.batch, CHECKED_STEPS // case.settings.window))
        builders["encoders"] = lambda: problems.encoders(case.changed(batch=batch), make)

    def check(build: Callable[[], Problem]) -> Callable[[], list[accuracy.Error]]:
        return lambda: accuracy.errors(build())

    checks = {operator: check(build) for operator, build in builders.items()}
    return checks | ({"adamw": lambda: accuracy.adamw_errors(make, 5000)} if case.whole_step else {})


def _summarise(case: Case, operator: str, errors: Sequence[accuracy.Error]) -> Check:
    worst = max(errors, key=lambda error: error.ratio)
    largest = float(torch.tensor([error.ours for error in errors]).max())  # unlike Python's, this keeps a NaN
    return Check(case.name, operator, len(errors), largest, worst.tensor, worst.ratio, worst.passed)


def _versions() -> dict[str, str]:
    versions = {"epic-kit": epic_kit.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    return versions | {"triton": sys.modules["triton"].__version__, "cuda": str(torch.version.cuda)}
