"""From the times in a file to a regular clock."""

import numpy as np

from epic_kit.core.series import interpolate
from epic_kit.io.table import Table

HOLE_STEPS = 3.5  # a longer pause between rows is a gap; a shorter one is jitter or a dropped sample
FASTEST_STEP_MS, SLOWEST_STEP_MS = 0.099, 2000  # 10 kHz and 0.5 Hz
MOMENT_MS = 5000
MOST_STEPS_PER_ROW = 100  # bounds the memory that a mistyped time can claim


def step_of(table: Table, plausible_ms: float = 0.9) -> float:
    """The usual time between rows in ms, once the times are known to be milliseconds that rise.

    A file that lasts a moment, in steps shorter than `plausible_ms`, is taken to be in seconds.
    """
    time_ms = table.time_ms
    if len(time_ms) < 2:
        raise table.fault(0, "the file has one row; a sampling rate needs at least two.")
    steps = np.diff(time_ms)
    if steps.min() <= 0:
        row = int((steps <= 0).argmax()) + 1
        what = f"runs backwards, from {time_ms[row - 1]:.12g} to" if steps[row - 1] else "repeats"
        hint = " Is that a thousands separator?" if 1 <= time_ms[row] < 2 and 500 <= time_ms[row - 1] < 1000 else ""
        raise table.fault(row, f"time {what} {time_ms[row]:.12g}.{hint}")
    step = float(steps[0])
    if steps.min() < steps.max():
        usual = np.quantile(steps, 0.5, method="lower")
        steps_taken = steps[steps <= HOLE_STEPS * usual] / usual
        dropped_samples = np.abs(steps_taken - steps_taken.round()).max() < 0.05  # rather than jitter
        step = float(usual * steps_taken.sum() / (steps_taken.round().sum() if dropped_samples else len(steps_taken)))
    span = time_ms[-1] - time_ms[0]
    advice = "Give it in milliseconds, without thousands separators."
    if step < FASTEST_STEP_MS or (step < plausible_ms and span < MOMENT_MS):
        raise table.fault(1, f"time rises by {step:.3g} a row, so it seems to be in seconds. {advice}")
    if step > SLOWEST_STEP_MS:
        raise table.fault(1, f"time rises by {step:.6g} a row, too much for milliseconds. {advice}")
    if span > MOST_STEPS_PER_ROW * step * len(time_ms):
        row = int(steps.argmax()) + 1
        raise table.fault(row, f"time jumps from {time_ms[row - 1]:.12g} to {time_ms[row]:.12g}.")
    return step


def rate_of(step_ms: float) -> float:
    """The rate in Hz: a whole number, where only jitter or rounding keeps it from being one."""
    rate_hz = 1000 / step_ms
    return float(round(rate_hz)) if abs(rate_hz - round(rate_hz)) < 2e-3 * rate_hz else rate_hz


def resample(time_ms: np.ndarray, values: np.ndarray, step_ms: float, grid_ms: np.ndarray) -> np.ndarray:
    """Interpolate `values` [rows, columns], whose rows are about `step_ms` apart, at `grid_ms`. Gaps stay NaN."""
    if len(grid_ms) == len(time_ms) and np.abs(grid_ms - time_ms).max() <= 0.01 * step_ms:
        return values
    resampled = interpolate(values, time_ms, grid_ms).astype(values.dtype, copy=False)
    holes = np.flatnonzero(np.diff(time_ms) > HOLE_STEPS * step_ms)
    firsts = np.searchsorted(grid_ms, time_ms[holes] + step_ms / 2)
    ends = np.searchsorted(grid_ms, time_ms[holes + 1] - step_ms / 2)
    for first, end in zip(firsts, ends, strict=True):
        resampled[first:end] = np.nan
    return resampled


def regular_times(start_ms: float, end_ms: float, rate_hz: float) -> np.ndarray:
    """Times at `rate_hz` from `start_ms` to the one nearest `end_ms`."""
    return start_ms + np.arange(round((end_ms - start_ms) * rate_hz / 1000) + 1) * (1000 / rate_hz)
