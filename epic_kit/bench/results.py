"""What a benchmark finds."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from epic_kit.core.files import output


@dataclass(frozen=True)
class Check:
    """One operator at one shape. Errors are relative, against float64, over its outputs and gradients."""

    case: str
    operator: str
    tensors: int  # how many outputs and gradients were compared
    error: float  # the largest
    worst: str  # the tensor whose error is the largest multiple of PyTorch's,
    ratio: float  # and that multiple
    passed: bool


@dataclass
class Row:
    """One piece of work, forward and backward. Without a GPU only the first four fields are filled."""

    case: str
    what: Literal["pool_attention", "train_step"]
    shape: str
    error: float = math.nan
    out_of_memory: bool = False  # with the kernels, which then have no figures
    ms: float | None = None
    forward_ms: float | None = None
    peak_mib: float | None = None
    compile_s: float | None = None  # from the first call to a recorded graph; not part of `ms`
    ceiling_share: float | None = None  # the least time that the card's ceilings allow, over `ms`
    peers: dict[str, float] = field(default_factory=dict)  # ms
    peers_peak_mib: dict[str, float] = field(default_factory=dict)
    peers_compile_s: dict[str, float] = field(default_factory=dict)
    untimed: dict[str, str] = field(default_factory=dict)  # the other peers, and why

    @property
    def best_peer(self) -> str | None:
        return min(self.peers, key=self.peers.__getitem__, default=None)

    @property
    def speedup(self) -> float | None:
        """Over the best peer; below 1 is a loss."""
        return self.peers[self.best_peer] / self.ms if self.best_peer and self.ms else None


@dataclass(frozen=True)
class Benchmark:
    gpu: str | None  # None if the kernels were interpreted and nothing was timed
    dtype: str
    versions: dict[str, str]
    ceilings: dict[str, float]  # measured in this run: `tflop_s` and `tb_s`
    checks: list[Check]
    rows: list[Row]
    unchecked: list[str] = field(default_factory=list)  # "operator in case", where a check ran out of memory

    @property
    def passed(self) -> bool:
        """Whether there were checks, and all of them passed."""
        return bool(self.checks) and all(check.passed for check in self.checks)

    def write_json(self, path: Path | str, force: bool = False) -> None:
        """`force` replaces a file that epic-kit did not write."""
        rows = [asdict(row) | {"best_peer": row.best_peer, "speedup": row.speedup} for row in self.rows]
        with output(path, force=force) as scratch:
            document = _finite(asdict(self) | {"rows": rows, "passed": self.passed})
            scratch.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, which a failed check can hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
