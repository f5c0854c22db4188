"""One sensor's samples, made safe to filter, and the arithmetic that every track shares."""

from functools import cache, cached_property

import numpy as np
import scipy  # which loads its parts when first used

from epic_kit.core.series import Signal

TRACK_HZ = 5.0
STEP_MS = 1000 / TRACK_HZ
FLAT_S = 10.0  # a living body never holds a sensor still for this long
MOSTLY = 0.5  # a step with more than this share of its samples missing is a gap


class Sensor:
    """Samples with empty and stuck stretches bridged by lines, so that filters can run. `missing` remembers where."""

    def __init__(self, signal: Signal, time_ms: np.ndarray, flat_s: float = FLAT_S) -> None:
        self.rate_hz = rate_hz = signal.rate_hz
        self.steps = len(time_ms)
        self.time_s = (time_ms - signal.start_ms) / 1000
        self.values = values = np.ascontiguousarray(signal.values)
        self.missing = ~np.isfinite(values) | (_stuck(values, flat_s * rate_hz) if flat_s else False)
        if self.missing.any():
            present = np.flatnonzero(~self.missing)
            self.values = (
                np.interp(np.arange(len(values)), present, values[present]) if len(present) else np.zeros(len(values))
            )

    def per_step(self, samples: np.ndarray) -> np.ndarray:
        """Average anything that has one value per sample around each step of the track."""
        if self.rate_hz < 2 * TRACK_HZ:
            return np.interp(self.time_s, np.arange(len(samples)) / self.rate_hz, samples)
        starts = np.ceil((self.time_s - 0.5 / TRACK_HZ) * self.rate_hz - 1e-6).astype(int).clip(0, len(samples) - 1)
        return np.add.reduceat(samples, starts, dtype=float) / np.diff(starts, append=len(samples)).clip(1)

    @cached_property
    def level(self) -> np.ndarray:
        return self.per_step(self.values)

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.per_step(self.missing) > MOSTLY if self.missing.any() else np.zeros(self.steps, bool)

    def marked(self, track: np.ndarray) -> np.ndarray:
        return np.where(self.gaps, np.nan, track)

    def decimated(self, at_least_hz: float) -> tuple[np.ndarray, float]:
        """The samples, about their mean, averaged in blocks down to no less than a rate; and the rate reached."""
        factor = max(1, int(self.rate_hz / at_least_hz + 0.01))
        blocks = self.values[: len(self.values) // factor * factor].reshape(-1, factor)
        means = np.einsum("ij->i", blocks, dtype=float) / factor
        return means - means.mean() if len(means) else means, self.rate_hz / factor


def _stuck(values: np.ndarray, samples: float) -> np.ndarray:
    """Where one value is held for this many samples, or throughout."""
    changes = values[1:] != values[:-1]
    samples = min(samples, len(values))
    if len(values) - np.count_nonzero(changes) < samples:  # the usual case, and quick to tell
        return np.zeros(len(values), bool)
    lengths = np.diff(np.flatnonzero(changes), prepend=-1, append=len(values) - 1)
    return np.repeat(lengths >= samples, lengths)


@cache
def _butterworth(rate_hz: float, low_hz: float, high_hz: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filter's numerator and denominator, and its state after a long input of 1."""
    high_hz = min(high_hz, 0.45 * rate_hz)
    b, a = scipy.signal.butter(
        2, (low_hz, high_hz) if low_hz else high_hz, "bandpass" if low_hz else "lowpass", fs=rate_hz
    )
    return b, a, scipy.signal.lfilter_zi(b, a)


def band(values: np.ndarray, rate_hz: float, low_hz: float, high_hz: float) -> np.ndarray:
    """Keep a band of frequencies without delaying them. A `low_hz` of 0 keeps the level too.

    This is `signal.filtfilt`, which spends most of its time on finding that state again.
    """
    b, a, steady = _butterworth(rate_hz, low_hz, high_hz)
    settling = min(int(3 * rate_hz / (low_hz or high_hz)), len(values) - 1)
    wave = np.pad(values, settling, "reflect", reflect_type="odd")
    for _ in range(2):
        wave = scipy.signal.lfilter(b, a, wave, zi=steady * wave[0])[0][::-1]
    return wave[settling : settling + len(values)]


def slope(track: np.ndarray) -> np.ndarray:
    """Change per second."""
    return np.gradient(track) * TRACK_HZ if len(track) > 1 else np.full(1, np.nan)


def between_events(sensor: Sensor, event_s: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A track from one value per interval between events. It is a gap outside them and where a value is NaN."""
    known = np.isfinite(values)
    if not known.any():
        return np.full(sensor.steps, np.nan)
    middle_s = (event_s[1:] + event_s[:-1]) / 2
    track = np.interp(sensor.time_s, middle_s[known], values[known])
    covered = np.concatenate([[False], known, [False]])[np.searchsorted(event_s, sensor.time_s)]
    return sensor.marked(np.where(covered, track, np.nan))


def unbroken_intervals(sensor: Sensor, event_s: np.ndarray) -> np.ndarray:
    """Seconds between events; NaN where a gap could hide another event."""
    gaps_so_far = np.interp(event_s, sensor.time_s, np.cumsum(sensor.gaps))
    return np.where(np.diff(gaps_so_far) > 0, np.nan, np.diff(event_s))
