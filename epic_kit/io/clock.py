"""From the times in a file to regular clocks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from epic_kit.core.series import Signal, interpolate
from epic_kit.io.numbers import Fault
from epic_kit.io.table import Table
from epic_kit.io.times import DAY_MS, mean_step

HOLE_STEPS = 3.5  # a longer pause between rows is a gap; a shorter one is jitter or a dropped sample
PAUSE_MS = 30_000  # a longer gap starts a new stretch, and takes no memory
LONGEST_PAUSES_MS = 7 * DAY_MS
SLOWEST_STEP_MS = 2000
MOMENT_MS = 5000
MOST_STEPS_PER_ROW = 100  # bounds the memory that a mistyped time can claim
LONGEST_PACKET_MS = 5000
LATEST_PACKET_MS = 10_000  # how long a device may hold samples back and still catch up
BLOCK_ROWS = 1 << 20


def require_rising(time: np.ndarray, fault: Fault, *, repeats: bool) -> None:
    if len(time) < 2:
        raise fault(0, "the file has one row; a sampling rate needs at least two.")
    if (wrong := time[1:] < time[:-1] if repeats else time[1:] <= time[:-1]).any():
        row = int(wrong.argmax()) + 1
        what = f"runs backwards, from {time[row - 1]:.14g} to" if time[row] < time[row - 1] else "repeats"
        hint = " Is that a thousands separator?" if 1 <= time[row] < 2 and 500 <= time[row - 1] < 1000 else ""
        raise fault(row, f"time {what} {time[row]:.14g}.{hint}")


def step_of(table: Table, plausible_ms: float) -> float:
    """The usual time between a table's rows in ms, once the times are known to be milliseconds that rise.

    A file that lasts a moment, in steps shorter than `plausible_ms`, is taken to be in seconds.
    """
    time_ms = table.time_ms
    require_rising(time_ms, table.fault, repeats=False)
    step, span = _usual_step(steps := np.diff(time_ms)), time_ms[-1] - time_ms[0]
    advice = "Give it in milliseconds, without thousands separators."
    if step < 0.099 or (step < plausible_ms and span < MOMENT_MS):
        raise table.fault(1, f"time rises by {step:.3g} a row, so it seems to be in seconds. {advice}")
    if step > SLOWEST_STEP_MS:
        raise table.fault(1, f"time rises by {step:.6g} a row, too much for milliseconds. {advice}")
    if span > MOST_STEPS_PER_ROW * step * len(time_ms):
        raise _jump(time_ms, steps, table.fault)
    return step


def regular_signals(time_ms: np.ndarray, columns: dict[str, np.ndarray], fault: Fault) -> dict[str, list[Signal]]:
    """Each column's stretches. The times must not fall. `columns` is emptied on the way, to free its memory."""
    signals: dict[str, list[Signal]] = {name: [] for name in columns}
    for name in list(columns):
        if (rows := _own_rows(time_ms, columns[name])) is not None:
            own = {name: columns.pop(name)[rows]}
            signals |= _on_one_clock(time_ms[rows], own, lambda row, cause, rows=rows: fault(rows[row], cause))  # type: ignore[misc]
    return signals | (_on_one_clock(time_ms, columns, fault) if columns else {})


def _own_rows(time_ms: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The rows that a sensor fills, if it leaves others empty all along, as one with a clock of its own does."""
    if not (empty := np.isnan(values)).any():
        return None
    samples, returns = len(values) - np.count_nonzero(empty), np.count_nonzero(empty[:-1] & ~empty[1:])
    often = returns > max(samples * mean_step(time_ms) / (2 * SLOWEST_STEP_MS), 3) or returns > samples / 2 > 1
    return np.flatnonzero(~empty) if often else None


def _on_one_clock(time_ms: np.ndarray, columns: dict[str, np.ndarray], fault: Fault) -> dict[str, list[Signal]]:
    steps = _steps(time_ms)
    if steps[0] > 0 and steps.min() == steps.max():
        rate_hz = rate_of(step_ms := (time_ms[-1] - time_ms[0]) / len(steps))
        if abs(1000 / rate_hz - step_ms) * len(steps) < 0.01 * step_ms:
            return {name: [Signal(float(time_ms[0]), rate_hz, columns.pop(name))] for name in list(columns)}
    if _in_bursts(time_ms, steps, columns, fault):
        steps = _steps(time_ms := _sampling_times(time_ms, steps, fault))
    step_ms = _usual_step(steps)
    pauses = np.flatnonzero(steps > max(PAUSE_MS, HOLE_STEPS * step_ms))
    bounds = [0, *(pauses + 1).tolist(), len(time_ms)]
    span_ms, paused_ms = time_ms[-1] - time_ms[0], steps[pauses].sum(dtype=float)
    stray = min(np.diff(bounds)) == 1  # a lone row far from the rest is mistyped
    if paused_ms > LONGEST_PAUSES_MS or span_ms - paused_ms * (not stray) > MOST_STEPS_PER_ROW * step_ms * len(time_ms):
        raise _jump(time_ms, steps, fault)
    del steps
    parts = [slice(first, stop) for first, stop in pairwise(bounds)]
    rate_hz = rate_of(step_ms)
    exact = [_is_regular(time_ms[part], rate_hz) for part in parts]
    signals = {}
    for name in list(columns):
        values = columns.pop(name)
        signals[name] = [
            Signal(float(time_ms[p.start]), rate_hz, values[p] if as_is else _regular(time_ms[p], values[p], rate_hz))
            for p, as_is in zip(parts, exact, strict=True)
        ]
    return signals


def _steps(time_ms: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.subtract(time_ms[1:], time_ms[:-1], out=np.empty(len(time_ms) - 1, np.float32), casting="same_kind")


def _jump(time_ms: np.ndarray, steps: np.ndarray, fault: Fault) -> Exception:
    row = int(steps.argmax()) + 1
    return fault(row, f"time jumps from {time_ms[row - 1]:.14g} to {time_ms[row]:.14g} ms.")


def _blocks(length: int) -> Iterator[slice]:
    return (slice(first, min(first + BLOCK_ROWS, length)) for first in range(0, length, BLOCK_ROWS))


def _middle(values: np.ndarray) -> float:
    """The lower median, of a long array from a sample whose stride fits no packet's length."""
    sample = values[:: 101 if len(values) > BLOCK_ROWS else 1]
    return float(np.partition(sample, middle := (len(sample) - 1) // 2)[middle])


def _usual_step(steps: np.ndarray) -> float:
    if steps.min() == steps.max():
        return float(steps[0])
    usual, total, rows, samples, off_grid = _middle(steps), 0.0, 0, 0.0, 0.0
    for block in _blocks(len(steps)):
        taken = steps[block][steps[block] <= HOLE_STEPS * usual].astype(float) / usual
        total, rows, samples = total + taken.sum(), rows + len(taken), samples + taken.round().sum()
        off_grid = max(off_grid, np.abs(taken - taken.round()).max(initial=0))
    return usual * total / (samples if off_grid < 0.05 else rows)  # dropped samples, or else jitter


def _in_bursts(time_ms: np.ndarray, steps: np.ndarray, columns: dict[str, np.ndarray], fault: Fault) -> bool:
    """Whether the stamps tell when samples arrived, or are too coarse, rather than when each was taken."""
    usual = _middle(steps)
    if repeats := len(steps) - int(np.count_nonzero(steps)):
        if repeats <= 2 and np.count_nonzero(np.abs(steps - usual) <= 1e-3 * usual) > 0.9 * len(steps):
            require_rising(time_ms, fault, repeats=False)  # a slip in a steady clock
        streams = round(len(steps) / max(len(steps) - repeats, 1))
        if "gsr" in columns and _by_turns(columns["gsr"], streams):
            cause = (
                f"the rows hold {streams} recordings by turns, as of several people or devices. Give each its own file."
            )
            raise fault(int(steps.argmin()) + 1, f"time repeats, and {cause}")
        return True
    ends = np.flatnonzero(steps > HOLE_STEPS * usual)
    if len(ends) < 5 or _middle(np.diff(time_ms[ends])) > LONGEST_PACKET_MS:
        return False
    if np.diff(ends).clip(max=10 * _middle(np.diff(ends))).sum() < len(steps) / 2:  # only here and there
        return False
    # Where samples are missing, a signal jumps. Between two packets it goes on as it does within them.
    for values in columns.values():
        across, within = (np.abs(values[rows + 1] - values[rows]) for rows in (ends[1:], ends[1:] - 1))
        if np.minimum(across, within).sum() > 0 and np.nanmedian(across) > 2 * np.nanmedian(within) > 0:
            return False
    return True


def _by_turns(gsr: np.ndarray, streams: int) -> bool:
    """Whether skin conductance leaps from row to row, further than hum takes it, and is back `streams` rows on."""
    if len(head := np.nan_to_num(gsr[:100_000])) <= 2 * streams:
        return False
    back = _middle(np.abs(head[streams:] - head[:-streams]))
    return _middle(np.abs(np.diff(head))) > max(10 * back, 0.1 * _middle(np.abs(head)))


def _sampling_times(time_ms: np.ndarray, steps: np.ndarray, fault: Fault) -> np.ndarray:
    """Evenly spaced times that follow the stamps over seconds, and jump where packets were lost."""
    from scipy.ndimage import minimum_filter1d

    ends = np.flatnonzero(steps > 0.99 * mean_step(time_ms))  # each packet's last row
    if len(ends) < 3:
        raise fault(int(steps.argmin()) + 1, "time repeats, and tells no sampling rate. Give that with --rate.")
    packet_ms = _middle(np.diff(time_ms[ends]))
    lag = int(np.clip(2000 / packet_ms, 1, max(len(ends) // 4, 1)))
    step_ms = _middle((time_ms[ends[lag:]] - time_ms[ends[:-lag]]) / (ends[lag:] - ends[:-lag]))
    # A packet can come late but not early, so of the delays ahead the least is the truest. A loss raises it for good.
    ahead = 2 * int(LATEST_PACKET_MS / packet_ms / 2) + 3
    delays_ms = minimum_filter1d(time_ms[ends] - ends * step_ms, ahead, mode="nearest", origin=-(ahead // 2))
    losses = np.flatnonzero(np.diff(delays_ms) > max(0.6 * packet_ms, HOLE_STEPS * step_ms, 50)) + 1
    times_ms = np.empty(len(time_ms))
    for first, stop in pairwise([0, *losses, len(ends)]):
        spans = np.array_split(np.arange(first, stop), max((stop - first) // ahead, 1))
        knots = [ends[span].mean() for span in spans], [np.median(delays_ms[span]) for span in spans]
        start = ends[first - 1] + 1 if first else 0
        part = times_ms[start : ends[stop - 1] + 1 if stop < len(ends) else None]
        for block in _blocks(len(part)):
            rows = np.arange(start + block.start, start + block.stop)
            part[block] = rows * step_ms + np.interp(rows, *knots)
    times_ms += time_ms[0] - times_ms[0]
    return np.maximum.accumulate(times_ms, out=times_ms)


def _is_regular(time_ms: np.ndarray, rate_hz: float) -> bool:
    """Whether the times are those of a regular clock, but for rounding to whole milliseconds."""
    step_ms = 1000 / rate_hz
    slack_ms = max(0.01 * step_ms, min(1, 0.5 * step_ms))
    return all(
        np.abs(time_ms[block] - time_ms[0] - np.arange(block.start, block.stop) * step_ms).max() < slack_ms
        for block in _blocks(len(time_ms))
    )


def _regular(time_ms: np.ndarray, values: np.ndarray, rate_hz: float) -> np.ndarray:
    step_ms = 1000 / rate_hz
    regular = np.empty(round((time_ms[-1] - time_ms[0]) / step_ms) + 1, np.float32)
    for block in _blocks(len(regular)):
        grid_ms = time_ms[0] + np.arange(block.start, block.stop) * step_ms
        first, last = np.searchsorted(time_ms, grid_ms[[0, -1]])
        rows = slice(max(first - 1, 0), last + 1)
        regular[block] = resample(time_ms[rows], values[rows, None], step_ms, grid_ms)[:, 0]
    return regular


def rate_of(step_ms: float) -> float:
    """The rate in Hz: a whole number, where only jitter or rounding keeps it from being one."""
    rate_hz = float(1000 / step_ms)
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
