"""One sensor's samples, made safe to filter, and the arithmetic that every track shares."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

import numpy as np
import scipy  # which loads its parts when first used; skin conductance and temperature need none

from epic_kit.core.series import Signal

TRACK_HZ = 5.0
STEP_MS = 1000 / TRACK_HZ
FLAT_S = 10.0  # a living body never holds a sensor still for this long
RESTING_S = 120.0  # unless the sensor is coarse beside the changes, and rests on one of its steps
MOSTLY = 0.5  # a step with more than this share of its samples missing is a gap
CHUNK = 1 << 18  # samples that are worked on at once, which bounds the memory
# What devices and people write in place of a missing sample. The small ones count only far outside the signal.
SENTINELS = (-99999.0, -32768.0, -9999.0, -999.9, -999.0, 9999.0, 32767.0, 65535.0, 99999.0)
SMALL_SENTINELS = (-99.0, -9.0, -1.0, 0.0, 99.0, 255.0, 999.0, 999.9)
LARGEST_VALUE = 1e15  # its square still fits float32


class Sensor:
    """Samples with the missing ones bridged by lines, so that filters can run. `missing` remembers where."""

    def __init__(self, signal: Signal, time_ms: np.ndarray, missing: np.ndarray) -> None:
        self.signal, self.rate_hz, self.missing = signal, signal.rate_hz, missing
        self.time_ms, self.steps = time_ms, len(time_ms)
        self.time_s = (time_ms - signal.start_ms) / 1000  # of the track's steps, from the first sample
        self.values = bridged(signal.values, missing)

    @classmethod
    def checked(
        cls,
        signal: Signal,
        time_ms: np.ndarray,
        flat_s: float = FLAT_S,
        possible: tuple[float, float] = (-LARGEST_VALUE, LARGEST_VALUE),
        resting_below: float = -np.inf,
    ) -> "Sensor":
        """A sensor whose empty, impossible, stuck and sentinel samples are missing.

        A value is stuck once it is held for `flat_s`, or for `RESTING_S` if it is under `resting_below`.
        """
        values = np.ascontiguousarray(signal.values)
        missing = absent(values, *possible)
        for first, stop in _held(values, flat_s * signal.rate_hz):
            if values[first] >= resting_below or stop - first >= min(RESTING_S * signal.rate_hz, len(values)):
                missing[first:stop] = True
        _mark_outliers(values, max(2, round(signal.rate_hz / TRACK_HZ)), missing)
        return cls(Signal(signal.start_ms, signal.rate_hz, values), time_ms, missing)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each step's first sample."""
        starts = np.ceil((self.time_s - 0.5 / TRACK_HZ) * self.rate_hz - 1e-4).astype(int)
        return np.minimum(np.maximum(starts, 0), len(self.values) - 1)

    def per_step(self, samples_in: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Average anything that has one value per sample around each step. It is asked for chunk by chunk."""
        count = len(self.values)
        if self.rate_hz < 2 * TRACK_HZ:
            return np.interp(self.time_s * self.rate_hz, np.arange(count), samples_in(slice(0, count)))
        means = np.empty(self.steps)
        size = max(1, int(CHUNK * TRACK_HZ / self.rate_hz))
        for first in range(0, self.steps, size):
            starts = self.starts[first : first + size]
            stop = max(self.starts[first + size], starts[-1] + 1) if first + size < self.steps else count
            sums = np.add.reduceat(samples_in(slice(starts[0], stop)), starts - starts[0], dtype=float)
            means[first : first + size] = sums / np.maximum(np.append(starts[1:], stop) - starts, 1)
        return means

    @cached_property
    def level(self) -> np.ndarray:
        return self.per_step(self.values.__getitem__)

    @cached_property
    def missing_share(self) -> np.ndarray:
        share = np.ones(self.steps)
        covered = self.signal.covers(self.time_ms[0], TRACK_HZ, self.steps)
        share[covered] = self.per_step(self.missing.__getitem__)[covered] if self.missing.any() else 0
        return share

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.missing_share > MOSTLY

    def marked(self, track: np.ndarray) -> np.ndarray:
        return np.where(self.gaps, np.nan, track)


def absent(values: np.ndarray, lowest: float = -LARGEST_VALUE, highest: float = LARGEST_VALUE) -> np.ndarray:
    """Where samples are empty, out of range or a sentinel."""
    low, high = values.min(), values.max()
    if lowest <= low and high <= highest:  # the usual case; false for NaN
        missing = np.zeros(len(values), bool)
    else:
        missing = ~((values >= lowest) & (values <= highest))
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for sentinel in SENTINELS:
        if low <= sentinel <= high:
            missing |= values == sentinel
    return missing


def _held(values: np.ndarray, samples: float) -> Iterator[tuple[int, int]]:
    """Where one value starts and stops being held for this many samples, or throughout."""
    samples = min(max(samples, 3), len(values))
    size = max(1, int(samples - 1) // 2)  # so that every such run holds a whole block
    blocks = (len(values) - 1) // size
    if len(values) == 1:
        yield 0, 1
    if not (values[: blocks * size : size] == values[size::size]).any():  # the usual case, and quick to tell
        return
    same = values[1:] == values[:-1]
    for first, stop in runs(same[: blocks * size].reshape(blocks, size).all(axis=1)) * size:
        first -= np.append(same[max(first - size, 0) : first][::-1], False).argmin()
        stop += np.append(same[stop : stop + size], False).argmin() + 1
        if stop - first >= samples:
            yield first, stop


def _mark_outliers(values: np.ndarray, held_samples: int, missing: np.ndarray) -> None:
    """Mark the lowest and the highest value where it stands apart from all others, and is held or a small sentinel."""
    present = ~missing if missing.any() else True
    low, high = values.min(initial=np.inf, where=present), values.max(initial=-np.inf, where=present)
    stride = len(values) // 1000 + 1
    probes = values[::stride]
    probes = probes[(probes > low) & (probes < high)]
    if not len(probes):
        return
    inner_low, inner_high = probes.min(), probes.max()
    for extreme, distance in ((low, inner_low - low), (high, high - inner_high)):
        if distance <= 0.25 * (inner_high - inner_low):  # the usual case, and quick to tell
            continue
        if distance < 3.5 * np.diff(np.unique([low, high, *probes])).min():  # the next step of a coarse sensor
            continue
        found = values == extreme
        if extreme not in SMALL_SENTINELS and np.count_nonzero(found) < held_samples:
            continue
        inner = (values > low) & (values < high) & present
        inner_low, inner_high = values.min(initial=np.inf, where=inner), values.max(initial=-np.inf, where=inner)
        apart = max(inner_low - extreme, extreme - inner_high) / max(inner_high - inner_low, 1e-6 * (high - low))
        if (apart > 1 and extreme in SMALL_SENTINELS) or (apart > 0.25 and np.diff(runs(found)).max() >= held_samples):
            missing |= found


def bridged(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The values with a line across each run of missing ones, and the nearest value at either end."""
    if not missing.any():
        return values
    if missing.all():
        return np.zeros(len(values), values.dtype)
    whole = values.copy()
    before = missing.argmin()  # the last present value so far, or else the first
    for first in range(0, len(values), CHUNK):
        part = missing[first : first + CHUNK]
        present, holes = first + np.flatnonzero(~part), first + np.flatnonzero(part)
        if len(holes):
            last = first + len(part) - 1
            ends = np.array([before, last + missing[last:].argmin()])
            anchors = np.concatenate([ends[:1], present, ends[1:][~missing[ends[1:]]]])
            whole[holes] = np.interp(holes, anchors, values[anchors])
        before = present[-1] if len(present) else before
    return whole


def runs(mask: np.ndarray) -> np.ndarray:
    """[runs, 2]: where each run of True starts and stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def local_share(mask: np.ndarray, reach: int) -> np.ndarray:
    """The share of True among each entry and those within `reach` of it."""
    so_far = np.append(0, np.cumsum(mask))
    steps = np.arange(len(mask))
    firsts, stops = np.maximum(steps - reach, 0), np.minimum(steps + reach + 1, len(mask))
    return (so_far[stops] - so_far[firsts]) / (stops - firsts)


@lru_cache(64)
def _butterworth(rate_hz: float, low_hz: float, high_hz: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filter's numerator and denominator, and its state after a long input of 1."""
    b, a = scipy.signal.butter(2, (low_hz, min(high_hz, 0.45 * rate_hz)), "bandpass", fs=rate_hz)
    return b, a, scipy.signal.lfilter_zi(b, a)


def band(values: np.ndarray, rate_hz: float, low_hz: float, high_hz: float) -> np.ndarray:
    """Keep a band of frequencies without delaying them.

    This is `signal.filtfilt`, which spends most of its time on finding that state again.
    """
    b, a, steady = _butterworth(rate_hz, low_hz, high_hz)
    settling = int(3 * rate_hz / low_hz)
    wave = _continued(values, settling)
    for _ in range(2):
        wave = scipy.signal.lfilter(b, a, wave, zi=steady * wave[0])[0][::-1]
    return wave[settling:-settling]


@lru_cache
def _low_pass_weights(high_hz: float) -> np.ndarray:
    """The impulse response of a second-order Butterworth filter that runs forwards and backwards."""
    ratio = np.tan(np.pi * np.fft.rfftfreq(4096)) / np.tan(np.pi * high_hz / TRACK_HZ)
    reach = round(3 * TRACK_HZ / high_hz)
    weights = np.roll(np.fft.irfft(1 / (1 + ratio**4)), reach)[: 2 * reach + 1]
    return weights / weights.sum()


def low_pass(track: np.ndarray, high_hz: float) -> np.ndarray:
    """Keep a track's slow part. A convolution spares the import of scipy.signal, which outlasts most jobs."""
    weights = _low_pass_weights(high_hz)
    return np.convolve(_continued(track, len(weights) // 2), weights, "valid")


def _continued(values: np.ndarray, reach: int) -> np.ndarray:
    """The values, mirrored about each end's value so that a trend goes on."""
    inwards = np.minimum(np.arange(1, reach + 1), len(values) - 1)
    return np.concatenate([2 * values[0] - values[inwards[::-1]], values, 2 * values[-1] - values[-1 - inwards]])
