"""Fill in the rows' times: the kernels and the eager peers first, then compiled peers for as long as there is time."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence

from epic_kit.bench.clock import Clock, if_it_fits
from epic_kit.bench.peers import ATTENTIONS, Peer
from epic_kit.bench.results import Row
from epic_kit.bench.workloads import Workload
from epic_kit.core.progress import progress

OUT_OF_TIME = "out of time; raise --minutes"
OUT_OF_MEMORY = "out of memory"
AUTOTUNE_FACTOR = 3  # a guess at how much longer than plain compiling that takes, for the deadline alone
MATMUL_HANDICAP = 2  # compiling fuses the passes over the scores, so plain matmuls gain more from it than SDPA does


Jobs = Sequence[tuple[Row, Workload]]


def time_kernels(jobs: Jobs, clock: Clock, ceilings: Mapping[str, float]) -> None:
    with progress("Timing the kernels", len(jobs)) as advance:
        for row, workload in jobs:
            row.out_of_memory = if_it_fits(_time_kernels, row, workload, clock, ceilings) is None
            advance(1)


def _time_kernels(row: Row, workload: Workload, clock: Clock, ceilings: Mapping[str, float]) -> Row:
    timing, forward = clock.measure(workload.ours, workload.captures_itself), clock.measure(workload.forward)
    row.ms, row.forward_ms, row.peak_mib, row.compile_s = timing.ms, forward.ms, timing.peak_mib, timing.compile_s
    operations, traffic = workload.least()
    row.ceiling_share = max(operations / ceilings["tflop_s"], traffic / ceilings["tb_s"]) / 1e9 / timing.ms
    return row


def time_peers(jobs: Jobs, clock: Clock, deadline: float) -> None:
    """`deadline` is on `time.monotonic`. No compiled peer is begun that is expected to end after it."""
    with progress("Timing the peers", len(jobs) * (2 * len(ATTENTIONS) + 1)) as advance:
        for row, workload in jobs:
            for attention in ATTENTIONS:
                _time_peer(row, workload, Peer(attention, "eager"), clock)
                advance(1)
        # In rounds, so that every row meets its most promising peer before any meets its second.
        for peers in zip(*(_compiled_peers(row) for row, _ in jobs), strict=True):
            for (row, workload), peer in zip(jobs, peers, strict=True):
                known = [seconds for name, seconds in row.peers_compile_s.items() if name.startswith("compiled")]
                factor = AUTOTUNE_FACTOR if peer.mode == "max-autotune" else 1
                if time.monotonic() + factor * max(known, default=workload.compile_guess_s) > deadline:
                    row.untimed[peer.name] = OUT_OF_TIME
                else:
                    _time_peer(row, workload, peer, clock)
                advance(1)


def _compiled_peers(row: Row) -> list[Peer]:
    """The most promising first. Autotuning is so slow that only that attention gets it."""
    best, *others = sorted(ATTENTIONS, key=_promise(row))
    return [Peer(best, "compiled"), Peer(best, "max-autotune"), *(Peer(other, "compiled") for other in others)]


def _promise(row: Row) -> Callable[[str], float]:
    def eager_ms(attention: str) -> float:
        ms = row.peers.get(Peer(attention, "eager").name, float("inf"))
        return ms / MATMUL_HANDICAP if attention == "matmul" else ms

    return eager_ms


def _time_peer(row: Row, workload: Workload, peer: Peer, clock: Clock) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # SDPA explains at length each back end that it passes over
            timing = if_it_fits(clock.measure, lambda: workload.peer(peer))
    except RuntimeError as error:  # it refuses the shape, or fails to compile
        row.untimed[peer.name] = (str(error).strip() or type(error).__name__).splitlines()[0][:100]
        return
    if timing is None:
        row.untimed[peer.name] = OUT_OF_MEMORY
        return
    row.peers[peer.name] = timing.ms
    row.peers_peak_mib[peer.name] = timing.peak_mib
    row.peers_compile_s[peer.name] = timing.compile_s
